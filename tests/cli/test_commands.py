"""The commands, in processes of their own."""

import json
import signal
import subprocess
import sys
import time

import pytest
from support import forked, newest, python, tiny_arguments

from nnvmc.benchmark.cases import row_config
from nnvmc.cli import main
from nnvmc.storage.history import read_history


def test_a_dry_run_prints_json_and_neither_compiles_nor_writes(tmp_path):
    arguments = "-m", "nnvmc.train", "--config=experiments/lih_ferminet.py:paper", "--dry_run"
    done = python(*arguments, cwd=tmp_path, XDG_CACHE_HOME=str(tmp_path), JAX_LOG_COMPILES="1")
    assert json.loads(done.stdout) == {
        "formula": "HLi",
        "n_up": 2,
        "n_down": 2,
        "nuclear_repulsion": pytest.approx(3 / 3.015),
        "n_params": 683_744,
        "laplacian": "forward",
    }
    assert "Compiling" not in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["tarin"],
        ["train"],
        ["train", "--config=absent.py"],
        ["train", "--config=lih_ferminet:huge"],
        ["train", "--config=lih_ferminet", "--dry"],
        ["train", "--config=lih_ferminet", "--config.system.spin=1"],
        ["train", "--config=lih_ferminet", "--config.workdir=/dev/null/run"],
        ["train", "--config=lih_ferminet", "--config.init_from=absent", "--dry_run"],
        ["train", "--config=lih_ferminet", "--distributed=localhost:7531,2,2"],
        ["evaluate", "--workdir=."],
        ["evaluate", "--workdir=absent"],
        ["evaluate", "--workdir=.", "--steps=0"],
        ["profile", "--config=lih_ferminet", "--config.memory.offload=cloud"],
        ["sweep", "--config=lih_ferminet", "--presets=default,lowmemory"],
        ["sweep", "--config=lih_ferminet", "--vary=sampler.walker=8,16"],
        ["sweep", "--config=lih_ferminet", "--vary=sampler.walkers=8,0"],
        ["sweep", "--config=lih_ferminet", "--vary=sampler.walkers"],
        ["sweep", "--config=lih_ferminet", "--vary=xla.preset=default"],
        ["sweep", "--config=lih_ferminet", "--flags=--xla_gpu_autotune_level=1"],
        ["sweep", "--config=lih_ferminet", "--flags=mine=xla_gpu_autotune_level=1"],
        ["sweep", "--config=lih_ferminet", "--timeout=nan"],
        ["benchmark", "--rows=fermi:LiH"],
        ["benchmark", "--rows=small:Xx"],
        ["benchmark", "--packing=mixed_sizes", "--rows=small:H"],
        ["benchmark", "--packing=lih_orbformer"],
        ["scan", "--config=lih_ferminet"],
        ["survey", "--config=survey", "--paths=jvp,folx"],
        ["survey", "--config=survey", "--molecules=LiH,Xx"],
        ["survey", "--config=survey", "--ansatze=fermi"],
        ["survey", "--config=survey", "--seconds=nan"],
        ["benchmark", "--json=absent/rows.json"],
    ],
    ids=" ".join,
)
@pytest.mark.usefixtures("forked_workers")
def test_refused_input_gives_one_line_and_status_2(arguments, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 2
    output = capsys.readouterr()
    assert output.out == ""
    assert output.err.startswith("error: ")
    assert output.err.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "command", ["train", "evaluate", "scan", "profile", "sweep", "survey", "benchmark", "dmc"]
)
def test_help_is_short_and_imports_no_jax(command):
    done = python("-X", "importtime", "-m", "nnvmc", command, "--help")
    assert done.returncode == 0
    assert f"usage: nnvmc {command}" in done.stdout
    assert len(done.stdout.splitlines()) < 25
    assert " jax\n" not in done.stderr


def test_the_driver_imports_no_heavy_library_that_a_run_may_not_need():
    heavy = {"pyscf", "matplotlib", "ase", "triton", "scipy.optimize", "scipy.integrate"}
    code = f"import sys, nnvmc.train.automatic, nnvmc.run.driver; print({heavy} & {{*sys.modules}})"
    assert python("-c", code).stdout.strip() == "set()"


def test_ctrl_c_saves_and_a_users_ansatz_is_imported_only_on_request(tmp_path):
    changes = {"ansatz__name": "user_models:Hydrogenic", "system__molecule": "H"}
    arguments = tiny_arguments(tmp_path, **changes, train__steps=10**8, checkpoint__every=10**8)
    # A shell ignores SIGINT in background jobs, and a child would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(
        [sys.executable, "-m", "nnvmc.train", *arguments],
        stderr=subprocess.PIPE,
        text=True,
    )
    signal.signal(signal.SIGINT, before)
    try:
        while process.poll() is None and len(read_history(tmp_path / "train.csv")["step"]) < 3:
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        log = process.communicate(timeout=120)[1]
    finally:
        process.kill()
    assert process.returncode == 130, log
    assert "Traceback" not in log
    assert "\r" not in log
    saved = newest(tmp_path).header.step
    assert saved == len(read_history(tmp_path / "train.csv")["step"]) >= 3

    evaluate = "-m", "nnvmc", "evaluate", f"--workdir={tmp_path}"
    refused = forked(*evaluate)
    assert (refused.returncode, "--allow_import" in refused.stderr) == (2, True)
    assert "H: E = -0.500000" in forked(*evaluate, "--allow_import").stderr


@pytest.mark.parametrize(("molecule", "width"), [("CH4", 128), ("C2H6", 256)])
def test_the_energy_row_is_what_that_command_chooses_on_a_gpu(molecule, width):
    config = row_config(f"energy:{molecule}", {})
    assert (config["ansatz"]["name"], config["ansatz"]["width"]) == ("pairnet", width)
    assert (config["optimizer"]["name"], config["sampler"]["walkers"]) == ("spring", 1024)
    assert row_config("energy:H2", {"optimizer.name": "adam"})["optimizer"]["name"] == "adam"


@pytest.mark.slow
def test_benchmark_times_both_engines(tmp_path, capsys):
    sizes = ["--config.ansatz.layers=1", "--config.sampler.walkers=8", "--steps=2"]
    assert (
        main(["benchmark", f"--json={tmp_path}/b.json", "--rows=small:H", "--peers", *sizes]) == 0
    )
    (row,) = json.loads((tmp_path / "b.json").read_text())
    assert (row["ansatz"], row["molecule"], row["precision"]) == ("ferminet", "H", "float32")
    assert row["start_s"] > row["compile_s"] > 0 < row["peak_bytes"]
    assert row["speedup"] == row["peers"]["step_ms"] / row["step_ms"]
    assert f"{row['speedup']:.1f}x" in capsys.readouterr().out


@pytest.mark.slow
def test_benchmark_compares_the_ways_of_a_convolution(tmp_path):
    sizes = [f"--json={tmp_path}/b.json", "--config.sampler.walkers=2", "--steps=1"]
    assert main(["benchmark", "--convolution", "--rows=paulinet:Ne", *sizes]) == 0
    stored, _, _, twin, *_ = json.loads((tmp_path / "b.json").read_text())
    assert stored["temporary_bytes"] > 2 * twin["temporary_bytes"]
    assert main(["benchmark", "--chains=12", "--config.ansatz.cutoff=2", *sizes]) == 0
    rows = json.loads((tmp_path / "b.json").read_text())
    assert [row["way"] for row in rows] == ["all pairs", "list of 4"] * 2
    assert main(["benchmark", "--convolution", "--rows=small:H2"]) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "fields"),
    [
        (["--cumulenes=12,16", "--config.ansatz.width=8"], ["moves_ms", "ratios_ms", "exponent"]),
        (["--states=2", "--rows=small:H2"], ["base_ms", "ratio"]),
        (["--dmc", "--rows=small:H2"], ["base_ms", "ratio"]),
    ],
)
def test_the_benchmarks_of_fire_states_and_dmc(arguments, fields, tmp_path):
    sizes = "--steps=1", "--config.sampler.walkers=8", f"--json={tmp_path / 'rows.json'}"
    assert main(["benchmark", *arguments, *sizes]) == 0
    row = json.loads((tmp_path / "rows.json").read_text())[-1]
    assert all(row[name] > 0 for name in fields)
