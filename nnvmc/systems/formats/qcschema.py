"""QCSchema's JSON: a molecule, a list of them, or the input or result of a calculation."""

import functools
import json

import numpy as np

from nnvmc.systems.elements import read_element
from nnvmc.systems.formats import comment_line, statements
from nnvmc.systems.formats.geometry import Geometry, Parser, check_atom_count
from nnvmc.systems.formats.text import unsupported

_NESTED = "final_molecule", "molecule", "initial_molecule", "input_data"


def frames(text: str, source: str) -> list[Parser]:
    content = json.loads(text)
    records = content if isinstance(content, list) else [content]
    return [functools.partial(_molecule, source, record) for record in records]


def _molecule(source: str, record: object) -> Geometry:
    while isinstance(record, dict) and "symbols" not in record:
        record = next((record[key] for key in _NESTED if record.get(key)), None)
    if not isinstance(record, dict) or "geometry" not in record:
        raise unsupported(source, "it is JSON without QCSchema's symbols and geometry")
    entries = {key: value for key, value in record.items() if value is not None}
    labels = entries["symbols"]
    check_atom_count(source, len(labels))
    points = np.array(entries["geometry"], float)
    if points.size != 3 * len(labels):
        raise ValueError(f"it has {len(labels)} symbols, but {points.size} coordinates")
    is_real = entries.get("real", [True] * len(labels))
    atoms = [x for *x, real in zip(labels, points.reshape(-1, 3), is_real, strict=True) if real]

    if "fragment_charges" in entries:
        entries.setdefault("molecular_charge", sum(entries["fragment_charges"]))
    if "fragment_multiplicities" in entries:  # coupled to the highest spin, as in QCElemental
        unpaired = sum(x - 1 for x in entries["fragment_multiplicities"])
        entries.setdefault("molecular_multiplicity", unpaired + 1)
    return Geometry(
        [read_element(str(label)) for label, _ in atoms],
        [position.tolist() for _, position in atoms],
        statements.joined(statements.named(*entry, "the file") for entry in entries.items()),
        comment_line.unit(str(entries.get("units", ""))),
        "bohr",
    )
