"""Settings of the search agent, shared by training and evaluation. See docs/rest.md."""

from dataclasses import asdict, dataclass
from typing import Any

from outplay.errors import require, require_choice, require_positive
from outplay.llm.config import ModelConfig

CHECKS = ("relevance", "grounding")
LIMITS = {"samples": 64, "budget": 50, "results": 20, "examples": 4, "snippet_words": 100_000}


@dataclass(frozen=True)
class Rules:
    """How the agent works, with nothing left open."""

    budget: int = 3
    results: int = 3
    snippet_words: int = 80
    checks: tuple[str, ...] = CHECKS
    examples: int = 2
    thoughts: bool = False
    long_answers: bool = False
    quote: bool = True
    from_notes: bool = True
    constrained: bool = True
    taught: bool = False  # a model that ReST has trained gets no instructions and no examples


@dataclass
class SearchConfig:
    # How test questions are answered. Growing has its own two.
    samples: int = 1
    temperature: float = 0.0
    # What a server cannot tell: whether ReST has trained it, and the tokens its context holds.
    taught: bool | None = None
    window: int | None = None

    # Null is what the checkpoint was trained with, and otherwise the default in `Rules`.
    budget: int | None = None  # searches for a question
    results: int | None = None  # for a search
    snippet_words: int | None = None
    checks: list[str] | None = None
    examples: int | None = None  # worked examples in the prompt
    thoughts: bool | None = None  # a comment before each call
    long_answers: bool | None = None
    quote: bool | None = None  # queries, notes and answers are copied from the text above
    from_notes: bool | None = None  # and an answer only from a result that a note cites

    def validate(self) -> None:
        positive = ("samples", "window", "budget", "results", "snippet_words")
        require_positive(self, *positive, prefix="search.")
        require_positive(self, "temperature", "examples", prefix="search.", or_zero=True)
        for key, most in LIMITS.items():
            require((getattr(self, key) or 0) <= most, f"search.{key} must be at most {most}")
        for check in self.checks or ():
            require_choice("check in search.checks", check, CHECKS)
        require(not (self.quote and self.long_answers), "long answers cannot be search.quote=true")

    def rules(self, trained: dict[str, Any] | None, decoding: str) -> Rules:
        rules = asdict(Rules())
        for settings in (trained or {}, asdict(self)):
            rules |= {key: settings[key] for key in rules if settings.get(key) is not None}
        rules |= {"constrained": decoding != "free", "taught": False}
        rules["quote"] &= not rules["long_answers"]
        rules["checks"] = tuple(check for check in CHECKS if check in rules["checks"])
        return Rules(**rules)


@dataclass
class SecondModel(ModelConfig):
    """A grower, a ranker or a judge."""

    checkpoint: str | None = None

    @property
    def is_given(self) -> bool:
        return bool(self.name or self.checkpoint or self.server)
