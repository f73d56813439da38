"""Displacements and distances between particles, in bohr."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.ops import linear
from nnvmc.ops.jet import Jet, Positions, Support, Value
from nnvmc.ops.pointwise import sqrt, square
from nnvmc.stages import Part


@Part.FEATURES.scope()
def electron_nucleus(r: Value, coords: Array) -> tuple[Value, Value]:
    """r_i - R_I of shape (electrons, nuclei, 3), and its length (electrons, nuclei)."""
    displacements = r[:, None, :] - coords
    return displacements, _length(displacements)


@Part.FEATURES.scope()
def electron_electron(r: Value) -> tuple[Value, Value]:
    """r_i - r_j of shape (electrons, electrons, 3), and its length.

    On the diagonal both are zero, with zero derivatives.
    """
    diagonal = np.eye(r.shape[0], dtype=r.dtype)
    if isinstance(r, Positions):
        displacements: Value = _pair_jet(r, 1 - diagonal)
    else:
        displacements = r[:, None, :] - r[None, :, :]
    # The root has no derivative at zero, and masking a NaN afterwards leaves a NaN.
    return displacements, _length(displacements + diagonal[..., None]) * (1 - diagonal)


def _length(displacements: Value) -> Value:
    return sqrt(linear.sum(square(displacements), -1))


def _pair_jet(r: Positions, off_diagonal: np.ndarray) -> Jet:
    value = r.value[:, None, :] - r.value[None, :, :]
    tangents = jnp.eye(3, dtype=r.dtype)[:, None, None, :] * off_diagonal[..., None]
    support = Support(r.support.n_electrons, r.support.axes * 2)
    return Jet(value, tangents, jnp.zeros_like(value), support)
