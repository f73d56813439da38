"""Local operators: (O psi) / psi at a walker."""
