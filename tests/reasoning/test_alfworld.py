"""A few of the real games: evaluation/reasoning_checks loads all, and wins one of each kind."""

import json
import re
import sys
from collections import Counter
from importlib.util import find_spec

import pytest

from outplay.agents.config import ReactConfig, ReflexionConfig
from outplay.agents.reasoning.alfworld_examples import ROOMS, worked_examples
from outplay.agents.reflection import REFLECT
from outplay.errors import OutplayError
from outplay.tasks.alfworld.games import read_games

SMALL_GAME = "pick_and_place_simple-Mug-None-Desk-308"


@pytest.fixture(scope="module")
def games(shared_data):
    return read_games(str(shared_data / "alfworld/valid_unseen"))


@pytest.fixture
def house(shared_data, needs):
    needs(find_spec("alfworld"), "the alfworld extra is not installed")
    game = min((shared_data / "alfworld/valid_unseen" / SMALL_GAME).rglob("*.tw-pddl"))
    return {"suite": "alfworld", "problems": str(game)}


def test_the_games_are_of_the_published_kinds(games):
    kinds = {"put": 24, "clean": 31, "heat": 23, "cool": 21, "examine": 18, "put two": 17}
    assert Counter(game.kind for game in games) == kinds
    assert {game.kind for game in games[:6]} == set(kinds)
    assert not any(room.thing in game.task for room in ROOMS for game in games)


def test_a_hub_row_with_the_newer_wording(games, hub):
    content = games[0].content | {"walkthrough": ["secret"]}
    content["grammar"] = content["grammar"].replace("put {o} in/on {r}", "move {o} to {r}")
    hub["awawa-agi/alfworld-raw", None, "eval_out_of_distribution"] = [
        {"game_file_path": f"{name}/game.tw-pddl", "game_content": json.dumps(content | extra)}
        for name, extra in ((games[0].name, {}), ("a/b", {"solvable": False}))
    ]
    (game,) = read_games("alfworld")
    assert (game.name, game.task, game.put) == (games[0].name, games[0].task, "move {} to {}")
    assert "secret" not in str(game)


def test_the_examples_show_the_games_own_kind_and_wording(games):
    for game in games[:6]:
        for _, steps in worked_examples(game):
            verbs = Counter(step.action.split()[0] for step in steps)
            assert verbs["put"] == {"examine": 0, "put two": 2}.get(game.kind, 1)
            assert verbs[{"examine": "use", "put two": "put"}.get(game.kind, game.kind)]


def test_reflexion_wins_where_retries_repeat_themselves(run_suite, house, players, pick):
    def reply(messages):
        if messages[0].content == REFLECT:
            return "Search each place."
        has_read = any("Search each place." in message.content for message in messages)
        return players.housekeeper(messages) if has_read else "Action: Look."

    arguments = list(sys.argv)
    run = run_suite(reply, agent="reflexion", reflexion=ReflexionConfig(trials=2), **house)
    first, second = run.records("reflexion")[0]["trials"]
    assert first["transcript"].count("Action: look") == 4 and "repeating" in first["feedback"]
    assert re.search(r"You put the mug \d in/on the desk 1.$", second["transcript"])
    assert pick(run.rows, metric="success_rate").value == 1
    assert pick(run.rows, metric="success_rate", variant="baseline").value == 0
    assert sys.argv == arguments


@pytest.mark.parametrize(
    ("settings", "steps", "aids"),
    [
        ({"evaluator": "llm", "decoding": "legal"}, 5, "admissible commands"),
        ({"evaluator": "environment", "decoding": "free"}, 6, None),
    ],
)
def test_claiming_to_be_done_wins_nothing(run_suite, house, pick, settings, steps, aids):
    reply = "Thought: No, it is done.\nAction: celebrate"
    run = run_suite(lambda _: reply, agent="react", react=ReactConfig(6), **house, **settings)
    transcript = run.records("react")[0]["trials"][0]["transcript"]
    assert transcript.count("Action:") == steps
    assert transcript.count("Nothing happens") == (0 if aids else steps)
    row = pick(run.rows, metric="success_rate")
    assert (row.value, row.aids) == (0, aids)


def test_a_missing_extra_and_a_wrong_file_are_named(run_suite, monkeypatch, write):
    with pytest.raises(OutplayError, match=r"game.tw-pddl is not an ALFWorld game"):
        read_games(write("game.tw-pddl", "{}"))
    monkeypatch.setitem(sys.modules, "alfworld", None)
    with pytest.raises(OutplayError, match=r"pip install '\.\[alfworld\]'"):
        run_suite(None, suite="alfworld", agent="react")
