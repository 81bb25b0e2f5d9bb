"""A Monte Carlo fit's normaliser, from new runs, and its check by runs of another kind."""

import math

import numpy as np

from anovaspline.arrays import Floats, Ints
from anovaspline.integrate.integrator import Normalizer
from anovaspline.integrate.monte_carlo.annealing import Annealer, Effort, pool
from anovaspline.integrate.monte_carlo.integrator import MonteCarlo
from anovaspline.integrate.monte_carlo.scouts import hidden_mode
from anovaspline.space.monomials import LANES

# Runs from the proposal come in batches, until their standard error is within the aim, in nats.
_ISLANDS, _EFFORT, _MOST_BATCHES, _AIM = 16, Effort(2 * LANES, 0.3), 16, 0.02
_FAR_ISLANDS, _FAR_EFFORT = 8, Effort(LANES, 0.4)  # Those from the base measures.
_SCOUTS = 2048
_DISAGREEMENT = 3  # The standard errors by which the runs from afar may exceed C by chance.


def confirm(integrator: MonteCarlo, θ: Floats) -> Normalizer:
    """Return C on the integrator's rules, with an error that is as large as it was found to be.

    Runs from the proposal give the value, and their spread its standard error. They could all miss
    the same mode. So scouts look for one, and further runs start from the base measures, which know
    nothing of the proposal. Any mass that either finds is added to the error.
    """
    annealer, gibbs, rng = integrator.annealer, integrator.gibbs, integrator.rng

    def runs(start: Annealer, islands: int, effort: Effort) -> tuple[Floats, Ints]:
        return start.run(θ, start.start(np.zeros(islands * effort.size, int), rng), effort, rng)

    near = np.empty(0)
    for batches in range(1, _MOST_BATCHES + 1):
        more, state = runs(annealer, _ISLANDS, _EFFORT)
        C, error = pool(near := np.r_[near, more])
        if error <= _AIM or error * np.sqrt(batches / _MOST_BATCHES) > 2 * _AIM:
            break  # The aim is reached, or is out of reach.
    mode = hidden_mode(gibbs, θ, annealer.proposal, state, C, integrator.modes, _SCOUTS, rng)
    far, far_error = pool(runs(Annealer(gibbs, 0 * θ), _FAR_ISLANDS, _FAR_EFFORT)[0])
    missed = far - C if far - C > _DISAGREEMENT * np.hypot(error, far_error) else 0.0
    return Normalizer(C, math.hypot(error, mode.log_factor if mode else 0.0, missed))
