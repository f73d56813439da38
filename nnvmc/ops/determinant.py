"""Sums of determinants in the log domain, with their forward-Laplacian rule."""

import contextlib
import contextvars
import math
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.ops import arithmetic, fusion, linear
from nnvmc.ops.elimination import has_kernel, slogdet, slogdet_and_inverse
from nnvmc.ops.jet import Jet, Support, Value
from nnvmc.ops.orbitals import Orbitals, orbital_matrices
from nnvmc.ops.pointwise import exp, log
from nnvmc.runtime.labels import Algorithm, Part
from nnvmc.types import Psi

_MOVE, _LEAST_EFFECT = 0.03, 4  # relative to the entry's row, and to the determinant
_stock_slogdet = contextvars.ContextVar("stock_slogdet", default=False)


@contextlib.contextmanager
def stock_slogdet() -> Iterator[None]:
    """Trace with `jnp.linalg.slogdet`, for a library that has its own rule for that function."""
    token = _stock_slogdet.set(True)
    try:
        yield
    finally:
        _stock_slogdet.reset(token)


@Part.DETERMINANTS.scope()
def determinant_sum(matrices: Value) -> Psi:
    """Sign and log-magnitude of sum_k det(matrices[k]); `matrices` is (determinants, N, N)."""
    return signed_sum(*_terms(matrices))


@Part.DETERMINANTS.scope()
def determinant_sum_and_balance(matrices: Array) -> tuple[Psi, Array]:
    """`determinant_sum`, and the mean over k of ln(|det_k| / sum_l |det_l|), which is <= -ln K."""
    signs, logs = slogdet(matrices)
    return signed_sum(signs, logs), jnp.mean(jax.nn.log_softmax(logs))


@Part.DETERMINANTS.scope()
def configuration_sum(blocks: Sequence[Value], choices: Sequence[Array], weights: Array) -> Psi:
    """Sign and log-magnitude of sum_p weights_p prod_s det(blocks[s][choices[s][p]]).

    Each spin s has its blocks (strings, rows, rows), and configurations p may share a string.
    """
    logs: Value = jnp.zeros(len(weights), weights.dtype)
    for matrices, chosen in zip(blocks, choices, strict=True):
        string_signs, string_logs = _terms(matrices)
        starts = range(0, len(string_signs), matrices.shape[0])
        chosen = jnp.tile(chosen, len(weights) // len(chosen))
        chosen = jnp.concatenate([chosen + start for start in starts])
        weights = jnp.tile(weights, len(starts)) * string_signs[chosen]
        logs = string_logs[chosen] + linear.concatenate([logs] * len(starts), 0)
    return signed_sum(weights, logs)


def _terms(matrices: Value) -> tuple[Array, Value]:
    """Signs and logarithms of terms, of which every len(matrices)-th add up to one determinant.

    Where one determinant of a sum passes through zero, the derivatives of its logarithm have poles
    that must cancel, and in float32 the third do not. But a determinant is linear in each entry, so
    it is the mean of two with an entry moved up and down, and neither of those is near zero.
    """
    if not arithmetic.current().third_derivatives:
        return _slogdet(matrices)
    values = jax.lax.stop_gradient(fusion.value_of(matrices))
    moves = _MOVE * jnp.max(jnp.abs(values), (0, 2), keepdims=True)
    effects = jnp.abs(slogdet_and_inverse(values)[2].mT) * moves
    flat = effects.reshape(len(values), -1)
    is_moved = (jnp.arange(flat.shape[1]) == flat.argmax(1, keepdims=True)) & (flat > _LEAST_EFFECT)
    moves = moves * is_moved.reshape(values.shape)
    signs, logs = _slogdet(linear.concatenate([matrices + moves, matrices - moves], 0))
    return signs, logs - math.log(2)


def signed_sum(weights: Array, logs: Value) -> Psi:
    """Sign and log-magnitude of sum_k weights_k exp(logs_k)."""
    # The shift cancels in the result, so it needs no derivative.
    shift = jax.lax.stop_gradient(jnp.max(fusion.value_of(logs)))
    total = linear.sum(exp(logs - shift) * weights, 0)
    sign = jnp.sign(fusion.value_of(total))
    return Psi(sign, log(total * sign) + shift)


def _slogdet(matrices: Value) -> tuple[Array, Value]:
    """For y = ln|det A|: dy = tr(dA A^-1), and lap y = tr(lap A A^-1) - sum tr((dA A^-1)^2)."""
    if not isinstance(matrices, Jet):
        if _stock_slogdet.get():
            signs, logs = jnp.linalg.slogdet(matrices)
            return signs, logs
        return slogdet(matrices)
    signs, logs, inverse = slogdet_and_inverse(matrices.value)
    if isinstance(matrices, Orbitals) and has_kernel(matrices.value):
        factors = matrices.blocks, matrices.envelopes
        derivatives = fusion.fused(_kernel, _twin, *factors, inverse)
    else:
        derivatives = _derivatives(matrices, inverse)
    tangents, laplacian = derivatives
    return signs, Jet(logs, tangents, laplacian, Support(matrices.support.n_electrons))


def _derivatives(matrices: Jet, inverse: Array) -> tuple[Array, Array]:
    ratios = jnp.einsum("tkij,kjl->ktil", matrices.dense().tangents, inverse)
    laplacian = jnp.sum(matrices.laplacian * inverse.mT, (1, 2))
    laplacian -= jnp.sum(ratios * ratios.mT, (1, 2, 3))
    return jnp.trace(ratios, axis1=2, axis2=3).T, laplacian


def _twin(blocks: list[Jet], envelopes: list[Jet], inverse: Array) -> tuple[Array, Array]:
    matrices = orbital_matrices(blocks, envelopes)
    assert isinstance(matrices, Jet)
    return _derivatives(matrices, inverse)


@Algorithm.LINEAR_ALGEBRA.scope()
def _kernel(blocks: list[Jet], envelopes: list[Jet], inverse: Array) -> tuple[Array, Array]:
    from nnvmc.kernels import traces
    from nnvmc.kernels.call import call

    dense = tuple(fusion.narrow_parts(y.dense()) for y in blocks)
    return call(traces.launch, (), (dense, tuple(map(fusion.parts, envelopes)), inverse))
