"""Classifies the errors of OpenAI-compatible servers, which share few error codes."""

import re
from collections.abc import Collection

import openai

CONTEXT_OVERFLOW = re.compile(
    r"context[ _](?:length|size|window)|maximum model length|max_model_len|prompt is too long",
    re.IGNORECASE,
)
LIMIT_TOO_LARGE = re.compile(
    r"max_(?:completion_)?tokens.{0,60}(?:too large|exceed|less than|at most|\d > \d)",
    re.IGNORECASE,
)
LIMIT_REACHED = re.compile(r"could not finish the message|output limit was reached", re.IGNORECASE)
OUT_OF_RANGE = re.compile(r"maximum|between|range|less than|greater than|must be in")
FILTER_CODES = ("content_filter", "content_policy_violation", "invalid_prompt")
SETTING_ALIASES = {
    "chat_template": "chat_template_kwargs",  # vLLM, for Mistral's tokenizers
    "n_cmpl": "n",  # llama.cpp, for more samples than it has slots
    "top_logprobs": "logprobs",
}


def describe_error(error: Exception) -> str:
    """The SDK's own text omits a body that is not in OpenAI's format, such as Ollama's."""
    if not isinstance(error, openai.APIStatusError):
        return str(error)
    body = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
    return " ".join(f"HTTP {error.status_code}: {body}".split())


def is_context_overflow(error: Exception) -> bool:
    return isinstance(error, openai.APIStatusError) and bool(
        CONTEXT_OVERFLOW.search(describe_error(error))
    )


def is_limit_too_large(error: Exception) -> bool:
    """Return whether the token limit may exceed what the model or its context window allows."""
    return isinstance(error, openai.APIStatusError) and (
        is_context_overflow(error) or bool(LIMIT_TOO_LARGE.search(describe_error(error)))
    )


def is_limit_reached(error: Exception) -> bool:
    """OpenAI may report reasoning that reached the token limit as an HTTP 400 error."""
    return isinstance(error, openai.BadRequestError) and bool(
        LIMIT_REACHED.search(describe_error(error))
    )


def is_filtered(error: Exception) -> bool:
    return isinstance(error, openai.APIStatusError) and (
        error.code in FILTER_CODES or "ContentPolicyViolation" in describe_error(error)
    )


def find_unsupported_setting(error: Exception, settings: Collection[str]) -> str | None:
    """Return the first of `settings` that the error names, unless only its value was wrong.

    `temperature` comes last, because omitting it changes the sampling the most.
    """
    # OpenAI answers 403 to a model that is asked for log-probabilities and has none.
    if not isinstance(error, openai.APIStatusError) or error.status_code not in (400, 403, 422):
        return None
    if is_limit_too_large(error):
        return None
    text = re.sub(r"\\+n", " ", f"{error.param} {describe_error(error)}".lower())
    words = (SETTING_ALIASES.get(word, word) for word in re.findall(r"[a-z_]+", text))
    named_settings = (word for word in words if word in settings)
    setting = min(named_settings, key=lambda name: name == "temperature", default=None)
    return None if setting == "temperature" and OUT_OF_RANGE.search(text) else setting
