"""Several states of one molecule, each with parameters of its own, and the loop that couples them.

The state has a tuple with an entry for each, where one molecule's has parameters or walkers.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.chemistry.baseline import Baseline
from nnvmc.engine import memory
from nnvmc.engine.compiling import Program
from nnvmc.engine.ensemble import Ensemble, member_seed
from nnvmc.engine.list_growth import with_growing_lists
from nnvmc.engine.loop import Loop
from nnvmc.engine.offload import TrainingLoop, compile_training
from nnvmc.engine.problem import Problem
from nnvmc.engine.programs import once_per_shape
from nnvmc.engine.states import sampling_shapes, with_fresh_optimizer
from nnvmc.runtime import parallel, xla
from nnvmc.storage.workdir import Workdir
from nnvmc.types import Params, Psi, State, System, Walkers
from nnvmc.vmc.overlap_penalty import overlap_losses
from nnvmc.vmc.step import Metrics

_OWN = "params", "walkers", "opt_state", "average"


@dataclasses.dataclass(frozen=True)
class Ladder(Ensemble):
    """A state is kept orthogonal to those before it, which never notice it."""

    joined: Sequence[int] = ()  # the step after which each state was added; unset, all at the start
    given_baselines: Sequence[Baseline | None] = ()

    @functools.cached_property
    def members(self) -> list[Problem]:
        count = self.problem.settings.system.states
        pairs = zip(self.given_baselines or [None] * count, self.joined or [0] * count, strict=True)
        return [
            dataclasses.replace(self.problem, given_baseline=baseline, state=k, joined=step)
            for k, (baseline, step) in enumerate(pairs)
        ]

    @property
    def is_single(self) -> bool:
        return False

    @property
    def owners(self) -> list[Problem]:
        return self.members

    def with_baselines(self, baselines: Sequence[Baseline]) -> "Ladder":
        problem = super().with_baselines(baselines).problem
        return dataclasses.replace(self, problem=problem, given_baselines=baselines)

    def of_all(self, each: Sequence[Any]) -> Any:
        return tuple(each)

    def of_member(self, tree: Any, index: int) -> Any:
        return tree[index]

    def folder(self, index: int) -> Workdir:
        return self.problem.workdir.of_state(index)

    def subject(self, index: int) -> str:
        return f"state {index}"

    def seed(self, seed: int, index: int) -> int:
        """The lowest draws the numbers of a run that has no others."""
        return member_seed(seed, index) if index else seed

    def describe(self) -> str:
        return f"{len(self.members)} states of {super().describe()}"

    def start_compiling(self) -> None:
        for member in self.members:
            compile_training(member)
            _values(member)

    def compile(self, folder: Path | None) -> Loop:
        def checked(problem: Problem) -> Loop:
            loop = LadderLoop(self, problem.list_slots, folder)
            memory.check_fits(self.members[0], loop.loops[0], len(self.members))
            return loop

        return with_growing_lists(self.problem, checked)

    def training_state(self, params: Params, walkers: Sequence[Walkers], step: int) -> State:
        fresh = (self.member_state(k, params, x) for k, x in enumerate(walkers))
        states = map(with_fresh_optimizer, self.members, fresh)
        return _together(list(states))._replace(step=parallel.put(np.int32(step)))

    def walkers(self, state: State) -> list[Walkers]:
        return list(jax.device_get(parallel.whole(state.walkers)))

    def visits(self, step: int, metrics: np.ndarray) -> tuple[Sequence[int], np.ndarray]:
        return range(len(self.members)), np.transpose(metrics)

    def summary(self, columns: np.ndarray) -> Metrics:
        """The lowest state's, which counts as skipped if any state's update was."""
        skipped = float(Metrics(*columns.max(1)).skipped)
        return Metrics(*columns[:, 0].tolist())._replace(skipped=skipped)

    def describe_energies(self, energies: Sequence[float]) -> str:
        return ", ".join(f"{x:.4f}" for x in energies) + " Ha"


class LadderLoop(Loop):
    """Each state measures, and then updates, by a ground state's two programs."""

    def __init__(self, ladder: Ladder, slots: Any, folder: Path | None) -> None:
        self._ladder, self._states = ladder, list[State]()
        members = [dataclasses.replace(x, list_slots=slots) for x in ladder.members]
        self.loops: list[TrainingLoop] = [compile_training(x, folder) for x in members]
        self._psi = pooled_psi(ladder.members)
        self._coupled = jax.jit(_coupled, out_shardings=parallel.state_sharding().walkers.r)

    def park(self, state: State) -> State:
        """A step uses up what it is given, so each state gets its own step, key and pace."""
        step, pace = jax.device_get(parallel.whole((state.step, state.pace)))
        self._states = []
        for k, (member, loop) in enumerate(zip(self._ladder.members, self.loops, strict=True)):
            own = {name: x[k] for name in _OWN if (x := getattr(state, name)) is not None}
            scalars = np.int32(step - member.joined), self._ladder.key(k), np.array(pace)
            own |= zip(("step", "key", "pace"), parallel.put(scalars), strict=True)
            self._states.append(loop.park(state._replace(**own)))
        return _together(self._states)

    def __call__(self, state: State) -> tuple[State, Any]:
        moved = [loop.measure(x) for loop, x in zip(self.loops, self._states, strict=True)]
        losses = [(x.energies, x.penalties) for _, x in moved]
        coupled = self._coupled(self._psi([x for x, _ in moved]), losses)
        updated = [
            loop.update(state, measured._replace(overlaps=own))
            for loop, (state, measured), own in zip(self.loops, moved, coupled, strict=True)
        ]
        self._states = [state for state, _ in updated]
        return _together(self._states), [metrics for _, metrics in updated]


def pooled_psi(
    members: Sequence[Problem], is_exact: bool = False
) -> Callable[[Sequence[State]], list[Psi]]:
    """For each state, psi at the walkers of all, as (walkers, their states)."""
    programs = [_values(member, is_exact).compiled for member in members]

    def psi(states: Sequence[State]) -> list[Psi]:
        pool = [x.walkers.r for x in states]
        each = zip(programs, members, states, strict=True)
        return [program(state.params, member.system, pool) for program, member, state in each]

    return psi


def stacked(each: Sequence[Psi]) -> Psi:
    """Those of `pooled_psi`, as `overlap_penalty` takes them."""
    return jax.tree.map(lambda *x: parallel.gathered(jnp.stack(x).mT), *each)


def _values(member: Problem, is_exact: bool = False) -> Program:
    vmc = member.exact_vmc if is_exact else member.vmc

    def on_device(params: Params, system: System, pool: list[Array]) -> Psi:
        psi, r = vmc.sampled_psi(params, system), jnp.stack(pool, 1)
        values = vmc.chunking.map(lambda r: jnp.stack(psi(r)), r.reshape(-1, *r.shape[2:]))
        return Psi(*values.T.reshape(2, *r.shape[:2]))

    def build() -> Program:
        shapes, count = sampling_shapes(member), member.settings.system.states
        spread = parallel.on_each_device(on_device, len(shapes.walkers.r), (None, None, 0))
        jitted = jax.jit(spread, compiler_options=xla.compiler_options())
        return Program(jitted.trace(shapes.params, member.system, [shapes.walkers.r] * count).lower)

    return once_per_shape(member, f"{member.settings.system.states} {vmc.precision}", build)


def _coupled(psi: list[Psi], losses: list[tuple[Array, Array | None]]) -> list[Array]:
    totals = jnp.stack([x if penalty is None else x + penalty for x, penalty in losses])
    return list(overlap_losses(stacked(psi), parallel.gathered(totals)))


def _together(states: Sequence[State]) -> State:
    """The lowest has been there from the start, so its step is the run's."""
    own: dict[str, Any] = {name: tuple(getattr(x, name) for x in states) for name in _OWN}
    own["average"] = states[0].average and own["average"]
    return states[0]._replace(**own)
