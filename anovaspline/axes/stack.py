"""All of a model's axes at once: their base measures and their bases at some rows.

The default axes of numbers are evaluated in one compiled loop, since with few rows the calls to
each axis in turn would take far longer than their arithmetic. Any other axis answers for itself.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from anovaspline.arrays import Bools, Floats, Ints, compiled
from anovaspline.axes.axis import Axis, atom_indices
from anovaspline.axes.measures import Smooth, log_body
from anovaspline.axes.scales import positions
from anovaspline.axes.spline import SplineAxis, indicate_atoms
from anovaspline.bases import BSpline
from anovaspline.bases.polynomials import evaluate_pieces

_CUBIC = 4  # The powers in a piece of a cubic spline, and the functions in one of its runs.


class Runs(NamedTuple):
    """Every axis's runs at n rows. An unknown cell's are 0, and so is any term that touches it.

    `first` has the shape (columns, n). Column j's values, of shape (n, width), lie in `values`
    from n · offsets[j] to n · offsets[j + 1]. A column that no row has is not `filled` in.
    """

    first: Ints
    values: Floats
    offsets: Ints
    filled: Bools


class _Packed(NamedTuple):
    """Some default axes as flat arrays, with `spans` of their measures' pieces, bases' and atoms.

    For each axis, `diffuse` is the log mass off its atoms, and `bodies` and `coordinates` are the
    numbers of its measure and its coordinate. The rows of `atoms` are their values, their
    tolerances and their log masses.
    """

    columns: Ints
    modelled: Bools
    diffuse: Floats
    bodies: Floats
    coordinates: Floats
    spans: Ints
    knots: Floats
    log_densities: Floats
    breaks: Floats
    bases: Floats
    atoms: Floats


@compiled
def _evaluate(y: Floats, axes: _Packed, total: Floats, runs: Runs, beyond: Bools) -> None:
    """Fill the `runs`, and add the log base measures to `total`, except `beyond` their bodies."""
    n = y.shape[1]
    for k, j in enumerate(axes.columns):
        if not runs.filled[j]:
            continue
        (knot, piece, atom), (next_knot, next_piece, next_atom) = axes.spans[k], axes.spans[k + 1]
        own, body, atoms = y[j], axes.bodies[k], axes.atoms[:, atom:next_atom]
        # Each earlier axis has one more break than it has pieces.
        knots, breaks = (
            axes.knots[knot + k : next_knot + k + 1],
            axes.breaks[piece + k : next_piece + k + 1],
        )
        logs = log_body(own, body, knots, axes.log_densities[knot:next_knot])
        u = positions(own, axes.coordinates[k])
        first, values = evaluate_pieces(breaks, axes.bases[piece:next_piece], u)
        diffuse, lower, upper, outside = axes.diffuse[k], body[0], body[1], beyond[j]
        for i in range(n):
            outside[i] = (own[i] < lower) | (own[i] > upper)
            logs[i] = logs[i] + diffuse if (own[i] >= lower) & (own[i] <= upper) else 0.0
        count = next_atom - atom
        if count:
            index = atom_indices(own, axes.atoms[0, atom:next_atom], axes.atoms[1, atom:next_atom])
            indicate_atoms(index, count, next_piece - piece + _CUBIC - 1 + count, first, values)
            for i in range(n):
                if index[i] >= 0:
                    logs[i], outside[i] = atoms[2, index[i]], False
        for i in range(n if axes.modelled[k] else 0):
            total[i] += logs[i]
        out, flat = runs.values[n * runs.offsets[j] :], values.reshape(_CUBIC * n)
        for i in range(_CUBIC * n):
            out[i] = flat[i]
        for i in range(n):
            runs.first[j, i] = first[i]
            if np.isnan(own[i]):
                for w in range(_CUBIC):
                    out[_CUBIC * i + w] = 0


def _is_default(axis: Axis) -> bool:
    return (
        isinstance(axis, SplineAxis)
        and axis.basis == BSpline()
        and isinstance(axis.measure, Smooth)
        and axis.measure.polynomials.shape[1] == _CUBIC
    )


def _packed(axes: dict[int, SplineAxis], modelled: Collection[int]) -> _Packed:
    measures = [axis.measure for axis in axes.values() if isinstance(axis.measure, Smooth)]
    pairs = list(zip(measures, axes.values(), strict=True))
    pieces = [
        (len(measure.breaks) - 1, len(axis.breaks) - 1, len(axis.atoms)) for measure, axis in pairs
    ]
    return _Packed(
        np.array(list(axes)),
        np.array([j in modelled for j in axes]),
        np.log([axis.diffuse_mass for axis in axes.values()]),
        np.array([measure.numbers for measure in measures]),
        np.array([axis.coordinate.numbers for axis in axes.values()]),
        np.cumsum([(0, 0, 0), *pieces], axis=0),
        np.concatenate([measure.breaks for measure in measures]),
        np.concatenate([measure.polynomials for measure in measures]),
        np.concatenate([axis.breaks for axis in axes.values()]),
        np.concatenate([BSpline().polynomials(axis.breaks) for axis in axes.values()]),
        np.hstack([[a.atoms, a.atom_tolerances, np.log(a.atom_masses)] for a in axes.values()]),
    )


class AxisStack:
    """Some `axes`, of which those that are not `modelled` have no base measure to count."""

    def __init__(self, axes: Sequence[Axis], modelled: Collection[int]) -> None:
        self.axes, self.modelled = axes, modelled
        self._offsets = np.cumsum([0, *(axis.runs(np.zeros(1))[1].shape[1] for axis in axes)])
        default = {j: a for j, a in enumerate(axes) if isinstance(a, SplineAxis) and _is_default(a)}
        self._packed = _packed(default, modelled) if default else None
        self._others = [j for j in range(len(axes)) if j not in default]
        self.summing_to_one = set(default)  # The columns whose basis functions add up to 1.

    def at(self, y: Floats) -> tuple[Floats, Runs]:
        """Return Σ_j log m_j(y_j) over the exact cells of the rows y (columns, n), and the runs.

        A given cell adds 0, or −∞ if the fit cannot be conditioned on it.
        """
        y, n, exact = np.ascontiguousarray(y), y.shape[1], ~np.isnan(y)
        first, values = np.empty(y.shape, dtype=np.int64), np.empty(n * self._offsets[-1])
        total, runs = np.zeros(n), Runs(first, values, self._offsets, exact.any(axis=1))
        if self._packed:
            _evaluate(y, self._packed, total, runs, beyond := np.zeros(y.shape, dtype=bool))
            for j in beyond.any(axis=1).nonzero()[0].tolist():
                self._add_base(j, y, beyond[j], total)
        for j in (j for j in self._others if runs.filled[j]):
            complete = exact[j].all()
            self._add_base(j, y, slice(None) if complete else exact[j], total)
            first[j], own = self.axes[j].runs(y[j] if complete else np.where(exact[j], y[j], 0))
            own = own if complete else own * exact[j, :, None]
            values[n * self._offsets[j] : n * self._offsets[j + 1]] = own.ravel()
        return total, runs

    def _add_base(self, j: int, y: Floats, rows: Bools | slice, total: Floats) -> None:
        if j in self.modelled:
            total[rows] += self.axes[j].log_base(y[j, rows])
        else:
            total[rows] += np.where(self.axes[j].can_be_given(y[j, rows]), 0, -np.inf)
