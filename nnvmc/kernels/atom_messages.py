"""The messages between atoms, forwards and backwards. See `nnvmc.ops.atom_messages`.

A program walks through the lists of a few receivers. Distances, basis and filters stay in its
registers, and are made again on the way back. Lists are symmetric, so an atom's own list also names
all that it sends to, and no two programs write to the same place.
"""

import triton
import triton.language as tl

from nnvmc.kernels.dense_jets import tanh_and_slope
from nnvmc.kernels.filters import LOG2_E, fade, load_matrix, load_vector
from nnvmc.kernels.halves import times
from nnvmc.kernels.launch import Launch, Shape, Shapes, tile_size, tiles

WIDEST = 128
_RECEIVERS = 8  # which share one load of the weights
_PROGRAMS_TO_FILL_A_GPU = 1024


@triton.jit
def _held(parts: tl.tuple, ROWS: tl.constexpr, ROW_TILE: tl.constexpr, C: tl.constexpr) -> tl.tuple:
    """A matrix alone, or one or two float16 parts of it and then its columns' units."""
    held: tl.tuple = ()
    for i in tl.static_range(len(parts)):
        if i > 0 and i == len(parts) - 1:
            held += (load_vector(parts[i], C.WIDTH, C.TILE),)
        else:
            matrix = load_matrix(parts[i], ROWS, C.WIDTH, ROW_TILE, C.TILE)
            held += (matrix.T if C.FLIPPED else matrix,)
    return held


@triton.jit
def _times(x: tl.tensor, w: tl.tuple, C: tl.constexpr) -> tl.tensor:
    if len(w) == 1:
        y = tl.dot(w[0], x.T).T if C.FLIPPED else tl.dot(x, w[0])  # in TF32
    elif len(w) == 2:
        y = times(x, (w[0],), C.FLIPPED) * w[1]
    else:
        y = times(x, w, C.FLIPPED)
    return y


@triton.jit
def _filters(weights: tl.tuple, r: tl.tensor, C: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """w and w' / r, for a column of distances. The compiler drops what is not used."""
    offset = r * C.DENSITY - tl.arange(0, C.BASIS_TILE)[None, :]
    basis = tl.exp2(-0.5 * LOG2_E * offset * offset)
    hidden, slope = tanh_and_slope(_times(basis, weights[0], C) + weights[1])
    w = _times(hidden, weights[2], C)
    dw = _times(slope * _times(-offset * basis, weights[0], C), weights[2], C)
    f, df, _ = fade(r, C.CUTOFF)
    return f * w, f * C.DENSITY / r * dw + df * w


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
    weights = first, load_vector(bias, C.WIDTH, C.TILE), last
    channels, axes = tl.arange(0, C.TILE)[None, :], tl.arange(0, 4)[None, :]
    inside = channels < C.WIDTH
    for k in range(C.RECEIVERS):
        i = tl.minimum(tl.program_id(0) * C.RECEIVERS + k, C.ROWS - 1).to(tl.int64)
        total, pull = tl.zeros((1, C.TILE), tl.float32), tl.zeros((1, 4), tl.float32)
        for start in range(0, C.SLOTS, C.SLOT_TILE):
            if tl.load(lists + i * C.SLOTS + start) >= 0:
                slots = start + tl.arange(0, C.SLOT_TILE)[:, None]
                j = tl.load(lists + i * C.SLOTS + slots, slots < C.SLOTS, -1)
                live, j = j >= 0, i // C.N * C.N + tl.maximum(j, 0)
                gaps = tl.load(coords + 3 * i + axes, axes < 3, 0.0)
                gaps -= tl.load(coords + 3 * j + axes, axes < 3, 0.0)
                r = tl.sqrt_rn(tl.sum(gaps * gaps, 1, keep_dims=True))
                w, dw = _filters(weights, tl.where(live, r, 2 * C.CUTOFF), C)
                sent = tl.load(y + j * C.WIDTH + channels, inside, 0.0)
                if cotangents is not None:
                    theirs = tl.load(cotangents + j * C.WIDTH + channels, inside, 0.0)
                    both_ways = sent * tl.load(cotangents + i * C.WIDTH + channels, inside, 0.0)
                    both_ways += theirs * tl.load(y + i * C.WIDTH + channels, inside, 0.0)
                    along = tl.sum(dw * both_ways, 1, keep_dims=True)
                    pull += tl.sum(along * gaps, 0, keep_dims=True)
                    sent = theirs
                total += tl.sum(w * sent, 0, keep_dims=True)
        tl.store(out[0] + i * C.WIDTH + channels, total, inside)
        if cotangents is not None:
            tl.store(out[1] + 3 * i + axes, pull, axes < 3)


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
        "SLOT_TILE": min(tile_size(slots), 32),
        "BASIS": basis,
        "BASIS_TILE": tile_size(basis),
        "WIDTH": width,
        "TILE": tile_size(width),
        "CUTOFF": cutoff,
        "DENSITY": (basis - 1) / cutoff,
        "FLIPPED": width > 32,  # see `halves.times`
    }
    outputs = (y, coords) if cotangents else (y,)
    flops = lists.size * 2 * width * (basis + width + 1) * len(outputs)
    warps = max(2, tile_size(width) // 16)
    programs = tiles(replicas * n, receivers)
    return Launch(atom_messages_kernel, outputs, programs, warps, flops, constants)
