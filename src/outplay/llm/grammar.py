"""Replies held to a GBNF grammar, which llama.cpp and vLLM read too."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from llguidance import LLMatcher, LLTokenizer, grammar_from
from llguidance.hf import from_tokenizer
from torch import Tensor

from outplay.errors import reading, require
from outplay.llm.chat import ChatFormat


@lru_cache(4)
def _vocabulary(chat: ChatFormat, size: int) -> LLTokenizer:
    with reading("this model's tokenizer for constrained replies (decoding=free needs none)"):
        return from_tokenizer(chat.tokenizer, size, chat.stop)  # type: ignore[arg-type]


class Guides:
    """How far each row of a batch has got in its grammar. A row with none is free."""

    def __init__(self, chat: ChatFormat, grammars: Sequence[str | None], size: int) -> None:
        compiled = {
            grammar: LLMatcher(_vocabulary(chat, size), grammar_from("gbnf", grammar), log_level=0)
            for grammar in set(grammars)
            if grammar
        }
        self._matchers = {row: compiled[g].deep_copy() for row, g in enumerate(grammars) if g}

    def restrict(self, logits: Tensor, rows: Sequence[int]) -> Tensor:
        if not self._matchers:
            return logits
        barred = np.zeros(logits.shape, np.bool_)
        for place, row in enumerate(rows):
            if matcher := self._matchers.get(row):
                allowed = np.frombuffer(matcher.compute_logit_bias(), np.uint8)
                require(not matcher.is_error(), f"a grammar failed: {matcher.get_error()[:200]}")
                barred[place] = allowed[: logits.shape[1]] == 0
        return logits.masked_fill(torch.as_tensor(barred, device=logits.device), -torch.inf)

    def advance(self, rows: Sequence[int], tokens: Sequence[int]) -> None:
        for row, token in zip(rows, tokens, strict=True):
            if row in self._matchers:
                self._matchers[row].consume_token(token)

    def skip_forced(self, row: int, most: int) -> list[int]:
        """Moves a row past up to so many tokens that its grammar leaves no choice in."""
        matcher = self._matchers.get(row)
        if matcher is None or most <= 0:
            return []
        forced = matcher.compute_ff_tokens()[:most]
        matcher.consume_tokens(forced)
        return forced
