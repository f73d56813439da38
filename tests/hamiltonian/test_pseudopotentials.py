import dataclasses
import functools
import json

import jax
import numpy as np
import pytest
from pyscf import dft, gto, scf
from support import (
    ORBFORMER,
    PAULINET,
    ROOT,
    TINY,
    ensemble,
    positions,
    random_params,
    tiny_config,
    with_baseline,
)

import nnvmc
from nnvmc import InputError
from nnvmc.chemistry import hartree_fock
from nnvmc.chemistry.orbital_homes import orbital_homes
from nnvmc.config import load_config
from nnvmc.config.schema import resolve
from nnvmc.hamiltonian import non_local
from nnvmc.hamiltonian.coulomb import Coulomb
from nnvmc.hamiltonian.term import Hamiltonian
from nnvmc.runtime.chunking import Chunking
from nnvmc.sampling.start import initial_positions
from nnvmc.scan.points import scan_points
from nnvmc.systems import pseudopotentials
from nnvmc.systems.elements import SYMBOLS
from nnvmc.systems.formats.reading import SystemSettings
from nnvmc.systems.padding import Shape
from nnvmc.train import dry_run, train
from nnvmc.types import Psi

HCL = "H 0 0 0; Cl 0 0.3 1.25"
BARE = {"ansatz__name": "paulinet", "ansatz__layers": 0, "ansatz__cusps": False, "train__steps": 0}


def read(molecule, ecp="ccecp", **options):
    return SystemSettings(molecule, ecp=ecp, **options).read()


def psi_of(function):
    return lambda r: Psi(jax.numpy.sign(function(r)), jax.numpy.log(abs(function(r))))


@pytest.mark.parametrize("name", pseudopotentials.NAMES)
def test_every_table_has_the_form_that_the_hamiltonian_assumes(name):
    tables = {symbol: pseudopotentials.table(name, symbol) for symbol in SYMBOLS}
    assert any(tables.values())
    for symbol, table in ((s, x) for s, x in tables.items() if x):
        assert set(table.terms[..., 1].ravel()) <= {-1, 0, 1}
        poles = np.sum(table.terms[..., 0] * (table.terms[..., 1] == -1), 1)
        assert poles == pytest.approx([SYMBOLS.index(symbol) + 1 - table.electrons, 0, 0, 0])
        assert table.radius < 10


@pytest.mark.parametrize("name", ["ccecp", "bfd"])
def test_an_orbitals_mean_potential_is_pyscfs_integral(name, float64):
    """Gallium has s, p and d channels, and an orbital of both atoms has a part in each."""
    molecule = read("Ga 0 0 0; H 0.4 0.3 1.2", name)
    mole = hartree_fock.pyscf_molecule(molecule, "cc-pvdz")
    coefficients = np.random.default_rng(0).normal(size=(mole.nao, 1))
    orbital = hartree_fock.cartesian_orbitals(mole, coefficients)
    system = dataclasses.replace(molecule.system(float), n_up=1, n_down=0)
    grid = dft.gen_grid.Grids(mole).set(level=3).build()
    r = grid.coords[grid.weights != 0, None]

    @jax.jit
    def potential(system, r):
        psi = psi_of(lambda r: orbital.values(system, r)[0, 0])
        terms = Hamiltonian({"local": Coulomb(), "rest": non_local.NonLocal()}, Chunking(4096))
        total, _ = terms.sum(lambda x: functools.partial(x.local, psi, system), system, r, r)
        return total - mole.energy_nuc()

    weights = grid.weights * (mole.eval_gto("GTOval", grid.coords) @ coefficients)[:, 0] ** 2
    mean = weights[grid.weights != 0] @ potential(system, r)
    core, coulomb = (
        (coefficients.T @ mole.intor(x) @ coefficients).item() for x in ("ECPscalar", "int1e_nuc")
    )
    assert mean - coulomb == pytest.approx(core, rel=0.005)


def test_the_rotations_are_uniform():
    """Without them, the icosahedron would miss the mean of z^6, which is 1/7."""
    points = np.random.default_rng(0).normal(size=(20_000, 3)).astype(np.float32)
    corners = np.asarray(
        jax.jit(jax.vmap(non_local._turned, (None, 0)))(non_local.ICOSAHEDRON, points)
    )
    np.testing.assert_allclose(np.linalg.norm(corners, axis=-1), 1, atol=1e-5)
    means = np.mean(corners**6, 1)
    assert means.std() > 0.005
    np.testing.assert_allclose(means.mean(0), 1 / 7, atol=4 * means.std() / len(means) ** 0.5)


@pytest.mark.parametrize("spread", [0.01, 1.5, 100], ids=["all", "some", "none"])
def test_each_pair_within_a_core_counts_once_and_no_other_does(spread):
    molecule = read("Cl 0 0 0; Al 0 0 0.1; H 0 0 0.2", spin=1)
    shape = Shape(7, 7, 4)
    r = spread * positions(molecule.system(float), 13).astype(np.float32)
    system = shape.system(molecule, np.float32)

    def term(r, electron, nucleus):
        return jax.numpy.linalg.norm(r[electron] - jax.numpy.asarray(system.coords)[nucleus])

    padded = jax.numpy.asarray(shape.pad(molecule, r))
    sums = non_local.NonLocal().summed(term, system, None, padded, Chunking())
    distances = np.linalg.norm(r[:, :, None] - molecule.coords, axis=-1)
    expected = np.sum(distances * (distances < system.cores.radii[:3]), (1, 2))
    np.testing.assert_allclose(sums, expected, rtol=1e-5)


@pytest.mark.parametrize("name", [*TINY, "paulinet", "orbformer"])
def test_only_a_nucleus_with_all_its_electrons_has_a_cusp(name, float64):
    ansatz = (TINY | {"paulinet": PAULINET, "orbformer": ORBFORMER})[name].clone(layers=1)
    options = {"ecp": "ccecp", "ecp_elements": "Li"}
    system = with_baseline(PAULINET, "LiH", **options)
    params = random_params(ansatz, system)
    step = 1e-8  # a smooth function's kink shrinks with it, even near a node
    r = np.tile(positions(system, 1), (2, 3, 1, 1))
    r[:, :, 0] = system.coords[:, None] + step * np.outer([-1, 1e-6, 1], [0.6, 0, 0.8])
    logs = jax.jit(jax.vmap(lambda r: ansatz.apply({"params": params}, system, r)[1]))(
        r.reshape(6, -1, 3)
    )
    lithium, hydrogen = np.abs(np.diff(logs.reshape(2, 3), 2)[:, 0] / step)
    assert lithium < 1e-3 and hydrogen > 0.01


def test_counts_and_starts_are_of_the_valence_electrons():
    molecule, mole = read(HCL), gto.M(atom=HCL, basis="ccecp-cc-pvdz", ecp="ccecp")
    assert (molecule.n_up, molecule.n_down) == mole.nelec
    assert molecule.nuclear_repulsion == pytest.approx(mole.energy_nuc())
    is_home, _ = orbital_homes(molecule.system(np.float32), 17)
    assert is_home.sum(0).tolist() == [1, 7]
    r = initial_positions(np.random.default_rng(0), read("Ar").system(float), 500)
    assert r.shape[1] == 8 and np.mean(np.linalg.norm(r, axis=-1) < 0.15) < 0.05


def test_a_mole_and_a_scan_keep_their_pseudopotential(tmp_path):
    config = tiny_config(tmp_path, scan__lengths="1.2,1.4")
    config.system.molecule = gto.M(atom=HCL, basis="bfd-vdz", ecp={"Cl": "BFD_pp"})
    for point in scan_points(resolve(config)):
        assert (point.molecule.ecp, point.molecule.ecp_elements) == ("bfd", ("Cl",))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ecp": "lanl2dz"}, "not one of PySCF's pseudopotentials for quantum Monte Carlo"),
        ({"ecp": "ccepc"}, "Did you mean 'ccecp'"),
        ({"ecp_elements": "Li"}, "but not system.ecp"),
        ({"ecp": "ccecp", "ecp_elements": "Cl"}, "no atom of Li gets it"),
        ({"ecp": "ccecp-he"}, "no atom of Li gets it"),
        ({"ecp": "bfd", "ecp_elements": "Li,Zn"}, "no bfd for Zn"),
        ({"ecp": "bfd", "ecp_elements": "Li,Qq"}, "system.ecp_elements: 'Qq'"),
        ({"ecp": "ccecp", "charge": 1}, "leaves 0 electrons outside the cores"),
        ({"ecp": "ccecp", "spin": 3}, "too few for charge 0 and spin 3"),
    ],
)
def test_a_pseudopotential_that_cannot_apply_is_refused(keys, message, tmp_path):
    with pytest.raises(InputError, match=message):
        dry_run(tiny_config(tmp_path, **{f"system__{key}": x for key, x in keys.items()}))


def test_molecules_that_are_compared_must_share_their_pseudopotential():
    with pytest.raises(InputError, match="different pseudopotentials"):
        SystemSettings('["LiH", {"molecule": "Li", "ecp": "bfd"}]').read_all()
    both = SystemSettings("LiH,H2", ecp="bfd", ecp_elements="Li").read_all()
    assert [x.molecule.ecp_elements for x in both] == [("Li",), ()]


def sodiums_exact_energy():
    return scf.RHF(gto.M(atom="Na", ecp="ccecp", basis="ccecp-cc-pvqz", spin=1)).kernel()


@pytest.mark.slow
def test_a_trained_pseudo_atom_nears_the_exact_energy_of_its_one_electron(tmp_path):
    config = load_config("lih_ferminet:laptop")
    config.workdir, config.system.molecule, config.system.ecp = tmp_path, "Na", "ccecp"
    result, exact = train(config), sodiums_exact_energy()
    assert -3 * result.error < result.energy - exact < 0.0016
    wf = nnvmc.load(tmp_path / "params.npz")
    assert wf.local_energy(wf.sample(500)).mean() == pytest.approx(exact, abs=0.01)


@pytest.mark.slow
def test_a_run_and_its_export_keep_their_pseudopotential(tmp_path):
    sizes = {"pretrain__steps": 600, "pretrain__learning_rate": 0.01, "sampler__step_size": 2.0}
    config = tiny_config(tmp_path, system__molecule="Na", system__ecp="ccECP", **sizes)
    result = train(config)
    assert (result.name, result.reference, result.n_up) == ("Na (ccecp)", None, 1)
    assert json.loads((tmp_path / "result.json").read_text())["ecp_elements"] == ["Na"]

    # So small a network gets the core wrong, which gives the mean a heavy tail.
    wf = nnvmc.load(tmp_path / "params.npz")
    energies = wf.local_energy(wf.sample(500))
    assert np.median(energies) == pytest.approx(sodiums_exact_energy(), abs=0.03)
    config.system.ecp = "bfd"
    with pytest.raises(InputError, match=r"system\.ecp was ccecp and is now bfd"):
        train(config)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("atoms", "spin", "name"), [(HCL, 0, "ccecp"), (HCL, 0, "bfd"), ("Br", 1, "ccecp")]
)
def test_a_bare_determinant_has_pyscfs_energy(atoms, spin, name, tmp_path):
    basis = {"ccecp": "ccecp-cc-pvdz", "bfd": "bfd-vdz"}[name]
    sizes = {"sampler__walkers": 512, "sampler__moves": 10, "sampler__burn_in": 200}
    keys = {"system__molecule": atoms, "system__ecp": name, "ansatz__basis": basis}
    result = train(tiny_config(tmp_path, evaluate__steps=2000, **BARE, **sizes, **keys))
    expected = scf.RHF(gto.M(atom=atoms, ecp=name, basis=basis, spin=spin)).kernel()
    assert result.error < 0.003
    assert result.energy == pytest.approx(expected, abs=3 * result.error)


@pytest.mark.parametrize("symbol", ["Na", "Mg", "Al", "K"])
def test_a_cores_hole_is_that_of_the_hartree_fock_orbital(symbol):
    from pyscf import gto

    molecule = SystemSettings(symbol, ecp="ccecp").read()
    mole = gto.M(atom=symbol, ecp="ccecp", basis="ccecp-cc-pvtz", spin=molecule.spin, verbose=0)
    radii = np.linspace(0, 3, 61)
    orbital = np.abs(
        mole.eval_gto("GTOval", np.outer(radii, [1, 0, 0])) @ mole.RHF().run().mo_coeff
    )
    depth, exponent = molecule.system(float).cores.holes[0]
    rest = (orbital[:, 0] / np.exp(-depth * np.exp(-exponent * radii**2)))[: orbital[:, 0].argmax()]
    assert orbital[:, 0].max() / orbital[0, 0] > 2.5
    assert rest.max() / rest.min() < 1.8


def test_a_start_from_a_run_without_holes_has_none_either(tmp_path):
    keys = {"system__molecule": "Na 0 0 0; H 0 0 2", "system__ecp": "ccecp"}
    source = ROOT / "tests" / "format_1_scan" / "points" / "0"
    for start, has_holes in (source, False), (None, True):
        config = tiny_config(tmp_path, **keys)
        config.init_from = start
        problem = ensemble(config).problem
        assert (problem.host_system(float).cores.holes is not None) == has_holes


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_sodium_has_no_node_in_its_core(tmp_path, seed):
    config = load_config("h2o_ccecp:laptop")
    config.workdir, config.seed, config.system.molecule = tmp_path, seed, "Na"
    result = train(config)
    r = np.outer(np.linspace(0, 3, 31), [0.6, 0, 0.8])[:, None]
    assert len(set(nnvmc.load(tmp_path).log_psi(r).sign)) == 1
    assert result.energy == pytest.approx(sodiums_exact_energy(), abs=3e-4)
