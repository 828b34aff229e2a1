"""Which model to load, and how to run it."""

import os
import re
from dataclasses import dataclass, field
from importlib.util import find_spec

from outplay.errors import (
    describe_extra,
    require,
    require_at_most,
    require_choice,
    require_positive,
)
from outplay.llm.token_limits import DEFAULT_THINKING_TOKENS, MAX_NEW_TOKENS

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUANTIZATIONS = ("4bit", "8bit")
REASONING_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def require_bitsandbytes() -> None:
    require(
        find_spec("bitsandbytes"),
        f"a quantized model needs the quantized extra: {describe_extra('quantized')}",
    )


@dataclass
class ServerConfig:
    """An OpenAI-compatible endpoint. The key stays in the environment, so no dump can hold it."""

    url: str | None = None  # null is $OPENAI_BASE_URL, or else OpenAI's own
    # The variable that holds the key. Null is OPENAI_API_KEY, but only with a null url.
    key_variable: str | None = None
    concurrency: int = 16
    retries: int = 6
    timeout: float = 300.0
    odds_samples: int = 8
    # Added to every token limit. Null adds model.thinking_tokens once the model is seen to reason.
    thinking_tokens: int | None = None
    reasoning_effort: str | None = None  # null is the model's default

    def validate(self, prefix: str) -> None:
        require_positive(self, "concurrency", "timeout", "odds_samples", prefix=prefix)
        require_positive(self, "retries", "thinking_tokens", prefix=prefix, or_zero=True)
        limits = {
            "concurrency": 4096,
            "retries": 100,
            "timeout": 86_400,
            "odds_samples": 1024,
            "thinking_tokens": MAX_NEW_TOKENS,
        }
        for key, limit in limits.items():
            require_at_most(self, limit, key, prefix=prefix)
        if self.reasoning_effort is not None:
            require_choice(f"{prefix}reasoning_effort", self.reasoning_effort, REASONING_EFFORTS)
        # Neither message repeats the value, which may be a key.
        require(
            self.url is None or re.fullmatch(r"https?://[^\s@?#]+", self.url),
            f"{prefix}url must look like http://host:8000/v1, with no key or password in it",
        )
        require(
            self.key_variable is None or self.key_variable in os.environ,
            f"{prefix}key_variable must be the name of an environment variable that is set",
        )


@dataclass
class ModelConfig:
    # A Hugging Face id or a folder. Null is the checkpoint's base, or else the default model.
    name: str | None = None
    dtype: str = "auto"
    device: str = "auto"
    # none, 4bit or 8bit. Auto is as the checkpoint was trained, and otherwise none.
    quantization: str = "auto"
    # False takes the plain padded path, which is slower and gives the same numbers.
    prefix_tree: bool = True
    # The microbatch size in tokens. Null is 1,024 on a CPU, and follows a GPU's free memory.
    tokens_per_pass: int | None = None
    # Use CUDA graphs and compiled layers on a GPU. False runs eager PyTorch, with no warm-up.
    compile: bool = True
    # For text already computed. Null is 2 on a CPU, and a fifth of a GPU's free memory.
    cache_gb: float | None = None
    # Switch on the chat template's reasoning block, as in Qwen3. For evaluation only.
    thinking: bool = False
    # The token limit of a reasoning block, in addition to max_new_tokens.
    thinking_tokens: int = DEFAULT_THINKING_TOKENS
    server: ServerConfig | None = None  # set by model=server

    def validate(self) -> None:
        require_choice("model.dtype", self.dtype, ("auto", "float32", "bfloat16"))
        require_choice("model.quantization", self.quantization, ("auto", "none", *QUANTIZATIONS))
        if self.quantization in QUANTIZATIONS:
            require(self.server is None, "model.quantization is for local weights, not a server")
            require_bitsandbytes()
        require_positive(self, "tokens_per_pass", "cache_gb", "thinking_tokens", prefix="model.")
        require_at_most(self, MAX_NEW_TOKENS, "thinking_tokens", prefix="model.")
        require_at_most(self, 10_000_000, "tokens_per_pass", prefix="model.")
        require_at_most(self, 10_000, "cache_gb", prefix="model.")
        if self.server is not None:
            self.server.validate("model.server.")

    def validate_trainable(self, lora: "LoraConfig") -> None:
        require(self.server is None, "model=server cannot be trained; name weights")
        require(not self.thinking, "model.thinking=true is for evaluation, and cannot be trained")
        require(
            lora.enabled or self.quantization not in QUANTIZATIONS,
            "quantised weights cannot be trained; use LoRA, or model.quantization=none",
        )


@dataclass
class LoraConfig:
    enabled: bool = True  # false trains every weight
    rank: int = 16
    alpha: int = 32
    modules: list[str] = field(default_factory=list)  # empty means every linear layer

    def validate(self) -> None:
        require_positive(self, "rank", "alpha", prefix="lora.")
        require_at_most(self, 4096, "rank", prefix="lora.")
        require_at_most(self, 65_536, "alpha", prefix="lora.")
        require(all(self.modules), "lora.modules holds an empty name")
