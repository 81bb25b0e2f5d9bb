"""The cheaper way to integrate columns out of some rows: one by one, or from a table."""

from collections.abc import Iterator, Mapping

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.columns.interpolation import is_smooth
from anovaspline.integrate.rowwise import RowSums
from anovaspline.integrate.tabulated import Tabulated
from anovaspline.space.space import Space

_SLOW_CELLS = 1e7  # Less work than this is not worth planning a table for.
_KEPT_TABLES = 32  # So that each block of a long run of rows need not make its own.


class Integrals:
    """log ∫ exp(the terms that touch some free columns). Tables err by about `tolerance`."""

    def __init__(self, space: Space, θ: Floats, tolerance: float) -> None:
        self.space, self.θ, self.tolerance = space, θ, tolerance
        self._kept: dict[object, Tabulated] = {}

    def at(self, sizes: Mapping[int, int], y: Floats) -> Floats:
        """The integral for each row of y, over the columns of `sizes` and on those rules."""
        values, rest = np.empty(y.shape[1]), np.arange(y.shape[1])
        tables, sums = self._tables(sizes, y), RowSums(self.space, sizes, len(rest))
        while sums.cost > _SLOW_CELLS and (table := next(tables, None)):
            if table.cost >= sums.cost / 2:
                break
            values[rest] = table.at(y[:, rest], self.tolerance)
            if not len(rest := rest[np.isnan(values[rest])]):
                return values
            sums = RowSums(self.space, sizes, len(rest))
        values[rest] = sums.at(self.θ, y[:, rest])
        return values

    def _tables(self, sizes: Mapping[int, int], y: Floats) -> Iterator[Tabulated]:
        """Ever finer tables, if one or two smooth columns are all that tells the rows apart."""
        near = sorted(self.space.neighbours(sizes))
        fixed = {j: float(y[j, 0]) for j in near if (y[j] == y[j, 0]).all()}
        varying = tuple(j for j in near if j not in fixed)
        if len(varying) not in (1, 2) or not all(is_smooth(self.space.axes[j]) for j in varying):
            return
        terms = {s: self.space.ranks[s] for j in sizes for s in self.space.touching[j]}
        space = self.space.with_ranks(terms)
        θ = space.carry(self.θ, self.space)
        for fineness in (1, 2, 4):
            if len(self._kept) >= _KEPT_TABLES:
                self._kept.clear()
            key = tuple(sizes.items()), tuple(fixed.items()), fineness
            yield self._kept.setdefault(key, Tabulated(space, θ, sizes, varying, fixed, fineness))
