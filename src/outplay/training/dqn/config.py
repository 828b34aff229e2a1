"""Settings of `outplay dqn`. docs/configuration.md explains each."""

from dataclasses import dataclass, field

from outplay.errors import require, require_at_most, require_choice, require_positive
from outplay.solvers.table import require_tables
from outplay.storage.config import StageConfig
from outplay.storage.shards import ShardSettings
from outplay.tasks.games import GAMES, PigConfig, load_games
from outplay.tasks.games.game import Game
from outplay.tasks.games.pig import GTBENCH_TARGET

# The updates that each game needs, found by trial.
STEPS = {"tic_tac_toe": 2500, "kuhn_poker": 6000, "nim": 2500, "pig_20": 1000}
STEPS_OTHERWISE = 12_000
# A PPO run on a laptop learns less than even this teacher knows.
QUICK_STEPS = STEPS | {"liars_dice": 4000}
MAX_VALUES = {
    "steps": 100_000_000,
    "batch_size": 1_000_000,
    "parallel_games": 1_000_000,
    "replay_size": 50_000_000,  # 40 bytes per transition
    "recorded_games": 20_000_000,
    **dict.fromkeys(("epsilon", "restart_rate", "opening_rate", "target_rate"), 1),
}
MAX_HIDDEN_LAYERS, MAX_HIDDEN_SIZE = 16, 4096


@dataclass
class LearnerConfig:
    steps: int | None = None  # null gives each game its own number
    quick: bool = True
    hidden: list[int] = field(default_factory=lambda: [128, 128])
    learning_rate: float = 3e-3
    batch_size: int = 1024
    parallel_games: int = 1024
    replay_size: int = 50_000
    epsilon: float = 0.4
    restart_rate: float = 0.5
    opening_rate: float = 0.0  # the share of restarts that go back to the first move
    target_rate: float = 0.04
    mirror_step: float = 0.15
    magnet_start: float = 0.08
    magnet_end: float = 0.025
    recorded_games: int = 200_000
    save_every: int = 1000

    def steps_for(self, game: Game) -> int:
        return self.steps or (QUICK_STEPS if self.quick else STEPS).get(game.label, STEPS_OTHERWISE)

    def validate_learner(self, prefix: str = "") -> None:
        others = ("hidden", "quick", "opening_rate")
        keys = [key for key in LearnerConfig.__dataclass_fields__ if key not in others]
        require_positive(self, *keys, prefix=prefix)
        require_positive(self, "opening_rate", prefix=prefix, or_zero=True)
        require(
            len(self.hidden) <= MAX_HIDDEN_LAYERS
            and all(0 < size <= MAX_HIDDEN_SIZE for size in self.hidden),
            f"{prefix}hidden must list at most {MAX_HIDDEN_LAYERS} sizes from 1 to "
            f"{MAX_HIDDEN_SIZE:,}, got {self.hidden}",
        )
        require(
            self.parallel_games > 1, f"{prefix}parallel_games must be 2 or more: one for each seat"
        )
        for key, limit in MAX_VALUES.items():
            require_at_most(self, limit, key, prefix=prefix)


@dataclass
class TrainingConfig(StageConfig):
    games: list[str] = field(default_factory=lambda: list(GAMES))
    # At GTBench's target rolling is always best, so training needs a longer game as well.
    pig: PigConfig = field(default_factory=lambda: PigConfig(50, [GTBENCH_TARGET]))


@dataclass
class DqnConfig(ShardSettings, LearnerConfig, TrainingConfig):
    quick: bool = False
    teacher: str = "dqn"  # or exact
    rival: bool = True  # also train a DQN from another seed, to play against

    def validate(self) -> None:
        super().validate()
        self.validate_learner()
        self.validate_shard(self.run_dir)
        require_choice("teacher", self.teacher, ("dqn", "exact"))
        require_tables(load_games(self.games, self.pig))
