"""Restricted (open-shell) Hartree-Fock through PySCF, which is imported on first use."""

import warnings
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnvmc.chemistry.bases import element_bases, pyscf_bases
from nnvmc.chemistry.gaussians import GaussianOrbitals
from nnvmc.chemistry.stable_scf import converge
from nnvmc.errors import InputError
from nnvmc.systems.builtin import display_name
from nnvmc.systems.molecule import Molecule

if TYPE_CHECKING:
    from pyscf.gto import Mole


class Solution(NamedTuple):
    orbitals: GaussianOrbitals  # of each electron, spin-up first, in float64
    energy: float  # Ha
    converged: bool


def pyscf_molecule(molecule: Molecule, basis: str, key: str = "pretrain.basis") -> "Mole":
    """The molecule as a PySCF `Mole`, with the majority spin as alpha. `key` named the basis."""
    from pyscf import gto

    atoms = list(zip(molecule.symbols, molecule.coords, strict=True))
    options: dict[str, object] = {"charge": molecule.charge, "spin": abs(molecule.spin)}
    options["basis"] = pyscf_bases(molecule, basis)
    options["ecp"] = dict.fromkeys(molecule.ecp_elements, molecule.ecp)
    try:
        with warnings.catch_warnings(action="ignore"):  # advice to install a package
            mole = gto.M(atom=atoms, unit="bohr", verbose=0, **options)
    except (RuntimeError, KeyError, ValueError, OSError, AssertionError):
        mole = None
    if mole is None or mole.nao < max(molecule.n_up, molecule.n_down):
        raise InputError(
            f"PySCF has no basis {basis!r} that covers the elements and electrons of "
            f"{display_name(molecule)}. Set {key} to another, such as cc-pvtz"
            + (", or set pretrain.steps=0." if key == "pretrain.basis" else ".")
        )
    return mole


def basis_name(molecule: Molecule, basis: str) -> str:
    """What `basis` stands for in this molecule, such as "cc-pvdz (H) and dzp (I)"."""
    elements: dict[str, list[str]] = {}
    for symbol, name in element_bases(molecule, basis).items():
        elements.setdefault(name, []).append(symbol)
    if len(elements) == 1:
        return next(iter(elements))
    return " and ".join(f"{name} ({', '.join(own)})" for name, own in elements.items())


def majority_first(molecule: Molecule) -> tuple[str, str]:
    """Our names for PySCF's alpha and beta."""
    return ("up", "down") if molecule.spin >= 0 else ("down", "up")


def solve(molecule: Molecule, basis: str) -> Solution:
    mole = pyscf_molecule(molecule, basis)
    solution = converge(mole)
    occupied = [solution.mo_coeff[:, solution.mo_occ > n] for n in (0, 1)]
    coefficients = np.hstack(occupied if molecule.spin >= 0 else occupied[::-1])
    orbitals = cartesian_orbitals(mole, coefficients)
    return Solution(orbitals, float(solution.e_tot), bool(solution.converged))


def cartesian_orbitals(mole: "Mole", coefficients: np.ndarray) -> GaussianOrbitals:
    from pyscf import gto

    primitives: list[tuple[int, float]] = []
    functions = []  # nucleus, powers, first primitive, weights
    for shell in range(mole.nbas):
        nucleus, degree = mole.bas_atom(shell), mole.bas_angular(shell)
        exponents = mole.bas_exp(shell)
        # libcint's Cartesian s and p functions carry the spherical harmonics' norm; others do not.
        norm = np.sqrt((2 * degree + 1) / (4 * np.pi)) if degree < 2 else 1.0
        for weights in mole.bas_ctr_coeff(shell).T * gto.gto_norm(degree, exponents) * norm:
            functions += [
                (nucleus, (x, y, degree - x - y), len(primitives), weights)
                for x in range(degree, -1, -1)
                for y in range(degree - x, -1, -1)
            ]
        primitives += [(nucleus, exponent) for exponent in exponents]

    contractions = np.zeros((len(primitives), len(functions)))
    for column, (_, _, start, weights) in enumerate(functions):
        contractions[start : start + len(weights), column] = weights
    powers = np.array([function[1] for function in functions])
    arrays = [
        np.array([nucleus for nucleus, _ in primitives], np.int32),
        np.array([exponent for _, exponent in primitives]),
        contractions,
        np.array([function[0] for function in functions], np.int32),
        np.eye(powers.max() + 1)[powers],
        mole.cart2sph_coeff() @ coefficients,
    ]
    return GaussianOrbitals._make(arrays)
