"""A stepwise choice of regressors, under Chen and Chen's (2008) extended BIC."""

import math
from collections.abc import Sequence

import numpy as np

from anovaspline.arrays import Bools, Floats, compiled
from anovaspline.links.finding.regression import Regression, regress
from anovaspline.links.finding.vectors import add_multiple, weighted_inner

_LEAST_GAIN = 0.005  # Nats per row for a regressor, so that a long table's formula stays short.
_MOST_REGRESSORS = 40
# Errors under this share of the response's spread come of stored digits, and need no regressor.
_STORED = 1e-6
_TRIED = 3  # With gaps, the score of a regressor is rough, so that so many of the best are fitted.


class Regressors:
    """Candidate regressors X (candidates, n), with NaN where a row lacks one, and weights w.

    `Z` is X standardised, with 0 where a candidate is not `seen`.
    """

    def __init__(self, X: Floats, w: Floats) -> None:
        self.X, self.w, self.seen = X, w, np.isfinite(X)
        totals, Z = (self.seen @ w)[:, None] + 1e-300, np.where(self.seen, X, 0)
        Z = np.where(self.seen, Z - (Z @ w)[:, None] / totals, 0)
        Z /= np.abs(Z).max(axis=1, keepdims=True, initial=1e-300)  # So that no square overflows.
        self.Z = Z / np.sqrt((Z**2 @ w)[:, None] / totals + 1e-300)
        self.squares, self.complete = self.Z**2, bool(self.seen.all())

    def correlations(self, others: Sequence[int]) -> Floats:
        """Return each candidate's correlation with one of the `others`, over the rows with both."""
        w = self.w * (self.seen & self.seen[others])
        totals = w.sum(axis=1, keepdims=True) + 1e-300
        a, b = (Z - (w * Z).sum(axis=1, keepdims=True) / totals for Z in (self.Z, self.Z[others]))
        ab, aa, bb = ((w * product).sum(axis=1) for product in (a * b, a * a, b * b))
        return ab / np.sqrt(aa * bb + 1e-300)

    def select(self, y: Floats, allowed: Bools, rounds: int) -> list[int]:
        """Choose among the `allowed` candidates for a response y, forwards and then backwards."""
        chosen: list[int] = []
        if (fit := regress(self.X[:0], y, self.w, rounds)) is None:
            return chosen
        allowed, rivals = allowed.copy(), max(int(allowed.sum()), 1)
        least_scale = _STORED * fit.scale
        while allowed.any() and len(chosen) < _MOST_REGRESSORS and fit.scale > least_scale:
            if not (step := self._forward(y, fit, chosen, allowed, rivals, rounds)):
                break
            k, fit = step
            chosen, allowed[k] = [*chosen, k], False
        while chosen:
            statistics = fit.β[1:] ** 2 / (np.diag(fit.covariance)[1:] + 1e-300)
            statistics *= min(fit.scale / (least_scale + 1e-300), 1) ** 2
            if fit.n / 2 * math.log1p(statistics.min() / fit.n) > _price(fit.n, rivals):
                break
            del chosen[statistics.argmin()]
            start = np.where(fit.rows, fit.weights, self.w)
            fit = regress(self.X[chosen], y, self.w, rounds, start) or fit
        return chosen

    def _forward(
        self,
        y: Floats,
        fit: Regression,
        chosen: Sequence[int],
        allowed: Bools,
        rivals: int,
        rounds: int,
    ) -> tuple[int, Regression] | None:
        """Return the candidate that gains most beyond its price, with the fit that has it."""
        promise = np.where(allowed, self._promise(fit, chosen), 0)
        best, most = None, 0.0
        for k in np.argsort(-promise, kind="stable")[: 1 if self.complete else _TRIED].tolist():
            if promise[k] <= self.complete * _price(fit.n, rivals) / 2:
                break
            if trial := regress(self.X[[*chosen, k]], y, self.w, rounds, fit.weights):
                u = fit.weights * trial.rows  # The two fits are compared on the same rows.
                before = max(math.sqrt(u @ fit.residuals**2 / u.sum()), trial.scale)
                gain = trial.n * math.log(before / trial.scale) - _price(trial.n, rivals)
                if gain > most:
                    best, most = (k, trial), gain
        return best

    def _promise(self, fit: Regression, chosen: Sequence[int]) -> Floats:
        """Return −(n/2) log(1 − ρ²) for each candidate, where ρ is its partial correlation."""
        u, r, Q = fit.weights, fit.residuals, np.ones((len(chosen) + 1, len(self.w)))
        Q[1:] = self.Z[list(chosen)]
        _orthonormalise(Q, u)
        whole = self.squares @ u
        own = whole - np.square(self.Z @ (Q * u).T).sum(axis=1)
        left = u @ r**2 if self.complete else self.seen @ (u * r**2)
        squared = (self.Z @ (u * r)) ** 2 / (np.maximum(own, 1e-14 * whole) * left + 1e-300)
        counts = fit.n if self.complete else (self.seen & fit.rows).sum(axis=1)
        return -counts / 2 * np.log1p(-squared.clip(0, 1 - 1e-12))


@compiled
def _orthonormalise(Q: Floats, u: Floats) -> None:
    """Make the rows of Q orthonormal under the weights u, in place."""
    for a in range(len(Q)):
        for b in range(a):
            add_multiple(Q[a], -weighted_inner(Q[a], Q[b], u), Q[b])
        factor = 1 / math.sqrt(weighted_inner(Q[a], Q[a], u) + 1e-300)
        for i in range(len(u)):
            Q[a, i] *= factor


def _price(n: int, rivals: int) -> float:
    """Return the nats that one of so many rival regressors must gain in n rows."""
    return max(math.log(n) / 2 + math.log(rivals), _LEAST_GAIN * n)
