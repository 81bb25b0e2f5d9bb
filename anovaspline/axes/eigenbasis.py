"""Eigenbases: a column's non-constant functions, from the smoothest to the roughest.

The functions are scaled so that ∫ f′_i f′_j = δ_ij, and rotated so that the roughness is diagonal
too. So every penalty is a diagonal matrix, and the first k functions span the smoothest space of
dimension k. A term's resolution along an axis is that number k, its rank.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import linalg

from anovaspline.arrays import Floats, indicators
from anovaspline.bases import Basis
from anovaspline.bases.basis import derivatives, design_matrix

# A contrast between levels is given the size and the roughness of half a sine wave.
_CONTRAST_SIZE, _CONTRAST_ROUGHNESS = 0.5, np.pi**2
# A root of the roughness below this is rounding error, since the smoothest wave has π.
_LEAST_ROOT = 0.1
_JUMP = 1e-2  # A derivative is continuous if it jumps by less than this share of its greatest size.


@dataclass(frozen=True, eq=False)
class Eigenbasis:
    """K functions as `coefficients` (J, K) on an axis's basis, and the `roughness` (K,) of each."""

    coefficients: Floats
    roughness: Floats

    def __len__(self) -> int:
        return len(self.roughness)

    @cached_property
    def mean_squares(self) -> Floats:
        """The mean square of each function's coefficients, which is about that of its values."""
        return np.asarray((self.coefficients**2).mean(axis=0)).ravel()


@lru_cache(maxsize=64)
def spline_eigenbases(
    basis: Basis, packed_breaks: bytes, periodic: bool
) -> tuple[Floats, Eigenbasis, Eigenbasis]:
    """Return the constant function's coefficients (J,), and the two eigenbases.

    That of main effects is ordered by ∫ f‴², which leaves a Gaussian's x and x² free. That of
    interactions is ordered by ∫ f″², which leaves x free. The breaks come as bytes for the cache.
    """
    breaks = np.frombuffer(packed_breaks).copy()
    size = basis.size(breaks)
    nodes, _ = basis.quadrature(breaks, starting_order(basis, breaks) + 1)
    design = design_matrix(basis, breaks, nodes)
    constant = np.linalg.solve(design.T @ design, design.sum(axis=0))
    constraints = np.vstack([constant, *(_seam(basis, breaks) if periodic else ())])
    free = linalg.null_space(constraints / np.linalg.norm(constraints, axis=1, keepdims=True))
    if not free.size:
        empty = Eigenbasis(np.empty((size, 0)), np.empty(0))
        return constant, empty, empty
    # Make the first derivatives orthonormal.
    triangle = np.linalg.qr(basis.roughness(breaks, 1) @ free, mode="r")
    free = linalg.solve_triangular(triangle, free.T, trans="T").T

    def eigenbasis(derivative: int) -> Eigenbasis:
        rough = basis.roughness(breaks, derivative) @ free
        padding = np.zeros((max(free.shape[1] - len(rough), 0), free.shape[1]))
        _, root, rotation = np.linalg.svd(np.vstack([rough, padding]), full_matrices=False)
        root[root < _LEAST_ROOT + 1e-11 * root[0]] = 0
        return Eigenbasis(free @ rotation[::-1].T, root[::-1] ** 2)

    return constant, eigenbasis(3), eigenbasis(2)


def starting_order(basis: Basis, breaks: Floats) -> int:
    """Return a number of nodes for each piece that is enough to tell the basis functions apart."""
    size, pieces = basis.size(breaks), len(breaks) - 1
    return 1 if size == pieces else max(-(-size // pieces), 2) + 1


def _seam(basis: Basis, breaks: Floats) -> list[Floats]:
    """Return rows c for which c · θ = 0 joins the two ends as smoothly as the pieces join."""
    constraints = []
    for k in range(3):
        values = derivatives(basis, breaks, k)
        tolerance = _JUMP * np.abs(values).max()
        if np.abs(values[1:, 0] - values[:-1, -1]).max(initial=0) > tolerance:
            break
        if np.abs(jump := values[0, 0] - values[-1, -1]).max() > tolerance:
            constraints.append(jump)
    return constraints


def level_contrasts(masses: Floats) -> Eigenbasis:
    """Return Helmert contrasts of each level with all rarer ones. A low rank pools the rarest."""
    contrasts = linalg.helmert(len(masses))[::-1, ::-1].T
    coefficients = np.empty_like(contrasts)
    coefficients[np.argsort(-masses, kind="stable")] = contrasts * _CONTRAST_SIZE * np.sqrt(2)
    return Eigenbasis(coefficients, np.full(len(masses) - 1, _CONTRAST_ROUGHNESS))


def level_indicators(count: int) -> Eigenbasis:
    """Return each level's indicator, with a sparse matrix of coefficients."""
    return Eigenbasis(indicators(np.arange(count), count), np.full(count, _CONTRAST_ROUGHNESS))


def with_atoms(eigenbasis: Eigenbasis, at_atoms: Floats) -> Eigenbasis:
    """Extend an eigenbasis to atoms, where the basis takes the values `at_atoms` (A, J).

    An atom follows the splines, and has one function of its own with which to depart from them.
    """
    count, size = at_atoms.shape
    own = _CONTRAST_SIZE * np.eye(size + count)[:, size:]
    shared = np.vstack([eigenbasis.coefficients, at_atoms @ eigenbasis.coefficients])
    roughness = np.r_[eigenbasis.roughness, np.full(count, _CONTRAST_ROUGHNESS)]
    order = np.argsort(roughness, kind="stable")
    return Eigenbasis(np.hstack([shared, own])[:, order], roughness[order])
