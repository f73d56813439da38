"""Training one wave function on several molecules."""
