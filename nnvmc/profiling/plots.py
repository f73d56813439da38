"""A profile's plots."""

from typing import TYPE_CHECKING

import numpy as np

from nnvmc.profiling.costs import Family
from nnvmc.profiling.record import Report, Totals
from nnvmc.profiling.tables import label
from nnvmc.report.figures import legend_beside, new_figure, open_panels
from nnvmc.report.units import format_bytes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = {str(family): f"C{i}" for i, family in enumerate(Family)}


def stages_by_family(report: Report) -> "Figure":
    [[axes]], stages = open_panels(new_figure(9, 3.6), (1, 1)), list(report["stages"])
    times = {family: np.zeros(len(stages)) for family in report["families"]}
    for kernel in report["kernels"]:
        times[kernel["family"]][stages.index(kernel["stage"])] += kernel["ms"]
    left = np.zeros(len(stages))
    for family, ms in times.items():
        if ms.any():
            axes.barh(list(map(label, stages)), ms, left=left, color=COLOURS[family], label=family)
        left = left + ms
    for row, total in enumerate(left):
        axes.annotate(f" {total:.3g}", (total, row), va="center")
    axes.invert_yaxis()
    axes.set(xlabel="ms in a step", xlim=(0, 1.1 * left.max()))
    legend_beside(axes.figure)
    return axes.figure


def roofline(report: Report) -> "Figure":
    """Kernels as discs whose area is their time, and stages as lettered diamonds."""
    [[axes]], step_ms = open_panels(new_figure(9, 5), (1, 1)), report["step_ms"]

    def visible(totals: Totals) -> bool:
        return totals["intensity"] > 0.02 and totals["ms"] > 5e-4 * step_ms

    for family in report["families"]:
        if own := [k for k in report["kernels"] if k["family"] == family and visible(k)]:
            areas = [6 + 6000 * kernel["ms"] / step_ms for kernel in own]
            style = {"color": COLOURS[family], "linewidth": 0, "alpha": 0.5}
            axes.scatter(*zip(*map(roof_point, own), strict=True), areas, **style)
            axes.scatter([], [], 60, label=family, **style)
    for stage, totals in report["stages"].items():
        if visible(totals):
            letter = stage[0]
            axes.scatter(
                *roof_point(totals), 150, "white", marker="D", edgecolors="black", zorder=3
            )
            axes.annotate(
                letter, roof_point(totals), ha="center", va="center", fontsize=8, zorder=4
            )
            name, glyph = label(stage).removeprefix(f"{letter} "), rf"$\mathrm{{{letter}}}$"
            axes.scatter([], [], 40, "black", marker=glyph, linewidth=0, label=name)

    draw_roof(axes, report["ceilings"])
    legend_beside(axes.figure)
    return axes.figure


def roof_point(totals: Totals) -> tuple[float, float]:
    """Operations per byte, and GFLOP/s."""
    return totals["intensity"], totals["flops"] / totals["ms"] / 1e6


def draw_roof(axes: "Axes", ceilings: dict[str, float]) -> None:
    """Over all that the axes show already."""
    peak, bandwidth = (ceilings[key] / 1e9 for key in ("flops_per_s", "bytes_per_s"))
    axes.set(xscale="log", yscale="log", xlabel="operations per byte", ylabel="GFLOP/s")
    ridge, (low, high) = peak / bandwidth, axes.get_xlim()
    corners = np.array([min(low, ridge / 10), ridge, max(high, 3 * ridge)])
    axes.plot(corners, np.minimum(peak, corners * bandwidth), "black", label="measured ceilings")
    axes.set_xlim(corners[0], corners[-1])
    axes.tick_params("x", which="minor", labelbottom=False)  # they would overlap
    axes.grid(alpha=0.2)


def memory(report: Report) -> "Figure":
    [[axes]] = open_panels(new_figure(9, 2), (1, 1))
    names = {
        "measured peak": "peak_bytes",
        "estimated peak": "estimate_bytes",
        "temporary arrays": "temporary_bytes",
        "optimiser's state": "optimizer_bytes",
        "parameters": "params_bytes",
    }
    sizes = [report["memory"][key] for key in names.values()]
    bars = axes.barh(list(names), np.divide(sizes, 1e9), color="slategrey")
    axes.bar_label(bars, list(map(format_bytes, sizes)), padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("GB")
    return axes.figure
