import numpy as np
import pytest
import torch
from datasets import load_from_disk

from outplay.evaluation.config import EvalConfig
from outplay.evaluation.stage import evaluate
from outplay.solvers.exact import solve
from outplay.solvers.table import game_table
from outplay.tasks.games import Nim, Pig, TicTacToe
from outplay.training.dqn import stage
from outplay.training.dqn.config import DqnConfig, LearnerConfig
from outplay.training.dqn.learner import Learner
from outplay.training.dqn.replay import Transitions


def test_self_play_solves_nim_and_mixes_in_kuhn(tmp_path, pick):
    config = DqnConfig(run_dir=str(tmp_path / "dqn"), games=["nim", "kuhn_poker"], rival=False)
    rows = stage.train_teachers(config).rows
    assert pick(rows, task="nim", metric="optimal_move_rate").value >= 0.99
    assert pick(rows, task="nim", metric="nra", opponent="random").value > 0.8
    learned = pick(rows, task="kuhn_poker", metric="exploitability").value
    assert learned <= 0.03

    settings = {
        "suite": "exact",
        "agent": "dqn",
        "games": ["kuhn_poker"],
        "checkpoint": config.run_dir,
    }
    reloaded = evaluate(EvalConfig(run_dir=str(tmp_path / "eval"), **settings)).rows
    assert pick(reloaded, metric="exploitability").value == pytest.approx(learned)


def test_the_online_network_picks_the_next_move_and_the_target_values_it():
    learner = Learner(game_table(Nim()), LearnerConfig(), seed=0)
    for weight in learner.target.parameters():
        weight.normal_(std=0.3)
    views = torch.arange(1, 101)
    signs = torch.tensor([1.0, -1.0, 0.0, -1.0]).repeat(25)
    picked = learner.online(views).argmax(1)
    assert learner.online.legal[views, picked].all()
    assert (picked != learner.target(views).argmax(1)).any()
    batch = Transitions(views, picked, torch.full((100,), 0.5), views, signs)
    expected = 0.5 + signs * learner.target(views)[range(100), picked]
    torch.testing.assert_close(learner.td_targets(batch), expected)


@pytest.mark.parametrize("game", [TicTacToe(), Pig(20)])
def test_transitions_satisfy_the_bellman_equation(game):
    table = game_table(game)
    learner = Learner(table, LearnerConfig(), seed=0)
    for _ in range(40):
        learner.self_play.step(learner.online, learner.replay, 0.0)
    view, action, reward, next_view, sign = (
        column.numpy() for column in learner.replay.sample(40_000)
    )
    exact = solve(table)
    errors = reward + sign * (exact.policy * exact.action_values).sum(1)[next_view]
    errors -= exact.action_values[view, action]
    assert table.legal[view, action].all()
    # Only a roll of the die leaves noise.
    assert np.abs(errors[action > 0]).max() < 1e-6
    assert abs(errors.mean()) < 0.005


def test_the_data_set_has_every_legal_move_and_no_class_in_two_splits(teacher):
    game, table = TicTacToe(), game_table(TicTacToe())
    states = load_from_disk(f"{teacher}/teachers/tic_tac_toe/states")
    classes = [
        {game.symmetry_class(tuple(view)) for view in part["view"]} for part in states.values()
    ]
    assert len(classes) == 3
    assert sum(map(len, classes)) == len(set.union(*classes))
    for state in states["test"]:
        view = table.view_index[tuple(state["view"])]
        assert tuple(map(game.parse_move, state["moves"])) == table.turn(view).legal
        assert state["rewards"] == solve(table).action_values[view, state["actions"]].tolist()


def test_a_rerun_keeps_finished_games_and_repeats_itself(tmp_path, monkeypatch, pick):
    def run(name):
        settings = {"games": ["nim", "kuhn_poker"], "steps": 20, "recorded_games": 100}
        rows = stage.train_teachers(DqnConfig(run_dir=str(tmp_path / name), **settings)).rows
        return [row for row in rows if "second" not in row.metric]

    expected, make, made = run("whole"), stage._make_teacher, []

    def fail_once(run, config, game, *rest):
        made.append(game.name)
        if len(made) == 2:
            raise KeyboardInterrupt
        make(run, config, game, *rest)

    monkeypatch.setattr(stage, "_make_teacher", fail_once)
    with pytest.raises(KeyboardInterrupt):
        run("broken")
    assert run("broken") == expected
    assert made == ["nim", "kuhn_poker", "kuhn_poker"]
    assert pick(expected, task="kuhn_poker", metric="mean_return", opponent="dqn").value != 0


def test_opening_rate_sends_its_share_of_restarts_to_the_first_move():
    def openings(rate):
        config = LearnerConfig(restart_rate=1.0, opening_rate=rate)
        learner = Learner(game_table(TicTacToe()), config, seed=0)
        learner.self_play.step(learner.online, learner.replay, 0.0)
        return np.mean(learner.self_play.nodes == 0)

    assert openings(0.0) < 0.01
    assert openings(0.25) == pytest.approx(0.25, abs=0.04)
