"""Where the data were, without the rows: each column's histogram and each term's counts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from anovaspline.arrays import Bools, Floats, mode_products
from anovaspline.axes.axis import Axis
from anovaspline.bases.basis import dense
from anovaspline.data.strays import MOST_STRAYS, fence
from anovaspline.data.table import Table
from anovaspline.space.design import Design, Subset

_NEARBY = 0.35  # For each axis, the share of a row's own kernel weight that still counts as near.
_MARGIN = 0.02  # The share of a column's range by which a point may lie outside it and be near.
_ROWS = 1 << 14  # The counts come from about this many rows at most.
MAX_COUNT = 1e3  # A figure needs only the small counts, so large ones are capped.
# A histogram has 3 n^⅓ bins, within these bounds. That rate minimises its mean squared error.
_BINS, _LEAST_BINS, _MOST_BINS = 3, 15, 60
# An axis has 3.2 n^¼ kernels, within these bounds. A term's counts grow as a power of that number,
# so a model with a term of over three columns gets the fewest.
_PIECES, _LEAST_PIECES, _MOST_PIECES = 3.2, 6, 24


@dataclass(frozen=True, eq=False)
class Histogram:
    """The shares of the rows between `edges`, and at each atom."""

    edges: Floats
    shares: Floats
    atom_shares: Floats

    @classmethod
    def of(cls, axis: Axis, y: Floats, weights: Floats, rounding: float) -> Histogram:
        """Count a column, in bins that are even on its scale and suit its `rounding`."""
        y, weights = y[~np.isnan(y)], weights[~np.isnan(y)]
        weights, atom = weights / (weights.sum() or 1), axis.atom_index(y)
        at_atoms = np.bincount(atom + 1, weights, len(axis.atoms) + 1)[1:]
        y, weights = y[atom < 0], weights[atom < 0]
        if not len(y) or not len(axis.partition):
            return cls(np.empty(0), np.empty(0), at_atoms)
        lower, upper = axis.at_position(np.array([0.0, 1.0]))
        lower, upper = max(lower, y.min()), min(upper, y.max())
        bins = np.clip(_BINS * len(y) ** (1 / 3), _LEAST_BINS, _MOST_BINS)
        width = (upper - lower or 1) / bins
        if (scale := axis.scale) and scale.bent and upper > lower:
            start, end = scale.forward(np.array([lower, upper]))
            edges = scale.inverse(np.linspace(start, end, int(bins) + 1))
            edges[[0, -1]] = lower, upper
        else:
            width = rounding * max(round(width / rounding), 1) if rounding else width
            edges = lower + width * np.arange(
                int((upper - lower + rounding / 2) / width - 1e-9) + 2
            )
        if rounding:  # Edges lie halfway between the values that rounding allows.
            steps = np.ceil((edges - y.min()) / rounding - 1e-6)
            steps[-1] = max(steps[-1], np.floor((upper - y.min()) / rounding + 1e-6) + 1)
            edges = y.min() + rounding * (np.unique(steps) - 0.5)
        return cls(edges, np.histogram(y, edges, weights=weights)[0], at_atoms)


def _fences(axis: Axis, y: Floats, weights: Floats) -> Floats:
    """Return the values beyond which a column's are stray, judged on the scale of its splines."""
    if (scale := axis.scale) is None:
        return np.array([-np.inf, np.inf])
    y, weights = y[~np.isnan(y)], weights[~np.isnan(y)]
    values, counts = np.unique(scale.forward(y[axis.atom_index(y) < 0]), return_counts=True)
    if len(values) < 2:
        return np.array([-np.inf, np.inf])
    # Tied values are spread over the smaller gap beside them, as they were before rounding.
    gaps = np.minimum(*(np.pad(np.diff(values), side, "edge") for side in ((1, 0), (0, 1))))
    places = (
        np.arange(counts.sum()) + 0.5 - (counts.cumsum() - counts).repeat(counts)
    ) / counts.repeat(counts)
    t = values.repeat(counts) + (places - 0.5) * gaps.repeat(counts)
    ends = scale.inverse(np.array([-fence(-t[::-1]), fence(t)]))
    # A few rows with much of the weight stand for a cluster.
    shares = np.array([y < ends[0], y > ends[1]]) @ weights / weights.sum()
    ends = np.where(shares > MOST_STRAYS + 1.5 / len(y), [-np.inf, np.inf], ends)
    return np.array([axis.atoms.min(initial=ends[0]), axis.atoms.max(initial=ends[1])])


@dataclass(frozen=True, eq=False)
class Coverage:
    """Each column's range, fences and histogram, and each term's kernel-weighted counts of rows."""

    ranges: Floats
    fences: Floats
    histograms: tuple[Histogram, ...]
    pieces: int
    counts: dict[Subset, Floats]

    @classmethod
    def of(
        cls, axes: Sequence[Axis], terms: Iterable[Subset], table: Table, roundings: Sequence[float]
    ) -> Coverage:
        """Count a table's rows, for each column and each term."""
        sample, terms = table.thinned(_ROWS).sample, list(terms)
        most = _MOST_PIECES if max(map(len, terms)) <= 3 else _LEAST_PIECES
        pieces = int(np.clip(_PIECES * sample.n**0.25, _LEAST_PIECES, most))
        design = Design([axis.with_kernels(pieces) for axis in axes], np.nan_to_num(sample.y))
        exact = ~np.isnan(sample.y)
        sums = ((s, design.scatter(s, sample.counts * exact[list(s)].all(axis=0))) for s in terms)
        counts = {s: np.minimum(total, MAX_COUNT).astype(np.float32) for s, total in sums}
        whole = table.sample
        columns = [*zip(axes, table.observations.values, roundings, strict=True)]
        histograms = [Histogram.of(axis, y, whole.weights, unit) for axis, y, unit in columns]
        # A column with no exact value has the range of its splines.
        ends = [axis.at_position(np.array([0.0, 1.0])) for axis in axes]
        return cls(
            np.where(np.isfinite(table.ranges), table.ranges, ends),
            np.array([_fences(axis, y, whole.weights) for axis, y, _ in columns]),
            tuple(histograms),
            pieces,
            counts,
        )

    def supported(self, axes: Sequence[Axis], term: Subset, grid: Sequence[Floats]) -> Bools:
        """Return whether there are data near each point of the product of the columns' grids."""
        kernels = []
        for j, y in zip(term, grid, strict=True):
            axis, (least, greatest) = axes[j].with_kernels(self.pieces), self.ranges[j]
            slack = _MARGIN * (greatest - least)
            inside = (y >= least - slack) & (y <= greatest + slack)
            kernels.append(dense(*axis.runs(y), axis.size) * inside[:, None] / _NEARBY)
        return mode_products(self.counts[term].astype(float), kernels) >= 1
