"""Smoothing parameters by the generalised Fellner–Schall update (Wood and Fasiolo, 2017)."""

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.solve.estimate import Estimate, Problem
from anovaspline.space.design import Subset

_LEAST, _MOST = 1e-16, 1e6
_LARGEST_CHANGE = np.log(30)


def freedom(estimate: Estimate, variances: Floats) -> Floats:
    """Each coefficient's effective degrees of freedom, the diagonal of I − (H + S)⁻¹S."""
    return np.clip(1 - estimate.precision * variances, 0, 1)


class FellnerSchall:
    """Updates of the λ's that the problem leaves free.

    The slope of the log marginal likelihood in log λ is half the gap between a term's penalised
    degrees of freedom and its penalty λ θᵀRθ. The update multiplies λ by their ratio. It creeps
    where the likelihood is flat, so a λ that keeps its direction takes ever longer strides.
    """

    def __init__(self, problem: Problem, estimate: Estimate) -> None:
        self.free = np.array(
            [problem.smoothing(s) is None for s in estimate.space.ranks], dtype=bool
        )
        self.previous, self.stride = np.zeros(len(self.free)), np.ones(len(self.free))

    def update(
        self, estimate: Estimate, θ: Floats, variances: Floats
    ) -> tuple[dict[Subset, float], float]:
        """New λ's for the coefficients θ, and about what they gain in marginal likelihood."""
        space, λ = estimate.space, estimate.λ
        rough = λ[space.owner] * space.roughness
        share = np.divide(rough, estimate.precision, out=np.zeros(len(θ)), where=rough > 0)
        spent = np.bincount(space.owner, share * freedom(estimate, variances), len(λ))
        paid = np.bincount(space.owner, rough * θ**2, len(λ))
        # The small constant stops a λ that would drift to infinity with nothing left to smooth.
        change = np.log((spent + 1e-2) / (paid + 1e-2)) * self.free
        persists = change * self.previous > 0.5 * self.previous**2
        self.stride = np.where(persists, np.minimum(2 * self.stride, 4), 1)
        self.previous = change
        moved = λ * np.exp(np.clip(self.stride * change, -_LARGEST_CHANGE, _LARGEST_CHANGE))
        moved = np.where(self.free, np.clip(moved, _LEAST, _MOST), λ)
        steps = np.log(moved[self.free] / λ[self.free])
        gain = float(np.abs(spent - paid)[self.free] @ np.minimum(np.abs(steps), 1)) / 2
        return dict(zip(space.ranks, moved.tolist(), strict=True)), gain
