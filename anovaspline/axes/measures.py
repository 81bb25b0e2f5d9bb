"""Base measures: one column's distribution before the splines reshape it.

Each has a body, which is cut into fine cells, and a Pareto tail on every unbounded side. The
distribution function is linear within a cell of the body, and in closed form in the tails.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anovaspline.arrays import Floats, any_outside, compiled, gauss_legendre
from anovaspline.axes.scales import Scale, forward, log_slope
from anovaspline.bases.polynomials import evaluate_pieces

LIGHT_INDEX = 5.0  # The tail index that keeps four moments finite.
# The body of a smooth measure has about `_CELLS` cells, which its pieces share by width. A spike
# lies in narrow pieces, so each piece has a least number.
_CELLS, _LEAST_CELLS_PER_PIECE = 1024, 12


@dataclass(frozen=True)
class Tail:
    """P(beyond distance d) = mass · (1 + d / width)^(−index). A bounded side has no mass."""

    mass: float = 0.0
    width: float = 1.0
    index: float = LIGHT_INDEX

    def _log_reach(self, d: Floats) -> Floats:
        return np.log(self.width + d) - np.log(self.width)

    def log_density(self, d: Floats) -> Floats:
        """Return the log density at distance d."""
        if not self.mass:
            return np.full_like(d, -np.inf)
        return np.log(self.mass * self.index / self.width) - (self.index + 1) * self._log_reach(d)

    def beyond(self, d: Floats) -> Floats:
        """Return the mass beyond distance d."""
        return self.mass * np.exp(-self.index * self._log_reach(d))

    def distance(self, mass: Floats) -> Floats:
        """Return the distance beyond which this mass lies."""
        with np.errstate(divide="ignore", over="ignore"):
            return self.width * ((mass / self.mass) ** (-1 / self.index) - 1)

    def moments(self) -> tuple[float, float]:
        """Return the mean and variance of the distance, which may be infinite."""
        if not self.mass:
            return 0.0, 0.0
        mean = self.width / (self.index - 1) if self.index > 1 else np.inf
        return mean, mean**2 * self.index / (self.index - 2) if self.index > 2 else np.inf


@dataclass(frozen=True, eq=False)
class Measure(ABC):
    """A probability distribution on the line or on the integers."""

    left: Tail
    right: Tail

    @abstractmethod
    def log_density(self, y: Floats) -> Floats:
        """Return the log density, or the log probability on the integers."""

    @property
    @abstractmethod
    def body(self) -> tuple[Floats, Floats, Floats]:
        """The cells' edges (K + 1,), and two quadrature points and masses in each (K, 2)."""

    def snap(self, y: Floats) -> Floats:
        """Return the edge that separates values up to y from those above."""
        return y

    def nearest(self, y: Floats) -> Floats:
        """Return the nearest value that the measure can take."""
        return y

    @cached_property
    def _cumulative(self) -> tuple[Floats, Floats]:
        """The mass below and the mass above each edge of the body."""
        masses = self.body[2].sum(axis=1)
        below = np.cumsum(np.r_[self.left.mass, masses])
        return below, np.cumsum(np.r_[self.right.mass, masses[::-1]])[::-1]

    def cdf(self, y: Floats) -> Floats:
        """Return P(Y ≤ y)."""
        return _mass_up_to(self.snap(y), self.body[0], self._cumulative[0], self.left, self.right)

    def sf(self, y: Floats) -> Floats:
        """Return P(Y > y), with its relative precision however small it is."""
        edges, above = -self.body[0][::-1], self._cumulative[1][::-1]
        return _mass_up_to(-self.snap(y), edges, above, self.right, self.left)

    @cached_property
    def _inverse(self) -> tuple[Floats, Floats]:
        """The body's piecewise linear quantile function, in the form of `evaluate_pieces`."""
        edges, below = self.body[0], self._cumulative[0]
        cells = np.flatnonzero(np.diff(below) > 0)
        lines = np.stack([edges[cells], np.diff(edges)[cells]], axis=1)
        return np.r_[below[cells], below[-1]], lines[:, :, None].copy()

    def ppf(self, v: Floats) -> Floats:
        """Return the least y with P(Y ≤ y) ≥ v."""
        below, lines = self._inverse
        y = evaluate_pieces(below, lines, np.clip(v, below[0], below[-1]))[1][:, 0]
        if self.left.mass and (low := v < below[0]).any():
            y[low] -= self.left.distance(v[low])
        np.copyto(y, self.body[0][-1], where=v >= 1)
        if self.right.mass and (high := v >= 1 - self.right.mass).any():
            y[high] += self.right.distance(1 - v[high])
        return y

    @cached_property
    def log_width(self) -> float:
        """The entropy −E log m(Y): the log width of a uniform that is as spread out."""
        y, masses, _ = self.points(np.empty(0))
        held = np.isfinite(y)  # A tail without a mean has no point to stand for it.
        return -float(np.average(self.log_density(y[held]), weights=masses[held]))

    def split(self, cuts: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the `body`, with its cells cut at some more values where that is possible."""
        return self.body

    def points(self, cuts: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the measure as increasing points: their values, masses and variances.

        A cell of the body gives two points of variance 0. A tail gives one, at its mean and with
        its variance.
        """
        edges, y, masses = self.split(cuts)
        (below, low_variance), (above, high_variance) = self.left.moments(), self.right.moments()
        y = np.r_[edges[0] - below, y.ravel(), edges[-1] + above]
        masses = np.r_[self.left.mass, masses.ravel(), self.right.mass]
        variances = np.r_[low_variance, np.zeros(len(y) - 2), high_variance]
        keep = masses > 1e-300
        return y[keep], masses[keep], variances[keep]


def _mass_up_to(y: Floats, edges: Floats, cumulative: Floats, near: Tail, far: Tail) -> Floats:
    """Return the mass up to y, of a body with the tail `near` before it and `far` after it."""
    inside = np.interp(y, edges, cumulative)
    before = near.beyond(np.maximum(edges[0] - y, 0))
    after = 1 - far.beyond(np.maximum(y - edges[-1], 0))
    return np.where(y < edges[0], before, np.where(y > edges[-1], after, inside))


@compiled
def log_body(y: Floats, numbers: Floats, breaks: Floats, polynomials: Floats) -> Floats:
    """Return the log density of a `Smooth` measure, which is right only between its ends."""
    lower, upper, centre, unit, bent, power = numbers
    t = forward(y, lower, upper, centre, unit, bent > 0)
    values = evaluate_pieces(breaks, polynomials, t)[1].reshape(len(y))
    if bent:
        slopes = log_slope(y, centre, unit, power)
        for i in range(len(y)):
            values[i] += slopes[i]
    return values


@dataclass(frozen=True, eq=False)
class Smooth(Measure):
    """log m(y) = g(t) + power · log(unit · dt/dy) on [`lower`, `upper`], where t = `scale`(y).

    g is a piecewise polynomial, given as `breaks` in t and the `polynomials` of `evaluate_pieces`.
    """

    lower: float
    upper: float
    scale: Scale
    power: float
    breaks: Floats
    polynomials: Floats

    @classmethod
    def normalised(
        cls,
        ends: tuple[float, float],
        tails: tuple[Tail | None, Tail | None],
        scale: Scale,
        power: float,
        breaks: Floats,
        polynomials: Floats,
    ) -> Smooth:
        """Return the measure of mass 1 whose log density has this shape.

        Each of the `tails` gives a width and an index, or is `None` on a bounded side. A tail takes
        the mass at which its density meets the body's, but no more than the mass that it has.
        """
        raw = cls(Tail(), Tail(), *ends, scale, power, breaks, polynomials)
        heights = np.exp(np.maximum(raw.log_density(np.array(ends)), -500 - np.log(scale.unit)))
        masses = [h * t.width / t.index if t else 0.0 for h, t in zip(heights, tails, strict=True)]
        total = raw._cut(4)[2].sum()
        masses = [min(m, t.mass * total) if t else m for m, t in zip(masses, tails, strict=True)]
        total += sum(masses)
        left, right = (
            Tail(float(mass / total), tail.width, tail.index) if tail else Tail()
            for mass, tail in zip(masses, tails, strict=True)
        )
        shifted = polynomials.copy()
        shifted[:, 0] -= np.log(total)
        return cls(left, right, *ends, scale, power, breaks, shifted)

    @cached_property
    def numbers(self) -> Floats:
        """Its ends, its scale and its power, as `log_body` takes them."""
        scale = self.scale
        return np.array([self.lower, self.upper, scale.centre, scale.unit, scale.bent, self.power])

    def log_density(self, y: Floats) -> Floats:
        values = log_body(y, self.numbers, self.breaks, self.polynomials)
        if any_outside(y, self.lower, self.upper):
            low, high = y < self.lower, y > self.upper
            values[low] = self.left.log_density(self.lower - y[low])
            values[high] = self.right.log_density(y[high] - self.upper)
        return values

    def split(self, cuts: Floats) -> tuple[Floats, Floats, Floats]:
        return self._cut(2, self.scale.forward(cuts, self.lower, self.upper))

    def _cut(self, order: int, more: Floats | None = None) -> tuple[Floats, Floats, Floats]:
        """Return the body with `order` Gauss points in each cell, and `more` edges in t."""
        widths = np.diff(self.breaks)
        cuts = np.maximum(np.round(_CELLS * widths / widths.sum()), _LEAST_CELLS_PER_PIECE)
        edges = np.interp(np.arange(cuts.sum() + 1), np.r_[0, np.cumsum(cuts)], self.breaks)
        if more is not None:
            edges = np.union1d(edges, np.clip(more, edges[0], edges[-1]))
        t, masses = gauss_legendre(edges, order)
        y = self.scale.inverse(t)
        log_density = evaluate_pieces(self.breaks, self.polynomials, t)[1][:, 0]
        log_density += self.scale.log_slope(y, self.power - 1) + np.log(self.scale.unit)
        y_edges = np.r_[self.lower, self.scale.inverse(edges[1:-1]), self.upper]
        return y_edges, y.reshape(-1, order), (masses * np.exp(log_density)).reshape(-1, order)

    @cached_property
    def body(self) -> tuple[Floats, Floats, Floats]:
        return self._cut(2)


@dataclass(frozen=True, eq=False)
class Lattice(Measure):
    """A distribution on the integers, uniform within cells whose `edges` are half-integers."""

    edges: Floats
    masses: Floats

    def snap(self, y: Floats) -> Floats:
        return np.floor(y) + 0.5

    def nearest(self, y: Floats) -> Floats:
        return np.rint(y)

    def ppf(self, v: Floats) -> Floats:
        least = -np.inf if self.left.mass else self.edges[0] + 0.5
        return np.maximum(np.ceil(super().ppf(v) - 0.5), least) + 0.0  # −0.0 + 0.0 is 0.0.

    def log_density(self, y: Floats) -> Floats:
        cell = np.clip(np.searchsorted(self.edges, y) - 1, 0, len(self.masses) - 1)
        values = np.log(self.masses / np.diff(self.edges))[cell]
        for tail, d in ((self.left, self.edges[0] - y), (self.right, y - self.edges[-1])):
            if (out := (d > 0) & np.isfinite(d)).any():
                # The tail's mass over a unit cell, without subtracting two tiny numbers.
                near = tail.width + np.maximum(d[out] - 0.5, 0)
                share = -np.expm1(-tail.index * np.log1p(1 / near))
                log_height = tail.log_density(near - tail.width)
                values[out] = log_height + np.log(share * near / tail.index)
        return np.where((y == np.round(y)) & np.isfinite(y), values, -np.inf)

    @cached_property
    def body(self) -> tuple[Floats, Floats, Floats]:
        widths = np.diff(self.edges)[:, None]
        # Two points with the mean and variance of the integers in the cell.
        y = self.edges[:-1, None] + widths / 2 + np.sqrt((widths**2 - 1) / 12) * [-1, 1]
        return self.edges, y, np.repeat(self.masses[:, None] / 2, 2, axis=1)
