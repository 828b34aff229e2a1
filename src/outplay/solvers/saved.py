"""A teacher on disk: a versioned manifest, its network, and its states as a `datasets` data set."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from outplay.errors import reading, require
from outplay.solvers.exact import Strategy
from outplay.solvers.table import game_table
from outplay.storage.files import read_versioned
from outplay.storage.identity import Identity, hash_files
from outplay.tasks.games.game import Game

FORMAT_VERSION = 1
MANIFEST = "teacher.json"
NETWORK = "network.safetensors"
STATES = "states"


def teacher_folder(run_dir: Path, game: Game) -> Path:
    return run_dir / "teachers" / game.label


def holds_teachers(location: str) -> bool:
    return (Path(location).expanduser() / "teachers").is_dir()


def find_teacher(location: str, game: Game) -> Path:
    """In a run of `outplay dqn`, or in a PPO run that trained its own teachers."""
    path = Path(location).expanduser().resolve()
    require(path.exists(), f"teacher path '{location}' does not exist")
    run_dir = path / "teacher" if (path / "teacher").is_dir() else path
    found = sorted(file.parent.name for file in run_dir.glob(f"teachers/[!.]*/{MANIFEST}"))
    require(found, f"'{location}' holds no teachers; it should be a run folder of `outplay dqn`")
    require(
        game.label in found,
        f"'{location}' has no teacher for {game.label}, only {', '.join(found)}",
    )
    read_manifest(teacher_folder(run_dir, game))
    return teacher_folder(run_dir, game)


def identify_networks(location: str, teacher_directory: Path) -> Identity:
    """Identify a DQN player by the networks of all its games, since `games` may grow later."""
    networks = sorted(teacher_directory.parent.glob(f"[!.]*/{NETWORK}"))
    return Identity(str(Path(location).expanduser().resolve()), hash_files(networks))


def identify_states(location: str, teacher_directories: Iterable[Path]) -> Identity:
    """Identify teachers by their labeled states, which are all that PPO reads of them."""
    tables = [
        path
        for each in teacher_directories
        for path in sorted(each.glob(f"{STATES}/*/data-*.arrow"))
    ]
    return Identity(str(Path(location).expanduser().resolve()), hash_files(tables))


def read_manifest(folder: Path) -> dict[str, Any]:
    return read_versioned(folder / MANIFEST, FORMAT_VERSION)


def load_dqn(folder: Path, game: Game) -> Strategy:
    # Imported here so that players with no network start without torch.
    from safetensors.torch import load_file

    from outplay.solvers.network import QNetwork

    network = QNetwork(game_table(game), read_manifest(folder)["hidden"])
    with reading(f"the DQN in {folder}"):
        network.load_state_dict(load_file(folder / NETWORK))
    return network.strategy()
