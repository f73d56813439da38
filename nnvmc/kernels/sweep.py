"""One block step in inverting symmetric positive-definite matrices, by the sweep operator.

With P the pivot block, C the inverse of its Cholesky factor and X = C T[pivot, :], a step is
T <- T - X^T X, after the pivot's rows and columns of T are cleared and its block of X is set to
-C. Sweeping every block once leaves -T^-1. The update is a Gram matrix, as in a Cholesky
factorisation, and so is as stable. One kernel makes the panel X, and another the update.

Of the symmetric T, only the tiles on and below the diagonal are read and written.
"""

import math

import triton
import triton.language as tl

from nnvmc.kernels.launch import Launch, Shape, tiles
from nnvmc.kernels.tiles import picked

BLOCK = 32
_TILE = 64


@triton.jit
def _inverse_cholesky(a: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """Elimination on [A | 1] in place: a cleared column of A makes room for one of the result."""
    i, j = tl.arange(0, BLOCK)[:, None], tl.arange(0, BLOCK)[None, :]
    for k in tl.range(BLOCK, loop_unroll_factor=BLOCK):
        column = tl.gather(a, tl.zeros_like(i) + k, 1)
        root = tl.rsqrt(picked(column, i == k, 0))
        row = tl.where(j == k, 1.0, picked(a, i == k, 0)) * root
        below = tl.where(j == k, 0.0, a) - column * (root * row)
        a = tl.where(i > k, below, tl.where(i == k, row, a))
    return tl.where(i >= j, a, 0.0)


@triton.jit
def _entries(matrix: tl.tensor, i: tl.tensor, j: tl.tensor, size: tl.tensor) -> tl.tensor:
    """With one column to a thread."""
    return tl.load(matrix + tl.maximum(i, j) * size + tl.minimum(i, j))


@triton.jit
def panel_kernel(step: tl.tensor, matrices: tl.tensor, out: tl.tensor, C: tl.constexpr) -> None:
    """Every program factorises P, which takes no longer than waiting for one that does."""
    block, blocks = tl.load(step), tl.load(step + 1)
    which, own = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks
    i, j, size = tl.arange(0, C.BLOCK)[:, None], tl.arange(0, C.BLOCK)[None, :], blocks * C.BLOCK
    matrix = matrices + which * size * size
    pivot = _entries(matrix, block * C.BLOCK + i, block * C.BLOCK + j, size)
    rows = _entries(matrix, block * C.BLOCK + i, own * C.BLOCK + j, size)
    rows = tl.where(own == block, tl.where(i == j, -1.0, 0.0), rows)
    panel = tl.dot(_inverse_cholesky(pivot, C.BLOCK), rows, input_precision="ieee")
    tl.store(out + (which * C.BLOCK + i) * size + own * C.BLOCK + j, panel)


@triton.jit
def update_kernel(
    step: tl.tensor, matrices: tl.tensor, panels: tl.tensor, out: tl.tensor, C: tl.constexpr
) -> None:
    block, size = tl.load(step), tl.load(step + 1) * C.BLOCK
    triangle = tl.cdiv(size, C.TILE) * (tl.cdiv(size, C.TILE) + 1) // 2
    which, tile = (tl.program_id(0) // triangle).to(tl.int64), tl.program_id(0) % triangle
    down = (tl.sqrt(2 * tile + 1.125) - 0.5).to(tl.int32)  # row d starts at tile d (d + 1) / 2
    i = down * C.TILE + tl.arange(0, C.TILE)[:, None]
    j = (tile - down * (down + 1) // 2) * C.TILE + tl.arange(0, C.TILE)[None, :]
    places, inside = which * size * size + i * size + j, (i < size) & (j < size)
    kept = tl.load(
        matrices + places, inside & (i // C.BLOCK != block) & (j // C.BLOCK != block), 0.0
    )
    gram = tl.zeros_like(kept)
    for first in range(0, C.BLOCK, 16):  # in one go, the operands would fill the registers
        panel = panels + (which * C.BLOCK + first + tl.arange(0, 16)) * size
        left = tl.load(panel[None, :] + i, i < size, 0.0)
        right = tl.load(panel[:, None] + j, j < size, 0.0)
        gram = tl.dot(left, right, gram, input_precision="ieee")
    tl.store(out + places, kept - gram, inside)


def panel(step: Shape, matrices: Shape) -> Launch:
    """`step` holds the pivot block's number, and the count of blocks: one code serves all sizes."""
    count, size, _ = matrices.shape
    panels = matrices.update(shape=(count, BLOCK, size))
    flops = 2 * BLOCK * panels.size
    return Launch(panel_kernel, panels, count * size // BLOCK, 1, flops, {"BLOCK": BLOCK})


def update(step: Shape, matrices: Shape, panels: Shape) -> Launch:
    count, size, _ = matrices.shape
    programs = count * math.comb(tiles(size, _TILE) + 1, 2)
    constants = {"BLOCK": BLOCK, "TILE": _TILE}
    return Launch(update_kernel, matrices, programs, 4, BLOCK * matrices.size, constants)
