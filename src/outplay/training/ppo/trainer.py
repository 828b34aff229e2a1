"""One PPO step: collect fresh examples, then update on them."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import torch

from outplay import ranks
from outplay.errors import require
from outplay.seeds import derive_seed
from outplay.training.parallel import sum_and_clip
from outplay.training.ppo.all_moves import AllMoves
from outplay.training.ppo.config import PpoConfig
from outplay.training.ppo.lessons import Curriculum, Task, game_schedule
from outplay.training.ppo.losses import Statistics
from outplay.training.ppo.method import Method
from outplay.training.ppo.policy import Policy
from outplay.training.ppo.sampled import Sampled

SAMPLES = 8


class Trainer:
    """A step's randomness comes from the seed and its number alone, so a resume repeats it."""

    def __init__(
        self, policy: Policy, games: Sequence[Task], lessons: Curriculum, config: PpoConfig
    ) -> None:
        self.policy, self.config = policy, config
        mode = AllMoves if config.mode == "all_moves" else Sampled
        self.method: Method = mode(policy, lessons, config)
        self._latest: list[object] = []
        self._prefetch: Iterator[None] = iter(())
        self._schedule = game_schedule(games, config.mix, config.steps * config.games_per_step)

    def batch(self, step: int) -> Counter[Task]:
        """How many states of each game a step takes. Steps count from 1."""
        width = self.config.games_per_step
        games = self._schedule[(step - 1) * width : step * width]
        return Counter(games[index % width] for index in range(self.config.batch_size))

    def step(self, step: int) -> Statistics:
        config, model = self.config, self.policy.model
        started, tokens_before = time.perf_counter(), model.tokens_computed
        progress = (step - 1) / config.steps
        cooled = max(1 - (1 - progress) / config.cooldown, 0) ** config.cooldown_power
        rate = min(step / max(config.warmup_steps, 1), 1 - cooled)
        for group in self.policy.optimizer.param_groups:
            group["lr"] = rate * group["peak"]

        rollout = self.method.collect(
            list(self.batch(step).items()), derive_seed(config.seed, step), progress
        )
        self._latest = rollout.examples
        if step < config.steps:
            self._prefetch = self.method.prefetch(
                list(self.batch(step + 1).items()), derive_seed(config.seed, step + 1)
            )
        rng = np.random.default_rng(derive_seed(config.seed, step, "minibatches"))
        updates = [
            self.update(minibatch, progress)
            for _ in range(config.epochs)
            for minibatch in self._split_into_minibatches(rollout.examples, rng)
        ]

        statistics = {
            key: float(np.mean([update[key] for update in updates])) for key in updates[0]
        }
        # Before any update the ratio should be 1. The largest gap shows what a mean would hide.
        statistics["max_log_ratio"] = updates[0]["max_log_ratio"]
        seconds = time.perf_counter() - started
        tokens = sum(ranks.gather(model.tokens_computed - tokens_before))
        return (
            statistics
            | self.method.summarise(rollout.examples)
            | {
                "learning_rate": rate * config.peak_learning_rate,
                "states": rollout.states,
                "seconds": seconds,
                "states_per_second": rollout.states / seconds,
                "tokens_per_second": tokens / seconds,
            }
        )

    def _split_into_minibatches(
        self, examples: list[object], rng: np.random.Generator
    ) -> list[list[object]]:
        if self.config.minibatches == 1:
            return [examples]
        parts = np.array_split(rng.permutation(len(examples)), self.config.minibatches)
        return [[examples[index] for index in indices] for indices in parts if len(indices)]

    def update(self, minibatch: list[object], progress: float) -> Statistics:
        policy, on_device = self.policy, []
        policy.optimizer.zero_grad()
        with policy.parallel.sharded():
            for loss, metrics in self.method.losses(minibatch, progress):
                # A GPU's queue holds about one pass, so the host prefetches after each of the two.
                next(self._prefetch, None)
                torch.autograd.backward(loss)
                next(self._prefetch, None)
                on_device.append(metrics | {"loss": loss})
            passes = [
                {key: value.item() for key, value in metrics.items()} for metrics in on_device
            ]
            total: Statistics = {}
            for statistics in chain.from_iterable(ranks.gather(passes)):
                for key, value in statistics.items():
                    before = total.get(key, 0.0)
                    total[key] = max(before, value) if key == "max_log_ratio" else before + value
            total["grad_norm"] = sum_and_clip(policy.parameters(), self.config.max_grad_norm)
            finite = np.isfinite(list(total.values())).all()
            require(finite, "the loss or its gradient is NaN or infinite")
            policy.optimizer.step()
        return total

    def samples(self, step: int) -> list[dict[str, object]]:
        """A few of the latest step's prompts and replies, for people to read."""
        text = self.policy.model.chat.text
        some = self._latest[:: -(-len(self._latest) // SAMPLES)]
        return [
            {"step": step, "prompt": text(prompt), "reply": text(reply), "reward": reward}
            for prompt, reply, reward in map(self.method.sample, some)
        ]
