"""A `system.molecule` that names several sources: a list, or a folder."""

import ast
import json
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnvmc.errors import InputError
from nnvmc.systems.builtin import builtins
from nnvmc.systems.elements import SYMBOLS
from nnvmc.systems.formats import ase_atoms, mole
from nnvmc.systems.formats.files import is_molecule_file
from nnvmc.systems.formats.text import FORMATS

_LONGEST_LIST = 10**7  # characters


class _JsonNames(ast.NodeTransformer):
    """But for three names, a list in JSON is a Python literal."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant({"null": None, "true": True, "false": False}.get(node.id, node.id))


def spelt_out(system: dict[str, Any]) -> dict[str, Any]:
    """The `system` section as JSON can hold it, whatever Python object its `molecule` is."""
    value = system.get("molecule")
    if _is_instance(value, "pyscf.gto", "MoleBase"):
        return mole.spelt_out(system)
    if _is_instance(value, "ase", "Atoms"):
        return ase_atoms.spelt_out(system)
    if isinstance(value, os.PathLike):
        return system | {"molecule": os.fspath(value)}
    if not isinstance(value, list | tuple):
        return system

    def plain(entry: object) -> object:
        keys = spelt_out(dict(entry) if isinstance(entry, Mapping) else {"molecule": entry})
        return keys["molecule"] if list(keys) == ["molecule"] else keys

    try:
        return system | {"molecule": json.dumps(list(map(plain, value)), ensure_ascii=False)}
    except TypeError:
        raise _not_a_list(repr(value)) from None


def entries(text: str) -> list[dict[str, Any]]:
    """The keys of `system` that each source sets: `molecule`, and any of its own."""
    found = []
    for entry in _listed(text):
        entry = {"molecule": entry} if isinstance(entry, str) else entry
        if not isinstance(entry, dict) or not isinstance(entry.get("molecule"), str):
            raise _not_a_list(text)
        found += [entry | {"molecule": name} for name in _in_folder(entry["molecule"].strip())]
    if not found:
        raise _not_a_list(text)
    return found


def _is_instance(value: object, module: str, name: str) -> bool:
    """Without importing the module: whoever made such an object has done that."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _listed(text: str) -> list[object]:
    if os.path.exists(os.path.expanduser(text)):
        return [text]
    is_bracketed = text[:1] + text[-1:] == "[]"
    if is_bracketed and re.search("['\"]", text) and len(text) < _LONGEST_LIST:
        try:
            return list(ast.literal_eval(_JsonNames().visit(ast.parse(text, mode="eval"))))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise _not_a_list(text) from None
    # A shell removes the quotes. Names then differ from inline atoms by having no numbers.
    names = [name.strip() for name in (text[1:-1] if is_bracketed else text).split(",")]
    if all(re.fullmatch(r"(?![-+.\deEdD]+$)[^\s;'\"\[\]{}]+", name) for name in names):
        return list(names)
    if text.startswith("["):
        raise _not_a_list(text)
    return [text]


def _in_folder(text: str) -> list[str]:
    """A folder's geometry files, or else `text` itself."""
    if text in builtins() or text in SYMBOLS or not os.path.isdir(os.path.expanduser(text)):
        return [text]
    try:
        paths = [path for path in Path(text).expanduser().iterdir() if path.name[0] != "."]
    except OSError as error:
        raise InputError(f"Cannot read {text}: {error.strerror}. Check system.molecule.") from None
    files = [path for path in paths if not path.is_dir() and is_molecule_file(path)]
    if not files:
        raise InputError(
            f"The folder {text} holds no file that is named as one of {FORMATS}. Check "
            "system.molecule."
        )
    return [str(path) for path in sorted(files, key=_numbers_by_value)]


def _numbers_by_value(path: Path) -> tuple[list[float | str], str]:
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?)", path.name)
    return [float(part) if i % 2 else part for i, part in enumerate(parts)], path.name


def _not_a_list(text: str) -> InputError:
    return InputError(
        f"system.molecule is {text[:80]}, which is not a list of molecules. Write it as in "
        "['H2', 'water.xyz', {'molecule': 'Li', 'charge': 1}]."
    )
