import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import KEY, optimised, system_of

from nnvmc.sampling.mala import Mala
from nnvmc.sampling.metropolis import Metropolis
from nnvmc.sampling.start import initial_positions
from nnvmc.types import System, Walkers


@pytest.mark.parametrize("sampler", [Metropolis(), Mala()], ids=["metropolis", "mala"])
def test_samplers_reach_the_moments_of_hydrogen_1s_and_2p(sampler):
    def log_abs(r):  # one electron in 1s, one in 2p_z, which has a node
        s, p = jnp.linalg.norm(r, axis=1)
        return -s + jnp.log(jnp.abs(r[1, 2])) - p / 2

    system, n = system_of("H", charge=-1), 4000

    def step(walkers, key):
        walkers, acceptance = sampler.move(key, log_abs, system, walkers)
        return sampler.adapt(walkers, acceptance), acceptance

    start = Walkers(jax.random.normal(KEY, (n, 2, 3)), jnp.array(0.01, jnp.float32))
    run = jax.jit(functools.partial(jax.lax.scan, step), compiler_options=optimised())
    walkers, acceptances = run(start, jax.random.split(KEY, 120))
    radii = np.linalg.norm(walkers.r, axis=-1)
    for values, exact in [(radii[:, 0], 1.5), (radii[:, 0] ** 2, 3), (radii[:, 1], 5)]:
        assert abs(values.mean() - exact) < 4 * values.std() / np.sqrt(n)
    assert acceptances[0] > 0.9
    assert acceptances[-20:].mean() == pytest.approx(sampler.target_acceptance, abs=0.01)


@pytest.mark.parametrize("sampler", [Metropolis(moves=2), Mala(moves=2)], ids=["plain", "mala"])
def test_jumps_share_charge_and_spin_between_distant_atoms_as_psi_does(sampler):
    system, n = system_of("He 0 0 0; H 0 0 40", charge=1, spin=0, unit="bohr"), 4000
    weights, exponents = np.array([[0.1, 0.5], [0.3, 0.1]]), np.array([1.5, 1.0])

    def log_abs(r):  # the up electron is on atom a and the down one on b with chance weights[a, b]
        distances = jnp.linalg.norm(r[:, None] - system.coords, axis=-1)
        up, down = exponents**3 * jnp.exp(-2 * exponents * distances)
        return jnp.log(up @ weights @ down) / 2

    def step(walkers, key):
        return sampler.move(key, log_abs, system, walkers)

    start = Walkers(jax.random.normal(KEY, (n, 2, 3)), jnp.array(0.4, jnp.float32))
    run = jax.jit(functools.partial(jax.lax.scan, step), compiler_options=optimised())
    up, down = nearest_atoms(system, run(start, jax.random.split(KEY, 150))[0].r).T
    np.testing.assert_allclose(np.bincount(2 * up + down) / n, weights.ravel(), atol=0.03)


def test_a_move_to_a_point_where_psi_is_nan_is_refused():
    def log_abs(r):
        return jnp.log(r[0, 0]) - jnp.sum(r**2)

    start = Walkers(jnp.full((200, 1, 3), 0.1), jnp.array(1.0))
    move = jax.jit(functools.partial(Metropolis().move, KEY, log_abs))
    walkers, acceptance = move(system_of("H"), start)
    assert acceptance > 0
    assert (walkers.r[:, 0, 0] > 0).all()


def nearest_atoms(system, r):
    return np.linalg.norm(r[:, :, None] - system.coords, axis=-1).argmin(-1)


def test_distant_molecules_start_with_their_own_electrons_of_each_spin():
    system = system_of("H 0 0 0; H 20 0 0; H 0 0 1.4; H 20 0 1.4", unit="bohr")
    fragment = nearest_atoms(system, initial_positions(np.random.default_rng(0), system, 100)) % 2
    assert (fragment[:, :2].sum(1) == 1).all()
    assert (fragment[:, 2:].sum(1) == 1).all()


@given(st.lists(st.integers(1, 12), min_size=1, max_size=5), st.integers(-3, 6), st.data())
def test_any_charge_and_spin_can_start(charges, charge, data):
    n = sum(charges) - charge
    assume(n >= 1)
    n_up = data.draw(st.integers(0, n))
    coords = 1000.0 * np.arange(len(charges))[:, None] * np.ones(3)
    system = System(coords, np.array(charges, float), n_up, n - n_up)
    r = initial_positions(np.random.default_rng(0), system, 3)
    assert r.shape == (3, n, 3)
    for homes in nearest_atoms(system, r):
        local_charges = charges - np.bincount(homes, minlength=len(charges))
        assert (local_charges * charge >= 0).all()
        assert charge or not local_charges.any()
