"""A whole game held as arrays, for exact solvers and for stepping many games at once."""

from array import array
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from outplay.errors import require
from outplay.solvers import tabulation
from outplay.tasks.games.game import Game, Turn, View
from outplay.tasks.games.openspiel import OpenSpielGame

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
CHANCE = -1


@dataclass(frozen=True, eq=False)
class GameTable:
    """Nodes are numbered breadth first from the start, 0; endings come after them all.

    A policy is a [views, actions] array of probabilities. A value is the first seat's.
    """

    game: Game
    seat: Ints  # [nodes]: who moves, or CHANCE
    view: Ints  # [nodes]: index into `views`; 0 at chance nodes
    first_edge: Ints  # [nodes + 1]: a node's edges are adjacent, in order of action
    child: Ints  # [edges]
    action: Ints  # [edges]
    chance: Floats  # [edges]: the probability of a chance outcome; 1 for a move
    payoffs: Floats  # [endings]
    levels: list[slice]  # the nodes first reached at each depth
    views: list[View]
    legal: Flags  # [views, actions]

    @property
    def nodes(self) -> int:
        return len(self.seat)

    def edges_of(self, nodes: slice) -> slice:
        return slice(self.first_edge[nodes.start], self.first_edge[nodes.stop])

    def turn(self, view: int | np.integer[Any]) -> Turn:
        return Turn(self.game, self.views[view], tuple(np.flatnonzero(self.legal[view]).tolist()))

    @cached_property
    def parent(self) -> Ints:
        return np.repeat(np.arange(self.nodes), np.diff(self.first_edge))

    @cached_property
    def edge_seat(self) -> Ints:
        return self.seat[self.parent]

    @cached_property
    def edge_cell(self) -> Ints:
        """Where each move lies in a flattened [views, actions] array; 0 for chance outcomes."""
        cells = self.view[self.parent] * self.legal.shape[1] + self.action
        return np.asarray(np.where(self.edge_seat == CHANCE, 0, cells))

    @cached_property
    def view_index(self) -> dict[View, int]:
        return {view: index for index, view in enumerate(self.views)}

    @cached_property
    def has_choice(self) -> Flags:
        return np.asarray(self.legal.sum(1) > 1)

    @cached_property
    def has_one_level_per_view(self) -> bool:
        """False if a player cannot always tell how many actions the opponent has taken."""
        views = [np.unique(self.view[level][self.seat[level] != CHANCE]) for level in self.levels]
        return sum(map(len, views)) == len(self.views)

    @cached_property
    def has_perfect_recall(self) -> bool:
        """Whether each view determines its player's previous view and action. For a tree only."""
        previous_cells = np.full((2, self.nodes + len(self.payoffs)), -1)
        for level in self.levels:
            edges = self.edges_of(level)
            is_actor = self.edge_seat[edges] == np.arange(2)[:, None]
            inherited = previous_cells[:, self.parent[edges]]
            previous_cells[:, self.child[edges]] = np.where(
                is_actor, self.edge_cell[edges], inherited
            )
        nodes = np.flatnonzero(self.seat != CHANCE)
        pairs = np.stack([self.view[nodes], previous_cells[self.seat[nodes], nodes]])
        return bool(np.unique(pairs, axis=1).shape[1] == len(self.views))

    @cached_property
    def splits(self) -> NDArray[np.str_]:
        return np.array([self.game.split(view) for view in self.views])

    @cached_property
    def features(self) -> NDArray[np.float32]:
        return np.array(self.game.encode_views(self.views), np.float32)

    @cached_property
    def uniform_policy(self) -> Floats:
        return normalise(self.legal)


def normalise(weights: Floats | Flags) -> Floats:
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def require_tables(games: Iterable[Game]) -> None:
    """Raise `OutplayError` if one of `games` is an OpenSpiel game string that fits no table."""
    for game in games:
        if isinstance(game, OpenSpielGame):
            game_table(game)


@cache
def game_table(game: Game) -> GameTable:
    """Raise `OutplayError` with the reason if the solvers cannot handle `game`."""
    if not isinstance(game, OpenSpielGame):
        return _enumerate_states(game)
    prefix = f"{game.name} can be played, but not solved or trained on"
    require(game.zero_sum, f"{prefix}: it is not zero-sum")
    require(not game.has_sampled_chance, f"{prefix}: it does not list its chance outcomes")
    if not game.is_markov and tabulation.is_tree_far_too_large(game):
        raise tabulation.build_size_error(game)
    table = _enumerate_states(game, tabulation.get_node_limit(game))
    require(table.views and table.has_choice.any(), f"{prefix}: no player ever has a choice")
    require(
        not game.hides_information or table.has_perfect_recall,
        f"{prefix}: its information states have imperfect recall",
    )
    return table


def _enumerate_states(game: Game, node_limit: float = np.inf) -> GameTable:
    """Walk OpenSpiel's engine once. States with equal keys are one node."""
    start = game.spiel.new_initial_state()
    queue = deque([start])
    node_of = {game.get_state_key(start): 0}
    ending_of: dict[float, int] = {}
    view_of: dict[View, int] = {}
    legal_actions: list[list[int]] = []
    seats, views, children, actions = (array("q") for _ in range(4))
    first_edge, chances = array("q", [0]), array("d")
    levels = [slice(0, 1)]

    while queue:
        if len(seats) == levels[-1].stop:
            levels.append(slice(len(seats), len(node_of)))
        state = queue.popleft()
        seats.append(state.current_player())
        if seats[-1] == CHANCE:
            outcomes = state.chance_outcomes()
            views.append(0)
        else:
            outcomes = [(action, 1.0) for action in state.legal_actions()]
            views.append(view_of.setdefault(game.view(state), len(view_of)))
            if views[-1] == len(legal_actions):
                legal_actions.append(state.legal_actions_mask())
        for action, chance in outcomes:
            after = state.child(action)
            if after.is_terminal():
                child = ~ending_of.setdefault(after.player_return(0), len(ending_of))
            else:
                known = len(node_of)
                child = node_of.setdefault(game.get_state_key(after), known)
                if child == known:
                    queue.append(after)
                    if known >= node_limit:
                        raise tabulation.build_size_error(game)
            children.append(child)
            actions.append(action)
            chances.append(chance)
        first_edge.append(len(children))

    targets = np.asarray(children)
    return GameTable(
        game=game,
        seat=np.asarray(seats),
        view=np.asarray(views),
        first_edge=np.asarray(first_edge),
        child=np.where(targets < 0, len(seats) + ~targets, targets),
        action=np.asarray(actions),
        chance=np.asarray(chances),
        payoffs=np.array(list(ending_of)),
        levels=levels,
        views=list(view_of),
        legal=np.array(legal_actions, np.bool_),
    )
