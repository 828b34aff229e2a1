"""The games, and the settings that choose among them."""

from dataclasses import dataclass, field
from typing import Any

from outplay.errors import require
from outplay.tasks.games.blind_auction import BlindAuction
from outplay.tasks.games.breakthrough import Breakthrough
from outplay.tasks.games.connect_four import ConnectFour
from outplay.tasks.games.game import Game
from outplay.tasks.games.kuhn_poker import KuhnPoker
from outplay.tasks.games.leduc_poker import LeducPoker
from outplay.tasks.games.liars_dice import LiarsDice
from outplay.tasks.games.negotiation import Negotiation
from outplay.tasks.games.nim import Nim
from outplay.tasks.games.openspiel import load_openspiel_game
from outplay.tasks.games.pig import Pig
from outplay.tasks.games.prisoners_dilemma import PrisonersDilemma
from outplay.tasks.games.tic_tac_toe import TicTacToe

# Zero-sum and small enough to solve, so these can be trained on.
GAMES: dict[str, type[Game]] = {
    game.name: game for game in (TicTacToe, KuhnPoker, Nim, LiarsDice, Pig)
}
ALL_GAMES = GAMES | {
    game.name: game
    for game in (ConnectFour, Breakthrough, BlindAuction, Negotiation, PrisonersDilemma)
}
# The two above are the default lists. These add the games that are in neither.
TABULAR_GAMES = GAMES | {LeducPoker.name: LeducPoker}
BUILT_IN_GAMES = ALL_GAMES | TABULAR_GAMES
# Pig's table grows with the cube of the target. 100 is the traditional game.
MAX_PIG_TARGET = 100


@dataclass
class PigConfig:
    target: int = 50
    extra_targets: list[int] = field(default_factory=list)


def load_games(names: list[str], pig: PigConfig, solved: bool = True) -> list[Game]:
    """The named games; Pig comes once for each of its targets, the main one first.

    A name that is not built in is an OpenSpiel game string. `solved` does not apply to those:
    `solvers.table.require_tables` checks them.
    """
    require(names, "games is empty; name at least one, as in games=[nim]")
    games: list[Game] = []
    for name in names:
        if name not in BUILT_IN_GAMES:
            games.append(load_openspiel_game(name, tuple(BUILT_IN_GAMES)))
            continue
        require(
            not solved or name in TABULAR_GAMES,
            f"{name} can be played, but not solved or trained on; "
            f"choose from {', '.join(TABULAR_GAMES)}",
        )
        if name != Pig.name:
            games.append(BUILT_IN_GAMES[name]())
            continue
        for target in (pig.target, *pig.extra_targets):
            require(
                2 <= target <= MAX_PIG_TARGET,
                f"Pig's target must be from 2 to {MAX_PIG_TARGET}, not {target}",
            )
            games.append(Pig(target))
    return list({game.label: game for game in games}.values())


def row_keys(game: Game, games: list[Game], *variants: str | None) -> dict[str, Any]:
    """How result rows name a game. Any but the first of the same name is a variant."""
    parameters = " ".join(f"{key}={value}" for key, value in game.parameters.items()) or None
    main = next(other for other in games if other.name == game.name)
    parts = [part for part in (*variants, None if game == main else parameters) if part]
    return {"task": game.name, "parameters": parameters, "variant": ", ".join(parts) or None}
