"""Neural-network variational Monte Carlo in JAX."""

__version__ = "0.1.0"
