"""One step of a fixed population (Umrigar, Nightingale and Runge, J. Chem. Phys. 99, 2865 (1993)).

All electrons drift and diffuse at once. A move is accepted as Metropolis's is, but never across a
node. Then each weight grows by exp(-tau (E_L - E_ref)), so that the walkers sample psi times the
lowest state that has psi's nodes. The state's `walkers` are a `Crowd` and the time step.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.diffusion.probes import Probe, probed
from nnvmc.diffusion.t_moves import jumped
from nnvmc.engine.states import on_devices
from nnvmc.ops.periodic import wrapped
from nnvmc.runtime import parallel
from nnvmc.sampling.mala import limited_drift
from nnvmc.types import State, System, Walkers
from nnvmc.vmc import lost_walkers
from nnvmc.vmc.step import Stream, Vmc, step_key

OLD_AGE = 50  # rejections in a row, after which a walker is helped on
_HELP = 0.1  # in the logarithm of its acceptance, for each further one
_CUT = 0.2  # times sqrt(N / tau), which keeps fragments additive (Zen et al., PRB 93, 241118)
_FEW_ELECTRONS = 25  # N counts as no less, since the poles at cusps do not shrink with it
_FEWEST_EFFECTIVE = 0.9  # of the walkers, below which they are combed
_MEMORY = 0.25  # the share of the steps so far that the running means mostly rest on


class Crowd(NamedTuple):
    """Each is by walker."""

    r: Array
    probe: Probe
    weights: Array  # their mean is 1
    ages: Array


class Means(NamedTuple):
    """They run for `steps`, and then stay as they are."""

    energy: Array  # E_ref, Ha
    diffusion: Array  # tau_eff / tau, which is below 1 because moves are refused
    steps: Array


class Figures(NamedTuple):
    """Of one step, or columns of many."""

    energy: Any  # Ha, less `reference`, so that float32 keeps its digits
    reference: Any
    growth: Any  # the logarithm of the factor that the mean weight grew by
    acceptance: Any
    cut: Any  # the share of the energies that the weights did not follow in full
    excess: Any  # Ha: the part of `energy` that they did not follow
    oldest: Any
    effective: Any  # (sum w)^2 / (walkers sum w^2), before any comb


@dataclasses.dataclass(frozen=True)
class Diffusion:
    vmc: Vmc

    def started(self, state: State, system: System) -> tuple[State, Array]:
        """From walkers that sample |psi|^2. It gives their median energy too."""
        probe = probed(self.vmc, state.params, system, state.walkers.r)
        is_lost = parallel.gathered(~_is_finite(probe))
        donors = lost_walkers.replaced(jnp.arange(len(is_lost))[:, None, None], is_lost).ravel()
        r, probe = jax.tree.map(lambda x: x[donors], (state.walkers.r, probe))
        crowd = Crowd(r, probe, jnp.ones_like(probe.energy), jnp.zeros(len(r), jnp.int32))
        walkers = Walkers.of(crowd, state.walkers.step_size)
        return state._replace(walkers=walkers), jnp.median(probe.energy)

    def population(self, started: State, energy: Array, tau: float, steps: int, key: Any) -> State:
        """On the devices, from what `started` gave, on the host. It equilibrates for `steps`."""
        means: Any = Means._make([energy, np.ones_like(energy), np.int32(steps)])
        walkers = Walkers.of(started.walkers.r, np.array(tau, energy.dtype))
        return on_devices(started._replace(key=key, walkers=walkers, opt_state=means))

    def step(self, state: State, system: System) -> tuple[State, Array]:
        """The `Figures` come as one array."""
        crowd: Any = state.walkers.r
        means: Any = state.opt_state
        tau, keys = state.walkers.step_size, jax.random.split(step_key(state, Stream.DIFFUSION), 4)
        noise = jax.random.normal(keys[0], crowd.r.shape, crowd.r.dtype)
        chances = jax.random.uniform(keys[1], crowd.weights.shape, crowd.r.dtype)
        moved, acceptance, share, ends = self._moved(state, system, keys[2], noise, chances)

        limit = _CUT * jnp.sqrt(max(system.n_electrons, _FEW_ELECTRONS) / tau)
        before, after = crowd.probe.energy - means.energy, ends - means.energy
        cut_before, cut_after = (jnp.clip(x, -limit, limit) for x in (before, after))
        rate = cut_before + share * (cut_after - cut_before) / 2
        gains = crowd.weights * jnp.expm1(-tau * means.diffusion * rate)
        local, squares = before + share * (after - before), jnp.sum(noise**2, (1, 2))
        # In full on each device, so that the sums are the same on any number of them.
        weights, gains, local, acceptance, squares, ages = map(
            parallel.gathered, (crowd.weights, gains, local, acceptance, squares, moved.ages)
        )
        growth, weights = jnp.log1p(gains.sum() / weights.sum()), weights + gains
        weights /= weights.mean()
        energy, effective = jnp.mean(weights * local), 1 / jnp.mean(weights**2)
        is_cut, oldest = jnp.abs(local) > limit, ages.max().astype(energy.dtype)
        excess = jnp.mean(weights * (local - jnp.clip(local, -limit, limit)))
        shares = acceptance.mean(), is_cut.mean(dtype=energy.dtype)
        figures = Figures(energy, means.energy, growth, *shares, excess, oldest, effective)

        is_due = effective < _FEWEST_EFFECTIVE
        offset = jax.random.uniform(keys[3], (), weights.dtype)
        parents = jnp.where(is_due, comb(weights, offset), jnp.arange(len(weights)))
        moved = jax.tree.map(lambda x: x[parents], moved)
        moved = moved._replace(weights=jnp.where(is_due, 1, weights))

        pace = jnp.where(state.step < means.steps, 1 / (1 + _MEMORY * state.step), 0)
        pace = pace.astype(tau.dtype)
        diffusion = jnp.sum(acceptance * squares) / squares.sum()
        means = Means(
            means.energy + pace * jnp.clip(energy, -limit, limit),
            means.diffusion + pace * (diffusion - means.diffusion),
            means.steps,
        )
        state = state._replace(step=state.step + 1, walkers=Walkers.of(moved, tau), opt_state=means)
        return state, jnp.stack(figures)

    def _moved(
        self, state: State, system: System, key: Array, noise: Array, chances: Array
    ) -> tuple[Crowd, Array, Array, Array]:
        """The crowd, each move's chance p, and the share of a second energy in its step's mean.

        Without pseudopotentials that is the proposal's, by p, and one jet does it all. With them,
        T-moves come first, and the dearer energy is computed only where the walker ends.
        """
        crowd: Any = state.walkers.r
        tau, has_cores = state.walkers.step_size, system.cores is not None
        probe = functools.partial(probed, self.vmc, state.params, system)
        r, old = crowd.r, crowd.probe
        if has_cores:
            r = jumped(self.vmc, state.params, system, tau, key, r)
            old = probe(r, with_energy=False)

        def drifted(r: Array, at: Probe) -> Array:
            one_electron = functools.partial(limited_drift, system, tau=tau)
            return r + jax.vmap(jax.vmap(one_electron))(r, at.gradient)

        proposal = drifted(r, old) + jnp.sqrt(tau) * noise
        new = probe(proposal, with_energy=not has_cores)
        bias = jnp.sum(noise**2 - (r - drifted(proposal, new)) ** 2 / tau, (1, 2)) / 2
        log_ratio = 2 * (new.log_abs - old.log_abs) + bias
        log_ratio += _HELP * jnp.maximum(crowd.ages - OLD_AGE, 0)
        is_allowed = _is_finite(new) & (new.sign == old.sign) & ~jnp.isnan(log_ratio)
        acceptance = jnp.where(is_allowed, jnp.exp(jnp.minimum(log_ratio, 0)), 0)
        is_taken = chances < acceptance
        r, now = _either(is_taken, (proposal, new), (r, old))
        share, ends = acceptance, jnp.where(is_allowed, new.energy, old.energy)
        if has_cores:
            now = now._replace(energy=self.vmc.local_energies(key, state.params, system, r))
            r, now = _either(_is_finite(now), (r, now), (crowd.r, crowd.probe))
            share, ends = jnp.ones_like(acceptance), now.energy
        if system.cell is not None:  # by two cells, which leave psi's sign as it is
            r = wrapped(system.cell, r, 2)
        return (
            Crowd(r, now, crowd.weights, jnp.where(is_taken, 0, crowd.ages + 1)),
            acceptance,
            share,
            ends,
        )


def comb(weights: Array, offset: Array) -> Array:
    """The parent of each new walker: evenly spaced teeth, from an `offset` in [0, 1), pick them."""
    teeth = (jnp.arange(len(weights)) + offset) * weights.mean()
    parents = jnp.searchsorted(jnp.cumsum(weights), teeth, "right", method="scan_unrolled")
    return jnp.minimum(parents, len(weights) - 1)


def _is_finite(probe: Probe) -> Array:
    return jnp.isfinite(probe.log_abs + probe.energy + probe.gradient.sum((1, 2)))


def _either(is_first: Array, first: tuple, second: tuple) -> Any:
    return jax.tree.map(lambda x, y: jax.vmap(jnp.where)(is_first, x, y), first, second)
