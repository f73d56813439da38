import contextlib
import dataclasses
import json
import warnings

import ase.io.cube
import ase.units
import iodata
import jax
import numpy as np
import pytest
import trexio
from hypothesis import given
from hypothesis import strategies as st
from pyscf import dft, fci, gto, scf
from pyscf.tools import molden
from support import (
    KEY,
    ORBFORMER,
    PAULINET,
    TINY,
    contents,
    optimised_steps,
    positions,
    random_params,
    slow,
    system_of,
    tiny_config,
    with_baseline,
)

import nnvmc
from nnvmc import InputError
from nnvmc.ansatz.paulinet import PauliNet
from nnvmc.chemistry import hartree_fock
from nnvmc.chemistry.baseline import Baseline
from nnvmc.chemistry.natural_orbitals import natural_orbitals
from nnvmc.cli import main
from nnvmc.config.schema import resolve
from nnvmc.estimates.controlled import ControlledMeans
from nnvmc.estimates.means import Means
from nnvmc.estimates.smoothing import smoothed
from nnvmc.hamiltonian.spin import local_spin_squared
from nnvmc.history import load_history
from nnvmc.laplacian.forward import Forward
from nnvmc.observables import NAMES, forces, read_names
from nnvmc.observables.controls import FOR_EACH_NUCLEUS
from nnvmc.ops.arithmetic import Arithmetic
from nnvmc.report.evaluations import BASIS, Evaluation, Evaluations
from nnvmc.run.evaluation import Measuring
from nnvmc.run.stored import equilibrated_state, open_run
from nnvmc.runtime.chunking import Chunking
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.formats.reading import SystemSettings
from nnvmc.systems.padding import Shape
from nnvmc.train import train
from nnvmc.vmc.step import Vmc

BARE = PauliNet(basis="6-31g", layers=0, cusps=False)
ALH = "Al 0.1 0.2 0; H 0.1 0.8 1.9"  # stretched, and off the axes


def vmc_of(ansatz):
    return Vmc(ansatz, None, Forward(), None, chunking=Chunking(4096))


def within_errors(result, name, expected, largest_error):
    value, error = (np.array(getattr(result, name + ending)) for ending in ("", "_error"))
    return np.all(np.abs(value - expected) < 4 * error + 1e-5) and error.max() < largest_error


def test_noisy_rows_of_empty_orbitals_neither_lift_the_full_ones_nor_escape_their_errors():
    rng, exact, scores = np.random.default_rng(0), np.diag([1.0, 1.0] + [0.0] * 16), []
    for _ in range(30):
        noise = rng.normal(size=(16, 2, 18, 18)) * 1e-3
        noise[:, :, 2:, :2] *= 100 * rng.random((16, 1))
        found = natural_orbitals(exact + noise, np.ones(16, int))
        scores.append((found.occupations - 2 * np.diag(exact)) / found.errors)
    assert abs(np.mean(scores, 0)[:2].sum()) < 1
    assert 0.5 < np.sqrt(np.mean(np.square(scores))) < 1.5 and np.abs(scores).max() < 5


class TestADeterminantAgainstPyscf:
    pytestmark = pytest.mark.xdist_group("determinant")

    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, tmp_path_factory):
        workdir = tmp_path_factory.mktemp("alh")
        keys = {"ansatz__name": "paulinet", "ansatz__layers": 0, "ansatz__cusps": False}
        keys |= {"system__molecule": ALH, "system__ecp": "ccecp", "train__steps": 0}
        keys |= {"sampler__walkers": 128, "sampler__moves": 10, "sampler__burn_in": 60}
        keys |= {"evaluate__basis": "cc-pvdz"}
        config = tiny_config(workdir, evaluate__steps=200, evaluate__observables="all", **keys)
        mole = gto.M(atom=ALH, ecp="ccecp", basis="ccecp-cc-pvdz", verbose=0)
        with optimised_steps():
            return workdir, train(config), scf.RHF(mole).run(), config

    def test_its_figures(self, run):
        _, result, solution, _ = run
        kinetic = np.sum(solution.make_rdm1() * solution.mol.intor("int1e_kin"))
        assert abs(result.energy - solution.e_tot) < 4 * result.error < 0.025
        assert within_errors(result, "kinetic", kinetic, 0.02)
        assert within_errors(result, "potential", solution.e_tot - kinetic, 0.02)
        assert within_errors(result, "virial_ratio", 1 - solution.e_tot / kinetic, 0.03)
        assert within_errors(result, "spin_squared", 0, 1e-5)
        assert within_errors(result, "dipole", solution.dip_moment(unit="au", verbose=0), 0.1)
        assert within_errors(result, "forces", -solution.nuc_grad_method().kernel(), 0.003)
        np.testing.assert_allclose(np.sum(result.forces, 0), 0, atol=1e-5)

    def test_its_density_as_another_program_reads_it(self, run):
        workdir, result, solution, _ = run
        with (workdir / "density.cube").open() as file:
            cube = ase.io.cube.read_cube(file)
        np.testing.assert_allclose(
            cube["atoms"].positions / ase.units.Bohr, solution.mol.atom_coords(), atol=1e-5
        )
        assert cube["atoms"].get_chemical_symbols() == ["Al", "H"]
        density, steps = cube["data"], cube["spacing"] / ase.units.Bohr
        assert density.sum() * np.linalg.det(steps) == pytest.approx(4, rel=0.002)

        points = (
            np.indices(density.shape).reshape(3, -1).T @ steps + cube["origin"] / ase.units.Bohr
        )
        orbitals = solution.mol.eval_gto("GTOval", points) @ solution.mo_coeff[:, :2]
        expected = 2 * np.sum(orbitals**2, 1)
        errors = ase.io.cube.read_cube_data(workdir / "density_error.cube")[0].ravel()
        spin = ase.io.cube.read_cube_data(workdir / "spin_density.cube")[0].ravel()
        surface, full = np.abs(expected / 0.002 - 1) < 0.2, expected > 0.002
        poisson = (0.002 * np.linalg.det(steps) * result.samples) ** -0.5  # of a bare histogram
        deviations = density.ravel()[surface] / expected[surface] - 1
        assert abs(deviations.mean()) < 0.08 and deviations.std() < poisson / 6
        assert (
            0.5
            < np.mean((density.ravel() - expected)[full] ** 2) / np.mean(errors[full] ** 2)
            < 2.5
        )
        assert 0.5 < np.mean(spin[full] ** 2) / np.mean(errors[full] ** 2) < 2

    def test_its_natural_orbitals_as_other_programs_read_them(self, run):
        workdir, result, solution, _ = run
        expected = np.where(np.arange(len(result.occupations)) < 2, 2, 0)
        assert within_errors(result, "occupations", expected, 0.02)
        assert max(result.occupations_error[:2]) < 0.002
        mole, _, vectors, occupations, *_ = molden.load(str(workdir / "natural.molden"))
        np.testing.assert_allclose(occupations, result.occupations, atol=1e-5)
        points = np.random.default_rng(0).normal(size=(50, 3)) + mole.atom_coords().mean(0)
        ours = (mole.eval_gto("GTOval", points) @ vectors) ** 2 @ occupations
        theirs = solution.mol.eval_gto("GTOval", points) @ solution.mo_coeff[:, :2]
        np.testing.assert_allclose(ours, 2 * np.sum(theirs**2, 1), atol=0.002)
        with warnings.catch_warnings(action="error"):  # as when it must mend the norms
            read = iodata.load_one(workdir / "natural.molden")
        np.testing.assert_allclose(read.mo.occs, occupations)
        with trexio.File(str(workdir / "natural.h5")) as file:
            np.testing.assert_allclose(trexio.read_mo_occupation(file), result.occupations)
            assert trexio.read_ecp_z_core(file).tolist() == [10, 0]
        matrices = np.load(workdir / "density_matrix.npz")
        assert np.sum(matrices["up"] * mole.intor("int1e_ovlp")) == pytest.approx(2, abs=0.01)

    def test_its_pairs(self, run):
        table = np.genfromtxt(run[0] / "pairs.csv", delimiter=",", names=True)
        widths = table["to"] - table["from"]
        assert table["same_spin"] @ widths == pytest.approx(2, rel=0.002)
        assert table["opposite_spin"] @ widths == pytest.approx(4, rel=0.002)
        close = widths * (table["to"] < 0.6)  # in the Fermi hole
        assert table["same_spin"] @ close < 0.1 * table["opposite_spin"] @ close
        assert (run[0] / "pairs.png").stat().st_size > 10_000

    def test_the_result_is_read_back_whole(self, run):
        assert train(run[3]) == run[1]
        assert "force on atom 2 (H) (" in str(run[1])

    @optimised_steps()
    def test_an_interrupted_evaluation_goes_on_exactly(self, run, tmp_path):
        problem, checkpoint = open_run(run[0], allow_import=False)
        problem = dataclasses.replace(problem, settings=resolve(run[3]))  # with its observables
        with problem.activated():
            outcomes = []
            for name, lengths in {"whole": [16], "cut": [7, 16]}.items():
                (workdir := Workdir(tmp_path / name)).create()
                for n_steps in lengths:
                    state = equilibrated_state(problem, checkpoint, 128, 0)
                    if n_steps == 16 and name == "cut":  # only stored walkers can give the same
                        state = state._replace(walkers=jax.tree.map(lambda x: 2 * x, state.walkers))
                    stage = Measuring(problem, workdir, state, n_steps)
                    stage.advance(stage.resumed(state))
                outcomes.append({k: x.sums.arrays() for k, x in stage.observer.observables.items()})
        assert outcomes[0].keys() >= set(NAMES) - {"structure"}
        jax.tree.map(np.testing.assert_array_equal, *outcomes)


def force_terms(vmc, params, system, r):
    """The slopes of E_L and of ln|psi| along the warp, the controls, and the slopes by biases."""
    found = np.asarray(jax.jit(lambda r: forces.Forces(None).on_device(vmc, params, system, r))(r))
    slopes = np.stack(np.split(found[..., :-FOR_EACH_NUCLEUS], 2, -1), 1)
    return slopes[..., :3], found[..., -FOR_EACH_NUCLEUS:], slopes[..., 3:].reshape(len(r), 2, -1)


def test_forces_keep_their_digits_where_one_determinant_of_the_sum_vanishes():
    ansatz, system = TINY["pairnet"].clone(layers=1), system_of("H2")
    params, vmc, r = random_params(ansatz, system), vmc_of(ansatz), positions(system, 64)
    orbitals = jax.jit(lambda r: ansatz.apply({"params": params}, system, r, method="orbitals"))
    first = np.array([np.linalg.det(orbitals(x)[0]) for x in r])
    ends = r[[first.argmin(), first.argmax()]]
    for _ in range(30):
        ends[int(np.linalg.det(orbitals(ends.mean(0))[0]) > 0)] = ends.mean(0)
    near = ends[:1] + np.float32([1e-5, 1e-4, 1e-2])[:, None, None]
    slopes = force_terms(vmc, *jax.tree.map(np.float32, (params, system, near)))[0][:, 0]
    assert first.min() < 0 < first.max()
    np.testing.assert_allclose(slopes[0], slopes[1], atol=0.02 * np.abs(slopes[2]).max())


def test_controls_take_out_their_part_of_the_noise_and_keep_the_error_bar_true():
    scores, errors = [], []
    for seed in range(200):
        means, rng = ControlledMeans(1), np.random.default_rng(seed)
        for _ in range(16):
            x = rng.normal(size=(64, 1, 3))
            x[..., 0] = 5 + 0.1 * x[..., 0] + x[..., 1] - 3 * x[..., 2]
            means.add(x)
        value, error = means.estimate()
        scores.append((value.item() - 5) / means.covariance(np.array).item() ** 0.5)
        errors.append(error.item())
    assert np.std(scores) == pytest.approx(1, abs=0.15) and abs(np.mean(scores)) < 0.25
    assert np.median(errors) == pytest.approx(0.1 / 32, rel=0.2)


def test_fitting_the_controls_adds_no_bias():
    """A fit to the same samples would be off by -2 for each control, over their number: -0.02."""
    found, rng = [], np.random.default_rng(0)
    for _ in range(2000):
        z, means = rng.normal(size=(400, 1, 4)), ControlledMeans(1)
        means.add(np.concatenate([np.sum(z**2 - 1, -1, keepdims=True), z], -1))
        found.append(means.estimate()[0].item())
    assert abs(np.mean(found)) < 0.01  # three errors


def test_sums_of_forces_from_before_the_controls_go_on():
    rng, old, new = np.random.default_rng(0), Means(), ControlledMeans(9)
    values = rng.normal(size=(2, 4, 2, 11))
    old.add(values[0, ..., :9].reshape(4, 2, 3, 3))
    new.restore(old.arrays())
    new.add(values[1])
    np.testing.assert_allclose(new.estimate()[0], values[..., :9].mean((0, 1)))


def test_the_force_on_an_orbital_with_a_node_is_the_slope_of_its_energy(float64):
    """By quadrature. The orbital is far from an eigenstate, so the Pulay term is large."""
    molecule = SystemSettings("He 0 0 0; H 0.2 0.3 0.9", charge=2).read()
    mole = hartree_fock.pyscf_molecule(molecule, "6-31g")
    c = np.array([[0.3], [0.9], [-0.7], [-0.4]])
    system = molecule.system(float)
    orbital = hartree_fock.cartesian_orbitals(mole, c)
    baseline = Baseline.create(system, orbital, {"up": [[0]]}, np.ones(1))
    system, vmc = dataclasses.replace(system, baseline=baseline), vmc_of(BARE)
    grid = dft.gen_grid.Grids(mole).set(level=7, prune=None).build()
    weights = grid.weights * (mole.eval_gto("GTOval", grid.coords) @ c)[:, 0] ** 2
    r, weights = grid.coords[weights > 1e-14, None], weights[weights > 1e-14] / weights.sum()

    def energy(shift):
        moved = mole.set_geom_(mole.atom_coords() + shift, inplace=False)
        matrix, overlap = scf.hf.get_hcore(moved), moved.intor("int1e_ovlp")
        return (c.T @ matrix @ c / (c.T @ overlap @ c)).item() + moved.energy_nuc()

    terms, controls, _ = force_terms(vmc, {}, system, r)
    np.testing.assert_allclose(np.tensordot(weights, controls, 1), 0, atol=1e-4)
    assert np.tensordot(weights, np.abs(controls), 1).min() > 0.01
    energies = jax.jit(lambda r: vmc.local_energies(KEY, {}, system, r))(r)
    pulay = 2 * np.tensordot(weights * (energies - energy(0)), terms[:, 1], 1)
    slopes = [(energy(x) - energy(-x)) / 2e-4 for x in 1e-4 * np.eye(6).reshape(6, 2, 3)]
    measured = np.tensordot(weights, terms[:, 0], 1) + pulay
    np.testing.assert_allclose(measured.ravel(), slopes, atol=0.001)
    assert np.abs(pulay).max() > 0.02

    ends = np.array(molecule.coords)
    for _ in range(50):  # closes in on the node between the nuclei
        signs = np.sign(orbital.functions(system, np.array([ends[0], ends.mean(0)]), np) @ c)
        ends[int(signs[0, 0] != signs[1, 0])] = ends.mean(0)
    near = ends[0] + np.array([1e-3, 1e-6])[:, None, None] * [0, 0, 1]
    terms = np.abs(force_terms(vmc, {}, system, near)[0])
    assert terms[1, 0].max() < 2 * terms[0, 0].max()  # uncut, it would be a million times as large


@pytest.mark.parametrize(
    "name",
    [
        "ferminet",
        *(slow(name) for name in ("psiformer", "lapnet", "paulinet", "orbformer")),
    ],
)
def test_a_networks_force_terms_are_slopes_along_the_warp(name, float64, monkeypatch):
    monkeypatch.setattr(forces, "_NODE_WIDTH", 1e-6)
    ansatz = (TINY | {"paulinet": PAULINET, "orbformer": ORBFORMER})[name].clone(layers=1)
    system = with_baseline(PAULINET, "Li 0 0 0; H 0 0.3 1.5", charge=1)
    params, vmc, r = random_params(ansatz, system), vmc_of(ansatz), positions(system, 4)
    terms, _, by_biases = force_terms(vmc, params, system, r)

    def warped(r, shift):
        weights = np.linalg.norm(r[:, :, None] - system.coords, axis=-1) ** -4
        return r + (weights / weights.sum(-1, keepdims=True)) @ shift

    @jax.jit
    def values(system, r, params=params):
        log_abs = jax.vmap(vmc.bound_psi(params, system, Arithmetic()))(r).log_abs
        return jax.numpy.stack([vmc.local_energies(KEY, params, system, r), log_abs], 1)

    step, direction = 1e-5, np.random.default_rng(0).normal(size=(2, 3))
    up, down = (
        values(system.at(system.coords + x), warped(r, x))
        for x in np.outer([step, -step], direction).reshape(2, 2, 3)
    )
    expected = np.array(up - down) / (2 * step)
    for k, x in enumerate(step * np.eye(3)):  # half the divergence of the warp
        change = warped(r + x, direction) - warped(r - x, direction) - 2 * x
        expected[:, 1] += change[..., k].sum(1) / (4 * step)
    np.testing.assert_allclose(np.sum(terms * direction, (2, 3)), expected, rtol=1e-4, atol=1e-5)
    if layer := getattr(ansatz, "first_layer", None):
        bias = params[layer]["bias"]
        shifted = (params[layer] | {"bias": bias + x * np.arange(len(bias))} for x in (step, -step))
        up, down = (values(system, r, params | {layer: x}) for x in shifted)
        found = by_biases[..., : len(bias)] @ np.arange(len(bias))
        np.testing.assert_allclose(found, np.array(up - down) / (2 * step), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("atom", "spin"), [("Li", 1), ("C", 2), ("B", -1), ("H", 1)])
def test_a_restricted_determinant_has_its_spin_at_every_point(atom, spin, float64):
    system = with_baseline(BARE, atom, spin=spin)
    psi = vmc_of(BARE).bound_psi({}, system, Arithmetic())
    spins = jax.jit(jax.vmap(lambda r: local_spin_squared(psi, system, r)))(positions(system, 5))
    np.testing.assert_allclose(spins, abs(spin) / 2 * (abs(spin) / 2 + 1), atol=1e-7)


def test_neither_padding_nor_a_random_electron_changes_the_mean_local_spin(float64):
    molecule, shape = SystemSettings("LiH").read(), Shape(3, 4, 3)
    ansatz, system, r = ORBFORMER.clone(layers=1), system_of("LiH"), positions(system_of("LiH"), 1)
    vmc, params = vmc_of(ansatz), random_params(ansatz, system)

    @jax.jit
    def spin(system, r, keys):
        psi = vmc.bound_psi(params, system, Arithmetic())
        return jax.vmap(lambda key: local_spin_squared(psi, system, r, key), axis_size=16)(keys)

    drawn = spin(
        shape.system(molecule, float), shape.pad(molecule, r)[0], jax.random.split(KEY, 16)
    )
    low, high = np.unique(np.round(drawn, 9))  # one for each real electron of that spin
    assert (low + high) / 2 == pytest.approx(spin(system, r[0], None)[0])


def excited_helium(workdir, penalty, **changes):
    keys = {"ansatz__name": "user_models:ExcitedHelium", "system__molecule": "He"}
    keys |= {"laplacian__name": "jvp", "optimizer__name": "adam", "optimizer__learning_rate": 0.02}
    keys |= {"sampler__walkers": 256, "sampler__moves": 10, "evaluate__observables": "spin"}
    keys |= {"train__spin_penalty": penalty, "train__steps": 400, "evaluate__steps": 100}
    return train(tiny_config(workdir, **keys | changes))


def test_a_spin_penalty_lowers_the_spin(tmp_path):
    result = excited_helium(tmp_path, 0.3, sampler__walkers=64)
    assert abs(result.spin_squared) < 0.1


@pytest.mark.slow
def test_a_spin_penalty_selects_the_singlet_above_a_triplet(tmp_path):
    free, penalised = (excited_helium(tmp_path / str(x), x) for x in (0, 0.3))
    assert free.spin_squared > 1.2 and any("train.spin_penalty" in x for x in free.warnings)
    assert abs(penalised.spin_squared) < 0.02 and not any("S^2" in x for x in penalised.warnings)
    # The history holds the energy without the penalty, which is 0.3 Ha at the start.
    history = np.genfromtxt(tmp_path / "0.3" / "train.csv", delimiter=",", names=True)
    assert history["energy"][:10].mean() == pytest.approx(-2.12, abs=0.05)


def test_evaluate_adds_observables_to_the_same_energy_and_keeps_earlier_files(workdir):
    plain = nnvmc.evaluate(workdir, steps=16)
    assert "kinetic" not in json.loads((workdir / "result.json").read_text())
    assert main(["evaluate", f"--workdir={workdir}", "--steps=16", "--observables=density"]) == 0
    stored = json.loads((workdir / "result.json").read_text())
    assert stored["energy"] == pytest.approx(plain.energy, abs=1e-4) and "dipole" not in stored
    assert stored["kinetic"] + stored["potential"] == pytest.approx(stored["energy"])
    spin, atoms = ase.io.cube.read_cube_data(workdir / "spin_density.cube")
    assert spin.mean() * atoms.get_volume() / ase.units.Bohr**3 == pytest.approx(1, abs=0.02)

    cube = (workdir / "density.cube").read_bytes()
    nnvmc.evaluate(workdir, steps=16)
    assert (workdir / "density.cube").read_bytes() == cube


def test_a_checkpoint_is_measured_apart_from_its_run(workdir, tmp_path):
    before, path = contents(workdir), workdir / "checkpoints" / "train_000000008.npz"
    with contextlib.chdir(tmp_path):
        assert main(["evaluate", f"--workdir={path}", "--steps=16"]) == 0
        result = nnvmc.evaluate(path, steps=8)
    (own,) = (tmp_path / "runs").iterdir()
    assert (result.steps, len(result.evaluations), len(load_history(own))) == (8, 2, 8)
    assert own.name.startswith("copy_step8_") and contents(workdir) == before
    jax.tree.map(np.testing.assert_array_equal, nnvmc.load(own).params, nnvmc.load(path).params)


def test_the_orbitals_are_those_of_the_last_basis_even_from_fewer_samples():
    def made(size, basis):
        figures = {"precision": "float32", "orbitals_basis": basis}
        return Evaluation(size, 0, {BASIS: basis}, ["orbitals"], [], figures)

    best = Evaluations([made(9, None), made(5, "a"), made(2, "a")]).best()
    assert (best["energy"].size, best["orbitals"].size) == (9, 5)


@pytest.mark.slow
def test_the_occupations_of_h2_are_those_of_fci(tmp_path):
    result = nnvmc.energy("H2", observables="orbitals", workdir=tmp_path)
    mole = gto.M(atom="H 0 0 0; H 0 0 1.4011", unit="bohr", basis="cc-pvtz", verbose=0)
    solver = fci.FCI(scf.RHF(mole).run()).run()
    expected = np.linalg.eigvalsh(solver.make_rdm1(solver.ci, mole.nao, 2))[::-1]
    np.testing.assert_allclose(result.occupations, expected, atol=0.01)


@pytest.mark.parametrize("n_samples", [10**5, 10**7])
def test_smoothing_keeps_an_exponential_tail_and_the_count(n_samples):
    distances = np.linalg.norm(0.2 * (np.indices(3 * [51]) - 25), axis=0)
    expected = n_samples * 0.008 * np.exp(-2 * distances) / np.pi
    counts = np.random.default_rng(0).poisson(expected)
    found, surface = smoothed(counts, False), np.abs(distances - 2.5) < 0.2
    assert found.sum() == pytest.approx(counts.sum())
    assert np.sqrt(np.mean((found / expected - 1)[surface] ** 2)) < 0.06


def test_the_error_of_a_covariance_in_correlated_chains_covers_the_scatter_of_repeats():
    rng, estimates = np.random.default_rng(0), []
    for _ in range(150):
        means, x = Means(), rng.normal(size=(16, 2))
        for noise in rng.normal(size=(64, 16, 2)):
            x = 0.8 * x + 0.6 * noise
            a, b = 40 + x[:, 0], 3 + x[:, 0] + x[:, 1]
            means.add(np.stack([a * b, a, b], 1))
        estimates.append(means.estimate(lambda m: m[..., 0] - m[..., 1] * m[..., 2]))
    values, errors = np.array(estimates).T
    assert values.mean() == pytest.approx(1, abs=0.04)
    assert 0.9 < errors.mean() / values.std() < 1.35  # the larger of two noisy errors is kept


def test_a_walker_that_is_not_finite_is_left_out_and_counted():
    means = Means()
    means.add([[1, 2], [3, 4], [np.inf, 100]])
    assert (means.estimate()[0].tolist(), means.dropped) == ([2, 3], 1)


@given(st.lists(st.sampled_from(NAMES)), st.sampled_from([",", ", ", " "]))
def test_names_are_read_in_any_order_from_a_list_or_text(names, separator):
    expected = tuple(name for name in NAMES if name in names)
    for spelling in (names, separator.join(names), str(names)):
        assert read_names(spelling, "") == expected


def test_bad_requests_are_refused_before_any_work(workdir):
    before = (workdir / "result.json").read_bytes()
    with pytest.raises(InputError, match="Did you mean 'forces'"):
        nnvmc.evaluate(workdir, "spin,force")
    with pytest.raises(InputError, match="steps is 0"):
        nnvmc.evaluate(workdir, steps=0)
    with pytest.raises(InputError, match=r"evaluate\.steps is 0"):
        train(tiny_config(workdir, evaluate__steps=0, evaluate__observables="spin"))
    assert (workdir / "result.json").read_bytes() == before
