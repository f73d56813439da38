"""A dense layer on jets, with its activation and residual.

A program holds its columns of the weights and walks through the tangents of its rows. So each
tangent is read once and written once, and the sum of their squares, which the activation's
Laplacian needs, never leaves the registers. Wide layers compute the FLIPPED product W^T x^T, as
only the left factor of a product can stay in registers.

Tensor cores round their sums towards zero. That does no harm only if it shrinks values, tangents
and Laplacians alike, so all three go through the same products, and nothing else enters those sums.
"""

from typing import NamedTuple

import jax.numpy as jnp
import triton
import triton.language as tl

from nnvmc.kernels import dense, device
from nnvmc.kernels.dense import (
    Tile,
    add_offsets,
    finish,
    own_tile,
    silu_and_derivatives,
    weight_tiles,
)
from nnvmc.kernels.halves import fairly_rounded, times, times_at_any_size
from nnvmc.kernels.launch import Launch, Shape, Shapes, Tiling, tile_size
from nnvmc.kernels.tiles import LOG2_E, add, load, load_tangent, store, tangent_rows

WIDEST_TILE = 128


@triton.jit
def tanh_and_slope(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The slope is not 1 - y^2, which near saturation would be all rounding error."""
    e = tl.exp2(-2 * LOG2_E * tl.abs(x))
    s = 1 / (1 + e)
    s += s * tl.fma(-e, s, 1 - s)
    return tl.where(x < 0, e - 1, 1 - e) * s, 4 * e * s * s


@triton.jit
def _held(weights: tl.tuple, tile: Tile, C: tl.constexpr) -> tl.tuple:
    """For each input, as `times` takes them."""
    held: tl.tuple = ()
    for i in tl.static_range(len(C.WIDTHS)):
        w = weight_tiles(weights, tl.arange(0, C.WIDTH_TILES[i]), tile, i, C)
        if C.FLIPPED:
            # Triton would keep a tile that is only loaded in shared memory, and not in registers.
            high = w[0].T + 0.0 if C.IN_REGISTERS else w[0].T
            w = (high, w[1].T, w[2]) if len(w) > 1 else (high,)
        held += (w,)
    return held


@triton.jit
def _product(
    jets: tl.tuple, PART: tl.constexpr, held: tl.tuple, tile: Tile, C: tl.constexpr
) -> tl.tensor:
    """That of the values or the Laplacians."""
    total = tl.zeros((C.ROW_TILE, C.COLUMN_TILE), tl.float32)
    for i in tl.static_range(len(jets)):
        x = load(jets[i][PART], tile.sources, tl.arange(0, C.WIDTH_TILES[i]), C.WIDTHS[i])
        total += times_at_any_size(x, held[i], C.FLIPPED)
    return total


@triton.jit
def _tangents(jets: tl.tuple, t: tl.tensor, tile: Tile, C: tl.constexpr) -> tl.tuple:
    loaded: tl.tuple = ()
    for i in tl.static_range(len(jets)):
        k = tl.arange(0, C.WIDTH_TILES[i])
        dx = load_tangent(
            jets[i], tile.sources, t, k, C.WIDTHS[i], C.INPUT_POSITIONS, C.TANGENTS, C.SPARSE[i]
        )
        loaded += (dx,)
    return loaded


@triton.jit
def _own_result(results: tl.tuple, C: tl.constexpr) -> tl.tuple:
    """The jet that has this program's columns, placed so that their numbers hold in it."""
    out, first = results[0], tl.program_id(0) * C.COLUMN_TILE % C.FEATURES
    for k in tl.static_range(1, len(results)):
        start = k * C.RESULT_WIDTH
        value, tangents, laplacian = results[k]
        is_own = first >= start
        out = (
            tl.where(is_own, value - start, out[0]),
            tl.where(is_own, tangents - start, out[1]),
            tl.where(is_own, laplacian - start, out[2]),
        )
    return out


@triton.jit
def dense_jets_kernel(
    weights: tl.tuple,
    bias: tl.tensor,
    first: tl.tuple,
    second: tl.tuple,
    shared: tl.tuple,
    residual: tl.tuple,
    results: tl.tuple,
    C: tl.constexpr,
) -> None:
    tile, out = own_tile(C), _own_result(results, C)
    rows, columns, walkers, _, _ = tile
    jets, held = (first,) if second is None else (first, second), _held(weights, tile, C)

    y = _product(jets, 0, held, tile, C)
    y = add_offsets(y, None if shared is None else shared[0], bias, tile, C)
    if C.TANH:
        y, slope = tanh_and_slope(y)
    elif C.SILU:
        y, slope, curvature = silu_and_derivatives(y)
    finish(out[0], y, None if residual is None else residual[0], tile, C)
    lap = _product(jets, 2, held, tile, C)
    lap = add_offsets(lap, None if shared is None else shared[2], None, tile, C)
    if C.SILU:
        lap *= slope
    elif not C.TANH:
        finish(out[2], lap, None if residual is None else residual[2], tile, C)

    if C.STAGES == 1:  # shared memory is full, so the next tangent waits in registers
        coming = _tangents(jets, 0, tile, C)
    for t in tl.range(C.TANGENTS, num_stages=C.STAGES):
        if C.STAGES == 1:
            dx = coming
            coming = _tangents(jets, tl.minimum(t + 1, C.TANGENTS - 1), tile, C)
        else:
            dx = _tangents(jets, t, tile, C)
        dy = times(dx[0], held[0], C.FLIPPED)
        if second is not None:
            dy = add(dy, times(dx[1], held[1], C.FLIPPED))
        if shared is not None:
            dy = add(dy, load(shared[1], walkers * C.TANGENTS + t, columns, C.FEATURES))
        if C.TANH:
            lap += (-2 * C.MULTIPLICITY * y) * dy * dy
            dy *= slope
        elif C.SILU:
            lap += (C.MULTIPLICITY * curvature) * dy * dy
            dy *= slope
        if residual is not None:
            passed_on = load_tangent(
                residual, rows, t, columns, C.FEATURES, C.POSITIONS, C.TANGENTS, C.SPARSE[2]
            )
            dy = add(dy, passed_on)
            if C.SCALE == 1 and passed_on.dtype == tl.float16:
                dy = fairly_rounded(dy)
        places = tangent_rows(rows, t, C.POSITIONS, C.TANGENTS)
        store(out[1], places, columns, C.RESULT_WIDTH, C.SCALE * dy)
    if C.TANH:
        lap *= slope
    if C.TANH or C.SILU:
        finish(out[2], lap, None if residual is None else residual[2], tile, C)


def launch(
    weights: Shapes,
    bias: Shape | None,
    first: Shapes,
    second: Shapes | None,
    shared: Shapes | None,
    residual: Shapes | None,
    *,
    first_weight: int = 0,
    positions: range | None = None,
    tanh: bool = False,
    silu: bool = False,
    scale: float = 1.0,
    multiplicity: int = 1,
    results: int = 1,
) -> Launch:
    """As `dense.launch` does for arrays. `multiplicity` electrons move each tangent.

    `weights` is one float16 matrix, which gives float16 tangents, or `ops.products.Halves`.
    The features are shared out among several `results`, each a multiple of `WIDEST_TILE` wide.
    """
    inputs = [x[0] for x in (first, second) if x]
    value, constants = dense.placement(weights[0], inputs, first_weight, positions)
    walkers, *shape = value.shape
    counts = [x[1].shape[1] if x else 0 for x in (first, second, residual, shared)]
    tangents, kind = max(counts), jnp.dtype("float32" if weights[1:] else "float16")
    width_tiles = tuple(tile_size(x.shape[-1]) for x in inputs)
    extras, bends = bool(shared) + bool(residual), tanh or silu
    tiling, home = _plan(sum(width_tiles), shape[-1], bends, extras, bool(weights[1:]))
    constants |= {
        "TANGENTS": tangents,
        "MULTIPLICITY": multiplicity,
        "SPARSE": tuple(0 < count < tangents for count in counts[:3]),
        "WIDTH_TILES": width_tiles,
        "TANH": tanh,
        "SILU": silu,
        "SCALE": scale,
        "RESULT_WIDTH": shape[-1] // results,
        "FLIPPED": home != "plain",
        "IN_REGISTERS": home == "registers",
    }
    own = value.update(shape=(walkers, *shape[:-1], shape[-1] // results))
    outputs = ((own, Shape((walkers, tangents, *own.shape[1:]), kind), own),) * results
    flops = (
        value.size * (tangents + 2) * (2 * sum(x.shape[-1] for x in inputs) + 3 * bends + extras)
    )
    return dense.tiled(dense_jets_kernel, outputs, tiling, flops, constants)


class _Plan(NamedTuple):
    tiling: Tiling
    weights: str = "registers"  # "shared" is FLIPPED too, and "plain" is not


def _plan(width: int, features: int, bends: bool, extras: int, is_split: bool) -> _Plan:
    """The fastest on an H100. `extras` counts the operands that are added to the product."""
    columns = min(tile_size(features), WIDEST_TILE)
    if columns <= 32:
        return _Plan(Tiling(32, columns, 2, 3), "plain")
    if width <= 64:
        return _Plan(Tiling(16, columns, columns // 32, 3, 128), "plain")
    # With smaller tiles, other GPUs have room for the weights of float32 layers too.
    if device.shared_bytes() < 200_000 or (is_split and width > 320):
        return _Plan(Tiling(16, 32, 2, 2), "plain") if is_split else _Plan(Tiling(16, 64, 4, 2))
    if is_split and width > 160 and (bends or extras):
        return _Plan(Tiling(32, columns, columns // 16, 1), "shared")
    if is_split:
        return _Plan(Tiling(32, columns, columns // 16, 3))
    if width <= 160:
        return _Plan(Tiling(32, 64, 4, 4, 168))
    if width <= 256 and not bends:
        return _Plan(Tiling(32, columns, columns // 16, 4 if extras else 5, 128))
    return _Plan(Tiling(32, columns, columns // 16, 4 if width <= 384 else 3))
