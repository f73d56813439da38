"""Which spin a molecule's ground state has, and how near the higher spins lie."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnvmc.chemistry import fragments, huckel
from nnvmc.chemistry.spin_ladder import Ladder, ladder
from nnvmc.errors import InputError
from nnvmc.systems.builtin import display_name
from nnvmc.systems.elements import ground_state_spin, outer_electrons
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.units import PER_HARTREE

NEAR = 0.04  # Ha; training in a few thousand steps does not remove a state that is closer
_NAMES = "singlet", "doublet", "triplet", "quartet", "quintet", "sextet", "septet", "octet", "nonet"
# The lead in eV that a spin needs over a lower one and over a higher one. They differ because the
# correlation that the calculation lacks is larger between paired electrons.
_OVER_LOWER, _OVER_HIGHER = 0.45, 0.15
_SECOND_PAIR = 0.25  # eV; that correlation, added to states with two or more pairs broken
_FAR = 1.5  # eV; the Hückel gap of a molecule with octets whose higher spins can be ignored
_HUND = 0.03  # Ha for each unit of S(S + 1) in a neutral atom
_MOST_COMPARED, _MOST_SOLVED = 200, 7  # geometries of a scan


class SpinChoice(NamedTuple):
    spin: int  # N_up - N_down
    reason: str  # a clause for the log


def ground_spin(molecules: Sequence[Molecule]) -> SpinChoice:
    """The spin of one species at the most stable of these geometries, whose own spin is ignored.

    Raises `InputError` where it is too close to call.
    """
    name, lowest = display_name(molecules[0]), molecules[0].spin % 2
    cores = []
    for molecule in _least_strained(molecules):
        core = fragments.without_spectators(_bare(molecule))
        if core is None:
            return SpinChoice(0, "it consists of closed shells")
        if len(core.symbols) == 1:
            return _tabulated(core, name)
        if fragments.is_loose_cluster(core):
            return SpinChoice(lowest, "the single electrons of stretched bonds pair up")
        cores.append(fragments.mended(core))
        proviso = "" if cores[-1] == core else ", with stretched bonds at their usual length"
        if fragments.is_plain(cores[-1], lowest):
            return SpinChoice(lowest, f"its bonds and orbital gap rule out a higher spin{proviso}")
    if huckel.has_open_d_shell(cores[0]):
        raise _question(name, "it has a partly filled d shell", range(lowest, 7, 2))
    ladders = [x for x in map(ladder, cores) if x]
    if not ladders:
        cause = "its orbital gap is narrow, and no quick calculation settles it"
        raise _question(name, cause, [lowest, lowest + 2])
    spin, reason = _lowest_rung(min(ladders, key=lambda x: min(x.energies.values())), name)
    return SpinChoice(spin, reason + proviso)


def higher_spin_gap(molecule: Molecule) -> float:
    """Roughly E(lowest state of a higher multiplicity) - E(lowest of its own), in Ha.

    It is infinite where the higher ones are plainly far above, and at most 0 where that is unknown.
    """
    spin = abs(molecule.spin)
    if min(molecule.n_up, molecule.n_down) == 0 or molecule.lattice:
        return math.inf
    core = fragments.without_spectators(_bare(molecule))
    if core is None:
        return 0.0 if spin else math.inf
    if len(core.symbols) == 1:
        return _atomic_gap(core, spin)
    if fragments.is_plain(core, spin, _FAR):
        return math.inf
    if len(core.symbols) > 2 and fragments.is_loose_cluster(core):
        return 0.0
    if huckel.has_open_d_shell(core):
        return -_HUND * (spin + 2)
    energies = rungs.energies if (rungs := ladder(core)) else {}
    if spin + 2 not in energies:
        return min(huckel.gap(core, spin), 0.0) / PER_HARTREE["eV"]
    return min(energy for n, energy in energies.items() if n > spin) - energies[spin]


def _bare(molecule: Molecule) -> Molecule:
    """With all electrons and the lowest spin, so that all its states share their calculations."""
    return Molecule(molecule.symbols, molecule.coords, molecule.charge, molecule.spin % 2)


def _least_strained(molecules: Sequence[Molecule]) -> list[Molecule]:
    if len(molecules) == 1 or len(molecules[0].symbols) == 1:
        return [molecules[0]]
    compared = _spread(molecules, _MOST_COMPARED)
    strains = np.array([fragments.strain(molecule) for molecule in compared])
    relaxed = np.flatnonzero(strains <= strains.min() + 0.02)
    return _spread([compared[i] for i in relaxed], _MOST_SOLVED)


def _spread(molecules: Sequence[Molecule], most: int) -> list[Molecule]:
    chosen = np.linspace(0, len(molecules) - 1, min(most, len(molecules)))
    return [molecules[round(i)] for i in chosen]


def _tabulated(atom: Molecule, name: str) -> SpinChoice:
    electrons = atom.n_up + atom.n_down
    spin = ground_state_spin(atom.numbers[0], electrons) if electrons else 0
    if spin is None:
        raise _question(name, "this ion is not tabulated", range(atom.spin, 6, 2))
    kind = "ion" if atom.charge else "atom"
    return SpinChoice(spin, f"the free {atom.symbols[0]} {kind} is a {_NAMES[spin]}")


def _atomic_gap(atom: Molecule, spin: int) -> float:
    electrons = atom.n_up + atom.n_down
    ground = ground_state_spin(atom.numbers[0], electrons) if electrons else 0
    if ground is None:
        return 0.0
    if spin < ground:  # exchange grows as the shell contracts
        steps = (ground * (ground + 2) - spin * (spin + 2)) / 4
        return -_HUND * steps * (1 + max(atom.charge, 0) / 2)
    outer = outer_electrons(electrons) or 0  # moving an electron between d and s costs little
    return 0.0 if spin < min(outer, 12 - outer) else math.inf


def _lowest_rung(rungs: Ladder, name: str) -> SpinChoice:
    levels = {n: e * PER_HARTREE["eV"] + _SECOND_PAIR * (n > 3) for n, e in rungs.energies.items()}
    best, *others = sorted(levels, key=levels.__getitem__)
    leads = {n: levels[n] - levels[best] for n in others}
    rivals = [n for n in others if leads[n] < (_OVER_LOWER if n < best else _OVER_HIGHER)]
    other = (rivals or others)[0]
    finding = f"{leads[other]:.1f} eV below the {_NAMES[other]}, estimated from {rungs.method}"
    if rivals:
        raise _question(name, f"the {_NAMES[best]} lies only {finding}", sorted([best, *rivals]))
    return SpinChoice(best, f"the {_NAMES[best]} lies {finding}")


def _question(name: str, cause: str, spins: Sequence[int]) -> InputError:
    *first, last = (f"{n} ({_NAMES[n]})" for n in spins)
    return InputError(
        f"The ground-state spin of {name} is too close to call: {cause}. Set system.spin, which is "
        f"N_up - N_down, to {', '.join(first)} or {last}."
    )
