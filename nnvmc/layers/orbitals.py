"""From electron features to the matrices whose determinants make psi antisymmetric."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nnvmc import ops
from nnvmc.layers.dense import Dense, parameter
from nnvmc.ops import Value
from nnvmc.ops.orbitals import Decay, enveloped, orbital_matrices
from nnvmc.runtime.labels import Part
from nnvmc.types import System


class Envelope(nn.Module):
    """Owns the parameters of a `Decay`."""

    features: int

    @nn.compact
    def __call__(self, distances: Value) -> Decay:
        like = nn.initializers.ones, (distances.shape[1], self.features), distances.dtype
        return Decay(parameter(self, "pi", *like), parameter(self, "zeta", *like))


def hole_exponents(system: System, distances: Value) -> Value:
    """-A_I exp(-b_I r_iI^2) of `systems.core_holes`, at softened distances (electrons, nuclei)."""
    depths, exponents = system.cores.holes.T
    return ops.exp((ops.square(distances) - system.softening**2) * -exponents) * -depths


def has_inner_shell(system: System) -> Array:
    """By nucleus: whether it keeps a full s and p shell, which a fixed hole would distort."""
    return system.charges > 8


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
        blocks, decays = [], []
        for spin, rows in system.spin_channels.items():
            blocks.append(Dense(features, use_bias=False, name=spin)(h, rows=rows))
            decays.append(Envelope(features, name=f"envelope_{spin}")(distances))
        if not system.has_holes:
            return enveloped(blocks, decays, distances)
        envelopes = []
        for (spin, rows), decay in zip(system.spin_channels.items(), decays, strict=True):
            shape = distances.shape[1], features
            shares = self.param(f"holes_{spin}", nn.initializers.ones, shape, distances.dtype)
            shares = jnp.where(has_inner_shell(system)[:, None], shares, 1)
            exponents = hole_exponents(system, distances[rows])[:, :, None] * shares
            envelopes.append(decay.at(distances[rows]) * ops.exp(ops.sum(exponents, 1)))
        return orbital_matrices(blocks, envelopes)
