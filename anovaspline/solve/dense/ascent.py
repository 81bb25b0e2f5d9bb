"""The ascent of a likelihood whose normaliser is known only by Monte Carlo.

It has two stages, and annealing judges both by the likelihood itself.

1. Newton's method on the pseudo-likelihood, which has no noise. Where the columns depend on each
   other in many weak ways, that does nearly all the work.
2. Newton's method on the likelihood, with moments from particles. The pseudo-likelihood is blind
   to the weights of clusters, to the length of a ridge and to hidden modes, and this is not.

In both, each column's regression on the others preconditions the steps and chooses the smoothing.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anovaspline import newton
from anovaspline.arrays import Floats
from anovaspline.data.sample import Sample
from anovaspline.integrate.field import Field
from anovaspline.integrate.integrator import Normalizer
from anovaspline.integrate.monte_carlo.annealing import Annealer
from anovaspline.integrate.monte_carlo.gibbs import Gibbs
from anovaspline.integrate.monte_carlo.integrator import MonteCarlo
from anovaspline.integrate.rules import RuleCheck
from anovaspline.likelihood.likelihood import Expansion
from anovaspline.likelihood.pseudo import PseudoLikelihood, Regression
from anovaspline.solve.dense.curvature import Curvature
from anovaspline.solve.dense.objectives import AnnealedLikelihood, PenalisedPseudoLikelihood
from anovaspline.solve.dense.regressions import RegressionInverse
from anovaspline.solve.estimate import Estimate
from anovaspline.solve.maximise import RULE_ERROR, SHORT_STEP, refined
from anovaspline.solve.problem import Maximum, Problem, TooCostly
from anovaspline.solve.smoothing import FellnerSchall, edf

_PSEUDO_STEPS = 6  # It usually settles in four.
_FEW_PARTICLES, _PARTICLES = 1024, 4096  # In a run that judges the first stage, and the second.
_REGRESSION_ROWS = 1536  # Enough to steer by. The last covariance takes more.
_STALE = 0.05  # Nats per row that the fit may gain before the regressions are made again.
_RETUNING = 0.003  # New λ's that gain fewer nats per row are not worth new factorisations.
_NOISE = 0.01  # Nats per row that a step's noise would cost, if the sweeps were independent.
_DRAWS_PER_ROW, _MOST_DRAWS = 2, 1 << 18  # They keep a step's noise below that of sampling.
_ITERATIONS, _NOISE_ITERATIONS = 30, 12  # Of conjugate gradients: for a step, and for its noise.
_HASTE = 1.3  # The tolerance grows so much in each step, since the later ones gain least.
_CUTS = 4  # A step that fails so often is given up, and the next is more cautious.
# A fit is spoilt if its C is in doubt by so many nats, or if it is so much worse than its proposal.
# It then keeps this share of its distance from the proposal, at most so many times over.
_SPOILT, _BACKING, _BACKINGS = 0.2, 0.8, 12


class Ascent:
    """A dense `estimate` as it improves, with the `expansion` of the likelihood there.

    The regressions are fitted to some `rows`, which stand for those of the problem. The estimate
    is never quite the maximum. `excess` is the variance that this adds, over that of sampling, and
    `remaining` is about the nats that further steps would gain.
    """

    inverse: RegressionInverse

    def __init__(
        self, problem: Problem, rows: Sample, estimate: Estimate, rng: np.random.Generator
    ) -> None:
        self.problem, self.rows, self.estimate, self.rng = problem, rows, estimate, rng
        self.smoother = FellnerSchall(problem.smoothing, estimate, pooled=True)
        self.excess, self.remaining = problem.n / rows.n, math.inf
        self._run(self._on_rules(_PARTICLES if estimate.has_ridge else _FEW_PARTICLES))
        self.pseudo = pseudo_likelihood(problem, rows, self.integrator)
        self._regress()

    @property
    def here(self) -> AnnealedLikelihood:
        """The objective at the estimate."""
        likelihood, precision = self.problem.likelihood, self.estimate.precision
        return AnnealedLikelihood(likelihood, self.integrator, self.expansion, precision)

    def by_pseudo_likelihood(self, tolerance: float) -> bool:
        """Move to its maximum, and tell whether Akaike's criterion for the likelihood allowed that.

        On a ridge it never would: the conditionals then say nothing of most of the space.
        """
        start, inverse, n = self.estimate, self.inverse, self.problem.n
        if start.has_ridge:
            return False
        least = self.expansion.value - self._edf().sum() - self.here.slack
        for _ in range(_PSEUDO_STEPS):
            objective = PenalisedPseudoLikelihood(self.estimate.θ, self.pseudo, self.inverse)
            step = newton.damped_step(objective)
            if step.slope / 2 + self._take(step) < tolerance:
                break
        for share in (1, 0.5):
            there = self.here.at(start.θ + share * (self.estimate.θ - start.θ))
            if there.expansion.value - self._edf().sum() > least:
                self._arrive(there.expansion)
                self.excess = max(n / self.rows.n - share, 0)
                return share == 1
        self.estimate, self.inverse = start, inverse
        self.smoother = FellnerSchall(self.problem.smoothing, start, pooled=True)
        return False

    def by_likelihood(self, tolerance: float, steps: int) -> None:
        """Take at most so many steps, until what remains is within the tolerance or the noise.

        Two halves of the particles show how much of a step's promise is noise, and the step is
        shortened by that share, as in the James–Stein estimator.
        """
        if self.integrator.particles < _PARTICLES:
            self._run(self.integrator.afresh(_PARTICLES))
        caution, n = 1.0, self.problem.n
        for _ in range(steps):
            self._back_off()
            here, dimension = self.here, max(self._edf().sum(), 1)
            # The mean of B over N independent draws costs about edf / 2N nats a row.
            draws = max(dimension / (2 * _NOISE), min(_DRAWS_PER_ROW * n, _MOST_DRAWS))
            here = here.averaged(math.ceil(draws / _PARTICLES))
            curvature = Curvature(here, self.pseudo, self.inverse, dimension, caution)
            error = n * here.particles.noise
            noise = float(error @ curvature.solve(error, _NOISE_ITERATIONS))
            direction = curvature.solve(here.gradient, _ITERATIONS)
            slope = float(here.gradient @ direction)
            signal = 1 - noise / slope if slope > noise else 0.0
            step = newton.damped_step(replace(here, step=signal * direction), cuts=_CUTS)
            share, own = signal * step.length, max(noise / dimension, n / draws)
            self.excess = (1 - share) ** 2 * self.excess + share**2 * own
            self.remaining = slope / 2 - noise
            if step.length == 1:  # A full step that gains little has shown its promise to be empty.
                self.remaining = min(self.remaining, step.end.value - here.value + here.slack)
            self.remaining += self._take(step)
            self._arrive(step.end.expansion)
            if self.remaining < tolerance + n * here.particles.error:  # No run could show less.
                break
            tolerance *= _HASTE
            caution = max(caution / (2 if step.length == 1 else max(step.length, 0.1)), 1)
            if not step.length:  # The trials may have found a mode that this run had missed.
                self._run(self.integrator.afresh(_PARTICLES))

    def maximum(self) -> Maximum:
        """Return where the ascent stands, with a normaliser that is not yet confirmed."""
        estimate, expansion = self.estimate, self.expansion
        inverse = posterior(self.inverse.regressions, estimate, expansion, self.excess)
        C = Normalizer(expansion.moments.log_normalizer, np.nan)
        return Maximum(
            estimate, self.integrator, expansion, inverse, 0 * estimate.θ, True, C, (), self.excess
        )

    def _on_rules(self, particles: int) -> MonteCarlo:
        gibbs = Gibbs(Field(self.estimate.space, self.estimate.sizes))
        return MonteCarlo(Annealer(gibbs, self.estimate.proposal), particles, self.rng)

    def _run(self, integrator: MonteCarlo) -> None:
        self.integrator = integrator
        self.expansion = self.problem.likelihood.expand(integrator, self.estimate.θ)

    def _regress(self) -> None:
        regressions = self.pseudo.regressions(self.estimate.θ, _REGRESSION_ROWS)
        self.inverse, self._gained = RegressionInverse(regressions, self.estimate.precision), 0.0

    def _edf(self) -> Floats:
        edfs, gaps = edf(self.estimate, self.inverse.variances), self.expansion.gaps
        return gaps.observed(edfs) if gaps else edfs

    def _take(self, step: newton.Step[Any]) -> float:
        """Move to the end of a step and update the λ's. Return about what that update gains."""
        start = self.estimate
        self.problem.tick(f"{len(start.space.ranks)} terms")
        tuned, gain = self.smoother.update(start, step.end.θ, self._edf())
        moved = replace(start, θ=step.end.θ, iterations=start.iterations + 1)
        retuned = step.length >= SHORT_STEP and gain > _RETUNING * self.problem.n
        self.estimate = moved.with_smoothing_of(tuned) if retuned else moved
        self._gained += step.length * step.slope / 2
        if self._gained > _STALE * self.problem.n:
            self._regress()
        elif retuned:
            self.inverse = RegressionInverse(self.inverse.regressions, self.estimate.precision)
        return gain

    def _arrive(self, expansion: Expansion) -> None:
        """Stand where a run has been made, with an E-step if the rows have gaps."""
        self.estimate = self.estimate.at(expansion.θ)
        self.expansion = self.problem.likelihood.renewed(self.integrator, expansion, 1.0)
        if (resolved := self._resolved()) is not self.estimate:
            self.estimate = resolved
            self._run(self._on_rules(self.integrator.particles))
        if expansion.gaps or self.pseudo.stars is not self.integrator.gibbs.stars:
            self.pseudo = pseudo_likelihood(self.problem, self.rows, self.integrator)

    def _resolved(self) -> Estimate:
        """Return the estimate on rules that resolve its conditionals, as far as is affordable."""
        estimate, integrator, sizes = self.estimate, self.integrator, self.estimate.sizes
        check = RuleCheck(integrator.field, estimate.θ, self.expansion.moments, self.problem.probes)
        while coarse := [j for j, error in check.errors(sizes).items() if error > RULE_ERROR]:
            finer = refined(estimate, coarse)
            if isinstance(finer, TooCostly) or not integrator.can_refine(finer.sizes):
                break
            estimate, sizes = finer, {j: finer.sizes[j] for j in coarse}
        return estimate

    def _back_off(self) -> None:
        """Move towards the proposal for as long as a mode far from the data spoils the fit."""
        here, proposal, T = self.here, self.estimate.proposal, self.expansion.T / self.problem.n
        least = proposal @ T - self.integrator.annealer.log_normalizer
        for _ in range(_BACKINGS):
            loss = float(least - (here.θ @ T - here.particles.log_normalizer))
            if max(here.particles.error, here.particles.hidden, loss) < _SPOILT:
                break
            if (there := here.at(proposal + _BACKING * (here.θ - proposal))).value < here.value:
                break
            here = there
        self.estimate, self.expansion = self.estimate.at(here.θ), here.expansion


def pseudo_likelihood(problem: Problem, rows: Sample, integrator: MonteCarlo) -> PseudoLikelihood:
    """Return that of some rows, completed and weighted to stand for all those of a problem."""
    rows = problem.likelihood.completed(rows)
    rows = replace(rows, weights=rows.weights * (problem.n / rows.n))
    return PseudoLikelihood(integrator.gibbs.stars, rows)


def posterior(
    regressions: Sequence[Regression], estimate: Estimate, expansion: Expansion, excess: float
) -> RegressionInverse:
    """Return the covariance of θ, less sure for any empty cells and for an ascent's `excess`."""
    shares = expansion.gaps.shares if expansion.gaps else np.ones(len(estimate.θ))
    return RegressionInverse(regressions, estimate.precision, shares / (1 + excess))
