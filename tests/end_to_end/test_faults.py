"""Runs that are killed, signalled, starved of disk or no longer finite."""

import json
import os
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import STAGED, contents, forked, newest, on_cpu, sabotaged, tiny_arguments, tiny_config

import nnvmc
from nnvmc.cli import main
from nnvmc.storage.archive import write_archive
from nnvmc.storage.claims import TRAINING
from nnvmc.storage.history import read_history
from nnvmc.storage.workdir import Workdir
from nnvmc.train import train
from nnvmc.vmc import lost_walkers

HYDROGEN = {"ansatz__name": "user_models:Hydrogenic", "system__molecule": "H"}
RECKLESS = HYDROGEN | {"optimizer__name": "user_models:Reckless", "evaluate__steps": 0}


@on_cpu
def test_a_run_survives_a_fault_in_every_stage_and_ends_as_if_it_had_met_none(original, tmp_path):
    def attempt(moment, faults, steps="shared"):
        arguments = tiny_arguments(tmp_path, **STAGED)
        done = forked(*sabotaged(moment, faults), "train", *arguments, TEST_STEPS=steps)
        assert "Traceback" not in done.stderr
        return done

    assert attempt("pretrain:9", "SIGKILL").returncode == -signal.SIGKILL
    assert attempt("burn-in:5", "SIGKILL").returncode == -signal.SIGKILL
    assert (newest(tmp_path).header.stage, newest(tmp_path).header.step) == ("pretrain", 10)

    assert attempt("writing:train_000000008.npz", "SIGKILL").returncode == -signal.SIGKILL
    assert newest(tmp_path).header.step == 4

    saved = {k: x for k, x in contents(tmp_path / "checkpoints").items() if k.suffix == ".npz"}
    done = attempt("train:5", "FULL_DISK")
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(f"error: Cannot write {tmp_path}/checkpoints")
    assert contents(tmp_path / "checkpoints") == saved

    done = attempt("train:5", "SIGTERM,SIGTERM", "traced again")  # which must change no bit
    assert done.returncode == -signal.SIGTERM
    assert newest(tmp_path).header.step == len(read_history(tmp_path / "train.csv")["step"]) == 6

    done = attempt("evaluate:1", "SIGINT")
    assert (done.returncode, "saved at step 2." in done.stderr) == (130, True)
    done = attempt("writing:result.json", "SIGKILL")
    assert (done.returncode, "evaluation at step 2." in done.stderr) == (-signal.SIGKILL, True)

    assert main(["train", *tiny_arguments(tmp_path, **STAGED)]) == 0
    for name in ("train.csv", "result.json"):
        assert (tmp_path / name).read_bytes() == (original[0] / name).read_bytes()
    for name in ("evaluation.npz", "params.npz"):
        with np.load(tmp_path / name) as ours, np.load(original[0] / name) as theirs:
            for key in set(theirs) - {"manifest"}:
                np.testing.assert_array_equal(ours[key], theirs[key])
    assert not [*tmp_path.rglob("*.partial"), *tmp_path.glob("*unfinished*")]


def test_a_second_process_is_refused(workdir):
    with Workdir(workdir).claim(TRAINING):
        before = contents(workdir)
        done = forked("-m", "nnvmc.train", *tiny_arguments(workdir, train__steps=99))
        assert main(["evaluate", f"--workdir={workdir}"]) == 2
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("error: Another process is running")
    assert contents(workdir) == before


def test_an_unwritable_directory_is_refused(workdir):
    command = [sys.executable, "-m", "nnvmc.train", *tiny_arguments(workdir, train__steps=99)]
    if os.geteuid() == 0:  # root would ignore the permissions
        command = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all", *command]
    before = contents(workdir)
    (workdir / "checkpoints").chmod(0o555)
    done = subprocess.run(command, capture_output=True, text=True)
    (workdir / "checkpoints").chmod(0o755)
    if done.stderr.startswith("setpriv"):
        pytest.skip(done.stderr)
    assert (done.returncode, "checkpoints is not writable" in done.stderr) == (2, True), done.stderr
    assert contents(workdir) == before


def test_one_update_that_is_not_finite_is_skipped_and_counted(tmp_path):
    result = train(tiny_config(tmp_path, **RECKLESS, optimizer__at=3))
    assert list(read_history(tmp_path / "train.csv")["skipped"]) == [0, 0, 1, 0, 0, 0, 0, 0]
    assert "1 of 8 updates were not finite and were skipped." in result.warnings
    assert nnvmc.load(tmp_path).params["zeta"] == 1


def test_a_run_that_an_update_ruins_stops_and_goes_on_from_the_checkpoint_before(tmp_path, capsys):
    keys = RECKLESS | {"train__steps": 50, "checkpoint__every": 1, "checkpoint__keep": 2}
    ruin = {"optimizer__at": 5, "optimizer__change": "1e30"}  # finite, but its square is not
    assert main(["train", *tiny_arguments(tmp_path, **keys, **ruin)]) == 1
    error = capsys.readouterr().err
    assert "20 updates in a row were not finite, from step 6" in error
    assert "Lower optimizer.learning_rate" in error
    assert not (tmp_path / "result.json").exists()
    wf = nnvmc.load(tmp_path)
    assert (wf.steps, wf.params["zeta"]) == (4, 1)

    assert main(["train", *tiny_arguments(tmp_path, **keys, optimizer__at=0)]) == 0
    assert json.loads((tmp_path / "result.json").read_text())["energy"] == pytest.approx(-0.5)
    assert list(read_history(tmp_path / "train.csv")["step"]) == list(range(1, 51))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"ansatz__name": "user_models:BrokenGradient"}, "derivative in the parameter a is not"),
        ({"ansatz__name": "user_models:BrokenSlope"}, "in the electrons' positions are not"),
        (HYDROGEN | {"optimizer__name": "user_models:Singular"}, "the optimiser's step is not"),
    ],
)
def test_a_run_that_is_never_finite_stops_with_the_real_cause(tmp_path, changes, cause):
    keys = {"system__molecule": "H", "train__steps": 100, "checkpoint__every": 5} | changes
    with pytest.raises(nnvmc.RunError, match=f"20 updates in a row.*{cause}") as caught:
        train(tiny_config(tmp_path, **keys))
    assert "learning_rate" not in str(caught.value)
    assert read_history(tmp_path / "train.csv")["skipped"].all()
    assert nnvmc.load(tmp_path).steps == 0


def test_pretraining_blames_its_learning_rate_only_if_the_ansatz_is_sound(tmp_path):
    keys = {"system__molecule": "H", "ansatz__name": "user_models:BrokenGradient"}
    with pytest.raises(nnvmc.RunError, match=r"Pre-training.*parameter a"):
        train(tiny_config(tmp_path, **keys, pretrain__steps=5))


def with_strays(workdir, distances):
    """Moves an electron of each of the first walkers so many bohr away."""
    stored = newest(workdir).archive
    stored.arrays["walkers/r"][: len(distances), 0] = np.outer(distances, [1, 0, 0])
    write_archive(stored.path, stored.manifest, stored.arrays)


def test_stray_walkers_are_replaced_and_counted(workdir):
    with_strays(workdir, [200, 500, np.nan])
    result = train(tiny_config(workdir, **STAGED | {"train__steps": 40}))
    assert not read_history(workdir / "train.csv")["skipped"].any()
    assert np.abs(newest(workdir).archive.arrays["walkers/r"]).max() < 30
    assert result.replaced_walkers == 3
    assert "were replaced: 3." in " ".join(nnvmc.evaluate(workdir).warnings)


@given(arrays(bool, st.tuples(st.integers(1, 9), st.integers(1, 3))))
@settings(max_examples=10)
def test_a_lost_walker_becomes_a_sound_one_of_its_own_molecule(is_lost):
    labels = np.arange(is_lost.size).reshape(is_lost.shape)
    new = np.asarray(jax.jit(lost_walkers.replaced)(labels[..., None, None], is_lost))[..., 0, 0]
    assert (new == labels)[~is_lost].all()
    assert (new % is_lost.shape[1] == labels % is_lost.shape[1]).all()
    assert (is_lost.ravel()[new] == is_lost.all(0)).all()


@pytest.mark.parametrize(
    ("key", "value"), [("sampler.walkers", 10**13), ("ansatz.determinants", 10**12)]
)
def test_a_run_too_large_for_memory_names_the_key(tmp_path, capsys, key, value):
    assert main(["train", *tiny_arguments(tmp_path, **{key: value})]) == 1
    assert key in capsys.readouterr().err.splitlines()[-1]


def test_running_out_of_memory_midway_names_the_key(tmp_path, monkeypatch):
    monkeypatch.setenv("TROUBLE", "memory")
    with pytest.raises(nnvmc.RunError, match=r"out of memory\. Lower sampler\.walkers"):
        train(tiny_config(tmp_path, **HYDROGEN, laplacian__name="user_models:Troubled"))
