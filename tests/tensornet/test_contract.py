"""`contract` as it is used: its energies, its work directory, and the bridge to real space."""

import dataclasses
import json
import shutil
import signal

import jax
import numpy as np
import pytest
from pyscf import fci, gto, mcscf, scf
from support import H4, ROOT, contents, on_cpu, positions, slow, solver_config, tiny_config

import nnvmc
from nnvmc import InputError, ops
from nnvmc.chemistry.hartree_fock import pyscf_molecule
from nnvmc.cli import main
from nnvmc.engine.problem import Problem
from nnvmc.run.start.pretraining_target import shared_out
from nnvmc.storage.determinants import read_determinants
from nnvmc.sweep import sweep
from nnvmc.sweep.verdict import judge_solver
from nnvmc.tensornet import contract, determinants
from nnvmc.tensornet.circuit import Circuit
from nnvmc.tensornet.dmrg import Dmrg
from nnvmc.train import dry_run, train

H10 = "; ".join(f"H 0 0 {2 * i}" for i in range(10))
BARE = {"ansatz__name": "paulinet", "ansatz__layers": 0, "ansatz__cusps": False}


def pyscf_energy(config):
    problem, space = Problem.from_config(config), config.contract
    solution = scf.RHF(pyscf_molecule(problem.molecule, space.basis)).run()
    if space.active_orbitals:
        return mcscf.CASCI(solution, space.active_orbitals, space.active_electrons).kernel()[0]
    solver = fci.FCI(solution, singlet=False)
    solver.max_cycle = 400
    return solver.kernel()[0]


@pytest.fixture(scope="module")
def h4(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("h4")
    return workdir, contract(solver_config(workdir, orbitals="canonical", determinants=8))


@pytest.mark.parametrize(
    ("molecule", "options", "allowed"),
    [
        ("H2", {}, 1e-4),
        slow(H4, {}, 1e-4),
        ("LiH", {"bond": 16}, 1e-4),
        slow("H2O", {"bond": 32, "orbitals": "canonical"}, 1e-3),
        ("H2", {"state": "circuit", "layers": 1}, 1e-4),
        (H4, {"state": "circuit"}, 1e-4),
        ("Li", {"system__spin": -1, "basis": "6-31g", "bond": 16}, 1e-4),
        ("H2O", {"active_electrons": 4, "active_orbitals": 4}, 1e-6),
        ("H", {}, 1e-9),
        slow(H10, {"bond": 16}, 1e-3),
    ],
)
def test_the_energy_is_fcis(molecule, options, allowed, tmp_path):
    config = solver_config(tmp_path, molecule, **options)
    result = contract(config)
    assert -1e-6 < result.energy - pyscf_energy(config) < allowed
    assert result.converged and not result.warnings
    assert json.loads((tmp_path / "result.json").read_text()) == dataclasses.asdict(result)


def test_the_solver_takes_a_pseudopotential(tmp_path):
    result = contract(solver_config(tmp_path, "Be", system__ecp="ccecp", active_orbitals=4))
    solution = scf.RHF(gto.M(atom="Be", basis="ccecp-cc-pvdz", ecp="ccecp", verbose=0)).run()
    assert result.energy == pytest.approx(mcscf.CASCI(solution, 4, 2).kernel()[0], abs=1e-5)
    assert (result.basis, result.ecp) == ("ccecp-cc-pvdz", "ccecp")


def test_the_exported_weight_and_energy_are_those_of_pyscfs_largest_coefficients(h4):
    solution = scf.RHF(gto.M(atom=H4, basis="sto-3g", verbose=0)).run()
    space = mcscf.CASCI(solution, 4, 4)
    vector = fci.FCI(solution, singlet=False).kernel()[1]
    vector[np.abs(vector) < np.sort(np.abs(vector), None)[-8]] = 0
    weight, (one_body, constant) = np.sum(vector**2), space.get_h1eff()
    energy = fci.direct_spin1.energy(one_body, space.get_h2eff(), vector, 4, (2, 2)) / weight
    assert (h4[1].determinants, h4[1].kept_weight) == (8, pytest.approx(weight, abs=1e-4))
    assert h4[1].expansion_energy == pytest.approx(energy + constant, abs=1e-4)


def bare_energy(source, workdir, molecule=H4, **options):
    sizes = {"sampler__walkers": 256, "sampler__moves": 10, "sampler__burn_in": 60}
    sizes |= {"sampler__step_size": 0.5, "train__steps": 0, "evaluate__steps": 150}
    keys = BARE | sizes | {"system__molecule": molecule} | options
    return train(tiny_config(workdir, baseline_from=source, **keys))


@pytest.mark.slow
def test_sampling_the_exported_determinants_gives_their_energy_only_with_the_signs(
    h4, tmp_path, monkeypatch
):
    source, solved = h4
    result = bare_energy(source, tmp_path / "signed")
    assert abs(result.energy - solved.expansion_energy) < 3 * result.error < 0.04

    monkeypatch.setattr(determinants, "spin_ordering_signs", lambda configurations: 1)
    unsigned = shutil.copytree(source, tmp_path / "unsigned")
    contract(solver_config(unsigned, orbitals="canonical", determinants=8))
    wrong = bare_energy(unsigned, tmp_path / "wrong")
    assert wrong.energy - solved.expansion_energy > 10 * wrong.error


@pytest.mark.slow
def test_the_bridge_carries_a_frozen_core_and_more_down_than_up_electrons(tmp_path):
    molecule, spin = "Li 0 0 0; H 0 0 3; H 0 0 5", {"system__spin": -1}
    solved = contract(solver_config(tmp_path / "solved", molecule, active_electrons=3, **spin))
    result = bare_energy(tmp_path / "solved", tmp_path / "bare", molecule, **spin)
    assert abs(result.energy - solved.expansion_energy) < 3 * result.error < 0.15


@pytest.mark.parametrize("count", [8, 11])
def test_the_pretraining_target_sums_to_the_exported_state(h4, count, tmp_path, float64):
    config = tiny_config(tmp_path, system__molecule=H4, baseline_from=h4[0], **BARE)
    problem = Problem.from_config(config)
    system, paulinet = problem.host_system(float), problem.settings.ansatz
    target = shared_out(read_determinants(h4[0], problem.molecule), count)

    def ratio(r):
        ours = ops.determinant_sum(target.matrices(system, r))
        theirs = paulinet.apply({"params": {"ci_changes": np.zeros(8)}}, system, r)
        return ours.sign * theirs.sign * jax.numpy.exp(ours.log_abs - theirs.log_abs)

    ratios = jax.jit(jax.vmap(ratio))(positions(system, 5) * [1, 1, 3] + [0, 0, 5])
    np.testing.assert_allclose(ratios / abs(ratios[0]), 1)


def test_a_run_that_was_pretrained_on_determinants_needs_their_source_no_more(h4, tmp_path):
    source = shutil.copytree(h4[0], tmp_path / "source")
    keys = {"system__molecule": H4, "baseline_from": source, "pretrain__steps": 4}
    keys |= {"train__steps": 0, "evaluate__steps": 0, "checkpoint__every": 2}
    train(tiny_config(tmp_path / "run", **keys))
    first = nnvmc.load(tmp_path / "run").params
    shutil.rmtree(source)
    for late in "params.npz", "result.json", "checkpoints/train_000000000.npz":
        (tmp_path / "run" / late).unlink()
    (tmp_path / "run/checkpoints/pretrain_000000004.npz").unlink()
    train(tiny_config(tmp_path / "run", **keys))
    jax.tree.map(np.testing.assert_allclose, nnvmc.load(tmp_path / "run").params, first)
    with pytest.raises(InputError, match="baseline_from was"):
        train(tiny_config(tmp_path / "run", **keys | {"baseline_from": h4[0]}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"system__molecule": "H2"}, "another system"),
        ({"system__molecule": H4 + ".1", "ansatz__name": "paulinet"}, "another geometry"),
        ({"system__spin": 2}, "system.spin was 0"),
        ({"pretrain__steps": 0}, "pretrain.steps above 0"),
        ({"init_from": "elsewhere"}, "Unset one"),
        ({"baseline_from": "nowhere"}, "finished `nnvmc contract`"),
        ({"ansatz__name": "paulinet", "ansatz__active_orbitals": 4}, "CASSCF"),
    ],
)
def test_a_baseline_that_would_be_wrong_or_idle_is_refused(h4, changes, message, tmp_path):
    keys = {"system__molecule": H4, "baseline_from": h4[0], "pretrain__steps": 1} | changes
    with pytest.raises(InputError, match=message):
        dry_run(tiny_config(tmp_path, **keys))


@on_cpu
@pytest.mark.parametrize(("kind", "state"), [(Dmrg, "mps"), (Circuit, "circuit")])
def test_an_interrupted_run_resumes_bit_for_bit(kind, state, tmp_path, monkeypatch):
    options = {"state": state, "bond": 6, "layers": 1, "steps": 5, "convergence": 1e-14}
    whole = contract(solver_config(tmp_path / "whole", **options))
    assert "contract.steps" in whole.warnings[0] and not whole.converged
    step, numbers = kind.step, []

    def interrupted(self, programs, state, number):
        numbers.append(number)
        if number == 1:
            signal.raise_signal(signal.SIGINT)
        return step(self, programs, state, number)

    monkeypatch.setattr(kind, "step", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with pytest.raises(KeyboardInterrupt):
        contract(solver_config(tmp_path / "cut", **options))
    signal.signal(signal.SIGINT, before)
    assert not (tmp_path / "cut/result.json").exists()
    contract(solver_config(tmp_path / "cut", **options))
    assert numbers == [0, 1, 2, 3, 4]
    assert len({(tmp_path / name / "contract.csv").read_text() for name in ("cut", "whole")}) == 1


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("contract.bond=8", "contract.bond was 64"),
        ("system.molecule=H2", "another calculation"),
        ("contract.basis=nonsense", "contract.basis"),
        ("contract.basis=cc-pvqz", "contract.active_orbitals"),
        ("contract.active_electrons=3", "Choose from: 2, 4"),
        ("contract.active_orbitals=5", "Choose from 2 to 4"),
        ("contract.memory_gb=1e-6", "contract.memory_gb"),
    ],
)
def test_a_refusal_names_the_fix_and_loses_nothing(h4, flag, message, capsys):
    before = contents(h4[0])
    given = [f"--config.workdir={h4[0]}", "--config.contract.orbitals=canonical"]
    assert main(["contract", "--config=h4_mps", *given, f"--config.{flag}"]) == 2
    assert message in capsys.readouterr().err and contents(h4[0]) == before


@pytest.mark.parametrize("state", ["mps", "circuit"])
def test_a_directory_of_format_1_resumes_and_its_determinants_open(state, tmp_path):
    stored = shutil.copytree(ROOT / "tests/format_1_solver" / state, tmp_path / state)
    config, history = solver_config(stored, "H2", state=state, steps=2000), stored / "contract.csv"
    assert len(read_determinants(stored, Problem.from_config(config).molecule).weights) == 4
    rows = history.read_text()
    assert contract(config).energy == pytest.approx(pyscf_energy(config))
    assert history.read_text().startswith(rows) and history.read_text() != rows


def test_a_finished_run_keeps_its_result_even_under_another_cap(h4, tmp_path):
    copy = shutil.copytree(h4[0], tmp_path / "copy")
    assert (
        contract(solver_config(copy, orbitals="canonical", determinants=8, memory_gb=1e-3)) == h4[1]
    )


def test_a_start_from_little_of_the_state_warns(h4, tmp_path, capsys):
    source = shutil.copytree(h4[0], tmp_path / "source")
    contract(solver_config(source, orbitals="canonical", determinants=1))
    keys = {"system__molecule": H4, "baseline_from": source, "ansatz__name": "paulinet"}
    dry_run(tiny_config(tmp_path / "run", **keys))
    assert "hold only 48% of their state" in capsys.readouterr().err


def test_a_state_beyond_the_device_is_refused_before_it_starts(tmp_path):
    chain = "; ".join(f"H 0 0 {3 * i}" for i in range(18))
    with pytest.raises(InputError, match=r"The operator and the state need .* [TP]B"):
        contract(solver_config(tmp_path, chain, bond=10**5, tolerance=1e-3))
    assert [path.name for path in tmp_path.iterdir()] == [".lock"]


def test_the_solver_and_training_keep_out_of_each_others_directories(h4, workdir):
    before = contents(workdir), contents(h4[0])
    with pytest.raises(InputError, match="nnvmc train"):
        contract(solver_config(workdir))
    with pytest.raises(InputError, match="nnvmc contract"):
        train(tiny_config(h4[0]))
    assert before == (contents(workdir), contents(h4[0]))


def test_a_sweep_times_the_solver_and_checks_its_energy(tmp_path, forked_workers):
    config = solver_config(tmp_path, "H2", state="circuit", layers=1)
    (row,) = sweep(config, ["low_memory"], steps=2)
    assert (row["status"], row["recommended"]) == ("ok", True)
    assert -1.1373 < row["energy"] < -0.5 and row["step_ms"] > 0 and row["compile_s"] > 0
    assert judge_solver(-2.0, -2.00001, 0.0)["status"] == "wrong_energy"
    assert judge_solver(-2.0, -2.00001, 1e-6)["status"] == "unchecked"
