"""The training of one network, which is the same in this process and in a worker process."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import save

from outplay.errors import Stopped, require
from outplay.solvers.table import game_table
from outplay.tasks.games.game import Game
from outplay.training.dqn.config import LearnerConfig
from outplay.training.dqn.learner import Learner
from outplay.training.dqn.snapshot import restore_snapshot, save_snapshot, saved_progress

LOGGED_POINTS = 20


@dataclass(frozen=True, eq=False)
class DqnJob:
    game: Game
    role: str  # dqn, or rival for the network from a second seed
    config: LearnerConfig
    seed: int
    snapshot_path: Path

    @property
    def title(self) -> str:
        return f"{self.role} {self.game.label}"

    @property
    def steps(self) -> int:
        return self.config.steps_for(self.game)

    def is_logged(self, step: int) -> bool:
        return step % max(1, self.steps // LOGGED_POINTS) == 0


class TrainedNetwork(NamedTuple):
    weights: bytes  # in the safetensors format
    seconds: float


# Takes the job, the step and its TD loss. Returns whether to save and stop.
StepCallback = Callable[[DqnJob, int, float], bool]


def train_network(job: DqnJob, on_step: StepCallback) -> TrainedNetwork:
    """Train from the job's snapshot, if it has one. `on_step` runs before a step is saved."""
    table = game_table(job.game)
    started = time.perf_counter() - saved_progress(job.snapshot_path)["seconds"]
    with _use_one_thread():
        learner = Learner(table, job.config, job.seed)
        if job.snapshot_path.exists():
            restore_snapshot(job.snapshot_path, learner)
        for step, td_loss in enumerate(learner.train(job.steps), learner.step + 1):
            require(
                np.isfinite(td_loss),
                f"the DQN for {job.game.label} diverged; lower its learning_rate",
            )
            should_stop = on_step(job, step, td_loss)
            if should_stop or step % job.config.save_every == 0 or step == job.steps:
                save_snapshot(job.snapshot_path, learner, time.perf_counter() - started)
            if should_stop:
                raise Stopped(f"at step {step} of {job.title}")
    return TrainedNetwork(save(learner.teacher.state_dict()), time.perf_counter() - started)


@contextmanager
def _use_one_thread() -> Iterator[None]:
    """The thread count changes the order of floating-point sums, and so the weights."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
