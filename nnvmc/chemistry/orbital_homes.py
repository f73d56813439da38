"""Which nucleus each of Orbformer's orbitals starts on."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.types import System

_CLOSED_SHELLS = np.array([0, 2, 10, 18, 36, 54])
_PULL_OF_A_VALENCE_ELECTRON = 0.65  # one proton, less Slater's screening within a shell


def orbital_homes(system: System, elements: int) -> tuple[Array, Array]:
    """Whether orbital j starts on nucleus I, (orbitals, nuclei); and its row in the table.

    Orbitals have the electrons' layout and padding. A nucleus with n of them takes the n rows of
    element n, so an ion starts like the neutral atom that has as many electrons.
    """
    present = np.ones(system.n_electrons, bool) if system.present is None else system.present
    counts = _occupations(system, jnp.sum(present), elements)
    places = jnp.cumsum(present)[:, None] - 1 - (jnp.cumsum(counts) - counts)
    is_home = present[:, None] & (places >= 0) & (places < counts)
    return is_home, jnp.sum(is_home * (counts * (counts - 1) // 2 + places), 1)


def _occupations(system: System, n_electrons: Array, most: int) -> Array:
    """An orbital for each charge of a nucleus, if the molecule is neutral; never over `most`.

    A net charge is spread evenly. The least electronegative atoms lose first, and the most
    electronegative gain first.
    """
    charges, numbers = system.charges, system.atomic_numbers
    period = jnp.maximum(jnp.sum(numbers[:, None] > _CLOSED_SHELLS, 1), 1)
    valence = numbers - jnp.asarray(_CLOSED_SHELLS)[period - 1]
    pull = (1 + _PULL_OF_A_VALENCE_ELECTRON * (valence - 1)) / period
    costs = np.arange(most) - charges[:, None] + 1 / (1 + pull[:, None])
    reluctance = jnp.where(charges[:, None] > 0, costs, jnp.inf)
    ranks = jnp.argsort(jnp.argsort(reluctance.ravel())).reshape(reluctance.shape)
    return jnp.sum(ranks < n_electrons, 1)
