"""Self-play that turns the network's moves into transitions."""

import numpy as np
import torch

from outplay.solvers.network import QNetwork
from outplay.solvers.simulator import Simulator, draw
from outplay.solvers.table import Flags, Floats, GameTable, Ints, normalise
from outplay.training.dqn.config import LearnerConfig
from outplay.training.dqn.replay import Replay

CLOSE = 0.02


class SelfPlay:
    """Keeps many games going, and starts a new one wherever one ends."""

    # The arrays that a snapshot must hold.
    CHANGING = ("nodes", "played", "_starts", "_waiting_view", "_waiting_action")

    def __init__(self, table: GameTable, config: LearnerConfig, rng: np.random.Generator) -> None:
        self.table, self.config, self.rng = table, config, rng
        count = config.parallel_games
        self.simulator = Simulator(table, rng)
        self.nodes = self.simulator.start(count)
        self._starts = self.simulator.choices
        # Endings get a view, seat and payoff of their own, so that any node can be looked up.
        self._view, self._seat = (
            np.pad(a, (0, len(table.payoffs))) for a in (table.view, table.seat)
        )
        self._payoff = np.pad(table.payoffs, (table.nodes, 0))
        # With hidden information: which seat explores in each game, and its move in waiting.
        self._explorer = np.arange(count) % 2
        self._waiting_view = np.full(count, -1)
        self._waiting_action = np.zeros(count, np.int64)
        # And all that the other seat has played, summed by view.
        self.played = np.zeros(table.legal.shape)

    def step(self, network: QNetwork, replay: Replay, weight: float) -> None:
        """Make one move in every game. `weight` is what these moves count for in `played`."""
        views, seats = self._view[self.nodes], self._seat[self.nodes]
        hidden = self.table.game.hides_information
        explores = seats == self._explorer if hidden else np.ones(len(views), np.bool_)
        at_random = explores & (self.rng.random(len(views)) < self.config.epsilon)
        odds = self.table.uniform_policy[views]
        odds[~at_random] = self._policy(network, views[~at_random])
        actions = draw(odds, self.rng)
        after = self.simulator.step(self.nodes, actions)
        ended = after >= self.table.nodes
        if hidden:
            np.add.at(self.played, views[~explores], weight * odds[~explores])
            self._record_explorer(replay, views, actions, explores, after, ended)
            after[ended] = self.simulator.start(int(ended.sum()))
        else:
            sign = np.where(self._seat[after] == seats, 1, -1) * ~ended
            replay.add(
                views, actions, self._payoff[after] * (1 - 2 * seats), self._view[after], sign
            )
            # Exploring starts: a teacher must also judge positions that good play never reaches.
            fresh = ended | (self.rng.random(len(after)) < self.config.restart_rate)
            after[fresh] = self.rng.choice(self._starts, fresh.sum())
            if self.config.opening_rate:
                # The few opening positions are otherwise lost among the many later ones.
                openings = fresh & (self.rng.random(len(after)) < self.config.opening_rate)
                after[openings] = self.simulator.start(int(openings.sum()))
        self.nodes = after

    @torch.no_grad()
    def favour_close_calls(self, network: QNetwork) -> None:
        """Start half of the games where the two best moves are hard to tell apart."""
        choices = self.simulator.choices
        best = network(torch.arange(len(self.table.views))).topk(2).values.double().numpy()
        closeness = 1 / (best[:, 0] - best[:, 1] + CLOSE) ** 2
        close = self.rng.choice(choices, len(choices), p=normalise(closeness[self._view[choices]]))
        self._starts = np.concatenate([choices, close])

    def _record_explorer(
        self, replay: Replay, views: Ints, actions: Ints, moved: Flags, after: Ints, ended: Flags
    ) -> None:
        """A transition runs from one of the explorer's views to its next.

        The opponent keeps to the policy, so what its moves reveal is what they would in real play.
        """
        self._waiting_view[moved], self._waiting_action[moved] = views[moved], actions[moved]
        due = (self._waiting_view >= 0) & (ended | (self._seat[after] == self._explorer))
        rewards = self._payoff[after] * (1 - 2 * self._explorer)
        columns = (self._waiting_view, self._waiting_action, rewards, self._view[after], ~ended)
        replay.add(*(column[due] for column in columns))
        self._waiting_view[due] = -1

    @staticmethod
    @torch.no_grad()
    def _policy(network: QNetwork, views: Ints) -> Floats:
        distinct, inverse = np.unique(views, return_inverse=True)
        return np.asarray(network.policy(torch.from_numpy(distinct)).numpy()[inverse])
