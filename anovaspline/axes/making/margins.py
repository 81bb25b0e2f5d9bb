"""Fine, locally adaptive estimates of one column's distribution, which serve as base measures.

`fit_margin` fits a log-spline on knots that follow the sample's quantiles, and joins Pareto tails
to it. `fit_lattice` shrinks the observed shares of whole numbers towards such a fit.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import gammaln, ndtr, ndtri

from anovaspline.arrays import Floats, compiled, gauss_legendre
from anovaspline.axes.cells import Cells
from anovaspline.axes.making.logspline import CUBIC, fit_logspline, variances_at
from anovaspline.axes.measures import LIGHT_INDEX, Lattice, Smooth, Tail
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
_CLEARLY_HEAVY = 2.5  # The standard errors by which an index must rule out a fourth moment.
_INDEX_WITH_VARIANCE = 2.5  # Clear of 2, at which the variance becomes infinite.

_OWN_CELLS = 500  # So many of the commonest whole numbers have a lattice cell to themselves.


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


def tail_index(t: Floats) -> float:
    """Return the Pareto index of the upper tail, or `LIGHT_INDEX` unless it is clearly heavy.

    The sorted t are on a scale that is logarithmic far out, where a Pareto tail of index a is
    exponential with rate a. The j-th spacing from the top, times j, then has the mean 1 / a. This
    is Hill's estimator, with the spacings capped so that a gap or one wild value counts for little.
    """
    k = min(int(_TAIL_VALUES_PER_ROOT * np.sqrt(len(t))), len(t) // 4)
    if k < _FEWEST_TAIL_VALUES:
        return LIGHT_INDEX
    spacings = np.diff(t[-k - 1 :])[::-1] * np.arange(1, k + 1)
    capped = np.minimum(spacings, _CAP_IN_MEDIANS * np.median(spacings))
    index = _CAPPED_MEAN / max(capped.mean(), 1e-9)
    error = np.exp(_INDEX_ERROR / np.sqrt(k))  # The estimate's standard error, as a factor.
    if index * error**_CLEARLY_HEAVY > LIGHT_INDEX - 1:
        return LIGHT_INDEX
    # The tail has a mean only if the index is two standard errors above 1, and it has a variance
    # unless the index is two standard errors below 2.
    if index < error**2:
        return float(min(index, 1))
    return float(max(index, _INDEX_WITH_VARIANCE) if index * error**2 > 2 else index)


def fit_margin(tally: Tally, lower: float, upper: float) -> tuple[Smooth, Uncertainty]:
    """Fit log m = g(t) − 2 log cosh t on the robust scale t, with g a cubic spline.

    The penalty ½ Σ λ_k h_k^2.5 g″(t_k)² has its own λ_k at each knot, so that a spike or an edge in
    one place does not roughen the estimate everywhere. The λ_k are shrunk towards a common λ.
    On an unbounded side the spline runs past the sample by half of its range in t, and a Pareto
    tail lies beyond that.
    """
    scale = robust_scale(tally)
    t, weights, n = scale.forward(tally.values), tally.weights, tally.n
    beyond = t[[0, -1]] + (t[-1] - t[0]) / 2 * np.array([-1, 1])
    reach = scale.inverse(np.clip(beyond, min(t[0], -_FARTHEST), max(t[-1], _FARTHEST)))
    bounded = np.isfinite([lower, upper])
    ends = tuple(np.where(bounded, [lower, upper], reach).tolist())
    knots = graded_mesh(t, weights, *scale.forward(np.array(ends)))
    first, values = CUBIC.evaluate(knots, t)
    sums = sum(np.bincount(first + k, weights * values[:, k], len(knots) + 2) for k in range(4))
    θ, root, dimension = fit_logspline(knots, np.asarray(sums), n)

    pieces = CUBIC.polynomials(knots) @ sliding_window_view(θ, 4)[:, :, None]
    pieces[:, 0] -= np.log(scale.unit)
    widths = np.hypot(np.array(ends) - scale.centre, scale.unit).tolist()
    left = None if bounded[0] else Tail(1, widths[0], tail_index(-t[::-1]))
    right = None if bounded[1] else Tail(1, widths[1], tail_index(t))
    # In y the base density is cosh(t)⁻³, the cube of the scale's slope.
    measure = Smooth.normalised(ends, (left, right), scale, 3, knots, pieces)
    at = np.sort(np.r_[knots, gauss_legendre(knots, 2)[0]])
    # The free constant has the variance 1 / n, which normalising removes.
    variances = np.maximum(variances_at(root, *CUBIC.evaluate(knots, at)) - 1 / n, 0)
    return measure, Uncertainty(dimension, scale.inverse(at), variances)


def fit_lattice(tally: Tally, lower: float) -> tuple[Lattice, Uncertainty]:
    """Fit probabilities to whole numbers: the observed shares, shrunk towards a smooth estimate.

    A cell with n_k rows and the smooth probability p_k gets (n_k + α p_k) / (n + α). α maximises
    the Dirichlet–multinomial likelihood, so heaps and sharp ends survive where the data insist on
    them. `lower` is −0.5 for counts, and otherwise −∞.
    """
    spread = tally.spread(lower, np.inf, rounding=1.0)
    if len(spread.values) < 2:
        around = tally.values[0] + np.array([-0.25, 0.25])
        spread = Tally(around, np.ones(2), np.full(2, tally.n / 2))
    smooth, uncertainty = fit_margin(spread, lower, np.inf)
    commonest = tally.values[np.argsort(-tally.counts, kind="stable")[:_OWN_CELLS]]
    cuts = np.r_[smooth.body[0], commonest - 1, commonest, tally.values[[0, -1]] - [1, 0]]
    edges = np.unique(np.floor(cuts) + 0.5)
    prior = np.maximum(Cells.between(smooth, edges).masses, 1e-250)
    counts = np.bincount(np.searchsorted(edges, tally.values), tally.weights, len(prior))
    α = np.geomspace(2, 1e4 * tally.n, 60)[:, None]  # From hardly any shrinkage to nearly all.
    seen = counts > 0
    evidence = gammaln(α[:, 0]) - gammaln(α[:, 0] + tally.n)
    evidence += (gammaln(α * prior[seen] + counts[seen]) - gammaln(α * prior[seen])).sum(axis=1)
    # The smooth estimate has already fitted the same rows, which flatters it by its edf.
    shrinkage = α[:, 0] / (α[:, 0] + tally.n)
    best = int(np.argmax(evidence - shrinkage * uncertainty.dimension / 2))
    masses = (counts + α[best] * prior) / (tally.n + α[best] * prior.sum())
    left = Tail() if np.isfinite(lower) else replace(smooth.left, mass=float(masses[0]))
    right = replace(smooth.right, mass=float(masses[-1]))
    lattice = Lattice(left, right, edges, masses[1:-1])
    # The edf and the variances lie between the smooth estimate's and those of the raw shares.
    kept = shrinkage[best]
    dimension = min(kept * uncertainty.dimension + (1 - kept) * (seen.sum() - 1), len(tally.values))
    variances = kept**2 * np.interp(tally.values, uncertainty.points, uncertainty.variances)
    variances += (1 - kept**2) * (1 / tally.weights - 1 / tally.n)
    return lattice, Uncertainty(float(dimension), tally.values, variances)
