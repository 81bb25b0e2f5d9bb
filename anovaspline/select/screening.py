"""Score tests for absent terms, from the residuals of each column given all the others.

If the model is right, r_j = F_j(y_j) − E[F_j | the rest] is uncorrelated with any function of the
rest. So the product of two columns' residuals tests their pair, even if their correlation is 0.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations

import numpy as np

from anovaspline.arrays import Floats, Ints, row_products
from anovaspline.columns.rows import Sample
from anovaspline.integrate.conditional import Conditional
from anovaspline.solve.estimate import Estimate
from anovaspline.solve.newton import inverse_root
from anovaspline.space.design import Subset

RANKS = {2: (1, 2, 3, 5), 3: (1, 2, 3)}


@dataclass(frozen=True)
class Score:
    """For a term, a χ² statistic and its degrees of freedom at each of the ranks tried."""

    term: Subset
    statistics: Floats
    dimensions: Floats
    surplus: float = 0.0  # Nats that a very strong linear dependence gains beyond its χ² / 2.


def whiten(x: Floats, sample: Sample) -> Floats:
    """Orthonormal columns under the sample, the first k of which span the first k of x."""
    gram = x.T @ (x * sample.weights[:, None]) / sample.n
    return x @ inverse_root(gram + 1e-9 * np.trace(gram) * np.eye(len(gram)) + 1e-300).T


def chi_squares(z: Floats, sample: Sample, order: Ints) -> Floats:
    """Squared standardised sums of the columns of z in `order`, each adjusted for those before it.

    Their variance is the products' own, so neither outliers nor a wrong model inflate them.
    """
    scaled = z if sample.plain else z * np.sqrt(sample.squares)[:, None]
    gram = (scaled.T @ scaled)[order[:, None], order]
    gram.flat[:: len(gram) + 1] += 1e-7 * gram.trace() / len(gram) + 1e-300
    return (inverse_root(gram) @ (sample.weights @ z)[order]) ** 2


def residuals_of(estimate: Estimate, j: int, G: dict[int, Floats], width: int) -> Floats:
    """G_j − E[G_j | the other columns] for column j's first interaction features: (rows, width)."""
    rule, F = estimate.space.axes[j].rule(estimate.sizes[j]), G[j][:, :width]
    p, _ = Conditional.of(estimate.space, estimate.θ, j, G, len(F)).on(rule)
    return F - p @ rule.features[1][:, :width]


class Residuals:
    """Each column's smoothest functions at the sample's rows, and their residuals under a fit."""

    def __init__(self, estimate: Estimate, sample: Sample, G: dict[int, Floats]) -> None:
        self.sample, self.space = sample, estimate.space
        self.modelled = estimate.sizes.keys()
        self.centred: dict[int, Floats] = {}
        self.residuals: dict[int, Floats] = {}
        for j in range(len(self.space.axes)):
            if k := self.width(j, RANKS[2][-1]):
                F = G[j][:, :k]
                self.centred[j] = whiten(F - sample.weights @ F / sample.n, sample)
                if j in self.modelled:
                    self.residuals[j] = whiten(residuals_of(estimate, j, G, k), sample)
        # A given column has no model, so it is compared with those already in use by regression.
        given = self.centred.keys() - self.modelled
        used = [self.centred[j][:, :2] for j in sorted(given) if self.space.touching[j]]
        known = whiten(np.hstack(used), sample) if used else np.empty((len(sample.weights), 0))
        for j in given:
            F = self.centred[j]
            fitted = known @ (known.T @ (F * sample.weights[:, None])) / sample.n
            self.residuals[j] = F if self.space.touching[j] else whiten(F - fitted, sample)

    def width(self, j: int, rank: int) -> int:
        """How many of column j's functions a test of this rank uses."""
        axis = self.space.axes[j]
        return min(axis.starting_rank(2, rank), 3 * rank if axis.splines is None else rank + 1, 12)

    def promising_pairs(self, absent: Collection[Subset], count: int) -> list[Subset]:
        """The absent pairs whose residuals are most correlated, from one product of matrices."""
        if len(columns := sorted(self.residuals)) < 2:
            return []
        R = np.hstack([self.residuals[j] for j in columns]) * np.sqrt(self.sample.weights)[:, None]
        # Squashing the residuals keeps a few outliers from filling the list.
        R = np.tanh(R / 4) * 4
        squares = (R.T @ R) ** 2 / self.sample.n
        ends = np.cumsum([0, *(self.residuals[j].shape[1] for j in columns)])
        totals = np.add.reduceat(np.add.reduceat(squares, ends[:-1], axis=0), ends[:-1], axis=1)
        df = np.outer(np.diff(ends), np.diff(ends))
        merit = np.maximum(
            totals - df - 3 * np.sqrt(2 * df), squares[np.ix_(ends[:-1], ends[:-1])] - 6
        )
        position = {j: k for k, j in enumerate(columns)}
        pairs = [s for s in absent if s[0] in position and s[1] in position]
        values = {s: merit[position[s[0]], position[s[1]]] for s in pairs}
        return sorted((s for s in pairs if values[s] > 0), key=lambda s: -values[s])[:count]

    def promising_triples(self, count: int) -> list[Subset]:
        """The triples whose residuals have the largest third moments, pairs or no pairs."""
        if len(columns := sorted(self.residuals)) < 3:
            return []
        k = 2 if len(columns) <= 25 else 1
        root = self.sample.weights[:, None] ** (1 / 3)
        R = np.stack(
            [np.resize(self.residuals[j][:, :k].T, (k, len(root))).T * root for j in columns],
            axis=1,
        )
        R = np.tanh(R / 4).astype(np.float32)
        merits = []
        for a in range(len(columns) - 2):
            later = R[:, a + 1 :].reshape(len(R), -1)
            moments = np.stack([(later * R[:, a, i, None]).T @ later for i in range(k)]) ** 2
            merit = np.triu(
                moments.reshape(k, -1, k, len(columns) - a - 1, k).max(axis=(0, 2, 4)), 1
            )
            best = np.unravel_index(np.argsort(-merit, axis=None)[:count], merit.shape)
            merits += [
                (merit[b, c], (a, a + 1 + b, a + 1 + c))
                for b, c in zip(*best, strict=True)
                if b < c
            ]
        return [tuple(columns[i] for i in s) for _, s in sorted(merits, reverse=True)[:count]]

    def score(self, term: Subset) -> Score:
        """The test of one absent pair or triple."""
        sample = self.sample
        # In a triple one column responds, and the others' separate effects on it are allowed for.
        columns = sorted(term, key=lambda j: (j not in self.modelled, -len(self.space.touching[j])))
        widths = tuple([self._widths[j][len(term)] for j in columns])
        order, ends, nuisance = _nested_tests(widths)
        factors = [self.residuals[columns[0]][:, : widths[0][-1]]]
        for j, steps in zip(columns[1:], widths[1:], strict=True):
            F = self.residuals[j] if len(term) == 2 else self._with_constant[j]
            factors.append(F[:, : steps[-1] + (len(term) > 2)])
        products = row_products(factors)

        def by_rank(parts: Floats) -> Floats:
            return parts[nuisance:].cumsum()[ends - 1]

        statistics = by_rank(chi_squares(products, sample, order))
        if not any(s in self.space.ranks for s in combinations(term, 2)):
            # A sample tends to understate the variance of heavy-tailed products, which is 1 here.
            plain = by_rank((sample.weights @ products)[order] ** 2 / sample.squares.sum())
            statistics = np.minimum(statistics, plain)
        surplus = 0.0
        if len(term) == 2:
            first, second = (F[:, : steps[0]] for F, steps in zip(factors, widths, strict=True))
            cross = (first.T * sample.weights) @ second / sample.n
            ρ = np.linalg.svd(cross, compute_uv=False) if cross.size > 1 else np.abs(cross)
            gain = -sample.n * np.log1p(-(np.minimum(ρ, 1 - 1e-12) ** 2)).sum()
            surplus = max(gain - statistics[0], 0) / 2
        return Score(term, statistics, ends.astype(float), surplus)

    @cached_property
    def _widths(self) -> dict[int, dict[int, tuple[int, ...]]]:
        """For each column and order of term, the widths of the nested tests."""
        return {
            j: {order: tuple(self.width(j, r) for r in ranks) for order, ranks in RANKS.items()}
            for j in self.centred
        }

    @cached_property
    def _with_constant(self) -> dict[int, Floats]:
        return {j: np.hstack([np.ones((len(F), 1)), F]) for j, F in self.centred.items()}


@cache
def _nested_tests(widths: tuple[tuple[int, ...], ...]) -> tuple[Ints, Ints, int]:
    """An order for a term's products of functions, in which each test extends the one before.

    The nuisance products, which hold a constant, come first. With the order come the number of
    other products in each test, and the number of nuisance ones.
    """
    along = [1 + np.searchsorted(steps, np.arange(steps[-1]), side="right") for steps in widths]
    if len(widths) > 2:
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
