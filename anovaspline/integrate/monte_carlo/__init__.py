"""Integration by sequential Monte Carlo, for fields with no small junction tree."""
