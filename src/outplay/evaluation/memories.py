"""memory.json: what an agent remembers at the end of each chain, for a later run to start from."""

from pathlib import Path

from outplay.errors import reading, require
from outplay.storage.files import read_versioned, write_versioned
from outplay.tasks.games.match import Memory

FORMAT_VERSION = 1
FILE = "memory.json"
Memories = dict[str, list[Memory]]  # by the name of the series


def series_name(game_label: str, decoding: str | None) -> str:
    return "-".join(filter(None, (game_label, decoding)))


def save_memories(run_dir: Path, agent: str, memories: Memories) -> None:
    """Series that this run left out keep what they had."""
    path = run_dir / FILE
    kept = read_versioned(path, FORMAT_VERSION)["series"] if path.exists() else {}
    write_versioned(path, FORMAT_VERSION, {"agent": agent, "series": kept | memories})


def load_memories(location: str | None, agent: str, series: list[str]) -> Memories:
    if location is None:
        return {}
    path = Path(location).expanduser()
    path = path / FILE if path.is_dir() else path
    require(path.exists(), f"memory '{location}' is not a run folder of ic_mcts or reflexion")
    content = read_versioned(path, FORMAT_VERSION)
    with reading(str(path)):
        owner, found = content["agent"], content["series"]
        require(owner == agent, f"'{location}' holds the memory of {owner}, not of {agent}")
        for name in series:
            require(name in found, f"'{location}' has no memory of {name}, only {', '.join(found)}")
        return {name: [tuple(map(str, notes)) for notes in found[name]] for name in series}
