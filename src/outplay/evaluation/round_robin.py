"""`suite=round_robin`: every player meets every other, and all are rated together."""

from collections.abc import Collection, Iterator
from itertools import combinations
from typing import Any

import numpy as np

from outplay.episodes.cost import Cost, cost_figures
from outplay.errors import require
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.entrants import Entrant, Entrants, decodings_for, games_for
from outplay.evaluation.match_figures import Scores, merge_clusters, series_keys
from outplay.evaluation.memories import series_name
from outplay.evaluation.series import Series
from outplay.seeds import derive_seed
from outplay.solvers.ratings import Meetings, ratings
from outplay.storage.results import Row
from outplay.storage.run import Run
from outplay.tasks.games import row_keys
from outplay.tasks.games.game import Game
from outplay.tasks.games.poker import is_poker


class RoundRobinSuite:
    # A pairing's transcript is named for its players' models, so a player can be added later.
    changeable: Collection[str] = ("matches", "decoding", "games", "players")

    def __init__(self, config: EvalConfig) -> None:
        self._config, entries = config, config.players or []
        self._games = games_for(config.games, config.pig, (e.partition("@")[0] for e in entries))
        entrants = Entrants(config, self._games, (entry.partition("@")[2] for entry in entries))
        self._entrants = list(map(entrants.listed, entries))
        for game in self._games:
            names = [_name(entrant.in_game(game)) for entrant in self._entrants]
            require(len(set(names)) == len(names), f"two of players are the same in {game.name}")
        identities = [entrant.identity for entrant in self._entrants if entrant.identity]
        self.identity: dict[str, Any] = {"players": identities}

    def rows(self, run: Run) -> Iterator[Row]:
        config = self._config
        for decoding in decodings_for(config, self._entrants):
            shared: dict[str, Any] = {
                "suite": config.suite,
                "decoding": decoding,
                "temperature": config.temperature if decoding else None,
            }
            fields: dict[Game, Field] = {}
            for game in self._games:
                field = Field([entrant.in_game(game) for entrant in self._entrants])
                keys = shared | row_keys(game, self._games)
                yield from self._play(run, game, field, keys)
                yield from field.rows(config.seed, keys)
                if all(other.name != game.name for other in fields):
                    fields[game] = field
            if len(fields) > 1 and not all(is_poker(game.name) for game in fields):
                whole = Field.combine_games(self._entrants, fields)
                yield from whole.rows(config.seed, shared | {"task": "mean"})

    def play_share(self, run: Run) -> None:
        for decoding in decodings_for(self._config, self._entrants):
            for game in self._games:
                for _, series, name in self._pairings(game, decoding):
                    series.play_share(run, name)

    def _pairings(
        self, game: Game, decoding: str | None
    ) -> Iterator[tuple[tuple[int, int], Series, str]]:
        for pair in combinations(range(len(self._entrants)), 2):
            entrants = [self._entrants[index] for index in pair]
            own = decoding if any(entrant.served for entrant in entrants) else None
            series = Series(self._config, game, entrants, own)
            name = "-".join([series_name(game.label, own), *map(_name, series.entrants)])
            yield pair, series, name

    def _play(self, run: Run, game: Game, field: "Field", keys: dict[str, Any]) -> Iterator[Row]:
        for pair, series, name in self._pairings(game, keys["decoding"]):
            scores = Scores(game, series.play(run, name))
            names = series_keys(series, scores.played)
            field.add(pair, scores, names["aids"], self._config.chains)
            for metric, estimate in scores.figures():
                yield Row(metric=metric, **keys, **names, **estimate._asdict())


class Field:
    """What the players did against each other, in one game or several."""

    def __init__(self, entrants: list[Entrant]) -> None:
        self._entrants = entrants
        self._meetings: list[Meetings] = []
        self._costs: list[list[tuple[Cost, int]]] = [[] for _ in entrants]
        self._aids: list[set[str]] = [set() for _ in entrants]

    @classmethod
    def combine_games(cls, entrants: list[Entrant], fields: dict[Game, "Field"]) -> "Field":
        combined, offset = cls(entrants), 0
        for field in (field for game, field in fields.items() if not is_poker(game.name)):
            # Games have independent deals, so their clusters stay distinct.
            combined._meetings += [
                m._replace(clusters=m.clusters + offset) for m in field._meetings
            ]
            offset += 1 + max(int(meeting.clusters.max()) for meeting in field._meetings)
        for index in range(len(entrants)):
            by_game = [field._costs[index] for field in fields.values()]
            clusters = merge_clusters([[cluster for _, cluster in pairs] for pairs in by_game])
            costs = (cost for pairs in by_game for cost, _ in pairs)
            combined._costs[index] += zip(costs, clusters.tolist(), strict=True)
            combined._aids[index].update(*(field._aids[index] for field in fields.values()))
        return combined

    def add(self, pair: tuple[int, int], scores: Scores, aids: str | None, chains: int) -> None:
        """A match is won, drawn or lost; in Kuhn poker each chip counts."""
        low, high = scores.game.payoff_range
        points = (np.sign(scores.leads) + 1) / 2
        if scores.game.zero_sum:
            points = (scores.payoffs - low) / (high - low)
        # Every pairing plays the same deals, so if any has chains, deals are grouped as they are.
        chained = any(entrant.remembers for entrant in self._entrants)
        deals = scores.clusters if scores.is_paired else scores.clusters // 2
        clusters = deals % chains if chained else scores.clusters
        self._meetings.append(Meetings(*pair, points, clusters))
        for side, place in enumerate(pair):
            costs = (result.costs[side] for result in scores.played.results)
            self._costs[place] += zip(costs, clusters.tolist(), strict=True)
        for aid in aids.split(", ") if aids else ():
            self._aids[pair[aid.startswith("opponent: ")]].add(aid.removeprefix("opponent: "))

    def rows(self, seed: int, keys: dict[str, Any]) -> Iterator[Row]:
        rated = ratings(len(self._entrants), self._meetings, derive_seed(seed, "ratings"))
        for place, (entrant, rating) in enumerate(zip(self._entrants, rated, strict=True)):
            costs, clusters = zip(*self._costs[place], strict=True)
            for metric, estimate in (("rating", rating), *cost_figures(costs, "move", clusters)):
                yield Row(
                    agent=entrant.name,
                    model=entrant.model,
                    aids=", ".join(sorted(self._aids[place])) or None,
                    metric=metric,
                    **keys,
                    **estimate._asdict(),
                )


def _name(entrant: Entrant) -> str:
    """Safe in a file name, whatever the model is called."""
    return entrant.name + (f"_{entrant.identity.short_hash}" if entrant.identity else "")
