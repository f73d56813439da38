"""Each fused kernel against its twin in float64: on a GPU if there is one, else interpreted."""

import dataclasses
import functools
import importlib.util
import itertools
import json
import logging
import re
from types import SimpleNamespace
from unittest import mock

import interpreter
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from support import (
    FIRE,
    KEY,
    ORBFORMER,
    PAULINET,
    ROOT,
    TINY,
    forked,
    positions,
    random_params,
    slow,
    system_of,
    with_baseline,
)

from nnvmc import ops
from nnvmc.benchmark.cases import row_config
from nnvmc.engine.problem import Problem
from nnvmc.engine.states import fresh_state
from nnvmc.hamiltonian.non_local import NonLocal
from nnvmc.harness.rig import Rig
from nnvmc.kernels import device, ptx
from nnvmc.kernels.launch import Tiling
from nnvmc.laplacian.forward import Forward
from nnvmc.layers.precision import Precision
from nnvmc.layers.short_range import Pairs
from nnvmc.ops import elimination, fusion, pair_stream, projections
from nnvmc.ops.arithmetic import Arithmetic
from nnvmc.ops.atom_messages import AtomFilter, atom_messages
from nnvmc.ops.attention import DistanceBias, gated_attention
from nnvmc.ops.convolution import Convolution
from nnvmc.ops.dense import DenseOp, Weights
from nnvmc.ops.filters import Filter, Matrix
from nnvmc.ops.jet import Jet, Positions, Support
from nnvmc.ops.low_rank import Determinants
from nnvmc.ops.means import spin_means
from nnvmc.ops.neighbourhoods import Neighbourhoods
from nnvmc.ops.neighbours import electron_neighbours, nuclear_neighbours
from nnvmc.ops.norm import layer_norm
from nnvmc.ops.orbitals import Decay, enveloped, orbital_matrices
from nnvmc.ops.pointwise import silu
from nnvmc.ops.products import Halves
from nnvmc.ops.short_range import after_move
from nnvmc.optim.inverses import invert_all, solve
from nnvmc.optim.score_matrix import ScoreMatrix, can_form
from nnvmc.optim.scores import Scores
from nnvmc.optim.spring import Spring
from nnvmc.potential.forces import ForceField
from nnvmc.potential.lists import neighbour_lists
from nnvmc.potential.schnet import SchNet
from nnvmc.potential.stored import Fitted
from nnvmc.runtime.chunking import Chunking
from nnvmc.sampling.sweep import Draws, swept
from nnvmc.systems.formats.reading import SystemSettings
from nnvmc.systems.padding import Shape
from nnvmc.types import System
from nnvmc.vmc.batch import BatchVmc
from nnvmc.vmc.step import Vmc

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")

WALKERS, N = 3, 5
DENSE, ONE, PAIR = Support(N), Support(N, (range(N),)), Support(N, (range(N), range(N)))
MIXED, FLOAT32, SPLIT = (Precision(mode, True) for mode in ("mixed", "float32", "tf32x3"))
CUTOFF = 3.0
HALF, SINGLE, FINE = 2e-3, 1e-5, 2e-6  # tolerances, relative to an array's largest entry


@pytest.fixture(scope="module", autouse=True)
def _kernels_can_run():
    if jax.default_backend() == "cpu":
        interpreter.install()
    with jax.default_matmul_precision("highest"):
        yield


@dataclasses.dataclass
class Random:
    """An operand: a batch of arrays, or of jets if there is a support."""

    shape: tuple
    support: Support | None = None
    tangent_type: str = "float16"
    laplacian_scale: float = 1.0

    def arrays(self, rng):
        value, laplacian = rng.normal(size=(2, WALKERS, *self.shape)).astype(np.float32)
        if self.support is None:
            return (value,)
        count = 3 if self.support.rank else 3 * self.support.n_electrons
        tangents = rng.normal(size=(WALKERS, count, *self.shape)).astype(self.tangent_type)
        if self.support.rank == 2:  # r_i - r_i does not move
            tangents[:, :, range(self.shape[0]), range(self.shape[0])] = 0
        return value, tangents, np.float32(self.laplacian_scale) * laplacian


def compare(operation, arithmetic, operands, tolerances, kernel):
    """`operation` fused against plain in float64. `tolerances` has one for each array of a jet."""
    rng = np.random.default_rng(0)
    arrays = [x and x.arrays(rng) for x in operands]

    def one_walker(arithmetic, arrays):
        pairs = zip(arrays, operands, strict=True)
        with arithmetic.scope():
            return fusion.parts(operation(*(x and fusion.assemble(a, x.support) for a, x in pairs)))

    traced = jax.jit(jax.vmap(lambda a: one_walker(arithmetic, a))).trace(arrays)
    assert f"nnvmc.kernels.{kernel}" in str(traced.jaxpr)
    ours = traced.lower().compile()(arrays)
    with jax.enable_x64(True):
        wide = jax.tree.map(np.float64, arrays)
        expected = jax.device_get(jax.jit(jax.vmap(lambda a: one_walker(Arithmetic(), a)))(wide))
    for x, y, tolerance in zip(ours, expected, tolerances, strict=True):
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * np.abs(y).max())


def dense_layer(fan_in, features, activation=ops.tanh, scale=0.7, kind="f2"):
    rng = np.random.default_rng(1)
    weights = (rng.normal(size=(fan_in, features)) / fan_in**0.5).astype(kind)
    bias = rng.normal(size=features).astype(np.float32)

    def layer(first, second, shared, residual):
        inputs = [x for x in (first, second) if x is not None]
        op = DenseOp(
            activation, scale, lambda y: y, halves=Halves.of(weights) if kind == "f4" else None
        )
        return op(jnp.asarray(weights), bias, inputs, shared, residual)

    return layer


DENSE_CASES = {
    "all parts": [((N, 20), DENSE), ((N, 6), DENSE), ((9,), DENSE), ((N, 70), DENSE)],
    "sparse among dense": [((N, 16), ONE), ((N, 6), DENSE), None, ((N, 70), ONE)],
    "one electron": [((N, 7), ONE), None, None, None],
    "pairs": [((N, N, 4), PAIR), None, None, ((N, N, 70), PAIR)],
    "pairs made dense": [((N, N, 4), PAIR), None, None, ((N, N, 70), DENSE)],
}


@pytest.mark.parametrize("case", DENSE_CASES.values(), ids=DENSE_CASES)
def test_dense_layers(case):
    layer = dense_layer(sum(x[0][-1] for x in case[:3] if x), 70)
    jets = [x and Random(*x) for x in case]
    # Only the shared input's tangents are rounded on their way to the Laplacian.
    tolerances = SINGLE, HALF, HALF if case[2] else SINGLE
    compare(layer, MIXED.forward_laplacian, jets, tolerances, "dense")


@pytest.mark.parametrize("case", DENSE_CASES.values(), ids=DENSE_CASES)
def test_dense_layers_in_float32(case):
    layer = dense_layer(sum(x[0][-1] for x in case[:3] if x), 70, kind="f4")
    jets = [x and Random(*x, "float32") for x in case]
    compare(layer, FLOAT32.forward_laplacian, jets, [FINE] * 3, "dense_jets")
    compare(layer, FLOAT32.sampling, [x and Random(x[0]) for x in case], [FINE], "dense")


def test_dense_layers_with_silu():
    layer, case = dense_layer(20, 70, silu, kind="f4"), ((N, 20), DENSE)
    compare(
        layer,
        FLOAT32.forward_laplacian,
        [Random(*case, "f4"), *[None] * 3],
        [FINE] * 3,
        "dense_jets",
    )
    compare(layer, FLOAT32.sampling, [Random(case[0]), *[None] * 3], [FINE], "dense")


@pytest.mark.parametrize("size", [1e-9, 1e9])
def test_float32_products_keep_their_digits_far_outside_float16s_range(size):
    rng = np.random.default_rng(0)
    weights = np.float32(rng.normal(size=(70, 4)) * [1e-12, 1e-4, 1, 1e8])
    op = DenseOp(None, 1.0, lambda y: y, halves=Halves.of(weights))

    def layer(x):
        # Tangents have no unit of their own, and are trusted over eight orders of magnitude.
        tangents = isinstance(x, Jet) and x.tangents * size ** (4 / 9)
        x = (
            Jet(x.value * size, tangents, x.laplacian * size, ONE)
            if isinstance(x, Jet)
            else x * size
        )
        return op(weights, None, [x], None, None) / np.float32([1e-12, 1e-4, 1, 1e8])

    jets = [Random((N, 70), ONE, "f4")]
    compare(layer, FLOAT32.forward_laplacian, jets, [FINE] * 3, "dense_jets")
    compare(layer, FLOAT32.sampling, [Random((N, 70))], [FINE], "dense")


def prepared(precision, *widths):
    """Random `Weights` from each of `widths` to the next."""
    rng, layers = np.random.default_rng(1), []
    for shape in itertools.pairwise(widths):
        matrix, bias = rng.normal(size=shape) / shape[0] ** 0.5, rng.normal(size=shape[1])
        matrix = jnp.asarray(matrix, "f2" if precision == MIXED else "f4")
        halves = None if precision == MIXED else Halves.of(matrix)
        layers.append(Weights(matrix, np.float32(bias), halves))
    return layers


@pytest.mark.parametrize("precision", [MIXED, Precision("mixed")], ids=["fused", "plain"])
def test_a_residuals_float16_tangents_keep_small_additions_on_average(precision):
    """Saturated units make many, and their Laplacians keep them, so losing them is a bias."""
    rng, op = np.random.default_rng(0), DenseOp(None, 1.0, lambda y: y)
    x, passed_on = np.float16(rng.uniform(1, 2, size=(2, 3 * N, N, 64)))
    weights, zeros = np.float16(np.eye(64) / 8192), jnp.zeros((N, 64))

    def tangents(*operands):
        x, residual = (Jet(zeros, dx, zeros, DENSE) for dx in operands)
        with precision.forward_laplacian.scope():
            return op(jnp.asarray(weights), None, [x], None, residual).tangents

    added = np.float64(jax.jit(tangents)(x, passed_on)) - passed_on
    assert added.mean() == pytest.approx(1.5 / 8192, rel=0.1)


def test_a_saturated_units_slope_keeps_its_digits():
    """An absolute error in it, times a core electron's large tangents, biases the energy."""
    op = DenseOp(ops.tanh, 1.0, lambda y: y, halves=Halves.of(np.eye(16, dtype="f4")))
    x = np.linspace(-9, 9, 16, dtype="f4")[None]

    def slopes(x):
        with FLOAT32.forward_laplacian.scope():
            jet = Jet(x, jnp.ones((3, 1, 16)), 0 * x, Support(1))
            return op(jnp.eye(16), None, [jet], None, None).tangents[0]

    np.testing.assert_allclose(jax.jit(slopes)(x), np.cosh(np.float64(x)) ** -2, rtol=3e-6)


@pytest.mark.parametrize(
    ("precision", "support", "tolerances"),
    [(MIXED, DENSE, (SINGLE, HALF, SINGLE)), (FLOAT32, ONE, [FINE] * 3)],
)
def test_projections_side_by_side(precision, support, tolerances):
    (first,) = prepared(precision, 20, 128)
    layers = [first, jax.tree.map(lambda x: x[..., ::-1], first)._replace(bias=None), first]

    def project(x):
        is_fused = projections.has_kernel(layers, x)
        results = (projections.fused_projections if is_fused else projections._twin)(layers, x)
        return ops.concatenate(results, -1)

    x = Random((N, 20), support, precision.forward_laplacian.tangent_type("float32"))
    compare(project, precision.forward_laplacian, [x], tolerances, "dense_jets")


@pytest.mark.parametrize(
    ("precision", "widths", "n_up", "support", "tolerances"),
    [
        (MIXED, (4, 20, 20, 20), 3, None, [HALF]),
        (FLOAT32, (4, 4, 32), N, None, [FINE]),
        (MIXED, (4, 20, 20, 20), 3, PAIR, (SINGLE, HALF, HALF)),
        (FLOAT32, (4, 6, 6), 2, PAIR, [FINE] * 3),
        (FLOAT32, (4, 6), N, PAIR, [FINE] * 3),
    ],
)
def test_the_pair_stream(precision, widths, n_up, support, tolerances):
    layers = prepared(precision, *widths)
    channels = [rows for rows in (slice(0, n_up), slice(n_up, N)) if rows.start < N]

    def means(pairs):
        if pair_stream.has_kernel(layers, pairs):
            return ops.concatenate(pair_stream.fused_means(layers, pairs, channels), -1)
        return ops.concatenate(pair_stream._twin(channels, layers, pairs), -1)

    arithmetic = precision.forward_laplacian if support else precision.sampling
    compare(means, arithmetic, [Random((N, N, 4), support, "f4")], tolerances, "pair_stream")


@pytest.mark.parametrize(
    ("arithmetic", "x", "n_up", "tolerances"),
    [
        (MIXED.forward_laplacian, Random((N, 300), DENSE), 3, (FINE, HALF, FINE)),
        (MIXED.sampling, Random((N, 6)), N, [HALF]),
    ],
)
def test_spin_means(arithmetic, x, n_up, tolerances):
    channels = [rows for rows in (slice(0, n_up), slice(n_up, N)) if rows.start < N]
    compare(functools.partial(spin_means, channels=channels), arithmetic, [x], tolerances, "means")


@pytest.mark.parametrize(
    ("precision", "sizes", "tolerance"), [(MIXED, [3, 2], HALF), (FLOAT32, [N], FINE)]
)
def test_envelopes(precision, sizes, tolerance):
    rng = np.random.default_rng(1)
    decays = [Decay(*np.float32(rng.normal(size=(2, 3, 7 * N)))) for _ in sizes]

    def matrices(distances, *blocks):
        return enveloped(blocks, decays, jnp.abs(distances))

    operands = [Random((N, 3)), *(Random((size, 7 * N)) for size in sizes)]
    compare(matrices, precision.sampling, operands, [tolerance], "envelopes")


@pytest.mark.parametrize("width", [6, 300])
def test_the_way_back_through_layer_norm(width):
    scale, offset = np.random.default_rng(1).normal(size=(2, width))

    def gradients(x, weights):
        loss = jax.grad(lambda *x: jnp.sum(weights * layer_norm(*x, 1e-2)), (0, 1, 2))
        return jnp.vstack(loss(x, scale.astype(x.dtype), offset.astype(x.dtype)))

    compare(gradients, MIXED.differentiated, [Random((N, width))] * 2, [SINGLE], "norm_gradient")


@pytest.mark.parametrize("shape", [(N, 2, 6), (18, 1, 20)])
def test_the_way_back_through_attention(shape):
    def gradients(q, k, v, weights):
        loss = jax.grad(lambda x: jnp.sum(weights * ops.attention(*x)))
        return jnp.stack(loss((q, k, v)))

    compare(gradients, MIXED.differentiated, [Random(shape)] * 4, [SINGLE], "attention_gradient")


@pytest.mark.parametrize("name", ["ferminet", "psiformer", "pairnet", "fire"])
def test_records_from_the_samplers_kernels_give_the_gradient_of_float64(name):
    system, weights = system_of("Li"), np.float32([1, -2, 3])
    arguments = random_params(MODELS[name], system), system, positions(system, 3)

    def gradient(precision, *arguments):
        scores = Scores(MODELS[name], *arguments, precision)
        formed = ScoreMatrix(scores).transposed_times if precision.fused else scores.gradient
        return ravel_pytree(formed(weights - weights.mean()))[0]

    traced = jax.jit(gradient, static_argnums=0).trace(MIXED, *in_type(np.float32, arguments))
    assert "nnvmc.kernels.dense" in str(traced.jaxpr)
    ours = traced.lower().compile()(*in_type(np.float32, arguments))
    with jax.enable_x64(True):
        exact = np.asarray(jax.jit(gradient, static_argnums=0)(Precision("float64"), *arguments))
    assert np.linalg.norm(ours - exact) < 0.03 * np.linalg.norm(exact)


def test_the_envelopes_scores_are_summed_apart_from_the_dense_layers():
    """In Be's 2s3s state they are 50 times all the rest, and made the Gram matrix indefinite."""
    system, ansatz, groups = system_of("Li"), TINY["pairnet"], []

    def form(*arguments):
        groups.extend(ScoreMatrix(Scores(ansatz, *arguments, MIXED))._blocks)

    jax.eval_shape(
        form, *in_type("f4", (random_params(ansatz, system), system, positions(system, 2)))
    )
    (own,) = (paths for paths in groups if ("head", "envelope_up", "pi") in paths)
    assert not any(path[-1] in ("kernel", "bias") for path in own)


def test_spring_on_formed_scores_takes_the_step_of_float64(name="ferminet"):
    system, weights = system_of("Li"), np.float32([1, -2, 3, -1, -1]) / 5
    params = random_params(TINY[name], system)
    arguments = params, system, positions(system, 5)

    def phi(precision, params, system, r):
        scores = Scores(TINY[name], params, system, r, precision)
        assert can_form(scores) == precision.fused
        return ravel_pytree(Spring().update(params, scores, weights, 0)[1])[0]

    ours = jax.jit(phi, static_argnums=0)(Precision("tf32", True), *in_type(np.float32, arguments))
    with jax.enable_x64(True):
        exact = np.asarray(jax.jit(phi, static_argnums=0)(Precision("float64"), *arguments))
    projected = exact - 0.99 * ravel_pytree(params)[0]
    assert np.linalg.norm(ours - exact) < 5e-3 * np.linalg.norm(projected)


def test_a_solve_by_sweeps_leaves_as_small_a_residual_as_choleskys():
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(100, 100))).Q
    matrix = np.float32(rotation * np.logspace(-6, 0, 100) @ rotation.T)
    vector = np.float32(matrix @ rng.normal(size=100))
    ours, twin = (
        jax.jit(solve, static_argnums=2)(matrix, vector, fused) for fused in (True, False)
    )
    residuals = [np.linalg.norm(np.float64(matrix) @ x - vector) for x in (ours, twin)]
    assert residuals[0] < 4 * residuals[1]


@pytest.mark.parametrize(
    ("precision", "n", "width", "is_sparse", "tolerances"),
    [
        (MIXED, N, 6, False, (SINGLE, HALF, SINGLE)),
        (FLOAT32, N, 40, True, [SINGLE] * 3),
        slow(FLOAT32, 18, 4, False, [SINGLE] * 3),
    ],
)
def test_messages(precision, n, width, is_sparse, tolerances):
    kind = precision.forward_laplacian.tangent_type("float32")
    filters = Random((n, n, width), Support(n, (range(n),) * 2), kind)
    features = Random((n, width), Support(n, (range(n),) * is_sparse), kind)
    compare(ops.messages, precision.forward_laplacian, [filters, features], tolerances, "messages")


@pytest.mark.parametrize(
    ("mode", "n", "width"),
    [(FLOAT32, 5, 20), (MIXED, 5, 16), (Precision("tf32", True), 3, 40), slow(FLOAT32, 80, 128)],
)
def test_messages_between_atoms_forwards_and_backwards(mode, n, width):
    rng, cutoff = np.random.default_rng(0), 3.0
    coords, y, cotangent = (rng.normal(size=(2, n, k)).astype("f4") for k in (3, width, width))
    coords[:, 1], coords[1, 2] = coords[:, 0] + np.float32([0, 0, cutoff]), 50  # and one is alone
    lists = np.array([neighbour_lists(np.zeros(n), x, cutoff + 0.5, n - 1) for x in coords])
    hidden, bias, output = (
        rng.normal(size=x).astype("f4") / 3 for x in ((9, width), width, (width, width))
    )
    matrix = Matrix.in_half if mode == MIXED else Matrix
    w = AtomFilter(matrix(hidden), bias, matrix(output))

    def both_ways(arithmetic, coords, y, lists, cotangent):
        with arithmetic.scope():
            m, pull_back = jax.vjp(lambda *x: atom_messages(w, *x, lists, cutoff), coords, y)
            return m, *pull_back(cotangent)

    fused = jax.jit(jax.vmap(functools.partial(both_ways, mode.forward_laplacian)))
    assert "nnvmc.kernels.atom_messages" in str(fused.trace(coords, y, lists, cotangent).jaxpr)
    ours, tolerance = fused(coords, y, lists, cotangent), 1e-2 if mode.mode == "tf32" else SINGLE
    with jax.enable_x64(True):
        plain = jax.jit(jax.vmap(functools.partial(both_ways, Arithmetic())))
        expected = plain(np.float64(coords), np.float64(y), lists, np.float64(cotangent))
        for x, z in zip(ours, expected, strict=True):
            np.testing.assert_allclose(x, z, rtol=0, atol=tolerance * np.abs(z).max())


def short_range_case(n, width):
    """Weights, and three walkers' positions and ends. One pair is at the cutoff, and one close."""
    rng, like = np.random.default_rng(0), np.zeros(1, "f4")
    w, _ = Pairs(width, CUTOFF).init_with_output(KEY, like)
    r = rng.normal(size=(WALKERS, n, 3)).astype("f4") * np.float32([[[0.8]], [[1.5]], [[3]]])
    r[:, 1], r[:, 2] = r[:, 0] + np.float32([0, 0, CUTOFF]), r[:, 0] + np.float32(0.01)
    return w, r, rng.normal(size=(WALKERS, n, 5, width)).astype("f4")


def agree(function, arithmetic, arguments, tolerances, kernel):
    """`function` of a walker's `arguments`, fused against plain in float64."""

    def traced(arithmetic, arguments):
        with arithmetic.scope():
            return jax.jit(jax.vmap(lambda x: function(*x))).trace(arguments)

    fused = traced(arithmetic, arguments)
    assert f"nnvmc.kernels.{kernel}" in str(fused.jaxpr)
    ours = fused.lower().compile()(arguments)
    with jax.enable_x64(True):
        wide, plain = in_type(np.float64, arguments), Arithmetic(list_slots=arithmetic.list_slots)
        expected = jax.device_get(traced(plain, wide).lower().compile()(wide))
    for x, y, tolerance in zip(ours, expected, tolerances, strict=True):
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * np.abs(y).max())
    return fused


@pytest.mark.parametrize(
    ("mode", "n", "width", "is_jet"),
    [(FLOAT32, 5, 6, True), (MIXED, 19, 16, False), slow(MIXED, 19, 300, True)],
)
def test_fires_messages_for_all_electrons(mode, n, width, is_jet):
    w, r, ends = short_range_case(n, width)
    parts = Random(ends.shape[1:], support := Support(n, (range(n),)), "f4").arrays(
        np.random.default_rng(1)
    )

    def received(r, parts):
        r = Positions.seed(r) if is_jet else r
        ends = fusion.assemble(parts, support if is_jet else None)
        return fusion.parts(Neighbourhoods.of(r, CUTOFF).received(w, n // 2, r, ends))

    tolerances = (SINGLE, HALF if mode == MIXED else SINGLE, SINGLE)[: 1 + 2 * is_jet]
    agree(received, mode.forward_laplacian, (r, parts), tolerances, "listed_messages")


@pytest.mark.parametrize(
    ("mode", "n", "width", "movers"),
    [(FLOAT32, 19, 6, [3]), (MIXED, 6, 16, [4, 1]), slow(FLOAT32, 40, 300, [30, 2])],
)
def test_fires_messages_after_moves_that_share_one_cache(mode, n, width, movers):
    (w, r, ends), rng = short_range_case(n, width), np.random.default_rng(1)
    others = np.setdiff1d(range(n), movers)
    listed = np.int32([[*movers, *others], [*movers, *others[:2], *[-1] * (len(others) - 2)]])
    new = [rng.normal(size=(WALKERS, 2, len(movers), *x)).astype("f4") for x in ([3], [5, width])]

    def moved(new, old):
        each = jax.vmap(lambda x, y: after_move(w, CUTOFF, n // 2, x, y, old))
        return (each(jnp.array(listed), new),)

    arguments, tolerance = (tuple(new), (r, ends, ends[:, :, 0])), HALF if mode == MIXED else SINGLE
    traced = agree(moved, mode.sampling, arguments, [tolerance], "moved_messages")
    assert f"[{2 * WALKERS},{n},5,{width}]" not in str(traced.jaxpr)


@pytest.mark.parametrize(("n", "slots"), [(5, 3), slow(70, 40)])
def test_the_ratios_and_inverses_of_replaced_rows_and_the_traces_over_lists(n, slots):
    rng, (_, r, _) = np.random.default_rng(0), short_range_case(n, 1)
    rows, duals = (rng.normal(size=(WALKERS, 2, k, n)).astype("f4") for k in (slots, n))
    listed = np.int32([[*rng.permutation(n)[: slots - k], *[-1] * k] for k in range(WALKERS)])

    def ratios(listed, rows, duals):
        return (Determinants(*np.ones((2, 2), "f4"), duals).replaced(listed, rows).ratios,)

    agree(ratios, FLOAT32.sampling, (listed, rows, duals), [FINE], "low_rank")
    matrices = np.eye(n, dtype="f4") + duals / n

    def updated(listed, rows, matrices, is_taken):
        old = Determinants(*np.ones((2, 2), "f4"), jnp.linalg.inv(matrices).mT)
        new = old.replaced(listed, matrices[:, listed] + rows / n)
        return (new.applied(old, is_taken).duals,)

    arguments = listed, rows, matrices, np.array([True, False, True])
    agree(updated, FLOAT32.sampling, arguments, [SINGLE], "woodbury")
    tangents = rng.normal(size=(WALKERS, 3 * slots, n, 2, n)).astype("f4")
    arithmetic = Arithmetic(fused=True, list_slots=(slots, None))

    def traces(r, tangents, duals):
        return (Neighbourhoods.of(r, CUTOFF)._traces(tangents, duals),)

    agree(traces, arithmetic, (r, tangents, duals), [SINGLE], "low_rank")


def test_a_potentials_kernels_serve_positions_in_float64():
    network, rng, species = SchNet(6, 2, 5, 3.0), np.random.default_rng(0), np.array([0, 1, 0])
    potential = Fitted(network, ("H", "He"), 0.1, np.zeros(2), network.init(rng, 2, 1), None)
    coords, lists = 1000 + rng.normal(size=(2, 3, 3)), np.int32([[1, 2], [0, 2], [0, 1]])
    with jax.enable_x64(True):
        ours, exact = (
            jax.jit(jax.vmap(lambda r, mode=mode: ForceField(potential, mode)(species, r, lists)))(
                coords
            )
            for mode in (FLOAT32, Precision("float64"))
        )
        assert ours[0].dtype == ours[1].dtype == np.float64
        jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-4, 1e-6), ours, exact)


def test_the_elimination_kernel_serves_first_and_second_derivatives():
    matrix = np.float32(np.random.default_rng(0).normal(size=(3, 3)))

    def log_abs(x):
        with FLOAT32.differentiated.scope():
            return elimination.slogdet(x)[1]

    assert "nnvmc.kernels.elimination" in str(jax.make_jaxpr(jax.grad(log_abs))(matrix))
    inverse = np.linalg.inv(np.float64(matrix))
    np.testing.assert_allclose(jax.jit(jax.grad(log_abs))(matrix), inverse.T, rtol=1e-4)
    expected = -np.einsum("jk,li->ijkl", inverse, inverse)
    np.testing.assert_allclose(jax.jit(jax.hessian(log_abs))(matrix), expected, rtol=1e-4)


def test_dense_layers_in_sampling_and_with_another_activation():
    arrays = [Random(x[0]) for x in DENSE_CASES["all parts"]]
    for activation in (ops.tanh, ops.pointwise(jax.nn.silu), None):
        compare(dense_layer(35, 70, activation), MIXED.sampling, arrays, [HALF], "dense")


@pytest.mark.parametrize("support", [DENSE, None], ids=["jets", "sampling"])
def test_each_molecules_own_weights_take_one_launch(support):
    rng, op = np.random.default_rng(0), DenseOp(None, 1.0, lambda y: y, slice(1, 4))
    weights, bias = np.float16(rng.normal(size=(2, 9, 40))), np.float32(rng.normal(size=(2, 40)))
    arrays = jax.tree.map(
        lambda *x: np.stack(x), *(Random((N, 9), support).arrays(rng) for _ in "ab")
    )

    def batch(precision):
        def layer(weights, bias, arrays):
            with (precision.forward_laplacian if support else precision.sampling).scope():
                return fusion.parts(
                    op(weights, bias, [fusion.assemble(arrays, support)], None, None)
                )

        return jax.jit(jax.vmap(jax.vmap(layer, (None, None, 0))))

    text = str(batch(MIXED).trace(weights, bias, arrays).jaxpr)
    assert "nnvmc.kernels.dense" in text and "scan" not in text
    ours, twins = (batch(x)(weights, bias, arrays) for x in (MIXED, Precision("mixed")))
    for x, y in zip(ours, twins, strict=True):
        np.testing.assert_allclose(x, y, atol=HALF * np.abs(y).max())


def test_the_tangents_of_input_features_are_not_rounded():
    jets = [Random((N, 8), ONE, "float32"), Random((N, 6), DENSE, "float32"), None, None]
    compare(dense_layer(14, 8), MIXED.forward_laplacian, jets, (SINGLE, HALF, SINGLE), "dense")


def test_a_laplacian_far_beyond_float16_passes_through_a_dense_layer():
    jets = [Random((N, 16), DENSE, laplacian_scale=1e12), None, None, None]
    compare(dense_layer(16, 8), MIXED.forward_laplacian, jets, (SINGLE, HALF, SINGLE), "dense")


@pytest.mark.parametrize(
    ("precision", "x", "tolerances"),
    [
        (MIXED, Random((N, 24), DENSE), (SINGLE, HALF, SINGLE)),
        (FLOAT32, Random((N, N, 16), PAIR, "float32"), [SINGLE] * 3),
        (FLOAT32, Random((N, 24)), [SINGLE]),
    ],
)
def test_layer_norm(precision, x, tolerances):
    scale, offset = np.random.default_rng(1).normal(size=(2, x.shape[-1])).astype(np.float32)

    def norm(x):
        return layer_norm(x, scale, offset, 1e-2)

    compare(norm, precision.forward_laplacian, [x], tolerances, "norm")


@pytest.mark.parametrize(
    ("arithmetic", "x", "tolerances"),
    [
        (MIXED.forward_laplacian, Random((N, 2, 6), DENSE), (SINGLE, HALF, HALF)),
        (SPLIT.forward_laplacian, Random((N, 2, 16), ONE, "float32"), [SINGLE] * 3),
        (FLOAT32.forward_laplacian, Random((7, 1, 6), Support(7), "float32"), [SINGLE] * 3),
        (
            FLOAT32.forward_laplacian,
            Random((4, 4, 64), Support(4, (range(4),)), "float32"),
            [SINGLE] * 3,
        ),
        (FLOAT32.sampling, Random((N, 2, 6)), [SINGLE]),
        (MIXED.sampling, Random((18, 2, 6)), [HALF]),
    ],
)
def test_attention(arithmetic, x, tolerances):
    compare(ops.attention, arithmetic, [x] * 3, tolerances, "attention")


@pytest.mark.parametrize(
    ("precision", "supports", "tolerances"),
    [
        (MIXED, (ONE, ONE, DENSE), (SINGLE, HALF, HALF)),
        (SPLIT, (ONE, ONE, DENSE), [SINGLE] * 3),
        (SPLIT, (ONE, DENSE, ONE), [SINGLE] * 3),
    ],
)
def test_attention_with_some_one_electron_operands(precision, supports, tolerances):
    kind = precision.forward_laplacian.tangent_type("float32")
    operands = [Random((N, 2, 6), support, kind) for support in supports]
    compare(ops.attention, precision.forward_laplacian, operands, tolerances, "attention")


@pytest.mark.parametrize(
    ("arithmetic", "x", "present", "tolerances"),
    [
        (MIXED.forward_laplacian, Random((N, 2, 6), DENSE), None, (SINGLE, HALF, HALF)),
        (SPLIT.forward_laplacian, Random((N, 2, 6), DENSE, "float32"), [0, 1, 3], [SINGLE] * 3),
        (SPLIT.forward_laplacian, Random((N, 2, 6), ONE, "float32"), [0, 1, 3], [SINGLE] * 3),
        (FLOAT32.sampling, Random((N, 2, 6)), [0, 1, 3], [SINGLE]),
    ],
    ids=["mixed", "padded", "one electron", "sampling"],
)
def test_attention_with_a_gate_and_a_distance_bias(arithmetic, x, present, tolerances):
    present = present and np.isin(range(N), present)

    def attend(r, *operands):
        r = 4 * r  # so that pairs lie on both sides of the bias's reach
        r = Positions.seed(r) if x.support else r
        return gated_attention(*operands, DistanceBias(r, np.float32([0.1, 0.4]), present))

    compare(attend, arithmetic, [Random((N, 3)), *[x] * 4], tolerances, "attention")


@pytest.mark.parametrize(
    ("arithmetic", "n_up", "features", "cutoff", "tolerances"),
    [
        (MIXED.forward_laplacian, 3, Random((N, 20), DENSE), None, (SINGLE, HALF, SINGLE)),
        (SPLIT.forward_laplacian, 3, Random((N, 16), DENSE, "float32"), 2.5, [SINGLE] * 3),
        (SPLIT.forward_laplacian, N, Random((N, 6)), None, [SINGLE] * 3),
        (SPLIT.forward_laplacian, 3, Random((19, 6)), 2.5, [SINGLE] * 3),
        (MIXED.sampling, 3, Random((N, 6)), 2.5, [HALF]),
    ],
    ids=["mixed", "cutoff", "constant features", "nuclei", "sampling"],
)
def test_convolution(arithmetic, n_up, features, cutoff, tolerances):
    compare_convolution(arithmetic, N, n_up, features, cutoff, tolerances)


@pytest.mark.parametrize("slots", [None, 1, 3])
def test_convolution_over_segments_of_several_tiles_and_over_lists(slots, monkeypatch):
    from nnvmc.kernels import convolution

    monkeypatch.setattr(convolution, "_tiling", lambda slots: Tiling(8, 2, 1))
    arithmetic = dataclasses.replace(SPLIT.forward_laplacian, list_slots=(slots, None))
    features = Random((6, 6), Support(6), "float32")
    compare_convolution(arithmetic, 6, 5, features, 2.0, [SINGLE] * 3)


def compare_convolution(arithmetic, n, n_up, features, cutoff, tolerances):
    """Features that are not the `n` electrons' belong to nuclei."""
    rng, (n_senders, width) = np.random.default_rng(2), features.shape
    coords = np.float32(rng.normal(size=(n_senders, 3)))
    system, of_nuclei = System(coords, np.ones(n_senders), n_up, n - n_up), n_senders != n
    is_mixed = arithmetic.half_tangents or arithmetic.products == "half"

    def random_filter():
        hidden, bias, output = (np.float32(rng.normal(size=s)) for s in ((7, 9), 9, (9, width)))
        matrix = Matrix.in_half if is_mixed else Matrix
        return Filter(matrix(hidden), bias, matrix(output))

    find = nuclear_neighbours if of_nuclei else electron_neighbours
    filters = {kind: random_filter() for kind in find(system, coords, None).all_pairs}

    def convolve(r, h):
        near, r = find(system, r, cutoff), Positions.seed(r) if len(tolerances) > 1 else r
        return Convolution(cutoff)(filters, r, coords if of_nuclei else None, h, near)

    compare(convolve, arithmetic, [Random((n, 3)), features], tolerances, "convolution")


@pytest.mark.parametrize("n", [1, 4, 5, 18])
def test_elimination(n):
    matrices = np.random.default_rng(n).normal(size=(7, n, n)).astype(np.float32)
    matrices[0] = np.eye(n)[::-1]  # fails without pivoting
    matrices[1, 0] = 0
    with FLOAT32.sampling.scope():
        signs, logs, inverses = jax.jit(elimination.slogdet_and_inverse)(matrices)
        alone = jax.jit(elimination.slogdet)(matrices)
    expected = np.linalg.slogdet(np.float64(matrices))
    for ours in (signs, logs), alone:
        np.testing.assert_array_equal(ours[0], expected.sign)
        np.testing.assert_allclose(ours[1], expected.logabsdet, atol=1e-4)
    regular = np.flatnonzero(expected.sign)
    products = np.float64(inverses)[regular] @ matrices[regular]
    np.testing.assert_allclose(products - np.eye(n), 0, atol=1e-4)


@pytest.mark.parametrize(("precision", "n_up"), [(MIXED, 3), (FLOAT32, N)])
def test_determinants_with_their_envelopes(precision, n_up):
    spins = [rows for rows in (range(n_up), range(n_up, N)) if rows]
    kind = precision.forward_laplacian.tangent_type("float32")
    blocks = [Random((len(rows), 2 * N), DENSE, kind) for rows in spins]
    envelopes = [Random((len(rows), 2 * N), Support(N, (rows,)), "float32") for rows in spins]

    def log_abs(*factors):
        matrices = orbital_matrices(factors[: len(spins)], factors[len(spins) :])
        return ops.determinant_sum(matrices).log_abs

    compare(log_abs, precision.forward_laplacian, blocks + envelopes, [1e-4] * 3, "traces")


def test_kfacs_inverses_are_as_good_as_choleskys_on_ill_conditioned_factors():
    rng = np.random.default_rng(0)
    stacks = []
    for size in (3, 70):
        rotation = np.linalg.qr(rng.normal(size=(2, size, size))).Q
        stacks.append(np.float32(rotation * np.logspace(-5, 0, size) @ rotation.mT))
    ours, twins = (jax.jit(invert_all, static_argnums=1)(stacks, fused) for fused in (True, False))
    for stack, inverse, twin in zip(stacks, ours, twins, strict=True):
        exact = np.linalg.inv(np.float64(stack))
        assert np.linalg.norm(inverse - exact) < 4 * np.linalg.norm(twin - exact)


MODELS = TINY | {"paulinet": PAULINET, "orbformer": ORBFORMER, "fire": FIRE}


def in_type(dtype, tree):
    return jax.tree.map(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, tree)


def vmc_of(name, precision):
    return Vmc(MODELS[name], None, Forward(), None, precision=precision)


@pytest.mark.parametrize("name", MODELS)
def test_a_fused_model_has_the_energies_of_float64_on_the_same_rounded_weights(name):
    system = with_baseline(PAULINET, "LiH", charge=-1)
    params, r = random_params(MODELS[name], system), positions(system, 4)
    params |= {"cusp_changes": 12.8 * params["cusp_changes"]} if name == "paulinet" else {}
    # The Laplacians here are beyond float16. With an exact cusp they cancel the potential, and any
    # nearer even float32 would lose the rest.
    r[0, 0] = system.coords[0] + [5e-5 if name == "paulinet" else 1e-6, 0, 0]
    arguments = in_type(np.float32, (params, system, r))
    ours = jax.jit(vmc_of(name, MIXED).local_energies)(KEY, *arguments)
    rounded = jax.tree.map_with_path(
        lambda path, x: np.float16(x) if path[-1].key == "kernel" else x, arguments[0]
    )
    reference = Precision("float64")
    if name == "orbformer":  # which rounds the matrices that it generates, and not the generator's
        rounded, reference = arguments[0], Precision("float64", rounded=True)
    with jax.enable_x64(True):
        wide = in_type(np.float64, (rounded, *arguments[1:]))
        expected = jax.jit(vmc_of(name, reference).local_energies)(KEY, *wide)
    np.testing.assert_allclose(ours, expected, rtol=5e-3, atol=0.02)


@pytest.mark.slow
def test_a_fused_sweep_ends_with_the_cache_of_a_fresh_evaluation():
    system = in_type(np.float32, system_of("LiH"))
    params = in_type(np.float32, jax.tree.map(lambda x: 0.6 * x, random_params(FIRE, system)))
    psi = vmc_of("fire", FLOAT32).swept_psi(params, system)

    @jax.jit
    def caches(r):
        sweep = functools.partial(swept, psi, system, lambda x: jnp.full((len(x), 1), 0.5))
        draws = Draws.of(jax.random.key(0), system, r, True, 4)
        cache, accepted = jax.vmap(sweep, (0, 2))(r, draws)
        return cache, jax.vmap(psi.cached)(cache.r), accepted.mean()

    *both, acceptance = caches(np.float32(positions(system, 2)))
    assert 0 < acceptance < 1
    for found, fresh in zip(*map(jax.tree.leaves, both), strict=True):
        np.testing.assert_allclose(found, fresh, atol=2e-3 * np.abs(fresh).max())


def non_local_energies(name, precision, n_walkers):
    """Times |psi|, since dividing by it would magnify the rounding of a walker near a node."""
    system = system_of("Al 0 0 0; H 0 0 1.6", ecp="ccecp")
    arguments = random_params(MODELS[name], system), system, positions(system, n_walkers)

    def non_local(params, system, r):
        psi = vmc_of(name, precision).sampled_psi(params, system)
        piece = functools.partial(NonLocal().local, psi, system)
        energies = NonLocal().summed(piece, system, None, r, Chunking())
        return energies * jnp.exp(jax.vmap(psi)(r).log_abs)

    return jax.jit(non_local)(*in_type(np.float32, arguments))


def test_the_non_local_potential_runs_through_the_samplers_kernels():
    ours, expected = (
        non_local_energies("ferminet", x, 2) for x in (MIXED, Precision(rounded=True))
    )
    np.testing.assert_allclose(ours, expected, rtol=0.02)


@pytest.mark.slow
def test_the_non_local_potential_runs_through_attentions_kernels():
    modes = MIXED, Precision(fused=True, rounded=True), Precision(rounded=True)
    mixed, fused, expected = (non_local_energies("psiformer", x, 6) for x in modes)
    np.testing.assert_allclose(fused, expected, rtol=1e-4)
    np.testing.assert_allclose(mixed, expected, rtol=0.02)


@pytest.mark.slow
def test_a_fused_batch_of_padded_molecules_has_each_ones_own_energies():
    molecules, shape = [SystemSettings(x).read() for x in ("H2", "Li")], Shape(2, 1, 2)
    own = [in_type(np.float32, (x.system(float), positions(x.system(float), 3))) for x in molecules]
    params = in_type(np.float32, random_params(ORBFORMER, own[0][0]))
    batch = jax.tree.map(lambda *x: np.stack(x), *(shape.system(x, np.float32) for x in molecules))
    r = np.stack([shape.pad(x, r) for x, (_, r) in zip(molecules, own, strict=True)], 1)
    fused = BatchVmc(ORBFORMER, None, Forward(), None, precision=MIXED)
    ours = jax.jit(fused.local_energies)(
        KEY, params, dataclasses.replace(batch, share=np.ones(2)), r
    )
    alone = jax.jit(vmc_of("orbformer", Precision(rounded=True)).local_energies)
    np.testing.assert_allclose(ours.T, [alone(KEY, params, *x) for x in own], rtol=5e-3, atol=0.02)


def test_autodiff_and_ensembles_work_through_kernels():
    system = jax.tree.map(np.float32, system_of("Li"))
    params = jax.tree.map(np.float32, random_params(TINY["psiformer"], system))
    r = np.float32(positions(system, 1)[0])

    def log_abs(precision, params):
        return lambda r: vmc_of("psiformer", precision).sampled_psi(params, system)(r).log_abs

    fused, plain = (jax.jit(jax.grad(log_abs(p, params)))(r) for p in (MIXED, Precision("mixed")))
    np.testing.assert_allclose(fused, plain, rtol=1e-3)
    ensemble = jax.tree.map(lambda x: np.stack([x, 0.9 * x]), params)
    fused, plain = (
        jax.jit(jax.vmap(lambda member, p=p: log_abs(p, member)(r)))(ensemble)
        for p in (FLOAT32, Precision())
    )
    np.testing.assert_allclose(fused, plain, rtol=1e-4)


def test_a_layer_too_wide_for_its_kernel_says_so_once(caplog):
    layer, x = (
        dense_layer(600, 4),
        Jet(*(a[0] for a in Random((N, 600), ONE).arrays(np.random.default_rng(0))), ONE),
    )
    with MIXED.forward_laplacian.scope(), caplog.at_level(logging.INFO, "nnvmc"):
        for _ in range(2):
            assert "nnvmc_kernel" not in str(
                jax.make_jaxpr(lambda: layer(x, None, None, None).value)()
            )
    assert ["wider than 512" in line for line in caplog.messages] == [True]


KERNELS = "dense", "norm", "attention", "convolution", "elimination", "traces", "panel", "update"
KERNELS += "messages", "dense_jets", "envelopes", "pair_stream", "score_rows"
KERNELS += "attention_gradient", "norm_gradient", "means", "pair_stream_jets", "atom_messages"
KERNELS += "listed_messages", "moved_messages", "ratios", "listed_traces"
KERNELS += "pulled_duals", "woodbury"
shares_compilation = pytest.mark.xdist_group("cross compiling")


def cross_compile(capability, *functions, **variables):
    script = ROOT / "tests" / "cross_compiling.py"
    variables |= {"TRITON_INTERPRET": "0", "TRITON_DISABLE_LINE_INFO": "1", "JAX_PLATFORMS": "cpu"}
    done = forked(script, capability, *functions, **variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def compiled():
    single = "attention_on_blackwell", "dense_with_a_residual", "convolution_of_values"
    return cross_compile(90, *single, "vectors_of_indices", "small_models", DISABLE_PTXAS_OPT="1")


@shares_compilation
def test_every_kernel_compiles_without_a_gpu(compiled):
    assert set(compiled["small_models"]) == {f"{name}_kernel" for name in KERNELS}


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("capability", [80, 90])
def test_whole_steps_and_the_largest_kernels_fit_the_gpus_that_get_no_trials(capability):
    found = cross_compile(capability, "whole_steps", "largest_kernels")
    assert set(found["whole_steps"]) == {f"{name}_kernel" for name in KERNELS}


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("capability", [86, 89, 100, 120])
def test_on_other_gpus_each_kernel_of_a_step_fits_or_falls_back(capability):
    """Lowering raises for a kernel that is beyond the card's limits."""
    found = cross_compile(capability, "full_width_layers")["full_width_layers"]
    assert set(found) == {f"{name}_kernel" for name in KERNELS}


@shares_compilation
def test_no_vector_of_indices_is_said_to_be_free_of_overflow(compiled):
    assert set(compiled["vectors_of_indices"]) == {"shl "}


@shares_compilation
def test_attention_beyond_the_tensor_memory_falls_back(compiled):
    large, small, (line,) = compiled["attention_on_blackwell"]
    assert (large, small) == ([], ["attention_kernel"])
    assert re.search(r"No fused kernel for attention: it needs \d+ columns of tensor memory", line)


@pytest.mark.parametrize(
    ("excess", "unit"),
    [
        ({"shared": 99 * 1024 + 1}, "shared memory"),
        ({"tmem_size": 513}, "tensor memory"),
        ({"num_warps": 64}, "threads"),
        ({"global_scratch_size": 128}, "scratch"),
        ({"profile_scratch_size": 128}, "scratch"),
        (None, "registers"),
    ],
)
def test_a_kernel_beyond_any_resource_gives_way_to_its_twin(
    excess, unit, monkeypatch, caplog, capsys
):
    import triton

    def compile(source, target, options):
        if excess is None:
            print("the whole of the PTX")
            raise triton.runtime.errors.PTXASError("Register allocation failed")
        usual = {"name": source.name, "shared": 0, "tmem_size": None, "num_warps": 4}
        usual |= {"global_scratch_size": 0, "profile_scratch_size": 0}
        return SimpleNamespace(metadata=SimpleNamespace(**usual | excess))

    monkeypatch.setattr(triton, "compile", compile)
    monkeypatch.setattr(triton.compiler, "ASTSource", lambda *_: mock.Mock())
    monkeypatch.setattr(device, "capability", lambda: 120)
    monkeypatch.setattr(ptx, "_jobs", {})

    def program(precision):
        with precision.sampling.scope(), caplog.at_level(logging.INFO, "nnvmc"):
            return str(jax.make_jaxpr(lambda x: layer_norm(x, x, x, 0.1))(np.ones(4, "f4")))

    assert program(FLOAT32) == program(Precision())
    assert unit in caplog.text and not capsys.readouterr().out


@shares_compilation
def test_a_residuals_tangents_stay_out_of_the_tensor_cores(compiled):
    """There they would be rounded towards zero, and their values not, which biases the energy."""
    # A 0 clears the sum.
    loop = re.split(r"\$L__BB\w+:", compiled["dense_with_a_residual"])[1]
    assert re.findall(r"wgmma\.mma_async.*, %rd\d+, (\S+),", loop)[:1] == ["0"]


@shares_compilation
def test_the_convolution_states_about_as_much_elementwise_work_as_its_code_has(compiled):
    """Without tangents it has no loop, so each thread runs every instruction once."""
    stated, code = compiled["convolution_of_values"]
    found = re.findall(r"\b(fma|add|sub|mul|div|abs|max|ex2|sqrt)\.[\w.]*f32\b", code)
    assert stated == pytest.approx(len(found) + found.count("fma"), rel=0.2)


SHARDED = """
import jax, numpy as np, interpreter
from support import KEY, TINY, positions, random_params, system_of
from nnvmc.laplacian.forward import Forward
from nnvmc.layers.precision import Precision
from nnvmc.vmc.step import Vmc

interpreter.install()
system, model = system_of("Li"), TINY["ferminet"].clone(layers=1)
arguments = random_params(model, system), system, positions(system, 4)
arguments = jax.tree.map(np.float32, arguments)
vmc = Vmc(model, None, Forward(), None, precision=Precision("mixed", True))
spread = jax.jit(vmc.local_energies).trace(KEY, *arguments)
assert "f16[2,9,3,6]" in str(spread.jaxpr) and "f16[4,9,3,6]" not in str(spread.jaxpr)
alone = jax.jit(vmc.batch_energies)(*arguments[:2], np.zeros((4, 2), np.uint32), arguments[2])
np.testing.assert_allclose(spread.lower().compile()(KEY, *arguments), alone, rtol=1e-3)
"""


def test_each_device_launches_the_kernels_on_its_own_walkers():
    done = forked("-c", SHARDED, timeout=200, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")
    assert done.returncode == 0, done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("row", [f"{name}:{x}" for name in MODELS for x in ("LiH", "C2H6")])
def test_full_size_models_equal_their_twins_on_a_gpu(row):
    if jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")
    problem = Problem.from_config(row_config(row, {"sampler.walkers": "250"}))
    with problem.activated():
        assert problem.vmc.precision == MIXED
        state, system = fresh_state(problem), problem.system

        def energies(precision, chunking, dtype="f4"):
            vmc = dataclasses.replace(problem.vmc, precision=precision, chunking=chunking)
            arrays = jax.tree.map(
                lambda x: x.astype(dtype) if x.dtype == "f4" else x,
                (state.params, system, state.walkers.r),
            )
            return np.asarray(jax.jit(vmc.local_energies)(KEY, *arrays))

        fused, chunked = (energies(MIXED, Chunking(walkers)) for walkers in (None, 100))
        exact = energies(Precision("float32", rounded=True), Chunking())
        single = [energies(Precision("float32", x), Chunking()) for x in (True, False)]
        with jax.enable_x64(True):
            double = energies(Precision("float64"), Chunking(), "f8")
    # Walkers share a tile, so a wrong index may spoil only some of them. The split has two bits
    # fewer than float32, whose own error on a fresh network ranges from 2e-5 to 1e-3.
    split_error, plain_error = np.quantile(np.abs(single / double - 1), 0.9, axis=1)
    assert split_error < 8 * plain_error
    assert np.median(np.abs(fused - exact) / np.abs(exact)) < 1e-3
    assert np.median(np.abs(fused - chunked) / np.abs(exact)) < 1e-4


@pytest.mark.gpu
@pytest.mark.parametrize("row", [f"{name}:LiH" for name in MODELS])
def test_full_size_updates_are_finite_on_a_gpu(row):
    """A GPU may round one value in two ways, which no CPU run shows."""
    if jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")
    problem = Problem.from_config(row_config(row, {}))
    with problem.activated():
        rig = Rig.compile(problem)
        rig.start(fresh_state(problem))
        assert not any(rig.step().skipped for _ in range(3))
