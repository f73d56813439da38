"""Which Gaussian basis each element gets: the one that was named, wherever that fits."""

import functools
import re
import warnings

import scipy.linalg

from nnvmc.systems import pseudopotentials
from nnvmc.systems.elements import SYMBOLS, atomic_number
from nnvmc.systems.molecule import Molecule

# These have all electrons of every element up to xenon. The second is by Jorge and co-workers.
_SMALL, _POLARISED = "3-21g", "dzp"
_LEAST_BINDING = 0.85  # of a 1s electron's exact energy; STO-3G gives 0.93 and more


def element_bases(molecule: Molecule, basis: str) -> dict[str, str]:
    ecp = dict.fromkeys(molecule.ecp_elements, molecule.ecp)
    return {x: fitting_basis(basis, x, ecp.get(x)) for x in sorted(set(molecule.symbols))}


def pyscf_bases(molecule: Molecule, basis: str) -> dict[str, str | list[list]]:
    """As `Mole.basis`.

    The pseudopotentials' sets repeat their exponents in shell after shell. Merging those shells
    leaves the functions as they are, and makes a metal's integrals ten times as fast.
    """
    from pyscf.gto.basis.parse_nwchem import optimize_contraction

    return {
        x: (x in molecule.ecp_elements and optimize_contraction(_shells(name, x))) or name
        for x, name in element_bases(molecule, basis).items()
    }


@functools.cache
def fitting_basis(basis: str, symbol: str, ecp: str | None) -> str:
    """`basis` if it suits this atom with the pseudopotential `ecp` or none; else its counterpart.

    A contracted basis has the shapes of one kind of atom, and is poor for another. A name that
    PySCF does not know is returned as it is, so that it can be refused.
    """
    folded = re.sub(r"[-_ ]", "", basis.lower())
    if not any(_shells(basis, x) for x in (symbol, *SYMBOLS)):
        return basis
    size = re.search(r"v([dtq5])z$", folded)
    zeta, aug = size[1] if size else "d", "aug-" * ("aug" in folded)
    names = sorted(pseudopotentials.NAMES, key=len, reverse=True)
    made_for = next((x for x in names if folded.startswith(x.replace("-", ""))), None)
    if ecp is None:
        own = f"{aug}cc-pv{zeta}z" if made_for else basis
        is_small = folded.startswith(("sto", "min", "321"))
        return own if _has_core(own, symbol) else _SMALL if is_small else _POLARISED
    if made_for and _shells(basis, symbol) and _core(made_for, symbol) == _core(ecp, symbol):
        return basis
    # PySCF's tables have gaps: no bfd-vdz for Sc to Cu, and few augmented or quintuple sets.
    family = "bfd-v{1}z" if ecp == "bfd" else ecp + "-{0}cc-pv{1}z"
    nearest = (family.format(prefix, n) for n in (zeta, "t", "d") for prefix in (aug, ""))
    return next(name for name in nearest if _shells(name, symbol))


def _core(ecp: str, symbol: str) -> int | None:
    table = pseudopotentials.table(ecp, symbol)
    return table.electrons if table else None


def _has_core(basis: str, symbol: str) -> bool:
    """Whether the s functions can bind one electron to the bare nucleus, at -Z^2 / 2 Ha."""
    from pyscf import gto

    shells = [shell for shell in _shells(basis, symbol) if shell[0] == 0]
    if not shells:
        return False
    atom = gto.M(atom=symbol, basis={symbol: shells}, spin=None, verbose=0)
    hamiltonian = atom.intor("int1e_kin") + atom.intor("int1e_nuc")
    lowest = scipy.linalg.eigvalsh(hamiltonian, atom.intor("int1e_ovlp"))[0]
    return bool(lowest < -_LEAST_BINDING * atomic_number(symbol) ** 2 / 2)


def _shells(basis: str, symbol: str) -> list[list]:
    """Empty if PySCF has no such basis for the element."""
    from pyscf import gto

    try:
        with warnings.catch_warnings(action="ignore"):  # advice to install a package
            return list(gto.format_basis({symbol: basis})[symbol])
    except (RuntimeError, KeyError, ValueError, OSError, AssertionError):
        return []
