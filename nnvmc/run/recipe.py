"""Settings that follow from the molecules, the device and the tolerance, where none is given."""

from collections.abc import Mapping, Sequence

import jax

from nnvmc.config import default_config
from nnvmc.config.components import default_name
from nnvmc.config.schema import Settings, resolve
from nnvmc.engine.problem import apply_to_process
from nnvmc.systems.molecule import Molecule

ERROR_PER_TOLERANCE = 1 / 3
DISTANT_LIMITS = {"train.steps": 1_000_000, "evaluate.steps": 100_000}

_MOST_ELECTRONS_FOR_THE_DEFAULT_SIZE = 14  # the most at which it was seen to be the quicker
_MOST_WALKERS_FOR_SPRING = 2048


def choices(settings: Settings, molecules: Sequence[Molecule]) -> dict[str, object]:
    """By dotted key. A GPU's step takes as long with less work; a CPU's time goes with the work."""
    keys: dict[str, object]
    apply_to_process(settings)  # before JAX starts, which asking for its device does
    if jax.default_backend() == "cpu":
        network = {"layers": 2, "width": 64, "pair_width": 16, "determinants": 4}
        walkers, keys = 256, {"checkpoint.every": 250, "pretrain.steps": 200}
    else:
        is_large = max(x.n_up + x.n_down for x in molecules) > _MOST_ELECTRONS_FOR_THE_DEFAULT_SIZE
        network = {"width": 256, "determinants": 8} if is_large else {}
        # So many take less time than compiling does.
        walkers, keys = 1024, {"train.fewest_steps": 2000}
    keys["sampler.walkers"] = walkers + -walkers % jax.device_count()
    if settings.config["ansatz"]["name"] != default_name("ansatz"):
        return still_open(keys, settings)
    keys = still_open(keys | {f"ansatz.{name}": size for name, size in network.items()}, settings)
    # Its Gram matrix is cheap for so few walkers and parameters. KFAC's keys would be lost.
    own = {f"optimizer.{name}": x for name, x in settings.config["optimizer"].items()}
    if still_open(own, settings) == own and settings.sampler.walkers <= _MOST_WALKERS_FOR_SPRING:
        keys["optimizer.name"] = "spring"
    return keys


def still_open(choices: Mapping[str, object], settings: Settings) -> dict[str, object]:
    """Those that neither the user nor a config file has made."""
    defaults = resolve(default_config()).config

    def is_open(key: str) -> bool:
        section, name = key.split(".")
        own = settings.config[section]
        return key not in settings.stated and name in own and own[name] == defaults[section][name]

    return {key: value for key, value in choices.items() if is_open(key)}
