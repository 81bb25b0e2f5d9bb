"""A cubic log-spline for one column, with a smoothing parameter at every knot.

The density of t is exp(g(t)) / cosh²(t), with g = Σ θ_k B_k. With the constant left free,
Σ_i g(t_i) − n ∫ exp(g) / cosh² has the same maximum as the likelihood (Silverman, 1982), and its
Hessian has only four bands. The penalty is ½ Σ_k λ_k (Dθ)_k², where (Dθ)_k is g″ at knot k, scaled.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack

from anovaspline.arrays import Floats, Ints, compiled, gauss_legendre
from anovaspline.bases import BSpline
from anovaspline.bases.basis import dense
from anovaspline.newton import Objective, Step, maximise

CUBIC = BSpline(3)
_ORDER = 5  # Quadrature nodes in each piece.
# Bending by more nats than this between knots would hide mass from the nodes. The limit changes 2
# of 319 fits to benchmark columns, by at most 0.0001 nats a row.
_SHARPEST = 20.0
_MAX_STEPS = 60
# One update moves the common λ by at most this factor. It changes 3 of those fits, by less still.
_GREATEST_FACTOR = 10
_PRIOR = 1e-3  # Added to both sides of the common λ's ratio, which is 0 / 0 for a straight g.
_SETTLED = 0.3  # Twice the nats that θ and the λ's may leave ungained: far below sampling error.


class _Mesh:
    """The arrays that depend only on the knots and the rows."""

    def __init__(self, knots: Floats, sums: Floats, n: float) -> None:
        pieces, self.sums = len(knots) - 1, sums
        nodes, masses = gauss_legendre(knots, _ORDER)
        # For each piece: its four coefficients, their B-splines at its nodes, and the nodes' mass.
        self.runs = np.arange(pieces)[:, None] + np.arange(4)
        self.B = CUBIC.evaluate(knots, nodes)[1].reshape(pieces, _ORDER, 4)
        self.base = (n * masses * np.exp(-2 * np.logaddexp(nodes, -nodes))).reshape(pieces, _ORDER)
        self.curvatures = first, curvature = _curvatures(knots)
        self.D = dense(first, curvature, len(sums))
        # Entry (a, b) of the run from coefficient k is at [a − b, k + b] in LAPACK's bands.
        a, b = np.tril_indices(4)
        self.places = ((a - b) * len(sums) + np.r_[self.runs[:, 0], first][:, None] + b).ravel()
        self.products = self.B[:, :, a] * self.B[:, :, b]
        self.curvature_products = curvature[:, a] * curvature[:, b]

    def expected(self, θ: Floats) -> Floats:
        """Return the number of rows that g puts at each node, of shape (pieces, nodes)."""
        return self.base * np.exp(np.minimum(np.einsum("kqa,ka->kq", self.B, θ[self.runs]), 600))


@dataclass(frozen=True, eq=False)
class _Penalised(Objective):
    """The penalised log-likelihood at θ, for fixed λ, with the rows `expected` at each node."""

    mesh: _Mesh
    θ: Floats
    λ: Floats
    expected: Floats

    @cached_property
    def value(self) -> float:
        penalty = self.λ @ (self.mesh.D @ self.θ) ** 2 / 2
        return self.θ @ self.mesh.sums - self.expected.sum() - penalty

    @cached_property
    def gradient(self) -> Floats:
        mesh = self.mesh
        by_piece = np.einsum("kq,kqa->ka", self.expected, mesh.B)
        mean = np.bincount(mesh.runs.ravel(), by_piece.ravel())
        return mesh.sums - mean - (self.λ * (mesh.D @ self.θ)) @ mesh.D

    @cached_property
    def root(self) -> Floats:
        """The banded Cholesky factor of the negative Hessian."""
        mesh = self.mesh
        information = np.einsum("kq,kqe->ke", self.expected, mesh.products)
        entries = np.vstack([information, self.λ[:, None] * mesh.curvature_products])
        bands = np.bincount(mesh.places, entries.ravel(), 4 * len(self.θ)).reshape(4, -1)
        bands[0] += 1e-10 * bands[0] + 1e-8  # Far from the rows, nothing else makes it definite.
        return lapack.dpbtrf(bands, lower=True)[0]

    def direction(self) -> Floats:
        return lapack.dpbtrs(self.root, self.gradient, lower=True)[0]

    def at(self, θ: Floats) -> Self:
        return replace(self, θ=θ, expected=self.mesh.expected(θ))


def fit_logspline(knots: Floats, sums: Floats, n: float) -> tuple[Floats, Floats, float]:
    """Return θ, the banded Cholesky factor of its negative Hessian, and its edf.

    `sums` holds Σ_i w_i B_k(t_i). Between Newton steps, each λ_k takes a Fellner–Schall update. It
    is shrunk towards a common λ as if that were one more observation of its curvature:
    λ_k = (1 + edf_k) / (1 / λ + (Dθ)_k²), where edf_k = 1 − λ_k Var (Dθ)_k.
    """
    mesh, h = _Mesh(knots, sums, n), np.diff(knots)
    least = (np.r_[h, h[-1]] / np.median(h)) ** 1.5 / _SHARPEST**2
    common, edf = 1.0, np.zeros(len(knots))

    def review(step: Step[_Penalised]) -> _Penalised | None:
        nonlocal common, edf
        λ, squares = step.start.λ, (mesh.D @ step.end.θ) ** 2
        edf = np.clip(1 - λ * variances_at(step.start.root, *mesh.curvatures), 0, 1)
        if step.length < 1:
            return step.end
        factor = (edf.sum() + _PRIOR) / (λ @ squares + _PRIOR)
        common *= float(np.clip(factor, 1 / _GREATEST_FACTOR, _GREATEST_FACTOR))
        updated = np.maximum((1 + edf) / (1 / common + squares), least)
        # Twice the slope of the marginal likelihood in each log λ_k, times the move in it.
        gain = np.abs(edf - λ * squares) @ np.abs(np.log(updated / λ))
        return None if step.slope + gain < _SETTLED else replace(step.end, λ=updated)

    flat = np.full(len(sums), np.log(n / mesh.base.sum()))
    start = _Penalised(mesh, flat, np.ones(len(knots)), mesh.expected(flat))
    last = maximise(start, review, _MAX_STEPS)
    return last.end.θ, last.start.root, float(edf.sum() + 1)


@compiled
def variances_at(root: Floats, first: Ints, values: Floats) -> Floats:
    """Return vᵀ (LLᵀ)⁻¹ v for each vector v, whose four non-zero `values` begin at `first`.

    `root` is L in LAPACK's lower band storage, (4, J). Only four bands of the inverse are needed,
    and Takahashi's equations give them from the last row upwards.
    """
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
                product = values[k, a] * values[k, b]
                variances[k] += product * inverse[abs(a - b), first[k] + min(a, b)]
    return variances


def _curvatures(knots: Floats) -> tuple[Ints, Floats]:
    """Return the rows of D as runs: (Dθ)_k = h_k^1.25 h^0.75 g″(t_k).

    h_k is the spacing at knot k, and h is its median, which frees the result from the units of t.
    """
    h = np.diff(knots)
    powers = CUBIC.polynomials(knots)
    second = np.vstack([2 * powers[:, 2], 2 * powers[-1, 2] + 6 * powers[-1, 3]])
    local = (np.r_[h[0], h] + np.r_[h, h[-1]]) / 2
    factor = local**1.25 * np.median(local) ** 0.75 / np.r_[h, h[-1]] ** 2
    return np.minimum(np.arange(len(knots)), len(h) - 1), second * factor[:, None]
