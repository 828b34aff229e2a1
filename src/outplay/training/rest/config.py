"""Settings of `outplay rest`. docs/rest.md explains each."""

from dataclasses import dataclass, field
from typing import Any

from outplay.agents.search.config import LIMITS, SearchConfig, SecondModel
from outplay.errors import require, require_at_most, require_choice, require_positive
from outplay.llm.config import LoraConfig, ModelConfig
from outplay.llm.token_limits import MAX_NEW_TOKENS
from outplay.storage.config import StageConfig
from outplay.tasks.qa.config import WebConfig
from outplay.tasks.qa.questions import ENCYCLOPEDIA

RANKERS = ("perplexity", "llm", "overlap")
LABELS = "ABCDEFGH"  # of the candidates that an LLM ranker sees
ENCYCLOPEDIA_QUESTIONS = 32  # a generation


@dataclass
class GrowConfig:
    questions: Any = None  # a generation, taken in turn, or a list with one for each; null is all
    trajectories: int = 1  # a question
    # Null is the paper's 4 at 0.5, or 6 at 1.0 for rank.by=overlap, which needs variety.
    samples: int | None = None
    temperature: float | None = None
    # Sample only what rank.by=overlap scores near the best. Null is true with that ranker.
    guided: bool | None = None
    handover: int | None = None  # the first generation that the student grows in `grower`'s place
    taught: bool | None = None  # whether ReST has trained `grower`, which a server cannot tell


@dataclass
class RankConfig:
    # Null is llm if there is a `ranker`, overlap on the encyclopedia, and otherwise perplexity.
    by: str | None = None
    candidates: int = 4
    orders: int = 2  # in which an LLM ranker sees them
    reason_tokens: int = 0  # that it may write before it votes


@dataclass
class ImproveConfig:
    epochs: int = 2
    batch_size: int = 8  # examples, which are steps of trajectories
    accumulation: int = 1
    learning_rate: float | None = None  # null is the usual rate for LoRA or for full weights
    restart: bool = False  # train each generation from the first model, not from the last
    # Null is true where an example is longer than `model.tokens_per_pass`, or else 1,024.
    activation_checkpointing: bool | None = None


@dataclass
class RestConfig(StageConfig):
    model: ModelConfig = field(default_factory=ModelConfig)  # the student
    lora: LoraConfig = field(default_factory=LoraConfig)
    checkpoint: str | None = None  # start from this one, of either stage
    grower: SecondModel = field(default_factory=SecondModel)  # by default the newest student
    ranker: SecondModel = field(default_factory=SecondModel)  # by default the first grower

    questions: Any = ENCYCLOPEDIA  # a name or a file, or a list of them
    per_set: int | None = None  # drawn from each; null is all
    corpus: str | None = None  # a path, wikipedia or brave; null is the questions' own paragraphs
    test_questions: str | None = None  # null holds some of `questions` out
    test_corpus: str | None = None  # null is the test questions' own paragraphs, or else `corpus`
    test_size: int = 64
    index_dir: str = "data/indexes"
    web: WebConfig = field(default_factory=WebConfig)

    generations: int = 2
    search: SearchConfig = field(default_factory=SearchConfig)
    decoding: str = "legal"  # or free
    max_new_tokens: int | None = None  # null is each step's own limit
    grow: GrowConfig = field(default_factory=GrowConfig)
    rank: RankConfig = field(default_factory=RankConfig)
    improve: ImproveConfig = field(default_factory=ImproveConfig)
    until: str = "improve"  # the last generation's last phase: grow, rank or improve
    save_every: int = 100  # steps of fine-tuning

    @property
    def sources(self) -> list[str]:
        given = self.questions if isinstance(self.questions, list) else [self.questions]
        return list(dict.fromkeys(map(str, given)))

    @property
    def is_demo(self) -> bool:
        return self.sources == [ENCYCLOPEDIA]

    @property
    def ranking(self) -> str:
        plain = "overlap" if self.is_demo and not self.search.long_answers else "perplexity"
        return self.rank.by or ("llm" if self.ranker.is_given else plain)

    @property
    def grow_sampling(self) -> tuple[int, float]:
        samples, temperature = (6, 1.0) if self.ranking == "overlap" else (4, 0.5)
        return self.grow.samples or samples, self.grow.temperature or temperature

    @property
    def is_guided(self) -> bool:
        return self.ranking == "overlap" if self.grow.guided is None else self.grow.guided

    @property
    def grow_questions(self) -> list[int]:
        """For each generation, where the last number stands for all that follow. Empty is all."""
        given = self.grow.questions
        if given is None:
            return [ENCYCLOPEDIA_QUESTIONS] if self.is_demo else []
        return given if isinstance(given, list) else [given]

    @property
    def learning_rate(self) -> float:
        return self.improve.learning_rate or (1e-3 if self.lora.enabled else 3e-5)

    def validate(self) -> None:
        super().validate()
        for part in (self.model, self.lora, self.grower, self.ranker, self.search):
            part.validate()
        self.model.validate_trainable(self.lora)
        require(
            "lm_head" not in self.lora.modules, "fine-tuning cannot take lm_head in lora.modules"
        )
        self.web.validate(self.corpus, self.test_corpus)
        require(
            self.questions and not isinstance(self.questions, dict),
            "questions must be a name or a file, or a list of them",
        )
        require_choice("decoding", self.decoding, ("legal", "free"))
        require_choice("until", self.until, ("grow", "rank", "improve"))
        require_positive(self, "per_set", "generations", "max_new_tokens", "save_every")
        require_positive(self, "test_size", or_zero=True)
        require(
            all(type(size) is int and size > 0 for size in self.grow_questions),
            f"grow.questions must be a number above 0 or a list of such, not {self.grow.questions}",
        )
        growing = ("trajectories", "samples", "temperature", "handover")
        require_positive(self.grow, *growing, prefix="grow.")
        improving = ("epochs", "batch_size", "accumulation", "learning_rate")
        require_positive(self.improve, *improving, prefix="improve.")
        most = LIMITS["samples"]
        require((self.grow.samples or 1) <= most, f"grow.samples must be at most {most}")
        require(self.grower.is_given or not self.grow.handover, "grow.handover needs a grower")
        require(
            self.lora.enabled or self.model.dtype != "bfloat16", "full weights train in float32"
        )
        self._validate_ranking()
        self._validate_limits()

    def _validate_limits(self) -> None:
        require_at_most(self, MAX_NEW_TOKENS, "max_new_tokens")
        require_at_most(self, 1000, "generations")
        require_at_most(self.grow, 1000, "trajectories", prefix="grow.")
        require_at_most(self.rank, MAX_NEW_TOKENS, "reason_tokens", prefix="rank.")
        require_at_most(self.improve, 1000, "epochs", prefix="improve.")
        require_at_most(self.improve, 65_536, "batch_size", "accumulation", prefix="improve.")

    def _validate_ranking(self) -> None:
        require_choice("rank.by", self.ranking, RANKERS)
        require_positive(self.rank, "orders", prefix="rank.")
        require_positive(self.rank, "reason_tokens", prefix="rank.", or_zero=True)
        require(
            2 <= self.rank.candidates <= len(LABELS),
            f"rank.candidates must be from 2 to {len(LABELS)}",
        )
        require(
            self.ranking != "perplexity" or not self.ranker.is_given,
            "a ranker needs rank.by=llm or overlap",
        )
        require(
            self.ranking == "overlap" or not self.grow.guided, "grow.guided needs rank.by=overlap"
        )
        require(
            not self.grow.guided or (self.decoding == "legal" and self.search.quote is not False),
            "grow.guided needs search.quote and decoding=legal",
        )
        require(
            self.ranking != "overlap" or not self.search.long_answers,
            "rank.by=overlap is for short answers",
        )
