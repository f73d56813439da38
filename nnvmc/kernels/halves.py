"""A float32 tile as two float16 parts, for tensor cores (Ootomo and Yokota, arXiv:2203.03341).

The parts keep 22 bits of an entry between 6e-5 and 65504, and any smaller one to within 2e-11.
That suits tangents. Laplacians diverge at a cusp, and need a unit for each row.
"""

import triton
import triton.language as tl


@triton.jit
def _dot(x: tl.tensor, w: tl.tensor, total: tl.tensor, FLIPPED: tl.constexpr) -> tl.tensor:
    return tl.dot(w, x.T, total) if FLIPPED else tl.dot(x, w, total)


@triton.jit
def times(x: tl.tensor, w: tl.tuple, FLIPPED: tl.constexpr) -> tl.tensor:
    """x W, where `w` holds a float16 W, or the two parts and the units of `ops.products.Halves`.

    If FLIPPED it holds their transposes. As the left factor, W can stay in registers, and x is
    split once for all warps.
    """
    high, small = x.to(tl.float16), None
    if x.dtype == tl.float32:
        small = _dot(((x - high) * 2048).to(tl.float16), w[0], None, FLIPPED)
        if len(w) > 1:
            small = _dot(high, w[1], small, FLIPPED)
        small *= 1 / 2048
    y = _dot(high, w[0], small, FLIPPED)
    if FLIPPED:
        y = y.T
    return y * w[2] if len(w) > 1 else y


@triton.jit
def times_at_any_size(x: tl.tensor, w: tl.tuple, FLIPPED: tl.constexpr) -> tl.tensor:
    """In a unit for each row: the power of two that leaves it below 2048, which scales exactly."""
    largest = tl.maximum(tl.max(tl.abs(x), 1, keep_dims=True), 1e-30)
    unit = (largest.to(tl.int32, bitcast=True) & 0x7F800000) - (10 << 23)
    inverse = ((254 << 23) - unit).to(tl.float32, bitcast=True)
    return times(x * inverse, w, FLIPPED) * unit.to(tl.float32, bitcast=True)


@triton.jit
def fairly_rounded(x: tl.tensor) -> tl.tensor:
    """`ops.products.fairly_to_half`."""
    bits = x.to(tl.uint32, bitcast=True)
    rounded = ((bits + (bits * 0x9E3779B1 >> 19)) >> 13 << 13).to(tl.float32, bitcast=True)
    return tl.where(x == x, rounded, x)
