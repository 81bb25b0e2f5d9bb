"""Gauss rules of an arbitrary measure."""

import numpy as np
from scipy.linalg import eigh_tridiagonal

from anovaspline.arrays import Floats, compiled

# Polynomials in sin(απ(u − ½)) put Gauss nodes almost evenly, as a thin ridge needs, in place of
# crowding them at the ends (Kosloff and Tal-Ezer's map). At α = 1 the map is flat at the ends.
_ALPHA = 0.85
_EXACT_RATIO = 1.25  # A measure is its own rule if it has at most so many points for each node.


@compiled
def _jacobi_matrix(x: Floats, masses: Floats, size: int) -> tuple[Floats, Floats]:
    """Return the three-term recurrence of the measure's orthonormal polynomials.

    Stieltjes's procedure gives the Jacobi matrix's diagonal and the entries beside it.
    """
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
    return diagonal, beside


def is_exact(points: int, size: int) -> bool:
    """Tell whether a measure has so few points that it serves as its own rule."""
    return points <= _EXACT_RATIO * size


class GaussRules:
    """Nodes and positive masses that stand in for `masses` at sorted points u of [0, 1].

    A rule with Q nodes integrates polynomials of degree 2Q − 1 in sin(απ(u − ½)) exactly. It
    carries the measure's own detail in its masses, so the nodes need only resolve the rest of the
    integrand. They are the eigenvalues of the measure's Jacobi matrix (Golub and Welsch's method).
    """

    def __init__(self, u: Floats, masses: Floats) -> None:
        starts = np.flatnonzero(np.diff(u, prepend=-1))
        self.points, self.masses = u[starts], np.add.reduceat(masses, starts)
        self.total = self.masses.sum()
        self._mapped = np.sin(_ALPHA * np.pi * (self.points - 0.5))
        self._recurrence = np.empty(0), np.empty(0)

    def __call__(self, size: int) -> tuple[Floats, Floats]:
        """Return the rule with `size` nodes, or the measure itself if that has few more points."""
        if is_exact(len(self.points), size):
            return self.points, self.masses
        diagonal, beside = self._recurrence
        if len(diagonal) < size:  # A longer recurrence begins with every shorter one.
            diagonal, beside = _jacobi_matrix(self._mapped, self.masses / self.total, 2 * size)
            self._recurrence = diagonal, beside
        nodes, vectors = eigh_tridiagonal(diagonal[:size], beside[: size - 1], check_finite=False)
        u = 0.5 + np.arcsin(nodes.clip(-1, 1)) / (_ALPHA * np.pi)
        return u.clip(0, 1), np.maximum(self.total * vectors[0] ** 2, 1e-300)

    def piecewise(self, breaks: Floats, order: int) -> tuple[Floats, Floats]:
        """Return the rule with `order` nodes between each two breaks.

        A point on a break is a node by itself, so it may belong to the piece on either side.
        """
        piece = np.searchsorted(breaks, self.points) + np.searchsorted(breaks, self.points, "right")
        cuts = np.flatnonzero(np.diff(piece)) + 1
        rules = []
        for u, masses in zip(np.split(self.points, cuts), np.split(self.masses, cuts), strict=True):
            if not is_exact(len(u), order):
                nodes, masses = GaussRules((u - u[0]) / np.ptp(u), masses)(order)
                u = u[0] + np.ptp(u) * nodes
            rules.append((u, masses))
        nodes, masses = np.hstack(rules)
        return nodes, masses
