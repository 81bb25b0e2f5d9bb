"""Which absent terms the data call for: a quick shortlist, and a score test of each on it."""

from collections.abc import Callable, Collection
from functools import cache, cached_property, wraps
from itertools import combinations
from typing import Any

import numpy as np

from anovaspline.arrays import Floats, Ints
from anovaspline.data.sample import Sample
from anovaspline.select.scores import MOST_FUNCTIONS, Score, ScoreFactor, chi_squares, whiten
from anovaspline.solve.estimate import Estimate
from anovaspline.space.design import Subset

RANKS = {2: (1, 2, 3, 5), 3: (1, 2, 3)}  # The nested tests of a pair and of a triple.
# No residual counts for more than this many standard deviations in a shortlist, which must still
# see a dependence in the tails, or in the canonical correlations by which pairs are ranked.
_SHORTLIST_SQUASH, _RANKING_SQUASH = 4.0, 2.0
# Third moments cost the cube of the number of functions. Past this many, each column gets fewer.
_TRIPLE_FUNCTIONS = 60
# A sum of n products of unit size errs by √n. That of a column and its residual must be so many √n.
_CLEAR_RESIDUAL = 5
_ROWS_PER_COLUMN = 10  # With fewer, the determinant of a covariance is mostly chance.


def _remembered[Result](method: Callable[..., Result]) -> Callable[..., Result]:
    """Cache a method's results on its object, so that they are freed with it."""

    @wraps(method)
    def remembering(self: Any, *arguments: Any) -> Result:
        results, key = vars(self).setdefault("_results", {}), (method, *arguments)
        if key not in results:
            results[key] = method(self, *arguments)
        return results[key]

    return remembering


class Residuals:
    """The residuals of each column's smoothest functions under a fit, at the sample's rows.

    A pair is tested on both columns' residuals. Where those show nothing, it is tested on one's
    residuals and the other's own functions, since a third column that all but determines the other
    leaves it no residual. Grouping columns are not among its `columns`: `GroupTests` has those.
    """

    def __init__(self, estimate: Estimate, sample: Sample) -> None:
        self.estimate, self.sample = estimate, sample
        self.space, self.modelled = estimate.space, estimate.sizes.keys()
        self.columns = [j for j in range(len(self.space.axes)) if self.width(j, 1)]

    @cached_property
    def G(self) -> dict[int, Floats]:
        """Each column's interaction functions at the rows, as far as they are used."""
        return {
            j: axis.features(
                self.sample.y[j], (0, max(self.space.reach(j)[1], self.width(j, RANKS[2][-1])))
            )[1]
            for j, axis in enumerate(self.space.axes)
        }

    @_remembered
    def width(self, j: int, rank: int) -> int:
        """How many of column j's functions a test of this rank uses."""
        return min(self.space.axes[j].tested_rank(rank), MOST_FUNCTIONS)

    @_remembered
    def centred(self, j: int) -> ScoreFactor:
        """Column j's own functions, made orthonormal and orthogonal to the constant."""
        G = self.G[j][:, : self.width(j, RANKS[2][-1])]
        return ScoreFactor(whiten(G - self.sample.weights @ G / self.sample.n, self.sample))

    @_remembered
    def residual(self, j: int) -> ScoreFactor:
        """Column j's functions less their expectations given the other columns."""
        sample = self.sample
        if j in self.modelled:
            return ScoreFactor.residual(
                self.estimate, j, self.G, self.width(j, RANKS[2][-1]), sample
            )
        if self.space.touching[j]:
            return self.centred(j)
        # A given column has no model, so it is compared with those in use by regression.
        G, known = self.centred(j).values, self._given_in_use
        return ScoreFactor(whiten(G - known @ ((known.T * sample.weights) @ G) / sample.n, sample))

    @cached_property
    def _given_in_use(self) -> Floats:
        """The two smoothest functions of each given column that is in a term, made orthonormal."""
        used = [j for j in self.columns if j not in self.modelled and self.space.touching[j]]
        if not used:
            return np.empty((len(self.sample.weights), 0))
        return whiten(np.hstack([self.centred(j).values[:, :2] for j in used]), self.sample)

    def _needs_whole(self, j: int, k: int) -> bool:
        """Whether column j's residuals are worth testing against column k's own functions."""
        return j in self.modelled and k in self.modelled and len(self.space.touching[k]) > 1

    def _squashed(self, factors: list[ScoreFactor], widths: list[int]) -> Floats:
        """The first few functions of some factors side by side, for a shortlist.

        Squashing keeps a few outliers from filling the list. Each function then gets its variance
        back, since the indicator of a rare level consists of nothing but outliers.
        """
        shares = (self.sample.weights / self.sample.n).astype(np.float32)
        parts = [factor.values[:, :k] for factor, k in zip(factors, widths, strict=True)]
        R = np.concatenate(parts, axis=1, dtype=np.float32)
        variances = np.minimum(shares @ R**2, 1)
        R = np.tanh(R / _SHORTLIST_SQUASH)
        R -= shares @ R
        R *= np.sqrt(variances / np.maximum(shares @ R**2, 1e-30))
        return R

    def promising_pairs(self, absent: Collection[Subset], count: int) -> list[Score]:
        """The tests of the absent pairs whose residuals are most correlated."""
        if len(self.columns) < 2:
            return []
        widths = [self.width(j, RANKS[2][-1]) for j in self.columns]
        starts, df = np.cumsum([0, *widths[:-1]]), np.outer(widths, widths)
        R = self._squashed(list(map(self.residual, self.columns)), widths)
        weighted = R.T * self.sample.weights.astype(np.float32)

        def merit(others: Floats) -> Floats:
            """Positive where a pair's χ²'s together, or the smoothest alone, pass about 1%."""
            squares = (weighted @ others).astype(float) ** 2 / self.sample.n
            together = _block_sums(squares, starts) - df - 3 * np.sqrt(2 * df)
            return np.maximum(together, squares[np.ix_(starts, starts)] - 6)

        position = {j: k for k, j in enumerate(self.columns)}
        pairs = [s for s in absent if s[0] in position and s[1] in position]

        def shortlist(merits: Floats, ordered: list[Subset], most: int) -> list[Subset]:
            values = {s: merits[position[s[0]], position[s[1]]] for s in ordered}
            return sorted((s for s in ordered if values[s] > 0), key=lambda s: -values[s])[:most]

        scores = {s: self._pair(s, None) for s in shortlist(merit(R), pairs, count)}
        ordered = [s[::k] for s in pairs if s not in scores for k in (1, -1)]
        if len(scores) < count and (ordered := [s for s in ordered if self._needs_whole(*s)]):
            own = self._squashed(list(map(self.centred, self.columns)), widths)
            for j, whole in shortlist(merit(own), ordered, count - len(scores)):
                if (pair := (min(j, whole), max(j, whole))) not in scores:
                    scores[pair] = self._pair(pair, whole)
        return list(scores.values())

    def promising_triples(self, count: int) -> list[Subset]:
        """The triples whose residuals have the largest third moments, pairs or no pairs."""
        if len(self.columns) < 3:
            return []
        widths = [self.width(j, 2) for j in self.columns]
        while sum(widths) > _TRIPLE_FUNCTIONS and (widest := max(widths)) > 1:
            widths = [min(k, widest - 1) for k in widths]
        starts, weights = np.cumsum([0, *widths[:-1]]), self.sample.weights.astype(np.float32)
        R = self._squashed(list(map(self.residual, self.columns)), widths)
        merits: list[tuple[float, Subset]] = []
        for a in range(len(widths) - 2):
            own, later = R[:, starts[a] : starts[a + 1]], R[:, starts[a + 1] :]
            moments = np.array([(later.T * (weights * r)) @ later for r in own.T], dtype=float)
            squares = (moments**2).sum(axis=0) / self.sample.n
            df = widths[a] * np.outer(widths[a + 1 :], widths[a + 1 :])
            merit = (_block_sums(squares, starts[a + 1 :] - starts[a + 1]) - df) / np.sqrt(df)
            b, c = np.triu_indices(len(merit), 1)
            for k in np.argsort(-merit[b, c])[:count]:
                merits.append((merit[b[k], c[k]], (a, a + 1 + b[k], a + 1 + c[k])))
        return [tuple(self.columns[i] for i in s) for _, s in sorted(merits, reverse=True)[:count]]

    def worth_of_all_pairs(self) -> float:
        """About the nats per row that all absent pairs would gain by their smoothest functions.

        Let A = E[r gᵀ], from the columns' residuals r and their own functions g, with each row
        scaled to a unit diagonal. It is the identity if the fit is right. For normal columns it is
        the fit's precision times the data's covariance, and the divergence between the two is
        ½ (tr A − p − log det A). Chance adds half a nat for each absent pair.
        """
        columns, n = [j for j in self.columns if j in self.modelled], self.sample.n
        if not 1 < len(columns) < n / _ROWS_PER_COLUMN:
            return 0.0
        r, g = (
            np.column_stack([factor(j).values[:, 0] for j in columns])
            for factor in (self.residual, self.centred)
        )
        A = (r.T * self.sample.weights) @ g
        # The row of a column that others all but determine would be mostly chance.
        kept = np.diag(A) > _CLEAR_RESIDUAL * np.sqrt(n)
        A, columns = A[np.ix_(kept, kept)], np.compress(kept, columns).tolist()
        sign, log_determinant = np.linalg.slogdet(A / np.diag(A)[:, None])
        absent = sum(s not in self.space.ranks for s in combinations(columns, 2))
        return max(-float(log_determinant) / 2 - absent / (2 * n), 0) if sign > 0 else 0.0

    def scores(self, term: Subset) -> list[Score]:
        """Every test of one absent pair or triple."""
        if len(term) > 2:
            return [self._triple(term)]
        whole = [k for j, k in (term, term[::-1]) if self._needs_whole(j, k)]
        return [self._pair(term, j) for j in (None, *whole)]

    def _pair(self, pair: Subset, whole: int | None) -> Score:
        """The test of a pair on its residuals, or with the column `whole` taken as it is."""
        factors = [self.centred(j) if j == whole else self.residual(j) for j in pair]
        statistics, dimensions = self._nested(pair, factors)
        # Gaussian residuals with canonical correlations ρ would gain −(n / 2) Σ log(1 − ρ²).
        # Unlike a score test, that keeps growing as a ridge gets thinner.
        first, second = map(self._smoothest, pair)
        ρ = np.linalg.svd((first.T * self.sample.weights) @ second / self.sample.n)[1]
        gain = -self.sample.n / 2 * np.log1p(-(np.minimum(ρ, 1 - 1e-12) ** 2)).sum()
        return Score(pair, statistics, dimensions, float(gain - statistics[1] / 2))

    @_remembered
    def _smoothest(self, j: int) -> Floats:
        """The residuals of column j that a pair's second test uses, squashed and orthonormal."""
        R = whiten(self.residual(j).values[:, : self.width(j, RANKS[2][1])], self.sample)
        R = np.tanh(R / _RANKING_SQUASH)
        return whiten(R - self.sample.weights @ R / self.sample.n, self.sample)

    def _triple(self, triple: Subset) -> Score:
        """The test that one column's residuals depend on the product of the two others.

        The modelled column with the most left to explain responds.
        """
        response = max((j for j in triple if j in self.modelled), key=self.unexplained)
        columns = [response, *(j for j in triple if j != response)]
        factors = [self._response(columns[0]), *map(self.covariates, columns[1:])]
        return Score(triple, *self._nested(columns, factors), 0.0)

    @_remembered
    def unexplained(self, j: int) -> float:
        """The mean correlation of column j's functions with their own residuals."""
        R, G = whiten(self.residual(j).values, self.sample), self.centred(j).values
        return float(np.mean(self.sample.weights @ (R * G)) / self.sample.n)

    @_remembered
    def _response(self, j: int) -> ScoreFactor:
        """The residuals of column j that the test of a triple uses."""
        return self.residual(j).first(self.width(j, RANKS[3][-1]))

    @_remembered
    def covariates(self, j: int) -> ScoreFactor:
        """Column j's functions after a constant, which allows for the other's separate effect."""
        G = self.centred(j).values[:, : self.width(j, RANKS[3][-1])]
        return ScoreFactor(np.hstack([np.ones((len(G), 1)), G]))

    def _nested(
        self, columns: Collection[int], factors: list[ScoreFactor]
    ) -> tuple[Floats, Floats]:
        """The χ² statistic at each rank, and its degrees of freedom."""
        widths = tuple(tuple(self.width(j, rank) for rank in RANKS[len(columns)]) for j in columns)
        order, dimensions, nuisance = nested_tests(widths, len(widths) > 2)
        parts = chi_squares(factors, self.sample, order)[nuisance:]
        return parts.cumsum()[dimensions - 1], dimensions.astype(float)


def _block_sums(matrix: Floats, starts: Ints) -> Floats:
    """The sum within each block of a square matrix whose blocks begin at `starts`."""
    return np.add.reduceat(np.add.reduceat(matrix, starts, axis=0), starts, axis=1)


@cache
def nested_tests(widths: tuple[tuple[int, ...], ...], constants: bool) -> tuple[Ints, Ints, int]:
    """An order for a term's products of functions, in which each test extends the one before.

    `widths` gives each factor's functions in each test. With `constants`, every factor but the
    first has a constant before those, and the products that hold one come first, as nuisances.
    With the order come the number of other products in each test, and the number of nuisance ones.
    """
    along = [1 + np.searchsorted(steps, np.arange(steps[-1]), side="right") for steps in widths]
    if constants:
        along[1:] = [np.r_[0, levels] for levels in along[1:]]
    grid = np.stack(np.meshgrid(*along, indexing="ij")).reshape(len(along), -1)
    level = np.where(grid.min(axis=0) == 0, 0, grid.max(axis=0))
    nuisance, *counts = np.bincount(level, minlength=len(widths[0]) + 1).tolist()
    return np.argsort(level, kind="stable"), np.cumsum(counts), nuisance


def triangles(terms: Collection[Subset], modelled: Collection[int]) -> set[Subset]:
    """The triples whose pairs are all present, save any between two given columns."""
    around: dict[int, list[int]] = {}
    for a, b in (s for s in terms if len(s) == 2):
        around.setdefault(a, []).append(b)
        around.setdefault(b, []).append(a)
    return {
        tuple(sorted((j, a, b)))
        for j in around.keys() & modelled
        for a, b in combinations(sorted(around[j]), 2)
        if (a, b) in terms or (a not in modelled and b not in modelled)
    }
