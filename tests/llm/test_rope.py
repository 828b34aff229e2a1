import json
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from outplay.llm.sampling import generate
from outplay.llm.scoring import score_replies
from outplay.llm.types import Sampling


@torch.no_grad()
def test_longrope_scores_do_not_depend_on_other_sequences(load, model_folder):
    shape = {"original_max_position_embeddings": 32}
    directory = Path(model_folder("phi3", **shape))
    config = json.loads((directory / "config.json").read_text())
    config["rope_parameters"] |= shape | {
        "rope_type": "longrope",
        "short_factor": [1.0] * 6,
        "long_factor": [8.0] * 6,
    }
    (directory / "config.json").write_text(json.dumps(config))
    model, network = load("phi3", shape), AutoModelForCausalLM.from_pretrained(directory).eval()
    # One sequence stays short, one passes the limit while it is sampled, and one starts beyond it.
    requests = [(tuple(range(5, 5 + length)), Sampling(1.0, 6, 0)) for length in (10, 30, 50)]
    with model.without_adapter():
        completions = generate(model, requests)
        scored = score_replies(model, completions, 1.0).logprobs
    expected = [
        network(torch.tensor([c.prompt + c.tokens[:index]]))
        .logits[0, -1]
        .log_softmax(0)[token]
        .item()
        for c in completions
        for index, token in enumerate(c.tokens)
    ]
    assert [logprob for c in completions for logprob in c.logprobs] == pytest.approx(
        expected, abs=1e-4
    )
    assert scored.tolist() == pytest.approx(expected, abs=1e-4)
