"""The inverse of the penalised information of a dense model, one column's regression at a time."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from anovaspline.arrays import Floats, Ints, inverse_root
from anovaspline.likelihood.pseudo import Regression
from anovaspline.solve.hessian import InverseHessian

_DAMPING = 1e-5  # Of the diagonal. The information is summed in single precision.


class RegressionInverse(InverseHessian):
    """The (H_j + S)⁻¹ of each column's regression on all the others.

    Such a regression holds every term that touches its column, which is all that a component or a
    test needs. It has no more information than the joint likelihood, and for normal columns it has
    as much. So the covariance of some entries is the least among the regressions that hold them.

    `shares` are those of each coefficient's information that count.
    """

    def __init__(
        self, regressions: Sequence[Regression], precision: Floats, shares: Floats | None = None
    ) -> None:
        super().__init__([], 0.0, precision)
        self.regressions = regressions
        self.counts = np.zeros(len(precision))  # The regressions that hold each coefficient.
        self._damping = np.zeros(len(precision))
        self.entries, self.covariances = [r.entries for r in regressions], list[Floats]()
        for regression in regressions:
            entries, hessian = regression.entries, regression.information.astype(float)
            if shares is not None:
                hessian *= np.sqrt(np.outer(shares[entries], shares[entries]))
            diagonal = np.maximum(hessian.diagonal(), 0) * (1 + _DAMPING) + precision[entries]
            np.fill_diagonal(hessian, diagonal)
            root = inverse_root(hessian)
            self.covariances.append(root.T @ root)
            self.counts[entries] += 1
            self._damping[entries] += _DAMPING * np.abs(regression.information.diagonal())

    @cached_property
    def variances(self) -> Floats:
        least = np.full(self.dimension, np.inf)
        for entries, V in zip(self.entries, self.covariances, strict=True):
            least[entries] = np.minimum(least[entries], V.diagonal())
        return least

    @cached_property
    def _blended(self) -> list[Floats]:
        """The covariances, with each coefficient weighted by its share of the total precision."""
        total, pairs = (
            np.zeros(self.dimension),
            list(zip(self.entries, self.covariances, strict=True)),
        )
        for entries, V in pairs:
            total[entries] += 1 / V.diagonal()
        weights = [1 / (V.diagonal() * total[entries]) for entries, V in pairs]
        return [
            (V * w * w[:, None]).astype(np.float32)
            for V, w in zip(self.covariances, weights, strict=True)
        ]

    def solve(self, gradient: Floats) -> Floats:
        """Return a rough inverse of `times` at a gradient, to precondition conjugate gradients."""
        step, gradient = np.zeros(self.dimension), gradient.astype(np.float32)
        for entries, V in zip(self.entries, self._blended, strict=True):
            step[entries] += V @ gradient[entries]
        return step

    def times(self, v: Floats) -> Floats:
        """Return Σ_j H_j v, the pseudo-likelihood's information times v."""
        product, single = self._damping * v, v.astype(np.float32)
        for regression in self.regressions:
            product[regression.entries] += regression.information @ single[regression.entries]
        return product

    @cached_property
    def _positions(self) -> Ints:
        """Each entry's position in each regression, or −1: (dimension, regressions)."""
        positions = np.full((self.dimension, len(self.regressions)), -1, dtype=np.int16)
        for k, regression in enumerate(self.regressions):
            positions[regression.entries, k] = range(len(regression.entries))
        return positions

    def covariance(self, wanted: Ints, linear_map: Floats | None = None) -> Floats:
        """The `wanted` entries must all touch one column."""
        positions = self._positions[wanted]
        holding = ((k, positions[:, k]) for k in np.flatnonzero(positions.min(axis=0) >= 0))
        blocks = [self.covariances[k][own[:, None], own] for k, own in holding]
        V = min(blocks, key=lambda block: np.log(block.diagonal()).sum())
        return V if linear_map is None else linear_map @ V @ linear_map.T
