"""A match as a line of a transcript, and the summary of such a line."""

from functools import cache
from typing import NamedTuple

import numpy as np

from outplay.episodes.cost import Cost, episode_cost
from outplay.episodes.transcripts import Record, call_records
from outplay.seeds import derive_seed
from outplay.solvers.exact import TIE, solve
from outplay.solvers.pig import solve_pig
from outplay.solvers.table import game_table
from outplay.tasks.games import GAMES
from outplay.tasks.games.game import Game, Turn
from outplay.tasks.games.liars_dice import LiarsDice
from outplay.tasks.games.match import Match, Memory, Move
from outplay.tasks.games.pig import Pig

# A move that gives up so much of the payoff. Any step from win to draw to loss gives up 1.
BLUNDER = 0.1


class Result(NamedTuple):
    """The first of each pair is the agent's."""

    payoffs: tuple[float, float]
    forfeits: tuple[bool, bool]
    costs: tuple[Cost, Cost]
    memories: tuple[Memory, Memory]
    course: int  # the same for matches that went the same way
    judged: int  # the agent's moves that have a regret
    regret: float
    blunders: int
    seat: int  # the agent's
    last_action: int | None


def has_exact_values(game: Game) -> bool:
    """In Liar's dice a move's worth hangs on which equilibrium, and on beliefs off its path."""
    return game.name in GAMES and game.name != LiarsDice.name


def move_record(turn: Turn, move: Move) -> Record:
    game = turn.game
    record: Record = {
        "position": game.describe(turn.view),
        "action": move.action,
        "move": None if move.action is None else game.describe_move(turn.view, move.action),
        "calls": call_records(move.calls),
    }
    if (completion := move.completion) is not None:
        record |= {
            "reply": completion.text,
            "reply_ids": completion.tokens,
            "prompt_tokens": len(completion.prompt),
        }
    return record | move.notes


def match_record(
    game: Game, match: Match, agent_seat: int, memories: list[Memory | None]
) -> Record:
    """`memories` are by seat, and as they stand after the match."""
    moves = []
    for step in match.steps:
        record = {"seat": step.seat, "board": step.board} | move_record(step.turn, step.move)
        played = step.move.action
        if has_exact_values(game) and played is not None and played in step.turn.legal:
            regrets = _regrets(game, step.turn.view, step.turn.legal)
            record["regret"] = regret = regrets[played]
            if regret >= BLUNDER:
                best = [game.move_text(action) for action in regrets if not regrets[action]]
                record |= {"blunder": True, "best": best}
        moves.append(record)
    reflections = [
        {"seat": seat, "calls": call_records(calls), "memory": "\n".join(notes), "notes": notes}
        for seat, (calls, notes) in enumerate(zip(match.reviews, memories, strict=True))
        if notes is not None
    ]
    return {
        "game": game.name,
        "agent_seat": agent_seat,
        "returns": match.returns,
        "score": match.returns[agent_seat],
        "bounds": game.payoff_range,
        "forfeited_by": match.forfeited_by,
        "history": match.history,
        "final_board": match.board,
        "moves": moves,
    } | ({"reflections": reflections} if reflections else {})


def summarise(record: Record) -> Result:
    """A line of release 0.1 has no calls or regrets, and counts toward neither."""
    seat, moves, reviews = record["agent_seat"], record["moves"], record.get("reflections", ())

    def cost(of: int) -> Cost:
        own = [move for move in moves if move["seat"] == of and "calls" in move]
        parts = own + [review for review in reviews if review["seat"] == of]
        return episode_cost((call for part in parts for call in part["calls"]), len(own))

    def memory(of: int) -> Memory:
        return next((tuple(review["notes"]) for review in reviews if review["seat"] == of), ())

    regrets = [move["regret"] for move in moves if move["seat"] == seat and "regret" in move]
    opening = moves[0]["position"] if moves else ""  # a negotiation's instance is in no history
    return Result(
        (record["returns"][seat], record["returns"][1 - seat]),
        (record["forfeited_by"] == seat, record["forfeited_by"] == 1 - seat),
        (cost(seat), cost(1 - seat)),
        (memory(seat), memory(1 - seat)),
        derive_seed(seat, opening, *record["history"]),
        len(regrets),
        sum(regrets),
        sum(regret >= BLUNDER for regret in regrets),
        seat,
        record["history"][-1] if record["history"] else None,
    )


@cache
def _regrets(game: Game, view: tuple[int, ...], legal: tuple[int, ...]) -> dict[int, float]:
    if isinstance(game, Pig):
        action_values = solve_pig(game.target)[view]
    else:
        table = game_table(game)
        action_values = solve(table).action_values[table.view_index[view]]
    worth = action_values[list(legal)]
    gaps = np.where(worth.max() - worth < TIE, 0, worth.max() - worth).round(6)
    return dict(zip(legal, gaps.tolist(), strict=True))
