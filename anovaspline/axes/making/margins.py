"""A fine, locally adaptive estimate of one column's distribution, which serves as its base measure.

`fit_margin` fits a log-spline on knots that follow the sample's quantiles, and joins Pareto tails
to it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtr, ndtri

from anovaspline.arrays import Floats, compiled, gauss_legendre
from anovaspline.axes.making.logspline import CUBIC, fit_logspline, variances_at
from anovaspline.axes.measures import LIGHT_INDEX, Smooth, Tail
from anovaspline.axes.scales import Scale
from anovaspline.data.ties import Tally

_UNIT_IN_IQRS = 1.5  # The robust scale is nearly linear within this distance of the median.
_FARTHEST = 345  # sinh of this is under 10¹⁵⁰, so a distance's square is still a finite float.

# The knots follow 4 · n^⅓ quantiles, within these limits. Without the lower, fits to 15 rows lose
# 0.009 nats a row. The upper binds past 15,625 rows, and costs 0.0001 at about 20,000.
_QUANTILES_PER_CUBE_ROOT, _FEWEST_QUANTILES, _MOST_QUANTILES = 4, 12, 100
_STRIDES = 4  # The mesh is traced in so many strides from one knot to the next.

# A tail's index is estimated from the 1.5 · √n outermost values, if there are at least 10.
_TAIL_VALUES_PER_ROOT, _FEWEST_TAIL_VALUES = 1.5, 10
# An exponential variable that is capped at 4 medians keeps 1 − 2⁻⁴ of its mean.
_CAP_IN_MEDIANS, _CAPPED_MEAN = 4, 0.94
_INDEX_ERROR = 1.1  # √k times the standard error of the log index. Hill's, with no cap, has 1.
_CLEARLY_HEAVY = 2.5  # An index is taken so many standard errors above its estimate.
# It takes 50 values to show that a tail lacks a variance. With fewer, log-normals often seem to.
_MANY_TAIL_VALUES, _LEAST_INDEX = 50, 3.0
# The spline runs past the sample by half of its range in t. In a tail of a lower index than this,
# where t is a logarithm, that would be orders of magnitude. There it runs only so far.
_HEAVY_INDEX, _HEAVY_REACH = 3.0, 0.25
_STRAY_MASS = 1e-5  # The most that lies beyond a natural end.


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """A margin's edf as its `dimension`, and the variance of its log density at the `points` y."""

    dimension: float
    points: Floats
    variances: Floats


def robust_scale(tally: Tally) -> Scale:
    """Return the scale asinh((y − median) / (1.5 · IQR))."""
    low, median, high = tally.quantile(0.25, 0.5, 0.75)
    return Scale(
        float(median), float(_UNIT_IN_IQRS * (high - low) or np.ptp(tally.values)), bent=True
    )


def graded_mesh(t: Floats, weights: Floats, lower: float, upper: float) -> Floats:
    """Return knots from `lower` to `upper` that are about as close as the quantiles of sorted t.

    Half of the quantiles are evenly spaced in probability, and half in normal scores, which reach
    into the tails. From one piece to the next, the spacing at most doubles.
    """
    n = weights.sum()
    count = np.clip(_QUANTILES_PER_CUBE_ROOT * n ** (1 / 3), _FEWEST_QUANTILES, _MOST_QUANTILES)
    half, extreme = int(count) // 2, ndtri(1 - 0.5 / max(n, 2))
    even, normal = (np.arange(half) + 0.5) / half, ndtr(np.linspace(-extreme, extreme, half))
    # Quantiles within a value or two of each other would measure one chance gap.
    picks = [0]
    for k in np.searchsorted(np.cumsum(weights), n * np.sort(np.r_[even, normal])):
        if picks[-1] + 2 <= k <= len(t) - 3:
            picks.append(k)
    quantiles = t[[*picks, -1]]
    path = _walk(quantiles, np.maximum(np.diff(quantiles), 1e-9), lower, upper)
    # The path passes `upper` within its last stride. The pieces share the strides up to there.
    strides = len(path) - 2 + (upper - path[-2]) / (path[-1] - path[-2])
    pieces = max(round(strides / _STRIDES), 2)
    return np.interp(np.linspace(0, strides, pieces + 1), np.arange(len(path)), path)


@compiled
def _walk(quantiles: Floats, h: Floats, lower: float, upper: float) -> list[float]:
    """Return points from `lower` until past `upper`, `_STRIDES` of them to each local spacing.

    That spacing is min_i [h_i + ln 2 · the distance to the interval from quantile i to the next].
    """
    path = [lower]
    while path[-1] < upper:
        spacing = np.inf
        for i in range(len(h)):
            distance = max(quantiles[i] - path[-1], path[-1] - quantiles[i + 1], 0.0)
            spacing = min(spacing, h[i] + np.log(2.0) * distance)
        path.append(path[-1] + spacing / _STRIDES)
    return path


def tail_index(t: Floats) -> tuple[float, float]:
    """Return an estimate of the upper tail's Pareto index, and the lightest that the data allow.

    The sorted t are on a scale that is logarithmic far out, where a Pareto tail of index a is
    exponential with rate a. The j-th spacing from the top, times j, then has the mean 1 / a. This
    is Hill's estimator, with the spacings capped so that a gap or one wild value counts for little.
    """
    k = min(int(_TAIL_VALUES_PER_ROOT * np.sqrt(len(t))), len(t) // 4)
    if k < _FEWEST_TAIL_VALUES:
        # Too few for an estimate. Only the farthest value can show that the tail is not light.
        return LIGHT_INDEX / max(float(t[-1]), 1), LIGHT_INDEX
    spacings = np.diff(t[-k - 1 :])[::-1] * np.arange(1, k + 1)
    capped = np.minimum(spacings, _CAP_IN_MEDIANS * np.median(spacings))
    index = _CAPPED_MEAN / max(capped.mean(), 1e-9)
    error = np.exp(_INDEX_ERROR / np.sqrt(k))  # The estimate's standard error, as a factor.
    lightest = min(float(index * error**_CLEARLY_HEAVY), LIGHT_INDEX)
    if k < _MANY_TAIL_VALUES:
        return index, max(lightest, _LEAST_INDEX)
    # A tail that clearly has no variance keeps a mean only if its index is clearly above 1.
    return index, float(min(index, 1)) if lightest < 2 and index < error**2 else lightest


def fit_margin(
    tally: Tally, lower: float, upper: float, natural: tuple[float, float] = (-np.inf, np.inf)
) -> tuple[Smooth, Uncertainty]:
    """Fit log m = g(t) − 2 log cosh t on the robust scale t, with g a cubic spline.

    The penalty ½ Σ λ_k h_k^2.5 g″(t_k)² has its own λ_k at each knot, so that a spike or an edge in
    one place does not roughen the estimate everywhere. The λ_k are shrunk towards a common λ.
    On an unbounded side the spline runs some way past the sample, but not past a `natural` end,
    and a Pareto tail lies beyond that.
    """
    scale = robust_scale(tally)
    t, weights, n = scale.forward(tally.values), tally.weights, tally.n
    estimates, indices = np.array([tail_index(-t[::-1]), tail_index(t)]).T
    past = np.where(estimates < _HEAVY_INDEX, min(_HEAVY_REACH, np.ptp(t) / 2), np.ptp(t) / 2)
    beyond = t[[0, -1]] + past * [-1, 1]
    reach = scale.inverse(np.clip(beyond, min(t[0], -_FARTHEST), max(t[-1], _FARTHEST)))
    bounded, stopped = np.isfinite([lower, upper]), reach.clip(*natural) != reach
    ends = tuple(np.where(bounded, [lower, upper], reach.clip(*natural)).tolist())
    knots = graded_mesh(t, weights, *scale.forward(np.array(ends)))
    first, values = CUBIC.evaluate(knots, t)
    sums = sum(np.bincount(first + k, weights * values[:, k], len(knots) + 2) for k in range(4))
    θ, root, dimension = fit_logspline(knots, np.asarray(sums), n)

    pieces = CUBIC.polynomials(knots) @ sliding_window_view(θ, 4)[:, :, None]
    pieces[:, 0] -= np.log(scale.unit)
    widths = np.hypot(np.array(ends) - scale.centre, scale.unit).tolist()
    left, right = (
        None
        if bounded[k]
        else Tail(_STRAY_MASS, widths[k])
        if stopped[k]
        else Tail(np.inf, widths[k], float(indices[k]))
        for k in (0, 1)
    )
    # In y the base density is cosh(t)⁻³, the cube of the scale's slope.
    measure = Smooth.normalised(ends, (left, right), scale, 3, knots, pieces)
    at = np.sort(np.r_[knots, gauss_legendre(knots, 2)[0]])
    # The free constant has the variance 1 / n, which normalising removes.
    variances = np.maximum(variances_at(root, *CUBIC.evaluate(knots, at)) - 1 / n, 0)
    return measure, Uncertainty(dimension, scale.inverse(at), variances)
