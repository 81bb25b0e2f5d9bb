"""The bounded sample of a table's rows, from which every choice is made.

It holds the distinct rows with the smallest hashes. So it depends on the rows' values alone, and
the samples of two chunks merge into that of both.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from anovaspline.arrays import Bools, Floats, Ints, compiled

SAMPLE_ROWS = 1 << 16  # Choices cost time in proportion to this, and a fit still sees every row.
HEAVY_SHARE = 1e-3  # A row with this share of the weight is always in the sample.


@dataclass(frozen=True)
class Sample:
    """Distinct rows, in an order that depends on their values alone.

    Attributes
    ----------
    y
        The encoded values, of shape (columns, rows).
    counts, weights, squares
        For each row, the number of repeats, and the sums of their weights and squared weights.
        The weights are scaled to sum to Kish's effective sample size.
    imputed
        In a sample whose empty cells have been filled in, which cells those are.
    """

    y: Floats
    counts: Floats
    weights: Floats
    squares: Floats
    imputed: Bools | None = None

    @cached_property
    def n(self) -> float:
        """The effective number of rows."""
        return float(self.weights.sum())

    def take(self, rows: Any) -> Sample:
        """Return the rows that an index or a mask selects."""
        imputed = None if self.imputed is None else self.imputed[:, rows]
        return Sample(
            self.y[:, rows], self.counts[rows], self.weights[rows], self.squares[rows], imputed
        )

    def split(self, owners: Ints, shares: Floats) -> Sample:
        """Return copies of the rows `owners`, each of which has a share of its row's sums."""
        copies = self.take(owners)
        return replace(
            copies,
            counts=shares * copies.counts,
            weights=shares * copies.weights,
            squares=shares * copies.squares,
        )

    def joined(self, other: Sample, share: float = 1.0) -> Sample:
        """Return these rows followed by the `other` ones, whose sums are multiplied by `share`."""
        imputed = (
            None
            if self.imputed is None or other.imputed is None
            else np.c_[self.imputed, other.imputed]
        )
        return Sample(
            np.c_[self.y, other.y],
            np.r_[self.counts, np.ceil(share * other.counts)],
            np.r_[self.weights, share * other.weights],
            np.r_[self.squares, share * other.squares],
            imputed,
        )

    def with_heavy(self, heavy: Sample, n: float) -> Sample:
        """Return this sample of light rows, joined by the `heavy` rows in their true proportion.

        A sample of distinct rows would hold a heavy row with all its repeats or not at all. Here
        `n` is the weight of the whole table, of which the light rows have n − heavy.n.
        """
        return self.joined(heavy, self.n / (n - heavy.n))


@dataclass(frozen=True)
class Sketch:
    """The distinct rows with the smallest hashes, and exact totals over all the rows.

    The sketches of two chunks merge into the sketch of both, so one pass is enough.

    Attributes
    ----------
    keys, y, sums
        The hashes in increasing order, their rows (columns, n), and the sums (3, n) of
        `Weighting.of` over the repeats of each.
    total
        Those three sums over all the rows.
    lowest, highest
        The least and greatest value of each column.
    heavy
        The hashes of the rows that hold `HEAVY_SHARE` of the weight of some chunk. A row that
        holds that share of the whole table must be among them.
    whole
        Whether no row has been left out.
    """

    keys: Ints
    y: Floats
    sums: Floats
    total: Floats
    lowest: Floats
    highest: Floats
    heavy: Ints
    whole: bool

    @classmethod
    def of(cls, y: Floats, sums: Floats) -> Sketch:
        """Summarise the rows y (columns, n), whose `sums` (3, n) are those of `Weighting.of`."""
        total = sums.sum(axis=1)
        ends = np.fmin.reduce(y, axis=1, initial=np.inf), np.fmax.reduce(y, axis=1, initial=-np.inf)
        keys, y, sums = _distinct(row_keys(y), y, sums, y.shape[1])
        heavy = keys[sums[1] >= HEAVY_SHARE * total[1]]
        kept, whole = slice(SAMPLE_ROWS + 1), len(keys) <= SAMPLE_ROWS
        return cls(keys[kept], y[:, kept], sums[:, kept], total, *ends, heavy, whole)

    def sample(self, weight_factor: float) -> Sample:
        """Return the rows as a sample, with each weight multiplied by `weight_factor`."""
        counts, weights, squares = self.sums
        return Sample(self.y, counts, weights * weight_factor, squares * weight_factor**2)

    def merge(self, other: Sketch) -> Sketch:
        keys, y = np.r_[self.keys, other.keys], np.c_[self.y, other.y]
        keys, y, sums = _distinct(keys, y, np.c_[self.sums, other.sums], SAMPLE_ROWS + 1)
        ends = np.minimum(self.lowest, other.lowest), np.maximum(self.highest, other.highest)
        heavy = np.union1d(self.heavy, other.heavy)
        whole = self.whole and other.whole and len(keys) <= SAMPLE_ROWS
        return Sketch(keys, y, sums, self.total + other.total, *ends, heavy, whole)


@compiled
def _hash_rows(bits: Ints) -> Ints:
    """Return a hash of each row, by folding SplitMix64's mixing function over its cells."""
    keys = np.full(bits.shape[1], np.uint64(0x9E3779B97F4A7C15))
    for j in range(len(bits)):
        for i in range(len(keys)):
            z = keys[i] + bits[j, i]
            z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            keys[i] = z ^ (z >> np.uint64(31))
    return keys


def row_keys(y: Floats) -> Ints:
    """Return a hash of each row of y, which has the shape (columns, n)."""
    return _hash_rows(np.ascontiguousarray(y + 0.0).view(np.uint64))  # −0.0 + 0.0 is 0.0.


def _distinct(keys: Ints, y: Floats, sums: Floats, limit: int) -> tuple[Ints, Floats, Floats]:
    """Pool the rows that share a key, and keep the `limit` smallest keys."""
    order = np.argsort(keys)
    keys = keys[order]
    starts = np.flatnonzero(np.r_[len(keys) > 0, keys[1:] != keys[:-1]])
    end = starts[limit] if len(starts) > limit else len(keys)
    starts = starts[:limit]
    pooled = sums.take(order[:end], axis=1)
    if end > len(starts):
        pooled = np.add.reduceat(pooled, starts, axis=1)
    return keys[starts], y.take(order[starts], axis=1), pooled
