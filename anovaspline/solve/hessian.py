"""The inverse of the penalised information H + S, which is never formed between cliques."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array

from anovaspline.arrays import Floats, Ints, indicators, inverse_root, inverse_roots
from anovaspline.integrate.integrator import Clique
from anovaspline.solve.tiers import nested_root, shared_part

_MAX_ITERATIONS = 100  # Conjugate gradients that stop early still give a direction of ascent.
_DENSE_ENTRIES = 200  # The covariance of so few grouped entries is quicker to factorise whole.
_PULL_ACCURACY = 1e-4  # Wald's statistic is then right to about 1%.


class InverseHessian:
    """A sparse inverse of H + S: Σ_cliques (H_C + S_C)⁻¹ − Σ_separators (H_D + S_D)⁻¹.

    Here H = n Cov[B], and S is the diagonal `precision` of the roughness penalty.

    Each clique's difference is WᵀW, where W is the last rows of its inverse Cholesky factor. So
    the sum is positive definite, and with a single clique it is `exact`. For a clique with grouped
    terms those rows are not sparse, and the two inverses are kept apart, each with its sign.
    """

    def __init__(self, cliques: Sequence[Clique], n: float, precision: Floats) -> None:
        self.n, self.precision, self.dimension = n, precision, len(precision)
        self.tiers = [tier for clique in cliques for tier in clique.tiers]
        # In a conditional fit, the tiers of a modelled grouping column leave some of H out.
        self.exact = not any(clique.shared for clique in cliques) and not self.tiers
        self.factors: list[tuple[Ints, Floats]] = []
        self._nested: list[tuple[Ints, Any, int]] = []
        for clique in cliques:
            if not clique.tiers:
                hessian = n * clique.covariance
                diagonal = np.maximum(hessian.diagonal(), 0) + precision[clique.indices]
                np.fill_diagonal(hessian, diagonal)
                if len(diagonal) > clique.shared:
                    self.factors.append((clique.indices, inverse_root(hessian)[clique.shared :]))
            else:
                self._nested.append((*nested_root(clique, n, precision), 1))
                self._nested.append((*nested_root(shared_part(clique), n, precision), -1))

    def solve(self, gradient: Floats) -> Floats:
        """Return about (H + S)⁻¹ gradient."""
        step = np.zeros(self.dimension)
        for indices, root in self.factors:
            step[indices] += (root @ gradient[indices]) @ root
        for indices, root, sign in self._nested:
            step[indices] += root.T @ (sign * (root @ gradient[indices]))
        return step

    @cached_property
    def variances(self) -> Floats:
        """About the diagonal of (H + S)⁻¹."""
        diagonal = np.zeros(self.dimension)
        for indices, root in self.factors:
            diagonal[indices] += np.einsum("ij,ij->j", root, root)
        for indices, root, sign in self._nested:
            diagonal[indices] += sign * np.add.reduceat(root.data**2, root.indptr[:-1])
        return diagonal

    @cached_property
    def _places(self) -> csr_array:
        """Each entry's column, from 1, in each factor: (dimension, factors)."""
        members = [factor[0] for factor in (*self.factors, *self._nested)]
        columns = [np.arange(1, len(indices) + 1) for indices in members]
        starts = np.cumsum([0, *map(len, columns)])
        shape = self.dimension, len(columns)
        return csc_array((np.concatenate(columns), np.concatenate(members), starts), shape).tocsr()

    def _roots(self, wanted: Ints) -> Iterator[tuple[Any, int]]:
        """Yield the `wanted` columns of each factor W that has any of them, and its sign."""
        places = self._places[wanted].tocsc()
        for k in np.flatnonzero(np.diff(places.indptr)):
            span = slice(*places.indptr[k : k + 2])
            own, there = places.indices[span], places.data[span] - 1
            if k < len(self.factors):
                root = np.zeros((len(self.factors[k][1]), len(wanted)))
                root[:, own] = self.factors[k][1][:, there]
                yield root, 1
            else:
                _, root, sign = self._nested[k - len(self.factors)]
                yield root[:, there] @ indicators(own, len(wanted)), sign

    def covariance(self, wanted: Ints, linear_map: Floats | None = None) -> Floats:
        """Return about A (H + S)⁻¹ Aᵀ, where the map A acts on the `wanted` entries of θ."""
        total = np.zeros(2 * [len(wanted if linear_map is None else linear_map)])
        for root, sign in self._roots(wanted):
            root = root if linear_map is None else root @ linear_map.T
            total += sign * (root.T @ root)
        return total

    def pull(self, wanted: Ints, θ: Floats) -> Floats:
        """Return V⁻¹ θ for the `wanted` entries of θ, where V is their block of (H + S)⁻¹.

        It is the force that holds those entries at θ, away from 0, while all the others are free.
        Its product with them is Wald's statistic.
        """
        if len(wanted) <= _DENSE_ENTRIES or not self.tiers:
            root = inverse_root(self.covariance(wanted))
            return (root @ θ[wanted]) @ root
        roots, variances = list(self._roots(wanted)), self.variances[wanted]

        def product(v: Floats) -> Floats:
            return sum((root.T @ (sign * (root @ v)) for root, sign in roots), np.zeros(len(v)))

        return conjugate_gradients(product, lambda r: r / variances, θ[wanted], _PULL_ACCURACY)

    def within_groups(self, wanted: Ints, held: Ints) -> Floats:
        """Return the covariance of some entries (groups, k) within each group: (groups, k, k).

        The entries `held` are fixed, and so is every coefficient that is not the group's own.
        """
        tier = next(tier for tier in self.tiers if np.isin(wanted[0], tier.indices[0]).all())
        own, width = tier.indices[np.argsort(tier.indices[:, 0])], tier.indices.shape[1]
        block = self.n * tier.moments[np.argsort(tier.indices[:, 0]), :, -width:]
        block[:, np.arange(width), np.arange(width)] += self.precision[own]
        free = ~np.isin(own[0], held)
        places = (own[0, free] == wanted[0, :, None]).argmax(axis=1)
        root = inverse_roots(block[:, free][:, :, free])[:, :, places]
        return root.transpose(0, 2, 1) @ root


def conjugate_gradients(
    product: Callable[[Floats], Floats],
    preconditioner: Callable[[Floats], Floats],
    gradient: Floats,
    accuracy: float,
) -> Floats:
    """Solve A step = gradient, where `product` multiplies a vector by A, such as H + S.

    The `preconditioner` multiplies by some M near A⁻¹. Iteration stops once rᵀ M r, for the
    residual r, has fallen by the factor `accuracy`, or if a direction has no positive curvature.
    """
    step, residual = np.zeros(len(gradient)), gradient.copy()
    direction = preconditioner(residual)
    norm = start = float(residual @ direction)
    for _ in range(_MAX_ITERATIONS):
        image = product(direction)
        if (curvature := float(direction @ image)) <= 0:
            return step if step.any() else direction
        step += norm / curvature * direction
        residual -= norm / curvature * image
        preconditioned = preconditioner(residual)
        previous, norm = norm, float(residual @ preconditioned)
        if norm <= accuracy * start:
            break
        direction = preconditioned + norm / previous * direction
    return step
