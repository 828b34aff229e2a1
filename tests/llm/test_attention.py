import pytest
import torch

from outplay.llm.attention import (
    SHORTEST_TRUNK,
    TREE_FAMILIES,
    KeyValueStore,
    TreeLayout,
    tree_attention,
)
from outplay.llm.cache import PrefixCache
from outplay.llm.tree import PrefixTree


@pytest.mark.parametrize(
    ("family", "window"), [*((f, None) for f in TREE_FAMILIES), ("mistral", 16)]
)
def test_a_cached_trunk_gives_what_a_padded_batch_gives(load, rng, family, window):
    shape = {"sliding_window": window} if family in ("mistral", "phi3") else None
    start = rng.integers(3, 200, SHORTEST_TRUNK + 9).tolist()
    texts = [start + rng.integers(3, 200, length).tolist() for length in (1, 7, 40, 41, 3)]
    cache, plain = PrefixCache(load(family, shape, tokens_per_pass=32)), PrefixTree()
    cache.run(cache.tree.add([*start[:2], 2])[-1:])
    cache.run(cache.tree.add(start)[-1:])
    found = cache.run([cache.tree.add(text)[-1] for text in texts])
    ends = [plain.add(text)[-1] for text in texts]
    expected = load(family, shape, prefix_tree=False).run(plain, ends)
    torch.testing.assert_close(found.logits, expected.logits, atol=1e-4, rtol=0)


def test_the_trunk_ends_where_the_new_nodes_part():
    tree = PrefixTree()
    tree.add((1, 9))
    shared = tree.add((1, 2, 3, 4))[:3]
    start = len(tree)
    tree.add((1, 2, 3, 4, 5))
    assert tree.trunk(range(start, len(tree))) == tree.add((1, 2, 3, 4))
    tree.add((1, 2, 3, 6))
    assert tree.trunk(range(start, len(tree))) == shared
    tree.add((7,))
    assert tree.trunk(range(start, len(tree))) == []


@pytest.mark.parametrize("cached", [False, True])
def test_bfloat16_does_not_round_large_scores(cached):
    torch.manual_seed(0)
    tree, store, size = PrefixTree(), KeyValueStore() if cached else None, SHORTEST_TRUNK + 16
    tree.add(range(size))
    query, key, value = torch.randn(3, 1, 2, size, 16).bfloat16()
    query[..., 0], key[..., 0] = 64, 64
    query.requires_grad_(not cached)
    for span in [range(size - 8), range(size - 8, size)] if cached else [range(size)]:
        layout = TreeLayout(tree, span, store, query.device)
        parts = (each[:, :, span.start : span.stop] for each in (query, key, value))
        found, _ = tree_attention(None, *parts, None, tree_layout=layout)
    expected = torch.nn.functional.scaled_dot_product_attention(
        query.float(), key.float(), value.float(), is_causal=True
    ).transpose(1, 2)
    torch.testing.assert_close(found[:, -8:].float(), expected[:, -8:], atol=0.02, rtol=0)
