"""What is known about the cells of some rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anovaspline.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Observations:
    """Encoded rows, in which each cell is exact, empty, or known to lie in an interval.

    Attributes
    ----------
    values
        The exact cells, of shape (columns, n), with NaN in every other cell.
    intervals
        For some columns, the ends (2, n) of the interval (lower, upper] that holds each cell that
        is not exact. An empty cell has the whole line, and so do the columns that are not listed.
    """

    values: Floats
    intervals: Mapping[int, Floats] = field(default_factory=dict)

    @classmethod
    def empty(cls, columns: int) -> Observations:
        """Return one row of which nothing is known."""
        return cls(np.full((columns, 1), np.nan))

    @classmethod
    def unstacked(cls, y: Floats, censored: Sequence[int]) -> Observations:
        """Return rows from one array, in which the ends of the `censored` columns come last."""
        columns = len(y) - 2 * len(censored)
        ends = {j: y[columns + 2 * k : columns + 2 * k + 2] for k, j in enumerate(censored)}
        return cls(y[:columns], ends)

    def __len__(self) -> int:
        return self.values.shape[1]

    def __getitem__(self, rows: Any) -> Observations:
        intervals = {j: ends[:, rows] for j, ends in self.intervals.items()}
        return Observations(self.values[:, rows], intervals)

    @property
    def unknown(self) -> list[int]:
        """The columns that are not exact in the first row."""
        return np.flatnonzero(np.isnan(self.values[:, 0])).tolist()

    @property
    def censored(self) -> Bools:
        """Whether each row has a cell that is known only to lie in an interval."""
        return (np.isnan(self.values) & ~self.empty_cells).any(axis=0)

    @property
    def empty_cells(self) -> Bools:
        """Whether nothing at all is known of each cell, of shape (columns, n)."""
        empty = np.isnan(self.values)
        for j, ends in self.intervals.items():
            empty[j] &= np.isinf(ends).all(axis=0)
        return empty

    def without(self, columns: Iterable[int]) -> Observations:
        """Return the same rows with these columns empty."""
        values, columns = self.values.copy(), list(columns)
        values[columns] = np.nan
        return Observations(values, {j: v for j, v in self.intervals.items() if j not in columns})

    def as_upper_ends(self, columns: Iterable[int]) -> Observations:
        """Return the rows in which each exact cell y of these columns has become (−∞, y]."""
        uppers = {j: np.where(np.isnan(self.values[j]), np.inf, self.values[j]) for j in columns}
        ends = {j: np.array([np.full(len(self), -np.inf), upper]) for j, upper in uppers.items()}
        return Observations(self.without(ends).values, {**self.intervals, **ends})

    def patterns(self) -> Iterator[tuple[list[int], Ints]]:
        """Yield each set of columns that are not exact, with the rows that have that set."""
        missing = np.isnan(self.values)
        # Each row's pattern is packed into one string of bytes, which sorts faster than a row.
        packed = np.ascontiguousarray(np.packbits(missing, axis=0).T)
        keys = packed.view(f"V{packed.shape[1]}")[:, 0]
        _, examples, pattern = np.unique(keys, return_index=True, return_inverse=True)
        starts = np.cumsum(np.bincount(pattern))[:-1]
        groups = np.split(np.argsort(pattern, kind="stable"), starts)
        for example, rows in zip(examples, groups, strict=False):
            yield np.flatnonzero(missing[:, example]).tolist(), rows
