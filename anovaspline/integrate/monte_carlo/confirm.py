"""An independent estimate of a Monte Carlo fit's normaliser, with a search for hidden modes."""

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.integrate.field import Field
from anovaspline.integrate.integrator import Normalizer
from anovaspline.integrate.monte_carlo.gibbs import Gibbs, Path, pool

_ISLANDS = np.zeros(32, dtype=int)  # Independent runs, enough to estimate their spread.
# The particles in an island, the sweeps at each β, and the share of the tolerance to reach. The
# cheapest effort must do better, since its error is the likeliest to be understated.
_EFFORTS = ((512, 1, 0.69), (1024, 3, 1.0), (2048, 8, 1.0))
_FINER = 1.3  # The size of these quadrature rules, over that of the fit's own.
_FAR_SPREAD, _FAR_PARTICLES = 0.35, 512  # For the runs from afar: from the base measures.
_RULE_ERROR = 5e-4  # Half of what an exact fit allows its rules.
_BEYOND = 1.15  # The β at which a mode that matters at β = 1 would be overwhelming.
_MOST_ERROR_BEYOND = 0.2  # Runs that disagree by more nats there are meeting such a mode.
# There, the runs from afar have found a mode if their C is higher by three standard errors. That
# margin has a cap and a floor, in nats, so that no run excuses or condemns everything.
_MOST_MARGIN, _LEAST_MARGIN = 0.5, 0.05
_UNSEEN = 0.04  # The largest allowance for unseen mass. Runs from afar are noisier on ridges.
_MOST_ADDED = 0.3  # Nats that the runs from afar may add before the fit itself is in doubt.


def confirm(
    field: Field, θ: Floats, proposal: Floats, tolerance: float, rng: np.random.Generator
) -> Normalizer | None:
    """Return C and its error, or `None` if it cannot be trusted to within `tolerance` nats.

    Runs from the proposal must agree with each other. Runs from the base measures must not find
    much more mass, either at θ or a little beyond it, where a hidden mode would have grown.
    """
    path = Path(proposal, θ, (1, _BEYOND))
    gibbs = Gibbs(field.finer(_FINER))
    for particles, sweeps, share in _EFFORTS:
        (runs, _), (further, state) = gibbs.anneal(path, _ISLANDS, particles, rng, sweeps)
        C, error = pool(runs)
        if error <= share * tolerance:
            break
    else:
        return None
    # The proposal shows what the rules still miss, which no number of runs would.
    shift = path.exact_start(gibbs.field.finer()) - path.exact_start(gibbs.field)
    C, error = C + shift, float(np.hypot(error, abs(shift) + _RULE_ERROR))

    def from_afar(end: Floats, islands: int) -> tuple[float, float]:
        outward = Path(0 * end, end, spread=_FAR_SPREAD)
        return pool(next(gibbs.anneal(outward, _ISLANDS[:islands], _FAR_PARTICLES, rng))[0])

    beyond = proposal + _BEYOND * (θ - proposal)
    (near, near_error), (far, far_error) = pool(further), from_afar(beyond, 8)
    margin = min(3 * np.hypot(near_error, far_error), _MOST_MARGIN) + _LEAST_MARGIN
    hidden = far - near > margin
    if hidden or near_error > _MOST_ERROR_BEYOND or gibbs.hidden_mass(beyond, state[:, ::8], rng):
        return None
    # Runs from the proposal can all miss a small mode, and agree closely. So C is no surer than
    # the runs from afar, which add any such mass that they find.
    far, far_error = from_afar(θ, len(_ISLANDS))
    if far - C > _MOST_ADDED:
        return None
    value = far if far - C > far_error else C
    return Normalizer(value, float(np.hypot(error, min(far_error, _UNSEEN))))
