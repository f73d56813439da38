"""Calling a function in a fresh process.

XLA reads its flags once, an allocator never forgets its peak, and a bad flag ends the process, so
every measurement gets a process of its own. The caller never touches the device.
"""

import contextlib
import fcntl
import gc
import importlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeVar

from nnvmc.errors import InputError, OutOfMemoryError, RunError, warn
from nnvmc.report.messages import reporting
from nnvmc.runtime import xla

_Result = TypeVar("_Result")

Status = Literal["refused", "unknown_flag", "out_of_memory", "timeout", "crashed"]

SHARING_THE_DEVICE = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class WorkerError(RunError):
    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


@contextlib.contextmanager
def as_input_error(*statuses: Status) -> Iterator[None]:
    """Within the block, a worker that ends in one of these ways has refused the user's input."""
    try:
        yield
    except WorkerError as error:
        raise InputError(str(error)) if error.status in statuses else error from None


def check_importable(config: Mapping[str, object]) -> None:
    for kind, section in config.items():
        if isinstance(section, Mapping) and str(section.get("name")).startswith("__main__:"):
            raise InputError(
                f"Measurements run in a fresh process, which cannot see {section['name']}. Move "
                f"the class into a file, and set {kind}.name to FILE:Class, without the .py."
            )


def cold_cache(folder: Path) -> dict[str, str]:
    """The environment for a compile cache of its own, which a later process can then reuse."""
    return {
        "JAX_ENABLE_COMPILATION_CACHE": "true",  # it is not the one that a user switches off
        "JAX_COMPILATION_CACHE_DIR": str(folder),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }


def take_turn(lock: str | None) -> None:
    """Wait until no other worker that names the file `lock` uses the device.

    The turn lasts as long as this process does, since it holds the device's memory until then.
    """
    if lock:
        with contextlib.suppress(OSError):  # a file system without locks, of which the log has told
            fcntl.flock(os.open(lock, os.O_CREAT | os.O_WRONLY), fcntl.LOCK_EX)


@contextlib.contextmanager
def untimed_turn(lock: str) -> Iterator[None]:
    """Keep the workers that take turns waiting, while untimed work uses the device."""
    with open(lock, "a+") as file:
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_SH)
        yield


def call(
    function: Callable[..., _Result],
    arguments: Mapping[str, object],
    environment: Mapping[str, str] | None = None,
    timeout: float | None = None,
    launcher: Sequence[str] = (),
) -> _Result:
    """`function(**arguments)`, with JSON values both ways. Its warnings are logged here.

    `environment` is added to the user's own, and `launcher` precedes the command.
    """
    variables = xla.users_environment() | dict(environment or {})
    variables["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    request = {"module": function.__module__, "name": function.__name__, "arguments": arguments}
    with tempfile.TemporaryDirectory(prefix="nnvmc-") as folder:
        Path(folder, "request.json").write_text(json.dumps(request))
        try:
            done = subprocess.run(
                [*launcher, sys.executable, "-m", __name__, folder],
                env=variables,
                timeout=timeout,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
        except subprocess.TimeoutExpired:
            raise WorkerError("timeout", f"No result after {timeout:g} s.") from None
        if not Path(folder, "answer.json").exists():
            raise _diagnose(done.returncode, done.stdout)
        answer = json.loads(Path(folder, "answer.json").read_text())
    for warning in answer["warnings"]:
        warn(warning)
    if "failure" in answer:
        raise WorkerError(*answer["failure"])
    return answer["result"]


def _diagnose(code: int, output: str) -> WorkerError:
    if found := re.search(r"(Unknown flags? in XLA_FLAGS|Couldn't interpret value).*", output):
        return WorkerError("unknown_flag", found[0].strip())
    if code == -signal.SIGKILL:
        return WorkerError("out_of_memory", "Killed, most likely for want of host memory.")
    ending = f"Exit status {code}." if code >= 0 else f"{signal.strsignal(-code)}."
    lines = [line for line in output.splitlines() if line.strip()]
    causes = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b|F\d{4} ", line)]
    return WorkerError("crashed", " ".join([ending, *(causes or lines)[-1:]])[:500])


def _serve(folder: Path) -> None:
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()
    request = json.loads((folder / "request.json").read_text())
    function = getattr(importlib.import_module(request["module"]), request["name"])
    with reporting() as warnings:
        answer: dict[str, object] = {}
        try:
            answer["result"] = function(**request["arguments"])
        except InputError as error:
            answer["failure"] = "refused", str(error)
        except OutOfMemoryError as error:
            answer["failure"] = "out_of_memory", str(error)
        except RunError as error:
            answer["failure"] = "crashed", str(error)
    (folder / "answer.json").write_text(json.dumps(answer | {"warnings": warnings.sentences}))
    gc.freeze()  # collecting a traced model's objects at exit would prolong the turn


def _end_with_parent(parent: int) -> None:
    """An orphan would hold the device, and spoil the times of the command that resumes."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
