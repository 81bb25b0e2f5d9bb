"""Smoothing parameters by the generalised Fellner–Schall update (Wood and Fasiolo, 2017)."""

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.solve.estimate import Estimate, Smoothing
from anovaspline.space.design import Subset

_LEAST, _MOST = 1e-16, 1e6  # The bounds on λ, which keep its logarithm finite.
_LARGEST_CHANGE = np.log(30)  # Of log λ in one update, since the update holds θ fixed.
_FLOOR = 1e-2  # Added to both sides of the ratio, to stop a λ that has nothing left to smooth.
# A change persists if it is over this share of the last one, in the same direction. Its stride then
# doubles, up to the second number.
_PERSISTENCE, _LONGEST_STRIDE = 0.5, 4


def edf(estimate: Estimate, variances: Floats) -> Floats:
    """Return each coefficient's effective degrees of freedom: the diagonal of I − (H + S)⁻¹S."""
    return np.clip(1 - estimate.precision * variances, 0, 1)


class FellnerSchall:
    """Updates of the λ's that the problem leaves free.

    The slope of the log marginal likelihood in log λ is half the gap between a term's penalised
    degrees of freedom and its penalty λ θᵀRθ. The update multiplies λ by their ratio. It creeps
    where the likelihood is flat, so a λ that keeps its direction takes ever longer strides.
    """

    def __init__(self, fixed: Smoothing, estimate: Estimate) -> None:
        self.free = np.array([fixed(s) is None for s in estimate.space.ranks], dtype=bool)
        self.previous, self.stride = np.zeros(len(self.free)), np.ones(len(self.free))

    def update(
        self, estimate: Estimate, θ: Floats, variances: Floats
    ) -> tuple[dict[Subset, float], float]:
        """Return new λ's for the coefficients θ, and about what they gain in nats."""
        space, λ = estimate.space, estimate.λ
        rough = λ[space.owner] * space.roughness
        share = np.divide(rough, estimate.precision, out=np.zeros(len(θ)), where=rough > 0)
        term_edf = np.bincount(space.owner, share * edf(estimate, variances), len(λ))
        penalty = np.bincount(space.owner, rough * θ**2, len(λ))
        change = np.log((term_edf + _FLOOR) / (penalty + _FLOOR)) * self.free
        persists = change * self.previous > _PERSISTENCE * self.previous**2
        self.stride = np.where(persists, np.minimum(2 * self.stride, _LONGEST_STRIDE), 1)
        self.previous = change
        moved = λ * np.exp(np.clip(self.stride * change, -_LARGEST_CHANGE, _LARGEST_CHANGE))
        moved = np.where(self.free, np.clip(moved, _LEAST, _MOST), λ)
        moves = np.log(moved[self.free] / λ[self.free])
        gain = float(np.abs(term_edf - penalty)[self.free] @ np.minimum(np.abs(moves), 1)) / 2
        return dict(zip(space.ranks, moved.tolist(), strict=True)), gain
