"""Penalised maximum likelihood: Newton's method, with updates of the smoothing and the rules."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from anovaspline import newton
from anovaspline.integrate.integrator import Normalizer
from anovaspline.integrate.rules import RuleCheck
from anovaspline.solve.caution import next_caution
from anovaspline.solve.estimate import Estimate
from anovaspline.solve.objective import FIRST_REACH, ROUGH, PenalisedLikelihood, penalised, tree_for
from anovaspline.solve.problem import Maximum, Outcome, Problem, TooCostly
from anovaspline.solve.smoothing import FellnerSchall
from anovaspline.solve.stopping import Stopping

_MAX_STEPS = 200
_SMOOTHING_STEPS = 40  # Then the λ's are held, so that one that wanders cannot stop convergence.
# A step after one that was cut very short will be cut again, so it starts at this multiple of that.
_REGROWTH = 16
# The many factors of grouped terms creep for dozens of steps. So they may leave this many nats for
# each edf, which is 2% of the sampling error.
_LEFT_IN_GROUPS = 0.01
SHORT_STEP = 0.25  # After a shorter one, the Hessian is too stale to update the λ's with.
# In a fit whose tolerance is under `_PRECISE` nats per row, conjugate gradients may leave only the
# share `_FINE` of a step's gain.
_FINE, _PRECISE = 1e-6, 1e-7
# A full step multiplies the reach of the next by this, and one that had to be cut divides it.
_REACH_GROWTH = 3
_SMALL_STEP = 0.01  # Nats per row. After a larger step, it is not safe for an E-step to look ahead.
_MOST_RESTRAINT = 0.9  # Of a step after which the λ's are updated.
_STUCK = 1e-6  # Where no step helps, a slope under this many nats per row is rounding error.
RULE_ERROR = 0.015  # Nats that a rule may miss during the fit. C is made exact afterwards.
_RULE_FAILURE = 0.5  # A rule that misses this much has had mass hidden from it.
_RECHECK = 0.01  # Nats per row that the fit may gain before its rules are checked again.
# A sound E-step leaves a slope within a few times the last. One that has found hidden mass leaves
# hundreds of times that. The line is drawn at this factor, plus these nats per row.
_JUMP, _JUMP_PER_ROW = 20, 0.1
_MOST_UNDONE = 4  # If a leap recurs on ever finer rules, they are not its cause.


def maximise(
    problem: Problem,
    estimate: Estimate,
    tolerance: float,
    steps: int = _MAX_STEPS,
    tune: bool = True,
    refining: bool = True,
    last: bool = False,
) -> Outcome:
    """Take Newton steps until less than `tolerance` nats remain to be gained, or `steps` run out.

    If `tune`, the free smoothing parameters move too, and what they could gain counts as
    remaining. If `refining`, the quadrature rules grow as the density sharpens. In the `last`
    fit of a model, EM waits for its slowest coefficient.
    """
    if isinstance(start := penalised(problem, estimate), TooCostly):
        return start
    start = start.steadied()
    accuracy = ROUGH if tolerance > _PRECISE * problem.n else _FINE
    ascent = _Ascent(start, Stopping(tolerance, last), steps, _SMOOTHING_STEPS * tune, refining)
    newton.maximise(replace(start, accuracy=accuracy), ascent.review, steps, _REGROWTH)
    return ascent.outcome


class _Ascent:
    """What happens between the Newton steps of one maximisation, and its `outcome`."""

    outcome: Outcome

    def __init__(
        self, start: PenalisedLikelihood, stopping: Stopping, steps: int, tuned: int, refining: bool
    ) -> None:
        self.problem, self.stopping = start.problem, stopping
        self.steps, self.tuned, self.refining = steps, tuned, refining
        self.smoother = FellnerSchall(start.problem.smoothing, start.estimate)
        self.taken = self.undone = 0
        self.checked, self.unchecked = start.estimate, 0.0  # And the nats gained since.

    def review(self, step: newton.Step[PenalisedLikelihood]) -> PenalisedLikelihood | None:
        """Stop, or return the step's end under updated smoothing parameters and rules."""
        start, end, n = step.start, step.end, self.problem.n
        self.problem.tick(f"{len(start.estimate.space.ranks)} terms")
        tuned, gain = start.estimate, 0.0
        if self.taken < self.tuned:
            edfs, space = start.edf(), start.estimate.space
            tuned, gain = self.smoother.update(
                start.estimate, start.estimate.departure(start.θ + step.direction), edfs
            )
            gain -= _LEFT_IN_GROUPS * sum(edfs[space.slices[s]].sum() for s in space.grouped)
        self.taken += 1
        iterations, caution = end.estimate.iterations + 1, next_caution(step)
        estimate = replace(end.estimate, iterations=iterations, caution=caution)
        overdue = iterations - self.problem.patience if self.smoother.free.any() else 0
        # Caution hides part of what remains, and leaves the edf too rough to update the λ's with.
        restraint = start.restraint(step.direction, step.slope)
        remaining = step.slope / 2 / (1 - restraint) + gain
        settled = self.stopping.hurried(overdue).is_settled(step, remaining, self.taken)
        if step.length < SHORT_STEP or restraint > _MOST_RESTRAINT:
            tuned = start.estimate
        if settled or not step.length or self.taken == self.steps:
            converged = settled or (not step.length and step.slope < _STUCK * n)
            unconfirmed = Normalizer(end.expansion.moments.log_normalizer, np.nan)
            self.outcome = Maximum(
                estimate,
                end.integrator,
                end.expansion,
                start.inverse_hessian,
                step.direction,
                converged,
                unconfirmed,
                retuned=tuned,
            )
            return None
        estimate = estimate.with_smoothing_of(tuned)
        if self.taken < self.tuned and estimate.space.grouped:
            estimate = estimate.recentred(end.expansion.moments.mean)
        reach = end.reach * (_REACH_GROWTH if step.length == 1 else step.length)
        following = replace(end, estimate=estimate, reach=max(reach, FIRST_REACH))
        self.unchecked += step.length * step.slope / 2
        # An E-step would draw cells into any mass that the rules hide, and keep it there. That is
        # likeliest after a step that had to be cut, when it is also not safe to look ahead.
        gaps, cut = start.expansion.gaps, step.length < 1
        if self.refining and (self.unchecked > _RECHECK * n or (gaps and cut)):
            resolved = _resolved(following, self.checked)
            if isinstance(resolved, TooCostly) and self.stopping.last and self.taken < self.tuned:
                # The smoothing that the last sound rules could bear costs less than a lost term.
                self.tuned = 0
                resolved = penalised(self.problem, replace(self.checked, iterations=iterations))
            if isinstance(resolved, TooCostly):
                self.outcome = resolved
                return None
            self.checked, self.unchecked = resolved.estimate, 0.0
            following = replace(resolved, accuracy=end.accuracy, reach=following.reach)
        if not gaps:
            return following
        small = not cut and step.slope / 2 < _SMALL_STEP * n
        return self._unless_it_jumped(step, following.renewed(start.pace if small else 1.0))

    def _unless_it_jumped(
        self, step: newton.Step[PenalisedLikelihood], renewed: PenalisedLikelihood
    ) -> PenalisedLikelihood:
        """Return the objective after an E-step, unless that found mass between the rules' nodes.

        The chains probe far more places than a check of the rules does. If they run off to such
        mass, the gradient leaps. Both steps are then undone, and the worst term gets finer rules.
        """
        start, space = step.start, step.start.estimate.space
        slopes = renewed.gradient * start.about_step(renewed.gradient)
        if not self.refining or slopes.sum() <= _JUMP * step.slope + _JUMP_PER_ROW * self.problem.n:
            return renewed
        worst = max(
            (s for s in space.ranks if len(s) > 1),
            key=lambda s: slopes[space.slices[s]].sum(),
            default=(),
        )
        earlier = renewed.estimate.at(start.θ).with_smoothing_of(start.estimate)
        finer = refined(earlier, set(worst) & earlier.sizes.keys())
        if (
            isinstance(finer, TooCostly)
            or finer.sizes == earlier.sizes
            or self.undone == _MOST_UNDONE
        ):
            return renewed
        if not tree_for(self.problem, finer).affordable:
            return renewed
        self.problem.likelihood.undo()
        self.undone, again = self.undone + 1, penalised(self.problem, finer)
        assert not isinstance(again, TooCostly)
        return replace(again, accuracy=renewed.accuracy, reach=renewed.reach)


def _resolved(objective: PenalisedLikelihood, checked: Estimate) -> PenalisedLikelihood | TooCostly:
    """Refine the rules until each resolves its column's full conditional distributions.

    If a finer rule shows that the recent steps only hid mass between the nodes, the coefficients go
    back to those that were last `checked`.
    """
    problem, estimate = objective.problem, objective.estimate
    field, moments = objective.integrator.field, objective.expansion.moments
    check = RuleCheck(field, estimate.θ, moments, problem.probes)
    errors = check.errors(estimate.sizes)
    failed = max(errors.values(), default=0) >= _RULE_FAILURE
    while coarse := [j for j, error in errors.items() if error > RULE_ERROR]:
        if isinstance(finer := refined(estimate, coarse), TooCostly):
            return finer
        estimate = finer
        # Unless a rule failed, the check's draws are still typical and can judge the finer ones.
        errors = {} if failed else check.errors({j: estimate.sizes[j] for j in coarse})
    if not failed:
        if estimate is objective.estimate:
            return objective
        finer_fit = penalised(problem, estimate)
        return finer_fit if isinstance(finer_fit, TooCostly) else finer_fit.steadied()
    earlier = penalised(problem, estimate.at(checked.θ).with_smoothing_of(checked))
    return earlier if isinstance(earlier, TooCostly) else _resolved(earlier.steadied(), checked)


def refined(estimate: Estimate, columns: Iterable[int]) -> Estimate | TooCostly:
    """Return the estimate with finer rules for these columns, if their axes have any."""
    space = estimate.space
    finer = space.finer({j: estimate.sizes[j] for j in columns})
    for j, size in finer.items():
        if size > space.axes[j].largest_size:
            return TooCostly(estimate, j)
    return replace(estimate, sizes=estimate.sizes | finer)
