"""What the benchmark times."""

from nnvmc.config import default_config
from nnvmc.config.components import BUILTIN
from nnvmc.config.overrides import apply_overrides
from nnvmc.config.schema import Config, resolve
from nnvmc.config.statements import assign
from nnvmc.errors import InputError, suggestion
from nnvmc.run.recipe import choices_by_size, choices_for

# Spelt out in full, so that a new default elsewhere cannot change the work that is timed.
_STANDARD_STEP = {
    "sampler.name": "metropolis",
    "sampler.walkers": "1024",
    "sampler.moves": "10",
    "sampler.scaled": "false",
    "sampler.jumps": "false",
    "sampler.target_acceptance": "0.5",
    "laplacian.name": "forward",
    "optimizer.name": "kfac",
    "optimizer.momentum": "0",
    "optimizer.learning_rate": "0.1",
    "train.spin_penalty": "0",
    "train.average": "0",
    "xla.cache": "false",
}
_OF_ANY = "sampler.walkers", "sampler.moves", "sampler.jumps"
_FERMINET = {"name": "ferminet", "layers": 4, "width": 256, "pair_width": 32, "determinants": 16}
_MODELS: dict[str, dict[str, object]] = {
    "ferminet": _FERMINET,
    "psiformer": {"name": "psiformer", "layers": 4, "heads": 4, "head_width": 64}
    | {"mlp_width": 256, "determinants": 16, "layer_norm": True},
    "lapnet": {"name": "lapnet", "layers": 4, "heads": 4, "head_width": 64}
    | {"determinants": 16, "layer_norm": False},
    "paulinet": {"name": "paulinet", "basis": "6-311g", "layers": 3, "width": 128}
    | {"filter_width": 64, "radial_functions": 32},
    "orbformer": {"name": "orbformer", "layers": 4, "heads": 8, "head_width": 32}
    | {"determinants": 16, "generator_layers": 3, "nuclear_width": 64, "orbital_width": 128},
    "pairnet": {"name": "pairnet", "layers": 4, "width": 128, "pair_width": 32, "determinants": 4},
    "fire": {"name": "fire", "width": 256, "determinants": 4, "cutoff": 3.0},
    "small": _FERMINET | {"layers": 3, "width": 64, "pair_width": 16, "determinants": 4},
}
_ENERGY = "energy"  # not the standard step, but the one that this command chooses on a GPU
_WALKERS = {"small": {"sampler.walkers": "512"}, "fire": {"sampler.moves": "None"}}
_CHAIN_SPACING = 1.8  # bohr
_CHAIN = {"ansatz.cutoff": "8", "sampler.walkers": "64"}

_MOST_CARBONS = 99
_CUMULENE = {"system.ecp": "ccecp", "system.ecp_elements": "C", "system.spin": "0"}
_CUMULENE |= {"sampler.walkers": "512", "sampler.step_size": "0.5"}

_MOLECULES = "LiH", "CH4", "C2H6", "C4H4"
GPU_ROWS = [
    f"{model}:{name}"
    for model in (*_MODELS, _ENERGY)
    if model not in ("small", "fire")
    for name in _MOLECULES
]
CPU_ROWS = ["small:LiH"]
PEERS_ENGINE = {"laplacian.name": "folx", "optimizer.name": "kfac_jax"}
PEERS_ENGINE |= {"precision": "float32", "kernels": "plain"}


def chain_config(n_atoms: int, overrides: dict[str, str]) -> Config:
    """PauliNet with a cutoff, on a hydrogen chain."""
    atoms = "; ".join(f"H 0 0 {_CHAIN_SPACING * i:.1f}" for i in range(n_atoms))
    return row_config(f"paulinet:{atoms}", _CHAIN | {"system.unit": "bohr"} | overrides)


def cumulene_config(model: str, n_electrons: int, overrides: dict[str, str]) -> Config:
    """H2C=C=...=CH2 with so many valence electrons, and a pseudopotential on carbon."""
    n_carbons, rest = divmod(n_electrons - 4, 4)
    if rest or not 2 <= n_carbons <= _MOST_CARBONS:
        raise InputError(
            f"No cumulene has {n_electrons} valence electrons. Give a multiple of 4, from 12 to "
            f"{4 * _MOST_CARBONS + 4}."
        )
    atoms = [f"C {1.29 * i:.2f} 0 0" for i in range(n_carbons)]
    ends = -0.54, 1.29 * (n_carbons - 1) + 0.54
    atoms += [f"H {x:.2f} {y} 0" for x in ends for y in (-0.94, 0.94)]
    keys = _CUMULENE | {"sampler.moves": str(2 * n_electrons)} | overrides
    return row_config(f"{model}:{'; '.join(atoms)}", keys)


def rock_salt_config(model: str, supercell: str, overrides: dict[str, str]) -> Config:
    """LiH with a lattice constant of 4 Å."""
    cell = {"system.cell": "0,2,2; 2,0,2; 2,2,0", "system.supercell": supercell}
    return row_config(f"{model}:Li 0 0 0; H 2 2 2", cell | overrides)


def row_config(row: str, overrides: dict[str, str]) -> Config:
    """The checked config of `MODEL:MOLECULE`."""
    model, _, molecule = row.strip().partition(":")
    if model not in (known := [*_MODELS, _ENERGY]):
        raise InputError(f"The row {row!r} is not MODEL:MOLECULE. {suggestion(model, known)}")
    keys = {"system.molecule": molecule}
    if model == _ENERGY:
        keys |= _chosen_for_a_gpu(
            keys | {k: x for k, x in overrides.items() if k.startswith("system.")}
        )
    else:
        keys |= _STANDARD_STEP | _WALKERS.get(model, {})
        keys |= {f"ansatz.{name}": str(value) for name, value in _MODELS[model].items()}
    config = default_config()
    for kind in BUILTIN:  # another component has other options
        if overrides.get(name := f"{kind}.name", keys[name]) != keys[name]:
            keys = {k: x for k, x in keys.items() if k in _OF_ANY or not k.startswith(f"{kind}.")}
    apply_overrides(config, keys | overrides)
    settings = resolve(config)
    settings.system.read()
    return settings.config


def _chosen_for_a_gpu(system: dict[str, str]) -> dict[str, str]:
    config = default_config()
    apply_overrides(config, system)
    settings = resolve(config)
    assign(config, by_size := choices_by_size(settings, [settings.system.read()]), "default")
    settings = resolve(config)
    chosen = by_size | choices_for(settings, [settings.system.read()], is_cpu=False, n_devices=1)
    names = {f"{kind}.name": settings.config[kind]["name"] for kind in BUILTIN}
    return {key: str(value) for key, value in (names | chosen | {"xla.cache": False}).items()}
