"""Where a training step's time and memory go."""

from nnvmc.profiling.run import profile

__all__ = ["profile"]
