"""A survey's plots."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from nnvmc.profiling.costs import Family
from nnvmc.profiling.plots import COLOURS, draw_roof, roof_point
from nnvmc.profiling.record import Report
from nnvmc.profiling.tables import label
from nnvmc.report.figures import legend_beside, new_figure, open_panels
from nnvmc.runtime.labels import STAGES
from nnvmc.survey.grid import PATHS, Cell
from nnvmc.survey.rows import Row, distinct

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def scaling(rows: Sequence[Row]) -> "Figure":
    ansatze, sizes = distinct(rows, "ansatz"), sorted({row["electrons"] for row in rows})
    figure = new_figure(2.5 + 2.3 * len(ansatze), 6)
    panels = open_panels(figure, (2, len(ansatze)), sharex=True, sharey="row")
    figures = {"step, ms": ("step_ms", 1), "peak memory, GB": ("peak_bytes", 1e9)}
    for line, (name, (key, unit)) in zip(panels, figures.items(), strict=True):
        for axes, ansatz in zip(line, ansatze, strict=True):
            for colour, path in enumerate(PATHS):
                if own := [x for x in rows if (x["ansatz"], x["path"]) == (ansatz, path)]:
                    points = [x["electrons"] for x in own], [x[key] / unit for x in own]
                    axes.loglog(*points, "o-", color=f"C{colour}", markersize=4, label=path)
            axes.set_xticks(sizes, map(str, sizes))
            axes.set_xticks([], minor=True)
            axes.grid(alpha=0.2)
        line[0].set_ylabel(name)
    for top, bottom, ansatz in zip(*panels, ansatze, strict=True):
        top.set_title(ansatz, parse_math=False)
        bottom.set_xlabel("electrons")
    legend_beside(figure)
    return figure


def family_shares(profiles: Mapping[Cell, Report]) -> "Figure":
    figure = new_figure(10, max(2.8, 1 + 0.3 * len(profiles)))
    [[axes]] = open_panels(figure, (1, 1))
    left = np.zeros(len(profiles))
    for family in Family:
        shares = [x["families"][family]["ms"] / x["total"]["ms"] for x in profiles.values()]
        if any(shares):
            bars = range(len(profiles)), 100 * np.array(shares)
            axes.barh(*bars, left=100 * left, color=COLOURS[family], label=family)
        left += shares
    names = [f"{cell.ansatz}, {cell.path}: {x['step_ms']:.1f} ms" for cell, x in profiles.items()]
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(xlabel="share of the kernels' time, %", xlim=(0, 100), ylim=(len(names) - 0.5, -0.5))
    legend_beside(figure)
    return figure


def rooflines(profiles: Mapping[Cell, Report]) -> "Figure":
    """A panel for each ansatz and path. A stage is a disc that grows with its share of the step."""
    paths = [path for path in PATHS if any(cell.path == path for cell in profiles)]
    ansatze = list(dict.fromkeys(cell.ansatz for cell in profiles))
    figure = new_figure(2.5 + 2.3 * len(ansatze), 1 + 2.1 * len(paths))
    panels = open_panels(figure, (len(paths), len(ansatze)), sharex=True, sharey=True)
    colours = {stage: f"C{i}" for i, stage in enumerate(STAGES)}
    for stage, colour in colours.items():
        panels[0, 0].scatter([], [], 60, colour, label=label(stage))
    roofs = {}
    for cell, profile in profiles.items():
        axes = panels[paths.index(cell.path), ansatze.index(cell.ansatz)]
        # The small discs lie on top.
        for stage, totals in sorted(profile["stages"].items(), key=lambda item: -item[1]["ms"]):
            if (share := totals["ms"] / profile["total"]["ms"]) > 0.01 and totals["flops"]:
                axes.scatter(
                    *roof_point(totals), 25 + 500 * share, colours[stage], edgecolors="white"
                )
        axes.set_title(f"{cell.ansatz}, {cell.path}", fontsize="medium", parse_math=False)
        axes.set(xscale="log", yscale="log")
        roofs[axes] = profile["ceilings"]
    # The highest roof has the widest range, which all panels share.
    for axes in sorted(roofs, key=lambda axes: -roofs[axes]["flops_per_s"]):
        draw_roof(axes, roofs[axes])
        axes.label_outer()
    legend_beside(figure)
    return figure
