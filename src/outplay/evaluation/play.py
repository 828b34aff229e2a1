"""`outplay play`: a person against any agent, in the terminal. Nothing is saved."""

import secrets
from contextlib import suppress
from dataclasses import dataclass

from outplay.agents.human import Human, Resigned
from outplay.display import console
from outplay.errors import require, require_at_most, require_choice, require_positive
from outplay.evaluation.config import AGENTS, MAX_MATCHES, PlayerConfig
from outplay.evaluation.entrants import Entrants, games_for
from outplay.evaluation.memories import load_memories, series_name
from outplay.evaluation.models import resolve_agent
from outplay.event_loop import run_coroutine
from outplay.seeds import derive_seed
from outplay.stage_wrapper import wrap_stage
from outplay.tasks.games.game import Game
from outplay.tasks.games.match import Match, play_match


@dataclass
class PlayConfig(PlayerConfig):
    game: str = "tic_tac_toe"
    decoding: str = "legal"
    seed: int | None = None  # null deals differently each time
    seat: int = 0  # yours in the first match; seats then alternate
    matches: int = 1

    def validate(self) -> None:
        self.validate_player()
        require_choice("agent", self.agent, (*AGENTS, "auto"))
        require_choice("decoding", self.decoding, ("legal", "free"))
        require_positive(self, "matches")
        require_at_most(self, MAX_MATCHES, "matches")
        require(self.seat in (0, 1), f"seat must be 0 or 1, not {self.seat}")


@wrap_stage
def play(config: PlayConfig) -> None:
    config = resolve_agent(config)
    config.validate()
    game = games_for([config.game], config.pig, [config.agent])[0]
    entrant = Entrants(config, [game]).agent().in_game(game)
    name = series_name(game.label, config.decoding)
    memory = load_memories(config.memory, entrant.name, [name]).get(name, [()])[0]
    agent = entrant.player(config.decoding, memory)
    seed = secrets.randbits(63) if config.seed is None else config.seed
    console().print(f"{game.rules}\nYou play {entrant.name}. Type quit to leave.")
    with suppress(Resigned):
        for number in range(config.matches):
            seat = (config.seat + number) % 2
            players = (Human(), agent)[:: -1 if seat else 1]
            seeds = (derive_seed(seed, what, number) for what in ("deal", "match"))
            _show_ending(game, run_coroutine(play_match(game, players, *seeds)), seat)


def _show_ending(game: Game, match: Match, seat: int) -> None:
    own, other = match.returns[seat], match.returns[1 - seat]
    verdict = "You win" if own > other else "You lose" if own < other else "A draw"
    lines = ["", match.board, f"You had seat {seat}."]
    if match.steps and match.steps[-1].seat != seat:
        view, action = match.steps[-1].turn.view, match.steps[-1].move.action
        last = "no move" if action is None else game.describe_move(view, action)
        lines.append(f"Opponent: {last}" + ", which forfeits" * (match.forfeited_by is not None))
    console().print("\n".join([*lines, f"{verdict}: {own:g} to {other:g}."]))
