from hypothesis import given
from hypothesis import strategies as st

from outplay.llm.tree import PrefixTree, pack

sequences = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8), min_size=1, max_size=12)


@given(sequences)
def test_each_prefix_is_one_node(texts):
    tree = PrefixTree()
    for text in texts:
        nodes = tree.add(text)
        assert [tree.tokens[node] for node in tree.path(nodes[-1])] == text
        assert [tree.depths[node] for node in nodes] == list(range(len(text)))
    assert len(tree) == len({tuple(text[: n + 1]) for text in texts for n in range(len(text))})


@given(sequences)
def test_a_node_sees_its_ancestors_and_nothing_else(texts):
    tree = PrefixTree()
    nodes = [tree.add(text)[-1] for text in texts]
    keys, mask = tree.ancestry(nodes)
    for node, row in zip(nodes, mask, strict=True):
        assert [key for key, seen in zip(keys, row, strict=True) if seen] == tree.path(node)


@given(sequences, st.integers(1, 20))
def test_passes_hold_every_group_once_and_keep_near_the_budget(texts, budget):
    passes = pack([[text] for text in texts], budget)
    assert sorted(index for indices in passes for index in indices) == list(range(len(texts)))
    for indices in passes:
        tree = PrefixTree()
        for index in indices[:-1]:
            tree.add(texts[index])
        assert len(tree) < budget
