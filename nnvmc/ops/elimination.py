"""Determinants and inverses of many small matrices."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

from nnvmc.kernels.ptx import DoesNotFit
from nnvmc.ops import arithmetic, fusion
from nnvmc.runtime.labels import Algorithm


def slogdet(matrices: Array) -> tuple[Array, Array]:
    """Signs and ln|det| of (..., N, N) matrices."""
    return _slogdet(has_kernel(matrices), matrices)


def slogdet_and_inverse(matrices: Array) -> tuple[Array, Array, Array]:
    """Signs, ln|det| and inverses of (..., N, N) matrices, from one factorisation."""
    return _slogdet_and_inverse(has_kernel(matrices), matrices)


def has_kernel(matrices: Array) -> bool:
    mode = arithmetic.current()
    if not (mode.fused or mode.fused_gradients) or matrices.dtype != jnp.float32:
        return False
    from nnvmc.kernels.elimination import LARGEST

    if matrices.shape[-1] > LARGEST:
        fusion.note_fallback("determinants", f"they have more than {LARGEST} rows")
    return matrices.shape[-1] <= LARGEST


@Algorithm.LINEAR_ALGEBRA.scope()
def _kernel(matrices: Array, inverse: bool) -> Any:
    """None if it does not fit this GPU."""
    from nnvmc.kernels import elimination
    from nnvmc.kernels.call import call

    try:
        return call(elimination.launch, (), (matrices,), inverse=inverse)
    except DoesNotFit as error:
        fusion.note_fallback(error.operation, error.reason)
        return None


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _slogdet(fused: bool, matrices: Array) -> tuple[Array, Array]:
    if fused and (results := _kernel(matrices, inverse=False)):
        return results
    if _use_library():
        signs, logs = jnp.linalg.slogdet(matrices)
        return signs, logs
    signs, logs, _ = _eliminate(matrices)
    return signs, logs


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _slogdet_and_inverse(fused: bool, matrices: Array) -> tuple[Array, Array, Array]:
    if fused and (results := _kernel(matrices, inverse=True)):
        return results
    if _use_library():
        signs, logs = jnp.linalg.slogdet(matrices)
        return signs, logs, jnp.linalg.inv(matrices)
    identity = jnp.broadcast_to(jnp.eye(matrices.shape[-1], dtype=matrices.dtype), matrices.shape)
    return _eliminate(jnp.concatenate([matrices, identity], -1))


@_slogdet_and_inverse.defjvp
def _slogdet_and_inverse_jvp(
    fused: bool, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple, tuple]:
    """It needs only the results, so the kernel serves derivatives too."""
    signs, logs, inverse = _slogdet_and_inverse(fused, *primals)
    (change,) = tangents
    d_logs = jnp.sum(inverse.mT * change, (-1, -2))
    return (signs, logs, inverse), (jnp.zeros_like(signs), d_logs, -inverse @ change @ inverse)


@_slogdet.defjvp
def _slogdet_jvp(fused: bool, primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
    values, changes = _slogdet_and_inverse_jvp(fused, primals, tangents)
    return values[:2], changes[:2]


def _use_library() -> bool:
    # Never on a CPU: jaxlib's batched LAPACK calls deadlock when as many run at once as there are
    # threads, which on two cores takes only two.
    return jax.default_backend() != "cpu"


@custom_vmap
@Algorithm.LINEAR_ALGEBRA.scope()
def _eliminate(augmented: Array) -> tuple[Array, Array, Array]:
    """Gauss-Jordan with partial pivoting: [A | B] gives sign det A, ln|det A| and A^-1 B."""
    *batch, n, width = augmented.shape
    # With the batch axis last, every operation below is a long vector operation.
    rows = jnp.moveaxis(augmented.reshape(-1, n, width), 0, -1)
    state = rows, jnp.ones_like(rows[0, 0]), jnp.zeros_like(rows[0, 0])
    rows, signs, logs = jax.lax.fori_loop(0, n, _clear_column, state)
    solution = jnp.moveaxis(rows[:, n:], -1, 0).reshape(*batch, n, width - n)
    return signs.reshape(batch), logs.reshape(batch), solution


@_eliminate.def_vmap
def _eliminate_batch(size: int, batched: list[bool], augmented: Array) -> tuple[tuple, tuple]:
    return _eliminate(augmented), (True, True, True)


def _clear_column(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
    rows, signs, logs = state
    index = jnp.arange(len(rows))[:, None, None]
    best = jnp.argmax(jnp.where(index[:, 0] >= k, jnp.abs(rows[:, k]), -1), 0)
    pivot_row = jnp.sum(jnp.where(index == best, rows, 0), 0)
    pivot = pivot_row[k]
    scaled = pivot_row / jnp.where(pivot == 0, 1, pivot)
    rows = jnp.where(index == best, rows[k], rows)
    rows = jnp.where(index == k, scaled, rows - rows[:, k][:, None] * scaled)
    return rows, jnp.where(best == k, signs, -signs) * jnp.sign(pivot), logs + jnp.log(abs(pivot))
