"""The Jastrow factor that gives psi its electron-electron cusps."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from nnvmc import ops
from nnvmc.ops import Value
from nnvmc.stages import Part
from nnvmc.types import System


class PadeJastrow(nn.Module):
    """`pade_jastrow`, with a trainable a for equal spins and another for opposite spins."""

    @nn.compact
    def __call__(self, system: System, r: Value) -> Value:
        same = self.param("alpha_same", nn.initializers.ones, (1,), r.dtype)
        opposite = self.param("alpha_opposite", nn.initializers.ones, (1,), r.dtype)
        return pade_jastrow(system, r, same, opposite)


@Part.DETERMINANTS.scope()
def pade_jastrow(system: System, r: Value, same: ArrayLike, opposite: ArrayLike) -> Value:
    """J = -sum_{i<j} c a^2 / (a + r_ij), to be added to ln|psi|.

    Equal spins have c = 1/4 and a = `same`, and the others c = 1/2 and a = `opposite`, in bohr.
    """
    is_up = np.arange(system.n_electrons) < system.n_up
    equal_spins = is_up[:, None] == is_up
    alpha = jnp.where(equal_spins, same, opposite)
    cusp = np.triu(np.where(equal_spins, 0.25, 0.5), 1).astype(r.dtype)
    _, distances = ops.electron_electron(r)
    return ops.sum(ops.sum(-(alpha**2) * cusp / (distances + alpha), 1), 0)
