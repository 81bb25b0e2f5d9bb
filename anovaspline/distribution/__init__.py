"""Fitted distributions: their densities, draws, marginals and functionals."""
