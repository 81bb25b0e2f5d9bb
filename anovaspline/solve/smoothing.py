"""Smoothing parameters by the generalised Fellner–Schall update (Wood and Fasiolo, 2017)."""

from dataclasses import replace

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.solve.estimate import Estimate, Scales, Smoothing
from anovaspline.space.design import Subset

_LEAST, _MOST = 1e-16, 1e6  # The bounds on λ, which keep its logarithm finite.
_LARGEST_CHANGE = np.log(30)  # Of log λ in one update, since the update holds θ fixed.
_FLOOR = 1e-2  # Added to both sides of the ratio, to stop a λ that has nothing left to smooth.
# A change persists if it is over this share of the last one, in the same direction. Its stride then
# doubles, up to the second number.
_PERSISTENCE, _LONGEST_STRIDE = 0.5, 4
# The ν of a level's factor, as is usual for robust random effects, and that of a function's.
_LEVEL_PRIOR, _FUNCTION_PRIOR = 4, 1
_TERM_PRIOR = 4  # The ν of a pooled λ.
# Added to a grouped term's penalty. It costs half a nat, and leaves every group enough freedom to
# show that it is an odd one.
_RESERVE = 1.0
_MOST_FOR_LEVELS = 1e-3  # A prior spread of 10 nats.


def edf(estimate: Estimate, variances: Floats) -> Floats:
    """Return each coefficient's effective degrees of freedom: the diagonal of I − (H + S)⁻¹S."""
    return np.clip(1 - estimate.precision * variances, 0, 1)


class FellnerSchall:
    """Updates of the λ's that the problem leaves free.

    The slope of the log marginal likelihood in log λ is half the gap between a term's penalised
    degrees of freedom and its penalty λ θᵀRθ. The update multiplies λ by their ratio. It creeps
    where the likelihood is flat, so a λ that keeps its direction takes ever longer strides.

    If the λ's are `pooled`, those of the interactions of one order have a Gamma prior about their
    mean. Hundreds of small terms say much together about how large a term is, and little each.
    """

    def __init__(self, fixed: Smoothing, estimate: Estimate, pooled: bool = False) -> None:
        self.free = np.array([fixed(s) is None for s in estimate.space.ranks], dtype=bool)
        space = estimate.space
        self.grouped = np.array([bool(space.grouping(s)) for s in space.ranks], dtype=bool)
        # In an interaction, each level's main effect must be free to normalise its conditional.
        normalising = [
            s == space.grouping(s) and len(s) == 1 < len(space.touching[s[0]]) for s in space.ranks
        ]
        self.most = np.where(normalising, _MOST_FOR_LEVELS, _MOST)
        self.scaled = self.free & self.grouped
        orders = np.array([*map(len, space.ranks)], dtype=int) * self.free * pooled
        self.pools = orders == np.unique(orders[orders > 1])[:, None]
        self.previous, self.stride = np.zeros(len(self.free)), np.ones(len(self.free))

    def update(self, estimate: Estimate, θ: Floats, edfs: Floats) -> tuple[Estimate, float]:
        """Return the estimate with the λ's that suit the coefficients θ, and about their gain."""
        space, λ, rough = estimate.space, estimate.λ, estimate.roughness
        share = np.divide(rough, estimate.precision, out=np.zeros(len(θ)), where=rough > 0)
        edfs, penalties = share * edfs, rough * θ**2
        term_edf, penalty = (np.bincount(space.owner, part, len(λ)) for part in (edfs, penalties))
        penalty = penalty + _RESERVE * self.grouped
        for pool in filter(np.any, self.pools & (term_edf > 0)):
            # The mean first takes the pool's own update, and then each λ moves about it.
            mean = λ[pool].mean() * (term_edf[pool].sum() + _FLOOR) / (penalty[pool].sum() + _FLOOR)
            term_edf[pool] += _TERM_PRIOR
            penalty[pool] += _TERM_PRIOR * λ[pool] / mean
        change = np.log((term_edf + _FLOOR) / (penalty + _FLOOR)) * self.free
        persists = change * self.previous > _PERSISTENCE * self.previous**2
        self.stride = np.where(persists, np.minimum(2 * self.stride, _LONGEST_STRIDE), 1)
        self.previous = change
        moved = λ * np.exp(np.clip(self.stride * change, -_LARGEST_CHANGE, _LARGEST_CHANGE))
        moved = np.where(self.free, np.clip(moved, _LEAST, self.most), λ)
        moves = np.log(moved[self.free] / λ[self.free])
        gain = float(np.abs(term_edf - penalty)[self.free] @ np.minimum(np.abs(moves), 1)) / 2
        scales = dict(estimate.scales)
        for k, s in enumerate(space.ranks):
            if self.scaled[k] and len(s) > 1:
                parts = space.block(edfs, s), space.block(penalties, s) * np.exp(change[k])
                scales[s], more = _rescaled(estimate, s, *parts)
                gain += more
        smoothing = dict(zip(space.ranks, moved.tolist(), strict=True))
        return replace(estimate, smoothing=smoothing, scales=scales), gain


def _rescaled(
    estimate: Estimate, term: Subset, edfs: Floats, penalties: Floats
) -> tuple[Scales, float]:
    """Return a grouped term's next factors on λ, and about what they gain in nats.

    A factor ω with a Gamma(ν/2, ν/2) prior takes the same update as λ, with ν more observations
    that say it is 1: ω ← (ν + edf) / (ν + penalty / ω), summed over the coefficients it acts on.
    For a level, that makes the effects Student's t with ν degrees of freedom, so that an odd level
    escapes the shrinkage. For a function, it lets the groups differ much in their means, say, and
    hardly in their shapes.
    """
    scales, gain = list(estimate.scales.get(term) or map(np.ones, edfs.shape)), 0.0
    for k, (j, ω) in enumerate(zip(term, scales, strict=True)):
        ν = _LEVEL_PRIOR if estimate.space.axes[j].is_grouping else _FUNCTION_PRIOR
        others = tuple(a for a in range(len(term)) if a != k)
        own_edf, own_penalty = edfs.sum(others), penalties.sum(others)
        scales[k] = (ν + own_edf) / (ν + own_penalty / ω)
        moves = np.minimum(np.abs(np.log(scales[k] / ω)), 1)
        gain += float(np.abs(ν + own_edf - ν * ω - own_penalty) @ moves) / 2
        penalties = penalties * np.expand_dims(scales[k] / ω, others)
    return tuple(scales), gain
