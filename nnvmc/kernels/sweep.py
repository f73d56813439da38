"""One block step in inverting symmetric positive-definite matrices, by the sweep operator.

With P the pivot block, C the inverse of its Cholesky factor and X = C T[pivot, :], a step is
T <- T - X^T X, after the pivot's rows and columns of T are cleared and its block of X is set to
-C. Sweeping every block once leaves -T^-1. The update is a Gram matrix, as in a Cholesky
factorisation, and so is as stable. One kernel makes the panel X, and another the update.
"""

import triton
import triton.language as tl

from nnvmc.kernels.launch import Launch, Shape, tiles

BLOCK = 32
_TILE = 64


@triton.jit
def _inverse_cholesky(a: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """Elimination on [A | 1] in place: a cleared column of A makes room for one of the result."""
    i, j = tl.arange(0, BLOCK)[:, None], tl.arange(0, BLOCK)[None, :]
    for k in range(BLOCK):
        row = tl.sum(tl.where(i == k, a, 0.0), 0, keep_dims=True)
        column = tl.sum(tl.where(j == k, a, 0.0), 1, keep_dims=True)
        root = tl.rsqrt(tl.sum(tl.where(j == k, row, 0.0), 1, keep_dims=True))
        row = tl.where(j == k, 1.0, row) * root
        below = tl.where(j == k, 0.0, a) - column * root * row
        a = tl.where(i > k, below, tl.where(i == k, row, a))
    return tl.where(i >= j, a, 0.0)


@triton.jit
def panel_kernel(step: tl.tensor, matrices: tl.tensor, out: tl.tensor, C: tl.constexpr) -> None:
    """Every program factorises P, which takes no longer than waiting for one that does."""
    ACROSS: tl.constexpr = (C.SIZE + C.TILE - 1) // C.TILE
    which, block = (tl.program_id(0) // ACROSS).to(tl.int64), tl.load(step)
    i = tl.arange(0, C.BLOCK)[:, None]
    j = tl.program_id(0) % ACROSS * C.TILE + tl.arange(0, C.TILE)[None, :]
    pivot_rows = matrices + (which * C.SIZE + block * C.BLOCK + i) * C.SIZE
    rows = tl.load(pivot_rows + j, j < C.SIZE, 0.0)
    rows = tl.where(j // C.BLOCK == block, tl.where(i == j % C.BLOCK, -1.0, 0.0), rows)
    pivot = tl.load(pivot_rows + block * C.BLOCK + tl.arange(0, C.BLOCK)[None, :])
    panel = tl.dot(_inverse_cholesky(pivot, C.BLOCK), rows, input_precision="ieee")
    tl.store(out + (which * C.BLOCK + i) * C.SIZE + j, panel, j < C.SIZE)


@triton.jit
def update_kernel(
    step: tl.tensor, matrices: tl.tensor, panels: tl.tensor, out: tl.tensor, C: tl.constexpr
) -> None:
    ACROSS: tl.constexpr = (C.SIZE + C.TILE - 1) // C.TILE
    which, block = (tl.program_id(0) // (ACROSS * ACROSS)).to(tl.int64), tl.load(step)
    i = tl.program_id(0) // ACROSS % ACROSS * C.TILE + tl.arange(0, C.TILE)[:, None]
    j = tl.program_id(0) % ACROSS * C.TILE + tl.arange(0, C.TILE)[None, :]
    places, inside = which * C.SIZE * C.SIZE + i * C.SIZE + j, (i < C.SIZE) & (j < C.SIZE)
    kept = tl.load(
        matrices + places, inside & (i // C.BLOCK != block) & (j // C.BLOCK != block), 0.0
    )
    gram = tl.zeros_like(kept)
    for first in range(0, C.BLOCK, 16):  # in one go, the operands would fill the registers
        panel = panels + (which * C.BLOCK + first + tl.arange(0, 16)) * C.SIZE
        left = tl.load(panel[None, :] + i, i < C.SIZE, 0.0)
        right = tl.load(panel[:, None] + j, j < C.SIZE, 0.0)
        gram = tl.dot(left, right, gram, input_precision="ieee")
    tl.store(out + places, kept - gram, inside)


def panel(step: Shape, matrices: Shape) -> Launch:
    """`step` holds the pivot block's number. The matrices' size is a multiple of `BLOCK`."""
    count, size, _ = matrices.shape
    panels = matrices.update(shape=(count, BLOCK, size))
    constants = {"SIZE": size, "BLOCK": BLOCK, "TILE": _TILE}
    flops = 2 * BLOCK * panels.size
    return Launch(panel_kernel, panels, count * tiles(size, _TILE), 4, flops, constants)


def update(step: Shape, matrices: Shape, panels: Shape) -> Launch:
    count, size, _ = matrices.shape
    constants = {"SIZE": size, "BLOCK": BLOCK, "TILE": _TILE}
    flops = 2 * BLOCK * matrices.size
    return Launch(update_kernel, matrices, count * tiles(size, _TILE) ** 2, 4, flops, constants)
