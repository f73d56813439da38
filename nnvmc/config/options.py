"""A dataclass's fields as config options: their defaults, types and ranges."""

import dataclasses
import math
import numbers
import os
import sys
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar

import numpy as np

from nnvmc.errors import InputError, suggestion
from nnvmc.types import Bound

T = TypeVar("T")

_FLAX_FIELDS = ("name", "parent")
_KINDS = {bool: "true or false", int: "an integer", float: "a finite number", str: "text"}


@dataclasses.dataclass(frozen=True)
class Option:
    annotation: object
    default: object  # dataclasses.MISSING if the option is required

    @property
    def is_text(self) -> bool:
        kind = _unwrap(self.annotation)[0]
        return kind is str or typing.get_origin(kind) is Literal

    @property
    def is_switch(self) -> bool:
        return _unwrap(self.annotation)[0] is bool

    def check(self, key: str, value: object) -> object:
        """`value` in the option's own type, or an error that names `key`."""
        kind, bounds, optional = _unwrap(self.annotation)
        if value is None and optional:
            return None
        if typing.get_origin(kind) is Literal:
            choices = typing.get_args(kind)
            if value not in choices:
                raise InputError(
                    f"{key} is {value!r}. Choose from: {', '.join(map(str, choices))}."
                )
            return value
        converted = _convert(kind, value)
        if converted is dataclasses.MISSING:
            wanted = _KINDS.get(kind, "a number, text or a list of them")
            raise InputError(f"{key} is {value!r}, but must be {wanted}.")
        for bound in bounds:
            if not bound.holds(converted):
                raise InputError(f"{key} is {value!r}, but must be {bound.wording}.")
        return converted


def options(cls: type) -> dict[str, Option]:
    """The fields that a config can set: all but those whose default JSON cannot hold."""
    found = {}
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        default = field.default
        if field.default_factory is not dataclasses.MISSING:
            default = field.default_factory()
        settable = default is dataclasses.MISSING or _is_json(default)
        if field.init and settable and field.name not in _FLAX_FIELDS:
            found[field.name] = Option(_annotation(cls, field), default)
    return found


def defaults(cls: type) -> dict[str, object]:
    return {k: o.default for k, o in options(cls).items() if o.default is not dataclasses.MISSING}


def instantiate(cls: type[T], values: Mapping[str, object], prefix: str) -> T:
    """`cls(**values)`, after checking each key, type and range. `prefix` names the section."""
    known = options(cls)
    for name in values:
        if name not in known:
            raise unknown_key(prefix + name, [prefix + k for k in known])
    for name, option in known.items():
        if name not in values and option.default is dataclasses.MISSING:
            raise InputError(f"{prefix}{name} has no default. Set it in the config.")
    return cls(**{name: known[name].check(prefix + name, x) for name, x in values.items()})


def unknown_key(key: str, known: Sequence[str]) -> InputError:
    """Points to the key that was meant, or else to the few names that may stand in its place."""
    section, _, name = key.rpartition(".")
    siblings = [k for k in known if section and k.startswith(f"{section}.")]
    namesakes = [k for k in known if k.rpartition(".")[2] == name]
    if name.lower() in ("mult", "multiplicity", "multiplicities"):
        plural = "scan.spins" if section == "scan" else "system.spin"
        hint = f"Set {plural}, which is N_up - N_down: the multiplicity less 1, so 2 for a triplet."
    elif f"{key}.name" in known:
        hint = f"Did you mean '{key}.name'?"
    elif namesakes:
        hint = f"Did you mean {' or '.join(map(repr, namesakes))}?"
    elif siblings:
        hint = suggestion(name, [k.rpartition(".")[2] for k in siblings], f"{section}.")
    elif known:
        hint = suggestion(section or name, [k.partition(".")[0] for k in known])
    else:
        hint = "That component has no options."
    return InputError(f"{key} is not a config key. {hint}")


def _annotation(cls: type, field: dataclasses.Field) -> object:
    """The field's type, also under `from __future__ import annotations`."""
    holder = type("Holder", (), {"__annotations__": {"x": field.type}})
    namespace = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    try:
        return typing.get_type_hints(holder, namespace, include_extras=True)["x"]
    except NameError:
        return object


def _unwrap(annotation: object) -> tuple[Any, list[Bound], bool]:
    """The bare type, its bounds, and whether None is allowed."""
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return args[0], [x for x in args[1:] if isinstance(x, Bound)], False
    if origin in (typing.Union, types.UnionType) and len(args) == 2 and type(None) in args:
        kind, bounds, _ = _unwrap(next(x for x in args if x is not type(None)))
        return kind, bounds, True
    return annotation, [], False


def _convert(kind: object, value: Any) -> Any:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if kind is int:
        fits = is_number and isinstance(value, numbers.Integral)
    elif kind is float:
        fits = is_number and abs(value) <= sys.float_info.max and math.isfinite(value)
    elif kind is str:
        fits = isinstance(value, str | os.PathLike)
    elif kind is bool:
        fits = isinstance(value, bool)
    else:
        value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        value = list(value) if isinstance(value, range) else value
        return as_tuples(value) if _is_json(value) else dataclasses.MISSING
    return kind(value) if fits else dataclasses.MISSING


def _is_json(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(_is_json(x) for x in value)
    return value is None or isinstance(value, int | float | str)


def as_tuples(value: object) -> object:
    return tuple(as_tuples(x) for x in value) if isinstance(value, list | tuple) else value
