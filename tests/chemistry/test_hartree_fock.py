"""Gaussian orbitals in JAX against PySCF."""

import functools

import jax
import numpy as np
import pytest
from pyscf import scf
from support import KEY, local_energy, positions

from nnvmc import ops
from nnvmc.chemistry import hartree_fock
from nnvmc.laplacian.replay import Jvp
from nnvmc.run.evaluation import Tally
from nnvmc.runtime import xla
from nnvmc.sampling.metropolis import Metropolis
from nnvmc.sampling.start import initial_positions
from nnvmc.storage.orbitals import cached_orbitals
from nnvmc.systems.formats.reading import SystemSettings
from nnvmc.types import Walkers
from nnvmc.vmc.pretrain import Target

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.parametrize(
    ("settings", "basis"),
    [
        (SystemSettings("O 0 0 0; H 0.9 0.3 0.1; H -0.2 1 0.3"), "cc-pvtz"),
        (SystemSettings("LiH", charge=1), "cc-pvdz"),
        (SystemSettings("LiH", charge=1, spin=-1), "6-31g"),
        (SystemSettings("H"), "sto-6g"),
    ],
)
def test_orbitals_equal_pyscfs(settings, basis):
    molecule = settings.read()
    system = molecule.system(float)
    orbitals, energy, _ = hartree_fock.solve(molecule, basis)
    solution = scf.RHF(hartree_fock.pyscf_molecule(molecule, basis)).run()
    r = positions(system, 1)[0]
    values = solution.mol.eval_gto("GTOval", r) @ solution.mo_coeff
    expected = np.hstack([values[:, : system.n_up], values[:, : system.n_down]])
    np.testing.assert_allclose(abs(orbitals.values(system, r)), abs(expected), atol=1e-7)
    assert energy == pytest.approx(solution.e_tot, abs=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "pyscf_energy"), [("H2", -1.12870945), ("LiH", -7.98361861)])
def test_sampling_a_bare_determinant_reproduces_pyscfs_energy(name, pyscf_energy):
    molecule = SystemSettings(name).read()
    system, sampler = molecule.system(float), Metropolis(moves=20)
    orbitals, energy, _ = hartree_fock.solve(molecule, "cc-pvdz")
    assert energy == pytest.approx(pyscf_energy, abs=1e-7)
    target = Target(orbitals, np.arange(system.n_electrons)[None], 1.0)

    def log_abs(r):
        return ops.determinant_sum(target.matrices(system, r)).log_abs

    def step(walkers, key):
        walkers, _ = sampler.move(key, log_abs, system, walkers)
        return walkers, jax.vmap(lambda r: local_energy(Jvp(), key, log_abs, system, r))(walkers.r)

    r = initial_positions(np.random.default_rng(0), system, 1024)
    start = Walkers(r, np.array(0.25))
    tally = Tally(len(r))
    run = jax.jit(functools.partial(jax.lax.scan, step), compiler_options=xla.compiler_options())
    for energies in np.asarray(run(start, jax.random.split(KEY, 200))[1])[40:]:
        tally.add(energies)
    estimate = tally.estimate()
    assert estimate.error < 0.002 * abs(energy)
    assert abs(estimate.energy - energy) < 3.5 * estimate.error


def test_pyscf_runs_once_for_each_molecule_and_basis(tmp_path, monkeypatch):
    solved, solve = [], hartree_fock.solve
    monkeypatch.setattr(hartree_fock, "solve", lambda m, b: solved.append(b) or solve(m, b))
    molecule = SystemSettings("H2").read()
    first, again, _ = (
        cached_orbitals(tmp_path / "hf.npz", molecule, basis)
        for basis in ("sto-3g", "sto-3g", "6-31g")
    )
    assert solved == ["sto-3g", "6-31g"]
    jax.tree.map(np.testing.assert_array_equal, first, again)
