"""Tiny random models with a real tokenizer, so that the tests run the real code quickly."""

import os

os.environ["WANDB_MODE"] = "disabled"

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from outplay.cli import main
from outplay.llm.config import LoraConfig, ModelConfig
from outplay.llm.loading import find_model, load_model
from outplay.llm.types import Call
from outplay.solvers.saved import find_teacher
from outplay.storage import results
from outplay.storage.metrics import METRICS
from outplay.tasks.games import GAMES, PigConfig, load_games
from outplay.tasks.games.prompt import ANSWER_ONLY
from outplay.training.dqn.config import DqnConfig
from outplay.training.dqn.stage import train_teachers
from outplay.training.ppo.config import PpoConfig
from outplay.training.ppo.lessons import Lessons
from outplay.training.ppo.policy import Policy
from outplay.training.ppo.stage import train_ppo
from outplay.training.ppo.trainer import Trainer

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
SHAPE = {
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 512,
    "initializer_range": 0.1,
}
SMALL_GAMES = ["tic_tac_toe", "kuhn_poker", "nim"]


@pytest.fixture(scope="session", autouse=True)
def check_declared_metrics():
    """Fail any test in which a stage writes a metric that `METRICS` does not declare."""
    write_json = results.write_json

    def write_checked_json(path, records):
        assert {record["metric"] for record in records} <= METRICS.keys()
        write_json(path, records)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(results, "write_json", write_checked_json)
        yield


@pytest.fixture(scope="session")
def make_tokenizer():
    games = [game() for game in GAMES.values()]
    text = [ANSWER_ONLY, *(game.rules for game in games), "hello he llo " * 5]
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = [*map(chr, range(33, 127)), "Ġ", "Ċ"]
    special = ["<|start|>", "<|end|>", "<|bos|>"]
    core.train_from_iterator(
        text, trainers.BpeTrainer(vocab_size=500, special_tokens=special, initial_alphabet=alphabet)
    )

    def make(**changes):
        # As in SmolLM2, the padding token is the stop token.
        options = {"eos_token": "<|end|>", "pad_token": "<|end|>", "chat_template": TEMPLATE}
        copy = Tokenizer.from_str(core.to_str())
        return PreTrainedTokenizerFast(tokenizer_object=copy, **options | changes)

    return make


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory, make_tokenizer):
    made = {}

    def folder(family="llama", **changes):
        key = (family, *changes.items())
        if key not in made:
            tokenizer = make_tokenizer()
            shape = SHAPE | {"vocab_size": len(tokenizer), "bos_token_id": 2, "eos_token_id": 1}
            if family != "gpt2":
                shape |= {"intermediate_size": 96, "num_key_value_heads": 2, "head_dim": 12}
            torch.manual_seed(0)
            config = AutoConfig.for_model(family, **shape | {"pad_token_id": 1} | changes)
            made[key] = str(tmp_path_factory.mktemp(family))
            AutoModelForCausalLM.from_config(config).save_pretrained(made[key])
            tokenizer.save_pretrained(made[key])
        return made[key]

    return folder


@pytest.fixture(scope="session")
def model_config(model_folder):
    def config(family="llama", shape=None, **changes):
        name = model_folder(family, **shape or {})
        return ModelConfig(**{"name": name, "dtype": "float32", "device": "cpu"} | changes)

    return config


@pytest.fixture(scope="session")
def load(model_config):
    """A model whose adapter is not zero, so that every weight of it gets a gradient."""

    def load(*args, **changes):
        config = model_config(*args, **changes)
        torch.manual_seed(0)
        model = load_model(find_model(config.name), config, LoraConfig(rank=4, alpha=4))
        for weight in model.trainable().values():
            weight.data.copy_(torch.randn(weight.shape) * 0.05)
        return model

    return load


@pytest.fixture(scope="session")
def teacher(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("teacher"))
    train_teachers(
        DqnConfig(run_dir=folder, teacher="exact", games=SMALL_GAMES, recorded_games=4000)
    )
    return folder


@pytest.fixture(scope="session")
def ppo_config(model_config, teacher):
    def config(run_dir=None, **changes):
        defaults = {
            "run_dir": run_dir and str(run_dir),
            "model": model_config(),
            "teacher": teacher,
            "games": SMALL_GAMES,
            "steps": 4,
            "batch_size": 4,
            "learning_rate": 3e-3,
            "validation_states": 4,
            "test_states": 12,
            "collapse_patience": 1000,
        }
        return PpoConfig(**defaults | changes)

    return config


@pytest.fixture(scope="session")
def make_trainer(ppo_config, teacher):
    def make(**changes):
        config = ppo_config(**changes)
        games = load_games(config.games, PigConfig())
        torch.manual_seed(0)
        source = find_model(config.model.name, config.checkpoint)
        policy = Policy(load_model(source, config.model, config.lora), config)
        lessons = {game: Lessons(game, find_teacher(teacher, game), config) for game in games}
        return Trainer(policy, games, lessons, config)

    return make


@pytest.fixture(scope="session")
def trained(ppo_config, tmp_path_factory):
    """A run that has learned to answer legally, and to play Kuhn poker."""
    settings = {"steps": 300, "batch_size": 12, "save_every": 150, "validate_every": 150}
    folder = tmp_path_factory.mktemp("trained")
    full = LoraConfig(enabled=False)
    return train_ppo(ppo_config(folder, games=["kuhn_poker"], lora=full, **settings))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def pick():
    """The one headline row with these keys."""

    def pick(rows, **keys):
        wanted = {"variant": None} | keys
        (row,) = [r for r in rows if all(getattr(r, key) == wanted[key] for key in wanted)]
        return row

    return pick


class Scripted:
    """A `Chat` whose replies come from `reply(messages)`.

    For odds, `reply` may return a dict of weights; a text gives the options that it holds 0.9.
    """

    def __init__(self, reply):
        self.reply, self.asked = reply, []

    async def write(self, messages, sampling, count=1):
        self.asked.append(messages)
        replies = tuple(sampling.cut(self.reply(messages)) for _ in range(count))
        return Call(messages, self._words(messages), sum(len(r.split()) for r in replies), replies)

    async def choose(self, messages, options, temperature):
        self.asked.append(messages)
        given = self.reply(messages)
        if isinstance(given, str):
            given = {option: 9 * len(options) if option in given else 1 for option in options}
        total = sum(given.get(option, 0) for option in options)
        odds = {option: given.get(option, 0) / total for option in options}
        return Call(messages, self._words(messages), 0, odds=odds)

    async def pick(self, messages, options, temperature, seed):
        odds = (await self.choose(messages, options, temperature)).odds
        return Call(messages, self._words(messages), 1, (max(odds, key=odds.get),), odds)

    def _words(self, messages):
        return sum(len(message.content.split()) for message in messages)


@pytest.fixture(scope="session")
def scripted():
    return Scripted


@pytest.fixture(scope="session")
def needs():
    """Skips a test whose program or data is absent, except where CI has promised to provide it."""

    def needs(condition, reason):
        if not condition:
            (pytest.fail if os.environ.get("OUTPLAY_TEST_ALL") else pytest.skip)(reason)
        return condition

    return needs


@pytest.fixture(scope="session")
def shared_data(needs):
    folder = os.environ.get("OUTPLAY_TEST_DATA")
    needs(folder and Path(folder).is_dir(), "OUTPLAY_TEST_DATA names no folder of public data")
    return Path(folder).resolve()


@pytest.fixture
def outplay(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    # Hydra resets logging, which would close the streams that pytest captures with.
    monkeypatch.setattr("logging.shutdown", lambda *_: None)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["outplay", *arguments])
        capsys.readouterr()
        try:
            main()
        except SystemExit as stop:
            return stop.code, capsys.readouterr()
        return 0, capsys.readouterr()

    return call
