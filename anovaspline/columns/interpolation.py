"""Cubic splines through the values that a smooth function takes along an axis."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anovaspline.arrays import Floats, Ints
from anovaspline.columns.axis import Axis


def is_smooth(axis: Axis) -> bool:
    """Whether functions of the axis can be interpolated. Other bases may jump."""
    splines = axis.splines
    return splines is None or (splines.adaptive and not splines.measure.on_integers)


@dataclass(frozen=True, eq=False)
class Interpolation:
    """For tables that have a row for each of the coordinates `u`, and then one for each atom."""

    axis: Axis
    u: Floats

    @cached_property
    def _knots(self) -> Floats:
        """With no knot at the second and the last but one point, there is a spline for each."""
        return np.r_[[self.u[0]] * 4, self.u[2:-2], [self.u[-1]] * 4]

    def coefficients(self, table: Floats) -> Floats:
        """The coefficients that reproduce a table, in the same shape."""
        from scipy.interpolate import make_interp_spline

        if not (count := len(self.u)):
            return table
        return np.r_[make_interp_spline(self.u, table[:count], 3, self._knots).c, table[count:]]

    def weights(self, y: Floats) -> tuple[Ints, Floats]:
        """For each value, four coefficients' indices and their weights: (n, 4) twice."""
        from scipy.interpolate import BSpline

        indices, weights = np.zeros((len(y), 4), dtype=np.int64), np.zeros((len(y), 4))
        if splines := self.axis.splines:
            design = BSpline.design_matrix(splines.coordinate.forward(y), self._knots, 3, True)
            indices[:], weights[:] = design.indices.reshape(-1, 4), design.data.reshape(-1, 4)
        if len(self.axis.atoms):
            atom = self.axis.atom_index(y)
            indices[atom >= 0], weights[atom >= 0] = len(self.u) + atom[atom >= 0, None], 1 / 4
        return indices, weights

    def at(self, values: Floats, y: Floats) -> Floats:
        """A function at y, given its `values`."""
        indices, weights = self.weights(y)
        return np.sum(self.coefficients(values)[indices] * weights, axis=1)
