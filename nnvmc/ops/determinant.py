"""Sums of determinants in the log domain, with their forward-Laplacian rule."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.ops import fusion, linear
from nnvmc.ops.elimination import has_kernel, slogdet, slogdet_and_inverse
from nnvmc.ops.jet import Jet, Support, Value
from nnvmc.ops.orbitals import Orbitals, orbital_matrices
from nnvmc.ops.pointwise import exp, log
from nnvmc.runtime.labels import Algorithm, Part
from nnvmc.types import Psi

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
    return _signed_sum(*_slogdet(matrices))


@Part.DETERMINANTS.scope()
def determinant_sum_and_balance(matrices: Array) -> tuple[Psi, Array]:
    """`determinant_sum`, and the mean over k of ln(|det_k| / sum_l |det_l|), which is <= -ln K."""
    signs, logs = slogdet(matrices)
    return _signed_sum(signs, logs), jnp.mean(jax.nn.log_softmax(logs))


@Part.DETERMINANTS.scope()
def configuration_sum(blocks: Sequence[Value], choices: Sequence[Array], weights: Array) -> Psi:
    """Sign and log-magnitude of sum_p weights_p prod_s det(blocks[s][choices[s][p]]).

    Each spin s has its blocks (strings, rows, rows), and configurations p may share a string.
    """
    logs: Value = jnp.asarray(0)
    for matrices, chosen in zip(blocks, choices, strict=True):
        string_signs, string_logs = _slogdet(matrices)
        weights, logs = weights * string_signs[chosen], string_logs[chosen] + logs
    return _signed_sum(weights, logs)


def _signed_sum(weights: Array, logs: Value) -> Psi:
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
