"""A sweep's rows as a CSV file, a table and a plot."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnvmc.report.table import Table
from nnvmc.report.units import format_bytes
from nnvmc.storage.files import atomic_write

Row = dict[str, Any]

COLUMNS = (
    *("status", "compile_s", "step_ms", "peak_bytes", "compile_peak_bytes", "compile_host_bytes"),
    *("estimate_bytes", "reserved_bytes", "energy", "energy_float64", "energy_error"),
    *("recommended", "device", "xla_flags", "message"),
)


def as_text(rows: Sequence[Row]) -> str:
    def cell(row: Row, key: str, show: Any) -> str:
        return "" if row[key] is None else show(row[key])

    figures = {
        "compile s": ("compile_s", "{:.1f}".format),
        "step ms": ("step_ms", "{:.1f}".format),
        "peak compiling": ("compile_peak_bytes", format_bytes),
        "peak running": ("peak_bytes", format_bytes),
        "error mHa": ("energy_error", lambda error: f"{1e3 * error:.2g}"),
    }
    labels = [*_varied(rows[0]), "status"]
    cells = [
        [*(row[k] for k in labels), *(cell(row, *x) for x in figures.values())] for row in rows
    ]
    table = Table([*labels, *figures], cells, len(labels)).as_text()
    notes = [f"{_label(row, ' ')}: {row['message']}" for row in rows if row["message"]]
    return "\n\n".join(filter(None, [table, "\n".join(notes)]))


def save_plot(path: Path, rows: Sequence[Row]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 1.6 + 0.45 * len(rows)), layout="constrained")
    step, compiling, memory = figure.subplots(1, 3, sharey=True)
    y = np.arange(len(rows))
    colours = ["C2" if r["recommended"] else "C0" if r["status"] == "ok" else "C3" for r in rows]

    def bars(axes: Any, key: str, unit: float, shift: float = 0, **style: Any) -> None:
        values = [(row[key] or 0) / unit for row in rows]
        show = format_bytes if key.endswith("bytes") else "{:.3g}".format
        texts = ["" if row[key] is None else show(row[key]) for row in rows]
        axes.bar_label(axes.barh(y + shift, values, **style), texts, padding=2, fontsize="small")
        axes.set_xlim(0, max(axes.get_xlim()[1], 1.25 * max(values)))
        axes.spines[["top", "right"]].set_visible(False)

    bars(step, "step_ms", 1, color=colours)
    bars(compiling, "compile_s", 1, color=colours)
    bars(memory, "compile_peak_bytes", 1e9, -0.2, height=0.4, color="silver", label="compiling")
    bars(memory, "peak_bytes", 1e9, 0.2, height=0.4, color="dimgrey", label="running")
    step.set_xlabel("step (ms)")
    compiling.set_xlabel("compile (s)")
    memory.set_xlabel("peak memory (GB)")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    step.set_yticks(y, [_annotated(row) for row in rows], parse_math=False)
    step.invert_yaxis()
    keys, devices = " · ".join(_varied(rows[0])), {row["device"] for row in rows} - {None}
    figure.suptitle(f"{keys}, on {', '.join(devices)}" if devices else keys, parse_math=False)
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=100)


def _varied(row: Row) -> list[str]:
    return [key for key in row if key not in COLUMNS]


def _label(row: Row, separator: str) -> str:
    return separator.join(row[key] for key in _varied(row))


def _annotated(row: Row) -> str:
    note = "recommended" if row["recommended"] else row["status"].replace("_", " ")
    return _label(row, " · ")[:60] + ("" if note == "ok" else f"\n({note})")
