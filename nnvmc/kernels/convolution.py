"""SchNet's convolution, from positions to sums of messages.

A program takes a few receivers and one kind of edge. It computes their filters on tensor cores,
keeps them in registers, and walks through the senders' tangents. So nothing that belongs to an
edge reaches memory, and no two programs write to the same place.

A function f of the distance r travels as (f, f' / r, f'' + 2 f' / r): its value, its gradient over
the displacement, and its Laplacian. None of these needs a division by r.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import triton
import triton.language as tl

from nnvmc.kernels.launch import Launch, Tiling, tile_size, tiles

WIDEST = 64

_LOG2_E = tl.constexpr(math.log2(math.e))
# ln((1 + x) / 2) from 0 to 1, to float32's rounding, in a third of a logarithm's instructions.
_SERIES = np.polynomial.Chebyshev.interpolate(lambda x: np.log((1 + x) / 2), 8, (0, 1))
_LOG_OF_MEAN = tl.constexpr(tuple(_SERIES.convert(kind=np.polynomial.Polynomial).coef.tolist()))


@triton.jit
def _matrix(
    weights: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROW_TILE: tl.constexpr,
    COLUMN_TILE: tl.constexpr,
) -> tl.tensor:
    rows, columns = tl.arange(0, ROW_TILE)[:, None], tl.arange(0, COLUMN_TILE)[None, :]
    return tl.load(weights + rows * COLUMNS + columns, (rows < ROWS) & (columns < COLUMNS), 0.0)


@triton.jit
def _vector(entries: tl.tensor, SIZE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    columns = tl.arange(0, TILE)[None, :]
    return tl.load(entries + columns, columns < SIZE, 0.0)


@triton.jit
def _dot(x: tl.tensor, w: tl.tensor, PRODUCTS: tl.constexpr) -> tl.tensor:
    if w.dtype != tl.float16:
        return tl.dot(x, w, input_precision=PRODUCTS)
    elif PRODUCTS == "half":
        return tl.dot(x.to(tl.float16), w)
    else:
        high = x.to(tl.float16)
        return tl.dot(high, w, tl.dot((x - high).to(tl.float16), w))


@triton.jit
def _shifted_softplus(y: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Its value and its slope."""
    small = tl.exp2(-_LOG2_E * tl.abs(y))
    log = _LOG_OF_MEAN[8]
    for power in tl.static_range(7, -1, -1):
        log = log * small + _LOG_OF_MEAN[power]
    root = tl.rsqrt(1 + small)
    return tl.maximum(y, 0.0) + log, tl.where(y > 0, 1.0, small) * root * root


@triton.jit
def _filters(
    weights: tl.tuple,
    squared: tl.tensor,
    live: tl.tensor,
    SIZES: tl.constexpr,
    TILES: tl.constexpr,
    CUTOFF: tl.constexpr,
    PRODUCTS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """`Filter.at`, for a column of squared distances. The compiler drops what is not used."""
    r = tl.sqrt(squared)
    q = (tl.arange(0, TILES[0])[None, :] + 0.5) / SIZES[0]
    sharpness = 49 / ((1 + 10 * q) * (1 + 10 * q))
    offset = r - 10 * q * q
    decay = tl.exp2(-_LOG2_E * (r + sharpness * offset * offset))
    log_slope = r * (-1 - 2 * sharpness * offset)
    curved = 6 + log_slope * (6 + log_slope) - 2 * sharpness * squared

    IS_SCALED: tl.constexpr = len(weights) == 5
    hidden = _matrix(weights[0], SIZES[0], SIZES[1], TILES[0], TILES[1])
    scales = _vector(weights[1], SIZES[1], TILES[1]) if IS_SCALED else 1.0
    y = scales * _dot(squared * decay, hidden, PRODUCTS)
    y += _vector(weights[1 + IS_SCALED], SIZES[1], TILES[1])
    dy = scales * _dot((2 + log_slope) * decay, hidden, PRODUCTS)
    ly = scales * _dot(curved * decay, hidden, PRODUCTS)

    activated, sigmoid = _shifted_softplus(y)
    ly = sigmoid * (ly + (1 - sigmoid) * squared * dy * dy)
    output = _matrix(weights[2 + IS_SCALED], SIZES[1], SIZES[2], TILES[1], TILES[2])
    scales = (_vector(weights[4], SIZES[2], TILES[2]) if IS_SCALED else 1.0) * live.to(tl.float32)
    w = scales * _dot(activated, output, PRODUCTS)
    dw = scales * _dot(sigmoid * dy, output, PRODUCTS)
    lw = scales * _dot(ly, output, PRODUCTS)

    if CUTOFF is not None:
        x = tl.minimum(r / CUTOFF, 1.0)
        fade = (1 - x) * (1 - x) * (1 - x) * (1 + x * (3 + 6 * x))
        d_fade = -30 / (CUTOFF * CUTOFF) * x * (1 - x) * (1 - x)
        l_fade = -60 / (CUTOFF * CUTOFF) * x * (1 - x) * (2 - 3 * x)
        lw = fade * lw + l_fade * w + 2 * squared * d_fade * dw
        w, dw = fade * w, fade * dw + d_fade * w
    return w, dw, lw


@triton.jit
def _along(
    axis: tl.constexpr, r: tl.tensor, origins: tl.tensor, receivers: tl.tensor, senders: tl.tensor
) -> tl.tensor:
    return tl.load(r + 3 * receivers + axis) - tl.load(origins + 3 * senders + axis)


@triton.jit
def _over_slots(tile: tl.tensor) -> tl.tensor:
    return tl.sum(tile, 1, keep_dims=True)


@triton.jit
def _senders(
    lists: tl.tensor, segments: tl.tensor, slots: tl.tensor, SLOTS: tl.constexpr
) -> tl.tensor:
    return tl.load(lists + segments * SLOTS + slots, slots < SLOTS, -1)


@triton.jit
def _write(places: tl.tensor, tile: tl.tensor, mask: tl.tensor, adds: tl.tensor) -> None:
    """A segment that is longer than a tile comes back to its own sums."""
    if adds:
        tile += tl.load(places, mask, 0.0)
    tl.store(places, tile, mask)


@triton.jit
def _carry(
    w: tl.tensor,
    dh: tl.tensor,
    dz: tl.tensor,
    mask: tl.tensor,
    adds: tl.tensor,
    COUNT: tl.constexpr,
    STEP: tl.constexpr,
    STRIDE: tl.constexpr,
) -> None:
    """dz_i = sum_j w_ij dh_j for COUNT tangents, whose loads are all waited for together."""
    group = ()  # type: tl.tuple
    for t in tl.static_range(COUNT):
        group += (tl.load(dh + t * STEP),)
    for t in tl.static_range(COUNT):
        _write(dz + t * STRIDE, _over_slots(w * group[t]), mask, adds)


@triton.jit
def convolution_kernel(
    filters: tl.tuple,
    r: tl.tensor,
    nuclei: tl.tensor,
    features: tl.tuple,
    lists: tl.tensor,
    out: tl.tuple,
    ROWS: tl.constexpr,
    N: tl.constexpr,
    SOURCES: tl.constexpr,
    SLOTS: tl.constexpr,
    TANGENTS: tl.constexpr,
    SIZES: tl.constexpr,
    TILES: tl.constexpr,
    CUTOFF: tl.constexpr,
    PRODUCTS: tl.constexpr,
    ROW_TILE: tl.constexpr,
    SLOT_TILE: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    KINDS: tl.constexpr = len(filters)
    WIDTH: tl.constexpr = SIZES[2]
    SHAPE: tl.constexpr = (ROW_TILE, SLOT_TILE, TILES[2])
    kind, first_row = tl.program_id(0) % KINDS, tl.program_id(0) // KINDS * ROW_TILE
    weights = ()  # type: tl.tuple
    for i in tl.static_range(len(filters[0])):
        weights += (tl.where(kind == 0, filters[0][i], filters[KINDS - 1][i]),)
    origins = r if nuclei is None else nuclei

    # The products want edges in one column, and the sums want (receivers, slots, channels), which
    # Triton lays out with a receiver's slots in one thread.
    edges = tl.arange(0, SLOT_TILE * ROW_TILE)[:, None]
    edge_rows = tl.minimum(first_row + edges // SLOT_TILE, ROWS - 1)
    wanted = first_row + tl.arange(0, ROW_TILE)[:, None, None]
    rows = tl.minimum(wanted, ROWS - 1)
    walkers, electrons = (rows // N).to(tl.int64), rows % N
    # A thread takes a RUN of channels, so short that the threads need not spread over the slots.
    columns = tl.max_contiguous(tl.arange(0, TILES[2]), RUN)[None, None, :]
    stored = (wanted < ROWS) & (columns < WIDTH)
    if TILES[2] > WIDTH:
        columns = tl.minimum(columns, WIDTH - 1)
    result = (electrons * KINDS + kind) * WIDTH + columns
    STEP: tl.constexpr = N * WIDTH  # from one tangent to the next, in the features
    STRIDE: tl.constexpr = KINDS * STEP  # and in the result

    for start in range(0, SLOTS, SLOT_TILE):
        adds = start > 0 if SLOTS > SLOT_TILE else False
        j = _senders(lists, edge_rows * KINDS + kind, start + edges % SLOT_TILE, SLOTS)
        squared = tl.zeros(edges.shape, tl.float32)
        for axis in tl.static_range(3):
            gap = _along(axis, r, origins, edge_rows, edge_rows // N * SOURCES + tl.maximum(j, 0))
            squared += gap * gap
        w, dw, lw = _filters(weights, squared, j >= 0, SIZES, TILES, CUTOFF, PRODUCTS)

        slots = start + tl.arange(0, SLOT_TILE)[None, :, None]
        j = _senders(lists, rows * KINDS + kind, slots, SLOTS)
        is_edge, j = stored & (j >= 0), tl.maximum(j, 0)
        sent = walkers * (SOURCES * WIDTH) + (j * WIDTH + columns)
        w, h = w.reshape(SHAPE), tl.load(features[0] + sent)
        _write(out[0] + walkers * STRIDE + result, _over_slots(w * h), stored, adds)

        if len(out) > 1:
            laplacian = _over_slots(lw.reshape(SHAPE) * h) * (2 if nuclei is None else 1)
            dw, dz = dw.reshape(SHAPE), out[1] + walkers * (TANGENTS * STRIDE) + result
            if len(features) > 1:
                laplacian += _over_slots(w * tl.load(features[2] + sent))
                dh = features[1] + walkers * ((TANGENTS - 1) * STEP) + sent
                crossed = tl.zeros(SHAPE, tl.float32)
                for axis in tl.static_range(3):
                    along_edge = tl.load(dh + (3 * electrons + axis) * STEP).to(tl.float32)
                    along_edge -= tl.load(dh + (3 * j + axis) * STEP)
                    crossed += _along(axis, r, r, rows, walkers * N + j) * along_edge
                laplacian += 2 * _over_slots(dw * crossed)
            _write(out[2] + walkers * STRIDE + result, laplacian, stored, adds)

            # The long loop comes after the Laplacian, whose tiles would push it out of registers.
            pull = dw * h
            if len(features) > 1:
                w = w.to(dh.dtype.element_ty)  # in float16, one instruction serves two channels
                for t in range(0, TANGENTS - 3, 6):
                    _carry(w, dh + t * STEP, dz + t * STRIDE, stored, adds, 6, STEP, STRIDE)
                if N % 2:
                    dh, last = dh + (TANGENTS - 3) * STEP, dz + (TANGENTS - 3) * STRIDE
                    _carry(w, dh, last, stored, adds, 3, STEP, STRIDE)
            elif nuclei is None and not adds:
                for t in range(TANGENTS):
                    tl.store(dz + t * STRIDE, 0.0, stored)
            tl.debug_barrier()

            # A filter moves with its receiver, and against its sender. No two slots share one.
            own = dz + 3 * electrons * STRIDE if nuclei is None else dz
            others = dz + 3 * j * STRIDE
            before = ()  # type: tl.tuple
            for axis in tl.static_range(3):
                if len(features) > 1:
                    before += ((tl.load(own + axis * STRIDE), tl.load(others + axis * STRIDE)),)
                else:
                    before += ((tl.load(own + axis * STRIDE, adds, 0.0), 0.0),)
            for axis in tl.static_range(3):
                moved = pull * _along(axis, r, origins, rows, walkers * SOURCES + j)
                tl.store(own + axis * STRIDE, before[axis][0] + _over_slots(moved), stored)
                if nuclei is None:
                    tl.store(others + axis * STRIDE, before[axis][1] - moved, is_edge)
        tl.debug_barrier()


def launch(
    filters: Any,
    r: Any,
    nuclei: Any,
    features: Any,
    lists: Any,
    *,
    cutoff: float | None,
    tangent_type: str | None,
    products: str,
) -> Launch:
    """`filters` has the arrays of a `Filter` for each kind, and `lists` is (N, kinds, slots).

    With a `tangent_type`, the result is a jet: a dense one, or for `nuclei` a one-electron jet.
    """
    walkers, n, kinds, slots = lists.shape
    sizes = (*filters[0][0].shape, features[0].shape[-1])
    tangents = 0 if tangent_type is None else 3 * n if nuclei is None else 3
    tiling = _tiling(slots)
    constants = {
        "ROWS": walkers * n,
        "N": n,
        "SOURCES": features[0].shape[1],
        "SLOTS": slots,
        "TANGENTS": tangents,
        "SIZES": sizes,
        "TILES": tuple(map(tile_size, sizes)),
        "CUTOFF": cutoff,
        "PRODUCTS": products,
        "ROW_TILE": tiling.rows,
        "SLOT_TILE": tiling.columns,
        "RUN": max(1, tiling.rows * tile_size(sizes[2]) // (32 * tiling.warps)),
    }
    value_type = jnp.float16 if products == "half" else jnp.float32
    value = jax.ShapeDtypeStruct((walkers, n, kinds * sizes[2]), value_type)
    outputs: tuple = (value,)
    if tangent_type:
        derivative = jax.ShapeDtypeStruct((walkers, tangents, *value.shape[1:]), tangent_type)
        outputs = value, derivative, value
    per_edge = 2 * (3 if tangents else 1) * sizes[1] * (sizes[0] + sizes[2])
    per_edge += 2 * sizes[2] * (1 + 4 * bool(tangents) + (tangents + 4) * (len(features) > 1))
    programs = tiles(walkers * n, tiling.rows) * kinds
    padded_edges = programs * tiling.rows * tiles(slots, tiling.columns) * tiling.columns
    return Launch(
        convolution_kernel,
        outputs,
        programs,
        tiling.warps,
        lists.size * per_edge,
        constants,
        vector_flops=padded_edges * _elementwise_flops(sizes, tangents, len(features) > 1),
    )


def _elementwise_flops(sizes: tuple[int, ...], tangents: int, carries: bool) -> int:
    """The kernel's operations on one edge's basis, hidden layer and filter, products apart."""
    basis, hidden, width = map(tile_size, sizes)
    if not tangents:
        return 7 * basis + 23 * hidden + 4 * width
    return 18 * basis + 36 * hidden + (18 + carries * (13 + 2 * tangents)) * width


def _tiling(slots: int) -> Tiling:
    """Rows are receivers and columns their slots."""
    columns = min(16, tile_size(slots, 1))
    return Tiling(64 // columns, columns, 4)
