"""Determinants and inverses of small matrices, each held in the registers of one warp."""

import math

import triton
import triton.language as tl

from nnvmc.kernels.launch import Launch, Shape, tile_size, tiles
from nnvmc.kernels.tiles import picked

LARGEST = 64


@triton.jit
def elimination_kernel(matrices: tl.tensor, out: tl.tuple, C: tl.constexpr) -> None:
    """Gauss-Jordan in place: step k trades row k for the unused column where it is largest.

    No column moves. Their order gives the sign, and the inverse's entries their places.
    """
    which = tl.program_id(0) * C.GROUP + tl.arange(0, C.GROUP)
    which = tl.minimum(which, C.COUNT - 1)[:, None, None]
    i, j = tl.arange(0, C.TILE)[None, :, None], tl.arange(0, C.TILE)[None, None, :]
    start, inside = which.to(tl.int64) * C.SIZE * C.SIZE, (i < C.SIZE) & (j < C.SIZE)
    # One column to a thread, which wide loads would prevent.
    a = tl.load(matrices + tl.max_contiguous(start + i * C.SIZE + j, [1, 1, 2]), inside, 0.0)
    row_of = tl.where(j < C.SIZE, -1, j) + tl.zeros((C.GROUP, 1, C.TILE), tl.int32)
    pivots = tl.full((C.GROUP, 1, C.TILE), 1.0, tl.float32)

    # Unrolled, each row is a known register, and those that are not needed again fall away.
    for k in tl.range(C.SIZE, loop_unroll_factor=C.UNROLLED):
        row = picked(a, i == k, 1)
        # Positive floats are ordered as their bits are, so the last bits can name the column.
        ranks = tl.abs(row).to(tl.int32, bitcast=True) & -C.TILE | j
        best = tl.max(tl.where(row_of < 0, ranks, -1), 2, keep_dims=True) & (C.TILE - 1)
        pivot = tl.gather(row, best, 2)
        column = tl.gather(a, tl.broadcast_to(best, (C.GROUP, C.TILE, 1)), 2)
        chosen = j == best
        row_of, pivots = tl.where(chosen, k, row_of), tl.where(chosen, pivot, pivots)
        scaled = tl.div_rn(tl.where(chosen, 1.0, -row), tl.where(pivot == 0, 1.0, pivot))
        if len(out) > 2:
            a = tl.where(i == k, scaled, tl.where(chosen, 0.0, a) + column * scaled)
        else:
            a += column * scaled

    row_of_i = tl.permute(row_of, (0, 2, 1))
    inversions = tl.sum(((i < j) & (row_of_i > row_of)).to(tl.int32), 1, keep_dims=True)
    flips = tl.sum(inversions + (pivots < 0).to(tl.int32), 2, keep_dims=True)
    log_abs = tl.sum(tl.log(tl.abs(pivots)), 2, keep_dims=True)
    tl.store(out[0] + which, tl.where(log_abs == -float("inf"), 0.0, 1.0 - 2 * (flips % 2)))
    tl.store(out[1] + which, log_abs)
    if len(out) > 2:
        column_of = tl.sum(tl.where(row_of == i, j, 0), 2, keep_dims=True)
        tl.store(out[2] + start + column_of * C.SIZE + row_of, a, inside)


def launch(matrices: Shape, *, inverse: bool) -> Launch:
    """Signs and ln|det|, and with `inverse` the inverses."""
    *leading, n, _ = matrices.shape
    count, size = math.prod(leading), tile_size(n, least=2)
    group = max(1, 32 // size)  # of matrices, in the program's one warp
    scalars = Shape(tuple(leading), matrices.dtype)
    return Launch(
        elimination_kernel,
        (scalars, scalars, matrices) if inverse else (scalars, scalars),
        tiles(count, group),
        1,
        count * n**3 * (2 if inverse else 2 / 3),
        {
            "COUNT": count,
            "SIZE": n,
            "GROUP": group,
            "TILE": size,
            "UNROLLED": n if n <= 32 else 1,
        },
    )
