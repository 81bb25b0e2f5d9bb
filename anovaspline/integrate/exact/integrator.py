"""Exact integration on the nodes: a field and its junction tree."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dger

from anovaspline.arrays import Floats, Ints, end_to_end
from anovaspline.integrate.exact.cliques import CliqueMoments
from anovaspline.integrate.exact.groups import GroupMoments
from anovaspline.integrate.exact.tree import Calibration, JunctionTree, Scope
from anovaspline.integrate.field import ROW, Field, Potentials
from anovaspline.integrate.integrator import Clique, Moments, Normalizer
from anovaspline.space.design import Subset

MAX_CELLS = 1 << 26  # Summed over cliques. A calibration keeps a float for each.
_MAX_STREAMED_CELLS = 1 << 30  # For C alone, which keeps a float only for each cell of a separator.
CHECKING = 1.2  # Each quadrature rule that checks C is this much finer than the last.
_CHECKS = 6  # The last check then has about three times the fit's nodes in each column.


class Exact:
    """The junction tree of a field. It is `affordable` if its cliques have at most `limit` cells.

    The rows of evidence and the columns in `keep` are not summed over. Where the tree is
    `conditional`, every clique includes the rows, as the covariance given each row requires.
    """

    def __init__(
        self, field: Field, limit: float = MAX_CELLS, keep: Scope = (), conditional: bool = False
    ) -> None:
        self.field = field
        scopes = field.scopes + [(ROW, j) for j in field.rules if conditional]
        self.tree = JunctionTree(field.lengths, scopes, (ROW, *keep), limit)
        self.affordable = self.tree.cost <= limit

    @cached_property
    def potentials(self) -> Potentials:
        """The terms in the tree's layout."""
        return Potentials(self.field, self.tree.arrange, self.tree.slots, self.tree.length)

    def log_normalizers(self, θ: Floats) -> Floats:
        """Return C(θ) for each row of evidence and node of `keep`, flattened."""
        return self.tree.collect(self.potentials.at(θ)).copy()

    def moments(self, θ: Floats) -> ExactMoments:
        """Return the moments at θ, from one pass up the tree. The derivatives are lazy."""
        calibration = Calibration(self.tree, self.potentials.at(θ), self.field.evidence.weights)
        return ExactMoments(self, calibration)

    def confirm(
        self, θ: Floats, used: Moments, tolerance: float, slack: float
    ) -> Normalizer | None:
        """Recompute C on ever finer quadrature rules, until two agree to within the tolerance.

        Return `None` if none do, or if the moments that the fit `used` were off by over `slack`.
        A gap is the weighted mean of the absolute differences over the rows of evidence.
        """
        assert isinstance(used, ExactMoments)
        field, weights = self.field, self.field.evidence.weights
        first = previous = used.calibration.log_sums
        for _ in range(_CHECKS):
            field = field.finer(CHECKING)
            if not (check := Exact(field, _MAX_STREAMED_CELLS)).affordable:
                break
            C = check.log_normalizers(θ)
            if not weights @ np.abs(C - first) <= slack:
                break
            if (error := float(weights @ np.abs(C - previous))) <= tolerance:
                return Normalizer(used.log_normalizer + float(weights @ (C - first)), error)
            previous = C
        return None

    @property
    def widest(self) -> int:
        """The number of coefficients in the largest clique, counting one group of each term."""
        space, cliques = self.field.space, (a + b for _, a, b in self.maximal_cliques)
        return max(
            (sum(space.width(s, space.ranks[s]) for s in terms) for terms in cliques), default=0
        )

    @cached_property
    def maximal_cliques(self) -> list[tuple[int, list[Subset], list[Subset]]]:
        """For each maximal clique: its bucket, the terms of its separator, and its other terms."""
        # A clique that is an earlier bucket's separator is not maximal, and merges into that one.
        found: list[tuple[int, set[int], set[int]]] = []
        for k, bucket in enumerate(self.tree.buckets[:-1]):
            separator = set(bucket.separator) - {ROW}
            clique = separator | {bucket.variable or 0}
            child = next((g for g, (_, _, below) in enumerate(found) if below == clique), None)
            if child is None:
                found.append((k, clique, separator))
            else:
                found[child] = (*found[child][:2], separator)
        free = {s: set(self.field.scope(s)) - {ROW} for s in self.field.terms}
        cliques = []
        for k, clique, separator in found:
            near = dict.fromkeys(s for j in sorted(clique) for s in self.field.space.touching[j])
            shared = [s for s in near if free[s] <= separator]
            if own := [s for s in near if free[s] <= clique and not free[s] <= separator]:
                cliques.append((k, shared, own))
        return cliques


class ExactMoments:
    """A calibrated junction tree, seen as moments of the space's functions."""

    def __init__(self, exact: Exact, calibration: Calibration) -> None:
        self.exact, self.calibration = exact, calibration
        self.log_normalizer = float(calibration.weights @ calibration.log_sums)

    @cached_property
    def mean(self) -> Floats:
        """E[B]."""
        return self.exact.potentials.expectations(self.calibration.marginals)

    def with_averages(self, log_normalizer: float, mean: Floats) -> ExactMoments:
        """Return the same second moments, with C and E[B] as they are over some other rows."""
        averaged = copy(self)
        averaged.log_normalizer, averaged.mean = log_normalizer, mean
        return averaged

    def product(self, v: Floats) -> Floats:
        """Return Cov[B] v, by one more pass up and down the tree."""
        potentials = self.exact.potentials
        return potentials.expectations(self.calibration.covariances(potentials.splines(v)))

    @cached_property
    def _marginals(self) -> dict[Scope, Floats]:
        """The probabilities on the scope of each potential and each message."""
        tree = self.exact.tree
        slots = {bucket.separator: bucket.message for bucket in tree.buckets} | tree.slots
        flat = self.calibration.marginals
        return {scope: flat[slot].reshape(tree.shape(scope)) for scope, slot in slots.items()}

    def products(self, sets: Sequence[Sequence[Subset]]) -> list[Floats]:
        """Return E[L [L, B]ᵀ] for each set of terms."""
        return [*map(self._products, sets)]

    def _products(self, terms: Sequence[Subset]) -> Floats:
        space = self.exact.field.space
        means = {t: self.mean[None, space.slices[t]] for t in terms}
        rows = [[means[r].T, *(self.second_moment(r, t) for t in terms)] for r in terms[:-1]]
        if not rows:
            return np.c_[1, means[terms[0]]]
        stack = sparse.block_array if space.grouping(terms[-1]) else np.block
        return stack([[np.ones((1, 1)), *means.values()], *rows])

    def second_moment(self, s: Subset, t: Subset) -> Floats:
        """Return E[B_s B_tᵀ] for two terms that lie in one term of the space."""
        left, right = (self.exact.potentials.factors[r] for r in (s, t))
        scope = self.exact.tree.arrange(tuple({*left.scope, *right.scope}))
        moments, field = CliqueMoments(scope, self._marginals[scope], {}), self.exact.field
        if field.space.grouping(s + t):
            return GroupMoments(field, moments, {}).matrix(s, t)
        return moments.block(left, right)[left.in_order[:, None], right.in_order]

    def cliques(self) -> list[Clique]:
        """Return Cov[B] within each maximal clique.

        Where a clique includes the rows, it is the mean over them of the covariance given each.
        """
        field, cliques = self.exact.field, list[Clique]()
        blocks: dict[tuple[Subset, Subset], Floats] = {}  # Neighbouring cliques share some.
        for k, shared, own in reversed(self.exact.maximal_cliques):
            moments = CliqueMoments(*self.calibration.joint(k), self._marginals)
            grouped = [s for s in shared + own if field.space.grouping(s)]
            ungrouped = [s for s in shared + own if s not in grouped]
            clique = self._covariance(moments, ungrouped, shared, blocks)
            if grouped:
                groups = GroupMoments(field, moments, blocks)
                cliques += groups.with_tiers(clique, ungrouped, shared, grouped, self.mean)
            else:
                cliques.append(clique)
        return cliques

    def _covariance(
        self,
        moments: CliqueMoments,
        terms: list[Subset],
        shared: list[Subset],
        blocks: dict[tuple[Subset, Subset], Floats],
    ) -> Clique:
        """Return E[B Bᵀ] less the products of the means, for some ungrouped terms of a clique."""
        factors = self.exact.potentials.factors
        if not terms:
            return Clique(np.empty(0, dtype=int), 0, np.empty((0, 0)))
        indices = np.concatenate([factors[s].entries.ravel() for s in terms])
        own = [factors[s] for s in terms]
        second = (
            moments.whole(own)
            if moments.is_quicker_whole(own)
            else self._by_blocks(moments, terms, blocks)
        )
        if ROW in moments.scope:
            means = np.hstack([moments.by_row(factors[s]) for s in terms])
            means *= self.calibration.weights[:, None] ** -0.5
            second -= means.T @ means
        else:  # In place: to BLAS, a symmetric matrix's transpose is the matrix itself.
            dger(-1.0, self.mean[indices], self.mean[indices], a=second.T, overwrite_a=True)
        return Clique(indices, sum(factors[s].entries.size for s in terms if s in shared), second)

    def _by_blocks(
        self,
        moments: CliqueMoments,
        terms: list[Subset],
        blocks: dict[tuple[Subset, Subset], Floats],
    ) -> Floats:
        """Return E[B Bᵀ] from a block for each two terms. New `blocks` are added to the known."""
        factors = self.exact.potentials.factors
        spans = end_to_end({s: factors[s].entries.size for s in terms})
        second = np.empty((spans[terms[-1]].stop,) * 2)
        pairs = list(combinations_with_replacement(sorted(terms), 2))
        if ROW in moments.scope:
            pairs.sort(key=lambda pair: [factors[s].pattern for s in pair])
        for s, t in pairs:
            if (block := blocks.get((s, t))) is None:
                block = blocks[s, t] = moments.block(factors[s], factors[t])
            second[spans[s], spans[t]], second[spans[t], spans[s]] = block, block.T
        return second

    def draw(self, n: int, rng: np.random.Generator) -> dict[int, Ints]:
        """Return n draws of each free column's node, and of `ROW`."""
        cumulative = np.cumsum(self.calibration.weights)
        rows = np.searchsorted(cumulative, rng.random(n) * cumulative[-1])
        return self.calibration.draw({ROW: rows}, n, rng)
