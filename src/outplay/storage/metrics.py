"""The catalog of metrics: each one's label, direction and definition."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal


class Direction(IntEnum):
    """The sign of an improvement: `direction * (after - before)` is positive for one."""

    LOWER = -1
    NEUTRAL = 0
    HIGHER = 1


@dataclass(frozen=True)
class Metric:
    label: str
    direction: Direction
    description: str
    # A task is ranked by a score. A fallback ranks only a task that has no score.
    role: Literal["score", "fallback", "diagnostic"] = "diagnostic"
    is_difference: bool = False  # 0 means that the two sides are level


LOWER, NEUTRAL, HIGHER = Direction

# Scores and fallbacks are in order of precedence.
METRICS = {
    "rating": Metric(
        "rating", HIGHER, "Bradley-Terry rating on the Elo scale, within one round robin.", "score"
    ),
    "score": Metric(
        "NRA without poker",
        HIGHER,
        "The mean NRA over the games other than poker, where always betting wins more from a "
        "weak opponent than equilibrium play does.",
        "score",
        is_difference=True,
    ),
    "nra": Metric(
        "NRA",
        HIGHER,
        "Normalized relative advantage, from -1 to 1: wins minus losses, over matches. In a game "
        "that is not zero-sum, the agent's payoff minus the opponent's, over their sum. The mean "
        "over games counts Kuhn poker as chips a hand, over 2.",
        "score",
        is_difference=True,
    ),
    "success_rate": Metric("success rate", HIGHER, "The fraction of problems solved.", "score"),
    "f1": Metric("F1", HIGHER, "Word overlap of the answer with a gold answer.", "score"),
    "exact_match": Metric(
        "exact match", HIGHER, "The fraction of answers equal to a gold answer.", "score"
    ),
    "median_reward": Metric(
        "median reward",
        HIGHER,
        "The median over replicates of the mean reward: 0 is the worst arm's, 1 the best arm's.",
        "score",
    ),
    "optimal_move_rate": Metric(
        "optimal move rate", HIGHER, "The probability of an optimal move, over states.", "score"
    ),
    "exploitability": Metric(
        "exploitability", LOWER, "What a best response gains; 0 at equilibrium.", "score"
    ),
    "teacher_agreement": Metric(
        "teacher agreement", HIGHER, "How often the policy pulls the teacher's arm.", "score"
    ),
    "mean_return": Metric("mean return", HIGHER, "The agent's mean payoff in a match.", "score"),
    "regret": Metric(
        "regret",
        LOWER,
        "Expected payoff lost against the best action: per move in a game, in total in a bandit.",
        "fallback",
    ),
    "legal_rate": Metric(
        "legal rate", HIGHER, "The fraction of replies that name a legal move.", "fallback"
    ),
    # Matches
    "completion_rate": Metric(
        "completion rate", HIGHER, "The fraction of matches that neither player forfeited."
    ),
    "forfeit_rate": Metric(
        "forfeit rate", LOWER, "The fraction of matches that the agent forfeited."
    ),
    "opponent_forfeit_rate": Metric(
        "opponent forfeit rate", NEUTRAL, "The fraction of matches that the opponent forfeited."
    ),
    "blunder_rate": Metric(
        "blunder rate", LOWER, "The fraction of the agent's moves with a regret of 0.1 or more."
    ),
    "distinct_matches": Metric(
        "distinct matches", NEUTRAL, "The number of matches that differ in deal or moves."
    ),
    "agreement_rate": Metric(
        "agreement rate", HIGHER, "The fraction of negotiations that ended in an agreement."
    ),
    # Bandits
    "suff_fail_freq": Metric(
        "SuffFailFreq",
        LOWER,
        "The fraction of replicates that never pull the best arm in the second half.",
    ),
    "k_min_frac": Metric(
        "K·MinFrac",
        LOWER,
        "The least pulled arm's fraction of the pulls, times the arm count; 1 is uniform play.",
    ),
    "greedy_frac": Metric(
        "GreedyFrac", NEUTRAL, "The fraction of pulls of the arm with the best mean so far."
    ),
    "probe_greedy_frac": Metric(
        "probe greedy frac", NEUTRAL, "The fraction of probes answered with the greedy arm."
    ),
    "probe_least_frac": Metric(
        "probe least frac", NEUTRAL, "The fraction of probes answered with the least pulled arm."
    ),
    "unparsable_rate": Metric(
        "unparsable rate", LOWER, "The fraction of replies that name no arm."
    ),
    "index_shortfall": Metric(
        "index shortfall", LOWER, "The teacher's best index minus that of the arm pulled."
    ),
    # Problems and questions
    "judged_accuracy": Metric(
        "judged accuracy", HIGHER, "The fraction of answers that the judge model accepts."
    ),
    "well_formed_rate": Metric(
        "well formed rate", HIGHER, "The fraction of search steps with a usable sample."
    ),
    "citation_validity": Metric(
        "citation validity", HIGHER, "The fraction of citations of a result that was retrieved."
    ),
    "citation_support": Metric(
        "citation support", HIGHER, "The fraction of the answer's words found in cited results."
    ),
    "constrained_rate": Metric(
        "constrained rate", LOWER, "The fraction of actions that constrained decoding replaced."
    ),
    "false_accept_rate": Metric(
        "false accept rate", LOWER, "How often the evaluator accepted an incorrect answer."
    ),
    "own_tests_rate": Metric(
        "own tests rate", HIGHER, "The fraction of problems with a usable model-written test."
    ),
    # Model calls and costs
    "truncation_rate": Metric(
        "truncation rate", LOWER, "The fraction of completions that reached the token limit."
    ),
    "refusal_rate": Metric(
        "refusal rate", LOWER, "The fraction of episodes that a server refused; they have no score."
    ),
    "searches_per_problem": Metric("searches per problem", NEUTRAL, "Search queries a question."),
    **{
        f"{cost}_per_{unit}": Metric(
            f"{cost.replace('_', ' ')} per {unit}", LOWER, f"{description} a {unit}."
        )
        for cost, description in (
            ("calls", "Model calls"),
            ("tokens", "Prompt and completion tokens"),
            ("reply_tokens", "Completion tokens"),
        )
        for unit in ("move", "problem")
    },
    "states_per_second": Metric("states per second", HIGHER, "Training throughput."),
    "seconds": Metric("seconds", LOWER, "Training time."),
    # Paired differences from a baseline, which the row's variant names
    **{
        f"{name}_gain": Metric(
            f"{label} gain",
            HIGHER,
            f"The agent's {label} minus a baseline's, paired by episode.",
            is_difference=True,
        )
        for name, label in (
            ("success", "success"),
            ("reward", "reward"),
            ("f1", "F1"),
            ("exact_match", "exact match"),
            ("judged_accuracy", "judged accuracy"),
        )
    },
    "f1_gain_from_format": Metric(
        "F1 gain from format",
        NEUTRAL,
        "The part of the F1 gain from questions in which either side had a malformed step.",
        is_difference=True,
    ),
    # Training logs
    "kl": Metric("KL from the start", NEUTRAL, "KL divergence from the initial policy."),
    "td_loss": Metric("TD loss", LOWER, "The DQN's temporal-difference loss."),
}


def get_metric(name: str) -> Metric:
    """Return the declaration of `name`. An undeclared metric is a diagnostic with no direction."""
    return METRICS.get(name) or Metric(name.replace("_", " "), NEUTRAL, "")
