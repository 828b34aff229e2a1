"""Which task each step trains on, and the teacher's states for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from datasets import concatenate_datasets, load_from_disk
from numpy.typing import NDArray

from outplay.errors import reading
from outplay.llm.types import Conversation, Question
from outplay.solvers import saved
from outplay.solvers.table import Floats
from outplay.tasks.games.game import Game, Turn
from outplay.tasks.games.prompt import move_prompt, move_question
from outplay.training.ppo.bandit_lessons import BanditLesson, BanditLessons, Bandits
from outplay.training.ppo.config import DEFAULT_FOCUS, FOCUS, PpoConfig

MAX_REWARD = 1.0


@dataclass(frozen=True)
class Lesson:
    turn: Turn
    rewards: Floats  # one for each legal move
    policy: Floats
    row: int = 0  # among its game's lessons

    @property
    def mixed(self) -> bool:
        """Whether the model must be held to `policy`, as the best reward is not the best play."""
        return self.turn.game.hides_information

    def question(self) -> Question:
        return move_question(self.turn)

    def prompt(self, chain_of_thought: bool) -> Conversation:
        return move_prompt(self.turn, chain_of_thought)

    def read(self, reply: str) -> int | None:
        """Which of the legal moves a reply names."""
        action = self.turn.game.parse_move(reply)
        return self.turn.legal.index(action) if action in self.turn.legal else None


def sample_systematically(
    probabilities: Floats, count: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Return `count` indices, in which index i is expected `count * probabilities[i]` times.

    An index repeats only if that expectation exceeds 1. Plain sampling without replacement would
    flatten the probabilities.
    """
    order = rng.permutation(len(probabilities))
    cumulative = probabilities[order].cumsum()
    points = (rng.random() + np.arange(count)) * (cumulative[-1] / count)
    return order[np.searchsorted(cumulative[:-1], points, side="right")]


class Lessons:
    """The states of one teacher. With `hold_out`, only the training split is ever read here."""

    def __init__(self, game: Game, teacher_folder: Path, config: PpoConfig) -> None:
        self.game = game
        with reading(f"the teacher's states in {teacher_folder}"):
            folder = teacher_folder / saved.STATES
            self._states = (
                load_from_disk(str(folder / "train"))
                if config.hold_out
                else concatenate_datasets(list(load_from_disk(str(folder)).values()))
            )
            columns = self._states.select_columns(["actions", "rewards", "visits"]).to_dict()
        stakes = np.array([max(rewards) - min(rewards) for rewards in columns["rewards"]])
        focus = config.focus.get(game.key, FOCUS.get(game.key, DEFAULT_FOCUS))
        weights = np.array(columns["visits"]) ** focus
        # A Pig decision is worth a twentieth of a tic-tac-toe one; this puts games on one scale.
        self._scale = float(np.average(stakes, weights=weights)) or 1.0
        if not game.hides_information:
            weights *= np.clip(stakes / self._scale, config.tied_weight, 1)
        rated = zip(columns["actions"], columns["rewards"], strict=True)
        best = np.array([actions[np.argmax(rewards)] for actions, rewards in rated])
        weights /= np.bincount(best, weights)[best] ** config.balance.get(game.key, 0.0)
        self.odds: Floats = weights / weights.sum()

    def draw(self, count: int, rng: np.random.Generator) -> list[Lesson]:
        rows = sample_systematically(self.odds, count, rng)
        return list(map(self.lesson, rows.tolist()))

    def lesson(self, row: int) -> Lesson:
        state = self._states[row]
        # Centred within the state, so a reward says how good the move is and not the position.
        rewards = (np.array(state["rewards"]) - np.mean(state["rewards"])) / self._scale
        turn = Turn(self.game, tuple(state["view"]), tuple(state["actions"]))
        return Lesson(turn, rewards.clip(-MAX_REWARD, MAX_REWARD), np.array(state["policy"]), row)


Task = Game | Bandits
AnyLesson = Lesson | BanditLesson
Curriculum = Mapping[Task, Lessons | BanditLessons]


def get_task_key(task: Task) -> str:
    """Return the key of `task` in per-game settings such as `mix`."""
    return task.key if isinstance(task, Game) else task.name


def game_schedule(games: Sequence[Task], mix: dict[str, float], length: int) -> list[Task]:
    """Each game in its share, as evenly spread as can be. Pig's targets split Pig's share."""
    names = list(map(get_task_key, games))
    shares = np.array([mix.get(name, 1.0) / names.count(name) for name in names])
    owed, schedule = np.zeros(len(games)), []
    for _ in range(length):
        owed += shares
        schedule.append(games[int(owed.argmax())])
        owed[owed.argmax()] -= shares.sum()
    return schedule
