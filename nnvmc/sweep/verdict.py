"""Which combinations keep the physics, and which of them to use."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnvmc.precision import dtype_of
from nnvmc.sweep.grid import Combination

# True float32 errs alike on any device, within a factor of two, and TF32 a thousand times more.
_TIMES_PLAIN_ROUNDING = 10
_FEWEST_EPSILONS = 30
_STANDARD_ERRORS = 4
_COARSE_EPSILONS = {"mixed": 2**-10, "tf32": 2**-10, "bf16x3": 2**-15, "tf32x3": 2**-21}
_SPEED_ONLY = ("memory.", "checkpoint.", "kernels")


def judge(energies: Any, noise: Any, float32: Any, float64: Any, precision: str) -> dict[str, Any]:
    """Compare the fixed walkers' local energies, in Ha, with the reference's in `float64`.

    How much rounding to expect depends on the network and the molecule, so the reference's own
    `float32` energies set the scale. `noise` is each energy's standard error under a stochastic
    Laplacian. All figures are medians, because rounding alone spoils a walker near a node.
    """
    errors, epsilon = np.abs(np.subtract(energies, float64)), np.finfo(dtype_of(precision)).eps
    rounding = np.median(np.abs(np.subtract(float32, float64))) / np.finfo(np.float32).eps
    floor = _FEWEST_EPSILONS * max(1, np.median(np.abs(float64)))
    allowed = epsilon * (_TIMES_PLAIN_ROUNDING * rounding + floor)
    allowed += _COARSE_EPSILONS.get(precision, 0) * rounding
    figures = {
        "energy": float(np.median(energies)),
        "energy_float64": float(np.median(float64)),
        "energy_error": float(np.median(errors)),
    }
    unexplained = np.median(errors - _STANDARD_ERRORS * np.asarray(noise))
    if np.isfinite(errors).all() and unexplained <= allowed:
        return figures | {"status": "ok"}
    message = (
        f"Local energies differ from float64's by {1e3 * np.median(errors):.2g} mHa, and rounding "
        f"explains at most {1e3 * allowed:.2g}."
    )
    return figures | {"status": "wrong_energy", "message": message}


def recommend(grid: Sequence[Combination], rows: Sequence[dict[str, Any]]) -> int | None:
    """The sound combination that would finish its training first, compiling included."""
    sound = [i for i, row in enumerate(rows) if row["status"] == "ok"]
    return min(sound, key=lambda i: _run_seconds(grid[i], rows[i]), default=None)


def explain(combination: Combination, row: dict[str, Any]) -> str:
    text = (
        f"Recommended: {combination.label}. It is the quickest way through "
        f"{combination.problem.settings.train.steps:,} training steps, in "
        f"{_run_seconds(combination, row):,.0f} s with compiling."
    )
    if keys := [key for key in combination.values if not key.startswith(_SPEED_ONLY)]:
        text += f" That judges time alone: {' and '.join(keys)} can also change the accuracy."
    return text


def _run_seconds(combination: Combination, row: dict[str, Any]) -> float:
    return row["compile_s"] + combination.problem.settings.train.steps * row["step_ms"] / 1e3
