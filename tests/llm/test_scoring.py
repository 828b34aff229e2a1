import pytest
import torch
from transformers import AutoModelForCausalLM

from outplay.errors import OutplayError
from outplay.llm.attention import TREE_FAMILIES
from outplay.llm.config import ModelConfig
from outplay.llm.loading import find_model, load_model
from outplay.llm.sampling import generate
from outplay.llm.scoring import Choice, score_choices, score_replies
from outplay.llm.types import Sampling
from outplay.solvers.table import game_table
from outplay.tasks.games import Nim, TicTacToe
from outplay.tasks.games.prompt import move_options, move_prompt

WINDOWED = {"mistral", "gemma3_text", "phi3"}
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def choices(model, follow_all=True):
    turns = [game_table(game).turn(view) for game in (TicTacToe(), Nim()) for view in (0, 30, 300)]
    prompts = model.chat.prompts([move_prompt(turn) for turn in turns])
    return [
        Choice(p, tuple(map(model.chat.reply, move_options(t))), range(len(t.legal) * follow_all))
        for p, t in zip(prompts, turns, strict=True)
    ]


def scores_and_gradient(model):
    scores = torch.stack(score_choices(model, choices(model), 0.8))
    scores = scores[scores.isfinite()].cpu()
    (scores * torch.linspace(-1, 1, len(scores))).sum().backward()
    return scores.detach(), torch.cat([w.grad.flatten().cpu() for w in model.trainable().values()])


@pytest.mark.parametrize(
    ("family", "device"),
    [*((family, "cpu") for family in TREE_FAMILIES), pytest.param("llama", "cuda", marks=cuda)],
)
def test_tree_and_plain_passes_agree_in_logprobs_and_gradients(load, family, device):
    shape = {"sliding_window": 16} if family in WINDOWED else {}
    tree, plain = load(family, shape, device=device), load(family, shape, prefix_tree=False)
    assert tree.uses_tree and not plain.uses_tree
    (tree_scores, tree_gradient), (scores, gradient) = map(scores_and_gradient, (tree, plain))
    torch.testing.assert_close(tree_scores, scores, atol=1e-4, rtol=1e-5)
    assert (tree_gradient - gradient).norm() < 1e-4 * gradient.norm()
    assert tree.tokens_computed < plain.tokens_computed / 5


def unaided_logprob(network, prompt, reply):
    logits = network(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(1)[range(len(reply)), reply].sum().item()


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2", "pretrained"])
@torch.no_grad()
def test_scores_equal_those_of_transformers_on_one_text(model_config, family):
    real = family == "pretrained"
    config = ModelConfig(dtype="float32", device="cpu") if real else model_config(family)
    source = find_model(config.name)
    model = load_model(source, config)
    assert model.uses_tree == (family != "gemma2")
    network = AutoModelForCausalLM.from_pretrained(source.base, dtype=torch.float32).eval()
    scores = score_choices(model, choices(model), 1.0)
    for row, choice in enumerate(choices(model)):
        expected = unaided_logprob(network, choice.prompt, choice.options[1])
        assert (scores.logprobs + scores.log_allowed)[row, 1] == pytest.approx(expected, abs=1e-3)


@torch.no_grad()
def test_the_move_distribution_sums_to_one_and_needs_no_tails(load):
    model = load()
    whole = score_choices(model, choices(model), 1.0).logprobs
    tokens = model.tokens_computed
    pruned = score_choices(model, choices(model, follow_all=False), 1.0).logprobs
    torch.testing.assert_close(pruned, whole, atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(whole.exp().sum(1), torch.ones(6))
    assert model.tokens_computed - tokens < tokens


@pytest.mark.parametrize("prefix_tree", [True, False])
@torch.no_grad()
def test_gpt2_scores_and_states_are_the_same_alone_and_beside_longer_texts(load, prefix_tree):
    model = load("gpt2", prefix_tree=prefix_tree)
    replies = generate(
        model, [(c.prompt, Sampling(1.0, 3 + i, i)) for i, c in enumerate(choices(model))]
    )
    together = score_replies(model, replies, 1.0)
    alone = [score_replies(model, [reply], 1.0) for reply in replies]
    for joint, parts in zip(together, zip(*alone, strict=True), strict=True):
        torch.testing.assert_close(joint, torch.cat(parts), atol=1e-4, rtol=1e-4)


def test_a_prompt_past_the_context_window_is_an_error(load):
    with pytest.raises(OutplayError, match=r"600 tokens does not fit .* 512"):
        generate(load(), [((5,) * 600, Sampling(1.0, 1, 0))])
