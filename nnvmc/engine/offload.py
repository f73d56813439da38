"""The training step, compiled for each place where the optimiser's state can rest.

A step is two programs, which compile side by side. Memory peaks in the first, during the local
energy, and only the second is given the optimiser's state.
"""

import copy
import functools
import mmap
import tempfile
from pathlib import Path
from typing import Any, Self

import chex
import jax
import numpy as np

from nnvmc.engine.compiling import Program
from nnvmc.engine.loop import Loop, Step
from nnvmc.engine.problem import Problem
from nnvmc.engine.programs import once_per_shape
from nnvmc.engine.states import sampling_shapes, state_shapes
from nnvmc.runtime import parallel
from nnvmc.storage.files import explain_write_failure
from nnvmc.types import State, System
from nnvmc.vmc.step import Measurement

_FEW_ELECTRONS = 2**14  # of all walkers together


class TrainingLoop(Loop):
    """Compiled from shapes alone, so it can be made, and its memory judged, before any state."""

    _system: System
    _folder: Path

    def __init__(self, problem: Problem, update: Step, home: jax.sharding.Sharding) -> None:
        """`update` is given the optimiser's state in `home`, and leaves it there."""
        shapes, system = sampling_shapes(problem), problem.system
        by_walker, everywhere = parallel.state_sharding().walkers
        shardings = Measurement(by_walker, everywhere, by_walker, by_walker)
        jit = functools.partial(parallel.jit_step, side_by_side=_leaves_a_gpu_idle(problem, shapes))
        whole, r = state_shapes(problem), shapes.walkers.r
        whole = whole._replace(opt_state=parallel.placed(whole.opt_state, home))
        energies: Any = jax.ShapeDtypeStruct(r.shape[:-2], r.dtype)
        penalties = energies if problem.vmc.spin_penalty else None
        overlaps = None if problem.state is None else energies
        measured = Measurement(energies, shapes.walkers.step_size, penalties, overlaps)
        measured = parallel.placed(measured, shardings)
        # The second takes XLA longer, so it starts first.
        second = Program(jit(update, opt_state=home).trace(whole, system, measured).lower)
        first = Program(jit(problem.vmc.measure, shardings).trace(shapes, system).lower)
        self._halves = first, second

    @functools.cached_property
    def programs(self) -> list[jax.stages.Compiled]:
        """In the order of a step. Waits for them."""
        return [half.compiled for half in self._halves]

    def recompiled(self, options: dict[str, str | bool]) -> Self:
        """The same loop under further compiler options. It takes the same parked state."""
        twin = copy.copy(self)
        twin.programs = [half.lowered.compile(options) for half in self._halves]
        return twin

    def __call__(self, state: State) -> tuple[State, jax.Array]:
        return self.update(*self.measure(state))

    def measure(self, state: State) -> tuple[State, Measurement]:
        lean = state._replace(opt_state=None, average=None, pace=None)
        moved, measured = self.programs[0](lean, self._system)
        rest = {"opt_state": state.opt_state, "average": state.average, "pace": state.pace}
        return moved._replace(**rest), measured

    def update(self, state: State, measured: Measurement) -> tuple[State, jax.Array]:
        return self.programs[1](state, self._system, measured)


def _leaves_a_gpu_idle(problem: Problem, shapes: State) -> bool:
    """Whether most kernels fill only a part of the card, and memory is of no concern."""
    memory, n_electrons = problem.settings.memory, shapes.walkers.r.size // 3
    is_frugal = memory.chunk or memory.offload != "none"
    return n_electrons <= _FEW_ELECTRONS and jax.device_count() == 1 and not is_frugal


def compile_training(problem: Problem, folder: Path | None = None) -> TrainingLoop:
    """The loop that `memory.offload` asks for. It starts to compile. `folder` is for `disk`."""

    def build() -> TrainingLoop:
        match problem.settings.memory.offload:
            case "host":
                return _OnHost(problem)
            case "disk":
                return _OnDisk(problem)
            case _:
                return _OnDevice(problem)

    name = "training" if problem.state is None else "training among states"
    loop = copy.copy(once_per_shape(problem, name, build))
    loop._system, loop._folder = problem.system, folder or Path(tempfile.gettempdir())
    return loop


class _OnDevice(TrainingLoop):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, problem.vmc.update, parallel.replicated())

    def park(self, state: State) -> State:
        return state._replace(opt_state=jax.device_put(state.opt_state, parallel.replicated()))


class _OnHost(TrainingLoop):
    """The copies are part of the second program, so the host never waits for them."""

    def __init__(self, problem: Problem) -> None:
        def update(state: State, system: System, measured: Measurement) -> tuple[State, jax.Array]:
            fetched = jax.device_put(state.opt_state, jax.memory.Space.Device)
            return problem.vmc.update(state._replace(opt_state=fetched), system, measured)

        super().__init__(problem, update, parallel.on_host())

    def park(self, state: State) -> State:
        return state._replace(opt_state=jax.device_put(state.opt_state, parallel.on_host()))


class _OnDisk(TrainingLoop):
    """The state's arrays are views of one mapped file, which each step overwrites."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, problem.vmc.update, parallel.replicated())

    def park(self, state: State) -> State:
        leaves, structure = jax.tree.flatten(jax.device_get(state.opt_state))
        # The file has no name, so not even a killed process leaves it behind. Writing it out in
        # full makes a full disk an error here, and not a bus error in some later step.
        with explain_write_failure(self._folder), tempfile.TemporaryFile(dir=self._folder) as file:
            offsets = []
            for leaf in leaves:
                offsets.append(file.tell())
                file.write(leaf.tobytes() + bytes(-leaf.nbytes % mmap.PAGESIZE))
            file.write(b"\0")  # an empty file cannot be mapped
            file.flush()
            mapping = mmap.mmap(file.fileno(), 0)
        views = [
            np.ndarray(leaf.shape, leaf.dtype, mapping, offset)
            for leaf, offset in zip(leaves, offsets, strict=True)
        ]
        return state._replace(opt_state=jax.tree.unflatten(structure, views))

    def update(self, state: State, measured: Measurement) -> tuple[State, jax.Array]:
        views, _ = state.opt_state, jax.block_until_ready(measured)
        state, metrics = super().update(state._replace(opt_state=_to_device(views)), measured)
        jax.tree.map(np.copyto, views, jax.device_get(state.opt_state))
        for view in jax.tree.leaves(views)[:1]:
            view.base.madvise(mmap.MADV_DONTNEED)  # hands all pages back to the file
        return state._replace(opt_state=views), metrics


def _to_device(views: chex.ArrayTree) -> chex.ArrayTree:
    # A CPU device may take over a NumPy array's memory, so it must be given a copy.
    return parallel.put(jax.tree.map(np.array, views))
