"""Frames: a column's non-constant functions, from the smoothest to the roughest.

A frame is scaled so that ∫ f′_i f′_j = δ_ij and the roughness is diagonal. So every penalty is a
diagonal matrix, and the first k functions span the best coarse space of size k: a term's
resolution along an axis is just a rank.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import linalg

from anovaspline.arrays import Floats
from anovaspline.bases import Basis
from anovaspline.bases.basis import derivatives, design_matrix

# A contrast between levels is given the size and the roughness of half a sine wave.
_CONTRAST_SIZE, _CONTRAST_ROUGHNESS = 0.5, np.pi**2


@dataclass(frozen=True, eq=False)
class Frame:
    """K functions as `coefficients` (J, K) on an axis's basis, and the `roughness` (K,) of each."""

    coefficients: Floats
    roughness: Floats

    def __len__(self) -> int:
        return len(self.roughness)


@lru_cache(maxsize=64)
def spline_frames(
    basis: Basis, packed_breaks: bytes, periodic: bool
) -> tuple[Floats, Frame, Frame]:
    """The constant function's coefficients, and the frames for main effects and interactions.

    Main effects are ordered by ∫ f‴², which leaves a Gaussian's x and x² free. Interactions are
    ordered by ∫ f″², which leaves x free.
    """
    breaks = np.frombuffer(packed_breaks).copy()
    size = basis.size(breaks)
    nodes, _ = basis.quadrature(breaks, starting_order(basis, breaks) + 1)
    design = design_matrix(basis, breaks, nodes)
    constant = np.linalg.solve(design.T @ design, design.sum(axis=0))
    constraints = np.vstack([constant, *(_seam(basis, breaks) if periodic else ())])
    free = linalg.null_space(constraints / np.linalg.norm(constraints, axis=1, keepdims=True))
    if not free.size:
        empty = Frame(np.empty((size, 0)), np.empty(0))
        return constant, empty, empty
    triangle = np.linalg.qr(basis.roughness(breaks, 1) @ free, mode="r")
    free = linalg.solve_triangular(triangle, free.T, trans="T").T

    def frame(derivative: int) -> Frame:
        rough = basis.roughness(breaks, derivative) @ free
        padding = np.zeros((max(free.shape[1] - len(rough), 0), free.shape[1]))
        _, root, rotation = np.linalg.svd(np.vstack([rough, padding]), full_matrices=False)
        root[root < 0.1 + 1e-11 * root[0]] = 0  # Rounding error: the smoothest wave has π.
        return Frame(free @ rotation[::-1].T, root[::-1] ** 2)

    return constant, frame(3), frame(2)


def starting_order(basis: Basis, breaks: Floats) -> int:
    """Nodes per piece enough to tell the basis functions apart."""
    per_piece = -(-basis.size(breaks) // (len(breaks) - 1))
    return 1 if basis.size(breaks) == len(breaks) - 1 else per_piece + 1 + (per_piece < 2)


def _seam(basis: Basis, breaks: Floats) -> list[Floats]:
    """Constraints that join the two ends as smoothly as the pieces join each other."""
    constraints = []
    for k in range(3):
        values = derivatives(basis, breaks, k)
        tolerance = 1e-2 * np.abs(values).max()
        if np.abs(values[1:, 0] - values[:-1, -1]).max(initial=0) > tolerance:
            break
        if np.abs(jump := values[0, 0] - values[-1, -1]).max() > tolerance:
            constraints.append(jump)
    return constraints


def level_frame(masses: Floats) -> Frame:
    """Orthogonal contrasts of each level with all rarer ones, so a low rank pools the rarest."""
    contrasts = linalg.helmert(len(masses))[::-1, ::-1].T
    coefficients = np.empty_like(contrasts)
    coefficients[np.argsort(-masses, kind="stable")] = contrasts * _CONTRAST_SIZE * np.sqrt(2)
    return Frame(coefficients, np.full(len(masses) - 1, _CONTRAST_ROUGHNESS))


def with_atoms(frame: Frame, at_atoms: Floats) -> Frame:
    """Extend a frame to atoms, where the basis takes the values `at_atoms` (A, J).

    An atom follows the splines, and has one function of its own with which to depart from them.
    """
    count, size = at_atoms.shape
    own = _CONTRAST_SIZE * np.eye(size + count)[:, size:]
    shared = np.vstack([frame.coefficients, at_atoms @ frame.coefficients])
    roughness = np.r_[frame.roughness, np.full(count, _CONTRAST_ROUGHNESS)]
    order = np.argsort(roughness, kind="stable")
    return Frame(np.hstack([shared, own])[:, order], roughness[order])
