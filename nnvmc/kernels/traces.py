"""The derivatives of ln|det A| for orbital matrices A = Y * envelope, entry by entry.

A program takes one determinant of one walker. For each tangent it forms dA and M = dA A^-1 in
registers, and keeps only tr M and the sum of tr M^2. M comes from split products: TF32x3, or
BF16x3 where the tangents are float16 and so far coarser than that.
"""

import dataclasses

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
def _parts(x: tl.tensor, KIND: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """x = high + low, in bfloat16 or in TF32, both of which have float32's range."""
    CUT: tl.constexpr = 16 if KIND == "bf16" else 13
    high = x.to(tl.int32, bitcast=True) + (1 << CUT - 1) & -(1 << CUT)
    low = x - high.to(tl.float32, bitcast=True)
    if KIND == "bf16":
        low = (low.to(tl.int32, bitcast=True) + 0x8000 >> 16).to(tl.int16)
        top = (high >> 16).to(tl.int16)
        return top.to(tl.bfloat16, bitcast=True), low.to(tl.bfloat16, bitcast=True)
    else:
        return high.to(tl.float32, bitcast=True), low


@triton.jit
def _rows(
    spins: tl.tuple, PART: tl.constexpr, index: tl.tensor, at: tl.tuple, C: tl.constexpr
) -> tl.tensor:
    """`at` holds the rows, the columns and a mask."""
    return tl.load(_places(spins, PART, index, at[0], at[1], C.SIZES, C.WIDTH), at[2], 0.0)


@triton.jit
def traces_kernel(
    blocks: tl.tuple, envelopes: tl.tuple, inverses: tl.tensor, out: tl.tuple, C: tl.constexpr
) -> None:
    N: tl.constexpr = C.ELECTRONS
    matrix = tl.program_id(0).to(tl.int64)
    walker, k = matrix // C.DETERMINANTS, tl.program_id(0) % C.DETERMINANTS
    i, j = tl.arange(0, C.TILE)[:, None], tl.arange(0, C.TILE)[None, :]
    at = i, k * N + j, (i < N) & (j < N)
    inverses += matrix * N * N

    # Row i of the envelope moves with electron i alone, so one tile holds all N tangents.
    y, e = _rows(blocks, 0, walker, at, C), _rows(envelopes, 0, walker, at, C)
    la = _rows(blocks, 2, walker, at, C) * e + y * _rows(envelopes, 2, walker, at, C)
    for axis in range(3):
        dy = _rows(blocks, 1, walker * 3 * N + 3 * i + axis, at, C)
        la += 2 * _rows(envelopes, 1, 3 * walker + axis, at, C) * dy
    laplacian = tl.sum(la * tl.load(inverses + j * N + i, at[2], 0.0), 1)

    high, low = _parts(tl.load(inverses + i * N + j, at[2], 0.0), C.PRODUCTS)
    squares = tl.zeros((C.TILE, C.TILE), tl.float32)
    for t in tl.range(3 * N, num_stages=C.STAGES):
        mover = t // 3, k * N + j, j < N
        own = _rows(blocks, 0, walker, mover, C) * _rows(envelopes, 1, 3 * walker + t % 3, mover, C)
        da = _rows(blocks, 1, walker * 3 * N + t, at, C) * e + (i == t // 3).to(tl.float32) * own
        da_high, da_low = _parts(da, C.PRODUCTS)
        m = tl.dot(da_high, high, tl.dot(da_low, high, tl.dot(da_high, low)))
        squares += m * m.T
        trace = tl.sum(tl.sum(tl.where(i == j, m, 0.0), 1))
        tl.store(out[0] + (walker * 3 * N + t) * C.DETERMINANTS + k, trace)
    tl.store(out[1] + matrix, tl.sum(laplacian) - tl.sum(tl.sum(squares, 1)))


def launch(blocks: tuple[Shapes, ...], envelopes: tuple[Shapes, ...], inverses: Shape) -> Launch:
    """The tangents (3N, determinants) and the Laplacians (determinants,).

    `blocks` and `envelopes` hold a jet (rows, determinants * N) for each spin; the envelopes' is
    a one-electron jet.
    """
    walkers, determinants, n, _ = inverses.shape
    warps, is_half = max(1, tile_size(n) ** 2 // 1024), blocks[0][1].dtype == jnp.float16
    constants = {
        "DETERMINANTS": determinants,
        "ELECTRONS": n,
        "WIDTH": determinants * n,
        "SIZES": tuple(block[0].shape[1] for block in blocks),
        "TILE": tile_size(n),
        "STAGES": 3,
        "PRODUCTS": "bf16" if is_half else "tf32",
    }
    shapes = (walkers, 3 * n, determinants), (walkers, determinants)
    outputs = tuple(Shape(shape, jnp.float32) for shape in shapes)
    flops = inverses.size * 3 * n * (2 * n + 3)
    launch = Launch(traces_kernel, outputs, walkers * determinants, warps, flops, constants)
    return dataclasses.replace(launch, registers=168) if is_half and n <= 32 else launch
