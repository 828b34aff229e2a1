"""The matches of two entrants in one game: who sits where, on which deal, remembering what."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from outplay import display
from outplay.episodes.transcripts import BLOCK, Record, Transcript, run_episodes
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.entrants import Entrant
from outplay.evaluation.match_records import Result, match_record, summarise
from outplay.seeds import derive_seed
from outplay.storage.run import Run
from outplay.tasks.games.game import Game
from outplay.tasks.games.match import Memory, play_match


@dataclass(frozen=True)
class Played:
    """Matches in order.

    A cluster is a deal, twin chains, or one match of a game without chance. Clusters are
    independent of each other.
    """

    results: list[Result]
    clusters: list[int]
    memories: list[Memory]  # the agent's, at the end of each chain
    refused_count: int = 0  # matches that a server refused, which are not in `results`


class Series:
    """In match n the agent has seat n % 2. Where a memory links them, a chain plays in order."""

    def __init__(
        self,
        config: EvalConfig,
        game: Game,
        entrants: Sequence[Entrant],
        decoding: str | None,
        memories: Sequence[Memory] = (),
    ) -> None:
        self.game, self.decoding = game, decoding
        self.entrants = [entrant.in_game(game) for entrant in entrants]
        self._config, self._first_memories = config, memories or [()]
        # A memory must not meet the deals that it was written on.
        self._seed = derive_seed(config.seed, ascii(memories)) if memories else config.seed
        self._original = config.protocol == "original"
        self._chained = any(entrant.remembers for entrant in entrants)
        self._memories: dict[int, tuple[Memory, Memory]] = {}

    def play(self, run: Run, name: str) -> Played:
        """Under the original protocol a forfeited match is replaced, up to twice the matches."""
        transcript = Transcript(run, name, summarise, skip_refused=True)
        count = self._config.match_count
        played: list[int] = []
        tried, wanted = [0, 0], [count // 2] * 2
        saved = sum(map(transcript.has_ended, range(count)))
        with display.progress(name, count, saved) as advance:
            while numbers := sorted(
                2 * attempt + seat
                for seat in (0, 1)
                for attempt in range(tried[seat], min(tried[seat] + wanted[seat], count))
            ):
                self._play_all(transcript, numbers, (lambda: None) if played else advance)
                played += numbers
                for number in numbers:
                    tried[number % 2] += 1
                    void = self._original and (
                        number in transcript.refused or any(transcript.done[number].forfeits)
                    )
                    wanted[number % 2] -= not void
        transcript.report_refusals(played)
        scored = [number for number in played if number in transcript.done]
        return Played(
            [transcript.done[number] for number in scored],
            list(map(self._cluster, scored)),
            [self._memories[chain][0] for chain in sorted(self._memories)],
            len(played) - len(scored),
        )

    def play_share(self, run: Run, name: str) -> None:
        """A shard takes blocks, or else the whole series, if its matches depend on each other."""
        assert run.share is not None
        if self._chained or self._original:
            if run.share.takes(name):
                self.play(run, name)
        else:
            numbers = range(self._config.match_count)
            run_episodes(
                run, name, numbers, self._play_one, summarise, apart=True, skip_refused=True
            )

    def _deal(self, number: int) -> int:
        return number if self._original else number // 2

    def _cluster(self, number: int) -> int:
        if self._chained:
            return number // 2 % self._config.chains
        return self._deal(number) if self.game.has_chance else number

    def _chain(self, number: int) -> int:
        """A deal's two matches go to twin chains: one memory would hold the opponent's cards."""
        deals_before = number // 2 // self._config.chains
        return 2 * self._cluster(number) + (number + deals_before) % 2

    def _play_all(
        self, transcript: Transcript, numbers: list[int], advance: Callable[..., None]
    ) -> None:
        waves: list[list[int]] = [numbers]
        if self._chained:
            chains: dict[int, list[int]] = {}
            for number in numbers:
                chains.setdefault(self._chain(number), []).append(number)
            longest = max(map(len, chains.values()))
            waves = [[c[i] for c in chains.values() if i < len(c)] for i in range(longest)]
        for wave in waves:
            for start in range(0, len(wave), BLOCK):
                transcript.play(wave[start : start + BLOCK], self._play_one, advance)
            for number in wave if self._chained else ():
                if number in transcript.done:
                    self._memories[self._chain(number)] = transcript.done[number].memories

    async def _play_one(self, number: int) -> Record:
        game, seed, chain = self.game, self._seed, self._chain(number)
        first = self._first_memories[chain % len(self._first_memories)]
        order = -1 if number % 2 else 1
        seated = self.entrants[::order]
        memories = self._memories.get(chain, (first, ()))[::order]
        players = [one.player(self.decoding, m) for one, m in zip(seated, memories, strict=True)]
        match = await play_match(
            game,
            players,
            derive_seed(seed, game.label, "deal", self._deal(number)),
            derive_seed(seed, game.label, "match", number),
        )
        record = match_record(game, match, number % 2, [player.memory for player in players])
        void = {"void": True} if self._original and match.forfeited_by is not None else {}
        return (
            {"cluster": self._cluster(number), "players": [one.name for one in seated]}
            | void
            | record
        )
