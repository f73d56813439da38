"""Measuring a wave function: unclipped local energies, and an error bar that can be trusted."""

import collections
import contextlib
import dataclasses
import logging
import math
import os
from typing import Any

import jax
import numpy as np

from nnvmc import parallel
from nnvmc.build import Problem
from nnvmc.errors import RunError
from nnvmc.loop import Stepper
from nnvmc.reblocking import reblock
from nnvmc.report.progress import Progress
from nnvmc.report.result import Result, format_energy, package_versions
from nnvmc.storage.archive import write_archive
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.builtin import display_name, recognise
from nnvmc.types import State

_log = logging.getLogger(__name__)

_KEPT_SAMPLES = 100_000  # for a histogram
_FEWEST_INDEPENDENT_WALKERS = 16
# A float32 determinant is exactly singular about once in ten million; more is a defect.
_TOLERATED_NON_FINITE = 1e-4


@dataclasses.dataclass(frozen=True)
class Estimate:
    energy: float = math.nan
    error: float = math.nan
    variance: float = math.nan
    samples: int = 0


class Tally:
    """Running float64 sums of local energies, by step and by walker."""

    def __init__(self, n_walkers: int) -> None:
        self.step_means: list[float] = []
        self.recent: collections.deque = collections.deque(maxlen=-(-_KEPT_SAMPLES // n_walkers))
        self.dropped = 0
        self._sums, self._counts = np.zeros(n_walkers), np.zeros(n_walkers, int)
        self._squares = 0.0

    def add(self, energies: np.ndarray) -> None:
        """Count one step's local energies (walkers,), leaving out any that is not finite."""
        finite = np.isfinite(energies)
        if not finite.any():
            raise RunError(
                "No walker has a finite local energy. Check the ansatz, or set precision=float64."
            )
        values = np.where(finite, energies, 0).astype(np.float64)
        self.step_means.append(values.sum() / finite.sum())
        self.recent.append(energies)
        self.dropped += int((~finite).sum())
        self._sums += values
        self._counts += finite
        self._squares += float(values @ values)

    def estimate(self) -> Estimate:
        """The mean, with the larger of two errors.

        Reblocking cannot see a correlation as long as the series. The scatter between walkers
        can, because their chains are independent.
        """
        samples = int(self._counts.sum())
        energy = float(self._sums.sum() / samples)
        error = reblock(self.step_means).error
        if (n := len(self._sums)) >= _FEWEST_INDEPENDENT_WALKERS:
            scatter = np.sum((self._sums - energy * self._counts) ** 2) * n / (n - 1)
            error = float(np.fmax(error, np.sqrt(scatter) / samples))
        return Estimate(energy, error, max(self._squares / samples - energy**2, 0.0), samples)


def burn_in(problem: Problem, state: State, n_steps: int) -> State:
    """Equilibrate the walkers and tune the step size. The step counter restarts at zero."""
    if n_steps:
        opt_state, state = state.opt_state, restart_count(state)._replace(opt_state=None)
        stepper = Stepper(problem.vmc.burn_in_step, state, problem.system)
        seen: list[float] = []
        progress = Progress("burn-in", 0, n_steps, lambda: f"acceptance {seen[-1]:.2f}")

        def consume(acceptances: list[Any]) -> None:
            seen.extend(acceptances)
            progress.update(len(seen))

        with contextlib.closing(progress):
            state = stepper.run(state, n_steps, consume)._replace(opt_state=opt_state)
    return restart_count(state)


def restart_count(state: State) -> State:
    return state._replace(step=jax.device_put(np.zeros((), np.int32), parallel.replicated()))


def measure(problem: Problem, state: State, n_steps: int, workdir: Workdir) -> Estimate:
    """Sample `n_steps` from equilibrated walkers, and keep the series in the work directory."""
    state = restart_count(state)._replace(opt_state=None)
    stepper = Stepper(problem.exact_vmc.evaluate_step, state, problem.system)
    tally = Tally(len(state.walkers.r))

    def describe() -> str:
        estimate = tally.estimate()
        return format_energy(estimate.energy, estimate.error)

    def consume(outputs: list[np.ndarray]) -> None:
        for energies in outputs:
            tally.add(energies)
        progress.update(len(tally.step_means))

    with contextlib.closing(Progress("evaluate", 0, n_steps, describe)) as progress:
        stepper.run(state, n_steps, consume)

    estimate = tally.estimate()
    series = {"step_energies": np.array(tally.step_means), "local_energies": np.array(tally.recent)}
    write_archive(workdir.evaluation, {}, series)
    if reblock(tally.step_means).plateau is None:
        _log.warning(
            "The evaluation is too short for reblocking to confirm its error bar. Raise "
            "evaluate.steps."
        )
    if tally.dropped > _TOLERATED_NON_FINITE * estimate.samples:
        _log.warning(
            "%d local energies were not finite and are left out, which may bias the mean. Try "
            "precision=float64.",
            tally.dropped,
        )
    return estimate


def make_result(problem: Problem, estimate: Estimate, steps: int, warnings: list[str]) -> Result:
    known = recognise(problem.molecule)
    reference = known.reference if known else None
    # The tabulated energies are good to a microhartree, and so at best is float32.
    margin = 3 * estimate.error + 1e-6 * max(1, abs(estimate.energy))
    if reference and reference.kind == "exact" and estimate.energy < reference.energy - margin:
        _log.warning(
            "The energy lies more than three error bars below the exact one, which no valid wave "
            "function can. Evaluate for longer, with a longer sampler.burn_in."
        )
    return Result(
        **dataclasses.asdict(estimate),
        **problem.molecule.summary(),
        name=display_name(problem.molecule),
        reference=dataclasses.asdict(reference) if reference else None,
        steps=steps,
        warnings=list(warnings),
        precision=problem.dtype.name,
        device=parallel.device_name(),
        xla_flags=os.environ.get("XLA_FLAGS", ""),
        versions=package_versions(),
    )
