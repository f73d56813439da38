"""A sweep's work on the tensor-network solver. It has a process of its own."""

import time
from typing import Any

from nnvmc.config.schema import Config
from nnvmc.engine.problem import Problem
from nnvmc.sweep.record import Figures
from nnvmc.sweep.verdict import judge_solver
from nnvmc.sweep.worker import after_compiling, after_running
from nnvmc.tensornet import chain, tensorcircuit_library
from nnvmc.tensornet.task import Task, activated, planned_bytes


def measure(config: Config, n_steps: int, check: bool) -> Figures:
    """The first step is not timed. NumPy contracts the state that it leaves, as the check."""
    task = Task.of(Problem.from_config(config))
    with activated(task.problem):
        solver: Any = task.solver(task.orbitals())
        paths = task.paths(solver)
        tensorcircuit_library.load()  # which is no part of compiling
        before = time.perf_counter()
        programs = task.compile(solver, paths)
        figures = after_compiling(time.perf_counter() - before, planned_bytes(solver, programs))
        first, energy = solver.step(programs, solver.initial(), 0)
        state, times = first, []
        for number in range(1, n_steps + 1):
            before = time.perf_counter()
            state, _ = solver.step(programs, state, number)
            times.append(1e3 * (time.perf_counter() - before))
        figures |= after_running(times)
        if not check:
            return figures
        tensors = solver.as_chain(first)
        lost_weight = 1 - float((chain.right_orthonormal(tensors)[0] ** 2).sum())
        return figures | judge_solver(energy, chain.expectation(tensors, solver.mpo), lost_weight)
