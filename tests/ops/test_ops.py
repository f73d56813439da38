"""Jets against JAX's own derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nnvmc import ops
from nnvmc.ops import elimination
from nnvmc.ops.jet import Positions

N = 3
R = np.random.default_rng(0).normal(size=(N, 3))
W = np.random.default_rng(1).normal(size=(3, 3))

# Each has shape (N, 3, 3), so any can be combined with any, whatever their supports.
LEAVES = [
    lambda r: ops.electron_nucleus(r, W)[0],
    lambda r: ops.electron_electron(r)[0],
    lambda r: ops.electron_electron(2 * r)[1][..., None] * W,
    lambda r: r * r[0] + np.ones((N, 1, 1)),
]
UNARY = [
    ops.tanh,
    ops.pointwise(jax.nn.silu),
    lambda x: 1 / (2 + ops.square(x)),
    lambda x: 0.5 - x @ W,
    lambda x: x * ops.mean(x, 0),
    lambda x: x + ops.square(ops.sum(x, 1, keepdims=True)),
    lambda x: x * ops.sum(x, -1, keepdims=True),
    lambda x: x * ops.sum(x[1:], 0),
    lambda x: x * ops.sum(x[:2, 1:], 1)[0],
    lambda x: x.transpose(1, 0, 2),
    lambda x: x.transpose(0, 2, 1),
    lambda x: x.reshape(-1, 3).reshape(N, 3, 3),
    lambda x: x[::-1],
    lambda x: x[np.array([2, 0, 0])],
    lambda x: x * x[1:2],
    lambda x: ops.concatenate([x[2:] * x[:1], x[:2]], 0),
    lambda x: ops.concatenate([x[..., :2], np.ones((N, 3, 1))], -1),
]
BINARY = [
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: a / ops.exp(ops.tanh(b)),
    lambda a, b: ops.concatenate([a[1:] * b[1:], a[:1] - b[2:]], 0),
    lambda a, b: ops.concatenate([a[..., :1], b[..., 1:]], 2),
    lambda a, b: ops.attention(a, b, a * b),
]


def assert_jet_is_right(function):
    def along(direction, r):
        (value, slope), (_, curvature) = jax.jvp(
            lambda r: jax.jvp(function, (r,), (direction,)), (r,), (direction,)
        )
        return value, slope, curvature

    @jax.jit
    def both(r):
        jet = function(Positions.seed(r)).dense()
        directions = np.eye(3 * N).reshape(-1, N, 3)
        value, jacobian, curvatures = jax.vmap(along, (0, None), (None, 0, 0))(directions, r)
        return (jet.value, jet.tangents, jet.laplacian), (value, jacobian, curvatures.sum(0))

    with jax.enable_x64(True):
        for ours, expected in zip(*both(R), strict=True):
            np.testing.assert_allclose(ours, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("operation", UNARY, ids=lambda _: "")
def test_each_operation_on_each_support(operation):
    def on_all_leaves(r):
        return ops.concatenate([operation(ops.tanh(leaf(r))) for leaf in LEAVES], 0)

    assert_jet_is_right(on_all_leaves)


@settings(max_examples=25)
@given(*(st.sampled_from(x) for x in (LEAVES, UNARY, LEAVES, BINARY, UNARY)))
def test_random_compositions(left, inner, right, combine, outer):
    assert_jet_is_right(lambda r: outer(combine(inner(left(r)), ops.tanh(right(r)))))


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("is_mixed", [False, True], ids=["own features", "mixed features"])
def test_messages_on_either_route(monkeypatch, backend, is_mixed):
    def function(r):
        features = ops.tanh(r @ W)
        features = features * ops.mean(features, 0) if is_mixed else features
        return ops.messages(ops.tanh(ops.electron_electron(r)[0] @ W + 0.3), features)

    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    assert_jet_is_right(function)


def test_sparse_quantities_carry_three_tangents():
    def tangents(r):
        r = Positions.seed(r)
        one_electron = ops.tanh(ops.electron_nucleus(r, W)[0].reshape(N, -1)[1:] @ np.ones((9, 5)))
        return one_electron.tangents, ops.tanh(ops.electron_electron(r)[0] @ W)[:, 1:].tangents

    assert [x.shape for x in jax.eval_shape(tangents, R)] == [(3, N - 1, 5), (3, N, N - 1, 3)]


@pytest.mark.parametrize("misuse", [jnp.sin, jnp.asarray, np.asarray, list, jax.vmap(abs)])
def test_code_without_a_rule_cannot_take_a_jet(misuse):
    with pytest.raises((TypeError, ValueError)):
        misuse(Positions.seed(jnp.asarray(R)))


@pytest.mark.parametrize("library", [False, True], ids=["cpu route", "gpu route"])
@pytest.mark.parametrize("n", [1, 2, 7])
def test_determinants_and_inverses_match_numpy(float64, monkeypatch, library, n):
    monkeypatch.setattr(elimination, "_use_library", lambda: library)
    matrices = np.random.default_rng(n).normal(size=(4, 5, n, n))
    matrices[0, 0] = np.eye(n)[::-1]  # needs pivoting
    signs, logs, inverses = jax.jit(jax.vmap(elimination.slogdet_and_inverse))(matrices)
    np.testing.assert_array_equal(signs, np.linalg.slogdet(matrices)[0])
    np.testing.assert_allclose(logs, np.linalg.slogdet(matrices)[1], atol=1e-12)
    np.testing.assert_allclose(inverses, np.linalg.inv(matrices), rtol=1e-9, atol=1e-12)


def test_determinant_sum_survives_extreme_scales_and_a_singular_term():
    tiny = 1e-20 * np.diag([1.0, -1.0, 1.0])  # its determinant underflows float32
    sign, log_abs = jax.jit(ops.determinant_sum)(np.stack([tiny, 2 * tiny, np.ones((3, 3))]))
    assert sign == -1
    assert log_abs == pytest.approx(np.log(9e-60), rel=1e-6)
