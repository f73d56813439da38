"""Refusing, or warning of, whatever would otherwise fail after minutes of work."""

import dataclasses

from nnvmc.engine.problem import Problem
from nnvmc.errors import InputError, warn
from nnvmc.runtime import cluster, parallel


def check_step(problem: Problem) -> None:
    """Refuse a config for which there is no training step."""
    parallel.check_walkers_divide(problem.settings.sampler.walkers)
    if problem.settings.contract.state:
        warn("Training ignores contract.state. For the solver, run `nnvmc contract`.", False)
    if not problem.n_params:
        raise InputError(f"{problem.ansatz_name} has no parameters to train. Set train.steps=0.")
    if problem.settings.sampler.walkers < 2:
        raise InputError("A gradient needs at least two walkers. Raise sampler.walkers.")


def check_same_programs(problem: Problem) -> None:
    """Refuse a cluster whose processes would compile different steps, and so hang."""
    fields = {"the use of fused kernels": problem.vmc.precision.fused}
    cluster.check_same(fields | {"memory.chunk": dataclasses.astuple(problem.vmc.chunking)})
