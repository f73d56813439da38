"""Molecules in the YAML form of DeepQMC and OneQMC."""

import logging
from typing import Any

import yaml

from nnvmc.errors import InputError, suggestion
from nnvmc.systems.elements import read_element
from nnvmc.systems.formats.geometry import Geometry, check_atom_count

_log = logging.getLogger(__name__)

_KEYS = {"coords", "charges", "charge", "spin", "unit", "extras"}


def parse_yaml(text: str, source: str) -> Geometry:
    """Read `coords` and `charges`, and any `charge`, `spin` and `unit`. The default is bohr."""
    try:
        # This loader makes only text, lists and mappings, so no tag can build an object.
        entries = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{source}, line {mark.line + 1}" if mark else source
        raise InputError(f"{where} is not valid YAML. Correct the file.") from None

    def field(name: str, wanted: str, convert: Any) -> Any:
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
    charge, spin = (field(name, "an integer", _integer) for name in ("charge", "spin"))
    if unknown := entries.keys() - _KEYS:
        key = min(unknown)[:40]
        _log.warning("%s: the key %r is ignored. %s", source, key, suggestion(key, sorted(_KEYS)))
    return Geometry(symbols, coords, unit, charge, spin)


def _as_list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError
    return value


def _elements(value: Any) -> list[str]:
    return [read_element(number.removesuffix(".0")) for number in _as_list(value)]


def _points(value: Any) -> list[list[float]]:
    return [[float(x), float(y), float(z)] for x, y, z in map(_as_list, _as_list(value))]


def _unit(value: Any) -> str:
    unit = "bohr" if value is None else value.lower()
    if unit not in ("bohr", "angstrom"):
        raise ValueError
    return unit


def _integer(value: Any) -> int | None:
    return None if value is None else int(value)
