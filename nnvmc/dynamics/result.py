"""The figures, tables and plot of a run of dynamics."""

import dataclasses
from pathlib import Path
from typing import Any, Self

import numpy as np

from nnvmc.config.schema import MdSettings
from nnvmc.dynamics.integrator import FEMTOSECOND, KELVIN
from nnvmc.dynamics.record import Record, mean_and_error, slopes
from nnvmc.report.figures import new_figure, open_panels, save_figure
from nnvmc.report.result import StoredResult, format_energy, package_versions
from nnvmc.report.spreadsheet import write_csv
from nnvmc.runtime import parallel
from nnvmc.storage.workdir import Workdir

_SHOWN_REPLICAS = 8


@dataclasses.dataclass(frozen=True)
class Dynamics(StoredResult):
    """Means are over the second half of the run, and errors are from the replicas' scatter."""

    name: str
    ensemble: str
    steps: int
    replicas: int
    drift: float  # of the conserved energy, in Ha for each atom and picosecond
    drift_error: float
    temperature: float  # K
    temperature_error: float
    potential_energy: float  # Ha
    potential_energy_error: float
    steps_per_second: float  # of all replicas together, without compiling
    precision: str
    kernels: str
    stopped: str | None  # why it ended early
    warnings: list[str]
    device: str
    versions: dict[str, str]

    def __str__(self) -> str:
        drift = f"{self.drift:.1e}" + f" ± {self.drift_error:.1e}" * (self.replicas > 1)
        lines = [
            f"{self.name}: {self.steps:,} steps of {self.replicas} replicas in "
            f"{self.ensemble.upper()}, at {self.steps_per_second:,.0f} steps a second",
            f"temperature {format_energy(self.temperature, self.temperature_error, 'K')}",
            f"potential energy {format_energy(self.potential_energy, self.potential_energy_error)}",
            *[f"drift {drift} Ha for each atom and picosecond"] * bool(np.isfinite(self.drift)),
        ]
        return "\n  ".join([*lines, *(f"warning: {x}" for x in self.warnings)])


@dataclasses.dataclass(frozen=True)
class Series:
    """Means over blocks of steps, (blocks, replicas), in Ha."""

    settings: MdSettings
    n_atoms: int
    freedom: int  # the degrees that hold kinetic energy
    steps: np.ndarray  # the middle of each block
    potential: np.ndarray
    kinetic: np.ndarray
    conserved: np.ndarray
    spectrum: tuple[np.ndarray, np.ndarray]

    @classmethod
    def of(
        cls, record: Record, done: int, settings: MdSettings, constant: float, freedom: int
    ) -> Self:
        steps, means = record.series(done)
        potential, kinetic, conserved = means.swapaxes(0, 1)
        energies = potential + constant, kinetic, conserved + constant
        spectrum = record.spectrum(settings.time_step * FEMTOSECOND)
        return cls(settings, record.pending.shape[2], freedom, steps, *energies, spectrum)

    @property
    def picoseconds(self) -> np.ndarray:
        return self.steps * self.settings.time_step / 1000

    @property
    def temperatures(self) -> np.ndarray:
        return 2 * self.kinetic / self.freedom / KELVIN

    def result(self, name: str, done: int, rate: float, mode: str, kernels: str) -> Dynamics:
        late = slice(len(self.steps) // 2, None)
        drift = mean_and_error(slopes(self.picoseconds, self.conserved) / self.n_atoms)
        temperature = mean_and_error(self.temperatures[late].mean(0))
        potential = mean_and_error(self.potential[late].mean(0))
        figures: Any = *drift, *temperature, *potential, rate, mode, kernels
        rest: Any = None, [], parallel.device_name(), package_versions()
        return Dynamics(name, self.settings.ensemble, done, self.settings.replicas, *figures, *rest)

    def write(self, workdir: Workdir) -> None:
        columns = {"step": self.steps, "time_ps": self.picoseconds}
        columns |= {x: getattr(self, x).mean(1) for x in ("potential", "kinetic", "conserved")}
        _write_columns(workdir.dynamics, columns | {"temperature": self.temperatures.mean(1)})
        wavenumbers, density = self.spectrum
        _write_columns(workdir.spectrum, {"wavenumber": wavenumbers, "density": density})

        figure = new_figure(8, 8)
        (heat,), (energy,), (spectrum,) = open_panels(figure, (3, 1))
        changes = 1e6 * (self.conserved - self.conserved[0]) / self.n_atoms
        for axes, y in (heat, self.temperatures), (energy, changes):
            axes.plot(self.picoseconds, y[:, :_SHOWN_REPLICAS], color="0.8", lw=0.5)
            axes.plot(self.picoseconds, y.mean(1), label="mean of the replicas")
            axes.set_xlabel("time, ps")
        heat.legend()
        heat.set_ylabel("temperature, K")
        energy.set_ylabel("change of the conserved\nenergy, µHa for each atom")
        spectrum.plot(wavenumbers, density)
        spectrum.set(xlabel="wavenumber, cm⁻¹", ylabel="share of the kinetic\nenergy for each cm⁻¹")
        highest = wavenumbers[np.flatnonzero(density >= 1e-3 * density.max())[-1]]
        spectrum.set_xlim(0, 1.15 * highest or None)
        save_figure(workdir.dynamics_plot, figure)


def _write_columns(path: Path, columns: dict[str, np.ndarray]) -> None:
    rows = np.stack(list(columns.values()), 1).tolist()
    write_csv(path, [dict(zip(columns, row, strict=True)) for row in rows])
