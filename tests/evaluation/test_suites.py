from dataclasses import asdict

import pytest

from outplay.errors import OutplayError
from outplay.evaluation import series
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.stage import evaluate
from outplay.solvers import values
from outplay.solvers.exact import solve
from outplay.solvers.table import game_table
from outplay.storage.files import read_lines
from outplay.tasks.games import GAMES, PigConfig


@pytest.fixture
def run(tmp_path):
    return lambda name="run", **keys: (
        evaluate(EvalConfig(run_dir=str(tmp_path / name), **keys)).rows
    )


def test_sampled_matches_agree_with_exact_values(run, pick):
    rows = run(agent="optimal", opponent="random", matches=2000)
    for name, game in GAMES.items():
        table = game_table(game())
        for metric, exact in values.head_to_head(
            table, solve(table).policy, table.uniform_policy
        ).items():
            row = pick(rows, task=name, metric=metric)
            assert row.value == pytest.approx(exact, abs=0.8 * (row.high - row.low))
    others = sum(pick(rows, task=n, metric="nra").value for n in GAMES if n != "kuhn_poker")
    mean = (others + pick(rows, task="kuhn_poker", metric="mean_return").value / 2) / 5
    assert pick(rows, task="mean", metric="nra").value == pytest.approx(mean)


def test_each_deal_is_played_from_both_seats(run, tmp_path):
    run(agent="random", games=["liars_dice"], matches=100)
    matches = list(read_lines(tmp_path / "run/transcripts/liars_dice.jsonl"))
    deals = [tuple(match["history"][:2]) for match in matches]
    assert [match["agent_seat"] for match in matches] == [0, 1] * 50
    assert deals[::2] == deals[1::2]
    assert len(set(deals)) > 20


def test_repeated_matches_are_counted_and_keep_an_interval(run, model_config, pick):
    settings = {"model": model_config(), "games": ["nim"], "opponent": "base", "decoding": "legal"}
    cold = run("cold", temperature=1e-4, matches=20, **settings)
    assert pick(cold, metric="distinct_matches").value == 2
    assert pick(cold, metric="nra").low < 0 < pick(cold, metric="nra").high
    assert pick(run("warm", matches=20, **settings), metric="distinct_matches").value > 10


def test_the_two_decodings_tell_format_from_play(run, trained, pick):
    rows = run(checkpoint=str(trained.run_dir), games=["kuhn_poker"], opponent="base", matches=100)
    assert pick(rows, metric="completion_rate", decoding="legal").value == 1
    assert pick(rows, metric="completion_rate", decoding="free").value == 0
    assert pick(rows, metric="forfeit_rate", decoding="free").value < 0.03
    assert pick(rows, metric="nra", decoding="legal").value < 0.5
    assert pick(rows, metric="nra", decoding="free").value > 0.9
    keys = [asdict(row) | dict.fromkeys(["value", "low", "high", "n"]) for row in rows]
    assert len({tuple(key.values()) for key in keys}) == len(rows)


def test_a_thinker_that_must_choose_never_forfeits(run, model_config, pick):
    rows = run(agent="cot", model=model_config(), games=["nim"], matches=4, max_new_tokens=5)
    assert pick(rows, metric="forfeit_rate", decoding="legal").value == 0
    assert pick(rows, metric="forfeit_rate", decoding="free").value == 1
    assert [pick(rows, metric="legal_rate", decoding=d).value for d in ("legal", "free")] == [1, 0]


def test_the_exact_suite_on_known_players(run, pick):
    rows = run(suite="exact", agent="random", pig=PigConfig(20, [10]))
    assert pick(rows, task="liars_dice", metric="exploitability").value == pytest.approx(
        0.7807, abs=1e-4
    )
    everywhere = pick(rows, task="tic_tac_toe", variant="all states")
    assert (everywhere.value, everywhere.n, everywhere.low) == (
        pytest.approx(0.405, abs=1e-3),
        3191,
        None,
    )
    held_out = pick(rows, task="tic_tac_toe", metric="optimal_move_rate")
    assert held_out.n == 36  # symmetry classes
    assert held_out.low < everywhere.value < held_out.high
    assert pick(rows, task="pig", metric="optimal_move_rate", variant="target=10").value == 0.5
    perfect = run("perfect", suite="exact", agent="optimal", games=["nim"])
    assert pick(perfect, metric="optimal_move_rate").value == pytest.approx(1)


def test_the_exact_suite_counts_an_illegal_reply_as_wrong(run, trained, pick):
    rows = run(
        suite="exact", checkpoint=str(trained.run_dir), games=["kuhn_poker", "nim"], limit=20
    )
    assert pick(rows, task="kuhn_poker", metric="legal_rate").value > 0.9
    assert pick(rows, task="nim", metric="optimal_move_rate", decoding="free").value == 0
    assert pick(rows, task="nim", metric="optimal_move_rate", decoding="legal").value > 0


def test_a_rerun_plays_only_what_is_missing(run, tmp_path, monkeypatch):
    settings = {"agent": "random", "games": ["nim"]}
    expected = run("whole", matches=10, **settings)
    run(matches=6, **settings)
    transcript = tmp_path / "run/transcripts/nim.jsonl"
    transcript.write_bytes(transcript.read_bytes()[:-20])
    play, played = series.play_match, []
    monkeypatch.setattr(series, "play_match", lambda *args: played.append(1) or play(*args))
    assert run(matches=10, **settings) == expected
    assert len(played) == 5


def test_a_folder_is_not_resumed_with_another_checkpoint(run, trained):
    settings = {"games": ["kuhn_poker"], "matches": 2}
    run(checkpoint=str(trained.run_dir / "checkpoints/step_000150"), **settings)
    with pytest.raises(OutplayError, match=r"evaluated \(was .*step_000150"):
        run(checkpoint=str(trained.run_dir), **settings)
