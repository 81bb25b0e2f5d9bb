"""Fine, locally adaptive estimates of one column's distribution, which serve as base measures."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import lapack
from scipy.special import gammaln, ndtr, ndtri

from anovaspline.arrays import Floats, Ints, compiled, gauss_legendre
from anovaspline.bases import BSpline
from anovaspline.bases.basis import dense
from anovaspline.columns.measures import Lattice, Smooth, Tail
from anovaspline.columns.scales import Scale
from anovaspline.columns.ties import Tally
from anovaspline.solve.newton import line_search

_CUBIC = BSpline(3)
_LIGHT_TAIL = 5.0  # The tail index that keeps four moments finite.
_STEPS, _SETTLED = 60, 0.3
_SHARPEST = 20.0
_ORDER = 5  # Quadrature nodes in each piece.


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """A margin's effective dimension, and the variance of its log density at the `points` y."""

    dimension: float
    points: Floats
    variances: Floats


def robust_scale(tally: Tally) -> Scale:
    """asinh((y − median) / (1.5 · IQR))."""
    low, median, high = tally.quantile(0.25, 0.5, 0.75)
    return Scale(float(median), float(1.5 * (high - low) or np.ptp(tally.values)), bent=True)


def graded_mesh(t: Floats, weights: Floats, lower: float, upper: float) -> Floats:
    """Knots as close as the sample's quantiles, whose spacing at most doubles at each step."""
    n = weights.sum()
    half = int(np.clip(4 * n ** (1 / 3), 12, 100)) // 2
    extreme = ndtri(1 - 0.5 / max(n, 2))
    levels = np.sort(
        np.r_[(np.arange(half) + 0.5) / half, ndtr(np.linspace(-extreme, extreme, half))]
    )
    # Quantiles within a value or two of each other would measure one chance gap.
    picks = [0]
    for k in np.searchsorted(np.cumsum(weights), n * levels):
        if picks[-1] + 2 <= k <= len(t) - 3:
            picks.append(k)
    quantiles = t[[*picks, -1]]
    least = max(1e-6 * (t[-1] - t[0]), 1e-9)
    steps = _walk(quantiles, np.maximum(np.diff(quantiles), least), lower, upper)
    end = len(steps) - 2 + (upper - steps[-2]) / (steps[-1] - steps[-2])
    return np.interp(np.linspace(0, end, max(round(end / 4), 2) + 1), np.arange(len(steps)), steps)


@compiled
def _walk(quantiles: Floats, h: Floats, lower: float, upper: float) -> list[float]:
    """Quarter steps of the spacing min_i [h_i + ln 2 · distance to interval i], from end to end."""
    steps = [lower]
    while steps[-1] < upper:
        spacing = np.inf
        for i in range(len(h)):
            distance = max(quantiles[i] - steps[-1], steps[-1] - quantiles[i + 1], 0.0)
            spacing = min(spacing, h[i] + np.log(2.0) * distance)
        steps.append(steps[-1] + spacing / 4)
    return steps


def tail_index(t: Floats) -> float:
    """The rate at which exp(−t) falls among the greatest of the sorted t, if clearly heavy.

    Scaled spacings of an exponential tail are exponential, and capping them at four medians, which
    keeps 94% of their mean, ignores a gap or one wild value.
    """
    k = min(int(1.5 * np.sqrt(len(t))), len(t) // 4)
    if k < 10:
        return _LIGHT_TAIL
    spacings = np.diff(t[-k - 1 :])[::-1] * np.arange(1, k + 1)
    index = 0.94 / max(np.minimum(spacings, 4 * np.median(spacings)).mean(), 1e-9)
    error = np.exp(1.1 / np.sqrt(k))  # The estimate's standard error, as a factor.
    if index * error**2.5 > _LIGHT_TAIL - 1:
        return _LIGHT_TAIL
    # Promise no mean that the data leave in doubt, and deny no variance that they allow.
    if index < error**2:
        return float(np.clip(index, 0.1, 1))
    return float(max(index, 2.5) if index * error**2 > 2 else index)


def fit_margin(tally: Tally, lower: float, upper: float) -> tuple[Smooth, Uncertainty]:
    """Fit log m = g(t) − 2 log cosh t on the robust scale t, with g a cubic spline.

    The penalty ½ Σ λ_k h_k^2.5 g″(t_k)² has its own λ_k at each knot, so that a spike or an edge in
    one place does not roughen the estimate everywhere. The λ_k are shrunk towards a common λ.
    """
    scale = robust_scale(tally)
    t, weights, n = scale.forward(tally.values), tally.weights, tally.n
    margin = (t[-1] - t[0]) / 2
    reach = scale.inverse(
        np.clip([t[0] - margin, t[-1] + margin], min(t[0], -345), max(t[-1], 345))
    )
    ends = (
        lower if np.isfinite(lower) else float(reach[0]),
        upper if np.isfinite(upper) else float(reach[1]),
    )
    knots = graded_mesh(t, weights, *scale.forward(np.array(ends)))
    first, values = _CUBIC.evaluate(knots, t)
    sums = sum(np.bincount(first + k, weights * values[:, k], len(knots) + 2) for k in range(4))
    θ, root, dimension = _adaptive_fit(knots, np.asarray(sums), n)

    pieces = _CUBIC.polynomials(knots) @ np.lib.stride_tricks.sliding_window_view(θ, 4)[:, :, None]
    pieces[:, 0] -= np.log(scale.unit)
    reaches = np.hypot(np.array(ends) - scale.centre, scale.unit)
    tails = (
        None if np.isfinite(lower) else Tail(1, float(reaches[0]), tail_index(-t[::-1])),
        None if np.isfinite(upper) else Tail(1, float(reaches[1]), tail_index(t)),
    )
    # In y the base density is cosh(t)⁻³, the cube of the scale's slope.
    measure = Smooth.normalised(ends, tails, scale, 3, knots, pieces)
    at = np.sort(np.r_[knots, gauss_legendre(knots, 2)[0]])
    variances = np.maximum(_variances(root, *_CUBIC.evaluate(knots, at)) - 1 / n, 0)
    return measure, Uncertainty(dimension, scale.inverse(at), variances)


def _adaptive_fit(knots: Floats, sums: Floats, n: float) -> tuple[Floats, Floats, float]:
    """The coefficients, the Cholesky factor of their precision, and their effective number.

    With the constant left free, Σ g(t_i) − n ∫ exp g has the same maximum as the likelihood, and
    a Hessian of four bands.
    """
    h = np.diff(knots)
    nodes, weights = gauss_legendre(knots, _ORDER)
    B = _CUBIC.evaluate(knots, nodes)[1].reshape(len(h), _ORDER, 4)
    base = (n * weights * np.exp(-2 * np.logaddexp(nodes, -nodes))).reshape(len(h), _ORDER)
    runs = np.arange(len(h))[:, None] + np.arange(4)
    first, curvature = _curvatures(knots)
    D = dense(first, curvature, len(sums))
    # Entry (a, b) of the run from coefficient k lies at [a − b, k + b] in LAPACK's band storage.
    a, b = np.tril_indices(4)
    places = ((a - b) * len(sums) + np.r_[runs[:, 0], first][:, None] + b).ravel()
    products, curvature_products = B[:, :, a] * B[:, :, b], curvature[:, a] * curvature[:, b]

    def objective(θ: Floats, λ: Floats) -> tuple[float, Floats]:
        expected = base * np.exp(np.minimum(np.einsum("kqa,ka->kq", B, θ[runs]), 600))
        return θ @ sums - expected.sum() - λ @ (D @ θ) ** 2 / 2, expected

    # Bending by more than a few tens of nats between knots would hide mass from the nodes.
    least = (np.r_[h, h[-1]] / np.median(h)) ** 1.5 / _SHARPEST**2
    θ, common = np.full(len(sums), np.log(n / base.sum())), 1.0
    λ, d = np.full(len(D), common), np.zeros(len(D))
    for _ in range(_STEPS):
        value, expected = objective(θ, λ)
        mean = np.bincount(runs.ravel(), np.einsum("kq,kqa->ka", expected, B).ravel())
        entries = np.vstack(
            [np.einsum("kq,kqe->ke", expected, products), λ[:, None] * curvature_products]
        )
        bands = np.bincount(places, entries.ravel(), 4 * len(θ)).reshape(4, -1)
        bands[0] += 1e-10 * bands[0] + 1e-8
        root = lapack.dpbtrf(bands, lower=True)[0]
        gradient = sums - mean - (λ * (D @ θ)) @ D
        step = lapack.dpbtrs(root, gradient, lower=True)[0]
        slope = float(gradient @ step)
        if not (found := line_search(partial(objective, λ=λ), θ, step, value, slope)):
            break
        θ = θ + found[0] * step
        d, e = np.clip(1 - λ * _variances(root, first, curvature), 0, 1), (D @ θ) ** 2
        if found[0] == 1:
            common *= float(np.clip((d.sum() + 1e-3) / (λ @ e + 1e-3), 0.1, 10))
            previous, λ = λ, np.maximum((1 + d) / (1 / common + e), least)
            if slope + np.abs(d - previous * e) @ np.abs(np.log(λ / previous)) < _SETTLED:
                break
    return θ, root, float(d.sum() + 1)


@compiled
def _variances(root: Floats, first: Ints, values: Floats) -> Floats:
    """vᵀ (LLᵀ)⁻¹ v for runs v of four entries, from the inverse's bands (Takahashi's equations)."""
    size = root.shape[1]
    inverse = np.zeros((4, size + 3))
    for i in range(size - 1, -1, -1):
        for a in range(3, -1, -1):
            total = 1 / root[0, i] if a == 0 else 0.0
            for b in range(1, 4):
                total -= root[b, i] * inverse[abs(a - b), i + min(a, b)]
            inverse[a, i] = total / root[0, i]
    variances = np.zeros(len(first))
    for k in range(len(first)):
        for a in range(4):
            for b in range(4):
                variances[k] += (
                    values[k, a] * values[k, b] * inverse[abs(a - b), first[k] + min(a, b)]
                )
    return variances


def _curvatures(knots: Floats) -> tuple[Ints, Floats]:
    """The runs that take coefficients to h_k^1.25 g″(t_k) at each knot, scaled to a typical h."""
    h = np.diff(knots)
    table = _CUBIC.polynomials(knots)
    second = np.vstack([2 * table[:, 2], 2 * table[-1, 2] + 6 * table[-1, 3]])
    local = (np.r_[h[0], h] + np.r_[h, h[-1]]) / 2
    scale = local**1.25 * np.median(local) ** 0.75 / np.r_[h, h[-1]] ** 2
    return np.minimum(np.arange(len(knots)), len(h) - 1), second * scale[:, None]


def fit_lattice(tally: Tally, lower: float) -> tuple[Lattice, Uncertainty]:
    """Probabilities for whole numbers: the observed shares, shrunk towards a smooth estimate.

    The amount of shrinkage maximises the Dirichlet–multinomial likelihood, so heaps and sharp
    ends survive where the data insist on them.
    """
    spread = tally.spread(lower, np.inf, step=1.0)
    if len(spread.values) < 2:
        spread = Tally(
            tally.values[0] + np.array([-0.25, 0.25]), np.ones(2), np.full(2, tally.n / 2)
        )
    smooth, uncertainty = fit_margin(spread, lower, np.inf)
    tied = tally.values[np.argsort(-tally.counts, kind="stable")[:500]]
    body = smooth.body[0]
    edges = np.unique(
        np.r_[np.floor(body) + 0.5, tied - 0.5, tied + 0.5, tally.values[[0, -1]] + [-0.5, 0.5]]
    )
    below, above = smooth.cdf(edges), smooth.sf(edges)
    prior = np.where(below[1:] < 0.5, np.diff(below), -np.diff(above))
    prior = np.maximum(np.r_[below[0], prior, above[-1]], 1e-250)
    counts = np.bincount(np.searchsorted(edges, tally.values), tally.weights, len(prior))
    α = np.geomspace(2, 1e4 * tally.n, 60)[:, None]
    seen = counts > 0
    evidence = gammaln(α[:, 0]) - gammaln(α[:, 0] + tally.n)
    evidence += (gammaln(α * prior[seen] + counts[seen]) - gammaln(α * prior[seen])).sum(axis=1)
    # The smooth estimate has already fitted the same rows, which flatters it by its dimension.
    trust = α[:, 0] / (α[:, 0] + tally.n)
    best = int(np.argmax(evidence - trust * uncertainty.dimension / 2))
    masses = (counts + α[best] * prior) / (tally.n + α[best] * prior.sum())
    left = (
        Tail()
        if np.isfinite(lower)
        else Tail(float(masses[0]), smooth.left.scale, smooth.left.index)
    )
    right = Tail(float(masses[-1]), smooth.right.scale, smooth.right.index)
    kept = trust[best]
    dimension = min(kept * uncertainty.dimension + (1 - kept) * (seen.sum() - 1), len(tally.values))
    variances = kept**2 * np.interp(tally.values, uncertainty.points, uncertainty.variances)
    variances += (1 - kept**2) * (1 / tally.weights - 1 / tally.n)
    return Lattice(left, right, edges, masses[1:-1]), Uncertainty(
        float(dimension), tally.values, variances
    )
