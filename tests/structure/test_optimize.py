"""`optimize` and the calculator, on a tiny network."""

import json
import shutil
from unittest import mock

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.optimize import FIRE
from ase.units import Bohr, Hartree
from ase.vibrations import Vibrations
from support import slow, tiny_arguments, tiny_config

import nnvmc
from nnvmc import InputError
from nnvmc.ase import NNVMC
from nnvmc.cli import main
from nnvmc.engine import compiling
from nnvmc.run.evaluation import Measuring
from nnvmc.storage import claims
from nnvmc.structure import optimize, surface, vibrations
from nnvmc.structure.run import opened
from nnvmc.systems.formats.reading import SystemSettings
from nnvmc.train.automatic import Request

pytestmark = pytest.mark.xdist_group("structure")

H2 = "H 0 0 0; H 0 0 0.9"
SMALL = {"system__molecule": H2, "optimizer__name": "adam", "optimize__retraining": 2}
SMALL |= {"optimize__geometries": 3, "optimize__frequency_error": 1e6, "pretrain__basis": "sto-3g"}


def run(workdir, **changes):
    return optimize(H2, frequencies=True, config=tiny_config(workdir, **SMALL | changes))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("optimized")
    with mock.patch.object(compiling, "_pool", wraps=compiling._pool) as compiles:
        return workdir, run(workdir), compiles.call_count


def test_the_files_agree_with_the_result_which_admits_that_it_is_unfinished(finished):
    workdir, result, n_compiles = finished
    stored = json.loads((workdir / "result.json").read_text())
    assert np.shape(stored["coordinates"]) == np.shape(stored["coordinates_error"]) == (2, 3)
    assert len(stored["frequencies"]) == len(stored["frequencies_error"]) == 1
    assert not result.converged and "Raise optimize.geometries" in str(result)
    molecule = SystemSettings(str(workdir / "optimized.xyz"), unit="angstrom").read()
    np.testing.assert_allclose(molecule.coords, result.coordinates, atol=1e-7)
    assert result.bonds[0]["value"] == pytest.approx(molecule.separations[0, 1])
    path, last = ase.io.read(workdir / "path.extxyz", ":"), nnvmc.load(workdir / "geometries/2")
    own = json.loads((workdir / "geometries/2/result.json").read_text())
    assert len(path) == result.geometries == 3
    np.testing.assert_allclose(path[2].positions / Bohr, last.molecule.coords, atol=1e-7)
    np.testing.assert_allclose(path[2].get_forces() * Bohr / Hartree, own["forces"], atol=1e-7)
    assert n_compiles == 4  # two halves of the training step, the burn-in and the evaluation


@pytest.mark.parametrize("at", [slow(2), 4], ids=["in the search", "among the displacements"])
def test_an_interrupted_run_ends_as_an_undisturbed_one(at, finished, tmp_path):
    begin, count = Measuring.resumed, iter(range(at, -1, -1))

    def resumed(self, state):
        if not next(count):
            raise KeyboardInterrupt
        return begin(self, state)

    with mock.patch.object(Measuring, "resumed", resumed), pytest.raises(KeyboardInterrupt):
        run(tmp_path)
    result = run(tmp_path)
    np.testing.assert_allclose(result.coordinates, finished[1].coordinates, atol=1e-5)
    np.testing.assert_allclose(result.frequencies, finished[1].frequencies, rtol=1e-3)


def test_looser_goals_call_it_a_minimum_unless_a_frequency_is_imaginary(finished, tmp_path):
    workdir, analyse = shutil.copytree(finished[0], tmp_path / "copy"), vibrations.analyse

    def verdict(frequency):
        def found(*arguments):
            return analyse(*arguments)._replace(frequencies=np.array([frequency]))

        with (
            mock.patch("nnvmc.structure.run.analyse", found),
            mock.patch("nnvmc.structure.result.FEWEST_TO_AVERAGE", 2),
        ):
            result = run(workdir, optimize__force_error=1e3)
        return result.converged, result.saddle_point, str(result).splitlines()[0]

    assert verdict(4000.0) == (True, False, "H2: a minimum, after 3 geometries")
    assert verdict(-1e7) == (False, True, "H2: A SADDLE POINT, after 3 geometries")


def test_a_time_limit_shortens_evaluations_but_no_retraining(tmp_path):
    effort, changes = surface.Effort(1e-9, minutes=1e-4), SMALL | {"evaluate__steps": 100_000}
    request = Request(H2, *[None] * 8)
    own = surface.Surface.open(request, tiny_config(tmp_path, **changes), claims.OPTIMIZE, "")
    with own.claimed():
        first = own.measure("0", np.array(own.whole.molecule.coords), None, surface.Effort())
        second = own.measure("1", 0.9 * first.sample.coords, first, effort)
    assert second.result.steps == 2 and 16 <= second.sample.steps < own.steps_for(first, 1e-9)


def test_a_finished_run_computes_nothing_and_keeps_others_out(finished, tmp_path):
    workdir = shutil.copytree(finished[0], tmp_path / "copy")
    with mock.patch.object(surface, "run", side_effect=AssertionError):
        assert run(workdir).frequencies == pytest.approx(finished[1].frequencies)
        with pytest.raises(InputError, match="seed was 0 and is now 1"):
            run(workdir, seed=1)
        with pytest.raises(InputError, match="another molecule"):
            optimize("H2", config=tiny_config(workdir, **SMALL))
    with pytest.raises(InputError, match="nnvmc optimize"):
        nnvmc.energy(H2, workdir=workdir)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["He"], "One atom"),
        (["H2", "--config.ansatz.name=paulinet"], "baseline"),
        (["H2", "--config.evaluate.steps=0"], "evaluate.steps"),
        (["H2", "--minutes=-1"], "optimize.minutes"),
    ],
)
def test_what_cannot_be_optimised_is_refused(arguments, cause, tmp_path, capsys):
    assert main(["optimize", *arguments, f"--workdir={tmp_path}/run"]) == 2
    assert cause in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_it_says_when_size_brings_pseudopotentials(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("nnvmc.run.recipe.FEWEST_ELECTRONS_FOR_PSEUDOPOTENTIALS", 6)
    request = Request(**dict.fromkeys(Request._fields) | {"molecule": "H2O", "workdir": tmp_path})
    assert opened(request, None, False, None).whole.molecule.ecp == "ccecp"
    log = capsys.readouterr().err
    assert "from boron on" in log and "Goal" not in log


def test_a_dry_run_writes_nothing(tmp_path, capsys):
    assert main(["optimize", H2, "--dry_run", *tiny_arguments(tmp_path / "run", **SMALL)]) == 0
    assert json.loads(capsys.readouterr().out)["formula"] == "H2" and not list(tmp_path.iterdir())


def test_ases_optimiser_runs_on_the_calculator_which_computes_no_geometry_twice(tmp_path):
    def hydrogen():
        atoms = Atoms("H2", [[0, 0, 0], [0, 0, 0.9]])
        atoms.calc = NNVMC(tmp_path, config=tiny_config(tmp_path, **SMALL))
        return atoms

    atoms = hydrogen()
    FIRE(atoms, logfile=None).run(1e-6, steps=1)
    own, results = (
        json.loads((tmp_path / "geometries/1/result.json").read_text()),
        atoms.calc.results,
    )
    assert atoms.get_potential_energy() == pytest.approx(own["energy"] * Hartree)
    assert results["energy_error"] == pytest.approx(own["error"] * Hartree)
    np.testing.assert_allclose(atoms.get_dipole_moment(), np.multiply(own["dipole"], Bohr))
    np.testing.assert_allclose(
        atoms.get_forces()[:, 2] * Bohr / Hartree, np.array(own["forces"])[:, 2], 1e-4
    )
    assert results["forces_error"][0, 2] > 0 == pytest.approx(atoms.get_forces()[0, 0], abs=1e-9)
    with mock.patch.object(surface, "run", side_effect=AssertionError):
        again = hydrogen()
        again.positions = atoms.positions + 5
        np.testing.assert_array_equal(again.get_forces(), atoms.get_forces())
        again.numbers = [3, 1]
        with pytest.raises(InputError, match="a workdir of its own"):
            again.get_forces()


@pytest.mark.slow
def test_ases_vibrations_run_on_the_calculator(tmp_path):
    atoms = Atoms("H2", [[0, 0, 0], [0, 0, 0.7414]], calculator=NNVMC(tmp_path / "run", 0.1))
    modes = Vibrations(atoms, name=tmp_path / "cache", delta=0.05)
    modes.run()
    assert modes.get_frequencies()[-1].real == pytest.approx(4401, abs=300)


@pytest.mark.slow
def test_hydrogen_ends_at_its_measured_length_and_frequency(tmp_path):
    result = optimize(H2, frequencies=True, workdir=tmp_path)
    assert result.converged
    assert result.bonds[0]["value"] == pytest.approx(1.4011, abs=0.005)
    assert result.frequencies == pytest.approx([4401], abs=60)
