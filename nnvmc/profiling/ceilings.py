"""The roofline's ceilings, measured on one device in the run's precision."""

import functools
import time
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from nnvmc import xla

_REPEATS = 5


def measure_ceilings(dtype: DTypeLike) -> dict[str, float]:
    """The best rates of a large square product, and of a pass over an array that no cache holds."""
    side, length, chain = (1024, 2**26, 2) if jax.default_backend() == "cpu" else (4096, 2**28, 32)
    # A constant matrix would draw less power than real data, and so run at a higher clock.
    matrix = jnp.sin(jnp.arange(side**2, dtype=dtype) ** 2).reshape(side, side) / side**0.5
    vector = jnp.ones(length, dtype)
    size = vector.nbytes
    return {
        "flops_per_s": 2 * side**3 / _best_seconds(jnp.matmul, chain, matrix.copy(), matrix),
        "bytes_per_s": 2 * size / _best_seconds(jnp.negative, chain, vector),
    }


def _best_seconds(operation: Any, chain: int, x: Array, *constants: Array) -> float:
    """The time of one `x = operation(x, *constants)`, from chains that hide the launches."""
    jit = functools.partial(jax.jit, donate_argnums=0, compiler_options=xla.compiler_options())
    compiled, times = jit(operation), []
    for _ in range(1 + _REPEATS):
        before = time.perf_counter()
        for _ in range(chain):
            x = compiled(x, *constants)
        x.block_until_ready()
        times.append((time.perf_counter() - before) / chain)
    return min(times[1:])
