"""Variational Monte Carlo as pure functions: the stages of a step, and their compositions."""

import dataclasses
import enum
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from nnvmc.hamiltonian.coulomb import Coulomb, PeriodicCoulomb
from nnvmc.hamiltonian.kinetic import Kinetic
from nnvmc.hamiltonian.non_local import CachedNonLocal, NonLocal
from nnvmc.hamiltonian.spin import local_spin_squared
from nnvmc.hamiltonian.term import Hamiltonian, Needs, Piece, Term
from nnvmc.laplacian.forward import Forward
from nnvmc.layers.dense import GENERATED
from nnvmc.layers.precision import Precision
from nnvmc.ops import Value
from nnvmc.ops.arithmetic import ALL_PAIRS, Arithmetic, ListSlots
from nnvmc.ops.low_rank import Updates
from nnvmc.optim.scores import Scores
from nnvmc.runtime import parallel
from nnvmc.runtime.chunking import Chunking
from nnvmc.runtime.labels import Part, Phase
from nnvmc.runtime.repeating import repeated_where_nan
from nnvmc.sampling.chain import moved
from nnvmc.types import (
    BoundPsi,
    Laplacian,
    Optimizer,
    Params,
    Penalised,
    Prepared,
    Psi,
    Sampler,
    State,
    System,
    Updatable,
    Walkers,
)
from nnvmc.vmc import lost_walkers, objective

T = TypeVar("T")


class Stream(enum.IntEnum):
    """Independent random streams. Their values fix a run's random numbers: never renumber."""

    PARAMS = 0
    PRETRAIN = 1
    BURN_IN = 2
    TRAIN = 3
    EVALUATE = 4
    SPIN = 5
    DIFFUSION = 6


def step_key(state: State, stream: Stream) -> Array:
    """A key that depends on the step's number alone, so a resumed run draws the same numbers."""
    return jax.random.fold_in(jax.random.fold_in(state.key, stream), state.step)


class Measurement(NamedTuple):
    energies: Array  # (walkers,), Ha
    acceptance: Array
    penalties: Array | None = None  # (walkers,), Ha: minimised along with the energies
    overlaps: Array | None = None  # likewise, from `overlap_penalty`, which has clipped them


class Metrics(NamedTuple):
    """One training step's statistics, over unclipped local energies."""

    energy: float  # Ha
    variance: float  # Ha^2
    acceptance: float
    step_size: float  # bohr
    skipped: float  # 1 if the update was not finite and was dropped
    replaced: float  # walkers whose energy was not finite; the other figures are without them


@dataclasses.dataclass(frozen=True)
class Vmc:
    """An ansatz with the components that sample, measure and improve it."""

    ansatz: nn.Module
    sampler: Sampler
    laplacian: Laplacian
    optimizer: Optimizer
    clip: float = 5.0
    precision: Precision = dataclasses.field(default_factory=Precision)
    chunking: Chunking = dataclasses.field(default_factory=Chunking)  # of the local energies
    list_slots: ListSlots = ALL_PAIRS  # in sampling and the forward Laplacian
    spin_penalty: float = 0.0  # Ha, the weight of S^2
    average: float = 0.0  # the share of the steps so far that `State.average` mostly rests on
    additions: tuple[Term, ...] = ()  # to the molecule's own Hamiltonian
    least_clip: float = 0.0  # Ha

    def psi(self, params: Params, system: System, r: Value) -> Psi:
        """The wave function at one walker (electrons, 3), by plain operations."""
        return Psi(*self.ansatz.apply({"params": params}, system, r))

    def bound_psi(self, params: Params, system: System, arithmetic: Arithmetic) -> BoundPsi:
        """As a pytree of its arrays, so that it can be passed to `parallel.on_each_device`."""

        def apply(method: str, variables: Mapping[str, Params], system: System, *x: object) -> Any:
            with arithmetic.scope(), Part.INTERACTION.scope():
                result = self.ansatz.apply(variables, system, *x, method=method)
            return Psi(*result) if method == "__call__" else result

        variables = self.precision.variables(params)
        if isinstance(self.ansatz, Prepared):  # here, so that no loop over moves or chunks has it
            arguments = {"params": params}, system, self.precision.as_weights
            variables[GENERATED] = {"molecule": self.ansatz.apply(*arguments, method="prepare")}
        updates = Updates.of(
            lambda name: Partial(functools.partial(apply, name), variables, system), arithmetic
        )
        return updates if isinstance(self.ansatz, Updatable) else updates.psi

    def sampled_psi(self, params: Params, system: System) -> BoundPsi:
        """The fastest way to values alone."""
        return self.bound_psi(params, system, self._with_lists(self.precision.sampling))

    def swept_psi(self, params: Params, system: System) -> BoundPsi:
        """The sampler's. Hundreds of updates in a row need more digits than float16 has."""
        if not isinstance(self.ansatz, Updatable):
            return self.sampled_psi(params, system)
        return self.bound_psi(params, system, self._with_lists(self.precision.forward_laplacian))

    def differentiated_psi(self, params: Params, system: System) -> BoundPsi:
        """As the Laplacian takes it."""
        forward = isinstance(self.laplacian, Forward)
        arithmetic = self._with_lists(self.precision.forward_laplacian) if forward else Arithmetic()
        return self.bound_psi(params, system, arithmetic)

    def psi_for(self, needs: Needs, params: Params, system: System) -> BoundPsi:
        if needs is Needs.PLAIN:
            return self.bound_psi(params, system, Arithmetic())
        return (self.sampled_psi if needs is Needs.VALUES else self.differentiated_psi)(
            params, system
        )

    def scores(self, state: State, system: System) -> Scores:
        return Scores(self.ansatz, state.params, system, state.walkers.r, self.precision)

    def init_optimizer(self, state: State, system: System) -> chex.ArrayTree:
        return self.optimizer.init(self.scores(state, system))

    @Phase.SAMPLING.scope()
    def sample(self, key: Array, state: State, system: System) -> tuple[Walkers, Array]:
        """The moved walkers and the acceptance."""
        psi = self.swept_psi(state.params, system)
        return moved(self.sampler, key, psi, system, state.walkers)

    @Phase.LOCAL_ENERGY.scope()
    def local_energies(self, key: Array, params: Params, system: System, r: Array) -> Array:
        """E_L (walkers,) in hartree."""
        spread = parallel.on_each_device(self.batch_energies, len(r), (None, None, 0, 0))
        return spread(params, system, jax.random.split(key, len(r)), r)

    def batch_energies(self, params: Params, system: System, keys: Array, r: Array) -> Array:
        """`local_energies` on one device, with a key for each walker."""
        return self.energy_parts(params, system, keys, r)[0]

    def energy_parts(
        self, params: Params, system: System, keys: Array, r: Array
    ) -> tuple[Array, dict[str, Array]]:
        """`batch_energies`, and each term's part in them."""
        return self.completed(Vmc._energy_parts, params, system, keys, r)

    def completed(self, local: Callable[..., T], params: Params, system: System, *by: Array) -> T:
        """`local(self, params, system, *by)`, repeated for a walker whose lists were too short."""
        values = local(self, params, system, *by)
        if not (isinstance(self.ansatz, Updatable) and any(self.list_slots)):
            return values
        plain = dataclasses.replace(self.precision, fused=False)  # spares more kernels' compiling
        whole = dataclasses.replace(self, list_slots=ALL_PAIRS, precision=plain)
        return repeated_where_nan(values, functools.partial(local, whole, params, system), *by)

    def _energy_parts(
        self, params: Params, system: System, keys: Array, r: Array
    ) -> tuple[Array, dict[str, Array]]:
        return self.hamiltonian(system).sum(self.pieces(params, system), system, keys, r)

    def pieces(self, params: Params, system: System) -> Callable[[Term], Piece]:
        """Each term's local energy, on the psi that it needs."""
        psi_for = functools.cache(lambda needs: self.psi_for(needs, params, system))
        return lambda term: functools.partial(term.local, psi_for(term.needs), system)

    def hamiltonian(self, system: System, for_slopes: bool = False) -> Hamiltonian:
        """Low-rank updates run in loops, which cannot be differentiated `for_slopes`."""
        is_cached = isinstance(self.ansatz, Updatable) and not for_slopes
        coulomb = Coulomb() if system.cell is None else PeriodicCoulomb()
        terms = {"kinetic": Kinetic(self.laplacian), "coulomb": coulomb}
        cores = (
            {}
            if system.cores is None
            else {"non_local": (CachedNonLocal if is_cached else NonLocal)()}
        )
        added = {f"addition_{i}": term for i, term in enumerate(self.additions)}
        return Hamiltonian(terms | cores | added, self.chunking)

    @Phase.LOCAL_ENERGY.scope()
    def local_spins(self, key: Array, params: Params, system: System, r: Array) -> Array:
        """An unbiased estimate of the local S^2, (walkers,)."""
        spread = parallel.on_each_device(self.batch_spins, len(r), (None, None, 0, 0))
        return spread(params, system, r, jax.random.split(key, len(r)))

    def batch_spins(self, params: Params, system: System, r: Array, *keys: Array) -> Array:
        """On one device. Without keys they are exact."""

        def local(vmc: Vmc, params: Params, system: System, *by_walker: Array) -> Array:
            one_walker = Partial(local_spin_squared, vmc.sampled_psi(params, system), system)
            return vmc.chunking.map(one_walker, *by_walker)

        return self.completed(local, params, system, r, *keys)

    def measure(self, state: State, system: System) -> tuple[State, Measurement]:
        """The first half of a training step, which leaves the optimiser's state alone."""
        sample_key, energy_key = jax.random.split(step_key(state, Stream.TRAIN))
        walkers, acceptance = self.sample(sample_key, state, system)
        energies = self.local_energies(energy_key, state.params, system, walkers.r)
        measured = Measurement(energies, acceptance)
        if self.spin_penalty:
            spins = self.local_spins(step_key(state, Stream.SPIN), state.params, system, walkers.r)
            measured = measured._replace(penalties=self.spin_penalty * spins)
        return state._replace(walkers=walkers), measured

    @Phase.OPTIMIZER.scope()
    def update(self, state: State, system: System, measured: Measurement) -> tuple[State, Array]:
        """The second half: an optimiser step, unless it is not finite.

        The `Metrics` come as one array, for one transfer.
        """
        state, energies, losses, n_lost = _without_lost_walkers(state, measured)
        acceptance = measured.acceptance
        weights = objective.gradient_weights(losses, self.clip, system.share, self.least_clip)
        weights = parallel.gathered(weights)  # or XLA would split their statistics, as it does them
        if measured.overlaps is not None:
            overlaps = parallel.gathered(measured.overlaps)
            weights += (overlaps - overlaps.mean()) / len(overlaps)
        scores = self.scores(state, system)
        if isinstance(self.ansatz, Penalised) and self.ansatz.has_penalty:
            spreads = parallel.by_walker(parallel.gathered(objective.spreads(weights))).ravel()
            scores = dataclasses.replace(scores, penalty_weights=spreads)
        weights = parallel.by_walker(weights).ravel()
        change, opt_state = self.optimizer.update(state.opt_state, scores, weights, state.step)
        if state.pace is not None:
            change = optax.tree.scale(state.pace, change)
        new = optax.apply_updates(state.params, change), opt_state
        # A NaN or an infinity anywhere survives the sum.
        finite = jnp.isfinite(jnp.sum(losses) + optax.tree.sum(new))
        params, opt_state = optax.tree.where(finite, new, (state.params, state.opt_state))
        step_size = state.walkers.step_size
        skipped = jnp.broadcast_to(~finite, step_size.shape)
        metrics = energies.mean(0), energies.var(0), acceptance, step_size, skipped, n_lost
        walkers = self.sampler.adapt(state.walkers, acceptance)
        state = state._replace(
            step=state.step + 1, params=params, walkers=walkers, opt_state=opt_state
        )
        return self._averaged(state), jnp.stack(metrics)

    def train_step(self, state: State, system: System) -> tuple[State, Array]:
        state, measured = self.measure(state, system)
        return self.update(state, system, measured)

    def burn_in_step(self, state: State, system: System) -> tuple[State, Array]:
        """Move the walkers and adapt the step size; returns the acceptance."""
        walkers, acceptance = self.sample(step_key(state, Stream.BURN_IN), state, system)
        walkers = self.sampler.adapt(walkers, acceptance)
        return state._replace(step=state.step + 1, walkers=walkers), acceptance

    def evaluation_move(self, state: State, system: System) -> tuple[State, Array]:
        """Move the walkers; returns a key with which to measure them.

        The step size is fixed, because adapting it would break detailed balance.
        """
        sample_key, energy_key = jax.random.split(step_key(state, Stream.EVALUATE))
        walkers, _ = self.sample(sample_key, state, system)
        return state._replace(step=state.step + 1, walkers=walkers), energy_key

    def evaluate_step(self, state: State, system: System) -> tuple[State, Array]:
        """Move and measure; returns the local energies."""
        state, key = self.evaluation_move(state, system)
        energies = self.local_energies(key, state.params, system, state.walkers.r)
        return _with_copies_for(~jnp.isfinite(energies), state), energies

    def _averaged(self, state: State) -> State:
        if state.average is None:
            return state
        weight = 1 / (1 + self.average * state.step.astype(state.walkers.r.dtype))
        average = jax.tree.map(lambda x, y: x + weight * (y - x), state.average, state.params)
        return state._replace(average=average)

    def _with_lists(self, arithmetic: Arithmetic) -> Arithmetic:
        return dataclasses.replace(arithmetic, list_slots=self.list_slots)


def _without_lost_walkers(state: State, measured: Measurement) -> tuple[State, Array, Array, Array]:
    """The state, energies and losses, with the others' means for lost walkers; and their count."""
    energies = losses = parallel.gathered(measured.energies)
    own_losses = measured.energies  # each device judges its own walkers, and so gathers no more
    if measured.penalties is not None:
        losses += parallel.gathered(measured.penalties)
        own_losses += measured.penalties
    is_sound = parallel.gathered(jnp.isfinite(losses))  # or XLA would split all that follows
    are_few = lost_walkers.are_few(~is_sound)
    is_lost = parallel.gathered(~is_sound & are_few)
    energies, losses = (
        parallel.gathered(jnp.where(is_lost, x.mean(0, where=is_sound), x))
        for x in (energies, losses)
    )
    state = _with_copies_for(~jnp.isfinite(own_losses) & are_few, state)
    return state, energies, losses, jnp.sum(is_lost, 0, energies.dtype)


def _with_copies_for(is_lost: Array, state: State) -> State:
    r = lost_walkers.replaced_on_each_device(state.walkers.r, is_lost)
    return state._replace(walkers=state.walkers._replace(r=r))
