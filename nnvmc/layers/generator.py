"""Orbformer's molecule-only networks, which turn nuclei into the parameters of orbitals."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike

from nnvmc import ops
from nnvmc.chemistry.orbital_homes import orbital_homes
from nnvmc.layers.dense import Dense
from nnvmc.ops import Value
from nnvmc.types import System

EXPONENTIALS = 8  # in an orbital's envelope, on each nucleus
_HEAD_WIDTH = 32
_DETERMINANTS_DIFFER_BY = 1e-3  # at the start

_Value = TypeVar("_Value", Array, Value)

TABLE = nn.initializers.truncated_normal(1.0)


def _by_fan_in(
    key: Array, shape: Sequence[int], dtype: DTypeLike | None = None, out_sharding: object = None
) -> Array:
    return TABLE(key, shape, dtype) * shape[0] ** -0.5


def dense(
    name: str,
    features: int,
    bias: bool = False,
    activation: Callable[[Value], Value] | None = None,
    kernel_init: Initializer = _by_fan_in,
) -> Dense:
    """A dense layer as Orbformer initialises it."""
    return Dense(features, bias, activation, kernel_init, nn.initializers.zeros, name=name)


def decays(r: Array, rates: tuple[float, ...], reaches: tuple[float, ...]) -> Array:
    """a exp(-a r) for each rate, then sigmoid(b - r) / b for each reach, on a new last axis."""
    exponentials = [a * jnp.exp(-a * r) for a in rates]
    return jnp.stack(exponentials + [jax.nn.sigmoid(b - r) / b for b in reaches], -1)


def scaled_by_each(scales: Array, vectors: Array) -> Array:
    """[s_1 v; s_2 v; ...] along the last axis."""
    return (scales[..., None] * vectors[..., None, :]).reshape(*vectors.shape[:-1], -1)


def in_groups(x: _Value, size: int) -> _Value:
    """The last axis as groups of `size` channels, or as one group if those do not fill it."""
    return x.reshape(*x.shape[:-1], -1, x.shape[-1] if x.shape[-1] % size else size)


class OrbitalParameters(NamedTuple):
    """Each spin's matrices have a column for each determinant and orbital, in that order."""

    nuclei: Array  # (nuclei, nuclear width)
    envelopes: dict[str, Array]  # (nuclei * EXPONENTIALS, columns)
    readouts: dict[str, Array]  # (electron width, columns)


class _Edges(NamedTuple):
    features: Array  # (receiver, sender, 16)
    is_real: Array

    def filters(self, width: int) -> Array:
        """Masked after the layer, so that padding gives it no output gradient for KFAC to see."""
        return self.is_real * jnp.asarray(dense("edge", width)(self.features))


class Generator(nn.Module):
    """Message passing among the nuclei, and then among the copies of each orbital on them."""

    elements: int
    layers: int
    nuclear_width: int
    orbital_width: int
    electron_width: int
    determinants: int

    @nn.compact
    def __call__(self, system: System) -> OrbitalParameters:
        dtype, is_real = system.coords.dtype, system.charges > 0
        displacements, distances = map(
            jnp.asarray, ops.electron_electron(system.coords, system.real_nuclei)
        )
        reach = decays(distances, (1,), (2, 4, 6))
        features = jnp.concatenate([reach, scaled_by_each(reach, -displacements)], -1)
        edges = _Edges(features, (is_real[:, None] & is_real)[..., None])

        # A table is a dense layer on one-hot rows, which gives it a block in KFAC.
        element = jax.nn.one_hot(system.atomic_numbers.astype(int) - 1, self.elements, dtype=dtype)
        nuclei = jnp.asarray(dense("elements", self.nuclear_width, kernel_init=TABLE)(element))
        for layer in range(self.layers):
            nuclei = _NuclearLayer(name=f"nuclear_{layer}")(nuclei, edges)
        nuclei = _shrink(nuclei)

        is_home, rows = orbital_homes(system, self.elements)
        kind = jax.nn.one_hot(rows, math.comb(self.elements + 1, 2), dtype=dtype)
        start = jnp.asarray(dense("orbitals", self.orbital_width, kernel_init=TABLE)(kind))
        # Padding is zero anyway. The masks also keep gradients, and so KFAC, away from it.
        is_orbital = is_home.any(1)
        mask = (is_orbital[:, None] & is_real)[..., None]
        o = is_home[..., None] * start[:, None]
        for layer in range(self.layers):
            o = mask * _OrbitalLayer(name=f"orbital_{layer}")(o, nuclei, edges)

        envelopes, readouts = {}, {}
        for spin in ("up", "down"):
            gate = jnp.asarray(dense(f"gate_{spin}", self.orbital_width, True)(o))
            own = o * jax.nn.sigmoid(gate)
            envelopes[spin] = self._envelopes(f"envelope_{spin}", own, mask)
            readouts[spin] = self._readouts(f"readout_{spin}", own.sum(1), is_orbital[:, None])
        return OrbitalParameters(nuclei, envelopes, readouts)

    def _envelopes(self, name: str, o: Array, mask: Array) -> Array:
        n, n_nuclei, width = o.shape
        init = self._nearly_equal(EXPONENTIALS, width**-0.5)
        pi = jnp.asarray(dense(name, self.determinants * EXPONENTIALS, kernel_init=init)(o))
        pi = (mask * pi).reshape(n, n_nuclei, self.determinants, EXPONENTIALS)
        return pi.transpose(1, 3, 2, 0).reshape(n_nuclei * EXPONENTIALS, -1) * EXPONENTIALS**-0.5

    def _readouts(self, name: str, o: Array, mask: Array) -> Array:
        """A layer for each determinant: as one, its output factor in KFAC would be too wide."""
        width = self.electron_width
        init = self._nearly_equal(width, (self.orbital_width * width) ** -0.5)
        layers = [dense(f"{name}_{k}", width, kernel_init=init) for k in range(self.determinants)]
        vectors = [jnp.asarray(layer(o)) for layer in layers]
        return (mask * jnp.stack(vectors)).reshape(-1, width).T

    def _nearly_equal(self, period: int, scale: float) -> Initializer:
        """Columns that repeat with `period`, in every layer that is given this, but for noise."""
        common = self.make_rng("params") if self.is_initializing() else None

        def init(
            key: Array,
            shape: Sequence[int],
            dtype: DTypeLike | None = None,
            out_sharding: object = None,
        ) -> Array:
            shared = TABLE(key if common is None else common, (shape[0], period), dtype)
            noise = _DETERMINANTS_DIFFER_BY * TABLE(key, shape, dtype)
            return scale * (jnp.tile(shared, shape[1] // period) + noise)

        return init


class _NuclearLayer(nn.Module):
    @nn.compact
    def __call__(self, nuclei: Array, edges: _Edges) -> Array:
        width = nuclei.shape[-1]
        pairs = _by_pair(_shrink(nuclei), width)
        messages = jnp.sum(jnp.tanh(pairs) * edges.filters(width), -2)
        nuclei += _shrink(in_groups(messages, _HEAD_WIDTH)).reshape(nuclei.shape)
        return jnp.asarray(dense("mlp", width, True, ops.tanh)(nuclei, residual=nuclei))


class _OrbitalLayer(nn.Module):
    """Zero stays zero and messages decay, so an orbital stays near the nucleus it starts on."""

    @nn.compact
    def __call__(self, o: Array, nuclei: Array, edges: _Edges) -> Array:
        width = o.shape[-1]
        x = _shrink_together(o)
        gates = _by_pair(nuclei, width, "_gate")
        filters = jax.nn.sigmoid(gates) * edges.filters(width)
        pairs = _by_pair(x, width)
        messages = jnp.sum(jnp.tanh(pairs) * filters, -2)
        o += _shrink_together(in_groups(messages, _HEAD_WIDTH)).reshape(o.shape)
        return jnp.asarray(
            dense("mlp", width, activation=ops.tanh)(_shrink_together(o), residual=o)
        )


def _by_pair(x: Array, width: int, suffix: str = "") -> Array:
    """A layer of each nucleus as receiver, plus one as sender: (..., receiver, sender, width)."""
    receivers = jnp.asarray(dense(f"receiver{suffix}", width)(x))
    senders = jnp.asarray(dense(f"sender{suffix}", width)(x))
    return (receivers[..., None, :] + senders[..., None, :, :]) * 0.5**0.5


def _shrink(x: Array) -> Array:
    """A norm that never enlarges a vector, so that a message which has decayed stays small."""
    centred, variances = _centred(x)
    return centred * jax.lax.rsqrt(1 + variances)


def _shrink_together(o: Array) -> Array:
    """`_shrink` by an orbital's largest variance on any nucleus, which keeps their proportions."""
    centred, variances = _centred(o)
    # The gradient of `max` finds its place by equality. A GPU may compute the variances again for
    # that, round them differently, and so divide by a count of zero.
    places = jax.nn.one_hot(variances.argmax(1), o.shape[1], dtype=o.dtype, axis=1)
    return centred * jax.lax.rsqrt(1 + jnp.sum(places * variances, 1, keepdims=True))


def _centred(x: Array) -> tuple[Array, Array]:
    """x less its mean over the last axis, and its variance.

    Without the barriers, XLA fuses chains of norms into GPU kernels that take minutes to compile.
    """
    centred = x - jax.lax.optimization_barrier(x.mean(-1, keepdims=True))
    return centred, jax.lax.optimization_barrier(jnp.mean(centred**2, -1, keepdims=True))
