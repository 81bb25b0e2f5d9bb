"""Smooth, increasing changes of scale."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anovaspline.arrays import Floats, compiled, logarithm

_HUGE = 1e150  # Its square is still a finite float.


@compiled
def forward(
    y: Floats, lower: float, upper: float, centre: float, unit: float, bent: bool
) -> Floats:
    """Return t on a `Scale`, with y held between two limits."""
    t = np.empty(len(y))
    for i in range(len(y)):
        t[i] = (min(max(y[i], lower), upper) - centre) / unit
    if bent:  # Faster than the C library's asinh, which also keeps relative precision near 0.
        for i in range(len(y)):
            size = min(abs(t[i]), _HUGE)
            t[i] = math.copysign(logarithm(size + math.sqrt(1 + size * size)), t[i])
    return t


@compiled
def log_slope(y: Floats, centre: float, unit: float, power: float) -> Floats:
    """Return power · log(unit · dt/dy) on a bent `Scale`."""
    slopes = np.empty(len(y))
    for i in range(len(y)):
        slopes[i] = -power / 2 * logarithm(1 + min(abs(y[i] - centre) / unit, _HUGE) ** 2)
    return slopes


@compiled
def positions(y: Floats, numbers: Floats) -> Floats:
    """Return u on the `Coordinate` that has these `numbers`."""
    lower, upper, centre, unit, bent, start, end = numbers
    u = forward(y, lower, upper, centre, unit, bent > 0)
    for i in range(len(u)):
        u[i] = 0.0 if y[i] <= lower else 1.0 if y[i] >= upper else (u[i] - start) / (end - start)
    return u


@dataclass(frozen=True)
class Scale:
    """t = (y − centre) / unit or, if `bent`, its asinh: linear nearby, logarithmic far out."""

    centre: float
    unit: float
    bent: bool = False

    def forward(self, y: Floats, lower: float = -np.inf, upper: float = np.inf) -> Floats:
        """Return t(y), with y held between two limits."""
        return forward(y, lower, upper, self.centre, self.unit, self.bent)

    def inverse(self, t: Floats) -> Floats:
        """Return y(t)."""
        return self.centre + self.unit * (np.sinh(t) if self.bent else t)

    def log_slope(self, y: Floats, power: float = 1.0) -> Floats:
        """Return power · log(unit · dt/dy), which is 0 unless the scale is bent."""
        if not self.bent:
            return np.zeros(len(y))
        return log_slope(y, self.centre, self.unit, float(power))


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

    @cached_property
    def numbers(self) -> Floats:
        """The coordinate as compiled loops take it."""
        scale = self.scale
        return np.array([self.lower, self.upper, scale.centre, scale.unit, scale.bent, *self._ends])

    def forward(self, y: Floats) -> Floats:
        """Return u(y)."""
        return positions(y, self.numbers)

    def inverse(self, u: Floats) -> Floats:
        """Return y(u), exactly at both ends."""
        start, end = self._ends
        y = self.scale.inverse(start + u * (end - start))
        return np.where(u <= 0, self.lower, np.where(u >= 1, self.upper, y))
