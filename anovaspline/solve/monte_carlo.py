"""A fit whose integrals are by annealing from a proposal."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from anovaspline.errors import ConvergenceError
from anovaspline.integrate.field import Field
from anovaspline.integrate.monte_carlo.annealing import Annealing, Guarded, row_moments
from anovaspline.likelihood.likelihood import Likelihood
from anovaspline.solve.estimate import Estimate
from anovaspline.solve.hessian import InverseHessian
from anovaspline.solve.maximise import maximise
from anovaspline.solve.objective import PenalisedLikelihood
from anovaspline.solve.problem import Integration, Outcome, Problem, TooCostly, check_dimension

_ANCHOR_ROWS = 1 << 14  # Their covariance only steadies the steps, so it need not be exact.
_FINAL_SWEEPS, _FINAL_STEPS = 32, 30
_LEFT = 0.01  # Nats per row that the last steps may leave, which is less than the error of C.
_AVERAGED_STEPS = 2
_TOLERANCE = 0.029  # With the allowance of 0.04 for unseen modes, that is an error of 0.05.
_SHARES = (1, 0.85, 0.7, 0.5)  # Of the way from the proposal to the maximum.


@dataclass(frozen=True)
class MonteCarloIntegration(Integration):
    """Annealing from a `seed`, with moments averaged over some further Gibbs `sweeps`."""

    seed: int
    sweeps: int = 8
    name: ClassVar[str] = "monte-carlo"
    is_exact: ClassVar[bool] = False
    rounds: ClassVar[int] = 2
    steps: ClassVar[int] = 12

    def integrator(self, likelihood: Likelihood, estimate: Estimate) -> Annealing:
        space, anchor = estimate.space, None
        check_dimension(space.dimension)
        if likelihood.table is not None:
            table = replace(likelihood.table, sample=likelihood.completed(likelihood.table.sample))
            sample = table.thinned(_ANCHOR_ROWS).sample
            _, anchor = row_moments(space, space.features(sample.y), sample.weights)
        rng = np.random.default_rng([self.seed, estimate.iterations])
        return Annealing(Field(space, estimate.sizes), estimate.proposal, rng, self.sweeps, anchor)

    def conclude(self, problem: Problem, estimate: Estimate, precise: bool) -> Outcome:
        """Average a few careful steps, and confirm the normaliser.

        If it cannot be confirmed, the model moves towards its proposal, whose normaliser is exact.
        """
        n, problem = problem.n, replace(problem, integration=replace(self, sweeps=_FINAL_SWEEPS))
        maximum = maximise(problem, estimate, _LEFT * n, _FINAL_STEPS)
        if isinstance(maximum, TooCostly):
            return maximum
        maximum.require_convergence()
        objective = PenalisedLikelihood(
            problem, maximum.estimate, maximum.integrator, maximum.expansion
        )
        for k in range(2, 2 + _AVERAGED_STEPS):
            problem.tick("averaging")
            trial = objective.at(
                objective.θ + maximum.inverse_hessian.solve(objective.gradient) / k
            )
            if trial.expansion.value > objective.expansion.value - objective.slack:
                objective = trial
        θ, proposal = objective.θ, objective.estimate.proposal
        fresh = Annealing(maximum.integrator.field, proposal, np.random.default_rng(self.seed))
        for share in _SHARES if proposal.any() else _SHARES[:1]:
            problem.tick("checking the normaliser")
            if share < 1:
                objective = objective.at(proposal + share * (θ - proposal))
            estimate, guarded = objective.estimate, objective.expansion.moments
            if normalizer := fresh.confirm(estimate.θ, guarded, _TOLERANCE, np.inf):
                assert isinstance(guarded, Guarded)
                note = (
                    f"The fit was moved {1 - share:.0%} of the way to a sparser model, so that its "
                    "normaliser could be confirmed."
                )
                return replace(
                    maximum,
                    estimate=estimate,
                    expansion=replace(objective.expansion, moments=guarded.particles),
                    inverse_hessian=InverseHessian(
                        objective.expansion.observed_information(guarded.particles.cliques()),
                        n,
                        estimate.precision,
                    ),
                    notes=(note,) * (share < 1),
                    normalizer=normalizer,
                )
        raise ConvergenceError(
            "Independent Monte Carlo runs disagree on the normaliser. Use terms='auto', which is "
            "integrated exactly, or more smoothing."
        )
