"""An active space's orbitals and integrals, from PySCF."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnvmc.chemistry.localisation import localising_rotation
from nnvmc.chemistry.stable_scf import converge
from nnvmc.errors import InputError

if TYPE_CHECKING:
    from pyscf.gto import Mole


class Orbitals(NamedTuple):
    """Here the majority spin is called up."""

    core: np.ndarray  # (functions, frozen orbitals)
    active: np.ndarray  # (functions, sites)
    start: np.ndarray  # (sites,): the configuration that lies nearest to Hartree-Fock
    hartree_fock: np.ndarray  # its energy, Ha


class Integrals(NamedTuple):
    """H = constant + sum h_pq E_pq + 1/2 sum (pq|rs) (E_pq E_rs - delta_qr E_ps), in hartree."""

    constant: float  # the nuclei and the frozen core
    one_body: np.ndarray
    two_body: np.ndarray


def choose_orbitals(mole: "Mole", n_core: int, n_active: int, localise: bool) -> Orbitals:
    """The Hartree-Fock orbitals above the core, or localised combinations of them."""
    solution = converge(mole)
    if not solution.converged:
        raise InputError(
            "Hartree-Fock did not converge, so its orbitals define no active space. Check the "
            "geometry and system.spin, or change contract.basis."
        )
    order = np.argsort(-solution.mo_occ, kind="stable")
    chosen = order[n_core : n_core + n_active]
    active = solution.mo_coeff[:, chosen]
    rotation = _rotation_to_sites(mole, active) if localise else np.eye(n_active)
    occupations = np.stack([solution.mo_occ[chosen] > n for n in (0, 1)]) @ rotation**2
    # Rounding the two spins out of step makes half-filled sites alternate.
    counts = np.floor(np.cumsum(occupations, 1) + np.array([[0.75], [0.25]])).astype(int)
    up, down = np.diff(counts, prepend=0)
    core = solution.mo_coeff[:, order[:n_core]]
    return Orbitals(core, active @ rotation, 2 * up + down, np.array(solution.e_tot))


def integrals(mole: "Mole", orbitals: Orbitals) -> Integrals:
    from pyscf import lib, scf

    density, core_hamiltonian = 2 * orbitals.core @ orbitals.core.T, scf.hf.get_hcore(mole)
    with lib.with_omp_threads(1):
        coulomb, exchange = scf.hf.get_jk(mole, density)
    fock = core_hamiltonian + coulomb - exchange / 2
    constant = mole.energy_nuc() + np.sum(density * (core_hamiltonian + fock)) / 2
    one_body = orbitals.active.T @ fock @ orbitals.active
    return Integrals(float(constant), one_body, _repulsion(mole, orbitals.active))


def spin_excess(n_orbitals: int, n_electrons: int, spin: int) -> Integrals:
    """S^2 - S_z (S_z + 1), which is 0 for the multiplicity `spin` + 1 and positive for the others.

    By Dirac's identity, S^2 = N (4 - N) / 4 - 1/2 sum_pq (E_pq E_qp - E_pp).
    """
    constant = (n_electrons * (4 - n_electrons) - spin * (spin + 2)) / 4
    unit = np.eye(n_orbitals)
    return Integrals(constant, 0 * unit, -np.einsum("ps,qr->pqrs", unit, unit))


def _repulsion(mole: "Mole", orbitals: np.ndarray) -> np.ndarray:
    from pyscf import ao2mo, lib

    with lib.with_omp_threads(1):
        return ao2mo.restore(1, ao2mo.full(mole, orbitals), orbitals.shape[1])


def _rotation_to_sites(mole: "Mole", orbitals: np.ndarray) -> np.ndarray:
    """To the orbitals nearest to single Löwdin functions, with neighbours side by side.

    The order is that of the exchange integrals' Fiedler vector (Barcza et al., arXiv:1008.4607).
    """
    overlaps, vectors = np.linalg.eigh(mole.intor("int1e_ovlp"))
    on_functions = orbitals.T @ (vectors * np.sqrt(np.abs(overlaps))) @ vectors.T
    rotation = localising_rotation(on_functions.T)
    exchange = np.einsum("pqpq->pq", _repulsion(mole, orbitals @ rotation))
    modes = np.linalg.eigh(np.diag(exchange.sum(1)) - exchange)[1]
    return rotation[:, np.argsort(modes[:, min(1, len(modes) - 1)], kind="stable")]
