"""From electron features to the matrices whose determinants make psi antisymmetric."""

from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc import ops
from nnvmc.layers.dense import Dense, parameter
from nnvmc.layers.plane_waves import PlaneWaveHead, wave_sums
from nnvmc.ops import Value
from nnvmc.ops.arithmetic import Arithmetic
from nnvmc.ops.orbitals import Decay, enveloped, orbital_matrices
from nnvmc.ops.periodic import twist_factors
from nnvmc.runtime.labels import Part
from nnvmc.types import System

SHARED_EXPONENTS = np.geomspace(0.7, 5, 8)  # 1/bohr, about which those of each nucleus start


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
    Returns (determinants, electrons, orbitals). In a periodic cell it also needs the positions.
    """

    determinants: int

    @nn.compact
    @Part.ORBITALS.scope()
    def __call__(self, system: System, h: Value, distances: Value, r: Any = None) -> Value:
        if system.is_gas:
            return PlaneWaveHead(self.determinants, name="gas")(system, h, r)
        features, signs = self.determinants * system.n_electrons, twist_factors(system, r)
        blocks, decays = [], []
        for spin, rows in system.spin_channels.items():
            blocks.append(Dense(features, use_bias=False, name=spin)(h, rows=rows))
            decays.append(Envelope(features, name=f"envelope_{spin}")(distances))
        if not system.has_holes and signs is None:
            return enveloped(blocks, decays, distances)
        envelopes = []
        for (spin, rows), decay in zip(system.spin_channels.items(), decays, strict=True):
            envelope = decay.at(distances[rows], None if signs is None else signs[rows])
            if signs is not None:  # alone, they would pin each orbital's nodes to fixed planes
                waves = wave_sums(system, r, spin, features, nn.initializers.zeros)
                envelope = envelope + decay.at(distances[rows]) * waves
            if system.has_holes:
                shape = distances.shape[1], features
                shares = self.param(f"holes_{spin}", nn.initializers.ones, shape, distances.dtype)
                shares = jnp.where(has_inner_shell(system)[:, None], shares, 1)
                exponents = hole_exponents(system, distances[rows])[:, :, None] * shares
                envelope = envelope * ops.exp(ops.sum(exponents, 1))
            envelopes.append(envelope)
        return orbital_matrices(blocks, envelopes)


class SharedEnvelopes(nn.Module):
    """sum_I sum_e pi_Ikej exp(-zeta_Ike r_iI), whose few exponents serve all orbitals j.

    Takes distances (rows, nuclei) in bohr, and returns (rows, determinants, orbitals). Each spin
    has its own pi, as a dense layer for each determinant.
    """

    determinants: int

    @nn.compact
    @Part.ORBITALS.scope()
    def __call__(self, system: System, distances: Value, is_up: Array | np.ndarray) -> Value:
        shape = self.determinants, distances.shape[1], len(SHARED_EXPONENTS)
        spread = nn.initializers.normal(0.1)
        offsets = parameter(self, "log_zeta", spread, shape, distances.dtype)
        zeta = jnp.exp(offsets) * SHARED_EXPONENTS.astype(distances.dtype)
        exponents = distances[:, None, :, None] * -zeta
        if system.has_holes:
            holes = ops.sum(hole_exponents(system, distances) * ~has_inner_shell(system), 1)
            exponents = exponents + holes[:, None, None, None]
        basis = ops.exp(exponents).reshape(distances.shape[0], self.determinants, -1)
        envelopes = []
        for k in range(self.determinants):
            layers = {
                spin: Dense(
                    system.n_electrons, False, kernel_init=_nearly_equal, name=f"{spin}_{k}"
                )
                for spin in system.spin_channels
            }
            with Arithmetic().scope():  # the tails are beyond float16's range
                envelopes.append(by_spin(system, layers, basis[:, k], is_up)[:, None])
        return ops.concatenate(envelopes, 1)


def _nearly_equal(key: Array, shape: Sequence[int], dtype: Any = None, *_: Any, **__: Any) -> Array:
    """With random signs, pre-training would end a hundred times farther from its target."""
    return (1 + 0.3 * jax.random.normal(key, shape, dtype)) / len(SHARED_EXPONENTS)


def by_spin(
    system: System, layers: Mapping[str, Dense], x: Value, is_up: Array | np.ndarray
) -> Value:
    """Each row of `x` through its spin's layer. If `is_up` is NumPy's, the rows are all of them."""
    if isinstance(is_up, np.ndarray):
        channels = system.spin_channels.items()
        return ops.concatenate([layers[spin](x, rows=rows) for spin, rows in channels], 0)
    outputs = [jnp.asarray(layer(x)) for layer in layers.values()]
    return jnp.where(is_up[:, None], outputs[0], outputs[-1])
