"""Games that are loaded from an OpenSpiel game string, and Leduc poker."""

import asyncio
import json
import pickle
import random
import re
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyspiel
import pytest
from open_spiel.python import games as _python_games  # noqa: F401  # registers them

from outplay.agents.classical import RandomPlayer
from outplay.agents.config import MctsConfig, RapConfig
from outplay.agents.language import Voice, Writer
from outplay.agents.mcts import MctsPlayer
from outplay.agents.rap import Rap
from outplay.agents.remembering import Reflexion
from outplay.errors import OutplayError
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.entrants import games_for
from outplay.evaluation.report.transcript_rows import find_rows
from outplay.solvers import values
from outplay.solvers.exact import solve
from outplay.solvers.table import game_table
from outplay.storage.results import Row
from outplay.tasks.games import ALL_GAMES, BUILT_IN_GAMES, LeducPoker, PigConfig, load_games
from outplay.tasks.games.game import Turn
from outplay.tasks.games.match import play_match, roll
from outplay.tasks.games.openspiel import ACTIONS_HEADING, load_openspiel_game
from outplay.tasks.games.prompt import move_prompt
from outplay.training.ppo.stage import train_ppo

TWO_PLAYER_TYPES = {
    game_type.short_name: game_type
    for game_type in sorted(pyspiel.registered_games(), key=lambda game_type: game_type.short_name)
    if game_type.min_num_players <= 2 <= game_type.max_num_players
}
REFUSAL_REASONS = {
    "chat_game": "language model",
    "pathfinding": "player count is 1",
    "python_dynamic_routing": "player count is 5",
}
REQUIRED_PARAMETERS = {
    "add_noise": "epsilon=0.1,seed=1,game=tic_tac_toe()",
    "cached_tree": "game=kuhn_poker()",
    "efg_game": "filename={directory}/game.efg",
    "misere": "game=tic_tac_toe()",
    "nfg_game": "filename={directory}/game.nfg",
    "normal_form_extensive_game": "game=kuhn_poker()",
    "repeated_game": "stage_game=matrix_rps(),num_repetitions=3",
    "repeated_poker": "max_num_hands=2,reset_stacks=True,rotate_dealer=True,"
    "universal_poker_game_string=universal_poker()",
    "restricted_nash_response": "game=kuhn_poker()",
    "start_at": "game=tic_tac_toe(),history=4;0",
    "turn_based_simultaneous_game": "game=goofspiel(num_cards=3)",
    "zerosum": "game=matrix_pd()",
}
SIMULTANEOUS_NAMES = [
    name
    for name, game_type in TWO_PLAYER_TYPES.items()
    if game_type.dynamics == pyspiel.GameType.Dynamics.SIMULTANEOUS
    and game_type.default_loadable
    and name not in REFUSAL_REASONS
]


def choose_listed_move(messages):
    """A scripted model that reads nothing but the prompt."""
    position = messages[-1].content
    moves = re.findall(r"^<\d+>", position.rpartition(ACTIONS_HEADING)[2], re.MULTILINE)
    return f"I play {random.Random(position).choice(moves)}."


def play(game, *players, seed=0):
    return asyncio.run(play_match(game, players, seed, seed))


def build_prompt(game, state):
    return move_prompt(Turn(game, game.view(state), tuple(state.legal_actions())))


def iterate_decisions(state):
    if not state.is_terminal():
        if not state.is_chance_node():
            yield state
        for action in state.legal_actions():
            yield from iterate_decisions(state.child(action))


def sample_decisions(game, seed, limit=30):
    state, rng = game.start(seed), random.Random(seed)
    while limit and not state.is_terminal():
        if state.is_chance_node():
            roll(state, rng)
            continue
        yield state.clone()
        limit -= 1
        state.apply_action(rng.choice(state.legal_actions()))


def read_results(directory):
    return [Row(**row) for row in json.loads((directory / "results.json").read_text())]


def read_values(directory):
    return {(row.task, row.metric): row.value for row in read_results(directory) if not row.variant}


@pytest.mark.parametrize("name", [name for name in TWO_PLAYER_TYPES if name not in REFUSAL_REASONS])
def test_registry_game_plays_to_the_end(name, scripted, tmp_path):
    game_string = name
    if name in REQUIRED_PARAMETERS:
        with pytest.raises(OutplayError, match="needs parameters"):
            load_openspiel_game(name)
        (tmp_path / "game.efg").write_text(pyspiel.get_kuhn_poker_efg_data())
        (tmp_path / "game.nfg").write_text(
            pyspiel.game_to_nfg_string(pyspiel.load_game("matrix_rps"))
        )
        game_string = f"{name}({REQUIRED_PARAMETERS[name].format(directory=tmp_path)})"
    game = load_openspiel_game(game_string)
    model = Writer(Voice(scripted(choose_listed_move), 1.0, 16, legal_only=False), False)
    match = play(game, *(model, RandomPlayer())[:: 1 if len(name) % 2 else -1])
    low, high = game.payoff_range
    assert match.forfeited_by is None
    assert match.steps
    assert all(low <= payoff <= high for payoff in match.returns)
    assert re.fullmatch(r"[a-z0-9_]{1,100}", game.label)
    assert not (game.hides_information and any(step.turn.told for step in match.steps))


@pytest.mark.parametrize(("name", "reason"), REFUSAL_REASONS.items())
def test_unsupported_game_is_refused_and_documented(name, reason):
    with pytest.raises(OutplayError, match=reason):
        load_openspiel_game(name)
    assert f"`{name}`" in (Path(__file__).parents[2] / "docs/games.md").read_text()


@pytest.mark.parametrize(
    ("game_string", "reason"),
    [
        ("hex(size=4)", "Unknown parameter 'size'"),
        ("hex(board_size=x)", "Wrong type"),
        ("hex(board_size=4", "must end with"),
        ("hex(board_size=0)", "0 actions"),
        ("hex(board_size=5000)", "25,000,000 actions"),
        ("kuhn_poker(players=3)", "player count is 3"),
        ("hearts", "not a two-player game"),
        ("catch", "not a two-player game"),
    ],
)
def test_invalid_game_string_is_refused_without_engine_output(game_string, reason, capfd):
    with pytest.raises(OutplayError, match=reason):
        load_openspiel_game(game_string)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "game_string", ["leduc_poker", "dark_hex(board_size=2)", "first_sealed_auction", "tiny_hanabi"]
)
def test_prompt_corresponds_to_information_state(game_string):
    game, prompts = load_openspiel_game(game_string), defaultdict(set)
    for state in iterate_decisions(game.start(0)):
        key = (state.current_player(), state.information_state_string())
        prompts[key].add(build_prompt(game, state))
    assert all(len(group) == 1 for group in prompts.values())
    assert len(set.union(*prompts.values())) == len(prompts)


@pytest.mark.parametrize("name", SIMULTANEOUS_NAMES)
def test_prompt_hides_pending_simultaneous_action(name):
    game, pending_count = load_openspiel_game(name), 0
    for state in sample_decisions(game, 0, limit=6):
        children = [state.child(action) for action in state.legal_actions()]
        if state.current_player() == 0 and all(child.current_player() == 1 for child in children):
            assert len({build_prompt(game, child) for child in children}) == 1
            pending_count += 1
    assert pending_count


def test_pathfinding_plays_on_grid_with_two_agents():
    game = load_openspiel_game("pathfinding(grid=A.ab.B,horizon=10)")
    assert {step.seat for step in play(game, RandomPlayer(), RandomPlayer()).steps} == {0, 1}


def test_dark_chess_action_strings_hide_check():
    game = load_openspiel_game("dark_chess")
    state = game.start(0)
    for move in ("e3", "f6"):
        state.apply_action(state.string_to_action(move))
    text = game.describe(game.view(state))
    assert "Qh5" in text
    assert "+" not in text


@pytest.mark.parametrize(
    "game",
    [LeducPoker(), *map(load_openspiel_game, ("kuhn_poker", "leduc_poker", "goofspiel", "blotto"))],
    ids=lambda game: f"{type(game).__name__}-{game.name}",
)
def test_resampled_state_does_not_depend_on_hidden_state(game):
    samples, hidden_histories = defaultdict(set), defaultdict(set)
    for seed in range(60):
        for state in sample_decisions(game, seed, limit=2 if game.name == "goofspiel" else 8):
            view, resampled = game.view(state), game.imagine(state, random.Random(0))
            assert game.view(resampled) == view
            # The hand-written Leduc view omits suits, which the information state includes.
            key = (state.current_player(), state.information_state_string())
            samples[key].add(resampled.history_str())
            hidden_histories[key].add(state.history_str())
    assert max(map(len, hidden_histories.values())) > 1
    assert max(map(len, samples.values())) == 1


@pytest.mark.parametrize("name", ["hex(board_size=3)", "matrix_rps", "python_tic_tac_toe"])
@pytest.mark.parametrize("peeks", [False, True])
def test_mcts_plays_game_string(name, peeks):
    player = MctsPlayer(MctsConfig(simulations=10), peeks)
    assert play(load_openspiel_game(name), player, player).forfeited_by is None


def test_search_agent_cannot_simulate_hidden_state(scripted):
    player = Rap(Voice(scripted(choose_listed_move), 1.0, 16, True), RapConfig(simulator=True))
    with pytest.raises(OutplayError, match="cannot resample"):
        play(load_openspiel_game("phantom_ttt"), player, RandomPlayer())


def test_reflexion_prompts_omit_hidden_opponent_moves(scripted):
    model = scripted(lambda _: "no move")
    player = Reflexion(Voice(model, 1.0, 16, True), EvalConfig().reflexion, ())
    for seed in range(3):
        play(load_openspiel_game("phantom_ttt"), RandomPlayer(), player, seed=seed)
    assert player.memory
    assert not any("Opponent:" in message.content for prompt in model.asked for message in prompt)


def test_sampled_chance_depends_only_on_seed():
    game = load_openspiel_game("negotiation()")
    first, second, repeat = (
        play(game, RandomPlayer(), RandomPlayer(), seed=seed).board for seed in (1, 2, 1)
    )
    assert first == repeat != second


def test_labels_are_canonical_and_distinct():
    names = ["mnk(m=3,n=4,k=3)", "mnk(k=3,n=4,m=3)", "nim", "nim()", "nim(pile_sizes=1;2)"]
    games = load_games(names, PigConfig())
    assert [game.label for game in games[:2]] == ["mnk_k_3_m_3_n_4", "nim"]
    assert len(games) == 4
    assert pickle.loads(pickle.dumps(games[0])) == games[0]


def test_default_games_exclude_leduc_poker():
    assert BUILT_IN_GAMES.keys() - ALL_GAMES.keys() == {"leduc_poker"}
    assert len(games_for(None, PigConfig(), ["random"])) == 10
    assert len(games_for(None, PigConfig(), ["optimal"])) == 5


@pytest.mark.parametrize(
    "game_string",
    ["dark_hex(board_size=2)", "goofspiel(num_cards=3)", "matrix_mp", "kuhn_poker()"],
)
def test_exploitability_matches_openspiel(game_string):
    game = load_openspiel_game(game_string)
    table = game_table(game)
    expected = pyspiel.exploitability(game.spiel, pyspiel.UniformRandomPolicy(game.spiel))
    assert values.exploitability(table, table.uniform_policy) == pytest.approx(expected)
    assert values.exploitability(table, solve(table).policy) < 0.01
    assert len(set(map(bytes, table.features))) == len(table.views)


@pytest.mark.parametrize(
    ("game_string", "expected"),
    [
        ("hex(board_size=3)", 1),
        ("nim(pile_sizes=1;2;3)", -1),
        ("start_at(game=tic_tac_toe(),history=4;1)", 1),
    ],
)
def test_minimax_value_of_game_string(game_string, expected):
    table = game_table(load_openspiel_game(game_string))
    assert solve(table).action_values[0, table.legal[0]].max() == expected
    assert values.exploitability(table, solve(table).policy) == pytest.approx(0)


@pytest.mark.parametrize(
    ("game_string", "reason"),
    [
        ("gomoku", "more than 88,888 states"),
        ("dark_hex_ir(board_size=2)", "imperfect recall"),
        ("tiny_hanabi", "not zero-sum"),
    ],
)
def test_game_table_refuses_with_reason(game_string, reason):
    with pytest.raises(OutplayError, match=reason):
        game_table(load_openspiel_game(game_string))


def test_simultaneous_game_table_recalls_public_history():
    # Goofspiel's information state string omits the order of past bids.
    table = game_table(load_openspiel_game("goofspiel(num_cards=4,points_order=descending)"))
    assert len(set(map(table.game.describe, table.views))) < len(table.views)
    assert values.exploitability(table, solve(table).policy) < 0.01


def test_eval_reports_game_strings_without_enumeration(outplay, tmp_path, monkeypatch):
    monkeypatch.setattr("outplay.solvers.table._enumerate_states", None)
    games = 'games=["hex(board_size=4)","hex(board_size=5)",crazy_eights]'
    status, output = outplay("eval", games, "agent=random", "matches=4", "run_dir=run")
    assert status == 0, output.err
    rows = read_values(tmp_path / "run")
    for task in ("hex(board_size=4)", "hex(board_size=5)", "crazy_eights", "mean"):
        assert -1 <= rows[task, "nra"] <= 1
    assert outplay("report", "run", "output=report.html")[0] == 0
    assert "hex(board_size=4)" in (tmp_path / "report.html").read_text()
    (path,) = (tmp_path / "run").rglob("hex_board_size_4*.jsonl")
    record = json.loads(path.read_text().splitlines()[0])
    assert re.fullmatch(r"<\d+> [a-d][1-4]", record["moves"][0]["move"])
    source = SimpleNamespace(stage="eval", rows=read_results(tmp_path / "run"))
    assert {row.task for row in find_rows(source, path.stem, record)} == {"hex(board_size=4)"}


def test_play_accepts_game_string(outplay, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda *_: "1")
    status, output = outplay("play", "game=matrix_rps", "agent=random", "seed=0")
    assert status == 0
    assert "<1> Paper" in output.out
    assert re.search(r"You win|You lose|A draw", output.out)


def test_dqn_learns_game_string(outplay, tmp_path):
    games, task = 'games=["nim(pile_sizes=1;2;3)"]', "nim(pile_sizes=1;2;3)"
    settings = ["steps=400", "rival=false", "batch_size=128", "parallel_games=128"]
    assert outplay("dqn", games, *settings, "recorded_games=400", "run_dir=dqn")[0] == 0
    assert outplay("eval", games, "suite=exact", "agent=dqn", "checkpoint=dqn", "run_dir=e")[0] == 0
    assert read_values(tmp_path / "e")[task, "exploitability"] == pytest.approx(0)


def test_ppo_trains_on_game_string_and_leduc_poker(ppo_config, tmp_path):
    games = ["hex(board_size=2)", "leduc_poker", "matrix_rps"]
    settings = {"mix": {"hex_board_size_2": 2.0}, "review": {"hex_board_size_2": 0.5}}
    outcome = train_ppo(ppo_config(tmp_path, games=games, teacher="exact", **settings))
    lines = map(json.loads, (outcome.run_dir / "metrics.jsonl").read_text().splitlines())
    tasks = sorted(line["task"] for line in lines if line["phase"] == "train")
    assert tasks == ["hex_board_size_2", "hex_board_size_2", "leduc_poker", "matrix_rps"]
    assert {"leduc_poker", "matrix_rps"} <= {row.task for row in outcome.rows}


def test_leduc_random_policy_exploitability(outplay, tmp_path):
    assert (
        outplay("eval", "suite=exact", "agent=random", "games=[leduc_poker]", "run_dir=e")[0] == 0
    )
    assert round(read_values(tmp_path / "e")["leduc_poker", "exploitability"], 3) == 2.374


def test_leduc_prompt_corresponds_to_information_state_without_suits():
    game, prompts = LeducPoker(), defaultdict(set)
    for state in iterate_decisions(game.start(0)):
        key = re.sub(
            r"(Private|Public): (\d)",
            lambda match: f"{match[1]}: {int(match[2]) // 2}",
            state.information_state_string(),
        )
        prompts[key].add(prompt := build_prompt(game, state))
        chips = re.search(r"you (\d+), opponent (\d+)", prompt[-1].content).groups()
        assert f"[Pot: {sum(map(int, chips))}]" in key
    assert all(len(group) == 1 for group in prompts.values())
    assert len(set.union(*prompts.values())) == len(prompts) == 288
    assert len(np.unique(game_table(game).features, axis=0)) == 288


def test_leduc_description_uses_current_player_perspective():
    game = LeducPoker()
    assert game.describe(game.view(game.replay([0, 5, 1, 2, 1, 4, 2]))) == (
        "Round 1: the opponent checked, you raised, the opponent called.\n"
        "Round 2: the opponent raised.\n"
        "Chips in the pot: you 3, opponent 7.\n"
        "You hold a King. The public card is a King."
    )


def test_cooperative_forfeit_gives_both_players_the_minimum():
    game = load_openspiel_game("tiny_hanabi")
    assert game.forfeit(game.start(0), offender=1) == [game.payoff_range[0]] * 2


def test_edited_game_file_does_not_reuse_matches(outplay):
    command = (
        "eval",
        'games=["efg_game(filename=x.efg)"]',
        "agent=random",
        "matches=2",
        "run_dir=e",
    )
    for payoff in (1, 9):
        Path("x.efg").write_text(
            'EFG 2 R "x" { "A" "B" } ""\np "" 1 1 "root" { "left" "right" } 0\n'
            f't "" 1 "" {{ {payoff} 0 }}\nt "" 2 "" {{ {payoff} 0 }}\n'
        )
        status, output = outplay(*command)
        assert status == 0, output.err
        rows = json.loads(Path("e/results.json").read_text())
        assert [row["value"] for row in rows if row["metric"] == "mean_return"] == [payoff / 2]


@pytest.mark.parametrize("games", ["[leduc_poker,nim]", "[leduc_poker,kuhn_poker]"])
def test_mean_score_excludes_poker(outplay, games):
    assert outplay("eval", f"games={games}", "agent=random", "matches=20", "run_dir=e")[0] == 0
    rows = json.loads(Path("e/results.json").read_text())
    expected = [row["value"] for row in rows if (row["task"], row["metric"]) == ("nim", "nra")]
    assert [row["value"] for row in rows if row["metric"] == "score"] == pytest.approx(expected)
    players = ("suite=round_robin", "players=[random,optimal]", "matches=2")
    assert outplay("eval", f"games={games}", *players, "run_dir=r")[0] == 0
    assert outplay("report", "e", "r")[0] == 0


def test_mcts_refuses_leduc_with_suit_isomorphism(outplay):
    status, output = outplay("eval", 'games=["leduc_poker(suit_isomorphism=True)"]', "agent=mcts")
    assert status == 1
    assert "resample" in output.err
