"""Notices when a policy has stopped giving legal replies."""

from collections import Counter, defaultdict

from outplay.errors import require

# A game's format counts as learned above the first rate, and as lost below the second.
LEARNED, LOST = 0.5, 0.1
NOTHING = 1e-6


class CollapseWatch:
    """Counts a game's steps in a row with its format lost, and steps with no legal reply at all."""

    def __init__(self, patience: int) -> None:
        self.patience = patience
        self._best: dict[str, float] = defaultdict(float)
        self._lost: Counter[str] = Counter()
        self._empty_steps = 0

    @property
    def healthy(self) -> bool:
        """One bad step can be a small batch's bad luck."""
        return all(steps < 2 for steps in self._lost.values())

    def observe(self, task: str, legal_rate: float) -> None:
        self._best[task] = max(self._best[task], legal_rate)
        lost = legal_rate < LOST and self._best[task] > LEARNED
        self._lost[task] = self._lost[task] + 1 if lost else 0
        self._empty_steps = self._empty_steps + 1 if legal_rate < NOTHING else 0
        require(
            max(self._lost[task], self._empty_steps) < self.patience,
            f"the policy collapsed: almost no reply in {task} was legal for {self.patience} steps "
            "(collapse_patience)",
        )
