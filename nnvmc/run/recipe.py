"""Settings that follow from the molecules, the device and the tolerance, where none is given."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import jax

from nnvmc.config import default_config
from nnvmc.config.components import default_name
from nnvmc.config.schema import Settings, resolve
from nnvmc.engine.problem import apply_to_process
from nnvmc.optim.spring import Spring
from nnvmc.systems.elements import atomic_number
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.pseudopotentials import table

_log = logging.getLogger(__name__)

Keys = dict[str, Any]
"""Values by dotted key."""

ERROR_PER_TOLERANCE = 1 / 3
DISTANT_LIMITS = {"train.steps": 1_000_000, "evaluate.steps": 100_000}

# Both count the valence alone.
FEWEST_ELECTRONS_FOR_PSEUDOPOTENTIALS = 30
FEWEST_ELECTRONS_FOR_FIRE = 48

_ECP = "ccecp"
_MOST_ELECTRONS_FOR_THE_DEFAULT_SIZE = 14  # the most at which it was seen to be the quicker
_MOST_WALKERS_FOR_SPRING = 2048  # its time goes as their square
_MOST_ELECTRONS_FOR_A_QUICK_RATE = 6  # with more, and few walkers, its noise outweighs its pace

_FOR_A_GPU: Keys = {"sampler.walkers": 1024}
_FOR_A_CPU: Keys = {"sampler.walkers": 256, "checkpoint.every": 250, "pretrain.steps": 200}
_FOR_EXCITED_STATES: Keys = {"pretrain.steps": 1000}  # their tails take long to fit
# A good wave function's narrow window would clip true tails, which biases energies and forces.
_FOR_A_MOLECULES_GROUND_STATE: Keys = {"train.least_clip": 0.5}
# Either way, the learning rates sum to about 8 over `train.fewest_steps`.
_QUICK_RATE: Keys = {"learning_rate": 0.02, "decay_steps": 1000.0, "momentum": 0.98}
_AT_SPRINGS_OWN_RATE: Keys = {"train.fewest_steps": 2000}


def choices_by_size(settings: Settings, molecules: Sequence[Molecule]) -> Keys:
    """Pseudopotentials from boron on, and then FiRE, for all `molecules` by the largest of them."""
    if any(x.lattice for x in molecules):
        return {}
    cores: Keys = {}
    if not (settings.system.ecp or molecules[0].ecp or "system.ecp" in settings.stated):
        cores = pseudopotential(molecules, "B")
    elements = cores.get("system.ecp_elements", "").split(",")
    if cores:
        molecules = [x.with_ecp(_ECP, sorted(set(x.symbols) & set(elements))) for x in molecules]
    n_electrons = max(x.n_up + x.n_down for x in molecules)
    own = _within("ansatz", settings.config["ansatz"])
    is_open = still_open(own, settings) == own
    if n_electrons < FEWEST_ELECTRONS_FOR_PSEUDOPOTENTIALS:
        return {}
    if is_open and n_electrons >= FEWEST_ELECTRONS_FOR_FIRE:
        return cores | {"ansatz.name": "fire"}
    return cores if is_open or own["ansatz.name"] == "fire" else {}


def announce(by_size: Keys) -> None:
    if "system.ecp" in by_size:
        _log.info(
            "From %d valence electrons on, every element from boron on has a pseudopotential. "
            "Compare only energies that have the same pseudopotentials.",
            FEWEST_ELECTRONS_FOR_PSEUDOPOTENTIALS,
        )
    if "ansatz.name" in by_size:
        _log.info("From %d valence electrons on, the ansatz is FiRE.", FEWEST_ELECTRONS_FOR_FIRE)


def pseudopotential(molecules: Sequence[Molecule], lightest: str) -> Keys:
    """The keys that give one to each element from the `lightest` on."""
    symbols = {x for molecule in molecules for x in molecule.symbols}
    covered = [x for x in symbols if atomic_number(x) >= atomic_number(lightest) and table(_ECP, x)]
    return {"system.ecp": _ECP, "system.ecp_elements": ",".join(sorted(covered))} if covered else {}


def choices(settings: Settings, molecules: Sequence[Molecule]) -> Keys:
    """For the devices of this process."""
    apply_to_process(settings)  # before JAX starts, which asking for its device does
    return choices_for(settings, molecules, jax.default_backend() == "cpu", jax.device_count())


def choices_for(
    settings: Settings, molecules: Sequence[Molecule], is_cpu: bool, n_devices: int
) -> Keys:
    """A GPU's step takes as long with less work, and a CPU's time goes with the work."""
    n_electrons = max(x.n_up + x.n_down for x in molecules)
    keys = dict(_FOR_A_CPU if is_cpu else _FOR_A_GPU)
    keys["sampler.walkers"] += -keys["sampler.walkers"] % n_devices
    keys |= _FOR_EXCITED_STATES if settings.system.states > 1 else {}
    if settings.config["ansatz"]["name"] == "fire":
        width = 64 if is_cpu else 128
        keys |= _within("ansatz", {"width": width, "heads": width // 16})
    elif settings.config["ansatz"]["name"] != default_name("ansatz"):
        return still_open(keys, settings)
    elif is_cpu:
        keys |= _within("ansatz", {"layers": 2, "width": 64, "pair_width": 16})
    elif n_electrons > _MOST_ELECTRONS_FOR_THE_DEFAULT_SIZE:
        keys |= _within("ansatz", {"width": 256, "determinants": 8})
    own = _within("optimizer", settings.config["optimizer"])
    if still_open(own, settings) != own or settings.sampler.walkers > _MOST_WALKERS_FOR_SPRING:
        return still_open(keys, settings)
    if settings.system.states == 1 and not any(x.lattice for x in molecules):
        keys |= _FOR_A_MOLECULES_GROUND_STATE
    spring: Keys = {"name": "spring"}
    if is_cpu and n_electrons <= _MOST_ELECTRONS_FOR_A_QUICK_RATE:
        spring |= _QUICK_RATE
    else:
        keys |= _AT_SPRINGS_OWN_RATE
    # The rate is a step in imaginary time, and a dilute gas's gaps are far below any atom's.
    if (stiffness := max(x.stiffness for x in molecules)) < 1:
        spring["learning_rate"] = spring.get("learning_rate", Spring.learning_rate) / stiffness
    return still_open(keys, settings) | _within("optimizer", spring)


def still_open(choices: Mapping[str, object], settings: Settings) -> Keys:
    """Those that neither the user nor a config file has made."""
    fresh = default_config()
    if "ansatz.name" not in choices:  # whose options are then those of the ansatz that is named
        fresh.ansatz.name = settings.config["ansatz"]["name"]
    defaults = resolve(fresh).config

    def is_open(key: str) -> bool:
        section, name = key.split(".")
        own, usual = settings.config[section], defaults[section].get(name)
        return key not in settings.stated and name in own and own[name] == usual

    return {key: value for key, value in choices.items() if is_open(key)}


def _within(section: str, values: Keys) -> Keys:
    return {f"{section}.{name}": value for name, value in values.items()}
