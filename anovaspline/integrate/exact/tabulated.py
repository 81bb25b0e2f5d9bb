"""Integrals for many rows that differ in only one or two columns, read off a look-up table.

Along a smooth axis, an integral over other columns is as smooth as the splines are. So it is
computed on a grid and interpolated. A second interpolant, through every other node, shows where the
grid is too coarse.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np

from anovaspline.arrays import Floats, Ints
from anovaspline.axes.interpolation import Interpolation
from anovaspline.integrate.exact.rowwise import RowSums
from anovaspline.integrate.field import Evidence
from anovaspline.space.space import Space

# A cubic spline's error is O(h⁴), so through every other node it errs about 16 times more. To be
# safe, the gap between the two is taken to be only this many times the finer one's error.
_CONVERGENCE = 8
_BASE_NODES, _NODES_PER_FUNCTION = 32, 6  # The grid grows with the functions that it must follow.
# A kept column often joins the tree so late that more nodes cost next to nothing. It gets this
# fineness if that multiplies the cost by less than the second number.
_BOOST, _BOOST_COST = 4, 1.5
_SAME_NODE = 1e-5  # A long Gauss rule of a spiky measure repeats nodes, up to rounding.


@dataclass(frozen=True, eq=False)
class Tabulated:
    """`RowSums` at the nodes of the `varying` columns, with those of `fixed` at their values.

    The `space` holds only the terms that touch the free columns. The nodes are `fineness` times
    as many as most functions need.
    """

    space: Space
    θ: Floats
    sizes: Mapping[int, int]
    varying: tuple[int, ...]
    fixed: Mapping[int, float]
    fineness: int

    @cached_property
    def _plan(self) -> tuple[dict[int, int], RowSums]:
        """The size of each varying column's quadrature rule, and the cheapest sums on that grid.

        The first column's nodes come as rows of evidence, and the second's are kept in the tree.
        """
        axes, plans = self.space.axes, []
        for j, *others in permutations(self.varying):
            for boost, worth in [(1, 1.0), (_BOOST, _BOOST_COST)] if others else [(1, 1.0)]:
                kept = {k: self._size(k, boost) for k in others}
                rows = len(axes[j].rule(self._size(j)))
                sums = RowSums(self.space, {**self.sizes, **kept}, rows, tuple(kept))
                plans.append((sums.cost / worth, {j: self._size(j), **kept}, sums))
        return min(plans, key=lambda plan: plan[0])[1:]

    def _size(self, j: int, boost: int = 1) -> int:
        wanted = _BASE_NODES + _NODES_PER_FUNCTION * self.space.reach(j)[1]
        return min(wanted * max(self.fineness, boost), self.space.axes[j].largest_size)

    @property
    def cost(self) -> float:
        """The cells that it takes to make the look-up table."""
        return self._plan[1].cost

    def _on_grid(self) -> Floats:
        """Return the log integrals on the grid, with an axis for each varying column."""
        (grid, sums), axes = self._plan, self.space.axes
        j = next(iter(grid))
        F, G = axes[j].rule(grid[j]).features

        def evidence(rows: slice) -> Evidence:
            ones = np.ones(rows.stop - rows.start)
            features = {k: axes[k].features(value * ones) for k, value in self.fixed.items()}
            return Evidence(features | {j: (F[rows], G[rows])}, ones / len(ones))

        logs = sums.of(self.θ, evidence)
        for k in sums.keep:
            logs -= np.log(axes[k].rule(grid[k]).masses)
        return logs

    @cached_property
    def _splines(self) -> list[tuple[dict[int, Interpolation], Floats]]:
        """The tensor-product splines through all nodes, and through every other one."""
        logs, splines = self._on_grid(), []
        for stride in (1, 2):
            along, coefficients = {}, logs
            for j, size in self._plan[0].items():
                axis = self.space.axes[j]
                u = axis.rule(size).positions
                distinct = np.flatnonzero(np.diff(u, prepend=-1) > _SAME_NODE)
                used = np.union1d(distinct[::stride], distinct[-1:])
                along[j] = Interpolation(axis, u[used])
                rows = np.r_[coefficients[used], coefficients[len(u) :]]
                coefficients = along[j].coefficients(rows).T
            splines.append((along, coefficients if len(along) == 2 else coefficients.T))
        return splines

    def at(self, y: Floats, tolerance: float) -> Floats:
        """Return the log integral at each row of y, or NaN where it may err by over `tolerance`."""
        estimates = []
        for along, coefficients in self._splines:
            constant: tuple[Ints, Floats] = np.zeros((1, 1), np.int64), np.ones((1, 1))
            (a, v), (b, w), *_ = [*(along[j].weights(y[j]) for j in along), constant]
            patches = coefficients[a[:, :, None], b[:, None, :]]
            estimates.append(np.einsum("nab,na,nb->n", patches, v, w))
        fine, coarse = estimates
        return np.where(np.abs(fine - coarse) < _CONVERGENCE * tolerance, fine, np.nan)
