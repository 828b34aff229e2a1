"""Write tests/releases/VERSION.tar.xz: tiny run directories made by the installed Outplay.

Run it once for each release, with that release's Python. test_releases.py resumes every archive.
"""

import itertools
import json
import os
import shutil
import sys
import tarfile
from contextlib import chdir, suppress
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from outplay.cli import main
from outplay.tasks.games import GAMES

# The absolute paths in the archive start with this one.
ROOT = Path("/tmp/outplay-release")
MODEL = "model.name=base model.dtype=float32"
LEARNER = ("hidden=[8]", "batch_size=16", "parallel_games=8", "replay_size=64", "steps=4")
DQN = f"dqn games=[kuhn_poker] recorded_games=200 rival=false {' '.join(LEARNER)}"
PPO = f"{MODEL} games=[kuhn_poker] steps=2 batch_size=2 validation_states=2 test_states=2"
RUN = f"run {PPO} dqn.recorded_games=200 eval.matches=2 " + " ".join(f"dqn.{s}" for s in LEARNER)
SAMPLED = "mode=sampled sampled.samples_per_state=2 sampled.max_new_tokens=4"
SEARCH = "search.budget=1 search.results=1 search.examples=0 search.checks=[]"
REST = (
    f"rest {MODEL} {SEARCH} questions=questions.jsonl corpus=corpus.txt index_dir=indexes "
    "generations=1 test_size=1 grow.questions=2 grow.samples=2 improve.batch_size=2 "
    "improve.epochs=1 lora.rank=2"
)
KUHN = "eval model.dtype=float32 games=[kuhn_poker] matches=2 decoding=legal"
QA = "eval suite=qa model.dtype=float32 corpus=corpus.txt index_dir=indexes limit=2"
# By run directory. A name that ends in "stopped" is left unfinished.
COMMANDS = {
    "dqn": DQN,
    "dqn-stopped": DQN,
    "full": f"ppo {PPO} teacher=dqn-run lora.enabled=false learning_rate=0.01",
    "chained-stopped": f"ppo {PPO} teacher=dqn-run checkpoint=full-run lora.rank=2",
    "sampled": f"ppo {PPO} teacher=dqn-run {SAMPLED} sampled.chain_of_thought=true lora.rank=2",
    "sampled-stopped": f"ppo {PPO} teacher=dqn-run {SAMPLED} lora.rank=2",
    "pipeline": f"{RUN} lora.rank=2",
    "pipeline-stopped": f"{RUN} lora.rank=2",
    "rest": REST,
    "rest-stopped": REST,
    "after-rest": f"ppo {PPO} teacher=dqn-run checkpoint=rest-run",
    "eval-dqn": "eval agent=dqn checkpoint=dqn-run games=[kuhn_poker] matches=4",
    "eval-base-stopped": f"{KUHN} checkpoint=sampled-run opponent=base",
    "eval-players": f"{KUHN} suite=round_robin players=[random,dqn@dqn-run,prompt@full-run]",
    "eval-memory": f"{KUHN} model.name=base agent=reflexion chains=1 max_new_tokens=4",
    "eval-exact": "eval suite=exact model.dtype=float32 checkpoint=full-run games=[kuhn_poker] "
    "decoding=legal",
    "eval-bandit-stopped": f"eval suite=bandit {MODEL} horizon=3 replicates=2",
    "eval-search-stopped": f"{QA} agent=search checkpoint=rest-run questions=unseen.jsonl "
    "judge.name=base compare=false",
    "eval-gsm8k-stopped": f"eval suite=gsm8k {MODEL} agent=cot problems=problems.jsonl",
}
CITIES = ("Avon", "Brill", "Corby", "Derby", "Epsom", "Frome", "Goole", "Hythe")


def write_model(directory):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = [*map(chr, range(33, 127)), "Ġ", "Ċ"]
    trainer = trainers.BpeTrainer(
        vocab_size=300, special_tokens=["<|end|>"], initial_alphabet=alphabet
    )
    core.train_from_iterator([game().rules for game in GAMES.values()], trainer)
    template = (
        "{% for m in messages %}{{ m.role }}: {{ m.content }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|end|>", pad_token="<|end|>", chat_template=template
    )
    tokenizer.save_pretrained(directory)
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 8192}
    tokens = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    torch.manual_seed(0)
    config = AutoConfig.for_model("llama", initializer_range=0.1, **shape, **heads, **tokens)
    AutoModelForCausalLM.from_config(config).save_pretrained(directory)


def write_data():
    passages = [f"{city} was founded in {1200 + index}." for index, city in enumerate(CITIES)]
    Path("corpus.txt").write_text("\n\n".join(passages))
    questions = [
        {"question": f"When was {city} founded?", "answer": str(1200 + index)}
        for index, city in enumerate(CITIES)
    ]
    problems = [{"question": f"What is {n} + 1?", "answer": f"#### {n + 1}"} for n in (1, 2)]
    data = {"questions": questions[:6], "unseen": questions[6:], "problems": problems}
    for name, rows in data.items():
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def run_command(name, arguments):
    """Stop training at its first step, and cut an evaluation after its first episode."""
    directory, is_stopped = Path(f"{name}-run"), name.endswith("stopped")
    calls = itertools.count()

    def is_stop_requested():
        metrics = directory / "metrics.jsonl"
        if not is_stopped or arguments[0] == "eval" or not metrics.exists():
            return False
        if arguments[0] == "dqn":
            return next(calls) > 1
        return any(f'"phase": "{phase}"' in metrics.read_text() for phase in ("train", "improve"))

    with (
        patch("outplay.storage.stopping.requested", is_stop_requested),
        patch.object(sys, "argv", ["outplay", *arguments]),
        suppress(SystemExit),
    ):
        main()
    if is_stopped and arguments[0] == "eval":
        (directory / "results.json").unlink()
        for transcript in directory.glob("transcripts/*.jsonl"):
            transcript.write_text(transcript.read_text().splitlines(keepends=True)[0])
    assert (directory / "run.json").exists(), f"{name} did not start"
    assert (directory / "results.json").exists() != is_stopped, f"{name} ended unexpectedly"


def prepare_member(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.name.endswith(".png") else member


if __name__ == "__main__":
    os.environ["WANDB_MODE"] = "disabled"
    archive_path = Path(__file__).resolve().with_name(f"{version('outplay')}.tar.xz")
    commands = {name: [*line.split(), f"run_dir={name}-run"] for name, line in COMMANDS.items()}
    ROOT.mkdir()
    with chdir(ROOT):
        write_model("base")
        write_data()
        for name, arguments in commands.items():
            run_command(name, arguments)
        Path("commands.json").write_text(json.dumps(commands, indent=1))
    with tarfile.open(archive_path, "w:xz") as archive:
        archive.add(ROOT, ".", filter=prepare_member)
    shutil.rmtree(ROOT)
