"""Linear regression with Student's t errors, and coefficients made as round as the data allow."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anovaspline.arrays import Bools, Floats, compiled
from anovaspline.links.finding.vectors import (
    add_multiple,
    inner,
    inverse_gram_root,
    weighted_inner,
)

DEGREES = 4  # Of freedom of Student's t: Lange, Little and Taylor's (1989) default for robustness.
QUICK, FULL = 2, 12  # Rounds of EM: between forward steps, and in a last fit.
_LOG_PEAK = math.log(3 / 8)  # Of the density of Student's t with 4 degrees of freedom.
_NOISE = 1e-11  # A residual under this share of the response's spread is floating-point error.
_SPARE_ROWS = 10  # A regression needs so many more rows than coefficients, and twice as many.
_SETTLED = 0.01  # EM stops once a round changes the scale by less than this share.
_RIDGE = 1e-13  # For each row, so that collinear regressors still have a solution.
# A coefficient is taken for a whole number or a half that lies within so many standard errors, if
# one of those is small enough to tell neighbouring halves apart.
_LAW_ERRORS, _LAW_RESOLUTION = 4, 0.02


def log_student(u: Floats) -> Floats:
    """Return the log density of Student's t."""
    return _LOG_PEAK - (DEGREES + 1) / 2 * np.log1p(u**2 / DEGREES)


def student_scale(errors: Floats, w: Floats) -> float:
    """Return the maximum-likelihood scale of Student's t, for errors with weights w."""
    scale = float(np.abs(errors).mean()) + 1e-300
    for _ in range(FULL // 2):
        u = w / (DEGREES + (errors / scale) ** 2)
        scale = math.sqrt(u @ errors**2 / u.sum()) + 1e-150
    return scale


@dataclass(frozen=True, eq=False)
class Regression:
    """A fit to the `rows` that have the response and every regressor.

    Attributes
    ----------
    β, covariance
        The constant and then the slopes, and their covariance.
    residuals, weights
        For every row, and 0 outside `rows`. A weight includes the row's own, which averages 1.
    scale
        That of the errors.
    """

    rows: Bools
    β: Floats
    covariance: Floats
    residuals: Floats
    weights: Floats
    scale: float

    @cached_property
    def n(self) -> int:
        """The number of rows."""
        return int(self.rows.sum())


def regress(
    X: Floats, y: Floats, w: Floats, rounds: int = 0, start: Floats | None = None
) -> Regression | None:
    """Regress y on X (regressors, n) with weights w, or return `None` if too few rows are complete.

    It is by least squares, followed by some `rounds` of EM for Student's t. `start` has weights
    from an earlier fit.
    """
    rows = np.isfinite(X).all(axis=0) & np.isfinite(y)
    if rows.sum() < max(len(X) + 1 + _SPARE_ROWS, 2 * len(X)):
        return None
    X, y, own = X.compress(rows, axis=1), y[rows], w[rows]
    u, design = own.copy() if start is None else start[rows], np.ones((len(X) + 1, len(y)))
    level, unstandardise = own @ y / own.sum(), np.identity(len(design))
    _standardise(X, own, design, unstandardise)
    β, r = np.zeros(len(design)), y - level
    least_scale = _NOISE * (math.sqrt(r**2 @ own / own.sum()) + 1e-3 * abs(level)) + 1e-300
    W, scale = _student_em(design, own, rounds, least_scale, β, r, u)
    β, root = unstandardise @ β, scale * unstandardise @ W.T
    β[0] += level
    residuals, weights = np.zeros((2, len(rows)))
    residuals[rows], weights[rows] = r, u
    return Regression(rows, β, root @ root.T, residuals, weights, scale)


@compiled
def _standardise(X: Floats, w: Floats, design: Floats, unstandardise: Floats) -> None:
    """Fill the design below its row of ones, and the map from its coefficients to those of X."""
    total = inner(w, design[0])
    for a in range(1, len(design)):
        centre, x = inner(w, X[a - 1]) / total, design[a]
        for i in range(len(x)):
            x[i] = X[a - 1, i] - centre
        unit = math.sqrt(weighted_inner(x, x, w) / total) or 1.0
        for i in range(len(x)):
            x[i] *= 1 / unit
        unstandardise[a, a], unstandardise[0, a] = 1 / unit, -centre / unit


@compiled
def _student_em(
    design: Floats, w: Floats, rounds: int, least_scale: float, β: Floats, r: Floats, u: Floats
) -> tuple[Floats, float]:
    """Improve β, its residuals r and the weights u in place. Return W and the errors' scale.

    WᵀW is the inverse of the design's Gram matrix under the last weights.
    """
    scale, pulls, step = math.inf, np.zeros(len(β)), np.zeros(len(β))
    for done in range(rounds + 1):
        total = inner(u, design[0])
        W = inverse_gram_root(design, u, _RIDGE * total)
        for _ in range(2):  # The second pass refines the solution to the precision of the data.
            for a in range(len(β)):
                pulls[a], step[a] = weighted_inner(design[a], r, u), 0.0
            for a in range(len(β)):
                add_multiple(step, inner(W[a], pulls), W[a])
            for a in range(len(β)):
                β[a] += step[a]
                add_multiple(r, -step[a], design[a])
        before, scale = scale, max(math.sqrt(weighted_inner(r, r, u) / total), least_scale)
        if done == rounds or abs(scale - before) < _SETTLED * scale:
            break
        for i in range(len(u)):
            u[i] = w[i] * (DEGREES + 1) / (DEGREES + (r[i] / scale) ** 2)
    return W, scale


def rounded(fit: Regression, errors: float, relative: float, units: Floats | None = None) -> Floats:
    """Return β with each coefficient as round as it can be, within so many standard `errors`.

    It may move by a `relative` share of itself besides. The best determined goes first and the
    constant last, and each is followed by a refit of the others. `units` are those in which the
    coefficients should be round.
    """
    β, V = fit.β.copy(), fit.covariance.copy()
    units = np.ones(len(β)) if units is None else units
    statistics = β[1:] ** 2 / (np.diag(V)[1:] + 1e-300)
    for k in [*np.argsort(-statistics, kind="stable") + 1, 0]:
        value, error = β[k] / units[k], math.sqrt(max(V[k, k], 0)) / units[k]
        slack = relative * abs(value)
        # A whole number or a half is likely to be the law itself, and so it may be further off.
        half = round(2 * value) / 2
        plausible = k == 0 or (half != 0 and error < _LAW_RESOLUTION)
        if plausible and abs(half - value) <= _LAW_ERRORS * error + slack:
            chosen = half * units[k]
        else:
            chosen = _shortest(value, errors * error + slack) * units[k]
        if V[k, k] > 0:
            slopes = V[:, k] / V[k, k]
            β, V = β + slopes * (chosen - β[k]), V - np.outer(slopes, V[k])
        β[k], V[k], V[:, k] = chosen, 0, 0
    return β


def _shortest(value: float, tolerance: float) -> float:
    """Return the number with the fewest digits that lies within a tolerance of a value."""
    roundings = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return next(rounding for rounding in roundings if abs(rounding - value) <= tolerance)
