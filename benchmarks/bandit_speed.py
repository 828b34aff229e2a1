"""The bandit suite's speed, through the code that `outplay eval` runs, with loading left out.

`baselines` times the algorithms. `rounds` compares the engine with one `generate` call at a time on
the same prompts. `tokens` counts what a raw history computes at two horizons. Rounds are timed in
CPU seconds on one thread, so that other work on the machine matters little.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import torch
from machine import describe_machine
from peft import AutoPeftModelForCausalLM

from outplay.evaluation.bandit.suite import BanditSuite
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.stage import evaluate
from outplay.storage.checkpoints import find_checkpoint
from outplay.storage.files import read_lines
from outplay.storage.run import open_run
from outplay.tasks.bandits.instance import History
from outplay.tasks.bandits.prompt import round_prompt

RESULTS = Path(__file__).with_name("bandit_results.json")
GENERATE_CALLS = 20


def play(**settings):
    """The player, its seconds and its records."""
    with tempfile.TemporaryDirectory() as folder:
        config = EvalConfig(suite="bandit", run_dir=folder, baselines=False, **settings)
        suite = BanditSuite(config)
        with open_run("eval", config) as run:
            started = time.process_time()
            list(suite.rows(run))
            seconds = time.process_time() - started
        (transcript,) = Path(folder).glob("transcripts/*.jsonl")
        return suite.players[0], seconds, list(read_lines(transcript))


def baselines(_options):
    for agent in ("ucb", "thompson", "greedy", "epsilon_greedy"):
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            evaluate(EvalConfig(suite="bandit", agent=agent, replicates=1000, run_dir=folder))
            yield {"agent": agent, "seconds": round(time.perf_counter() - started, 3)}


def rounds(options):
    folder = find_checkpoint(options.checkpoint).path
    torch.set_num_threads(1)
    for design, decoding in (workload.split("-") for workload in options.workloads):
        settings = {"design": design, "decoding": decoding, "replicates": options.replicates}
        settings["horizon"] = options.horizon
        player, seconds, records = play(checkpoint=options.checkpoint, **settings)
        model, horizon = player.served.chat.model, player.size.horizon
        plain = AutoPeftModelForCausalLM.from_pretrained(folder, dtype=model.network.dtype)
        plain = plain.merge_and_unload().to(model.device)
        spent, same = [], []
        # Rounds spread evenly over the horizon, after a call to warm up.
        for call in (0, *range(GENERATE_CALLS)):
            record = records[call % len(records)]
            done = int((call + 0.5) * horizon / GENERATE_CALLS)
            pulls = (tuple(record[key][:done]) for key in ("arms", "rewards"))
            messages = round_prompt(player.design, History(len(record["means"]), horizon, *pulls))
            started = time.process_time()
            inputs = model.chat.tokenizer.apply_chat_template(
                [message._asdict() for message in messages],
                add_generation_prompt=True,
                return_tensors="pt",
                return_dict=True,
            ).to(model.device)
            ids = plain.generate(**inputs, do_sample=False, max_new_tokens=player.max_tokens)
            reply = model.chat.text(ids[0, inputs.input_ids.shape[1] :].tolist())
            spent.append(time.process_time() - started)
            same.append(reply == record["replies"][done])
        ours, theirs = len(records) * horizon / seconds, GENERATE_CALLS / sum(spent[1:])
        yield settings | {
            "rounds_per_second": round(ours, 2),
            "generate_rounds_per_second": round(theirs, 2),
            "ratio": round(ours / theirs, 1),
            "tokens_per_round": round(model.tokens_computed / len(records) / horizon, 1),
            "unparsable": sum(len(record["unparsable"]) for record in records),
            "same_replies": f"{sum(same[1:])} of {GENERATE_CALLS}",
        }


def tokens(_options):
    for horizon in (100, 500):
        settings = {"design": "BNRN1", "decoding": "legal", "horizon": horizon, "replicates": 1}
        player, _, records = play(**settings)
        yield settings | {
            "tokens_computed": player.served.chat.model.tokens_computed,
            "tokens_in_prompts_and_replies": sum(record["cost"]["tokens"] for record in records),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=("baselines", "rounds", "tokens"))
    parser.add_argument("--checkpoint", default="checkpoints/bandit", help="a LoRA run, for rounds")
    parser.add_argument("--workloads", nargs="+", default=["BSSN0-free", "BSSN0-legal"])
    parser.add_argument("--replicates", type=int, default=20)
    parser.add_argument("--horizon", type=int, default=40)
    options = parser.parse_args()
    for part in options.parts:
        results = []
        for result in globals()[part](options):
            print(result, flush=True)
            results.append(result)
            saved = json.loads(RESULTS.read_bytes()) if RESULTS.exists() else {}
            saved[part] = {"machine": describe_machine(), "results": results}
            RESULTS.write_text(json.dumps(saved, indent=1) + "\n")


if __name__ == "__main__":
    main()
