"""Which combinations keep the physics, and which of them to use."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnvmc.sweep.grid import Combination

# Of the local energies' size. Float32 errs by about a tenth of this, and TF32 by ten times it.
_TOLERANCE = 1e-5
_STANDARD_ERRORS = 4
_SPEED_ONLY = ("memory.", "checkpoint.")


def judge(energies: Sequence[float], noise: Sequence[float], exact: Sequence[float]) -> dict:
    """Compare the fixed walkers' local energies, in Ha, with float64's.

    `noise` is each one's standard error under a stochastic Laplacian. A quarter of the walkers
    may disagree, because rounding alone spoils one that lies near a node.
    """
    errors = np.abs(np.subtract(energies, exact))
    allowed = _TOLERANCE * max(1, float(np.median(np.abs(exact))))
    outliers = np.mean(errors > allowed + _STANDARD_ERRORS * np.asarray(noise))
    figures = {
        "energy": float(np.mean(energies)),
        "energy_float64": float(np.mean(exact)),
        "energy_error": float(np.median(errors)),
    }
    if np.isfinite(errors).all() and outliers <= 0.25:
        return figures | {"status": "ok"}
    message = f"Local energies differ from float64's by {1e3 * np.median(errors):.3g} mHa."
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
