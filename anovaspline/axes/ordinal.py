"""The axes of ordered levels and of a few isolated numbers: atoms, with smooth functions across."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anovaspline.arrays import Bools, Floats, Ints, nearest
from anovaspline.axes.eigenbasis import Eigenbasis, spline_eigenbases, with_atoms
from anovaspline.axes.measures import Lattice, Measure
from anovaspline.axes.nominal import NominalAxis
from anovaspline.bases import BSpline


@dataclass(frozen=True, eq=False, kw_only=True)
class OrdinalAxis(NominalAxis):
    """Levels at increasing `places` in [0, 1], whose indicators are the linear splines there.

    So a term is smoothed across the levels as it would be along a number. Any atoms after those
    with a place, such as the level for empty cells, are outside the order.
    """

    places: Floats

    @property
    def is_adaptive(self) -> bool:
        return True

    def starting_rank(self, order: int, wanted: int) -> int:
        return min(self.size - 1, wanted + self.size - len(self.places))

    def _uncentred(self) -> tuple[Floats, Eigenbasis, Eigenbasis]:
        _, *smooth = spline_eigenbases(BSpline(1), self.places.tobytes(), False)
        outside = np.zeros((self.size - len(self.places), len(self.places)))
        main, interaction = (with_atoms(eigenbasis, outside) for eigenbasis in smooth)
        return np.ones(self.size), main, interaction


@dataclass(frozen=True, eq=False, kw_only=True)
class FewValuedAxis(OrdinalAxis):
    """A few numbers as atoms. Any other number counts as the nearest of them, in every term.

    With the probability `unseen`, a value comes from the broad measure `elsewhere`. An atom's mass
    is that of all the values nearest to it, and draws and functionals put all of it on the atom.
    """

    elsewhere: Measure

    @cached_property
    def _own_masses(self) -> Floats:
        """The atoms' masses, less what they hold for the values around them."""
        return self.atom_masses - self.unseen * shares_nearest(self.elsewhere, self.atoms)

    def log_base(self, y: Floats) -> Floats:
        index = self.atom_index(y)
        values = np.log(self._own_masses)[index]
        if (others := index < 0).any():
            values[others] = np.log(self.unseen) + self.elsewhere.log_density(y[others])
        return values

    def is_unseen(self, y: Floats) -> Bools:
        return np.zeros(len(y), dtype=bool)

    def is_point_mass(self, y: Floats) -> Bools:
        return (self.atom_index(y) >= 0) | isinstance(self.elsewhere, Lattice)

    def log_widths(self, y: Floats) -> Floats:
        """Gather the density of another value over the usual distance between the atoms."""
        return np.where(self.is_point_mass(y), 0.0, -np.log(np.diff(self.atoms).mean()))

    def runs(self, y: Floats) -> tuple[Ints, Floats]:
        return nearest(self.atoms, y), np.ones((len(y), 1))


def shares_nearest(measure: Measure, atoms: Floats) -> Floats:
    """Return a measure's mass on the values nearest to each atom, other than the atom itself."""
    shares = np.diff(np.r_[0, measure.cdf((atoms[1:] + atoms[:-1]) / 2), 1])
    return shares - np.exp(measure.log_density(atoms)) if isinstance(measure, Lattice) else shares
