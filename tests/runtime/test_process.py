"""Process-wide state: XLA flags, the compile cache, and what importing does."""

import itertools
import json
import os

import filelock
import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache
from support import forked, python

from nnvmc import InputError
from nnvmc.runtime import cluster, xla
from nnvmc.runtime.xla import PRESETS, XlaSettings

APPLY = """
import json, os, sys, jax
from nnvmc.runtime.xla import XlaSettings
for _ in range(2):
    XlaSettings(sys.argv[1]).apply()
jax.devices()  # an unknown flag would end the process here
XlaSettings(sys.argv[1]).apply()
print(json.dumps(dict(os.environ, cache=jax.config.jax_compilation_cache_dir)))
"""


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_start_and_yield_to_the_users_flags(preset, tmp_path):
    mine = "--xla_gpu_enable_triton_gemm=true"
    done = forked("-c", APPLY, preset, XLA_FLAGS=mine, XDG_CACHE_HOME=str(tmp_path))
    assert done.returncode == 0, done.stderr
    environment = json.loads(done.stdout)
    expected = [flag for flag in PRESETS[preset].flags if "triton" not in flag]
    assert environment["XLA_FLAGS"].split() == [*expected, mine]
    assert environment["cache"] == str(tmp_path / "nnvmc" / "xla")


def test_low_memory_turns_off_autotuning_and_preallocation(monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE")
    environment = json.loads(forked("-c", APPLY, "low_memory", XLA_FLAGS="").stdout)
    assert environment["XLA_FLAGS"] == "--xla_gpu_autotune_level=0"
    assert environment["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


def test_a_promise_that_comes_too_late_is_refused():
    jax.devices()
    with pytest.raises(InputError, match="already started"):
        XlaSettings("deterministic").apply()


LIMIT = "jax_compilation_cache_max_size"
FACTORS = itertools.count(2)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The default folder of a process that has not yet applied its settings."""
    fresh = {"jax_enable_compilation_cache": True, "jax_compilation_cache_dir": None, LIMIT: -1}
    fresh["jax_persistent_cache_min_compile_time_secs"] = 0.0
    before = {name: jax.config.values[name] for name in fresh}
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv(LIMIT.upper())
    monkeypatch.setattr(xla, "_compile_cache", type(xla._compile_cache)())

    def configure(settings):
        for name, value in settings.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    configure(fresh)
    yield tmp_path / "nnvmc" / "xla"
    configure(before)


def stores_a_program(folder, wanted=True):
    XlaSettings(cache=wanted).apply(insist=False)
    before, factor = set(folder.glob("*-cache")), next(FACTORS)
    jax.jit(lambda x: factor * x)(1.0)
    return bool(set(folder.glob("*-cache")) - before)


def test_the_variable_that_switches_off_jaxs_cache_wins(tmp_path):
    variables = {"JAX_ENABLE_COMPILATION_CACHE": "false", "XDG_CACHE_HOME": str(tmp_path)}
    done = python("-c", APPLY + "assert not XlaSettings().may_cache", "default", **variables)
    assert done.returncode == 0, done.stderr
    assert not list(tmp_path.iterdir())


def test_the_cache_follows_each_config_but_stays_off_if_the_user_says_so(cache):
    assert [stores_a_program(cache, x) for x in (True, False, True)] == [True, False, True]
    jax.config.update("jax_enable_compilation_cache", False)
    assert [stores_a_program(cache, x) for x in (False, True)] == [False, False]


@pytest.mark.parametrize("is_users", [False, True])
def test_a_folder_that_grew_without_a_limit_loses_its_oldest_entries(cache, monkeypatch, is_users):
    if is_users:
        jax.config.update(LIMIT, 250_000)
    else:
        monkeypatch.setattr(xla, "CACHE_BYTES", 250_000)
    cache.mkdir(parents=True)
    for name, written in {"a": 3, "b": 1, "c": 4, "d": 2}.items():
        (cache / f"{name}-cache").write_bytes(bytes(100_000))
        os.utime(cache / f"{name}-cache", (written, written))
    assert stores_a_program(cache)
    assert sorted(path.name for path in cache.glob("?-cache")) == ["a-cache", "c-cache"]


@pytest.mark.parametrize("is_late", [False, True])
def test_a_folder_of_the_users_gets_no_limit(cache, tmp_path, is_late):
    if is_late:
        XlaSettings().apply(insist=False)
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "mine"))
    assert stores_a_program(tmp_path / "mine")
    assert jax.config.values[LIMIT] == -1


@pytest.mark.parametrize("case", ["stated", "follower", "no locks"])
def test_the_cache_works_without_a_limit_where_one_would_do_harm(cache, monkeypatch, case):
    def refuse(*arguments, **options):
        raise NotImplementedError("no flock")

    if case == "stated":
        monkeypatch.setenv(LIMIT.upper(), "-1")
    elif case == "follower":
        monkeypatch.setattr(cluster, "is_leader", lambda: False)
    else:
        monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    assert stores_a_program(cache)
    assert jax.config.values[LIMIT] == -1


def test_importing_starts_nothing_and_loads_no_heavy_library():
    code = """
import importlib, os, pkgutil, sys
import nnvmc
assert "jax" not in sys.modules
for module in pkgutil.walk_packages(nnvmc.__path__, "nnvmc."):
    if not module.name.startswith("nnvmc.kernels."):  # those are Triton programs
        importlib.import_module(module.name)
assert not nnvmc.runtime.compat.backend_has_started()
assert not os.environ["XLA_FLAGS"]
heavy = {"pyscf", "kfac_jax", "folx", "matplotlib", "tensorcircuit", "triton"}
print(sorted(heavy & set(sys.modules)))
"""
    done = python("-c", code, XLA_FLAGS="")
    assert done.stdout == "[]\n", done.stderr
