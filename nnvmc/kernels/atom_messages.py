"""The messages between atoms, forwards and backwards. See `nnvmc.ops.atom_messages`.

A program walks through the lists of a few receivers. Distances, basis and filters stay in its
registers, and are made again on the way back. Lists are symmetric, so an atom's own list also names
all that it sends to, and no two programs write to the same place.

Tiles are (channels, slots). Then the weights are the left factors, which spills no registers.
"""

import triton
import triton.language as tl

from nnvmc.kernels.dense_jets import tanh_and_slope
from nnvmc.kernels.filters import fade, load_matrix, load_vector
from nnvmc.kernels.launch import Launch, Shape, Shapes, tile_size, tiles
from nnvmc.kernels.tiles import LOG2_E

WIDEST = 128
_RECEIVERS = 8  # which share one load of the weights
_PROGRAMS_TO_FILL_A_GPU = 1024


@triton.jit
def _held(parts: tl.tuple, ROWS: tl.constexpr, ROW_TILE: tl.constexpr, C: tl.constexpr) -> tl.tuple:
    """Transposed: a matrix alone, or one or two float16 parts of it; and its columns' units."""
    factors: tl.tuple = ()
    for i in tl.static_range(max(len(parts) - 1, 1)):
        factors += (load_matrix(parts[i], ROWS, C.WIDTH, ROW_TILE, C.TILE).T,)
    return factors, load_vector(parts[-1], C.WIDTH, C.TILE).T if len(parts) > 1 else 1.0


@triton.jit
def _product(factors: tl.tuple, x: tl.tensor) -> tl.tensor:
    """Without the units. With x of order 1, its remainder needs no scale, as in `halves.times`."""
    if factors[0].dtype == tl.float32:
        y = tl.dot(factors[0], x)  # in TF32
    else:
        high, y = x.to(tl.float16), None
        if len(factors) > 1:
            y = tl.dot(factors[1], high) * (1 / 2048)
        y = tl.dot(factors[0], high, tl.dot(factors[0], (x - high).to(tl.float16), y))
    return y


@triton.jit
def _filters(
    first: tl.tuple, bias: tl.tensor, last: tl.tuple, r: tl.tensor, C: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """w and w' in `last`'s units, for a row of distances. The compiler drops what is not used."""
    offset = r * C.DENSITY - tl.arange(0, C.BASIS_TILE)[:, None]
    basis = tl.exp2(-0.5 * LOG2_E * offset * offset)
    hidden, slope = tanh_and_slope(_product(first[0], basis) * first[1] + bias)
    slope *= C.DENSITY * first[1] * _product(first[0], -offset * basis)
    f, df, _ = fade(r, C.CUTOFF)
    dw = _product(last[0], f * slope + df * r * hidden)
    return _product(last[0], f * hidden), dw


@triton.jit
def atom_messages_kernel(
    hidden: tl.tuple,
    bias: tl.tensor,
    output: tl.tuple,
    coords: tl.tensor,
    y: tl.tensor,
    lists: tl.tensor,
    cotangents: tl.tensor,
    out: tl.tuple,
    C: tl.constexpr,
) -> None:
    first, last = _held(hidden, C.BASIS, C.BASIS_TILE, C), _held(output, C.WIDTH, C.TILE, C)
    bias = load_vector(bias, C.WIDTH, C.TILE).T
    channels, axes = tl.arange(0, C.TILE)[:, None], tl.arange(0, 4)[:, None]
    inside, every = channels < C.WIDTH, tl.arange(0, C.LIST_TILE)
    for k in range(C.RECEIVERS):
        i = tl.minimum(tl.program_id(0) * C.RECEIVERS + k, C.ROWS - 1).to(tl.int64)
        length = tl.sum(
            tl.where(tl.load(lists + i * C.SLOTS + every, every < C.SLOTS, -1) < 0, 0, 1)
        )
        centre, own = tl.load(coords + 3 * i + axes, axes < 3, 0.0), i * C.WIDTH + channels
        if cotangents is not None:
            y_i, cotangent_i = tl.load(y + own, inside, 0.0), tl.load(cotangents + own, inside, 0.0)
            y_i, cotangent_i = y_i * last[1], cotangent_i * last[1]
        total, pull = tl.zeros((C.TILE, 1), tl.float32), tl.zeros((4, C.SLOT_TILE), tl.float32)
        start = 0
        while start < length:  # Triton's interpreter has no range that ends at a loaded value
            slots = start + tl.arange(0, C.SLOT_TILE)[None, :]
            j = i // C.N * C.N + tl.load(lists + i * C.SLOTS + slots, slots < length, 0)
            gaps = centre - tl.load(coords + 3 * j + axes, axes < 3, 0.0)
            squares = tl.where(slots < length, gaps * gaps, C.CUTOFF * C.CUTOFF)
            r = tl.sqrt(tl.sum(squares, 0, keep_dims=True))
            w, dw = _filters(first, bias, last, r, C)
            sent = tl.load(y + j * C.WIDTH + channels, inside, 0.0)
            if cotangents is not None:
                theirs = tl.load(cotangents + j * C.WIDTH + channels, inside, 0.0)
                along = tl.sum(dw * (sent * cotangent_i + theirs * y_i), 0, keep_dims=True)
                pull += along * (gaps / r)
                sent = theirs
            total += tl.sum(w * sent, 1, keep_dims=True)
            start += C.SLOT_TILE
        tl.store(out[0] + own, total * last[1], inside)
        if cotangents is not None:
            tl.store(out[1] + 3 * i + axes, tl.sum(pull, 1, keep_dims=True), axes < 3)


def launch(
    hidden: Shapes,
    bias: Shape,
    output: Shapes,
    coords: Shape,
    y: Shape,
    lists: Shape,
    cotangents: Shape | None,
    *,
    cutoff: float,
) -> Launch:
    """The sums; or given their `cotangents`, those of `y` and of `coords`."""
    (replicas, n, slots), (basis, width) = lists.shape, hidden[0].shape
    receivers = min(_RECEIVERS, tiles(replicas * n, _PROGRAMS_TO_FILL_A_GPU))
    constants = {
        "ROWS": replicas * n,
        "N": n,
        "RECEIVERS": receivers,
        "SLOTS": slots,
        "LIST_TILE": tile_size(slots),
        "SLOT_TILE": min(tile_size(slots), 32),
        "BASIS": basis,
        "BASIS_TILE": tile_size(basis),
        "WIDTH": width,
        "TILE": tile_size(width),
        "CUTOFF": cutoff,
        "DENSITY": (basis - 1) / cutoff,
    }
    outputs = (y, coords) if cotangents else (y,)
    flops = lists.size * 2 * width * (basis + width + 1) * len(outputs)
    warps = 4 if width > 32 else 2  # with more, one program would fill a multiprocessor
    programs = tiles(replicas * n, receivers)
    return Launch(atom_messages_kernel, outputs, programs, warps, flops, constants)
