"""Log-probabilities from one pass: of every allowed reply, or of replies already written."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outplay.errors import require
from outplay.llm.cache import PrefixCache
from outplay.llm.chat import ChatFormat
from outplay.llm.model import LanguageModel
from outplay.llm.tensors import copy_to_device, gather_logprobs
from outplay.llm.tree import PrefixTree, pack
from outplay.llm.types import Completion, Question, Tokens


@dataclass(frozen=True)
class Choice:
    """A prompt and its allowed replies, each with its stop token."""

    prompt: Tokens
    options: tuple[Tokens, ...]
    # Options to follow to their end. The others are computed only as far as they branch.
    followed: Sequence[int] = ()


def encode_choices(chat: ChatFormat, questions: Sequence[Question]) -> list[Choice]:
    prompts = chat.prompts([messages for messages, _ in questions])
    return [
        Choice(prompt, tuple(map(chat.reply, options)))
        for prompt, (_, options) in zip(prompts, questions, strict=True)
    ]


class ChoiceScores(NamedTuple):
    """Both are [choices, most options], with -inf past a choice's last option."""

    # Under constrained decoding: each token is drawn from those that keep the reply allowed.
    logprobs: Tensor
    # For followed options, the log-probability that free writing stays allowed at each of their
    # tokens. Added to `logprobs`, it gives the probability of writing just that and stopping.
    log_allowed: Tensor


class ReplyScores(NamedTuple):
    """Each is flat over all the reply tokens, in order."""

    logprobs: Tensor
    entropy: Tensor
    hidden: Tensor  # [tokens, width]: the state that each token was drawn from


class OptionTrie(NamedTuple):
    """The prefixes of a choice's options after which the next token is scored."""

    prefixes: list[Tokens]
    allowed_tokens: list[list[int]]  # after each prefix
    steps: NDArray[np.int64]  # [steps, 3]: prefix, index in its allowed tokens, and option


class ChoiceBatch(NamedTuple):
    """The host-side inputs of one forward pass over some choices."""

    tree: PrefixTree
    nodes: list[int]  # one for each prefix of each choice
    allowed_tokens: NDArray[np.int64]  # [nodes, most allowed tokens], padded with -1
    steps: NDArray[np.int64]  # as in `OptionTrie`, with flat indices into `nodes` and `shape`
    shape: tuple[int, int]  # choices, and most options


@lru_cache(16_384)
def _build_option_trie(options: tuple[Tokens, ...], followed: tuple[int, ...]) -> OptionTrie:
    following: dict[Tokens, set[int]] = {}
    for option in options:
        for length, token in enumerate(option):
            following.setdefault(option[:length], set()).add(token)
    required = {options[i][:length] for i in followed for length in range(len(options[i]))}
    prefixes = [p for p in following if not p or len(following[p]) > 1 or p in required]
    allowed_tokens = [sorted(following[prefix]) for prefix in prefixes]
    prefix_indices = {prefix: index for index, prefix in enumerate(prefixes)}
    steps = [
        (index, allowed_tokens[index].index(token), column)
        for column, option in enumerate(options)
        for length, token in enumerate(option)
        if (index := prefix_indices.get(option[:length])) is not None
    ]
    return OptionTrie(prefixes, allowed_tokens, np.array(steps))


def _get_option_trie(choice: Choice) -> OptionTrie:
    return _build_option_trie(choice.options, tuple(choice.followed))


def choice_passes(model: LanguageModel, choices: Sequence[Choice]) -> list[list[int]]:
    groups = [
        [choice.prompt + prefix for prefix in _get_option_trie(choice).prefixes]
        for choice in choices
    ]
    return pack(groups, model.microbatch_tokens, model.uses_tree)


def reply_passes(model: LanguageModel, completions: Sequence[Completion]) -> list[list[int]]:
    return pack(
        [[c.prompt + c.tokens[:-1]] for c in completions], model.microbatch_tokens, model.uses_tree
    )


def build_choice_batch(choices: Sequence[Choice], tree: PrefixTree) -> ChoiceBatch:
    width = max(len(choice.options) for choice in choices)
    nodes: list[int] = []
    allowed_tokens: list[list[int]] = []
    steps = []
    for index, choice in enumerate(choices):
        end, trie = tree.add(choice.prompt)[-1], _get_option_trie(choice)
        steps.append(np.add(trie.steps, (len(nodes), 0, index * width)))
        nodes += [tree.add(prefix, end)[-1] if prefix else end for prefix in trie.prefixes]
        allowed_tokens += trie.allowed_tokens
    padded_tokens = np.array(list(zip_longest(*allowed_tokens, fillvalue=-1))).T
    return ChoiceBatch(tree, nodes, padded_tokens, np.concatenate(steps), (len(choices), width))


def score_choices(
    model: LanguageModel,
    choices: Sequence[Choice],
    temperature: float,
    cache: PrefixCache | None = None,
) -> ChoiceScores:
    batch = build_choice_batch(choices, PrefixTree() if cache is None else cache.tree)
    return score_choice_batch(model, batch, temperature, cache)


def score_choice_batch(
    model: LanguageModel, batch: ChoiceBatch, temperature: float, cache: PrefixCache | None = None
) -> ChoiceScores:
    padded_tokens = copy_to_device(batch.allowed_tokens, model.device)
    tokens = padded_tokens.clamp(min=0)
    if cache is None:
        logprobs = model.score_tokens(batch.tree, batch.nodes, tokens, temperature).logprobs
    else:
        logprobs, _ = gather_logprobs(cache.run(batch.nodes).logits, tokens, temperature, False)
    masses = logprobs.masked_fill(padded_tokens < 0, -torch.inf).logsumexp(1)
    nodes, columns, options = copy_to_device(batch.steps, model.device).unbind(1)
    empty = logprobs.new_full((math.prod(batch.shape),), -torch.inf).index_fill(0, options, 0.0)
    return ChoiceScores(
        empty.index_add(0, options, logprobs[nodes, columns] - masses[nodes]).view(batch.shape),
        empty.index_add(0, options, masses[nodes]).view(batch.shape),
    )


def score_each(
    model: LanguageModel,
    choices: Sequence[Choice],
    temperature: float,
    cache: PrefixCache | None = None,
) -> Iterator[tuple[int, ChoiceScores]]:
    """Any number of choices, with no gradient: each one's index and its own row of scores."""
    cache = cache if model.uses_tree else None
    for indices in choice_passes(model, choices):
        if cache is not None:
            cache.make_room(model.microbatch_tokens)
        with torch.no_grad():
            scores = score_choices(model, [choices[i] for i in indices], temperature, cache)
        require(not scores.logprobs.isnan().any(), f"{model.name} gave NaN logits")
        logprobs, log_allowed = scores.logprobs.cpu(), scores.log_allowed.cpu()
        for row, index in enumerate(indices):
            count = len(choices[index].options)
            yield index, ChoiceScores(logprobs[row, :count], log_allowed[row, :count])


def score_replies(
    model: LanguageModel, completions: Sequence[Completion], temperature: float
) -> ReplyScores:
    tree = PrefixTree()
    nodes = [
        node
        for completion in completions
        for node in tree.add(completion.prompt + completion.tokens[:-1])[-len(completion.tokens) :]
    ]
    tokens = [token for completion in completions for token in completion.tokens]
    # Each distinct node is scored once, with a column for each distinct token that follows it.
    edges, edge_indices = np.unique(np.array(nodes) << 32 | np.array(tokens), return_inverse=True)
    distinct, starts, edge_rows = np.unique(edges >> 32, return_index=True, return_inverse=True)
    edge_columns = np.arange(len(edges)) - starts[edge_rows]
    candidates = np.zeros((len(distinct), edge_columns.max() + 1), np.int64)
    candidates[edge_rows, edge_columns] = edges & (2**32 - 1)
    scores = model.score_tokens(
        tree,
        distinct.tolist(),
        copy_to_device(candidates, model.device),
        temperature,
        with_entropy=True,
    )
    indices = np.stack([edge_rows[edge_indices], edge_columns[edge_indices]])
    rows, columns = copy_to_device(indices, model.device)
    return ReplyScores(scores.logprobs[rows, columns], scores.entropy[rows], scores.hidden[rows])
