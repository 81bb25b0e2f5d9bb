"""Sums over rows of the products of a few terms' functions, for thousands of such sets at once."""

from collections.abc import Mapping, Sequence

import numpy as np

from anovaspline.arrays import Floats, Ints, blocks, compiled
from anovaspline.axes.axis import Features
from anovaspline.space.design import Subset
from anovaspline.space.monomials import Monomials
from anovaspline.space.space import Space

_ROWS = 512  # The functions of one set at so many rows stay in the processor's cache.


@compiled
def _add_products(X: Floats, factors: Ints, spans: Ints, lowers: Ints, out: Floats) -> None:
    """Row 0 of X is the root of the weights, which is the last factor of every function."""
    room, done = np.empty((np.diff(spans).max(), X.shape[1])), 0
    for k in range(len(lowers)):
        design = room[: spans[k + 1] - spans[k]]
        for e in range(len(design)):
            row, source = design[e], X[0]
            for i in range(len(row)):
                row[i] = source[i]
            for a in factors[spans[k] + e]:
                source = X[a]
                for i in range(len(row) if a else 0):
                    row[i] *= source[i]
        products = (design[: lowers[k]] @ design.T).ravel()
        for i in range(len(products)):
            out[done + i] += products[i]
        done += len(products)


class Products:
    """Σ_i w_i L_i [L_i, B_i]ᵀ for each of some `sets` of ungrouped terms.

    B is the functions of a set's last term, and L is the constant and those of its other terms.
    """

    def __init__(self, space: Space, sets: Sequence[Sequence[Subset]]) -> None:
        wanted = {s for terms in sets for s in terms}
        self.monomials = monomials = Monomials(space, [s for s in space.ranks if s in wanted])
        # One more row of factors, which are all 0, stands for the constant.
        factors = np.zeros((space.dimension + 1, monomials.factors.shape[1]), dtype=np.uint32)
        factors[monomials.entries] = monomials.factors
        ranges = {s: range(span.start, span.stop) for s, span in space.slices.items()}
        entries = [[-1, *(e for s in terms for e in ranges[s])] for terms in sets]
        self._factors = factors[[e for own in entries for e in own]]
        self._widths = np.array([*map(len, entries)], dtype=int)
        self._lowers = self._widths - np.array(
            [len(ranges[terms[-1]]) for terms in sets], dtype=int
        )

    def sums(self, features: Mapping[int, Features], weights: Floats) -> Floats:
        """Return the sums at some rows, flattened and end to end."""
        total, spans = np.zeros(self._lowers @ self._widths), np.r_[0, self._widths.cumsum()]
        if total.size:
            own = (self.monomials.own_features(j, features[j]) for j in self.monomials.rows)
            X = np.column_stack([np.sqrt(weights), *own])
            for rows in blocks(len(X), _ROWS):
                _add_products(X[rows].T.copy(), self._factors, spans, self._lowers, total)
        return total

    def split(self, sums: Floats) -> list[Floats]:
        """Return each set's matrix."""
        parts = np.split(sums, np.cumsum(self._lowers * self._widths))
        return [part.reshape(lower, -1) for part, lower in zip(parts, self._lowers, strict=False)]
