"""Gauss rules of an arbitrary measure."""

import numpy as np
from scipy.linalg import eigh_tridiagonal

from anovaspline.arrays import Floats, compiled

# Polynomials in sin(απ(u − ½)) put Gauss nodes almost evenly, as a thin ridge needs, in place of
# crowding them at the ends (Kosloff and Tal-Ezer's map).
_ALPHA = 0.85


@compiled
def _jacobi_matrix(x: Floats, masses: Floats, size: int) -> tuple[Floats, Floats]:
    """The recurrence of the measure's orthonormal polynomials, by Stieltjes's procedure."""
    diagonal, beside = np.zeros(size), np.zeros(size)
    current, previous = np.sqrt(masses), np.zeros(len(x))
    beta = 0.0
    for k in range(size):
        alpha = 0.0
        for i in range(len(x)):
            alpha += x[i] * current[i] ** 2
        square = 0.0
        for i in range(len(x)):
            previous[i] = (x[i] - alpha) * current[i] - beta * previous[i]
            square += previous[i] ** 2
        beta = np.sqrt(square)
        for i in range(len(x)):
            previous[i] /= beta
        diagonal[k], beside[k] = alpha, beta
        current, previous = previous, current
    return diagonal, beside[:-1]


def is_exact(points: int, size: int) -> bool:
    """Whether a measure has so few points that it serves as its own rule."""
    return points <= 1.25 * size


def gauss_rule(u: Floats, masses: Floats, size: int) -> tuple[Floats, Floats]:
    """Nodes and positive weights that stand in for `masses` at sorted points u of [0, 1].

    The rule carries the measure's own detail in its weights, so the nodes need only resolve the
    rest of the integrand (Golub and Welsch's method).
    """
    starts = np.flatnonzero(np.diff(u, prepend=-1))
    if is_exact(len(starts), size):
        return u[starts], np.add.reduceat(masses, starts)
    x = np.sin(_ALPHA * np.pi * (u - 0.5))
    total = masses.sum()
    nodes, vectors = eigh_tridiagonal(*_jacobi_matrix(x, masses / total, size))
    weights = np.maximum(total * vectors[0] ** 2, 1e-300)
    return np.clip(0.5 + np.arcsin(np.clip(nodes, -1, 1)) / (_ALPHA * np.pi), 0, 1), weights
