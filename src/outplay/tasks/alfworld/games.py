"""ALFWorld's game files, from a folder or from the hub."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from outplay.errors import OutplayError, reading, require
from outplay.tasks.data_files import Columns, Entry, read_text
from outplay.tasks.entries import (
    HubSet,
    RowModel,
    Text,
    convert_entries,
    get_fields,
    read_source,
    tidy,
)

HUB = {"alfworld": HubSet("awawa-agi/alfworld-raw", None, "eval_out_of_distribution")}
SUFFIX = ".tw-pddl"
PARTS = ("pddl_domain", "pddl_problem", "grammar")
# The six kinds of task. The first whose pattern is in the goal's PDDL is the game's.
KINDS = {
    "examine": "istoggled",
    "clean": "isclean",
    "heat": "ishot",
    "cool": "iscool",
    "put two": r"\?o2",
    "put": "",
}


@dataclass(frozen=True)
class HouseGame:
    name: str
    task: str
    kind: str
    put: str  # how this game's release says to put something down
    content: dict[str, str]  # with no walkthrough


class GameRow(RowModel):
    game_file_path: Text
    game_content: Text


def read_games(source: str) -> list[HouseGame]:
    """The kinds take turns, so that the first few games are a spread of them."""
    path = Path(source).expanduser()
    if path.is_dir() or path.suffix.lower() == SUFFIX:
        files = sorted(path.rglob(f"*{SUFFIX}")) if path.is_dir() else [path]
        games = [_game(str(file), file, read_text(file)) for file in files]
    else:
        entries = read_source(source, HUB, Columns(("game_content",), ("game_file_path",)))
        games = list(convert_entries(entries, _parse_game_row))
    by_kind = defaultdict(list)
    for game in sorted(filter(None, games), key=lambda game: game.name):
        by_kind[game.kind].append(game)
    require(by_kind, f"'{source}' has no solvable game{SUFFIX} file")
    return list(filter(None, chain.from_iterable(zip_longest(*by_kind.values()))))


def _parse_game_row(entry: Entry) -> HouseGame | None:
    row = GameRow.parse_fields(get_fields(entry))
    return _game("'game_content'", Path(row.game_file_path), row.game_content)


def _game(where: str, path: Path, text: str) -> HouseGame | None:
    """None for a game that ALFWorld marks as unsolvable, and leaves out itself."""
    with reading(where):
        content = json.loads(tidy(text))
    for part in PARTS:
        has_part = isinstance(content, dict) and isinstance(content.get(part), str)
        require(
            has_part and content[part].strip(),
            f"{where} is not an ALFWorld game: it has no '{part}'",
        )
    if not content.get("solvable", True):
        return None
    task = re.search(r'Your task is to: ([^"]+)', content["grammar"])
    if task is None:
        raise OutplayError(f"{where} is not an ALFWorld game: its grammar states no task")
    goal = content["pddl_problem"].lower().rpartition(":goal")[2]
    return HouseGame(
        "/".join(path.parts[-3:-1]) or path.stem,
        task[1],
        next(kind for kind, pattern in KINDS.items() if re.search(pattern, goal)),
        "move {} to {}" if '"move {o} to {r}"' in content["grammar"] else "put {} in/on {}",
        {part: content[part] for part in PARTS},
    )
