"""The work of a Newton step, and how much of it a search may do.

Work is counted in cells of junction tree, so that a fit depends on no clock. One cell takes 20 to
30 ns. The rates below are from a regression of the times of 800 steps on 17 tables.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.space.design import Subset
from anovaspline.space.space import Ranks, Space

_ENTRY, _BLOCK, _GROUPED_BLOCK = 1.6, 125, 5000  # Of the Hessian. A block is of two terms.
# A fit may do so much work, which is about five seconds' worth. Beyond these rows it may do more by
# the root of their number, and beyond these columns in proportion.
_ALLOWANCE, _ROWS, _COLUMNS = 2e8, 4000, 25
# One more round and the last fit take about twice the steps of the round before, and so many more.
_STEPS_AHEAD, _STEPS_AHEAD_WITH_GAPS = 10, 16
_LONG_ROUND = 8  # Steps. Only the first rounds take more, while they build the ridges.
# The share of what is left that the last fit spends at leisure, and its fewest such steps. The rest
# goes to finer rules, and to the steps in which it hurries.
_UNHURRIED, _FEWEST_UNHURRIED = 0.4, 5


def work_left(spent: float, n: float, columns: int) -> float:
    """Return the work that a fit may still do, after it has `spent` some."""
    return _ALLOWANCE * math.sqrt(max(n / _ROWS, 1)) * max(columns / _COLUMNS, 1) - spent


def affordable_step(left: float, last_steps: int, gaps: bool) -> float:
    """Return the work that each step may take, after a round that took so many steps."""
    return left / (
        2 * min(last_steps, _LONG_ROUND) + (_STEPS_AHEAD_WITH_GAPS if gaps else _STEPS_AHEAD)
    )


def unhurried_steps(left: float, each: float) -> float:
    """Return the steps of so much work `each` that the last fit may take before it hurries."""
    return max(_UNHURRIED * left / each, _FEWEST_UNHURRIED)


@dataclass(frozen=True, eq=False)
class Work:
    """The work of a step, from the `cells` of each clique and the `counts` of what it holds.

    The counts, of shape (cliques, 5), are of terms, grouped terms, ungrouped coefficients, grouped
    coefficients, and the functions within one group. Only the `maximal` cliques take work.
    """

    space: Space
    maximal: Floats
    cells: Floats
    counts: Floats

    @classmethod
    def of(cls, space: Space, maximal: Floats, cells: Floats) -> Work:
        """Return the work of some cliques that hold no term yet."""
        return cls(space, maximal, cells, np.zeros((len(cells), 5)))

    @property
    def total(self) -> float:
        """A grouped coefficient meets one group's functions, and any other meets all its like."""
        terms, grouped_terms, ungrouped, grouped, width = self.counts.T
        entries = ungrouped**2 + grouped * width
        blocks = terms * (_BLOCK * terms + _GROUPED_BLOCK * grouped_terms)
        return float(self.maximal @ (self.cells + _ENTRY * entries + blocks))

    def plus(self, terms: Iterable[tuple[Sequence[int], Subset, Ranks]], times: int = 1) -> Work:
        """Return the work with some terms added in the cliques that hold them, or taken out."""
        places, rows = list[int](), list[tuple[int, ...]]()
        for cliques, term, ranks in terms:
            size, grouped = math.prod(ranks), bool(self.space.grouping(term))
            own = 1, grouped, size * (not grouped), size * grouped, self.space.width(term, ranks)
            places += cliques
            rows += [own] * len(cliques)
        counts = self.counts.copy()
        np.add.at(counts, places, times * np.reshape(rows, (-1, counts.shape[1])))
        return replace(self, counts=counts)

    def finer(self, cliques: Sequence[int], factor: float) -> Work:
        """Return the work with the cells of some cliques multiplied by a factor."""
        cells = self.cells.copy()
        cells[cliques] *= factor
        return replace(self, cells=cells)
