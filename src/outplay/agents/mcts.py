"""Monte Carlo tree search with random rollouts, which needs no model."""

import math
import random

import numpy as np
import pyspiel

from outplay.agents.config import MctsConfig
from outplay.tasks.games.game import Game, Turn, View
from outplay.tasks.games.match import Move, Player, roll

MAX_MEMORY_MB = 1000


class MctsPlayer(Player):
    """OpenSpiel's bot where it may see the state, and information-set search where it may not."""

    def __init__(self, config: MctsConfig, peeks: bool = False) -> None:
        self._config = config
        self.access = "state" if peeks else "simulator"

    async def move(self, turn: Turn, seed: int) -> Move:
        assert turn.simulator is not None
        rng = random.Random(seed)
        is_hidden = turn.game.hides_information and self.access == "simulator"
        if is_hidden or not turn.game.supports_native_mcts:
            return Move(self._search_views(turn, rng))
        state = turn.simulator(rng)
        bot = pyspiel.MCTSBot(
            state.get_game(),
            pyspiel.RandomRolloutEvaluator(1, rng.getrandbits(31)),
            self._config.exploration,
            self._config.simulations,
            MAX_MEMORY_MB,
            solve=True,
            seed=rng.getrandbits(31),
            verbose=False,
        )
        return Move(bot.step(state))

    def _search_views(self, turn: Turn, rng: random.Random) -> int:
        """Cowling et al. (2012): each simulation draws the secrets anew, and a node is a view.

        OpenSpiel's own bot for this can redraw only Kuhn poker's.
        """
        assert turn.simulator is not None
        tree: dict[tuple[int, View], Choices] = {}
        for _ in range(self._config.simulations):
            self._simulate(turn.game, turn.simulator(rng), tree, rng)
        root = next(iter(tree.values()))
        return root.actions[int(root.visits.argmax())]

    def _simulate(
        self,
        game: Game,
        state: pyspiel.State,
        tree: dict[tuple[int, View], "Choices"],
        rng: random.Random,
    ) -> None:
        taken, in_tree = [], True
        while not state.is_terminal():
            if state.is_chance_node():
                roll(state, rng)
            elif not in_tree:
                state.apply_action(rng.choice(state.legal_actions()))
            else:
                key = (state.current_player(), game.view(state))
                if key not in tree:
                    tree[key], in_tree = Choices(state.legal_actions(), rng), False
                index = tree[key].select(self._config.exploration)
                taken.append((tree[key], index, key[0]))
                state.apply_action(tree[key].actions[index])
        returns = state.returns()
        for choices, index, seat in taken:
            choices.visits[index] += 1
            choices.totals[index] += returns[seat]


class Choices:
    """The moves of one view, in the random order in which they are first tried."""

    def __init__(self, legal: list[int], rng: random.Random) -> None:
        self._untried, self._rng = list(legal), rng
        self.actions: list[int] = []
        self.visits, self.totals = np.zeros((2, len(legal)))
        self._selections = 0

    def select(self, exploration: float) -> int:
        self._selections += 1
        if self._untried:
            self.actions.append(self._untried.pop(self._rng.randrange(len(self._untried))))
            return len(self.actions) - 1
        bonus = exploration * math.sqrt(math.log(self._selections))
        return int(((self.totals + bonus * np.sqrt(self.visits)) / self.visits).argmax())
