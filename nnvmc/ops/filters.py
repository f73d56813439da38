"""SchNet's continuous filters: a vector of weights for each distance."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.ops.products import to_half

Tap = Callable[[int, Array, Array], Array]
"""Is given a layer's number, inputs and output, and returns the output to go on with."""


class Matrix(NamedTuple):
    """A weight matrix, or its float16 form with a scale for each column."""

    entries: Array
    scales: Array | None = None

    @classmethod
    def in_half(cls, matrix: Array) -> Self:
        """No column can overflow or vanish, whatever its size. Powers of two scale exactly."""
        _, exponents = jnp.frexp(jnp.max(jnp.abs(matrix), 0))
        scales = jnp.ldexp(jnp.ones((), matrix.dtype), exponents)
        return cls(to_half(matrix / scales), scales)

    def apply(self, x: Array) -> Array:
        y = x @ self.entries.astype(x.dtype)
        return y if self.scales is None else y * self.scales


class Filter(NamedTuple):
    """w(r) = ssp(e(r) hidden + bias) output * fade(r / cutoff), with the radial basis e."""

    hidden: Matrix
    bias: Array
    output: Matrix

    def at(self, distances: Array, cutoff: float | None, tap: Tap | None = None) -> Array:
        """(*distances.shape, width), for distances in bohr."""
        w = self.of_basis(radial_basis(distances, len(self.hidden.entries)), tap)
        return w if cutoff is None else w * fade(distances / cutoff)[..., None]

    def of_basis(self, basis: Array, tap: Tap | None = None) -> Array:
        tap = tap or (lambda layer, inputs, output: output)
        hidden = shifted_softplus(tap(0, basis, self.hidden.apply(basis) + self.bias))
        return tap(1, hidden, self.output.apply(hidden))


def radial_basis(distances: Array, size: int) -> Array:
    """e_n(r) = r^2 exp(-r - (r - centre_n)^2 / width_n^2), along a new last axis.

    Its slope is zero at r = 0, so no filter can change a cusp.
    """
    r = distances[..., None]
    centres, widths = (x.astype(r.dtype) for x in centres_and_widths(size))
    return r**2 * jnp.exp(-r - ((r - centres) / widths) ** 2)


def centres_and_widths(size: int) -> tuple[np.ndarray, np.ndarray]:
    """In bohr; they crowd towards short distances."""
    q = (np.arange(size) + 0.5) / size
    return 10 * q**2, (1 + 10 * q) / 7


def fade(x: Array) -> Array:
    """From 1 at x = 0 to 0 at x = 1 and beyond, with no slope or curvature at either end."""
    x = jnp.minimum(x, 1)
    return (1 - x) ** 3 * (1 + 3 * x + 6 * x**2)


def shifted_softplus(x: Array) -> Array:
    return jax.nn.softplus(x) - np.log(2).astype(x.dtype)
