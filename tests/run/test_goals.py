"""`energy`: its choices, stops and verdict. On exp(-zeta r), E = zeta^2 / 2 - zeta."""

import json
from types import SimpleNamespace
from unittest import mock

import ase.build
import numpy as np
import pytest
from pyscf import gto
from support import build, configured, contents, newest, tiny_config

import nnvmc
from nnvmc.cli import main
from nnvmc.config.schema import resolve
from nnvmc.estimates.course import Course
from nnvmc.history import load_history
from nnvmc.run.clock import Clock
from nnvmc.run.recipe import choices_by_size
from nnvmc.run.stopping import Stopping
from nnvmc.run.verdict import _advice
from nnvmc.train import train
from nnvmc.train.automatic import Request


def chosen(molecule, config=None, **options):
    request = Request(**dict.fromkeys(Request._fields) | options | {"molecule": molecule})
    return resolve(request.config(config))


def hydrogen(workdir, rate=0.01, **options):
    keys = {"ansatz__name": "user_models:Hydrogenic", "ansatz__zeta": 0.6, "pretrain__steps": 0}
    keys |= {"optimizer__learning_rate": rate, "train__fewest_steps": 0, "sampler__moves": 3}
    keys |= {"sampler__walkers": 128}
    return nnvmc.energy("H", workdir=workdir, config=configured(**keys), **options)


def true_error(workdir):
    return (float(nnvmc.load(workdir).params["zeta"]) - 1) ** 2 / 2


@pytest.mark.parametrize(
    ("molecule", "ecp", "elements"),
    [
        ("H2O", None, ()),
        ("C 0 0 0; Cl 0 0 1.64", None, ("Cl",)),
        ("H 0 0 0; Cl 0 0 1.27", "none", ()),
        ("O", "bfd", ("O",)),
    ],
)
def test_only_elements_beyond_neon_get_a_pseudopotential_unasked(molecule, ecp, elements):
    assert tuple(chosen(molecule, ecp=ecp).system.read().ecp_elements) == elements


def test_what_the_user_states_is_not_chosen_over():
    free = chosen("LiH", tolerance=9e-4)
    assert (free.config["optimizer"]["name"], free.run.workdir) == ("spring", "runs/lih")
    assert free.evaluate.error == pytest.approx(3e-4)
    own = chosen("LiH", configured(optimizer__damping=0.01, ansatz__width=128, sampler__walkers=8))
    assert (own.config["optimizer"]["name"], own.optimizer.damping) == ("kfac", 0.01)
    assert (own.ansatz.width, own.sampler.walkers) == (128, 8)


@pytest.mark.parametrize(("rs", "factor"), [(0.5, 1), (1.0, 1), (4.0, 8)])
def test_a_dilute_gas_learns_at_a_rate_that_follows_its_plasmons_period(rs, factor):
    settings = chosen("gas", configured(system__electrons=14, system__rs=rs))
    assert settings.optimizer.learning_rate == pytest.approx(0.005 * factor)


def test_a_molecules_ground_state_keeps_its_clipping_window_wide():
    assert [chosen("H2", states=x).train.least_clip for x in (1, 2)] == [0.5, 0]


@pytest.mark.parametrize(
    ("name", "ansatz", "elements"),
    [
        ("trans-butane", "pairnet", None),  # 34 electrons, but 26 of the valence
        ("C6H6", "pairnet", "C"),
        ("biphenyl", "fire", "C"),
    ],
)
def test_pseudopotentials_and_then_fire_come_with_size(name, ansatz, elements, capsys):
    settings, log = chosen(ase.build.molecule(name)), capsys.readouterr().err
    assert (settings.config["ansatz"]["name"], settings.system.ecp_elements) == (ansatz, elements)
    assert settings.config["optimizer"]["name"] == "spring"
    assert ("is FiRE" in log) == (ansatz == "fire")
    assert ("from boron on" in log) == bool(elements)


def test_the_evaluation_keeps_more_time_while_any_atom_has_its_core():
    settings, whole = chosen("H2", minutes=2), build(ase.build.molecule("CH3Cl"))
    valence = whole.with_ecp("ccecp", ["C", "Cl"])
    runs = [whole], [whole.with_ecp("ccecp", ["Cl"])], [valence, whole], [valence]
    full, some, joint, none = (Clock(settings, x, 0.0).evaluation_seconds(1, 1) for x in runs)
    assert full == some == joint == 2 * none


def test_the_user_overrules_the_choices_by_size_and_a_reaction_shares_them():
    assert chosen(ase.build.molecule("C6H6"), ecp="none").system.ecp is None
    own = chosen(ase.build.molecule("biphenyl"), configured(ansatz__layers=3))
    assert (own.config["ansatz"]["name"], own.system.ecp) == ("pairnet", None)

    species = [build(ase.build.molecule(x)) for x in ("H2O", "biphenyl")]
    keys = choices_by_size(resolve(configured()), species)
    assert (keys["ansatz.name"], keys["system.ecp_elements"]) == ("fire", "C,O")


def test_other_input_gets_another_directory():
    requests = [("H 0 0 0; H 0 0 0.74", {}), ("H 0 0 0; H 0 0 0.75", {}), ("Li", {})]
    requests += [("Li", {"charge": 1}), ("Li", {"spin": 3}), ("Li", {"ecp": "ccecp"})]
    assert len({chosen(molecule, **x).run.workdir for molecule, x in requests}) == len(requests)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["H2", "--tolerance=0"], "tolerance"),
        (["H2", "--minutes=-1"], "minutes"),
        (["H2", "--minutes=nan"], "minutes"),
        (["H2", "--ecp=nothing"], "nothing"),
        (["H2", "--spin=1"], "spin"),
        (["missing.xyz"], "missing.xyz"),
        ([" "], "empty"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(arguments, cause, tmp_path, capsys):
    assert main(["energy", *arguments, f"--workdir={tmp_path / 'run'}"]) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_it_stops_at_its_tolerance_and_a_tighter_one_goes_on(tmp_path):
    loose = hydrogen(tmp_path, tolerance=0.01)
    assert loose.converged
    assert true_error(tmp_path) < 0.01
    assert loose.error <= 0.01 / 3
    before, finished = load_history(tmp_path), contents(tmp_path)
    assert hydrogen(tmp_path, tolerance=0.01) == loose
    assert contents(tmp_path) == finished

    tight = hydrogen(tmp_path, tolerance=3e-4)
    assert tight.converged
    assert true_error(tmp_path) < 3e-4
    assert tight.steps > loose.steps
    np.testing.assert_array_equal(load_history(tmp_path)[: loose.steps], before)


def test_it_stops_when_its_time_is_up_and_more_minutes_go_on(tmp_path):
    first = hydrogen(tmp_path, 1e-7, minutes=0.01)
    assert not first.converged
    assert "Raise the minutes" in first.advice
    assert "NOT CONVERGED" in str(first).splitlines()[0]
    assert hydrogen(tmp_path, 1e-7, minutes=0.01).steps == first.steps
    assert hydrogen(tmp_path, 1e-7, minutes=0.02).steps > first.steps


@pytest.mark.parametrize(("start", "count"), [(70.0, 0), (100.0, 1)])
def test_it_says_once_when_a_slow_start_makes_it_late(start, count, caplog):
    clock = Clock(chosen("H2", minutes=2), [build(ase.build.molecule("H2"))], 0.0)
    with mock.patch("time.monotonic", return_value=start), caplog.at_level("INFO", "nnvmc"):
        stopping = Stopping(clock, 0)
        stopping.advance(1, 0.01)
        stopping.advance(2, 0.01)
    assert caplog.text.count("will end late") == count


@pytest.mark.parametrize(("remaining", "is_out_of_reach"), [(0.005, False), (0.1, True)])
def test_the_forecast_gives_up_only_on_what_is_far_off(remaining, is_out_of_reach, caplog):
    """The error falls as 1/t, and the time is enough for about 2,000 steps."""
    steps = np.arange(1, 501)
    excess = remaining * 500 / steps
    with mock.patch("time.monotonic", return_value=0.0) as now, caplog.at_level("INFO", "nnvmc"):
        stopping = Stopping(
            Clock(chosen("H2", minutes=2), [build(ase.build.molecule("H2"))], 0.0), 0
        )
        now.return_value = 25.0
        stopping.advance(500, 0.01)
        stopping.look(500, [Course(steps, excess, excess / 0.4, 1)])
    assert "Forecast at step 500" in caplog.text
    assert ("out of reach" in caplog.text) == is_out_of_reach


def test_an_unstable_training_goes_back_and_halves_its_pace(tmp_path):
    """Step 180 adds 2, 1, 0.5 and then 0.25 to zeta, of which only the last does no harm."""
    keys = {"ansatz__name": "user_models:Hydrogenic", "ansatz__zeta": 0.85, "system__molecule": "H"}
    keys |= {"optimizer__name": "user_models:Reckless", "optimizer__at": 180}
    keys |= {"optimizer__change": 2, "train__steps": 400, "sampler__walkers": 256}
    result = train(tiny_config(tmp_path, **keys, checkpoint__every=50))
    assert result.rollbacks == 3
    assert newest(tmp_path).archive.arrays["iterate/zeta"] == pytest.approx(1.1)
    assert load_history(tmp_path)["step"].tolist() == list(range(1, 401))


@pytest.mark.parametrize(("share", "is_converged"), [(0.6, True), (0.8, False), (1.2, False)])
def test_an_estimate_that_is_barely_within_the_tolerance_is_not_enough(share, is_converged):
    """Boron was 3.4 mHa off where 1.3 were estimated."""
    steps, problem = np.arange(1, 2001), SimpleNamespace(settings=chosen("B"), joined=0)
    result = SimpleNamespace(steps=2000, warnings=[], error=1e-4)
    advice = _advice(result, Course(steps, 1 / steps, 1 / steps, 5), share * 1e-3, 1e-3, problem)
    assert (advice is None) == is_converged


def test_a_run_above_hartree_fock_says_so(original):
    workdir, result = original
    expected = gto.M(atom="Li", spin=1, basis="cc-pvdz", verbose=0).RHF().kernel()
    stored = json.loads((workdir / "result.json").read_text())
    assert stored["hartree_fock"] == pytest.approx(expected, abs=1e-6)
    assert stored["correlation"] == pytest.approx(result.energy - expected, abs=1e-6)
    assert stored["converged"] is False
    assert stored["remaining"] > 0.1
    assert "NOT CONVERGED" in str(result).splitlines()[0]
