"""SchNet's messages between atoms: m_i = sum_j w(|R_i - R_j|) * y_j, over i's neighbours."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.ops import arithmetic, fusion
from nnvmc.ops.filters import Matrix, fade
from nnvmc.ops.products import Halves, product

_KERNEL_PRODUCTS = "full", "tf32"


class AtomFilter(NamedTuple):
    """w(d) = fade(d / cutoff) tanh(e(d) hidden + bias) output, with evenly spaced Gaussians e."""

    hidden: Matrix
    bias: Array
    output: Matrix

    def basis(self, distances: Array, cutoff: float) -> tuple[Array, Array]:
        """e and the fade, along a new last axis. Each Gaussian is as wide as their spacing."""
        size, d = len(self.hidden.entries), distances[..., None]
        offsets = d * ((size - 1) / cutoff) - jnp.arange(size, dtype=d.dtype)
        return jnp.exp(-0.5 * offsets**2), fade(d / cutoff)

    def of_basis(self, gaussians: Array, fades: Array) -> Array:
        return fades * _times(jnp.tanh(_times(gaussians, self.hidden) + self.bias), self.output)


def atom_messages(w: AtomFilter, coords: Array, y: Array, lists: Array, cutoff: float) -> Array:
    """For `coords` (N, 3), `y` (N, width) and symmetric `lists` (N, slots) that end in -1s.

    The kernel has first derivatives alone, and none by the filter.
    """
    mode, twin = arithmetic.current(), functools.partial(_twin, cutoff)
    if not mode.fused or mode.products not in _KERNEL_PRODUCTS:
        return twin(w, coords, y, lists)
    from nnvmc.kernels.atom_messages import WIDEST

    if max(w.hidden.entries.shape) > WIDEST:
        fusion.note_fallback("the messages between atoms", f"they are wider than {WIDEST}")
        return twin(w, coords, y, lists)
    kernel = functools.partial(_kernel, cutoff, mode.products)

    def backward(w: AtomFilter, *arrays: Array) -> tuple:
        by_y, by_coords = kernel(w, *arrays)
        return jax.tree.map(lambda x: x * jnp.nan, w), by_coords, by_y, None

    def forward(w: AtomFilter, *arrays: Array) -> Array:
        return kernel(w, *arrays, None)[0]

    return jnp.asarray(fusion.fused_both_ways(forward, backward, twin, w, coords, y, lists))


def listed_distances(coords: Array, lists: Array, cutoff: float) -> Array:
    """(N, slots), and the cutoff in an empty slot."""
    squares = jnp.sum((coords[:, None] - coords[lists]) ** 2, -1)
    return jnp.sqrt(jnp.where(lists < 0, cutoff**2, squares))


def _twin(cutoff: float, w: AtomFilter, coords: Array, y: Array, lists: Array) -> Array:
    filters = w.of_basis(*w.basis(listed_distances(coords, lists, cutoff), cutoff))
    return jnp.sum(filters * y[lists], 1)


def _times(x: Array, matrix: Matrix) -> Array:
    return jnp.asarray(product(x, matrix.entries)) if matrix.scales is None else matrix.apply(x)


def _kernel(cutoff: float, products: str, w: AtomFilter, *arrays: Array | None) -> tuple:
    from nnvmc.kernels import atom_messages
    from nnvmc.kernels.call import call

    def parts(matrix: Matrix) -> tuple:
        if matrix.scales is not None:
            return tuple(matrix)
        return tuple(Halves.of(matrix.entries)) if products == "full" else (matrix.entries,)

    weights = parts(w.hidden), w.bias, parts(w.output)
    return call(atom_messages.launch, weights, arrays, cutoff=cutoff)
