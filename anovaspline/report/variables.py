"""Columns as sentences and figures show them, and two columns' joint behaviour in some draws."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.stats import circmean

from anovaspline.arrays import Floats, Ints, nearest
from anovaspline.axes.axis import Axis, holds_labels
from anovaspline.axes.scales import Scale
from anovaspline.data.encoding import Codec
from anovaspline.data.kinds import Periodic

MOST_LEVELS = 16  # Of more that have no order, only the commonest are shown.
_DAY = 86_400


@dataclass(frozen=True, eq=False)
class Variable:
    """A column's `codec` and `axis`. It has either `levels` or values along a line."""

    codec: Codec
    axis: Axis

    @property
    def name(self) -> str:
        return self.codec.name

    @property
    def has_levels(self) -> bool:
        """Whether it holds labels, or only a few numbers."""
        return not len(self.axis.partition)

    @property
    def is_label(self) -> bool:
        """Whether it holds labels or codes, which have no mean."""
        return holds_labels(self.codec, self.axis)

    @property
    def is_ordered(self) -> bool:
        return bool(getattr(self.codec.kind, "ordered", not self.axis.has_codes))

    @cached_property
    def levels(self) -> Floats:
        """The encoded levels that are shown."""
        atoms = self.axis.atoms
        if self.is_ordered or len(atoms) <= MOST_LEVELS:
            return atoms
        return atoms[np.argsort(-self.axis.atom_masses, kind="stable")[:MOST_LEVELS]]

    @property
    def shares(self) -> Floats:
        """About the share of the rows that each of the `levels` has."""
        return self.axis.atom_masses[nearest(self.axis.atoms, self.levels)]

    @property
    def scale(self) -> Scale | None:
        """The scale that the fit used, if it is not the column's own. Times keep theirs."""
        if not ((scale := self.axis.scale) and scale.bent) or self.codec.storage == "datetime":
            return None
        # A sharper bend than the step between whole numbers would spread out the empty gaps.
        return replace(scale, unit=max(scale.unit, 2)) if self.codec.storage == "integer" else scale

    @property
    def period(self) -> float:
        """The length of its cycle, or 0."""
        cyclic = isinstance(self.codec.kind, Periodic) and not self.has_levels
        return float(np.ptp(self.axis.partition)) if cyclic else 0.0

    def unrolled(self, y: Floats) -> Floats:
        """Return values on a cycle as those within half a period of their circular mean."""
        if not (period := self.period):
            return y
        start = self.axis.partition[0]
        least = circmean(y, start + period, start) - period / 2
        return least + (y - least) % period

    def codes(self, y: Floats) -> Ints:
        """Return the position of each value among the `levels`, or −1."""
        return pd.Index(self.levels).get_indexer(y)

    def places(self, y: Floats) -> Floats:
        """Return where a figure has some values. It has dates in days, as matplotlib does."""
        if self.has_levels:
            return np.where((codes := self.codes(y)) < 0, np.nan, codes)
        return y / _DAY if self.codec.storage == "datetime" else y

    def texts(self, y: Floats | Sequence[float]) -> list[str]:
        """Return values in words. Numbers have three digits, or as many more as tell them apart."""
        y, codec = np.asarray(y, dtype=float), self.codec
        if codec.labels:
            return [*map(str, codec.coordinates(y))]
        if self.axis.has_codes:
            return [f"{code:.0f}" for code in y]
        if codec.storage == "datetime":
            brief = np.ptp(self.axis.partition if len(self.axis.partition) else y) < 30 * _DAY
            return [
                *pd.DatetimeIndex(codec.decode(y)).strftime("%Y-%m-%d" + " %H:%M" * bool(brief))
            ]
        if codec.is_time:
            return [str(pd.Timedelta(seconds=round(v))).removeprefix("0 days ") for v in y]
        for digits in range(3, 13):
            if len({*(texts := [number(v, digits) for v in y])}) == len({*y}):
                break
        return texts


def number(value: float, digits: int = 3) -> str:
    """Return a number to so many digits, or to the nearest whole. A year gets no separator."""
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value:.{digits}g}".replace("-", "−")
    decimals = max(digits - 1 - int(np.floor(np.log10(abs(value)))), 0)
    text = f"{value:{',' if abs(value) >= 1e4 else ''}.{decimals}f}"
    return (text.rstrip("0").rstrip(".") if decimals else text).replace("-", "−")


def crossed(first: Variable, a: Floats, second: Variable, b: Floats) -> Floats:
    """Return the count of each combination of two variables' levels, in their values a and b."""
    rows, columns = first.codes(a), second.codes(b)
    counts, both = np.zeros((len(first.levels), len(second.levels))), (rows >= 0) & (columns >= 0)
    np.add.at(counts, (rows[both], columns[both]), 1)
    return counts
