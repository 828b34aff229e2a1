"""`suite=exact`: an agent's moves against the solved game, with no opponent and no luck."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from outplay import display
from outplay.agents.classical import MixedPlayer
from outplay.agents.language import Writer
from outplay.episodes.cost import (
    Cost,
    compute_refusal_metrics,
    compute_truncation_metrics,
    episode_cost,
    list_engine_aids,
)
from outplay.episodes.transcripts import Record, run_episodes
from outplay.errors import require, require_choice
from outplay.evaluation.config import REMEMBERING_AGENTS, EvalConfig
from outplay.evaluation.entrants import Entrant, Entrants, decodings_for
from outplay.evaluation.match_records import move_record
from outplay.evaluation.memories import series_name
from outplay.seeds import derive_seed
from outplay.solvers import metrics, values
from outplay.solvers.table import Floats, GameTable, Ints, game_table, normalise, require_tables
from outplay.storage.checkpoints import find_checkpoint
from outplay.storage.results import TRAINED_ON, Estimate, Row
from outplay.storage.run import Run
from outplay.tasks.games import GAMES, load_games, row_keys

# A game with no held-out states is small, so each of its states is sampled this often.
REPEATS = 20


class ExactSuite:
    changeable: Collection[str] = ("matches", "limit", "exploitability", "decoding", "games")

    def __init__(self, config: EvalConfig) -> None:
        self._config = config
        self._games = load_games(list(GAMES) if config.games is None else config.games, config.pig)
        for name in config.exploitability or ():
            require_choice("game in exploitability", name, [game.name for game in self._games])
        needs_match = ("mcts", "tit_for_tat", *REMEMBERING_AGENTS)
        require(
            config.agent not in needs_match
            and not (config.agent == "rap" and config.rap.simulator),
            f"{config.agent} needs a simulator or whole matches; use suite=gtbench, which also "
            "gives the regret of its moves",
        )
        require_tables(self._games)
        self._agent = Entrants(config, self._games, alone=True).agent()
        self.identity: dict[str, Any] = {"evaluated": self._agent.identity}
        is_tuned = self._agent.served and config.checkpoint
        self._seen = find_checkpoint(str(config.checkpoint)).not_held_out if is_tuned else []

    def rows(self, run: Run) -> Iterator[Row]:
        config, agent = self._config, self._agent
        for decoding in decodings_for(config, [agent]):
            for game in self._games:
                exam = Exam(run, config, game_table(game), agent, decoding)
                for metric, variant, estimate in exam.figures():
                    is_seen = game.name in self._seen and metric != "exploitability"
                    aids = list_engine_aids(exam.costs) + [TRAINED_ON] * is_seen
                    yield Row(
                        suite=config.suite,
                        agent=agent.name,
                        model=agent.model,
                        decoding=decoding,
                        temperature=config.temperature if decoding else None,
                        aids=", ".join(aids) or None,
                        metric=metric,
                        **row_keys(game, self._games, variant),
                        **estimate._asdict(),
                    )

    def play_share(self, run: Run) -> None:
        """A shard takes whole exams."""
        assert run.share is not None
        for decoding in decodings_for(self._config, [self._agent]):
            for game in self._games:
                if run.share.takes((game, decoding)):
                    whole = replace(run, share=None)
                    list(
                        Exam(whole, self._config, game_table(game), self._agent, decoding).figures()
                    )


class Exam:
    def __init__(
        self, run: Run, config: EvalConfig, table: GameTable, agent: Entrant, decoding: str | None
    ) -> None:
        self.run, self.config, self.table, self.agent = run, config, table, agent
        self.decoding = decoding
        self.player = player = agent.player(decoding, ())
        self.name = series_name(table.game.label, decoding)
        # A server or a model that thinks has no closed-form distribution, so its moves are sampled.
        is_direct = agent.served and agent.served.is_local and not config.model.thinking
        scored = is_direct and (agent.name, decoding) == ("prompt", "legal")
        self.distribution = None
        if isinstance(player, MixedPlayer) or (scored and isinstance(player, Writer)):
            self.distribution = player.distribution
        self.costs: list[Cost] = []  # of each scored episode
        self.held_out = metrics.held_out_views(table, "test", config.limit)

    def figures(self) -> Iterator[metrics.Figure]:
        game = self.table.game
        if self.distribution:
            yield from self.of_distribution()
        elif game.hides_information and self.decoding == "legal":
            display.say(f"Skipping {game.name}: sampled legal moves show nothing there.")
        else:
            yield from self.of_samples()

    def of_distribution(self) -> Iterator[metrics.Figure]:
        table, game, chosen = self.table, self.table.game, self.config.exploitability
        cheap = self.agent.served is None
        affordable = table.has_choice.sum() <= (self.config.limit or np.inf)
        by_default = cheap or (game.hides_information and affordable)
        exploits = by_default if chosen is None else game.name in chosen
        if game.hides_information and chosen is None and not exploits:
            display.say(
                f"Skipping the exploitability in {game.name}: it needs more states than limit."
            )
        asked = self.held_out[:0] if game.hides_information else self.held_out
        if exploits or cheap:
            asked = np.flatnonzero(table.has_choice)
        policy = table.uniform_policy.copy()
        answered, probabilities = self._ask(asked)
        policy[answered] = normalise(probabilities)
        if exploits:
            yield (
                "exploitability",
                None,
                Estimate(values.exploitability(table, policy), n=len(asked)),
            )
        if game.hides_information:
            return
        views = self.held_out
        yield from metrics.optimal_move_rates(table, views, policy[views])
        if cheap:
            views = np.flatnonzero(metrics.choice_matters(table))
            for metric, case, estimate in metrics.optimal_move_rates(
                table, views, policy[views], True
            ):
                yield metric, ", ".join(filter(None, ("all states", case))), estimate
        elif len(views):
            shares = metrics.optimal_share(table, views, metrics.greedy(policy[views]))
            yield "optimal_move_rate", "likeliest move", metrics.held_out_mean(table, views, shares)

    def of_samples(self) -> Iterator[metrics.Figure]:
        """A reply that is not a legal move counts as not optimal."""
        table, views = self.table, self.held_out
        if not len(views):
            views = np.tile(np.flatnonzero(table.has_choice), REPEATS)[: self.config.limit]
        asked_count = len(views)
        views, played = self._ask(views)
        if not table.game.hides_information and len(self.held_out):
            yield from metrics.optimal_move_rates(table, views, played)
        yield "legal_rate", None, metrics.held_out_mean(table, views, played.sum(1))
        for metric, estimate in (
            *compute_truncation_metrics(self.costs),
            *compute_refusal_metrics(len(views), asked_count - len(views)),
        ):
            yield metric, None, estimate

    def _ask(self, views: Ints) -> tuple[Ints, Floats]:
        """Return the `views` that a server did not refuse, and a [views, actions] array.

        A row is the distribution, or else the one legal move that was played.
        """
        table, player = self.table, self.player
        # Like prompts side by side share the most text. An episode's id outlives a change of limit.
        repeat = np.arange(len(views)) // max(len(np.unique(views)), 1)
        episodes = (repeat * len(table.views) + views).tolist()
        order = sorted(range(len(views)), key=lambda row: table.views[views[row]])

        async def ask(episode: int) -> Record:
            turn = table.turn(episode % len(table.views))
            if self.distribution:
                record: Record = {"position": table.game.describe(turn.view)}
                odds = list(await self.distribution(turn))
            else:
                move = await player.move(
                    turn, derive_seed(self.config.seed, table.game.label, episode)
                )
                record, odds = (
                    move_record(turn, move),
                    [float(a == move.action) for a in turn.legal],
                )
            return record | {"actions": turn.legal, "probabilities": odds}

        def summarise(record: Record) -> tuple[list[float], Cost]:
            return list(record["probabilities"]), episode_cost(record.get("calls", ()))

        ordered = [episodes[row] for row in order]
        answers = run_episodes(self.run, self.name, ordered, ask, summarise, skip_refused=True)
        policy = np.zeros((len(views), table.legal.shape[1]))
        is_answered = np.zeros(len(views), np.bool_)
        for row, answer in zip(order, answers, strict=True):
            if answer is not None:
                policy[row, table.legal[views[row]]], is_answered[row] = answer[0], True
                self.costs.append(answer[1])
        return views[is_answered], policy[is_answered]
