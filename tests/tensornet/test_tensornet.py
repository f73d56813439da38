"""The solver's parts against PySCF's FCI and against plain NumPy."""

import functools
import json

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
from pyscf import fci
from support import forked, python
from tensornet.solvers import prepared, random_integrals

from nnvmc import InputError
from nnvmc.tensornet import chain, determinants, paths
from nnvmc.tensornet.active_space import Integrals
from nnvmc.tensornet.circuit import Circuit
from nnvmc.tensornet.dmrg import Dmrg
from nnvmc.tensornet.mpo import build_mpo
from nnvmc.tensornet.sites import ELECTRONS, spin_ordering_signs

pytestmark = pytest.mark.usefixtures("float64")


def dense(tensors):
    return functools.reduce(lambda a, b: np.tensordot(a, b, 1), tensors)[0, ..., 0]


def all_configurations(n, electrons):
    """In the order of PySCF's vectors."""
    up, down = (
        fci.cistring.make_strings(range(n), k)[:, None] >> np.arange(n) & 1 for k in electrons
    )
    return (2 * up[:, None] + down).reshape(-1, n)


@hypothesis.settings(max_examples=15)
@hypothesis.given(st.integers(1, 5), st.integers(1, 5), st.integers(0, 5), st.integers(0, 99))
def test_the_operator_and_the_exported_signs_give_pyscfs_energy_of_any_vector(n, up, down, seed):
    electrons, integrals = (min(up, n), min(down, n)), random_integrals(n, seed)
    configurations = all_configurations(n, electrons)
    vector = np.random.default_rng(seed).normal(size=len(configurations))
    vector /= np.linalg.norm(vector)
    expected = integrals.constant + fci.direct_spin1.energy(*integrals[1:], vector, n, electrons)
    amplitudes = vector * spin_ordering_signs(configurations)
    mpo = build_mpo(integrals, 1e-10, 1000)
    assert determinants.expansion_energy(configurations, amplitudes, mpo) == pytest.approx(expected)


def test_the_operator_of_a_hubbard_chain_has_its_known_bond():
    two_body = np.zeros((12,) * 4)
    two_body[np.diag_indices(12, 4)] = 4
    mpo = build_mpo(Integrals(0.0, -np.eye(12, k=1) - np.eye(12, k=-1), two_body), 1e-8, 1000)
    assert [len(x) for x in mpo] == [1] + [6] * 11
    with pytest.raises(InputError, match="active_orbitals"):
        build_mpo(random_integrals(5, 0), 1e-8, 10)


@hypothesis.settings(max_examples=10)
@hypothesis.given(st.integers(1, 8), st.integers(1, 30), st.integers(0, 99))
def test_the_leading_configurations_are_those_of_the_whole_vector(n, count, seed):
    rng, bonds = np.random.default_rng(seed), [1, *[3] * (n - 1), 1]
    tensors = [rng.normal(size=(bonds[k], 4, bonds[k + 1])) for k in range(n)]
    configurations, amplitudes = determinants.leading_configurations(tensors, count)
    whole = dense(tensors)
    np.testing.assert_allclose(amplitudes, whole[tuple(configurations.T)])
    np.testing.assert_allclose(abs(amplitudes), np.sort(abs(whole), None)[::-1][:count])


@pytest.mark.parametrize("kind", [Dmrg, Circuit])
def test_a_step_conserves_both_spins_and_reports_its_states_energy(kind):
    start, mpo = np.array([3, 2, 0, 3, 0]), build_mpo(random_integrals(5, 1), 1e-10, 1000)
    solver = kind(mpo, start, 5 if kind is Dmrg else 1, 0)  # both far too small to be exact
    state, energy = solver.step(prepared(solver)[1], solver.initial(), 0)
    tensors = solver.as_chain(state)
    whole = dense(tensors)
    occupied = np.argwhere(np.abs(whole) > 1e-7)
    assert len(occupied) > 5 and (ELECTRONS[occupied].sum(1) == (3, 2)).all()
    assert np.linalg.norm(whole) == pytest.approx(1)
    assert energy == pytest.approx(chain.expectation(tensors, mpo))
    assert energy < determinants.expansion_energy(start[None], np.ones(1), mpo) - 0.1


SLICED = """
import jax, numpy as np
from tensornet.solvers import prepared, random_integrals
from nnvmc.tensornet.circuit import Circuit
from nnvmc.tensornet.dmrg import Dmrg
from nnvmc.tensornet.mpo import build_mpo

jax.config.update("jax_enable_x64", True)
mpo, start = build_mpo(random_integrals(4, 2), 1e-10, 1000), np.array([3, 0, 1, 2])
for solver in Circuit(mpo, start, 1, 0), Dmrg(mpo, start, 7, 0):
    whole, programs = prepared(solver)
    cap = whole[0].working_bytes * 2 // 3
    cut, sliced = prepared(solver, cap)
    assert all(path.slices > 1 and path.working_bytes <= cap for path in cut)
    assert "all-reduce" in sliced[0].as_text() and "all-reduce" not in programs[0].as_text()
    ours, energy = solver.step(sliced, solver.initial(), 0)
    theirs, exact = solver.step(programs, solver.initial(), 0)
    assert abs(energy - exact) < 1e-9, (energy, exact)
    if isinstance(solver, Circuit):
        assert cut[0].slices % jax.device_count() and np.abs(theirs.gradient).max() > 0.1
        np.testing.assert_allclose(ours.gradient, theirs.gradient, atol=1e-10)
"""


def test_slices_over_three_devices_give_the_whole_contraction_and_its_gradient():
    done = forked("-c", SLICED, timeout=300, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="3")
    assert done.returncode == 0, done.stderr


def test_a_path_has_the_closed_forms_cost_and_survives_its_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    sizes = {"a": 100, "b": 30, "c": 50, "d": 2}
    network = paths.Network("product", (("a", "b"), ("b", "c"), ("c", "d")), ("a", "d"), sizes)
    path = paths.find_path(network, 10**6)
    assert (path.operations, path.largest_bytes) == (2 * 30 * 2 * (50 + 100), 8 * 100 * 2)
    with pytest.raises(InputError, match="memory_gb"):
        paths.find_path(network, 100)

    (file,) = tmp_path.rglob("*.json")
    stored = json.loads(file.read_text())
    for damaged in "", "[]", json.dumps(stored | {"order": [[0, 1], [0, 1]]}):
        file.write_text(damaged)
        assert paths.find_path(network, 10**6) == path
    monkeypatch.setattr(paths, "_search", None)
    assert paths.find_path(network, 10**6) == path


UNTOUCHED = """
import os, sys, jax, nnvmc.tensornet
from nnvmc.tensornet import tensorcircuit_library

assert "tensorcircuit" not in sys.modules
jax.config.update("jax_enable_x64", True)
before = dict(os.environ), dict(jax.config.values)
with jax.enable_x64(False):
    matrix = jax.numpy.arange(4.0).reshape(2, 2)
    product = tensorcircuit_library.contract([matrix] * 2, ["ab", "bc"], "ca", [(0, 1)])
assert product.tolist() == [[2, 6], [3, 11]]
assert before == (dict(os.environ), dict(jax.config.values))
assert sys.modules["tensorcircuit"].backend.name == "numpy"
"""


def test_tensorcircuit_is_imported_late_and_leaves_the_process_as_it_was():
    done = python("-c", UNTOUCHED, JAX_PLATFORMS="cpu", XLA_PYTHON_CLIENT_PREALLOCATE="true")
    assert done.returncode == 0, done.stderr
