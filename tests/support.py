"""Small problems for the tests."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import os
import re
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import forking
import jax
import numpy as np
import pytest
from scipy.signal import lfilter

from nnvmc.ansatz.ferminet import FermiNet
from nnvmc.ansatz.fire import Fire
from nnvmc.ansatz.lapnet import LapNet
from nnvmc.ansatz.orbformer import Orbformer
from nnvmc.ansatz.pairnet import PairNet
from nnvmc.ansatz.paulinet import PauliNet
from nnvmc.ansatz.psiformer import Psiformer
from nnvmc.config import default_config, load_config
from nnvmc.config.overrides import apply_overrides
from nnvmc.config.schema import resolve
from nnvmc.engine.problem import readings_to_train
from nnvmc.hamiltonian.coulomb import Coulomb
from nnvmc.hamiltonian.kinetic import Kinetic
from nnvmc.run.opening import open_ensemble
from nnvmc.runtime import xla
from nnvmc.storage.checkpoint_folder import CheckpointFolder
from nnvmc.storage.claims import TRAINING
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.formats.reading import SystemSettings
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.units import ANGSTROM_PER_BOHR
from nnvmc.types import Psi
from nnvmc.vmc.step import Vmc

ROOT = Path(__file__).parents[1]
NNVMC = ["-m", "nnvmc"]
KEY = np.zeros(2, np.uint32)
# SPRING's defaults are for thousands of steps. At the rate of a short run, they overshoot.
BRIEF_SPRING = {"optimizer__momentum": 0.9, "optimizer__norm_constraint": 0.01}

TINY_OPTIONS = {
    "pairnet": {"layers": 2, "width": 6, "pair_width": 4, "determinants": 2},
    "ferminet": {"layers": 2, "width": 6, "pair_width": 4, "determinants": 2},
    "psiformer": {"layers": 2, "heads": 2, "head_width": 3, "mlp_width": 5, "determinants": 2}
    | {"layer_norm": True},
    "lapnet": {"layers": 2, "heads": 2, "head_width": 3, "determinants": 2, "layer_norm": True},
    "paulinet": {"basis": "6-31g", "layers": 2, "width": 7, "filter_width": 5}
    | {"radial_functions": 6},
    "orbformer": {"layers": 2, "heads": 2, "head_width": 3, "determinants": 2, "elements": 4}
    | {"generator_layers": 1, "nuclear_width": 4, "orbital_width": 5},
    "fire": {"width": 6, "determinants": 2, "heads": 2, "head_width": 3},
}
TINY = {
    "pairnet": PairNet(**TINY_OPTIONS["pairnet"]),
    "ferminet": FermiNet(**TINY_OPTIONS["ferminet"]),
    "psiformer": Psiformer(**TINY_OPTIONS["psiformer"]),
    "lapnet": LapNet(**TINY_OPTIONS["lapnet"]),
}
PAULINET = PauliNet(**TINY_OPTIONS["paulinet"])  # its system must come from `with_baseline`
FIRE = Fire(**TINY_OPTIONS["fire"])
ORBFORMER = Orbformer(**TINY_OPTIONS["orbformer"])
# The run of the `original` fixture, with a few checkpoints in each stage.
STAGED = {"pretrain__steps": 10, "train__steps": 16, "evaluate__steps": 16}
STAGED |= {"checkpoint__every": 4, "checkpoint__keep": 10}


on_cpu = pytest.mark.skipif(
    "__import__('jax').default_backend() != 'cpu'", reason="a GPU's sums vary in order"
)


def slow(*values):
    """A case of a parametrised test that the quick suite leaves out."""
    return pytest.param(*values, marks=pytest.mark.slow)


def optimised():
    """A step's own compiler options and LLVM's optimiser, for what runs longer than it compiles."""
    return xla.compiler_options() | {"xla_backend_optimization_level": 3}


@contextlib.contextmanager
def optimised_steps():
    with mock.patch.object(xla, "compiler_options", return_value=optimised()):
        yield


def system_of(molecule, **options):
    return SystemSettings(molecule, **options).read().system(float)


def with_baseline(ansatz, molecule, **options):
    baseline, _ = ansatz.recipe.solve(SystemSettings(molecule, **options).read())
    return dataclasses.replace(system_of(molecule, **options), baseline=baseline)


def positions(system, n_walkers, seed=0):
    return np.random.default_rng(seed).normal(size=(n_walkers, system.n_electrons, 3))


def random_params(ansatz, system, seed=0):
    """Random everywhere: all-ones envelopes and zero offsets would hide indexing errors."""
    shapes = jax.eval_shape(ansatz.init, KEY, system, positions(system, 1)[0])["params"]
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: 0.2 + 0.5 * rng.normal(size=x.shape), shapes)


def tiny_keys(workdir, **changes):
    """Overrides for a run of a few steps. In `changes`, `train__steps` stands for train.steps."""
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    changes = {"ansatz.name": "ferminet"} | changes
    options = TINY_OPTIONS.get(changes["ansatz.name"], {})
    options = (
        options | {"layers": 1} if "layers" in options else options
    )  # half the time to compile
    keys = {f"ansatz.{name}": value for name, value in options.items()} | {
        "workdir": workdir,
        "system.molecule": "Li",
        "sampler.walkers": 32,
        "sampler.moves": 3,
        "sampler.burn_in": 10,
        "pretrain.steps": 0,
        "train.steps": 8,
        "evaluate.steps": 8,
    }
    return {key: str(value) for key, value in (keys | changes).items()}


def configured(**keys):
    """A config that states nothing else. `train__steps` stands for train.steps."""
    config = default_config()
    apply_overrides(config, {key.replace("__", "."): str(x) for key, x in keys.items()})
    return config


def tiny_config(workdir, **changes):
    return configured(**tiny_keys(workdir, **changes))


def get_config():
    """Makes this file the config of `tiny_arguments`, which so equal `tiny_config`."""
    return default_config()


def tiny_arguments(workdir, **changes):
    flags = [f"--config.{key}={value}" for key, value in tiny_keys(workdir, **changes).items()]
    return [f"--config={__file__}", *flags]


def python(*arguments, cwd=None, timeout=None, **environment):
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | environment
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=timeout
    )


def forked(*arguments, cwd=None, timeout=None, **environment):
    """As `python`, for a test that does not care what starting and importing do."""
    command = [sys.executable, *map(str, arguments)]
    return forking.run(command, os.environ | environment, cwd, timeout)


def pair(leader, follower):
    """Two commands, as the processes of one run on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def start(rank, command):
        place = f"--distributed=127.0.0.1:{port},2,{rank}"
        return forked(*command, place, JAX_PLATFORMS="cpu", timeout=900)  # only against a hang

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return list(pool.map(start, (0, 1), (leader, follower)))


def sabotaged(moment, faults):
    """What stands in place of `-m nnvmc` for a command that meets a fault."""
    return [ROOT / "tests" / "saboteur.py", moment, faults]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def newest(workdir):
    return CheckpointFolder(Workdir(workdir)).newest()


def potential_energy(system, r):
    return Coulomb().local(None, system, r)


def local_energy(laplacian, key, log_abs, system, r):
    """Of one walker, without a non-local potential."""
    kinetic = Kinetic(laplacian).local(lambda r: Psi(1, log_abs(r)), system, r, key)
    return kinetic + potential_energy(system, r)


def ensemble(config):
    return open_ensemble(resolve(config), TRAINING, readings_to_train)


STEPS = "burn_in_step", "measure", "evaluate_step"


def counting_traces(patch):
    """The name of each step that is traced from now on, with its system's electrons."""
    traces = []

    def counted(step):
        @functools.wraps(step)
        def counting(self, state, system):
            traces.append((step.__name__, system.n_electrons))
            return step(self, state, system)

        return counting

    patch.setattr("sharing.is_on", False)
    for name in STEPS:
        patch.setattr(Vmc, name, counted(getattr(Vmc, name)))
    return traces


def autoregressive(rng, rho, shape):
    """Zero mean, unit variance and autocorrelation rho^k along the last axis."""
    noise = rng.normal(size=shape)
    noise[..., 1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], noise)


def build(atoms, charge=0, spin=None):
    """From ASE's atoms, or from "symbol x y z; ..." in angstrom, where zeros may be left off."""
    if isinstance(atoms, str):
        rows = [row.split() for row in atoms.split(";")]
        symbols, coords = [x[0] for x in rows], [[*map(float, x[1:]), 0, 0, 0][:3] for x in rows]
    else:
        symbols, coords = atoms.get_chemical_symbols(), atoms.positions
    return Molecule.create(symbols, np.array(coords) / ANGSTROM_PER_BOHR, charge, spin)


H4 = "H 0 0 0; H 0 0 2; H 0 0 4; H 0 0 6"


def solver_config(workdir, molecule=H4, **changes):
    """A name without a section is one of `contract`'s."""
    keys = {k.replace("__", ".") if "__" in k else f"contract.{k}": v for k, v in changes.items()}
    config = load_config("h4_mps")
    keys |= {"workdir": workdir, "system.molecule": molecule}
    apply_overrides(config, {key: str(value) for key, value in keys.items()})
    return config


def morse_frames(count, noise=0.0, symbols=("H2", "H3")):
    """Clusters with a Morse bond between each pair, labelled by ASE. `noise` is in eV."""
    from ase import Atoms
    from ase.calculators.morse import MorsePotential

    rng, frames = np.random.default_rng(0), []
    for i in range(count):
        atoms = Atoms(symbols[i % len(symbols)])
        atoms.positions = 0.53 * np.eye(3)[: len(atoms)] + rng.uniform(-0.09, 0.09, (len(atoms), 3))
        morse = MorsePotential(epsilon=4.7, r0=0.75, rho0=1.45, rcut1=9, rcut2=10)
        energy, forces = morse.get_potential_energy(atoms), morse.get_forces(atoms)
        atoms.info |= {"energy": energy - 1000 * len(atoms) + noise * rng.normal()}
        atoms.arrays["forces"] = forces + noise * rng.normal(size=forces.shape)
        if noise:
            atoms.info["energy_error"], atoms.arrays["forces_error"] = noise, 0 * forces + noise
        frames.append(atoms)
    return frames


SMALL_FIT = {"fit__width": 16, "fit__blocks": 1, "fit__radial_functions": 12, "fit__cutoff": 4.0}
SMALL_FIT |= {"fit__steps": 1500, "fit__batch": 8, "fit__learning_rate": 0.02}


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def write_the_manuals_parts(folder):
    """The modules that its pages on own parts have the reader save."""
    term, observable, ansatz = python_blocks("guides/own-parts.md")
    modules = {"my_terms": term, "my_observables": observable, "my_net": ansatz}
    for name, code in (
        modules | {"my_parts": "\n\n".join(python_blocks("reference/parts.md"))}
    ).items():
        (folder / f"{name}.py").write_text(code)
