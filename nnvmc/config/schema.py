"""Every config key, with its default. A component's own options are its class's fields."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import flax.linen as nn
from ml_collections import ConfigDict

from nnvmc.config import components
from nnvmc.config.hamiltonian import HamiltonianSettings
from nnvmc.config.options import Option, as_tuples, defaults, instantiate, options, unknown_key
from nnvmc.config.statements import default_section, stated_keys
from nnvmc.errors import InputError
from nnvmc.estimates.course import CHEMICAL_ACCURACY, steps_before_a_verdict
from nnvmc.layers.precision import Mode
from nnvmc.observables import read_names
from nnvmc.runtime.xla import XlaSettings
from nnvmc.systems.formats import sources
from nnvmc.systems.formats.reading import SystemSettings
from nnvmc.types import (
    BelowOne,
    Bound,
    Count,
    Laplacian,
    Natural,
    NotNegative,
    Optimizer,
    Positive,
    Sampler,
)

Config = dict[str, Any]
"""Keys and sections with their values, as JSON holds them."""

Seed = Annotated[int, Bound("between 0 and 4294967295", lambda x: 0 <= x < 2**32)]
Tolerance = Annotated[float, Bound("above 0 and at most 0.001", lambda x: 0 < x <= 1e-3)]
ImaginaryTime = Annotated[float, Bound("above 0 and at most 1000", lambda x: 0 < x <= 1e3)]
Determinants = Annotated[int, Bound("between 1 and 4096", lambda x: 1 <= x <= 4096)]

_FOR_EXCITED_STATES = 4
# From Python, these may also be lists.
_WITH_COMMAS = {"evaluate.observables", "system.ecp_elements", "system.supercell", "system.twist"}
_WITH_COMMAS |= {
    "system.cell",
    "hamiltonian.field",
    "hamiltonian.point_charges",
    "hamiltonian.terms",
}


@dataclasses.dataclass(frozen=True)
class RunSettings:
    """The keys that stand outside any section."""

    workdir: str | None = None
    seed: Seed = 0
    init_from: str | None = None
    baseline_from: str | None = None
    core_holes: bool = True
    precision: Literal["auto", Mode] = "auto"
    kernels: Literal["auto", "plain"] = "auto"
    tensorboard: bool = False


@dataclasses.dataclass(frozen=True)
class PretrainSettings:
    steps: Natural = 300
    learning_rate: Positive = 3e-3
    basis: str = "cc-pvdz"


@dataclasses.dataclass(frozen=True)
class TrainSettings:
    steps: Natural = 10_000
    tolerance: Positive | None = None  # Ha
    minutes: Positive | None = None
    fewest_steps: Natural = 500
    average: BelowOne = 0.05
    rollbacks: Natural = 4
    clip: Positive = 5.0
    least_clip: NotNegative = 0.0
    spin_penalty: NotNegative | None = None
    molecules: Count = 8
    shapes: Annotated[int, Bound("between 1 and 4", lambda x: 1 <= x <= 4)] = 4

    @property
    def accuracy(self) -> float:
        """In Ha: what a result is judged by, whether or not a `tolerance` ends the training."""
        return self.tolerance or CHEMICAL_ACCURACY


@dataclasses.dataclass(frozen=True)
class EvaluateSettings:
    steps: Natural = 1000
    error: Positive | None = None  # Ha
    observables: str = ""
    basis: str | None = None

    def __post_init__(self) -> None:
        if read_names(self.observables, "evaluate.observables") and not self.steps:
            raise InputError("evaluate.observables is set, but evaluate.steps is 0. Raise it.")


@dataclasses.dataclass(frozen=True)
class CheckpointSettings:
    every: Count = 1000
    keep: Count = 3


@dataclasses.dataclass(frozen=True)
class MemorySettings:
    offload: Literal["none", "host", "disk"] = "none"
    chunk: Count | None = None


@dataclasses.dataclass(frozen=True)
class ContractSettings:
    state: Literal["mps", "circuit"] | None = None
    basis: str = "sto-3g"
    active_electrons: Count | None = None
    active_orbitals: Count | None = None
    orbitals: Literal["canonical", "localised"] = "canonical"
    tolerance: Tolerance = 1e-6
    bond: Count = 64
    layers: Count = 6
    steps: Count | None = None
    convergence: Positive = 1e-6
    memory_gb: Positive | None = None
    determinants: Determinants = 16


@dataclasses.dataclass(frozen=True)
class ScanSettings:
    """Each but `reference` is a number or a list of them, which `nnvmc.scan` checks."""

    lengths: object = None
    bond: object = None
    charges: object = None
    spins: object = None
    supercells: object = None
    twists: object = None
    coefficients: object = None
    reference: Natural | None = None


@dataclasses.dataclass(frozen=True)
class OptimizeSettings:
    frequencies: bool = False
    minutes: Positive | None = None
    force_error: Positive = 5e-4  # Ha/bohr
    frequency_error: Positive = 15.0  # 1/cm
    geometries: Count = 100
    retraining: Count | None = None  # steps


@dataclasses.dataclass(frozen=True)
class FitSettings:
    data: str | None = None
    width: Count = 64
    blocks: Count = 3
    radial_functions: Annotated[int, Bound("at least 2", lambda x: x >= 2)] = 32
    cutoff: Positive = 10.0  # bohr
    steps: Count = 6000
    batch: Count = 16
    learning_rate: Positive = 3e-3
    held_out: Annotated[float, Bound("above 0 and at most 0.5", lambda x: 0 < x <= 0.5)] = 0.2


@dataclasses.dataclass(frozen=True)
class MdSettings:
    potential: str | None = None
    steps: Count = 10_000
    replicas: Count = 8
    temperature: NotNegative = 300.0  # K
    ensemble: Literal["nve", "nvt"] = "nvt"
    time_step: Positive = 0.25  # fs
    friction: Positive = 5.0  # 1/ps


@dataclasses.dataclass(frozen=True)
class DmcSettings:
    time_steps: object = None  # 1/Ha: a number or a list of them, which `nnvmc.diffusion` checks
    steps: Count | None = None
    walkers: Count | None = None
    error: Positive = 4e-4  # Ha
    minutes: Positive | None = None
    equilibration: ImaginaryTime = 10.0  # 1/Ha


@dataclasses.dataclass(frozen=True)
class WhatIfSettings:
    """The assumptions of `nnvmc.profiling.projection`. Rates are relative to the real device's."""

    overlap: Annotated[float, Bound("between 0 and 1", lambda x: 0 <= x <= 1)] = 0.0
    pim_bandwidth: Positive = 4.0
    pim_compute: Positive = 0.2
    pim_intensity: Positive = 2.0  # operations per byte
    link_bandwidth: Positive = 0.15
    mode_gain: Annotated[float, Bound("at least 1", lambda x: x >= 1)] = 2.0
    switch_us: NotNegative = 10.0


SECTIONS: dict[str, type] = {
    "system": SystemSettings,
    "hamiltonian": HamiltonianSettings,
    "pretrain": PretrainSettings,
    "train": TrainSettings,
    "evaluate": EvaluateSettings,
    "checkpoint": CheckpointSettings,
    "memory": MemorySettings,
    "xla": XlaSettings,
    "contract": ContractSettings,
    "scan": ScanSettings,
    "optimize": OptimizeSettings,
    "fit": FitSettings,
    "md": MdSettings,
    "dmc": DmcSettings,
    "what_if": WhatIfSettings,
}


@dataclasses.dataclass(frozen=True)
class Settings:
    """A checked config, with its components made."""

    config: Config  # with every key
    run: RunSettings
    system: SystemSettings
    hamiltonian: HamiltonianSettings
    pretrain: PretrainSettings
    train: TrainSettings
    evaluate: EvaluateSettings
    checkpoint: CheckpointSettings
    memory: MemorySettings
    xla: XlaSettings
    contract: ContractSettings
    scan: ScanSettings
    optimize: OptimizeSettings
    fit: FitSettings
    md: MdSettings
    dmc: DmcSettings
    what_if: WhatIfSettings
    ansatz: nn.Module
    sampler: Sampler
    laplacian: Laplacian
    optimizer: Optimizer
    stated: frozenset[str]  # the dotted keys that are the user's, and not defaults

    def steps_before_a_verdict(self, tolerance: float) -> int:
        """Excited states lie close together, and so take longer to part from each other."""
        factor = _FOR_EXCITED_STATES if self.system.states > 1 else 1
        return steps_before_a_verdict(factor * self.train.fewest_steps, tolerance)


def default_config() -> ConfigDict:
    """A config with every key at its default. Only `system.molecule` must be set."""
    config = default_section(defaults(RunSettings))
    for name, cls in SECTIONS.items():
        config[name] = default_section(defaults(cls))
    for kind in components.BUILTIN:
        config[kind] = components.component_config(kind)
    return config


def own_copy(config: ConfigDict | None) -> ConfigDict:
    """Of a caller's config, which is not ours to change; or else the defaults."""
    return default_config() if config is None else copy.deepcopy(config)


def known_options(config: Mapping[str, object]) -> dict[str, Option]:
    """All dotted keys that are valid with the components that `config` names."""
    known = dict(options(RunSettings))
    for section, cls in (SECTIONS | _component_classes(config)).items():
        if section in components.BUILTIN:
            known[f"{section}.name"] = Option(str, components.default_name(section))
        known |= {f"{section}.{name}": option for name, option in options(cls).items()}
    return known


def resolve(config: ConfigDict | Config) -> Settings:
    """Check every key, type and range. A missing key takes its default."""
    if not isinstance(config, ConfigDict | Mapping):
        raise InputError(
            f"A config must be a ConfigDict, not {type(config).__name__}. Start from "
            "nnvmc.config.default_config() or nnvmc.config.load_config(FILE)."
        )
    stated = stated_keys(config)
    config = config.to_dict() if isinstance(config, ConfigDict) else config
    classes = SECTIONS | _component_classes(config)
    loose = {key: value for key, value in config.items() if key not in classes}
    for key in loose.keys() - options(RunSettings).keys():
        raise unknown_key(key, list(known_options(config)))

    run = instantiate(RunSettings, loose, "")
    parts: dict[str, Any] = {}
    resolved = dataclasses.asdict(run)
    for section, cls in classes.items():
        values = dict(_section(config, section))
        for key in (key for key in values if f"{section}.{key}" in _WITH_COMMAS):
            values[key] = values[key].tolist() if hasattr(values[key], "tolist") else values[key]
            if isinstance(values[key], list | tuple):
                values[key] = ",".join(map(str, values[key]))
        if section == "system":
            values = sources.spelt_out(values)
        resolved[section] = {}
        if section in components.BUILTIN:
            resolved[section]["name"] = values.pop("name", components.default_name(section))
        parts[section] = instantiate(cls, values, f"{section}.")
        if section == "hamiltonian":
            parts[section] = parts[section].spelt_out(parts["system"].length_unit)
        resolved[section] |= {name: getattr(parts[section], name) for name in options(cls)}
    # An object in place of the molecule states keys of its own.
    stated |= {
        f"system.{key}" for key in changed_keys(_section(config, "system"), resolved["system"])
    }
    stated |= {"hamiltonian.unit"} if "hamiltonian.point_charges" in stated else set()
    return Settings(resolved, run, **parts, stated=frozenset(stated))


def changed_keys(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each dotted key that both resolved configs have and disagree on."""
    changes: dict[str, tuple[Any, Any]] = {}
    for key in (key for key in new if key in old):
        if isinstance(new[key], Mapping):
            changes |= {f"{key}.{k}": v for k, v in changed_keys(old[key], new[key]).items()}
        elif as_tuples(old[key]) != as_tuples(new[key]):
            changes[key] = old[key], new[key]
    return changes


def _section(config: Mapping[str, object], name: str) -> ConfigDict | Config:
    section = config.get(name, {})
    if not isinstance(section, Mapping | ConfigDict):
        example = "name" if name in components.BUILTIN else next(iter(options(SECTIONS[name])))
        raise InputError(f"{name} is a section, not a value. Set a key such as {name}.{example}.")
    return section


def _component_classes(config: Mapping[str, object]) -> dict[str, type]:
    return {
        kind: components.component_class(
            kind, _section(config, kind).get("name", components.default_name(kind))
        )
        for kind in components.BUILTIN
    }
