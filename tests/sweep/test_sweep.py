import csv
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tiny_arguments, tiny_config

from nnvmc import InputError
from nnvmc.cli import main
from nnvmc.cli.sweep import split_values
from nnvmc.harness import isolation
from nnvmc.runtime import xla
from nnvmc.sweep import sweep
from nnvmc.sweep.grid import combinations
from nnvmc.sweep.verdict import judge

HYDROGEN = {"ansatz__name": "user_models:Hydrogenic", "system__molecule": "H"}


def read_rows(workdir):
    with (workdir / "sweep.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.usefixtures("forked_workers")
def test_each_failure_is_a_row_and_an_interrupted_sweep_resumes(tmp_path, monkeypatch, capsys):
    sets = "typo=--xla_no_such_flag=1", *(f"{x}=TROUBLE={x}" for x in ("crash", "memory", "bias"))
    command = ["sweep", "--presets=low_memory", *(f"--flags={text}" for text in sets)]
    command += tiny_arguments(tmp_path, **HYDROGEN, laplacian__name="user_models:Troubled")
    call, started = isolation.call, []

    def interrupt_the_third(function, *arguments):
        started.append(function.__name__)
        if len(started) == 3:
            raise KeyboardInterrupt
        return call(function, *arguments)

    monkeypatch.setattr(isolation, "call", interrupt_the_third)
    assert main(command) == 130
    (first,) = read_rows(tmp_path)
    assert main(command) == 0
    assert started.count("measure") == 2 + 4

    good, typo, *_, biased = rows = read_rows(tmp_path)
    statuses = ["ok", "unknown_flag", "crashed", "out_of_memory", "wrong_energy"]
    assert [row["status"] for row in rows] == statuses
    assert good == first | {"recommended": "True"}
    assert float(good["energy"]) == pytest.approx(-0.5, abs=1e-5)
    assert float(good["energy_float64"]) == pytest.approx(-0.5, abs=1e-12)
    assert all(float(good[key]) > 0 for key in ("step_ms", "peak_bytes", "compile_peak_bytes"))
    assert good["xla_flags"].startswith("'--xla_gpu_autotune_level=0")  # not a formula
    assert "--xla_no_such_flag" in typo["message"]
    assert (biased["recommended"], bool(biased["step_ms"])) == ("False", True)
    assert "Recommended: low_memory" in capsys.readouterr().out
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"system__molecule": "H2"},
        {"system__molecule": "LiH", "ansatz__name": "fire", "system__ecp": "ccecp"},
        {"system__molecule": "gas", "system__electrons": 2, "system__rs": 1},
    ],
)
@pytest.mark.usefixtures("forked_workers")
def test_neither_jumps_nor_a_cell_keep_a_row_from_its_check(keys, tmp_path):
    (row,) = sweep(tiny_config(tmp_path, **keys), ["fast_compile"], steps=2)
    assert row["status"] == "ok" and row["energy"] == pytest.approx(row["energy_float64"], abs=1e-3)


def test_a_time_out_is_a_row(tmp_path):
    command = ["sweep", "--vary=seed=1,2", "--timeout=0.01", *tiny_arguments(tmp_path)]
    assert main(command) == 1
    assert [(row["seed"], row["status"]) for row in read_rows(tmp_path)] == [
        ("1", "timeout"),
        ("2", "timeout"),
    ]


def test_the_grid_is_a_product_and_a_name_brings_its_own_options(tmp_path):
    vary = {"ansatz.layers": [1, 3], "ansatz.name": ["ferminet", "psiformer"]}
    config = tiny_config(tmp_path)
    grid = combinations(config, ["default"], vary, {"mine": "--xla_a=1 B=2"})
    assert len({combination.label for combination in grid}) == 8
    last = grid[-1]
    assert (last.problem.settings.ansatz.layers, last.problem.settings.ansatz.heads) == (3, 4)
    assert last.problem.settings.xla.preset == config.xla.preset == "fast_compile"
    assert (last.environment["XLA_FLAGS"].split()[-1], last.environment["B"]) == ("--xla_a=1", "2")


def test_a_preset_of_this_process_does_not_leak_into_the_next(monkeypatch):
    monkeypatch.setattr(xla, "_added_flags", set())
    monkeypatch.setattr(xla, "_added_variables", set())
    monkeypatch.setattr("nnvmc.runtime.compat.backend_has_started", lambda: False)
    monkeypatch.setattr(os, "environ", {"XLA_FLAGS": "--xla_mine=1"})
    xla.XlaSettings("low_memory").apply()
    assert len(os.environ) == 2
    assert xla.users_environment() == {"XLA_FLAGS": "--xla_mine=1"}


def test_a_class_from_a_notebook_is_refused_with_the_fix(tmp_path, monkeypatch):
    from user_models import Hydrogenic

    monkeypatch.setattr("__main__.Mine", Hydrogenic, raising=False)
    with pytest.raises(InputError, match="Move the class into a file"):
        sweep(tiny_config(tmp_path, ansatz__name="__main__:Mine"))


def test_the_verdict_allows_for_rounding_noise_and_a_node_but_not_for_bias():
    exact, quiet = np.linspace(-45, -35, 12), np.zeros(12)

    def status(errors, noise=quiet, rounding=6e-4, precision="float32"):
        return judge(exact + errors, noise, exact - rounding, exact, precision)["status"]

    assert status(1e-3) == status(np.eye(12)[0]) == status(0.1, quiet + 0.05) == "ok"
    assert status(1e-3, rounding=4e-6) == status(1e-6, precision="float64") == "wrong_energy"
    assert status(0.02) == status(np.r_[np.nan, quiet[1:]]) == "wrong_energy"


@given(st.lists(st.integers() | st.lists(st.integers()) | st.tuples(st.integers()), min_size=1))
def test_values_split_only_outside_brackets(values):
    assert split_values(",".join(map(str, values))) == list(map(str, values))
