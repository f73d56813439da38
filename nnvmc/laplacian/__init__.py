"""Ways to compute (laplacian psi) / psi."""
