"""Sufficient statistics: all that a joint fit needs of the rows."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from anovaspline.arrays import Floats, blocks, mode_products
from anovaspline.axes.axis import Axis
from anovaspline.data.table import Table
from anovaspline.space.design import Design, Subset
from anovaspline.space.space import Space


def _sum_rows(axes: Sequence[Axis], terms: Sequence[Subset], y: Floats, weights: Floats) -> Floats:
    """Return Σ w B_s(y) for each term, then Σ w log m_j(y_j) for each main effect, end to end.

    A sum runs over the rows in which its columns are all exact.
    """
    mains = [s[0] for s in terms if len(s) == 1]
    total = np.zeros(sum(math.prod(axes[j].size for j in s) for s in terms) + len(mains))
    for rows in blocks(len(weights)):
        own, w, exact = y[:, rows], weights[rows], ~np.isnan(y[:, rows])
        by_term = dict.fromkeys(terms, w)
        if not (complete := exact.all()):
            own, by_term = np.nan_to_num(own), {s: w * exact[list(s)].all(axis=0) for s in terms}
        design, kept = Design(axes, own), [slice(None) if complete else exact[j] for j in mains]
        bases = [
            (w[some] * axes[j].log_base(own[j, some])).sum()
            for j, some in zip(mains, kept, strict=True)
        ]
        total += np.concatenate([*(design.scatter(s, by_term[s]).ravel() for s in terms), bases])
    return total


class Statistics:
    """Sums of the tensor-product bases over a table, computed when a term first needs them.

    They are kept on the full bases, so a change of rank needs no further pass.
    """

    def __init__(self, axes: Sequence[Axis], table: Table) -> None:
        self.axes, self.table = axes, table
        self.sums: dict[Subset, Floats] = {}
        self._log_bases: dict[int, float] = {}

    def require(self, terms: Sequence[Subset]) -> None:
        """Sum the terms that are not yet summed, in one pass."""
        if new := [s for s in terms if s not in self.sums]:
            total = self.table.total(partial(_sum_rows, self.axes, new))
            shapes = [[self.axes[j].size for j in s] for s in new]
            *parts, bases = np.split(total, np.cumsum([*map(math.prod, shapes)]))
            self.sums.update(zip(new, map(np.reshape, parts, shapes, strict=False), strict=True))
            self._log_bases.update(zip((s[0] for s in new if len(s) == 1), bases, strict=True))

    def log_base(self, columns: Sequence[int]) -> float:
        """Return Σ_ij w_i log m_j(y_ij) over these columns j: the base measures' log-likelihood."""
        self.require([(j,) for j in columns])
        return sum(self._log_bases[j] for j in columns)

    def __call__(self, space: Space) -> Floats:
        """Return the vector T such that Σ_i w_i g_θ(y_i) = θ · T."""
        self.require(list(space.ranks))
        parts = [np.empty(0)]
        for s in space.ranks:
            parts.append(mode_products(self.sums[s], [F.T for F in space.eigenbases(s)]).ravel())
        return np.concatenate(parts)
