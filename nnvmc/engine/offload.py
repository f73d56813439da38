"""The training step, compiled for each place where the optimiser's state can rest.

Memory peaks during the local energy, which has no use for that state. With offloading, a step is
two programs, and only the second is given the state.
"""

import copy
import mmap
import tempfile
from pathlib import Path
from typing import Self

import chex
import jax
import numpy as np

from nnvmc.engine.loop import Loop, Step
from nnvmc.engine.problem import Problem
from nnvmc.engine.programs import once_per_shape
from nnvmc.engine.states import state_shapes
from nnvmc.runtime import parallel
from nnvmc.storage.files import explain_write_failure
from nnvmc.types import State, System
from nnvmc.vmc.step import Measurement


class TrainingLoop(Loop):
    """Compiled from shapes alone, so it can be made, and its memory judged, before any state."""

    _system: System
    _folder: Path

    def __init__(self, *lowered: jax.stages.Lowered) -> None:
        self._lowered = lowered
        self.programs = [program.compile() for program in lowered]  # in the order of a step

    def recompiled(self, options: dict[str, str | bool]) -> Self:
        """The same loop under further compiler options. It takes the same parked state."""
        twin = copy.copy(self)
        twin.programs = [program.compile(options) for program in self._lowered]
        return twin


def compile_training(problem: Problem, folder: Path | None = None) -> TrainingLoop:
    """The loop that `memory.offload` asks for. `folder` takes the file of `disk`."""

    def build() -> TrainingLoop:
        match problem.settings.memory.offload:
            case "host":
                return _OnHost(problem)
            case "disk":
                return _OnDisk(problem)
            case _:
                return _OnDevice(problem)

    loop = copy.copy(once_per_shape(problem, "train_step", build))
    loop._system, loop._folder = problem.system, folder or Path(tempfile.gettempdir())
    return loop


class _OnDevice(TrainingLoop):
    def __init__(self, problem: Problem) -> None:
        step = parallel.jit_step(problem.vmc.train_step)
        super().__init__(step.lower(state_shapes(problem), problem.system))

    def park(self, state: State) -> State:
        return state._replace(opt_state=jax.device_put(state.opt_state, parallel.replicated()))

    def __call__(self, state: State) -> tuple[State, jax.Array]:
        return self.programs[0](state, self._system)


class _InHalves(TrainingLoop):
    def __init__(self, problem: Problem, update: Step, home: jax.sharding.Sharding) -> None:
        """`update` is given the optimiser's state in `home`, and leaves it there."""
        shapes, system = state_shapes(problem), problem.system
        by_walker, everywhere = parallel.state_sharding().walkers
        shardings = Measurement(by_walker, everywhere, by_walker)
        measure = parallel.jit_step(problem.vmc.measure, output=shardings)
        first = measure.lower(shapes._replace(opt_state=None), system)
        shapes = shapes._replace(opt_state=parallel.placed(shapes.opt_state, home))
        measured = parallel.placed(first.out_info[1], shardings)
        second = parallel.jit_step(update, opt_state=home).lower(shapes, system, measured)
        super().__init__(first, second)

    def _measure(self, state: State) -> tuple[State, Measurement]:
        return self.programs[0](state._replace(opt_state=None), self._system)

    def _update(
        self, state: State, opt_state: chex.ArrayTree, measured: Measurement
    ) -> tuple[State, jax.Array]:
        return self.programs[1](state._replace(opt_state=opt_state), self._system, measured)


class _OnHost(_InHalves):
    """The copies are part of the second program, so the host never waits for them."""

    def __init__(self, problem: Problem) -> None:
        def update(state: State, system: System, measured: Measurement) -> tuple[State, jax.Array]:
            fetched = jax.device_put(state.opt_state, jax.memory.Space.Device)
            return problem.vmc.update(state._replace(opt_state=fetched), system, measured)

        super().__init__(problem, update, parallel.on_host())

    def park(self, state: State) -> State:
        return state._replace(opt_state=jax.device_put(state.opt_state, parallel.on_host()))

    def __call__(self, state: State) -> tuple[State, jax.Array]:
        moved, measured = self._measure(state)
        return self._update(moved, state.opt_state, measured)


class _OnDisk(_InHalves):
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

    def __call__(self, state: State) -> tuple[State, jax.Array]:
        views = state.opt_state
        moved, measured = jax.block_until_ready(self._measure(state))
        state, metrics = self._update(moved, _to_device(views), measured)
        jax.tree.map(np.copyto, views, jax.device_get(state.opt_state))
        for view in jax.tree.leaves(views)[:1]:
            view.base.madvise(mmap.MADV_DONTNEED)  # hands all pages back to the file
        return state._replace(opt_state=views), metrics


def _to_device(views: chex.ArrayTree) -> chex.ArrayTree:
    # A CPU device may take over a NumPy array's memory, so it must be given a copy.
    return parallel.put(jax.tree.map(np.array, views))
