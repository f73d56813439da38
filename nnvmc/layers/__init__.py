"""Flax building blocks that take arrays or jets."""

from nnvmc.layers.dense import Dense
from nnvmc.layers.jastrow import PadeJastrow
from nnvmc.layers.norm import LayerNorm
from nnvmc.layers.orbitals import OrbitalHead

__all__ = ["Dense", "LayerNorm", "OrbitalHead", "PadeJastrow"]
