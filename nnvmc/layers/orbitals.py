"""From electron features to the matrices whose determinants make psi antisymmetric."""

import flax.linen as nn
import jax.numpy as jnp

from nnvmc import ops
from nnvmc.layers.dense import Dense
from nnvmc.ops import Value
from nnvmc.ops.orbitals import orbital_matrices
from nnvmc.runtime.labels import Part
from nnvmc.types import System


class Envelope(nn.Module):
    """sum_I pi_Ij exp(-|zeta_Ij| r_iI): (electrons, nuclei) distances to (electrons, features)."""

    features: int

    @nn.compact
    def __call__(self, distances: Value) -> Value:
        shape = (distances.shape[1], self.features)
        pi = self.param("pi", nn.initializers.ones, shape, distances.dtype)
        zeta = self.param("zeta", nn.initializers.ones, shape, distances.dtype)
        return ops.sum(ops.exp(distances[:, :, None] * -jnp.abs(zeta)) * pi, 1)


def with_core_holes(system: System, envelopes: Value, distances: Value) -> Value:
    """`envelopes` (electrons, features) times prod_I exp(-A_I exp(-b_I r_iI^2)).

    `distances` (electrons, nuclei) are softened. `systems.core_holes` says why, and gives A and b.
    """
    if system.cores is None or system.cores.holes is None:
        return envelopes
    depths, exponents = system.cores.holes.T
    shapes = ops.exp((ops.square(distances) - system.softening**2) * -exponents)
    return envelopes * ops.exp(ops.sum(shapes * -depths, 1))[:, None]


class OrbitalHead(nn.Module):
    """Phi[k, i, j] = (h_i . w_kj) * envelope_kj(r_i), with separate parameters for each spin.

    Takes features (electrons, width) and electron-nucleus distances (electrons, nuclei) in bohr.
    Returns (determinants, electrons, orbitals).
    """

    determinants: int

    @nn.compact
    @Part.ORBITALS.scope()
    def __call__(self, system: System, h: Value, distances: Value) -> Value:
        features = self.determinants * system.n_electrons
        blocks, envelopes = [], []
        for spin, rows in system.spin_channels.items():
            blocks.append(Dense(features, use_bias=False, name=spin)(h, rows=rows))
            envelope = Envelope(features, name=f"envelope_{spin}")(distances[rows])
            envelopes.append(with_core_holes(system, envelope, distances[rows]))
        return orbital_matrices(blocks, envelopes)
