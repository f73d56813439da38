"""Molecules: reading them, the built-in ones, and their pseudopotentials."""
