"""From settings to compiled programs, and the loops that run them."""
