"""Smooth, increasing changes of scale."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anovaspline.arrays import Floats, compiled

_HUGE = 1e150  # Its square is still a finite float.


@compiled
def _forward(
    y: Floats, lower: float, upper: float, centre: float, unit: float, bent: bool
) -> Floats:
    t = np.empty(len(y))
    for i in range(len(y)):
        t[i] = (min(max(y[i], lower), upper) - centre) / unit
    if bent:  # Twice as fast as the C library's asinh, which also keeps relative precision near 0.
        for i in range(len(y)):
            size = min(abs(t[i]), _HUGE)
            t[i] = math.copysign(math.log(size + math.sqrt(1 + size * size)), t[i])
    return t


@compiled
def _log_slope(y: Floats, centre: float, unit: float, power: float) -> Floats:
    slopes = np.empty(len(y))
    for i in range(len(y)):
        slopes[i] = -power / 2 * math.log(1 + min(abs(y[i] - centre) / unit, _HUGE) ** 2)
    return slopes


@dataclass(frozen=True)
class Scale:
    """t = (y − centre) / unit or, if `bent`, its asinh: linear nearby, logarithmic far out."""

    centre: float
    unit: float
    bent: bool = False

    def forward(self, y: Floats, lower: float = -np.inf, upper: float = np.inf) -> Floats:
        """Return t(y), with y held between two limits."""
        return _forward(y, lower, upper, self.centre, self.unit, self.bent)

    def inverse(self, t: Floats) -> Floats:
        """Return y(t)."""
        return self.centre + self.unit * (np.sinh(t) if self.bent else t)

    def log_slope(self, y: Floats, power: float = 1.0) -> Floats:
        """Return power · log(unit · dt/dy), which is 0 unless the scale is bent."""
        if not self.bent:
            return np.zeros(len(y))
        return _log_slope(y, self.centre, self.unit, float(power))


@dataclass(frozen=True)
class Coordinate:
    """The position u in [0, 1] at which splines are evaluated.

    It is linear in `scale` from `lower` to `upper` and constant beyond, so splines are bounded.
    """

    scale: Scale
    lower: float
    upper: float

    @cached_property
    def _ends(self) -> list[float]:
        return self.scale.forward(np.array([self.lower, self.upper])).tolist()

    def forward(self, y: Floats) -> Floats:
        """Return u(y)."""
        start, end = self._ends
        return (self.scale.forward(y, self.lower, self.upper) - start) / (end - start)

    def inverse(self, u: Floats) -> Floats:
        """Return y(u), exactly at both ends."""
        start, end = self._ends
        y = self.scale.inverse(start + u * (end - start))
        return np.where(u <= 0, self.lower, np.where(u >= 1, self.upper, y))
