"""A fit whose integrals are sums over a junction tree."""

from dataclasses import dataclass, replace
from itertools import count
from typing import ClassVar

from anovaspline.integrate.exact.integrator import CHECKING, Exact
from anovaspline.integrate.field import Field
from anovaspline.integrate.rules import RuleCheck
from anovaspline.solve.estimate import Estimate
from anovaspline.solve.hessian import InverseHessian
from anovaspline.solve.maximise import maximise, refined
from anovaspline.solve.problem import Integration, Maximum, Outcome, Problem, TooCostly

# The error allowed in C: usually, and for one column or a stated space of up to three.
_TOLERANCE, _FINE_TOLERANCE = 1e-3, 1e-6
_LEFT = 5e-4  # Nats per row and column that a fit with free smoothing may leave ungained,
_LEFT_IF_PRECISE = 1e-11  # and nats per row that any other may.
_SLACK = 0.03  # Nats that a fit may lose to its own rules, once C itself is right.
# Newton's method only doubles a ridge's height at each step. A round must see the full height, or
# the next will plan its cliques for rules that prove too coarse.
_STEPS_IN_A_ROUND = 40
_CHEAP_CELLS = 300_000  # A tree of this size takes about a millisecond.


@dataclass(frozen=True)
class JunctionTreeIntegration(Integration):
    """Exact integration."""

    name: ClassVar[str] = "exact"
    is_exact: ClassVar[bool] = True

    def improve(self, problem: Problem, estimate: Estimate, tolerance: float) -> Outcome:
        return maximise(problem, estimate, tolerance, _STEPS_IN_A_ROUND)

    def inverse_hessian(self, problem: Problem, maximum: Maximum) -> InverseHessian:
        return InverseHessian(maximum.moments.cliques(), problem.n, maximum.estimate.precision)

    def conclude(self, problem: Problem, estimate: Estimate, precise: bool) -> Outcome:
        columns, n = estimate.varying, problem.n
        tolerance = _FINE_TOLERANCE if columns == 1 or (precise and columns <= 3) else _TOLERANCE
        if precise:
            estimate = _with_generous_rules(problem, estimate)
        tuned = any(problem.smoothing(s) is None for s in estimate.space.ranks)
        precise = precise or not tuned
        outcome: Outcome | None = None
        for attempt in count():
            if tuned:
                left = columns * estimate.worth(_LEFT, n)
                outcome = maximise(problem, estimate, left, tune=not attempt, last=not attempt)
                estimate = outcome.estimate
            if precise and not isinstance(outcome, TooCostly):
                outcome = maximise(problem, estimate, _LEFT_IF_PRECISE * n, tune=False, last=True)
            if not isinstance(outcome, Maximum):
                break
            problem.tick("checking the normaliser")
            # Finer rules cost much and gain little, so each attempt is more lenient.
            slack = tolerance if precise else _SLACK * (1 + 2 * attempt)
            θ, exact = outcome.estimate.θ, outcome.integrator
            assert isinstance(exact, Exact)
            if normalizer := exact.confirm(θ, outcome.moments, tolerance, slack):
                outcome.require_convergence()
                return replace(outcome, normalizer=normalizer)
            finer = refined(outcome.estimate, _coarse_columns(problem, outcome))
            if isinstance(finer, TooCostly):
                return finer
            estimate = finer
        assert outcome is not None
        return outcome


def _coarse_columns(problem: Problem, maximum: Maximum) -> list[int]:
    """Return the columns whose rules miss at least a quarter as much mass as the worst.

    They are judged at draws from finer rules if that is affordable, since those reach the mass
    that the fit's own rules miss.
    """
    estimate, field, moments = maximum.estimate, maximum.integrator.field, maximum.moments
    finer = Exact(field.finer(CHECKING))
    if finer.affordable:
        field, moments = finer.field, finer.moments(estimate.θ)
    errors = RuleCheck(field, estimate.θ, moments, problem.probes).errors(estimate.sizes)
    return [j for j in errors if errors[j] >= max(errors.values()) / 4]


def _with_generous_rules(problem: Problem, estimate: Estimate) -> Estimate:
    """Refine the rules while they are cheap, since θ is more sensitive to a rule than C is."""
    field = Field(estimate.space, estimate.sizes, problem.likelihood.evidence)
    for _ in range(5):
        if not Exact(finer := field.finer(), _CHEAP_CELLS).affordable:
            break
        field = finer
    return replace(estimate, sizes=dict(field.sizes))
