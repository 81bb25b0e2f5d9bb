"""Linear regression with Student's t errors, a forward choice of regressors, and round coefficients."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anovaspline.arrays import Bools, Floats

DEGREES = 4  # Of freedom of Student's t: Lange, Little and Taylor's (1989) default for robustness.
_LOG_PEAK = math.log(3 / 8)  # Of its density.
_NOISE = 1e-11  # A residual under this share of the response's spread is floating-point error.
_LEAST_GAIN = 0.005  # Nats per row for a regressor, so that a long table's formula stays short.
_MOST_REGRESSORS = 40
_SPARE_ROWS = (
    10  # A regression has at least so many more rows than coefficients, and twice as many.
)
_TRIED = 3  # With gaps, the score of a regressor is rough, so that so many of the best are fitted.


def log_student(u: Floats) -> Floats:
    """Return the log density of Student's t."""
    return _LOG_PEAK - (DEGREES + 1) / 2 * np.log1p(u**2 / DEGREES)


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
    X, y, own = X[:, rows], y[rows], w[rows]
    u = own if start is None else start[rows]
    p = own / own.sum()
    centres, level = X @ p, y @ p
    units = np.sqrt((X - centres[:, None]) ** 2 @ p) + 1e-300
    D = np.vstack([np.ones(len(y)), (X - centres[:, None]) / units[:, None]])
    β, r, floor = (
        np.zeros(len(D)),
        y - level,
        _NOISE * (math.sqrt((y - level) ** 2 @ p) + 1e-3 * abs(level)) + 1e-300,
    )
    for k in range(rounds + 1):
        weighted = D * u
        V = np.linalg.inv(weighted @ D.T + 1e-13 * u.sum() * np.eye(len(D)))
        for _ in range(2):  # The second pass refines the solution to the precision of the data.
            β += V @ (weighted @ r)
            r = y - level - β @ D
        scale = max(math.sqrt(u @ r**2 / u.sum()), floor)
        if k < rounds:
            u = own * (DEGREES + 1) / (DEGREES + (r / scale) ** 2)
    back = np.diag(np.r_[1, 1 / units])
    back[0, 1:] = -centres / units
    residuals, weights = np.zeros((2, len(rows)))
    residuals[rows], weights[rows] = r, u
    constant = level * (np.arange(len(β)) == 0)
    return Regression(
        rows, back @ β + constant, scale**2 * back @ V @ back.T, residuals, weights, scale
    )


class Regressors:
    """Candidate regressors X (candidates, n), with NaN where a row lacks one, and weights w."""

    def __init__(self, X: Floats, w: Floats) -> None:
        self.X, self.w, self.seen = X, w, np.isfinite(X)
        totals, Z = (self.seen @ w)[:, None] + 1e-300, np.where(self.seen, X, 0)
        Z = np.where(self.seen, Z - (Z @ w)[:, None] / totals, 0)
        Z /= np.abs(Z).max(axis=1, keepdims=True, initial=1e-300)
        self.Z = Z / np.sqrt((Z**2 @ w)[:, None] / totals + 1e-300)
        self.squares, self.complete = self.Z**2, bool(self.seen.all())

    def _promise(self, fit: Regression, chosen: Sequence[int]) -> Floats:
        """Return about the nats that each candidate would gain, from its partial correlation."""
        u, r, root = fit.weights, fit.residuals, np.sqrt(fit.weights)
        Q = np.linalg.qr((np.vstack([np.ones(len(u)), self.Z[list(chosen)]]) * root).T)[0]
        whole = self.squares @ u
        own = whole - np.square(self.Z @ (Q * root[:, None])).sum(axis=1)
        left = u @ r**2 if self.complete else self.seen @ (u * r**2)
        shares = (self.Z @ (u * r)) ** 2 / (np.maximum(own, 1e-14 * whole) * left + 1e-300)
        counts = fit.n if self.complete else (self.seen & fit.rows).sum(axis=1)
        return -counts / 2 * np.log1p(-shares.clip(0, 1 - 1e-12))

    def select(self, y: Floats, allowed: Bools, rounds: int) -> list[int]:
        """Choose among the `allowed` candidates, forwards and then backwards, by an extended BIC."""
        chosen: list[int] = []
        if (fit := regress(self.X[:0], y, self.w, rounds)) is None:
            return chosen
        allowed, rivals = allowed.copy(), max(allowed.sum(), 1)

        def price(n: int) -> float:
            return max(math.log(n) / 2 + math.log(rivals), _LEAST_GAIN * n)

        while allowed.any() and len(chosen) < _MOST_REGRESSORS:
            promise = np.where(allowed, self._promise(fit, chosen), 0)
            best: tuple[float, int, Regression] | None = None
            for k in np.argsort(-promise, kind="stable")[: 1 if self.complete else _TRIED]:
                if promise[k] < price(fit.n) / 2 and (self.complete or not promise[k]):
                    break
                trial = regress(self.X[[*chosen, k]], y, self.w, rounds, fit.weights)
                if trial:
                    u = fit.weights * trial.rows
                    before = max(math.sqrt(u @ fit.residuals**2 / u.sum()), trial.scale)
                    gain = trial.n * math.log(before / trial.scale) - price(trial.n)
                    best = (gain, k, trial) if gain > (best[0] if best else 0) else best
            if not best:
                break
            _, k, fit = best
            chosen, allowed[k] = [*chosen, int(k)], False
        while chosen:
            statistics = fit.β[1:] ** 2 / np.diag(fit.covariance)[1:]
            if fit.n / 2 * math.log1p(statistics.min() / fit.n) > price(fit.n):
                break
            del chosen[statistics.argmin()]
            fit = (
                regress(self.X[chosen], y, self.w, rounds, np.where(fit.rows, fit.weights, self.w))
                or fit
            )
        return chosen


def rounded(fit: Regression, errors: float, relative: float, units: Floats | None = None) -> Floats:
    """Return β with each coefficient as round as it can be, within so many standard `errors`.

    It may move by a `relative` share of itself besides. The best determined goes first and the
    constant last, and each is followed by a refit of the others. `units` are those in which the
    coefficients should be round.
    """
    β, V = fit.β.copy(), fit.covariance.copy()
    units = np.ones(len(β)) if units is None else units
    order = np.argsort(-(β[1:] ** 2) / (np.diag(V)[1:] + 1e-300), kind="stable") + 1
    for k in [*order, 0]:
        value, error = β[k] / units[k], math.sqrt(max(V[k, k], 0)) / units[k]
        # A whole number or a half is likely to be the law itself, and so it may be further off.
        law, slack = round(2 * value) / 2, relative * abs(value)
        shortest = (float(f"{value:.{digits}g}") for digits in range(1, 18))
        if not (
            abs(law - value) <= 4 * error + slack and (error < 0.02 or not k) and (law or not k)
        ):
            law = next(v for v in shortest if abs(v - value) <= errors * error + slack)
        if V[k, k] > 0:
            slopes = V[:, k] / V[k, k]
            β, V = β + slopes * (law * units[k] - β[k]), V - np.outer(slopes, V[k])
        β[k], V[k], V[:, k] = law * units[k], 0, 0
    return β
