"""Where a run's first parameters, baseline and target come from."""
