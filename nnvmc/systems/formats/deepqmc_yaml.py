"""Molecules in the YAML form of DeepQMC and OneQMC."""

import difflib
from collections.abc import Callable
from typing import Any, TypeVar

import yaml

from nnvmc.errors import InputError, suggestion, warn
from nnvmc.systems.elements import read_element
from nnvmc.systems.formats import statements
from nnvmc.systems.formats.geometry import Geometry, Statements, check_atom_count

T = TypeVar("T")

_KEYS = {"coords", "charges", "charge", "spin", "multiplicity", "unit", "extras"}


def parse_yaml(text: str, source: str) -> Geometry:
    """Read `coords` and `charges`, and any `charge`, `spin`, `multiplicity` and `unit`."""
    try:
        # This loader makes only text, lists and mappings, so no tag can build an object.
        entries = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{source}, line {mark.line + 1}" if mark else source
        raise InputError(f"{where} is not valid YAML. Correct the file.") from None

    def field(name: str, wanted: str, convert: Callable[[Any], T]) -> T:
        try:
            return convert(entries.get(name))
        except (TypeError, ValueError, AttributeError):
            raise InputError(f"{source}: {name} must be {wanted}. Correct the file.") from None

    symbols = field("charges", "a list of atomic numbers from 1 to 54", _elements)
    check_atom_count(source, len(symbols))
    coords = field("coords", "a list with [x, y, z] for each atom", _points)
    if len(coords) != len(symbols):
        raise InputError(
            f"{source} has {len(symbols)} charges but {len(coords)} coords. Give one of each for "
            "every atom."
        )
    unit = field("unit", "bohr or angstrom", _unit)
    stated = statements.joined(_entry(source, key, value) for key, value in entries.items())
    return Geometry(symbols, coords, stated, unit, "bohr")


def _entry(source: str, key: str, value: object) -> Statements:
    if key in ("coords", "charges", "unit", "extras") or value in ("", "null", "~"):
        return Statements()
    # Aliases can make a list of any size, so none is printed.
    text = value if isinstance(value, str) else "[...]"
    words = f"{f'{key}: {text}'[:60]!r}"
    if key == "spin" and text.removeprefix("-").isdecimal():  # in this format, it is 2S
        return statements.spin(words, int(text[:9]))
    if (stated := statements.named(key, text, "the file")) != Statements():
        return stated
    for meant in difflib.get_close_matches(key[:40], ["charge", "spin", "multiplicity"], 1, 0.75):
        return statements.of_kind(meant, "", words)
    warn(f"{source}: the key {key[:40]!r} is ignored. {suggestion(key[:40], sorted(_KEYS))}")
    return Statements()


def _as_list(value: object) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError
    return value


def _elements(value: object) -> list[str]:
    return [read_element(number.removesuffix(".0")) for number in _as_list(value)]


def _points(value: object) -> list[list[float]]:
    return [[float(x), float(y), float(z)] for x, y, z in map(_as_list, _as_list(value))]


def _unit(value: str | None) -> str | None:
    if value is not None and value.lower() not in ("bohr", "angstrom"):
        raise ValueError
    return value and value.lower()
