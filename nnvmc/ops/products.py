"""Matrix products in each precision mode.

The split modes (Ootomo and Yokota, arXiv:2203.03341) are spelt out here, piece by piece. XLA has
presets of the same names, but may put a cheaper one in their place without a word.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.ops import arithmetic
from nnvmc.ops.jet import Jet, Value


class Split(NamedTuple):
    """Each factor is a sum of `pieces`. Pieces i and j are multiplied if i + j <= `order`."""

    mantissa_bits: int
    pieces: int
    order: int


_TF32_BITS, _BFLOAT16_BITS = 10, 7
_FEW_FEATURES = 128
SPLITS = {
    "tf32": Split(_TF32_BITS, 1, 0),
    "tf32x3": Split(_TF32_BITS, 2, 1),
    "bf16x3": Split(_BFLOAT16_BITS, 2, 1),
    "bf16x6": Split(_BFLOAT16_BITS, 3, 2),
    "bf16x9": Split(_BFLOAT16_BITS, 3, 4),
}


def to_half(x: Array) -> Array:
    """Rounded for good: XLA may drop a plain conversion that is later converted back."""
    if x.dtype == jnp.float16:
        return x
    return jax.lax.reduce_precision(x, exponent_bits=5, mantissa_bits=10).astype(jnp.float16)


def fairly_to_half(x: Array) -> Array:
    """Rounded up or down at random, without bias. A hash of each float32 entry is its dice.

    Rounding to the nearest would undo every small addition to what was a float16 number.
    """
    bits = jax.lax.bitcast_convert_type(x, jnp.uint32)
    rounded = (bits + (bits * jnp.uint32(0x9E3779B1) >> 19)) >> 13 << 13
    rounded = jax.lax.bitcast_convert_type(rounded, jnp.float32)
    return jnp.where(jnp.isnan(x), x, rounded).astype(jnp.float16)


class Halves(NamedTuple):
    """A matrix as (high + low / 2048) * units, to 22 bits, with a unit for each column."""

    high: Array
    low: Array
    units: Array

    @classmethod
    def of(cls, matrix: Array) -> Self:
        matrix = jax.lax.stop_gradient(matrix)
        # Powers of two scale exactly.
        _, exponents = jnp.frexp(jnp.maximum(jnp.max(jnp.abs(matrix), 0), 1e-30))
        units = jnp.ldexp(jnp.ones((), matrix.dtype), exponents - 10)
        high = to_half(matrix / units)
        return cls(high, to_half(2048 * (matrix / units - high)), units)


def product(x: Value, matrix: Array) -> Value:
    """x @ matrix over the last axis of `x`, in the current arithmetic."""
    mode = arithmetic.current()
    if not isinstance(x, Jet):
        return _product(mode.products, x, matrix.astype(x.dtype))
    jet, matrix = x if x.ndim > x.support.rank else x.dense(), matrix.astype(x.dtype)
    value, laplacian = (_product(mode.products, y, matrix) for y in (jet.value, jet.laplacian))
    is_half = mode.half_tangents and not is_input_layer([jet])
    tangents = _product("half" if is_half else mode.products, jet.tangents, matrix)
    return Jet(value, tangents, laplacian, jet.support)


def is_input_layer(inputs: Sequence[Jet]) -> bool:
    """Whether these look like geometric features, whose tangents are never rounded.

    Many of those are the same for every walker, such as the 1/5 of a mean over five electrons,
    and so would be their rounding errors. That is a bias, not noise.
    """
    return all(x.tangents.dtype != jnp.float16 and x.shape[-1] <= _FEW_FEATURES for x in inputs)


def _product(kind: str, x: Array, matrix: Array) -> Array:
    return x @ matrix if kind == "full" else _reduced_product(kind, x, matrix)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _reduced_product(kind: str, x: Array, matrix: Array) -> Array:
    if kind == "half":
        halves = x.astype(jnp.float16), matrix.astype(jnp.float16)
        return jnp.matmul(*halves, precision="default", preferred_element_type=matrix.dtype)
    split = SPLITS[kind]
    left, right = pieces_of(x, split), pieces_of(matrix, split)
    pairs = [(i, j) for i in range(split.pieces) for j in range(split.pieces)]
    # TF32 holds each piece exactly, so it makes no difference whether the device has that type.
    terms = [
        jnp.matmul(left[i], right[j], precision="tensorfloat32", preferred_element_type=x.dtype)
        for i, j in sorted(pairs, key=sum, reverse=True)  # the smallest first
        if i + j <= split.order
    ]
    return functools.reduce(jnp.add, terms)


@_reduced_product.defjvp
def _derivative_in_full(kind: str, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Derivatives of the pieces would be rounded to one piece's few bits on the way back."""
    (x, matrix), (dx, d_matrix) = primals, tangents
    return _reduced_product(kind, x, matrix), dx @ matrix + x @ d_matrix


def pieces_of(x: Array, split: Split) -> list[Array]:
    pieces = []
    for _ in range(split.pieces):
        pieces.append(jax.lax.reduce_precision(x, 8, split.mantissa_bits))
        x = x - pieces[-1]
    is_bfloat16 = split.mantissa_bits == _BFLOAT16_BITS
    return [piece.astype(jnp.bfloat16) for piece in pieces] if is_bfloat16 else pieces
