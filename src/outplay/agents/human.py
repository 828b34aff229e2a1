"""A person at the terminal."""

import signal

from outplay.display import console
from outplay.event_loop import override_interrupt_handler
from outplay.tasks.games.game import Turn
from outplay.tasks.games.match import Move, Player

LISTED_MOVES = 24


class Resigned(Exception):
    """The person has left."""


class Human(Player):
    """A slip costs nothing: it asks again."""

    async def move(self, turn: Turn, seed: int) -> Move:
        game, screen = turn.game, console()
        screen.print()
        if turn.told:
            screen.print(f"Opponent: {' '.join(map(game.move_text, turn.told))}")
        screen.print(game.picture(turn.view))
        moves = [game.move_text(action)[1:-1] for action in turn.legal]
        if len(moves) > LISTED_MOVES:
            moves = [*moves[:2], "...", *moves[-2:]]
        screen.print(f"Moves: {' | '.join(moves)}", soft_wrap=True)
        while True:
            typed = _read_line("Your move: ")
            if typed.lower() in ("q", "quit", "exit"):
                raise Resigned
            action = turn.parse(f"<{typed.removeprefix('<').removesuffix('>')}>")
            if action in turn.legal:
                return Move(action)
            screen.print(f"That is not a legal move. Type one such as {moves[0]}, or quit.")


def _read_line(prompt: str) -> str:
    # asyncio's own handler would hold Ctrl-C back until a line was typed.
    try:
        with override_interrupt_handler(signal.default_int_handler):
            return console().input(prompt, markup=False).strip()
    except (EOFError, KeyboardInterrupt):
        raise Resigned from None
