"""The days and hours on which a column of dates falls."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, xlogy

from anovaspline.arrays import Floats, Ints, nearest
from anovaspline.data.times import DAY

_HOUR = 3600.0
_UNEVEN = 1e-4  # Shares count as uneven if their likelihood-ratio test has a p-value below this.
_FEWEST_CYCLES = 4  # Over fewer weeks, or days, the fitted density follows the cycle by itself.
_MONTHLY_SHARE = 0.98  # Of the rows, on one day of the month. A few may have been mistyped.
_LAST_DAY = 31


@dataclass(frozen=True, eq=False)
class Calendar:
    """Patterns that repeat too often along a column of dates for its splines to follow them.

    Attributes
    ----------
    day, months
        For a monthly series, the day of the month, which is 31 for the last, and the months that
        occur, from 0 for January. Otherwise 0 and none.
    weekdays, hours
        The share of the rows on each day of the week, from Thursday, and in each hour of the day.
        Either is empty if its shares are even.
    """

    day: int
    months: Ints
    weekdays: Floats
    hours: Floats

    @classmethod
    def of(cls, seconds: Floats, counts: Floats) -> Calendar | None:
        """Return the patterns of some distinct times with these counts, if they have any."""
        days, none = np.floor(seconds / DAY).astype(np.int64), np.empty(0)
        months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
        if len(distinct := np.unique(months)) >= _FEWEST_CYCLES:
            usual = int(np.bincount(days - _day_in(months, 1) + 1, counts).argmax())
            for day in (_LAST_DAY, usual):
                if counts[days == _day_in(months, day)].sum() >= _MONTHLY_SHARE * counts.sum():
                    kept = np.flatnonzero(_uneven(distinct % 12, None, 12, np.inf))
                    return cls(day, kept if len(kept) else np.arange(12), none, none)
        span = np.ptp(seconds) / DAY
        weekdays = _uneven(days % 7, counts, 7, span / 7)
        hours = _uneven(
            (seconds % DAY // _HOUR).astype(int), counts, 24, span * (seconds % DAY).any()
        )
        return (
            cls(0, np.empty(0, dtype=int), weekdays, hours) if len(weekdays) + len(hours) else None
        )

    def applied(
        self, seconds: Floats, lower: float, upper: float, rng: np.random.Generator
    ) -> Floats:
        """Move times by whole days or hours so that they follow the patterns, between two ends."""
        if self.day:
            return self._monthly(seconds, lower, upper)
        if len(self.hours):
            seconds = seconds + _HOUR * _moves(seconds % DAY // _HOUR, self.hours, rng)
            seconds += DAY * (1 * (seconds < lower) - (seconds > upper))
        if len(self.weekdays):
            days = (_moves(seconds // DAY % 7, self.weekdays, rng) + 3) % 7 - 3
            seconds = seconds + DAY * days
            seconds += 7 * DAY * (1 * (seconds < lower) - (seconds > upper))
        return seconds

    def _monthly(self, seconds: Floats, lower: float, upper: float) -> Floats:
        days = seconds // DAY
        years = days.astype(np.int64).astype("datetime64[D]").astype("datetime64[Y]")
        around = np.unique(np.unique(years.astype(np.int64))[:, None] + [-1, 0, 1])
        allowed = _day_in((12 * around[:, None] + self.months).ravel(), self.day)
        allowed = allowed[(allowed >= np.floor(lower / DAY)) & (allowed <= upper / DAY)]
        places = nearest(allowed, days)
        return seconds + DAY * (allowed[places] - days)


def _day_in(months: Ints, day: int) -> Ints:
    """Return that day of each month, or its last if it is shorter. Both count from 1970."""
    first, following = (
        (months + k).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
        for k in (0, 1)
    )
    return np.minimum(first + day - 1, following - 1)


def _uneven(places: Ints, counts: Floats | None, length: int, cycles: float) -> Floats:
    """Return the share of the rows at each place in a cycle, or none if they may well be even."""
    observed = np.bincount(places, counts, length)
    statistic = 2 * xlogy(observed, observed / observed.mean()).sum()
    uneven = cycles >= _FEWEST_CYCLES and chdtrc(length - 1, statistic) < _UNEVEN
    return observed / observed.sum() if uneven else np.empty(0)


def _moves(places: Floats, shares: Floats, rng: np.random.Generator) -> Floats:
    """Return steps that take even places in a cycle to these shares, and move as few as can be."""
    surplus = np.maximum(shares - 1 / len(shares), 0)
    stays = rng.random(len(places)) < len(shares) * shares[places.astype(int)]
    return np.where(
        stays, 0, rng.choice(len(shares), len(places), p=surplus / surplus.sum()) - places
    )
