"""`energy.png`."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from nnvmc.report.result import Result, format_energy
from nnvmc.storage.files import atomic_write

_CHEMICAL_ACCURACY = 1.6e-3  # Ha


def save_energy_plot(path: Path, history: dict[str, np.ndarray], result: Result) -> None:
    """Energy and variance against the step, with the final estimate and the reference."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    energy_axes, variance_axes = figure.subplots(1, 2, width_ratios=(3, 2))
    finite = np.isfinite(history["energy"]) & np.isfinite(history["variance"])
    steps, energy, variance = (history[name][finite] for name in ("step", "energy", "variance"))

    _draw_energy(energy_axes, steps, energy, result)
    variance_axes.plot(steps, variance, color="C0", alpha=0.25, linewidth=0.5)
    variance_axes.plot(*_windows(steps, variance, np.median), color="C0")
    variance_axes.set(xlabel="training step", ylabel="variance of the local energy (Ha²)")
    if np.any(variance > 0):
        variance_axes.set_yscale("log")
    figure.suptitle(str(result).splitlines()[0])
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=120)


def _draw_energy(axes: Any, steps: np.ndarray, energy: np.ndarray, result: Result) -> None:
    landmarks = []  # the view is fitted to these, or the first steps would flatten the rest
    if len(steps):
        centres, means = _windows(steps, energy, np.mean)
        axes.plot(steps, energy, color="C0", alpha=0.25, linewidth=0.5, label="each step")
        axes.plot(centres, means, color="C0", label="running mean")
        landmarks += [
            *means[len(means) // 10 :],
            *np.quantile(energy[len(energy) // 2 :], [0.1, 0.9]),
        ]
    if result.reference:
        target = result.reference["energy"]
        axes.axhline(target, color="black", linewidth=1, label=result.reference["kind"])
        band = target, target + _CHEMICAL_ACCURACY
        axes.axhspan(*band, color="C2", alpha=0.25, linewidth=0, label="within 1.6 mHa")
        landmarks += band
    if math.isfinite(result.energy):
        label = f"final, {format_energy(result.energy, result.error)}"
        error = result.error if math.isfinite(result.error) else 0.0
        axes.errorbar(
            result.steps, result.energy, error, fmt="o", color="C3", capsize=4, label=label
        )
        landmarks += [result.energy - error, result.energy + error]
    if landmarks:
        span = max(np.ptp(landmarks), 1e-5)
        axes.set_ylim(min(landmarks) - 0.2 * span, max(landmarks) + 0.6 * span)
        axes.legend(loc="upper right", fontsize="small", framealpha=1)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set(xlabel="training step", ylabel="energy (Ha)")


def _windows(steps: np.ndarray, values: np.ndarray, average: Any) -> tuple[list, list]:
    """The centres and averages of up to 30 consecutive windows."""
    parts = np.array_split(np.arange(len(steps)), min(30, len(steps))) if len(steps) else []
    return [steps[part].mean() for part in parts], [average(values[part]) for part in parts]
