"""Reading labels, fitting them, and the potential that comes out."""

import io
import json
import shutil
from unittest import mock

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.optimize import BFGS
from ase.units import Bohr, Hartree
from ase.vibrations import Vibrations
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support import SMALL_FIT, configured, morse_frames

from nnvmc import InputError
from nnvmc.ase import Potential
from nnvmc.benchmark.potential import time_techniques
from nnvmc.cli import main
from nnvmc.potential import fit
from nnvmc.potential.fitting import Fitting, held_out
from nnvmc.potential.labels import read_labels
from nnvmc.potential.lists import longest_list, neighbour_lists

pytestmark = pytest.mark.xdist_group("potential")


def as_text(frames):
    ase.io.write(text := io.StringIO(), frames, format="extxyz")
    return text.getvalue()


CLEAN = as_text(morse_frames(4, noise=0.1))


def labels_of(content, folder):
    (folder / "labels.xyz").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_labels(str(folder / "labels.xyz"))


def test_labels_come_in_atomic_units(tmp_path):
    frames, first = labels_of(CLEAN, tmp_path).frames, morse_frames(1, noise=0.1)[0]
    assert frames.species[:2].tolist() == [[0, 0, -1], [0, 0, 0]]
    assert frames.energies[0] == pytest.approx(first.info["energy"] / Hartree)
    np.testing.assert_allclose(frames.forces[0, :2], first.arrays["forces"] * Bohr / Hartree, 1e-5)
    np.testing.assert_allclose(frames.force_variances[1] ** 0.5, 0.1 * Bohr / Hartree, 1e-5)
    assert np.linalg.norm(np.diff(frames.coords[0, :2], axis=0)) == pytest.approx(
        first.get_distance(0, 1) / Bohr
    )


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "\n" + CLEAN.replace("\n3\n", "\n\n3\n") + "\n\n",
        CLEAN.rstrip(),
        CLEAN.replace("       ", "\t"),
        CLEAN.replace("forces", "REF_forces").replace("energy", "REF_energy"),
        CLEAN.replace("forces", "force").replace("energy", "Energy"),
    ],
    ids=["Windows", "UTF-16", "blank lines", "no last line feed", "tabs", "MACE", "other names"],
)
def test_labels_as_people_save_them(content, tmp_path):
    np.testing.assert_equal(labels_of(content, tmp_path), labels_of(CLEAN, tmp_path))


def changed(change):
    frames = morse_frames(4, noise=0.1)
    change(frames[2])
    return as_text(frames)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (changed(lambda x: x.arrays.pop("forces")), "frame 3: It has no forces"),
        (changed(lambda x: x.info.pop("energy")), "frame 3: It has no energy"),
        (changed(lambda x: x.info.update(energy=np.nan)), "frame 3: Its energy must be a finite"),
        (changed(lambda x: x.arrays["forces"].fill(np.inf)), "frame 3: Its forces must be"),
        (changed(lambda x: x.positions.fill(0)), "same point"),
        (changed(lambda x: x.set_pbc(True) or x.set_cell([9, 9, 9])), "periodic"),
        (CLEAN.replace(" energy=", " a_energy=1 b_energy="), "a_energy and b_energy"),
        (
            CLEAN.replace(" energy=", " charge=1 energy=", 1).replace(
                "3 energy", "3 charge=0 energy"
            ),
            "another charge",
        ),
        (CLEAN[:-90], "frame 4: It is cut short"),
        (as_text(morse_frames(3)), "at least 4"),
        ("x,y\n1,2\n", "line 1"),
    ],
    ids=lambda x: "" if "\n" in x else x,
)
def test_bad_labels_get_one_clear_error(content, cause, tmp_path, capsys):
    (tmp_path / "labels.xyz").write_text(content)
    assert main(["fit", f"--data={tmp_path}/labels.xyz", f"--workdir={tmp_path}/fit"]) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "fit").exists()


@given(st.integers(0, len(CLEAN)), st.integers(0, 30), st.text('0123456789 \n.-="eH:', max_size=4))
def test_damaged_labels_are_read_or_refused(tmp_path_factory, start, length, new):
    try:
        text = CLEAN[:start] + new + CLEAN[start + length :]
        labels = labels_of(text, tmp_path_factory.getbasetemp())
    except InputError as error:
        assert "labels.xyz" in str(error)
    else:
        assert len(labels.frames.energies) == 4 and all(np.isfinite(x).all() for x in labels.frames)


def test_whole_trajectories_are_held_out_but_no_elements_last_frames(tmp_path):
    frames = morse_frames(24)
    frames[5].symbols[0] = "Li"
    for i, atoms in enumerate(frames):
        atoms.info["replica"] = i % 6
    labels = labels_of(as_text(frames), tmp_path)
    for seed in range(8):
        held = held_out(labels, 0.3, seed).reshape(4, 6)
        assert (held == held[0]).all() and held[0].sum() == 2 and not held[0, 5]


def test_a_fit_finds_the_surface_beneath_the_noise(fitted):
    workdir, result = fitted
    assert result.force_noise == pytest.approx(0.03 * Bohr / Hartree)
    assert 0.8 < result.force_rmse / result.force_noise < 1.4
    assert json.loads((workdir / "result.json").read_text())["energy_rmse"] < 2 * 0.03 / Hartree
    potential, frames = Potential(workdir), ase.io.read(workdir / "labels.xyz", ":")
    unseen = [frames[i] for i in result.held_out]
    gaps = np.vstack([potential.get_forces(x) - x.get_forces() for x in unseen])
    assert np.sqrt(np.mean(gaps**2)) * Bohr / Hartree == pytest.approx(result.force_rmse, rel=1e-3)
    assert (workdir / "parity.png").read_bytes().startswith(b"\x89PNG")


def test_ase_relaxes_it_and_finds_the_morse_frequency(fitted, tmp_path):
    atoms = Atoms("H2", [[0, 0, 0], [0.1, 0.2, 0.8]], calculator=Potential(fitted[0]))
    assert BFGS(atoms, logfile=None).run(1e-5, steps=30)
    assert atoms.get_distance(0, 1) == pytest.approx(0.75, abs=1e-3)
    (vibrations := Vibrations(atoms, name=tmp_path)).run()
    stiffness = 2 * 4.7 * (1.45 / 0.75) ** 2
    assert vibrations.get_frequencies()[-1] == pytest.approx(
        521.47 * (stiffness / 0.504) ** 0.5, 0.02
    )


def test_forces_are_the_gradient_of_an_energy_that_ignores_turns_and_order(fitted):
    potential, rng = Potential(fitted[0]), np.random.default_rng(0)
    atoms = Atoms("H4", [[0, 0, 0], [0.7, 0, 0], [0.3, 0.7, 0], [0, 0, 4 * Bohr]])  # at the cutoff

    def energy(positions):
        return potential.get_potential_energy(Atoms("H4", positions))

    r, forces, nudges = atoms.positions, potential.get_forces(atoms), np.eye(12).reshape(12, 4, 3)
    slopes = [(energy(r - 1e-4 * x) - energy(r + 1e-4 * x)) / 2e-4 for x in nudges]
    np.testing.assert_allclose(forces.ravel(), slopes, atol=1e-5)
    np.testing.assert_allclose([forces.sum(0), np.cross(r, forces).sum(0)], 0, atol=1e-10)
    assert energy(Rotation.random(rng=rng).apply(r)[::-1] + 100) == pytest.approx(
        energy(r), abs=1e-9
    )


def test_the_calculator_refuses_an_unknown_element_and_warns_of_an_unseen_geometry(fitted, capsys):
    potential = Potential(fitted[0] / "potential.npz")
    with pytest.raises(InputError, match="fitted to H, and knows nothing of Li"):
        potential.get_forces(Atoms("LiH", [[0, 0, 0], [0, 0, 1.6]]))
    potential.get_forces(Atoms("H2", [[0, 0, 0], [0, 0, 0.3]]))
    assert (
        potential.results["outside"] and "0.57 bohr from its nearest H" in capsys.readouterr().err
    )
    with pytest.raises(InputError, match="holds no potential"):
        Potential(fitted[0] / "fit.npz")


def test_an_interrupted_fit_ends_as_an_undisturbed_one_and_takes_no_other_labels(fitted, tmp_path):
    data, steps = shutil.copy(fitted[0] / "labels.xyz", tmp_path), Fitting.steps

    def failing(self, state, done, n_steps):
        return steps(self, state, done, n_steps) if done < 700 else 1 / 0

    with mock.patch.object(Fitting, "steps", failing), pytest.raises(ZeroDivisionError):
        fit(data, tmp_path, configured(**SMALL_FIT))
    assert fit(data, tmp_path) == fitted[1]
    with pytest.raises(InputError, match=r"fit\.width was 16 and is now 8"):
        fit(data, tmp_path, configured(fit__width=8))
    ase.io.write(data, morse_frames(8))
    with pytest.raises(InputError, match="other labels"):
        fit(data, tmp_path)


@given(st.integers(0, 99))
def test_lists_hold_every_pair_within_reach_and_no_padding(seed):
    rng = np.random.default_rng(seed)
    coords, species = rng.normal(size=(7, 3)), rng.integers(-1, 3, 7)
    near = np.linalg.norm(coords[:, None] - coords, axis=-1) < 2
    near &= np.outer(species >= 0, species >= 0) & ~np.eye(7, dtype=bool)
    lists = np.asarray(neighbour_lists(species, coords, 2.0, 6))
    assert [row[row >= 0].tolist() for row in lists] == [np.flatnonzero(x).tolist() for x in near]
    assert longest_list(species, coords, 2.0) == near.sum(1).max()


@pytest.mark.slow
def test_the_benchmarks_ways_agree():
    assert len([row for row in time_techniques(40, 2, 1) if row["ms"] > 0]) >= 5
