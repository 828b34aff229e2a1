"""The Triton kernel against its specification: on a GPU, and in Triton's interpreter on a CPU."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

from outplay.llm.compiled.paged import UNLIMITED_WINDOW, compute_reference_attention


def assert_kernel_matches(device, dtype, token_count, heads, key_heads, width, window):
    from outplay.llm.compiled.paged_kernel import launch_paged_attention

    torch.manual_seed(0)
    with torch.device(device):
        page_table = torch.randperm(token_count * 700, dtype=torch.int32).view(token_count, 700)
        page_table[:-6, :550] = page_table[0, :550].clone()
        sequences, positions = torch.arange(token_count), torch.randint(550, 700, (token_count,))
        positions[-4:] = torch.arange(4)
        pool = torch.randn(page_table.numel(), 2 * key_heads, width, dtype=dtype)
        query = torch.randn(token_count, heads, width, dtype=dtype)
        key_value = torch.randn(token_count, 2 * key_heads, width, dtype=dtype)
    indices = (page_table, sequences, positions, 0.3, window)
    inputs = (tensor.to(torch.float32, copy=True) for tensor in (query, key_value, pool))
    expected = compute_reference_attention(*inputs, *indices)
    actual = launch_paged_attention(query, key_value, pool, *indices)
    tolerance = 1e-4 if dtype == torch.float32 else 0.04
    torch.testing.assert_close(actual.float(), expected, atol=tolerance, rtol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    "shape",
    [
        (256, 16, 8, 128, UNLIMITED_WINDOW),
        (16, 32, 8, 128, UNLIMITED_WINDOW),
        (512, 9, 3, 64, 100),
        (256, 4, 4, 96, 7),
    ],
)
def test_paged_kernel_matches_reference_on_cuda(shape):
    assert_kernel_matches("cuda", torch.bfloat16, *shape)


def test_paged_kernel_matches_reference_in_interpreter(needs):
    needs(find_spec("triton"), "Triton is not installed")
    # Triton reads this variable when it is imported.
    subprocess.run(
        [sys.executable, __file__], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True
    )


if __name__ == "__main__":
    from outplay.llm.compiled import paged_kernel

    assert_kernel_matches("cpu", torch.float32, 8, 2, 1, 16, 100)
    paged_kernel.MIN_PROGRAM_COUNT = 1  # tiles of several tokens
    for window in (UNLIMITED_WINDOW, 100):
        assert_kernel_matches("cpu", torch.float32, 12, 6, 2, 24, window)
