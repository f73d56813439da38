"""A SchNet potential, fitted to energies and forces with error bars."""

from nnvmc.potential.run import fit

__all__ = ["fit"]
