"""Penalised maximum likelihood: Newton's method, with updates of the smoothing and the rules."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from anovaspline import newton
from anovaspline.arrays import Floats
from anovaspline.integrate.integrator import Clique, Integrator, Normalizer
from anovaspline.integrate.rules import RuleCheck
from anovaspline.likelihood.likelihood import Expansion, Gaps
from anovaspline.solve.estimate import Estimate
from anovaspline.solve.hessian import InverseHessian, conjugate_gradients
from anovaspline.solve.problem import Maximum, Outcome, Problem, TooCostly, check_dimension
from anovaspline.solve.smoothing import FellnerSchall, edf

_MAX_STEPS = 200
_SMOOTHING_STEPS = 40  # Then the λ's are held, so that one that wanders cannot stop convergence.
# A step that had to be cut will be cut again. Trying each at full length is about 20% slower.
_REGROWTH = 4
# About the most by which a step changes a grouped coefficient, at first. A full step multiplies
# that by the second number, and one that had to be cut divides it.
_FIRST_REACH, _REACH_GROWTH = 10.0, 3
# The many factors of grouped terms creep for dozens of steps. So they may leave this many nats for
# each edf, which is 2% of the sampling error.
_LEFT_IN_GROUPS = 0.01
_SHORT_STEP = 0.25  # After a shorter one, the Hessian is too stale to update the λ's with.
# The share of a step's gain that conjugate gradients may leave: usually, and in a fit whose
# tolerance is under `_PRECISE` nats per row.
_ROUGH, _FINE, _PRECISE = 0.02, 1e-6, 1e-7
_STUCK = 1e-6  # Where no step helps, a slope under this many nats per row is rounding error.
_ROUNDING = 1e-12  # Of C.
_RULE_ERROR = 0.015  # Nats that a rule may miss during the fit. C is made exact afterwards.
_RULE_FAILURE = 0.5  # A rule that misses this much has had mass hidden from it.
_RECHECK = 0.01  # Nats per row that the fit may gain before its rules are checked again.
# With Monte Carlo: the standard errors that a step may seem to lose, the share of the sampling
# error that may be left, the allowance for noise, and the steps over which a stall is judged.
_ERRORS, _LEFT, _NOISE, _STALL = 4, 0.15, 1.5, 4
# EM with noisy E-steps stops once what remains is within this multiple of their noise, but takes at
# least so many steps over the root of its pace.
_EM_NOISE, _EM_ROUNDS = 2, 1.5
_LAST_EM_ROUNDS = 5  # The same for the last fit, where noise elsewhere must not hide a slow term.
_EM_LAG = 0.02  # The share of the tolerance by which EM with exact E-steps may stop short.
_SLOWEST_PACE = 0.05  # A slower coefficient is all but unobserved, and not worth waiting for.
# A sound E-step leaves a slope within a few times the last. One that has found hidden mass leaves
# hundreds of times that. The line is drawn at this factor, plus these nats per row.
_JUMP, _JUMP_PER_ROW = 20, 0.1
_MOST_UNDONE = 4  # If a leap recurs on ever finer rules, they are not its cause.
_EM_MOST_NOISE = 0.25  # Nats per row. Noisier E-steps than that are no sign of a maximum.
_EM_STEPS, _EM_LEFT = 60, 0.02  # After so many steps, a slope of these nats per row is noise too.


@dataclass(frozen=True, eq=False)
class PenalisedLikelihood(newton.Objective):
    """ℓ(θ) − ½ θᵀSθ, at the coefficients of an `estimate` and with its S."""

    problem: Problem
    estimate: Estimate
    integrator: Integrator
    expansion: Expansion
    accuracy: float = _ROUGH
    reach: float = _FIRST_REACH

    @property
    def θ(self) -> Floats:  # type: ignore[override]
        """The coefficients."""
        return self.estimate.θ

    @cached_property
    def value(self) -> float:
        departure = self.estimate.departure(self.θ)
        return self.expansion.value - float(departure @ (self.estimate.precision * departure)) / 2

    @cached_property
    def gradient(self) -> Floats:
        return self.expansion.gradient - self.estimate.precision * self.estimate.departure(self.θ)

    @cached_property
    def _information(self) -> list[Clique]:
        return self.expansion.information()

    @cached_property
    def inverse_hessian(self) -> InverseHessian:
        """About (H + S)⁻¹, where H is the information of the observed cells."""
        information = self.expansion.observed_information(self._information)
        return InverseHessian(information, self.problem.n, self.estimate.precision)

    @cached_property
    def _damping(self) -> Floats:
        """The precision that a step adds to each grouped coefficient, so that none moves far.

        Among hundreds of groups, some have next to no curvature where their rows are, and would
        cut every step short. The damping vanishes with the gradient.
        """
        space, damping = self.estimate.space, np.zeros(len(self.θ))
        for s in space.grouped:
            damping[space.slices[s]] = np.abs(self.gradient[space.slices[s]]) / self.reach
        return damping

    @cached_property
    def _damped(self) -> InverseHessian:
        """The inverse that a step uses: damped, and with the information of complete rows."""
        if not (self.estimate.space.grouped or self.expansion.gaps):
            return self.inverse_hessian
        precision = self.estimate.precision + self._damping
        return InverseHessian(self._information, self.problem.n, precision)

    def edf(self) -> Floats:
        """Return about each coefficient's edf, from the factorisation that a step needs anyway.

        In a table of two grouping columns, a cell's edf is scaled by its observed over its expected
        rows, as in Takeuchi's criterion. That changes nothing on average, except where combinations
        never occur. Thousands of empty cells would otherwise hold λ up, and keep some of the mass.
        """
        space, damped = self.estimate.space, self._damped.variances
        edfs = edf(self.estimate, damped / np.maximum(1 - self._damping * damped, 1e-12))
        if (
            gaps := self.expansion.gaps
        ):  # An edf is h / (h + s), and only a share of h was observed.
            edfs = gaps.shares * edfs / (1 - (1 - gaps.shares) * edfs)
        for s in space.grouped:
            if len(s) > 1 and s == space.grouping(s):
                observed = self.expansion.T[space.slices[s]]
                expected = observed - self.expansion.gradient[space.slices[s]]
                cells = edfs[space.slices[s]]
                cells[:] = np.minimum(cells * observed / np.maximum(expected, 1e-12), 1)
        return edfs

    def direction(self) -> Floats:
        if self._damped.exact:
            return self._damped.solve(self.gradient)

        def product(v: Floats) -> Floats:
            return self.problem.n * self.expansion.information_times(v) + self._damped.precision * v

        return conjugate_gradients(product, self._damped.solve, self.gradient, self.accuracy)

    @cached_property
    def pace(self) -> float:
        """The least share of its distance that a coefficient closes in a step of EM.

        With information h, of which a share p was observed, and precision s, it is (ph + s) / (h +
        s).
        """
        shares = self.expansion.gaps.shares if self.expansion.gaps else 1.0
        paces = 1 - (1 - shares) * edf(self.estimate, self._damped.variances)
        return max(float(paces.min(initial=1)), _SLOWEST_PACE)

    def renewed(self, pace: float) -> Self:
        """Return the objective at the same θ, after an E-step if the rows have gaps."""
        return replace(
            self, expansion=self.problem.likelihood.renewed(self.integrator, self.expansion, pace)
        )

    def about_step(self, gradient: Floats) -> Floats:
        """Return about the step that another gradient would cause here."""
        return self._damped.solve(gradient)

    def imputation_noise(self) -> float:
        """Return the part of a step's slope that is due to the noise of the last E-step."""
        error = self.expansion.gaps.noise if self.expansion.gaps else None
        return 0.0 if error is None else float(error @ self.about_step(error))

    def at(self, θ: Floats) -> Self:
        expansion = self.problem.likelihood.expand(self.integrator, θ)
        return replace(self, estimate=self.estimate.at(θ), expansion=expansion)

    @property
    def slack(self) -> float:
        return self.problem.n * (_ERRORS * self.expansion.moments.error + _ROUNDING)

    @cached_property
    def noise(self) -> float:
        if (error := self.expansion.moments.noise) is None:
            return 0.0
        return self.problem.n**2 * float(error @ self.inverse_hessian.solve(error))


def penalised(problem: Problem, estimate: Estimate) -> PenalisedLikelihood | TooCostly:
    """Return the objective at an estimate, if its integrator is affordable."""
    integrator = problem.integration.integrator(problem.likelihood, estimate)
    if not integrator.affordable:
        return TooCostly(estimate)
    check_dimension(integrator.widest)
    expansion = problem.likelihood.expand(integrator, estimate.θ)
    return PenalisedLikelihood(problem, estimate, integrator, expansion)


def maximise(
    problem: Problem,
    estimate: Estimate,
    tolerance: float,
    steps: int = _MAX_STEPS,
    tune: bool = True,
    refining: bool = True,
) -> Outcome:
    """Take Newton steps until less than `tolerance` nats remain to be gained, or `steps` run out.

    If `tune`, the free smoothing parameters move too, and what they could gain counts as
    remaining. If `refining`, the quadrature rules grow as the density sharpens.
    """
    if isinstance(start := penalised(problem, estimate), TooCostly):
        return start
    accuracy = _ROUGH if tolerance > _PRECISE * problem.n else _FINE
    ascent = _Ascent(start, tolerance, steps, _SMOOTHING_STEPS * tune, refining)
    newton.maximise(replace(start, accuracy=accuracy), ascent.review, steps, _REGROWTH)
    return ascent.outcome


class _Ascent:
    """What happens between the Newton steps of one maximisation, and its `outcome`."""

    outcome: Outcome

    def __init__(
        self, start: PenalisedLikelihood, tolerance: float, steps: int, tuned: int, refining: bool
    ) -> None:
        self.problem, self.tolerance = start.problem, tolerance
        self.steps, self.tuned, self.refining = steps, tuned, refining
        self.smoother = FellnerSchall(start.problem.smoothing, start.estimate)
        self.gains: list[float] = []
        self.undone = 0
        self.checked, self.unchecked = start.estimate, 0.0  # And the nats gained since.

    def review(self, step: newton.Step[PenalisedLikelihood]) -> PenalisedLikelihood | None:
        """Stop, or return the step's end under updated smoothing parameters and rules."""
        start, end, n = step.start, step.end, self.problem.n
        self.problem.tick(f"{len(start.estimate.space.ranks)} terms")
        tuned, gain = start.estimate, 0.0
        if len(self.gains) < self.tuned:
            edfs, space = start.edf(), start.estimate.space
            tuned, gain = self.smoother.update(
                start.estimate, start.estimate.departure(start.θ + step.direction), edfs
            )
            gain -= _LEFT_IN_GROUPS * sum(edfs[space.slices[s]].sum() for s in space.grouped)
        self.gains.append(
            step.length * (1 - step.length / 2) * max(step.slope - 2 * start.noise, 0)
        )
        estimate = replace(end.estimate, iterations=end.estimate.iterations + 1)
        settled = self._is_settled(step, step.slope / 2 + gain)
        if settled or not step.length or len(self.gains) == self.steps:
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
            )
            return None
        if step.length >= _SHORT_STEP:
            estimate = estimate.with_smoothing_of(tuned)
        if len(self.gains) < self.tuned and estimate.space.grouped:
            estimate = estimate.recentred(end.expansion.moments.mean)
        reach = end.reach * (_REACH_GROWTH if step.length == 1 else step.length)
        following = replace(end, estimate=estimate, reach=max(reach, _FIRST_REACH))
        self.unchecked += step.length * step.slope / 2
        # An E-step would draw cells into any mass that the rules hide, and keep it there. That is
        # likeliest after a step that had to be cut, when it is also not safe to look ahead.
        gaps, cut = start.expansion.gaps, step.length < 1
        if self.refining and (self.unchecked > _RECHECK * n or (gaps and cut)):
            if isinstance(resolved := _resolved(following, self.checked), TooCostly):
                self.outcome = resolved
                return None
            self.checked, self.unchecked = resolved.estimate, 0.0
            following = replace(resolved, accuracy=end.accuracy, reach=following.reach)
        if not gaps:
            return following
        return self._unless_it_jumped(step, following.renewed(1.0 if cut else start.pace))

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
        if not self.problem.integration.integrator(self.problem.likelihood, finer).affordable:
            return renewed
        self.problem.likelihood.undo()
        self.undone, again = self.undone + 1, penalised(self.problem, finer)
        assert not isinstance(again, TooCostly)
        return replace(again, accuracy=renewed.accuracy, reach=renewed.reach)

    def _is_settled(self, step: newton.Step[PenalisedLikelihood], remaining: float) -> bool:
        start = step.start
        if start.expansion.gaps and not start.noise:
            return self._em_is_settled(step, remaining, start.expansion.gaps)
        if not start.noise:
            return remaining < self.tolerance
        # Steps far below the sampling error, about ½ nat a dimension, are of no use. Nor are gains
        # that the quadratic model promises but modes far from the data keep cancelling.
        enough = (
            self.tolerance + _LEFT * edf(start.estimate, start.inverse_hessian.variances).sum() / 2
        )
        stalled = len(self.gains) >= _STALL and sum(self.gains[-_STALL:]) < 2 * enough
        return (
            stalled and step.slope < self.problem.n
        ) or remaining < enough + _NOISE * start.noise

    def _em_is_settled(
        self, step: newton.Step[PenalisedLikelihood], remaining: float, gaps: Gaps
    ) -> bool:
        pace, steps, n = step.start.pace, len(self.gains), self.problem.n
        if steps >= _EM_STEPS and step.slope < _EM_LEFT * n:
            return True
        if gaps.noise is None:
            # A Newton step takes nearly all that remains, but one of EM only the observed share.
            lag = step.slope / 2 * (1 / pace - 1)
            return remaining < self.tolerance and lag < _EM_LAG * self.tolerance
        noise = min(_EM_NOISE * step.start.imputation_noise(), _EM_MOST_NOISE * n)
        rounds = _LAST_EM_ROUNDS if self.steps == _MAX_STEPS and self.tuned else _EM_ROUNDS
        return remaining < self.tolerance + noise and steps >= rounds / np.sqrt(pace)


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
    while coarse := [j for j, error in errors.items() if error > _RULE_ERROR]:
        if isinstance(finer := refined(estimate, coarse), TooCostly):
            return finer
        estimate = finer
        # Unless a rule failed, the check's draws are still typical and can judge the finer ones.
        errors = {} if failed else check.errors({j: estimate.sizes[j] for j in coarse})
    if not failed:
        return objective if estimate is objective.estimate else penalised(problem, estimate)
    earlier = penalised(problem, estimate.at(checked.θ).with_smoothing_of(checked))
    return earlier if isinstance(earlier, TooCostly) else _resolved(earlier, checked)


def refined(estimate: Estimate, columns: Iterable[int]) -> Estimate | TooCostly:
    """Return the estimate with finer rules for these columns, if their axes have any."""
    space = estimate.space
    finer = space.finer({j: estimate.sizes[j] for j in columns})
    for j, size in finer.items():
        if size > space.axes[j].largest_size:
            return TooCostly(estimate, j)
    return replace(estimate, sizes=estimate.sizes | finer)
