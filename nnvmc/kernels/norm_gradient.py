"""The way back through layer normalisation on arrays. A program takes one walker."""

import math

import triton
import triton.language as tl

from nnvmc.kernels.launch import Launch, Shape, tile_size
from nnvmc.kernels.norm import centred, mean
from nnvmc.kernels.tiles import load, store


@triton.jit
def norm_gradient_kernel(
    scale: tl.tensor, x: tl.tensor, cotangent: tl.tensor, out: tl.tuple, C: tl.constexpr
) -> None:
    """With r and u as in `norm_kernel`, and h = scale * cotangent, x gets r (h - <h> - <u h> u)."""
    walker, columns = tl.program_id(0).to(tl.int64), tl.arange(0, C.COLUMN_TILE)
    gain = tl.load(scale + columns, columns < C.WIDTH, 0.0)[None, :]
    by_scale = tl.zeros((C.ROW_TILE, C.COLUMN_TILE), tl.float32)
    by_offset = tl.zeros_like(by_scale)
    for start in tl.range(0, C.POSITIONS, C.ROW_TILE, num_stages=3):
        wanted = start + tl.arange(0, C.ROW_TILE)
        rows = walker * C.POSITIONS + tl.minimum(wanted, C.POSITIONS - 1)
        c = centred(load(x, rows, columns, C.WIDTH), columns, C.WIDTH)
        r = 1 / tl.sqrt_rn(mean(c * c, C.WIDTH) + C.EPSILON)
        u, g = r * c, load(cotangent, rows, columns, C.WIDTH)
        h = gain * g
        store(out[0], rows, columns, C.WIDTH, r * (h - mean(h, C.WIDTH) - mean(u * h, C.WIDTH) * u))
        g = tl.where(wanted[:, None] < C.POSITIONS, g, 0.0)
        by_scale += g * u
        by_offset += g
    tl.store(out[1] + walker * C.WIDTH + columns, tl.sum(by_scale, 0), columns < C.WIDTH)
    tl.store(out[2] + walker * C.WIDTH + columns, tl.sum(by_offset, 0), columns < C.WIDTH)


def launch(scale: Shape, x: Shape, cotangent: Shape, *, epsilon: float) -> Launch:
    """The cotangents of x, and each walker's of the scale and the offset."""
    walkers, *positions, width = x.shape
    constants = {
        "POSITIONS": math.prod(positions),
        "WIDTH": width,
        "EPSILON": epsilon,
        "ROW_TILE": max(1, 1024 // tile_size(width)),
        "COLUMN_TILE": tile_size(width),
    }
    own = cotangent.update(shape=(walkers, width))
    return Launch(norm_gradient_kernel, (cotangent, own, own), walkers, 4, 18 * x.size, constants)
