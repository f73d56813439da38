"""A run in its work directory: its stages, and the one driver that takes it through them."""
