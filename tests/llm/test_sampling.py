import numpy as np
import pytest
import torch

from outplay.llm.sampling import draw, generate
from outplay.llm.scoring import score_replies
from outplay.llm.tree import PrefixTree
from outplay.llm.types import Sampling

# The second prompt is a prefix of the first, and the third shares only a token with them.
PROMPTS = [(5, 6, 7, 8, 9), (5, 6, 7), (5, 20, 21, 22)]


@pytest.mark.parametrize("temperature", [1.0, 0.6, 1.5])
@pytest.mark.parametrize("prefix_tree", [True, False])
def test_sampler_and_trainer_agree_whatever_the_generation_config(load, temperature, prefix_tree):
    model = load("gpt2", prefix_tree=prefix_tree)
    model.network.generation_config.update(
        do_sample=True, top_k=2, min_length=9, repetition_penalty=2.0
    )
    requests = [(p, Sampling(temperature, 8, seed)) for seed, p in enumerate(PROMPTS * 20)]
    replies = generate(model, requests)
    sampled = torch.tensor([logprob for reply in replies for logprob in reply.logprobs])
    scored = score_replies(model, replies, temperature).logprobs
    torch.testing.assert_close(scored, sampled, atol=1e-4, rtol=0)
    assert len({reply.tokens[0] for reply in replies}) > 2 * len(PROMPTS)


@pytest.mark.parametrize("temperature", [1.0, 0.6, 1.5])
@torch.no_grad()
def test_mean_sampled_kl_matches_exact_kl(load, temperature):
    model, prompt = load(), PROMPTS[0]

    def next_token():
        tree = PrefixTree()
        return (model.run(tree, tree.add(prompt)[-1:]).logits[0] / temperature).log_softmax(0)

    policy = next_token()
    with model.without_adapter():
        reference = next_token()
    replies = generate(model, [(prompt, Sampling(temperature, 1, seed)) for seed in range(20_000)])
    gaps = np.array([reply.logprobs[0] - reference[reply.tokens[0]].item() for reply in replies])
    exact, error = (policy.exp() @ (policy - reference)).item(), gaps.std() / len(gaps) ** 0.5
    assert exact > 4 * error
    assert gaps.mean() == pytest.approx(exact, abs=3 * error)


def test_a_row_writes_the_same_in_any_batch_with_its_own_settings(load):
    model = load()
    requests = [(p, Sampling(0.5 + seed / 4, 2 + seed, seed)) for seed, p in enumerate(PROMPTS * 2)]
    together = [reply.tokens for reply in generate(model, requests)]
    assert together == [generate(model, [request])[0].tokens for request in requests]
    assert [len(tokens) for tokens in together] == [2, 3, 4, 5, 6, 7]


def test_rows_that_write_the_same_text_are_computed_once(load):
    model = load()
    generate(model, [(PROMPTS[0], Sampling(1.0, 6, 0))] * 50)
    assert model.tokens_computed == len(PROMPTS[0]) + 5


def test_a_draw_is_the_inverse_of_the_cumulative_distribution(rng):
    logits, points = torch.tensor(rng.normal(0, 3, (200, 1000))), rng.random(200)
    logits[:, ::3] = -torch.inf
    odds = (logits / 0.7).softmax(1)
    expected = torch.searchsorted(odds.cumsum(1), torch.tensor(points)[:, None])[:, 0]
    tokens, logprobs = draw(logits, [0.7] * 199 + [0], points.tolist())
    assert tokens == [*expected[:-1].tolist(), logits[-1].argmax()]
    assert logprobs == pytest.approx([*odds[range(199), expected[:-1]].log().tolist(), 0])


def test_a_stop_string_ends_its_row_alone(load):
    model = load()
    whole = generate(model, [(PROMPTS[0], Sampling(1.0, 20, 0))])[0]
    stop = whole.text[8:12]
    cut, other = generate(model, [(PROMPTS[0], Sampling(1.0, 20, 0, s)) for s in ((stop,), ())])
    assert (cut.text, cut.finished, other.text) == (whole.text.split(stop)[0], True, whole.text)
    assert len(cut.tokens) < 13


def test_the_padded_path_keeps_a_cache_and_drops_finished_rows(load):
    model = load(prefix_tree=False)
    generate(model, [(PROMPTS[0], Sampling(1.0, length, 0)) for length in (2, 9)])
    assert model.tokens_computed == 2 * len(PROMPTS[0]) + 1 + 8


@pytest.mark.parametrize("prefix_tree", [True, False])
def test_generate_does_not_depend_on_round_length(load, monkeypatch, prefix_tree):
    model, grammar = load(prefix_tree=prefix_tree), 'root ::= [a-z] "the move is " [a-z]{9}'
    requests = [(p, Sampling(1.0, 20, 1, (), g, True)) for p in PROMPTS for g in (None, grammar)]
    expected = generate(model, requests)
    monkeypatch.setattr("outplay.llm.sampling.ROUND_TOKENS", 2)
    actual = generate(model, requests)
    assert [(c.prompt, c.tokens) for c in actual] == [(c.prompt, c.tokens) for c in expected]
    assert [c.perplexity for c in actual] == pytest.approx([c.perplexity for c in expected], 1e-4)


def test_generate_clamps_max_tokens_to_context_window(load):
    (completion,) = generate(load(), [((5,) * 508, Sampling(1.0, 1024, 0))])
    assert (len(completion.tokens), completion.finished) == (4, False)
