"""Double DQN by self-play, with magnetic mirror descent where information is hidden."""

import copy
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from outplay.solvers.network import QNetwork
from outplay.solvers.table import GameTable, normalise
from outplay.training.dqn.config import LearnerConfig
from outplay.training.dqn.replay import Replay, Transitions
from outplay.training.dqn.self_play import SelfPlay

RECENT_STEPS = 4
REFOCUS_EVERY = 200


class Learner:
    def __init__(self, table: GameTable, config: LearnerConfig, seed: int) -> None:
        self.config, self.step = config, 0
        rng = np.random.default_rng(seed)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.online = QNetwork(table, config.hidden)
        self.target, self.teacher = (
            copy.deepcopy(self.online, {id(table): table}).requires_grad_(False) for _ in range(2)
        )
        self.optimizer = torch.optim.Adam(self.online.parameters(), fused=True)
        # With hidden information a transition holds the opponent's play, and soon goes stale.
        recent = RECENT_STEPS * config.parallel_games
        self.replay = Replay(
            recent if table.game.hides_information else max(recent, config.replay_size), rng
        )
        self.self_play = SelfPlay(table, config, rng)

    def train(self, steps: int) -> Iterator[float]:
        """Each step makes a move in every game and one update. Yields the TD loss."""
        config = self.config
        while not self.replay.added:
            self.self_play.step(self.online, self.replay, 0.0)
        for step in range(self.step, steps):
            progress = step / steps
            if self.online.mixer is None and step % REFOCUS_EVERY == 0:
                self.self_play.favour_close_calls(self.target)
            self.self_play.step(self.online, self.replay, progress)
            batch = self.replay.sample(config.batch_size)
            td_loss, mixing_loss = self.losses(batch, progress)
            _descend(self.optimizer, td_loss + mixing_loss, config, progress)
            self._follow(self.target, config.target_rate)
            if step >= steps * 2 // 3:
                # The teacher is the mean of the last third's weights, which evens out their noise.
                self._follow(self.teacher, 1 / (step - steps * 2 // 3 + 1))
            self.step = step + 1
            yield td_loss.item()
        if self.teacher.mixer is not None and self.self_play.played.any():
            self._learn_average_play(self.teacher.mixer, steps // 4)

    def _learn_average_play(self, mixer: nn.Module, steps: int) -> None:
        """Play circles the equilibrium, so its average is far closer, as in fictitious play."""
        played, config = self.self_play.played, self.config
        seen = np.flatnonzero(played.any(1))
        targets = torch.from_numpy(normalise(played[seen])).float()
        odds = normalise(np.sqrt(played[seen].sum(1)))
        optimizer = torch.optim.Adam(mixer.requires_grad_(True).parameters(), fused=True)
        for step in range(steps):
            rows = self.self_play.rng.choice(
                len(seen), min(config.batch_size, 8 * len(seen)), p=odds
            )
            logits = self.teacher.logits(torch.from_numpy(seen[rows]))
            _descend(
                optimizer,
                nn.functional.cross_entropy(logits, targets[torch.from_numpy(rows)]),
                config,
                step / steps,
            )

    @torch.no_grad()
    def _follow(self, network: QNetwork, rate: float) -> None:
        for slow, fast in zip(network.parameters(), self.online.parameters(), strict=True):
            slow.lerp_(fast, rate)

    @torch.no_grad()
    def td_targets(self, batch: Transitions) -> Tensor:
        """Double Q: the online network picks the next move and the target network values it."""
        views, inverse = batch.next_view.unique(return_inverse=True)
        next_values: Tensor = (self.online.policy(views) * self.target(views)).sum(1)
        return batch.reward + batch.sign * next_values[inverse]

    def losses(self, batch: Transitions, progress: float) -> tuple[Tensor, Tensor]:
        views, inverse, counts = batch.view.unique(return_inverse=True, return_counts=True)
        log_odds = self.online.log_odds(views)
        targets = ((self.td_targets(batch) / self.online.stake + 1) / 2).clamp(0, 1)
        td_loss = nn.functional.binary_cross_entropy_with_logits(
            log_odds[inverse, batch.action], targets
        )
        if self.online.mixer is None:
            return td_loss, torch.zeros(())
        # One mirror step from the trailing policy: toward higher Q, and, with the magnet's
        # strength, toward uniform play. The magnet is what stops self-play from cycling.
        config = self.config
        magnet = config.magnet_start * (config.magnet_end / config.magnet_start) ** progress
        values = self.online.to_values(views, log_odds.detach())
        stepped = self.target.logits(views) + config.mirror_step * values
        errors = self.online.logits(views) - stepped / (1 + config.mirror_step * magnet)
        errors = errors * self.online.legal[views]
        errors = errors - self.online.legal_mean(views, errors)
        per_view = self.online.legal_mean(views, errors.square())[:, 0]
        return td_loss, (per_view * counts).sum() / counts.sum()


def _descend(
    optimizer: torch.optim.Optimizer, loss: Tensor, config: LearnerConfig, progress: float
) -> None:
    optimizer.param_groups[0]["lr"] = config.learning_rate * min(1, 2 * (1 - progress))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
