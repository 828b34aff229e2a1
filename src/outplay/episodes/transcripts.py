"""Episodes run a block at a time and are saved as they end, so a rerun never pays twice."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from outplay import display, ranks
from outplay.errors import CallError, OutplayError, Stopped, require
from outplay.event_loop import run_coroutine
from outplay.llm.completions import RefusalError
from outplay.llm.types import Call
from outplay.storage import files
from outplay.storage.run import Run
from outplay.storage.stopping import stop_if_requested

Record = dict[str, Any]
Play = Callable[[int], Awaitable[Record]]
BLOCK = 256


class Transcript:
    """One file of episodes. Only their summaries stay in memory.

    With `skip_refused`, an episode that a server refuses is listed in `refused` and in a file of
    its own, and is not run again. Otherwise a refusal fails like any other call.
    """

    def __init__(
        self, run: Run, name: str, summarise: Callable[[Record], Any], skip_refused: bool = False
    ) -> None:
        self._run, self._name, self._summarise = run, name, summarise
        self._path = run.path / f"transcripts/{name}.jsonl"
        self.done: dict[int, Any] = {}
        self.refused: dict[int, str] = {}  # the server's reason, by episode
        self._skip_refused, self._refusal_file = skip_refused, f"refusals/{name}.jsonl"
        self.done, self.refused = ranks.on_first(self._read)

    def _read(self) -> tuple[dict[int, Any], dict[int, str]]:
        file, broken = f"transcripts/{self._name}.jsonl", self._broken_block(self._path)
        # This also drops a line that a kill cut short.
        self._run.rewind(file, lambda line: line["episode"] not in broken)
        _marker(self._path).unlink(missing_ok=True)
        for line in files.read_lines(self._path):
            self.done[line["episode"]] = self._summarise(line)
        for shard_directory in self._run.helpers:
            broken = self._broken_block(shard_directory / file)
            for line in files.read_lines(shard_directory / file):
                if line["episode"] not in self.done and line["episode"] not in broken:
                    self._save(line)
        if (self._run.path / self._refusal_file).exists():
            self._run.rewind(self._refusal_file, lambda _: True)
        for line in files.read_lines(self._run.path / self._refusal_file):
            self.refused[line["episode"]] = line["refusal"]
        for shard_directory in self._run.helpers:
            for line in files.read_lines(shard_directory / self._refusal_file):
                if not self.has_ended(line["episode"]):
                    self._save(line)
        return self.done, self.refused

    def has_ended(self, episode: int) -> bool:
        return episode in self.done or episode in self.refused

    def report_refusals(self, episodes: Sequence[int]) -> None:
        """Print how many of `episodes` were refused. Raise an error if none is left to score."""
        if reasons := [self.refused[episode] for episode in episodes if episode in self.refused]:
            message = (
                f"{len(reasons)} of {len(episodes)} episodes of {self._name} were refused and are "
                f"not scored ({reasons[0]}); delete {self._run.path / self._refusal_file} to "
                "request them again"
            )
            require(len(reasons) < len(episodes) or self._run.share, message)
            display.say(f"{message}.")

    def _broken_block(self, path: Path) -> set[int]:
        """In bfloat16 results vary with the batches, so half a block cannot be reused."""
        if not self._run.whole_blocks:
            return set()
        block = {line["episode"] for line in files.read_lines(_marker(path))}
        if block and block <= {line["episode"] for line in files.read_lines(path)}:
            return set()
        return block

    def _save(self, record: Record) -> None:
        is_refused = "refusal" in record
        if self._run.writes:
            path = self._run.path / self._refusal_file if is_refused else self._path
            path.parent.mkdir(exist_ok=True)
            files.append_lines(path, [record])
        if is_refused:
            self.refused[record["episode"]] = record["refusal"]
        else:
            self.done[record["episode"]] = self._summarise(record)

    def play(self, episodes: Iterable[int], play: Play, advance: Callable[..., None]) -> None:
        """Those that are missing, side by side. A failure waits until the others are saved."""
        waiting = [episode for episode in episodes if not self.has_ended(episode)]
        if not waiting:
            return
        is_alone, where = ranks.count() == 1, f"in {self._name}"

        def keep(record: Record) -> None:
            self._save(record)
            advance()

        async def play_one(episode: int, endings: list[CallError | Record]) -> None:
            try:
                record = {"episode": episode} | await play(episode)
            except CallError as error:
                if not (self._skip_refused and isinstance(error, RefusalError)):
                    endings.append(error)
                    return
                record = {"episode": episode, "refusal": str(error)}
            # SLURM signals every process of a job, so this episode's sandbox may have been hit.
            stop_if_requested(where)
            # Among several ranks, the first saves them all once the block has ended.
            keep(record) if is_alone else endings.append(record)

        def play_all(own: list[int]) -> list[CallError | Record]:
            async def side_by_side() -> None:
                await asyncio.gather(*(play_one(episode, endings) for episode in own))

            endings: list[CallError | Record] = []
            with suppress(Stopped):  # raised again below, when what has ended is saved
                run_coroutine(side_by_side())
            return endings

        stop_if_requested(where)
        is_marked = self._run.whole_blocks and self._run.writes
        if is_marked:
            files.write_text(_marker(self._path), files.as_lines({"episode": e} for e in waiting))
        endings = ranks.spread(waiting, play_all)
        for record in (ending for ending in endings if isinstance(ending, dict)):
            keep(record)
        stop_if_requested(where)
        if is_marked:
            _marker(self._path).unlink()
        if failures := [ending for ending in endings if isinstance(ending, CallError)]:
            raise OutplayError(
                f"{failures[0]}; {len(failures)} episodes of {self._name} did not finish, and "
                f"{len(self.done)} are saved: rerun with run_dir={self._path.parents[1]} to go on"
            )


def _marker(transcript: Path) -> Path:
    """Lists the episodes of the block under way."""
    return transcript.with_name(f".{transcript.stem}.block")


def run_episodes(
    run: Run,
    name: str,
    episodes: Sequence[int],
    play: Play,
    summarise: Callable[[Record], Any],
    block: int = BLOCK,
    apart: bool = False,
    skip_refused: bool = False,
) -> list[Any]:
    """Each episode's summary, in order. In a shard, those of other shards are None.

    With `skip_refused`, so are those of the episodes that a server refused.

    The same episodes go to the same shard under any name, so that a baseline can follow its
    agent. With `apart` they are dealt out afresh, which spreads the work better.
    """
    transcript = Transcript(run, name, summarise, skip_refused)
    block = sum(ranks.gather(block))  # each rank plays its own part of one
    blocks = [episodes[start : start + block] for start in range(0, len(episodes), block)]
    if run.share:
        blocks = [each for each in blocks if run.share.takes((apart and name, *each))]
    done = sum(transcript.has_ended(episode) for each in blocks for episode in each)
    with display.progress(name, sum(map(len, blocks)), done) as advance:
        for each in blocks:
            transcript.play(each, play, advance)
    transcript.report_refusals(episodes)
    return [transcript.done.get(episode) for episode in episodes]


def call_records(calls: Iterable[Call]) -> list[Record]:
    records = []
    for call in calls:
        optional = {
            "odds": {option: float(f"{odds:.4g}") for option, odds in call.odds.items()},
            "odds_from_samples": call.odds_from_samples,
            "reasonings": call.reasonings if any(call.reasonings) else (),
            "finish_reasons": call.finish_reasons if any(call.finish_reasons) else (),
            "temperature_ignored": call.temperature_ignored,
            "reply_ids": [completion.tokens for completion in call.completions],
        }
        record = {
            "purpose": call.purpose,
            "messages": call.messages,
            "replies": call.replies,
            "prompt_tokens": call.prompt_tokens,
            "reply_tokens": call.reply_tokens,
        }
        records.append(record | {key: value for key, value in optional.items() if value})
    return records
