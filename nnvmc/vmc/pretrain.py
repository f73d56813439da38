"""Pre-training: fit the ansatz's orbitals to a target's, at points sampled from that."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from nnvmc import ops
from nnvmc.errors import InputError
from nnvmc.ops.arithmetic import Arithmetic
from nnvmc.ops.low_rank import Cache, Change, Determinants, Move, Updates
from nnvmc.optim.slices import summed_value_and_grad
from nnvmc.sampling.chain import moved
from nnvmc.types import Params, Psi, State, System, Updatable
from nnvmc.vmc.step import Stream, Vmc, step_key

_ADAM = optax.adam(1.0, b2=0.99)
_WARM_UP_STEPS = 20
_FAINTEST_ROW = 1e-4  # 1/bohr^3


class Target(NamedTuple):
    """A sum of determinants: one for each of the ansatz's, or one for all of them."""

    orbitals: Any  # `GaussianOrbitals`, or a cell's `BlochOrbitals`
    columns: Array  # (determinants, electrons): each one's orbitals, spin-up first
    scales: Array  # (determinants, electrons), of those columns

    def matrices(self, system: System, r: Array, electrons: Array | None = None) -> Array:
        """(determinants, rows, N), with zeros between different spins. `r` has the `electrons`."""
        is_up = jnp.asarray(system.is_up)
        values = self.orbitals.values(system, r)[:, self.columns] * self.scales
        rows = is_up if electrons is None else is_up[electrons]
        return jnp.where(rows[:, None] == is_up, values.swapaxes(0, 1), 0)

    def __call__(self, system: System, r: Array) -> Psi:
        return ops.determinant_sum(self.matrices(system, r))

    def cached(self, system: System, r: Array) -> Cache:
        determinants = Determinants.of(self.matrices(system, r))
        return Cache(determinants.total, r, determinants)

    def proposed(self, system: System, movers: Array, positions: Array) -> Move:
        return Move(movers, positions, self.matrices(system, positions, movers).swapaxes(0, 1))

    def changed(self, system: System, old: Cache, move: Move) -> Change:
        new = old.determinants.replaced(move.movers, move.own.swapaxes(0, 1))
        return Change(new.total, move._replace(own=None), new)


@dataclasses.dataclass(frozen=True)
class Pretraining:
    vmc: Vmc
    learning_rate: float
    n_steps: int

    def init_optimizer(self, params: Params) -> optax.OptState:
        return _ADAM.init(params)

    def step(self, state: State, system: System, target: Target) -> tuple[State, Array]:
        """One Adam step on the orbital matrices' squared differences, and that loss.

        Each electron's row counts relative to its own size. Otherwise the cores would outweigh
        the tails, and leave those unfitted.
        """
        sampler, arithmetic = self.vmc.sampler, Arithmetic(fused_gradients=self.vmc.precision.fused)

        def apply(method: str, target: Target, *arguments: object) -> object:
            with arithmetic.scope():
                return getattr(target, method)(*arguments)

        updates = Updates.of(lambda name: Partial(partial(apply, name), target, system), arithmetic)
        psi = updates if isinstance(self.vmc.ansatz, Updatable) else updates.psi
        key = step_key(state, Stream.PRETRAIN)
        walkers, acceptance = moved(sampler, key, psi, system, state.walkers)

        def walker_loss(params: Params, r: Array) -> Array:
            orbitals: Any = self.vmc.ansatz.apply({"params": params}, system, r, method="orbitals")
            orbitals, n = jnp.asarray(orbitals), system.n_electrons
            if orbitals.shape[-2:] != (n, n):
                raise InputError(
                    f"The ansatz's orbitals() returned shape {orbitals.shape}. Pre-training needs "
                    f"(determinants, {n}, {n}); return that, or set pretrain.steps=0."
                )
            wanted = target.matrices(system, r)
            sizes = jnp.sum(wanted**2, -1, keepdims=True) + _FAINTEST_ROW
            return jnp.mean((orbitals - wanted) ** 2 / sizes)

        def loss(params: Params, r: Array) -> Array:
            return jnp.sum(jax.vmap(walker_loss, (None, 0))(params, r)) / len(walkers.r)

        value, gradient = summed_value_and_grad(loss, state.params, walkers.r)
        change, opt_state = _ADAM.update(gradient, state.opt_state)
        done = state.step.astype(value.dtype)
        rate = jnp.minimum((done + 1) / _WARM_UP_STEPS, 1) * (1 - done / (self.n_steps + 1))
        params = optax.tree.add_scale(state.params, self.learning_rate * rate, change)
        walkers = sampler.adapt(walkers, acceptance)
        return State(state.step + 1, state.key, params, walkers, opt_state), value
