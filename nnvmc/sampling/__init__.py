"""Markov chains that sample |psi|^2."""
