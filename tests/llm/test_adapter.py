import pytest
import torch

from outplay.llm import model as model_module
from outplay.llm.tree import PrefixTree


def logits(model):
    tree = PrefixTree()
    return model.run(tree, tree.add(range(5, 30))).logits


@pytest.mark.parametrize(
    ("family", "dtype", "error"),
    [("llama", "float32", 1e-5), ("gpt2", "float32", 1e-5), ("llama", "bfloat16", 0.05)],
)
def test_fused_adapters_give_pefts_outputs_and_gradients(load, monkeypatch, family, dtype, error):
    def figures(model):
        outputs = logits(model)
        outputs.logsumexp(1).sum().backward()
        return outputs, torch.cat([w.grad.flatten() for w in model.trainable().values()])

    fused = figures(load(family, dtype=dtype))
    monkeypatch.setattr(model_module, "fuse_adapters", lambda network: None)
    for found, expected in zip(fused, figures(load(family, dtype=dtype)), strict=True):
        assert found.dtype == torch.float32
        assert (found - expected).norm() < error * expected.norm()


@torch.no_grad()
def test_a_bfloat16_adapter_is_served_as_it_was_trained(load):
    model = load(dtype="bfloat16")
    expected = logits(model)
    assert torch.equal(logits(model.for_inference()), expected)
