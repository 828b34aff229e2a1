"""Settings of the qa, code, alfworld, blocksworld and gsm8k suites. See docs/reasoning.md."""

from dataclasses import dataclass, field

from outplay.errors import require, require_at_most, require_choice, require_positive
from outplay.tasks.code.config import SandboxConfig

REASONING_SUITES = ("qa", "code", "alfworld", "blocksworld", "gsm8k")
# A setting that would do nothing is refused.
READ_BY = {
    "compare": REASONING_SUITES,
    "evaluator": ("qa", "code", "alfworld"),
    **dict.fromkeys(("actor", "questions", "corpus", "index_dir", "context"), ("qa",)),
    **dict.fromkeys(("own_tests", "sandbox"), ("code",)),
}


@dataclass
class ReasoningSettings:
    compare: bool = True  # run the baselines beside agent=reflexion or agent=rap
    evaluator: str | None = None  # environment, heuristic or llm; null is the paper's

    actor: str | None = None  # react or cot, for suite=qa; null is react, unless agent=cot
    questions: str | None = None  # suite=qa's name for `problems`
    corpus: str | None = None  # null searches the questions' own paragraphs
    index_dir: str = "data/indexes"
    context: str = "none"  # the paragraphs that actor=cot reads: none, supporting or all

    own_tests: int = 6
    sandbox: SandboxConfig = field(default_factory=SandboxConfig)

    def validate_reasoning(self, suite: str) -> None:
        defaults = ReasoningSettings()
        for key, suites in READ_BY.items():
            is_unset = getattr(self, key) == getattr(defaults, key)
            require(is_unset or suite in suites, f"{key} is for suite={', '.join(suites)}")
        require_choice("evaluator", self.evaluator or "llm", ("environment", "heuristic", "llm"))
        require_choice("actor", self.actor or "react", ("react", "cot"))
        require_choice("context", self.context, ("none", "supporting", "all"))
        require_positive(self, "own_tests")
        require_at_most(self, 1000, "own_tests")
        self.sandbox.validate()
