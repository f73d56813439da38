"""The Born-Oppenheimer Hamiltonian, in hartree."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.types import Laplacian, LogAbs, System


def local_energy(
    laplacian: Laplacian, key: Array, log_abs: LogAbs, system: System, r: Array
) -> Array:
    """E_L = (H psi) / psi = -(laplacian psi) / (2 psi) + V for one walker `r` (electrons, 3)."""
    return -0.5 * laplacian(key, log_abs, r) + potential_energy(system, r)


def potential_energy(system: System, r: Array) -> Array:
    """The Coulomb energy of all electrons and nuclei."""
    attraction = jnp.sum(system.charges / jnp.linalg.norm(r[:, None] - system.coords, axis=-1))
    electrons = _repulsion(r, jnp.ones(len(r), r.dtype))
    return electrons + _repulsion(system.coords, system.charges) - attraction


def _repulsion(positions: Array, charges: Array) -> Array:
    i, j = np.triu_indices(len(positions), 1)
    return jnp.sum(charges[i] * charges[j] / jnp.linalg.norm(positions[i] - positions[j], axis=-1))
