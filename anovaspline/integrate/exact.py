"""Exact integration on the nodes: a field and its junction tree."""

import math
from functools import cached_property
from itertools import accumulate, combinations_with_replacement

import numpy as np
from scipy.linalg.blas import dger

from anovaspline.arrays import Floats, Ints
from anovaspline.integrate.belief import Clique
from anovaspline.integrate.field import ROW, Field, Tables
from anovaspline.integrate.moments import CliqueMoments
from anovaspline.integrate.tree import Calibration, JunctionTree, Scope
from anovaspline.space.design import Subset

MAX_CELLS = 1 << 26  # Summed over cliques. A calibration keeps a float for each.
MAX_STREAMED_CELLS = 1 << 30  # The normaliser alone keeps one for each cell of a separator.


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
        self.tree = JunctionTree(field.sizes, scopes, (ROW, *keep), limit)
        self.affordable = self.tree.cost <= limit

    @cached_property
    def tables(self) -> Tables:
        """The terms in the tree's layout."""
        return Tables(self.field, self.tree.arrange, self.tree.slots, self.tree.length)

    def log_normalizers(self, θ: Floats) -> Floats:
        """C(θ) for each row of evidence and node of `keep`, flattened."""
        return self.tree.collect(self.tables.weighted(self.tables.splines(θ))).copy()

    def calibrate(self, θ: Floats) -> "ExactBelief":
        """The density at θ."""
        tables = self.tables.weighted(self.tables.splines(θ))
        return ExactBelief(self, Calibration(self.tree, tables, self.field.evidence.weights))

    @property
    def widest(self) -> int:
        """The number of coefficients in the largest clique."""
        ranks = self.field.space.ranks
        return max((sum(math.prod(ranks[s]) for s in a + b) for _, a, b in self.groups), default=0)

    @cached_property
    def groups(self) -> list[tuple[int, list[Subset], list[Subset]]]:
        """For each maximal clique: its bucket, the terms of its separator, and its other terms."""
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
        groups = []
        for k, clique, separator in found:
            near = dict.fromkeys(s for j in sorted(clique) for s in self.field.space.touching[j])
            shared = [s for s in near if free[s] <= separator]
            if own := [s for s in near if free[s] <= clique and not free[s] <= separator]:
                groups.append((k, shared, own))
        return groups


class ExactBelief:
    """A calibrated junction tree, seen as moments of the space's functions."""

    error, noise = 0.0, None

    def __init__(self, exact: Exact, calibration: Calibration) -> None:
        self.exact, self.calibration = exact, calibration
        self.log_normalizer = float(calibration.weights @ calibration.log_sums)

    @cached_property
    def mean(self) -> Floats:
        """E[B]."""
        return self.exact.tables.expectations(self.calibration.marginals)

    def product(self, v: Floats) -> Floats:
        """Cov[B] v, by one more pass over the tree."""
        tables = self.exact.tables
        return tables.expectations(self.calibration.covariances(tables.splines(v)))

    @cached_property
    def _marginals(self) -> dict[Scope, Floats]:
        """The probabilities on the scope of each table and each message."""
        tree = self.exact.tree
        slots = {bucket.separator: bucket.message for bucket in tree.buckets} | tree.slots
        flat = self.calibration.marginals
        return {scope: flat[slot].reshape(tree.shape(scope)) for scope, slot in slots.items()}

    def second_moment(self, s: Subset, t: Subset) -> Floats:
        """E[B_s B_tᵀ] for two terms that lie in one term of the space."""
        left, right = (self.exact.tables.factors[r] for r in (s, t))
        scope = self.exact.tree.arrange(tuple({*left.scope, *right.scope}))
        block = CliqueMoments(scope, self._marginals[scope], {}).block(left, right)
        return block[left.in_order[:, None], right.in_order]

    def cliques(self) -> list[Clique]:
        """Cov[B] within each maximal clique."""
        factors, cliques = self.exact.tables.factors, []
        blocks: dict[tuple[Subset, Subset], Floats] = {}  # Neighbouring cliques share some.
        for k, shared, own in reversed(self.exact.groups):
            terms = shared + own
            moments = CliqueMoments(*self.calibration.joint(k), self._marginals)
            indices = np.concatenate([factors[s].entries.ravel() for s in terms])
            ends = [0, *accumulate(factors[s].entries.size for s in terms)]
            spans = dict(zip(terms, map(slice, ends, ends[1:]), strict=False))
            second = np.empty((len(indices), len(indices)))
            pairs = list(combinations_with_replacement(sorted(terms), 2))
            if ROW in moments.scope:
                pairs.sort(key=lambda pair: [factors[s].pattern for s in pair])
            for s, t in pairs:
                if (block := blocks.get((s, t))) is None:
                    block = blocks[s, t] = moments.block(factors[s], factors[t])
                second[spans[s], spans[t]], second[spans[t], spans[s]] = block, block.T
            if ROW in moments.scope:
                means = np.hstack([moments.by_row(factors[s]) for s in terms])
                means *= self.calibration.weights[:, None] ** -0.5
                second -= means.T @ means
            else:  # In place: to BLAS, a symmetric matrix's transpose is the matrix itself.
                dger(-1.0, self.mean[indices], self.mean[indices], a=second.T, overwrite_a=True)
            cliques.append(Clique(indices, ends[len(shared)], second))
        return cliques

    def draw(self, n: int, rng: np.random.Generator) -> dict[int, Ints]:
        """n draws of each free column's node, and of `ROW`."""
        cumulative = np.cumsum(self.calibration.weights)
        rows = np.searchsorted(cumulative, rng.random(n) * cumulative[-1])
        return self.calibration.draw({ROW: rows}, n, rng)
