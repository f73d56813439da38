"""A scan's energies as rows, a table and a plot."""

import math
import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from nnvmc.report.figures import keep_as_text, new_figure, save_figure
from nnvmc.report.result import JointResult, format_energy
from nnvmc.report.table import Table

KCAL_MOL_PER_HARTREE = 627.5094740631  # CODATA 2018, in thermochemical calories
_LONGEST_LABEL = 32
_MOST_LABELS = 40


class Label(NamedTuple):
    """What a point's result does not say of it."""

    source: str
    charge: int
    length: float | None
    unit: str


class Row(TypedDict):
    """A line of `scan.csv`. Energies are in hartree, unless named otherwise."""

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
    relative: float
    relative_error: float
    relative_kcal_mol: float
    relative_error_kcal_mol: float
    warnings: str
    name: str
    spin_squared: float | None
    spin_squared_error: float | None


def rows_of(labels: Sequence[Label], whole: JointResult, reference: int | None) -> list[Row]:
    """Relative to point `reference`, or to the lowest. The points' errors are independent."""
    results = whole.systems
    if reference is None:
        reference = min(range(len(results)), key=lambda i: results[i].energy)
    zero, rows = results[reference], list[Row]()
    for i, (point, result) in enumerate(zip(labels, results, strict=True)):
        relative = result.energy - zero.energy
        error = 0.0 if i == reference else math.hypot(result.error, zero.error)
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
                "relative_kcal_mol": KCAL_MOL_PER_HARTREE * relative,
                "relative_error_kcal_mol": KCAL_MOL_PER_HARTREE * error,
                "warnings": " ".join(dict.fromkeys(whole.shared_warnings + result.warnings)),
                "name": result.name,
                "spin_squared": result.spin_squared,
                "spin_squared_error": result.spin_squared_error,
            }
        )
    return rows


def as_text(rows: Sequence[Row]) -> str:
    def relative(value: float, error: float, unit: str) -> str:
        return format_energy(value, error, unit) if error or value else "0"

    lines = []
    for row in rows:
        label = ", ".join(filter(None, [_series(row, rows), _length(row)]))
        in_ha = relative(row["relative"], row["relative_error"], "Ha")
        in_kcal = relative(row["relative_kcal_mol"], row["relative_error_kcal_mol"], "kcal/mol")
        energy = format_energy(row["energy"], row["error"])
        spin = "" if row["spin_squared"] is None else f"{row['spin_squared']:.3f}"
        lines.append([str(row["point"]), label, energy, in_ha, in_kcal, spin])
    spin = "<S²>" * any(line[-1] for line in lines)
    table = Table(["point", "", "energy", "relative", "relative", spin], lines, 2).as_text()
    flagged = ", ".join(str(row["point"]) for row in rows if row["warnings"])
    return table + (
        f"\nThese points have warnings, which scan.csv lists: {flagged}." * bool(flagged)
    )


def save_plot(path: Path, rows: Sequence[Row]) -> None:
    figure = new_figure(7.5, 4.5)
    axes: Any = figure.subplots()  # its stubs take neither columns by name nor keywords by dict

    def draw(x: str, chosen: Sequence[Row], **style: object) -> object:
        keys = x, "relative_kcal_mol", "relative_error_kcal_mol"
        return axes.errorbar(*([row.get(k) for row in chosen] for k in keys), capsize=3, **style)

    labels = [_series(row, rows) for row in rows]
    if rows[0]["length"]:
        curves: dict[tuple, list[Row]] = {}
        for row in sorted(rows, key=operator.itemgetter("length")):
            curves.setdefault((row["source"], row["charge"], row["spin"]), []).append(row)
        lines = [draw("length", curve, fmt="o-", markersize=4) for curve in curves.values()]
        if len(curves) > 1:
            keep_as_text(axes.legend(lines, [labels[x[0]["point"]] for x in curves.values()]))
        axes.set_xlabel(f"bond length ({str(rows[0]['unit']).replace('angstrom', 'Å')})")
    else:
        draw("point", rows, fmt="o")
        axes.set(xlim=(-0.5, len(rows) - 0.5), xlabel="point" * (len(rows) > _MOST_LABELS))
        if len(rows) <= _MOST_LABELS:
            slant = {"rotation": 40, "ha": "right"} if sum(map(len, labels)) > 60 else {}
            axes.set_xticks(range(len(rows)), labels, parse_math=False, **slant)
    axes.axhline(0, color="black", linewidth=0.5)
    axes.set_ylabel("relative energy (kcal/mol)")
    zero, scale = rows[0]["energy"] - rows[0]["relative"], KCAL_MOL_PER_HARTREE
    conversions = lambda x: zero + x / scale, lambda energy: (energy - zero) * scale
    total = axes.secondary_yaxis("right", conversions)
    total.set_ylabel("total energy (Ha)")
    total.ticklabel_format(useOffset=False)
    axes.set_title(", ".join(list(dict.fromkeys(row["name"] for row in rows))[:8]))
    save_figure(path, figure)


def _length(row: Row) -> str:
    return f"{row['length']:g} {row['unit']}" if row["length"] else ""


def _series(row: Row, rows: Sequence[Row]) -> str:
    """What sets the row apart from the others, besides its length."""
    source = " ".join(row["source"].split())
    source = source if len(source) <= _LONGEST_LABEL else "…" + source[1 - _LONGEST_LABEL :]
    parts = {"source": source, "charge": f"charge {row['charge']}", "spin": f"spin {row['spin']}"}
    return ", ".join(text for key, text in parts.items() if len({x.get(key) for x in rows}) > 1)
