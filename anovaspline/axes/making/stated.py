"""Axes as the papers have them: a stated basis and partition over a flat base measure."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.axes.making.programme import choose_model
from anovaspline.axes.measures import LIGHT_INDEX, Lattice, Smooth, Tail
from anovaspline.axes.scales import Coordinate, Scale
from anovaspline.axes.spline import SplineAxis, StatedAxis, StatedLatticeAxis
from anovaspline.bases import Basis
from anovaspline.data.ties import Tally
from anovaspline.errors import DataError, PluginError
from anovaspline.partitions import Observed, Partition
from anovaspline.penalties import Penalty

type _Ends = tuple[float, float]

_LATTICE_CELLS = 256  # Of a flat measure on more integers than that.
_END_GAPS = 3  # The gaps between the outermost values whose mean sets a tail's width.


def is_family(partition: Partition) -> bool:
    """Tell whether a partition offers a choice, when there are rows enough for one."""
    values = np.linspace(0, 1, 1000)
    probe = Observed(values, np.ones(len(values)), 0.0, 1.0, 16)
    return partition.is_grid or len(partition.candidates(probe)) != 1


def span(tally: Tally, extent: Floats, atoms: Floats, bounds: _Ends) -> _Ends:
    """Return the interval to partition: the bounds where declared, or else the data's range."""
    ends = tally.values[[0, -1]] if len(atoms) else extent
    lower, upper = np.where(np.isfinite(bounds), bounds, ends).tolist()
    return lower, upper


def _observe(tally: Tally, scale: Scale | None, ends: _Ends) -> Observed:
    """Return what a partition sees: the column on a scale, or else in its own units."""
    most = min(tally.n / np.log(max(tally.n, 3)), len(tally.values))
    if tally.rounding:
        most = min(most, (ends[1] - ends[0]) / tally.rounding + 1e-6)
    lower, upper = scale.forward(np.array(ends)).tolist() if scale else ends
    values = scale.forward(tally.values) if scale else tally.values
    return Observed(values, tally.weights, lower, upper, max(int(most), 1))


def candidate_breaks(
    name: str, partition: Partition, tally: Tally, scale: Scale, ends: _Ends, bounds: _Ends
) -> list[Floats]:
    """Return the partitions of a family between two `ends`, in the column's own units."""
    transformed = scale.bent and not partition.own_units
    column = _observe(tally, scale if transformed else None, ends)
    family = [np.asarray(breaks, dtype=float) for breaks in partition.candidates(column)]
    slack = 1e-9 * (column.upper - column.lower)
    for breaks in family or [np.empty(0)]:
        ordered = breaks.ndim == 1 and len(breaks) > 1 and (np.diff(breaks) > 0).all()
        if not ordered or breaks[0] > column.lower + slack or breaks[-1] < column.upper - slack:
            raise PluginError(
                f"{partition} gave the breaks {breaks} for column {name!r}. They must increase "
                f"from {column.lower} to {column.upper}: see anovaspline.testing.check_partition."
            )
    if transformed:
        family = [scale.inverse(breaks) for breaks in family]
    lower, upper = bounds
    for breaks in family:
        slack = 1e-9 * (breaks[-1] - breaks[0])
        if breaks[0] < lower - slack or breaks[-1] > upper + slack:
            raise DataError(
                f"The breaks of column {name!r} run from {breaks[0]} to {breaks[-1]}, outside its "
                f"bounds [{lower}, {upper}]. Move them inside."
            )
        breaks[[0, -1]] = np.where(np.isfinite([lower, upper]), [lower, upper], breaks[[0, -1]])
    return family


def best_on_grid(tally: Tally, grid: Sequence[Floats], basis: Basis, penalty: Penalty) -> Floats:
    """Return Castellan's choice among all partitions on a grid, for the column alone."""
    degree = getattr(basis, "degree", 0)
    degrees = [degree if isinstance(degree, int) else 0]
    return choose_model(tally, grid, degrees, penalty, on_grid=True).breaks


def flat_axis(
    tally: Tally,
    scale: Scale,
    basis: Basis,
    bounds: _Ends,
    breaks: Floats,
    adaptive: bool = False,
    **others: Any,
) -> SplineAxis:
    """Lay a basis on some breaks, over a measure that is flat on the `scale` between their ends.

    An unbounded side has a tail about as wide as the gaps between the outermost values, which
    gives it about the mass 1 / n that lies beyond a sample's range.
    """
    ends = float(breaks[0]), float(breaks[-1])
    gaps = _end_gaps(tally) + 1e-9 * (ends[1] - ends[0])
    left, right = (
        None if np.isfinite(bound) else Tail(np.inf, LIGHT_INDEX * float(gap), LIGHT_INDEX)
        for bound, gap in zip(bounds, gaps, strict=True)
    )
    t = scale.forward(breaks)
    level = np.full((len(t) - 1, 1, 1), -np.log(scale.unit))
    measure = Smooth.normalised(ends, (left, right), scale, 1, t, level)
    coordinate = Coordinate(scale, *ends)
    make, u = SplineAxis if adaptive else StatedAxis, coordinate.forward(breaks)
    return make(measure=measure, coordinate=coordinate, basis=basis, breaks=u, **others)


def flat_lattice_axis(
    tally: Tally, scale: Scale, basis: Basis, bounds: _Ends, breaks: Floats
) -> StatedLatticeAxis:
    """Do as `flat_axis` does, on the integers between two `bounds`, which are half-integers.

    The integers round each break have cells of their own, so that the basis is smooth across any
    wider cell.
    """
    lower, upper = bounds
    first, last = max(np.ceil(breaks[0]) - 0.5, lower), min(np.floor(breaks[-1]) + 0.5, upper)
    cuts = np.r_[np.linspace(first, last, _LATTICE_CELLS), breaks - 1, breaks]
    edges = np.unique(np.clip(np.floor(cuts) + 0.5, first, last))
    masses, (below, above) = np.diff(edges), _end_gaps(tally)
    if np.isfinite(lower):
        if first > lower:
            edges, masses = np.r_[lower, edges], np.r_[below, masses]
        below = 0.0
    if np.isfinite(upper):
        if last < upper:
            edges, masses = np.r_[edges, upper], np.r_[masses, above]
        above = 0.0
    total = masses.sum() + below + above
    left, right = (
        Tail(float(mass / total), LIGHT_INDEX * max(float(mass), 1), LIGHT_INDEX)
        for mass in (below, above)
    )
    measure = Lattice(left, right, edges, masses / total)
    coordinate = Coordinate(scale, float(breaks[0]), float(breaks[-1]))
    u = coordinate.forward(breaks)
    return StatedLatticeAxis(measure=measure, coordinate=coordinate, basis=basis, breaks=u)


def _end_gaps(tally: Tally) -> Floats:
    """Return the mean distance between the outermost few rows, at the lower and the upper end."""
    k = min(_END_GAPS, len(tally.values) - 1)
    gaps = np.abs(tally.values[[k, -1 - k]] - tally.values[[0, -1]]) / max(k, 1)
    return gaps / np.maximum(tally.counts[[0, -1]], 1)
