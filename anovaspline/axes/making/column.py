"""From a column's kind and its sample to its candidate axes.

By default a column of numbers gets an adaptive axis: cubic splines on many pieces, over a fitted
margin. With a stated basis or partition it gets the papers' axes, over a flat measure.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from anovaspline import registry
from anovaspline.arrays import Floats
from anovaspline.axes.axis import Axis
from anovaspline.axes.making import stated
from anovaspline.axes.making.atoms import describe, resolved, split_atoms
from anovaspline.axes.making.codes import code_axis
from anovaspline.axes.making.coordinates import choose_scale, robust_coordinate
from anovaspline.axes.making.ends import natural_ends
from anovaspline.axes.making.lattice import fit_lattice
from anovaspline.axes.making.levels import (
    few_valued_axis,
    is_few_valued,
    label_axis,
    share_uncertainty,
)
from anovaspline.axes.making.margins import Uncertainty, fit_margin
from anovaspline.axes.making.rounding import with_precision
from anovaspline.axes.nominal import NominalAxis
from anovaspline.axes.ordinal import OrdinalAxis
from anovaspline.axes.scales import Coordinate, Scale
from anovaspline.axes.spline import LatticeAxis, SplineAxis
from anovaspline.bases import Basis, BSpline
from anovaspline.data.encoding import Codec
from anovaspline.data.kinds import Continuous, Discrete, Periodic
from anovaspline.data.table import bounds_of
from anovaspline.data.ties import FREQUENT_SHARE, Tally
from anovaspline.partitions import Partition, Regular
from anovaspline.penalties import Penalty

_PIECES = 32  # Of an adaptive axis. Terms use as much of this resolution as they can pay for.
_UNPENALISED_PIECES = 2  # Of a count under `smoothing=0`, where every piece needs rows.
_SATURATED_SPAN = 8  # Whole numbers that span less than this get a function for each.
_LEAST_TIE = 3  # Fewer equal values than this do not limit the number of pieces.


@dataclass(frozen=True)
class Settings:
    """The arguments of `fit` that shape the axes.

    The fit is `unpenalised` if no stated term has any smoothing. The `unshrunk` columns are those
    of any such term.
    """

    penalty: Penalty
    basis: Any = None
    partition: Any = None
    unpenalised: bool = False
    given: Collection[int] = ()
    unshrunk: Collection[int] = ()

    @property
    def is_automatic(self) -> bool:
        """Whether the axes are left to the data."""
        return not (self.basis or self.partition or self.unpenalised)


@dataclass(frozen=True, eq=False)
class Column:
    """What was found for one column alone.

    Attributes
    ----------
    codec
        Its encoding, with the kind resolved.
    candidates, pieces
        Functions that make its rival axes, coarsest first, and the number of pieces of each. Only
        a stated family of partitions gives more than one.
    note
        What was inferred, in a few words.
    rounding
        The spacing of the values to which it is rounded, or 0.
    base_dimension, uncertainty
        The edf of the base measure, and the variance of a fitted one.
    """

    codec: Codec
    candidates: Sequence[Callable[[], Axis]]
    pieces: Sequence[int] = (1,)
    note: str = ""
    rounding: float = 0.0
    base_dimension: float = 0.0
    uncertainty: Uncertainty | None = None

    @classmethod
    def of(cls, codec: Codec, axis: Axis, **findings: Any) -> Column:
        """Return the column with this one axis."""
        return cls(codec, [lambda: axis], **findings)

    @classmethod
    def of_family(
        cls, codec: Codec, family: Sequence[Floats], axis: Callable[[Floats], Axis], **findings: Any
    ) -> Column:
        """Return the column with an axis for each of a `family` of partitions."""
        candidates = [cache(partial(axis, breaks)) for breaks in family]
        return cls(codec, candidates, [len(breaks) - 1 for breaks in family], **findings)


def label_column(codec: Codec, tally: Tally, rows: Floats, shrunk: bool) -> Column:
    """Make the axis of a column of labels, which has so many `rows` of each in the table."""
    axis = label_axis(codec, tally, rows, shrunk)
    notes = [f"{len(rows):,} {'ordered ' * isinstance(axis, OrdinalAxis)}levels"]
    notes += [f"{len(rows) - len(axis.atoms):,} rare ones pooled"] if axis.pool else []
    notes += [f"{axis.unseen:.2%} unseen"] if axis.unseen else []
    uncertainty = share_uncertainty(axis, tally.n) if shrunk else None
    return Column.of(
        codec, axis, note=", ".join(notes), base_dimension=len(rows) - 1.0, uncertainty=uncertainty
    )


def code_column(codec: Codec, tally: Tally) -> Column:
    """Make the axis of whole numbers that are codes."""
    codec = replace(codec, kind=Discrete())
    axis, count = code_axis(codec, tally), len(tally.values)
    uncertainty = share_uncertainty(axis, tally.n)
    return Column.of(
        codec, axis, note=f"{count:,} codes", base_dimension=count - 1.0, uncertainty=uncertainty
    )


def number_column(
    codec: Codec, tally: Tally, extent: Floats, settings: Settings, given: bool
) -> Column:
    """Make the axes of numbers or times, whose least and greatest in the table are `extent`."""
    kind = codec.kind
    if isinstance(kind, Discrete):
        column = _discrete(codec, tally, extent, settings, given)
    elif isinstance(kind, Periodic):
        column = _periodic(codec, kind, tally, settings)
    else:
        assert isinstance(kind, Continuous)
        # A given column with only a few values keeps its splines, so that a fit can be
        # conditioned on a value between them.
        if given and kind.atoms == "auto" and len(tally.find_atoms()) >= len(tally.values) - 1 > 0:
            kind = replace(kind, atoms=None)
        column = _continuous(codec, kind, tally, extent, settings)
    return replace(
        column, codec=with_precision(column.codec, tally, column.candidates[0](), extent)
    )


def _stated_space(basis: Any, partition: Any) -> tuple[Basis, Partition]:
    """Return the basis and the partition that were stated, or else their defaults."""
    basis, partition = basis or BSpline(), partition or Regular()
    return registry.resolve(Basis, basis), registry.resolve(Partition, partition)


def _few_valued(codec: Codec, atoms: Floats, masses: Floats, tally: Tally, smooth: bool) -> Column:
    """Return the column that has these atoms alone, with `smooth` functions across them or not."""
    note = f"{len(atoms)} values" if len(atoms) > 1 else "constant"
    if not smooth or len(atoms) == 1:
        axis = NominalAxis(atoms=atoms, atom_masses=masses)
        return Column.of(codec, axis, note=note, base_dimension=len(atoms) - 1.0)
    axis = few_valued_axis(codec, atoms, masses, tally)
    uncertainty = share_uncertainty(axis, tally.n)
    return Column.of(
        codec, axis, note=note, base_dimension=len(atoms) - 1.0, uncertainty=uncertainty
    )


def _discrete(
    codec: Codec, tally: Tally, extent: Floats, settings: Settings, given: bool
) -> Column:
    lower, upper = bounds_of(codec)[0] - 0.5, bounds_of(codec)[1] + 0.5
    lower = -0.5 if extent[0] >= 0 and np.isinf(lower) else lower
    if (settings.basis or settings.partition) and extent[1] > extent[0]:
        return _stated_discrete(codec, tally, (extent[0], extent[1]), (lower, upper), settings)
    if settings.is_automatic and not given and is_few_valued(tally):
        return _few_valued(codec, tally.values, tally.weights / tally.n, tally, smooth=True)
    measure, uncertainty = fit_lattice(tally, lower, upper)
    least, greatest = float(tally.values[0]), float(max(tally.values[-1], tally.values[0] + 1))
    if greatest - least < _SATURATED_SPAN:
        coordinate = Coordinate(Scale(least, 1.0), least, greatest)
        basis, pieces = BSpline(1), int(greatest - least)
    else:
        spread = tally.spread(lower, upper, rounding=1.0)
        scale = choose_scale(codec.name, spread, "auto")
        coordinate = robust_coordinate(spread, scale, least, greatest)
        most = _UNPENALISED_PIECES if settings.unpenalised else _PIECES
        pairs = (coordinate.upper - coordinate.lower) // 2  # Two integers or more to a piece.
        basis, pieces = BSpline(3), int(np.clip(pairs, 1, most))
    breaks, adaptive = np.linspace(0, 1, pieces + 1), not settings.unpenalised
    axis = LatticeAxis(
        measure=measure, coordinate=coordinate, basis=basis, breaks=breaks, adaptive=adaptive
    )
    dimension = uncertainty.dimension
    return Column.of(codec, axis, rounding=1.0, base_dimension=dimension, uncertainty=uncertainty)


def _stated_discrete(
    codec: Codec,
    tally: Tally,
    ends: tuple[float, float],
    bounds: tuple[float, float],
    settings: Settings,
) -> Column:
    """Lay the stated basis and partition over a flat measure on the integers.

    A space with more functions than there are integers to tell them apart gives way to the one
    with a function for each integer, which holds every distribution on them.
    """
    basis, partition = _stated_space(settings.basis, settings.partition)
    scale = Scale(ends[0], 1.0)
    family = stated.candidate_breaks(codec.name, partition, tally, scale, ends, (-np.inf, np.inf))
    if partition.is_grid:
        spread = tally.spread(*ends, rounding=1.0)
        family = [stated.best_on_grid(spread, family, basis, settings.penalty)]
    integers = int(ends[1] - ends[0]) + 1
    family = [breaks for breaks in family if basis.size(breaks) <= integers]
    if not family:
        basis, family = BSpline(1), [np.linspace(*ends, integers)]
    axis = partial(stated.flat_lattice_axis, tally, scale, basis, bounds)
    return Column.of_family(codec, family, axis, rounding=1.0)


def _periodic(codec: Codec, kind: Periodic, tally: Tally, settings: Settings) -> Column:
    ends = float(kind.start), float(kind.start + kind.period)
    scale = Scale(ends[0], float(kind.period))
    basis, partition = _stated_space(settings.basis, settings.partition)
    if adaptive := settings.is_automatic:
        partition = Regular(_pieces_for(tally, Coordinate(scale, *ends)))
    family = stated.candidate_breaks(codec.name, partition, tally, scale, ends, ends)
    axis = partial(stated.flat_axis, tally, scale, basis, ends, periodic=True, adaptive=adaptive)
    return Column.of_family(codec, family, axis, note=f"period {kind.period:g}")


def _continuous(
    codec: Codec, kind: Continuous, tally: Tally, extent: Floats, settings: Settings
) -> Column:
    bounds = bounds_of(codec)
    basis, partition = kind.basis or settings.basis, kind.partition or settings.partition
    adaptive = basis is None and partition is None and not settings.unpenalised
    basis, partition = _stated_space(basis, partition)
    atoms, masses, rest = split_atoms(kind, tally, adaptive or stated.is_family(partition))
    if rest is None:
        return _few_valued(resolved(codec, atoms), atoms, masses, tally, adaptive)
    transform = None if kind.transform == "auto" and not adaptive else kind.transform
    natural = natural_ends(codec, tally, atoms, extent) if adaptive else bounds
    spread = rest.spread(max(bounds[0], natural[0]), min(bounds[1], natural[1]))
    scale = choose_scale(codec.name, spread, transform)
    note = describe(codec, atoms, scale, rest.rounding)
    if transform != "log":
        transform = "asinh" if scale.bent else "identity"
    codec = resolved(codec, atoms, transform)
    if adaptive:
        measure, uncertainty = fit_margin(spread, *bounds, natural)
        # The splines must be constant over the tails, each of which is a single node.
        coordinate = robust_coordinate(spread, scale, measure.lower, measure.upper)
        axis = SplineAxis(
            atoms=atoms,
            atom_masses=masses,
            measure=measure,
            coordinate=coordinate,
            basis=BSpline(),
            breaks=np.linspace(0, 1, _pieces_for(rest, coordinate) + 1),
        )
        dimension = uncertainty.dimension + len(atoms)
        return Column.of(
            codec,
            axis,
            note=note,
            rounding=rest.rounding,
            base_dimension=dimension,
            uncertainty=uncertainty,
        )

    ends = stated.span(rest, extent, atoms, bounds)
    family = stated.candidate_breaks(codec.name, partition, rest, scale, ends, bounds)
    if partition.is_grid:
        family = [stated.best_on_grid(rest.unrounded(*ends), family, basis, settings.penalty)]
    flat = partial(stated.flat_axis, rest, scale, basis, bounds, atoms=atoms, atom_masses=masses)
    return Column.of_family(codec, family, flat, note=note)


def _pieces_for(tally: Tally, coordinate: Coordinate) -> int:
    """Return as many pieces as frequent ties allow.

    With two rounding cells to a piece, the splines have no room to put a peak on each tie. The
    widest tenth of the cells, by weight, are ignored.
    """
    tied = tally.counts >= max(_LEAST_TIE, FREQUENT_SHARE * tally.counts.sum())
    if len(tally.values) < 2 or not tied.any():
        return _PIECES
    y, half = tally.values[tied], tally.cell_widths[tied] / 2
    cells = coordinate.forward(y + half) - coordinate.forward(y - half)
    widest = np.quantile(cells, 0.9, weights=tally.weights[tied], method="inverted_cdf")
    return int(np.clip(0.5 / max(widest, 1e-9) + 1e-6, 1, _PIECES))
