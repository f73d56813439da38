"""The Jastrow factors that give psi its electron-electron cusps."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from nnvmc import ops
from nnvmc.ops import Value
from nnvmc.runtime.labels import Part
from nnvmc.types import System


class PadeJastrow(nn.Module):
    """`pade_jastrow`, with a trainable a for equal spins and another for opposite spins."""

    @nn.compact
    def __call__(self, system: System, r: Value) -> Value:
        same = self.param("alpha_same", nn.initializers.ones, (1,), r.dtype)
        opposite = self.param("alpha_opposite", nn.initializers.ones, (1,), r.dtype)
        return pade_jastrow(system, r, same, opposite)


class ExponentialJastrow(nn.Module):
    """J = -sum_{i<j} c a exp(-r_ij / a), with c and a by spin as in `pade_jastrow`, and a > 0."""

    @nn.compact
    @Part.DETERMINANTS.scope()
    def __call__(self, system: System, r: Value) -> Value:
        at_one = nn.initializers.constant(np.log(np.e - 1))
        same, opposite = nn.softplus(self.param("ranges", at_one, (2,), r.dtype))
        cusp, alpha, distances = _pairs(system, r, same, opposite)
        return ops.sum(ops.sum(ops.exp(distances / -alpha) * (-alpha * cusp), 1), 0)


@Part.DETERMINANTS.scope()
def pade_jastrow(system: System, r: Value, same: ArrayLike, opposite: ArrayLike) -> Value:
    """J = -sum_{i<j} c a^2 / (a + r_ij), to be added to ln|psi|.

    Equal spins have c = 1/4 and a = `same`, and the others c = 1/2 and a = `opposite`, in bohr.
    """
    cusp, alpha, distances = _pairs(system, r, same, opposite)
    return ops.sum(ops.sum(-(alpha**2) * cusp / (distances + alpha), 1), 0)


def _pairs(
    system: System, r: Value, same: ArrayLike, opposite: ArrayLike
) -> tuple[Array | np.ndarray, Array, Value]:
    """c, a and r_ij, each (electrons, electrons). c is zero unless i < j and both are present."""
    is_up = np.arange(system.n_electrons) < system.n_up
    equal_spins = is_up[:, None] == is_up
    cusp = np.triu(np.where(equal_spins, 0.25, 0.5), 1).astype(r.dtype)
    if system.present is not None:
        cusp = cusp * (system.present[:, None] & system.present)
    return cusp, jnp.where(equal_spins, same, opposite), ops.electron_electron(r, system.present)[1]
