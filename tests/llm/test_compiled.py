"""The GPU path against the padded path. On a CPU the same graphs are traced and run uncompiled."""

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.attention.flex_attention import create_mask

from outplay.errors import OutplayError
from outplay.llm.attention import TREE_FAMILIES
from outplay.llm.compiled import runner
from outplay.llm.compiled.flex import BLOCK_SIZE, FlexLayout
from outplay.llm.compiled.paged import PagedLayout
from outplay.llm.sampling import generate
from outplay.llm.scoring import score_replies
from outplay.llm.tree import ROOT, PrefixTree
from outplay.llm.types import Sampling

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SHAPE = {"hidden_size": 64, "head_dim": 16}
WINDOWED = {"mistral", "gemma3_text", "phi3"}
MODELS = [
    ("qwen3", "cpu"),
    ("mistral", "cpu"),
    *(pytest.param(family, "cuda", marks=cuda) for family in TREE_FAMILIES),
]


@pytest.fixture
def load_pair(load):
    """Return a compiled model, the padded reference, and the compiled model's graph counter."""

    def load_pair(family, device, **changes):
        torch._dynamo.reset()
        shape = {"hidden_size": 64} if family == "gpt2" else SHAPE
        shape = shape | ({"sliding_window": 16} if family in WINDOWED else {})
        model = load(family, shape, device=device, **{"cache_gb": 0.01} | changes)
        counter = CompileCounterWithBackend("aot_eager")
        if device == "cpu":
            model.compile_layers(counter)
        assert model.compiled is not None
        return model, load(family, shape, prefix_tree=False), counter

    return load_pair


def make_requests(count, seed=0):
    rng = np.random.default_rng(seed)
    prefix = tuple(rng.integers(3, 200, 70).tolist())
    prompts = [prefix + tuple(rng.integers(3, 200, n).tolist()) for n in rng.integers(0, 30, 7)]
    prompts += [(5,), prefix[:9]]
    return [
        (prompts[index % len(prompts)], Sampling(index % 3 / 2, 1 + index % 11, index))
        for index in range(count)
    ]


def assert_same_completions(actual, expected):
    # A rounding difference can move a sample across a token boundary.
    pairs = [(a, e) for a, e in zip(actual, expected, strict=True) if a.tokens == e.tokens]
    assert len(pairs) >= 0.98 * len(expected)
    for found, reference in pairs:
        assert found.logprobs == pytest.approx(reference.logprobs, abs=1e-3)


@pytest.mark.parametrize("window", [None, 5])
def test_flex_mask_matches_dense_mask(rng, window):
    tree = PrefixTree()
    for _ in range(60):
        parent = int(rng.integers(ROOT, len(tree)))
        tree.add(rng.integers(0, 3, rng.integers(1, 20)).tolist(), parent)
    layout = FlexLayout.from_tree(tree, torch.device("cpu"))
    size = len(layout.depths)
    expected = torch.eye(size, dtype=torch.bool)
    for node in range(len(tree)):
        expected[node, tree.path(node)[-(window or size) :]] = True
    mask = layout.build_block_mask(size, window)
    assert torch.equal(create_mask(mask.mask_mod, 1, 1, size, size, "cpu")[0, 0], expected)
    required = expected.view(-1, BLOCK_SIZE, size // BLOCK_SIZE, BLOCK_SIZE).any(3).any(1)
    for counts, indices, relation in (
        (layout.key_block_counts, layout.key_blocks, required),
        (layout.query_block_counts, layout.query_blocks, required.T),
    ):
        for count, listed, row in zip(counts, indices, relation, strict=True):
            assert set(row.nonzero()[:, 0].tolist()) <= set(listed[:count].tolist())


@pytest.mark.parametrize(("family", "device"), MODELS)
def test_compiled_scoring_matches_padded_path(load_pair, monkeypatch, family, device):
    model, reference, counter = load_pair(family, device)
    monkeypatch.setattr(runner, "CHUNK_LOGITS", 50_000)
    # A CPU has no FlexAttention backward kernel, but the uncompiled graph needs none.
    monkeypatch.setattr("torch.nn.attention.flex_attention._validate_device", lambda *_: None)

    def score(model, completions):
        model.network.zero_grad()
        scores = [part.cpu() for part in score_replies(model, completions, 0.7)]
        (scores[0] @ torch.linspace(-1, 1, len(scores[0])) + scores[2][:, 0].sum()).backward()
        return [*scores, torch.cat([w.grad.flatten().cpu() for w in model.trainable().values()])]

    for count in (90, 1, 40):
        completions = generate(reference, make_requests(count, seed=count))
        pairs = zip(score(model, completions), score(reference, completions), strict=True)
        for actual, expected in pairs:
            assert (actual - expected).norm() < 1e-3 * expected.norm()
    if device == "cpu":
        assert counter.frame_count == 2  # one layer graph and the output layer, for every size


@pytest.mark.parametrize(("family", "device"), MODELS)
def test_static_decoding_matches_padded_path(load_pair, family, device):
    model, reference, counter = load_pair(family, device)
    requests = make_requests(300)
    assert_same_completions(generate(model, requests), generate(reference, requests))
    if device == "cpu":
        model.cache_tokens, model._decoder = 700, None  # a pool of another size
        generate(model, requests[:3])
        assert counter.frame_count == 1


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=cuda)])
def test_static_decoding_reuses_slots_of_a_small_pool(load_pair, device):
    model, reference, _ = load_pair("qwen3", device, cache_gb=1e-4)
    assert len(model.get_decoder().pools[0]) < 200
    grammar = 'root ::= "the move is " [a-z] [a-z] " and that is all"'
    requests = [*make_requests(40), ((5, 6), Sampling(1.0, 40, 0, (), grammar, True))]
    actual, expected = generate(model, requests), generate(reference, requests)
    assert_same_completions(actual, expected)
    assert actual[-1].perplexity == pytest.approx(expected[-1].perplexity, rel=1e-3)
    # A sequence that is longer than the pool takes the eager path.
    too_long = [(tuple(range(3, 300)), Sampling(1.0, 3, 0))]
    assert_same_completions(generate(model, too_long), generate(reference, too_long))
    with pytest.raises(OutplayError, match="context window of 512"):
        generate(model, [((5,) * 600, Sampling(1.0, 1, 0))])


@cuda
def test_cuda_graphs_follow_weight_changes(load_pair):
    model, reference, _ = load_pair("qwen3", "cuda")
    requests = make_requests(20)
    generate(model, requests)
    with model.without_adapter(), reference.without_adapter():
        assert_same_completions(generate(model, requests), generate(reference, requests))
    for in_place in (True, False):
        for weight in (*model.trainable().values(), *reference.trainable().values()):
            weight.data = weight.data.mul_(1.5) if in_place else weight.data * 1.5
        assert_same_completions(generate(model, requests), generate(reference, requests))


@cuda
@pytest.mark.parametrize("mode", ["all_moves", "sampled"])
@pytest.mark.parametrize("checkpointing", [False, True])
def test_compiled_training_matches_eager_training(make_trainer, model_config, mode, checkpointing):
    torch._dynamo.reset()
    metrics = []
    for is_compiled in (True, False):
        model = model_config("qwen3", SHAPE, device="cuda", compile=is_compiled, cache_gb=0.01)
        trainer = make_trainer(model=model, mode=mode, activation_checkpointing=checkpointing)
        assert (trainer.policy.model.compiled is not None) == is_compiled
        steps = [trainer.step(step) for step in (1, 2, 3)]
        assert steps[0]["max_log_ratio"] < 1e-3
        metrics.append([step[key] for step in steps for key in ("grad_norm", "entropy", "reward")])
    assert metrics[0] == pytest.approx(metrics[1], rel=0.02, abs=1e-3)


def test_parity_check_rejects_wrong_attention(load_pair, monkeypatch):
    model, reference, _ = load_pair("qwen3", "cpu")
    completions = generate(reference, make_requests(5))
    for layout in (FlexLayout, PagedLayout):
        monkeypatch.setattr(layout, "attend", lambda _, query, *__: query.transpose(1, 2))
    with (
        torch.no_grad(),
        pytest.raises(OutplayError, match=r"hidden states .* model.compile=false"),
    ):
        score_replies(model, completions, 1.0)
    with pytest.raises(OutplayError, match=r"decoded states .* model.compile=false"):
        generate(model, make_requests(5))
