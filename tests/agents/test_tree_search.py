import asyncio

import pytest

from outplay.agents import tree_search
from outplay.agents.reflection import Attempt, retry
from outplay.agents.tree_search import Prediction, Proposal
from outplay.llm.asker import Asker


class Letters:
    """A state is the letters chosen so far, and `rewards` names every state that can be reached."""

    def __init__(self, rewards, adversary=False):
        self.rewards, self.adversary, self.predicted = rewards, adversary, []

    async def propose(self, state, path):
        return [Proposal(s[-1], s[-1], -ord(s[-1])) for s in self.rewards if s[:-1] == state]

    async def predict(self, state, proposal, path):
        after = state + proposal.action
        self.predicted.append(after)
        ends = not await self.propose(after, path)
        return Prediction(
            after, after, self.rewards[after], ends, self.adversary and len(after) % 2
        )


def search(world, iterations=50, depth=9, **settings):
    return asyncio.run(tree_search.search(world, Prediction("", ""), iterations, depth, **settings))


FORK = {"a": 1, "b": 0, "aa": 0, "ab": 2, "ba": 1, "baa": 8}


@pytest.mark.parametrize(("backup", "values"), [("mean", [2, 9]), ("max", [1.5, 3])])
def test_both_backup_rules_by_hand(backup, values):
    world = Letters(FORK)
    root = search(world, backup=backup)
    assert [child.value for child in root.children] == values
    assert [node.prediction.state for node in tree_search.best_path(root)] == ["b", "ba", "baa"]
    assert (root.visits, sorted(world.predicted)) == (3, sorted(FORK))


def test_best_path_prefers_given_ending():
    path = tree_search.best_path(search(Letters(FORK)), lambda state: state.startswith("a"))
    assert path[-1].prediction.state == "ab"


def test_a_rollout_follows_the_prior_and_stops_at_the_depth():
    world = Letters(FORK)
    search(world, iterations=2, depth=2)
    assert world.predicted == ["a", "aa", "b", "ba"]


def test_an_opponent_takes_its_best_reply():
    trap = {"a": 0, "b": 0, "aa": 1, "ab": 1, "ac": 1, "ad": -1, "ba": 0, "bb": 0.1}
    root = search(Letters(trap, adversary=True), iterations=300, revisit=True)
    assert root.children[0].value < root.children[1].value == pytest.approx(0, abs=0.05)


def test_aggregation_adds_each_edge_once_to_the_answers_beneath_it():
    root = search(Letters({"a": 1, "b": 2.5, "aa": 1, "ab": 1, "ba": 0.4}))
    assert tree_search.best_path(root)[-1].prediction.state == "ba"
    assert tree_search.aggregate(root, lambda state: state[0]) == "a"
    assert tree_search.aggregate(root, lambda state: None) is None


def test_reflexion_keeps_its_last_notes_and_plain_retries_keep_none(scripted):
    notes, seen = iter("123456"), []

    async def act(ask, advice):
        seen.append(advice)
        return Attempt(None, "tried", "failed", success="3" in advice)

    def attempts(memory):
        ask = Asker(scripted(lambda _: next(notes)), 0, 1.0, 8)
        return [attempt.success for attempt in asyncio.run(retry(act, ask, "task", 5, memory))]

    assert attempts(2) == [False, False, False, True]
    assert seen == [(), ("1",), ("1", "2"), ("2", "3")]
    assert attempts(0) == [False] * 5
