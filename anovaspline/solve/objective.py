"""The penalised log-likelihood, as an objective for Newton's method."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from anovaspline import newton
from anovaspline.arrays import Floats
from anovaspline.integrate.exact.integrator import Exact
from anovaspline.integrate.field import Field
from anovaspline.integrate.integrator import Clique
from anovaspline.likelihood.likelihood import Expansion
from anovaspline.solve.estimate import Estimate
from anovaspline.solve.hessian import InverseHessian, conjugate_gradients
from anovaspline.solve.problem import Problem, TooCostly, check_dimension
from anovaspline.solve.smoothing import edf

FIRST_REACH = 10.0  # About the most by which a first step changes a grouped coefficient.
ROUGH = 0.02  # The share of a step's gain that conjugate gradients may usually leave.
_ROUNDING = 1e-12  # Of C.
# At a maximum, θ · gradient is 0. Below minus so many nats per row, a far mode holds the mass.
_ADRIFT = 2.0
_BACKING = 0.9  # Each step back from such a mode multiplies θ by this.
_SLOWEST_PACE = 0.05  # A slower coefficient is all but unobserved, and not worth waiting for.


@dataclass(frozen=True, eq=False)
class PenalisedLikelihood(newton.Objective):
    """ℓ(θ) − ½ θᵀSθ, at the coefficients of an `estimate` and with its S."""

    problem: Problem
    estimate: Estimate
    integrator: Exact
    expansion: Expansion
    accuracy: float = ROUGH
    reach: float = FIRST_REACH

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
        """The precision that a step adds: the estimate's caution, and more for each group.

        Among hundreds of groups, some have next to no curvature where their rows are, and would
        cut every step short. Their damping vanishes with the gradient.
        """
        space, damping = (
            self.estimate.space,
            self.estimate.caution * self.estimate.space.mean_squares,
        )
        for s in space.grouped:
            damping[space.slices[s]] += np.abs(self.gradient[space.slices[s]]) / self.reach
        return damping

    @cached_property
    def _damped(self) -> InverseHessian:
        """The inverse that a step uses: damped, and with the information of complete rows."""
        if not (self.estimate.space.grouped or self.expansion.gaps or self.estimate.caution):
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
        if gaps := self.expansion.gaps:
            edfs = gaps.observed(edfs)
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

    def restraint(self, direction: Floats, slope: float) -> float:
        """Return the share of the curvature along a Newton direction that is due to caution."""
        estimate = self.estimate
        if not estimate.caution or slope <= 0:
            return 0.0
        return min(
            estimate.caution * float(estimate.space.mean_squares @ direction**2) / slope, 1 - 1e-9
        )

    def steadied(self) -> Self:
        """Return the objective at a smaller θ, if a mode away from the data holds the mass here.

        Finer rules or a dropped term can uncover one, and Newton's method is lost within it.
        """
        here = self
        while -here.θ @ here.gradient > _ADRIFT * self.problem.n:
            if (there := here.at(_BACKING * here.θ)).value <= here.value:
                break
            here = there
        return here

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
        return self.problem.n * _ROUNDING


def tree_for(problem: Problem, estimate: Estimate) -> Exact:
    """Return the junction tree of an estimate's space and rules, within the problem's limit."""
    evidence = problem.likelihood.evidence
    field = Field(estimate.space, estimate.sizes, evidence)
    return Exact(field, problem.cells, conditional=bool(evidence.features))


def penalised(problem: Problem, estimate: Estimate) -> PenalisedLikelihood | TooCostly:
    """Return the objective at an estimate, if its integrator is affordable."""
    integrator = tree_for(problem, estimate)
    if not integrator.affordable:
        return TooCostly(estimate)
    check_dimension(integrator.widest)
    expansion = problem.likelihood.expand(integrator, estimate.θ)
    return PenalisedLikelihood(problem, estimate, integrator, expansion)
