"""Newton's direction for a dense likelihood, without its Hessian."""

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.integrate.monte_carlo.scouts import anywhere
from anovaspline.likelihood.pseudo import PseudoLikelihood
from anovaspline.solve.dense.objectives import AnnealedLikelihood
from anovaspline.solve.dense.regressions import RegressionInverse
from anovaspline.solve.hessian import conjugate_gradients
from anovaspline.space.monomials import LANES

# How many points of each sort there are, and their share of the weight. Twice as many of the first
# two fit the benchmark tables no better.
_ROWS, _ROW_SHARE = 2048, 0.4
_PARTICLES, _PARTICLE_SHARE = 2048, 0.4
_BASE_DRAWS, _BASE_SHARE = 512, 0.002
_MODE_SHARE = 0.005  # That of each mode away from the data, besides any mass that it has.
_LEAST_SHARE = 0.1  # Of the pseudo-likelihood's information.
_ACCURACY = 1e-5  # The first iterations go to a few stiff directions, which dominate the residual.


class Curvature:
    """About n Cov[B] + S, as the covariance over some weighted points.

    Particles rarely visit an outlying row, so the data's own rows are among them. Draws of the base
    measures limit a step where there are no data, the more so the greater the `caution`. Each mode
    that was found there is held where it is. So few points underrate some of the `dimension`
    directions, and a share of the pseudo-likelihood's information makes up for that.
    """

    def __init__(
        self,
        here: AnnealedLikelihood,
        pseudo: PseudoLikelihood,
        inverse: RegressionInverse,
        dimension: float,
        caution: float,
    ) -> None:
        integrator, state = here.integrator, here.particles.state
        gibbs, (rows, weights) = integrator.gibbs, pseudo.some_rows(_ROWS)
        base = anywhere(gibbs, _BASE_DRAWS, integrator.rng)
        gibbs.sweep(0 * here.θ, base, integrator.rng)
        states = [
            (state[:, :: state.shape[1] // _PARTICLES], _PARTICLE_SHARE),
            (base, caution * _BASE_SHARE),
            *((mode, _MODE_SHARE + here.particles.hidden) for mode in integrator.modes),
        ]
        shares = [np.full((s.shape[1] // LANES, LANES), share / s.shape[1]) for s, share in states]
        shares.append(_ROW_SHARE * weights / weights.sum())
        self.points = np.concatenate([*(gibbs.features(s) for s, _ in states), rows])
        self.weights = np.concatenate(shares, dtype=np.float32) * np.float32(here.likelihood.n)
        self.monomials, self.inverse = gibbs.monomials, inverse
        self.share = max(2 * dimension / (dimension + 2 * (_ROWS + _PARTICLES)), _LEAST_SHARE)

    def times(self, v: Floats) -> Floats:
        """Return the product with a vector."""
        covariance = self.monomials.covariance_times(self.points, self.weights, v)
        return covariance + self.share * self.inverse.times(v) / 2 + self.inverse.precision * v

    def solve(self, gradient: Floats, iterations: int) -> Floats:
        """Return the step for a gradient, from so many iterations of conjugate gradients."""
        return conjugate_gradients(self.times, self.inverse.solve, gradient, _ACCURACY, iterations)
