"""One run on several CPU devices, on several processes, and under the SLURM script."""

import json
import os
import signal
import socket
import subprocess
import sys
from unittest import mock

import jax
import numpy as np
import pytest
from support import (
    NNVMC,
    ROOT,
    STAGED,
    forked,
    newest,
    pair,
    sabotaged,
    tiny_arguments,
    tiny_config,
)

from nnvmc import InputError
from nnvmc.cli import main
from nnvmc.runtime import cluster
from nnvmc.storage.history import read_history
from nnvmc.train import train

# In float64, the order of a sum leaves no trace in the first eight digits of a few steps.
EXACT = STAGED | {"precision": "float64", "train__steps": 12}


def own_lines(done):
    """What nnvmc printed, without the libraries' notices."""
    return [line for line in done.stderr.splitlines() if line.startswith(("error", "Li", "train"))]


@pytest.mark.slow
def test_a_run_relayed_between_layouts_equals_one_on_a_single_device(tmp_path):
    alone = train(tiny_config(tmp_path / "alone", **EXACT))
    workdir, elsewhere = tmp_path / "relayed", tmp_path / "the follower's disk"
    arguments = ["train", *tiny_arguments(workdir, **EXACT)]
    follower = ["train", *tiny_arguments(elsewhere, **EXACT)]

    # A signal to one process stops both, at the same step.
    both = pair([*NNVMC, *arguments], [*sabotaged("train:1", "SIGTERM"), *follower])
    assert [done.returncode for done in both] == [-signal.SIGTERM] * 2, both
    assert "2 x cpu" in both[0].stderr
    stops = [newest(workdir).header.step]

    for n_devices in "421":
        command = [*sabotaged("train:1", "SIGTERM"), *arguments]
        done = forked(*command, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=n_devices)
        assert done.returncode == -signal.SIGTERM, done.stderr
        stops.append(newest(workdir).header.step)
    assert stops == [2, 4, 6, 8]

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
from nnvmc.engine.problem import Problem
from nnvmc.engine.offload import compile_training
from nnvmc.engine.states import fresh_state, with_fresh_optimizer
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
    old = with_fresh_optimizer(problem, fresh_state(problem))
    seen.clear()
    jax.eval_shape(problem.vmc.measure, old, problem.system)
    batches = sorted(seen)
    loop = compile_training(problem)
    state = loop.run(old, 1500, len)  # hangs if too many quick steps are queued
    shards = [len(shard.data) for shard in state.walkers.r.addressable_shards]
    print(json.dumps([batches, shards, old.walkers.r.is_deleted(), vars(exchange(loop.programs))]))
"""


def test_a_kernel_sees_its_own_devices_walkers_and_little_is_exchanged():
    done = forked("-c", SHARDS, timeout=200, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4")
    assert done.returncode == 0, done.stderr
    batches, shards, donated, exchanged = json.loads(done.stdout)
    assert (batches, shards, donated) == ([8], [8] * 4, True)
    assert exchanged["gathered_bytes"] == 32 * 4  # the local energies, for their median
    assert 0 < exchanged["summed_bytes"] < 250 * 4 + 64  # at most the gradient and a few means


def test_benchmark_counts_the_exchange(tmp_path, forked_workers):
    flags = ["--config.ansatz.layers=1", "--config.optimizer.name=adam", f"--json={tmp_path}/b"]
    assert main(["benchmark", "--rows=small:H", "--exchange=2", *flags]) == 0
    (row,) = json.loads((tmp_path / "b").read_text())
    # One layer over 4 own, 4 pair and 4 mean features; 4 determinants with their envelopes.
    n_params = (12 + 1) * 64 + 64 * 4 + 2 * 4
    assert row["summed_bytes"] == pytest.approx(4 * n_params, abs=64)


def srun(rank, visible, tasks="4(x2),1", node=1, **more):
    place = {"LOCALID": rank, "NODEID": node, "STEP_TASKS_PER_NODE": tasks} | more
    place |= {"JOB_ID": 7, "STEP_NODELIST": "localhost", "NTASKS": 9, "PROCID": 5}
    return {f"SLURM_{k}": str(x) for k, x in place.items()} | {"CUDA_VISIBLE_DEVICES": visible}


def mpirun(rank, visible):
    place = {"OMPI_COMM_WORLD_LOCAL_RANK": str(rank), "OMPI_COMM_WORLD_LOCAL_SIZE": "4"}
    return place | {"CUDA_VISIBLE_DEVICES": visible}


def joining(variables):
    """The GPUs that a task asks of JAX, and what it tells NCCL."""
    with (
        mock.patch.dict(os.environ, variables, clear=True),
        mock.patch.object(jax, "config", mock.Mock(values={"jax_platforms": None})),
        mock.patch.object(jax.distributed, "initialize") as initialize,
    ):
        cluster.join(None, None, None)
        nccl = {name: x for name, x in os.environ.items() if name.startswith("NCCL")}
    return initialize.call_args.kwargs["local_device_ids"], nccl


APART = {"NCCL_P2P_DISABLE": "1", "NCCL_NVLS_ENABLE": "0"}
OWN_NCCL = {"NCCL_P2P_LEVEL": "NVL", "NCCL_NVLS_ENABLE": "1"}
LAUNCHES = {
    "gpus-per-node": (srun(2, "0,1,2,3"), [2], {}),
    "gpus-per-task": (srun(2, "0", GPUS_PER_TASK=1), [0], APART),
    "its first task": (srun(0, "0", GPUS_PER_TASK=1), [0], APART),
    "map_gpu, by UUID": (srun(3, "GPU-4f2a"), [0], APART),
    "two each": (srun(1, "2,3", "2", 0, GPUS_PER_TASK="h100:2"), [0, 1], APART),
    "two each, unbound": (srun(1, "0,1,2,3", "2", 0, GPUS_PER_TASK=2), [2, 3], {}),
    "alone on its node": (srun(0, "0", node=2, GPUS_PER_TASK=1), [0], {}),
    "the user's ids": (srun(2, "0,1") | {"JAX_LOCAL_DEVICE_IDS": "1"}, None, {}),
    "the user's NCCL": (srun(2, "0") | OWN_NCCL, [0], OWN_NCCL),
    "no GPU": (srun(2, ""), None, {}),
    "a batch script": ({"SLURM_LOCALID": "0", "CUDA_VISIBLE_DEVICES": "0,1"}, None, {}),
    "mpirun in a job": (srun(0, "") | mpirun(3, "0,1,2,3"), [3], {}),
    "mpirun with a wrapper": (mpirun(3, "3"), [0], {}),
}


@pytest.mark.parametrize(("variables", "gpus", "nccl"), LAUNCHES.values(), ids=LAUNCHES)
def test_a_task_takes_its_own_gpus_however_they_are_bound(variables, gpus, nccl):
    assert joining(variables) == (gpus, nccl)


def test_a_task_that_cannot_tell_its_gpu_is_refused():
    with pytest.raises(InputError, match=r"sees 2 GPUs.*4 tasks.*--gpu-bind=none"):
        joining(srun(0, "0,1"))


def test_jax_takes_the_only_gpu_that_a_later_task_sees():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    code = f"import jax; from nnvmc.runtime.cluster import join; join({address!r}, 1, 0)\n"
    code += "print(jax.config.values['jax_cuda_visible_devices'])"
    done = forked("-c", code, timeout=100, **srun(3, "0", GPUS_PER_TASK=1))
    assert done.stdout == "0\n", done.stderr


def submit(folder, mocks, *arguments, **variables):
    """The exit status of the SLURM script, with shell snippets in place of SLURM's commands."""
    for name, body in mocks.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    variables |= {"PATH": f"{folder}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    command = [ROOT / "launch" / "slurm.sh", *arguments]
    return subprocess.run(
        command, cwd=folder, env=variables | {"NNVMC_VENV": sys.prefix}
    ).returncode


@pytest.mark.parametrize(("stated", "used"), [("", "none"), ("single:1", "single:1")])
def test_the_slurm_script_lets_tasks_see_each_others_gpus(tmp_path, stated, used):
    mocks = {"srun": 'printf %s "$SLURM_GPU_BIND" > bind'}
    submit(tmp_path, mocks, "config.py", SLURM_GPUS_PER_TASK="1", SLURM_GPU_BIND=stated)
    assert (tmp_path / "bind").read_text() == used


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
    molecule = "--config.system.molecule=H 0 0 0; $(touch run) *"
    assert submit(tmp_path, mocks, "my config.py", molecule) == status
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


@pytest.mark.slow
@pytest.mark.parametrize("ansatz", ["ferminet", "fire"])
def test_several_states_and_their_dmc_are_the_same_on_two_processes(ansatz, tmp_path):
    keys = EXACT | {"system__states": 2, "optimizer__name": "spring", "ansatz__name": ansatz}
    keys |= {"train__steps": 4, "system__molecule": "LiH"}
    short = "--state=1", "--steps=16", "--config.dmc.equilibration=0.1"
    alone = train(tiny_config(tmp_path / "alone", **keys))
    assert main(["dmc", f"--workdir={tmp_path / 'alone'}", *short]) == 0
    for command in (
        ["train", *tiny_arguments(tmp_path / "both", **keys)],
        ["dmc", f"--workdir={tmp_path / 'both'}", *short],
    ):
        both = pair([*NNVMC, *command], [*NNVMC, *command])
        assert [done.returncode for done in both] == [0, 0], both
    states = json.loads((tmp_path / "both/result.json").read_text())["states"]
    for name in "energy", "oscillator_strength":
        assert states[1][name] == pytest.approx(alone.states[1][name], rel=1e-4)
    one, two = (json.loads(path.read_text())["energy"] for path in tmp_path.rglob("dmc.json"))
    assert one == pytest.approx(two, rel=1e-4)
