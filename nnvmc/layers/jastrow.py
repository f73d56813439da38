"""The Jastrow factor that gives psi its electron-electron cusps."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from nnvmc import ops
from nnvmc.ops import Value
from nnvmc.stages import Part
from nnvmc.types import System


class PadeJastrow(nn.Module):
    """J = -sum_{i<j} c a^2 / (a + r_ij), to be added to ln|psi|.

    c is 1/4 for equal spins and 1/2 for opposite spins, and each case has its own trainable a.
    """

    @nn.compact
    @Part.DETERMINANTS.scope()
    def __call__(self, system: System, r: Value) -> Value:
        same = self.param("alpha_same", nn.initializers.ones, (1,), r.dtype)
        opposite = self.param("alpha_opposite", nn.initializers.ones, (1,), r.dtype)
        is_up = np.arange(system.n_electrons) < system.n_up
        equal_spins = is_up[:, None] == is_up
        alpha = jnp.where(equal_spins, same, opposite)
        cusp = np.triu(np.where(equal_spins, 0.25, 0.5), 1).astype(r.dtype)
        _, distances = ops.electron_electron(r)
        return ops.sum(ops.sum(-(alpha**2) * cusp / (distances + alpha), 1), 0)
