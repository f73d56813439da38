"""What the comment line of an xyz file says about its atoms. White space is single blanks."""

import re

from nnvmc.errors import InputError
from nnvmc.systems.formats.geometry import SpinHint

BARE_NUMBERS = re.compile(r"([+-]?[0-9])[\s,]+([1-9])")  # charge and multiplicity
_MULTIPLETS = ("singlet", "doublet", "triplet", "quartet", "quintet", "sextet", "septet")


def is_periodic(comment: str) -> bool:
    if pbc := re.search(r'\bpbc ?= ?("[^"]*"|\[[^]]*\]|\S+)', comment, re.IGNORECASE):
        return bool(re.search("[tT1]", pbc[1]))
    return bool(re.search(r"\blattice ?=", comment, re.IGNORECASE))


def unit(comment: str) -> str | None:
    """From `unit=bohr`, `in bohr` or `(bohr)`. A bare `bohr` may be about something else."""
    pattern = r'(?:\bunits? ?[=:] ?"?|\bin |\()(bohr|angstrom)s?\b(?![/^*])'
    found = re.search(pattern, comment, re.IGNORECASE)
    return found[1].lower() if found else None


def position_column(source: str, comment: str) -> int | None:
    """Where an extended xyz file says that x stands."""
    properties = re.search(r'\bproperties ?= ?"?(\S+)', comment, re.IGNORECASE)
    if not properties:
        return None
    column = 0
    for name, width in re.findall(r"\b(\w+):[SRIL]:([0-9]{1,3})", properties[1]):
        if name == "pos":
            return column
        column += int(width)
    raise InputError(f"{source} lists Properties without pos. Add pos:R:3 to its comment line.")


def charge_and_spin(comment: str) -> tuple[int | None, int | None]:
    """From `charge=1 multiplicity=2`, or a comment that is those two numbers alone."""
    if bare := BARE_NUMBERS.fullmatch(comment):
        return int(bare[1]), int(bare[2]) - 1
    multiplicity = _stated("(?:spin_)?multiplicity|mult", comment)
    charge = _stated("(?:total_|net_)?charge|chrg", comment)
    return charge, None if multiplicity is None else multiplicity - 1


def spin_hint(comment: str) -> SpinHint | None:
    """From `triplet`, or from `spin=N`, which is 2S to some programs and 2S + 1 to others."""
    if (number := _stated("spin", comment)) is not None:
        return SpinHint(f"spin={number}", (number, number - 1))
    words = set(re.findall(r"[a-z]+", comment.lower())).intersection(_MULTIPLETS)
    return SpinHint(min(words), (_MULTIPLETS.index(min(words)),)) if len(words) == 1 else None


def _stated(name: str, comment: str) -> int | None:
    """The integer after a name. `2+` is a charge, but `0.5` and `74-85-1` are something else."""
    number = r"([+-]?[0-9]{1,3}|[0-9][+-])(?:\.0*)?(?![0-9+-]|\.[0-9])"
    found = re.search(rf'\b(?:{name})"? ?[=:]? ?"?{number}', comment, re.IGNORECASE)
    if not found:
        return None
    return int(found[1][::-1] if found[1][-1] in "+-" else found[1])
