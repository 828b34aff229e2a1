import numpy as np
import pytest

from outplay.training.ppo.lessons import sample_systematically

PROBABILITIES = np.array([0.5, 0.2, 0.1, 0.1, 0.05, 0.05, 0.0])


@pytest.mark.parametrize("count", [1, 4, 6, 20])
def test_state_sampling_matches_probabilities_at_any_batch_size(rng, count):
    batches = [sample_systematically(PROBABILITIES, count, rng) for _ in range(4000)]
    counts = np.array([np.bincount(batch, minlength=len(PROBABILITIES)) for batch in batches])
    assert counts.mean(0) / count == pytest.approx(PROBABILITIES, abs=0.02)
    assert (counts <= np.ceil(count * PROBABILITIES)).all()
