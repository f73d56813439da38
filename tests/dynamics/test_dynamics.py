"""The integrator on springs, and `md` on a fitted potential."""

import dataclasses
import json
from unittest import mock

import ase.io
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ase.md.verlet import VelocityVerlet
from ase.units import Bohr, Hartree, fs
from support import configured

from nnvmc import InputError, RunError
from nnvmc.ase import Potential
from nnvmc.cli import main
from nnvmc.dynamics import md, stage
from nnvmc.dynamics.integrator import BLOCK, FEMTOSECOND, Integrator, Motion
from nnvmc.storage.archive import read_archive
from nnvmc.systems.motions import masses_of

pytestmark = pytest.mark.xdist_group("potential")

H2, KEY = "H 0 0 0; H 0 0 0.75", jax.random.key(0)
TRIANGLE = "H 0 0 0; H 0.75 0 0; H 0.375 0.65 0"


def springs(**changes):
    """Two unit masses, each tied to the origin with omega = 1."""
    integrator = Integrator(
        lambda r, _: (jnp.sum(r**2) / 2, -r), lambda r: False, np.ones(2), 0.2, 0.7, 0.0, 1.0, 1, 1
    )
    return dataclasses.replace(integrator, **changes)


def test_verlet_conserves_a_springs_shadow_energy_exactly(float64):
    r, v = np.random.default_rng(0).normal(size=(2, 3, 2, 3))
    end, block = jax.jit(springs().run)(Motion(r, v, np.zeros(3)), KEY, 0, BLOCK)
    before, after = (np.sum(v**2 + r**2 * (1 - 0.2**2 / 4), (1, 2)) for r, v in ((r, v), end[:2]))
    np.testing.assert_allclose(after, before, rtol=1e-13)
    angle = BLOCK * 2 * np.arcsin(0.1)
    expected = r * np.cos(angle) + v * np.sin(angle) / np.sqrt(1 - 0.2**2 / 4)
    np.testing.assert_allclose(end.coords, expected, atol=1e-12)
    assert block.steps == BLOCK


def test_the_thermostat_gives_boltzmanns_positions_and_accounts_for_its_heat(float64):
    integrator, cold = springs(friction=1.0), np.zeros((4000, 2, 3))
    end, block = jax.jit(integrator.run)(Motion(cold, cold, np.zeros(4000)), KEY, 0, BLOCK)
    assert block.potential.mean() == pytest.approx(3 * 0.7 / 2, rel=0.04)
    gained = block.potential + integrator.kinetic(end.velocities)
    assert np.abs(gained - end.heat).mean() < 0.03 * gained.mean()


def test_lists_follow_moving_atoms_and_an_overflow_is_never_silent(float64):
    def repulsion(r, lists):
        def energy(r):
            squares = jnp.sum((r[:, None] - r[lists]) ** 2, -1)
            return jnp.sum(jnp.where(lists < 0, 0, jnp.maximum(1 - squares, 0) ** 3))

        return energy(r), -jax.grad(energy)(r)

    rng = np.random.default_rng(0)
    r = rng.uniform(-4, 4, (2, 24, 3))
    start = Motion(r, -0.6 * r * [1, 1, 0] + rng.normal(size=r.shape) / 3, np.zeros(2))
    gas = springs(forces=repulsion, masses=np.ones(24), time_step=0.02)
    whole, listed, short = (
        jax.jit(dataclasses.replace(gas, slots=n).run)(start, KEY, 0, BLOCK) for n in (23, 20, 6)
    )
    assert np.abs(whole[0].velocities - start.velocities).max() > 0.3
    np.testing.assert_allclose(listed[0].coords, whole[0].coords, atol=1e-10)
    assert short[1].longest_list > 6 and 0 < short[1].steps < BLOCK


def run(fitted, workdir, molecule=H2, steps=350, **options):
    options = {"replicas": 2, "config": configured(checkpoint__every=100)} | options
    return md(molecule, fitted[0], steps, workdir=workdir, **options)


def test_nve_is_ases_verlet_and_its_spectrum_has_the_bonds_frequency(fitted, tmp_path):
    result = run(fitted, tmp_path, steps=9000, ensemble="nve", temperature=100)
    assert abs(result.drift) < 1e-7 and result.drift_error < 1e-7 and not result.warnings
    assert json.loads((tmp_path / "result.json").read_text())["steps_per_second"] > 0
    spectrum = np.genfromtxt(tmp_path / "spectrum.csv", delimiter=",", names=True)
    expected = 521.47 * (2 * 4.7 * (1.45 / 0.75) ** 2 / 0.504) ** 0.5
    assert spectrum["wavenumber"][spectrum["density"].argmax()] == pytest.approx(expected, rel=0.02)

    atoms, state = ase.io.read(tmp_path / "trajectory.extxyz"), read_archive(tmp_path / "md.npz")
    stated, atoms.calc = atoms.get_potential_energy(), Potential(fitted[0])
    assert atoms.get_potential_energy() == pytest.approx(stated, abs=1e-5)
    atoms.set_masses("most_common")
    atoms.set_velocities(state.arrays["motion/velocities"][1] * Bohr * FEMTOSECOND / fs)
    last = np.genfromtxt(tmp_path / "md.csv", delimiter=",", names=True)[-1]
    assert last["potential"] == pytest.approx(stated / Hartree, abs=2e-3)
    VelocityVerlet(atoms, 0.25 * fs).run(30)
    run(fitted, tmp_path, steps=9030)
    ours = ase.io.read(tmp_path / "trajectory.extxyz")
    np.testing.assert_allclose(ours.positions, atoms.positions, atol=1e-5)


def test_a_run_that_dies_goes_on_to_the_same_files(fitted, tmp_path):
    run(fitted, tmp_path / "calm")
    save = stage.Moving.save

    def dying(self, state, is_last):
        return save(self, state, is_last) if self.done < 300 else 1 / 0

    with mock.patch.object(stage.Moving, "save", dying), pytest.raises(ZeroDivisionError):
        run(fitted, tmp_path / "run")
    run(fitted, tmp_path / "run")
    for name in "trajectory.extxyz", "md.csv", "spectrum.csv":
        assert (tmp_path / "run" / name).read_text() == (tmp_path / "calm" / name).read_text()
    with pytest.raises(InputError, match=r"md\.temperature was 300"):
        run(fitted, tmp_path / "run", temperature=10)
    with pytest.raises(InputError, match="another start"):
        run(fitted, tmp_path / "run", TRIANGLE)
    (tmp_path / "run/trajectory.extxyz").write_text("mine")
    assert "begins anew" in run(fitted, tmp_path / "run").warnings[0]
    assert (tmp_path / "run/set_aside/trajectory.extxyz").read_text() == "mine"


def test_lists_that_are_too_short_grow(fitted, tmp_path):
    expected, short = run(fitted, tmp_path / "a", TRIANGLE, 20), iter([1, 2])
    with mock.patch.object(stage, "slots_for", lambda *_: next(short)):
        assert run(fitted, tmp_path / "b", TRIANGLE, 20).temperature == expected.temperature
    assert next(short, None) is None


def test_a_replica_that_leaves_the_labels_stops_the_run(fitted, tmp_path):
    with pytest.raises(RunError, match=r"replica \d has left .* bohr from its nearest H"):
        run(fitted, tmp_path, temperature=30_000)
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["stopped"] and result["steps"] < 350
    assert ase.io.read(tmp_path / "trajectory.extxyz").info["step"] == result["steps"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["LiH"], "knows nothing of Li"),
        (["H 0 0 0; H 0 0 1.2"], "The start lies outside"),
        (["H"], "One atom"),
        ([H2, "--ensemble=npt"], "md.ensemble"),
        ([H2, "--temperature=nan"], "md.temperature"),
        ([H2, "--replicas=999999999"], "at most"),
        ([H2, "--potential=nowhere"], "holds no potential"),
    ],
)
def test_what_cannot_run_is_refused(arguments, cause, fitted, tmp_path, capsys):
    assert main(["md", f"--potential={fitted[0]}", f"--workdir={tmp_path}/md", *arguments]) == 2
    assert cause in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_masses_are_those_of_the_commonest_isotopes():
    np.testing.assert_allclose(
        masses_of(["H", "Li", "O"]) / 1822.888, [1.007825, 7.016003, 15.994915], 1e-6
    )
