import json
import subprocess
import sys

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file

from outplay.errors import OutplayError
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.stage import evaluate
from outplay.llm.config import LoraConfig
from outplay.llm.sampling import generate
from outplay.llm.types import Sampling
from outplay.storage.checkpoints import find_checkpoint
from outplay.storage.files import read_lines
from outplay.storage.results import TRAINED_ON
from outplay.training.ppo.config import AllMovesConfig, SampledConfig
from outplay.training.ppo.stage import train_ppo
from outplay.training.ppo.trainer import Trainer

BEST_PURE_STRATEGY = 1 / 6  # its exploitability in Kuhn poker
LOGGED = {
    "approx_kl",
    "clip_fraction",
    "entropy",
    "explained_variance",
    "legal_rate",
    "states_per_second",
}


def logged(run_dir, phase="train"):
    return [line for line in read_lines(run_dir / "metrics.jsonl") if line["phase"] == phase]


@pytest.fixture
def before_step(monkeypatch):
    def arrange(number, action):
        original = Trainer.step

        def step(self, step):
            if step == number:
                action(self)
            return original(self, step)

        monkeypatch.setattr(Trainer, "step", step)

    return arrange


def interrupt(_trainer):
    raise KeyboardInterrupt


def test_all_moves_learns_a_mixed_strategy_and_to_stop(trained, pick):
    assert pick(trained.rows, metric="exploitability", variant="before").value > 0.15
    assert pick(trained.rows, metric="exploitability").value < 0.03
    assert pick(trained.rows, metric="legal_rate", variant="exact reply").value > 0.99
    assert set(logged(trained.run_dir)[-1]) >= LOGGED
    assert logged(trained.run_dir, "validation")[-1]["kl"] > 0
    assert (trained.run_dir / "learning_curves.png").read_bytes().startswith(b"\x89PNG")
    rows = json.loads((trained.run_dir / "results.json").read_text())
    assert "variant" not in rows[-1] and rows[-1]["metric"] == "states_per_second"


def test_sampled_learns_from_rewards_and_keeps_mixing_under_the_pull(
    ppo_config, trained, tmp_path, pick
):
    def run(name, entropy_weight=0.0, **changes):
        sampled = SampledConfig(
            samples_per_state=16, entropy_weight=entropy_weight, kl_coefficient=0.0
        )
        settings = {"mode": "sampled", "games": ["kuhn_poker"], "steps": 250, "batch_size": 12}
        return train_ppo(ppo_config(tmp_path / name, sampled=sampled, **settings | changes))

    # A start that knows the format and plays badly: it was taught nothing else.
    format_only = AllMovesConfig(format_weight=100.0, entropy_weight=100.0)
    settings = {
        "games": ["kuhn_poker"],
        "steps": 100,
        "lora": LoraConfig(enabled=False),
        "teacher_weight": 0.0,
    }
    start = train_ppo(ppo_config(tmp_path / "start", all_moves=format_only, **settings)).run_dir
    pulled = run("pulled", checkpoint=str(start))
    assert pick(pulled.rows, metric="exploitability", variant="before").value > 0.3
    assert pick(pulled.rows, metric="exploitability").value < 0.8 * BEST_PURE_STRATEGY
    # Without the default entropy bonus, some starts collapse to one action for every card.
    greedy = run(
        "greedy", SampledConfig.entropy_weight, checkpoint=str(start), teacher_weight=0.0, steps=60
    )
    steps = logged(greedy.run_dir)
    assert sum(s["reward"] for s in steps[-10:]) / 10 > steps[0]["reward"] + 0.2
    assert set(steps[-1]) >= LOGGED | {"kl", "kl_coefficient", "value_loss"}


@pytest.mark.parametrize(
    "settings",
    [
        {"mode": "all_moves", "lora": LoraConfig(enabled=False)},
        {"mode": "all_moves"},
        {"optimizer": "muon", "all_moves": AllMovesConfig(follow_teacher=0.5)},
        {"review": {"nim": 0.9}},
        {"mode": "sampled"},
        {"mode": "sampled", "reward": "outcome", "teacher": "dqn"},
    ],
)
def test_a_resumed_run_ends_as_an_unbroken_one(
    ppo_config, tmp_path, before_step, monkeypatch, settings
):
    whole, broken = (ppo_config(tmp_path / n, steps=5, save_every=2, **settings) for n in "ab")
    train_ppo(whole)
    before_step(4, interrupt)
    with pytest.raises(KeyboardInterrupt):
        train_ppo(broken)
    monkeypatch.undo()
    train_ppo(broken)
    expected, found = (find_checkpoint(config.run_dir) for config in (whole, broken))
    assert found.trainer == expected.trainer
    for file in expected.path.glob("*.safetensors"):
        torch.testing.assert_close(
            load_file(found.path / file.name), load_file(file), atol=0, rtol=0
        )
    curves = [[(s["step"], s["loss"], s.get("kl")) for s in logged(tmp_path / n)] for n in "ab"]
    assert curves[0] == curves[1]
    assert [line["step"] for line in logged(tmp_path / "b", "validation")] == [0, 0, 0, 5, 5, 5]


def test_a_key_that_an_older_folder_lacks_was_at_its_default(ppo_config, tmp_path):
    train_ppo(ppo_config(tmp_path, steps=1))
    manifest = json.loads((tmp_path / "run.json").read_text())
    del manifest["settings"]["optimizer"]
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(OutplayError, match=r"optimizer \(was adam\)"):
        train_ppo(ppo_config(tmp_path, steps=2, optimizer="muon"))
    train_ppo(ppo_config(tmp_path, steps=2))


def test_raising_steps_continues_and_other_changes_are_refused(ppo_config, tmp_path):
    train_ppo(ppo_config(tmp_path, steps=2))
    train_ppo(ppo_config(tmp_path, steps=3))
    assert [line["step"] for line in logged(tmp_path)] == [1, 2, 3]
    with pytest.raises(OutplayError, match=r"batch_size \(was 4\)"):
        train_ppo(ppo_config(tmp_path, steps=3, batch_size=5))
    with pytest.raises(OutplayError, match="at step 3, past steps=2"):
        train_ppo(ppo_config(tmp_path, steps=2))


def test_the_reference_is_the_starting_adapter(ppo_config, make_trainer, tmp_path):
    start = str(train_ppo(ppo_config(tmp_path / "start", learning_rate=0.03)).run_dir)
    config = ppo_config(tmp_path / "next", checkpoint=start, mode="sampled", learning_rate=0.03)
    kls = [line["kl"] for line in logged(train_ppo(config).run_dir)]
    assert abs(kls[0]) < 1e-4 < 0.01 < kls[-1]

    policy = make_trainer(checkpoint=start, mode="sampled").policy
    original = [weight.detach().clone() for weight in policy.weights]
    assert all(weight.any() for weight in original)
    policy.restore(find_checkpoint(config.run_dir))
    assert not any(map(torch.equal, policy.weights, original))
    with policy.as_reference():
        assert all(map(torch.equal, policy.weights, original))


RELOAD = """
import sys, torch
from outplay.llm.loading import find_model, load_model
from outplay.llm.sampling import generate
from outplay.llm.types import Sampling
from outplay.storage.checkpoints import find_checkpoint
from outplay.training.ppo.config import PpoConfig
from outplay.training.ppo.policy import Policy

config, checkpoint = PpoConfig(mode="sampled"), find_checkpoint(sys.argv[1])
config.model.dtype, config.model.device = "float32", "cpu"
policy = Policy(load_model(find_model(checkpoint.base_model), config.model, config.lora), config)
policy.restore(checkpoint)
(reply,) = generate(policy.model, [((5, 6, 7), Sampling(1.0, 4, 0))])
print([len(policy.model.trainable()), *reply.values])
"""


def test_the_value_head_reloads_in_a_new_process_and_a_missing_one_is_an_error(
    make_trainer, tmp_path
):
    trainer = make_trainer(mode="sampled")
    trainer.step(1)
    policy = trainer.policy
    checkpoint = policy.save(tmp_path, 1, trainer.config.model.name)
    (reply,) = generate(policy.model, [((5, 6, 7), Sampling(1.0, 4, 0))])
    output = subprocess.check_output([sys.executable, "-c", RELOAD, tmp_path], text=True)
    assert all(reply.values)
    assert json.loads(output) == pytest.approx([len(policy.weights), *reply.values], rel=1e-4)
    (checkpoint.path / "value_head.safetensors").unlink()
    with pytest.raises(OutplayError, match="lost its value_head"):
        policy.restore(checkpoint)


def test_a_checkpoint_is_an_ordinary_adapter_that_evaluation_scores_alike(
    ppo_config, model_config, tmp_path, pick
):
    run_dir, rows = train_ppo(ppo_config(tmp_path / "ppo", learning_rate=0.02))
    folder = find_checkpoint(str(run_dir)).path
    assert not [file for file in folder.iterdir() if file.suffix in (".bin", ".pt", ".pkl")]
    plain = AutoPeftModelForCausalLM.from_pretrained(folder)
    assert all(weight.any() for name, weight in plain.named_parameters() if "lora_B" in name)
    settings = {
        "suite": "exact",
        "games": ["kuhn_poker", "nim"],
        "exploitability": ["kuhn_poker"],
        "limit": 4,
        "model": model_config(),
    }
    again = evaluate(
        EvalConfig(run_dir=str(tmp_path / "eval"), checkpoint=str(run_dir), **settings)
    ).rows
    for keys in ({"metric": "exploitability"}, {"metric": "optimal_move_rate", "task": "nim"}):
        expected = pick(rows, decoding="legal", **keys).value
        assert pick(again, decoding="legal", **keys).value == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("mode", ["all_moves", "sampled"])
def test_nan_stops_training_and_keeps_the_last_good_checkpoint(
    ppo_config, tmp_path, before_step, mode
):
    before_step(4, lambda trainer: trainer.policy.weights[1].data.fill_(torch.nan))
    with pytest.raises(OutplayError, match=r"step 4: .*NaN.*last good checkpoint is .*step_000002"):
        train_ppo(ppo_config(tmp_path, mode=mode, steps=6, save_every=2))
    weights = load_file(find_checkpoint(str(tmp_path)).path / "adapter_model.safetensors")
    assert all(weight.isfinite().all() for weight in weights.values())


@pytest.mark.parametrize("steps", [20, 4])
def test_a_collapse_stops_training_and_is_never_saved(
    ppo_config, trained, tmp_path, before_step, steps
):
    before_step(3, lambda trainer: [weight.data.normal_() for weight in trainer.policy.weights])
    settings = {"games": ["kuhn_poker"], "steps": steps, "save_every": 2, "collapse_patience": 3}
    config = ppo_config(tmp_path, checkpoint=str(trained.run_dir), learning_rate=1e-5, **settings)
    with pytest.raises(OutplayError, match=r"collapsed.*step_000002"):
        train_ppo(config)
    assert find_checkpoint(str(tmp_path)).step == 2


def test_an_adapter_on_full_weights_reloads_with_those_weights(
    ppo_config, model_config, trained, tmp_path, pick
):
    config = ppo_config(
        tmp_path / "ppo", checkpoint=str(trained.run_dir), games=["kuhn_poker"], steps=1
    )
    expected = pick(train_ppo(config).rows, metric="exploitability").value
    settings = {"suite": "exact", "games": ["kuhn_poker"], "model": model_config(name=None)}
    rows = evaluate(
        EvalConfig(run_dir=str(tmp_path / "eval"), checkpoint=config.run_dir, **settings)
    ).rows
    assert pick(rows, metric="exploitability").value == pytest.approx(expected, abs=1e-5)


def test_figures_on_states_that_were_trained_on_say_so_ever_after(ppo_config, tmp_path):
    def marked(rows):
        return {(row.task, row.variant == "before") for row in rows if row.aids == TRAINED_ON}

    games = {"games": ["nim", "kuhn_poker"], "steps": 1}
    first, rows = train_ppo(ppo_config(tmp_path / "first", hold_out=False, **games))
    assert ("nim", False) in marked(rows) and marked(rows).isdisjoint({("nim", True)})
    assert not any(row.aids for row in rows if row.task == "kuhn_poker")
    second, rows = train_ppo(ppo_config(tmp_path / "second", checkpoint=str(first), steps=1))
    assert marked(rows) == {("nim", False), ("nim", True)}
    exam = {"suite": "exact", "games": ["nim", "tic_tac_toe"], "limit": 2, "decoding": "legal"}
    _, rows = evaluate(EvalConfig(run_dir=str(tmp_path / "exam"), checkpoint=str(second), **exam))
    assert marked(rows) == {("nim", False)}
