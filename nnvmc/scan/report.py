"""A scan's energies as rows and as a table."""

import collections
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypedDict, cast

from nnvmc.report.result import JointResult, Result, format_energy
from nnvmc.report.table import Table
from nnvmc.scan import cells
from nnvmc.systems.units import PER_HARTREE

_LONGEST_LABEL = 32
_OF_A_STATE = (
    *("energy", "error", "excitation_ev", "excitation_ev_error"),
    *("oscillator_strength", "oscillator_strength_error"),
)


class Label(NamedTuple):
    """What a point's result does not say of it."""

    source: str
    charge: int
    length: float | None
    unit: str


class Row(TypedDict):
    """A line of `scan.csv`. Energies are in hartree, unless named otherwise.

    Each excited state k adds columns that end in _k, and a cell adds `cells.columns`.
    """

    point: int
    source: str
    formula: str
    charge: int
    spin: int
    length: float | None
    unit: str | None
    energy: float
    error: float
    variance: float
    relative: float | None  # None if no other point has its atoms
    relative_error: float | None
    relative_kcal_mol: float | None
    relative_error_kcal_mol: float | None
    warnings: str
    name: str
    spin_squared: float | None
    spin_squared_error: float | None
    converged: bool
    remaining: float


def rows_of(labels: Sequence[Label], whole: JointResult, reference: int | None) -> list[Row]:
    """Among points with the same atoms, relative to point `reference`, or else to the lowest.

    The points' errors are independent.
    """
    results, scale = whole.systems, PER_HARTREE["kcal/mol"]
    alike = collections.defaultdict(list)
    for i, result in enumerate(results):
        alike[_atoms(result)].append(i)
    zeros = {
        formula: min(group, key=lambda i: (i != reference, results[i].energy))
        for formula, group in alike.items()
        if len(group) > 1
    }
    rows = list[Row]()
    for i, (point, result) in enumerate(zip(labels, results, strict=True)):
        relative = error = None
        if (zero := zeros.get(_atoms(result))) is not None:
            relative = result.energy - results[zero].energy
            error = 0.0 if i == zero else math.hypot(result.error, results[zero].error)
        rows.append(
            {
                "point": i,
                "source": point.source,
                "formula": result.formula,
                "charge": point.charge,
                "spin": result.n_up - result.n_down,
                "length": point.length,
                "unit": point.unit if point.length else None,
                "energy": result.energy,
                "error": result.error,
                "variance": result.variance,
                "relative": relative,
                "relative_error": error,
                "relative_kcal_mol": relative and scale * relative,
                "relative_error_kcal_mol": error and scale * error,
                "warnings": " ".join(dict.fromkeys(whole.shared_warnings + result.warnings)),
                "name": result.name,
                "spin_squared": result.spin_squared,
                "spin_squared_error": result.spin_squared_error,
                "converged": result.converged,
                "remaining": result.remaining,
            }
        )
        cast(dict, rows[-1]).update(cells.columns(result))
        for k, state in list(enumerate(result.states or ()))[1:]:
            cast(dict, rows[-1]).update({f"{name}_{k}": state.get(name) for name in _OF_A_STATE})
    return rows


def _atoms(result: Result) -> str:
    return result.formula + str(result.n_up + result.n_down) * bool(result.rs)


def as_text(rows: Sequence[Row], whole: JointResult) -> str:
    def relative(value: float | None, error: float | None, unit: str) -> str:
        if value is None or error is None:
            return ""
        return format_energy(value, error, unit) if error or value else "0"

    lines = []
    for row, result in zip(rows, whole.systems, strict=True):
        in_ha = relative(row["relative"], row["relative_error"], "Ha")
        in_kcal = relative(row["relative_kcal_mol"], row["relative_error_kcal_mol"], "kcal/mol")
        energy = format_energy(row["energy"], row["error"])
        spin = "" if row["spin_squared"] is None else f"{row['spin_squared']:.3f}"
        gaps = "  ".join(f"{x['excitation_ev']:.3f}" for x in (result.states or ())[1:])
        unit, count = result.share
        each = format_energy(result.energy / count, result.error / count) if result.cell else ""
        own = _label(row, rows), energy, each, in_ha, in_kcal, gaps, spin, result.verdict
        lines.append([str(row["point"]), *own])
    heading = [
        "point",
        "",
        "energy",
        f"for each {unit}",
        "relative",
        "relative",
        "excitations, eV",
        "<S²>",
        "",
    ]
    used = [any(column) for column in zip(*lines, strict=True)]
    heading, *lines = ([*itertools.compress(line, used)] for line in (heading, *lines))
    text = [Table(heading, lines, 2).as_text()]
    text += [cells.as_text(x, whole.systems) for x in cells.averages(whole.systems, rows)]
    if len({row["formula"] for row in rows}) > 1 and not (whole.reaction or result.cell):
        text += [
            "Only points with the same atoms are compared. scan.coefficients gives a reaction."
        ]
    if worst := whole.farthest():
        text += [f"{worst.name}: {worst.advice}"]
    if flagged := ", ".join(str(row["point"]) for row in rows if row["warnings"]):
        text += [f"These points have warnings, which scan.csv lists: {flagged}."]
    return "\n".join(text)


def species(rows: Sequence[Row]) -> list[str]:
    """Each point's name in an equation, with its number if another has the same."""
    counts = collections.Counter(row["name"] for row in rows)
    return [row["name"] + f" (point {row['point']})" * (counts[row["name"]] > 1) for row in rows]


def series(row: Row, rows: Sequence[Row]) -> str:
    """What sets the row apart from the others, besides its length."""
    source = " ".join(row["source"].split())
    source = source if len(source) <= _LONGEST_LABEL else "…" + source[1 - _LONGEST_LABEL :]
    parts = {"source": source, "charge": f"charge {row['charge']}", "spin": f"spin {row['spin']}"}
    parts |= {key: f"{key} {row.get(key)}" for key in ("supercell", "twist")}
    return ", ".join(text for key, text in parts.items() if len({x.get(key) for x in rows}) > 1)


def _label(row: Row, rows: Sequence[Row]) -> str:
    length = f"{row['length']:g} {row['unit']}" if row["length"] else ""
    return ", ".join(filter(None, [series(row, rows), length]))
