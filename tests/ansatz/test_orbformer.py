"""Orbformer: the paper's equations in plain NumPy, its invariants, and padding."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, softmax
from support import KEY, ORBFORMER, local_energy, positions, random_params, slow, system_of

from nnvmc import InputError
from nnvmc.ansatz.orbformer import Orbformer
from nnvmc.chemistry.orbital_homes import orbital_homes
from nnvmc.laplacian.folx_library import Folx
from nnvmc.laplacian.forward import Forward
from nnvmc.laplacian.replay import Jvp
from nnvmc.layers.jastrow import ExponentialJastrow
from nnvmc.ops.determinant import stock_slogdet
from nnvmc.optim.scores import Scores
from nnvmc.sampling.metropolis import Metropolis
from nnvmc.systems.formats.reading import SystemSettings
from nnvmc.systems.padding import Shape
from nnvmc.types import State, System, Walkers
from nnvmc.vmc.step import Vmc

pytestmark = pytest.mark.usefixtures("float64")

SHALLOW = ORBFORMER.clone(layers=1)
BENT = "Li 0 0 0; H 0.3 0.2 1.5; H -1 1.1 0.2"


def wave_function(ansatz, system):
    params = random_params(ansatz, system)
    return params, jax.jit(lambda system, r: ansatz.apply({"params": params}, system, r))


@pytest.mark.parametrize(
    ("options", "molecule", "count"),
    [
        ({"elements": 3}, "LiH", 3_027_514),
        ({"elements": 9}, "H2O", 3_032_938),
        ({"elements": 3, "single_molecule": True}, "LiH", 1_704_250),
    ],
)
def test_parameter_counts_equal_the_published_codes(options, molecule, count):
    system = system_of(molecule)
    shapes = jax.eval_shape(Orbformer(**options).init, KEY, system, positions(system, 1)[0])
    assert sum(x.size for x in jax.tree.leaves(shapes)) == count


def dense(p, x):
    return x @ p["kernel"] + p.get("bias", 0)


def norm(x, epsilon=1.0, group=None, over_nuclei=False):
    y = x.reshape(*x.shape[:-1], -1, group or x.shape[-1])
    variance = y.var(-1, keepdims=True)
    variance = variance.max(1, keepdims=True) if over_nuclei else variance
    return ((y - y.mean(-1, keepdims=True)) / np.sqrt(epsilon + variance)).reshape(x.shape)


def mixed(p, name, receiver, sender):
    return (dense(p[f"receiver{name}"], receiver) + dense(p[f"sender{name}"], sender)) / 2**0.5


def generator(p, system):
    """Each nucleus's features, and each orbital's on each nucleus."""
    numbers, nuclei = system.charges.astype(int), range(len(system.coords))

    def edge(layer, i, j):
        d = system.coords[j] - system.coords[i]
        r = np.linalg.norm(d)
        t = [np.exp(-r), *(expit(b - r) / b for b in (2, 4, 6))]
        return dense(layer["edge"], np.concatenate([t, np.kron(t, d)]))

    n, layer = p["elements"]["kernel"][numbers - 1], p["nuclear_0"]
    x = norm(n)
    m = [
        sum(np.tanh(mixed(layer, "", x[i], x[j])) * edge(layer, i, j) for j in nuclei)
        for i in nuclei
    ]
    n = n + norm(np.array(m), group=32)
    n = norm(n + np.tanh(dense(layer["mlp"], n)))

    homes = [(i, z * (z - 1) // 2 + q) for i, z in enumerate(numbers) for q in range(z)]
    o, layer = np.zeros((len(homes), len(n), 64)), p["orbital_0"]
    for orbital, (i, row) in enumerate(homes):
        o[orbital, i] = p["orbitals"]["kernel"][row]
    x, m = norm(o, over_nuclei=True), np.zeros_like(o)
    for i, j in np.ndindex(len(n), len(n)):
        gate = expit(mixed(layer, "_gate", n[i], n[j]))
        m[:, i] += np.tanh(mixed(layer, "", x[:, i], x[:, j])) * gate * edge(layer, i, j)
    o = o + norm(m, group=32, over_nuclei=True)
    return n, o + np.tanh(dense(layer["mlp"], norm(o, over_nuclei=True)))


def transformer(p, system, n, r):
    u = np.zeros((len(r), 32))
    for i, nucleus in np.ndindex(len(r), len(n)):
        d = r[i] - system.coords[nucleus]
        s = np.linalg.norm(d)
        t = np.array([np.exp(-s), 3 * np.exp(-3 * s), expit(2 - s) / 2, expit(4 - s) / 4])
        y = dense(p["projections"], n[nucleus]).reshape(6, 3) @ d / 3**0.5
        features = np.concatenate([t, np.kron(t, d), np.kron(t[[2, 3, 0, 1]], y)])
        gate = p["spins"][int(i >= system.n_up)] + dense(p["nuclear_gate"], n[nucleus])
        u[i] += dense(p["features"], features) * expit(gate / 2**0.5)
    h = dense(p["embedding"], norm(norm(u, group=16), 0.01))
    distances = np.linalg.norm(r[:, None] - r, axis=-1)
    for layer in (p["layer_0"], p["layer_1"]):
        x, heads = norm(h, 0.01), []
        q, k, v = (np.hsplit(dense(layer[name], x), 2) for name in ("query", "key", "value"))
        for a, slope in enumerate(np.abs(layer["slopes"])):
            bias = -slope * distances - np.logaddexp(0, distances - 8)
            heads.append(softmax(q[a] @ k[a].T / 4 + bias, 1) @ v[a])
        h = h + dense(layer["output"], np.hstack(heads) * expit(dense(layer["gate"], x)))
        h = h + np.tanh(dense(layer["mlp"], norm(h, 0.01)))
    return h


def terms(p, system, r):
    """exp(J) det Phi^k for each k."""
    g = p["generator"]
    n, o = generator(g, system)
    h, matrices = transformer(p, system, n, r), np.zeros((2, len(r), len(r)))
    exponents = 0.1 + np.logaddexp(0, p["exponents"][system.charges.astype(int) - 1])
    for k, i in np.ndindex(2, len(r)):
        spin = "up" if i < system.n_up else "down"
        own = o * expit(dense(g[f"gate_{spin}"], o))
        pi = dense(g[f"envelope_{spin}"], own)[..., 8 * k : 8 * k + 8] / 8**0.5
        decay = np.exp(-exponents * np.linalg.norm(r[i] - system.coords, axis=1)[:, None])
        readouts = dense(g[f"readout_{spin}_{k}"], own.sum(1))
        matrices[k, i] = readouts @ h[i] * np.sum(pi * decay, (1, 2))
    jastrow, ranges = 0.0, np.logaddexp(0, p["jastrow"]["ranges"])
    for i, j in zip(*np.triu_indices(len(r), 1), strict=True):
        opposite = int(i < system.n_up <= j)
        c, a = (0.25, 0.5)[opposite], ranges[opposite]
        jastrow -= c * a * np.exp(-np.linalg.norm(r[i] - r[j]) / a)
    return np.exp(jastrow) * np.linalg.det(matrices)


@pytest.mark.parametrize("spin", [1, 5])
def test_value_and_penalty_equal_the_equations(spin):
    # Wide enough for the norms over groups of channels to differ from those over all.
    ansatz = ORBFORMER.clone(head_width=16, nuclear_width=64, orbital_width=64)
    system = system_of(BENT, spin=spin)
    params, psi = wave_function(ansatz, system)
    r = 2 * positions(system, 1)[0]
    sign, log_abs = psi(system, r)
    expected = terms(params, system, r)
    np.testing.assert_allclose(sign * np.exp(log_abs), expected.sum(), rtol=1e-8)
    if spin == 1:
        both = jax.jit(lambda r: ansatz.apply({"params": params}, system, r, method="penalised"))
        balance = np.mean(np.log(np.abs(expected) / np.abs(expected).sum()))
        np.testing.assert_allclose(both(r), (log_abs, -1e-3 * balance), rtol=1e-8)


@pytest.mark.parametrize("single_molecule", [False, slow(True)])
def test_the_gradient_with_a_penalty_equals_plain_back_propagation(single_molecule):
    ansatz = SHALLOW.clone(determinant_penalty=1.0, single_molecule=single_molecule)
    system = system_of("LiH")
    params, r = random_params(ansatz, system), positions(system, 3)
    weights = np.array([[0.5, -2.0, 1.5], [1.0, 0.3, 0.7]])

    def loss(params):
        terms = jax.vmap(lambda r: ansatz.apply({"params": params}, system, r, method="penalised"))
        return jnp.sum(weights * jnp.stack(terms(r)))

    def ours(params):
        return Scores(ansatz, params, system, r, penalty_weights=weights[1]).gradient(weights[0])

    both = jax.jit(lambda params: (ours(params), jax.grad(loss)(params)))(params)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-8, 1e-10), *both)


def test_so_does_the_gradient_of_a_batch_of_molecules():
    ansatz = SHALLOW.clone(determinant_penalty=1.0)
    molecules = [SystemSettings(name).read() for name in ("LiH", "H2")]
    systems = [Shape(2, 2, 2).system(molecule, np.float64) for molecule in molecules]
    systems = [dataclasses.replace(system, share=np.float64(0.5)) for system in systems]
    batch = jax.tree.map(lambda *x: jnp.stack(x), *systems)
    params, rng = random_params(ansatz, system_of("LiH")), np.random.default_rng(0)
    r, weights = rng.normal(size=(3, 2, 4, 3)), rng.normal(size=(2, 6))

    def loss(params):
        terms = jax.vmap(lambda *x: ansatz.apply({"params": params}, *x, method="penalised"))
        return jnp.sum(weights * jnp.stack(jax.vmap(terms, (None, 0))(batch, r)).reshape(2, 6))

    def ours(params):
        return Scores(ansatz, params, batch, r, penalty_weights=weights[1]).gradient(weights[0])

    both = jax.jit(lambda params: (ours(params), jax.grad(loss)(params)))(params)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-8, 1e-10), *both)


def test_antisymmetry_translation_decay_and_the_order_of_nuclei():
    system = system_of(BENT)
    _, psi = wave_function(SHALLOW, system)
    r, shift = positions(system, 1)[0], np.array([0.3, -2.0, 1.0])
    sign, log_abs = psi(system, r)
    for order in ([2, 1, 0, 3, 4], [0, 1, 2, 4, 3]):
        np.testing.assert_allclose(psi(system, r[order]), (-sign, log_abs), rtol=1e-9)
    assert abs(psi(system, r[[3, 1, 2, 0, 4]]).log_abs - log_abs) > 1e-3
    moved = dataclasses.replace(system, coords=system.coords + shift)
    np.testing.assert_allclose(psi(moved, r + shift), (sign, log_abs), rtol=1e-9)
    for order in ([1, 0, 2], [2, 1, 0], [1, 2, 0]):
        reordered = System(system.coords[order], system.charges[order], 3, 2)
        assert psi(reordered, r).log_abs == pytest.approx(float(log_abs), rel=1e-9)
    r[0] = 200
    assert psi(system, r).log_abs < log_abs - 20


@pytest.mark.parametrize(("spin", "slope"), [(2, 0.25), (0, 0.5)])
def test_the_jastrow_factor_has_the_cusp(spin, slope):
    system, jastrow = system_of("H2", spin=spin), ExponentialJastrow()
    params = {"params": random_params(jastrow, system)}
    near, far = (jastrow.apply(params, system, np.outer([0, x], [1, 0, 0])) for x in (1e-6, 2e-6))
    assert (far - near) / 1e-6 == pytest.approx(slope, abs=1e-4)


def padded(molecule, shape, r):
    return shape.system(molecule, float), shape.pad(molecule, r[None])[0]


def test_one_determinant_is_size_consistent():
    ansatz, shape = SHALLOW.clone(determinants=1), Shape(3, 2, 3)
    a, b = "Li 0 0 0", "H 0 0 80; H 0.2 0 81.4"
    molecules = [SystemSettings(atoms, unit="bohr").read() for atoms in (f"{a}; {b}", a, b)]
    params = random_params(ansatz, molecules[0].system(float))

    @jax.jit
    def log_abs_and_energy(system, r):
        def log_abs(r):
            return ansatz.apply({"params": params}, system, r).log_abs

        return jnp.stack([log_abs(r), local_energy(Forward(), KEY, log_abs, system, r)])

    r = positions(molecules[0].system(float), 1)[0] + np.outer([0, 0, 1, 0, 1], [0, 0, 80])
    electrons = [0, 1, 2, 3, 4], [0, 1, 3], [2, 4]
    whole, *parts = (
        log_abs_and_energy(*padded(molecule, shape, r[own]))
        for molecule, own in zip(molecules, electrons, strict=True)
    )
    charges = zip([3, -1, -1, -1], [np.zeros(3), *r[[0, 1, 3]]], strict=True)
    others = list(zip([1, 1, -1, -1], [*molecules[2].coords, *r[[2, 4]]], strict=True))
    between = sum(p * q / np.linalg.norm(x - y) for p, x in charges for q, y in others)
    np.testing.assert_allclose(whole - sum(parts), [0, between], atol=1e-7)


def test_padding_changes_neither_psi_nor_the_local_energy_nor_the_gradient():
    molecule, shape = SystemSettings("LiH", charge=1).read(), Shape(3, 3, 4)
    system = molecule.system(float)
    params, r = random_params(SHALLOW, system), positions(system, 1)[0]

    @jax.jit
    def everything(system, r):
        def log_abs(r, params=params):
            return SHALLOW.apply({"params": params}, system, r).log_abs

        value, (drift, gradient) = jax.value_and_grad(log_abs, (0, 1))(r, params)
        return drift, (value, local_energy(Forward(), KEY, log_abs, system, r), gradient)

    drift, expected = everything(system, r)
    system, r = padded(molecule, shape, r)
    # Wherever the padding lies: on a nucleus and on each other, on an electron, or far away.
    for place in (np.zeros(3), r[0], np.full(3, 1e3)):
        padded_drift, ours = everything(system, np.where(system.present[:, None], r, place))
        jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-8, 1e-10), ours, expected)
        np.testing.assert_allclose(padded_drift, shape.pad(molecule, drift[None])[0], 1e-8)


@pytest.mark.parametrize(
    ("shape", "laplacians"),
    [
        (None, [Forward()]),
        slow(None, [Jvp(), Folx()]),
        slow(Shape(3, 2, 3), [Forward(), Jvp(), Folx()]),
    ],
)
def test_exact_laplacians_equal_the_hessian_trace(shape, laplacians):
    molecule = SystemSettings("LiH", charge=1).read()
    system = molecule.system(float)
    params, r = random_params(ORBFORMER, system), 3 * positions(system, 1)[0]

    def model(system):
        return lambda r: ORBFORMER.apply({"params": params}, system, r).log_abs

    with stock_slogdet():
        gradient = jax.grad(model(system))
        hessian, drift = jax.jit(jax.jacfwd(lambda r: (gradient(r),) * 2, has_aux=True))(r)
    expected = np.trace(hessian.reshape(9, 9)) + np.sum(drift**2)
    if shape:
        system, r = padded(molecule, shape, r)
    for laplacian in laplacians:
        ours = jax.jit(lambda r, method=laplacian: method(KEY, model(system), r))(r)
        np.testing.assert_allclose(ours, expected, rtol=1e-8, err_msg=str(laplacian))


@pytest.mark.parametrize("spin", [0, 4])
def test_the_single_molecule_option_keeps_psi(spin):
    system, single = system_of("LiH", spin=spin), SHALLOW.clone(single_molecule=True)
    params, psi = wave_function(SHALLOW, system)
    own, r = (
        jax.jit(single.adopt, static_argnums=0)(SHALLOW, params, system),
        positions(system, 1)[0],
    )
    assert jax.tree.map(np.shape, own) == jax.tree.map(np.shape, random_params(single, system))
    np.testing.assert_allclose(jax.jit(single.apply)({"params": own}, system, r), psi(system, r))


@pytest.mark.parametrize(
    ("molecule", "charge", "homes", "rows"),
    [
        ("Li 0 0 0; H 0 0 1.6", 0, [0, 0, 0, 1], [3, 4, 5, 0]),
        ("Li 0 0 0; H 0 0 1.6", 1, [0, 0, 1], [1, 2, 0]),
        ("H 0 0 0; Li 0 0 1.6", 1, [0, 1, 1], [0, 1, 2]),
        ("Li 0 0 0; H 0 0 1.6", -1, [0, 0, 0, 1, 1], [3, 4, 5, 1, 2]),
        ("H", -1, [0, 0], [1, 2]),
    ],
)
def test_an_ion_has_an_orbital_for_each_electron(molecule, charge, homes, rows):
    is_home, ours = jax.jit(orbital_homes, static_argnums=1)(system_of(molecule, charge=charge), 4)
    assert [x.tolist() for x in np.nonzero(is_home)] == [list(range(len(homes))), homes]
    assert ours.tolist() == rows


@pytest.mark.parametrize(("molecule", "charge", "needed"), [("CH4", 0, 6), ("Be", -1, 5)])
def test_an_atom_beyond_the_tables_is_refused(molecule, charge, needed):
    with pytest.raises(InputError, match=f"Set ansatz.elements={needed}"):
        ORBFORMER.check(SystemSettings(molecule, charge=charge).read())


def test_the_generator_stays_out_of_the_moves_and_out_of_the_walkers_local_energies():
    ansatz, system = SHALLOW.clone(orbital_width=19), system_of("LiH")
    params, r = random_params(ansatz, system), positions(system, 23)
    vmc = Vmc(ansatz, Metropolis(walkers=23), Forward(), None)
    state = State(np.int32(0), KEY, params, Walkers(r, np.float64(0.1)), None)

    def shapes(jaxpr, in_loop=False):
        for equation in jaxpr.eqns:
            yield from ((x.aval.shape, in_loop) for x in equation.outvars)
            for inner in jax.extend.core.jaxprs_in_params(equation.params):
                yield from shapes(inner, in_loop or equation.primitive.name in ("scan", "while"))

    found = list(shapes(jax.make_jaxpr(vmc.measure)(state, system).jaxpr))
    assert any(in_loop and 23 in shape for shape, in_loop in found)
    of_orbitals = [in_loop or 23 in shape for shape, in_loop in found if 19 in shape]
    assert of_orbitals and not any(of_orbitals)
