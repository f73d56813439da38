"""The built-in wave functions, and the checks of a user's own."""
