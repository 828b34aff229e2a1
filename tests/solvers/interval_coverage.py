"""Seeded simulations of the intervals' coverage. As a script, prints docs/evaluation.md's table.

A case is a finite population of matches, so its true value is known. A trial draws deals from it
with replacement, and passes them to the code that `outplay eval` and `outplay report` run.
"""

import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from outplay.episodes.cost import episode_cost
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.match_figures import Scores, mean_figures
from outplay.evaluation.match_records import Result, summarise
from outplay.evaluation.series import Played
from outplay.evaluation.stage import evaluate
from outplay.seeds import derive_seed
from outplay.solvers.intervals import (
    estimate_paired_difference,
    estimate_stratified_mean,
    excludes_zero,
)
from outplay.storage.config import WandbConfig
from outplay.storage.files import read_lines
from outplay.tasks.games import ALL_GAMES, GAMES
from outplay.tasks.games.game import Game

TEMPLATE = Result((0, 0), (False, False), (episode_cost(()),) * 2, ((), ()), 0, 0, 0, 0, 0, None)


class Population(NamedTuple):
    game: Game
    results: list[Result]  # the agent has seat `index % 2`


class Coverage(NamedTuple):
    rate: float
    mean_width: float
    power: float  # the fraction of intervals that exclude 0


def build_population(first_seat, second_seat=None):
    """Return Nim matches. Each seat is (wins, losses) in 100, and the rest are draws."""
    seats = [
        [1] * wins + [-1] * losses + [0] * (100 - wins - losses)
        for wins, losses in (first_seat, second_seat or first_seat)
    ]
    return build_from_payoffs(np.transpose(seats).ravel())


def build_from_payoffs(payoffs):
    results = [TEMPLATE._replace(payoffs=(p, -p), seat=i % 2) for i, p in enumerate(payoffs)]
    return Population(ALL_GAMES["nim"](), results)


def build_paired_populations(both_win, first_wins, second_wins):
    """Return two runs over the same 100 matches per seat. Both lose the remaining matches."""
    outcomes = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    counts = [both_win, first_wins, second_wins, 100 - both_win - first_wins - second_wins]
    return list(map(build_from_payoffs, np.repeat(outcomes, 2 * np.array(counts), axis=0).T))


@cache
def play_population(name, agent, size):
    """Return real matches of `agent` against the random player."""
    with tempfile.TemporaryDirectory() as directory:
        settings = {"agent": agent, "games": [name], "matches": size}
        evaluate(EvalConfig(run_dir=directory, wandb=WandbConfig("disabled"), **settings))
        (path,) = Path(directory).glob("transcripts/*.jsonl")
        records = sorted(read_lines(path), key=lambda record: record["episode"])
    return Population(ALL_GAMES[name](), list(map(summarise, records)))


def select_matches(population, indices):
    clusters = np.arange(len(indices)) // (2 if population.game.has_chance else 1)
    played = Played([population.results[index] for index in indices], clusters.tolist(), [])
    return Scores(population.game, played)


def sample_indices(population, match_count, rng):
    """A deal is drawn with both of its matches. Without chance, each match is drawn alone."""
    shape = (match_count // 2, 1 if population.game.has_chance else 2)
    return (2 * rng.integers(len(population.results) // 2, size=shape) + [0, 1]).ravel()


def estimate_nra(scores):
    return estimate_stratified_mean([scores[0].build_nra_sample()])


def estimate_return(scores):
    return estimate_stratified_mean([scores[0].build_return_sample()])


def estimate_mean_nra(scores):
    return next(estimate for metric, estimate in mean_figures(scores) if metric == "nra")


def estimate_difference(scores):
    own, reference = scores
    bounds = own.game.payoff_range
    return estimate_paired_difference(own.payoffs, reference.payoffs, own.clusters, *bounds)


def simulate_coverage(estimator, populations, match_count, trial_count):
    rng = np.random.default_rng(derive_seed("second", match_count))
    truth = estimator([select_matches(p, range(len(p.results))) for p in populations]).value
    trials = []
    for _ in range(trial_count):
        indices = [sample_indices(population, match_count, rng) for population in populations]
        if estimator is estimate_difference:
            indices[1] = indices[0]
        estimate = estimator(list(map(select_matches, populations, indices)))
        is_covered = estimate.low <= truth <= estimate.high
        trials.append((is_covered, estimate.high - estimate.low, excludes_zero(estimate)))
    return Coverage(*np.mean(trials, axis=0))


def list_cases(size):
    """Yield each case's name, estimator and populations. `size` is the real matches per game."""

    def play(name, agent="random"):
        return play_population(name, agent, size)

    for name, seats in {
        "50% wins": [(50, 50)],
        "70% wins": [(70, 30)],
        "90% wins": [(90, 10)],
        "97% wins": [(97, 3)],
        "30% wins, 50% draws": [(30, 20)],
        "80% wins, 15% draws": [(80, 5)],
        "85% wins from one seat, 25% from the other": [(85, 15), (25, 75)],
    }.items():
        yield f"One game: {name}", estimate_nra, [build_population(*seats)]
    for name in ("liars_dice", "pig"):
        for agent in ("random", "optimal"):
            yield f"One game: `{name}`, `{agent}`", estimate_nra, [play(name, agent)]
    for agent in ("random", "optimal"):
        yield f"One game: Kuhn chips, `{agent}`", estimate_return, [play("kuhn_poker", agent)]
    for name in ("blind_auction", "negotiation", "prisoners_dilemma"):
        yield f"One game: `{name}`, `random`", estimate_nra, [play(name)]
    yield "Mean: ten games, `random`", estimate_mean_nra, list(map(play, ALL_GAMES))
    for agent in ("random", "optimal"):
        yield f"Mean: five games, `{agent}`", estimate_mean_nra, [play(g, agent) for g in GAMES]
    yield "Mean: Nim and Pig, `random`", estimate_mean_nra, [play("nim"), play("pig")]
    for name in ("tic_tac_toe", "kuhn_poker", "liars_dice", "pig"):
        populations = [play(name, "optimal"), play(name)]
        yield f"Paired: `{name}`, `optimal` vs `random`", estimate_difference, populations
    for name, counts in {
        "equal runs, 50% of outcomes differ": (25, 25, 25),
        "70% vs 50% wins, 30% differ": (45, 25, 5),
        "54% vs 50% wins, 6% differ": (49, 5, 1),
    }.items():
        yield f"Paired: {name}", estimate_difference, build_paired_populations(*counts)


if __name__ == "__main__":
    trial_count = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    for name, estimator, populations in list_cases(size=2000):
        cells = (simulate_coverage(estimator, populations, n, trial_count) for n in (20, 200))
        columns = " | ".join(f"{cell.rate:.1%} | {cell.mean_width:.2f}" for cell in cells)
        print(f"| {name} | {columns} |", flush=True)
