"""Process-wide XLA settings: flag presets and the persistent compile cache."""

import contextlib
import dataclasses
import logging
import os
from pathlib import Path
from typing import Literal

import filelock
import jax
import scipy.linalg  # noqa: F401  (loads the BLAS that jaxlib will use, so that it can be limited)
import threadpoolctl
from jax.experimental.compilation_cache import compilation_cache

from nnvmc.errors import InputError, warn
from nnvmc.runtime import cluster, compat

_log = logging.getLogger(__name__)

CACHE_BYTES = 2**30
_NO_LIMIT = -1
_SECONDS_WORTH_CACHING = 0.2
_CPU_OPTIONS: dict[str, str | bool] = {
    # The YNNPACK library is good at matrix products, but slow at our many short sums.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    # This pass drops barriers before fusion, which is what ours are there to stop.
    "xla_disable_hlo_passes": "cse_barrier_expander",
}
_SIDE_BY_SIDE: dict[str, str | bool] = {"xla_gpu_command_buffer_scheduling_mode": "CONCURRENT"}


@dataclasses.dataclass(frozen=True)
class Preset:
    flags: tuple[str, ...] = ()
    environment: tuple[tuple[str, str], ...] = ()
    speed_only: bool = True  # whether a run without it is merely slower


PRESETS = {
    "default": Preset(),
    "fast_compile": Preset(
        (
            "--xla_gpu_autotune_level=0",
            # Untuned Triton products are slower than cuBLAS's own choice.
            "--xla_gpu_enable_triton_gemm=false",
            # Merging products copies their operands, which costs more than the launch it saves.
            "--xla_gpu_dot_merger_threshold_mb=0",
        )
    ),
    "low_memory": Preset(
        ("--xla_gpu_autotune_level=0",),
        (("XLA_PYTHON_CLIENT_PREALLOCATE", "false"),),
        speed_only=False,
    ),
    "deterministic": Preset(("--xla_gpu_deterministic_ops=true",), speed_only=False),
}


@dataclasses.dataclass(frozen=True)
class XlaSettings:
    preset: Literal["default", "fast_compile", "low_memory", "deterministic"] = "fast_compile"
    cache: bool = True

    @property
    def may_cache(self) -> bool:
        """`cache`, unless the user has switched off JAX's. Ask after `apply`."""
        return self.cache and jax.config.values["jax_enable_compilation_cache"]

    def apply(self, insist: bool = True) -> None:
        """Call before JAX's first computation. A flag or variable that the user set wins.

        With `insist`, a call that comes too late says so.
        """
        changes = _missing_environment(PRESETS[self.preset])
        if not compat.backend_has_started():
            own = _flags_in(users_environment())
            os.environ.update(changes)
            _added_flags.update(set(PRESETS[self.preset].flags) & _flags_in(changes) - own)
            _added_variables.update(changes.keys() - {"XLA_FLAGS"})
        elif insist and (changes or _added_flags - set(PRESETS[self.preset].flags)):
            self._report_too_late()
        _compile_cache.switch(self.cache)
        if not cluster.is_alone():
            _compile_identical_programs()
        # XLA has its own thread pool, and a second one for LAPACK only fights it for the cores.
        threadpoolctl.threadpool_limits(1, user_api="blas")

    def _report_too_late(self) -> None:
        message = (
            f"xla.preset={self.preset} cannot take effect, because JAX has already started with "
            "other flags. Restart the process or notebook kernel, and call nnvmc before any "
            "other JAX computation."
        )
        if not PRESETS[self.preset].speed_only:
            raise InputError(message)
        if jax.default_backend() == "gpu":  # the flags mean nothing to other devices
            warn(message, lasting=False)


_added_flags: set[str] = set()
_added_variables: set[str] = set()


def users_environment() -> dict[str, str]:
    """The environment without what presets have added to it, for starting another process."""
    variables = {k: value for k, value in os.environ.items() if k not in _added_variables}
    flags = [flag for flag in variables.pop("XLA_FLAGS", "").split() if flag not in _added_flags]
    return variables | ({"XLA_FLAGS": " ".join(flags)} if flags else {})


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nnvmc"


def compiler_options(side_by_side: bool = False) -> dict[str, str | bool]:
    """Options for compiling a step, whatever the preset.

    With `side_by_side` a GPU runs independent kernels at once, in up to thrice the memory.
    """
    by_backend = {"cpu": _CPU_OPTIONS, "gpu": _SIDE_BY_SIDE if side_by_side else {}}
    options = by_backend.get(jax.default_backend(), {})
    return {k: value for k, value in options.items() if k not in os.environ.get("XLA_FLAGS", "")}


def guard_against_lapack_deadlock() -> None:
    """Give XLA spare CPU threads, for code that may call `jnp.linalg` on batches of matrices.

    Each such call blocks one of XLA's threads while it waits for the others, so jaxlib hangs
    when as many calls run at once as there are threads. It has no effect once JAX has started.
    """
    os.environ.setdefault("PJRT_NPROC", str(max(16, os.cpu_count() or 1)))


def _compile_identical_programs() -> None:
    """On JAX 0.12, CPU processes hang unless their programs agree even in source locations.

    Those differ with the launcher or the install path, and in a program from the compile cache.
    """
    jax.config.update("jax_traceback_in_locations_limit", 0)
    jax.config.update("jax_compilation_cache_include_metadata_in_key", True)


def _flags_in(environment: dict[str, str]) -> set[str]:
    return set(environment.get("XLA_FLAGS", "").split())


def _missing_environment(preset: Preset) -> dict[str, str]:
    """The variables to set so that `preset` holds wherever the user has not said otherwise."""
    changes = {name: value for name, value in preset.environment if name not in os.environ}
    current = os.environ.get("XLA_FLAGS", "").strip()
    taken = {flag.partition("=")[0] for flag in current.split()}
    if added := [flag for flag in preset.flags if flag.partition("=")[0] not in taken]:
        changes["XLA_FLAGS"] = " ".join([*added, current]).strip()
    return changes


class _CompileCache:
    """Our defaults for JAX's cache. It remembers them, to tell them from the user's settings."""

    applied: list | None = None
    is_paused = False
    limited_folder: str | None = None

    def switch(self, wanted: bool) -> None:
        is_on, folder, limit = self._settings()
        if self.is_paused if wanted else is_on:
            is_on, self.is_paused = wanted, not wanted
            jax.config.update("jax_enable_compilation_cache", is_on)
        if self.limited_folder not in (None, folder) and limit == CACHE_BYTES:
            jax.config.update("jax_compilation_cache_max_size", _NO_LIMIT)
            self.limited_folder = None
        if is_on and not folder:
            self._use(cache_folder() / "xla")
        if self._settings() != self.applied:
            self.applied = self._settings()
            compilation_cache.reset_cache()  # JAX reads them once

    def _settings(self) -> list:
        names = "enable_compilation_cache", "compilation_cache_dir", "compilation_cache_max_size"
        return [jax.config.values[f"jax_{name}"] for name in names]

    def _use(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            _log.info("No compile cache: cannot create %s (%s).", folder, error.strerror)
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", _SECONDS_WORTH_CACHING)
        # Under a limit every read takes the folder's lock. Followers never write, so need none.
        if not (cluster.is_leader() and _prepare_for_eviction(folder)):
            return
        is_stated = "JAX_COMPILATION_CACHE_MAX_SIZE" in os.environ
        if not is_stated and self._settings()[-1] == _NO_LIMIT:
            jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
            self.limited_folder = str(folder)


_compile_cache = _CompileCache()


def _prepare_for_eviction(folder: Path) -> bool:
    """Whether JAX can hold `folder` to a limit, for which it needs a lock and each entry's time.

    An entry lacks that time if it was written without a limit, or by a process that was killed.
    One such entry makes every later write fail on JAX 0.10.
    """
    try:
        # If another process holds the lock, then locks work.
        with contextlib.suppress(filelock.Timeout), filelock.FileLock(folder / ".lockfile", 1):
            names = set(os.listdir(folder))
            for name in names:
                stamp = name.removesuffix("-cache") + "-atime"
                if name.endswith("-cache") and stamp not in names:
                    written = (folder / name).stat().st_mtime_ns
                    (folder / stamp).write_bytes(written.to_bytes(8, "little"))
    except (OSError, NotImplementedError) as error:
        _log.info("The compile cache in %s has no size limit: %s.", folder, error)
        return False
    return True
