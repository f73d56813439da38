"""BAOAB (Leimkuhler and Matthews, arXiv:1203.5428), which without friction is velocity Verlet.

All is in atomic units and float64, with the replicas along the first axis.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.potential.lists import longest_list, neighbour_lists
from nnvmc.systems.motions import internal_motions

FEMTOSECOND, KELVIN = 41.341373335182, 3.166811563e-6
BLOCK = 100  # steps in one call, at most
STRIDE = 4  # steps between looks at the velocities and at the domain
_SKIN = 1.0  # bohr


class Motion(NamedTuple):
    coords: Array  # (replicas, N, 3)
    velocities: Array
    heat: Array  # (replicas,): what the thermostat has put in


class Block(NamedTuple):
    """What some steps have shown."""

    energies: Array  # (3, replicas): potential, kinetic and conserved, summed over the steps
    potential: Array  # (replicas,), at the last
    velocities: Array  # (BLOCK / STRIDE, watched replicas, N, 3), by the step's place in its block
    is_outside: Array  # (replicas,): if so, the block has ended at that step
    steps: Array
    longest_list: Array  # if it exceeds the slots, the block is void


class _Carry(NamedTuple):
    motion: Motion
    forces: Array
    lists: Array
    listed_at: Array
    block: Block


@dataclasses.dataclass(frozen=True)
class Integrator:
    forces: Callable[[Array, Array], tuple[Array, Array]]  # of one replica's coords and lists
    is_outside: Callable[[Array], Array]  # of its coords
    masses: np.ndarray  # (N,)
    time_step: float
    temperature: float
    friction: float
    cutoff: float
    slots: int
    watched: int  # replicas whose velocities are kept

    def first_motion(self, key: Array, coords: np.ndarray, replicas: int) -> Motion:
        """Without friction it does not rotate, which would split each line of the spectrum."""
        velocities = self._thermal(key, replicas)
        if not self.friction:
            roots = np.repeat(self.masses, 3) ** 0.5
            basis = np.linalg.qr((internal_motions(coords, self.masses) * roots).T)[0]
            kept = (velocities.reshape(replicas, -1) * roots) @ basis @ basis.T / roots
            velocities = kept.reshape(velocities.shape)
        return Motion(jnp.broadcast_to(coords, velocities.shape), velocities, jnp.zeros(replicas))

    def degrees_of_freedom(self, start: np.ndarray) -> int:
        return start.size - 3 if self.friction else len(internal_motions(start))

    def kinetic(self, velocities: Array) -> Array:
        return jnp.sum(self.masses[:, None] * velocities**2, (-2, -1)) / 2

    def longest_list(self, coords: Array) -> Array:
        each = jax.vmap(lambda x: longest_list(self._all, x, self.cutoff + _SKIN))
        return each(coords).max()

    def run(self, motion: Motion, key: Array, done: Array, n_steps: Array) -> tuple[Motion, Block]:
        """Steps `done` + 1 onwards, which must not pass a multiple of BLOCK."""
        lists, longest = self._lists(motion.coords)
        potential, forces = jax.vmap(self.forces)(motion.coords, lists)
        seen = jnp.zeros((BLOCK // STRIDE, self.watched, *forces.shape[1:]), jnp.float32)
        sums, nobody = jnp.zeros((3, len(forces))), jnp.zeros(len(forces), bool)
        block = Block(sums, potential, seen, nobody, jnp.zeros_like(done), longest)

        def goes_on(x: _Carry) -> Array:
            is_whole = x.block.longest_list <= self.slots
            return (x.block.steps < n_steps) & is_whole & ~x.block.is_outside.any()

        def step(x: _Carry) -> _Carry:
            number = done + x.block.steps
            return self._recorded(self._step(x, jax.random.fold_in(key, number)), number)

        end = jax.lax.while_loop(goes_on, step, _Carry(motion, forces, lists, motion.coords, block))
        return end.motion, end.block

    def _step(self, x: _Carry, key: Array) -> _Carry:
        (r, v, heat), half = x.motion, self.time_step / 2
        kick = half / self.masses[:, None]
        v += kick * x.forces
        r += half * v
        if self.friction:
            kept, before = np.exp(-self.friction * self.time_step), self.kinetic(v)
            v = kept * v + np.sqrt(1 - kept**2) * self._thermal(key, len(v))
            heat += self.kinetic(v) - before
        r += half * v
        lists, listed_at, longest = x.lists, x.listed_at, x.block.longest_list
        if not self._has_all_pairs:
            has_moved = jnp.max(jnp.sum((r - listed_at) ** 2, -1)) > (_SKIN / 2) ** 2
            (lists, longest), listed_at = jax.lax.cond(
                has_moved, lambda: (self._lists(r), r), lambda: ((lists, longest), listed_at)
            )
        potential, forces = jax.vmap(self.forces)(r, lists)
        block = x.block._replace(potential=potential, longest_list=longest)
        return _Carry(Motion(r, v + kick * forces, heat), forces, lists, listed_at, block)

    def _recorded(self, x: _Carry, number: Array) -> _Carry:
        (r, v, heat), block = x.motion, x.block
        potential, kinetic = block.potential, self.kinetic(v)
        is_outside = ~jnp.isfinite(potential + kinetic) | jax.lax.cond(
            number % STRIDE == STRIDE - 1,
            lambda: jax.vmap(self.is_outside)(r),
            lambda: block.is_outside,
        )
        watched = v[: self.watched].astype(jnp.float32)
        block = block._replace(
            energies=block.energies + jnp.stack([potential, kinetic, potential + kinetic - heat]),
            velocities=block.velocities.at[number % BLOCK // STRIDE].set(watched),
            is_outside=is_outside,
            steps=block.steps + 1,
        )
        return x._replace(block=block)

    def _thermal(self, key: Array, replicas: int) -> Array:
        """Maxwell's velocities, with the centre of mass at rest."""
        masses = self.masses[:, None]
        v = jax.random.normal(key, (replicas, len(masses), 3)) * np.sqrt(self.temperature / masses)
        return v - jnp.sum(masses * v, 1, keepdims=True) / masses.sum()

    def _lists(self, coords: Array) -> tuple[Array, Array]:
        reach = np.inf if self._has_all_pairs else self.cutoff + _SKIN
        each = jax.vmap(lambda x: neighbour_lists(self._all, x, reach, self.slots))
        return each(coords), self.longest_list(coords)

    @property
    def _has_all_pairs(self) -> bool:
        return self.slots >= len(self.masses) - 1

    @property
    def _all(self) -> np.ndarray:
        return np.zeros(len(self.masses), int)
