"""Elements from the atom names and types of force fields, in which CA is a carbon."""

import re

from nnvmc.systems.elements import SYMBOLS, read_element


def element_of_name(name: str, has_two_letters: bool | None) -> str:
    """`has_two_letters` decides between the likes of C and Ca, if the file can tell."""
    letters = re.sub(r"^[0-9]+|[^A-Za-z].*", "", name.strip().lstrip("0123456789"))
    one, two = letters[:1].upper(), letters[:2].capitalize()
    if letters[:2].istitle() and letters[1:] and has_two_letters:
        return read_element(two)
    if two == one or two not in SYMBOLS:
        is_heavy = has_two_letters and one not in "HCNOSP"  # as in PT
        return read_element(two if is_heavy else one)
    if one not in "HCNOSP" or two in ("Cl", "Si") or letters[:2] == two or has_two_letters:
        return two
    if has_two_letters is None:
        raise ValueError(f"the atom {name.strip()!r} has no element, and may be {one} or {two}")
    return one
