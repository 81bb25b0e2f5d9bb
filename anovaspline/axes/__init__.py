"""One column as the core sees it: a base measure, a basis and quadrature rules."""
