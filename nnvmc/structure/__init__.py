"""Equilibrium structures and harmonic frequencies from noisy forces."""

from nnvmc.structure.run import optimize

__all__ = ["optimize"]
