"""Exact integration on quadrature nodes, by a junction tree."""
