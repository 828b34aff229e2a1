"""Rewards and trainers on tic-tac-toe, each given the same CPU-seconds of training.

Outplay's modes have their default settings, with no cooldown. A rerun skips the finished runs.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from itertools import count
from pathlib import Path

import numpy as np
import peft
import torch
from machine import describe_machine
from ppo_speed import peer_job, time_peer

from outplay.llm.config import DEFAULT_MODEL, ModelConfig
from outplay.llm.loading import find_model, load_model, pick_device, pick_dtype
from outplay.llm.model import LanguageModel
from outplay.llm.scoring import encode_choices, score_each
from outplay.solvers import metrics
from outplay.solvers.saved import find_teacher
from outplay.solvers.table import game_table
from outplay.storage.files import write_json
from outplay.storage.results import Row
from outplay.tasks.games import TicTacToe
from outplay.tasks.games.prompt import move_question
from outplay.training.ppo.config import PpoConfig
from outplay.training.ppo.lessons import Lessons
from outplay.training.ppo.policy import Policy
from outplay.training.ppo.trainer import Trainer

GAME = TicTacToe()
ENDLESS = 20_000  # steps, so that nothing that anneals has begun to
# GRPO is slow enough that a larger batch would leave it hardly an update.
GRPO_STATES = 2
GRPO_RATE = 3e-4  # between the rates of the two modes
ARMS = (
    ("all_moves", "dqn"),
    ("sampled", "dqn"),
    ("sampled", "exact"),
    ("sampled", "outcome"),
    ("grpo", "dqn"),
)
Stop = tuple[float, int, LanguageModel]  # seconds and states so far, and the model by then


def settings(mode: str, reward: str, seed: int) -> PpoConfig:
    dtype = str(pick_dtype("auto", pick_device("auto"))).removeprefix("torch.")
    return PpoConfig(
        model=ModelConfig(DEFAULT_MODEL, dtype),
        games=[GAME.name],
        mode="all_moves" if mode == "all_moves" else "sampled",
        reward="outcome" if reward == "outcome" else "teacher",
        steps=ENDLESS,
        seed=seed,
    )


def fresh_model(config: PpoConfig) -> LanguageModel:
    torch.manual_seed(config.seed)
    return load_model(find_model(config.model.name), config.model, config.lora)


def outplay_stops(config: PpoConfig, lessons: dict, marks: list[float]) -> Iterator[Stop]:
    policy = Policy(fresh_model(config), config)
    trainer, steps = Trainer(policy, [GAME], lessons, config), count(1)
    seconds, states = 0.0, 0
    for mark in marks:
        while seconds < mark:
            started = time.process_time()
            states += trainer.step(next(steps))["states"]
            seconds += time.process_time() - started
        yield seconds, states, policy.model


def grpo_stops(config: PpoConfig, lessons: dict, marks: list[float], runs: Path) -> Iterator[Stop]:
    rng, folder = np.random.default_rng(config.seed), runs.resolve() / f"adapters-{config.seed}"
    batches = [lessons[GAME].draw(GRPO_STATES, rng) for _ in range(int(10 * marks[-1]))]
    job = peer_job(config, batches) | {"marks": marks, "saves": str(folder), "seed": config.seed}
    job["learning_rate"] = GRPO_RATE
    seconds = np.cumsum(time_peer(sys.executable, "peer_grpo.py", job)["seconds"])
    model = fresh_model(config)
    for mark in marks:
        weights = peft.load_peft_weights(str(folder / str(mark)))
        peft.set_peft_model_state_dict(model.network, weights)
        steps = int(np.searchsorted(seconds, mark)) + 1
        yield float(seconds[steps - 1]), steps * GRPO_STATES, model


def held_out_rate(model: LanguageModel, positions: int) -> dict:
    table = game_table(GAME)
    views = metrics.held_out_views(table, "test", positions)
    turns = [table.turn(view) for view in views]
    odds = np.zeros(table.legal[views].shape)
    choices = encode_choices(model.chat, list(map(move_question, turns)))
    for row, scores in score_each(model, choices, temperature=1.0):
        odds[row, turns[row].legal] = scores.logprobs.exp().numpy()
    return next(metrics.optimal_move_rates(table, views, odds))[2]._asdict()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--dqn", required=True, help="a run folder of `outplay dqn`")
    parser.add_argument("--exact", required=True, help="one of `outplay dqn teacher=exact`")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--positions", type=int, default=96)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()

    def rows(mode: str, reward: str, seed: int, stops: Iterator[Stop], marks: list) -> list[dict]:
        keys = {"suite": "exact", "task": GAME.name, "agent": "prompt", "decoding": "legal"}
        found = []
        for mark, (seconds, states, model) in zip(marks, stops, strict=True):
            keys |= {"model": f"{mode}, {reward}", "variant": f"seed {seed}, {mark:g} seconds"}
            rate = held_out_rate(model, arguments.positions)
            found.append(Row(**keys, metric="optimal_move_rate", **rate))
            if states:
                speed = {"value": states / seconds, "n": states}
                found.append(Row(**keys, metric="states_per_second", **speed))
        return list(map(asdict, found))

    for seed in arguments.seeds:
        for mode, reward in (*[("untrained", "none")] * (seed == 0), *ARMS):
            name = f"{mode}-{reward}-{seed}-{arguments.seconds:g}-{arguments.positions}"
            saved = arguments.runs / name / "results.json"
            if saved.exists():
                continue
            config, marks = settings(mode, reward, seed), [arguments.seconds]
            teacher = {"dqn": arguments.dqn, "exact": arguments.exact}.get(reward)
            lessons = {GAME: Lessons(GAME, find_teacher(teacher, GAME), config)} if teacher else {}
            if mode == "untrained":
                marks, stops = [0], iter([(0.0, 0, fresh_model(config))])
            elif mode == "grpo":
                # Once, it gets ten times as long as the early mark of all_moves.
                marks += [arguments.seconds * 5] * (seed == 0)
                stops = grpo_stops(config, lessons, marks, arguments.runs)
            else:
                marks = [arguments.seconds * 0.45] * (mode == "all_moves") + marks
                stops = outplay_stops(config, lessons, marks)
            found = rows(mode, reward, seed, stops, marks)
            saved.parent.mkdir(parents=True, exist_ok=True)
            write_json(saved, found)
            print(json.dumps([[r["model"], r["variant"], r["value"]] for r in found]), flush=True)
    write_json(Path(__file__).with_name("machine.json"), describe_machine())


if __name__ == "__main__":
    main()
