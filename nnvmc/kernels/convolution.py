"""SchNet's convolution, from positions to sums of messages.

A program takes a few receivers and one kind of edge. It computes their filters on tensor cores,
keeps them in registers, and walks through the senders' tangents. So nothing that belongs to an
edge reaches memory, and no two programs write to the same place.

A function f of the distance r travels as (f, f' / r, f'' + 2 f' / r): its value, its gradient over
the displacement, and its Laplacian. None of these needs a division by r.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import triton
import triton.language as tl

from nnvmc.kernels.filters import fade, load_matrix, load_vector
from nnvmc.kernels.launch import Launch, Shape, Shapes, Tiling, tile_size, tiles
from nnvmc.kernels.tiles import LOG2_E

WIDEST = 64
_LOAD_BYTES = 16  # the most that a thread can load at once

# ln((1 + x) / 2) from 0 to 1, to float32's rounding, in a third of a logarithm's instructions.
_SERIES = np.polynomial.Chebyshev.interpolate(lambda x: np.log((1 + x) / 2), 8, (0, 1))
_LOG_OF_MEAN = tl.constexpr(tuple(_SERIES.convert(kind=np.polynomial.Polynomial).coef.tolist()))


class _Edges(NamedTuple):
    """A tile of (receivers, slots, channels), which Triton lays out with slots in one thread."""

    rows: tl.tensor  # the receivers, counted over all walkers
    walkers: tl.tensor
    i: tl.tensor  # the receivers, within their walkers
    j: tl.tensor  # the senders, or 0 in an empty slot
    stored: tl.tensor  # whether a sum lies within the result
    live: tl.tensor  # whether it does, and the slot is in use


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
    small = tl.exp2(-LOG2_E * tl.abs(y))
    log = _LOG_OF_MEAN[8]
    for power in tl.static_range(7, -1, -1):
        log = log * small + _LOG_OF_MEAN[power]
    root = tl.rsqrt(1 + small)
    return tl.maximum(y, 0.0) + log, tl.where(y > 0, 1.0, small) * root * root


@triton.jit
def _filters(
    weights: tl.tuple, squared: tl.tensor, live: tl.tensor, C: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """`Filter.at`, for a column of squared distances. The compiler drops what is not used."""
    r = tl.sqrt(squared)
    q = (tl.arange(0, C.TILES[0])[None, :] + 0.5) / C.SIZES[0]
    sharpness = 49 / ((1 + 10 * q) * (1 + 10 * q))
    offset = r - 10 * q * q
    decay = tl.exp2(-LOG2_E * (r + sharpness * offset * offset))
    log_slope = r * (-1 - 2 * sharpness * offset)
    curved = 6 + log_slope * (6 + log_slope) - 2 * sharpness * squared

    IS_SCALED: tl.constexpr = len(weights) == 5
    hidden = load_matrix(weights[0], C.SIZES[0], C.SIZES[1], C.TILES[0], C.TILES[1])
    scales = load_vector(weights[1], C.SIZES[1], C.TILES[1]) if IS_SCALED else 1.0
    y = scales * _dot(squared * decay, hidden, C.PRODUCTS)
    y += load_vector(weights[1 + IS_SCALED], C.SIZES[1], C.TILES[1])
    dy = scales * _dot((2 + log_slope) * decay, hidden, C.PRODUCTS)
    ly = scales * _dot(curved * decay, hidden, C.PRODUCTS)

    activated, sigmoid = _shifted_softplus(y)
    ly = sigmoid * (ly + (1 - sigmoid) * squared * dy * dy)
    output = load_matrix(weights[2 + IS_SCALED], C.SIZES[1], C.SIZES[2], C.TILES[1], C.TILES[2])
    scales = load_vector(weights[4], C.SIZES[2], C.TILES[2]) if IS_SCALED else 1.0
    scales *= live.to(tl.float32)
    w = scales * _dot(activated, output, C.PRODUCTS)
    dw = scales * _dot(sigmoid * dy, output, C.PRODUCTS)
    lw = scales * _dot(ly, output, C.PRODUCTS)

    if C.CUTOFF is not None:
        f, df, lf = fade(r, C.CUTOFF)
        lw = f * lw + lf * w + 2 * squared * df * dw
        w, dw = f * w, f * dw + df * w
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
def _squared_distances(
    r: tl.tensor, origins: tl.tensor, rows: tl.tensor, j: tl.tensor, C: tl.constexpr
) -> tl.tensor:
    squared = tl.zeros(rows.shape, tl.float32)
    for axis in tl.static_range(3):
        gap = _along(axis, r, origins, rows, rows // C.N * C.SOURCES + tl.maximum(j, 0))
        squared += gap * gap
    return squared


@triton.jit
def _crossed(r: tl.tensor, dh: tl.tensor, edges: _Edges, C: tl.constexpr) -> tl.tensor:
    """(r_i - r_j) . (grad_i - grad_j) h_j."""
    crossed = tl.zeros(dh.shape, tl.float32)
    for axis in tl.static_range(3):
        along_edge = tl.load(dh + (3 * edges.i + axis) * C.STEP).to(tl.float32)
        along_edge -= tl.load(dh + (3 * edges.j + axis) * C.STEP)
        crossed += _along(axis, r, r, edges.rows, edges.walkers * C.N + edges.j) * along_edge
    return crossed


@triton.jit
def _carry(
    w: tl.tensor, dh: tl.tensor, dz: tl.tensor, segment: tl.tuple, adds: tl.tensor, C: tl.constexpr
) -> None:
    """dz_i = sum_j w_ij dh_j, on a tile of (receivers, tangents, slots, channels).

    The warps share out the tangents, so that each load can take 16 bytes of channels.
    """
    lists, first_row, kind, start = segment
    wanted = first_row + tl.arange(0, C.ROW_TILE)[:, None, None, None]
    group = tl.arange(0, C.GROUP)[None, :, None, None]
    slots = start + tl.arange(0, C.SLOT_TILE)[None, None, :, None]
    channels = tl.arange(0, C.TILES[2])[None, None, None, :]
    rows, inside = tl.minimum(wanted, C.ROWS - 1), channels < C.WIDTH
    j = tl.maximum(_senders(lists, rows * C.KINDS + kind, slots, C.SLOTS), 0)
    walkers = (rows // C.N).to(tl.int64)
    dh += walkers * (C.TANGENTS * C.STEP) + (j * C.WIDTH + channels)
    dz += walkers * (C.TANGENTS * C.STRIDE) + ((rows % C.N * C.KINDS + kind) * C.WIDTH + channels)
    w = w.to(dh.dtype.element_ty)[:, None]  # in float16, one instruction serves two channels
    for first in range(0, C.TANGENTS, C.AT_ONCE * C.GROUP):
        loaded = ()  # type: tl.tuple
        for k in tl.static_range(C.AT_ONCE):
            t = tl.minimum(first + k * C.GROUP + group, C.TANGENTS - 1)
            loaded += (tl.load(dh + t * C.STEP, inside, 0.0),)
        for k in tl.static_range(C.AT_ONCE):
            t = first + k * C.GROUP + group
            stored = inside & (wanted < C.ROWS) & (t < C.TANGENTS)
            _write(dz + t * C.STRIDE, tl.sum(w * loaded[k], 2, keep_dims=True), stored, adds)


@triton.jit
def _move_filters(
    pull: tl.tensor, sites: tl.tuple, dz: tl.tensor, adds: tl.tensor, edges: _Edges, C: tl.constexpr
) -> None:
    """A filter moves with its receiver, and against its sender. No two slots share one."""
    own = dz + 3 * edges.i * C.STRIDE if C.OF_ELECTRONS else dz
    others = dz + 3 * edges.j * C.STRIDE
    before = ()  # type: tl.tuple
    for axis in tl.static_range(3):
        if C.CARRIES:
            before += ((tl.load(own + axis * C.STRIDE), tl.load(others + axis * C.STRIDE)),)
        else:
            before += ((tl.load(own + axis * C.STRIDE, adds, 0.0), 0.0),)
    for axis in tl.static_range(3):
        senders = edges.walkers * C.SOURCES + edges.j
        moved = pull * _along(axis, sites[0], sites[1], edges.rows, senders)
        tl.store(own + axis * C.STRIDE, before[axis][0] + _over_slots(moved), edges.stored)
        if C.OF_ELECTRONS:
            tl.store(others + axis * C.STRIDE, before[axis][1] - moved, edges.live)


@triton.jit
def _derivatives(
    factors: tl.tuple,
    sites: tl.tuple,
    features: tl.tuple,
    out: tl.tuple,
    places: tl.tuple,
    adds: tl.tensor,
    edges: _Edges,
    C: tl.constexpr,
) -> None:
    """Store the Laplacian and then the tangents, whose long loop would push its tiles out."""
    w, dw, lw, h = factors
    sent, result, walkers = places[0], places[1], edges.walkers
    laplacian = _over_slots(lw.reshape(h.shape) * h) * (2 if C.OF_ELECTRONS else 1)
    dw, dz = dw.reshape(h.shape), out[1] + walkers * (C.TANGENTS * C.STRIDE) + result
    if C.CARRIES:
        laplacian += _over_slots(w * tl.load(features[2] + sent))
        dh = features[1] + walkers * ((C.TANGENTS - 1) * C.STEP) + sent
        laplacian += 2 * _over_slots(dw * _crossed(sites[0], dh, edges, C))
    _write(out[2] + walkers * C.STRIDE + result, laplacian, edges.stored, adds)

    pull = dw * h
    if C.CARRIES:
        _carry(w, features[1], out[1], places[2], adds, C)
    elif C.OF_ELECTRONS and not adds:
        for t in range(C.TANGENTS):
            tl.store(dz + t * C.STRIDE, 0.0, edges.stored)
    tl.debug_barrier()
    _move_filters(pull, sites, dz, adds, edges, C)


@triton.jit
def convolution_kernel(
    filters: tl.tuple,
    r: tl.tensor,
    nuclei: tl.tensor,
    features: tl.tuple,
    lists: tl.tensor,
    out: tl.tuple,
    C: tl.constexpr,
) -> None:
    kind, first_row = tl.program_id(0) % C.KINDS, tl.program_id(0) // C.KINDS * C.ROW_TILE
    weights = ()  # type: tl.tuple
    for i in tl.static_range(len(filters[0])):
        weights += (tl.where(kind == 0, filters[0][i], filters[C.KINDS - 1][i]),)
    origins = r if C.OF_ELECTRONS else nuclei

    # The products want the edges in one column, and the sums want them as `_Edges`.
    column = tl.arange(0, C.SLOT_TILE * C.ROW_TILE)[:, None]
    edge_rows = tl.minimum(first_row + column // C.SLOT_TILE, C.ROWS - 1)
    wanted = first_row + tl.arange(0, C.ROW_TILE)[:, None, None]
    rows = tl.minimum(wanted, C.ROWS - 1)
    walkers, electrons = (rows // C.N).to(tl.int64), rows % C.N
    # A thread takes a RUN of channels, so short that the threads need not spread over the slots.
    channels = tl.max_contiguous(tl.arange(0, C.TILES[2]), C.RUN)[None, None, :]
    stored = (wanted < C.ROWS) & (channels < C.WIDTH)
    if C.TILES[2] > C.WIDTH:
        channels = tl.minimum(channels, C.WIDTH - 1)
    result = (electrons * C.KINDS + kind) * C.WIDTH + channels

    for start in range(0, C.SLOTS, C.SLOT_TILE):
        adds = start > 0 if C.SLOTS > C.SLOT_TILE else False
        j = _senders(lists, edge_rows * C.KINDS + kind, start + column % C.SLOT_TILE, C.SLOTS)
        w, dw, lw = _filters(weights, _squared_distances(r, origins, edge_rows, j, C), j >= 0, C)

        slots = start + tl.arange(0, C.SLOT_TILE)[None, :, None]
        j = _senders(lists, rows * C.KINDS + kind, slots, C.SLOTS)
        live, j = stored & (j >= 0), tl.maximum(j, 0)
        sent = walkers * (C.SOURCES * C.WIDTH) + (j * C.WIDTH + channels)
        w, h = w.reshape(sent.shape), tl.load(features[0] + sent)
        _write(out[0] + walkers * C.STRIDE + result, _over_slots(w * h), stored, adds)
        if C.TANGENTS:
            edges = _Edges(rows, walkers, electrons, j, stored, live)
            sites, places = (r, origins), (sent, result, (lists, first_row, kind, start))
            _derivatives((w, dw, lw, h), sites, features, out, places, adds, edges, C)
        tl.debug_barrier()


def launch(
    filters: tuple[Shapes, ...],
    r: Shape,
    nuclei: Shape | None,
    features: Shapes,
    lists: Shape,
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
    tangent_bytes = tiling.rows * tile_size(sizes[2]) * jnp.dtype(tangent_type).itemsize
    constants = {
        "ROWS": walkers * n,
        "N": n,
        "SOURCES": features[0].shape[1],
        "SLOTS": slots,
        "TANGENTS": tangents,
        "OF_ELECTRONS": nuclei is None,
        "CARRIES": len(features) > 1,  # whether the features have tangents
        "AT_ONCE": 3,
        "GROUP": max(1, 32 * tiling.warps * _LOAD_BYTES // tangent_bytes),
        "KINDS": kinds,
        "WIDTH": sizes[2],
        "STEP": n * sizes[2],  # from one tangent to the next, in the features
        "STRIDE": kinds * n * sizes[2],  # and in the result
        "SIZES": sizes,
        "TILES": tuple(map(tile_size, sizes)),
        "CUTOFF": cutoff,
        "PRODUCTS": products,
        "ROW_TILE": tiling.rows,
        "SLOT_TILE": tiling.columns,
        "RUN": max(1, tiling.rows * tile_size(sizes[2]) // (32 * tiling.warps)),
    }
    value_type = jnp.float16 if products == "half" else jnp.float32
    value = Shape((walkers, n, kinds * sizes[2]), value_type)
    outputs: Shapes = (value,)
    if tangent_type:
        derivative = Shape((walkers, tangents, *value.shape[1:]), tangent_type)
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
