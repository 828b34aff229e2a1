"""Settings of `outplay ppo`. docs/configuration.md explains each."""

from dataclasses import dataclass, field
from typing import ClassVar

from outplay.errors import require, require_at_most, require_choice, require_positive
from outplay.llm.config import LoraConfig, ModelConfig
from outplay.llm.token_limits import DEFAULT_TOKEN_LIMIT, MAX_NEW_TOKENS
from outplay.solvers.table import require_tables
from outplay.storage.shards import ShardSettings
from outplay.tasks.bandits.design import find_designs
from outplay.tasks.bandits.prompt import MAX_NAMED_ARMS
from outplay.tasks.games import GAMES, TABULAR_GAMES, load_games
from outplay.tasks.games.game import Game
from outplay.training.dqn.config import LearnerConfig, TrainingConfig

BANDIT = "bandit"  # in `games` and `mix`, beside the games' names
TASKS = (*GAMES, BANDIT)
BUILT_TEACHERS = ("dqn", "exact")
MAX_TRAINING_HORIZON = 10_000
MAX_STEPS = 1_000_000
MAX_BATCH_SIZE = 65_536
MAX_EPOCHS = 1_000
MAX_SAMPLES_PER_STATE = 1_024
DEFAULT_FOCUS = 0.5
# Kuhn poker has 12 states, and neglecting any one of them leaves the policy exploitable.
FOCUS = dict.fromkeys(GAMES, DEFAULT_FOCUS) | {"kuhn_poker": 0.0}


@dataclass
class BanditConfig:
    teacher: str = "ucb"  # or thompson
    # Each step draws one of each.
    designs: list[str] = field(default_factory=lambda: ["BSSN0"])
    arms: list[int] = field(default_factory=lambda: [4, 5])
    horizons: list[int] = field(default_factory=lambda: [60, 100, 140])

    def validate(self) -> None:
        require_choice("bandit.teacher", self.teacher, ("ucb", "thompson"))
        for design in find_designs(self.designs):
            require(
                design.history == "S" and design.answers_at_once,
                f"bandit.designs cannot train {design.code}: it takes a summarised history, no "
                "reasoning and one arm, as in BSSN0 (sampled.chain_of_thought adds reasoning)",
            )
        for key, low, high in (("arms", 2, MAX_NAMED_ARMS), ("horizons", 1, MAX_TRAINING_HORIZON)):
            sizes = getattr(self, key)
            require(
                sizes and all(low <= size <= high for size in sizes),
                f"bandit.{key} must list numbers from {low} to {high}, not {sizes}",
            )


@dataclass
class AllMovesConfig:
    format_weight: float = 0.3
    entropy_weight: float = 0.05
    teacher_temperature: float = 0.1
    follow_teacher: float = 0.0  # the share of states whose format is taught on a teacher's move

    def validate(self) -> None:
        require_positive(self, "teacher_temperature", prefix="all_moves.")
        weights = ("format_weight", "entropy_weight", "follow_teacher")
        require_positive(self, *weights, prefix="all_moves.", or_zero=True)
        require(self.follow_teacher <= 1, "all_moves.follow_teacher must be at most 1")


@dataclass
class SampledConfig:
    samples_per_state: int = 8
    chain_of_thought: bool | None = None  # null is as `checkpoint` was trained, or else false
    max_new_tokens: int | None = None  # null is 12, or 1,024 with a chain of thought
    invalid_penalty: float = 0.5
    gamma: float = 1.0
    gae_lambda: float = 0.95
    value_weight: float = 0.1
    value_clip: float = 0.5
    value_learning_rate: float = 0.003
    entropy_weight: float = 0.4
    kl_coefficient: float = 0.02
    kl_target: float = 12.0
    kl_horizon: int = 10_000

    @property
    def reply_tokens(self) -> int:
        return self.max_new_tokens or (DEFAULT_TOKEN_LIMIT if self.chain_of_thought else 12)

    def validate(self) -> None:
        positive = (
            "samples_per_state",
            "max_new_tokens",
            "invalid_penalty",
            "value_clip",
            "value_learning_rate",
        )
        require_positive(self, *positive, "kl_target", "kl_horizon", prefix="sampled.")
        weights = ("gamma", "gae_lambda", "value_weight", "entropy_weight", "kl_coefficient")
        require_positive(self, *weights, prefix="sampled.", or_zero=True)
        require_at_most(self, MAX_SAMPLES_PER_STATE, "samples_per_state", prefix="sampled.")
        require_at_most(self, MAX_NEW_TOKENS, "max_new_tokens", prefix="sampled.")
        require(max(self.gamma, self.gae_lambda) <= 1, "sampled.gamma and gae_lambda stop at 1")


@dataclass
class PpoConfig(ShardSettings, TrainingConfig):
    model: ModelConfig = field(default_factory=ModelConfig)
    lora: LoraConfig = field(default_factory=LoraConfig)
    checkpoint: str | None = None  # start from this one, which is also the KL reference
    teacher: str = "dqn"  # dqn trains one first; or exact; or a run folder of `outplay dqn`
    dqn: LearnerConfig = field(default_factory=LearnerConfig)
    bandit: BanditConfig = field(default_factory=BanditConfig)
    mode: str = "all_moves"
    reward: str = "teacher"  # or outcome
    teacher_weight: float = 1.0

    steps: int = 180
    batch_size: int = 8
    games_per_step: int = 1
    mix: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(TASKS, 1.0) | {"tic_tac_toe": 2.0}
    )
    # A state's odds are its visits to this power. The root keeps openings frequent without
    # drowning the many later positions.
    focus: dict[str, float] = field(default_factory=FOCUS.copy)
    # 1 draws the states of each best move equally often, so that a rare move is learned too.
    balance: dict[str, float] = field(default_factory=lambda: dict.fromkeys(GAMES, 0.0))
    # The share of states drawn by how often the model gets them wrong.
    review: dict[str, float] = field(default_factory=lambda: dict.fromkeys(GAMES, 0.0))
    # Where the teacher rates all moves alike, only the format can be learned.
    tied_weight: float = 0.1
    hold_out: bool = True  # false trains on the validation and test states as well
    epochs: int = 1
    minibatches: int = 1
    optimizer: str = "adam"  # or muon
    learning_rate: float | None = None  # null is the usual rate for the mode and the weights
    warmup_steps: int = 5
    cooldown: float = 0.5  # the share of the steps in which the rate falls to zero
    cooldown_power: float = 1.0  # 1 falls in a line, and 0.5 fastest at first
    clip_range: float = 0.2
    max_grad_norm: float = 1.0
    temperature: float = 1.0
    activation_checkpointing: bool = False
    all_moves: AllMovesConfig = field(default_factory=AllMovesConfig)
    sampled: SampledConfig = field(default_factory=SampledConfig)

    save_every: int = 45
    validate_every: int = 45
    validation_states: int = 16
    test_states: int = 400  # shared among the games
    collapse_patience: int = 20
    part: str | None = None  # do only this part of the run, as the jobs of `outplay submit` do

    PARTS: ClassVar[tuple[str, ...]] = ("teachers", "training")

    @property
    def builds_teachers(self) -> bool:
        return self.reward == "teacher" and self.teacher in BUILT_TEACHERS and bool(self.game_names)

    @property
    def peak_learning_rate(self) -> float:
        if self.learning_rate is not None:
            return self.learning_rate
        rate = 5e-4 if self.mode == "all_moves" else 1.5e-4
        return rate if self.lora.enabled else rate / 20

    @property
    def game_names(self) -> list[str]:
        return [name for name in self.games if name != BANDIT]

    def load_games(self) -> list[Game]:
        """Empty only when bandits are the one task."""
        return [] if set(self.games) == {BANDIT} else load_games(self.game_names, self.pig)

    def validate(self) -> None:
        super().validate()
        for part in (self.model, self.lora, self.all_moves, self.sampled, self.bandit):
            part.validate()
        self.model.validate_trainable(self.lora)
        self._validate_tasks()
        self._validate_part()
        self.dqn.validate_learner("dqn.")
        require_choice("mode", self.mode, ("all_moves", "sampled"))
        require_choice("reward", self.reward, ("teacher", "outcome"))
        require_positive(self, "steps", "batch_size", "games_per_step", "epochs", "minibatches")
        require_positive(self, "clip_range", "max_grad_norm", "temperature", "collapse_patience")
        require_positive(self, "save_every", "validate_every", "validation_states", "test_states")
        require_positive(self, "learning_rate", "warmup_steps", "teacher_weight", or_zero=True)
        require_at_most(self, MAX_STEPS, "steps")
        require_at_most(self, MAX_BATCH_SIZE, "batch_size")
        require_at_most(self, MAX_EPOCHS, "epochs")
        for key in ("minibatches", "games_per_step"):
            require(getattr(self, key) <= self.batch_size, f"{key} cannot be more than batch_size")
        games = {game.key: game for game in self.load_games()}
        require_tables(games.values())
        game_keys = list(dict.fromkeys([*TABULAR_GAMES, *games]))
        for name, share in self.mix.items():
            require_choice("game in mix", name, [*game_keys, BANDIT])
            require(0 < share < float("inf"), f"mix.{name} must be above 0, not {share}")
        for key in ("focus", "balance", "review"):
            for name, power in getattr(self, key).items():
                require_choice(f"game in {key}", name, game_keys)
                require(0 <= power <= 1, f"{key}.{name} must be from 0 to 1, not {power}")
        for name in filter(self.review.get, self.review):
            # With chance, moves differ too little, or must be mixed, to be called right or wrong.
            game = games.get(name) or load_games([name], self.pig)[0]
            require(not game.has_chance, f"review cannot judge {name}, a game of chance")
            require(
                not game.hides_information,
                f"review cannot judge {name}, a game with hidden information",
            )
        require(0 < self.tied_weight <= 1, "tied_weight must be above 0, and at most 1")
        require(self.hold_out or self.reward == "teacher", "hold_out=false needs reward=teacher")
        require_positive(self, "cooldown", "cooldown_power")
        require(self.cooldown <= 1, "cooldown is a share of the steps, so at most 1")
        require_choice("optimizer", self.optimizer, ("adam", "muon"))
        require(
            self.optimizer == "adam" or (self.lora.enabled and self.mode == "all_moves"),
            "optimizer=muon is for mode=all_moves with LoRA",
        )
        if self.mode == "all_moves":
            require(self.reward == "teacher", "reward=outcome needs mode=sampled")
            defaults = (SampledConfig(), SampledConfig(chain_of_thought=False))
            require(self.sampled in defaults, "sampled.* settings need mode=sampled")
        else:
            self._validate_sampled_mode()
        if (self.teacher, self.reward) != ("dqn", "teacher"):
            require(self.dqn == LearnerConfig(), "dqn.* is set, but this run trains no DQN")
        require(
            self.lora.enabled or self.model.dtype != "bfloat16", "full weights train in float32"
        )
        if self.reward == "outcome":
            require(self.teacher == "dqn", "reward=outcome uses no teacher; leave out teacher=")

    def _validate_part(self) -> None:
        self.validate_shard(self.run_dir)
        require(
            self.shard is None or self.part not in (None, "training"),
            "training is not split into shards; start it on several ranks instead",
        )
        if self.part is not None:
            require_choice("part", self.part, self.PARTS)
            require(self.run_dir, "part needs run_dir, the same for every part")
            require(self.part != "teachers" or self.builds_teachers, "this run trains no teachers")

    def _validate_tasks(self) -> None:
        if BANDIT not in self.games:
            require(
                self.bandit == BanditConfig(), "bandit.* is set, but games does not hold bandit"
            )
            return
        require(self.reward == "teacher", "bandits learn from bandit.teacher, not reward=outcome")
        require(
            self.teacher_weight or self.bandit.teacher != "thompson",
            "bandit.teacher=thompson gives a mixture and no reward, so it needs teacher_weight",
        )
        require(
            self.game_names or (self.teacher, self.dqn) == ("dqn", LearnerConfig()),
            "teacher= and dqn.* are for games; choose the bandits' with bandit.teacher",
        )

    def _validate_sampled_mode(self) -> None:
        require(self.all_moves == AllMovesConfig(), "all_moves.* settings need mode=all_moves")
        require(not any(self.review.values()), "review needs mode=all_moves")
        if self.reward == "teacher" and self.teacher_weight and self.sampled.samples_per_state < 2:
            mixing = [game.name for game in self.load_games() if game.hides_information]
            mixing += [BANDIT] if self.bandit.teacher == "thompson" else []
            require(
                not mixing,
                f"holding a mixture in {' and '.join(mixing)} needs sampled.samples_per_state "
                "of 2 or more, or teacher_weight=0",
            )
