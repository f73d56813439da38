"""Inverses of many positive-definite matrices in a few batches."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.runtime.labels import Algorithm

# A factorisation's time on a GPU is mostly latency, so a batch costs little more than one
# matrix. Matrices join a batch that is at most this much wider than they are.
_MAX_PADDING = 2.0
_ALWAYS_PAD_TO = 64
# An inverse takes thrice the work of a Cholesky factor, which matters once it fills the GPU.
_LARGEST_TO_SWEEP = 1024
_REFINEMENTS = 2  # a product with an inverse leaves a larger residual than a solve does


def invert_all(stacks: Sequence[Array], fused: bool = False) -> list[Array]:
    """The inverse of each stack (count, size, size) of symmetric positive-definite matrices."""
    if jax.default_backend() == "cpu" and not fused:
        # Batching gains nothing here, and jaxlib's batched LAPACK calls deadlock when as many
        # run at once as there are threads.
        return [jax.lax.map(_invert, stack) for stack in stacks]

    batches: dict[int, list[int]] = {}
    width = 0
    for i in sorted(range(len(stacks)), key=lambda i: -stacks[i].shape[-1]):
        if not batches or width > max(_MAX_PADDING * stacks[i].shape[-1], _ALWAYS_PAD_TO):
            width = stacks[i].shape[-1]
        batches.setdefault(width, []).append(i)

    inverses, invert = {}, _invert_by_sweeps if fused else _invert
    for width, members in batches.items():
        batch = invert(jnp.concatenate([_pad_with_identity(stacks[i], width) for i in members]))
        start = 0
        for i in members:
            count, size, _ = stacks[i].shape
            inverses[i] = batch[start : start + count, :size, :size]
            start += count
    return [inverses[i] for i in range(len(stacks))]


def solve(matrix: Array, vector: Array, fused: bool = False) -> Array:
    """matrix^-1 vector, for a symmetric positive-definite matrix."""
    if not fused or len(matrix) > _LARGEST_TO_SWEEP:
        return jax.scipy.linalg.cho_solve((jax.lax.linalg.cholesky(matrix), True), vector)
    inverse = _invert_by_sweeps(matrix[None])[0]
    solution = jnp.sum(inverse * vector, 1)
    for _ in range(_REFINEMENTS):
        solution += jnp.sum(inverse * (vector - jnp.sum(matrix * solution, 1)), 1)
    return solution


def _pad_with_identity(stack: Array, width: int) -> Array:
    size = stack.shape[-1]
    padded = jnp.pad(stack, [(0, 0), (0, width - size), (0, width - size)])
    return padded + jnp.diag(jnp.arange(width) >= size)


@Algorithm.LINEAR_ALGEBRA.scope()
def _invert_by_sweeps(stack: Array) -> Array:
    from nnvmc.kernels import sweep
    from nnvmc.kernels.call import call

    size = stack.shape[-1]
    n_blocks = -(-size // sweep.BLOCK)

    @jax.jit  # so that it is traced once
    @functools.partial(jax.vmap, in_axes=(None, 0))
    def sweep_block(step: Array, matrix: Array) -> Array:
        return call(sweep.update, (step,), (matrix, call(sweep.panel, (step,), (matrix,))))

    swept = _pad_with_identity(stack, n_blocks * sweep.BLOCK)
    for block in range(n_blocks):
        swept = sweep_block(np.array([block, n_blocks], np.int32), swept)
    lower = swept[:, :size, :size]
    return -jnp.where(jnp.tri(size, dtype=bool), lower, lower.mT)


def _invert(stack: Array) -> Array:
    factor = jax.lax.linalg.cholesky(stack, symmetrize_input=False)
    identity = jnp.broadcast_to(jnp.eye(stack.shape[-1], dtype=stack.dtype), stack.shape)
    inverse_factor = jax.lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)
    return inverse_factor.mT @ inverse_factor
