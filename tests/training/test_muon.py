import pytest
import torch

from outplay.training.muon import Muon, orthogonalise


@pytest.mark.parametrize("shape", [(4, 20), (20, 4)])
def test_a_step_is_the_gradients_singular_vectors_at_the_learning_rate(shape):
    torch.manual_seed(0)
    weights = [torch.nn.Parameter(torch.zeros(shape)) for _ in range(2)]
    for weight, scale in zip(weights, (1e-3, 10), strict=True):
        weight.grad = scale * torch.randn(shape)
    Muon([{"params": weights, "lr": 0.01}]).step()
    for weight in weights:
        left, _, right = torch.linalg.svd(weight.grad, full_matrices=False)
        assert torch.allclose(weight, -0.01 * 20**0.5 * left @ right, atol=1e-5)
        assert weight.square().mean().sqrt().item() == pytest.approx(0.01, rel=1e-3)


def test_directions_that_a_gradient_lacks_get_no_step():
    """A new adapter's first matrix has no gradient at all, since its second is zero."""
    torch.manual_seed(0)
    steps = orthogonalise(torch.stack([torch.zeros(4, 20), torch.randn(4, 1) @ torch.randn(1, 20)]))
    assert not steps[0].any()
    assert torch.linalg.svdvals(steps[1]).tolist() == pytest.approx([1, 0, 0, 0], abs=0.01)
