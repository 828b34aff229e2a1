"""Free writing, in batches that drop each row as it ends."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from outplay.errors import require
from outplay.llm.cache import PrefixCache
from outplay.llm.grammar import Guides
from outplay.llm.model import LanguageModel
from outplay.llm.rows import PaddedRows, Rows, TreeRows
from outplay.llm.sequence import SequenceState
from outplay.llm.tensors import copy_to_device
from outplay.llm.tree import pack
from outplay.llm.types import Completion, Sampling, Tokens

# Writing keeps only keys and values, so a padded batch can hold more tokens than one that trains.
PADDED_TOKENS_FACTOR = 8
MAX_ROWS = 256
ROUND_TOKENS = 256
# The static decoder's tokens are not in the prefix cache, so each of its rounds needs a prefill.
COMPILED_ROUND_TOKENS = 1024
VOCABULARY_CHUNK = 256


def generate(
    model: LanguageModel,
    requests: Sequence[tuple[Tokens, Sampling]],
    cache: PrefixCache | None = None,
) -> list[Completion]:
    """The model's own generation settings (top-k, penalties, a minimum length) are never used.

    `max_tokens` is clamped to the context window. Memory is reserved for one round of tokens at a
    time, so a high limit that few sequences reach does not shrink the batches.
    """
    cache = cache or PrefixCache(model)
    sequences = [
        SequenceState(model.chat, prompt, clamp_to_context_window(model, prompt, sampling))
        for prompt, sampling in requests
    ]
    while unfinished := [sequence for sequence in sequences if not sequence.is_done]:
        for sequence in unfinished:
            sequence.start_round(ROUND_TOKENS if model.compiled is None else COMPILED_ROUND_TOKENS)
        for rows, batch in _split_into_batches(model, unfinished, cache):
            _generate(model, rows, batch)
    return [sequence.build_completion() for sequence in sequences]


def clamp_to_context_window(model: LanguageModel, prompt: Tokens, sampling: Sampling) -> Sampling:
    model.require_fits(len(prompt))
    remaining_tokens = max((model.context_window or sys.maxsize) - len(prompt), 1)
    if sampling.max_tokens <= remaining_tokens:
        return sampling
    return replace(sampling, max_tokens=remaining_tokens)


def _split_into_batches(
    model: LanguageModel, sequences: list[SequenceState], cache: PrefixCache
) -> Iterator[tuple[Rows, list[SequenceState]]]:
    requests = [sequence.build_request() for sequence in sequences]
    decoder = model.get_decoder()
    if decoder and all(len(prompt) + count <= decoder.max_length for prompt, count in requests):
        from outplay.llm.compiled.decode_batch import PagedDecodeBatch

        # Sorted prompts share their prefixes with their neighbors.
        order = sorted(range(len(requests)), key=requests.__getitem__)
        yield PagedDecodeBatch(cache, decoder), [sequences[index] for index in order]
        return
    budget = model.cache_tokens if model.uses_tree else PADDED_TOKENS_FACTOR * model.tokens_per_pass
    # A number that is no token stands for each reply, which shares nothing with the others.
    longest = [[prompt + (-1 - row,) * count] for row, (prompt, count) in enumerate(requests)]
    for indices in pack(longest, budget, model.uses_tree):
        for start in range(0, len(indices), MAX_ROWS):
            cache.make_room(budget)
            rows = TreeRows(cache) if model.uses_tree else PaddedRows(model)
            yield rows, [sequences[index] for index in indices[start : start + MAX_ROWS]]


@torch.no_grad()
def _generate(model: LanguageModel, rows: Rows, replies: Sequence[SequenceState]) -> None:
    requests = [reply.build_request() for reply in replies]
    live: list[int] = []
    admitted_count = 0
    vocabulary = model.network.get_output_embeddings().out_features
    guides = Guides(model.chat, [reply.sampling.grammar for reply in replies], vocabulary)
    for row, reply in enumerate(replies):
        guides.advance([row] * len(reply.tokens), reply.tokens)

    while live or admitted_count < len(requests):
        if admitted_count < len(requests):
            count = rows.admit(requests[admitted_count : admitted_count + MAX_ROWS])
            live += range(admitted_count, admitted_count + count)
            admitted_count += count
        writing = [replies[row] for row in live]
        counts = [len(reply.unscored) + 1 for reply in writing]
        logits, hidden = outputs = rows.outputs(counts)
        if len(logits) > len(live):
            tips = [end - 1 for end in accumulate(counts)]
            logits, hidden = logits[tips], hidden[tips]
        values = torch.zeros(len(live)) if model.value_head is None else model.value_head(hidden)
        tokens, logprobs = draw(
            guides.restrict(logits, live),
            [reply.sampling.temperature for reply in writing],
            [reply.rng.random() for reply in writing],
        )
        require(
            not math.isnan(sum(logprobs)),
            f"{model.name} gave NaN logits; its weights have diverged",
        )
        guides.advance(live, tokens)
        if any(reply.sampling.with_perplexity for reply in writing):
            _accumulate_likelihood(writing, outputs.logits, tokens)
        for place, value in enumerate(values.tolist()):
            writing[place].add_drawn(tokens[place], logprobs[place], value)

        # What a grammar forces takes one pass, and not one for each token.
        going, runs = [place for place, reply in enumerate(writing) if reply.remaining_tokens], []
        for place in going:
            reply = writing[place]
            most = min(reply.remaining_tokens - 1, model.tokens_per_pass // len(going))
            may_skip = rows.takes_runs and not reply.sampling.stop
            forced = guides.skip_forced(live[place], most if may_skip else 0)
            reply.add_forced(forced)
            runs.append([tokens[place], *forced])
        live = [live[place] for place in going]
        if live or admitted_count < len(requests):
            rows.extend(going, runs)


def _accumulate_likelihood(
    replies: Sequence[SequenceState], logits: Tensor, drawn: Sequence[int]
) -> None:
    """`logits` has a row for each reply's unscored tokens, and then for the one just drawn."""
    owners, tokens = zip(
        *(
            (reply, token)
            for reply, last in zip(replies, drawn, strict=True)
            for token in (*reply.unscored, last)
        ),
        strict=True,
    )
    logprobs = logits.log_softmax(1)[range(len(tokens)), list(tokens)].tolist()
    for reply, logprob in zip(owners, logprobs, strict=True):
        reply.negative_log_likelihood -= logprob


def draw(
    logits: Tensor, temperatures: list[float], points: list[float]
) -> tuple[list[int], list[float]]:
    """Each row's token at a point of its cumulative distribution, and its log-probability.

    A chunk is drawn first and then a token in it: a running sum over a whole vocabulary is slow.
    """
    scale, quantiles = copy_to_device(np.array([temperatures, points], float), logits.device)
    weights = (logits / torch.where(scale > 0, scale, 1.0).to(logits.dtype)[:, None]).softmax(1)
    if spare := -weights.shape[1] % VOCABULARY_CHUNK:
        weights = torch.nn.functional.pad(weights, (0, spare))
    chunks = weights.unflatten(1, (-1, VOCABULARY_CHUNK))
    rows = torch.arange(len(weights), device=weights.device)
    chunk, within = _invert(chunks.sum(2), quantiles)
    tokens = chunk * VOCABULARY_CHUNK + _invert(chunks[rows, chunk], within)[0]
    tokens = tokens.clamp(max=logits.shape[1] - 1)  # NaN weights select the padding
    logprobs = weights[rows, tokens].log()
    if 0 in temperatures:
        tokens = torch.where(scale > 0, tokens, logits.argmax(1))
        logprobs = logprobs * (scale > 0)  # NaN stays NaN
    return tokens.tolist(), logprobs.tolist()


def _invert(weights: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """The entry of each row that a point in [0, 1) falls in, and where in that entry it falls."""
    cumulative = weights.cumsum(1, dtype=torch.float64)
    targets = points.clamp(0, 1 - 1e-12)[:, None] * cumulative[:, -1:]
    entries = torch.searchsorted(cumulative, targets, right=True)
    entries = entries.clamp(max=weights.shape[1] - 1)  # NaN sorts past the end
    within = 1 - (cumulative.gather(1, entries) - targets) / weights.gather(1, entries)
    return entries[:, 0], within[:, 0]
