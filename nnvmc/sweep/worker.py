"""A sweep's work on the device. Each function that takes a config has a process of its own."""

import os
import statistics
from pathlib import Path

import jax
import numpy as np
import optax

from nnvmc.config.schema import Config
from nnvmc.engine import memory
from nnvmc.engine.problem import Problem
from nnvmc.engine.states import fresh_state, fresh_walkers, new_state
from nnvmc.harness.rig import Rig
from nnvmc.runtime import parallel
from nnvmc.storage.archive import Archive, read_archive, write_archive
from nnvmc.sweep.record import Figures
from nnvmc.sweep.verdict import judge
from nnvmc.types import State, Walkers

_FIXED_WALKERS = 12
_KEY = np.zeros(2, np.uint32)


def write_reference(config: Config, path: str) -> None:
    """Store random parameters and walkers, with their exact local energies in two precisions."""
    config = config | {"laplacian": {}, "kernels": "plain", "sampler": {"walkers": _FIXED_WALKERS}}
    stored: dict[str, object] = {}
    for precision in ("float32", "float64"):
        problem = Problem.from_config(config | {"precision": precision})
        with problem.activated():
            if not stored:  # in float32, so that every precision is given the same numbers
                state = jax.device_get(fresh_state(problem))
                stored = {"params": state.params, "r": state.walkers.r}
            params, r = optax.tree.cast((stored["params"], stored["r"]), problem.dtype)
            stored[precision] = jax.jit(problem.vmc.local_energies)(_KEY, params, problem.system, r)
    write_archive(Path(path), {}, stored)


def measure(config: Config, n_steps: int, reference: str, check: bool) -> Figures:
    problem, stored = Problem.from_config(config), read_archive(Path(reference))
    with problem.activated():
        rig = Rig.compile(problem)
        figures = after_compiling(rig.compile_s, rig.footprint.estimate_bytes)
        rig.start(_state(problem, stored, fresh_walkers(problem, problem.settings.sampler.walkers)))
        figures |= after_running(rig.queued_ms(n_steps))
        return figures | _checked(rig, stored) if check else figures


def after_compiling(compile_s: float, estimate_bytes: int) -> Figures:
    """A row's figures so far. The host's peak then starts afresh."""
    figures: Figures = {
        "compile_s": compile_s,
        "compile_peak_bytes": memory.peak_bytes(),
        "compile_host_bytes": memory.host_peak_bytes(),
        "estimate_bytes": estimate_bytes,
    }
    memory.reset_host_peak()
    return figures


def after_running(times_ms: list[float]) -> Figures:
    return {
        "step_ms": statistics.median(times_ms),
        "peak_bytes": memory.peak_bytes(),
        "reserved_bytes": memory.reserved_bytes(),
        "device": parallel.device_name(),
        "xla_flags": os.environ.get("XLA_FLAGS", ""),
    }


def _state(problem: Problem, stored: Archive, walkers: Walkers) -> State:
    return new_state(_KEY, stored.restore("params", problem.param_shapes), walkers)


def _checked(rig: Rig, stored: Archive) -> Figures:
    """The verdict on the fixed walkers' local energies, from the very program that was timed.

    Another program could get other kernels. This one only reports a mean, so each walker in turn
    fills the batch, and a step size of zero holds it still.
    """
    problem, n_walkers = rig.problem, rig.problem.settings.sampler.walkers
    energies, noise = [], []
    for walker in stored.arrays["r"].astype(problem.dtype):
        r = np.repeat(walker[None], n_walkers, 0)
        rig.start(_state(problem, stored, Walkers.of(r.copy(), np.zeros((), problem.dtype))))
        metrics = rig.step()
        if not np.array_equal(rig.state.walkers.r, r):
            return {"status": "unchecked", "message": "The sampler ignores a step size of 0."}
        energies.append(metrics.energy)
        noise.append(0 if problem.vmc.laplacian.exact else (metrics.variance / n_walkers) ** 0.5)
    float32, float64 = (stored.arrays[name].astype(float) for name in ("float32", "float64"))
    return judge(np.array(energies), np.array(noise), float32, float64, problem.mode)
