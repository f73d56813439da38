"""Diffusion Monte Carlo, on wave functions whose fixed-node energies are known."""

import dataclasses
import json
import math
import shutil
import signal
from types import SimpleNamespace

import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest
import scipy.linalg
from support import (
    NNVMC,
    autoregressive,
    configured,
    contents,
    forked,
    on_cpu,
    optimised_steps,
    sabotaged,
    slow,
    system_of,
    tiny_config,
)
from user_models import Hollow

import nnvmc
from nnvmc.cli import main
from nnvmc.config.schema import DmcSettings
from nnvmc.diffusion import estimate, step, t_moves
from nnvmc.diffusion.stage import Diffusing, Turns
from nnvmc.diffusion.step import Figures, comb
from nnvmc.laplacian.replay import Jvp
from nnvmc.systems.core_holes import fit_hole
from nnvmc.train import train
from nnvmc.vmc.step import Vmc


def stored(workdir, model, molecule="H", **keys):
    """A run that is only evaluated."""
    keys = {"pretrain__steps": 0, "train__steps": 0, "evaluate__steps": 100} | keys
    keys |= {"ansatz__name": f"user_models:{model}", "system__molecule": molecule}
    keys = {"laplacian__name": "forward" if model == "Hydrogenic" else "jvp"} | keys
    return train(configured(workdir=workdir, sampler__walkers=256, **keys))


def diffused(workdir, *arguments, **keys):
    with optimised_steps():
        return nnvmc.dmc(workdir, *arguments, config=configured(checkpoint__every=10**6, **keys))


@pytest.fixture(scope="module")
def hydrogen(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("hydrogen")
    stored(workdir, "Hydrogenic", ansatz__zeta=0.8)
    return workdir


@pytest.fixture
def copy(hydrogen, tmp_path):
    return shutil.copytree(hydrogen, tmp_path / "copy")


def test_hydrogen_becomes_exact_and_the_run_stays_as_it_was(copy):
    before = contents(copy)
    result = diffused(copy, dmc__error=1e-3)
    assert result.converged and result.error <= 1e-3 and len(result.runs) == 3
    assert result.energy == pytest.approx(-0.5, abs=3 * result.error)
    assert result.gain == pytest.approx(0.02, abs=3 * result.gain_error)
    after = contents(copy)
    assert {path.name for path in after.keys() - before} == {"dmc.json", "dmc.npz", "dmc.png"}
    assert all(after[path] == content for path, content in before.items())
    assert diffused(copy) == result, "the same call finds its work done"


def test_without_weights_it_gives_the_vmc_energy_at_any_time_step(copy, monkeypatch):
    monkeypatch.setattr(step, "_CUT", 0.0)
    result = diffused(copy, [0.5], 1000)
    assert result.energy == pytest.approx(-0.48, abs=3 * result.error) and result.error < 1e-3


@pytest.mark.slow
def test_a_missing_cusp_whose_pole_is_cut_off_is_not_called_converged(tmp_path):
    stored(tmp_path, "Hollow", ansatz__zeta=1.2, ansatz__depth=0.4, ansatz__b=4.0)
    result = diffused(tmp_path, [0.02, 0.04, 0.08], 12_000, dmc__error=1)
    assert not result.converged and "in the local energy's poles" in result.warnings[-1]


def test_undoing_the_normalisations_removes_a_small_populations_bias(copy):
    (run,) = diffused(copy, [0.05], 40_000, 2).runs
    assert run["uncorrected_energy"] > run["energy"] + 0.003
    assert run["energy"] == pytest.approx(-0.5, abs=3 * run["error"] + 0.002)


@pytest.mark.parametrize(("zeta", "tolerance"), [(0.5, 1e-5), (0.4, 1.5e-3)])
def test_an_exact_node_gives_the_exact_energy_and_is_never_crossed(zeta, tolerance, tmp_path):
    stored(tmp_path, "Nodal", ansatz__zeta=zeta, evaluate__steps=0)
    signs = []
    for steps in 16, 2000:
        result = diffused(tmp_path, [0.1, 0.2], steps, dmc__equilibration=60)
        with np.load(tmp_path / "dmc.npz") as record:
            signs.append(np.sign(record["states/0/walkers/r/r"][:, 0, 2]))
            weights = record["states/0/walkers/r/weights"]
    assert result.energy == pytest.approx(-0.125, abs=tolerance)
    if zeta == 0.5:  # then nobody is combed either, so each walker is still in its place
        assert np.ptp(weights) < 1e-3 and np.array_equal(*signs)


def radial_energy(system):
    """Of one electron in the s channel, by finite differences."""
    d = np.linspace(0, 30, 6001)[1:]
    c, n, a = system.cores.terms[0, :2].reshape(-1, 3).T[..., None]
    potential = np.sum(c * d**n * np.exp(-a * d**2), 0) - system.charges[0] / d
    couplings = np.full(len(d) - 1, -0.5 / d[0] ** 2)
    return scipy.linalg.eigh_tridiagonal(potential + d[0] ** -2, couplings, True, "i", (0, 0))[0]


def test_a_pseudo_atom_has_the_energy_of_its_radial_equation(tmp_path):
    system = system_of("Li", ecp="ccecp")
    depth, b = fit_hole(1, system.cores.terms[0, :2])
    shape = {"ansatz__zeta": 0.6, "ansatz__depth": depth + 0.7, "ansatz__b": 0.8 * b}
    vmc = stored(tmp_path, "Hollow", "Li", system__ecp="ccecp", **shape)
    result, exact = diffused(tmp_path, [0.04, 0.12], 3000), radial_energy(system)
    assert vmc.energy > exact + 5 * result.error
    assert result.energy == pytest.approx(exact, abs=3 * result.error + 3e-4)


@pytest.mark.parametrize("sign", [0, -1])
def test_t_moves_happen_as_often_as_an_attractive_channel_says(sign):
    system = system_of("Li", ecp="ccecp")
    terms = system.cores.terms * np.array([1, sign, sign, sign])[:, None, None] ** [1, 0, 0]
    system = dataclasses.replace(system, cores=system.cores._replace(terms=terms))
    r, vmc = np.tile(np.float32([0, 0.6, 0.8]), (4000, 1, 1)), Vmc(Hollow(), None, Jvp(), None)
    arguments = {"zeta": np.float32(1)}, system, 0.05, jax.random.key(0), r
    moved = jax.jit(t_moves.jumped, static_argnums=0)(vmc, *arguments)
    c, _, a = terms[0, 1].T
    chance = -np.expm1(0.05 * np.sum(c * np.exp(-a)))
    assert np.mean(np.any(moved != r, (1, 2))) == pytest.approx(chance, abs=0.02 * abs(sign))
    np.testing.assert_allclose(np.linalg.norm(moved, axis=-1), 1, rtol=1e-5)


@pytest.mark.slow
def test_two_atoms_far_apart_have_twice_the_energy(tmp_path):
    results = []
    for name, atoms in {"one": "He", "two": "He 0 0 0; He 0 0 26"}.items():
        nnvmc.energy(atoms, workdir=tmp_path / name, config=configured(train__steps=100))
        results.append(diffused(tmp_path / name, dmc__error=6e-4))
    one, two = results
    assert two.energy == pytest.approx(2 * one.energy, abs=3 * np.hypot(2 * one.error, two.error))


@hypothesis.settings(max_examples=30)
@hypothesis.given(st.lists(st.floats(0, 10), min_size=8, max_size=8), st.floats(0.001, 0.999))
def test_the_comb_makes_as_many_copies_as_the_weights_say(weights, offset):
    weights = np.float32(weights) + np.eye(8, dtype="f4")[3]
    copies = np.bincount(jax.jit(comb)(weights, offset), minlength=8)
    assert copies.sum() == 8 and np.all(np.abs(copies - weights / weights.mean()) < 1 + 1e-4)


@hypothesis.settings(max_examples=20)
@hypothesis.given(st.sets(st.floats(0.05, 1), min_size=1, max_size=4), st.integers(1, 200))
def test_the_turns_give_each_time_step_its_share(taus, n_steps):
    turns, counts = Turns(sorted(taus), 1.0), [0] * len(taus)
    for _ in range(turns.total(n_steps)):
        counts[turns.next(counts)] += 1
    measured = np.subtract(counts, turns.settling)
    assert measured[0] == max(n_steps, 16) and measured.min() >= 16


def stage_after(n_steps, deadline=math.inf):
    """Of one population that needs 100 steps to equilibrate, and whose energy is precise."""
    row = Figures(**dict.fromkeys(Figures._fields, 0.0) | {"acceptance": 1, "effective": 1})
    series = np.tile(row, (n_steps, 1))
    series[:, 0] = np.random.default_rng(0).normal(-0.5, 1e-3, n_steps)
    return Diffusing(None, Turns([0.01], 1.0), [series], DmcSettings(), deadline, 1000, None)


def test_a_long_series_is_fitted_more_rarely_and_still_ends_within_three_percent():
    for start in 10_000, 65_000, 129_000, 257_000:
        ends = (n for n in range(start, 2 * start, 1000) if stage_after(n).is_done())
        end = next(ends)
        assert start <= end <= 1.03 * start and (end > start) == (start > 64_000)


def test_the_progress_counts_to_the_end_of_the_minutes_but_past_the_equilibration(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr("nnvmc.diffusion.stage.time", clock)
    stages = [stage_after(0, deadline) for deadline in (2.0, 50.0, math.inf)]
    clock.monotonic = lambda: 1.0
    for stage in stages:
        stage.done = 10
    assert [x.expected_steps() for x in stages] == [100 + 16, 500, 100 + 8000]


def run_of(tau, energies, **columns):
    fields = dict.fromkeys(Figures._fields, 0) | {"acceptance": 1, "effective": 1} | columns
    series = np.transpose(np.broadcast_arrays(*(fields | {"energy": energies}).values()))
    return estimate.Run.of(tau, series, 0)


def test_the_extrapolations_error_bars_cover_as_often_as_they_claim():
    rng, misses = np.random.default_rng(0), []
    for _ in range(200):
        runs = [
            run_of(tau, -1 + 0.3 * tau + 0.01 * autoregressive(rng, np.exp(-tau), n))
            for tau, n in [(0.05, 8000), (0.2, 1000)]
        ]
        fit = estimate.Fit.of(runs)
        assert fit.energy == pytest.approx((4 * runs[0].energy - runs[1].energy) / 3)
        misses.append((fit.energy + 1) / fit.error)
    assert np.std(misses) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("change", "doubt"),
    [
        ({}, None),
        ({"reference": 0.01}, "do not lie on a line"),
        ({"excess": -0.002}, "miss 2.0 mHa"),
        ({"acceptance": 0.8}, "80% of the moves"),
        ({"oldest": 80}, "stuck for 80 steps"),
        ({"effective": 0.2}, "collapses"),
        ({"growth": np.repeat([0.0, 0.2, 0.0], [1000, 30, 970])}, "collapses"),
    ],
)
def test_what_is_not_called_converged(change, doubt):
    noise = 0.01 * np.random.default_rng(0).normal(size=(3, 2000)) - 1
    runs = [run_of(0.05, noise[0], **change), run_of(0.1, noise[1])]
    runs += [run_of(0.2, noise[2], acceptance=change.get("acceptance", 1))]
    found = list(estimate.doubts(runs, estimate.Fit.of(runs)))
    assert [doubt in x for x in found] == [True] if doubt else not found


SHORT = ["--time_steps=0.05,0.1", "--steps=60", "--allow_import", "--config.dmc.equilibration=2"]


@on_cpu
def test_killed_and_resumed_it_gives_the_same_file(copy, tmp_path):
    whole = shutil.copytree(copy, tmp_path / "whole")
    assert forked(*NNVMC, "dmc", f"--workdir={whole}", *SHORT).returncode == 0
    command = "dmc", f"--workdir={copy}", *SHORT, "--config.checkpoint.every=25"
    assert forked(*sabotaged("dmc:90", "SIGKILL"), *command).returncode == -signal.SIGKILL
    done = forked(*NNVMC, *command[:2], "--allow_import")
    assert "Resuming at step 75" in done.stderr
    assert (copy / "dmc.json").read_bytes() == (whole / "dmc.json").read_bytes()


def test_two_devices_give_the_result_of_one(tmp_path):
    stored(tmp_path / "1", "Hydrogenic", ansatz__zeta=0.5, precision="float64", evaluate__steps=0)
    shutil.copytree(tmp_path / "1", tmp_path / "2")
    for n in "12":
        devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": n}
        done = forked(*NNVMC, "dmc", f"--workdir={tmp_path / n}", *SHORT, **devices)
        assert done.returncode == 0, done.stderr
    one, two = (json.loads((tmp_path / n / "dmc.json").read_text()) for n in "12")
    assert one["runs"][0]["effective_walkers"] < 0.9, "there must have been a comb"
    assert two["energy"] == pytest.approx(one["energy"], abs=1e-9)


def test_a_rough_psi_gets_shorter_time_steps_which_a_series_then_keeps(copy, capsys):
    def planned(variance):
        result = json.loads((copy / "result.json").read_text())
        (copy / "result.json").write_text(json.dumps(result | {"variance": variance}))
        assert main(["dmc", f"--workdir={copy}", "--dry_run"]) == 0
        return json.loads(capsys.readouterr().out)["time_steps"]

    assert (planned(1e-4), planned(2.25)) == ([0.02, 0.04, 0.08], [0.002, 0.004, 0.008])
    nnvmc.dmc(copy, steps=16, config=configured(dmc__equilibration=0.01))
    assert planned(1e-4) == [0.002, 0.004, 0.008]


@pytest.mark.slow
def test_the_default_time_steps_suit_an_atom_with_a_core(tmp_path):
    nnvmc.energy("Be", workdir=tmp_path)
    result = nnvmc.dmc(tmp_path)
    assert result.converged and abs(result.energy + 14.66736) < 3 * result.error


def test_other_settings_set_the_last_result_aside_and_further_training_retires_it(copy):
    nnvmc.dmc(copy, [0.5, 1], 16)
    first = (copy / "dmc.json").read_bytes()
    nnvmc.dmc(copy, [0.4, 1], 16)
    assert (copy / "set_aside/dmc.json").read_bytes() == first
    train(configured(workdir=copy, train__steps=2))
    assert (copy / "dmc.previous.json").exists() and not (copy / "dmc.json").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--time_steps=0.1,0.1"], "different time steps"),
        (["--time_steps=0"], "between 0.00001 and 1"),
        (["--time_steps=nan"], "time step"),
        (["--time_steps=a"], "--time_steps"),
        (["--steps=0"], "dmc.steps"),
        (["--walkers=1"], "two walkers"),
        (["--state=1"], "no state 1"),
        (["--config.ansatz.name=lapnet"], "from the stored run"),
        (["--workdir=nowhere"], "not a directory"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(arguments, cause, hydrogen, capsys):
    before = contents(hydrogen)
    assert main(["dmc", f"--workdir={hydrogen}", *arguments]) == 2
    assert cause in capsys.readouterr().err and contents(hydrogen) == before


def test_somebody_elses_file_is_not_overwritten(copy):
    (copy / "dmc.json").write_text("mine")
    with pytest.raises(nnvmc.InputError, match="would be overwritten"):
        nnvmc.dmc(copy)


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        *(slow({"ansatz__name": x}, {}) for x in ("pairnet", "psiformer", "lapnet", "paulinet")),
        slow(
            {
                "ansatz__name": "fire",
                "system__molecule": "B 0 0 0; H 0 0 1.23",
                "system__ecp": "ccecp",
            },
            {},
        ),
        slow({"ansatz__name": "orbformer", "system__molecule": "H2,Li"}, {"system": 1}),
        slow({"laplacian__name": "hutchinson", "system__states": 2}, {"state": 1}),
    ],
)
def test_every_kind_of_run_diffuses(changes, options, tmp_path):
    train(tiny_config(tmp_path, **changes))
    result = nnvmc.dmc(
        tmp_path, [0.01, 0.02], 16, config=configured(dmc__equilibration=0.1), **options
    )
    assert np.isfinite([result.energy, result.vmc_energy]).all() and not result.converged
    assert len(list(tmp_path.rglob("dmc.json"))) == 1
