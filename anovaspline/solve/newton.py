"""The parts of a damped Newton step: a sparse factor of the Hessian, a direction and a length."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import csc_array, csr_array

from anovaspline.arrays import Floats, Ints
from anovaspline.errors import ConvergenceError
from anovaspline.integrate.belief import Clique

_State = TypeVar("_State")
_MAX_CG_STEPS = 100
_MAX_HALVINGS = 60


def inverse_root(matrix: Floats) -> Floats:
    """The lower triangular W with WᵀW = matrix⁻¹, damped just enough if rounding requires it."""
    scale = 1 / np.sqrt(np.maximum(matrix.diagonal(), 1e-300))
    for damping in (1e-13, 1e-10, 1e-7, 1e-4, 1e-1):
        scaled = matrix * scale[:, None]
        scaled *= scale
        scaled.flat[:: len(scaled) + 1] = 1 + damping
        # The transpose is in Fortran order, so LAPACK works in place.
        upper, failed = lapack.dpotrf(scaled.T, overwrite_a=True)
        if not failed:
            root: Floats = lapack.dtrtri(upper, overwrite_c=True)[0].T
            root *= scale
            return root
    raise ConvergenceError(
        "The Hessian is not positive definite. Use more smoothing or fewer terms."
    )


class Curvature:
    """A sparse inverse of H + S: Σ_cliques (H_C + S_C)⁻¹ − Σ_separators (H_D + S_D)⁻¹.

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
        """About (H + S)⁻¹ gradient."""
        step = np.zeros(self.dimension)
        for indices, root in self.factors:
            step[indices] += (root @ gradient[indices]) @ root
        return step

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
        """About A (H + S)⁻¹ Aᵀ, where the map A acts on the `wanted` entries of θ."""
        places = self._places[wanted].toarray().T - 1
        parts = [np.empty((0, len(wanted)))]
        for k in (places >= 0).any(axis=1).nonzero()[0]:
            parts.append(self.factors[k][1].take(places[k], axis=1) * (places[k] >= 0))
        root = np.concatenate(parts)
        root = root if linear_map is None else root @ linear_map.T
        return root.T @ root


def conjugate_gradients(
    product: Callable[[Floats], Floats], curvature: Curvature, gradient: Floats, accuracy: float
) -> Floats:
    """Solve (H + S) step = gradient, until the squared residual falls by the factor `accuracy`."""
    step, residual = np.zeros(len(gradient)), gradient.copy()
    direction = curvature.solve(residual)
    size = start = float(residual @ direction)
    for _ in range(_MAX_CG_STEPS):
        image = product(direction)
        if (bend := float(direction @ image)) <= 0:
            return step if step.any() else direction
        step += size / bend * direction
        residual -= size / bend * image
        preconditioned = curvature.solve(residual)
        previous, size = size, float(residual @ preconditioned)
        if size <= accuracy * start:
            break
        direction = preconditioned + size / previous * direction
    return step


def line_search(
    objective: Callable[[Floats], tuple[float, _State]],
    θ: Floats,
    step: Floats,
    value: float,
    slope: float,
    t: float = 1.0,
) -> tuple[float, _State] | None:
    """Shorten t · step until it gains a tenth of what its `slope` promises (Armijo's rule).

    The objective gives its value and a state to pass back. A gain within rounding error of the
    `value` at θ counts, since the last steps gain no more. `None` means that no step helps.
    """
    for _ in range(_MAX_HALVINGS):
        trial, state = objective(θ + t * step)
        if trial >= value + 0.1 * t * slope - 1e-12 * (1 + abs(value)):
            return t, state
        t *= 0.5 if trial > value - 20 * t * slope else 0.25
    return None
