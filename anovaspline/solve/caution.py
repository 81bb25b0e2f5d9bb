"""Levenberg's damping of Newton's method, for a density with nearly empty regions.

The Hessian cannot see a region that has no mass, so a step may raise a mode there by hundreds of
nats. Cutting the step short would hold back every other coefficient as well. So a step maximises
its quadratic model less ½ caution · Σ_k size_k · step_k², where size_k is the mean square of the
k-th function over the whole of its axes. The caution rises when a step is cut, and then decays.
"""

from anovaspline.newton import Step
from anovaspline.solve.objective import PenalisedLikelihood

# On 14 hard tables, a decay of 4 to 10 does equally well, and so does a threshold of 0.3 or 0.6.
_DECAY, _CUT = 6, 0.3
_NEGLIGIBLE = 0.01  # A caution that restrains a step less is dropped, which saves a factorisation.


def next_caution(step: Step[PenalisedLikelihood]) -> float:
    """Return the caution after a step: if it was cut, that which would have made it as short."""
    estimate = step.start.estimate
    if step.length == 1:
        matters = step.start.restraint(step.direction, step.slope) > _NEGLIGIBLE
        return estimate.caution / _DECAY * matters
    if not 0 < step.length < _CUT:
        return estimate.caution
    size = float(estimate.space.mean_squares @ step.direction**2)
    return estimate.caution + step.slope * (1 / step.length - 1) / size
