"""The inverse of the penalised information H + S, which is never formed between cliques."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import csc_array, csr_array

from anovaspline.arrays import Floats, Ints, inverse_root
from anovaspline.integrate.integrator import Clique

_MAX_ITERATIONS = 100  # Conjugate gradients that stop early still give a direction of ascent.


class InverseHessian:
    """A sparse inverse of H + S: Σ_cliques (H_C + S_C)⁻¹ − Σ_separators (H_D + S_D)⁻¹.

    Here H = n Cov[B], and S is the diagonal `precision` of the roughness penalty.

    Each clique's difference is WᵀW, where W is the last rows of its inverse Cholesky factor. So
    the sum is positive definite, and with a single clique it is `exact`.
    """

    def __init__(self, cliques: Sequence[Clique], n: float, precision: Floats) -> None:
        self.dimension = len(precision)
        self.exact = not any(clique.shared for clique in cliques)
        self.factors: list[tuple[Ints, Floats]] = []
        for clique in cliques:
            hessian = n * clique.covariance
            np.fill_diagonal(hessian, np.maximum(hessian.diagonal(), 0) + precision[clique.indices])
            self.factors.append((clique.indices, inverse_root(hessian)[clique.shared :]))

    def solve(self, gradient: Floats) -> Floats:
        """Return about (H + S)⁻¹ gradient."""
        step = np.zeros(self.dimension)
        for indices, root in self.factors:
            step[indices] += (root @ gradient[indices]) @ root
        return step

    @cached_property
    def variances(self) -> Floats:
        """About the diagonal of (H + S)⁻¹."""
        diagonal = np.zeros(self.dimension)
        for indices, root in self.factors:
            diagonal[indices] += np.einsum("ij,ij->j", root, root)
        return diagonal

    @cached_property
    def _places(self) -> csr_array:
        """Each entry's column, from 1, in each clique's factor: (dimension, cliques)."""
        columns = [np.arange(1, len(indices) + 1) for indices, _ in self.factors]
        entries = np.concatenate([indices for indices, _ in self.factors])
        starts = np.cumsum([0, *map(len, columns)])
        shape = self.dimension, len(columns)
        return csc_array((np.concatenate(columns), entries, starts), shape).tocsr()

    def covariance(self, wanted: Ints, linear_map: Floats | None = None) -> Floats:
        """Return about A (H + S)⁻¹ Aᵀ, where the map A acts on the `wanted` entries of θ."""
        places = self._places[wanted].toarray().T - 1
        parts = [np.empty((0, len(wanted)))]
        for k in (places >= 0).any(axis=1).nonzero()[0]:
            parts.append(self.factors[k][1].take(places[k], axis=1) * (places[k] >= 0))
        root = np.concatenate(parts)
        root = root if linear_map is None else root @ linear_map.T
        return root.T @ root


def conjugate_gradients(
    product: Callable[[Floats], Floats],
    inverse_hessian: InverseHessian,
    gradient: Floats,
    accuracy: float,
) -> Floats:
    """Solve (H + S) step = gradient, where `product` multiplies a vector by H + S.

    The sparse inverse Hessian M is the preconditioner. Iteration stops once rᵀ M r, for the
    residual r, has fallen by the factor `accuracy`, or if a direction has no positive curvature.
    """
    step, residual = np.zeros(len(gradient)), gradient.copy()
    direction = inverse_hessian.solve(residual)
    norm = start = float(residual @ direction)
    for _ in range(_MAX_ITERATIONS):
        image = product(direction)
        if (curvature := float(direction @ image)) <= 0:
            return step if step.any() else direction
        step += norm / curvature * direction
        residual -= norm / curvature * image
        preconditioned = inverse_hessian.solve(residual)
        previous, norm = norm, float(residual @ preconditioned)
        if norm <= accuracy * start:
            break
        direction = preconditioned + norm / previous * direction
    return step
