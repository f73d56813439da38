import gc
import importlib.metadata
import os
import shutil
import tempfile
import time
from pathlib import Path

import hypothesis
import pytest

# Tests share compiled programs with each other, but not with the user's own cache.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="nnvmc-tests-")
    os.environ["XDG_CACHE_HOME"] = _cache.name
    os.environ["TRITON_CACHE_DIR"] = f"{_cache.name}/triton"
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.02"
    os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = "-1"  # under a limit, a write reads the folder
    # The workers fill the cores, so a library's own threads would only spin.
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    )
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # subprocesses share a GPU

gc.set_threshold(100_000, 50, 100)  # tracing makes many objects, and few of them are garbage

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    # The quick suite's time goes to compiling, and nearly half of that to optimising machine code.
    if config.getoption("markexpr") == "not slow and not gpu":
        quick = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
        if importlib.metadata.version("jax").startswith("0.10."):  # its older emitters halve it
            quick += " --xla_cpu_use_fusion_emitters=false --xla_cpu_opt_preset=FAST_COMPILE"
        os.environ.setdefault("XLA_FLAGS", quick)


def pytest_sessionfinish():
    gc.freeze()  # pytest and Python would go through all that was traced, several times


@pytest.fixture(scope="session", autouse=True)
def _process_settings():
    import sharing

    from nnvmc.runtime import xla

    xla.guard_against_lapack_deadlock()  # the oracles call jnp.linalg
    xla.XlaSettings().apply()
    sharing.install()


@pytest.fixture(autouse=True)
def _room_for_programs():
    import sharing

    started = time.monotonic()
    yield
    if time.monotonic() - started > 1:  # a shorter test has compiled little
        sharing.forget_if_crowded()


@pytest.fixture
def monkeypatch(monkeypatch):
    """A patch may change what a step traces, so a test with patches shares no steps."""
    monkeypatch.setattr("sharing.is_on", False)
    return monkeypatch


@pytest.fixture
def forked_workers():
    import forking

    with forking.workers():
        yield


@pytest.fixture
def float64():
    import jax  # not above, since it reads its variables on import

    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """The directory and the result of a finished run, which nothing disturbed."""
    from support import STAGED, tiny_config

    from nnvmc.train import train

    workdir = tmp_path_factory.mktemp("original")
    return workdir, train(tiny_config(workdir, **STAGED))


@pytest.fixture
def workdir(original, tmp_path):
    """A copy of that directory, to change."""
    return shutil.copytree(original[0], tmp_path / "copy")


@pytest.fixture(scope="session")
def fitted(tmp_path_factory):
    """The directory and the result of a fit to noisy Morse clusters, which are in `labels.xyz`."""
    import ase.io
    from support import SMALL_FIT, configured, morse_frames

    from nnvmc.potential import fit

    workdir = tmp_path_factory.mktemp("fitted")
    ase.io.write(workdir / "labels.xyz", morse_frames(120, noise=0.03))
    return workdir, fit(workdir / "labels.xyz", workdir, configured(**SMALL_FIT))
