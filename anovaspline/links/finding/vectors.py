"""Compiled sums over rows, for the thousands of small regressions that a search for links makes.

With a few hundred rows, a call to NumPy takes longer than its arithmetic.
"""

import numpy as np

from anovaspline.arrays import Floats, compiled, inverse_roots


@compiled
def inner(a: Floats, b: Floats) -> float:
    """Return Σ a_i b_i."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@compiled
def weighted_inner(a: Floats, b: Floats, w: Floats) -> float:
    """Return Σ w_i a_i b_i."""
    total = 0.0
    for i in range(len(a)):
        total += w[i] * a[i] * b[i]
    return total


@compiled
def add_multiple(out: Floats, factor: float, x: Floats) -> None:
    """Add factor · x to `out`."""
    for i in range(len(out)):
        out[i] += factor * x[i]


@compiled
def inverse_gram_root(X: Floats, w: Floats, ridge: float) -> Floats:
    """Return the lower triangular W with WᵀW = (X diag(w) Xᵀ + ridge · I)⁻¹."""
    gram = np.zeros((1, len(X), len(X)))
    for a in range(len(X)):
        for b in range(a + 1):
            gram[0, a, b] = weighted_inner(X[a], X[b], w)
        gram[0, a, a] += ridge
    return inverse_roots(gram)[0]
