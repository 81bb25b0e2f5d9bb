"""Refuse a file in which a row holds the totals of the other rows."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from anovaspline.arrays import Floats
from anovaspline.data.sources import Chunk
from anovaspline.errors import DataError

_LABEL = "(?i:(?:grand |sub-?)?totals?:?|sum:?|all|summe|gesamt)"
_ROUNDING = 0.005  # A sheet adds up unrounded values, so its total is off by up to this share.
_FEWEST_ADDENDS = 3  # Of fewer numbers, as in 1, 2, 3, the next is often the sum by chance.
_FAR = 3  # Data seldom end in a value that is this many times any other, and also their sum.
_FEW_VALUES, _FEW_ROWS = 3, 20  # Yet a short column of few values, as in 5, 5, 5, 5, 20, may.
_CHANCE_DIGITS = 4  # A sum is not matched by chance in more significant digits than this.


@dataclass(frozen=True)
class _Sum:
    """The sum of the nonzero numbers so far, their count, their greatest size and the first few."""

    total: float = 0.0
    addends: int = 0
    largest: float = 0.0
    first: tuple[float, ...] = ()

    def plus(self, values: Floats) -> _Sum:
        values = values[np.isfinite(values) & (values != 0)]
        with np.errstate(over="ignore", invalid="ignore"):
            total = self.total + float(values.sum())
        first = (*self.first, *values[:_FEW_ROWS])[:_FEW_ROWS]
        return _Sum(total, self.addends + len(values), abs(values).max(initial=self.largest), first)

    def matches(self, value: float) -> bool:
        close = abs(value - self.total) < _ROUNDING * abs(self.total)
        return close and self.addends >= _FEWEST_ADDENDS

    def beyond_chance(self, value: float) -> bool:
        exact = np.isclose(value, self.total, rtol=1e-9, atol=0)
        many_digits = float(f"{value:.{_CHANCE_DIGITS}g}") != value
        varied = len(set(self.first)) > _FEW_VALUES or self.addends > _FEW_ROWS
        return bool((varied and abs(value) > _FAR * self.largest) or (exact and many_digits))


class Totals:
    """The running sums of a file's columns of numbers, without rows labelled as totals."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._sums: defaultdict[str, _Sum] = defaultdict(_Sum)
        # Each row that may hold totals: its text, and its numbers with the sums above them.
        self._suspects: dict[str, tuple[pd.Series, dict[str, tuple[float, _Sum]]]] = {}

    def add(self, frame: pd.DataFrame, chunk: Chunk) -> None:
        """Take in the next rows, as text and as parsed."""
        numbers = {
            name: pd.Series(values).to_numpy(float, na_value=np.nan)
            for name, values in chunk.items()
            if values.dtype.kind in "if"
        }
        filled = np.flatnonzero(np.any([np.isfinite(x) for x in numbers.values()], axis=0))
        if not filled.size:
            return
        labelled = np.zeros(len(frame), bool)
        for name in frame.columns.difference(list(numbers)):
            labelled |= frame[name].str.fullmatch(_LABEL, na=False).to_numpy(bool)
        rows = {"last": filled[-1]}
        if (marked := filled[labelled[filled]]).size:
            rows["last labelled"] = marked[-1]
            if "first labelled" not in self._suspects:
                rows["first labelled"] = marked[0]
        self._suspects |= {key: (frame.iloc[row], {}) for key, row in rows.items()}
        for name, values in numbers.items():
            addends, start = np.where(labelled, 0, values), 0
            for key in sorted(rows, key=rows.__getitem__):
                self._sums[name] = self._sums[name].plus(addends[start : rows[key]])
                start = rows[key]
                self._suspects[key][1][name] = float(values[start]), self._sums[name]
            self._sums[name] = self._sums[name].plus(addends[start:])

    def check(self) -> None:
        """Refuse a row with a sum in it, if a second sign rules out a coincidence.

        The sign is a label such as Total. In the last row it may also be that all of several
        columns are sums or empty, or that a sum is far larger than the data or has many digits.
        """
        for key, (text, cells) in self._suspects.items():
            sums = [name for name, (value, above) in cells.items() if above.matches(value)]
            others = [value for name, (value, _) in cells.items() if name not in sums]
            only_sums = not np.nansum(np.abs(others)) and len(sums) + np.isnan(others).sum() > 1
            for name, (value, above) in cells.items():
                if key == "last":
                    found = name in sums and (only_sums or above.beyond_chance(value))
                else:
                    found = name in sums or self._sums[name].matches(value)
                if found:
                    raise DataError(
                        f"A row of {self._path}, data row {text.name + 1}, holds totals: "
                        f"{text[name]!r} in column {name!r} is the sum of other rows. Delete every "
                        "row of totals. If it is data, move it up and avoid labels such as Total."
                    )
