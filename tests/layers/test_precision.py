"""The precision modes without kernels, the audit, and chunks of walkers."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import KEY, TINY, positions, random_params, system_of, tiny_config

import nnvmc
from nnvmc import ops
from nnvmc.audit.errors import Values, compare, roughness
from nnvmc.cli import main
from nnvmc.engine.problem import Problem
from nnvmc.engine.states import state_shapes
from nnvmc.laplacian.forward import Forward
from nnvmc.layers.precision import Precision
from nnvmc.ops.jet import Jet, Support
from nnvmc.ops.products import product
from nnvmc.runtime.chunking import Chunking, peak_bytes
from nnvmc.train import train
from nnvmc.vmc.step import Vmc


@pytest.fixture(autouse=True)
def _true_float32():
    with jax.default_matmul_precision("highest"):
        yield


@pytest.mark.parametrize(
    ("mode", "least", "most"),
    [
        ("tf32", 1e-4, 5e-4),
        ("bf16x3", 1e-6, 1e-5),
        ("tf32x3", 0, 5e-7),
        ("bf16x6", 0, 5e-7),
        ("bf16x9", 0, 5e-7),
    ],
)
def test_each_mode_delivers_its_own_accuracy_and_full_derivatives(mode, least, most):
    x, w, cotangent = np.random.default_rng(0).normal(size=(3, 32, 32)).astype(np.float32)
    with Precision(mode).sampling.scope():
        y, gradient = jax.jit(
            lambda x: (product(x, w), jax.vjp(lambda x: product(x, w), x)[1](cotangent))
        )(x)
    exact = np.float64(x) @ w
    assert least <= np.linalg.norm(y - exact) / np.linalg.norm(exact) < most
    np.testing.assert_allclose(gradient[0], np.float64(cotangent) @ w.T, atol=1e-5)


def test_constants_are_not_rounded_for_half_tangents():
    ones = jnp.ones((2, 7))
    jet = Jet(ones, jnp.ones((6, 2, 7), jnp.float16), ones, Support(2))
    np.testing.assert_allclose((ops.mean(jet, 1) * 0.7).tangents, 0.7, rtol=1e-6)


def test_mixed_follows_float64_on_its_rounded_weights_and_not_on_the_masters():
    system = system_of("LiH")
    params = random_params(TINY["ferminet"], system)
    r = positions(system, 256)
    single = jax.tree.map(np.float32, (params, system, r))

    def energies(precision, arguments):
        vmc = Vmc(TINY["ferminet"], None, Forward(), None, precision=precision)
        return np.asarray(jax.jit(vmc.local_energies)(KEY, *arguments))

    mixed = energies(Precision("mixed"), single)
    with jax.enable_x64(True):
        double = jax.tree.map(np.float64, single)
        rounded, master = (energies(Precision("float64", rounded=x), double) for x in (True, False))
    errors = [np.median(np.abs(mixed - reference)) for reference in (rounded, master)]
    assert 1e-5 < errors[0] < min(5e-3, errors[1] / 2)


def test_a_mixed_run_keeps_master_weights(tmp_path):
    result = train(tiny_config(tmp_path, precision="mixed", memory__chunk=12))
    assert result.precision == "float32"
    wf = nnvmc.load(tmp_path)
    kernel = np.asarray(wf.params["electron_0"]["kernel"])
    assert kernel.dtype == np.float32 and np.any(kernel != np.float16(kernel))
    assert not any("not finite" in warning for warning in result.warnings)


def test_the_evaluation_never_uses_a_cheaper_mode():
    for mode, expected in {"mixed": "float32", "tf32": "float32", "float64": "float64"}.items():
        problem = Problem.from_config(tiny_config("unused", precision=mode))
        with problem.activated():
            step = jax.make_jaxpr(problem.exact_vmc.evaluate_step)
            text = str(step(state_shapes(problem), problem.system))
        assert problem.exact_vmc.precision.mode == expected
        assert "f16" not in text and "reduce_precision" not in text


def test_the_audits_figures_have_their_closed_forms():
    # For E = x ~ Normal(0, 1), adding c x / 2 to ln|psi| moves the mean of x by c.
    x, noise = np.random.default_rng(0).normal(size=(2, 200, 500))
    reference = Values(x, 0 * x)
    mode = Values(x + 0.002 + 0.01 * noise, 0.005 * x)
    mode.energy[0, 0] = np.inf
    row = compare(mode, reference, reference.log_abs)
    assert row["not_finite"] == 1
    assert row["bias_error_mha"] == pytest.approx(10 / x.size**0.5, rel=0.1)
    assert row["bias_mha"] == pytest.approx(2, abs=4 * row["bias_error_mha"])
    assert row["noise_mha"] == pytest.approx(10, rel=0.02)
    assert row["added_variance"] == pytest.approx(1e-4, rel=0.05)
    assert row["sampling_bias_error_mha"] == pytest.approx(10 * (2 / x.size) ** 0.5, rel=0.1)
    assert row["sampling_bias_mha"] == pytest.approx(10, abs=4 * row["sampling_bias_error_mha"])

    s = np.linspace(0, 1, noise.size)
    rough = roughness(Values(s**2 + 0.01 * noise.ravel(), np.sin(s)), Values(0 * s, 0 * s))
    assert rough["roughness_mha"] == pytest.approx(10, rel=0.03)
    assert rough["roughness_log_psi"] < 1e-9


def test_the_audit_ranks_the_modes_and_leaves_the_run_alone(workdir, capsys):
    result = (workdir / "result.json").read_bytes()
    assert main(["audit", f"--workdir={workdir}", "--steps=4", "--modes=float32,mixed,tf32"]) == 0
    report = json.loads((workdir / "audit.json").read_text())
    single, mixed, tf32 = report["modes"].values()
    assert report["samples"] == 4 * 32
    assert 0 < 10 * single["noise_mha"] < min(mixed["noise_mha"], tf32["noise_mha"])
    assert 10 * single["roughness_log_psi"] < tf32["roughness_log_psi"]
    assert "sampling bias" in capsys.readouterr().err
    assert (workdir / "result.json").read_bytes() == result


@pytest.mark.parametrize(
    ("flag", "message"), [("--modes=mixd", "mixed"), ("--walkers=2", "at least 3 walkers")]
)
def test_the_audit_refuses_bad_input(workdir, capsys, flag, message):
    assert main(["audit", f"--workdir={workdir}", flag]) == 2
    assert message in capsys.readouterr().err


@settings(max_examples=10)
@given(n_walkers=st.integers(1, 23), limit=st.integers(1, 9), in_bytes=st.booleans())
def test_chunks_keep_their_limit_and_change_no_result(n_walkers, limit, in_bytes):
    def function(x):
        return jnp.sum(jnp.outer(x, x))

    x = np.arange(5 * n_walkers, dtype=np.float32).reshape(n_walkers, 5)
    each = peak_bytes(jax.make_jaxpr(function)(x[0]).jaxpr)
    chunking = Chunking(bytes=limit * each) if in_bytes else Chunking(walkers=limit)
    traced = jax.jit(lambda x: chunking.map(function, x)).trace(x)
    size = -(-n_walkers // -(-n_walkers // limit))
    assert f"f32[{size},5,5]" in str(traced.jaxpr)
    np.testing.assert_array_equal(traced.lower().compile()(x), x.sum(1) ** 2)


def test_the_peak_counts_neither_constants_nor_dead_code():
    weights = jnp.ones((100, 1000))

    def function(x):
        jnp.outer(x, x)
        return jnp.sum(x @ weights)

    assert peak_bytes(jax.make_jaxpr(function)(jnp.ones(100)).jaxpr) == 4 * (100 + 1000)
