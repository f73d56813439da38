"""A survey in tables, which the terminal and the page share."""

from collections.abc import Callable, Mapping, Sequence

from nnvmc.profiling.nsight import COUNTERS
from nnvmc.profiling.record import Report
from nnvmc.profiling.tables import PROJECTIONS, label
from nnvmc.report.result import format_energy
from nnvmc.report.table import Table
from nnvmc.survey import findings
from nnvmc.survey.grid import Cell
from nnvmc.survey.rows import Row, distinct

_HOT_KERNELS_SHOWN = 3


def as_text(rows: Sequence[Row], detail: str) -> str:
    projections = what_if(rows, in_detail(rows, detail))
    tables = step_times(rows), findings.table(rows), efficiency(rows), projections
    parts = [title(rows), *(table.as_text() for table in tables if table.rows), accuracy(rows)]
    return "\n\n".join(parts)


def in_detail(rows: Sequence[Row], wanted: str) -> str:
    """The molecule that is shown in detail: the largest, until the wanted one is measured."""
    molecules = distinct(rows, "molecule")
    return wanted if wanted in molecules else molecules[-1]


def title(rows: Sequence[Row]) -> str:
    return f"Workload survey: {len(rows)} cell{'s' * (len(rows) > 1)} on {rows[0]['device']}"


def step_times(rows: Sequence[Row]) -> Table:
    return by_molecule(rows, "step, ms", lambda row: f"{row['step_ms']:.1f}")


def by_molecule(rows: Sequence[Row], corner: str, text: Callable[[Row], str]) -> Table:
    molecules = distinct(rows, "molecule")
    lines: dict[tuple[str, str], dict[str, str]] = {}
    for path in distinct(rows, "path"):
        for row in (row for row in rows if row["path"] == path):
            lines.setdefault((row["ansatz"], path), {})[row["molecule"]] = text(row)
    names = sorted(lines, key=lambda name: distinct(rows, "ansatz").index(name[0]))
    cells = [[*name, *(lines[name].get(molecule, "") for molecule in molecules)] for name in names]
    return Table([corner, "path", *molecules], cells, 2)


def efficiency(rows: Sequence[Row]) -> Table:
    """The cost is the time to a given error bar, over that of the best path for the same psi."""
    rows = [row for row in rows if row["error"]]

    def line(row: Row) -> list[str]:
        alike = [
            x for x in rows if (x["ansatz"], x["molecule"]) == (row["ansatz"], row["molecule"])
        ]
        own, *costs = (x["error"] ** 2 * x["seconds"] for x in (row, *alike))
        return [
            *(row["ansatz"], row["molecule"], row["path"], f"{row['measure_ms']:.1f}"),
            *(f"{row['variance']:.3g}", f"{row['seconds']:g}"),
            *(format_energy(row["energy"], row["error"]), f"{own / min(costs):.1f}"),
        ]

    heading = "efficiency", "", "path", "ms a step", "variance, Ha²", "in s", "energy", "cost"
    return Table(heading, list(map(line, rows)), 3)


def what_if(rows: Sequence[Row], molecule: str) -> Table:
    def line(row: Row) -> list[str]:
        gains = (f"{row[f'{name}_speedup']:.2f}x" for name in PROJECTIONS)
        times = (f"{row[key]:.1f}" for key in ("step_ms", "predicted_ms"))
        return [row["ansatz"], row["path"], *times, *gains]

    heading = [
        f"projections, {molecule}",
        "path",
        "measured ms",
        "modelled ms",
        *PROJECTIONS.values(),
    ]
    return Table(heading, [line(row) for row in rows if row["molecule"] == molecule], 2)


def model_error(row: Row) -> float:
    return row["predicted_ms"] / row["step_ms"] - 1


def accuracy(rows: Sequence[Row]) -> str:
    errors = list(map(model_error, rows))
    return (
        f"From the ceilings alone, the model is within 25% of the step in "
        f"{sum(abs(x) <= 0.25 for x in errors)} of {len(rows)} cells; it errs by "
        f"{min(errors):+.0%} to {max(errors):+.0%}."
    )


def counters(profiles: Mapping[Cell, Report]) -> Table:
    lines = []
    for cell, profile in profiles.items():
        for kernel in [k for k in profile["kernels"] if "sm_percent" in k][:_HOT_KERNELS_SHOWN]:
            percents = (f"{kernel[key]:.0f}%" if key in kernel else "" for key in COUNTERS)
            words = str(cell), kernel["source"], label(kernel["stage"]), kernel["family"]
            lines.append([*words, f"{kernel['ms'] / profile['step_ms']:.1%}", *percents])
    heading = "cell", "hot spot", "stage", "family", "of step", "SM", "tensor", "L2 hit"
    return Table(heading, lines, 4)
