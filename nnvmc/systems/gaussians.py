"""Molecular orbitals in a Gaussian basis, evaluated in JAX."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from nnvmc.types import System


class GaussianOrbitals(NamedTuple):
    """phi_j = sum_a coefficients_aj x^l y^m z^n sum_p contractions_ap exp(-exponents_p r^2).

    A basis function a is Cartesian, and measures x, y, z and r from its own nucleus.
    """

    primitive_nuclei: Array  # (primitives,), indices into the system's nuclei
    exponents: Array  # (primitives,)
    contractions: Array  # (primitives, functions)
    function_nuclei: Array  # (functions,)
    powers: Array  # (functions, 3, degrees): l, m and n, one-hot
    coefficients: Array  # (functions, electrons): the occupied orbitals, spin-up first

    def astype(self, dtype: DTypeLike) -> "GaussianOrbitals":
        return GaussianOrbitals(*(x.astype(dtype) if x.dtype.kind == "f" else x for x in self))

    def values(self, system: System, r: Array) -> Array:
        """phi_j(r_i) as (electrons, orbitals)."""
        displacements = r[:, None] - system.coords
        squared = jnp.sum(displacements**2, -1)[:, self.primitive_nuclei]
        radial = jnp.exp(-self.exponents * squared) @ self.contractions
        local = displacements[:, self.function_nuclei]
        # Integer powers, because a float power has no derivative at zero.
        factors = sum(local**n * self.powers[..., n] for n in range(self.powers.shape[-1]))
        x, y, z = jnp.moveaxis(jnp.asarray(factors), -1, 0)
        return (radial * x * y * z) @ self.coefficients

    def slater_matrix(self, system: System, r: Array) -> Array:
        """The orbitals' values, set to zero where electron and orbital differ in spin."""
        is_up = jnp.arange(system.n_electrons) < system.n_up
        return jnp.where(is_up[:, None] == is_up, self.values(system, r), 0)
