"""Attention for a decode step, over a preallocated KV pool with pages of one token."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

UNLIMITED_WINDOW = 2**30


class PagedLayout(NamedTuple):
    pools: tuple[Tensor, ...]  # for each layer, [slots, key heads + value heads, width]
    page_table: Tensor  # [sequences, positions]: the slot of each token
    sequences: Tensor  # [tokens]: each new token's row in `page_table`
    positions: Tensor  # [tokens]

    def mark_dynamic(self) -> None:
        for tensor in (self.sequences, self.positions, *self.pools):
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        torch._dynamo.maybe_mark_dynamic(self.page_table, 1)

    def select_layer(self, index: int) -> Self:
        """Keep one layer's pool, so that every layer has the same compiled graph."""
        return self._replace(pools=(self.pools[index],))

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        output: Tensor = paged_attention(
            query[0].transpose(0, 1).contiguous(),
            torch.cat([key[0].transpose(0, 1), value[0].transpose(0, 1)], dim=1).contiguous(),
            self.pools[0],
            self.page_table,
            self.sequences,
            self.positions,
            scale,
            window or UNLIMITED_WINDOW,
        )
        return output[None]


def compute_reference_attention(
    query: Tensor,
    key_value: Tensor,
    pool: Tensor,
    page_table: Tensor,
    sequences: Tensor,
    positions: Tensor,
    scale: float,
    window: int,
) -> Tensor:
    """Write `key_value` to `pool`, then attend to each token's sequence up to its position.

    `query` and the result are [tokens, heads, width]. This is the CUDA kernel's specification.
    """
    pool[page_table[sequences, positions]] = key_value
    columns = torch.arange(int(positions.max()) + 1, device=query.device)
    keys, values = pool[page_table[sequences, : len(columns)]].transpose(1, 2).chunk(2, dim=1)
    distances = positions[:, None] - columns
    visible = ((distances >= 0) & (distances < window))[:, None, None]
    return nn.functional.scaled_dot_product_attention(
        query[:, :, None], keys, values, visible, scale=scale, enable_gqa=True
    )[:, :, 0].contiguous()


paged_attention = torch.library.custom_op(
    "outplay::paged_attention", compute_reference_attention, mutates_args=["pool"]
)
paged_attention.register_fake(lambda query, *_: torch.empty_like(query))


@paged_attention.register_kernel("cuda")
def _run_kernel(*arguments: Tensor) -> Tensor:
    # Triton is absent from CPU builds of torch.
    from outplay.llm.compiled.paged_kernel import launch_paged_attention

    return launch_paged_attention(*arguments)  # type: ignore[arg-type]
