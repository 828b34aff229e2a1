"""One pass over the transcripts: episodes are packed for the viewer, and scores kept for pairing.

The page holds episodes as small gzip chunks and unpacks one when it is read, so it opens at once.
"""

import base64
import gzip
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

from outplay.errors import reading
from outplay.evaluation.report.sources import Source
from outplay.evaluation.report.transcript_rows import (
    Attempt,
    find_rows,
    parse_match_name,
    select_counted_episodes,
)
from outplay.seeds import derive_seed
from outplay.storage.results import Row

Record = dict[str, Any]
CHUNK_CHARACTERS = 500_000
TEXT_CHARACTERS = 50_000
TITLE_CHARACTERS = 80
REFUSAL_CHARACTERS = 300
KUHN_STAKE = 2
MEASURES = {"moves": "payoff", "steps": "F1", "problem": "success", "arms": "rescaled reward"}


class Score(NamedTuple):
    value: float
    cluster: str
    problem: int  # a hash of what was asked


@dataclass(eq=False)
class Transcript:
    source: Source
    name: str
    kind: str | None = None  # match or problem; None for what the viewer does not show
    agent: str | None = None  # where a run has several
    measure: str = ""  # what its episodes' scores are
    count: int = 0
    bounds: tuple[float, float] | None = None
    scores: dict[int, Score] = field(default_factory=dict)
    listing: list[Record] = field(default_factory=list)  # of the episodes that were packed
    rows: list[Row] = field(default_factory=list)  # the results that came from it
    uncounted: int = 0  # episodes of an earlier invocation, which `rows` do not count
    refusals: list[Record] = field(default_factory=list)  # episodes that a server refused
    task: str = ""  # the same for every agent that plays these episodes
    variant: str | None = None  # a model's decoding and bandit design; None with no model


class Packer:
    """Writes a line of base64 for each chunk."""

    def __init__(self, spool: IO[str]) -> None:
        self._spool = spool
        self._waiting: list[str] = []
        self._characters = self._chunks = self.size = 0

    def add(self, record: Record) -> Record:
        """Returns where the viewer finds the record."""
        place = {"chunk": self._chunks, "row": len(self._waiting)}
        self._waiting.append(json.dumps(record, separators=(",", ":")))
        self._characters += len(self._waiting[-1])
        if self._characters >= CHUNK_CHARACTERS:
            self.flush()
        return place

    def flush(self) -> None:
        if self._waiting:
            self.size += self._spool.write(pack(f"[{','.join(self._waiting)}]") + "\n")
            self._waiting, self._characters, self._chunks = [], 0, self._chunks + 1


def pack(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=4, mtime=0)).decode()


def read_transcripts(sources: Sequence[Source], spool: IO[str], budget: float) -> list[Transcript]:
    """`budget` is the bytes to pack. Small files go first, and leave their share to the large."""
    paths = {Transcript(s, path.stem): path for s in sources for path in s.transcripts()}
    packer = Packer(spool)
    for done, transcript in enumerate(sorted(paths, key=lambda t: paths[t].stat().st_size)):
        limit = packer.size + (budget - packer.size) / (len(paths) - done)
        _read(transcript, paths[transcript], packer, limit)
        packer.flush()
    return [transcript for transcript in paths if transcript.count]


def numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each whole line with its place, for errors. A live job may be writing the last."""
    with reading(str(path)), path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if line.strip() and (line.endswith("\n") or _is_whole(line)):
                yield f"{path}, line {number}", line


def _is_whole(line: str) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True


def _read(transcript: Transcript, path: Path, packer: Packer, limit: float) -> None:
    attempts: list[Attempt] = []
    for where, line in numbered_lines(path):
        with reading(where):
            record = json.loads(line, object_hook=_without_ids, parse_constant=lambda _: None)
            if transcript.source.suite != "bandit":
                kinds = (("moves", "match"), ("problem", "problem"))
                transcript.kind = next((kind for key, kind in kinds if key in record), None)
            if transcript.kind is None and "score" not in record:
                return
            if not attempts:
                _identify_transcript(transcript, record)
            is_void = bool(record.get("void"))
            attempts.append(Attempt(int(record["episode"]), is_void))
            transcript.count += 1
            if not is_void:
                _keep_score(transcript, record)
            if transcript.kind and packer.size < limit:
                shown = _clipped(record) if len(line) > TEXT_CHARACTERS else record
                transcript.listing.append(_summary(record) | packer.add(shown))
    transcript.listing.sort(key=lambda summary: summary["episode"])
    transcript.refusals = list(_read_refusals(transcript.source.path / "refusals" / path.name))
    if transcript.source.stage == "eval" and transcript.source.rows:
        _exclude_uncounted_episodes(transcript, attempts)


def _read_refusals(path: Path) -> Iterator[Record]:
    for where, line in numbered_lines(path) if path.exists() else ():
        with reading(where):
            record = json.loads(line)
            yield {"episode": record["episode"], "reason": record["refusal"][:REFUSAL_CHARACTERS]}


def _identify_transcript(transcript: Transcript, record: Record) -> None:
    source, name = transcript.source, transcript.name
    transcript.agent = record.get("agent")
    transcript.measure = next((m for key, m in MEASURES.items() if key in record), "score")
    transcript.rows = find_rows(source, name, record)
    if source.suite == "bandit":
        instance, horizon, player = name.split("-", 2)
        transcript.task = f"{instance}-{horizon}"
        transcript.variant = player if record.get("model") else None
    elif transcript.kind != "match":
        transcript.task = name.removesuffix(f"-{source.settings.get('agent')}")
    elif source.suite == "round_robin":
        transcript.task = name
    else:
        transcript.task, transcript.variant = parse_match_name(name)


def _exclude_uncounted_episodes(transcript: Transcript, attempts: list[Attempt]) -> None:
    counted = select_counted_episodes(attempts, transcript.rows) if transcript.rows else set()
    transcript.uncounted = len(attempts) - len(counted)
    transcript.scores = {e: score for e, score in transcript.scores.items() if e in counted}
    for summary in transcript.listing:
        if summary["episode"] not in counted:
            summary["uncounted"] = True


def _without_ids(record: Record) -> Record:
    record.pop("reply_ids", None)
    return record


def _keep_score(transcript: Transcript, record: Record) -> None:
    episode = int(record["episode"])
    if "score" in record:
        value, (low, high) = record["score"], record["bounds"]
    elif transcript.kind == "problem":
        value, low, high = record["success"], 0, 1
    else:
        # Release 0.1 had only zero-sum games, and no stake but Kuhn's was above 1.
        value = record["returns"][record["agent_seat"]]
        high = KUHN_STAKE if transcript.name.startswith("kuhn_poker") else 1
        low = -high
    if value is None:
        return
    cluster = record.get("cluster", episode // 2 if transcript.kind == "match" else episode)
    asked = derive_seed(json.dumps([record.get("title"), record.get("problem")]))
    transcript.scores[episode] = Score(float(value), str(cluster), asked)
    known = transcript.bounds or (low, high)
    transcript.bounds = (min(known[0], float(low)), max(known[1], float(high)))


def _summary(record: Record) -> Record:
    """What the viewer lists and filters by. Forfeits and blunders are the agent's own."""
    summary = {"episode": record["episode"]}
    if "moves" not in record:
        return summary | {
            "result": {True: "solved", False: "failed", None: "ungraded"}[record["success"]],
            "title": str(record.get("title") or record["problem"])[:TITLE_CHARACTERS],
            "trials": len(record.get("trials") or ()),
        }
    seat = record["agent_seat"]
    own, other = record["returns"][seat], record["returns"][1 - seat]
    result = "won" if own > other else "lost" if own < other else "drawn"
    return summary | {
        "result": "void" if record.get("void") else result,
        "moves": len(record["moves"]),
        "forfeited": record.get("forfeited_by") == seat,
        "opponent_forfeited": record.get("forfeited_by") == 1 - seat,
        "blunders": sum(bool(m.get("blunder")) for m in record["moves"] if m["seat"] == seat),
    }


def _clipped(value: Any) -> Any:
    """A long text keeps its start and its end, which is where a reply's answer is."""
    if isinstance(value, dict):
        return {_clipped(key): _clipped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_clipped(item) for item in value]
    if isinstance(value, str) and len(value) > TEXT_CHARACTERS:
        half, dropped = TEXT_CHARACTERS // 2, len(value) - TEXT_CHARACTERS
        gap = f"\n[… {dropped:,} characters are only in the transcript file …]\n"
        return value[:half] + gap + value[-half:]
    return value
