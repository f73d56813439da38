"""Molecules: reading them, the built-in ones, and their Hartree-Fock orbitals."""
