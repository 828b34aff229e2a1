"""ReAct (Yao et al. 2022) in a game: thoughts and look-ups, and then a move."""

import re

from outplay.agents.config import ReactConfig
from outplay.agents.language import LanguagePlayer, Voice
from outplay.agents.reasoning.prompting import follow_up
from outplay.llm.asker import Asker
from outplay.tasks.games.game import Turn
from outplay.tasks.games.match import Move
from outplay.tasks.games.prompt import ANSWER_ONLY, briefing, move_options

STEPS = 4
TOOLS = (
    'Work in steps. Each is a line "Thought: ..." and then one of these lines:\n'
    "Action: moves (lists your legal moves)\n"
    "Action: last (tells what the opponent played since your last turn)\n"
    "Action: check <move> (tells whether a move is legal)\n"
    "Action: play <move> (makes the move, for good)"
)
ACTION = re.compile(r"action\W{0,4}:\W{0,4}(moves|last|check|play)\b(.{0,200})", re.IGNORECASE)
LISTED_MOVES = 40


class ReAct(LanguagePlayer):
    """Its tools tell only what a player may know. They cannot look ahead."""

    def __init__(self, voice: Voice, config: ReactConfig) -> None:
        super().__init__(voice)
        self._steps = config.steps or STEPS

    async def decide(self, turn: Turn, ask: Asker) -> Move:
        messages = briefing(turn.game, TOOLS, turn.game.describe(turn.view))
        for step in range(1, self._steps + 1):
            reply = await ask.at("step", step).write(messages, stop=["Observation:"])
            # The first action counts: a model may go on to imagine the steps after it.
            found = ACTION.search(reply)
            if found is None and turn.parse(reply) is not None:
                return Move(await self.settle(turn, ask, messages, reply))
            tool, argument = (found[1].lower(), found[2]) if found else ("", "")
            if tool == "play" and turn.parse(argument) is not None:
                return Move(await self.settle(turn, ask, messages, argument.strip()))
            seen = f"Observation: {_observe(turn, tool, argument)}"
            closing = f"\nNo steps are left. {ANSWER_ONLY}" if step == self._steps else ""
            said = reply[: found.end()] if found else reply
            messages = follow_up(messages, said, seen + closing)
        return Move(await self.answer(turn, ask.at("move"), messages))


def _observe(turn: Turn, tool: str, argument: str) -> str:
    if tool == "moves":
        options = move_options(turn)
        if len(options) > LISTED_MOVES:
            return f"{len(options)} moves, from {options[0]} to {' '.join(options[-2:])}"
        return " ".join(options)
    if tool == "last":
        return " ".join(map(turn.game.move_text, turn.told)) or "nothing that you may know"
    if tool == "check":
        return "legal" if turn.parse(argument) in turn.legal else "not legal"
    example = turn.game.move_text(turn.game.example_action)
    return f"that was no action. A move is made as in: Action: play {example}"
