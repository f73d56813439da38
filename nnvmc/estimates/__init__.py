"""Means of correlated samples, their errors, and reasons to distrust them."""
