"""A run's training history, as a table and as a plot."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nnvmc.errors import InputError
from nnvmc.report.plots import draw_histories
from nnvmc.report.result import Result
from nnvmc.storage.history import COLUMNS, read_history
from nnvmc.storage.workdir import Workdir

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def load_history(workdir: str | os.PathLike) -> np.ndarray:
    """`train.csv` as a structured array, which `pandas.DataFrame` takes. The run may be live."""
    path = Workdir(workdir).history
    if not path.is_file():
        raise InputError(
            f"{workdir} holds no train.csv. Give the work directory of a training run."
        )
    columns = read_history(path)
    types = [(name, int if name == "step" else float) for name in COLUMNS]
    return np.rec.fromarrays(list(columns.values()), types).view(np.ndarray)


def plot_history(*workdirs: str | os.PathLike, labels: Sequence[str] | None = None) -> "Figure":
    """A Matplotlib figure of the energy and the variance, with a line for each run."""
    import matplotlib.pyplot as plt

    names = [os.fspath(workdir) for workdir in workdirs] if labels is None else list(labels)
    if not workdirs or len(names) != len(workdirs):
        raise InputError("Give plot_history at least one work directory, and any labels for each.")
    histories = [load_history(workdir) for workdir in workdirs]
    results = [Result.read(Workdir(workdir).result) for workdir in workdirs]
    figure = plt.figure(figsize=(9.5, 3.6), layout="constrained")
    draw_histories(figure, names, histories, results)
    return figure
