import csv

import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import STAGED, tiny_config
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from nnvmc import InputError
from nnvmc.history import load_history, plot_history
from nnvmc.train import train


def test_the_table_is_the_csv_without_a_row_that_is_still_being_written(workdir):
    with (workdir / "train.csv").open() as file:
        rows = list(csv.DictReader(file))
    with (workdir / "train.csv").open("a") as file:
        file.write("17,-7.")
    table = load_history(workdir)
    assert table.dtype.names == tuple(rows[0]) and table["step"].tolist() == list(range(1, 17))
    assert table["energy"].tolist() == [float(row["energy"]) for row in rows]
    with pytest.raises(InputError, match=r"holds no train\.csv"):
        load_history(workdir / "checkpoints")


def test_runs_are_overlaid_whether_or_not_they_are_finished(original, workdir):
    (workdir / "result.json").unlink()
    figure = plot_history(original[0], workdir, labels=["_done", r"$\live$"])
    figure.canvas.draw()
    energy = figure.axes[0]
    assert [x.get_text() for x in energy.get_legend().get_texts()] == ["_done", r"$\live$", "exact"]
    np.testing.assert_allclose(energy.lines[0].get_ydata(), load_history(workdir)["energy"])
    plt.close(figure)


def test_tensorboard_gets_the_steps_from_when_it_is_asked_for(workdir):
    train(tiny_config(workdir, **STAGED | {"train__steps": 24, "tensorboard": True}))
    events = EventAccumulator(str(workdir / "tensorboard")).Reload().Tensors("variance")
    assert [event.step for event in events] == list(range(17, 25))
    values = [make_ndarray(event.tensor_proto) for event in events]
    np.testing.assert_allclose(values, load_history(workdir)["variance"][16:])
