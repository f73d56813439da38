"""Gaussian orbitals with nuclear cusps (Ma et al., J. Chem. Phys. 122, 224322 (2005)).

Within a sphere around each nucleus, the part s(r) of an orbital that comes from that nucleus's
s functions is replaced by C + sign exp(P(r)). The quartic P gives it the cusp at the centre, and
joins it to s at the surface with two continuous derivatives.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.chemistry.gaussians import GaussianOrbitals
from nnvmc.types import System

_NEGLIGIBLE = 1e-6  # an s part that is smaller than this at its nucleus is left as it is
# The limit of P's slopes, for each radius. If s(0) happens to equal s at the surface, the
# published choice of C would make them infinite.
_STEEPEST = 32.0


class Cusps(NamedTuple):
    """What the correction needs to know of each (nucleus, orbital)."""

    radii: Array  # (nuclei,), bohr; the spheres never overlap
    whole: Array  # the orbital at the nucleus
    centre: Array  # s(0), or zero if it is negligible
    surface: Array  # (3, nuclei, orbitals): s, radius s' and radius^2 s'' at the radius

    @classmethod
    def of(cls, orbitals: GaussianOrbitals, system: System) -> Self:
        """From NumPy arrays in float64."""
        coords, sizes = np.asarray(system.coords), 1 / np.asarray(system.charges)
        gaps = np.linalg.norm(coords[:, None] - coords, axis=-1) / (sizes[:, None] + sizes)
        radii = sizes * np.where(np.eye(len(sizes)), 1, gaps).min(1)
        weights = (orbitals.contractions * orbitals.is_s) @ orbitals.coefficients
        on_nucleus = orbitals.primitive_nuclei == np.arange(len(sizes))[:, None]
        x = orbitals.exponents * radii[orbitals.primitive_nuclei] ** 2
        derivatives = np.exp(-x) * np.stack([np.ones_like(x), -2 * x, 4 * x**2 - 2 * x])
        centre = on_nucleus @ weights
        if system.cores is not None:  # a pseudopotential has no pole, and so no cusp
            centre[system.softening > 0] = 0
        arrays = [
            radii,
            orbitals.functions(system, system.coords, np) @ orbitals.coefficients,
            np.where(np.abs(centre) > _NEGLIGIBLE, centre, 0),
            (derivatives[:, None] * on_nucleus) @ weights,
        ]
        return cls._make(arrays)

    def orbitals(
        self, gaussians: GaussianOrbitals, system: System, shifts: Array, r: Array
    ) -> Array:
        """phi_j(r_i) as (electrons, orbitals), with each s(0) scaled by 1 + `shifts`."""
        x = jnp.sqrt(jnp.sum((r[:, None] - system.coords) ** 2, -1)) / self.radii
        inside, is_corrected = x < 1, self.centre != 0
        # The s parts are left out, not subtracted: their Laplacians dwarf the local energy.
        replaced = gaussians.is_s[:, None] * is_corrected[gaussians.function_nuclei]
        functions = gaussians.functions(system, r)
        outside = jnp.where(inside[:, gaussians.function_nuclei], 0, functions)
        phi = functions @ (gaussians.coefficients * (1 - replaced))
        phi += outside @ (gaussians.coefficients * replaced)

        offset, sign, quartic = self._fit(system, shifts)
        x, exponent = jnp.where(inside, x, 1)[..., None], quartic[-1]
        for coefficient in reversed(quartic[:-1]):
            exponent = exponent * x + coefficient
        corrected = offset + sign * jnp.exp(exponent)
        return phi + jnp.sum(jnp.where(inside[..., None] & is_corrected, corrected, 0), 1)

    def _fit(self, system: System, shifts: Array) -> tuple[Array, Array, list[Array]]:
        """C, the sign, and the coefficients of P in r / radius."""
        centre, (edge, slope, curvature) = (1 + shifts) * self.centre, self.surface
        cusp = -(system.charges * self.radii)[:, None] * (self.whole + shifts * self.centre)
        sign = jnp.where(centre < 0, -1, 1).astype(centre.dtype)
        inner, outer = sign * centre, sign * edge
        gap = jnp.maximum(jnp.abs(inner - outer), _NEGLIGIBLE**2)
        for derivative in (cusp, slope, curvature / 4):
            gap = jnp.maximum(gap, jnp.abs(derivative) / _STEEPEST)
        lowest = jnp.minimum(inner, outer)
        inner, outer = inner - lowest + gap, outer - lowest + gap

        start, first = jnp.log(inner), sign * cusp / inner
        last = sign * slope / outer
        rise, turn = jnp.log(outer) - start - first, last - first
        bend = sign * curvature / outer - last**2
        higher = [
            6 * rise - 3 * turn + bend / 2,
            -8 * rise + 5 * turn - bend,
            3 * rise - 2 * turn + bend / 2,
        ]
        return sign * (lowest - gap), sign, [start, first, *higher]
