"""Newton's method, interleaved with updates of the smoothing and of the quadrature rule."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.integrate.belief import Belief, Integrator
from anovaspline.solve.estimate import Estimate, Problem
from anovaspline.solve.newton import Curvature, conjugate_gradients, line_search
from anovaspline.solve.rules import RuleCheck, integrator, refine
from anovaspline.solve.smoothing import FellnerSchall, freedom

MAX_STEPS = 200
_SMOOTHING_STEPS = 40
_STALL = 4
_ROUGH = 0.02  # The share of its gain that an approximate Newton step may leave.
_ROUNDING = 1e-12  # In C.
_AXIS_TOLERANCE = 0.015
_RECHECK = 0.01  # Nats per row that the fit may gain before its rules are checked again.


@dataclass(frozen=True, eq=False)
class Solution:
    """An estimate with what the solver knew when it stopped.

    `loglik` leaves out the base measures. `normalizer_error` is NaN until it is verified. A
    Monte Carlo fit that could not be verified keeps only a `share` of its departure from its guide.
    """

    estimate: Estimate
    integrator: Integrator
    belief: Belief
    curvature: Curvature
    step: Floats
    converged: bool
    loglik: float
    log_normalizer: float
    normalizer_error: float = np.nan
    share: float = 1.0

    @cached_property
    def freedom(self) -> Floats:
        """Each coefficient's effective degrees of freedom."""
        return freedom(self.estimate, self.curvature.variances())


def maximise(
    problem: Problem,
    estimate: Estimate,
    tolerance: float,
    steps: int = MAX_STEPS,
    tune: bool = True,
    refining: bool = True,
) -> Solution:
    """Take Newton steps until less than `tolerance` nats remain to be gained, or `steps` run out.

    Smoothing parameters move too if `tune`, and what they could gain counts as remaining. Rules
    grow as the density sharpens, if `refining`.
    """
    n, T = problem.n, problem.statistics(estimate.space)
    integral = integrator(problem, estimate)
    belief = integral.calibrate(estimate.θ)
    smoother = FellnerSchall(problem, estimate)
    length, unchecked, safe = 1.0, 0.0, estimate
    gains: list[float] = []
    for k in range(steps):
        problem.tick(f"{len(estimate.space.ranks)} terms")
        if refining and unchecked > _RECHECK * n:
            estimate, integral, belief = _resolve(problem, estimate, integral, belief, safe)
            unchecked, safe = 0.0, estimate
        θ, S = estimate.θ, estimate.precision
        gradient = T - n * belief.mean - S * θ
        curvature = Curvature(belief.cliques(), n, S)
        if curvature.exact:
            step = curvature.solve(gradient)
        else:
            product = partial(_hessian_product, belief, n, S)
            step = conjugate_gradients(
                product, curvature, gradient, _ROUGH if tolerance > 1e-7 * n else 1e-6
            )
        slope = float(gradient @ step)
        # Monte Carlo error in this gradient and in the last one both pass for a gain.
        noise = (
            0.0
            if belief.noise is None
            else n**2 * float(belief.noise @ curvature.solve(belief.noise))
        )
        smoothing, gain = estimate.smoothing, 0.0
        if tune and k < _SMOOTHING_STEPS:
            smoothing, gain = smoother.update(estimate, θ + step, curvature.variances())
        value = θ @ (T - S * θ / 2) - n * (belief.log_normalizer + 4 * belief.error + _ROUNDING)
        objective = partial(_objective, integral, n, T, S)
        found = line_search(objective, θ, step, value, slope - 2 * noise, min(4 * length, 1))
        length, belief = found or (0.0, belief)
        unchecked += length * slope / 2
        settled = slope / 2 + gain < tolerance
        if belief.noise is not None:
            # Steps far below the sampling error, about ½ nat a dimension, are of no use. Nor are
            # gains that the quadratic model promises but modes far from the data keep cancelling.
            enough = tolerance + 0.15 * freedom(estimate, curvature.variances()).sum() / 2
            gains.append(length * (1 - length / 2) * max(slope - 2 * noise, 0))
            stalled = len(gains) >= _STALL and sum(gains[-_STALL:]) < 2 * enough and slope < n
            settled = stalled or slope / 2 + gain < enough + 1.5 * noise
        # After a short step the curvature is stale, and after the last it must match the λ's.
        if settled or length < 0.25 or k == steps - 1:
            smoothing = estimate.smoothing
        estimate = replace(
            estimate, θ=θ + length * step, smoothing=smoothing, iterations=estimate.iterations + 1
        )
        if settled or not found:
            break
    loglik = float(estimate.θ @ T - n * belief.log_normalizer)
    converged = settled or (not found and slope < 1e-6 * n)
    return Solution(
        estimate, integral, belief, curvature, step, converged, loglik, belief.log_normalizer
    )


def _objective(
    integral: Integrator, n: float, T: Floats, S: Floats, θ: Floats
) -> tuple[float, Belief]:
    belief = integral.calibrate(θ)
    return θ @ (T - S * θ / 2) - n * belief.log_normalizer, belief


def _hessian_product(belief: Belief, n: float, S: Floats, v: Floats) -> Floats:
    return n * belief.product(v) + S * v


def _resolve(
    problem: Problem, estimate: Estimate, integral: Integrator, belief: Belief, safe: Estimate
) -> tuple[Estimate, Integrator, Belief]:
    """Refine the rules until each resolves its column's conditional densities.

    If a finer rule shows that the recent steps only hid mass between the nodes, the fit goes back
    to the last estimate that was `safe`.
    """
    while True:
        check = RuleCheck(problem, integral.field, estimate.θ, belief)
        errors = check.errors(estimate.sizes)
        if not (coarse := _coarse(errors)):
            return estimate, integral, belief
        estimate = refine(estimate, coarse)
        if typical := max(errors.values()) < 0.5:
            # The draws are still typical, so the rules can catch up before recalibrating.
            while coarse := _coarse(check.errors({j: estimate.sizes[j] for j in coarse})):
                estimate = refine(estimate, coarse)
        else:
            estimate = replace(estimate, θ=safe.θ, smoothing=safe.smoothing)
        integral = integrator(problem, estimate)
        belief = integral.calibrate(estimate.θ)
        if typical:
            return estimate, integral, belief


def _coarse(errors: dict[int, float]) -> list[int]:
    return [j for j, error in errors.items() if error > _AXIS_TOLERANCE]
