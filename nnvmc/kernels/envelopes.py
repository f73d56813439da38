"""Orbital matrices from their blocks and envelopes, on arrays. See `nnvmc.ops.orbitals`."""

import jax.numpy as jnp
import triton
import triton.language as tl

from nnvmc.kernels.launch import Launch, Shape, Shapes, tile_size, tiles
from nnvmc.kernels.tiles import LOG2_E, load, row_range


@triton.jit
def _one_spin(
    spin: tl.tuple, program: tl.tensor, FIRST: tl.constexpr, COUNT: tl.constexpr, C: tl.constexpr
) -> None:
    """The rows of COUNT electrons from FIRST on."""
    pi, zeta, block, distances, out = spin
    N: tl.constexpr = C.ELECTRONS
    rows = row_range(program // C.ACROSS * C.ROW_TILE, C.ROW_TILE, C.WALKERS * COUNT)
    columns = program % C.ACROSS * C.COLUMN_TILE + tl.arange(0, C.COLUMN_TILE)
    walkers, electrons = rows.to(tl.int32) // COUNT, FIRST + rows.to(tl.int32) % COUNT
    inside, y = columns < C.FEATURES, load(block, rows, columns, C.FEATURES)
    distances += (walkers.to(tl.int64) * N + electrons) * C.NUCLEI
    envelope = tl.zeros((C.ROW_TILE, C.COLUMN_TILE), tl.float32)
    for nucleus in tl.range(C.NUCLEI, loop_unroll_factor=2):
        places = nucleus * C.FEATURES + columns
        rates = -LOG2_E * tl.abs(tl.load(zeta + places, inside, 0.0))
        decays = tl.exp2(tl.load(distances + nucleus)[:, None] * rates[None, :])
        envelope += tl.load(pi + places, inside, 0.0)[None, :] * decays
    out += (walkers.to(tl.int64) * (C.FEATURES * N) + electrons * N)[:, None]
    tl.store(out + (columns // N * (N * N) + columns % N)[None, :], y * envelope, inside[None, :])


@triton.jit
def envelopes_kernel(
    pis: tl.tuple,
    zetas: tl.tuple,
    blocks: tl.tuple,
    distances: tl.tensor,
    out: tl.tensor,
    C: tl.constexpr,
) -> None:
    program = tl.program_id(0)
    if program < C.PROGRAMS[0]:
        _one_spin((pis[0], zetas[0], blocks[0], distances, out), program, 0, C.SIZES[0], C)
    elif len(blocks) > 1:
        spin = pis[1], zetas[1], blocks[1], distances, out
        _one_spin(spin, program - C.PROGRAMS[0], C.SIZES[0], C.SIZES[1], C)


def launch(pis: Shapes, zetas: Shapes, blocks: Shapes, distances: Shape) -> Launch:
    """Each spin has its pi and zeta (nuclei, features), and its block (electrons, features)."""
    (walkers, n, nuclei), features = distances.shape, blocks[0].shape[-1]
    columns = min(tile_size(features), 64)
    rows, sizes = 512 // columns, tuple(block.shape[1] for block in blocks)
    programs = tuple(tiles(walkers * size, rows) * tiles(features, columns) for size in sizes)
    constants = {
        "WALKERS": walkers,
        "ELECTRONS": n,
        "NUCLEI": nuclei,
        "FEATURES": features,
        "SIZES": sizes,
        "PROGRAMS": programs,
        "ACROSS": tiles(features, columns),
        "ROW_TILE": rows,
        "COLUMN_TILE": columns,
    }
    out = Shape((walkers, features // n, n, n), jnp.float32)
    return Launch(envelopes_kernel, out, sum(programs), 1, out.size * (4 * nuclei + 1), constants)
