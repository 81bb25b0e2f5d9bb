"""An axis cut into fine cells, on which one column's distribution is a vector of probabilities."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from anovaspline.arrays import Bools, Floats, Ints
from anovaspline.axes.measures import Measure
from anovaspline.data.ties import tie_tolerance

LEAST, MOST = 1e-300, 1 - 2e-16  # The probabilities nearest 0 and 1 that have finite quantiles.


@dataclass(frozen=True, eq=False)
class Cells:
    """Cells in increasing order. Within each, a distribution keeps the base measure's shape.

    Attributes
    ----------
    measure
        The diffuse part of the base measure, if there is one.
    points
        A value that stands for each cell. An atom is a cell by itself.
    below, above, within
        The mass of `measure` below, above and within each cell, and 0 for an atom.
    masses
        The whole base measure of each cell.
    """

    measure: Measure | None
    points: Floats
    below: Floats
    above: Floats
    within: Floats
    masses: Floats

    @classmethod
    def between(cls, measure: Measure, edges: Floats) -> Cells:
        """Return the cells between some edges, and one beyond each end."""
        below, above = np.r_[0, measure.cdf(edges), 1], np.r_[1, measure.sf(edges), 0]
        # Each mass is a difference of the smaller tail's, which keeps its precision.
        within = np.where(below[1:] < 0.5, np.diff(below), -np.diff(above))
        left, right = measure.ppf(np.clip([within[0] / 2, 1 - within[-1] / 2], LEAST, MOST))
        before, after = np.nextafter(edges[[0, -1]], [-np.inf, np.inf])
        points = np.r_[min(left, before), (edges[1:] + edges[:-1]) / 2, max(right, after)]
        return cls(measure, measure.nearest(points), below[:-1], above[1:], within, within)

    @classmethod
    def of_atoms(cls, atoms: Floats, masses: Floats) -> Cells:
        """Return the cells of an axis that has atoms alone."""
        none = np.zeros(len(atoms))
        return cls(None, atoms, none, none, none, masses)

    def with_atoms(self, atoms: Floats, masses: Floats, index: Callable[[Floats], Ints]) -> Cells:
        """Return the cells that have mass, with atoms among them. `index` finds values' atoms."""
        keep, none = (self.within > 0) & (index(self.points) < 0), np.zeros(len(atoms))
        diffuse = self.points, self.below, self.above, self.within, self.within * (1 - masses.sum())
        parts = zip(diffuse, (atoms, none, none, none, masses), strict=True)
        columns = [np.r_[ours[keep], theirs] for ours, theirs in parts]
        order = np.argsort(columns[0], kind="stable")
        return Cells(self.measure, *(column[order] for column in columns))

    @property
    def is_atom(self) -> Bools:
        """Whether each cell is an atom."""
        return self.within == 0

    def mass(self, p: Floats, y: Floats, upper: bool = False) -> Floats:
        """Return P(Y ≤ y), or P(Y > y) if `upper`, under the probabilities p (rows, cells).

        There is one y for each row, or any number for a single row.
        """
        row = np.arange(len(y)) if len(p) > 1 else np.zeros(len(y), dtype=int)
        is_atom, inwards = self.is_atom, slice(None, None, -1 if upper else 1)
        atoms = self.points[is_atom]
        passed = np.searchsorted(atoms - tie_tolerance(atoms), y, side="right")
        total = _partial_sums(p[:, is_atom][:, inwards])[
            row, len(atoms) - passed if upper else passed
        ]
        if self.measure:
            starts = (self.above if upper else self.below)[~is_atom][inwards]
            within, p = self.within[~is_atom][inwards], p[:, ~is_atom][:, inwards]
            v = self.measure.sf(y) if upper else self.measure.cdf(y)
            k = np.clip(np.searchsorted(starts, v, side="right") - 1, 0, len(starts) - 1)
            fraction = np.clip((v - starts[k]) / within[k], 0, 1)
            total += _partial_sums(p)[row, k] + fraction * p[row, k]
        return np.where(np.isnan(y), np.nan, np.clip(total, 0, 1))

    def quantiles(self, p: Floats, q: Floats) -> Floats:
        """Return the least values with P(Y ≤ value) ≥ q under each row of p: (rows, len(q))."""
        sums, row, last = _partial_sums(p), np.arange(len(p))[:, None], p.shape[1] - 1
        # Offsetting each row by its number searches them all at once.
        found = np.searchsorted((sums[:, 1:] + 2 * row).ravel(), q * sums[:, -1:] + 2 * row)
        k = np.clip(found - row * p.shape[1], 0, last)
        if not self.measure:
            return self.points[k]
        fraction = np.clip((q - sums[row, k]) / p[row, k], 0, 1)
        k = np.where(q < 1, k, last)
        v = np.where(q < 1, np.minimum(self.below[k] + fraction * self.within[k], MOST), 1)
        return np.where(
            self.is_atom[k], self.points[k], self.measure.ppf(v.ravel()).reshape(v.shape)
        )


def _partial_sums(masses: Floats) -> Floats:
    return np.cumsum(np.pad(masses, ((0, 0), (1, 0))), axis=1)
