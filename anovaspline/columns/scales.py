"""Smooth, increasing changes of scale."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anovaspline.arrays import Floats

_HUGE = 1e150


def _asinh(z: Floats) -> Floats:
    """asinh z, twice as fast as NumPy's at the price of relative precision near 0."""
    size = np.minimum(np.abs(z), _HUGE)
    return np.copysign(np.log(size + np.sqrt(1 + size * size)), z)


@dataclass(frozen=True)
class Scale:
    """t = (y − centre) / unit or, if `bent`, its asinh: linear nearby, logarithmic far out."""

    centre: float
    unit: float
    bent: bool = False

    def forward(self, y: Floats) -> Floats:
        """t(y)."""
        z = (y - self.centre) / self.unit
        return _asinh(z) if self.bent else z

    def inverse(self, t: Floats) -> Floats:
        """y(t)."""
        return self.centre + self.unit * (np.sinh(t) if self.bent else t)

    def log_slope(self, y: Floats) -> Floats:
        """log(unit · dt/dy)."""
        if not self.bent:
            return np.zeros_like(y)
        z = np.minimum(np.abs(y - self.centre), _HUGE * self.unit) / self.unit
        return -0.5 * np.log(1 + z * z)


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
        return list(self.scale.forward(np.array([self.lower, self.upper])))

    def forward(self, y: Floats) -> Floats:
        """u(y)."""
        start, end = self._ends
        inside = np.minimum(np.maximum(y, self.lower), self.upper)
        return (self.scale.forward(inside) - start) / (end - start)

    def inverse(self, u: Floats) -> Floats:
        """y(u), exact at both ends."""
        start, end = self._ends
        y = self.scale.inverse(start + u * (end - start))
        return np.where(u <= 0, self.lower, np.where(u >= 1, self.upper, y))
