"""A fit whose integrals are by annealing from a proposal."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from anovaspline.data.sample import Sample
from anovaspline.integrate.integrator import Normalizer
from anovaspline.integrate.monte_carlo.confirm import confirm
from anovaspline.integrate.monte_carlo.integrator import MonteCarlo
from anovaspline.integrate.rules import RuleCheck
from anovaspline.solve.dense.ascent import Ascent, posterior, pseudo_likelihood
from anovaspline.solve.dense.regressions import RegressionInverse
from anovaspline.solve.estimate import Estimate
from anovaspline.solve.problem import Integration, Maximum, Problem

# The nats per row that a round's fit may leave ungained, and the last fit, which is about the error
# of C. Then the most steps that each takes by the likelihood itself.
_LEFT_IN_A_ROUND, _LEFT = 0.03, 0.015
_STEPS_IN_A_ROUND, _LAST_STEPS = 2, 12
_UNFINISHED = 0.2  # A fit that leaves more nats per row than this says so.
_MOST_ERROR = 0.05  # Of a C that counts as confirmed, in nats.
_SHARES = (1, 0.9, 0.75, 0.5, 0.25, 0)  # Of the way from the proposal to the maximum.
_COVARIANCE_ROWS = 4096  # Chosen by leverage, they give a standard error to a few per cent.
_RULE_DRAWS = 2048  # At which the rules' own error is measured.
_MEAN_SWEEPS = 8  # For the E[B] that the model keeps.


@dataclass(frozen=True, eq=False)
class MonteCarloIntegration(Integration):
    """Annealing from a `seed`. Each column is also regressed on the others, in some `rows`."""

    seed: int
    rows: Sample
    name: ClassVar[str] = "monte-carlo"
    is_exact: ClassVar[bool] = False

    def _ascent(self, problem: Problem, estimate: Estimate) -> Ascent:
        rng = np.random.default_rng([self.seed, estimate.iterations])
        return Ascent(problem, self.rows, estimate, rng)

    def improve(self, problem: Problem, estimate: Estimate, tolerance: float) -> Maximum:
        ascent = self._ascent(problem, estimate)
        tolerance = min(tolerance, _LEFT_IN_A_ROUND * problem.n)
        if not ascent.by_pseudo_likelihood(tolerance):
            ascent.by_likelihood(tolerance, _STEPS_IN_A_ROUND)
        return ascent.maximum()

    def conclude(self, problem: Problem, estimate: Estimate, precise: bool) -> Maximum:
        """If C cannot be confirmed, the model moves towards its proposal, whose C is exact."""
        ascent = self._ascent(problem, estimate)
        ascent.by_pseudo_likelihood(_LEFT * problem.n)
        ascent.by_likelihood(_LEFT * problem.n, _LAST_STEPS)
        maximum, here = ascent.maximum(), ascent.here
        θ, proposal = here.θ, maximum.estimate.proposal
        for share in _SHARES:
            problem.tick("checking the normaliser")
            if share < 1:
                here = here.at(proposal + share * (θ - proposal))
            normalizer = confirm(ascent.integrator, here.θ)
            # New runs that find more mass than the fit's own have found a mode that it ignored.
            surprise = normalizer.value - here.particles.seen - 3 * here.particles.error
            if max(normalizer.error, surprise) <= _MOST_ERROR:
                break
        here = here.averaged(_MEAN_SWEEPS)
        check = RuleCheck(ascent.integrator.field, here.θ, here.particles, {}, _RULE_DRAWS)
        error = math.hypot(normalizer.error, check.missed(maximum.estimate.sizes))
        maximum = replace(
            maximum,
            estimate=maximum.estimate.at(here.θ),
            expansion=here.expansion,
            normalizer=Normalizer(normalizer.value, error),
            notes=tuple(_notes(share, ascent.remaining / problem.n, error)),
        )
        return replace(maximum, inverse_hessian=self.inverse_hessian(problem, maximum))

    def inverse_hessian(self, problem: Problem, maximum: Maximum) -> RegressionInverse:
        assert isinstance(maximum.integrator, MonteCarlo)
        pseudo = pseudo_likelihood(problem, self.rows, maximum.integrator)
        regressions = pseudo.regressions(maximum.estimate.θ, _COVARIANCE_ROWS)
        return posterior(regressions, maximum.estimate, maximum.expansion, maximum.excess)


def _notes(share: float, remaining: float, error: float) -> Iterator[str]:
    if remaining > _UNFINISHED:
        yield (
            f"The Monte Carlo fit stopped short of its maximum, by up to {remaining:.2g} nats a "
            "row. Its normaliser holds all the same."
        )
    if share < 1:
        yield (
            f"The fit was moved {1 - share:.0%} of the way to a sparser model, so that its "
            "normaliser could be confirmed."
        )
    if error > _MOST_ERROR:
        yield (
            f"The normaliser is in doubt by {error:.2g} nats, because a ridge is too thin to "
            "integrate. With terms='auto', such a ridge may become a link."
        )
