"""Triton kernels for `paged.compute_reference_attention`.

One program takes one key head and a tile of neighboring tokens. It reads the prefix that their
sequences share once, and then each sequence's own suffix.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

MIN_DOT_SIZE = 16  # of each dimension of tl.dot
MAX_TILE_SIZE = 4
KEY_BLOCK_BYTES = 16_384  # bounds the shared memory
# Larger tiles save reads, but leave fewer programs to fill the GPU.
MIN_PROGRAM_COUNT = 256


@triton.jit
def _write_slots(
    key_value, pool, page_table, sequences, positions, table_width,
    SLOT_SIZE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0)
    slot = tl.load(
        page_table + tl.load(sequences + token) * table_width + tl.load(positions + token)
    )
    offsets = tl.arange(0, BLOCK)
    values = tl.load(key_value + token * SLOT_SIZE + offsets, offsets < SLOT_SIZE)
    tl.store(pool + slot.to(tl.int64) * SLOT_SIZE + offsets, values, offsets < SLOT_SIZE)


@triton.jit
def _attend(
    query, pool, page_table, sequences, positions, output, table_width, scale, window,
    KEY_HEADS: tl.constexpr, GROUP: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr,
    BLOCK_QUERIES: tl.constexpr, BLOCK_KEYS: tl.constexpr, BLOCK_WIDTH: tl.constexpr,
):  # fmt: skip
    first_token, key_head = tl.program_id(0) * TILE, tl.program_id(1)
    tile_tables = page_table + tl.load(sequences + first_token + tl.arange(0, TILE)) * table_width
    min_position = tl.min(tl.load(positions + first_token + tl.arange(0, TILE))).to(tl.int32)
    shared_length = min_position
    if TILE > 1:
        for scan_start in range(0, min_position, 512):
            scanned = scan_start + tl.arange(0, 512)
            pages = tl.load(tile_tables[:, None] + scanned, scanned[None, :] < min_position, 0)
            mismatches = tl.where(tl.max(pages, 0) != tl.min(pages, 0), scanned, min_position)
            shared_length = tl.minimum(shared_length, tl.min(mismatches))
    else:
        shared_length = min_position * 0

    # A query is one head of one token.
    queries, widths = tl.arange(0, BLOCK_QUERIES), tl.arange(0, BLOCK_WIDTH)
    tokens = first_token + queries // GROUP
    is_query = queries < TILE * GROUP
    offsets = ((tokens * KEY_HEADS + key_head) * GROUP + queries % GROUP)[:, None] * WIDTH + widths
    query_mask = is_query[:, None] & (widths < WIDTH)[None, :]
    query_block = tl.load(query + offsets, query_mask, 0.0)
    window_starts = tl.load(positions + tokens, is_query, 0).to(tl.int32) - window + 1

    maximum = tl.full([BLOCK_QUERIES], -1e30, tl.float32)
    total = tl.zeros([BLOCK_QUERIES], tl.float32)
    accumulator = tl.zeros([BLOCK_QUERIES, BLOCK_WIDTH], tl.float32)
    # Segment 0 is the shared prefix, and segment i the suffix of the tile's i-th token.
    for segment in range(TILE + 1):
        token = first_token + tl.maximum(segment - 1, 0)
        table = page_table + tl.load(sequences + token) * table_width
        start = tl.maximum(tl.where(segment == 0, 0, shared_length), min_position - window + 1)
        stop = tl.where(segment == 0, shared_length, tl.load(positions + token).to(tl.int32) + 1)
        is_active = (segment == 0) | (tokens == token)
        for block_start in range(start, stop, BLOCK_KEYS):
            columns = block_start + tl.arange(0, BLOCK_KEYS)
            slots = tl.load(table + columns, columns < stop, 0).to(tl.int64)
            pointers = pool + (slots * (2 * KEY_HEADS) + key_head)[:, None] * WIDTH + widths
            key_mask = (columns < stop)[:, None] & (widths < WIDTH)[None, :]
            keys = tl.load(pointers, key_mask, 0.0)
            values = tl.load(pointers + KEY_HEADS * WIDTH, key_mask, 0.0)
            scores = tl.dot(query_block, tl.trans(keys), input_precision="ieee") * scale
            visible = is_active[:, None] & (columns < stop)[None, :]
            visible &= columns[None, :] >= window_starts[:, None]
            scores = tl.where(visible, scores, -float("inf"))
            new_maximum = tl.maximum(maximum, tl.max(scores, 1))
            weights, decay = tl.exp(scores - new_maximum[:, None]), tl.exp(maximum - new_maximum)
            total = total * decay + tl.sum(weights, 1)
            accumulator = accumulator * decay[:, None]
            accumulator += tl.dot(weights.to(values.dtype), values, input_precision="ieee")
            maximum = new_maximum
    tl.store(output + offsets, accumulator / total[:, None], query_mask)


def launch_paged_attention(
    query: Tensor,
    key_value: Tensor,
    pool: Tensor,
    page_table: Tensor,
    sequences: Tensor,
    positions: Tensor,
    scale: float,
    window: int,
) -> Tensor:
    """The token count must be a multiple of `MAX_TILE_SIZE`."""
    (token_count, heads, width), key_heads = query.shape, pool.shape[1] // 2
    group, slot_size, table_width = heads // key_heads, pool.stride(0), page_table.stride(0)
    _write_slots[(token_count,)](
        *(key_value, pool, page_table, sequences, positions, table_width),
        SLOT_SIZE=slot_size,
        BLOCK=triton.next_power_of_2(slot_size),
    )
    tile = MAX_TILE_SIZE if token_count * key_heads >= MAX_TILE_SIZE * MIN_PROGRAM_COUNT else 1
    block_width = max(triton.next_power_of_2(width), MIN_DOT_SIZE)
    output = torch.empty_like(query)
    _attend[token_count // tile, key_heads](
        *(query, pool, page_table, sequences, positions, output, table_width, scale, window),
        KEY_HEADS=key_heads,
        GROUP=group,
        WIDTH=width,
        TILE=tile,
        BLOCK_QUERIES=max(triton.next_power_of_2(tile * group), MIN_DOT_SIZE),
        BLOCK_KEYS=min(max(KEY_BLOCK_BYTES // (block_width * query.itemsize), MIN_DOT_SIZE), 64),
        BLOCK_WIDTH=block_width,
        num_stages=2,
    )
    return output
