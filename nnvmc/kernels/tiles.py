"""Loading, storing and adding tiles of arrays and jets.

A kernel sees an array as the tuple (values,), and a jet as (values, tangents, Laplacians), of
shapes (walkers, positions, width) and (walkers, tangents, positions, width). Rows count walkers
and positions together, and are 64-bit, since one array of tangents can outgrow 32.
"""

import math

import triton
import triton.language as tl

LOG2_E = tl.constexpr(math.log2(math.e))


@triton.jit
def add(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """a + b, which Triton would fold into a matrix product that made one of them.

    The sum would then be rounded towards zero, and warps might repeat each other's products.
    """
    return tl.fma(a, 1.0, b.to(tl.float32))


@triton.jit
def picked(x: tl.tensor, is_chosen: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """The one chosen slice. Summed as integers, the zeros around a known one cost nothing."""
    bits = tl.where(is_chosen, x.to(tl.int32, bitcast=True), 0)
    return tl.sum(bits, AXIS, keep_dims=True).to(tl.float32, bitcast=True)


@triton.jit
def load(array: tl.tensor, rows: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """A tile of a matrix that is WIDTH wide, with zeros beyond its last column."""
    places = array + rows[:, None] * WIDTH + columns[None, :]
    if WIDTH % columns.shape[0]:
        return tl.load(places, columns[None, :] < WIDTH, 0.0)
    else:
        return tl.load(places)


@triton.jit
def store(
    array: tl.tensor, rows: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr, tile: tl.tensor
) -> None:
    places = array + rows[:, None] * WIDTH + columns[None, :]
    if WIDTH % columns.shape[0]:
        tl.store(places, tile, columns[None, :] < WIDTH)
    else:
        tl.store(places, tile)


@triton.jit
def row_range(first: tl.tensor, SIZE: tl.constexpr, ROWS: tl.constexpr) -> tl.tensor:
    """Rows beyond the end repeat the last one, which spares every access a mask."""
    return tl.minimum(first + tl.arange(0, SIZE), ROWS - 1).to(tl.int64)


@triton.jit
def tangent_rows(
    rows: tl.tensor, t: tl.tensor, POSITIONS: tl.constexpr, TANGENTS: tl.constexpr
) -> tl.tensor:
    """Where tangent `t` of each row of the values lies."""
    walkers = (rows.to(tl.int32) // POSITIONS).to(tl.int64)
    return rows + walkers * ((TANGENTS - 1) * POSITIONS) + t * POSITIONS


@triton.jit
def load_tangent(
    jet: tl.tuple,
    rows: tl.tensor,
    t: tl.tensor,
    columns: tl.tensor,
    WIDTH: tl.constexpr,
    POSITIONS: tl.constexpr,
    TANGENTS: tl.constexpr,
    SPARSE: tl.constexpr,
) -> tl.tensor:
    """Tangent `t`. A SPARSE jet stores only the three along each row's own electron."""
    if SPARSE:
        own = (rows.to(tl.int32) % POSITIONS == t // 3)[:, None]
        if WIDTH % columns.shape[0]:
            own &= columns[None, :] < WIDTH
        stored = tangent_rows(rows, t % 3, POSITIONS, 3)
        return tl.load(jet[1] + stored[:, None] * WIDTH + columns[None, :], own, 0.0)
    else:
        return load(jet[1], tangent_rows(rows, t, POSITIONS, TANGENTS), columns, WIDTH)
