"""Protocols, chains, statistics and ratings of the match suites."""

import io
import json
from itertools import cycle

import numpy as np
import pytest

from outplay.agents.config import MctsConfig, RapConfig
from outplay.agents.reflection import REFLECT
from outplay.errors import OutplayError
from outplay.evaluation.config import EvalConfig, PlayerConfig
from outplay.evaluation.entrants import Entrants
from outplay.evaluation.stage import evaluate
from outplay.llm.serving import Engines, Served
from outplay.solvers.exact import solve
from outplay.solvers.intervals import bounded_ratio, rate
from outplay.solvers.pig import solve_pig
from outplay.solvers.ratings import Meetings, fit, ratings
from outplay.solvers.table import game_table
from outplay.storage.files import as_lines, read_lines
from outplay.tasks.games import ALL_GAMES, PigConfig
from outplay.tasks.games.negotiation import AGREE, FIRST_UTTERANCE
from outplay.tasks.games.pig import Pig
from outplay.training.ppo.stage import train_ppo


@pytest.fixture
def run(tmp_path, monkeypatch, scripted):
    def run(name="run", reply=None, **keys):
        if reply:
            monkeypatch.setattr(Engines, "agent", lambda _: Served(scripted(reply), "scripted"))
            keys = {"decoding": "free"} | keys
        return evaluate(EvalConfig(run_dir=str(tmp_path / name), **keys)).rows

    return run


@pytest.fixture
def matches(tmp_path):
    def matches(name, folder="run"):
        lines = read_lines(tmp_path / folder / "transcripts" / f"{name}.jsonl")
        return sorted(lines, key=lambda line: line["episode"])

    return matches


def test_all_ten_games_by_default_and_the_same_on_a_second_run(run, pick):
    settings = {"agent": "mcts", "matches": 4, "mcts": MctsConfig(20)}
    rows = run(**settings)
    assert rows == run("again", **settings)
    assert {row.task for row in rows} == {*ALL_GAMES, "mean"}
    assert pick(rows, task="prisoners_dilemma", metric="nra").agent == "tit_for_tat"
    others = [pick(rows, task=n, metric="nra").value for n in ALL_GAMES if n != "kuhn_poker"]
    chips = pick(rows, task="kuhn_poker", metric="mean_return").value
    assert pick(rows, task="mean", metric="nra").value == pytest.approx(
        np.mean([*others, chips / 2])
    )
    assert pick(rows, task="mean", metric="score").value == pytest.approx(np.mean(others))


def test_mean_over_ten_games_is_at_most_0_3_wide_at_20_matches(run, pick):
    row = pick(run(agent="random", matches=20), task="mean", metric="nra")
    assert row.low < 0 < row.high <= row.low + 0.3


def build_kuhn_reply(is_equilibrium):
    """Return a script that plays Nim's first legal move, and a fixed policy in Kuhn poker."""
    rng = np.random.default_rng(0)

    def reply(messages):
        position = messages[-1].content
        if "Kuhn" not in messages[0].content:
            return ""
        bluffs = "Jack" in position and "opponent passed" in position
        calls = "Queen" in position and "opponent bet" in position
        bets = ("King" in position and "first" not in position) or (
            (bluffs or calls) and rng.random() < 1 / 3
        )
        return "<Bet>" if bets or not is_equilibrium else "<Pass>"

    return reply


@pytest.mark.parametrize("opponent", ["random", "optimal"])
def test_headline_mean_does_not_rank_always_bet_above_equilibrium(run, pick, opponent):
    settings = {"games": ["kuhn_poker", "nim"], "opponent": opponent, "decoding": "legal"}
    always_bet, equilibrium = (
        run(str(is_equilibrium), build_kuhn_reply(is_equilibrium), matches=400, **settings)
        for is_equilibrium in (False, True)
    )

    def compute_lead(**keys):
        return pick(always_bet, **keys).value - pick(equilibrium, **keys).value

    assert compute_lead(task="kuhn_poker", metric="nra") > 0.1
    assert compute_lead(task="mean", metric="score") <= 0
    if opponent == "optimal":
        assert compute_lead(task="mean", metric="nra") < 0


def test_negotiation_nra_counts_a_match_without_payoff_as_a_draw(run, pick, matches, tmp_path):
    settings = {"agent": "random", "games": ["negotiation"], "matches": 20}
    run(**settings)
    records = matches("negotiation")
    for record in records:
        is_agreed = record["episode"] < 2
        record["returns"] = [9.0 * is_agreed, 0.0][:: -1 if record["agent_seat"] else 1]
        record["history"][-1] = AGREE if is_agreed else FIRST_UTTERANCE
    (tmp_path / "run/transcripts/negotiation.jsonl").write_text(as_lines(records))
    rows = run(**settings)
    assert pick(rows, metric="nra").value == pytest.approx(0.1)
    assert pick(rows, metric="nra").low < 0
    assert pick(rows, metric="agreement_rate").value == pytest.approx(0.1)


@pytest.mark.parametrize("seed", [888, 949])
def test_negotiation_start_redraws_an_instance_with_malformed_values(seed):
    state = ALL_GAMES["negotiation"]().start(seed)
    state.apply_action(0)
    assert [len(state.agent_utils(seat)) for seat in (0, 1)] == [3, 3]


def test_gtbench_labels_a_score_that_the_opponent_forfeited(run, pick, monkeypatch, scripted):
    monkeypatch.setattr(Engines, "serve", lambda *_, **__: Served(scripted(lambda _: "?"), "other"))
    settings = {"games": ["kuhn_poker", "pig"], "opponent": "prompt", "matches": 10}
    rows = run(agent="random", decoding="free", **settings)
    assert {row.aids for row in rows} == {"opponent: forfeited most matches"}
    assert pick(rows, task="mean", metric="opponent_forfeit_rate").value > 0.9


def test_game_without_chance_has_one_cluster_per_match(run, matches, pick):
    rows = run(agent="optimal", games=["nim", "pig"], matches=20)
    assert [match["cluster"] for match in matches("nim")] == list(range(20))
    assert [match["cluster"] for match in matches("pig_20")] == [n // 2 for n in range(20)]
    assert pick(rows, task="nim", metric="nra").value == 1
    assert pick(rows, task="nim", metric="nra").low == pytest.approx(0.678, abs=1e-3)


def test_pig_regret_builds_no_game_table(run, pick, monkeypatch):
    monkeypatch.delattr("outplay.evaluation.match_records.game_table")
    rows = run(agent="random", games=["pig"], pig=PigConfig(100), matches=2)
    assert pick(rows, metric="regret").value > 0
    # The first player's known chance of winning in Pig to 100.
    assert (solve_pig(100)[0, 0, 0].max() + 1) / 2 == pytest.approx(0.5306, abs=1e-4)


@pytest.mark.parametrize("target", [2, 20])
def test_solve_pig_equals_the_table_solver(target):
    table = game_table(Pig(target))
    views = np.flatnonzero(table.has_choice)
    action_values = [solve_pig(target)[table.views[view]] for view in views]
    assert np.allclose(action_values, solve(table).action_values[views], atol=1e-9)


def test_general_sum_nra_is_a_ratio_of_raw_payoffs(run, matches, pick):
    rows = run(reply=lambda _: "<Testify>", opponent="tit_for_tat", matches=40)
    rounds = sum(len(match["history"]) // 3 for match in matches("prisoners_dilemma-free"))
    own, other = rounds + 9 * 40, rounds - 40
    assert pick(rows, metric="nra").value == pytest.approx((own - other) / (own + other))
    assert pick(rows, metric="mean_return").value == pytest.approx(own / 40)
    assert pick(rows, metric="calls_per_move").value == 1
    assert pick(rows, metric="reply_tokens_per_move").n == rounds


def test_only_the_original_protocol_lets_mcts_peek(run, pick):
    settings = {
        "agent": "random",
        "opponent": "mcts",
        "games": ["liars_dice"],
        "mcts": MctsConfig(200),
    }
    fair, peeking = run(matches=50, **settings), run("original", protocol="original", **settings)
    assert pick(peeking, metric="nra").value < -0.85 < pick(fair, metric="nra").value < -0.2
    assert {(row.protocol, row.aids) for row in fair} == {(None, None)}
    assert {(row.protocol, row.aids, row.n) for row in peeking} == {
        ("original", "opponent: sees hidden information", 50)
    }


def test_the_original_protocol_replays_what_the_default_forfeits(run, matches, pick):
    def reply(messages):
        return "pardon?" if "Jack" in messages[-1].content else "<Bet>"

    rows = run(reply=reply, games=["kuhn_poker"], protocol="original")
    played = matches("kuhn_poker-free")
    valid = [match for match in played if match["forfeited_by"] is None]
    assert (
        [match["agent_seat"] for match in valid].count(0) == 25 == len(valid) / 2 < len(played) / 2
    )
    assert pick(rows, metric="completion_rate").value == pytest.approx(50 / len(played))
    assert pick(rows, metric="mean_return").value == pytest.approx(
        np.mean([m["score"] for m in valid])
    )
    strict = run("default", reply, games=["kuhn_poker"])
    assert pick(strict, metric="mean_return").high < pick(rows, metric="mean_return").value


def test_an_agent_that_never_finishes_a_match_has_no_original_score(run, pick):
    rows = run(reply=lambda _: "", games=["nim", "pig"], protocol="original", matches=6)
    assert (
        pick(rows, task="nim", metric="completion_rate").n,
        pick(rows, task="nim", metric="forfeit_rate").value,
    ) == (12, 1)
    assert "nra" not in {row.metric for row in rows}


def test_regret_marks_the_moves_that_lost_the_game(run, matches, pick):
    rows = run(agent="random", opponent="optimal", games=["tic_tac_toe"], matches=40)
    played = matches("tic_tac_toe")
    for match in played:
        regrets = [[m["regret"] for m in match["moves"] if m["seat"] == seat] for seat in (0, 1)]
        own, other = regrets[:: -1 if match["agent_seat"] else 1]
        assert (sum(own), sum(other)) == (-match["score"], 0)
    blunders = [move for match in played for move in match["moves"] if move.get("blunder")]
    assert all(move["best"] and move["move"] not in move["best"] for move in blunders)
    row = pick(rows, metric="blunder_rate")
    assert row.value * row.n == pytest.approx(len(blunders))
    assert pick(rows, metric="regret").value == pytest.approx(row.value)


def counting_reflector(messages):
    """Forfeits each match, and writes one more mark than its last note had."""
    if messages[0].content != REFLECT:
        return ""
    return "#" + max(["", *(w for w in messages[1].content.split() if w[0] == "#")], key=len)


def test_a_chain_carries_its_memory_through_a_resume_and_into_another_run(
    run, matches, tmp_path, pick
):
    settings = {"reply": counting_reflector, "agent": "reflexion", "games": ["nim"], "chains": 2}
    whole = run("whole", matches=12, **settings)
    run(matches=6, **settings)
    assert run(matches=12, **settings) == whole
    played = matches("nim-free")
    assert [match["cluster"] for match in played] == [0, 0, 1, 1] * 3
    assert [len(m["reflections"][0]["notes"][-1]) for m in played] == [1] * 4 + [2] * 4 + [3] * 4
    unchained = run("plain", lambda _: "", games=["nim"], matches=12)
    assert pick(whole, metric="nra").high > pick(unchained, metric="nra").high

    rows = run("next", matches=2, opponent="optimal", memory=str(tmp_path / "run"), **settings)
    assert matches("nim-free", "next")[0]["moves"][0]["memory"].endswith("\n###")
    assert {row.aids for row in rows} == {"memory of an earlier run"}
    with pytest.raises(OutplayError, match="memory of reflexion, not of ic_mcts"):
        run("wrong", memory=str(tmp_path / "run"), **settings | {"agent": "ic_mcts"})


def test_no_memory_has_seen_the_deal_that_it_plays(run, matches, tmp_path):
    def reply(messages):
        """Forfeits, and notes its own values."""
        return messages[1].content.rpartition("Your values")[2][:12] * (
            messages[0].content == REFLECT
        )

    settings = {
        "reply": reply,
        "agent": "reflexion",
        "games": ["negotiation"],
        "chains": 1,
        "matches": 6,
    }
    run(opponent="mcts", mcts=MctsConfig(2), **settings)
    run("next", memory=str(tmp_path / "run"), **settings)
    noted = 0
    for match in matches("negotiation-free") + matches("negotiation-free", "next"):
        secret = match["final_board"].splitlines()[2 - match["agent_seat"]].partition("values ")[2]
        for move in (move for move in match["moves"] if "memory" in move):
            assert secret[:10] not in move["memory"]
            noted += "[" in move["memory"]
    assert noted == 10


def test_rap_forfeits_in_free_text_like_any_other_agent(run, pick):
    rows = run(reply=lambda _: "junk", agent="rap", games=["nim"], matches=2, decoding="both")
    assert [pick(rows, metric="forfeit_rate", decoding=d).value for d in ("legal", "free")] == [
        0,
        1,
    ]


def test_a_base_that_comes_first_shares_its_checkpoints_weights(ppo_config, model_config, tmp_path):
    checkpoint = str(train_ppo(ppo_config(tmp_path, steps=1, games=["kuhn_poker"])).run_dir)
    entrants = Entrants(PlayerConfig(model=model_config()), [], [checkpoint])
    base, trained = (entrants.listed(one).served for one in ("cot", f"prompt@{checkpoint}"))
    assert base.label != trained.label
    assert base.chat.model is trained.chat.model


def test_rap_with_the_true_simulator_says_so(run):
    rap = RapConfig(iterations=2, simulator=True)
    rows = run(reply=lambda _: "Yes", agent="rap", rap=rap, matches=2)
    assert {row.aids for row in rows} == {"true simulator"}
    assert {row.value for row in rows if row.metric == "completion_rate"} == {1}


def test_a_transcript_of_the_first_release_resumes(run, matches, tmp_path, pick):
    settings = {"agent": "random", "games": ["nim"]}
    whole = run("whole", matches=8, **settings)
    run(matches=4, **settings)
    kept = ("episode", "agent_seat", "returns", "forfeited_by", "history")
    old = [
        {key: match[key] for key in kept}
        | {
            "moves": [
                {k: m[k] for k in ("seat", "position", "action", "move")} for m in match["moves"]
            ]
        }
        for match in matches("nim")
    ]
    (tmp_path / "run/transcripts/nim.jsonl").write_text(as_lines(old))
    assert pick(run(matches=8, **settings), metric="nra") == pick(whole, metric="nra")


def test_a_round_robin_rates_the_stronger_player_higher_and_takes_a_late_entry(run, tmp_path, pick):
    settings = {
        "suite": "round_robin",
        "games": ["nim", "kuhn_poker"],
        "matches": 30,
        "mcts": MctsConfig(30),
    }
    run(players=["random", "optimal"], **settings)
    rows = run(players=["random", "mcts", "optimal"], **settings)
    assert len(list((tmp_path / "run/transcripts").iterdir())) == 6
    for task in ("nim", "mean"):
        worst, middle, best = (
            pick(rows, task=task, metric="rating", agent=agent)
            for agent in ("random", "mcts", "optimal")
        )
        assert worst.value < middle.value < best.value
        assert worst.high < best.low
        assert worst.value + middle.value + best.value == pytest.approx(4500)


def test_ratings_recover_the_strengths_behind_the_odds():
    true = np.array([1200.0, 1600.0, 1700.0])
    odds = 1 / (1 + 10 ** ((true[None] - true[:, None]) / 400))
    assert odds[1, 0] == pytest.approx(10 / 11)
    assert fit(odds * np.array([[0, 5, 50], [5, 0, 9], [50, 9, 0]])) == pytest.approx(true)


def test_intervals_of_ratings_and_ratios_cover_the_truth(rng):
    covered = []
    for seed in range(150):
        clusters = np.arange(60) // 2
        wins = np.repeat(rng.random(30) < 10 / 11, 2).astype(float)
        rating = ratings(2, [Meetings(0, 1, wins, clusters)], seed)[0]
        own, other = rng.exponential(3, 60), rng.exponential(1, 60)
        nra, each = (
            bounded_ratio(own - other, own + other, clusters, -1, 1),
            rate(own, other, clusters),
        )
        pairs = ((rating, 1700), (nra, 0.5), (each, 3))
        covered.append([estimate.low <= truth <= estimate.high for estimate, truth in pairs])
    assert (np.mean(covered, 0) > 0.9).all()


def test_a_person_plays_in_the_terminal_and_may_slip(outplay, monkeypatch):
    typed = cycle(["nonsense", *(f"c{column} r{row}" for column in "123" for row in "123")])
    monkeypatch.setattr("sys.stdin", io.StringIO("".join(f"{next(typed)}\n" for _ in range(99))))
    status, output = outplay("play", "agent=optimal", "seed=0", "matches=2")
    assert status == 0
    assert "not a legal move" in output.out
    assert "R1  X" in output.out
    assert output.out.count("You lose: -1 to 1") + output.out.count("A draw") == 2


@pytest.mark.parametrize("game", ALL_GAMES)
def test_a_person_can_leave_any_game(outplay, monkeypatch, tmp_path, game):
    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    status, output = outplay("play", f"game={game}", "agent=random", "seat=1", "seed=1")
    assert (status, "Your move" in output.out, list(tmp_path.iterdir())) == (0, True, [])


@pytest.mark.parametrize(
    "text", ["", "<script>alert(1)</script>", "=HYPERLINK(1)", "<" * 2**20, "\ud800"], ids=range(5)
)
@pytest.mark.parametrize("agent", ["cot", "tot", "react", "ic_mcts", "reflexion", "rap"])
def test_any_reply_is_stored_as_it_came(run, matches, tmp_path, agent, text):
    settings = {"games": ["kuhn_poker"], "matches": 2, "decoding": "legal", "rap": RapConfig(1)}
    run(reply=lambda _: text, agent=agent, **settings)
    calls = [c for m in matches("kuhn_poker-legal") for move in m["moves"] for c in move["calls"]]
    assert any(text in call["replies"] for call in calls)
    assert json.loads((tmp_path / "run/results.json").read_text())
    assert all(
        len(json.dumps(match.get("reflections", [{}])[0].get("notes"))) < 9999
        for match in matches("kuhn_poker-legal")
    )
