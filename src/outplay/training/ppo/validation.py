"""The policy's exact move distribution on states that it was not trained on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import rel_entr

from outplay import ranks
from outplay.llm.model import LanguageModel
from outplay.llm.sampling import generate
from outplay.llm.scoring import encode_choices
from outplay.llm.types import Conversation, Question, Sampling
from outplay.seeds import derive_seed
from outplay.solvers import metrics, values
from outplay.solvers.exact import solve
from outplay.solvers.table import Floats, GameTable, Ints, game_table
from outplay.storage.results import Estimate
from outplay.tasks.games import row_keys
from outplay.tasks.games.game import Game, Turn
from outplay.tasks.games.prompt import move_prompt, move_question
from outplay.training.parallel import spread_scores

# A game this small is scored whole, which gives its exploitability.
SMALL_GAME = 100
# Stricter than the free text of `outplay eval`, which takes a move from any reply that holds one.
EXACT = "exact reply"
# Chains of thought for each state of a game that is scored whole. A held-out state gets one.
SMALL_GAME_SAMPLES = 20
# A prompt that asks for a chain of thought, and what parses a completion into a legal action.
ThoughtPrompt = tuple[Conversation, Callable[[str], int | None]]


@dataclass(frozen=True)
class Answers:
    """Both are [views, actions]."""

    legal: Floats  # the distribution among legal moves
    free: Floats  # the probability of writing just that move, unaided, and stopping


def answer_odds(
    model: LanguageModel,
    questions: Sequence[Question],
    columns: Sequence[Sequence[int]],
    width: int,
    temperature: float,
) -> Answers:
    """`columns` says where each question's options go in its row."""
    legal, free = np.zeros((2, len(questions), width))
    choices = encode_choices(model.chat, questions)
    choices = [replace(choice, followed=range(len(choice.options))) for choice in choices]
    for row, scores in enumerate(spread_scores(model, choices, temperature)):
        legal[row, columns[row]] = scores.logprobs.exp().numpy()
        free[row, columns[row]] = (scores.logprobs + scores.log_allowed).exp().numpy()
    return Answers(legal, free)


def sample_answers(
    model: LanguageModel,
    prompts: Sequence[ThoughtPrompt],
    direct: Answers,
    sampling: Sampling,
    sample_count: int,
) -> Answers:
    """Estimate the action distribution after a chain of thought, from sampled completions.

    In `legal`, a completion that names no legal action is replaced by the distribution in `direct`.
    """
    requests = [
        (tokens, replace(sampling, seed=derive_seed(sampling.seed, row, sample)))
        for row, tokens in enumerate(model.chat.prompts([messages for messages, _ in prompts]))
        for sample in range(sample_count)
    ]
    free = np.zeros_like(direct.free)
    for index, completion in enumerate(ranks.spread(requests, lambda own: generate(model, own))):
        row = index // sample_count
        if completion.finished and (action := prompts[row][1](completion.text)) is not None:
            free[row, action] += 1
    free /= sample_count
    invalid_rates = (1 - free.sum(1, keepdims=True)).clip(min=0)
    return Answers(free + invalid_rates * direct.legal, free)


def _parse_legal_action(turn: Turn, text: str) -> int | None:
    action = turn.game.parse_move(text)
    return action if action in turn.legal else None


class Probe:
    """A fixed set of one game's states. `games` are all those of the run."""

    suite = "exact"

    def __init__(self, game: Game, split: str, limit: int, games: Sequence[Game] = ()) -> None:
        self.label, self._games = game.label, [*games, game]
        self.table: GameTable = game_table(game)
        self.whole = game.hides_information and len(self.table.views) <= SMALL_GAME
        self.views: Ints = np.arange(len(self.table.views))
        if not self.whole:
            self.views = metrics.held_out_views(self.table, split, limit)

    def __len__(self) -> int:
        return len(self.views)

    def ask(self, model: LanguageModel, temperature: float) -> Answers:
        turns = [self.table.turn(view) for view in self.views]
        questions, columns = list(map(move_question, turns)), [turn.legal for turn in turns]
        return answer_odds(model, questions, columns, self.table.legal.shape[1], temperature)

    def list_thought_prompts(self) -> list[ThoughtPrompt]:
        turns = map(self.table.turn, self.views)
        return [(move_prompt(turn, True), partial(_parse_legal_action, turn)) for turn in turns]

    def row_keys(self, *variants: str | None) -> dict[str, Any]:
        return row_keys(self.table.game, self._games, *variants)

    def figures(self, answers: Answers) -> Iterator[tuple[str, metrics.Figure]]:
        """Each with its decoding."""
        table, views, legal_rates = self.table, self.views, answers.free.sum(1)
        if self.whole:
            gain = values.exploitability(table, answers.legal)
            yield "legal", ("exploitability", None, Estimate(gain, n=len(views)))
            yield "free", ("legal_rate", EXACT, Estimate(float(legal_rates.mean()), n=len(views)))
            return
        if table.game.hides_information:
            worth = solve(table).action_values[views]
            best = np.where(table.legal[views], worth, -np.inf).max(1)
            regrets = best - (answers.legal * worth).sum(1)
            yield (
                "legal",
                (
                    "regret",
                    None,
                    metrics.held_out_mean(table, views, regrets, float(np.ptp(table.payoffs))),
                ),
            )
        else:
            for figure in metrics.optimal_move_rates(table, views, answers.legal):
                yield "legal", figure
            metric, _, estimate = next(metrics.optimal_move_rates(table, views, answers.free))
            yield "free", (metric, EXACT, estimate)
        yield "free", ("legal_rate", EXACT, metrics.held_out_mean(table, views, legal_rates))


def mean_kl(answers: Answers, reference: Answers) -> float:
    return float(rel_entr(answers.legal, reference.legal.clip(min=1e-30)).sum(1).mean())
