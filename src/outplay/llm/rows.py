"""Replies under way: on a prefix tree, or as a padded batch."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, NamedTuple, Protocol

import torch
from transformers.modeling_outputs import CausalLMOutputWithPast

from outplay.llm.cache import PrefixCache
from outplay.llm.model import LanguageModel, Outputs
from outplay.llm.types import Tokens


class Request(NamedTuple):
    prompt: Tokens
    max_tokens: int


class Rows(Protocol):
    takes_runs: bool  # of several tokens at once

    def admit(self, waiting: Sequence[Request]) -> int:
        """Append a row for each of the first requests that fit, and return their number."""
        ...

    def outputs(self, counts: Sequence[int]) -> Outputs:
        """At so many of the tokens that were just added to each live row, up to its last."""
        ...

    def extend(self, rows: Sequence[int], runs: Sequence[Sequence[int]]) -> None:
        """Add tokens to each of these live rows, and drop the others."""
        ...


class TreeRows:
    """Rows that write the same text share the work."""

    takes_runs = True

    def __init__(self, cache: PrefixCache) -> None:
        self._cache = cache
        self._added: list[list[int]] = []

    def admit(self, waiting: Sequence[Request]) -> int:
        self._added += [self._cache.tree.add(prompt)[-1:] for prompt, _ in waiting]
        return len(waiting)

    def outputs(self, counts: Sequence[int]) -> Outputs:
        pairs = zip(self._added, counts, strict=True)
        return self._cache.run([node for nodes, count in pairs for node in nodes[-count:]])

    def extend(self, rows: Sequence[int], runs: Sequence[Sequence[int]]) -> None:
        self._added = [
            self._cache.tree.add(run, self._added[row][-1])
            for row, run in zip(rows, runs, strict=True)
        ]


class PaddedRows:
    """Padded on the left, on transformers' own cache, for any architecture."""

    takes_runs = False

    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        # transformers renamed it within the releases that Outplay admits.
        renamed = "cache" in {field.name for field in fields(CausalLMOutputWithPast)}
        self._cache_keyword = "cache" if renamed else "past_key_values"

    def admit(self, waiting: Sequence[Request]) -> int:
        """Only an empty batch admits requests."""
        width = max(len(prompt) for prompt, _ in waiting)
        padded = [(-1,) * (width - len(prompt)) + prompt for prompt, _ in waiting]
        self._tokens = torch.tensor(padded, device=self._model.device)
        self._past: Any = None
        return len(waiting)

    def outputs(self, counts: Sequence[int]) -> Outputs:
        mask = (self._tokens >= 0).long()
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        limit = self._model.short_context_length
        if limit and (positions[:, -1] == limit).any():
            self._past = None  # a row switches to LongRoPE's long frequencies, in its keys too
        new = mask.shape[1] if self._past is None else 1
        outputs, self._past = self._model.forward(
            self._tokens[:, -new:].clamp(min=0),
            positions[:, -new:],
            list(range(new - 1, new * len(mask), new)),
            attention_mask=mask,
            use_cache=True,
            **{} if self._past is None else {self._cache_keyword: self._past},
        )
        return outputs

    def extend(self, rows: Sequence[int], runs: Sequence[Sequence[int]]) -> None:
        live = self._tokens.new_tensor(rows)
        if self._past is not None and len(rows) < len(self._tokens):
            self._past.reorder_cache(live)
        self._tokens = torch.cat([self._tokens[live], live.new_tensor(runs)], dim=1)
