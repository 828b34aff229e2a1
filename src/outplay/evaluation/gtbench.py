"""`suite=gtbench`: an agent against one opponent, from both seats."""

import json
from collections.abc import Collection, Iterator
from typing import Any

from outplay.evaluation.config import EvalConfig
from outplay.evaluation.entrants import Entrants, decodings_for, games_for, opponent_name
from outplay.evaluation.match_figures import Scores, label_forfeits, mean_figures, series_keys
from outplay.evaluation.memories import load_memories, save_memories, series_name
from outplay.evaluation.models import MODEL_FREE
from outplay.evaluation.series import Series
from outplay.seeds import derive_seed
from outplay.storage.results import Row
from outplay.storage.run import Run
from outplay.tasks.games import row_keys
from outplay.tasks.games.game import Game


class GtbenchSuite:
    changeable: Collection[str] = ("matches", "decoding", "games", "memory")

    def __init__(self, config: EvalConfig) -> None:
        self._config = config
        self._games = games_for(config.games, config.pig, (config.agent, opponent_name(config)))
        alone = opponent_name(config) in MODEL_FREE
        entrants = Entrants(config, self._games, [config.opponent_checkpoint], alone)
        self._entrants = agent, opponent = entrants.agent(), entrants.opponent(config)
        self._decodings = decodings_for(config, self._entrants)
        names = [series_name(game.label, each) for each in self._decodings for game in self._games]
        self._memories = load_memories(config.memory, agent.name, names)
        self.identity: dict[str, Any] = {
            "evaluated": agent.identity,
            "rival": opponent.identity,
            "first_memories": config.memory and derive_seed(json.dumps(self._memories)),
        }

    def rows(self, run: Run) -> Iterator[Row]:
        for decoding in self._decodings:
            yield from self._rows(run, decoding)

    def play_share(self, run: Run) -> None:
        for decoding in self._decodings:
            for game in self._games:
                self._series(game, decoding).play_share(run, series_name(game.label, decoding))

    def _series(self, game: Game, decoding: str | None) -> Series:
        memories = self._memories.get(series_name(game.label, decoding), ())
        return Series(self._config, game, self._entrants, decoding, memories)

    def _rows(self, run: Run, decoding: str | None) -> Iterator[Row]:
        config, original = self._config, self._config.protocol == "original"
        agent, opponent = self._entrants
        shared: dict[str, Any] = {
            "suite": config.suite,
            "decoding": decoding,
            "temperature": config.temperature if decoding else None,
            "protocol": config.protocol if original else None,
        }
        headline: dict[str, Scores] = {}
        aids: list[str] = []
        for game in self._games:
            name = series_name(game.label, decoding)
            series = self._series(game, decoding)
            played = series.play(run, name)
            if agent.remembers:
                save_memories(run.path, agent.name, {name: played.memories})
            scores, keys = Scores(game, played, original), series_keys(series, played)
            if config.memory:
                keys["aids"] = ", ".join(filter(None, ("memory of an earlier run", keys["aids"])))
            headline.setdefault(game.name, scores)
            aids += keys["aids"].split(", ") if keys["aids"] else []
            keys |= row_keys(game, self._games) | {"aids": label_forfeits([keys["aids"]], [scores])}
            for metric, estimate in scores.figures():
                yield Row(metric=metric, **shared, **keys, **estimate._asdict())

        games = list(headline.values())
        for metric, estimate in mean_figures(games) if len(games) > 1 else ():
            yield Row(
                task="mean",
                metric=metric,
                agent=agent.name,
                model=agent.model,
                opponent=opponent.name,
                opponent_model=opponent.model,
                aids=label_forfeits(aids, games),
                **shared,
                **estimate._asdict(),
            )
