"""An optimisation's outcome: lengths, angles and frequencies with their errors, and the verdict."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from nnvmc.config.schema import OptimizeSettings
from nnvmc.errors import warn
from nnvmc.estimates.diagnostics import spoils_the_energy
from nnvmc.report.result import StoredResult, format_energy, package_versions
from nnvmc.report.table import Table
from nnvmc.report.units import format_millihartree
from nnvmc.structure.search import FEWEST_TO_AVERAGE, SOFTEST, Minimum
from nnvmc.structure.surface import Point
from nnvmc.structure.vibrations import Vibrations, redrawn
from nnvmc.systems.bond_lengths import bonds
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.units import ANGSTROM_PER_BOHR, WAVENUMBERS_PER_HARTREE

_ERRORS_OF_A_SADDLE = 2


@dataclasses.dataclass(frozen=True)
class Structure(StoredResult):
    """In atomic units, but for angles in degrees and frequencies in 1/cm."""

    name: str
    formula: str
    symbols: list[str]
    coordinates: list[list[float]]
    coordinates_error: list[list[float]]
    bonds: list[dict[str, Any]]  # `atoms`, counted from 1, `value` and `error`
    angles: list[dict[str, Any]]
    energy: float
    error: float
    remaining: float  # of the first training
    force_error: float
    geometries: int
    converged: bool
    saddle_point: bool
    warnings: list[str]
    device: str
    versions: dict[str, str]
    advice: str | None = None  # why it is not converged, and what to do
    frequencies: list[float] | None = None  # ascending; negative for imaginary
    frequencies_error: list[float] | None = None
    modes: list[list[list[float]]] | None = None
    zero_point_energy: float | None = None

    @classmethod
    def of(
        cls,
        molecule: Molecule,
        points: Sequence[Point],
        minimum: Minimum,
        vibrations: Vibrations | None,
        settings: OptimizeSettings,
    ) -> Self:
        """`molecule` is at the `minimum`. The warnings are left to the caller."""
        weights = minimum.weights if len(minimum.weights) else np.ones(1)
        results = [x.result for x in points[-len(weights) :]]
        is_saddle = minimum.curvature < -SOFTEST
        more: dict[str, Any] = {}
        if vibrations:
            frequencies, errors = vibrations.frequencies, vibrations.errors
            is_saddle = bool(frequencies[0] < -_ERRORS_OF_A_SADDLE * errors[0])
            more = {"frequencies": frequencies.tolist(), "frequencies_error": errors.tolist()}
            zero_point = frequencies.clip(0).sum() / 2 / WAVENUMBERS_PER_HARTREE
            more |= {"modes": vibrations.modes.tolist(), "zero_point_energy": float(zero_point)}
        if abs(minimum.curvature) < SOFTEST:
            warn(
                "The surface is nearly flat along one mode, as for a torsion or unbound fragments. "
                "Along that mode, the geometry is less certain than its error bars say."
            )
        advice = next(_objections(len(points), minimum, vibrations, is_saddle, settings), None)
        if not advice and any(map(spoils_the_energy, results[-1].warnings)):
            advice = "A warning casts doubt on the last wave function."
        lengths, angles = _internal_coordinates(molecule, minimum)
        return cls(
            *(points[0].result.name, molecule.formula, list(molecule.symbols)),
            coordinates=minimum.coords.tolist(),
            coordinates_error=np.sqrt(np.abs(np.diag(minimum.covariance))).reshape(-1, 3).tolist(),
            bonds=lengths,
            angles=angles,
            energy=float(weights @ [x.energy for x in results]),
            error=float(np.linalg.norm(weights * [x.error for x in results])),
            remaining=points[0].result.remaining,
            force_error=minimum.force_error,
            geometries=len(points),
            converged=not advice,
            saddle_point=is_saddle and bool(len(minimum.weights)),
            advice=advice,
            warnings=[],
            device=results[-1].device,
            versions=package_versions(),
            **more,
        )

    def __str__(self) -> str:
        def name(x: dict[str, Any]) -> str:
            return "-".join(f"{self.symbols[i - 1]}{i}" for i in x["atoms"])

        def figure(x: dict[str, Any], unit: str, scale: float = 1) -> str:
            return format_energy(scale * x["value"], scale * x["error"], unit)

        rows = [[name(x), figure(x, "Å", ANGSTROM_PER_BOHR), figure(x, "bohr")] for x in self.bonds]
        rows += [[name(x), figure(x, "degrees"), ""] for x in self.angles]
        for i, pair in enumerate(
            zip(self.frequencies or (), self.frequencies_error or (), strict=True)
        ):
            unit = "cm⁻¹" + ", imaginary" * (pair[0] < 0)
            rows += [[f"mode {i + 1}", f"{abs(pair[0]):.0f} ± {pair[1]:.0f} {unit}", ""]]
        verdict = "a minimum" if self.converged else "NOT CONVERGED"
        verdict = "A SADDLE POINT" if self.saddle_point else verdict
        energy = f"E = {format_energy(self.energy, self.error)}"
        if np.isfinite(self.remaining):
            energy += f", up to about {format_millihartree(self.remaining)} too high"
        if self.zero_point_energy is not None:
            energy += f"; zero-point energy {self.zero_point_energy:.5f} Ha"
        lines = [*filter(None, [self.advice]), *Table(rows[0], rows[1:], 3).as_text().splitlines()]
        lines += [energy, *(f"warning: {x}" for x in self.warnings)]
        return "\n  ".join([f"{self.name}: {verdict}, after {self.geometries} geometries", *lines])


def is_located(minimum: Minimum, settings: OptimizeSettings) -> bool:
    return len(minimum.weights) >= FEWEST_TO_AVERAGE and minimum.force_error <= settings.force_error


def is_resolved(vibrations: Vibrations, settings: OptimizeSettings) -> bool:
    return bool(vibrations.force_errors.max() <= settings.frequency_error)


def _objections(
    n_geometries: int,
    minimum: Minimum,
    vibrations: Vibrations | None,
    is_saddle: bool,
    settings: OptimizeSettings,
) -> Iterator[str]:
    limit = "optimize.geometries" if n_geometries >= settings.geometries else "the minutes"
    fix = f"Raise {limit}, and the same command goes on from here."
    if not len(minimum.weights):
        yield f"The geometry is still moving, so its error bars say nothing yet. {fix}"
    if is_saddle and vibrations:
        yield "A frequency is imaginary. Move the atoms along its mode, and optimise again."
    if is_saddle:
        yield "Hartree-Fock's energy curves downwards here. Add --frequencies to make sure."
    if len(minimum.weights) < FEWEST_TO_AVERAGE:
        yield f"Only {len(minimum.weights)} geometries are averaged, of {FEWEST_TO_AVERAGE}. {fix}"
    if not is_located(minimum, settings):
        yield (
            f"The mean force has an error of {format_millihartree(minimum.force_error)}/bohr, and "
            f"the goal is {format_millihartree(settings.force_error)}/bohr. {fix}"
        )
    if settings.frequencies and not (vibrations and is_resolved(vibrations, settings)):
        yield (
            f"The frequencies are not yet within {settings.frequency_error:g} cm⁻¹. Raise "
            + ("the minutes." if settings.minutes else "optimize.frequency_error.")
        )


def _internal_coordinates(molecule: Molecule, minimum: Minimum) -> list[list[dict[str, Any]]]:
    """The bonds, with each atom's nearest neighbour among them, and the angles between them."""
    n = len(molecule.symbols)
    drawn = redrawn(np.random.default_rng(0), minimum.coords.ravel(), minimum.covariance)
    x = np.vstack([minimum.coords[None], drawn.reshape(-1, n, 3)])
    bonded = bonds(molecule)
    bonded[range(n), (molecule.separations + np.diag([np.inf] * n)).argmin(1)] = True
    bonded |= bonded.T

    def entry(values: np.ndarray, *atoms: int) -> dict[str, Any]:
        error = np.sqrt(np.mean((values[1:] - values[0]) ** 2))
        return {"atoms": [int(i) + 1 for i in atoms], "value": values[0], "error": error}

    def angle(i: int, j: int, k: int) -> dict[str, Any]:
        a, b = x[:, i] - x[:, j], x[:, k] - x[:, j]
        radians = np.arctan2(np.linalg.norm(np.cross(a, b), axis=1), np.sum(a * b, 1))
        return entry(np.degrees(radians), i, j, k)

    pairs = np.argwhere(np.triu(bonded))
    lengths = [entry(np.linalg.norm(x[:, i] - x[:, j], axis=1), i, j) for i, j in pairs]
    around = [itertools.combinations(np.flatnonzero(row).tolist(), 2) for row in bonded]
    return [lengths, [angle(i, j, k) for j in range(n) for i, k in around[j]]]
