"""Cubic splines through the values that a smooth function takes along an axis."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anovaspline.arrays import Floats, Ints, sparse_rows
from anovaspline.axes.axis import Axis


@dataclass(frozen=True, eq=False)
class Interpolation:
    """Interpolation in arrays that have a row for each coordinate in `u`, and then for each atom.

    Between the coordinates it is the not-a-knot cubic spline. An atom takes its own row.
    """

    axis: Axis
    u: Floats

    @cached_property
    def _knots(self) -> Floats:
        """The knots, which omit the second and the last but one point: one spline to a point."""
        return np.r_[[self.u[0]] * 4, self.u[2:-2], [self.u[-1]] * 4]

    def coefficients(self, values: Floats) -> Floats:
        """Return the coefficients that reproduce an array of values, in the same shape."""
        from scipy.interpolate import make_interp_spline

        if not (count := len(self.u)):
            return values
        return np.r_[make_interp_spline(self.u, values[:count], 3, self._knots).c, values[count:]]

    def weights(self, y: Floats) -> tuple[Ints, Floats]:
        """Return the indices (n, 4) of the coefficients at each y, and their factors (n, 4)."""
        from scipy.interpolate import BSpline

        indices, factors = np.zeros((len(y), 4), dtype=np.int64), np.zeros((len(y), 4))
        if len(self.u):
            design = BSpline.design_matrix(self.axis.position(y), self._knots, 3, True)
            indices[:], factors[:] = design.indices.reshape(-1, 4), design.data.reshape(-1, 4)
        atom = self.axis.atom_index(y)
        is_atom = atom >= 0  # All four entries point to the atom's own row.
        indices[is_atom], factors[is_atom] = len(self.u) + atom[is_atom, None], 1 / 4
        return indices, factors

    def at(self, values: Floats, y: Floats) -> Floats:
        """Return functions at y, given their `values` (coordinates and atoms, functions)."""
        return sparse_rows(*self.weights(y), len(values)) @ self.coefficients(values)
