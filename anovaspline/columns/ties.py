"""Tied values: floating-point noise, atoms and rounding."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from anovaspline.arrays import Floats, Ints, weighted_quantile
from anovaspline.columns.rows import Sample

MAX_ATOMS = 10
_MAX_SPREAD = 256


def tie_tolerance(values: Floats) -> Floats:
    """How far apart two floats may be and still be the same number, as 0.1 + 0.2 and 0.3 are."""
    return 2e-15 * np.abs(values)


@dataclass(frozen=True)
class Tally:
    """A column's distinct values in increasing order, with the count and weight of each."""

    values: Floats
    counts: Floats
    weights: Floats

    @classmethod
    def of(cls, sample: Sample, j: int) -> "Tally":
        """The tally of column j."""
        order = np.argsort(sample.y[j])
        values = sample.y[j, order]
        starts = np.flatnonzero(np.r_[True, np.diff(values) > tie_tolerance(values[1:]) / 2])
        counts, weights = (
            np.add.reduceat(x[order], starts) for x in (sample.counts, sample.weights)
        )
        return cls(values[starts], counts, weights)

    @cached_property
    def n(self) -> float:
        """The total weight."""
        return float(self.weights.sum())

    def quantile(self, *q: float) -> Floats:
        """Weighted quantiles."""
        return weighted_quantile(self.values, self.weights, q)

    def take(self, keep: Ints) -> "Tally":
        """Some of the values."""
        return Tally(self.values[keep], self.counts[keep], self.weights[keep])

    @cached_property
    def step(self) -> float:
        """The rounding step, or 0 unless the values are tied and lie on a lattice."""
        gaps = np.diff(self.values)
        if not len(gaps) or self.counts.max() < 2:
            return 0.0
        step = float(np.quantile(gaps, 0.25, method="lower"))
        multiples = gaps / step
        on_lattice = np.abs(multiples - np.round(multiples)) < 0.02
        return step if (on_lattice & (multiples > 0.5) & (multiples < 1e4)).mean() >= 0.8 else 0.0

    @cached_property
    def cell_widths(self) -> Floats:
        """For each of at least two values, the median of the gaps nearby."""
        gaps = np.pad(np.diff(self.values), 3, mode="symmetric")
        return np.sort(sliding_window_view(gaps, 6), axis=1)[:, 2]

    def find_atoms(self) -> Floats:
        """The values that are tied far more often than rounding would explain."""
        if len(self.values) == 1:
            return self.values
        heavy = self.counts >= max(5, 0.005 * self.counts.sum())
        if not heavy.any():
            return np.empty(0)
        contiguous = np.diff(self.values).max() < 1.5 * self.step
        if heavy.all() and not contiguous and len(heavy) <= MAX_ATOMS:
            return self.values
        around = sliding_window_view(np.pad(self.counts, 3), 7)[:, [0, 1, 2, 4, 5, 6]]
        # The second largest neighbour, so that two atoms side by side are both found.
        usual = np.maximum(np.sort(around, axis=1)[:, -2], 1)
        if self.step:
            usual = np.maximum(usual, around[:, 2:4].max(axis=1))
        excess = self.counts - 4 * usual - 4 * np.sqrt(usual)
        found = np.flatnonzero(heavy & (excess >= 0))
        return self.values[np.sort(found[np.argsort(-excess[found], kind="stable")][:MAX_ATOMS])]

    def spread(self, lower: float, upper: float, step: float = 0.0) -> "Tally":
        """Spread each tie evenly over its rounding cell, so that it attracts no spike.

        Without a `step`, a cell is as wide as the gaps nearby. Cells stop at the bounds.
        """
        if self.counts.max() < 2 or (len(self.values) < 2 and not step):
            return self
        widths = np.full(len(self.values), step) if step else self.cell_widths
        left = np.maximum(self.values - widths / 2, lower)
        right = np.minimum(self.values + widths / 2, upper)
        copies = np.clip(np.round(self.counts), 1, _MAX_SPREAD).astype(int)
        owner = np.repeat(np.arange(len(copies)), copies)
        place = (np.arange(len(owner)) - (np.cumsum(copies) - copies)[owner] + 0.5) / copies[owner]
        values = np.where(
            copies[owner] > 1, left[owner] + place * (right - left)[owner], self.values[owner]
        )
        order = np.argsort(values, kind="stable")
        share = Tally(values, (self.counts / copies)[owner], (self.weights / copies)[owner])
        return share.take(order)
