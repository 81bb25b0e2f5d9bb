"""From a column's kind and its sample to its axis. No later step asks what kind a column is."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from anovaspline import registry
from anovaspline.arrays import Floats
from anovaspline.bases import Basis, BSpline
from anovaspline.columns.axis import Axis, Splines
from anovaspline.columns.encoding import Codec
from anovaspline.columns.kinds import Continuous, Discrete, Periodic
from anovaspline.columns.measures import Lattice, Smooth, Tail
from anovaspline.columns.rows import bounds_of
from anovaspline.columns.scales import Coordinate, Scale
from anovaspline.columns.ties import Tally, tie_tolerance
from anovaspline.errors import DataError, PluginError
from anovaspline.partitions import Observed, Partition, Regular
from anovaspline.penalties import Penalty
from anovaspline.select.castellan import choose_model
from anovaspline.select.coordinates import choose_scale, robust_coordinate
from anovaspline.select.margins import Uncertainty, fit_lattice, fit_margin

PIECES = 32  # Of an adaptive axis. Terms use as much of this resolution as they can pay for.
_SATURATED_LEVELS = 8
_LATTICE_CELLS = 256  # Of a flat measure on more integers than that.
_NO_ATOMS = np.empty(0)


@dataclass(frozen=True)
class Settings:
    """The arguments of `fit` that shape the axes."""

    penalty: Penalty
    basis: Any = None
    partition: Any = None
    unpenalised: bool = False
    given: Collection[int] = ()


@dataclass(frozen=True, eq=False)
class Column:
    """A column's codec and its candidate axes, coarsest first. Most columns have one."""

    codec: Codec
    candidates: Sequence[Callable[[], Axis]]
    uncertainty: Uncertainty | None = None
    note: str = ""
    pieces: Sequence[int] = (1,)
    step: float = 0.0


def prepare(codec: Codec, tally: Tally, extent: Floats, settings: Settings, given: bool) -> Column:
    """The candidates for one column, whose range in the whole table is `extent`."""
    if codec.labels:
        counts = np.bincount(tally.values.astype(int), tally.weights, len(codec.labels))
        masses = (counts + 0.5) / (counts + 0.5).sum()
        axis = Axis.of(None, np.arange(len(masses), dtype=float), masses)
        return Column(codec, [lambda: axis], note=f"{len(masses)} levels")
    if isinstance(codec.kind, Discrete):
        return _discrete(codec, tally, extent, settings)
    if isinstance(codec.kind, Periodic):
        return _periodic(codec, codec.kind, tally, settings)
    assert isinstance(codec.kind, Continuous)
    kind = codec.kind
    if given and kind.atoms == "auto" and len(tally.find_atoms()) >= len(tally.values) - 1 > 0:
        kind = replace(kind, atoms=None)  # A dose between those in the data is a fair question.
    return _continuous(codec, kind, tally, extent, settings)


def _discrete(codec: Codec, tally: Tally, extent: Floats, settings: Settings) -> Column:
    lower = -0.5 if extent[0] >= 0 else -np.inf
    if (settings.basis or settings.partition) and extent[1] > extent[0]:
        return _stated_discrete(codec, tally, (extent[0], extent[1]), lower, settings)
    measure, uncertainty = fit_lattice(tally, lower)
    least, greatest = float(tally.values[0]), float(max(tally.values[-1], tally.values[0] + 1))
    if greatest - least < _SATURATED_LEVELS:
        coordinate = Coordinate(Scale(least, 1.0), least, greatest)
        basis, pieces = BSpline(1), int(greatest - least)
    else:
        spread = tally.spread(lower, np.inf, step=1.0)
        scale = choose_scale(codec.name, spread, "auto")
        coordinate = robust_coordinate(spread, scale, least, greatest)
        most = 2 if settings.unpenalised else PIECES
        basis, pieces = (
            BSpline(3),
            int(np.clip((coordinate.upper - coordinate.lower) // 2, 1, most)),
        )
    splines = Splines(
        measure, coordinate, basis, np.linspace(0, 1, pieces + 1), not settings.unpenalised
    )
    return Column(codec, [partial(Axis.of, splines, _NO_ATOMS, _NO_ATOMS)], uncertainty)


def _stated_discrete(
    codec: Codec, tally: Tally, ends: tuple[float, float], lower: float, settings: Settings
) -> Column:
    """The stated basis and partition over a flat measure on the integers, as in the papers.

    A space with more functions than there are integers to tell them apart gives way to the one
    with a function for each integer, which holds every distribution on them.
    """
    basis = registry.resolve(Basis, settings.basis or BSpline())
    partition = registry.resolve(Partition, settings.partition or Regular())
    scale = Scale(ends[0], 1.0)
    family = candidate_breaks(codec.name, partition, tally, scale, ends, (-np.inf, np.inf))
    if partition.is_grid:
        family = [_best_on_grid(tally.spread(*ends, step=1.0), family, basis, settings.penalty)]
    integers = int(ends[1] - ends[0]) + 1
    family = [breaks for breaks in family if basis.size(breaks) <= integers]
    if not family:
        basis, family = BSpline(1), [np.linspace(*ends, integers)]

    def axis(breaks: Floats) -> Axis:
        coordinate = Coordinate(scale, float(breaks[0]), float(breaks[-1]))
        measure = flat_lattice(breaks, lower, _end_gaps(tally))
        splines = Splines(measure, coordinate, basis, coordinate.forward(breaks))
        return Axis.of(splines, _NO_ATOMS, _NO_ATOMS)

    return _family(codec, family, axis, "")


def _periodic(codec: Codec, kind: Periodic, tally: Tally, settings: Settings) -> Column:
    ends = float(kind.start), float(kind.start + kind.period)
    scale = Scale(ends[0], float(kind.period))
    basis = registry.resolve(Basis, settings.basis or BSpline())
    adaptive = not (settings.basis or settings.partition or settings.unpenalised)
    partition = registry.resolve(Partition, settings.partition or Regular())
    if adaptive:
        partition = Regular(_pieces_for(tally, Coordinate(scale, *ends)))
    family = candidate_breaks(codec.name, partition, tally, scale, ends, ends)

    def axis(breaks: Floats) -> Axis:
        splines = flat_splines(tally, scale, breaks, basis, ends)
        return Axis.of(replace(splines, adaptive=adaptive, periodic=True), _NO_ATOMS, _NO_ATOMS)

    return _family(codec, family, axis, f"period {kind.period:g}")


def _continuous(
    codec: Codec, kind: Continuous, tally: Tally, extent: Floats, settings: Settings
) -> Column:
    bounds = bounds_of(codec)
    basis, partition = kind.basis or settings.basis, kind.partition or settings.partition
    adaptive = basis is None and partition is None and not settings.unpenalised
    partition = registry.resolve(Partition, partition or Regular())
    sized = not adaptive and is_sized(partition)
    atoms, masses, rest = split_atoms(kind, tally, automatic=not sized)
    if rest is None:
        axis = Axis.of(None, atoms, masses)
        return Column(resolved(codec, atoms), [lambda: axis], note=describe(codec, atoms, None, 0))
    transform = None if kind.transform == "auto" and not adaptive else kind.transform
    spread = rest.spread(*bounds)
    scale = choose_scale(codec.name, spread, transform)
    note = describe(codec, atoms, scale, rest.step)
    codec = resolved(
        codec, atoms, transform if transform == "log" else "asinh" if scale.bent else "identity"
    )
    if adaptive:
        measure, uncertainty = fit_margin(spread, *bounds)
        # The splines must be constant over the tails, each of which is a single node.
        coordinate = robust_coordinate(spread, scale, measure.lower, measure.upper)
        breaks = np.linspace(0, 1, _pieces_for(rest, coordinate) + 1)
        splines = Splines(measure, coordinate, BSpline(), breaks, adaptive=True)
        return Column(
            codec, [partial(Axis.of, splines, atoms, masses)], uncertainty, note, step=rest.step
        )

    basis = registry.resolve(Basis, basis or BSpline())
    ends = span(rest, extent, atoms, bounds)
    family = candidate_breaks(codec.name, partition, rest, scale, ends, bounds)
    if partition.is_grid:
        family = [_best_on_grid(unrounded(rest, ends), family, basis, settings.penalty)]
    return _family(
        codec,
        family,
        lambda breaks: Axis.of(flat_splines(rest, scale, breaks, basis, bounds), atoms, masses),
        note,
    )


def _best_on_grid(tally: Tally, grid: Sequence[Floats], basis: Basis, penalty: Penalty) -> Floats:
    """Castellan's choice among all partitions on a grid, for the column alone."""
    degree = getattr(basis, "degree", 0)
    degrees = [degree if isinstance(degree, int) else 0]
    return choose_model(tally, grid, degrees, penalty, on_grid=True).breaks


def _family(
    codec: Codec, family: Sequence[Floats], axis: Callable[[Floats], Axis], note: str
) -> Column:
    candidates = [cache(partial(axis, breaks)) for breaks in family]
    return Column(codec, candidates, note=note, pieces=[len(breaks) - 1 for breaks in family])


def _pieces_for(tally: Tally, coordinate: Coordinate) -> int:
    """As many pieces as frequent ties allow. Two cells to a piece leave no room for a comb."""
    tied = tally.counts >= max(3, 0.005 * tally.counts.sum())
    if len(tally.values) < 2 or not tied.any():
        return PIECES
    y, half = tally.values[tied], tally.cell_widths[tied] / 2
    cells = coordinate.forward(y + half) - coordinate.forward(y - half)
    widest = np.quantile(cells, 0.9, weights=tally.weights[tied], method="inverted_cdf")
    return int(np.clip(0.5 / max(widest, 1e-9) + 1e-6, 1, PIECES))


def is_sized(partition: Partition) -> bool:
    """Whether this is one partition and not a family, however many rows there are."""
    values = np.linspace(0, 1, 1000)
    probe = Observed(values, np.ones(len(values)), 0.0, 1.0, 16)
    return not partition.is_grid and len(partition.candidates(probe)) == 1


def split_atoms(
    kind: Continuous, tally: Tally, automatic: bool
) -> tuple[Floats, Floats, Tally | None]:
    """A column's atoms, their masses, and the tally of its other values if it has any."""
    if kind.atoms != "auto":
        atoms = np.array(kind.atoms, dtype=float)
    else:
        atoms = tally.find_atoms() if automatic or len(tally.values) == 1 else _NO_ATOMS
    hits = np.abs(tally.values[:, None] - atoms) <= tie_tolerance(atoms)
    others = np.flatnonzero(~hits.any(axis=1))
    if len(others) == 1:  # One value has no spread to estimate, so it is an atom too.
        return split_atoms(replace(kind, atoms=[*atoms, tally.values[others[0]]]), tally, automatic)
    weights = tally.weights @ hits
    weights[weights == 0] = 0.5 * tally.n / tally.counts.sum()
    masses = weights / (weights.sum() + tally.weights[others].sum())
    return atoms, masses, tally.take(others) if len(others) else None


def resolved(codec: Codec, atoms: Floats, transform: str = "identity", **choices: Any) -> Codec:
    """A continuous column's codec, with what was chosen written into its kind."""
    assert isinstance(codec.kind, Continuous)
    kind = replace(codec.kind, atoms=atoms.tolist(), transform=transform, **choices)
    return replace(codec, kind=kind)


def describe(codec: Codec, atoms: Floats, scale: Scale | None, step: float) -> str:
    """What was inferred about a continuous column, in a few words."""
    notes = ["asinh scale"] if scale and scale.bent else []
    unit = " s" if codec.storage in ("datetime", "timedelta") else ""
    notes += [f"rounded to {step:.3g}{unit}"] if step else []
    notes += [f"atom at {atom:.6g}" for atom in atoms]
    return ", ".join(notes)


def span(
    tally: Tally, extent: Floats, atoms: Floats, bounds: tuple[float, float]
) -> tuple[float, float]:
    """The interval to partition: the bounds where declared, and otherwise the data's range."""
    ends = tally.values[[0, -1]] if len(atoms) else extent
    lower, upper = np.where(np.isfinite(bounds), bounds, ends).tolist()
    return lower, upper


def unrounded(tally: Tally, ends: tuple[float, float]) -> Tally:
    """The tally with rounded values spread over their cells."""
    return tally.spread(*ends, tally.step) if tally.step else tally


def _observe(tally: Tally, scale: Scale | None, ends: tuple[float, float]) -> Observed:
    """What a partition sees: the column on a scale, or else in its own units."""
    most = min(tally.n / np.log(max(tally.n, 3)), len(tally.values))
    if tally.step:
        most = min(most, (ends[1] - ends[0]) / tally.step + 1e-6)
    lower, upper = scale.forward(np.array(ends)).tolist() if scale else ends
    values = scale.forward(tally.values) if scale else tally.values
    return Observed(values, tally.weights, lower, upper, max(int(most), 1))


def candidate_breaks(
    name: str,
    partition: Partition,
    tally: Tally,
    scale: Scale,
    ends: tuple[float, float],
    bounds: tuple[float, float],
) -> list[Floats]:
    """The members of a family of partitions between two `ends`, in the column's own units."""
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


def flat_splines(
    tally: Tally, scale: Scale, breaks: Floats, basis: Basis, bounds: tuple[float, float]
) -> Splines:
    """A basis on given breaks over a flat base measure, as in the papers.

    An unbounded side has a tail about as wide as the gaps between the outermost values, which
    gives it about the mass 1 / n that lies beyond a sample's range.
    """
    ends = float(breaks[0]), float(breaks[-1])
    gaps = _end_gaps(tally) + 1e-9 * (ends[1] - ends[0])
    left, right = (
        None if np.isfinite(b) else Tail(1, 5 * float(g), 5)
        for b, g in zip(bounds, gaps, strict=True)
    )
    t = scale.forward(breaks)
    level = np.full((len(t) - 1, 1, 1), -np.log(scale.unit))
    measure = Smooth.normalised(ends, (left, right), scale, 1, t, level)
    coordinate = Coordinate(scale, *ends)
    return Splines(measure, coordinate, basis, coordinate.forward(breaks))


def flat_lattice(breaks: Floats, lower: float, gaps: Floats) -> Lattice:
    """Equal masses on the integers that some breaks span, and `gaps` times that beyond each end.

    No mass lies below `lower`. The integers round each break have cells of their own, so that a
    basis is smooth across any wider cell.
    """
    first, last = max(np.ceil(breaks[0]) - 0.5, lower), np.floor(breaks[-1]) + 0.5
    cuts = np.r_[np.linspace(first, last, _LATTICE_CELLS), breaks - 1, breaks]
    edges = np.unique(np.clip(np.floor(cuts) + 0.5, first, last))
    masses, (below, above) = np.diff(edges), gaps
    if np.isfinite(lower):
        if first > lower:
            edges, masses = np.r_[lower, edges], np.r_[below, masses]
        below = 0.0
    total = masses.sum() + below + above
    left, right = (Tail(float(mass / total), 5 * max(float(mass), 1), 5) for mass in (below, above))
    return Lattice(left, right, edges, masses / total)


def _end_gaps(tally: Tally) -> Floats:
    """The mean distance between the outermost few rows, at the lower end and at the upper."""
    k = min(3, len(tally.values) - 1)
    gaps = np.abs(tally.values[[k, -1 - k]] - tally.values[[0, -1]]) / max(k, 1)
    return gaps / np.maximum(tally.counts[[0, -1]], 1)
