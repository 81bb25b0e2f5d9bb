"""A space's functions as products of features, which is how many rows meet them at once.

Stack every column's eigenbasis functions at n points into a matrix X (features, n), in single
precision. Each function of the space is then a *monomial*: the product of one row of X for each
column of its term. The loops here run along the points, so they vectorise whatever the terms are.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import issparse

from anovaspline.arrays import Floats, Ints, compiled_finite, end_to_end, first_columns
from anovaspline.axes.axis import Features
from anovaspline.space.design import Subset
from anovaspline.space.space import Space

LANES = 128  # The points in a block, whose features then stay in the processor's cache.


@compiled_finite
def add_monomials(out: Floats, X: Floats, factors: Ints, weights: Floats, order: int) -> None:
    """Add Σ_e weights[e] · Π_t X[factors[e, t]] to `out`, with t below `order`."""
    e, count = 0, len(weights)
    while order == 1 and e + 4 <= count:  # Four at a time, so that `out` is seldom stored.
        a, b, c, d = factors[e, 0], factors[e + 1, 0], factors[e + 2, 0], factors[e + 3, 0]
        t, u, v, w = weights[e], weights[e + 1], weights[e + 2], weights[e + 3]
        for i in range(LANES):
            out[i] += t * X[a, i] + u * X[b, i] + v * X[c, i] + w * X[d, i]
        e += 4
    while order == 2 and e + 2 <= count:
        a, b, c, d = factors[e, 0], factors[e, 1], factors[e + 1, 0], factors[e + 1, 1]
        u, v = weights[e], weights[e + 1]
        for i in range(LANES):
            out[i] += u * X[a, i] * X[b, i] + v * X[c, i] * X[d, i]
        e += 2
    for f in range(e, count):
        a, b, c, u = factors[f, 0], factors[f, 1], factors[f, 2], weights[f]
        if order <= 3:
            for i in range(LANES):
                out[i] += u * X[a, i] * X[b, i] * X[c, i]
        else:
            for i in range(LANES):
                product = u
                for t in range(order):
                    product *= X[factors[f, t], i]
                out[i] += product


@compiled_finite
def add_polynomial(out: Floats, X: Floats, factors: Ints, θ: Floats, orders: Ints) -> None:
    """Add θ · B to `out`, where the monomials of order k + 1 begin at `orders[k]`."""
    for k in range(len(orders) - 1):
        start, stop = orders[k], orders[k + 1]
        add_monomials(out, X, factors[start:stop], θ[start:stop], k + 1)


@compiled_finite
def add_monomial_sums(out: Floats, X: Floats, factors: Ints, weights: Floats, order: int) -> None:
    """Add Σ_i weights[i] · Π_t X[factors[e, t], i] to each out[e], with t below `order`."""
    for e in range(len(out)):
        a, b, c, total = factors[e, 0], factors[e, 1], factors[e, 2], np.float32(0)
        if order == 1:
            for i in range(LANES):
                total += weights[i] * X[a, i]
        elif order == 2:
            for i in range(LANES):
                total += weights[i] * X[a, i] * X[b, i]
        elif order == 3:
            for i in range(LANES):
                total += weights[i] * X[a, i] * X[b, i] * X[c, i]
        else:
            for i in range(LANES):
                product = weights[i]
                for t in range(order):
                    product *= X[factors[e, t], i]
                total += product
        out[e] += total


@compiled_finite
def _values(points: Floats, factors: Ints, θ: Floats, orders: Ints) -> Floats:
    values = np.zeros((len(points), LANES), dtype=np.float32)
    for b in range(len(points)):
        add_polynomial(values[b], points[b], factors, θ, orders)
    return values


@compiled_finite
def _sums(points: Floats, factors: Ints, weights: Floats, orders: Ints) -> Floats:
    sums = np.zeros(len(factors))
    for b in range(len(points)):
        for k in range(len(orders) - 1):
            start, stop = orders[k], orders[k + 1]
            add_monomial_sums(sums[start:stop], points[b], factors[start:stop], weights[b], k + 1)
    return sums


@compiled_finite
def products_at(X: Floats, factors: Ints) -> Floats:
    """Return some products of rows of X at some blocks of points, of shape (products, points)."""
    out = np.empty((len(factors), len(X), LANES), dtype=np.float32)
    for b in range(len(X)):
        for e in range(len(factors)):
            first, second = factors[e, 0], factors[e, 1]
            for i in range(LANES):
                out[e, b, i] = X[b, first, i] * X[b, second, i]
            for a in factors[e, 2:]:
                for i in range(LANES if a else 0):
                    out[e, b, i] *= X[b, a, i]
    return out.reshape(len(factors), len(X) * LANES)


def in_blocks(array: Floats) -> Floats:
    """Return an array (…, n) as (blocks, …, `LANES`) in single precision, padded with zeros."""
    *leading, n = array.shape
    padded = np.zeros((*leading, -(-n // LANES) * LANES), dtype=np.float32)
    padded[..., :n] = array
    return np.ascontiguousarray(np.moveaxis(padded.reshape(*leading, -1, LANES), -2, 0))


class Monomials:
    """The functions of some `terms` of a space, which must be in its order.

    Attributes
    ----------
    rows
        The rows of X that hold each column's features: those of G and then of F. Row 0 is 1.
    entries
        The position of each monomial in θ.
    factors
        The rows that each monomial multiplies, last column first, and padded with 0.
    orders
        Where the monomials of each order begin, and where the last end.
    """

    def __init__(self, space: Space, terms: Iterable[Subset]) -> None:
        self.space, self.terms = space, list(terms)
        columns = sorted({j for s in self.terms for j in s})
        self.rows = end_to_end({j: sum(space.reach(j)) for j in columns}, start=1)
        self.height = 1 + sum(sum(space.reach(j)) for j in columns)
        depth = max([3, *map(len, self.terms)])
        # Terms of one shape are laid out together, since a wide model has thousands.
        alike: dict[tuple[int, ...], list[Subset]] = {}
        for s in self.terms:
            alike.setdefault(space.ranks[s], []).append(s)
        factors, taken = np.zeros((space.dimension, depth), dtype=np.uint32), []
        for ranks, group in alike.items():
            within = np.indices(ranks).reshape(len(ranks), -1).T
            firsts = np.array([[self._first(j, len(s)) for j in s] for s in group])
            entries = np.add.outer([space.slices[s].start for s in group], range(len(within)))
            factors[entries, : len(ranks)] = (firsts[:, None] + within)[:, :, ::-1]
            taken.append(entries.ravel())
        self.entries = np.sort(np.concatenate([np.empty(0, dtype=int), *taken]))
        self.factors = factors[self.entries]
        self.orders = np.searchsorted(np.count_nonzero(self.factors, axis=1), range(1, depth + 2))

    def _first(self, j: int, order: int) -> int:
        return self.rows[j].start + (self.space.reach(j)[1] if order == 1 else 0)

    def own_features(self, j: int, features: Features) -> Floats:
        """Return column j's rows of X at some points, transposed: (points, rows)."""
        F, G = map(first_columns, features, self.space.reach(j), strict=True)
        parts: tuple[Any, Any] = G, F
        return np.hstack([part.toarray() if issparse(part) else part for part in parts])

    def stacked(self, features: Mapping[int, Features]) -> Floats:
        """Return X in blocks, at the points at which every column has these `features`."""
        X = np.hstack([self.own_features(j, features[j]) for j in self.rows]).T
        return in_blocks(np.vstack([np.ones(X.shape[1]), X]))

    def weights(self, θ: Floats) -> Floats:
        """Return the coefficient of each monomial."""
        return θ[self.entries].astype(np.float32)

    def values(self, X: Floats, θ: Floats) -> Floats:
        """Return θ · B at some blocks of points, of shape (blocks, `LANES`)."""
        return _values(X, self.factors, self.weights(θ), self.orders)

    def sums(self, X: Floats, weights: Floats) -> Floats:
        """Return the weighted sum of each monomial over some blocks of points."""
        return _sums(X, self.factors, weights.astype(np.float32, copy=False), self.orders)

    def covariance_times(self, X: Floats, weights: Floats, v: Floats) -> Floats:
        """Return Σ_i w_i (B_i − B̄)(B_i − B̄)ᵀ v, where B̄ is the weighted mean of the points."""
        values = self.values(X, v)
        values -= np.vdot(values, weights) / weights.sum()
        return self.sums(X, values * weights)

    @cached_property
    def columns(self) -> Ints:
        """The column of each factor, or −1 for the constant."""
        owners = np.full(self.height, -1)
        for j, rows in self.rows.items():
            owners[rows] = j
        return owners[self.factors]
