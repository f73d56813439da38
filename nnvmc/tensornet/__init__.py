"""The tensor-network solver of an active space."""

from nnvmc.tensornet.run import contract

__all__ = ["contract"]
