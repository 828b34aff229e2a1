"""Two CPU processes over gloo, against one."""

import pickle
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from outplay.llm.config import LoraConfig
from outplay.storage.checkpoints import find_checkpoint
from outplay.storage.files import read_lines
from outplay.training.ppo.stage import train_ppo
from outplay.training.rest.stage import train_rest

record = runpy.run_path(str(Path(__file__).with_name("ranked.py")))["record"]
TORCHRUN = ("-m", "torch.distributed.run", "--nproc-per-node=2")
LOOPBACK = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")
FULL = {"lora": LoraConfig(enabled=False), "learning_rate": 1e-4}
CASES = {
    "all_moves": {"epochs": 2},
    "review-fsdp": FULL | {"review": {"nim": 0.9}},
    # Minibatches of one state leave a rank with nothing to do.
    "all_moves-fsdp": FULL | {"minibatches": 3, "activation_checkpointing": True},
    "sampled": {"mode": "sampled", "minibatches": 2},
    "sampled-fsdp": FULL | {"mode": "sampled"},
    "outcome": {"mode": "sampled", "reward": "outcome", "teacher": "dqn"},
}
RESTS = {"rest": LoraConfig(), "rest-fsdp": LoraConfig(enabled=False)}
SHARED = {"games": ["nim", "kuhn_poker"], "steps": 3, "batch_size": 5, "test_states": 4}


def stage_of(name):
    return train_rest if name in RESTS else train_ppo


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory, ppo_config, model_config, small_rest, run_helper):
    folder = tmp_path_factory.mktemp("ranks")
    # Small passes, so that the ranks have unequal numbers of them.
    model = model_config(shape={"tie_word_embeddings": True}, tokens_per_pass=200)
    configs = {
        name: ppo_config(folder / name, model=model, **SHARED | changes)
        for name, changes in CASES.items()
    }
    for name, lora in RESTS.items():
        configs[name] = small_rest(folder / name, lora=lora)
    jobs = {name: (stage_of(name), config) for name, config in configs.items()}
    for name in ("resumed", "left"):
        configs[name] = replace(configs["sampled-fsdp"], run_dir=str(folder / name))
        jobs[f"{name}-stopped"] = (train_ppo, configs[name], 1)
    jobs["resumed"] = (train_ppo, configs["resumed"])
    output, _ = run_helper("ranked.py", jobs, (*TORCHRUN, *LOOPBACK))
    return configs, [pickle.loads(Path(f"{output}{rank}").read_bytes()) for rank in (0, 1)]


def curves(config):
    lines = read_lines(Path(config.run_dir, "metrics.jsonl"))
    return [{key: line[key] for key in line if "second" not in key} for line in lines]


def weights(config):
    return load_file(next(find_checkpoint(config.run_dir).path.glob("*model.safetensors")))


@pytest.mark.parametrize("name", [*CASES, *RESTS])
def test_two_ranks_give_the_gradients_of_one(two_ranks, tmp_path, name):
    configs, records = two_ranks
    alone = replace(configs[name], run_dir=str(tmp_path))
    expected = record(stage_of(name), alone)
    assert expected["ranks"] == 1 and any(each.any() for each in expected["gradients"])
    for found in (each[name] for each in records):
        assert (found["ranks"], found["sharded"]) == (2, name.endswith("fsdp"))
        torch.testing.assert_close(found["gradients"], expected["gradients"], atol=1e-6, rtol=1e-4)
    for line, other in zip(curves(configs[name]), curves(alone), strict=True):
        other.pop("mean_token_accuracy", None)  # which only SFTTrainer measures
        assert line == pytest.approx(other, abs=2e-3)
    assert weights(configs[name]).keys() == weights(alone).keys()


def test_a_signal_to_one_rank_stops_both_and_they_resume_exactly(two_ranks):
    configs, records = two_ranks
    assert [each["resumed-stopped"]["stopped"] for each in records] == ["at step 1"] * 2
    assert records[0]["resumed"]["updates"] == 2
    assert curves(configs["resumed"]) == curves(configs["sampled-fsdp"])
    found, expected = weights(configs["resumed"]), weights(configs["sampled-fsdp"])
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


def test_one_process_resumes_what_two_ranks_saved(two_ranks):
    configs, _ = two_ranks
    assert record(train_ppo, configs["left"])["updates"] == 2
    found, expected = weights(configs["left"]), weights(configs["sampled-fsdp"])
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=0)
