"""The built-in wave functions."""
