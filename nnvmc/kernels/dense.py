"""A dense layer with its activation and residual, on float16 weights.

A program keeps its columns of the weights in shared memory and walks through the tangents of its
rows. So each tangent is read once and written once, and the sum of their squares, which the
activation's Laplacian needs, never leaves the registers.
"""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import triton
import triton.language as tl

from nnvmc.kernels import device
from nnvmc.kernels.launch import Launch, Shape, Shapes, Tiling, tile_size, tiles
from nnvmc.kernels.tiles import add, load, load_tangent, row_range, store, tangent_rows

WIDEST_INPUTS = 512  # both inputs together, each padded to its tile
_DEPTH = 64
FEW_ROWS = 2048  # which large tiles would not spread over the whole GPU


class Tile(NamedTuple):
    rows: tl.tensor  # of the result
    columns: tl.tensor
    walkers: tl.tensor  # of each row
    sources: tl.tensor  # its row in the inputs


@triton.jit
def weight_tile(
    weights: tl.tensor, inputs: tl.tensor, tile: Tile, INPUT: tl.constexpr, C: tl.constexpr
) -> tl.tensor:
    """The rows for some features of the first INPUT, 0, or the second, 1."""
    if C.WIDTHS[INPUT] % inputs.shape[0]:  # rows beyond the last repeat it, and meet zeros
        inputs = tl.minimum(inputs, C.WIDTHS[INPUT] - 1)
    return load(weights, C.STARTS[INPUT] + inputs, tile.columns, C.FEATURES)


@triton.jit
def fast_tanh(x: tl.tensor) -> tl.tensor:
    """To 5e-7, in six instructions."""
    root = tl.rsqrt(1 + tl.exp2(2.8853900817779268 * x))  # the constant is 2 / ln 2
    return 1 - 2 * root * root


@triton.jit
def _dot(x: tl.tensor, w: tl.tensor) -> tl.tensor:
    """A float32 x is multiplied as two float16 parts."""
    high = x.to(tl.float16)
    if x.dtype == tl.float16:
        return tl.dot(x, w)
    else:
        return add(tl.dot(high, w), tl.dot((x - high).to(tl.float16), w))


@triton.jit
def _product(
    array: tl.tensor, weights: tl.tensor, tile: Tile, INPUT: tl.constexpr, C: tl.constexpr
) -> tl.tensor:
    """x W, for DEPTH features of an INPUT at a time.

    A float32 x is multiplied as two float16 parts, in a unit that lets neither overflow. The high
    parts are summed inside the tensor cores, as the tangents are. Those round towards zero, which
    does no harm only if it shrinks values, tangents and Laplacians alike.
    """
    DEPTH: tl.constexpr = C.DEPTHS[INPUT]
    total = tl.zeros((C.ROW_TILE, C.COLUMN_TILE), tl.float32)
    rest, unit = tl.zeros_like(total), tl.full((C.ROW_TILE, 1), 1e-30, tl.float32)
    for start in tl.range(0, C.WIDTHS[INPUT], DEPTH, num_stages=1 if INPUT else C.STAGES):
        inputs = start + tl.arange(0, DEPTH)
        x = load(array, tile.sources, inputs, C.WIDTHS[INPUT])
        w = weight_tile(weights, inputs, tile, INPUT, C)
        if x.dtype == tl.float16:
            total = tl.dot(x, w, total)
        else:
            larger = tl.maximum(tl.max(tl.abs(x), 1, keep_dims=True) * (1 / 1024), unit)
            x *= 1 / larger
            high = x.to(tl.float16)
            total = tl.dot(high, w, total * (unit / larger))
            rest = tl.dot((x - high).to(tl.float16), w, rest * (unit / larger))
            unit = larger
    if array.dtype.element_ty == tl.float32:
        total = add(total, rest) * unit
    return total


@triton.jit
def own_tile(C: tl.constexpr) -> tuple[Tile, tl.tensor]:
    """And its member of a stack of weights. Each has ROWS rows, which no tile may mix."""
    # Programs that read the same rows run side by side, and share them through the L2 cache.
    ACROSS: tl.constexpr = (C.FEATURES + C.COLUMN_TILE - 1) // C.COLUMN_TILE
    DOWN: tl.constexpr = (C.ROWS + C.ROW_TILE - 1) // C.ROW_TILE
    member = tl.program_id(0) // (ACROSS * DOWN)
    if C.MEMBERS == 1:
        rows = row_range(tl.program_id(0) // ACROSS * C.ROW_TILE, C.ROW_TILE, C.ROWS)
    else:
        rows = row_range(tl.program_id(0) // ACROSS % DOWN * C.ROW_TILE, C.ROW_TILE, C.ROWS)
        rows += member * C.ROWS
    columns = tl.program_id(0) % ACROSS * C.COLUMN_TILE + tl.arange(0, C.COLUMN_TILE)
    walkers = (rows.to(tl.int32) // C.POSITIONS).to(tl.int64)
    sources = rows + walkers * (C.INPUT_POSITIONS - C.POSITIONS) + C.FIRST_POSITION
    return Tile(rows, columns, walkers, sources), member


@triton.jit
def _input_tangent(
    jet: tl.tuple, t: tl.tensor, tile: Tile, INPUT: tl.constexpr, C: tl.constexpr
) -> tl.tensor:
    k = tl.arange(0, C.WIDTH_TILES[INPUT])
    return load_tangent(
        jet, tile.sources, t, k, C.WIDTHS[INPUT], C.INPUT_POSITIONS, C.TANGENTS, C.SPARSE[INPUT]
    )


@triton.jit
def _store_tangents(
    weights: tl.tensor,
    first: tl.tuple,
    second: tl.tuple,
    shared: tl.tuple,
    residual: tl.tuple,
    out: tl.tuple,
    y: tl.tensor,
    tile: Tile,
    C: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Returns the slope of y = tanh(x), and the sum of the squares of x's tangents."""
    rows, columns, walkers, _ = tile
    w1 = weight_tile(weights, tl.arange(0, C.WIDTH_TILES[0]), tile, 0, C)
    if second is not None:
        w2 = weight_tile(weights, tl.arange(0, C.WIDTH_TILES[1]), tile, 1, C)
    slope, squares = 1 - y * y, tl.zeros_like(y)
    for t in tl.range(C.TANGENTS, num_stages=C.STAGES):
        dy = _dot(_input_tangent(first, t, tile, 0, C), w1)
        if second is not None:
            dy = add(dy, _dot(_input_tangent(second, t, tile, 1, C), w2))
        if shared is not None:
            dy = add(dy, load(shared[1], walkers * C.TANGENTS + t, columns, C.FEATURES))
        if C.TANH:
            squares += dy * dy
            dy *= slope
        if residual is not None:
            passed_on = load_tangent(
                residual, rows, t, columns, C.FEATURES, C.POSITIONS, C.TANGENTS, C.SPARSE[2]
            )
            dy = add(dy, passed_on)
        places = tangent_rows(rows, t, C.POSITIONS, C.TANGENTS)
        store(out[1], places, columns, C.FEATURES, C.SCALE * dy)
    return slope, squares


@triton.jit
def _finish(
    out: tl.tuple, y: tl.tensor, residual: tl.tuple, i: tl.constexpr, tile: Tile, C: tl.constexpr
) -> None:
    """Add the residual to part `i` of the jet, scale it and store it."""
    if residual is not None:
        y += load(residual[i], tile.rows, tile.columns, C.FEATURES)
    store(out[i], tile.rows, tile.columns, C.FEATURES, C.SCALE * y)


@triton.jit
def dense_kernel(
    weights: tl.tensor,
    bias: tl.tensor,
    first: tl.tuple,
    second: tl.tuple,
    shared: tl.tuple,
    residual: tl.tuple,
    out: tl.tuple,
    C: tl.constexpr,
) -> None:
    tile, member = own_tile(C)
    if C.MEMBERS > 1:
        weights += member * (C.FAN_IN * C.FEATURES)
        if bias is not None:
            bias += member * C.FEATURES

    y = _product(first[0], weights, tile, 0, C)
    if second is not None:
        y = add(y, _product(second[0], weights, tile, 1, C))
    if shared is not None:
        y += load(shared[0], tile.walkers, tile.columns, C.FEATURES)
    if bias is not None:
        y += tl.load(bias + tile.columns, tile.columns < C.FEATURES, 0.0)[None, :]
    if C.TANH:
        y = fast_tanh(y)
    _finish(out, y, residual, 0, tile, C)

    if C.TANGENTS:
        slope, squares = _store_tangents(weights, first, second, shared, residual, out, y, tile, C)
        lap = _product(first[2], weights, tile, 0, C)
        if second is not None:
            lap += _product(second[2], weights, tile, 1, C)
        if shared is not None:
            lap += load(shared[2], tile.walkers, tile.columns, C.FEATURES)
        if C.TANH:
            lap = slope * (lap - 2 * C.MULTIPLICITY * y * squares)
        _finish(out, lap, residual, 2, tile, C)


def launch(
    weights: Shape,
    bias: Shape | None,
    first: Shapes,
    second: Shapes | None,
    shared: Shapes | None,
    residual: Shapes | None,
    *,
    first_weight: int = 0,
    positions: range | None = None,
    tanh: bool = False,
    scale: float = 1.0,
    multiplicity: int = 1,
) -> Launch:
    """scale * (tanh([first; second] W + shared + bias) + residual), in the types of `first`.

    W starts at row `first_weight` of `weights`. The layer runs at the inputs' `positions`, or at
    all of them, and `shared` is the same at each. `multiplicity` electrons move each tangent.
    Weights and bias may be stacks, whose members take the walkers in equal, consecutive parts.
    """
    inputs = [x[0] for x in (first, second) if x]
    value, constants = placement(weights, inputs, first_weight, positions)
    members, (walkers, *shape) = math.prod(weights.shape[:-2]), value.shape
    rows, features = math.prod(value.shape[:-1]), shape[-1]
    widths = tuple(x.shape[-1] for x in inputs)
    counts = [x[1].shape[1] if x and len(x) > 1 else 0 for x in (first, second, residual, shared)]
    tangents = max(counts)
    derivative = Shape((walkers, tangents, *shape), jnp.float16)
    width_tiles = tuple(map(tile_size, widths))
    extras = bool(shared) + bool(residual)
    is_wide = bool(tangents) and first[1].dtype == jnp.float32
    tiling = _tiling(rows, sum(width_tiles) * (1 + is_wide), features, tangents, extras)
    constants |= {
        "TANGENTS": tangents,
        "MULTIPLICITY": multiplicity,
        "SPARSE": tuple(0 < count < tangents for count in counts[:3]),
        "WIDTH_TILES": width_tiles,
        "DEPTHS": tuple(min(tile, _DEPTH) for tile in width_tiles),
        "TANH": tanh,
        "SCALE": scale,
        "ROW_TILE": tiling.rows,
        "COLUMN_TILE": tiling.columns,
        "STAGES": tiling.stages,
    }
    return Launch(
        dense_kernel,
        (value, derivative, value) if tangents else (value,),
        members * tiles(rows // members, tiling.rows) * tiles(features, tiling.columns),
        tiling.warps,
        value.size * (tangents + 2 if tangents else 1) * (2 * sum(widths) + 3 * tanh + extras),
        constants,
    )


def placement(
    weights: Shape, inputs: Sequence[Shape], first_weight: int, positions: range | None
) -> tuple[Shape, dict[str, Hashable]]:
    """The result's values, and the constants with which a tile finds its rows and its weights."""
    *stack, fan_in, features = weights.shape
    walkers, *all_positions, width = inputs[0].shape
    own = [len(positions)] if positions else all_positions
    return Shape((walkers, *own, features), inputs[0].dtype), {
        "MEMBERS": math.prod(stack),
        "FAN_IN": fan_in,
        "FEATURES": features,
        "ROWS": walkers * math.prod(own) // math.prod(stack),
        "POSITIONS": math.prod(own),
        "FIRST_POSITION": positions.start if positions else 0,
        "INPUT_POSITIONS": math.prod(all_positions),
        "STARTS": (first_weight, first_weight + width),
        "WIDTHS": tuple(x.shape[-1] for x in inputs),
    }


def _tiling(rows: int, width: int, features: int, tangents: int, extras: int) -> Tiling:
    """The fastest on an H100 that fits. `extras` counts the operands added to the product."""
    columns = min(tile_size(features), 128)
    if columns <= 32 and width <= 64:
        return Tiling(32, columns, 2, 3)
    if not tangents:
        return Tiling(64, columns, 4, 3) if rows > FEW_ROWS else Tiling(64, min(columns, 32), 4, 5)

    def shared_bytes(t: Tiling) -> int:
        """The weights, each stage's operands, and the result, all in float16."""
        results = t.rows * t.columns * (1 + extras * (t.stages - 1))
        return 2 * (width * (t.columns + t.stages * t.rows) + results)

    large = [Tiling(64, columns, 8, stages) for stages in (3, 2)] if rows > FEW_ROWS else []
    small = [Tiling(32, min(columns, 64), 4, stages) for stages in (3, 2)]
    fitting = (t for t in large + small if shared_bytes(t) <= device.shared_bytes())
    return next(fitting, Tiling(16, min(columns, 32), 2, 2))
