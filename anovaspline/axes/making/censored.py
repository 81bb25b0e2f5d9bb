"""The margin of a censored column.

Turnbull's (1976) self-consistency spreads each interval's weight over it, in proportion to the
current estimate. Its first estimates here are histograms, which are quick to iterate, and its last
ones are the smooth margin. The spread weight then stands in for the censored rows as a sample.
"""

from dataclasses import replace

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.axes.making.column import Column, Settings, number_column
from anovaspline.axes.making.ends import natural_ends
from anovaspline.axes.making.margins import fit_margin
from anovaspline.axes.making.rounding import with_precision
from anovaspline.data.encoding import Codec
from anovaspline.data.kinds import Continuous
from anovaspline.data.table import bounds_of
from anovaspline.data.ties import Tally
from anovaspline.errors import DataError

_HISTOGRAM_STEPS, _SMOOTH_STEPS = 300, 8
_CELLS_PER_BIN = 16  # Intervals are placed, and their weight is spread, to this fraction of a bin.
_STAND_INS = 2000  # At most so many values stand in for the censored rows.
_TAIL_REACH = 12  # An open side is cut after so many of its mean distances, leaving e⁻¹².


def censored_column(
    codec: Codec, exact: Tally, ends: Floats, weights: Floats, settings: Settings
) -> Column:
    """Make the axes of a column from its `exact` values and its weighted intervals (2, rows)."""
    assert isinstance(codec.kind, Continuous)
    held = np.isfinite(ends).any(axis=0)
    ends, weights = ends[:, held], weights[held]
    points = np.sort(np.r_[exact.values, ends[np.isfinite(ends)]])
    if points[0] == points[-1]:
        raise DataError(
            f"Column {codec.name!r} has only the value or bound {points[0]}, which does not show "
            "its spread. Model it as a flag instead."
        )
    if not len(exact.values) and np.isinf(ends).all(axis=1).any():
        raise DataError(
            f"Column {codec.name!r} is censored on the same side in every row, so its values could "
            "lie any distance beyond. Check that the flag is true or 1 where a value is exact."
        )
    if codec.kind.atoms == "auto":
        codec = replace(codec, kind=replace(codec.kind, atoms=None))
    ones, none = np.ones(len(points)), np.empty(0)
    natural, declared = (
        natural_ends(codec, Tally(points, ones, ones), none, points[[0, -1]]),
        bounds_of(codec),
    )
    lower, upper = max(natural[0], declared[0]), declared[1]
    tally = spread = exact.spread(lower, upper, exact.rounding) if len(exact.values) else exact
    if len(weights):
        edges, masses = _histogram(spread, ends, weights, points, lower, upper)
        for _ in range(_SMOOTH_STEPS):
            tally = _completed(spread, ends, weights, edges, masses)
            masses = np.diff(fit_margin(tally, *declared, (lower, upper))[0].cdf(edges)) + 1e-12
        tally = _completed(spread, ends, weights, edges, masses)
    column = number_column(codec, tally, tally.values[[0, -1]], settings, given=False)
    precision = column.codec.precision
    if len(exact.values) > 1 and precision:
        # The exact values show the grid, but not the ends, since censoring cuts them short.
        own = with_precision(codec, exact, column.candidates[0](), exact.values[[0, -1]]).precision
        precision = replace(own or precision, lower=lower, upper=upper, repeats=None)
    note = ", ".join(filter(None, [column.note, f"{weights.sum() / tally.n:.0%} censored"]))
    return replace(column, codec=replace(column.codec, precision=precision), note=note)


def _covered(ends: Floats, weights: Floats, edges: Floats, masses: Floats) -> Floats:
    """Return the weight that each cell receives, as each interval's is spread by the `masses`."""
    first = np.searchsorted(edges, ends[0], side="right").clip(1, len(masses)) - 1
    last = np.maximum(np.searchsorted(edges, ends[1]).clip(max=len(masses)), first + 1)
    below = np.r_[0, np.cumsum(masses)]
    rates = weights / np.maximum(below[last] - below[first], 1e-300)
    steps = np.bincount(first, rates, len(edges)) - np.bincount(last, rates, len(edges))
    return masses * np.maximum(np.cumsum(steps)[:-1], 0)


def _histogram(
    exact: Tally, ends: Floats, weights: Floats, points: Floats, lower: float, upper: float
) -> tuple[Floats, Floats]:
    """Return fine cells' edges and masses under the likeliest histogram with about n^⅓ bins.

    Beyond the outermost points, the mass falls off exponentially from the density just inside.
    """
    count = int(np.clip((exact.n + weights.sum()) ** (1 / 3), 3, 30))
    inner = np.unique(np.quantile(points, np.linspace(0, 1, count + 1)))
    width = np.ptp(inner)
    bins = np.unique(np.clip(np.r_[inner[0] - width, inner, inner[-1] + width], lower, upper))
    edges = np.interp(
        np.arange((len(bins) - 1) * _CELLS_PER_BIN + 1) / _CELLS_PER_BIN, np.arange(len(bins)), bins
    )
    # Intervals with the same cells count as one, which makes each step's cost independent of n.
    snapped = edges[
        np.array(
            [np.searchsorted(edges, ends[0], "right") - 1, np.searchsorted(edges, ends[1])]
        ).clip(0, len(edges) - 1)
    ]
    distinct, same = np.unique(snapped, axis=1, return_inverse=True)
    totals, seen = (
        np.bincount(same.ravel(), weights),
        np.histogram(exact.values, inner, weights=exact.weights)[0],
    )
    seen = np.pad(seen, (int(bins[0] < inner[0]), int(bins[-1] > inner[-1])))
    shares = np.ones(len(bins) - 1)
    for _ in range(_HISTOGRAM_STEPS):
        spread = _covered(distinct, totals, edges, np.repeat(shares, _CELLS_PER_BIN))
        shares = seen + spread.reshape(-1, _CELLS_PER_BIN).sum(axis=1) + 1e-9
    masses = np.repeat(shares / _CELLS_PER_BIN, _CELLS_PER_BIN)
    steps = np.linspace(0, 1, _CELLS_PER_BIN + 1)[1:] ** 2 * _TAIL_REACH
    for bound, outer, inside, sign in ((lower, 0, 1, -1), (upper, -1, -2, 1)):
        if np.isinf(bound):
            mean = np.clip(
                shares[outer] / shares[inside] * np.diff(bins)[inside], width / 20, 3 * width
            )
            cells = (
                slice(_CELLS_PER_BIN - 1, None, -1) if sign < 0 else slice(-_CELLS_PER_BIN, None)
            )
            edges[cells] = inner[outer] + sign * mean * steps
            masses[cells] = -shares[outer] * np.diff(np.exp(-np.r_[0, steps]))
    return edges, masses


def _completed(exact: Tally, ends: Floats, weights: Floats, edges: Floats, masses: Floats) -> Tally:
    """Return the exact values together with evenly weighted quantiles of the spread intervals."""
    received = np.r_[0, np.cumsum(_covered(ends, weights, edges, masses) + 1e-300)]
    count = int(np.clip(weights.sum(), 1, _STAND_INS))
    values = np.interp((np.arange(count) + 0.5) / count * received[-1], received, edges)
    counts, own = (
        np.r_[exact.counts, np.ones(count)],
        np.r_[exact.weights, np.full(count, weights.sum() / count)],
    )
    return Tally(values := np.r_[exact.values, values], counts, own).take(np.argsort(values))
