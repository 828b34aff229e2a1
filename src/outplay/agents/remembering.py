"""Players whose memory lasts from match to match: in-context MCTS and Reflexion."""

from collections.abc import Sequence
from typing import NamedTuple

from outplay.agents.config import IcMctsConfig, ReflexionConfig
from outplay.agents.language import LanguagePlayer, Voice
from outplay.agents.reflection import Attempt, advice_text, reflect, remember
from outplay.llm.asker import Asker
from outplay.llm.types import Call
from outplay.tasks.games.game import Game, Turn
from outplay.tasks.games.match import Ending, Memory, Move
from outplay.tasks.games.prompt import briefing

PREDICT = "Predict the opponent's next move. Think briefly, then end with it, in angle brackets."
REWRITE = (
    "You keep short notes on this game and on how opponents play it. You have just predicted a "
    "move wrongly. Reply with only your new notes: keep what still holds, and add what you learned."
)
REFLECTIONS = 3
# A reflection reads the end of a long match, where it was decided.
REVIEWED_TURNS = 8


class Forecast(NamedTuple):
    situation: str
    action: int | None


class InContextMcts(LanguagePlayer):
    """Three prompts and a text memory stand in for a tree: select, simulate, back-propagate."""

    def __init__(self, voice: Voice, config: IcMctsConfig, memory: Memory) -> None:
        super().__init__(voice)
        self._config = config
        self.memory = tuple(notes[: config.memory_characters] for notes in memory[-1:])
        self._forecast: Forecast | None = None

    async def decide(self, turn: Turn, ask: Asker) -> Move:
        game = turn.game
        await self._back_propagate(game, turn.told, ask)
        action = await self.think(turn, ask.at("select"), self._notes)
        if action is not None and action in turn.legal:
            situation = f"{game.describe(turn.view)}\nYou play {game.move_text(action)}."
            reply = await ask.at("predict").write(briefing(game, PREDICT, self._notes + situation))
            self._forecast = Forecast(situation, game.parse_move(reply))
        return Move(action, notes={"memory": "".join(self.memory or ())})

    async def review(self, ending: Ending, seed: int) -> Sequence[Call]:
        ask = self.voice.asker(seed)
        if self._config.lasting:
            await self._back_propagate(ending.game, ending.told, ask)
        else:
            self.memory = ()
        self._forecast = None
        return ask.calls

    @property
    def _notes(self) -> str:
        return f"Your notes:\n{self.memory[0]}\n\n" if self.memory else ""

    async def _back_propagate(self, game: Game, told: tuple[int, ...], ask: Asker) -> None:
        """In a game where one player moves several times running, the last forecast counts."""
        forecast = self._forecast
        if forecast is None or not told:
            return
        self._forecast, played = None, game.move_text(told[0])
        expected = "nothing" if forecast.action is None else game.move_text(forecast.action)
        if game.parse_move(played) != game.parse_move(expected):
            lesson = (
                f"{forecast.situation}\nYou predicted {expected}. The opponent played {played}."
            )
            messages = briefing(game, REWRITE, self._notes + lesson)
            notes = (await ask.at("rewrite").generate_reply(messages)).text
            if notes.strip():
                self.memory = (notes.strip()[: self._config.memory_characters],)


class Reflexion(LanguagePlayer):
    """Thinks at each move, and writes itself advice after each match that it did not win."""

    def __init__(self, voice: Voice, config: ReflexionConfig, memory: Memory) -> None:
        super().__init__(voice)
        self._size = config.memory or REFLECTIONS
        self.memory = memory[-self._size :]
        self._story: list[str] = []

    async def decide(self, turn: Turn, ask: Asker) -> Move:
        game, advice = turn.game, self.memory or ()
        action = await self.think(turn, ask, advice_text(advice))
        played = "no move" if action is None else game.move_text(action)
        self._story.append(f"{_told(game, turn.told)}{game.describe(turn.view)}\nYou: {played}")
        return Move(action, notes={"memory": "\n".join(advice)})

    async def review(self, ending: Ending, seed: int) -> Sequence[Call]:
        ask, story, advice = self.voice.asker(seed), self._story, self.memory or ()
        self._story = []
        if story and ending.payoff <= ending.opponents_payoff:
            transcript = "\n\n".join([*story[-REVIEWED_TURNS:], _told(ending.game, ending.told)])
            feedback = f"You scored {ending.payoff:g}, the opponent {ending.opponents_payoff:g}."
            feedback += " Your last move was not legal, so you forfeited." * ending.forfeited
            attempt = Attempt(None, transcript.strip(), feedback, success=False)
            note = await reflect(ask.at("reflect"), ending.game.rules, attempt, advice)
            self.memory = remember(advice, note, self._size)
        return ask.calls


def _told(game: Game, actions: tuple[int, ...]) -> str:
    return f"Opponent: {' '.join(map(game.move_text, actions))}\n" if actions else ""
