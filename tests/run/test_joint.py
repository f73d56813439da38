"""One Orbformer on several molecules: the step, and whole runs."""

import json
import shutil

import jax
import numpy as np
import pytest
from support import (
    BRIEF_SPRING,
    KEY,
    NNVMC,
    STEPS,
    contents,
    counting_traces,
    ensemble,
    forked,
    newest,
    on_cpu,
    pair,
    random_params,
    tiny_arguments,
    tiny_config,
)

import nnvmc
from nnvmc.cli import main
from nnvmc.engine.problem import Problem
from nnvmc.engine.states import fresh_walkers
from nnvmc.observables.forces import Forces
from nnvmc.observables.spin import Spin
from nnvmc.run.stored import open_run
from nnvmc.storage.history import read_history
from nnvmc.systems.padding import Shape
from nnvmc.train import train
from nnvmc.types import State, Walkers
from nnvmc.vmc.objective import gradient_weights
from nnvmc.vmc.step import Measurement

# Two batches of one shape. The second has an empty place, and every molecule has some padding.
JOINT = {"ansatz__name": "orbformer", "system__molecule": "H2,Li,H", "train__molecules": 2}
JOINT |= {"train__shapes": 1, "checkpoint__every": 3, "checkpoint__keep": 10}


def config(workdir, **changes):
    return tiny_config(workdir, **JOINT | changes)


def test_each_molecule_is_clipped_and_centred_by_itself():
    energies = np.random.default_rng(0).standard_cauchy((64, 3)) * [0.01, 1, 1] + [-1, -40, 0]
    together = gradient_weights(energies, 2.0, np.array([0.5, 0.5, 0]))
    alone = [gradient_weights(column, 2.0) / 2 for column in energies.T[:2]]
    np.testing.assert_allclose(together.T, [*alone, np.zeros(64)], atol=1e-7)


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("optimizer", ["adam", "kfac", "spring"])
def test_padding_does_not_change_an_update(optimizer):
    changes = {"optimizer__name": optimizer, "precision": "float64", "system__molecule": "H2,Li"}
    plan = ensemble(config("unused", **changes))
    molecules, rng = plan.molecules, np.random.default_rng(0)
    params = random_params(plan.problem.settings.ansatz, molecules[0].system(float))
    positions = [rng.normal(size=(12, m.n_up + m.n_down, 3)) for m in molecules]
    measured = Measurement(jax.device_put(rng.normal(size=(12, 2))), np.full(2, 0.5))

    def updated(shape):
        problem = plan.batch_problem(plan.batches[0]._replace(shape=shape))
        r = np.stack([shape.pad(*own) for own in zip(molecules, positions, strict=True)], 1)

        def step(state, system):
            state = state._replace(opt_state=problem.vmc.init_optimizer(state, system))
            return problem.vmc.update(state, system, measured)[0].params

        state = State(np.int32(0), KEY, params, Walkers(r, np.ones(2)), None)
        new = jax.jit(step)(state, problem.system)
        return np.concatenate(
            jax.tree.leaves(jax.tree.map(lambda x, y: np.ravel(x - y), new, params))
        )

    tight, loose = updated(Shape(2, 1, 2)), updated(Shape(3, 2, 3))
    assert np.abs(tight).max() > 1e-4
    np.testing.assert_allclose(loose, tight, atol=1e-6 * np.abs(tight).max())


@pytest.fixture(scope="module")
def joint(tmp_path_factory):
    """The directory and the result of a finished run, and what it traced."""
    workdir = tmp_path_factory.mktemp("joint")
    with pytest.MonkeyPatch.context() as patch:
        traces = counting_traces(patch)
        return workdir, train(config(workdir)), traces


@pytest.mark.xdist_group("joint")
class TestAFinishedRun:
    def test_molecules_of_one_shape_share_their_programs(self, joint):
        assert joint[2] == [(name, 3) for name in ("measure", "burn_in_step", "evaluate_step")]

    def test_each_molecule_has_its_own_history_walkers_and_result(self, joint):
        workdir, result, _ = joint
        assert [x.name for x in result.systems] == ["H2", "Li", "H"]
        arrays, visits = newest(workdir).archive.arrays, []
        for i, (n_electrons, own) in enumerate(zip((2, 3, 1), result.systems, strict=True)):
            folder = workdir / "systems" / str(i)
            history = read_history(folder / "train.csv")
            visits.append(history["step"].tolist())
            assert [(step - 1) // 2 for step in visits[i]] == [0, 1, 2, 3]
            assert not history["skipped"].any()
            assert arrays[f"walkers/{i}/r"].shape == (32, n_electrons, 3)
            assert json.loads((folder / "result.json").read_text())["energy"] == own.energy
        assert sorted(visits[0] + visits[1]) == list(range(1, 9)) and visits[2] == visits[0]
        assert len({float(arrays[f"walkers/{i}/step_size"]) for i in range(3)}) == 3

    def test_a_loaded_molecule_has_the_energies_that_its_padded_form_measured(self, joint):
        with pytest.raises(nnvmc.InputError, match=r"0 \(H2\), 1 \(Li\), 2 \(H\)"):
            nnvmc.load(joint[0])
        wave_function, arrays = nnvmc.load(joint[0], system="H"), newest(joint[0]).archive.arrays
        energies = wave_function.local_energy(arrays["walkers/2/r"])
        measured = joint[1].systems[2]
        assert abs(energies.mean() - measured.energy) < 4 * (measured.variance / 32) ** 0.5

    def test_it_is_not_redone_nor_mistaken_for_another(self, joint):
        before = contents(joint[0])
        assert train(config(joint[0])) == joint[1]
        for molecules in ("H2,H,Li", "H2,Li", "H2"):
            with pytest.raises(nnvmc.InputError, match="another calculation"):
                train(config(joint[0], system__molecule=molecules))
        assert contents(joint[0]) == before

    @on_cpu
    @pytest.mark.slow
    @pytest.mark.parametrize("offload", ["none", "disk"])
    def test_it_resumes_bit_for_bit_from_the_middle_of_an_epoch(self, joint, tmp_path, offload):
        workdir = shutil.copytree(joint[0], tmp_path / "copy")
        for path in [*sorted(workdir.glob("checkpoints/*"))[2:], workdir / "result.json"]:
            path.unlink()
        assert newest(workdir).header.step == 3
        result = train(config(workdir, memory__offload=offload))
        assert result.systems == joint[1].systems
        np.testing.assert_equal(
            *(newest(d).archive.arrays | {"manifest": 0} for d in (workdir, joint[0]))
        )
        for path in joint[0].rglob("train.csv"):
            assert (workdir / path.relative_to(joint[0])).read_text() == path.read_text()

    @pytest.mark.slow
    def test_it_goes_on_with_another_packing_and_other_walkers(self, joint, tmp_path, monkeypatch):
        workdir, traces = shutil.copytree(joint[0], tmp_path / "copy"), counting_traces(monkeypatch)
        changes = {"train__shapes": 2, "sampler__walkers": 48, "train__steps": 12}
        result = train(config(workdir, **changes))
        assert sorted(traces) == sorted((name, n) for name in STEPS for n in (2, 3))
        assert [x.samples for x in result.systems] == [48 * 8] * 3
        assert len(read_history(workdir / "systems" / "1" / "train.csv")["step"]) == 6

    @pytest.mark.slow
    def test_the_other_commands_take_it(self, joint, tmp_path):
        workdir, before = shutil.copytree(joint[0], tmp_path / "copy"), contents(joint[0])
        assert main(["evaluate", f"--workdir={workdir}", "--steps=20", "--walkers=16"]) == 0
        systems = json.loads((workdir / "result.json").read_text())["systems"]
        assert [x["samples"] for x in systems] == [320] * 3
        audit = ["audit", f"--workdir={workdir}", "--modes=mixed", "--steps=2"]
        assert (main(audit), main([*audit, "--system=Li"])) == (2, 0)
        assert contents(joint[0]) == before

    @pytest.mark.slow
    @pytest.mark.parametrize("single", [False, True])
    def test_it_starts_a_run_on_a_new_molecule(self, joint, tmp_path, single):
        changes = {"system__molecule": "LiH", "init_from": joint[0], "train__steps": 0}
        train(config(tmp_path, **changes, ansatz__single_molecule=single))
        ours, problem = nnvmc.load(tmp_path), Problem.from_config(config(tmp_path, **changes))
        r, source = ours.sample(4), nnvmc.load(joint[0], system=0).params
        expected = jax.vmap(problem.vmc.psi, (None, None, 0))(source, problem.system, r)
        np.testing.assert_allclose(ours.log_psi(r), expected, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sampler", "laplacian", "optimizer", "precision"),
    [
        ("mala", "forward", "kfac", "mixed"),
        ("metropolis", "forward", "spring", "bf16x3"),
        ("mala", "jvp", "kfac_jax", "float64"),
        ("metropolis", "hutchinson", "adam", "tf32"),
        ("metropolis", "folx", "kfac", "float32"),
    ],
)
def test_a_joint_run_trains_with_every_component(
    tmp_path, sampler, laplacian, optimizer, precision
):
    names = {"sampler__name": sampler, "laplacian__name": laplacian, "optimizer__name": optimizer}
    sizes = {"sampler__walkers": 64, "train__steps": 800, "evaluate__steps": 200}
    sizes |= {"checkpoint__every": 1000, "ansatz__head_width": 8, "ansatz__orbital_width": 16}
    # Their default rates are for long runs from a pre-trained start.
    rate = {"optimizer__learning_rate": 0.02} if optimizer == "adam" else {}
    if optimizer == "spring":
        rate = {"optimizer__learning_rate": 0.05} | BRIEF_SPRING
    result = train(config(tmp_path, **names, **sizes, **rate, precision=precision))
    assert not read_history(tmp_path / "train.csv")["skipped"].any()
    for own, gap in zip(result.systems, (0.05, 0.25, 0.01), strict=True):
        assert -4 * own.error < own.energy - own.reference["energy"] < gap


@pytest.mark.slow
def test_several_devices_and_processes_give_the_run_of_one_device(tmp_path):
    exact = JOINT | {"precision": "float64"}
    alone = train(tiny_config(tmp_path / "alone", **exact))
    command = [*NNVMC, "train", *tiny_arguments(tmp_path / "spread", **exact)]
    first = forked(*command, "--config.train.steps=3", JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4")
    assert [done.returncode for done in (first, *pair(command, command))] == [0] * 3
    systems = json.loads((tmp_path / "spread" / "result.json").read_text())["systems"]
    assert [x["energy"] for x in systems] == pytest.approx([x.energy for x in alone.systems], 1e-7)


@pytest.mark.slow
def test_benchmark_times_an_epoch_and_finds_a_few_merged_collectives(tmp_path):
    file, *keys = tiny_arguments("unused", **JOINT | {"train__shapes": 2})
    command = ["benchmark", file.replace("config", "packing", 1), *keys, f"--json={tmp_path}/b"]
    assert main([*command, "--steps=2"]) == 0
    packed, whole = json.loads((tmp_path / "b").read_text())
    assert (packed["shapes"], whole["shapes"]) == (2, 1) and packed["padding"] < whole["padding"]
    assert main([*command, "--exchange=4"]) == 0
    assert json.loads((tmp_path / "b").read_text())[0]["collectives"] <= 10


@pytest.mark.slow
def test_padding_changes_no_observable_of_molecules_with_and_without_cores(tmp_path):
    keys = {"system__molecule": "LiH,H2,Li", "system__ecp": "ccecp", "system__ecp_elements": "Li"}
    keys |= {"train__spin_penalty": 0.1, "evaluate__observables": "all", "tensorboard": True}
    result = train(config(tmp_path, **keys))
    assert [np.shape(x.forces) for x in result.systems] == [(2, 3), (2, 3), (1, 3)]
    assert not read_history(tmp_path / "train.csv")["skipped"].any()
    assert (tmp_path / "systems" / "2" / "spin_density.cube").exists()

    alone, checkpoint = open_run(tmp_path, allow_import=False, precision="float64", system=2)
    shape, r = Shape(2, 1, 2), fresh_walkers(alone, 4).r
    with alone.activated():
        params = checkpoint.archive.restore("params", alone.param_shapes)

        @jax.jit
        def values(params, system, r):
            energies = alone.exact_vmc.energy_parts(params, system, np.zeros((4, 2), "u4"), r)
            observables = Spin(alone.molecule), Forces(alone.molecule)
            spin, forces = (x.on_device(alone.exact_vmc, params, system, r) for x in observables)
            return energies, spin, forces[:, :1]

        own = values(params, alone.system, r)
        padded = values(params, shape.system(alone.molecule, float), shape.pad(alone.molecule, r))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-8), own, padded)
