"""The derivatives of ln|det A| for orbital matrices A = Y * envelope, entry by entry.

A program takes one determinant of one walker. For each tangent it forms dA and M = dA A^-1 in
registers, and keeps only tr M and the sum of tr M^2. All arithmetic is in float32, which here
is about as fast as split products on tensor cores.
"""

import jax.numpy as jnp
import triton
import triton.language as tl

from nnvmc.kernels.launch import Launch, Shape, Shapes, tile_size


@triton.jit
def _places(
    spins: tl.tuple,
    PART: tl.constexpr,
    index: tl.tensor,
    i: tl.tensor,
    columns: tl.tensor,
    SIZES: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """Rows `i` of slice `index` of one part of a jet, whose rows are split between the spins."""
    up = spins[0][PART] + index * (SIZES[0] * WIDTH) + i * WIDTH
    if len(spins) > 1:
        down = spins[1][PART] + index * (SIZES[1] * WIDTH) + (i - SIZES[0]) * WIDTH
        up = tl.where(i < SIZES[0], up, down)
    return up + columns


@triton.jit
def traces_kernel(
    blocks: tl.tuple, envelopes: tl.tuple, inverses: tl.tensor, out: tl.tuple, C: tl.constexpr
) -> None:
    TANGENTS: tl.constexpr = 3 * C.ELECTRONS
    WIDTH: tl.constexpr = C.DETERMINANTS * C.ELECTRONS
    matrix = tl.program_id(0).to(tl.int64)
    walker, k = matrix // C.DETERMINANTS, tl.program_id(0) % C.DETERMINANTS
    i, j = tl.arange(0, C.TILE)[:, None], tl.arange(0, C.TILE)[None, :]
    inside, columns = (i < C.ELECTRONS) & (j < C.ELECTRONS), k * C.ELECTRONS + j
    inverses += matrix * C.ELECTRONS * C.ELECTRONS
    inverse = tl.load(inverses + i * C.ELECTRONS + j, inside, 0.0)
    y = tl.load(_places(blocks, 0, walker, i, columns, C.SIZES, WIDTH), inside, 0.0)
    e = tl.load(_places(envelopes, 0, walker, i, columns, C.SIZES, WIDTH), inside, 0.0)

    squares, crossed = tl.zeros_like(y), tl.zeros_like(y)
    for axis in range(3):
        # Row i of the envelope moves with electron i alone, so one tile holds all N tangents.
        de = tl.load(
            _places(envelopes, 1, 3 * walker + axis, i, columns, C.SIZES, WIDTH), inside, 0.0
        )
        own, own_dy = y * de, tl.zeros_like(y)
        for electron in tl.range(C.ELECTRONS, num_stages=C.STAGES):
            tangent = walker * TANGENTS + 3 * electron + axis
            dy = tl.load(_places(blocks, 1, tangent, i, columns, C.SIZES, WIDTH), inside, 0.0)
            is_own = (i == electron).to(tl.float32)
            da = dy * e + is_own * own
            own_dy += is_own * dy
            m = tl.dot(da, inverse, input_precision="ieee")
            squares += m * m.T
            trace = tl.sum(tl.sum(tl.where(i == j, m, 0.0), 1))
            tl.store(out[0] + tangent * C.DETERMINANTS + k, trace)
        crossed += own_dy * de

    ly = tl.load(_places(blocks, 2, walker, i, columns, C.SIZES, WIDTH), inside, 0.0)
    le = tl.load(_places(envelopes, 2, walker, i, columns, C.SIZES, WIDTH), inside, 0.0)
    transposed = tl.load(inverses + j * C.ELECTRONS + i, inside, 0.0)
    laplacian = tl.sum(tl.sum((ly * e + y * le + 2 * crossed) * transposed, 1))
    tl.store(out[1] + matrix, laplacian - tl.sum(tl.sum(squares, 1)))


def launch(blocks: tuple[Shapes, ...], envelopes: tuple[Shapes, ...], inverses: Shape) -> Launch:
    """The tangents (3N, determinants) and the Laplacians (determinants,).

    `blocks` and `envelopes` hold a jet (rows, determinants * N) for each spin; the envelopes' is
    a one-electron jet.
    """
    walkers, determinants, n, _ = inverses.shape
    warps = max(1, tile_size(n) ** 2 // 512)
    constants = {
        "DETERMINANTS": determinants,
        "ELECTRONS": n,
        "SIZES": tuple(block[0].shape[1] for block in blocks),
        "TILE": tile_size(n),
        "STAGES": 3,
    }
    shapes = (walkers, 3 * n, determinants), (walkers, determinants)
    outputs = tuple(Shape(shape, jnp.float32) for shape in shapes)
    flops = inverses.size * 3 * n * (2 * n + 3)
    return Launch(traces_kernel, outputs, walkers * determinants, warps, flops, constants)
