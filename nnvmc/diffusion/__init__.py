"""Fixed-node diffusion Monte Carlo on a stored wave function."""
