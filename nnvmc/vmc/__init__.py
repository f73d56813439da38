"""Variational Monte Carlo as pure functions."""
