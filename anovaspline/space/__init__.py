"""Axes × terms: tensor-product spaces, their sums over rows, and identifiability."""
