"""Replies that the model writes freely, and their scores: from a teacher, or from whole games."""

import asyncio
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from outplay import ranks
from outplay.agents.language import Voice, Writer
from outplay.event_loop import run_coroutine
from outplay.llm.completions import LENGTH, STOP, normalize_completion
from outplay.llm.engine import LocalEngine
from outplay.llm.model import LanguageModel
from outplay.llm.sampling import generate
from outplay.llm.types import Completion, Sampling
from outplay.seeds import derive_seed
from outplay.tasks.bandits.instance import History
from outplay.tasks.games.game import Game, Turn
from outplay.tasks.games.match import Match, Move, play_match
from outplay.training.ppo.config import PpoConfig
from outplay.training.ppo.lessons import MAX_REWARD, AnyLesson

PULL = 2.0
FALLBACK = "fallback"  # the note on a move that replaced an invalid completion


class ScoredReply(NamedTuple):
    turn: Turn | History
    completion: Completion
    score: float
    legal: bool
    bonus: float = 0.0  # shapes the policy, and is left out of the logged reward


def score_reply(
    turn: Turn | History, completion: Completion, value: float | None, worst: float, penalty: float
) -> ScoredReply:
    """`value` is None for an invalid reply, which so scores below every legal one."""
    if value is None:
        return ScoredReply(turn, completion, worst - penalty, legal=False)
    shortfall = 0 if completion.finished else penalty / 2
    return ScoredReply(turn, completion, value - shortfall, legal=True)


def teacher_scored(
    model: LanguageModel,
    lessons: Sequence[AnyLesson],
    config: PpoConfig,
    seed: int,
    progress: float,
) -> list[ScoredReply]:
    sampled, size = config.sampled, config.sampled.samples_per_state
    prompts = model.chat.prompts([one.prompt(bool(sampled.chain_of_thought)) for one in lessons])
    requests = [
        (
            prompt,
            Sampling(config.temperature, sampled.reply_tokens, derive_seed(seed, state, sample)),
        )
        for state, prompt in enumerate(prompts)
        for sample in range(size)
    ]
    completions = ranks.spread(requests, lambda own: generate(model, own))
    return [
        reply
        for state, lesson in enumerate(lessons)
        for reply in judge_by_teacher(
            lesson, completions[state * size : (state + 1) * size], config, progress
        )
    ]


def _get_answer_text(completion: Completion, config: PpoConfig) -> str:
    """Exclude reasoning, and the whole of a truncated chain of thought."""
    reply = normalize_completion(completion.text, STOP if completion.finished else LENGTH)
    return reply.final_text if config.sampled.chain_of_thought else reply.text


def judge_by_teacher(
    lesson: AnyLesson, completions: Sequence[Completion], config: PpoConfig, progress: float
) -> list[ScoredReply]:
    """Scores all the replies to one state.

    How often the model plays a move is counted in these replies. Its token probabilities would not
    do: a model learns to earn a bonus for surprise with odd spellings and junk.
    """
    moves = [lesson.read(_get_answer_text(completion, config)) for completion in completions]
    counts = np.array([moves.count(move) for move in range(len(lesson.rewards))])
    if lesson.mixed and config.teacher_weight:
        # Rewards alone lead to a pure strategy. This is the gradient of the squared distance to
        # the teacher's mixture; leaving the reply itself out of the count makes it unbiased.
        shares = (counts - 1).clip(min=0) / max(int(counts.sum()) - 1, 1)
        bonuses = PULL * config.teacher_weight * (lesson.policy - shares)
        worst = -MAX_REWARD - PULL * config.teacher_weight
    else:
        rarity = np.log(len(completions) / counts.clip(min=1))
        bonuses, worst = config.sampled.entropy_weight * (1 - progress) * rarity, -MAX_REWARD
    replies = []
    for completion, move in zip(completions, moves, strict=True):
        value = bonus = None
        if move is not None:
            value, bonus = float(lesson.rewards[move]), float(bonuses[move])
        reply = score_reply(lesson.turn, completion, value, worst, config.sampled.invalid_penalty)
        replies.append(reply._replace(bonus=bonus or 0.0))
    return replies


class Persevering(Writer):
    """Plays at random after an invalid reply: a forfeit would reward the other seat for nothing."""

    async def move(self, turn: Turn, seed: int) -> Move:
        move = await super().move(turn, seed)
        if move.action in turn.legal:
            return move
        action = random.Random(derive_seed(seed, "instead")).choice(turn.legal)
        return Move(action, move.calls, {FALLBACK: True})


def outcome_scored(
    model: LanguageModel, games: Sequence[Game], config: PpoConfig, seed: int
) -> list[ScoredReply]:
    """The model plays itself, and each reply gets its seat's final payoff."""
    sampled = config.sampled
    voice = Voice(LocalEngine(model), config.temperature, sampled.reply_tokens, legal_only=False)
    player = Persevering(voice, bool(sampled.chain_of_thought))

    async def play_all(numbers: list[int]) -> list[Match]:
        return await asyncio.gather(
            *(
                play_match(
                    games[i], (player, player), derive_seed(seed, "deal", i), derive_seed(seed, i)
                )
                for i in numbers
            )
        )

    replies = []
    matches = ranks.spread(range(len(games)), lambda own: run_coroutine(play_all(own)))
    for game, match in zip(games, matches, strict=True):
        for step in match.steps:
            completion = step.move.completion
            assert completion is not None
            # Held-out states are played through, but never trained on.
            if game.split(step.turn.view) == "train":
                legal = FALLBACK not in step.move.notes
                value = match.returns[step.seat] if legal else None
                worst, penalty = game.spiel.min_utility(), sampled.invalid_penalty
                replies.append(score_reply(step.turn, completion, value, worst, penalty))
    return replies
