import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from support import TINY, forked, positions, random_params, system_of
from user_models import Awkward

from nnvmc.cli import main
from nnvmc.optim import gram
from nnvmc.optim.scores import Scores
from nnvmc.optim.spring import Spring
from nnvmc.optim.ties import untied_layers

SYSTEM = system_of("LiH", charge=-1)
B = 16


class Reparametrised(nn.Module):
    """Weights that are transformed before use, and weights that also feed another layer."""

    @nn.compact
    def __call__(self, system, r):
        h = nn.WeightNorm(nn.Dense(3, name="normed"))(r)
        tied = nn.Dense(3, name="tied")
        h = jnp.tanh(tied(h)) @ tied.variables["params"]["kernel"].T
        return 1.0, jnp.sum(jnp.sin(nn.Dense(2, name="free")(h)))


class Linear(nn.Module):
    """ln|psi| = sum_t r_t W tanh(r_t), whose scores are sum_t r_t (x) tanh(r_t)."""

    @nn.compact
    def __call__(self, system, r):
        return 1.0, jnp.sum(nn.Dense(r.shape[1], use_bias=False, name="w")(r) * jnp.tanh(r))


def centred(x):
    return x - x.mean(0)


def stepper(spring, ansatz):
    return jax.jit(
        lambda phi, p, r, weights, t: spring.update(phi, Scores(ansatz, p, SYSTEM, r), weights, t)
    )


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    "ansatz",
    [TINY["ferminet"], TINY["psiformer"].clone(layers=1), Awkward(), Reparametrised()],
    ids=["ferminet", "psiformer", "awkward", "reparametrised"],
)
def test_spring_solves_its_least_squares_problem_with_an_explicit_jacobian(ansatz):
    spring = Spring(
        learning_rate=0.05, decay_steps=2.0, damping=0.01, norm_constraint=1e-3, momentum=0.9
    )
    theta, unravel = ravel_pytree(random_params(ansatz, SYSTEM))
    score = jax.jacrev(lambda x, r: ansatz.apply({"params": unravel(x)}, SYSTEM, r)[1])
    jacobian, step = jax.jit(jax.vmap(score, (None, 0))), stepper(spring, ansatz)

    state = spring.init(Scores(ansatz, unravel(theta), SYSTEM, positions(SYSTEM, B)))
    phi, constrained = np.zeros(len(theta)), []
    for t, spread in enumerate([1e-3, 1e-3, 100, 1]):
        r, energies = positions(SYSTEM, B, t), spread * np.random.default_rng(t).normal(size=B)
        # The minimum of |s phi - e|^2 + damping |phi - momentum phi_old|^2, by normal equations.
        s, e = centred(np.asarray(jacobian(theta, r))) / B**0.5, centred(energies) / B**0.5
        phi = np.linalg.solve(s.T @ s + 0.01 * np.eye(len(phi)), s.T @ e + 0.01 * 0.9 * phi)
        rate, cap = 0.05 / (1 + t / 2), spring.norm_constraint**0.5 / np.linalg.norm(phi)
        constrained.append(cap < rate)

        change, state = step(state, unravel(theta), r, centred(energies) / B, t)
        change = ravel_pytree(change)[0]
        assert np.linalg.norm(change + min(rate, cap) * phi) < 1e-6 * np.linalg.norm(change)
        theta += change
    assert constrained == [False, False, True, True]


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("ansatz", "tied"),
    [(TINY["ferminet"], 0), (TINY["psiformer"], 0), (Awkward(), 1), (Reparametrised(), 2)],
)
def test_only_tied_layers_lose_their_factored_form(ansatz, tied):
    scores = Scores(ansatz, random_params(ansatz, SYSTEM), SYSTEM, positions(SYSTEM, 2))
    assert len(scores.sites) - len(untied_layers(scores)) == tied


@pytest.mark.parametrize(
    ("n_positions", "width", "split"),
    [(1, 200, False), (2, 200, False), (3, 200, True), (9, 25, False), (9, 25, True)],
)
def test_both_routes_to_the_gram_matrix_keep_their_digits(n_positions, width, split, monkeypatch):
    monkeypatch.setattr(gram, "_BLOCK_ENTRIES", 3000)  # four blocks, the last one padded
    rng = np.random.default_rng(0)
    # Centring only the finished matrix would lose four of float32's seven digits to this mean.
    x, d = (100 + rng.normal(size=(2, B, n_positions, width))).astype("f")
    rows = centred(np.einsum("bti,btj->bij", x, d, dtype=float).reshape(B, -1))
    with jax.default_matmul_precision("highest"):
        shifted = np.asarray(jax.jit(gram.dense_gram, static_argnums=2)(x, d, split), float)
    expected = rows @ rows.T
    np.testing.assert_allclose(centred(centred(shifted).T), expected, atol=2e-5 * expected.max())


@pytest.mark.parametrize(
    ("outlier", "damping", "tolerance"), [(1, 0.1, 1e-4), (1, 1e-12, 1e-4), (1e4, 1e-3, 0.04)]
)
def test_minsr_is_sr_even_if_rounding_outweighs_the_damping(outlier, damping, tolerance):
    r = positions(SYSTEM, 256).astype("f")  # 9 parameters, so the Gram matrix is singular
    r[0] *= outlier
    o = centred(np.einsum("bti,btj->bij", r, np.tanh(r), dtype=float).reshape(256, 9))
    # Energies that a change of parameters can explain, and that leave the outlier at the mean.
    weights = o @ np.linalg.svd(o[:1])[2][1:].sum(0) / 256
    exact = np.linalg.solve(o.T @ o / 256 + damping * np.eye(9), o.T @ weights)

    params = {"w": {"kernel": np.ones((3, 3), "f")}}  # also a past, which MinSR must forget
    step = stepper(Spring(damping=damping, momentum=0.0), Linear())
    ours = step(params, params, r, weights, 0)[1]["w"]["kernel"].ravel()
    assert np.linalg.norm(ours - exact) < tolerance * np.linalg.norm(exact)


SHARDED = """
import flax.linen as nn, jax, numpy as np
from support import positions, random_params, system_of
from nnvmc.runtime import parallel
from nnvmc.optim import gram
from nnvmc.optim.scores import Scores
from nnvmc.optim.spring import Spring

class Model(nn.Module):  # the first layer goes by blocks of gradients, the second by positions
    @nn.compact
    def __call__(self, system, r):
        return 1.0, nn.tanh(nn.Dense(40)(nn.tanh(nn.Dense(40)(r)).mean(0))).sum()

gram._BLOCK_ENTRIES = 1000
system, weights = system_of("LiH", charge=-1), np.sin(np.arange(16)) / 16
params, r, weights = random_params(Model(), system), positions(system, 16), weights - weights.mean()

@jax.jit
def step(params, r, weights):
    return Spring().update(params, Scores(Model(), params, system, r), weights, 0)

alone = step(params, r, weights)
spread = step(params, *parallel.put((r, weights), parallel.state_sharding().walkers.r))
jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-8), alone, spread)
"""


def test_four_devices_take_the_step_of_one():
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4", "JAX_ENABLE_X64": "1"}
    done = forked("-c", SHARDED, timeout=200, **devices)
    assert done.returncode == 0, done.stderr


@pytest.mark.usefixtures("forked_workers")
@pytest.mark.slow
def test_what_devices_exchange_grows_with_the_parameters_or_the_walkers_but_not_both(capsys):
    def gathered(width):
        sizes = {"ansatz.width": width, "ansatz.layers": 1, "sampler.walkers": 16}
        flags = [f"--config.{k}={x}" for k, x in (sizes | {"optimizer.name": "spring"}).items()]
        assert main(["benchmark", "--exchange=2", "--rows=small:H2", *flags]) == 0
        return float(capsys.readouterr().out.splitlines()[-1].split()[2])

    assert 0 < gathered(64) == gathered(256)
