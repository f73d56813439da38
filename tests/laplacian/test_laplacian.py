"""Laplacians and local energies against the Hessian, folx and closed forms."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import (
    KEY,
    TINY,
    local_energy,
    positions,
    potential_energy,
    random_params,
    slow,
    system_of,
)
from user_models import Hydrogenic

from nnvmc.laplacian.folx_library import Folx
from nnvmc.laplacian.forward import Forward
from nnvmc.laplacian.replay import Hutchinson, Jvp
from nnvmc.ops.determinant import stock_slogdet

pytestmark = pytest.mark.usefixtures("float64")


def model(name, system):
    params = random_params(TINY[name], system)
    return lambda r: TINY[name].apply({"params": params}, system, r).log_abs


def from_hessian(log_abs, r):
    with stock_slogdet():  # so that none of our derivative rules takes part
        hessian, gradient = jax.jacfwd(lambda r: (jax.grad(log_abs)(r),) * 2, has_aux=True)(r)
    return jnp.trace(hessian.reshape(r.size, r.size)) + jnp.sum(gradient**2)


@pytest.mark.parametrize(
    ("name", "molecule", "options", "laplacians"),
    [
        ("ferminet", "LiH", {"charge": -1}, [Forward(), Jvp(batch=4)]),
        slow("ferminet", "LiH", {"charge": -1}, [Folx()]),
        ("psiformer", "LiH", {"charge": -1}, [Forward()]),
        slow("psiformer", "LiH", {"charge": -1}, [Folx()]),
        ("lapnet", "Li", {}, [Forward()]),
        ("ferminet", "H2", {"spin": 2}, [Forward()]),
        slow("ferminet", "H2", {"spin": 2}, [Folx()]),
        slow("psiformer", "H2", {"spin": 2}, [Forward()]),
        ("ferminet", "H", {}, [Forward()]),
        ("psiformer", "H", {}, [Forward()]),
    ],
)
def test_exact_laplacians_equal_the_hessian_trace(name, molecule, options, laplacians):
    system = system_of(molecule, **options)
    log_abs, r = model(name, system), positions(system, 3)
    expected = list(map(jax.jit(lambda r: from_hessian(log_abs, r)), r))
    for laplacian in laplacians:
        ours = jax.jit(jax.vmap(lambda r, method=laplacian: method(KEY, log_abs, r)))(r)
        np.testing.assert_allclose(ours, expected, rtol=1e-8, err_msg=str(laplacian))


def test_hutchinson_is_unbiased_and_its_variance_falls_with_the_probes():
    system = system_of("LiH")
    log_abs, r = model("ferminet", system), positions(system, 1)[0]
    exact = jax.jit(lambda r: Forward()(KEY, log_abs, r))(r)
    keys = jax.random.split(KEY, 4000)
    one, four = (
        jax.jit(jax.vmap(lambda key, n=n: Hutchinson(n)(key, log_abs, r)))(keys) for n in (1, 4)
    )
    for estimates in (one, four):
        assert abs(estimates.mean() - exact) < 4 * estimates.std() / np.sqrt(len(keys))
    assert one.var() / four.var() == pytest.approx(4, rel=0.15)
    # Four signs, up to their overall sign, make eight probes, whose plain mean is exact.
    distinct = np.unique(np.round(one, 7))
    assert len(distinct) == 8
    assert distinct.mean() == pytest.approx(float(exact), abs=1e-6)


def test_hutchinson_noise_does_not_grow_as_the_square_of_the_distance_to_a_node():
    def log_abs(r):  # a node at x_0 = x_1, where a plain estimate of the Hessian's trace fails
        return jnp.log(jnp.abs(r[0, 0] - r[1, 0])) - jnp.sum(r**2)

    @jax.jit
    def noise(distance):
        r = jnp.array([[0.3, 0.1, 0.2], [0.3 + distance, -0.4, 0.5]])
        return jax.vmap(lambda key: Hutchinson()(key, log_abs, r))(jax.random.split(KEY, 64)).std()

    assert noise(1e-4) < 20 * noise(1e-3)


def test_hutchinson_adds_no_noise_for_independent_electrons():
    def log_abs(r):
        return -3 * jnp.sum(jnp.linalg.norm(r, axis=1))

    r = positions(system_of("LiH"), 1)[0]
    estimate = jax.jit(jax.vmap(lambda key: Hutchinson()(key, log_abs, r)))
    estimates = estimate(jax.random.split(KEY, 16))
    np.testing.assert_allclose(estimates, np.sum(9 - 6 / np.linalg.norm(r, axis=1)), rtol=1e-12)


@pytest.mark.parametrize("laplacian", [Forward(), Jvp(), Hutchinson()], ids=str)
@pytest.mark.parametrize(("molecule", "z"), [("H", 1), ("He", 2)])
def test_an_exact_one_electron_state_has_zero_variance(laplacian, molecule, z):
    system = system_of(molecule, charge=z - 1)

    def log_abs(r):
        return Hydrogenic().apply({"params": {"zeta": jnp.array(float(z))}}, system, r)[1]

    energies = jax.jit(jax.vmap(lambda r: local_energy(laplacian, KEY, log_abs, system, r)))
    np.testing.assert_allclose(energies(positions(system, 50)), -(z**2) / 2, rtol=1e-12)


def test_potential_energy_is_the_sum_over_all_pairs_of_charges():
    system = system_of("H2O")
    r = positions(system, 1)[0]
    particles = [(-1, x) for x in r] + list(zip(system.charges, system.coords, strict=True))
    pairs = itertools.combinations(particles, 2)
    expected = sum(p * q / np.linalg.norm(x - y) for (p, x), (q, y) in pairs)
    assert potential_energy(system, r) == pytest.approx(expected, rel=1e-12)
