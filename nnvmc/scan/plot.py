"""`scan.png`: curves against a length, single points, or the two levels of a reaction."""

import operator
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nnvmc.report.figures import keep_as_text, new_figure, save_figure
from nnvmc.report.result import format_energy
from nnvmc.scan.cells import Average
from nnvmc.scan.reaction import Reaction
from nnvmc.scan.report import Row, series
from nnvmc.systems.units import PER_HARTREE

_MOST_LABELS, _MOST_LETTERS = 40, 500
_SCALE = PER_HARTREE["kcal/mol"]


def save_plot(
    path: Path,
    rows: Sequence[Row],
    reaction: Reaction | None = None,
    averages: Sequence[Average] = (),
) -> None:
    figure = new_figure(7.5, 4.5)
    axes: Any = figure.subplots()  # its stubs take neither columns by name nor keywords by dict
    names: dict[Any, str] = {}
    if reaction:
        _draw_levels(axes, reaction)
    elif "twist" in rows[0]:
        _draw_cells(axes, rows, averages)
    elif "energy_1" in rows[0] or any(row["relative"] is None for row in rows):
        n_states = 1 + sum(key.startswith("energy_") for key in rows[0])
        for end in "", *(f"_{k}" for k in range(1, n_states)):
            _draw_points(axes, rows, f"energy{end}", f"error{end}", names)
        axes.set_ylabel("total energy (Ha)")
    else:
        _draw_points(axes, rows, "relative_kcal_mol", "relative_error_kcal_mol", names)
        _label_relative(axes, rows)
    save_figure(path, figure)


def _draw_levels(axes: Any, reaction: Reaction) -> None:
    energy, error = _SCALE * reaction.energy, _SCALE * reaction.error
    axes.hlines([0, energy], [-0.25, 0.75], [0.25, 1.25], linewidth=3)
    axes.plot([0.25, 0.75], [0, energy], ":", color="grey")
    axes.errorbar(1, energy, error, color="black", capsize=4)
    axes.set_xticks([0, 1], [textwrap.fill(side, 40) for side in reaction.equation.split(" → ")])
    axes.set(xlim=(-0.5, 1.5), ylabel="relative energy (kcal/mol)")
    axes.set_title(f"ΔE = {format_energy(energy, error, 'kcal/mol')}\n{reaction.verdict}")


def _draw_cells(axes: Any, rows: Sequence[Any], averages: Sequence[Average]) -> None:
    part, names = "cell" if "energy_per_cell" in rows[0] else "electron", dict[Any, str]()
    _draw_points(axes, rows, y := f"energy_per_{part}", f"{y}_error", names)
    for average in averages:
        first, points = rows[average.points[0]], average.points
        scale = first[y] / first["energy"]
        x, width = (
            (first["length"], None)
            if first["length"]
            else (sum(points) / len(points), (points[-1] - points[0]) / 2)
        )
        mark = axes.errorbar(
            x, scale * average.energy, scale * average.error, width, "ks", capsize=3
        )
    if averages:
        keep_as_text(axes.legend([*names, mark], [*names.values(), "average over the twists"]))
    if rows[0]["length"]:
        edge = axes.get_xlabel().replace("bond length", "first edge of the cell")
        axes.set_xlabel(edge if part == "cell" else "rs (bohr)")
    axes.set_ylabel(f"energy for each {part} (Ha)")
    axes.ticklabel_format(axis="y", useOffset=False)
    unfinished = sum(not row["converged"] for row in rows)
    verdict = f": {unfinished} of {len(rows)} points NOT CONVERGED" * bool(unfinished)
    axes.set_title(re.sub(r"^.*cell of |, twist.*| at rs.*", "", rows[0]["name"]) + verdict)


def _draw_points(axes: Any, rows: Sequence[Row], y: str, error: str, names: dict[Any, str]) -> None:
    """`names` gathers the legend."""

    def draw(x: str, chosen: Sequence[Row], **style: object) -> object:
        columns = ([row.get(key) for row in chosen] for key in (x, y, error))
        return axes.errorbar(*columns, capsize=3, **style)

    labels = [series(row, rows) for row in rows]
    if rows[0]["length"]:
        curves: dict[tuple, list[Row]] = {}
        for row in sorted(rows, key=operator.itemgetter("length")):
            curves.setdefault((row["source"], labels[row["point"]]), []).append(row)
        lines = [draw("length", curve, fmt="o-", markersize=4) for curve in curves.values()]
        for line, curve in zip(lines, curves.values(), strict=True):
            state = f"state {y.partition('_')[2] or 0}" * ("energy_1" in rows[0])
            names[line] = ", ".join(filter(None, [labels[curve[0]["point"]], state]))
        if len(names) > 1:
            keep_as_text(axes.legend(list(names), list(names.values())))
        axes.set_xlabel(f"bond length ({str(rows[0]['unit']).replace('angstrom', 'Å')})")
    else:
        draw("point", rows, fmt="o")
        has_room = len(rows) <= _MOST_LABELS and sum(map(len, labels)) <= _MOST_LETTERS
        axes.set(xlim=(-0.5, len(rows) - 0.5), xlabel="" if has_room else "point")
        if has_room:
            slant = {"rotation": 40, "ha": "right"} if sum(map(len, labels)) > 60 else {}
            axes.set_xticks(range(len(rows)), labels, parse_math=False, **slant)
    title = ", ".join(list(dict.fromkeys(row["name"] for row in rows))[:8])
    if unfinished := sum(not row["converged"] for row in rows):
        title += f": {unfinished} of {len(rows)} points NOT CONVERGED"
    axes.set_title(title)


def _label_relative(axes: Any, rows: Sequence[Row]) -> None:
    axes.axhline(0, color="black", linewidth=0.5)
    axes.set_ylabel("relative energy (kcal/mol)")
    if len({row["formula"] for row in rows}) == 1:  # otherwise each has a zero of its own
        zero = rows[0]["energy"] - (rows[0]["relative"] or 0)
        conversions = lambda x: zero + x / _SCALE, lambda energy: (energy - zero) * _SCALE
        total = axes.secondary_yaxis("right", conversions)
        total.set_ylabel("total energy (Ha)")
        total.ticklabel_format(useOffset=False)
