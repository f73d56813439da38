"""Means over each spin's electrons. The tangents of a jet are slices like any other."""

import math

import triton
import triton.language as tl

from nnvmc.kernels.launch import Launch, Shape, tile_size, tiles
from nnvmc.kernels.tiles import load, row_range


@triton.jit
def means_kernel(x: tl.tensor, out: tl.tensor, C: tl.constexpr) -> None:
    slices = row_range(tl.program_id(0) // C.ACROSS * C.ROW_TILE, C.ROW_TILE, C.SLICES)
    columns = tl.program_id(0) % C.ACROSS * C.COLUMN_TILE + tl.arange(0, C.COLUMN_TILE)
    for channel in tl.static_range(C.CHANNELS):
        total = tl.zeros((C.ROW_TILE, C.COLUMN_TILE), tl.float32)
        for i in tl.range(C.SIZES[channel], loop_unroll_factor=min(C.SIZES[channel], 16)):
            total += load(x, slices * C.ELECTRONS + channel * C.SIZES[0] + i, columns, C.WIDTH)
        places = (slices[:, None] * C.CHANNELS + channel) * C.WIDTH + columns[None, :]
        tl.store(out + places, total * (1 / C.SIZES[channel]), columns[None, :] < C.WIDTH)


def launch(x: Shape, *, sizes: tuple[int, ...]) -> Launch:
    """From (..., electrons, width) to (..., channels * width), for one or two channels."""
    *leading, n, width = x.shape
    columns = min(tile_size(width), 256)
    constants = {
        "SLICES": math.prod(leading),
        "ELECTRONS": n,
        "WIDTH": width,
        "SIZES": sizes,
        "CHANNELS": len(sizes),
        "ROW_TILE": 512 // columns,
        "COLUMN_TILE": columns,
        "ACROSS": tiles(width, columns),
    }
    programs = tiles(math.prod(leading), 512 // columns) * tiles(width, columns)
    out = x.update(shape=(*leading, len(sizes) * width))
    return Launch(means_kernel, out, programs, 2, x.size, constants)
