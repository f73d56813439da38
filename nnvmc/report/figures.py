"""Figures that are drawn without a screen. Matplotlib is imported on first use."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from nnvmc.storage.files import atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from matplotlib.legend import Legend

_Sharing = bool | Literal["row"]

_MOST_INTERVALS = 5  # Matplotlib leaves room for four digits, so longer labels would collide


def new_figure(width: float, height: float) -> "Figure":
    """In inches."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def open_panels(
    figure: "Figure", shape: tuple[int, int], sharex: bool = False, sharey: _Sharing = False
) -> np.ndarray:
    """(rows, columns) of axes that have no frame above or to the right."""
    panels = figure.subplots(*shape, sharex=sharex, sharey=sharey, squeeze=False)
    for axes in panels.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return panels


def keep_as_text(legend: "Legend") -> None:
    """A label may be a user's text, in which a dollar sign starts no formula."""
    for text in legend.get_texts():
        text.set_parse_math(False)


def legend_beside(figure: "Figure") -> None:
    """For all panels, with one entry for each label. It hides no data."""
    pairs = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    handles = {name: handle for panel in pairs for handle, name in panel}
    keep_as_text(figure.legend(handles.values(), handles, loc="outside right upper", frameon=False))


def save_figure(path: Path, figure: "Figure", dpi: int = 120) -> None:
    from matplotlib.ticker import AutoLocator

    for axes in figure.axes:
        if isinstance(locator := axes.xaxis.get_major_locator(), AutoLocator):
            locator.set_params(nbins=_MOST_INTERVALS)
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=dpi)
