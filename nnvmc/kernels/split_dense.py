"""A float32 dense layer on tensor cores, from float16 parts (Ootomo and Yokota, arXiv:2203.03341).

Each factor is (high + low) * unit, with a unit for each row of the inputs and each column of the
weights, so 22 bits are kept at any magnitude. All products but low * low are summed. The weights do
not fit in shared memory beside float32 tangents, so those come as rows like any other.
"""

import math

import triton
import triton.language as tl

from nnvmc.kernels.dense import FEW_ROWS, Tile, fast_tanh, own_tile, placement, weight_tile
from nnvmc.kernels.launch import Launch, Shape, Shapes, Tiling, tile_size, tiles
from nnvmc.kernels.tiles import load, store

_DEPTH = 64


@triton.jit
def _largest(x: tl.tensor, tile: Tile, INPUT: tl.constexpr, C: tl.constexpr) -> tl.tensor:
    DEPTH: tl.constexpr = C.DEPTHS[INPUT]
    sizes = tl.zeros((C.ROW_TILE, DEPTH), tl.float32)
    for start in tl.range(0, C.WIDTHS[INPUT], DEPTH, loop_unroll_factor=4):
        entries = load(x, tile.sources, start + tl.arange(0, DEPTH), C.WIDTHS[INPUT])
        sizes = tl.maximum(sizes, tl.abs(entries))
    return tl.max(sizes, 1, keep_dims=True)


@triton.jit
def _summed(
    sums: tl.tuple,
    x: tl.tensor,
    scale: tl.tensor,
    weights: tl.tuple,
    tile: Tile,
    INPUT: tl.constexpr,
    C: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """`sums` of the large products and of the small ones, with those of one INPUT added."""
    DEPTH: tl.constexpr = C.DEPTHS[INPUT]
    large, small = sums
    for start in tl.range(0, C.WIDTHS[INPUT], DEPTH, num_stages=C.STAGES):
        inputs = start + tl.arange(0, DEPTH)
        scaled = load(x, tile.sources, inputs, C.WIDTHS[INPUT]) * scale
        high = scaled.to(tl.float16)
        low = (scaled - high).to(tl.float16)
        w_high = weight_tile(weights[0], inputs, tile, INPUT, C)
        w_low = weight_tile(weights[1], inputs, tile, INPUT, C)
        small = tl.dot(high, w_low, tl.dot(low, w_high, small))
        large = tl.dot(high, w_high, large)
    return large, small


@triton.jit
def split_dense_kernel(
    weights: tl.tuple,
    bias: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    shared: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    C: tl.constexpr,
) -> None:
    tile, _ = own_tile(C)
    largest = _largest(first, tile, 0, C)
    if second is not None:
        largest = tl.maximum(largest, _largest(second, tile, 1, C))
    # The power of two that leaves the row below 2048. It scales exactly.
    exponent = tl.maximum(largest, 1e-30).to(tl.int32, bitcast=True) & 0x7F800000
    unit = exponent.to(tl.float32, bitcast=True) * (1 / 1024)
    scale = tl.div_rn(1.0, unit)

    zeros = tl.zeros((C.ROW_TILE, C.COLUMN_TILE), tl.float32)
    large, small = _summed((zeros, zeros), first, scale, weights, tile, 0, C)
    if second is not None:
        large, small = _summed((large, small), second, scale, weights, tile, 1, C)
    is_column = tile.columns < C.FEATURES
    y = (large + small) * unit * tl.load(weights[2] + tile.columns, is_column, 0.0)[None, :]
    if shared is not None:
        y += load(shared, tile.walkers, tile.columns, C.FEATURES)
    if bias is not None:
        y += tl.load(bias + tile.columns, is_column, 0.0)[None, :]
    if C.TANH:
        y = fast_tanh(y)
    if residual is not None:
        y += load(residual, tile.rows, tile.columns, C.FEATURES)
    store(out, tile.rows, tile.columns, C.FEATURES, C.SCALE * y)


def launch(
    weights: Shapes,
    bias: Shape | None,
    first: Shape,
    second: Shape | None,
    shared: Shape | None,
    residual: Shape | None,
    *,
    first_weight: int = 0,
    positions: range | None = None,
    tanh: bool = False,
    scale: float = 1.0,
) -> Launch:
    """As `dense.launch` does for arrays, on `weights` that are `ops.products.Halves`."""
    inputs = [x for x in (first, second) if x]
    out, constants = placement(weights[0], inputs, first_weight, positions)
    rows, features = math.prod(out.shape[:-1]), out.shape[-1]
    tiling = _tiling(rows, features)
    constants |= {
        "DEPTHS": tuple(min(tile_size(x.shape[-1]), _DEPTH) for x in inputs),
        "TANH": tanh,
        "SCALE": scale,
        "ROW_TILE": tiling.rows,
        "COLUMN_TILE": tiling.columns,
        "STAGES": tiling.stages,
    }
    programs = tiles(rows, tiling.rows) * tiles(features, tiling.columns)
    flops = out.size * (2 * sum(x.shape[-1] for x in inputs) + 3 * tanh)
    return Launch(split_dense_kernel, out, programs, tiling.warps, flops, constants)


def _tiling(rows: int, features: int) -> Tiling:
    return Tiling(64, min(tile_size(features), 128 if rows > FEW_ROWS else 32), 4, 2)
