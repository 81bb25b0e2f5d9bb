"""The `Basis` interface, and what the core derives from a basis's values alone."""

from abc import ABC, abstractmethod
from functools import cache

import numpy as np
from numpy.polynomial import legendre

from anovaspline.arrays import Floats, Ints, any_outside, gauss_legendre
from anovaspline.errors import PluginError

_POINTS = 12  # Derivatives are exact for pieces of lower degree than this.


class Basis(ABC):
    """A space of functions on [0, 1] that includes the constants.

    A subclass is a frozen dataclass whose fields have defaults and JSON values. It supplies
    `size` and `evaluate`. In every method, `breaks` is a partition of [0, 1], ends included.
    """

    @abstractmethod
    def size(self, breaks: Floats) -> int:
        """Return the number J of basis functions."""

    @abstractmethod
    def evaluate(self, breaks: Floats, x: Floats) -> tuple[Ints, Floats]:
        """Return the run of functions that may be non-zero at each of n points of [0, 1].

        Returns `first` of shape (n,) and `values` of shape (n, width), such that
        ``values[i, k]`` is function number ``first[i] + k`` at ``x[i]``. The width is the same
        in every call with these breaks, and ``first + width`` is at most J.
        """

    def quadrature(self, breaks: Floats, order: int) -> tuple[Floats, Floats]:
        """Return increasing nodes and positive masses on [0, 1] that improve as `order` grows.

        The default is the Gauss–Legendre rule with `order` nodes on each piece.
        """
        return gauss_legendre(breaks, order)

    def roughness(self, breaks: Floats, derivative: int) -> Floats:
        """Return a matrix D (any, J) such that |Dθ|² is the roughness of g = Σ θ_j B_j.

        The default is ∫ (g⁽ᵈ⁾)² for d = `derivative` (1, 2 or 3), plus each squared jump of a
        lower derivative g⁽ᵏ⁾ times h^(2(k − d) + 1), as if it were spread over a piece of
        width h. Only constants may have no roughness when d = 1.
        """
        _, masses = gauss_legendre(breaks, _POINTS)
        inside = derivatives(self, breaks, derivative)[:, 1:-1].reshape(len(masses), -1)
        rows = [np.sqrt(masses)[:, None] * inside]
        h = (breaks[2:] - breaks[:-2])[:, None] / 2
        for k in range(derivative):
            values = derivatives(self, breaks, k)
            rows.append(h ** (k - derivative + 0.5) * (values[1:, 0] - values[:-1, -1]))
        return np.vstack(rows)


def checked_runs(basis: Basis, breaks: Floats, x: Floats, size: int) -> tuple[Ints, Floats]:
    """Call `Basis.evaluate` and check the result, since the compiled kernels check no index."""
    first, values = basis.evaluate(breaks, x)
    first, values = np.ascontiguousarray(first, np.int64), np.ascontiguousarray(values, float)
    shaped = first.shape == x.shape == values.shape[:1] and values.ndim == 2
    if not shaped or values.shape[1] > size or any_outside(first, 0, size - values.shape[1]):
        raise PluginError(
            f"{basis}.evaluate must return first of shape (n,) and values of shape (n, width), "
            f"with 0 <= first <= size - width. For n = {len(x)} and size = {size} it gave shapes "
            f"{first.shape} and {values.shape}, and first from {first.min(initial=0)} to "
            f"{first.max(initial=0)}. Mind the point x = 1, which belongs to the last piece."
        )
    return first, values


def dense(first: Ints, values: Floats, size: int) -> Floats:
    """Return runs of non-zero entries as a matrix of shape (n, size)."""
    matrix = np.zeros((len(first), size))
    np.put_along_axis(matrix, first[:, None] + np.arange(values.shape[1]), values, axis=1)
    return matrix


def design_matrix(basis: Basis, breaks: Floats, x: Floats) -> Floats:
    """Return every basis function at every point, of shape (n, J)."""
    size = basis.size(breaks)
    return dense(*checked_runs(basis, breaks, x, size), size)


def derivatives(basis: Basis, breaks: Floats, k: int) -> Floats:
    """Return the k-th derivatives on each piece at its left end, its Gauss nodes and its right end.

    They are those of the polynomial through the values at the nodes. Shape (pieces, points, J).
    """
    widths = np.diff(breaks)
    values = design_matrix(basis, breaks, gauss_legendre(breaks, _POINTS)[0])
    values = values.reshape(len(widths), _POINTS, -1)
    return _differentiation(k) @ values * (2 / widths[:, None, None]) ** k


@cache
def _differentiation(k: int) -> Floats:
    """Return the matrix that takes values at the Gauss nodes of [−1, 1] to k-th derivatives."""
    nodes, _ = legendre.leggauss(_POINTS)
    cardinal = np.linalg.inv(legendre.legvander(nodes, _POINTS - 1))
    return np.transpose(legendre.legval(np.r_[-1, nodes, 1], legendre.legder(cardinal, k)))
