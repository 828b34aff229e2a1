"""Many games stepped at once on a game table."""

import numpy as np

from outplay.solvers.table import CHANCE, Floats, GameTable, Ints


def draw(probabilities: Floats, rng: np.random.Generator) -> Ints:
    """One column for each row. A column of probability zero is never drawn."""
    cumulative = probabilities.cumsum(1, dtype=np.float64)
    threshold = rng.random((len(cumulative), 1)) * cumulative[:, -1:]
    return np.asarray((cumulative <= threshold).sum(1))


class Simulator:
    """Returns only choices and endings: chance and forced moves play themselves."""

    def __init__(self, table: GameTable, rng: np.random.Generator) -> None:
        self.table, self.rng = table, rng
        self._edge_offset = table.legal.cumsum(1) - 1
        automatic = (table.seat == CHANCE) | ~table.has_choice[table.view]
        self.choices = np.flatnonzero(~automatic)
        self._automatic = np.pad(automatic, (0, len(table.payoffs)))
        self._cumulative = np.concatenate([[0], table.chance.cumsum()])

    def start(self, count: int) -> Ints:
        return self._settle(np.zeros(count, np.int64))

    def step(self, nodes: Ints, actions: Ints) -> Ints:
        table = self.table
        edges = table.first_edge[nodes] + self._edge_offset[table.view[nodes], actions]
        return self._settle(table.child[edges])

    def _settle(self, nodes: Ints) -> Ints:
        first_edge = self.table.first_edge
        while (waiting := np.flatnonzero(self._automatic[nodes])).size:
            point = self._cumulative[first_edge[nodes[waiting]]] + self.rng.random(len(waiting))
            edges = np.searchsorted(self._cumulative, point, side="right") - 1
            # Rounding in the running sum must not lead past the node's last outcome.
            nodes[waiting] = self.table.child[np.minimum(edges, first_edge[nodes[waiting] + 1] - 1)]
        return nodes

    def count_visits(self, first: Floats, second: Floats, games: int) -> Ints:
        """How often each view comes up when the two policies play."""
        table, policies = self.table, np.stack([first, second])
        visits = np.zeros(len(table.views), np.int64)
        nodes = self.start(games)
        for _ in range(table.game.spiel.max_game_length()):
            views = table.view[nodes]
            visits += np.bincount(views, minlength=len(visits))
            nodes = self.step(nodes, draw(policies[table.seat[nodes], views], self.rng))
            nodes = nodes[nodes < table.nodes]
            if not nodes.size:
                break
        return visits
