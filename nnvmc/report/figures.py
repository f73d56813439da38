"""Figures that are drawn without a screen. Matplotlib is imported on first use."""

from pathlib import Path
from typing import TYPE_CHECKING

from nnvmc.storage.files import atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def new_figure(width: float, height: float) -> "Figure":
    """In inches."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def save_figure(path: Path, figure: "Figure") -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=120)
