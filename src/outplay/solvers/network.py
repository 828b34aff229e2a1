"""The teacher's network: a dueling Q head, and a policy head for games that need mixing."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from outplay.solvers.exact import Strategy, best_moves
from outplay.solvers.table import GameTable, normalise

ILLEGAL = -1e9


def perceptron(sizes: list[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes[:-1]):
        layers += [nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(sizes[-2], sizes[-1]))


class QNetwork(nn.Module):
    """Takes indices into the table's views, and serves both seats."""

    features: Tensor
    legal: Tensor

    def __init__(self, table: GameTable, hidden: list[int]) -> None:
        super().__init__()
        self.table = table
        self.stake: float = table.game.spiel.max_utility()
        self.register_buffer("features", torch.from_numpy(table.features), persistent=False)
        self.register_buffer("legal", torch.from_numpy(table.legal), persistent=False)
        inputs, actions = self.features.shape[1], self.legal.shape[1]
        self.values = perceptron([inputs, *hidden, 1 + actions])
        self.mixer = (
            perceptron([inputs, *hidden, actions]) if table.game.hides_information else None
        )

    def forward(self, views: Tensor) -> Tensor:
        """Q for every action, with illegal ones far below all others."""
        return self.to_values(views, self.log_odds(views))

    def log_odds(self, views: Tensor) -> Tensor:
        """Q as the odds of the best payoff against the worst, which are smoother to fit."""
        output: Tensor = self.values(self.features[views])
        return output[:, :1] + output[:, 1:] - self.legal_mean(views, output[:, 1:])

    def to_values(self, views: Tensor, log_odds: Tensor) -> Tensor:
        return torch.where(self.legal[views], self.stake * (log_odds / 2).tanh(), ILLEGAL)

    def logits(self, views: Tensor) -> Tensor:
        assert self.mixer is not None
        return torch.where(self.legal[views], self.mixer(self.features[views]), ILLEGAL)

    def legal_mean(self, views: Tensor, scores: Tensor) -> Tensor:
        legal = self.legal[views]
        return (scores * legal).sum(1, keepdim=True) / legal.sum(1, keepdim=True)

    def policy(self, views: Tensor) -> Tensor:
        """Greedy where all is seen, and the learned mixture where it is not."""
        if self.mixer is not None:
            return self.logits(views).softmax(1)
        return nn.functional.one_hot(self(views).argmax(1), self.legal.shape[1]).float()

    @torch.no_grad()
    def strategy(self) -> Strategy:
        views = torch.arange(len(self.legal))
        action_values = (self(views) * self.legal).double().numpy()
        if self.mixer is None:
            return Strategy(action_values, normalise(best_moves(self.table, action_values)))
        return Strategy(action_values, normalise(self.policy(views).double().numpy()))
