"""Hartree-Fock, CASSCF and `contract` reach the right state, in a basis that fits."""

import re

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from pyscf import gto, mcscf, scf
from support import build, configured, positions, solver_config

from nnvmc.ansatz.pairnet import PairNet
from nnvmc.chemistry import bases, hartree_fock
from nnvmc.chemistry.broken_bonds import unpaired
from nnvmc.chemistry.recipe import Recipe
from nnvmc.chemistry.shells import fit_exponentials
from nnvmc.chemistry.stable_scf import converge
from nnvmc.config.schema import SystemSettings
from nnvmc.engine.problem import Problem
from nnvmc.errors import InputError, Warnings
from nnvmc.run.start import pretraining_target
from nnvmc.run.start.large import tempered
from nnvmc.run.start.pretraining_target import shared_out
from nnvmc.storage.archive import read_archive, write_archive
from nnvmc.storage.orbitals import cached_orbitals
from nnvmc.systems import pseudopotentials
from nnvmc.systems.elements import SYMBOLS
from nnvmc.tensornet import contract
from nnvmc.tensornet.task import Task
from nnvmc.train import train

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("molecule", "gain"),
    [
        (build("C; C 1.243"), 0.029),
        pytest.param(build("V").with_ecp("ccecp", ["V"]), 0.1, marks=slow),
        pytest.param(build("Fe; O 1.616", spin=4), 0.14, marks=slow),
    ],
)
def test_hartree_fock_is_stable(molecule, gain):
    mole = hartree_fock.pyscf_molecule(molecule, "cc-pvdz")
    solution = converge(mole)
    assert solution.converged and solution.stability(return_status=True)[2]
    assert solution.e_tot < scf.RHF(mole).kernel() - gain


def test_a_metal_atom_is_in_its_ground_configuration():
    """The Hartree-Fock limit of 3d8 4s2 is -1506.8709 Ha, and 3d9 4s1 is 47 mHa higher."""
    assert hartree_fock.solve(build("Ni"), "cc-pvdz").energy == pytest.approx(-1506.8709, abs=2e-3)


def test_an_unconverged_solution_is_refused_or_warned_of(tmp_path, monkeypatch):
    def hurried(mole):
        return scf.RHF(mole).run(max_cycle=1)

    for module in ("chemistry.hartree_fock", "chemistry.recipe"):
        monkeypatch.setattr(f"nnvmc.{module}.converge", hurried)
    molecule = build("Li; H 1.6")
    with pytest.raises(InputError, match="did not converge for LiH"):
        Recipe("6-31g").solve(molecule)
    for _ in ("solved", "cached"):
        with Warnings().collecting() as warnings:
            cached_orbitals(tmp_path / "hf.npz", molecule, "6-31g")
        assert "did not converge" in warnings.sentences[0]


def test_orbitals_that_were_cached_without_a_verdict_are_kept(tmp_path, monkeypatch):
    path, molecule = tmp_path / "hf.npz", build("H; H 0.74")
    orbitals = cached_orbitals(path, molecule, "sto-3g")
    write_archive(path, {"subject": read_archive(path).manifest["subject"]}, orbitals._asdict())
    monkeypatch.delattr(hartree_fock, "solve")
    with Warnings().collecting() as warnings:
        kept = cached_orbitals(path, molecule, "sto-3g")
    np.testing.assert_equal(kept._asdict(), orbitals._asdict())
    assert not warnings.sentences


def test_casscf_gives_the_stated_multiplicity():
    """Carbon's 1D term lies 46 mHa above 3P, and some 58 mHa without dynamic correlation."""
    singlet, triplet = (Recipe("6-31g", 4, 4).solve(build("C", spin=n))[1] for n in (0, 2))
    assert 0.04 < singlet - triplet < 0.07


@slow
@pytest.mark.parametrize("options", [{}, {"state": "circuit"}])
def test_contract_gives_the_stated_multiplicity(options, tmp_path):
    solution = scf.RHF(gto.M(atom="C", basis="sto-3g", verbose=0)).run()
    singlet = mcscf.CASCI(solution, 3, 2).fix_spin_(ss=0).kernel()[0]
    options = options | {"active_electrons": 2, "active_orbitals": 3, "system__spin": 0}
    result = contract(solver_config(tmp_path, "C", **options))
    assert (result.energy, result.spin_squared) == pytest.approx((singlet, 0), abs=1e-3)


@pytest.mark.parametrize("basis", ["cc-pvdz", "def2-svp", "ccecp-cc-pvdz"])
def test_hydrogen_iodide_gets_its_core(basis):
    """Iodine's Hartree-Fock limit is -6918.0 Ha."""
    molecule = build("H; I 1.609")
    assert "dzp (I)" in hartree_fock.basis_name(molecule, basis)
    assert hartree_fock.solve(molecule, basis).energy == pytest.approx(-6918.5, rel=1e-3)


@pytest.mark.parametrize("basis", ["cc-pvdz", "6-311g", "sto-3g"])
def test_every_element_has_a_basis_with_every_pseudopotential(basis):
    for z, symbol in enumerate(SYMBOLS, 1):
        atom = build(symbol)
        mole = hartree_fock.pyscf_molecule(atom, basis)
        assert np.concatenate(mole.bas_exps()).max() > 1.5 * z**2  # tight enough for 1s
        for name in (x for x in pseudopotentials.NAMES if pseudopotentials.table(x, symbol)):
            mole = hartree_fock.pyscf_molecule(covered := atom.with_ecp(name, [symbol]), basis)
            assert mole.nelec == (covered.n_up, covered.n_down)
            assert hartree_fock.basis_name(covered, basis).startswith(name)


@pytest.mark.parametrize(
    ("given", "symbol", "ecp", "expected"),
    [
        ("cc-pVTZ", "Cl", "ccecp", "ccecp-cc-pvtz"),
        ("aug-cc-pvqz", "Cl", "ccecp-he", "ccecp-he-aug-cc-pvqz"),
        ("6-311g", "Cl", "bfd", "bfd-vdz"),
        ("cc-pvdz", "Fe", "bfd", "bfd-vtz"),
        ("bfd-vtz", "Cl", None, "cc-pvtz"),
        ("ccECP_cc-pVDZ", "Cl", "ccecp", "ccECP_cc-pVDZ"),
        ("ccecp-cc-pvdz", "Cl", "ccecp-he", "ccecp-he-cc-pvdz"),
        ("6-31g", "Cl", None, "6-31g"),
        ("lanl2dz", "Cl", None, "dzp"),
        ("sto-3g", "Xe", None, "3-21g"),
    ],
)
def test_each_atom_gets_a_basis_of_its_kind(given, symbol, ecp, expected):
    assert bases.fitting_basis(given, symbol, ecp) == expected


def test_the_spin_of_a_chain_is_measured(tmp_path):
    task = Task.of(Problem.from_config(solver_config(tmp_path, "H2", system__spin=0)))
    empty, down, up, both = np.eye(4)[:, None, :, None]
    assert [task.spin_squared(x) for x in ([both, empty], [up, down])] == pytest.approx([0, 1])


def test_envelopes_start_with_the_exponents_of_their_shells():
    """Clementi and Raimondi's exponent for neon's 1s is 9.64."""
    neon = build("Ne")
    _, zeta = fit_exponentials(hartree_fock.solve(neon, "cc-pvdz").orbitals, neon.system(float))
    assert zeta[0, 0] == pytest.approx(9.64, rel=0.03)
    assert np.all((zeta[0, 1:5] > 1.4) & (zeta[0, 1:5] < 2))


def test_a_large_molecules_orbitals_are_localised_and_keep_their_determinant(tmp_path, monkeypatch):
    atoms = "; ".join(f"He {3 * i} 0 0" for i in range(3))
    keys = {"system__molecule": atoms, "ansatz__name": "fire", "pretrain__basis": "sto-3g"}
    problem = Problem.from_config(configured(workdir=tmp_path, **keys))
    system = problem.molecule.system(float)
    r = np.vstack([system.coords + 0.1, system.coords - 0.2])
    delocalised = pretraining_target.pretraining_target(problem, False).matrices(system, r)
    monkeypatch.setattr(pretraining_target, "_MOST_TO_FIT_DELOCALISED", 5)
    local = pretraining_target.pretraining_target(problem, False).matrices(system, r)
    assert abs(np.linalg.det(local)) == pytest.approx(abs(np.linalg.det(delocalised)), rel=1e-4)
    assert np.sum(np.abs(local) > 0.01) == 6 < np.sum(np.abs(delocalised) > 0.01)


def test_broken_bonds_start_from_their_atoms_and_whole_ones_do_not():
    atom = scf.UHF(gto.M(atom="N", spin=3, basis="6-31g", verbose=0)).kernel()
    apart = unpaired(build("N; N 6", spin=0), "6-31g")
    assert (apart.energy, apart.pairs) == pytest.approx((2 * atom, 3), abs=0.02)
    assert apart.energy == pytest.approx(2 * atom, abs=1e-4)
    assert unpaired(build("N; N 1.1"), "6-31g") is None
    assert unpaired(build("O; O 1.21", spin=2), "6-31g") is None


def test_one_broken_bond_starts_as_a_pure_singlet():
    molecule = build("H; H 3", spin=0)
    system, target = molecule.system(float), shared_out(unpaired(molecule, "6-31g").baseline, 4)
    r = system.coords + np.array([[0.1, 0.2, 0.3], [-0.4, 0.1, 0.2]])
    psi, exchanged, ionic = (
        np.linalg.det(target.matrices(system, x)).sum() for x in (r, r[::-1], r[[0, 0]])
    )
    assert exchanged == pytest.approx(psi, rel=1e-5)
    assert abs(ionic) < 0.1 * abs(psi)


@slow
def test_pretraining_fits_a_molecule_of_sixteen_electrons(tmp_path, capsys):
    """A read-out that starts at its full size ends ten times as far off."""
    keys = {"system__molecule": "C2H4", "sampler__walkers": 48, "sampler__burn_in": 0}
    keys |= {"train__steps": 0, "evaluate__steps": 2, "ansatz__width": 256}
    train(configured(workdir=tmp_path, **keys))
    assert float(re.findall(r"300/300 +loss (\S+)", capsys.readouterr().err)[-1]) < 1.5e-4


@pytest.mark.parametrize(("name", "is_large"), [("N2", False), ("C2H4", True)])
def test_only_a_large_molecule_starts_faint_and_with_short_cusps(name, is_large):
    system = SystemSettings(name).read().system(float)
    shapes = jax.eval_shape(PairNet().init, jax.random.key(0), system, positions(system, 1)[0])
    ones = jax.tree.map(lambda x: np.ones(x.shape), shapes["params"])
    sizes = {path: x.max() for path, x in flatten_dict(tempered(system, ones), sep="/").items()}
    expected = {f"head/{spin}/kernel": 0.1 for spin in ("up", "down")}
    expected |= {f"jastrow/alpha_{pair}": 0.5 for pair in ("same", "opposite")}
    assert {k: x for k, x in sizes.items() if x != 1} == (expected if is_large else {})
