"""A sweep's rows as a CSV file, a table and a plot."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from nnvmc.report.figures import new_figure, open_panels, save_figure
from nnvmc.report.table import Table
from nnvmc.report.units import format_bytes
from nnvmc.sweep.grid import Combination
from nnvmc.sweep.record import COLUMNS, Figures

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Number = Literal["compile_s", "step_ms", "compile_peak_bytes", "peak_bytes", "energy_error"]
_SHOWN: dict[str, tuple[_Number, Callable[[float], str]]] = {
    "compile s": ("compile_s", "{:.1f}".format),
    "step ms": ("step_ms", "{:.1f}".format),
    "peak compiling": ("compile_peak_bytes", format_bytes),
    "peak running": ("peak_bytes", format_bytes),
    "error mHa": ("energy_error", lambda error: f"{1e3 * error:.2g}"),
}


def as_columns(grid: Sequence[Combination], rows: Sequence[Figures]) -> list[dict[str, object]]:
    pairs = zip(grid, rows, strict=True)
    return [{**x.choices, **{key: row.get(key) for key in COLUMNS}} for x, row in pairs]


def as_text(grid: Sequence[Combination], rows: Sequence[Figures]) -> str:
    labels, cells, notes = [*grid[0].choices, "status"], [], []
    for combination, row in zip(grid, rows, strict=True):
        choices = combination.choices.values()
        cells.append([*choices, row["status"], *(_text(row, *x) for x in _SHOWN.values())])
        if row.get("message"):
            notes.append(f"{' '.join(choices)}: {row['message']}")
    table = Table([*labels, *_SHOWN], cells, len(labels)).as_text()
    return "\n\n".join(filter(None, [table, "\n".join(notes)]))


def save_plot(path: Path, grid: Sequence[Combination], rows: Sequence[Figures]) -> None:
    figure = new_figure(12, 1.6 + 0.45 * len(rows))
    [[step, compiling, memory]] = open_panels(figure, (1, 3), sharey=True)
    y = np.arange(len(rows))
    colours = ["C2" if r["recommended"] else "C0" if r["status"] == "ok" else "C3" for r in rows]

    def bars(axes: "Axes", key: _Number, unit: float, shift: float = 0, **style: Any) -> None:
        values = [(row.get(key) or 0) / unit for row in rows]
        show = format_bytes if key.endswith("bytes") else "{:.3g}".format
        texts = [_text(row, key, show) for row in rows]
        axes.bar_label(axes.barh(y + shift, values, **style), texts, padding=2, fontsize="small")
        axes.set_xlim(0, max(axes.get_xlim()[1], 1.25 * max(values)))

    bars(step, "step_ms", 1, color=colours)
    bars(compiling, "compile_s", 1, color=colours)
    bars(memory, "compile_peak_bytes", 1e9, -0.2, height=0.4, color="silver", label="compiling")
    bars(memory, "peak_bytes", 1e9, 0.2, height=0.4, color="dimgrey", label="running")
    step.set_xlabel("step (ms)")
    compiling.set_xlabel("compile (s)")
    memory.set_xlabel("peak memory (GB)")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    step.set_yticks(y, list(map(_annotated, grid, rows)), parse_math=False)
    step.invert_yaxis()
    keys, devices = " · ".join(grid[0].choices), {row["device"] for row in rows if "device" in row}
    figure.suptitle(f"{keys}, on {', '.join(devices)}" if devices else keys, parse_math=False)
    save_figure(path, figure, dpi=100)


def _text(row: Figures, key: _Number, show: Callable[[float], str]) -> str:
    return "" if row.get(key) is None else show(row[key])


def _annotated(combination: Combination, row: Figures) -> str:
    note = "recommended" if row["recommended"] else row["status"].replace("_", " ")
    return " · ".join(combination.choices.values())[:60] + ("" if note == "ok" else f"\n({note})")
