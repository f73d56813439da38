"""Plots of the training: `energy.png`, and several runs side by side."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nnvmc.estimates.course import CHEMICAL_ACCURACY
from nnvmc.report.figures import keep_as_text, new_figure, save_figure
from nnvmc.report.result import Result, format_energy
from nnvmc.types import Arrays

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_History = Arrays | np.ndarray  # by column, or as a structured array

_MOST_IN_A_LEGEND = 40


def save_energy_plot(path: Path, history: Arrays, result: Result) -> None:
    """Energy and variance against the step, with the final estimate and the reference."""
    figure = new_figure(10, 4)
    energy_axes, variance_axes = figure.subplots(1, 2, width_ratios=(3, 2))
    steps, energy, variance = _finite(history)

    _draw_energy(energy_axes, steps, energy, result)
    variance_axes.plot(steps, variance, color="C0", alpha=0.25, linewidth=0.5)
    variance_axes.plot(*_windows(steps, variance, np.median), color="C0")
    _label_variance(variance_axes, [history])
    figure.suptitle(str(result).splitlines()[0])
    save_figure(path, figure)


def save_joint_plot(
    path: Path, histories: Sequence[Arrays], results: Sequence[Result], kind: str
) -> None:
    """Each member's way to its final energy, and its variance."""
    from matplotlib import colormaps

    figure = new_figure(11, 4.5)
    energy_axes, variance_axes = figure.subplots(1, 2)
    colours = colormaps["turbo"](np.linspace(0.05, 0.95, len(histories)))
    for i, (history, system) in enumerate(zip(histories, results, strict=True)):
        steps, energy, variance = _finite(history)
        excess = 1e3 * (energy - system.energy)
        style = {"color": colours[i], "linewidth": 1.2}
        energy_axes.plot(*_windows(steps, excess, np.mean), label=f"{i} {system.name}", **style)
        variance_axes.plot(*_windows(steps, variance, np.median), **style)
    energy_axes.axhline(0, color="black", linewidth=0.5)
    energy_axes.set_yscale("symlog", linthresh=10)
    energy_axes.set(xlabel="training step", ylabel="energy above the final one (mHa)")
    _label_variance(variance_axes, histories)
    if len(histories) <= _MOST_IN_A_LEGEND:
        columns = 1 + (len(histories) > _MOST_IN_A_LEGEND // 2)
        figure.legend(loc="outside right center", ncols=columns, fontsize="small", frameon=False)
    figure.suptitle(f"{len(histories)} {kind} after {results[0].steps:,} training steps")
    save_figure(path, figure)


def draw_histories(
    figure: "Figure",
    labels: Sequence[str],
    histories: Sequence[_History],
    results: Sequence[Result | None],
) -> None:
    """Running means, with each final energy as a point, and any reference as a line."""
    energy_axes, variance_axes = figure.subplots(1, 2, width_ratios=(3, 2))
    lines, landmarks = [], []
    for history, result in zip(histories, results, strict=True):
        steps, energy, variance = _finite(history)
        centres, means = _windows(steps, energy, np.mean)
        lines += energy_axes.plot(centres, means)
        colour = lines[-1].get_color()
        variance_axes.plot(*_windows(steps, variance, np.median), color=colour)
        landmarks += means[len(means) // 6 :]
        if result and math.isfinite(result.error):
            final = result.steps, result.energy, result.error
            energy_axes.errorbar(*final, fmt="o", color=colour, capsize=4)
            landmarks += [result.energy - result.error, result.energy + result.error]
    references = {x.reference["energy"]: x.reference["kind"] for x in results if x and x.reference}
    lines += [energy_axes.axhline(energy, color="black", linewidth=1) for energy in references]
    _fit_view(energy_axes, landmarks + list(references))
    keep_as_text(energy_axes.legend(lines, [*labels, *references.values()], fontsize="small"))
    _label_variance(variance_axes, histories)


def _fit_view(energy_axes: "Axes", landmarks: Sequence[float]) -> None:
    """To the `landmarks`, or the first steps would flatten the rest."""
    if landmarks:
        span = max(np.ptp(landmarks), 1e-5)
        energy_axes.set_ylim(min(landmarks) - 0.2 * span, max(landmarks) + 0.6 * span)
    energy_axes.ticklabel_format(axis="y", useOffset=False)
    energy_axes.set(xlabel="training step", ylabel="energy (Ha)")


def _label_variance(axes: "Axes", histories: Sequence[_History]) -> None:
    axes.set(xlabel="training step", ylabel="variance of the local energy (Ha²)")
    if any(np.any(history["variance"] > 0) for history in histories):
        axes.set_yscale("log")


def _finite(history: _History) -> list[np.ndarray]:
    finite = np.isfinite(history["energy"]) & np.isfinite(history["variance"])
    return [history[name][finite] for name in ("step", "energy", "variance")]


def _draw_energy(axes: "Axes", steps: np.ndarray, energy: np.ndarray, result: Result) -> None:
    landmarks = []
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
        band = target, target + CHEMICAL_ACCURACY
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
        axes.legend(loc="upper right", fontsize="small", framealpha=1)
    _fit_view(axes, landmarks)


def _windows(
    steps: np.ndarray, values: np.ndarray, average: Callable[[np.ndarray], float]
) -> tuple[list[float], list[float]]:
    """The centres and averages of up to 30 consecutive windows."""
    parts = np.array_split(np.arange(len(steps)), min(30, len(steps))) if len(steps) else []
    return [steps[part].mean() for part in parts], [average(values[part]) for part in parts]
