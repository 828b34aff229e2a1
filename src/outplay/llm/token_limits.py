"""The defaults and bounds of `max_new_tokens`."""

import math

from outplay.llm.types import Chat

DEFAULT_TOKEN_LIMIT = 1024
SHORT_TOKEN_LIMIT = 32
SMALL_MODEL_PARAMETERS = 1_000_000_000
DEFAULT_THINKING_TOKENS = 8192
MAX_NEW_TOKENS = 1_000_000


def get_default_token_limit(chat: Chat, reasons: bool) -> int:
    """Return the limit of one completion. `reasons` says that the prompt asks for reasoning.

    A capable model may reason although it was asked for only the answer, and a high limit costs
    nothing when it does not. A small local model mostly repeats itself up to any limit.
    """
    is_small = getattr(chat, "parameter_count", math.inf) < SMALL_MODEL_PARAMETERS
    return SHORT_TOKEN_LIMIT if is_small and not reasons else DEFAULT_TOKEN_LIMIT
