"""Besag's (1975) pseudo-likelihood: Σ_j Σ_i w_i log f(y_ij | the rest of row i).

Each part needs only one column's normaliser, so it is exact whatever the graph. It is the
likelihood of a regression of column j on the others, whose coefficients are j's main effect and
star.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anovaspline.arrays import Floats, Ints, blocks, compiled_finite, inverse_root
from anovaspline.data.sample import Sample
from anovaspline.integrate.stars import FLOOR, Conditional, Heights, Stars, Wiring, fill_conditional
from anovaspline.space.monomials import LANES, add_monomial_sums, in_blocks, products_at

_F = np.float32
_RIDGE = 1e-4  # Of the features' second moments, since a column's two eigenbases overlap.
# A variance is a difference in single precision. This share of the second moment is added to it, so
# that one which is all rounding error stays positive.
_ROUNDING = 2e-6
_BLOCKS_AT_ONCE = 8  # In a product of matrices, which then stay in the processor's cache.


@compiled_finite
def _evaluate(
    points: Floats, weights: Floats, wiring: Wiring, θ: Heights, room: Conditional
) -> tuple[Floats, Floats, Floats]:
    """Return three sums over the points.

    They are of each column's log conditional density less its main effect, of each part's score,
    and of each node's probability.
    """
    free = len(θ.levels)
    values, scores, expected = np.zeros(free), np.zeros(len(θ.parts)), np.zeros(θ.levels.shape)
    scale, residuals = np.empty(LANES, dtype=np.float32), np.empty_like(room.slopes)
    for b in range(len(points)):
        X, w = points[b], weights[b]
        for v in range(free):
            fill_conditional(X, v, wiring, θ, room)
            first, reach, odds = wiring.firsts[v], wiring.reaches[v], room.odds
            total = _F(0)
            for i in range(LANES):
                scale[i] = w[i] / room.totals[i]
                total -= w[i] * (room.peaks[i] + _log(room.totals[i]))
            for k in range(reach):
                for i in range(LANES):
                    residuals[k, i] = w[i] * X[first + k, i]
                    total += residuals[k, i] * room.slopes[k + 1, i]
            values[v] += total
            for q in range(wiring.counts[v]):
                total = _F(0)
                for i in range(LANES):
                    odds[q, i] *= scale[i]
                    total += odds[q, i]
                expected[v, q] += total
                for k in range(reach):
                    g = wiring.tables[wiring.starts[v] + q * wiring.heights[v] + k]
                    for i in range(LANES):
                        residuals[k, i] -= g * odds[q, i]
            for k, order, a, z in wiring.segments[wiring.bounds[v] : wiring.bounds[v + 1]]:
                add_monomial_sums(scores[a:z], X, wiring.others[a:z], residuals[k], order)
    return values, scores, expected


@compiled_finite
def _log(x: float) -> float:
    """Return log x for 1 ≤ x ≤ 2,000, by a series in its 16th root, which vectorises."""
    root = np.sqrt(np.sqrt(np.sqrt(np.sqrt(x))))
    z = (root - _F(1)) / (root + _F(1))
    s = z * z
    return _F(32) * z * (_F(1) + s * (_F(1 / 3) + s * (_F(1 / 5) + s * _F(1 / 7))))


@dataclass(frozen=True, eq=False)
class Regression:
    """The `information` that one column's conditional likelihood has about the `entries` of θ."""

    entries: Ints
    information: Floats


class PseudoLikelihood:
    """The pseudo-likelihood of a sample, whose features are its `points`, with these `weights`."""

    def __init__(self, stars: Stars, sample: Sample) -> None:
        space, monomials = stars.field.space, stars.monomials
        self.stars, self.weights = stars, in_blocks(sample.weights)
        self.points = monomials.stacked(space.features(sample.y, monomials.rows))

    @cached_property
    def _leverages(self) -> Floats:
        """About each point's leverage on the products of two features, with a mean of 1."""
        X, w = np.hstack([*self.points]), self.weights.ravel()
        whitened = inverse_root((X * w) @ X.T + _RIDGE * np.diag(X**2 @ w + 1e-20)).astype(_F) @ X
        leverages = np.einsum("ij,ij->j", whitened, whitened).astype(float) ** 2
        return leverages * w.sum() / (leverages @ w)

    def some_rows(self, count: int) -> tuple[Floats, Floats]:
        """Return at most so many of the points, with weights that stand for all of them.

        Half are chosen by their leverage. Outlying rows hold all the curvature that some
        coefficients have, and a step that did not see them would be far too long there.
        """
        if count >= (w := self.weights.ravel()).size:
            return self.points, self.weights
        sizes = w * (1 + self._leverages)
        chances = np.minimum(count * sizes / sizes.sum(), 1)
        rows = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0))
        return in_blocks(self.points[rows // LANES, :, rows % LANES].T), in_blocks(
            w[rows] / chances[rows]
        )

    @cached_property
    def _main_sums(self) -> Floats:
        sums = self.stars.monomials.sums(self.points, self.weights)
        sums[self.stars.entries] = 0
        return sums

    def at(self, θ: Floats) -> tuple[float, Floats]:
        """Return the value without the base measures, and the gradient."""
        stars = self.stars
        values, scores, expected = _evaluate(
            self.points, self.weights, stars.wiring, stars.heights(θ), stars.room()
        )
        gradient = self._main_sums + np.bincount(stars.entries, scores, len(θ))
        for v, table in enumerate(stars.tables):
            F = table[:, stars.wiring.reaches[v] :]
            gradient[stars.main(v)] -= expected[v, : len(F)] @ F
        return float(values.sum() + θ @ self._main_sums), gradient

    def regressions(self, θ: Floats, rows: int) -> list[Regression]:
        """Return each column's information, as estimated from about so many rows."""
        stars, heights, (X, w) = self.stars, self.stars.heights(θ), self.some_rows(rows)
        return [
            _regression(stars, v, heights, X, w)
            for v, table in enumerate(stars.tables)
            if table.size
        ]


def _regression(stars: Stars, v: int, θ: Heights, X: Floats, weights: Floats) -> Regression:
    """Return the information of the v-th column's regression, at some blocks of points.

    With z the distinct products of other columns in its star, the information about the star is
    Σ_i w_i Cov[G | row i] ⊗ z_i z_iᵀ. The main effect's functions F take the constant for z.
    """
    span, K = stars.spans[v], stars.wiring.reaches[v]
    G, F = np.hsplit(stars.tables[v].astype(_F), [K])
    (products, which), k, M = stars.covariates[v], stars.slopes[span], F.shape[1]
    coefficients = np.zeros((K, len(products)), dtype=_F)
    coefficients[k, which] = θ.parts[span]
    # The information is laid out slope by slope, and slope a has the first `counts[a]` products.
    counts = np.bincount(k, minlength=K)
    starts, H = M + np.r_[0, counts.cumsum()], np.zeros((M + len(k),) * 2, dtype=_F)
    for some in blocks(len(X), _BLOCKS_AT_ONCE):
        Z, w = products_at(X[some], products), weights[some].ravel()
        P = G @ (coefficients @ Z) + θ.levels[v, : len(G), None]
        P = np.exp(np.maximum(P - P.max(axis=0), FLOOR))
        P /= P.sum(axis=0)
        f, g = F.T @ P, G.T @ P
        H[:M, :M] += (F.T * (P @ w)) @ F * (1 + _ROUNDING * np.eye(M)) - (f * w) @ f.T
        for a in range(K):
            with_main = ((F.T * G[:, a]) @ P - f * g[a]) * w
            second = (G.T[a:] * G[:, a]) @ P
            second[0] *= 1 + _ROUNDING
            with_later = (second - g[a:] * g[a]) * w
            own, z = slice(*starts[a : a + 2]), Z[: counts[a]].T
            H[own, :M] += (with_main @ z).T
            H[starts[a] :, own] += _scaled(Z, with_later, counts[a:]) @ z
    H = np.tril(H) + np.tril(H, -1).T
    entries = np.r_[stars.field.space.positions[stars.main(v)], k]
    entries[starts[k] + which] = stars.entries[span]
    return Regression(entries, H)


@compiled_finite
def _scaled(Z: Floats, scales: Floats, counts: Ints) -> Floats:
    """Return the first counts[b] rows of Z times scales[b], for one b after another."""
    out, row = np.empty((counts.sum(), Z.shape[1]), dtype=np.float32), 0
    for b in range(len(counts)):
        for u in range(counts[b]):
            for i in range(Z.shape[1]):
                out[row, i] = Z[u, i] * scales[b, i]
            row += 1
    return out
