"""`dmc.json` and `dmc.png`."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnvmc.diffusion.step import Figures
from nnvmc.report.figures import legend_beside, new_figure, open_panels, save_figure
from nnvmc.report.result import Shared, format_energy
from nnvmc.report.table import Table

_WINDOWS = 40


@dataclasses.dataclass(frozen=True)
class DmcResult(Shared):
    """Energies are in hartree. A figure that was not measured is NaN here and null in JSON."""

    energy: float  # at zero time step
    error: float
    runs: list[dict[str, Any]]  # the fields of `estimate.Run`, smallest time step first
    converged: bool
    warnings: list[str]
    slope: float  # Ha^2, in the time step
    chi_squared: float
    vmc_energy: float
    vmc_error: float
    gain: float  # vmc_energy - energy
    gain_error: float
    name: str
    state: int
    reference: dict[str, Any] | None
    walkers: int
    training_steps: int
    precision: str
    device: str
    versions: dict[str, str]

    @property
    def headline(self) -> str:
        verdict = "converged" if self.converged else "NOT CONVERGED"
        name = self.name + f", state {self.state}" * bool(self.state)
        return f"{name}: fixed-node DMC E = {format_energy(self.energy, self.error)}, {verdict}"

    def __str__(self) -> str:
        rows = [
            [
                f"{x['time_step']:g}",
                format_energy(x["energy"], x["error"]),
                f"{x['acceptance']:.4f}",
                f"{x['steps']:,}",
            ]
            for x in self.runs
        ]
        lines = Table(("time step", "energy", "acceptance", "steps"), rows).as_text().splitlines()
        lines += self.shares_as_text()
        if math.isfinite(self.gain):
            gain = format_energy(1e3 * self.gain, 1e3 * self.gain_error, "mHa")
            lines += [
                f"gain over VMC {gain}, from {format_energy(self.vmc_energy, self.vmc_error)}"
            ]
        if self.reference:
            gap = 1e3 * (self.energy - self.reference["energy"])
            lines += [f"{gap:+.2f} mHa from the reference, {self.reference['energy']:.6f} Ha"]
        lines += [f"warning: {text}" for text in self.warnings]
        return "\n  ".join([self.headline, *lines])


def save_plot(path: Path, result: DmcResult, series: Sequence[np.ndarray]) -> None:
    """Each population's energy in imaginary time, and the fit in the time step."""
    figure = new_figure(12, 4.2)
    course, line = open_panels(figure, (1, 2))[0]
    for k, (run, rows) in enumerate(zip(result.runs, series, strict=True)):
        x, tau = Figures(*rows.astype(float).T), run["time_step"]
        parts = np.array_split(np.arange(len(rows)), min(_WINDOWS, len(rows)))
        means = [np.mean(x.energy[part] + x.reference[part]) for part in parts]
        times = [tau * part.mean() for part in parts]
        course.plot(times, means, color=f"C{k}", linewidth=1, label=f"time step {tau:g}")
        line.errorbar(tau, run["energy"], run["error"], fmt="o", color=f"C{k}", capsize=3)
    course.axvspan(0, tau * run["equilibration_steps"], color="0.9", label="equilibration")
    course.set(xlabel="imaginary time (1/Ha)", ylabel="energy (Ha)", xlim=(0, None))
    if math.isfinite(result.slope):
        ends = np.array([0, 1.05 * tau])
        line.plot(ends, result.energy + result.slope * ends, color="grey", linewidth=1)
        line.errorbar(
            0, result.energy, result.error, fmt="s", color="black", capsize=3, label="extrapolated"
        )
    line.set(xlabel="time step (1/Ha)", xlim=(-0.05 * tau, 1.1 * tau))
    for axes in course, line:
        if math.isfinite(result.vmc_energy):
            axes.axhline(result.vmc_energy, color="C3", linestyle="--", linewidth=1, label="VMC")
        if result.reference:
            exact = result.reference
            axes.axhline(exact["energy"], color="black", linewidth=0.8, label=exact["kind"])
        axes.ticklabel_format(axis="y", useOffset=False)
    legend_beside(figure)
    figure.suptitle(result.headline)
    save_figure(path, figure)
