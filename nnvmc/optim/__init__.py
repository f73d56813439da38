"""Optimisers, and the per-walker derivatives that they work from."""
