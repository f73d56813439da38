"""One-electron moves, for a wave function with low-rank updates.

First come jumps, each of which draws one electron anew from a Gaussian round some nucleus. Then
the electrons move in turn. A move whose rows outnumber the list's slots is refused; so is its
reverse, which keeps detailed balance.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.ops.low_rank import Cache, Updates
from nnvmc.types import System

_JUMP_WIDTH = 2.0  # bohr

Widths = Callable[[Array], Array]
"""The standard deviations (rows, 1) of moves from positions (rows, 3)."""


class Draws(NamedTuple):
    """Each has the leading axes (moves, walkers)."""

    electron: Array
    noise: Array
    threshold: Array
    nucleus: Array  # that a jump aims at; -1 for a local move

    @classmethod
    def of(cls, key: Array, system: System, r: Array, jumps: int, moves: int) -> "Draws":
        noise_key, key = jax.random.split(key)
        shape, n = (jumps + moves, len(r)), system.n_electrons
        noise = jax.random.normal(noise_key, (*shape, 3), r.dtype)
        accept, electron, nucleus = jax.random.uniform(key, (3, *shape), r.dtype)
        turns, electron = jnp.arange(shape[0])[:, None], (electron * n).astype(jnp.int32)
        electron = jnp.where(turns < jumps, electron, electron[-1] + turns) % n
        bounds = jnp.cumsum(_shares(system))[:-1]
        nucleus = jnp.where(turns < jumps, jnp.sum(nucleus[..., None] >= bounds, -1), -1)
        return cls(electron, noise, jnp.log(accept), nucleus)


def swept(
    psi: Updates, system: System, widths: Widths, r: Array, draws: Draws
) -> tuple[Cache, Array]:
    """One walker's cache after its moves, and which of those were accepted."""

    def jump_density(x: Array) -> Array:
        exponents = jnp.sum((x - system.coords) ** 2, -1) / (-2 * _JUMP_WIDTH**2)
        return jax.nn.logsumexp(exponents, b=_shares(system))

    def one_move(cache: Cache, draws: Draws) -> tuple[Cache, Array]:
        electron, noise, threshold, nucleus = draws
        here, is_jump = cache.r[electron[None]], nucleus >= 0
        landing = jnp.asarray(system.coords)[nucleus] + _JUMP_WIDTH * noise
        there = jnp.where(is_jump, landing, here + widths(here) * noise)
        narrowing = widths(here) / widths(there)
        bias = jnp.sum(noise**2 * (1 - narrowing**2) / 2 + jnp.log(narrowing))
        bias = jnp.where(is_jump, jump_density(here) - jump_density(there), bias)
        change = psi.changed(cache, electron[None], there)
        is_taken = threshold < 2 * (change.psi.log_abs - cache.psi.log_abs) + bias
        return change.applied(cache, is_taken), is_taken

    return jax.lax.scan(one_move, psi.cached(r), draws)


def _shares(system: System) -> Array:
    return system.charges / jnp.sum(system.charges)
