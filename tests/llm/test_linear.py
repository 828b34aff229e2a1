import pytest
import torch

from outplay.llm import linear
from outplay.llm.attention import TREE_FAMILIES
from outplay.llm.sampling import generate
from outplay.llm.types import Sampling


@pytest.mark.parametrize("family", TREE_FAMILIES)
def test_packed_weights_write_the_same_with_and_without_the_adapter(load, monkeypatch, family):
    monkeypatch.setattr(linear, "MIN_WEIGHTS", 1000)
    # A pass in the middle of this prompt needs no output.
    model, requests = load(family, tokens_per_pass=8), [(tuple(range(5, 30)), Sampling(1, 6, 0))]

    def logprobs():
        with model.without_adapter():
            beneath = generate(model, requests)[0].logprobs
        return generate(model, requests)[0].logprobs + beneath

    expected = logprobs()
    linear.pack_weights(model.network)
    assert (
        model.network.get_output_embeddings().weight.numel() == 0
        or not torch.backends.mkldnn.is_available()
    )
    assert logprobs() == pytest.approx(expected, abs=1e-4)


def test_a_merged_adapter_writes_as_it_did(load):
    model, requests = load(), [(tuple(range(5, 30)), Sampling(1, 6, 0))]
    expected = generate(model, requests)[0].logprobs
    with model.without_adapter():
        assert generate(model, requests)[0].logprobs != pytest.approx(expected, abs=1e-4)
    assert not model.for_inference().has_adapter
    assert generate(model, requests)[0].logprobs == pytest.approx(expected, abs=1e-4)
