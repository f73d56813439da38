"""Measures an epoch of a joint run, in a process of its own."""

import dataclasses
import statistics
import time
from typing import Any

import jax
import numpy as np

from nnvmc.config.schema import resolve
from nnvmc.engine import memory
from nnvmc.engine.checks import check_step
from nnvmc.engine.offload import compile_training
from nnvmc.engine.packed import EpochLoop, Packed
from nnvmc.engine.problem import Problem, readings_to_train
from nnvmc.engine.spin_choice import with_ground_spins, with_spin_penalty
from nnvmc.errors import InputError
from nnvmc.harness.rig import check_mostly_finite
from nnvmc.profiling.exchange import exchange
from nnvmc.run.start import first
from nnvmc.runtime import parallel
from nnvmc.vmc.step import Metrics


def time_epoch(config: dict[str, Any], n_epochs: int) -> dict[str, Any]:
    """The median of `n_epochs` awaited epochs, after one to warm up."""
    plan = _plan(config)
    problem, n_steps = plan.problem, len(plan.batches)
    with problem.activated():
        check_step(problem)
        before = time.perf_counter()
        loop = EpochLoop(plan, None)
        compile_s = time.perf_counter() - before
        memory.reset_host_peak()
        start = first.fresh(plan, None)
        state = loop.park(plan.training_state(start.params, start.walkers, 0))
        outputs: list[Any] = []
        clock = []
        for _ in range(1 + n_epochs):
            state = jax.block_until_ready(loop.run(state, n_steps, outputs.extend))
            clock.append(time.perf_counter())
        check_mostly_finite([Metrics(*output[:, 0]) for output in outputs])
        return {
            "shapes": len(plan.shapes),
            "steps": n_steps,
            "padding": plan.padding,
            "epoch_ms": 1e3 * statistics.median(np.diff(clock).tolist()),
            "peak_bytes": memory.peak_bytes(),
            "compile_s": compile_s,
            "precision": problem.mode,
            "device": parallel.device_name(),
        }


def count_largest_exchange(config: dict[str, Any]) -> dict[str, Any]:
    """What the step of the most expensive batch exchanges."""
    plan = _plan(config)
    with plan.problem.activated():
        check_step(plan.problem)
        loop = compile_training(plan.batch_problem(plan.batches[-1]))
        return dataclasses.asdict(exchange(loop.programs))


def _plan(config: dict[str, Any]) -> Packed:
    settings = resolve(config)
    molecules = tuple(with_ground_spins(readings_to_train(settings)))
    if not molecules[1:]:
        raise InputError("This config has one molecule, so there is nothing to pack. Add more.")
    return Packed(Problem(with_spin_penalty(settings, molecules), molecules[0]), molecules)
