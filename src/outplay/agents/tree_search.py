"""RAP's Monte Carlo tree search (Hao et al. 2023), over any world that proposes and predicts."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from outplay.llm.asker import Asker
from outplay.llm.types import Conversation

Path = tuple[int, ...]  # which child was taken at each depth; it names and seeds a node's calls
VERDICTS = ("Yes", "No")


@dataclass(frozen=True)
class Proposal[A]:
    action: A
    text: str
    prior: float  # a cheap reward, known before the step is taken; the mover likes it high
    details: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Prediction[S]:
    state: S
    text: str
    reward: float = 0.0  # the searcher's, for the step that led here
    terminal: bool = False
    opponent_moves: bool = False
    details: dict[str, float] = field(default_factory=dict)


class World[S, A](Protocol):
    async def propose(self, state: S, path: Path) -> Sequence[Proposal[A]]: ...

    async def predict(self, state: S, proposal: Proposal[A], path: Path) -> Prediction[S]: ...


@dataclass
class Node[S, A]:
    proposal: Proposal[A] | None
    prediction: Prediction[S] | None = None  # None until the node is first visited
    children: "list[Node[S, A]] | None" = None  # None until it is expanded
    visits: int = 0
    value: float = 0.0  # to whoever chose this node
    exhausted: bool = False

    @property
    def reward(self) -> float:
        return self.prediction.reward if self.prediction else 0.0

    @property
    def visited(self) -> "list[Node[S, A]]":
        return [child for child in self.children or () if child.visits]


async def search[S, A](
    world: World[S, A],
    start: Prediction[S],
    iterations: int,
    depth: int,
    exploration: float = 1.0,
    backup: str = "mean",
    revisit: bool = False,
) -> Node[S, A]:
    """Each iteration selects, expands and rolls out to an ending or to `depth`, and backs up.

    A node's value is the `mean` over its rollouts of their total reward from it on, or the `max`
    over them of their mean reward from it on. A subtree that is wholly known is left alone, unless
    `revisit`: against an opponent, visits are what bring a mean to the value of best play.
    """
    root: Node[S, A] = Node(None, start)
    for _ in range(iterations):
        node, here = root, start
        path: Path = ()
        taken: list[tuple[Node[S, A], int]] = []
        while not here.terminal and len(path) < depth:
            if node.children is None:
                node.children = [Node(one) for one in await world.propose(here.state, path)]
            if not node.children:
                break
            path += (_select(node.children, node.visits, exploration),)
            node = node.children[path[-1]]
            taken.append((node, -1 if here.opponent_moves else 1))
            assert node.proposal is not None
            here = node.prediction or await world.predict(here.state, node.proposal, path)
            node.prediction = here
        root.visits += 1
        _back_up(taken, backup)
        for node in () if revisit else (*(node for node, _ in reversed(taken)), root):
            node.exhausted = all(child.exhausted for child in node.children or ())
        if root.exhausted:
            break
    return root


def _select[S, A](children: list[Node[S, A]], visits: int, exploration: float) -> int:
    """Untried children come first, by their prior, so a rollout follows the best cheap reward."""

    def promise(index: int) -> tuple[bool, float]:
        child = children[index]
        assert child.proposal is not None
        if not child.visits:
            return True, child.proposal.prior
        return False, child.value + exploration * math.sqrt(math.log(visits) / child.visits)

    return max((index for index, child in enumerate(children) if not child.exhausted), key=promise)


def _back_up[S, A](taken: list[tuple[Node[S, A], int]], rule: str) -> None:
    total = 0.0
    for steps, (node, sign) in enumerate(reversed(taken), 1):
        total += node.reward
        node.visits += 1
        if rule == "mean":
            node.value += (sign * total - node.value) / node.visits
        elif node.visits == 1 or sign * total / steps > node.value:
            node.value = sign * total / steps


def rollouts[S, A](node: Node[S, A]) -> Iterator[list[Node[S, A]]]:
    """Every distinct path that was followed to its end, without `node` itself."""
    if not node.visited:
        yield []
    for child in node.visited:
        yield from ([child, *rest] for rest in rollouts(child))


def best_path[S, A](
    root: Node[S, A], is_preferred: Callable[[S], bool] = lambda _: True
) -> list[Node[S, A]]:
    """The path with the best mean reward, of those that reached an ending if any did.

    Among endings, those whose state satisfies `is_preferred` come first.
    """

    def merit(path: list[Node[S, A]]) -> tuple[bool, bool, float]:
        end = path[-1].prediction if path else None
        finished = bool(end and end.terminal)
        preferred = bool(end and finished and is_preferred(end.state))
        return finished, preferred, sum(node.reward for node in path) / max(len(path), 1)

    return max(rollouts(root), key=merit)


def aggregate[S, A, Answer: Hashable](
    root: Node[S, A], answer_of: Callable[[S], Answer | None]
) -> Answer | None:
    """Each edge's reward goes to every answer found beneath it, and the largest total wins."""
    totals: dict[Answer, float] = defaultdict(float)

    def answers_beneath(node: Node[S, A]) -> list[Answer]:
        assert node.prediction is not None
        found = [answer for child in node.visited for answer in answers_beneath(child)]
        if node.prediction.terminal and (own := answer_of(node.prediction.state)) is not None:
            found.append(own)
        for answer in dict.fromkeys(found):
            totals[answer] += node.reward
        return found

    answers_beneath(root)
    return max(totals, key=totals.__getitem__, default=None)


def commonest[Answer: Hashable](samples: Sequence[Answer]) -> tuple[Answer, float]:
    """The earliest of the most frequent samples, and its share: RAP's state confidence."""
    winner, count = Counter(samples).most_common(1)[0]
    return winner, count / len(samples)


async def self_evaluation(ask: Asker, question: Conversation) -> float:
    """The probability that the model answers Yes and not No."""
    return (await ask.odds(question, VERDICTS))[0]


def tree_record[S, A](node: Node[S, A]) -> dict[str, Any]:
    parts = [part for part in (node.proposal, node.prediction) if part is not None]
    return {
        "action": node.proposal.text if node.proposal else None,
        "state": node.prediction.text if node.prediction else None,
        "visits": node.visits,
        "value": round(node.value, 4),
        "reward": round(node.reward, 4),
        "details": {name: round(v, 4) for part in parts for name, v in part.details.items()},
        "children": [tree_record(child) for child in node.children or ()],
    }
