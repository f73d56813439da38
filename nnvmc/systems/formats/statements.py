"""Charges and spins as sources state them, and the one pair that follows from them all."""

import math
import re
from collections.abc import Iterable, Sequence

from nnvmc.errors import InputError, warn
from nnvmc.systems.elements import atomic_number
from nnvmc.systems.formats.geometry import NUMBER, Geometry, Statement, Statements, number

MULTIPLETS = ("singlet", "doublet", "triplet", "quartet", "quintet", "sextet", "septet", "octet")
KEYS = {
    "charge": r"charge|charg|i?chrg|icharg|chg|crg",
    "multiplicity": r"(?:spin[ _-]?)?(?:multiplic[a-z]{1,5}|multip?|mult?)|2s ?\+ ?1",
    "unpaired": r"n?unpaired(?:[ _]?electrons)?|uhf|nopen|magmom|magnetization|2s",
    "spin": r"spin(?:[ _]state)?",
}
OF_THE_WHOLE = r"total|tot|net|overall|molecular|molecule|mol|system|formal|num|n"
_ROUNDING = 0.1  # of a sum of printed partial charges


def charge(words: str, *readings: int, is_loose: bool = False) -> Statements:
    return Statements(charges=(Statement(words, readings, is_loose),))


def spin(words: str, *readings: int, is_loose: bool = False) -> Statements:
    return Statements(spins=(Statement(words, readings, is_loose),))


def joined(parts: Iterable[Statements]) -> Statements:
    return sum(parts, Statements())


def pair(words: str, net: str, multiplicity: str) -> Statements:
    """A charge and a multiplicity, as the input of most programs has them."""
    return of_kind("charge", net, words) + of_kind("multiplicity", multiplicity, words)


def named(key: str, value: object, where: str) -> Statements:
    """What an entry of a mapping states, which for most keys is nothing."""
    for kind, names in KEYS.items():
        if re.fullmatch(rf"(?:(?:{OF_THE_WHOLE})[ _-]?)?(?:{names})", key, re.IGNORECASE):
            return of_kind(kind, str(value), f"{f'{key}: {value}'[:60]!r} in {where}")
    return Statements()


def of_kind(kind: str, text: str, words: str, is_loose: bool = False) -> Statements:
    """`text` as the value of one of `KEYS`."""
    text = text.strip().lower()
    if kind == "charge":
        text = re.sub(r"^([0-9])([+-])$", r"\2\1", text.replace("neutral", "0").removesuffix("e"))
        return charge(words, *_whole(text), is_loose=is_loose)
    if text in MULTIPLETS:
        readings = [MULTIPLETS.index(text)]
    elif kind == "multiplicity":
        readings = [n - 1 for n in _whole(text) if n > 0]
    elif kind == "unpaired":
        readings = [abs(n) for n in _whole(text)]
    elif half := re.fullmatch(r"([13579])/2|([0-4]?)\.50*", text):
        readings = [int(half[1]) if half[1] else 2 * int(half[2] or 0) + 1]
    else:  # 2S to some programs, and 2S + 1 to others
        readings = [x for n in _whole(text) for x in ((n, n - 1) if n > 0 else (n,))]
    return spin(words, *readings, is_loose=is_loose)


def summed(name: str, values: Sequence[float], where: str) -> Statements:
    """What a column of partial charges or moments states. Zeros are only its default."""
    found = re.fullmatch(r"(\w*?)_?(charge|magmom)s?", name.lower())
    if not found or not any(values) or found[1] in ("nuclear", "core", "valence"):
        return Statements()
    total = sum(values)
    readings = [round(total)] if math.isfinite(total) else []
    readings = [n for n in readings if abs(total - n) <= _ROUNDING]
    words = f"the sum of {name} in {where}, {total:.3g},"
    is_loose = found[1] not in ("", "initial", "partial", "formal")  # others need not add up
    if found[2] == "charge":
        return charge(words, *readings, is_loose=is_loose)
    return spin(words, *map(abs, readings), is_loose=is_loose)


def settle(geometry: Geometry, net: int | None, unpaired: int | None) -> tuple[int, int | None]:
    """The charge and spin of a run, given the user's own. The spin is None if nobody states it."""
    protons, stated = sum(map(atomic_number, geometry.symbols)), geometry.stated
    spins = stated.spins
    if net is None:
        net = _agreed(stated.charges, "charge", range(-999, 1000), 0, "") or 0
    elif not _is_spins_charge(stated, protons, net):
        spins = ()
    n = protons - net
    if unpaired is None and 0 < n < 10**6:  # other counts have their own refusal
        misfit = f"does not fit {n} electrons. Check system.charge, which is {net}, or set"
        unpaired = _agreed(spins, "spin", range(-n, n + 1, 2), n % 2, misfit)
    return net, unpaired


def _whole(text: str) -> list[int]:
    value = number(text) if NUMBER.fullmatch(text) else math.inf
    return [round(value)] if abs(value) < 1000 and abs(value - round(value)) < 0.01 else []


def _is_spins_charge(stated: Statements, protons: int, net: int) -> bool:
    """A source's spin belongs to the source's charge."""
    if stated.charges:
        return any(net in x.readings or not x.readings for x in stated.charges)
    return net == 0 or not any((protons - n) % 2 == 0 for x in stated.spins for n in x.readings)


def _agreed(
    statements: Sequence[Statement], name: str, possible: range, usual: int, misfit: str
) -> int | None:
    firm = [x for x in statements if not x.is_loose]
    fits = [{n for n in x.readings if n in possible} for x in firm or statements]
    common = set.intersection(*fits) if fits else set()
    found = min(common) if len(common) == 1 else None
    key = "system.spin, which is N_up - N_down" if name == "spin" else "system.charge"
    if firm and found is None:
        for statement in (x for x, fit in zip(firm, fits, strict=True) if not fit):
            if statement.readings:
                raise InputError(f"{statement.words} {misfit} {key}.")
            raise InputError(f"{statement.words} cannot be read as a {name}. Set {key}.")
        if common:
            raise InputError(f"{firm[0].words} leaves the {name} open. Set {key}.")
        words = " and ".join(list(dict.fromkeys(x.words for x in firm))[:4])
        raise InputError(f"{words} disagree on the {name}. Correct one, or set {key}.")
    if statements and found != usual and not any(len(x.readings) == 1 for x in firm):
        outcome = "is not used" if found is None else f"is read as a {name} of {found}"
        warn(f"{(firm or statements)[0].words} {outcome}. Set {key}, to confirm or change that.")
    return found
