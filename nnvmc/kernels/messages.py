"""Messages m_i = sum_j w_ij * u_j on jets, with the names of `nnvmc.ops.messages`.

A program takes some receivers i of one walker, and holds their filters in registers while it walks
through the tangents. A sender's row is loaded once for each receiver, so all tiles have one shape.
"""

import triton
import triton.language as tl

from nnvmc.kernels.launch import Launch, Shapes, tile_size, tiles
from nnvmc.kernels.tiles import load, row_range, store

MOST_ELECTRONS = 64
_COLUMNS = 32


@triton.jit
def _row(array: tl.tensor, rows: tl.tensor, columns: tl.tensor, C: tl.constexpr) -> tl.tensor:
    return load(array, rows, columns, C.WIDTH).to(tl.float32)


@triton.jit
def _along(
    jets: tl.tuple, held: tl.tuple, place: tl.tuple, axis: tl.tensor, C: tl.constexpr
) -> tl.tensor:
    """Store the tangents along one axis, and return its share of sum_j grad w_ij . grad u_j."""
    w, u, out = jets
    walker, i, columns = place
    N: tl.constexpr = C.ELECTRONS
    same = tl.zeros_like(i)
    senders, own = walker * N + same, (walker * 3 + axis) * N + same
    slices = (walker * 3 * N + axis) * N + same  # where the tangent of electron 0 starts
    pulls, crossed = tl.zeros_like(held[0]), tl.zeros_like(held[0])
    for j in range(N):
        dw = _row(w[1], (own + i) * N + j, columns, C)
        pulls += dw * _row(u[0], senders + j, columns, C)
        if C.SPARSE:
            crossed -= dw * _row(u[1], own + j, columns, C)
        else:
            by_receiver = _row(u[1], slices + 3 * N * i + j, columns, C)
            crossed += dw * (by_receiver - _row(u[1], slices + 3 * N * j + j, columns, C))

    for mover in range(N):
        dw, first = _row(w[1], (own + i) * N + mover, columns, C), slices + 3 * N * mover
        tangent = tl.where(i[:, None] == mover, pulls, 0.0)
        tangent -= dw * _row(u[0], senders + mover, columns, C)
        if C.SPARSE:
            filters = _row(w[0], (senders + i) * N + mover, columns, C)
            tangent += filters * _row(u[1], own + mover, columns, C)
        else:
            for k in tl.static_range(N):
                tangent += held[k] * _row(u[1] + k * C.WIDTH, first, columns, C)
        store(out[1], first + i, columns, C.WIDTH, tangent)
    return crossed


@triton.jit
def messages_kernel(w: tl.tuple, u: tl.tuple, out: tl.tuple, C: tl.constexpr) -> None:
    N: tl.constexpr = C.ELECTRONS
    walker, part = (tl.program_id(0) // C.PARTS).to(tl.int64), tl.program_id(0) % C.PARTS
    i = row_range(part // C.ACROSS * C.ROW_TILE, C.ROW_TILE, N)
    columns = part % C.ACROSS * C.COLUMN_TILE + tl.arange(0, C.COLUMN_TILE)
    senders, pairs = walker * N + tl.zeros_like(i), (walker * N + i) * N

    value = tl.zeros((C.ROW_TILE, C.COLUMN_TILE), tl.float32)
    laplacian = tl.zeros_like(value)
    held: tl.tuple = ()
    for j in tl.static_range(N):
        filters = _row(w[0] + j * C.WIDTH, pairs, columns, C)
        sent = _row(u[0] + j * C.WIDTH, senders, columns, C)
        value += filters * sent
        laplacian += _row(w[2] + j * C.WIDTH, pairs, columns, C) * sent
        laplacian += filters * _row(u[2] + j * C.WIDTH, senders, columns, C)
        held += (filters,)
    store(out[0], senders + i, columns, C.WIDTH, value)
    for axis in range(3):
        laplacian += 2 * _along((w, u, out), held, (walker, i, columns), axis, C)
    store(out[2], senders + i, columns, C.WIDTH, laplacian)


def launch(filters: Shapes, features: Shapes) -> Launch:
    """`filters` is a jet of pairs, and `features` a dense or a one-electron jet."""
    walkers, n, width = features[0].shape
    is_sparse = features[1].shape[1] < 3 * n
    # A thread holds four entries of each sender's filters, or two where those would spill.
    columns, each = min(tile_size(width, 2), _COLUMNS), 4 if n <= 32 else 2
    rows = min(tile_size(n, 2), 4 * each)
    constants = {
        "ELECTRONS": n,
        "WIDTH": width,
        "SPARSE": is_sparse,
        "ROW_TILE": rows,
        "COLUMN_TILE": columns,
        "ACROSS": tiles(width, columns),
        "PARTS": tiles(n, rows) * tiles(width, columns),
    }
    tangents = features[1].update(shape=(walkers, 3 * n, n, width))
    return Launch(
        messages_kernel,
        (features[0], tangents, features[0]),
        walkers * constants["PARTS"],
        max(1, rows * columns // (32 * each)),
        filters[0].size * (30 if is_sparse else 27 + 6 * n),
        constants,
    )
