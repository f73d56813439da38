"""The built-in ansätze: sizes, symmetries, and the papers' equations in plain NumPy."""

import jax
import numpy as np
import pytest
from scipy.special import softmax
from support import KEY, TINY, positions, random_params, system_of

from nnvmc import ops
from nnvmc.ansatz.ferminet import FermiNet
from nnvmc.ansatz.lapnet import LapNet
from nnvmc.ansatz.psiformer import Psiformer
from nnvmc.ops.jet import Positions

pytestmark = pytest.mark.usefixtures("float64")
each_ansatz = pytest.mark.parametrize("name", TINY)


def wave_function(name, system):
    params = random_params(TINY[name], system)
    return params, jax.jit(lambda system, r: TINY[name].apply({"params": params}, system, r))


@pytest.mark.parametrize(
    ("ansatz", "count"),
    [
        (FermiNet(), 683_744),
        (Psiformer(), 1_610_498),
        (Psiformer(layer_norm=True), 1_614_594),
        (LapNet(), 1_746_434),
    ],
)
def test_parameter_counts_on_lih_equal_the_published_codes(ansatz, count):
    shapes = random_params(ansatz, system_of("LiH"))
    assert sum(x.size for x in jax.tree.leaves(shapes)) == count


@each_ansatz
def test_antisymmetry_translation_and_decay(name):
    system = system_of("LiH", charge=-1)  # three up, two down
    _, psi = wave_function(name, system)
    r = positions(system, 1)[0]
    sign, log_abs = psi(system, r)
    for order in ([1, 0, 2, 3, 4], [2, 1, 0, 3, 4], [0, 1, 2, 4, 3]):
        np.testing.assert_allclose(psi(system, r[order]), (-sign, log_abs), rtol=1e-10)
    assert abs(psi(system, r[[3, 1, 2, 0, 4]]).log_abs - log_abs) > 1e-3

    shift = np.array([0.3, -2.0, 1.0])
    moved = type(system)(system.coords + shift, system.charges, system.n_up, system.n_down)
    np.testing.assert_allclose(psi(moved, r + shift), (sign, log_abs), rtol=1e-9)

    r[0] = 1e4
    assert psi(system, r).log_abs < log_abs - 20


@pytest.mark.parametrize(("partner", "slope"), [(1, 0.25), (2, 0.5)], ids=["equal", "opposite"])
@pytest.mark.parametrize("name", ["psiformer", "lapnet"])
def test_the_electron_electron_cusp(name, partner, slope):
    system = system_of("LiH")
    params = random_params(TINY[name], system)
    params["jastrow"] = jax.tree.map(lambda a: abs(a) + 0.5, params["jastrow"])
    log_abs = jax.jit(lambda r: TINY[name].apply({"params": params}, system, r).log_abs)

    def smooth_part(distance):
        values = []
        for direction in (np.array([0.6, 0.0, 0.8]), np.array([-0.6, 0.0, -0.8])):
            r = positions(system, 1)[0]
            r[0], r[partner] = r[0] + distance / 2 * direction, r[0] - distance / 2 * direction
            values.append(log_abs(r) - (np.log(distance) if partner == 1 else 0))
        return np.mean(values)

    assert (smooth_part(2e-4) - smooth_part(1e-4)) / 1e-4 == pytest.approx(slope, abs=0.01)


def dense(p, x):
    return x @ p["kernel"] + p.get("bias", 0)


def features(d):
    return np.concatenate([np.linalg.norm(d, axis=-1, keepdims=True), d], -1)


def determinants(p, system, r, h):
    n, rows = len(r), []
    for i in range(n):
        spin = "up" if i < system.n_up else "down"
        pi, zeta = p[f"envelope_{spin}"]["pi"], p[f"envelope_{spin}"]["zeta"]
        distances = np.linalg.norm(r[i] - system.coords, axis=-1)[:, None]
        rows.append(dense(p[spin], h[i]) * np.sum(pi * np.exp(-abs(zeta) * distances), 0))
    return np.linalg.det(np.reshape(rows, (n, -1, n)).swapaxes(0, 1)).sum()


def ferminet(p, system, r):
    def residual(old, new):
        return (old + new) / np.sqrt(2) if old.shape == new.shape else new

    h, pairs = features(r[:, None] - system.coords).reshape(len(r), -1), features(r[:, None] - r)
    spins = [s for s in np.split(np.arange(len(r)), [system.n_up]) if len(s)]
    for layer in range(2):
        x = [h] + [pairs[:, s].mean(1) for s in spins] + [0 * h + h[s].mean(0) for s in spins]
        h = residual(h, np.tanh(dense(p[f"electron_{layer}"], np.hstack(x))))
        if layer == 0:
            pairs = residual(pairs, np.tanh(dense(p["pair_0"], pairs)))
    return determinants(p["head"], system, r, h)


def norm(p, x, epsilon=1e-5):
    x = x - x.mean(1, keepdims=True)
    return p["scale"] * x / np.sqrt(x.var(1, keepdims=True) + epsilon) + p["offset"]


def embedding(p, system, r):
    f, up = features(r[:, None] - system.coords), np.arange(len(r)) < system.n_up
    f = (f * np.log1p(f[..., :1]) / f[..., :1]).reshape(len(r), -1)
    return dense(p["embedding"], np.column_stack([f, 2 * up - 1]))


def attention(block, steering, x):
    inputs = {"query": steering, "key": steering, "value": x}
    q, k, v = (np.hsplit(dense(block[name], y), 2) for name, y in inputs.items())
    heads = [softmax(q[a] @ k[a].T / np.sqrt(3), 1) @ v[a] for a in range(2)]
    return dense(block["output"], np.hstack(heads))


def psiformer(p, system, r):
    h = embedding(p, system, r)
    for block in (p["layer_0"], p["layer_1"]):
        x = norm(block["attention_norm"], h)
        h = h + attention(block, x, x)
        x = np.tanh(dense(block["mlp_0"], norm(block["mlp_norm"], h)))
        h = h + np.tanh(dense(block["mlp_1"], x))
    return with_jastrow(p, system, r, h)


def lapnet(p, system, r):
    g = h = embedding(p, system, r)
    for block in (p["layer_0"], p["layer_1"]):
        h = h + attention(
            block, norm(block["own_norm"], g, 1e-6), norm(block["value_norm"], h, 1e-6)
        )
        h = h + np.tanh(dense(block["mlp"], norm(block["mlp_norm"], h, 1e-6)))
        for name in ("own_0_0", "own_0_1"):
            g = g + np.tanh(dense(p[name], g))
    return with_jastrow(p, system, r, h)


def pairnet(p, system, r):
    f, spins = (
        features(r[:, None] - system.coords),
        np.where(np.arange(len(r)) < system.n_up, 1, -1),
    )
    h = np.tanh(dense(p["embedding"], (f / np.sqrt(1 + f[..., :1] ** 2 / 2)).reshape(len(r), -1)))
    d = np.linalg.norm(r[:, None] - r, axis=-1)
    w = np.stack([d / 2, np.exp(-d), np.exp(-4 * d), np.outer(spins, spins)], -1)
    w = np.tanh(dense(p["pair_0"], w))
    w = (w + np.tanh(dense(p["pair_1"], w))) * ((d > 0) / (2 * np.sqrt(1 + d**2)))[..., None]
    for layer in range(2):
        received = np.einsum("ijf,jf->if", w, np.tanh(dense(p[f"send_{layer}"], h)))
        h = h + np.tanh(dense(p[f"electron_{layer}"], np.hstack([h, received])))
    return with_jastrow(p, system, r, h)


def with_jastrow(p, system, r, h):
    jastrow, up = 0.0, np.arange(len(r)) < system.n_up
    for i, j in zip(*np.triu_indices(len(r), 1), strict=True):
        c, name = (0.25, "alpha_same") if up[i] == up[j] else (0.5, "alpha_opposite")
        alpha = p["jastrow"][name][0]
        jastrow -= c * alpha**2 / (alpha + np.linalg.norm(r[i] - r[j]))
    return np.exp(jastrow) * determinants(p["head"], system, r, h)


@each_ansatz
@pytest.mark.parametrize("spin", [1, 3, -3])
def test_value_equals_the_equations(name, spin):
    system = system_of("LiH", charge=1, spin=spin)
    params, psi = wave_function(name, system)
    r = positions(system, 1)[0]
    sign, log_abs = psi(system, r)
    models = {"pairnet": pairnet, "ferminet": ferminet, "psiformer": psiformer, "lapnet": lapnet}
    expected = models[name](params, system, r)
    np.testing.assert_allclose(sign * np.exp(log_abs), expected, rtol=1e-9)


@each_ansatz
def test_another_geometry_needs_no_new_trace(name):
    traces = []

    @jax.jit
    def log_abs(params, system, r):
        traces.append(1)
        return TINY[name].apply({"params": params}, system, r).log_abs

    short, long = system_of("H 0 0 0; H 0 0 0.7"), system_of("H 0 0 0; H 0 0 2")
    r = positions(short, 1)[0]
    params = jax.jit(TINY[name].init)(KEY, short, r)["params"]
    assert log_abs(params, short, r) != log_abs(params, long, r)
    assert len(traces) == 1


def test_lapnets_queries_and_keys_depend_on_their_own_electron_and_carry_three_tangents(
    monkeypatch,
):
    system, ansatz = system_of("LiH"), TINY["lapnet"]
    params, r = random_params(ansatz, system), positions(system, 1)[0]
    seen, attend = [], ops.attention
    monkeypatch.setattr(ops, "attention", lambda *qkv: seen.append(qkv) or attend(*qkv))

    def operands(r):
        seen.clear()
        ansatz.apply({"params": params}, system, r)
        return list(seen)

    others = ~np.eye(4, dtype=bool)
    _, last_layer = jax.jit(jax.jacfwd(operands))(r)
    assert [np.abs(x).sum((1, 2, 4))[others].any() for x in last_layer] == [False, False, True]
    tangents = jax.eval_shape(lambda r: [x.tangents for x in operands(Positions.seed(r))[-1]], r)
    assert [len(x) for x in tangents] == [3, 3, 12]
