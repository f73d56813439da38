"""Which combinations keep the physics, and which of them to use."""

from collections.abc import Sequence

import numpy as np

from nnvmc.layers.precision import dtype_of
from nnvmc.sweep.grid import Combination
from nnvmc.sweep.record import Figures
from nnvmc.tensornet.task import most_steps

# True float32 errs alike on any device, within a factor of two, and TF32 a thousand times more.
_TIMES_PLAIN_ROUNDING = 10
_FEWEST_EPSILONS = 30
_STANDARD_ERRORS = 4
_COARSE_EPSILONS = {"mixed": 2**-10, "tf32": 2**-10, "bf16x3": 2**-15, "tf32x3": 2**-21}
_SOLVER_ERROR = 1e-7  # relative; float32 would exceed it
_SPEED_ONLY = ("memory.", "checkpoint.", "kernels", "contract.memory_gb")


def judge(
    energies: np.ndarray,
    noise: np.ndarray,
    float32: np.ndarray,
    float64: np.ndarray,
    precision: str,
) -> Figures:
    """Compare the fixed walkers' local energies, in Ha, with the reference's in `float64`.

    How much rounding to expect depends on the network and the molecule, so the reference's own
    `float32` energies set the scale. `noise` is each energy's standard error under a stochastic
    Laplacian. All figures are medians, because rounding alone spoils a walker near a node.
    """
    errors, epsilon = np.abs(energies - float64), np.finfo(dtype_of(precision)).eps
    rounding = np.median(np.abs(float32 - float64)) / np.finfo(np.float32).eps
    floor = _FEWEST_EPSILONS * max(1, np.median(np.abs(float64)))
    allowed = epsilon * (_TIMES_PLAIN_ROUNDING * rounding + floor)
    allowed += _COARSE_EPSILONS.get(precision, 0) * rounding
    figures: Figures = {
        "energy": float(np.median(energies)),
        "energy_float64": float(np.median(float64)),
        "energy_error": float(np.median(errors)),
    }
    unexplained = np.median(errors - _STANDARD_ERRORS * noise)
    if np.isfinite(errors).all() and unexplained <= allowed:
        return figures | {"status": "ok"}
    message = (
        f"Local energies differ from float64's by {1e3 * np.median(errors):.2g} mHa, and rounding "
        f"explains at most {1e3 * allowed:.2g}."
    )
    return figures | {"status": "wrong_energy", "message": message}


def judge_solver(energy: float, float64: float, lost_weight: float) -> Figures:
    """Compare a contraction with NumPy's, whose copy of a circuit's state may have been cut."""
    error = abs(energy - float64)
    figures: Figures = {"energy": energy, "energy_float64": float64, "energy_error": error}
    if error <= _SOLVER_ERROR * max(1, abs(float64)):
        return figures | {"status": "ok"}
    if lost_weight > _SOLVER_ERROR**2:
        return figures | {"status": "unchecked", "message": "The circuit is too deep to check."}
    message = f"The energy differs from NumPy's by {1e3 * error:.2g} mHa."
    return figures | {"status": "wrong_energy", "message": message}


def recommend(grid: Sequence[Combination], rows: Sequence[Figures]) -> int | None:
    """The sound combination that would finish its training first, compiling included."""
    sound = [i for i, row in enumerate(rows) if row["status"] == "ok"]
    return min(sound, key=lambda i: _run_seconds(grid[i], rows[i]), default=None)


def explain(combination: Combination, row: Figures) -> str:
    kind = "solver" if combination.problem.settings.contract.state else "training"
    text = (
        f"Recommended: {combination.label}. It is the quickest way through "
        f"{_steps(combination):,} {kind} steps, in {_run_seconds(combination, row):,.0f} s with "
        "compiling."
    )
    if keys := [key for key in combination.values if not key.startswith(_SPEED_ONLY)]:
        text += f" That judges time alone: {' and '.join(keys)} can also change the accuracy."
    return text


def _run_seconds(combination: Combination, row: Figures) -> float:
    return row["compile_s"] + _steps(combination) * row["step_ms"] / 1e3


def _steps(combination: Combination) -> int:
    settings = combination.problem.settings
    return most_steps(settings.contract) if settings.contract.state else settings.train.steps
