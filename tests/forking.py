"""Python commands in processes that are forked from a server, which has done the imports.

A fresh process spends three seconds on them. The server never starts JAX's back end, so each child
still chooses its own devices and XLA flags.
"""

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import runpy
import subprocess
import sys
import tempfile
import threading
import types
import warnings
from pathlib import Path
from unittest import mock

import jax

from nnvmc.harness import isolation

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["preloaded"])
_reaping = threading.Lock()  # starting a child also reads the others' exit statuses

# JAX reads its variables on import. For any but these, a child has to start afresh.
_SETTINGS = {
    "JAX_PLATFORMS": str,
    "JAX_NUM_CPU_DEVICES": int,
    "JAX_ENABLE_X64": lambda text: text in ("1", "true"),
    "JAX_ENABLE_COMPILATION_CACHE": lambda text: text in ("1", "true"),
    "JAX_COMPILATION_CACHE_DIR": str,
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": float,
}


def run(command, env, cwd=None, timeout=None, stderr=None, **_):
    """As `subprocess.run` of Python with `-c`, `-m` or a script, which captures text."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "out"), Path(folder, "out" if stderr == subprocess.STDOUT else "err")
        arguments = command, dict(env), cwd or os.getcwd(), outputs
        child = _context.Process(target=_become, args=arguments)
        with _reaping:
            child.start()
        try:
            if not multiprocessing.connection.wait([child.sentinel], timeout):
                raise subprocess.TimeoutExpired(command, timeout)
        except BaseException:
            child.kill()
            raise
        finally:
            with _reaping:
                child.join()
        texts = (path.read_text(errors="replace") for path in outputs)
        return subprocess.CompletedProcess(command, child.exitcode, *texts)


@contextlib.contextmanager
def workers():
    """Forks the processes in which nnvmc measures."""
    with mock.patch.object(
        isolation, "subprocess", types.SimpleNamespace(**vars(subprocess) | {"run": run})
    ):
        yield


def _become(command, environment, cwd, outputs):
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    os.chdir(cwd)
    changed = {name for name, _ in environment.items() ^ os.environ.items() if "JAX_" in name}
    if not changed <= _SETTINGS.keys() & environment.keys():
        os.execve(sys.executable, command, environment)
    for name in changed:
        jax.config.update(name.lower(), _SETTINGS[name](environment[name]))
    os.environ.clear()
    os.environ.update(environment)

    warnings.filterwarnings("ignore", ".* found in sys.modules", RuntimeWarning)
    match command[1:]:
        case "-c", code, *arguments:
            sys.argv, main = ["-c", *arguments], types.ModuleType("__main__")
            sys.modules["__main__"] = main
            exec(code, vars(main))
        case "-m", *arguments:
            sys.argv = arguments
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        case _:
            sys.argv = command[1:]
            runpy.run_path(sys.argv[0], run_name="__main__")
