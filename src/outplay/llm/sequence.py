"""The state of one completion while it is sampled."""

import math
import random

from outplay.llm.chat import ChatFormat
from outplay.llm.rows import Request
from outplay.llm.types import Completion, Sampling, Tokens


class SequenceState:
    def __init__(self, chat: ChatFormat, prompt: Tokens, sampling: Sampling) -> None:
        self._chat, self._prompt, self.sampling = chat, prompt, sampling
        self.rng = random.Random(sampling.seed)
        self._steps: list[tuple[int, float, float]] = []
        self.unscored: list[int] = []  # forced tokens that the perplexity has yet to count
        self.negative_log_likelihood, self.finished = 0.0, False
        self._round_end = 0

    @property
    def tokens(self) -> Tokens:
        return tuple(token for token, _, _ in self._steps)

    @property
    def is_done(self) -> bool:
        return self.finished or len(self._steps) >= self.sampling.max_tokens

    @property
    def remaining_tokens(self) -> int:
        """In the current round."""
        return 0 if self.finished else self._round_end - len(self._steps)

    def start_round(self, min_round_tokens: int) -> None:
        """Allow `min_round_tokens` more tokens, or as many as there are already."""
        length = len(self._steps)
        self._round_end = min(length + max(length, min_round_tokens), self.sampling.max_tokens)
        self.unscored = []

    def build_request(self) -> Request:
        return Request(self._prompt + self.tokens, self.remaining_tokens)

    def add_drawn(self, token: int, logprob: float, value: float) -> None:
        self._steps.append((token, logprob, value))
        self.finished = token in self._chat.stops or self._has_stop_string()

    def add_forced(self, tokens: list[int]) -> None:
        for token in tokens:
            self.rng.random()  # as if it had been drawn, so that later draws are the same
            self._steps.append((token, 0.0, 0.0))
        self.unscored = tokens if self.sampling.with_perplexity else []

    def _has_stop_string(self) -> bool:
        if not self.sampling.stop:
            return False
        # A token is at least a byte, so these hold any stop string that the last one completed.
        tail_length = 1 + max(len(stop.encode()) for stop in self.sampling.stop)
        tail = self._chat.text(tuple(token for token, _, _ in self._steps[-tail_length:]))
        return any(stop in tail for stop in self.sampling.stop)

    def build_completion(self) -> Completion:
        tokens, logprobs, values = zip(*self._steps, strict=True)
        text = self.sampling.cut(self._chat.text(tokens))
        with_perplexity = self.sampling.with_perplexity
        perplexity = (
            math.exp(self.negative_log_likelihood / len(tokens)) if with_perplexity else None
        )
        return Completion(self._prompt, tokens, logprobs, text, self.finished, values, perplexity)
