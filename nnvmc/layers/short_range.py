"""FiRE's filters and messages (Scherbela et al., arXiv:2504.06087), on arrays or jets.

Their weights are small and serve many pairs, so they are plain parameters and not dense layers:
a walker's score is then smaller than a record of its pairs would be.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc import ops
from nnvmc.layers.dense import parameter
from nnvmc.ops import Value
from nnvmc.ops.geometry import length
from nnvmc.ops.linear import apply_linear
from nnvmc.ops.neighbourhoods import Ends
from nnvmc.ops.pointwise import silu

RANK = 8  # of a filter
_HIDDEN = _GAUSSIANS = 16


class Filters(NamedTuple):
    """beta(d) = (silu([|d|; d] A + a) W + b) * (exp(-d^2 / s^2) V), with its own for each kind."""

    first: Array
    first_bias: Array
    second: Array
    second_bias: Array
    log_widths: Array
    radial: Array

    @classmethod
    def of(
        cls, module: nn.Module, kinds: int, widths: tuple[float, float], like: Value
    ) -> "Filters":
        """The parameters of `module`. At first the Gaussians span these `widths`, in bohr."""
        normal, logs = nn.initializers.normal, np.log(np.geomspace(*widths, _GAUSSIANS))
        starts: tuple[Any, ...] = (
            (normal(0.5), 4, _HIDDEN),
            (normal(1.0), _HIDDEN),
            (normal(_HIDDEN**-0.5), _HIDDEN, RANK),
            (normal(0.5), RANK),
            (nn.initializers.constant(logs), _GAUSSIANS),
            (normal(_GAUSSIANS**-0.5), _GAUSSIANS, RANK),
        )
        return cls._make(
            parameter(module, name, init, (kinds, *shape), like.dtype)
            for name, (init, *shape) in zip(cls._fields, starts, strict=True)
        )

    def at(self, x: Value) -> Value:
        """(..., kinds, RANK), from [|d|; d] of shape (..., kinds or 1, 4)."""
        hidden = silu(_by_kind(x, self.first) + self.first_bias)
        gaussians = ops.exp(ops.square(x[..., :1]) * -jnp.exp(-2 * self.log_widths))
        return (_by_kind(hidden, self.second) + self.second_bias) * _by_kind(gaussians, self.radial)


class PairMessage(NamedTuple):
    """chi(r / cutoff) (beta(d) U) * silu([compressed d; 1] W + u_i + v_j), by equal or other spin.

    The ends' features are (..., 2, width): first for equal spins, and then for the others.
    """

    filters: Filters
    gates: Array  # U, (2 * RANK, width)
    geometry: Array  # W, (2 * 5, width)
    cutoff: float

    def __call__(self, receivers: Ends, senders: Ends, is_pair: Array) -> Any:
        is_same, dtype = receivers.is_up == senders.is_up, receivers.r.dtype
        kinds = jnp.stack([is_same, ~is_same], -1)[..., None].astype(dtype)
        real = is_pair[..., None].astype(dtype)
        d = (receivers.r - senders.r) * real + (1 - real)  # the root has no slope at zero
        x = ops.concatenate([length(d)[..., None], d], -1)[..., None, :]

        beta = self.filters.at(x) * _fade(x[..., :1] / self.cutoff) * (kinds * real[..., None])
        ones = jnp.ones((*x.shape[:-1], 1), dtype)
        geometry = ops.concatenate([compressed(x), ones], -1) * kinds
        total = geometry.reshape(*d.shape[:-1], len(self.geometry)) @ self.geometry
        for kind in (0, 1):
            ends = receivers.features[..., kind, :] + senders.features[..., kind, :]
            total = total + ends * kinds[..., kind, :]
        return (beta.reshape(*d.shape[:-1], len(self.gates)) @ self.gates) * silu(total)


class PairWeights(nn.Module):
    """Owns the parameters of a `PairMessage`."""

    width: int
    cutoff: float

    @nn.compact
    def __call__(self, like: Value) -> PairMessage:
        normal = nn.initializers.normal
        filters = Filters.of(self, 2, (0.375 * self.cutoff, 0.75 * self.cutoff), like)
        gates = parameter(self, "gates", normal(RANK**-0.5), (2 * RANK, self.width), like.dtype)
        geometry = parameter(self, "geometry", normal(0.5), (10, self.width), like.dtype)
        return PairMessage(filters, gates, geometry, self.cutoff)


class NuclearFeatures(nn.Module):
    """[beta_I(d_I) for each nucleus I; sum_I beta_I(d_I) (x) compressed d_I], for each electron.

    A dense layer of these can be any sum over the nuclei of (beta_I U) * (compressed d_I W + z_I).
    """

    @nn.compact
    def __call__(self, displacements: Value, distances: Value) -> Value:
        rows, nuclei = distances.shape
        x = ops.concatenate([distances[..., None], displacements], -1)
        beta = Filters.of(self, nuclei, (0.75, 4.0), x).at(x)
        moments = ops.sum(beta[..., None] * compressed(x)[:, :, None], 1)
        return ops.concatenate([beta.reshape(rows, -1), moments.reshape(rows, -1)], -1)


def compressed(x: Value) -> Value:
    """[|d|; d] ln(1 + |d|) / |d|."""
    return x * (ops.log1p(x[..., :1]) / x[..., :1])


def _by_kind(x: Value, matrices: Array) -> Value:
    return apply_linear(lambda y: jnp.einsum("...ki,kij->...kj", y, matrices), x)


@ops.pointwise
def _fade(u: Array) -> Array:
    """1 - 15 u^4 + 24 u^5 - 10 u^6, which reaches 0 at u = 1 without slope or curvature."""
    u = jnp.minimum(u, 1)
    return (1 - u) ** 3 * (1 + u * (3 + u * (6 + 10 * u)))
