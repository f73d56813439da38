"""Quantum chemistry in Gaussian bases, through PySCF: the starts of a wave function."""
