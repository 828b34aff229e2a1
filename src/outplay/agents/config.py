"""Settings of the agents. docs/agents.md explains each."""

from dataclasses import dataclass, field

from outplay.errors import require, require_at_most, require_choice, require_positive

RAP_REWARDS = ("likelihood", "confidence", "self_evaluation", "task")
# The largest value of each setting, which must also be positive.
LIMITS = {
    "mcts": {"simulations": 1_000_000, "exploration": 1_000_000},
    "sc_cot": {"samples": 1024},
    "tot": {"candidates": 256, "votes": 256},
    "react": {"steps": 1000},
    "ic_mcts": {"memory_characters": 1_000_000},
    "rap": {"iterations": 100_000, "depth": 200, "actions": 1024, "samples": 1024},
    "reflexion": {"trials": 1000},
}


@dataclass
class MctsConfig:
    simulations: int = 1000
    exploration: float = 2.0


@dataclass
class ScCotConfig:
    samples: int = 5


@dataclass
class TotConfig:
    candidates: int = 3
    votes: int = 3


@dataclass
class ReactConfig:
    steps: int | None = None  # null is the task's own number


@dataclass
class IcMctsConfig:
    memory_characters: int = 1200
    lasting: bool = True  # false empties the memory after each match


@dataclass
class RapConfig:
    """Null is the task's own setting."""

    iterations: int = 10
    exploration: float = 1.0
    depth: int | None = None
    actions: int | None = None  # tried at each state
    samples: int | None = None  # predictions of each next state
    backup: str | None = None  # mean or max
    rewards: list[str] | None = None
    aggregate: bool = True  # where paths end in answers
    simulator: bool = False  # the true rules in place of the model's predictions


@dataclass
class ReflexionConfig:
    memory: int | None = None  # reflections kept; null is the task's own number
    trials: int | None = None  # attempts at a problem; null is the task's own number


@dataclass
class AgentSettings:
    mcts: MctsConfig = field(default_factory=MctsConfig)
    sc_cot: ScCotConfig = field(default_factory=ScCotConfig)
    tot: TotConfig = field(default_factory=TotConfig)
    react: ReactConfig = field(default_factory=ReactConfig)
    ic_mcts: IcMctsConfig = field(default_factory=IcMctsConfig)
    rap: RapConfig = field(default_factory=RapConfig)
    reflexion: ReflexionConfig = field(default_factory=ReflexionConfig)

    def validate_agents(self) -> None:
        for group, limits in LIMITS.items():
            for key, limit in limits.items():
                require_positive(getattr(self, group), key, prefix=f"{group}.")
                require_at_most(getattr(self, group), limit, key, prefix=f"{group}.")
        require(self.mcts.simulations > 1, "mcts.simulations must be 2 or more")
        require_positive(self.rap, "exploration", prefix="rap.", or_zero=True)
        require_choice("rap.backup", self.rap.backup or "mean", ("mean", "max"))
        for reward in self.rap.rewards or ():
            require_choice("reward in rap.rewards", reward, RAP_REWARDS)
        require(self.reflexion.memory in (None, 1, 2, 3), "reflexion.memory must be 1, 2 or 3")
