"""Where a training step's time and memory go."""

from nnvmc.profiling.projection import what_if
from nnvmc.profiling.run import profile

__all__ = ["profile", "what_if"]
