"""The audit: what each precision mode does to a trained wave function, on this device."""

from nnvmc.audit.run import audit

__all__ = ["audit"]
