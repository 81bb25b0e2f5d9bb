"""The axes that have atoms alone: those of labels, and of numbers that take only a few values."""

from typing import Any

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.axes.making.coordinates import choose_scale
from anovaspline.axes.making.ends import stops_dead
from anovaspline.axes.making.margins import Uncertainty
from anovaspline.axes.measures import LIGHT_INDEX, Lattice, Measure, Smooth, Tail
from anovaspline.axes.nominal import GroupingAxis, NominalAxis
from anovaspline.axes.ordinal import FewValuedAxis, OrdinalAxis, shares_nearest
from anovaspline.axes.scales import Scale
from anovaspline.data.encoding import Codec
from anovaspline.data.kinds import Categorical, Discrete
from anovaspline.data.survey import MAX_LEVELS, RARE
from anovaspline.data.table import bounds_of
from anovaspline.data.ties import Tally

PRIOR_ROWS = 0.5  # Jeffreys's prior, which gives some mass to a level or atom that has no rows.

_FEW_LEVELS = 10  # Up to these, contrasts fit 16% faster than random effects, and about as well.
_MOST_UNSEEN = 0.9  # Even a column whose labels all differ leaves some mass for those.
# Numbers are few-valued if there are at most so many, with this many rows each on average, and at
# most this share of the rows has a value to itself.
_FEW_VALUES, _ROWS_PER_VALUE, _LONE_SHARE = 100, 5, 0.01
# Values that fill over this share of a grid are rounded measurements, unless they are so few.
_FILLED, _SHORT_SCALE = 0.8, 12
_LEAST_UNSEEN = 1e-6  # A number that is none of a few values is a surprise, but not impossible.
_LEAST_GAP = 0.1  # Of the mean gap between places. Closer values could never differ in a term.


def has_many_levels(codec: Codec) -> bool:
    """Tell whether a column's labels, which have no order, are to be random effects."""
    return (
        isinstance(codec.kind, Categorical)
        and not codec.kind.ordered
        and len(codec.labels) > _FEW_LEVELS
    )


def label_axis(codec: Codec, tally: Tally, rows: Floats, shrunk: bool) -> NominalAxis:
    """Return the axis of a column of labels, which has so many `rows` of each in the table."""
    assert isinstance(codec.kind, Categorical)
    weights = np.bincount(tally.values.astype(int), tally.weights, len(rows))
    atoms, pool = np.arange(len(rows)), None
    if len(rows) > MAX_LEVELS and not codec.kind.ordered:
        atoms = np.sort(np.argsort(-rows, kind="stable")[: MAX_LEVELS - 1])
        pooled = np.maximum(rows, PRIOR_ROWS)
        pooled[atoms] = 0
        pool = Lattice(Tail(), Tail(), np.arange(len(rows) + 1) - 0.5, pooled / pooled.sum())
    masses = (weights[atoms] + PRIOR_ROWS) / (
        weights.sum() + PRIOR_ROWS * (len(atoms) + bool(pool))
    )
    parts: dict[str, Any] = {"atoms": atoms.astype(float), "atom_masses": masses, "pool": pool}
    if shrunk and codec.unseen_labels:
        # Good (1953): the unseen labels have about the share of those that were seen once.
        unseen = min(max(np.sum(rows == 1), PRIOR_ROWS) / rows.sum(), _MOST_UNSEEN)
        parts |= {"unseen": float(unseen), "unseen_labels": codec.unseen_labels}
    if shrunk and codec.kind.ordered and len(codec.kind.levels or ()) > 2:
        return OrdinalAxis(**parts, places=np.linspace(0, 1, len(codec.kind.levels or ())))
    return (GroupingAxis if shrunk and has_many_levels(codec) else NominalAxis)(**parts)


def share_uncertainty(axis: NominalAxis, n: float) -> Uncertainty:
    """Return the variance (1 − p) / np of the logarithm of each atom's share p."""
    return Uncertainty(axis.size - 1.0, axis.atoms, (1 / axis.atom_masses - 1) / n)


def is_few_valued(tally: Tally) -> bool:
    """Tell whether a column's numbers are a list of possible values, and not rounded measurements.

    They are if nearly every row repeats some value, and the values do not simply fill a grid. Whole
    numbers that fill a short one must also stop dead at both ends, since counts only trail off.
    """
    y, counts = tally.values, tally.counts
    if len(y) == 2 and np.array_equal(y, [0, 1]):
        return True
    repeated = (
        np.sum(counts == 1) <= _LONE_SHARE * counts.sum() and counts.mean() >= _ROWS_PER_VALUE
    )
    if not (repeated and 1 < len(y) <= _FEW_VALUES):
        return False
    bulk = y[np.searchsorted(np.cumsum(counts), np.array([0.05, 0.95]) * counts.sum())]
    unit, held = tally.rounding, np.sum((y >= bulk[0]) & (y <= bulk[1]))
    if not unit or held < _FILLED * (np.ptp(bulk) / unit + 1):
        return True
    if len(y) > _SHORT_SCALE:
        return False
    if unit != 1:
        return bool(counts.min() >= RARE)
    below, above = stops_dead(counts)
    return bool((below or y[0] == 0) and above)


def few_valued_axis(codec: Codec, atoms: Floats, masses: Floats, tally: Tally) -> FewValuedAxis:
    """Return the axis of two or more numbers that have these shares of a `tally`'s rows."""
    unseen = max(float(np.sum(tally.counts == 1) / tally.counts.sum()), _LEAST_UNSEEN)
    elsewhere = broad_measure(codec, atoms)
    unseen = min(unseen, _LONE_SHARE)
    around = unseen * shares_nearest(elsewhere, atoms)
    scale = choose_scale(codec.name, Tally(atoms, np.ones(len(atoms)), np.ones(len(atoms))), "auto")
    gaps = np.diff(scale.forward(atoms))
    places = np.r_[0, np.cumsum(np.maximum(gaps, _LEAST_GAP * gaps.mean()))]
    return FewValuedAxis(
        atoms=atoms,
        atom_masses=(1 - around.sum()) * masses + around,
        places=places / places[-1],
        unseen=unseen,
        elsewhere=elsewhere,
    )


def broad_measure(codec: Codec, atoms: Floats) -> Measure:
    """Return a measure that is flat across some values, and has a tail on each unbounded side."""
    bounds, width = np.array(bounds_of(codec)), float(np.ptp(atoms))
    if isinstance(codec.kind, Discrete) and codec.kind.lower is None and atoms[0] >= 0:
        bounds[0] = 0
    ends = np.where(np.isfinite(bounds), bounds, atoms[[0, -1]])
    tails = [Tail(0.25, width, LIGHT_INDEX) if np.isinf(bound) else Tail() for bound in bounds]
    inside = 1 - tails[0].mass - tails[1].mass
    if isinstance(codec.kind, Discrete):
        return Lattice(tails[0], tails[1], ends + np.array([-0.5, 0.5]), np.array([inside]))
    level = np.full((1, 1, 1), np.log(inside / np.ptp(ends)))
    scale = Scale(float(ends[0]), float(np.ptp(ends)))
    return Smooth(
        tails[0], tails[1], float(ends[0]), float(ends[1]), scale, 1, np.array([0.0, 1.0]), level
    )
