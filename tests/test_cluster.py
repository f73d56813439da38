"""One run on several CPU devices, on several processes, and under the SLURM script."""

import concurrent.futures
import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, STAGED, newest, python, sabotaged, slow, tiny_arguments, tiny_config

from nnvmc.cli import main
from nnvmc.storage.history import read_history
from nnvmc.train import train

# In float64, the order of a sum leaves no trace in the first eight digits of a few steps.
EXACT = STAGED | {"precision": "float64", "train__steps": 12}
NNVMC = ["-m", "nnvmc"]


def pair(leader, follower):
    """Two commands, as the processes of one run on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def start(rank, command):
        place = f"--distributed=127.0.0.1:{port},2,{rank}"
        return python(*command, place, JAX_PLATFORMS="cpu", timeout=240)

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return list(pool.map(start, (0, 1), (leader, follower)))


def own_lines(done):
    """What nnvmc printed, without the libraries' notices."""
    return [line for line in done.stderr.splitlines() if line.startswith(("error", "Li", "train"))]


@pytest.mark.parametrize("device_counts", ["4", slow("421")])
def test_a_run_relayed_between_layouts_equals_one_on_a_single_device(tmp_path, device_counts):
    alone = train(tiny_config(tmp_path / "alone", **EXACT))
    workdir, elsewhere = tmp_path / "relayed", tmp_path / "the follower's disk"
    arguments = ["train", *tiny_arguments(workdir, **EXACT)]
    follower = ["train", *tiny_arguments(elsewhere, **EXACT)]

    # A signal to one process stops both, at the same step.
    both = pair([*NNVMC, *arguments], [*sabotaged("train:1", "SIGTERM"), *follower])
    assert [done.returncode for done in both] == [-signal.SIGTERM] * 2, both
    assert "2 x cpu" in both[0].stderr
    stops = [newest(workdir).header.step]

    for n_devices in device_counts:
        command = [*sabotaged("train:1", "SIGTERM"), *arguments]
        done = python(*command, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=n_devices)
        assert done.returncode == -signal.SIGTERM, done.stderr
        stops.append(newest(workdir).header.step)
    assert stops == [2, 4, 6, 8][: 1 + len(device_counts)]

    both = pair([*NNVMC, *arguments], [*NNVMC, *follower])
    assert [done.returncode for done in both] == [0, 0], both
    assert own_lines(both[0]) and not own_lines(both[1])
    assert not elsewhere.exists()

    ours, theirs = (read_history(folder / "train.csv") for folder in (workdir, tmp_path / "alone"))
    for name, column in theirs.items():
        np.testing.assert_allclose(ours[name], column, rtol=1e-7, err_msg=name)
    for name, array in newest(tmp_path / "alone").archive.arrays.items():
        relayed = newest(workdir).archive.arrays[name]
        np.testing.assert_allclose(relayed, array, rtol=1e-6, atol=1e-9, err_msg=name)
    result = json.loads((workdir / "result.json").read_text())
    assert [result["energy"], result["error"]] == pytest.approx([alone.energy, alone.error], 1e-8)


def test_processes_with_different_configs_are_refused_in_one_message(tmp_path):
    both = pair(*([*NNVMC, "train", *tiny_arguments(tmp_path / "a", seed=n)] for n in (0, 1)))
    assert [done.returncode for done in both] == [2, 2], both
    assert [line[:40] for done in both for line in own_lines(done)] == [
        "error: The processes disagree about seed"
    ]
    assert not list(tmp_path.iterdir())


SHARDS = """
import json, flax.linen as nn, jax, jax.numpy as jnp
from support import tiny_config
from nnvmc.build import Problem
from nnvmc.offload import compile_training
from nnvmc.profiling.exchange import exchange

seen = set()

@jax.custom_batching.custom_vmap
def kernel(r):
    return jnp.linalg.norm(r)

@kernel.def_vmap
def _(n_walkers, is_batched, r):
    seen.add(n_walkers)
    return jnp.linalg.norm(r, axis=(1, 2)), True

class Model(nn.Module):
    @nn.compact
    def __call__(self, system, r):
        return 1.0, -self.param("a", nn.initializers.ones, (250,)).mean() * kernel(r)

class Probe:
    exact = True
    def __call__(self, key, log_abs, r):
        return log_abs(r)

names = dict(ansatz__name="__main__:Model", laplacian__name="__main__:Probe", system__molecule="H")
problem = Problem.from_config(tiny_config("unused", **names, optimizer__name="adam"))
with problem.activated():
    old = problem.with_fresh_optimizer(problem.fresh_state())
    seen.clear()
    jax.eval_shape(problem.vmc.measure, old, problem.system)
    batches = sorted(seen)
    loop = compile_training(problem)
    state = loop.run(old, 1500, len)  # hangs if too many quick steps are queued
    shards = [len(shard.data) for shard in state.walkers.r.addressable_shards]
    print(json.dumps([batches, shards, old.walkers.r.is_deleted(), vars(exchange(loop.programs))]))
"""


def test_a_kernel_sees_its_own_devices_walkers_and_little_is_exchanged():
    done = python("-c", SHARDS, timeout=200, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4")
    assert done.returncode == 0, done.stderr
    batches, shards, donated, exchanged = json.loads(done.stdout)
    assert (batches, shards, donated) == ([8], [8] * 4, True)
    assert exchanged["gathered_bytes"] == 32 * 4  # the local energies, for their median
    assert 0 < exchanged["summed_bytes"] < 250 * 4 + 64  # at most the gradient and a few means


def test_benchmark_counts_the_exchange(tmp_path):
    flags = ["--config.ansatz.layers=1", "--config.optimizer.name=adam", f"--json={tmp_path}/b"]
    assert main(["benchmark", "--rows=small:H", "--exchange=2", *flags]) == 0
    (row,) = json.loads((tmp_path / "b").read_text())
    # One layer over 4 own, 4 pair and 4 mean features; 4 determinants with their envelopes.
    n_params = (12 + 1) * 64 + 64 * 4 + 2 * 4
    assert row["summed_bytes"] == pytest.approx(4 * n_params, abs=64)


@pytest.mark.parametrize(
    ("status", "state", "requeued"),
    [
        (0, "RUNNING", False),
        (1, "RUNNING", False),
        (143, "RUNNING", True),
        (143, "CANCELLED", False),
    ],
)
def test_the_slurm_script_requeues_only_a_run_that_was_told_to_stop(
    tmp_path, status, state, requeued
):
    mocks = {
        "srun": f'printf "%s\\n" "$@" > srun.log; exit {status}',
        "squeue": f"echo {state}",
        "scontrol": 'echo "$@" > scontrol.log',
    }
    for name, body in mocks.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    variables["NNVMC_VENV"] = sys.prefix
    molecule = "--config.system.molecule=H 0 0 0; $(touch run) *"
    command = [ROOT / "launch" / "slurm.sh", "my config.py", molecule]
    assert subprocess.run(command, cwd=tmp_path, env=variables).returncode == status
    arguments = (tmp_path / "srun.log").read_text().splitlines()
    assert arguments[1:] == [
        "-m",
        "nnvmc.train",
        "--distributed",
        "--config=my config.py",
        molecule,
    ]
    requests = [path.read_text() for path in tmp_path.glob("scontrol.log")]
    assert requests == (["requeue 7\n"] if requeued else [])
