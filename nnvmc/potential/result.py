"""How well a fit predicts the frames that it never saw."""

import dataclasses
from pathlib import Path
from typing import Self

import numpy as np

from nnvmc.potential.fitting import Fitting
from nnvmc.potential.schnet import Weights
from nnvmc.report.figures import new_figure, open_panels, save_figure
from nnvmc.report.result import StoredResult, package_versions
from nnvmc.report.units import format_millihartree
from nnvmc.runtime import parallel

_MOST_DOTS = 5000


@dataclasses.dataclass(frozen=True)
class FitResult(StoredResult):
    """Root mean squares over the held-out frames: in Ha for each frame, and in Ha/bohr."""

    energy_rmse: float
    energy_noise: float  # of the labels, by their error bars
    energy_rmse_beyond_noise: float
    force_rmse: float
    force_noise: float
    force_rmse_beyond_noise: float
    training_energy_rmse: float
    training_force_rmse: float
    elements: list[str]
    frames: int
    held_out: list[int]  # counted from 0
    warnings: list[str]
    device: str
    versions: dict[str, str]

    @classmethod
    def of(cls, fitting: Fitting, weights: Weights) -> Self:
        held = fitting.is_held_out
        frames, figures = fitting.labels.frames.take(held), dict[str, float]()
        variances = frames.energy_variances, frames.force_variances[frames.species >= 0]
        residuals = fitting.residuals(weights, held), fitting.residuals(weights, ~held)
        for name, variance, *own in zip(("energy", "force"), variances, *residuals, strict=True):
            unseen, seen, noise = np.mean(own[0] ** 2), np.mean(own[1] ** 2), np.mean(variance)
            figures |= {f"{name}_rmse": unseen, f"training_{name}_rmse": seen}
            figures |= {f"{name}_noise": noise, f"{name}_rmse_beyond_noise": max(unseen - noise, 0)}
        return cls(
            **{name: float(square**0.5) for name, square in figures.items()},
            elements=list(fitting.labels.elements),
            frames=len(held),
            held_out=np.flatnonzero(held).tolist(),
            warnings=[],
            device=parallel.device_name(),
            versions=package_versions(),
        )

    def __str__(self) -> str:
        def line(name: str, unit: str) -> str:
            keys = f"{name}_rmse", f"{name}_rmse_beyond_noise", f"training_{name}_rmse"
            unseen, beyond, seen = (format_millihartree(getattr(self, x)) + unit for x in keys)
            noise = f" ({beyond} beyond the labels' noise)" * bool(getattr(self, f"{name}_noise"))
            return f"{name} error {unseen}{noise}; in training {seen}"

        title = f"Of {self.frames:,} frames with {', '.join(self.elements)}, "
        lines = [f"{title}on the {len(self.held_out):,} held out:"]
        lines += [line("energy", ""), line("force", "/bohr")]
        return "\n  ".join([*lines, *(f"warning: {x}" for x in self.warnings)])


def save_parity_plot(path: Path, fitting: Fitting, weights: Weights) -> None:
    figure = new_figure(9, 6.5)
    panels = open_panels(figure, (2, 2), sharex=False)
    held = fitting.is_held_out
    for which, name, colour in (~held, "training", "0.7"), (held, "held out", "C0"):
        frames = fitting.shifted.take(which)
        real = frames.species >= 0
        labels = frames.energies, frames.forces[real]
        variances = frames.energy_variances, frames.force_variances[real].repeat(3, 1)
        columns = zip(panels.T, labels, variances, fitting.residuals(weights, which), strict=True)
        for (above, below), *arrays in columns:
            x, variance, gap = (a.ravel()[:: a.size // _MOST_DOTS + 1] for a in arrays)
            above.plot(1e3 * x, 1e3 * (x + gap), ".", color=colour, label=name)
            below.errorbar(1e3 * x, 1e3 * gap, 1e3 * variance**0.5, fmt=".", color=colour, lw=0.5)
    names = "energy less its constants, mHa", "force, mHa/bohr"
    for (above, below), name in zip(panels.T, names, strict=True):
        above.axline((0, 0), slope=1, color="black", lw=0.5)
        above.set(title=name, ylabel="potential")
        below.axhline(0, color="black", lw=0.5)
        below.set(xlabel="label", ylabel="potential - label")
    panels[0, 0].legend()
    save_figure(path, figure)
