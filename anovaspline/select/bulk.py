"""Tests and prices of thousands of absent terms at a time, as a dense search needs them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from anovaspline.arrays import Floats, Ints, blocks
from anovaspline.penalties import Candidates
from anovaspline.penalties.comparison import price
from anovaspline.select.screening import Residuals
from anovaspline.select.state import State
from anovaspline.space.design import Subset

_RANKS = (1, 2, 3)  # The nested tests of a pair. A triple has only the first.
# A column with k terms may have k + 1 times the usual rate of false ones, up to this multiple.
# Among many weak terms, a false one costs less than a missed one.
_LENIENCE = 10
# The triples of so many columns are tested, with at most so many products over all the rows.
_TRIPLE_COLUMNS, _TRIPLE_PRODUCTS = 100, 2e10
_BLOCK_ROWS = 2048


@dataclass(frozen=True, eq=False)
class Tests:
    """Some `terms` (count, order), with χ² `statistics` and `dimensions` (count, ranks)."""

    terms: Ints
    statistics: Floats
    dimensions: Floats

    def allowed(self, state: State) -> Self:
        """Return the tests of the terms that are not present, and hold none that is excluded."""
        p, order = len(state.plan.names), self.terms.shape[1]
        kept = np.ones(len(self.terms), dtype=bool)
        for k in range(2, order + 1):
            present = state.estimate.space.ranks if k == order else ()
            barred = np.ravel_multi_index(_of_order([*state.plan.exclude, *present], k).T, (p,) * k)
            for part in combinations(self.terms.T, k):
                kept &= ~np.isin(np.ravel_multi_index(part, (p,) * k), barred)
        return type(self)(self.terms[kept], self.statistics[kept], self.dimensions[kept])


@dataclass(frozen=True, eq=False)
class Offers:
    """The `terms` that pay, best first, with their best `ranks` and `gains` beyond the `prices`."""

    terms: Ints
    ranks: Ints
    gains: Floats
    prices: Floats


def _of_order(terms: Iterable[Subset], order: int) -> Ints:
    return np.array([s for s in terms if len(s) == order], dtype=int).reshape(-1, order)


def _stacked(functions: Sequence[Floats]) -> Floats:
    return np.concatenate([own.T for own in functions], dtype=np.float32)


def pair_tests(residuals: Residuals) -> Tests:
    """Return the score tests of all pairs, from the products of their residuals.

    A product's variance is taken as the larger of its own and the 1 of independent residuals.
    """
    sample, columns = residuals.sample, residuals.columns
    widths = np.array([[residuals.width(j, rank) for rank in _RANKS] for j in columns])
    most, w = widths[:, -1], sample.weights.astype(np.float32)
    R = _stacked([residuals.residual(j).values[:, :k] for j, k in zip(columns, most, strict=True)])
    squares = ((R * w) @ R.T) ** 2 / np.maximum((R**2 * w) @ R.T**2, sample.n)
    owner, place = np.nonzero(np.arange(most.max()) < most[:, None])
    (a, b), statistics = np.triu_indices(len(columns), 1), []
    for tested in widths.T:
        members = (owner == np.arange(len(columns))[:, None]) & (place < tested[owner])
        statistics.append((members @ squares @ members.T)[a, b])
    return Tests(np.take(columns, np.c_[a, b]), np.transpose(statistics), widths[a] * widths[b])


def triple_tests(residuals: Residuals) -> Tests:
    """Return a score test of the triples of the best connected columns, on one function of each.

    The score is the sum over the rows of two columns' residuals times the third's own function. Its
    three forms are standardised and averaged, which does not overstate however alike they are.
    """
    by_degree = sorted(residuals.columns, key=lambda j: -len(residuals.space.touching[j]))
    columns = sorted(by_degree[:_TRIPLE_COLUMNS])
    p, rows = len(columns), slice(int(_TRIPLE_PRODUCTS / len(columns) ** 3))
    R, G = (
        _stacked([factor(j).values[rows, :1] for j in columns])
        for factor in (residuals.residual, residuals.centred)
    )
    w = residuals.sample.weights[rows].astype(np.float32)
    U, V = np.zeros((2, p, p, p), dtype=np.float32)
    for some in blocks(len(w), _BLOCK_ROWS):
        r, g = R[:, some], G[:, some]
        weighted, weighted_squares = (g * w[some]).T, (g**2 * w[some]).T
        for a in range(p - 1):
            products = r[a + 1 :] * r[a]
            U[a, a + 1 :] += products @ weighted
            V[a, a + 1 :] += products**2 @ weighted_squares
    z, increasing = U / np.sqrt(np.maximum(V, w.sum())), ~np.tri(p, dtype=bool)
    a, b, c = np.nonzero(increasing[:, :, None] & increasing)
    statistics = ((z[a, b, c] + z[a, c, b] + z[b, c, a]) / 3) ** 2
    return Tests(np.take(columns, np.c_[a, b, c]), statistics[:, None], np.ones((len(a), 1)))


def _prices(state: State, tests: Tests, degrees: Ints) -> Floats:
    """Return the penalty of each test, where each column is in `degrees` terms of that order.

    A term's rivals are the others of its least connected column, so that a dense part of the table
    lowers no price for a column outside it.
    """
    order, ranks = tests.terms.shape[1], tests.statistics.shape[1]
    known = 1 + degrees[tests.terms].min(axis=1, keepdims=True)
    # The penalty is asked once for each distinct count and dimension.
    keys = known * (tests.dimensions.max(initial=0) + 1) + tests.dimensions
    _, firsts, which, _ = np.unique_all(keys.ravel())
    known, dimensions = known.ravel()[firsts // ranks], tests.dimensions.ravel()[firsts] * 1.0
    rivals = np.maximum(ranks * math.comb(len(state.plan.names) - 1, order - 1) / known, 1)
    log_count = np.log(rivals / np.minimum(known, _LENIENCE))
    gains = tests.statistics.ravel()[firsts] / 2
    candidates = Candidates("terms", state.problem.n, gains, dimensions, dimensions + 1, log_count)
    return price(state.plan.penalty, candidates)[which].reshape(keys.shape)


def offers(state: State, tests: Tests) -> Offers:
    """Return the terms that pay. Each lowers the price of the next, as in a step-down test."""
    p, order = len(state.plan.names), tests.terms.shape[1]
    present = np.bincount(_of_order(state.estimate.space.ranks, order).ravel(), minlength=p)
    paying = np.empty(0, dtype=int)
    while True:
        prices = _prices(state, tests, present + np.bincount(tests.terms[paying].ravel(), None, p))
        surplus = tests.statistics / 2 - prices
        before, paying = paying, np.flatnonzero(surplus.max(axis=1) > 0)
        if len(paying) <= len(before):
            break
    paying = paying[np.argsort(-surplus[paying].max(axis=1), kind="stable")]
    best = surplus[paying].argmax(axis=1)
    ranks = np.take(_RANKS, best)
    return Offers(tests.terms[paying], ranks, surplus[paying, best], prices[paying, best])
