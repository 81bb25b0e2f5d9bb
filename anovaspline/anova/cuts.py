"""The ways in which a check sorts a column's values into cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtri

from anovaspline.arrays import Floats, Ints
from anovaspline.data.encoding import Codec
from anovaspline.data.times import DAY

_COLUMN_BINS, _PAIR_BINS = (4, 16, 64), (3, 8)
_TAILS = 2.0 ** -np.arange(4, 18, 2)  # The shares beyond the cuts in each tail.
_SCORE_LIMIT = 2.5  # Normal scores are held within this, so that their means are near Gaussian.
_WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")


@dataclass(frozen=True, eq=False)
class Cut:
    """A column's values sorted into cells: the `codes`, −1 where empty, and a member's `name`."""

    codes: Ints
    name: Callable[[int], str]


class Pooled:
    """One column y of the rows and the draws together, with NaN where a cell cannot be compared.

    Attributes
    ----------
    values, shares
        The distinct values in order, and the share of the members below the middle of each.
    ranks
        Each member's position among those, or −1 if it is `empty`.
    """

    def __init__(self, codec: Codec, y: Floats) -> None:
        self.codec, self.y = codec, y
        self.values, ranks, counts = np.unique(y, return_inverse=True, return_counts=True)
        self.empty = np.isnan(y)
        self.values, counts = self.values[~np.isnan(self.values)], counts[~np.isnan(self.values)]
        self.ranks = np.where(self.empty, -1, ranks)
        self.shares = (np.cumsum(counts) - counts / 2) / max(float(counts.sum()), 1)
        self.is_nominal = bool(codec.labels) and not getattr(codec.kind, "ordered", False)

    def _shown(self, y: float) -> str:
        value = self.codec.as_written(np.array([y]))[0]
        return f"{value:.6g}" if isinstance(value, float | np.floating) and y % 1 else str(value)

    @cached_property
    def by_value(self) -> Cut:
        """A cell for each value."""
        return Cut(self.ranks, lambda i: f"{self.codec.name} = {self._shown(self.y[i])}")

    def past(self, side: str, ranks: Ints) -> Cut:
        """Return the cut that names the values on one `side` of a member."""
        return Cut(ranks, lambda i: f"{self.codec.name} {side} {self._shown(self.y[i])}")

    def by_quantile(self, levels: Floats) -> Cut:
        """Cut the column at some quantiles. Labels without an order keep a cell each."""
        if self.is_nominal or len(self.values) <= len(levels) + 1:
            return self.by_value
        bins = np.searchsorted(levels, self.shares)

        def name(i: int) -> str:
            low, high = map(self._shown, self.values[bins == bins[self.ranks[i]]][[0, -1]])
            return f"{self.codec.name} " + (f"= {low}" if low == high else f"from {low} to {high}")

        return Cut(np.r_[bins, -1][self.ranks], name)

    def by_pattern(self) -> Iterator[Cut]:
        """Yield cuts by how round a number is, and by the calendar."""
        codec, values = self.codec, self.codec.on_the_clock(self.values)

        def cut(codes: Ints, name: Callable[[int], str]) -> Cut:
            return Cut(
                np.r_[codes, -1].astype(int)[self.ranks],
                lambda i: f"{codec.name} {name(int(codes[self.ranks[i]]))}",
            )

        units = [m * 10.0**k for k in range(-9, 10) for m in (1, 2.5, 5)]
        units = [1, 60, 300, 900, 3600, DAY] if codec.is_time else units
        coarsest = np.zeros(len(values), dtype=int)
        for k, unit in enumerate(units, 1):
            error = np.abs(values - unit * np.round(values / unit))
            coarsest[(error <= 1e-4 * unit) & (error <= 2e-7 * np.abs(values))] = k
        coarsest[values == 0] = len(units) + 1
        suffix = " s" * codec.is_time
        names = [
            "unrounded",
            *(f"a multiple of {u:g}{suffix} and no rounder" for u in units),
            "= 0",
        ]
        yield cut(coarsest, names.__getitem__)
        if codec.storage == "datetime":
            yield cut(values // DAY % 7, lambda k: f"on a {_WEEKDAYS[k]}")
            yield cut(values % DAY // 3600, lambda k: f"in hour {k}")
            yield cut(
                pd.DatetimeIndex(codec.decode(self.values)).day.to_numpy(),
                lambda k: f"on day {k} of a month",
            )

    def cuts(self) -> list[Cut]:
        """Return the distinct cuts on which the column is tested alone."""
        cuts = [self.by_value]
        if not self.is_nominal:
            cuts += [self.by_quantile(np.arange(1, count) / count) for count in _COLUMN_BINS]
            cuts.append(self.by_quantile(np.r_[_TAILS[::-1], 1 - _TAILS]))
        return list(dict.fromkeys([*cuts, *(() if self.codec.labels else self.by_pattern())]))

    @cached_property
    def bins(self) -> list[Cut]:
        """The cuts for a pair, coarse and fine."""
        return [self.by_quantile(np.arange(1, count) / count) for count in _PAIR_BINS]

    @cached_property
    def scores(self) -> Floats:
        """The normal score of each value."""
        return np.r_[ndtri(self.shares).clip(-_SCORE_LIMIT, _SCORE_LIMIT), np.nan][self.ranks]
