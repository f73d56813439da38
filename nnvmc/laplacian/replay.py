"""Laplacians from Hessian-vector products, which work on any differentiable model."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.runtime.labels import Part
from nnvmc.types import Count, LogAbs


@dataclasses.dataclass(frozen=True)
class Jvp:
    """Exact: replays the gradient along each of the 3N coordinates, `batch` at a time."""

    batch: Count = 3
    exact: ClassVar[bool] = True

    def __call__(self, key: Array, log_abs: LogAbs, r: Array) -> Array:
        gradient, hessian_product = jax.linearize(jax.grad(log_abs), r)
        directions = jnp.eye(r.size, dtype=r.dtype).reshape(-1, *r.shape)
        trace = jnp.sum(_curvatures(hessian_product, directions, self.batch))
        return trace + jnp.sum(gradient**2)


@dataclasses.dataclass(frozen=True)
class Hutchinson:
    """Unbiased, from one replay and three more for each probe, whatever the number of electrons.

    A probe draws one sign s_i for each electron and moves all electrons by s_i along x, then y,
    then z. Each electron's own second derivatives are then exact, and only terms that couple two
    electrons along the same axis add noise.

    With g and H the gradient and Hessian of ln|psi|, the estimate from a probe's directions v is

        sum_v v.Hv + |g|^2 + a (sum_v (v.g)^2 - |g|^2).

    The last term has zero mean for any a. Near a node H tends to -g g^T and diverges, and a = 1
    cancels that. Elsewhere the term is mostly noise, so a is fitted: a = -g.Hg / |g|^4 in [0, 1].
    """

    probes: Count = 1
    exact: ClassVar[bool] = False

    def __call__(self, key: Array, log_abs: LogAbs, r: Array) -> Array:
        gradient, hessian_product = jax.linearize(jax.grad(log_abs), r)
        squared_norm = jnp.sum(gradient**2) + jnp.finfo(r.dtype).tiny
        signs = jax.random.rademacher(key, (self.probes, 1, len(r), 1), r.dtype)
        probes = (signs * jnp.eye(3, dtype=r.dtype)[:, None, :]).reshape(-1, *r.shape)

        directions = jnp.concatenate([gradient[None] / jnp.sqrt(squared_norm), probes])
        curvatures = _curvatures(hessian_product, directions, batch=4)
        node_weight = jnp.clip(-curvatures[0] / squared_norm, 0, 1)
        slopes = jnp.sum(probes * gradient, (1, 2))
        estimate = jnp.sum(curvatures[1:] + node_weight * slopes**2) / self.probes
        return estimate + (1 - node_weight) * squared_norm


@Part.OTHER.scope()
def _curvatures(hessian_product: Callable[[Array], Array], directions: Array, batch: int) -> Array:
    """v.Hv for each direction v."""
    return jax.lax.map(lambda v: jnp.sum(v * hessian_product(v)), directions, batch_size=batch)
