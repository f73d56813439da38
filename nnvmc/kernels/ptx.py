"""Compiling a launch to PTX. Triton keeps the results on disk; here they are made in parallel."""

import concurrent.futures
import contextlib
import functools
import gc
import io
import os
import re
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple, ParamSpec, TypeVar

import jax

from nnvmc.errors import RunError
from nnvmc.kernels import device, repairs
from nnvmc.kernels.launch import Launch

if TYPE_CHECKING:
    from triton import JITFunction
    from triton.compiler import CompiledKernel

P = ParamSpec("P")
T = TypeVar("T")
_POINTER_TYPES = {"float32": "*fp32", "float16": "*fp16", "int32": "*i32"}
_XLA_ALIGNS_BUFFERS_TO = 16
_SCRATCH_PARAMETERS = 2  # that Triton appends to every kernel, and that none of ours reads


class Code(NamedTuple):
    name: str
    ptx: str
    threads: int
    shared_bytes: int


class DoesNotFit(RunError):
    """A kernel needs more than this GPU has."""

    def __init__(self, kernel: str, need: str) -> None:
        super().__init__(f"The {kernel} needs {need}. Set kernels=plain.")
        self.operation, self.reason = kernel.removesuffix("_kernel"), f"it needs {need}"


_jobs: dict[tuple, concurrent.futures.Future[Code]] = {}
_parsing = threading.Lock()


def compiled(launch: Launch) -> Code:
    return _job(launch).result()


def check_fit(launch: Launch) -> None:
    with contextlib.redirect_stdout(io.StringIO()):  # Triton prints all PTX that fails to assemble
        compiled(launch)


def start_compiling(launch: Launch) -> None:
    if device.capability():
        _job(launch)


def _job(launch: Launch) -> concurrent.futures.Future[Code]:
    types = jax.tree.map(lambda x: _POINTER_TYPES[x.dtype.name], (*launch.inputs, launch.outputs))
    threads = launch.warps, launch.registers
    key = launch.kernel, types, tuple(launch.constants.items()), threads, device.capability()
    if key not in _jobs:
        _jobs[key] = _pool("triton").submit(_compile, *key)
    return _jobs[key]


@functools.cache
def _pool(name: str) -> concurrent.futures.Executor:
    return concurrent.futures.ThreadPoolExecutor(min(16, os.cpu_count() or 1), name)


def _compile(
    kernel: "JITFunction", types: tuple, constants: tuple, threads: tuple, capability: int | None
) -> Code:
    import triton
    from triton.backends.compiler import GPUTarget

    pointers = dict(zip(kernel.arg_names, types, strict=False))
    bundle = SimpleNamespace(**{name: triton.language.constexpr(x) for name, x in constants})
    bundle.REPAIRS = repairs.install(assemble=device.needs_trials() or not device.is_present())
    fixed = {"C": bundle} | {name: None for name, kind in pointers.items() if kind is None}
    aligned = {
        tuple(key.idx for key in path): [["tt.divisibility", _XLA_ALIGNS_BUFFERS_TO]]
        for path, _ in jax.tree.leaves_with_path(types)
    }
    signature = {name: pointers.get(name) or "constexpr" for name in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, fixed, aligned)
    source.hash, source.make_ir = _one_at_a_time(source.hash), _one_at_a_time(source.make_ir)
    # A loop that gains from stages asks for them.
    options = {"num_warps": threads[0], "maxnreg": threads[1], "num_stages": 1}
    try:
        result = triton.compile(source, GPUTarget("cuda", capability, 32), options)
    except triton.runtime.errors.PTXASError as error:
        if "Register allocation failed" not in str(error):
            raise
        raise DoesNotFit(source.name, "more registers than a thread has") from None
    _check_resources(result)
    text = _without_scratch(_without_debugging(result.asm["ptx"]), len(aligned))
    _pool("driver").submit(device.warm_up, text)
    return Code(result.metadata.name, text, 32 * result.metadata.num_warps, result.metadata.shared)


def _check_resources(result: "CompiledKernel") -> None:
    """What Triton's launcher would check or provide. XLA would run into a trap instead."""
    metadata = result.metadata
    resources = {
        "bytes of shared memory": (metadata.shared, device.shared_bytes()),
        "columns of tensor memory": (metadata.tmem_size or 0, device.TENSOR_MEMORY_COLUMNS),
        "threads": (32 * metadata.num_warps, device.MOST_THREADS),
        "bytes of scratch": (metadata.global_scratch_size + metadata.profile_scratch_size, 0),
    }
    for unit, (needed, limit) in resources.items():
        if needed > limit:
            raise DoesNotFit(metadata.name, f"{needed} {unit}, and the limit here is {limit}")


def _one_at_a_time(function: Callable[P, T]) -> Callable[P, T]:
    """For Triton's calls of `ast.parse`, which some releases of Python fail in two threads.

    Other libraries call it too. Only a collection of garbage would let them in halfway.
    """

    def locked(*arguments: P.args, **options: P.kwargs) -> T:
        with _parsing:
            restore = gc.enable if gc.isenabled() else gc.disable
            gc.disable()
            try:
                return function(*arguments, **options)
            finally:
                restore()

    return locked


def _without_debugging(text: str) -> str:
    """Source paths would make the same kernel differ between installations, and so its cache."""
    text = re.split(r"^\s*\.(?:file|section)\b", text, maxsplit=1, flags=re.MULTILINE)[0]
    return re.sub(r"//.*|^\s*\.loc\b.*", "", text, flags=re.MULTILINE)


def _without_scratch(text: str, n_arrays: int) -> str:
    """XLA passes a kernel its arrays and nothing else."""
    for i in range(n_arrays, n_arrays + _SCRATCH_PARAMETERS):
        text, count = re.subn(rf",\s*\.param [^,]*_param_{i}\b", "", text)
        if count != 1 or re.search(rf"_param_{i}\b", text):
            raise RunError("This version of Triton is not supported. Set kernels=plain.")
    return text
