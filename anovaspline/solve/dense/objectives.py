"""The two functions that a dense fit ascends."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from anovaspline import newton
from anovaspline.arrays import Floats
from anovaspline.integrate.monte_carlo.integrator import MonteCarlo, Particles
from anovaspline.likelihood.likelihood import Expansion, Likelihood
from anovaspline.likelihood.pseudo import PseudoLikelihood
from anovaspline.solve.dense.regressions import RegressionInverse
from anovaspline.solve.hessian import conjugate_gradients

_ACCURACY, _ITERATIONS = 1e-5, 40  # Of conjugate gradients.
_ROUNDING = 1e-6  # The relative error of a pseudo-likelihood in single precision.
# A step may seem to lose so many standard errors of C, and so many nats per row besides.
_ERRORS, _LEAST_LOSS = 2, 0.005
_PLUNGE = 0.1  # A trial that loses so many nats per row has raised a mode away from the data.


@dataclass(frozen=True, eq=False)
class PenalisedPseudoLikelihood(newton.Objective):
    """Half the sum of the columns' penalised regressions, which count each pair twice."""

    θ: Floats
    likelihood: PseudoLikelihood
    inverse: RegressionInverse

    @cached_property
    def _precision(self) -> Floats:
        return self.inverse.counts * self.inverse.precision

    @cached_property
    def _unpenalised(self) -> tuple[float, Floats]:
        return self.likelihood.at(self.θ)

    @property
    def value(self) -> float:
        return (self._unpenalised[0] - float(self._precision @ self.θ**2) / 2) / 2

    @property
    def gradient(self) -> Floats:
        return (self._unpenalised[1] - self._precision * self.θ) / 2

    def direction(self) -> Floats:
        def product(v: Floats) -> Floats:
            return (self.inverse.times(v) + self._precision * v) / 2

        solve = self.inverse.solve
        return conjugate_gradients(product, solve, self.gradient, _ACCURACY, _ITERATIONS)

    def at(self, θ: Floats) -> Self:
        return replace(self, θ=θ)

    @property
    def slack(self) -> float:
        return _ROUNDING * abs(self.value)


@dataclass(frozen=True, eq=False)
class AnnealedLikelihood(newton.Objective):
    """ℓ(θ) − ½ θᵀSθ as one run estimates it, with the `step` that is to be tried from there."""

    likelihood: Likelihood
    integrator: MonteCarlo
    expansion: Expansion
    precision: Floats
    step: Floats | None = None

    @property
    def θ(self) -> Floats:  # type: ignore[override]
        """The coefficients."""
        return self.expansion.θ

    @property
    def particles(self) -> Particles:
        """The end of the run."""
        assert isinstance(self.expansion.moments, Particles)
        return self.expansion.moments

    def averaged(self, sweeps: int) -> Self:
        """Return the same run, with its moments averaged over so many further sweeps."""
        moments = replace(self.particles, sweeps=sweeps)
        return replace(self, expansion=replace(self.expansion, moments=moments))

    @property
    def value(self) -> float:
        return self.expansion.value - float(self.precision @ self.θ**2) / 2

    @property
    def gradient(self) -> Floats:
        return self.expansion.gradient - self.precision * self.θ

    def direction(self) -> Floats:
        assert self.step is not None
        return self.step

    def at(self, θ: Floats) -> Self:
        """The integrator remembers any mode that spoils the trial, so that later steps avoid it."""
        trial = replace(self, expansion=self.likelihood.expand(self.integrator, θ))
        if trial.expansion.value < self.expansion.value - _PLUNGE * self.likelihood.n:
            self.integrator.remember(trial.particles.risen(θ - self.θ))
        return trial

    @property
    def slack(self) -> float:
        doubt = _ERRORS * self.particles.error + self.particles.hidden / 2
        return self.likelihood.n * (doubt + _LEAST_LOSS)
