"""What the kernels of SchNet's filters share, among electrons and among atoms."""

import triton
import triton.language as tl


@triton.jit
def load_matrix(
    weights: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROW_TILE: tl.constexpr,
    COLUMN_TILE: tl.constexpr,
) -> tl.tensor:
    rows, columns = tl.arange(0, ROW_TILE)[:, None], tl.arange(0, COLUMN_TILE)[None, :]
    return tl.load(weights + rows * COLUMNS + columns, (rows < ROWS) & (columns < COLUMNS), 0.0)


@triton.jit
def load_vector(entries: tl.tensor, SIZE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    columns = tl.arange(0, TILE)[None, :]
    return tl.load(entries + columns, columns < SIZE, 0.0)


@triton.jit
def fade(r: tl.tensor, CUTOFF: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """`ops.filters.fade` of r / CUTOFF as (f, f' / r, f'' + 2 f' / r)."""
    x = tl.minimum(r / CUTOFF, 1.0)
    return (
        (1 - x) * (1 - x) * (1 - x) * (1 + x * (3 + 6 * x)),
        -30 / (CUTOFF * CUTOFF) * x * (1 - x) * (1 - x),
        -60 / (CUTOFF * CUTOFF) * x * (1 - x) * (2 - 3 * x),
    )
