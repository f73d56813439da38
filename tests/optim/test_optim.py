import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FIRE, TINY, positions, random_params, slow, system_of
from user_models import Awkward, Stock

from nnvmc.layers.precision import Precision
from nnvmc.optim import slices
from nnvmc.optim.adam import Adam
from nnvmc.optim.inverses import invert_all
from nnvmc.optim.kfac import Factors, Kfac, _Stack
from nnvmc.optim.kfac_library import KfacJax
from nnvmc.optim.momentum import projected
from nnvmc.optim.scores import DenseRecord, Scores, summed_outer
from nnvmc.vmc.objective import gradient_weights

pytestmark = pytest.mark.usefixtures("float64")
SYSTEM = system_of("LiH", charge=-1)


def trajectory(optimizer, ansatz, n_steps):
    """The total change of the parameters, with other walkers and energies at each step."""
    start = params = random_params(ansatz, SYSTEM)

    @jax.jit
    def step(opt_state, params, r, weights, t):
        scores = Scores(ansatz, params, SYSTEM, r)
        change, opt_state = optimizer.update(opt_state, scores, weights, t)
        return opt_state, optax.apply_updates(params, change)

    init = jax.jit(lambda params, r: optimizer.init(Scores(ansatz, params, SYSTEM, r)))
    opt_state = init(params, positions(SYSTEM, 16))
    for t in range(n_steps):
        # Large weights make the norm constraint bind, and small ones leave it slack.
        weights = np.random.default_rng(t).normal(size=16) * (1 if t % 2 else 1e-3)
        opt_state, params = step(opt_state, params, positions(SYSTEM, 16, t), weights, t)
    return optax.tree.sub(params, start)


@pytest.mark.parametrize(
    "ansatz",
    [TINY["ferminet"], slow(TINY["psiformer"]), Stock()],
    ids=["ferminet", "psiformer", "stock"],
)
def test_native_kfac_follows_kfac_jax(ansatz):
    plain = Kfac(learning_rate=0.1, decay_steps=2.0, momentum=0.0), KfacJax(decay_steps=2.0)
    ours, theirs = (trajectory(optimizer, ansatz, 4) for optimizer in plain)
    assert optax.tree.norm(ours) > 1e-3
    chex.assert_trees_all_close(ours, theirs, rtol=1e-7, atol=1e-11)


def test_adam_follows_optax():
    ansatz = Stock()
    params = random_params(ansatz, SYSTEM)
    weights = np.random.default_rng(0).normal(size=16) * 1e-3
    r = positions(SYSTEM, 16)
    gradient = jax.jit(lambda p: Scores(ansatz, p, SYSTEM, r).gradient(weights))(params)
    expected, _ = optax.adam(1e-3).update(gradient, optax.adam(1e-3).init(params))
    chex.assert_trees_all_close(trajectory(Adam(), ansatz, 1), expected, atol=1e-12)


def test_stock_dense_layers_get_kronecker_blocks_and_the_rest_diagonal_ones():
    scores = Scores(Awkward(), random_params(Awkward(), SYSTEM), SYSTEM, positions(SYSTEM, 4))
    records, others = jax.eval_shape(scores.factored)
    attention = {("attention", name) for name in ("query", "key", "value", "out")}
    assert set(records) == attention | {("twice",)}
    assert records["twice",].inputs.shape == (4, 2 * SYSTEM.n_electrons, 3)
    assert set(others) == {("mapped", "kernel"), ("mapped", "bias")}


@pytest.mark.parametrize("ansatz", [TINY["ferminet"], Awkward()], ids=["ferminet", "awkward"])
def test_under_huge_damping_kfac_is_gradient_descent(ansatz):
    damping = 1e24
    params, r = random_params(ansatz, SYSTEM), positions(SYSTEM, 16)
    weights = jnp.asarray(np.random.default_rng(0).normal(size=16))
    kfac = Kfac(learning_rate=damping, damping=damping, norm_constraint=1e100)

    @jax.jit
    def both(params):
        scores = Scores(ansatz, params, SYSTEM, r)
        return kfac.update(kfac.init(scores), scores, weights, 0)[0], scores.gradient(-weights)

    chex.assert_trees_all_close(*both(params), rtol=1e-6, atol=1e-9)


def test_the_gpu_route_batches_inverses_and_splits_sums_without_changing_them(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    rng = np.random.default_rng(0)
    roots = [rng.normal(size=(n, size, size)) for n, size in [(2, 5), (1, 150), (3, 33), (1, 80)]]
    stacks = [x @ x.mT + np.eye(x.shape[-1]) for x in roots]
    for stack, inverse in zip(stacks, invert_all(stacks), strict=True):
        np.testing.assert_allclose(inverse, np.linalg.inv(stack), atol=1e-10)
    x, y = rng.normal(size=(96, 40, 3)), rng.normal(size=(96, 40, 5))
    np.testing.assert_allclose(summed_outer(x, y), np.einsum("bti,btj->ij", x, y), atol=1e-10)


@pytest.mark.parametrize("ansatz, molecule", [(TINY["pairnet"], "LiH"), slow(FIRE, "Ar")])
def test_a_gpus_slices_of_walkers_add_up_to_the_gradient(ansatz, molecule, monkeypatch):
    system, weights = system_of(molecule), np.random.default_rng(0).normal(size=6)
    scores = Scores(ansatz, random_params(ansatz, system), system, positions(system, 6))
    whole = jax.jit(lambda: scores.gradient(weights))()
    monkeypatch.setattr(slices, "_MOST_SLICES", 4)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    chex.assert_trees_all_close(jax.jit(lambda: scores.gradient(weights))(), whole, atol=1e-8)


@settings(max_examples=30)
@given(st.lists(st.floats(-1e3, 1e3), min_size=12, max_size=12), st.floats(-100, 100))
def test_gradient_weights_sum_to_zero_and_ignore_a_shift(energies, shift):
    weights = gradient_weights(jnp.array(energies), 5.0)
    assert abs(weights.sum()) < 1e-9
    np.testing.assert_allclose(
        gradient_weights(jnp.array(energies) + shift, 5.0), weights, atol=1e-9
    )


def test_an_outlier_is_clipped_to_five_mean_deviations_from_the_median():
    small = jnp.array([0.0] * 99 + [0.4])
    assert gradient_weights(small, 5.0, least=0.5)[-1] == pytest.approx(0.4 * 0.99 / 100)
    weights = gradient_weights(jnp.array([0.0] * 99 + [1000.0]), 5.0, least=0.5)
    assert 100 * (weights[-1] - weights[0]) == pytest.approx(50)


def test_kfac_survives_the_rounding_of_tensor_cores_on_a_singular_factor():
    # A walker near a node has made G huge, so A's own ridge is next to nothing.
    direction = np.full(32, 32**-0.5)
    a = np.outer(direction, direction) - 4 * np.finfo(np.float32).eps * np.eye(32)
    factors = {"layer": Factors(np.float32(a)[None], np.float32(1e12 * np.eye(2))[None])}
    stacks = {"layer": _Stack([], DenseRecord(np.zeros((1, 1, 1, 32)), None, None))}
    gradients = {"layer": np.ones((1, 32, 2), np.float32)}

    def is_finite(mode):
        solved = jax.jit(lambda: Kfac()._precondition(stacks, factors, gradients, Precision(mode)))
        return np.isfinite(solved()["layer"]).all()

    assert is_finite("mixed") and not is_finite("float32")


def test_corrected_momentum_reaches_the_natural_gradient_of_the_whole_fisher_matrix(float64):
    rng = np.random.default_rng(0)
    scores, energies = rng.normal(size=(40, 5)) @ rng.normal(size=(5, 5)), rng.normal(size=40)

    def solve(weights):  # with the diagonal alone
        return scores.T @ weights, scores.T @ weights / np.mean(scores**2, 0)

    def step(_, phi):
        return projected(phi, energies / 40, lambda v: scores @ v, solve, 0.0)[0]

    phi = jax.lax.fori_loop(0, 3000, step, np.zeros(5))
    np.testing.assert_allclose(phi, np.linalg.lstsq(scores, energies)[0], rtol=1e-4)
