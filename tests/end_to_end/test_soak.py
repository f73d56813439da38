"""Thirty kills at random moments. Run with `launch/test.sh -m slow -k soak -rP`."""

import collections
import random
import signal
import subprocess
import sys
import time

import pytest
from support import newest, tiny_arguments

from nnvmc.storage.archive import read_archive
from nnvmc.storage.history import read_history

N_KILLS, N_STEPS = 30, 4000
# A checkpoint every few steps, so that many kills fall into a write.
SIZES = {f"{stage}__steps": N_STEPS for stage in ("pretrain", "train", "evaluate")}
SIZES |= {"sampler__burn_in": 2000, "sampler__walkers": 64, "checkpoint__every": 5}


def start(workdir):
    command = [sys.executable, "-m", "nnvmc.train", *tiny_arguments(workdir, **SIZES)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def saved_steps(workdir):
    """How many steps of all stages are on the disk."""
    if (workdir / "evaluation.unfinished.npz").exists():
        return 2 * N_STEPS + read_archive(workdir / "evaluation.unfinished.npz").manifest["step"]
    checkpoint = newest(workdir)
    return (
        checkpoint.header.step + N_STEPS * (checkpoint.header.stage == "train") if checkpoint else 0
    )


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_soak(tmp_path):
    clean, soaked = tmp_path / "clean", tmp_path / "soaked"
    process = start(clean)
    log = process.communicate()[1]
    assert process.returncode == 0, log

    # Most kills come at a random point of the run's progress; the others while it starts up.
    rng = random.Random(0)
    marks = sorted(rng.sample(range(3 * N_STEPS - 200), N_KILLS))
    saved, hits = 0, collections.Counter()
    for mark in marks:
        process = start(soaked)
        if rng.random() < 0.25:
            time.sleep(rng.uniform(0, 6))
        else:
            while process.poll() is None and saved_steps(soaked) <= max(mark, saved):
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.05))
        process.kill()
        log = process.communicate()[1]
        assert process.returncode == -signal.SIGKILL, log
        assert "warning" not in log and "Traceback" not in log, log

        before, saved = saved, saved_steps(soaked)
        assert saved >= before
        if N_STEPS < saved < 2 * N_STEPS:  # at most the stretch being written, and the next
            assert 0 <= len(read_history(soaked / "train.csv")["step"]) + N_STEPS - saved <= 10
        stage = ("pretrain", "train", "evaluate")[saved // N_STEPS] if saved > before else "start"
        hits.update([stage] + ["in a write"] * any(soaked.rglob("*.partial")))

    process = start(soaked)
    log = process.communicate()[1]
    assert process.returncode == 0, log
    for name in ("train.csv", "result.json"):
        assert (soaked / name).read_bytes() == (clean / name).read_bytes()
    assert hits.keys() >= {"start", "pretrain", "train", "evaluate"}
    print(dict(hits))
