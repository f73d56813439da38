"""Laplacians from Hessian-vector products, which work on any differentiable model."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.types import Count, LogAbs


@dataclasses.dataclass(frozen=True)
class Jvp:
    """Exact: replays the gradient along each of the 3N coordinates, `batch` at a time."""

    batch: Count = 3
    exact: ClassVar[bool] = True

    def __call__(self, key: Array, log_abs: LogAbs, r: Array) -> Array:
        directions = jnp.eye(r.size, dtype=r.dtype).reshape(-1, *r.shape)
        return _summed_curvature(log_abs, r, directions, self.batch)


@dataclasses.dataclass(frozen=True)
class Hutchinson:
    """Unbiased, at a cost of three replays for each probe whatever the number of electrons.

    A probe draws one sign s_i for each electron and moves all electrons by s_i along x, then y,
    then z. Each electron's own second derivatives are then exact, and only terms that couple two
    electrons along the same axis add noise.
    """

    probes: Count = 1
    exact: ClassVar[bool] = False

    def __call__(self, key: Array, log_abs: LogAbs, r: Array) -> Array:
        signs = jax.random.rademacher(key, (self.probes, 1, len(r), 1), r.dtype)
        directions = (signs * jnp.eye(3, dtype=r.dtype)[:, None, :]).reshape(-1, *r.shape)
        return _summed_curvature(log_abs, r, directions, batch=3) / self.probes


def _summed_curvature(log_abs: LogAbs, r: Array, directions: Array, batch: int) -> Array:
    """The sum over directions v of (d^2 psi / dv^2) / psi = v.Hv + (v.grad f)^2, f = ln|psi|.

    At a distance d from a node each term grows as 1/d^2 and their sum only as 1/d, so a random
    v must be used for both.
    """
    gradient, hessian_product = jax.linearize(jax.grad(log_abs), r)

    def curvature(v: Array) -> Array:
        return jnp.sum(v * hessian_product(v)) + jnp.sum(v * gradient) ** 2

    return jnp.sum(jax.lax.map(curvature, directions, batch_size=batch))
