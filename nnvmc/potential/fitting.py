"""Least squares on noisy labels.

The loss is sum (E - E_n)^2 / (sigma_n^2 + s_E^2) + sum (F - F_n)^2 / (sigma_n^2 + s_F^2). The
floors s stand for what the error bars leave out, and are set so that each held-out chi^2 is 1.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy
from jax import Array

from nnvmc.config.schema import FitSettings
from nnvmc.errors import InputError
from nnvmc.layers.precision import Precision
from nnvmc.ops.filters import fade
from nnvmc.potential.domain import Domain
from nnvmc.potential.forces import ForceField
from nnvmc.potential.labels import Frames, Labels
from nnvmc.potential.lists import longest_list, neighbour_lists
from nnvmc.potential.schnet import SchNet, Weights
from nnvmc.potential.stored import Fitted

_FIRST_FLOORS, _LOWEST_FLOORS = (3e-4, 5e-4), (3e-5, 5e-5)  # Ha, and Ha/bohr
_FEWEST_TRAJECTORIES = 5
_STRETCHES = 50  # into which frames without trajectories are cut


class FitState(NamedTuple):
    weights: Weights
    adam: Any
    floors: np.ndarray  # of the energies and the forces


def held_out(labels: Labels, share: float, seed: int) -> np.ndarray:
    """Whole trajectories, or else stretches of frames, since neighbours would give each other away.

    A scan's first and last points are kept, as are the last frames with any element.
    """
    n, species = len(labels.trajectories), labels.frames.species
    groups = np.unique(labels.trajectories, return_inverse=True)[1]
    candidates = np.unique(groups)
    if len(candidates) < _FEWEST_TRAJECTORIES:
        groups = np.arange(n) // max(1, n // _STRETCHES)
        candidates = np.unique(groups)[1:-1]
    held = np.zeros(n, bool)
    for group in np.random.default_rng(seed).permutation(candidates):
        more = held | (groups == group)
        if (
            held.sum() < max(1, round(share * n))
            and np.isin(species[more], [-1, *np.unique(species[~more])]).all()
        ):
            held = more
    if not held.any():
        raise InputError("No frame can be held out without losing an element. Add more frames.")
    return held


@dataclasses.dataclass
class Fitting:
    labels: Labels
    settings: FitSettings
    seed: int

    @functools.cached_property
    def is_held_out(self) -> np.ndarray:
        return held_out(self.labels, self.settings.held_out, self.seed)

    @functools.cached_property
    def start(self) -> Fitted:
        """With its constants, scale and domain, and with random weights."""
        s, n_elements = self.settings, len(self.labels.elements)
        frames = self.labels.frames.take(~self.is_held_out)
        constants = np.linalg.lstsq(self._counts(frames), frames.energies)[0]
        scale = max(np.sqrt(np.mean(frames.forces[frames.species >= 0] ** 2)), _FIRST_FLOORS[1])
        first = frames.coords[0, frames.species[0] >= 0]
        fades = fade(np.linalg.norm(first[:, None] - first, axis=-1) / s.cutoff)
        network = SchNet(s.width, s.blocks, s.radial_functions, s.cutoff)
        rng = np.random.default_rng(self.seed)
        weights = network.init(rng, n_elements, float(fades.sum(1).mean()) - 1)
        domain = Domain.of(frames.species, frames.coords, n_elements, s.cutoff)
        return Fitted(network, self.labels.elements, float(scale), constants, weights, domain)

    def first_state(self) -> FitState:
        weights = self.start.weights
        return FitState(weights, self._optimizer.init(weights), np.array(_FIRST_FLOORS))

    def potential(self, weights: Weights) -> Fitted:
        return dataclasses.replace(self.start, weights=weights)

    def steps(self, state: FitState, done: int, n_steps: int) -> FitState:
        weights, adam = self._steps(*state, self._on_device, done, done + n_steps)
        return state._replace(weights=weights, adam=adam)

    def residuals(self, weights: Weights, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The potential less the labels: energies (frames,), and forces (atoms, 3)."""
        frames = self.shifted.take(which)
        energies, forces = map(np.float64, self._predict(weights, frames.species, frames.coords))
        is_atom = frames.species >= 0
        return np.atleast_1d(energies - frames.energies), (forces - frames.forces)[is_atom]

    def with_new_floors(self, state: FitState) -> FitState:
        frames = self.labels.frames.take(self.is_held_out)
        variances = frames.energy_variances, frames.force_variances[frames.species >= 0]
        residuals = self.residuals(state.weights, self.is_held_out)
        floors = map(_floor, residuals, variances, _LOWEST_FLOORS)
        return state._replace(floors=np.array(list(floors)))

    def _counts(self, frames: Frames) -> np.ndarray:
        return np.sum(frames.species[..., None] == np.arange(len(self.labels.elements)), 1)

    @functools.cached_property
    def shifted(self) -> Frames:
        """Without the constants, which in float32 would swallow all differences."""
        frames = self.labels.frames
        return frames._replace(
            energies=frames.energies - self._counts(frames) @ self.start.constants
        )

    @functools.cached_property
    def _on_device(self) -> Frames:
        return jax.device_put(self.shifted.take(~self.is_held_out))

    @functools.cached_property
    def _slots(self) -> int:
        frames, reach = self.labels.frames, 1.001 * self.settings.cutoff
        longest = jax.lax.map(
            lambda x: longest_list(x[0], x[1], reach), (frames.species, frames.coords)
        )
        return max(1, int(longest.max()))

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        s = self.settings
        rate = optax.warmup_cosine_decay_schedule(0, s.learning_rate, s.steps // 20, s.steps + 1)
        # Unit gradients make the steps blind to a change of the floors.
        return optax.chain(optax.clip_by_global_norm(1e-3), optax.adam(rate, b2=0.99, eps=1e-14))

    def _one_frame(self, weights: Weights, species: Array, coords: Array) -> tuple[Array, Array]:
        lists = neighbour_lists(species, coords, self.settings.cutoff, self._slots)
        return ForceField(self.potential(weights), Precision())(species, coords, lists)

    @functools.cached_property
    def _predict(self) -> Callable:
        _ = self.start, self._slots  # not within a trace

        def predict(weights: Weights, *frames: Array) -> tuple[Array, Array]:
            return jax.lax.map(lambda x: self._one_frame(weights, *x), frames)

        return jax.jit(predict)

    @functools.cached_property
    def _steps(self) -> Callable:
        _ = self.start, self._slots

        def loss(weights: Weights, floors: Array, batch: Frames) -> Array:
            each: Callable = jax.vmap(self._one_frame, (None, 0, 0))
            energies, forces = each(weights, batch.species, batch.coords)
            of_energies = (energies - batch.energies) ** 2 / (
                batch.energy_variances + floors[0] ** 2
            )
            of_forces = (forces - batch.forces) ** 2 / (batch.force_variances + floors[1] ** 2)
            return jnp.sum(of_energies) + jnp.sum(of_forces)

        def steps(weights: Weights, adam: Any, floors: Array, frames: Frames, *span: int) -> tuple:
            def step(number: Array, state: tuple) -> tuple:
                key, n = jax.random.fold_in(jax.random.key(self.seed), number), len(frames.species)
                batch = frames.take(jax.random.permutation(key, n)[: self.settings.batch])
                change, adam = self._optimizer.update(
                    jax.grad(loss)(state[0], floors, batch), state[1]
                )
                return optax.apply_updates(state[0], change), adam

            return jax.lax.fori_loop(span[0], span[1], step, (weights, adam))

        return jax.jit(steps)


def _floor(residuals: np.ndarray, variances: np.ndarray, lowest: float) -> float:
    def excess(floor: float) -> float:
        return np.mean(residuals**2 / (variances + floor**2)) - 1

    if not excess(lowest) > 0:
        return lowest
    return scipy.optimize.brentq(excess, lowest, 2 * np.abs(residuals).max())
