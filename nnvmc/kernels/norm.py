"""Layer normalisation. A program walks through the tangents of its rows, as a dense layer does."""

import math

import triton
import triton.language as tl

from nnvmc.kernels.launch import Launch, Shape, Shapes, Tiling, tile_size, tiles
from nnvmc.kernels.tiles import load, row_range, store, tangent_rows

WIDEST = 2048


@triton.jit
def mean(x: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    return tl.sum(x, 1, keep_dims=True) * (1.0 / WIDTH)


@triton.jit
def centred(x: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    x = x.to(tl.float32)
    x -= mean(x, WIDTH)
    if WIDTH % columns.shape[0]:
        x = tl.where(columns[None, :] < WIDTH, x, 0.0)
    return x


@triton.jit
def norm_kernel(
    scale: tl.tensor, offset: tl.tensor, x: tl.tuple, out: tl.tuple, C: tl.constexpr
) -> None:
    """With c the centred input, r = (<c^2> + epsilon)^(-1/2), u = r c and m = <u dc>:

    du = r (dc - m u), and
    lap u = r (lap c - <u lap c> u) - r^2 sum over tangents of (2 m dc + (<dc^2> - 3 m^2) u).
    """
    rows = row_range(tl.program_id(0) * C.ROW_TILE, C.ROW_TILE, C.ROWS)
    columns = tl.arange(0, C.COLUMN_TILE)
    gain = tl.load(scale + columns, columns < C.WIDTH, 0.0)[None, :]
    shift = tl.load(offset + columns, columns < C.WIDTH, 0.0)[None, :]
    c = centred(load(x[0], rows, columns, C.WIDTH), columns, C.WIDTH)
    r = 1 / tl.sqrt_rn(mean(c * c, C.WIDTH) + C.EPSILON)
    u = r * c
    store(out[0], rows, columns, C.WIDTH, gain * u + shift)

    if C.TANGENTS:
        gain *= r
        weighted, squares, m_squares = tl.zeros_like(u), tl.zeros_like(u), tl.zeros_like(r)
        for t in tl.range(C.TANGENTS, num_stages=C.STAGES):
            places = tangent_rows(rows, t, C.POSITIONS, C.TANGENTS)
            dx = load(x[1], places, columns, C.WIDTH).to(tl.float32)
            dc, m = centred(dx, columns, C.WIDTH), mean(u * dx, C.WIDTH)
            store(out[1], places, columns, C.WIDTH, gain * (dc - m * u))
            weighted += m * dc
            squares += dc * dc
            m_squares += m * m
        lc = centred(load(x[2], rows, columns, C.WIDTH), columns, C.WIDTH)
        second_order = 2 * weighted + (mean(squares, C.WIDTH) - 3 * m_squares) * u
        laplacian = lc - mean(u * lc, C.WIDTH) * u - C.MULTIPLICITY * r * second_order
        store(out[2], rows, columns, C.WIDTH, gain * laplacian)


def launch(scale: Shape, offset: Shape, x: Shapes, *, epsilon: float, multiplicity: int) -> Launch:
    *leading, width = x[0].shape
    rows, tangents = math.prod(leading), x[1].shape[1] if len(x) > 1 else 0
    tiling = Tiling(max(1, 1024 // tile_size(width)), tile_size(width), 4, 3)
    constants = {
        "ROWS": rows,
        "POSITIONS": rows // leading[0],
        "TANGENTS": tangents,
        "MULTIPLICITY": multiplicity,
        "WIDTH": width,
        "EPSILON": epsilon,
        "ROW_TILE": tiling.rows,
        "COLUMN_TILE": tiling.columns,
        "STAGES": tiling.stages,
    }
    flops = x[0].size * (11 * tangents + 19 if tangents else 7)
    return Launch(norm_kernel, x, tiles(rows, tiling.rows), tiling.warps, flops, constants)
