"""Score tests of absent grouped terms, in which every level counts, however rare.

In group g, U_g = Σ_i w_i r_i sums some residuals over the group's rows. Two tests use them.

**Many groups differ a little.** The score for the variance of the random effects is
Σ_g (U_g² − Σ_i w_i² r_i²) / V_g. Only products of different rows remain in it, so under the
hypothesis its mean is 0 whatever the residuals' distribution, and a group of one row adds nothing.

**One group differs a lot.** The statistic is the greatest of the groups' own χ²'s, with the
variance of `scores`. It pays for having been chosen from so many.

The residuals are those of a modelled column that is not a grouping one. If the term has none, the
rows are compared with draws from the fit, and the residual says which of the two a row is.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations

import numpy as np

from anovaspline.arrays import Floats, Ints, blocks, indicators, inverse_roots, row_products
from anovaspline.data.sample import Sample
from anovaspline.integrate.exact.integrator import Exact
from anovaspline.integrate.field import ROW, Evidence, Field
from anovaspline.select.scores import BERNSTEIN, Score, ScoreFactor, unpacking, whiten
from anovaspline.select.screening import RANKS, Residuals, nested_tests
from anovaspline.space.design import Subset

# The draws to compare with: so many for each row, which adds an eighth to a test's variance, but
# no more in all than a large table needs.
_DRAWS_PER_ROW, _MOST_DRAWS = 8, 1 << 16
_ROWS_PER_CELL = 5  # With fewer, a triple of two grouping columns costs much and shows nothing.
_MOST_PRODUCTS = 24  # Of a triple's functions in one group, whose cost is the square of that.


def group_statistics(
    groups: Ints, factors: Sequence[ScoreFactor], sample: Sample, order: Ints
) -> tuple[Floats, Floats, Floats]:
    """Return what both tests need, for each product of the factors' functions in some `order`.

    Those are the score for the variance and its degrees of freedom, each of shape (products,), and
    each group's χ², of shape (groups, products). A product is adjusted for those before it.
    """
    _, groups = np.unique(groups, return_inverse=True)
    count = int(groups.max()) + 1
    places = unpacking(tuple(factor.values.shape[1] for factor in factors))[np.ix_(order, order)]
    U = S = V = fourth = np.zeros(1)
    for rows in blocks(len(groups)):
        parts = [factor.take(rows) for factor in factors]
        members = indicators(groups[rows], count).T
        weights, squares = sample.weights[rows, None], sample.squares[rows, None]
        r = row_products([part.values for part in parts])[:, order]
        U = U + members @ (weights * r)
        S = S + members @ (squares * row_products([part.squares(1) for part in parts]))
        V = V + members @ (squares * row_products([part.squares(0) for part in parts]))
        fourth = fourth + (squares[:, 0] * (squares[:, 0] / sample.counts[rows])) @ np.square(r * r)
    S, V = S[:, places], V[:, places]
    # One typical large square is added to each variance, or two rare values that chanced to share
    # a group would pass for an effect.
    one_row = np.diag(np.maximum(fourth / (np.einsum("gkk->k", S) + 1e-300), 1))
    W = inverse_roots(V + one_row)
    scores = np.einsum("gkl,gl->gk", W, U) ** 2 - np.einsum("gkl,gkl->gk", W @ S, W)
    # The share of products of different rows.
    others = 1 - 1 / np.maximum(np.bincount(groups, sample.counts), 1)
    df = others @ np.einsum("gkl,gkl->gk", W @ V, W) ** 2
    W = inverse_roots((1 - BERNSTEIN) * V + BERNSTEIN * S + BERNSTEIN * one_row)
    return scores.sum(axis=0), df, np.einsum("gkl,gl->gk", W, U) ** 2


class GroupTests:
    """The tests of grouped terms under the fit that left some `residuals`."""

    def __init__(self, residuals: Residuals) -> None:
        self.residuals, self.sample, self.space = residuals, residuals.sample, residuals.space
        self._responses: dict[int, ScoreFactor] = {}
        self.levels = {
            j: axis.runs(self.sample.y[j])[0]
            for j, axis in enumerate(self.space.axes)
            if axis.is_grouping
        }

    def _groups(self, term: Subset, levels: dict[int, Ints]) -> Ints:
        grouping = self.space.grouping(term)
        shape = [self.space.axes[j].size for j in grouping]
        return np.asarray(np.ravel_multi_index([levels[j] for j in grouping], shape))

    def _response(self, j: int) -> ScoreFactor:
        """Return column j's residuals, less their regression on its neighbours' functions.

        A round's fit is rough. What it leaves along a neighbour would show in the means of every
        group that differs in that neighbour.
        """
        if j not in self._responses:
            residuals, sample = self.residuals, self.sample
            factor, near = (
                residuals.residual(j),
                self.space.neighbours([j]) & set(residuals.columns),
            )
            seen = True if sample.imputed is None else ~sample.imputed[j][:, None]
            X = whiten(
                seen
                * np.hstack(
                    [
                        np.ones((len(sample.weights), 1)),
                        *(residuals.centred(k).values for k in sorted(near)),
                    ]
                ),
                sample,
            )
            left = factor.values - X @ ((X.T * sample.weights) @ factor.values / sample.n)
            self._responses[j] = ScoreFactor(left * seen, factor.variances)
        return self._responses[j]

    def scores(self, term: Subset) -> list[Score]:
        """Return both tests of one absent term, or none if it has too few values or rows."""
        residuals, order = self.residuals, len(term)
        others = [j for j in term if j not in self.levels]
        if not set(others) <= set(residuals.columns):
            return []
        cells = math.prod(self.space.axes[j].size for j in term if j in self.levels)
        if order > 2 and len(others) < 2 and self.sample.n < _ROWS_PER_CELL * cells:
            return []
        widths = {j: [residuals.width(j, rank) for rank in RANKS[order]] for j in others}
        if responses := [j for j in others if j in residuals.modelled]:
            first = max(responses, key=residuals.unexplained) if responses[1:] else responses[0]
            others.sort(key=lambda j: j != first)
            groups, sample = self._groups(term, self.levels), self.sample
            factors = [self._response(first).first(widths[first][-1])]
            factors += map(residuals.covariates, others[1:])
            steps = [widths[j] for j in others]
        else:
            groups, sample, factors = self._beside_draws(term, others)
            steps = [[1] * len(RANKS[order]), *(widths[j] for j in others)]
        products, ends, nuisance = nested_tests(tuple(map(tuple, steps)), len(others) > 1)
        kept = max(int(np.searchsorted(ends + nuisance, _MOST_PRODUCTS, side="right")), 1)
        products, ends = products[: nuisance + ends[kept - 1]], ends.clip(max=ends[kept - 1])
        excess, df, each = (
            part[..., nuisance:] for part in group_statistics(groups, factors, sample, products)
        )
        # The canonical correlations of a strong pair say more of its gain than χ² / 2 does.
        shares = np.clip(excess[: ends[1]] / self.sample.n, 0, 1 - 1e-3)
        surplus = (
            -self.sample.n / 2 * float(np.sum(np.log1p(-shares) + shares))
            if factors[0].variances is not None
            else 0.0
        )
        df = np.maximum(df.cumsum()[ends - 1], 1)
        greatest = each.cumsum(axis=1)[:, ends - 1].max(axis=0)
        return [
            Score(term, df + excess.cumsum()[ends - 1], df, surplus),
            Score(term, greatest, ends.astype(float), 0.0, len(each)),
        ]

    @cached_property
    def _draws(self) -> dict[int, Ints]:
        """Draws of each modelled column's node, and of the row that has their given cells."""
        estimate, sample = self.residuals.estimate, self.sample
        given = [j for j in range(len(sample.y)) if j not in estimate.sizes]
        evidence = Evidence.at(self.space, sample.y, given, sample.weights)
        field = Field(self.space, estimate.sizes, *[evidence] * bool(given))
        count = int(min(_DRAWS_PER_ROW * sample.n, _MOST_DRAWS)) + 1
        return Exact(field, np.inf).moments(estimate.θ).draw(count, np.random.default_rng(0))

    def _beside_draws(
        self, term: Subset, given: Sequence[int]
    ) -> tuple[Ints, Sample, list[ScoreFactor]]:
        """Return the groups, weights and factors of the rows followed by the draws."""
        draws, sample = self._draws, self.sample
        rows, modelled = draws[ROW], self.residuals.modelled
        drawn = {j: draws[j] if j in modelled else own[rows] for j, own in self.levels.items()}
        groups = np.r_[self._groups(term, self.levels), self._groups(term, drawn)]
        both, side = two_samples(sample, len(rows))
        of = self.residuals.covariates if len(given) > 1 else self.residuals.residual
        covariates = (
            of(j).values[:, : self.residuals.width(j, RANKS[len(term)][-1]) + (len(given) > 1)]
            for j in given
        )
        return groups, both, [side, *(ScoreFactor(np.r_[x, x[rows]]) for x in covariates)]

    def promising_triples(self, count: int) -> Iterator[Subset]:
        """Yield the triples in which two columns' smoothest residuals correlate unevenly."""
        residuals, sample = self.residuals, self.sample
        if not self.levels or len(columns := residuals.columns) < 2:
            return
        R = np.tanh(np.column_stack([residuals.residual(j).values[:, 0] for j in columns]) / 4)
        R /= np.sqrt(sample.weights @ R**2 / sample.n + 1e-300)
        common = (R.T * sample.weights) @ R / sample.n
        spread = (R.T**2 * sample.weights) @ R**2 / sample.n - common**2 + 1e-9
        merits = []
        for j, levels in self.levels.items():
            total, greatest, tested = np.zeros_like(common), np.zeros_like(common), 0
            for rows in np.split(np.argsort(levels), np.cumsum(np.bincount(levels))[:-1]):
                if (n := sample.weights[rows].sum()) > 2:
                    products = (R[rows].T * sample.weights[rows]) @ R[rows] - n * common
                    squares = products**2 / (n * spread)
                    total, greatest, tested = (
                        total + squares,
                        np.maximum(greatest, squares),
                        tested + 1,
                    )
            # Both tests as about a χ² of one degree of freedom.
            merit = np.maximum(
                np.maximum(total - tested, 0) ** 2 / (2 * tested + 1),
                greatest - 2 * np.log(tested + 1),
            )
            for a, b in combinations(range(len(columns)), 2):
                merits.append((merit[a, b], tuple(sorted((j, columns[a], columns[b])))))
        yield from (s for merit, s in sorted(merits, reverse=True)[:count] if merit > 4)


def two_samples(sample: Sample, draws: int) -> tuple[Sample, ScoreFactor]:
    """Return the weights of some rows followed by so many draws, and the residual between them.

    A group's U is then its rows' weight less that which the draws expect. Under the hypothesis,
    each member of a group is a row with the same chance, so all have the same variance.
    """
    rows, each = sample.counts.sum(), sample.n / draws
    ones = np.ones(draws)
    both = replace(sample, imputed=None).joined(
        Sample(np.empty((len(sample.y), draws)), ones, each * ones, each**2 * ones)
    )
    variance = both.squares.sum() / (rows + draws) * both.counts / both.squares
    side = np.r_[np.ones(len(sample.counts)), -ones]
    return both, ScoreFactor(side[:, None], variance[:, None])
