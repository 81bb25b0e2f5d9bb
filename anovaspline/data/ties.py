"""Tied values: floating-point noise, atoms and rounding."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from anovaspline.arrays import Floats, Ints, weighted_quantile
from anovaspline.data.sample import Sample

MAX_ATOMS = 10
FREQUENT_SHARE = 0.005  # A spike on a value with fewer of the rows than this would matter little.
_MAX_SPREAD = 256  # A tie is spread over at most this many points, which bounds the cost.
# Values lie on a lattice if this share of their gaps are whole multiples of the rounding, to within
# this tolerance. A gap of very many roundings is no evidence, since their errors add up.
_LATTICE_SHARE, _LATTICE_TOLERANCE, _LONGEST_GAP = 0.8, 0.02, 1e4
# An atom has at least this many rows. It also has this many times the usual count u of its
# neighbours, plus as many Poisson standard deviations √u.
_ATOM_ROWS, _ATOM_FACTOR = 5, 4


def tie_tolerance(values: Floats) -> Floats:
    """Return how far apart two floats may be and still be one number, as 0.1 + 0.2 and 0.3 are."""
    return 2e-15 * np.abs(values)


@dataclass(frozen=True)
class Tally:
    """A column's distinct values in increasing order, with the count and weight of each.

    `distinct_rows` counts the rows that are copies of each other as one, where that is known.
    """

    values: Floats
    counts: Floats
    weights: Floats
    distinct_rows: Ints | None = None

    @classmethod
    def of(cls, sample: Sample, j: int) -> Tally:
        """Return the tally of column j's exact cells."""
        order = np.argsort(sample.y[j])[: np.count_nonzero(~np.isnan(sample.y[j]))]  # NaN is last.
        values = sample.y[j, order]
        starts = np.flatnonzero(
            np.r_[len(values) > 0, np.diff(values) > tie_tolerance(values[1:]) / 2]
        )
        counts = np.add.reduceat(sample.counts[order], starts)
        weights = np.add.reduceat(sample.weights[order], starts)
        return cls(values[starts], counts, weights, np.diff(starts, append=len(values)))

    @cached_property
    def n(self) -> float:
        """The total weight."""
        return float(self.weights.sum())

    def quantile(self, *q: float) -> Floats:
        """Return the weighted quantiles at the levels q."""
        return weighted_quantile(self.values, self.weights, q)

    def take(self, keep: Ints | slice) -> Tally:
        """Return the tally of the values that an index or a mask selects."""
        rows = None if self.distinct_rows is None else self.distinct_rows[keep]
        return Tally(self.values[keep], self.counts[keep], self.weights[keep], rows)

    @cached_property
    def rounding(self) -> float:
        """The unit to which the values are rounded, or 0 unless they have ties and a lattice.

        The unit that is tried is the lower quartile of the gaps between distinct values.
        """
        gaps = np.diff(self.values)
        if not len(gaps) or self.counts.max() < 2:
            return 0.0
        rounding = float(np.quantile(gaps, 0.25, method="lower"))
        multiples = gaps / rounding
        whole = np.abs(multiples - np.round(multiples)) < _LATTICE_TOLERANCE
        on_lattice = whole & (multiples > 0.5) & (multiples < _LONGEST_GAP)
        return rounding if on_lattice.mean() >= _LATTICE_SHARE else 0.0

    @cached_property
    def cell_widths(self) -> Floats:
        """The lower median of the six gaps around each value. There must be two values or more."""
        gaps = np.pad(np.diff(self.values), 3, mode="symmetric")
        return np.sort(sliding_window_view(gaps, 6), axis=1)[:, 2]

    def find_atoms(self) -> Floats:
        """Return the values that are tied far more often than rounding would explain."""
        if len(self.values) == 1:
            return self.values
        heavy = self.counts >= max(_ATOM_ROWS, FREQUENT_SHARE * self.counts.sum())
        if not heavy.any():
            return np.empty(0)
        # A few frequent values are all atoms, unless they fill a lattice, as ratings do.
        contiguous = np.diff(self.values).max() < 1.5 * self.rounding
        if heavy.all() and not contiguous and len(heavy) <= MAX_ATOMS:
            return self.values
        # The counts of the three values on each side, of shape (values, 6).
        around = sliding_window_view(np.pad(self.counts, 3), 7)[:, [0, 1, 2, 4, 5, 6]]
        # The second largest neighbour, so that two atoms side by side are both found.
        usual = np.maximum(np.sort(around, axis=1)[:, -2], 1)
        if self.rounding:
            usual = np.maximum(usual, around[:, 2:4].max(axis=1))
        excess = self.counts - _ATOM_FACTOR * usual - _ATOM_FACTOR * np.sqrt(usual)
        found = np.flatnonzero(heavy & (excess >= 0))
        strongest = found[np.argsort(-excess[found], kind="stable")][:MAX_ATOMS]
        return self.values[np.sort(strongest)]

    def unrounded(self, lower: float, upper: float) -> Tally:
        """Return the tally with its ties spread over their cells, if the values are rounded."""
        return self.spread(lower, upper, self.rounding) if self.rounding else self

    def spread(self, lower: float, upper: float, rounding: float = 0.0) -> Tally:
        """Spread each tie evenly over its rounding cell, so that it attracts no spike.

        Without a `rounding`, a cell is as wide as the gaps nearby. Cells stop at the bounds.
        """
        if self.counts.max() < 2 or (len(self.values) < 2 and not rounding):
            return self
        widths = np.full(len(self.values), rounding) if rounding else self.cell_widths
        left = np.maximum(self.values - widths / 2, lower)
        right = np.minimum(self.values + widths / 2, upper)
        copies = np.clip(np.round(self.counts), 1, _MAX_SPREAD).astype(int)
        owner = np.repeat(np.arange(len(copies)), copies)
        # The k-th of a value's m copies goes to the fraction (k + ½) / m of its cell.
        first = np.cumsum(copies) - copies
        fraction = (np.arange(len(owner)) - first[owner] + 0.5) / copies[owner]
        moved = left[owner] + fraction * (right - left)[owner]
        values = np.where(copies[owner] > 1, moved, self.values[owner])
        share = Tally(values, (self.counts / copies)[owner], (self.weights / copies)[owner])
        return share.take(np.argsort(values, kind="stable"))
