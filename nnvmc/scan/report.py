"""A scan's energies as rows, a table and a plot."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nnvmc.report.result import JointResult, format_energy
from nnvmc.report.table import Table
from nnvmc.storage.files import atomic_write

Row = dict[str, Any]

KCAL_MOL_PER_HARTREE = 627.5094740631  # CODATA 2018, in thermochemical calories
_LONGEST_LABEL = 32
_MOST_LABELS = 40


class Label(NamedTuple):
    """What a point's result does not say of it."""

    source: str
    charge: int
    length: float | None
    unit: str


def rows_of(labels: Sequence[Label], whole: JointResult, reference: int | None) -> list[Row]:
    """Relative to point `reference`, or to the lowest. The points' errors are independent."""
    results = whole.systems
    if reference is None:
        reference = min(range(len(results)), key=lambda i: results[i].energy)
    zero, rows = results[reference], []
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
                "unit": point.length and point.unit,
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
    def relative(row: Row, suffix: str, unit: str) -> str:
        value, error = row[f"relative{suffix}"], row[f"relative_error{suffix}"]
        return format_energy(value, error, unit) if error or value else "0"

    lines = []
    for row in rows:
        label = ", ".join(filter(None, [_series(row, rows), _length(row)]))
        figures = relative(row, "", "Ha"), relative(row, "_kcal_mol", "kcal/mol")
        energy = format_energy(row["energy"], row["error"])
        spin = "" if row["spin_squared"] is None else f"{row['spin_squared']:.3f}"
        lines.append([str(row["point"]), label, energy, *figures, spin])
    spin = "<S²>" * any(line[-1] for line in lines)
    table = Table(["point", "", "energy", "relative", "relative", spin], lines, 2).as_text()
    flagged = ", ".join(str(row["point"]) for row in rows if row["warnings"])
    return table + (
        f"\nThese points have warnings, which scan.csv lists: {flagged}." * bool(flagged)
    )


def save_plot(path: Path, rows: Sequence[Row]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes: Any = figure.subplots()

    def draw(x: str, chosen: Sequence[Row], **style: Any) -> Any:
        keys = x, "relative_kcal_mol", "relative_error_kcal_mol"
        return axes.errorbar(*([row[key] for row in chosen] for key in keys), capsize=3, **style)

    labels = [_series(row, rows) for row in rows]
    if rows[0]["length"]:
        curves: dict[tuple, list[Row]] = {}
        for row in sorted(rows, key=lambda row: row["length"]):
            curves.setdefault((row["source"], row["charge"], row["spin"]), []).append(row)
        lines = [draw("length", curve, fmt="o-", markersize=4) for curve in curves.values()]
        if len(curves) > 1:
            legend = axes.legend(lines, [labels[curve[0]["point"]] for curve in curves.values()])
            for text in legend.get_texts():
                text.set_parse_math(False)
        axes.set_xlabel(f"bond length ({rows[0]['unit'].replace('angstrom', 'Å')})")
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
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=120)


def _length(row: Row) -> str:
    return f"{row['length']:g} {row['unit']}" if row["length"] else ""


def _series(row: Row, rows: Sequence[Row]) -> str:
    """What sets the row apart from the others, besides its length."""
    source = " ".join(row["source"].split())
    source = source if len(source) <= _LONGEST_LABEL else "…" + source[1 - _LONGEST_LABEL :]
    parts = {"source": source, "charge": f"charge {row['charge']}", "spin": f"spin {row['spin']}"}
    return ", ".join(text for key, text in parts.items() if any(x[key] != row[key] for x in rows))
