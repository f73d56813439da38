"""The lowest eigenvector of a symmetric operator (Davidson, J. Comput. Phys. 17, 87 (1975))."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

MOST_VECTORS = 8  # the next sweep comes back to the same site
_RESIDUAL = 1e-5  # Ha; the energy errs by about its square
_SMALLEST_GAP = 0.1  # Ha, in the preconditioner


def lowest_eigenvector(apply: Callable[[Array], Array], diagonal: Array, start: Array) -> Array:
    """A unit vector, shaped like `start` and at least as low in energy. Runs under `jit`."""

    def enlarge(carry: tuple) -> tuple:
        count, basis, images, trial, _, _ = carry
        for _ in range(2):
            trial -= (basis @ trial) @ basis
            trial /= jnp.linalg.norm(trial)
        basis = basis.at[count].set(trial)
        images = images.at[count].set(apply(trial.reshape(start.shape)).ravel())
        small = basis @ images.T
        # The unused vectors are lifted above the first, which bounds the lowest eigenvalue.
        lifts = jnp.where(jnp.arange(MOST_VECTORS) > count, small[0, 0] + 1, 0)
        energies, mixtures = jnp.linalg.eigh(small + jnp.diag(lifts))
        best = mixtures[:, 0] @ basis
        residual = mixtures[:, 0] @ images - energies[0] * best
        trial = residual / jnp.maximum(diagonal.ravel() - energies[0], _SMALLEST_GAP)
        return count + 1, basis, images, trial, best, jnp.linalg.norm(residual)

    def goes_on(carry: tuple) -> Array:
        return (carry[0] < MOST_VECTORS) & (carry[-1] > _RESIDUAL)

    empty, flat = jnp.zeros((MOST_VECTORS, start.size), start.dtype), start.ravel()
    carry = jax.lax.while_loop(goes_on, enlarge, (0, empty, empty, flat, flat, jnp.inf))
    return carry[-2].reshape(start.shape)
