"""The combinations of a sweep, all checked before the first one runs."""

import copy
import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence

from ml_collections import ConfigDict

from nnvmc.config.overrides import apply_overrides
from nnvmc.engine.problem import Problem
from nnvmc.errors import InputError, suggestion
from nnvmc.harness import isolation
from nnvmc.runtime import xla

_FIXED = {
    "xla.preset": "Use --presets.",
    "xla.cache": "Every combination compiles afresh.",
    "workdir": "A sweep has one work directory.",
}


@dataclasses.dataclass(frozen=True)
class Combination:
    preset: str  # or the name of a flag set
    values: dict[str, str]  # of the varied keys
    problem: Problem
    environment: dict[str, str]

    @property
    def choices(self) -> dict[str, str]:
        return {"preset": self.preset} | self.values

    @property
    def label(self) -> str:
        return " ".join([self.preset, *(f"{key}={text}" for key, text in self.values.items())])


def combinations(
    cfg: ConfigDict,
    presets: Sequence[str] | None,
    vary: Mapping[str, Sequence[object]],
    flags: Mapping[str, str],
) -> list[Combination]:
    """Each preset and flag set, with each choice of the varied values."""
    own = Problem.from_config(cfg).settings.xla.preset
    if presets is None:
        presets = [own] if vary or flags else list(xla.PRESETS)
    _check_names(presets, vary, flags)
    setups = {name: (name, _environment(name, "")) for name in presets}
    setups |= {name: (own, _environment(name, text)) for name, text in flags.items()}

    found = []
    for choice in itertools.product(*(dict.fromkeys(map(str, x)) for x in vary.values())):
        values, config = dict(zip(vary, choice, strict=True)), copy.deepcopy(cfg)
        apply_overrides(config, values)
        for name, (preset, environment) in setups.items():
            apply_overrides(config, {"xla.preset": preset, "xla.cache": "true"})
            problem = Problem.from_config(config)
            isolation.check_importable(problem.settings.config)
            found.append(Combination(name, values, problem, environment))
    return found


def _check_names(
    presets: Sequence[str], vary: Mapping[str, Sequence[object]], flags: Mapping[str, str]
) -> None:
    for name, values in {"presets": presets, **vary}.items():
        if isinstance(values, str) or not (len(values) or (name == "presets" and flags)):
            raise InputError(f"{name} is {values!r}, but must be a list of at least one value.")
    for name in presets:
        if name not in xla.PRESETS and name not in flags:
            raise InputError(f"There is no preset {name!r}. {suggestion(name, xla.PRESETS)}")
    for key in vary.keys() & _FIXED.keys():
        raise InputError(f"{key} cannot be varied. {_FIXED[key]}")
    for name in flags:
        if name in xla.PRESETS or not re.fullmatch(r"\w[\w.+-]*", name):
            raise InputError(
                f"{name!r} cannot name a flag set. Use a word that is not a preset's, as in "
                "--flags='tuned=--xla_gpu_autotune_level=4'."
            )


def _environment(name: str, text: str) -> dict[str, str]:
    """The variables for a flag set, whose words are `--flag=value` or `VARIABLE=value`."""
    variables, words = {}, xla.users_environment().get("XLA_FLAGS", "").split()
    for word in text.split():
        if word.startswith("--"):
            words.append(word)
        elif re.match(r"[A-Z][A-Z0-9_]*=", word) and not word.startswith("XLA_FLAGS="):
            variables[word.partition("=")[0]] = word.partition("=")[2]
        else:
            raise InputError(
                f"The flag set {name} has the word {word!r}. Write --flag=value for an XLA flag, "
                "or NAME=value for an environment variable."
            )
    return variables | {"XLA_FLAGS": " ".join(words)}
