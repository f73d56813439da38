"""Restricted (open-shell) Hartree-Fock through PySCF, which is imported on first use."""

import contextlib
import logging
import warnings
from typing import Any

import numpy as np

from nnvmc.chemistry.bases import fitting_basis
from nnvmc.chemistry.gaussians import GaussianOrbitals
from nnvmc.errors import InputError
from nnvmc.systems.molecule import Molecule

_log = logging.getLogger(__name__)


def pyscf_molecule(molecule: Molecule, basis: str, key: str = "pretrain.basis") -> Any:
    """The molecule as a PySCF `Mole`, with the majority spin as alpha. `key` named the basis."""
    from pyscf import gto

    atoms = list(zip(molecule.symbols, molecule.coords, strict=True))
    options: dict[str, Any] = {"charge": molecule.charge, "spin": abs(molecule.spin)}
    options["basis"] = _bases(molecule, basis)
    options["ecp"] = dict.fromkeys(molecule.ecp_elements, molecule.ecp)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # advice to install a package, repeated by the error
            mole = gto.M(atom=atoms, unit="bohr", verbose=0, **options)
    except (RuntimeError, KeyError, ValueError, OSError):
        mole = None
    if mole is None or mole.nao < max(molecule.n_up, molecule.n_down):
        raise InputError(
            f"PySCF has no basis {basis!r} that covers the elements and electrons of "
            f"{molecule.formula}. Set {key} to another, such as def2-svp"
            + (", or set pretrain.steps=0." if key == "pretrain.basis" else ".")
        )
    return mole


def basis_name(molecule: Molecule, basis: str) -> str:
    """What `basis` stands for under the molecule's pseudopotential."""
    return " and ".join(sorted(set(_bases(molecule, basis).values())))


def _bases(molecule: Molecule, basis: str) -> dict[str, str]:
    if not molecule.ecp:
        return dict.fromkeys(molecule.symbols, basis)
    covered = molecule.ecp_elements
    return {x: fitting_basis(basis, molecule.ecp, x in covered) for x in molecule.symbols}


def check_all_electron(molecule: Molecule, basis: str, key: str) -> None:
    """A basis that leaves the core to a pseudopotential would give hopeless orbitals."""
    from pyscf import gto

    for symbol in sorted(set(molecule.symbols) - set(molecule.ecp_elements)):
        has_no_core = False
        # PySCF fails in several ways on a name that it knows only as a basis.
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            has_no_core = bool(gto.basis.load_ecp(_bases(molecule, basis)[symbol], symbol))
        if has_no_core:
            raise InputError(
                f"The basis {basis} has no functions for the core of {symbol}. Set {key} to an "
                "all-electron one, such as 3-21g, or set system.ecp."
            )


def majority_first(molecule: Molecule) -> tuple[str, str]:
    """Our names for PySCF's alpha and beta."""
    return ("up", "down") if molecule.spin >= 0 else ("down", "up")


def converge(mole: Any) -> Any:
    """PySCF's solution, after a second-order solver has had its try if need be."""
    from pyscf import lib, scf

    # Threaded sums vary from run to run, and would rotate degenerate orbitals differently.
    with lib.with_omp_threads(1):
        solution = scf.RHF(mole)
        solution.chkfile = None
        solution.run()
        if not solution.converged:
            solution = solution.newton().run(solution.make_rdm1()).undo_soscf()
    return solution


def solve(molecule: Molecule, basis: str) -> tuple[GaussianOrbitals, float]:
    """Each electron's orbital, spin-up first, in float64; and the total energy in hartree."""
    mole = pyscf_molecule(molecule, basis)
    solution = converge(mole)
    if not solution.converged:
        _log.info("Hartree-Fock did not converge; pre-training uses its last orbitals.")

    occupied = [solution.mo_coeff[:, solution.mo_occ > n] for n in (0, 1)]
    coefficients = np.hstack(occupied if molecule.spin >= 0 else occupied[::-1])
    return cartesian_orbitals(mole, coefficients), float(solution.e_tot)


def cartesian_orbitals(mole: Any, coefficients: np.ndarray) -> GaussianOrbitals:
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
    arrays: list[Any] = [
        np.array([nucleus for nucleus, _ in primitives], np.int32),
        np.array([exponent for _, exponent in primitives]),
        contractions,
        np.array([function[0] for function in functions], np.int32),
        np.eye(powers.max() + 1)[powers],
        mole.cart2sph_coeff() @ coefficients,
    ]
    return GaussianOrbitals(*arrays)
