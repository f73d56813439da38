"""Process-wide state: XLA flags, devices, and what importing does."""

import json

import jax
import pytest
from support import python

from nnvmc import InputError
from nnvmc.xla import PRESETS, XlaSettings

APPLY = """
import json, os, sys, jax
from nnvmc.xla import XlaSettings
for _ in range(2):
    XlaSettings(sys.argv[1]).apply()
jax.devices()  # an unknown flag would end the process here
XlaSettings(sys.argv[1]).apply()
print(json.dumps(dict(os.environ, cache=jax.config.jax_compilation_cache_dir)))
"""


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_start_and_yield_to_the_users_flags(preset, tmp_path):
    mine = "--xla_gpu_enable_triton_gemm=true"
    done = python("-c", APPLY, preset, XLA_FLAGS=mine, XDG_CACHE_HOME=str(tmp_path))
    assert done.returncode == 0, done.stderr
    environment = json.loads(done.stdout)
    expected = [flag for flag in PRESETS[preset].flags if "triton" not in flag]
    assert environment["XLA_FLAGS"].split() == [*expected, mine]
    assert environment["cache"] == str(tmp_path / "nnvmc" / "xla")


def test_low_memory_turns_off_autotuning_and_preallocation(monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE")
    environment = json.loads(python("-c", APPLY, "low_memory", XLA_FLAGS="").stdout)
    assert environment["XLA_FLAGS"] == "--xla_gpu_autotune_level=0"
    assert environment["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


def test_a_promise_that_comes_too_late_is_refused():
    jax.devices()
    with pytest.raises(InputError, match="already started"):
        XlaSettings("deterministic").apply()


def test_importing_starts_nothing_and_loads_no_heavy_library():
    code = """
import importlib, os, pkgutil, sys
import nnvmc
assert "jax" not in sys.modules
for module in pkgutil.walk_packages(nnvmc.__path__, "nnvmc."):
    if not module.name.startswith("nnvmc.kernels."):  # those are Triton programs
        importlib.import_module(module.name)
assert not nnvmc.compat.backend_has_started()
assert not os.environ["XLA_FLAGS"]
heavy = {"pyscf", "kfac_jax", "folx", "matplotlib", "tensorcircuit", "triton"}
print(sorted(heavy & set(sys.modules)))
"""
    done = python("-c", code, XLA_FLAGS="")
    assert done.stdout == "[]\n", done.stderr
