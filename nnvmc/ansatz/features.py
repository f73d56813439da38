"""The inputs of the attention networks."""

import jax.numpy as jnp

from nnvmc import ops
from nnvmc.ops import Value
from nnvmc.runtime.labels import Part
from nnvmc.types import System


@Part.FEATURES.scope()
def log_scaled_features(system: System, displacements: Value, distances: Value) -> Value:
    """[|d|; d] ln(1 + |d|) / |d| for each nucleus, then the spin: (electrons, 4 nuclei + 1).

    They grow only logarithmically, which keeps attention stable in large molecules.
    """
    n = system.n_electrons
    length = ops.log1p(distances)[..., None]
    scaled = ops.concatenate([length, displacements * (length / distances[..., None])], -1)
    spins = jnp.where(jnp.arange(n) < system.n_up, 1, -1).astype(distances.dtype)
    return ops.concatenate([scaled.reshape(n, -1), spins[:, None]], -1)
