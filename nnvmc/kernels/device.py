"""What this process's GPU offers a kernel."""

import contextlib
import ctypes
import functools
import importlib.util

import jax

_AMPERE = 80
# The shared memory that one program may use, by compute capability (CUDA programming guide).
_SHARED_KIB = {80: 163, 87: 163, 90: 227, 100: 227, 103: 227}
_LEAST_SHARED_KIB = 99
TENSOR_MEMORY_COLUMNS = 512
MOST_THREADS = 1024


def capability() -> int | None:
    """90 for an H100, and None for anything but an NVIDIA GPU."""
    version = str(getattr(jax.local_devices()[0], "compute_capability", ""))
    digits = version.replace(".", "")
    return int(digits) if "." in version and digits.isdigit() else None


def is_present() -> bool:
    """Otherwise kernels are only compiled, for a GPU elsewhere."""
    return jax.local_devices()[0].platform == "gpu"


def shared_bytes() -> int:
    return 1024 * _SHARED_KIB.get(capability() or 0, _LEAST_SHARED_KIB)


def needs_trials() -> bool:
    """On an A100 and an H100, the tests show that every kernel fits up to its size limits."""
    return capability() not in (None, 80, 90)


def warm_up(ptx: str) -> None:
    """Have the driver assemble `ptx` into its cache. XLA would do so for one kernel after another.

    A failure only costs that time later.
    """
    if not is_present():
        return
    gpu = jax.local_devices()[0]
    with contextlib.suppress(OSError):
        driver, context, module = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
        if driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), gpu.local_hardware_id):
            return
        driver.cuCtxSetCurrent(context)
        if not driver.cuModuleLoadData(ctypes.byref(module), ptx.encode()):
            driver.cuModuleUnload(module)
        driver.cuDevicePrimaryCtxRelease_v2(gpu.local_hardware_id)


@functools.cache
def obstacle() -> str | None:
    """Why no kernel can run here, or None if they can."""
    if (capability() or 0) < _AMPERE:
        return "they need an NVIDIA GPU from the A100's generation on"
    if not importlib.util.find_spec("triton"):
        return "Triton is not installed; nnvmc's cuda12 and cuda13 extras bring it"
    try:
        from nnvmc.kernels import probe

        return None if probe.gives_right_answer() else "a trial kernel gave a wrong answer"
    except Exception as error:  # whatever Triton, XLA or the driver object to
        return f"a trial kernel failed with {type(error).__name__}: {error}".splitlines()[0]
