"""Molecular dynamics of many replicas on a fitted potential."""

from nnvmc.dynamics.run import md

__all__ = ["md"]
