"""The cheaper way to integrate columns out of some rows: one by one, or from a look-up table."""

from collections.abc import Iterator, Mapping

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.integrate.exact.rowwise import RowSums
from anovaspline.integrate.exact.tabulated import Tabulated
from anovaspline.space.space import Space

_SLOW_CELLS = 1e7  # Less work than this is not worth planning a look-up table for.
_KEPT_TABLES = 32  # So that each block of a long run of rows need not make its own.


class Integrals:
    """log ∫ m · exp(the terms that touch some free columns), as a function of the other columns.

    Where interpolation is cheaper than an integral for each row, it errs by about `tolerance` nats
    at most. The rows that one look-up table cannot settle go to a finer one, or are done singly.
    """

    def __init__(self, space: Space, θ: Floats, tolerance: float) -> None:
        self.space, self.θ, self.tolerance = space, θ, tolerance
        self._kept: dict[object, Tabulated] = {}

    def at(self, sizes: Mapping[int, int], y: Floats) -> Floats:
        """Return the log integral for each row of y, on quadrature rules of these `sizes`."""
        values, rest = np.empty(y.shape[1]), np.arange(y.shape[1])
        lookups, sums = self._lookups(sizes, y), RowSums(self.space, sizes, len(rest))
        while sums.cost > _SLOW_CELLS and (lookup := next(lookups, None)):
            if lookup.cost >= sums.cost / 2:
                break
            values[rest] = lookup.at(y[:, rest], self.tolerance)
            rest = rest[np.isnan(values[rest])]
            if not len(rest):
                return values
            sums = RowSums(self.space, sizes, len(rest))
        values[rest] = sums.at(self.θ, y[:, rest])
        return values

    def _lookups(self, sizes: Mapping[int, int], y: Floats) -> Iterator[Tabulated]:
        """Yield ever finer look-up tables, if the rows differ in only one or two smooth columns."""
        near = sorted(self.space.neighbours(sizes))
        fixed = {j: float(y[j, 0]) for j in near if (y[j] == y[j, 0]).all()}
        varying = tuple(j for j in near if j not in fixed)
        if len(varying) not in (1, 2) or not all(self.space.axes[j].is_smooth for j in varying):
            return
        terms = {s: self.space.ranks[s] for j in sizes for s in self.space.touching[j]}
        space = self.space.with_ranks(terms)
        θ = space.carry(self.θ, self.space)
        for fineness in (1, 2, 4):
            if len(self._kept) >= _KEPT_TABLES:
                self._kept.clear()
            key = tuple(sizes.items()), tuple(fixed.items()), fineness
            yield self._kept.setdefault(key, Tabulated(space, θ, sizes, varying, fixed, fineness))
