"""Components by name: the built-in aliases, and `package.module:Class` for anyone's own."""

import importlib
import re
import sys
from collections.abc import Iterator, Mapping

from nnvmc import types
from nnvmc.config.options import defaults
from nnvmc.config.statements import Section, assigned_by
from nnvmc.errors import InputError, suggestion, warn

# The first of each kind is the default.
BUILTIN = {
    "ansatz": {
        "pairnet": "nnvmc.ansatz.pairnet:PairNet",
        "ferminet": "nnvmc.ansatz.ferminet:FermiNet",
        "psiformer": "nnvmc.ansatz.psiformer:Psiformer",
        "lapnet": "nnvmc.ansatz.lapnet:LapNet",
        "paulinet": "nnvmc.ansatz.paulinet:PauliNet",
        "orbformer": "nnvmc.ansatz.orbformer:Orbformer",
        "fire": "nnvmc.ansatz.fire:Fire",
    },
    "sampler": {
        "metropolis": "nnvmc.sampling.metropolis:Metropolis",
        "mala": "nnvmc.sampling.mala:Mala",
    },
    "laplacian": {
        "forward": "nnvmc.laplacian.forward:Forward",
        "jvp": "nnvmc.laplacian.replay:Jvp",
        "hutchinson": "nnvmc.laplacian.replay:Hutchinson",
        "folx": "nnvmc.laplacian.folx_library:Folx",
    },
    "optimizer": {
        "kfac": "nnvmc.optim.kfac:Kfac",
        "kfac_jax": "nnvmc.optim.kfac_library:KfacJax",
        "spring": "nnvmc.optim.spring:Spring",
        "adam": "nnvmc.optim.adam:Adam",
    },
}

_PROTOCOLS = {"sampler": types.Sampler, "laplacian": types.Laplacian, "optimizer": types.Optimizer}

# The size of the batch is a property of the run, so it outlives a change of sampler.
KEPT_ON_RENAME = {"sampler": ("walkers",)}


def default_name(kind: str) -> str:
    return next(iter(BUILTIN[kind]))


def component_class(kind: str, name: object) -> type:
    target = BUILTIN[kind].get(name, name) if isinstance(name, str) else ""
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", target):
        raise InputError(
            f"{kind}.name is {name!r}, which is neither built in nor of the form "
            f"package.module:Class. {suggestion(str(name), BUILTIN[kind])}"
        )
    module_name, class_name = target.split(":")
    try:
        module = importlib.import_module(module_name)
    except (ImportError, SyntaxError) as error:
        raise InputError(
            f"{kind}.name is {name!r}, but importing {module_name} failed: {error}. Install it, "
            "or run from the directory that holds it."
        ) from error
    cls = getattr(module, class_name, None)
    if not isinstance(cls, type):
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        hint = suggestion(class_name, classes) if classes else "It defines none."
        raise InputError(f"{kind}.name: {module_name} has no class {class_name}. {hint}")
    _check_contract(kind, name, cls)
    return cls


def unimported(config: Mapping[str, Mapping[str, str]]) -> Iterator[tuple[str, str]]:
    """The kind and module of each component whose class would run new code on import."""
    for kind in BUILTIN:
        module, is_class, _ = config[kind].get("name", "").partition(":")
        if is_class and module not in sys.modules:
            yield kind, module


def _check_contract(kind: str, name: object, cls: type) -> None:
    if kind == "ansatz":
        import flax.linen as nn

        if not issubclass(cls, nn.Module):
            raise InputError(f"ansatz.name: {name} must be a subclass of flax.linen.Module.")
        return
    methods = [k for k, v in vars(_PROTOCOLS[kind]).items() if callable(v) and k[0] != "_"]
    for method in methods or ["__call__"]:
        if method not in dir(cls):
            raise InputError(f"{kind}.name: {name} is no {kind}, because it lacks {method}().")


class ComponentConfig(Section):
    """A `name` with its options beside it. Another name brings that component's own defaults."""

    kind = ""

    def __setitem__(self, key: str, value: object) -> None:
        if key != "name" or self.get("name") == value:
            super().__setitem__(key, value)
            return
        fresh = defaults(component_class(self.kind, value))
        kept = [k for k in KEPT_ON_RENAME.get(self.kind, ()) if k in self]
        if "name" in self:
            self._announce_dropped_options(value, fresh | {k: self[k] for k in kept})
        with self.unlocked():
            for old in set(self).difference(kept):
                del self[old]
            super().__setitem__("name", value)
            with assigned_by("default"):
                self.update({k: option for k, option in fresh.items() if k not in kept})

    def _announce_dropped_options(self, new_name: object, fresh: dict[str, object]) -> None:
        stock = defaults(component_class(self.kind, self.name)) | {"name": self.name}
        dropped = [f"{k}={v}" for k, v in self.items() if v not in (stock.get(k), fresh.get(k))]
        if dropped:
            warn(
                f"{self.kind}.name={new_name} starts from its own defaults, so these settings of "
                f"{self.name} are dropped: {', '.join(dropped)}.",
                lasting=False,
            )


# A class for each kind, because ConfigDict copies itself by calling its class without arguments.
_CONFIG_CLASSES = {k: type(f"{k.title()}Config", (ComponentConfig,), {"kind": k}) for k in BUILTIN}


def component_config(kind: str, name: str | None = None) -> ComponentConfig:
    config = _CONFIG_CLASSES[kind](type_safe=False)
    with assigned_by("user" if name else "default"):
        config.name = name or default_name(kind)
    return config
