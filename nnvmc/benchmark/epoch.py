"""Measures an epoch of a joint run, in a process of its own."""

import statistics
import time

import jax
import numpy as np

from nnvmc.config.schema import Config, resolve
from nnvmc.engine import memory
from nnvmc.engine.checks import check_step
from nnvmc.engine.packed import EpochLoop, Packed
from nnvmc.engine.problem import Problem, readings_to_train
from nnvmc.engine.spin_choice import with_ground_spins, with_spin_penalty
from nnvmc.errors import InputError
from nnvmc.harness.rig import check_mostly_finite
from nnvmc.run.start import first
from nnvmc.runtime import parallel
from nnvmc.vmc.step import Metrics


def time_epoch(config: Config, n_epochs: int) -> dict[str, object]:
    """The median of `n_epochs` awaited epochs, after one to warm up."""
    plan = packed(config)
    problem, n_steps = plan.problem, len(plan.batches)
    with problem.activated():
        check_step(problem)
        before = time.perf_counter()
        loop = EpochLoop(plan, None)
        compile_s = time.perf_counter() - before
        memory.reset_host_peak()
        start = first.fresh(plan, ())
        state = loop.park(plan.training_state(start.params, start.walkers, 0))
        outputs: list[np.ndarray] = []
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


def packed(config: Config) -> Packed:
    settings = resolve(config)
    molecules = tuple(with_ground_spins(readings_to_train(settings)))
    if not molecules[1:]:
        raise InputError("This config has one molecule, so there is nothing to pack. Add more.")
    return Packed(Problem(with_spin_penalty(settings, molecules), molecules[0]), molecules)
