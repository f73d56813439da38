"""The training step under several XLA presets, flag sets and config values."""

from nnvmc.sweep.run import sweep

__all__ = ["sweep"]
