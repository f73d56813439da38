"""The roofline's ceilings, measured on one device in the run's precision."""

import functools
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.layers.precision import dtype_of
from nnvmc.runtime import xla

_REPEATS = 5
_TERMS = 256
_TINY_KERNELS = 256
_TILE = 64


def measure_ceilings(mode: str) -> dict[str, float]:
    """The best rates of a product, other arithmetic and memory, and the times of tiny kernels.

    The product is the fastest that `mode` uses: on a GPU, one in 16 bits or in TF32 if it has any.
    """
    dtype, on_cpu = dtype_of(mode), jax.default_backend() == "cpu"
    kind = "float16" if mode in ("mixed", "bf16x3", "bf16x6", "bf16x9") and not on_cpu else dtype
    product = functools.partial(jnp.matmul, precision="default" if "tf32" in mode else None)
    side, length, chain = (1024, 2**26, 2) if on_cpu else (4096, 2**28, 32)
    # A constant matrix would draw less power than real data, and so run at a higher clock.
    matrix = jnp.sin(jnp.arange(side**2, dtype=dtype) ** 2).reshape(side, side) / side**0.5
    matrix = matrix.astype(kind)
    vector = jnp.ones(length, dtype)
    size, part = vector.nbytes, jnp.full(length // 64, 0.5, dtype)
    tile = matrix[:_TILE, :_TILE]
    tiny_products = functools.partial(_tiny_kernels, operation=product)
    return {
        "flops_per_s": 2 * side**3 / _best_seconds(product, chain, matrix.copy(), matrix),
        "vector_flops_per_s": 2 * _TERMS * part.size / _best_seconds(_polynomial, chain, part),
        "bytes_per_s": 2 * size / _best_seconds(jnp.negative, chain, vector),
        "launch_s": _best_seconds(_tiny_kernels, chain, jnp.ones(32, dtype)) / _TINY_KERNELS,
        "product_launch_s": _best_seconds(tiny_products, chain, tile.copy(), tile) / _TINY_KERNELS,
    }


def _polynomial(x: Array) -> Array:
    """One kernel of multiply-adds. It keeps 1/2 at 1/2, however often it is applied."""
    y = x
    for _ in range(_TERMS):
        y = y * x + 0.25
    return y


def _tiny_kernels(
    x: Array, *constants: Array, operation: Callable[..., Array] = jnp.negative
) -> Array:
    for _ in range(_TINY_KERNELS):
        x = jax.lax.optimization_barrier(operation(x, *constants))
    return x


def _best_seconds(
    operation: Callable[..., Array], chain: int, x: Array, *constants: Array
) -> float:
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
