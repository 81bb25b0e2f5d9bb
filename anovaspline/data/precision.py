"""The values that a column's draws may take: its grid, its heaps and its ends.

A density cannot hold these, since a grid has no length. So they are applied to finished draws.
"""

from dataclasses import dataclass, field

import numpy as np

from anovaspline.arrays import Floats, nearest
from anovaspline.data.calendar import Calendar

NEAR = 0.02  # A value within this share of a unit from a point of the grid lies on it.
_MOST_DECIMALS = 15


@dataclass(frozen=True, eq=False)
class Repeats:
    """Values that recur though no grid explains it, as a group's own does in each of its rows.

    The `cuts` divide the column's margin into a slot for each of the `values`, which is as likely
    as that value was. The slots of values that were seen once are merged, and have NaN, so new
    values have Good's (1953) share of the draws.
    """

    values: Floats
    cuts: Floats

    def applied(self, y: Floats, recorded: Floats) -> Floats:
        """Return the value of the slot that holds each y, or else y as it was `recorded`."""
        values = self.values[np.searchsorted(self.cuts, y)]
        return np.where(np.isnan(values), recorded, values)

    def nearest(self, y: Floats) -> Floats:
        """Return the recurring value that is nearest to each of y."""
        values = self.values[~np.isnan(self.values)]
        return values[nearest(values, y)]


@dataclass(frozen=True, eq=False)
class Precision:
    """How a column's values were written down.

    Attributes
    ----------
    units, origin
        The grids `origin` + k · unit to which values are rounded, finest first. A unit of 0 stands
        for values that are not rounded.
    magnitudes, shares
        Values of |y| that cut the column into bands, and in each band the share of the values that
        are rounded to each grid: (bands, grids). Large values are often rounded more coarsely.
    lower, upper
        The ends that the column keeps to.
    atoms
        Values that are never rounded.
    known
        Values of the grid as the data hold them, where that is not quite on it, as 0.10000000149
        is for a tenth that was once stored in single precision.
    """

    lower: float
    upper: float
    atoms: Floats
    units: Floats = field(default_factory=lambda: np.zeros(1))
    origin: float = 0.0
    magnitudes: Floats = field(default_factory=lambda: np.empty(0))
    shares: Floats = field(default_factory=lambda: np.ones((1, 1)))
    known: Floats = field(default_factory=lambda: np.empty(0))
    calendar: Calendar | None = None
    repeats: Repeats | None = None

    def applied(self, y: Floats, rng: np.random.Generator) -> Floats:
        """Return draws as the column would have recorded them."""
        # Reflection keeps the few draws that pass an end from piling up on it.
        below, above = self.lower - self.units[0] / 2, self.upper + self.units[0] / 2
        inside = np.where(y < below, 2 * below - y, np.where(y > above, 2 * above - y, y))
        recorded = self._rounded(inside.clip(self.lower, self.upper), rng)
        if self.calendar:
            recorded = self.calendar.applied(recorded, self.lower, self.upper, rng)
        if self.repeats:
            recorded = self.repeats.applied(y, recorded)
        return np.where(np.isin(y, self.atoms), y, recorded) if len(self.atoms) else recorded

    def _rounded(self, y: Floats, rng: np.random.Generator) -> Floats:
        if not self.units.any():
            return y
        unit = self.units[:1]
        if len(self.units) > 1:
            passed = self.shares.cumsum(axis=1)[np.searchsorted(self.magnitudes, np.abs(y)), :-1]
            unit = self.units[(rng.random((len(y), 1)) > passed).sum(axis=1)]
        step = np.where(unit > 0, unit, 1)
        least, most = ((end - self.origin) / step for end in (self.lower, self.upper))
        k = np.round((y - self.origin) / step).clip(np.ceil(least - NEAR), np.floor(most + NEAR))
        # 3 · 0.1 is not the float that is written 0.3, but rounding to decimals gives that one.
        grid = np.r_[self.units, self.origin]
        exact = (d for d in range(_MOST_DECIMALS) if np.array_equal(grid.round(d), grid))
        on_grid = self.origin + k * step
        if (decimals := next(exact, None)) is not None:
            on_grid = on_grid.round(decimals)
        if len(self.known):
            known = self.known[nearest(self.known, on_grid)]
            on_grid = np.where(np.abs(known - on_grid) < NEAR * step, known, on_grid)
        return np.where(unit > 0, on_grid, y).clip(self.lower, self.upper) + 0.0  # Not −0.0.
