"""A check that the last row of a file is data, and not the totals of the rows above it."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from anovaspline.arrays import Floats
from anovaspline.columns.tables import Chunk
from anovaspline.errors import DataError

_LABEL = re.compile(r"(?:grand |sub-?)?totals?:?|sum:?|all|summe|gesamt", re.IGNORECASE)
_ROUNDING = 0.005  # A sheet adds up unrounded values, so its total is off by up to this share.
_FEWEST_ADDENDS = 3  # Of fewer numbers, as in 1, 2, 3, the next is often the sum by chance.
_FAR = 3  # Data seldom end in a value that is this many times any other, and also their sum.
_CHANCE_DIGITS = 4  # A sum is not matched by chance in more significant digits than this.


@dataclass
class _Column:
    """A column's last number, with the sum, greatest size and nonzero count of those before it."""

    last: float = np.nan
    total: float = 0.0
    largest: float = 0.0
    addends: int = 0

    def add(self, values: Floats) -> None:
        earlier = np.r_[self.last, values[:-1]]
        earlier = earlier[np.isfinite(earlier)]
        with np.errstate(over="ignore", invalid="ignore"):
            self.total += float(earlier.sum())
        self.largest = max(self.largest, float(np.abs(earlier).max(initial=0)))
        self.addends += int(np.count_nonzero(earlier))
        self.last = float(values[-1])

    @property
    def ends_in_sum(self) -> bool:
        close = abs(self.last - self.total) < _ROUNDING * abs(self.total)
        return close and self.addends >= _FEWEST_ADDENDS

    @property
    def beyond_chance(self) -> bool:
        exact = np.isclose(self.last, self.total, rtol=1e-9, atol=0)
        many_digits = float(f"{self.last:.{_CHANCE_DIGITS}g}") != self.last
        return abs(self.last) > _FAR * self.largest or bool(exact and many_digits)


class Totals:
    """The running sums of a file's columns of numbers."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._columns: defaultdict[str, _Column] = defaultdict(_Column)
        self._last_row = pd.Series()

    def add(self, frame: pd.DataFrame, chunk: Chunk) -> None:
        """Take in the next rows, as text and as parsed."""
        if frame.empty:
            return
        self._last_row = frame.iloc[-1]
        for name, values in chunk.items():
            if values.dtype.kind in "if":
                self._columns[name].add(pd.Series(values).to_numpy(float, na_value=np.nan))

    def check(self) -> None:
        """Refuse a last row with a sum in it, if that is too much for a coincidence.

        It is if the row is labelled as a total, if it has several numbers and all are sums, or if
        one sum is far larger than the data or agrees in many digits.
        """
        filled = {name: column for name, column in self._columns.items() if abs(column.last) > 0}
        sums = {name: column for name, column in filled.items() if column.ends_in_sum}
        labelled = any(map(_LABEL.fullmatch, self._last_row.dropna()))
        all_are_sums = len(sums) == len(filled) > 1
        for name, column in sums.items():
            if labelled or all_are_sums or column.beyond_chance:
                raise DataError(
                    f"The last row of {self._path}, data row {self._last_row.name + 1}, holds "
                    f"totals: {self._last_row[name]!r} in column {name!r} is the sum of the rows "
                    "above. Delete the row, or move it up if it is data."
                )
