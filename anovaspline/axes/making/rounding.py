"""Finding the grids to which a column was rounded, and how many of its values lie on each.

Suppose that a value is rounded to the grid of unit u with probability π_u, and that the density f
varies little across a unit. A recorded value y then has the probability f(y) · Σ π_u u, with the
sum over the grids that y lies on. So the π_u can be fitted without f, as a mixture's weights are.
"""

from dataclasses import replace

import numpy as np

from anovaspline.arrays import Bools, Floats
from anovaspline.axes.axis import Axis
from anovaspline.axes.making.ends import drawn_ends
from anovaspline.data.calendar import Calendar
from anovaspline.data.encoding import Codec
from anovaspline.data.kinds import Discrete
from anovaspline.data.precision import NEAR, Precision, Repeats
from anovaspline.data.sample import SAMPLE_ROWS
from anovaspline.data.ties import Tally
from anovaspline.data.times import DAY

_DECIMAL_UNITS = np.array([float(f"{m}e{k}") for k in range(-14, 13) for m in (1, 1.25, 2, 2.5, 5)])
_TIME_UNITS = np.array([1e-6, 1e-3, 0.01, 0.1, 1, 10, 30, 60, 300, 600, 900, 1800, 3600, DAY])
_VALUES = 2048  # So many of a column's values give each share to about 1%.
# A value's relative error in double precision, with 15 digits written, and in single precision.
_DOUBLE, _SINGLE = 1e-14, 1.2e-7
_PRICE = 6.0  # Nats that a heap must gain: chance gives so much to one grid in about 4,000.
_FINEST_HEAP = 1e-9  # Of a typical value. On a finer grid, large values lie by their error alone.
_MOST_KNOWN = 1000
# Values recur if they fall short by this share of the rows, and of what rounding alone would leave.
_RECURRING_SHARE = 0.1
# Where this share of the rows has a value that is seen thrice, the values come from a list, as
# prices do, and even whole rows recur.
_LISTED_SHARE = 0.8
_FEWEST_REPEATS, _MOST_REPEATS = 5, 5000  # More recurring values than this count as a continuum.
_EM_STEPS = 30


def with_precision(codec: Codec, tally: Tally, axis: Axis, extent: Floats) -> Codec:
    """Return the codec of a column of numbers or times, with the precision that its values show."""
    atoms, rest = axis.atoms, tally.take(axis.atom_index(tally.values) < 0)
    lower, upper = drawn_ends(codec, tally, atoms, extent)
    if not len(rest.values):
        return codec
    rest, atoms = replace(rest, values=codec.on_the_clock(rest.values)), codec.on_the_clock(atoms)
    ends = np.array([lower, upper])
    ends[np.isfinite(ends)] = codec.on_the_clock(ends[np.isfinite(ends)])
    precision = Precision(float(ends[0]), float(ends[1]), atoms)
    if isinstance(codec.kind, Discrete):  # Its own probabilities have its heaps.
        return replace(codec, precision=replace(precision, units=np.ones(1)))
    precision = _with_grids(precision, rest, _TIME_UNITS if codec.is_time else _DECIMAL_UNITS)
    if codec.storage == "datetime":
        precision = replace(precision, calendar=Calendar.of(rest.values, rest.counts))
    rest = _without_copies(rest)
    if axis.is_adaptive and not precision.calendar and _recur(rest, precision):
        precision = replace(precision, repeats=_repeats(rest, axis, codec))
    return replace(codec, precision=precision)


def _without_copies(tally: Tally) -> Tally:
    """Count a row that was entered twice once, so that its values are neither kept nor drawn."""
    is_list = tally.counts[tally.counts > 2].sum() >= _LISTED_SHARE * tally.counts.sum()
    if is_list or tally.distinct_rows is None:
        return tally
    return replace(tally, counts=tally.distinct_rows.astype(float))


def _recur(tally: Tally, precision: Precision) -> bool:
    """Tell whether far more rows repeat a value than would if they were only rounded."""
    rows, tied = tally.counts.sum(), np.count_nonzero(tally.counts > 1)
    if (
        rows - len(tally.values) < _RECURRING_SHARE * rows
        or not _FEWEST_REPEATS <= tied <= _MOST_REPEATS
    ):
        return False
    # A smooth sample as large as this one, which is then rounded as this one was.
    rng, knots = np.random.default_rng(0), np.linspace(0, 1, int(np.sqrt(len(tally.values))) + 2)
    smooth = np.interp(rng.random(int(min(rows, SAMPLE_ROWS))), knots, tally.quantile(*knots))
    return len(tally.values) < (1 - _RECURRING_SHARE) * len(
        np.unique(precision.applied(smooth, rng))
    )


def _repeats(tally: Tally, axis: Axis, codec: Codec) -> Repeats:
    tied = tally.counts > 1
    last = np.r_[tied[:-1] | tied[1:], True]  # Of the values in each slot.
    cuts = axis.diffuse_quantile(np.cumsum(tally.weights)[last][:-1] / tally.n)
    return Repeats(np.where(tied, tally.values, np.nan)[last], codec.on_the_clock(cuts))


def _with_grids(precision: Precision, tally: Tally, units: Floats) -> Precision:
    some = tally.take(slice(None, None, -(-len(tally.values) // _VALUES)))
    y, size = some.values, np.abs(some.values)
    single = (y % 1).any() and (
        np.abs(y.clip(-1e38, 1e38).astype(np.float32) - y) <= _DOUBLE * size
    ).all()
    error = (_SINGLE if single else _DOUBLE) * size
    units = units[NEAR * units > np.median(error)]
    on = np.abs(y[:, None] - units * np.round(y[:, None] / units)) <= error[:, None]
    # The finest grid is the coarsest that holds every value. Heaps lie on multiples of it.
    holding = np.flatnonzero(on.all(axis=0) & (units <= max(np.ptp(y), 1)))
    finest = float(units[holding[-1]]) if len(holding) else 0.0
    if lattice := _own_lattice(tally, finest):
        origin, finest = lattice
        precision = replace(precision, units=np.array([finest]), origin=origin)
    else:
        # On a coarser grid than this, the density itself would explain a heap.
        heaps = (units > max(finest, _FINEST_HEAP * np.median(size))) & (
            units <= np.ptp(tally.quantile(0.25, 0.75)) / 2
        )
        heaps &= on.any(axis=0) & (
            np.abs((units / (finest or 1) + 0.5) % 1 - 0.5) * finest < 1e-9 * units
        )
        widths = np.r_[finest or np.median(error) + 1e-300, units[heaps]]
        chosen, magnitudes, shares = _heaps(some, np.c_[np.ones(len(y)), on[:, heaps]] * widths)
        grids = np.r_[finest, units[heaps]][chosen]
        precision = replace(precision, units=grids, magnitudes=magnitudes, shares=shares)
    tied = tally.values[np.argsort(-tally.counts, kind="stable")[:_MOST_KNOWN]]
    if finest and (single or lattice):
        precision = replace(precision, known=np.sort(tied))
    return precision


def _own_lattice(tally: Tally, finest: float) -> tuple[float, float] | None:
    """Return the origin and unit of a grid that holds every value and is not a decimal one.

    Odd numbers, months in years, inches in centimetres and every seventh day are such grids.
    """
    unit, y = replace(tally, counts=tally.counts + 1).rounding, tally.values
    if unit < 1.5 * finest or not unit or len(y) < 5:
        return None
    # Counting the units gap by gap keeps the error of one gap from adding up.
    steps = np.r_[0, np.cumsum(np.round(np.diff(y) / unit))]
    unit = float((y[-1] - y[0]) / steps[-1])
    if np.abs(y - y[0] - unit * steps).max() > NEAR * unit:
        return None
    return float(y[0]), float(f"{unit:.12g}")


def _heaps(tally: Tally, likelihoods: Floats) -> tuple[Bools, Floats, Floats]:
    """Return which grids are worth having, the bands of magnitude, and each band's shares.

    `likelihoods` is each grid's unit at the values that lie on it, and otherwise 0: (values,
    grids). The first grid holds every value. The others enter one at a time, while they pay their
    price.
    """
    chosen, counts = np.arange(likelihoods.shape[1]) == 0, tally.counts
    shares, best = np.ones(1), float(counts.sum() * np.log(likelihoods[0, 0]))
    # Values that lie on the same grids count as one.
    keys = np.ascontiguousarray(likelihoods > 0).view(f"V{len(chosen)}")[:, 0]
    _, first, pattern = np.unique(keys, return_index=True, return_inverse=True)
    patterns, totals = likelihoods[first], np.bincount(pattern, counts)
    while not chosen.all():
        trials = chosen | np.eye(len(chosen), dtype=bool)[~chosen]
        weights, logliks = _mixtures(patterns, totals, trials / trials.sum(axis=1, keepdims=True))
        if logliks[k := int(logliks.argmax())] < best + _PRICE:
            break
        chosen, shares, best = trials[k], weights[k, trials[k]], logliks[k]
    if len(shares) == 1:
        return chosen, np.empty(0), shares[None]
    decade = np.floor(np.log10(np.maximum(np.abs(tally.values), likelihoods[0, 0])))
    decades = np.unique(decade)
    bands = np.array([np.bincount(pattern, counts * (decade == d)) for d in decades])
    by_band, _ = _mixtures(patterns[:, chosen], bands, np.tile(shares, (len(bands), 1)), shares)
    return chosen, 10 ** decades[1:], by_band


def _mixtures(
    likelihoods: Floats, counts: Floats, weights: Floats, prior: Floats | float = 0.0
) -> tuple[Floats, Floats]:
    """Return the weights (mixtures, grids) of several mixtures by EM, and their log-likelihoods.

    Each starts from its row of `weights`, and has so many `prior` rows on each grid.
    """
    for _ in range(_EM_STEPS):
        weights = weights * (counts / (weights @ likelihoods.T) @ likelihoods) + prior
        weights /= weights.sum(axis=1, keepdims=True)
    return weights, np.sum(counts * np.log(weights @ likelihoods.T), axis=1)
