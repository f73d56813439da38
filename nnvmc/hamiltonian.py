"""The Born-Oppenheimer Hamiltonian, in hartree."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.ops.geometry import real_displacements
from nnvmc.types import Laplacian, LogAbs, System


def local_energy(
    laplacian: Laplacian, key: Array, log_abs: LogAbs, system: System, r: Array
) -> Array:
    """E_L = (H psi) / psi = -(laplacian psi) / (2 psi) + V for one walker `r` (electrons, 3)."""
    return -0.5 * laplacian(key, log_abs, r) + potential_energy(system, r)


def potential_energy(system: System, r: Array) -> Array:
    """The Coulomb energy of all electrons and nuclei."""
    ones = jnp.ones(len(r), r.dtype) if system.present is None else system.present.astype(r.dtype)
    distances = jnp.linalg.norm(real_displacements(system, r), axis=-1)
    attraction = jnp.sum(ones[:, None] * system.charges / distances)
    return _repulsion(r, ones) + _repulsion(system.coords, system.charges) - attraction


def _repulsion(positions: Array, charges: Array) -> Array:
    i, j = np.triu_indices(len(positions), 1)
    products = charges[i] * charges[j]
    separations = jnp.where(products[:, None] > 0, positions[i] - positions[j], 1)  # of padding
    return jnp.sum(products / jnp.linalg.norm(separations, axis=-1))
