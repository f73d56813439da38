"""Several processes on one run. They compute together, and only the leader touches the files.

In a lone process nothing here starts JAX. In a cluster, every process must make the same calls
of `from_leader`, `largest` and `check_same`, in the same order.
"""

import functools
import ipaddress
import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec

import jax
import numpy as np
from flax import serialization
from jax.experimental import multihost_utils

from nnvmc.errors import InputError, RunError
from nnvmc.runtime import compat

P = ParamSpec("P")

_SHARED_ERRORS = InputError, RunError


def join(coordinator: str | None, n_processes: int | None, rank: int | None) -> None:
    """Connect to the other processes. What is None comes from SLURM or Open MPI."""
    # That service would swallow SIGTERM, on which a run saves and ends.
    jax.config.update("jax_enable_preemption_service", False)
    # JAX would listen on every interface even for a run that never leaves the machine.
    bind = coordinator if coordinator and _is_loopback(coordinator) else None
    gpus = _claim_gpus()
    try:
        jax.distributed.initialize(
            coordinator, n_processes, rank, local_device_ids=gpus, coordinator_bind_address=bind
        )
    except ValueError as error:
        raise InputError(
            f"Cannot find the other processes: {error} Start them with srun or mpirun, or give "
            "--distributed=HOST:PORT,N,RANK."
        ) from None


def leave() -> None:
    """Disconnect, once every process has come to do so."""
    jax.distributed.shutdown()


def is_alone() -> bool:
    return compat.process_place()[1] == 1


def is_leader() -> bool:
    return compat.process_place()[0] == 0


def leader_only(function: Callable[P, None]) -> Callable[P, None]:
    """`function` in the leader, and nothing in the others, which do not wait for it."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
        if is_leader():
            function(*args, **kwargs)

    return guarded


def from_leader(compute: Callable[[], Any]) -> Any:
    """The leader's `compute()`, or its error, in every process.

    The value may nest dictionaries, lists, NumPy arrays, numbers, text and None.
    """
    if is_alone():
        return compute()
    message = b""
    if is_leader():
        try:
            outcome = {"value": compute()}
        except _SHARED_ERRORS as error:
            outcome = {"kind": int(isinstance(error, RunError)), "error": str(error)}
        message = serialization.msgpack_serialize(outcome)
    outcome = serialization.msgpack_restore(_broadcast(message))
    if "error" in outcome:
        raise _SHARED_ERRORS[outcome["kind"]](outcome["error"])
    return outcome["value"]


def json_from_leader(compute: Callable[[], object]) -> Any:
    """`from_leader` for JSON values. Tuples arrive as lists, in the leader too."""
    return json.loads(from_leader(lambda: json.dumps(compute())))


def largest(number: int) -> int:
    """The largest of the processes' numbers."""
    if is_alone():
        return number
    return int(multihost_utils.process_allgather(np.int32(number)).max())


def check_same(fields: Mapping[str, object]) -> None:
    """Refuse to go on unless every process holds the same JSON values."""
    own = {name: json.dumps(value, sort_keys=True) for name, value in fields.items()}
    leaders = from_leader(lambda: own)
    names = sorted(leaders)
    differing = [i + 1 for i, name in enumerate(names) if own.get(name) != leaders[name]]
    if found := largest(max(differing, default=0)):
        raise InputError(
            f"The processes disagree about {names[found - 1]}. Give each the same command and the "
            "same input files."
        )


def _claim_gpus() -> list[int] | None:
    """This task's GPUs, numbered among those that it sees. None leaves the choice to JAX.

    JAX takes the task's rank on its node, which is right only if all tasks see all GPUs.
    """
    env = os.environ
    if is_mpi := "OMPI_COMM_WORLD_LOCAL_RANK" in env:  # first, since mpirun may run under SLURM
        rank, share = int(env["OMPI_COMM_WORLD_LOCAL_RANK"]), 1
        tasks = int(env.get("OMPI_COMM_WORLD_LOCAL_SIZE", rank + 1))
    elif "SLURM_LOCALID" in env and "SLURM_STEP_NODELIST" in env:
        rank = int(env["SLURM_LOCALID"])
        tasks = max(rank + 1, _slurm_tasks_on_this_node())
        counts = re.findall(r"(?:^|[:,])(\d+)(?=,|$)", env.get("SLURM_GPUS_PER_TASK", ""))
        share = sum(map(int, counts)) or 1  # as in "2" or "h100:2"
    else:
        return None
    seen = len(re.findall(r"[^,\s]+", env.get("CUDA_VISIBLE_DEVICES", "")))
    has_its_own = seen == share
    if has_its_own and tasks > 1 and not is_mpi:
        # SLURM's cgroups bar a task from its neighbours' GPUs, which NCCL would try to map.
        if "NCCL_P2P_LEVEL" not in env:
            env.setdefault("NCCL_P2P_DISABLE", "1")
        env.setdefault("NCCL_NVLS_ENABLE", "0")
    if not seen or env.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    if has_its_own:
        return list(range(share))
    if seen < tasks * share and jax.config.values["jax_platforms"] != "cpu":
        raise InputError(
            f"This task sees {seen} GPUs, and its node has {tasks} tasks, so it cannot tell which "
            "are its own. Start one task for each GPU, with --gpu-bind=none or --gpus-per-task=1, "
            "or set JAX_LOCAL_DEVICE_IDS in each."
        )
    return list(range(rank * share, (rank + 1) * share))


def _slurm_tasks_on_this_node() -> int:
    """SLURM writes "4(x2),3" for nodes with 4, 4 and 3 tasks."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
    return counts[int(os.environ.get("SLURM_NODEID", 0))] if counts else 0


def _broadcast(message: bytes) -> bytes:
    n_words = largest(-(-(8 + len(message)) // 4))
    framed = len(message).to_bytes(8) + message
    words = np.frombuffer(framed.ljust(4 * n_words, b"\0"), np.uint32)
    framed = np.asarray(multihost_utils.broadcast_one_to_all(words), np.uint32).tobytes()
    return framed[8 : 8 + int.from_bytes(framed[:8])]


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
