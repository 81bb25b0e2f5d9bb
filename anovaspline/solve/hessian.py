"""The inverse of the penalised information H + S, which is never formed between cliques."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import csc_array, csr_array

from anovaspline.arrays import Floats, Ints, inverse_root, inverse_roots
from anovaspline.integrate.integrator import Clique
from anovaspline.solve.tiers import NestedRoot, shared_part

_MAX_ITERATIONS = 100  # Conjugate gradients that stop early still give a direction of ascent.
_DENSE_ENTRIES = 200  # The covariance of so few grouped entries is quicker to factorise whole.
_PULL_ACCURACY = 1e-4  # Wald's statistic is then right to about 1%.


type _Factors = list[tuple[Ints, Floats]]  # Entries of θ, and a matrix W on them that adds WᵀW.
type _Nested = list[tuple[NestedRoot, int]]  # With the sign of its part.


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
        self.factors: _Factors = []
        self._nested: _Nested = []
        for clique in cliques:
            if not clique.tiers:
                if len(clique.indices) > clique.shared:
                    root = inverse_root(clique.covariance, precision[clique.indices] / n, n)
                    self.factors.append((clique.indices, root[clique.shared :]))
            else:
                self._nested.append((NestedRoot(clique, n, precision), 1))
                if len((separator := NestedRoot(shared_part(clique), n, precision)).indices):
                    self._nested.append((separator, -1))

    def solve(self, gradient: Floats) -> Floats:
        """Return about (H + S)⁻¹ gradient."""
        return self._product(gradient, self.factors, self._nested)

    @staticmethod
    def _product(vector: Floats, factors: _Factors, nested: _Nested) -> Floats:
        product = np.zeros(len(vector))
        for indices, root in factors:
            product[indices] += (root @ vector[indices]) @ root
        for part, sign in nested:
            product[part.indices] += sign * part.solve(vector)
        return product

    @cached_property
    def variances(self) -> Floats:
        """About the diagonal of (H + S)⁻¹."""
        diagonal = np.zeros(self.dimension)
        for indices, root in self.factors:
            diagonal[indices] += np.einsum("ij,ij->j", root, root)
        for part, sign in self._nested:
            diagonal[part.indices] += sign * part.variances
        return diagonal

    @cached_property
    def _places(self) -> csr_array:
        """Each entry's column, from 1, in each of the dense factors: (dimension, factors)."""
        columns = [np.arange(1, len(indices) + 1) for indices, _ in self.factors]
        entries = [indices for indices, _ in self.factors]
        starts, none = np.cumsum([0, *map(len, columns)]), np.empty(0, dtype=int)
        parts = np.concatenate([none, *columns]), np.concatenate([none, *entries]), starts
        return csc_array(parts, (self.dimension, len(columns))).tocsr()

    def _located(self, wanted: Ints) -> Iterator[tuple[int, Ints, Ints]]:
        """Yield each dense factor that holds some `wanted` entries, with those and their columns.

        SciPy's own indexing would take longer than all that is then done with a small term.
        """
        starts = self._places.indptr[wanted]
        counts = self._places.indptr[wanted + 1] - starts
        own = np.arange(len(wanted)).repeat(counts)
        stored = (starts + counts - counts.cumsum())[own] + np.arange(len(own))
        factors, columns = self._places.indices[stored], self._places.data[stored] - 1
        for k in sorted(set(factors.tolist())):
            yield k, own[held := factors == k], columns[held]

    def _holding(self, wanted: Ints) -> Iterator[tuple[NestedRoot, int, int]]:
        """Yield each nested root with some `wanted` entries, its sign, and its tiers up to them.

        The wanted entries are whole terms, so it is enough to look in a tier's first group.
        """
        mask = np.zeros(self.dimension, dtype=bool)
        mask[wanted] = True
        for part, sign in self._nested:
            if held := [k for k, members in enumerate(part.members) if mask[members[0]].any()]:
                yield part, sign, held[-1] + 1

    def covariance(self, wanted: Ints, linear_map: Floats | None = None) -> Floats:
        """Return about A (H + S)⁻¹ Aᵀ, where the map A acts on the `wanted` entries of θ."""
        parts = [np.empty((0, len(wanted if linear_map is None else linear_map)))]
        for k, own, columns in self._located(wanted):
            root = self.factors[k][1].take(columns, axis=1)
            if linear_map is None:
                parts.append(np.zeros((len(root), len(wanted))))
                parts[-1][:, own] = root
            else:
                parts.append(root @ linear_map[:, own].T)
        root = np.concatenate(parts)
        total = root.T @ root
        if self._nested:
            vectors = np.zeros((self.dimension, len(total)))
            vectors[wanted] = np.eye(len(wanted)) if linear_map is None else linear_map.T
            for part, sign, tiers in self._holding(wanted):
                for noise in part.noise(vectors, tiers):
                    total += sign * np.tensordot(noise, noise, ((0, 1), (0, 1)))
        return total

    def pull(self, wanted: Ints, θ: Floats) -> Floats:
        """Return V⁻¹ θ for the `wanted` entries of θ, where V is their block of (H + S)⁻¹.

        It is the force that holds those entries at θ, away from 0, while all the others are free.
        Its product with them is Wald's statistic.
        """
        if len(wanted) <= _DENSE_ENTRIES or not self.tiers:
            root = inverse_root(self.covariance(wanted))
            return (root @ θ[wanted]) @ root
        nested, variances = [held[:2] for held in self._holding(wanted)], self.variances[wanted]
        factors = [self.factors[k] for k, _, _ in self._located(wanted)]

        def product(v: Floats) -> Floats:
            whole = np.zeros(self.dimension)
            whole[wanted] = v
            return self._product(whole, factors, nested)[wanted]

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
    iterations: int = _MAX_ITERATIONS,
) -> Floats:
    """Solve A step = gradient, where `product` multiplies a vector by A, such as H + S.

    The `preconditioner` multiplies by some M near A⁻¹. Iteration stops once rᵀ M r, for the
    residual r, has fallen by the factor `accuracy`, or if a direction has no positive curvature.
    """
    step, residual = np.zeros(len(gradient)), gradient.copy()
    direction = preconditioner(residual)
    norm = start = float(residual @ direction)
    for _ in range(iterations):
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
