"""Reading what format 1 stored as today's records."""

from typing import Any

from nnvmc.systems.molecule import Molecule
from nnvmc.types import Arrays

# How format 1's warnings begin if they are about one evaluation, or about the command that made it.
_TRAINING_MEAN = "evaluate.steps is 0"
_OF_AN_EVALUATION = (
    *("The evaluation ", "The walkers ", "The energy lies ", "<S^2> is ", "The cube files "),
    *(_TRAINING_MEAN, "Training stopped ", "A changed setting ", "The run already has "),
)
_OF_COMPONENTS: dict[tuple[str, str], dict[str, object]] = {
    ("ansatz", "paulinet"): {"backflow": True},  # the default, stated so that a change conflicts
    ("sampler", "metropolis"): {"jumps": False, "scaled": False},
    ("sampler", "mala"): {"jumps": False},
    ("optimizer", "kfac"): {"momentum": 0.0},
}
_CHANGES_PER_SHIFT = 128
_FIGURES = {"kinetic": "virial", "spin_squared": "spin", "dipole": "dipole", "forces": "forces"}


def upgraded_config(config: dict[str, Any], molecule: Molecule) -> dict[str, Any]:
    """With the keys that it lacks set to what its run did, where that is not their default."""
    sections = {
        kind: _OF_COMPONENTS.get((kind, config[kind]["name"]), {}) | config[kind]
        for kind in ("ansatz", "sampler", "optimizer")
    }
    train = {"spin_penalty": 0.0, "average": 0.0, "rollbacks": 0} | config["train"]
    # Stated as empty, so that a new field or term conflicts with the stored run.
    plain = dict.fromkeys(("field", "point_charges", "unit", "terms"))
    missing = {"core_holes": molecule.ecp is None, "hamiltonian": plain}
    return missing | config | sections | {"train": train}


def upgraded_arrays(arrays: Arrays) -> Arrays:
    """PauliNet's `cusp_shifts` are today's `cusp_changes`, in another unit.

    The optimiser's moments keep their size, which shortens this parameter's steps until they fade.
    """
    new = dict(arrays)
    for key in (x for x in arrays if x.endswith("/cusp_shifts")):
        scale = 1 if key.startswith("opt_state/") else _CHANGES_PER_SHIFT
        new[key.removesuffix("shifts") + "changes"] = scale * new.pop(key)
    return new


def upgraded_result(stored: dict[str, Any], with_files: list[str]) -> dict[str, Any]:
    """With its figures as its one evaluation. `with_files` names that one's other observables."""
    if "evaluations" in stored:
        return stored
    own = [x for x in stored["warnings"] if x.startswith(_OF_AN_EVALUATION) or "left out" in x]
    is_measured = not any(x.startswith(_TRAINING_MEAN) for x in own)
    evaluation = {
        "size": stored["samples"] * is_measured,
        "seed": None,
        "settings": {},
        "observables": [name for key, name in _FIGURES.items() if key in stored] + with_files,
        "warnings": own,
        "figures": stored,
    }
    lasting = [x for x in stored["warnings"] if x not in own]
    return stored | {"evaluations": [evaluation], "run_warnings": lasting}
