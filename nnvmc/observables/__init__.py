"""What an evaluation can measure besides the energy: for each name, a module with that class."""

import re
from collections.abc import Sequence

from nnvmc.errors import InputError, suggestion

NAMES = "virial", "spin", "dipole", "forces", "density", "pairs"


def read_names(given: str | Sequence[str], source: str) -> tuple[str, ...]:
    """The observables in a list or in text with commas, in the order of `NAMES`."""
    text = given if isinstance(given, str) else ",".join(map(str, given))
    words = re.findall(r"[^\s,\[\]()'\"]+", text.lower())
    for word in (word for word in words if word not in (*NAMES, "all")):
        hint = suggestion(word, [*NAMES, "all"])
        raise InputError(f"{source} has {word[:40]!r}, which is no observable. {hint}")
    return tuple(name for name in NAMES if name in words or "all" in words)
