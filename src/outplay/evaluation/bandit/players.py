"""An algorithm or a prompted model, playing whole replicates or answering single histories."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from outplay import display
from outplay.agents.bandit_algorithms import Algorithm, choose, play
from outplay.agents.bandit_language import get_bandit_token_limit, pull
from outplay.episodes.cost import Cost, episode_cost, list_engine_aids, sum_costs
from outplay.episodes.transcripts import Record, call_records, run_episodes
from outplay.evaluation.bandit.statistics import Statistics
from outplay.llm.asker import Asker
from outplay.llm.serving import Served
from outplay.seeds import derive_seed
from outplay.storage import files
from outplay.storage.run import Run
from outplay.tasks.bandits.design import Design
from outplay.tasks.bandits.instance import Draws, History, Plays
from outplay.tasks.bandits.prompt import round_prompt

if TYPE_CHECKING:
    from outplay.llm.engine import LocalEngine

# Replicates end together, so a stopped run loses its whole block.
MOST_LIVE = 100
TEMPLATE_TOKENS = 16  # those that follow the history, and so are no part of the shared text


class Played(NamedTuple):
    """Of a model, one entry for each episode."""

    plays: Plays
    unparsable: Sequence[int] = ()
    costs: Sequence[Cost] = ()
    refused: Sequence[int] = ()  # the episodes that a server refused, which have no entry

    @property
    def aids(self) -> str | None:
        return ", ".join(list_engine_aids(self.costs)) or None


def replicate_records(draws: Draws, plays: Plays, keys: Record) -> list[Record]:
    """`score` and `bounds` let a report pair the replicates of two runs."""
    statistics = Statistics(draws.means, plays)
    scores = statistics.rescaled_rewards(statistics.horizon)
    columns = (draws.means.tolist(), plays.arms.tolist(), plays.rewards.tolist(), scores.tolist())
    shared = keys | {"bounds": statistics.reward_bounds}
    return [
        shared | dict(zip(("means", "arms", "rewards", "score"), row, strict=True))
        for row in zip(*columns, strict=True)
    ]


@dataclass
class AlgorithmPlayer:
    """Quick enough to play afresh on every rerun."""

    name: str
    algorithm: Algorithm
    seed: int

    @property
    def keys(self) -> dict[str, Any]:
        return {"agent": self.name}

    def play(self, run: Run, name: str, draws: Draws, title: str) -> Played:
        plays = play(self.algorithm, draws.payouts, self._luck("replicates"))
        records = replicate_records(draws, plays, self.keys | {"title": title})
        lines = files.as_lines({"episode": i} | record for i, record in enumerate(records))
        files.write_text(run.path / f"transcripts/{name}-{self.name}.jsonl", lines)
        return Played(plays)

    def answer(self, run: Run, name: str, histories: list[History]) -> Played:
        pulls, wins = map(np.array, zip(*(history.totals() for history in histories), strict=True))
        arms = choose(self.algorithm, pulls, wins, self._luck(name))[:, None]
        return Played(Plays(arms, arms[:, :0]))

    def _luck(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self.seed, self.name, purpose))


class ModelPlayer:
    def __init__(
        self,
        served: Served,
        design: Design,
        decoding: str,
        size: History,
        seed: int,
        max_new_tokens: int | None,
    ) -> None:
        """`size` is the empty history. A horizon past the model's context is refused here."""
        self.served, self.design, self.decoding = served, design, decoding
        self.size, self.seed = size, seed
        self.name = f"{design.code}-{decoding}"
        self.max_tokens = max_new_tokens or get_bandit_token_limit(
            served.chat, design, size.arm_count
        )
        self.block = self._replicates_that_fit()
        self._rounds, self._told = 0, time.monotonic()

    @property
    def keys(self) -> dict[str, Any]:
        return {
            "agent": f"prompt {self.design.code}",
            "model": self.served.label,
            "decoding": self.decoding,
            "temperature": self.design.temperature,
        }

    def play(self, run: Run, name: str, draws: Draws, title: str) -> Played:
        async def replicate(number: int) -> Record:
            history, pulls = self.size, [0] * self.size.arm_count
            rounds = []
            for index in range(history.horizon):
                step = await self._round(history, "replicate", number, "round", index + 1)
                arm = step["arm"]
                history = history.after(arm, int(draws.payouts[number, pulls[arm], arm]))
                pulls[arm] += 1
                if index + 1 < history.horizon:
                    del step["calls"]  # every earlier prompt follows from the pulls
                rounds.append(step)
            own = Draws(draws.means[[number]], draws.payouts[[number]])
            plays = Plays(np.array([history.arms]), np.array([history.rewards]))
            (record,) = replicate_records(own, plays, self.keys | {"title": title})
            return record | _gathered(rounds)

        return self._episodes(run, name, len(draws.means), replicate)

    def answer(self, run: Run, name: str, histories: list[History]) -> Played:
        async def one(number: int) -> Record:
            step = await self._round(histories[number], name, number)
            return self.keys | {"arms": [step["arm"]], "rewards": []} | _gathered([step])

        return self._episodes(run, name, len(histories), one)

    async def _round(self, history: History, *path: int | str) -> Record:
        ask = Asker(self.served.chat, self.seed, self.design.temperature, self.max_tokens).at(*path)
        pulled = await pull(ask, self.design, history, self.decoding == "legal")
        self._rounds += 1
        if time.monotonic() - self._told > display.LOG_SECONDS:
            self._told = time.monotonic()
            display.say(f"{self.name}: {self._rounds:,} rounds played")
        calls = call_records(ask.calls)
        return pulled._asdict() | {"calls": calls, "cost": episode_cost(calls)}

    def _episodes(self, run: Run, name: str, count: int, play_one: Any) -> Played:
        def summarise(record: Record) -> tuple[list[int], list[int], int, Cost]:
            unparsable, cost = len(record["unparsable"]), Cost(**record["cost"])
            return record["arms"], record["rewards"], unparsable, cost

        done = run_episodes(
            run,
            f"{name}-{self.name}",
            range(count),
            play_one,
            summarise,
            self.block,
            skip_refused=True,
        )
        # A refused episode is None, and so are other shards' episodes, where nothing is scored.
        arms, rewards, unparsable, costs = ([e[i] for e in done if e] for i in range(4))
        refused = [episode for episode, summary in enumerate(done) if summary is None]
        return Played(Plays(np.array(arms), np.array(rewards)), unparsable, costs, refused)

    def _replicates_that_fit(self) -> int:
        """With more than the prefix cache holds, each round would compute its history anew."""
        if not self.served.is_local:
            return MOST_LIVE
        model, size = cast("LocalEngine", self.served.chat).model, self.size
        arms = tuple(index % size.arm_count for index in range(size.horizon - 1))
        last = History(size.arm_count, size.horizon, arms, (1,) * len(arms))
        prompts = model.chat.prompts([round_prompt(self.design, each) for each in (size, last)])
        shared, longest = map(len, prompts)
        model.require_fits(longest + 1)
        own = max(longest - shared, 0) + TEMPLATE_TOKENS + self.max_tokens
        room = self.served.cache_tokens - shared
        return min(max(room // own, 1), MOST_LIVE) if self.served.cache_tokens else MOST_LIVE


def _gathered(rounds: list[Record]) -> Record:
    return {
        "replies": [step["reply"] for step in rounds],
        "unparsable": [index for index, step in enumerate(rounds, 1) if not step["parsed"]],
        "calls": rounds[-1]["calls"],
        "cost": sum_costs([step["cost"] for step in rounds])._asdict(),
    }
