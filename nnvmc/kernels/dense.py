"""A dense layer on arrays, with its activation and residual; and what `dense_jets` shares."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import triton
import triton.language as tl

from nnvmc.kernels.halves import times_at_any_size
from nnvmc.kernels.launch import Launch, Shape, Shapes, Tiling, tile_size, tiles
from nnvmc.kernels.tiles import LOG2_E, add, load, row_range, store

WIDEST_INPUTS = 512  # both inputs together, each padded to its tile
FEW_ROWS = 2048  # which large tiles would not spread over the whole GPU
_DEPTH = 64


class Tile(NamedTuple):
    rows: tl.tensor  # of the result
    columns: tl.tensor
    walkers: tl.tensor  # of each row
    sources: tl.tensor  # its row in the inputs
    member: tl.tensor  # of a stack of weights. Each has ROWS rows, which no tile may mix.


@triton.jit
def own_tile(C: tl.constexpr) -> Tile:
    # Programs that read the same rows run side by side, and share them through the L2 cache.
    down, member = tl.program_id(0) // C.ACROSS, tl.zeros((), tl.int32)
    if C.MEMBERS > 1:
        down, member = down % C.DOWN, down // C.DOWN
    rows = row_range(down * C.ROW_TILE, C.ROW_TILE, C.ROWS) + member * C.ROWS
    columns = tl.program_id(0) % C.ACROSS * C.COLUMN_TILE + tl.arange(0, C.COLUMN_TILE)
    walkers = (rows.to(tl.int32) // C.POSITIONS).to(tl.int64)
    sources = rows + walkers * (C.INPUT_POSITIONS - C.POSITIONS) + C.FIRST_POSITION
    return Tile(rows, columns, walkers, sources, member)


@triton.jit
def weight_tiles(
    weights: tl.tuple, inputs: tl.tensor, tile: Tile, INPUT: tl.constexpr, C: tl.constexpr
) -> tl.tuple:
    """As `halves.times` takes them, for some features of the first INPUT, 0, or the second, 1."""
    if C.WIDTHS[INPUT] % inputs.shape[0]:  # rows beyond the last repeat it, and meet zeros
        inputs = tl.minimum(inputs, C.WIDTHS[INPUT] - 1)
    inputs += C.STARTS[INPUT] + tile.member * C.FAN_IN
    w: tl.tuple = (load(weights[0], inputs, tile.columns, C.FEATURES),)
    if len(weights) > 1:
        units = tl.load(weights[2] + tile.columns, tile.columns < C.FEATURES, 0.0)
        w += load(weights[1], inputs, tile.columns, C.FEATURES), units
    return w


@triton.jit
def fast_tanh(x: tl.tensor) -> tl.tensor:
    """To 5e-7, in six instructions."""
    root = tl.rsqrt(1 + tl.exp2(2 * LOG2_E * x))
    return 1 - 2 * root * root


@triton.jit
def silu_and_derivatives(x: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    e = tl.exp2(-LOG2_E * tl.abs(x))
    large = 1 / (1 + e)
    large += large * tl.fma(-e, large, 1 - large)
    s, rest = tl.where(x < 0, e * large, large), tl.where(x < 0, large, e * large)
    return x * s, s * (1 + x * rest), s * rest * (2 + x * (rest - s))


@triton.jit
def add_offsets(
    y: tl.tensor, shared: tl.tensor, bias: tl.tensor, tile: Tile, C: tl.constexpr
) -> tl.tensor:
    if shared is not None:
        y = add(y, load(shared, tile.walkers, tile.columns, C.FEATURES))
    if bias is not None:
        y += tl.load(bias + tile.member * C.FEATURES + tile.columns, tile.columns < C.FEATURES, 0.0)
    return y


@triton.jit
def finish(out: tl.tensor, y: tl.tensor, residual: tl.tensor, tile: Tile, C: tl.constexpr) -> None:
    """Add the residual, scale and store."""
    if residual is not None:
        y = add(y, load(residual, tile.rows, tile.columns, C.FEATURES))
    store(out, tile.rows, tile.columns, C.RESULT_WIDTH, C.SCALE * y)


@triton.jit
def _product(
    total: tl.tensor,
    array: tl.tensor,
    weights: tl.tuple,
    tile: Tile,
    INPUT: tl.constexpr,
    C: tl.constexpr,
) -> tl.tensor:
    """total + x W, for DEPTH features of an INPUT at a time."""
    DEPTH: tl.constexpr = C.DEPTHS[INPUT]
    for start in tl.range(0, C.WIDTHS[INPUT], DEPTH, num_stages=1 if INPUT else C.STAGES):
        inputs = start + tl.arange(0, DEPTH)
        x = load(array, tile.sources, inputs, C.WIDTHS[INPUT])
        w = weight_tiles(weights, inputs, tile, INPUT, C)
        if x.dtype == tl.float16:
            total = tl.dot(x, w[0], total)
        else:
            total += times_at_any_size(x, w, False)
    return total


@triton.jit
def dense_kernel(
    weights: tl.tuple,
    bias: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    shared: tl.tensor,
    residual: tl.tensor,
    out: tl.tuple,
    C: tl.constexpr,
) -> None:
    tile = own_tile(C)
    y = _product(tl.zeros((C.ROW_TILE, C.COLUMN_TILE), tl.float32), first, weights, tile, 0, C)
    if second is not None:
        y = _product(y, second, weights, tile, 1, C)
    y = add_offsets(y, shared, bias, tile, C)
    if C.TANH:
        y = fast_tanh(y)
        slope = 1 - y * y
    elif C.SILU:
        y, slope, _ = silu_and_derivatives(y)
    finish(out[0], y, residual, tile, C)
    if len(out) > 1:
        store(out[1], tile.rows, tile.columns, C.FEATURES, slope)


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
    silu: bool = False,
    scale: float = 1.0,
    slopes: bool = False,
) -> Launch:
    """scale * (f([first; second] W + shared + bias) + residual), in the type of `first`.

    `weights` is one float16 matrix or `ops.products.Halves`, and W starts at its `first_weight`.
    The layer runs at the inputs' `positions`, or at all of them, and `shared` is the same at each.
    A float16 matrix and its bias may be stacks, whose members take the walkers in equal parts.
    With `slopes`, those of the `tanh` or `silu` are a second result.
    """
    inputs = [x for x in (first, second) if x]
    out, constants = placement(weights[0], inputs, first_weight, positions)
    widths = [tile_size(x.shape[-1]) for x in inputs]
    tiling = _tiling(math.prod(out.shape[:-1]), sum(widths), out.shape[-1], first.dtype.itemsize)
    constants |= {
        "TANH": tanh,
        "SILU": silu,
        "SCALE": scale,
        "DEPTHS": tuple(min(x, _DEPTH) for x in widths),
    }
    flops = out.size * (2 * sum(x.shape[-1] for x in inputs) + 3 * (tanh or silu))
    return tiled(dense_kernel, (out,) * (1 + slopes), tiling, flops, constants)


def placement(
    weights: Shape, inputs: Sequence[Shape], first_weight: int, positions: range | None
) -> tuple[Shape, dict[str, Any]]:
    """The result's values, and the constants with which a tile finds its rows and its weights."""
    *stack, fan_in, features = weights.shape
    walkers, *all_positions, width = inputs[0].shape
    own = [len(positions)] if positions else all_positions
    return Shape((walkers, *own, features), inputs[0].dtype), {
        "MEMBERS": math.prod(stack),
        "FAN_IN": fan_in,
        "FEATURES": features,
        "RESULT_WIDTH": features,
        "ROWS": walkers * math.prod(own) // math.prod(stack),
        "POSITIONS": math.prod(own),
        "FIRST_POSITION": positions.start if positions else 0,
        "INPUT_POSITIONS": math.prod(all_positions),
        "STARTS": (first_weight, first_weight + width),
        "WIDTHS": tuple(x.shape[-1] for x in inputs),
    }


def tiled(
    kernel: triton.JITFunction,
    outputs: Shapes | tuple[Shapes, ...],
    tiling: Tiling,
    flops: float,
    constants: dict[str, Any],
) -> Launch:
    """One program for each tile of a layer, whose `constants` include those of its `placement`."""
    down = tiles(constants["ROWS"], tiling.rows)
    across = tiles(constants["FEATURES"], tiling.columns)
    sizes = {"ROW_TILE": tiling.rows, "COLUMN_TILE": tiling.columns, "STAGES": tiling.stages}
    constants = constants | sizes | {"DOWN": down, "ACROSS": across}
    programs = constants["MEMBERS"] * down * across
    return Launch(
        kernel, outputs, programs, tiling.warps, flops, constants, registers=tiling.registers
    )


def _tiling(rows: int, width: int, features: int, itemsize: int) -> Tiling:
    """The fastest on an H100."""
    columns = min(tile_size(features), 128)
    if columns <= 32 and width <= 64:
        return Tiling(32, columns, 2, 3)
    if rows > FEW_ROWS:
        columns = min(columns, 64) if features <= 128 and rows < 8 * FEW_ROWS else columns
        return Tiling(64, columns, 4, 3 if itemsize == 2 else 2)
    return Tiling(64, min(columns, 32), 4, 5 if itemsize == 2 else 3)
