"""Energies and their differences over geometries, charges and spins."""

from nnvmc.scan.run import scan

__all__ = ["scan"]
