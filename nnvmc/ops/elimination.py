"""Determinants and inverses of many small matrices."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

from nnvmc.ops import arithmetic, fusion
from nnvmc.runtime.labels import Algorithm


def slogdet(matrices: Array) -> tuple[Array, Array]:
    """Signs and ln|det| of (..., N, N) matrices."""
    if has_kernel(matrices):
        return fusion.fused(functools.partial(_kernel, inverse=False), _slogdet, matrices)
    return _slogdet(matrices)


def slogdet_and_inverse(matrices: Array) -> tuple[Array, Array, Array]:
    """Signs, ln|det| and inverses of (..., N, N) matrices, from one factorisation."""
    if has_kernel(matrices):
        kernel = functools.partial(_kernel, inverse=True)
        return fusion.fused(kernel, _slogdet_and_inverse, matrices)
    return _slogdet_and_inverse(matrices)


def has_kernel(matrices: Array) -> bool:
    if not arithmetic.current().fused or matrices.dtype != jnp.float32:
        return False
    from nnvmc.kernels.elimination import LARGEST

    if matrices.shape[-1] > LARGEST:
        fusion.note_fallback("determinants", f"they have more than {LARGEST} rows")
    return matrices.shape[-1] <= LARGEST


@Algorithm.LINEAR_ALGEBRA.scope()
def _kernel(matrices: Array, inverse: bool) -> tuple[Array, ...]:
    from nnvmc.kernels import elimination
    from nnvmc.kernels.call import call

    return call(elimination.launch, (), (matrices,), inverse=inverse)


@jax.custom_jvp
def _slogdet(matrices: Array) -> tuple[Array, Array]:
    if _use_library():
        signs, logs = jnp.linalg.slogdet(matrices)
        return signs, logs
    signs, logs, _ = _eliminate(matrices)
    return signs, logs


@jax.custom_jvp
def _slogdet_and_inverse(matrices: Array) -> tuple[Array, Array, Array]:
    if _use_library():
        signs, logs = jnp.linalg.slogdet(matrices)
        return signs, logs, jnp.linalg.inv(matrices)
    identity = jnp.broadcast_to(jnp.eye(matrices.shape[-1], dtype=matrices.dtype), matrices.shape)
    return _eliminate(jnp.concatenate([matrices, identity], -1))


@_slogdet_and_inverse.defjvp
def _slogdet_and_inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
    signs, logs, inverse = _slogdet_and_inverse(*primals)
    (change,) = tangents
    d_logs = jnp.sum(inverse.mT * change, (-1, -2))
    return (signs, logs, inverse), (jnp.zeros_like(signs), d_logs, -inverse @ change @ inverse)


@_slogdet.defjvp
def _slogdet_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
    values, changes = _slogdet_and_inverse_jvp(primals, tangents)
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
