"""A penalised likelihood to maximise, and the two ways in which an attempt at that can end."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

from anovaspline.arrays import Floats
from anovaspline.axes.axis import Features
from anovaspline.errors import ConvergenceError, TooLargeError
from anovaspline.integrate.exact.integrator import MAX_CELLS
from anovaspline.integrate.integrator import Integrator, Moments, Normalizer
from anovaspline.likelihood.likelihood import Expansion, Likelihood
from anovaspline.solve.estimate import Estimate, Smoothing
from anovaspline.solve.hessian import InverseHessian
from anovaspline.solve.smoothing import edf

MAX_CLIQUE_DIMENSION = 8000  # One block of the Hessian then takes half a gigabyte.


@dataclass(frozen=True, eq=False)
class Posterior:
    """What a `Maximum` knows of θ, without the junction tree or the particles that found it."""

    estimate: Estimate
    inverse_hessian: InverseHessian
    edf: Floats
    excess: float


@dataclass(frozen=True, eq=False)
class Maximum:
    """An estimate at which the solver stopped, with what it knew there.

    Attributes
    ----------
    inverse_hessian
        The posterior covariance of θ.
    direction
        The last Newton direction, which does not shrink if the maximum lies at infinity.
    normalizer
        C. Its error is NaN until it has been confirmed.
    notes
        What had to be done to confirm it, for the user.
    excess
        The variance of the solver's own error in θ, over that of sampling. The posterior
        covariance allows for it, as if there were 1 + excess times fewer rows.
    retuned
        An estimate with the smoothing that one more step would have used.
    """

    estimate: Estimate
    integrator: Integrator
    expansion: Expansion
    inverse_hessian: InverseHessian
    direction: Floats
    converged: bool
    normalizer: Normalizer
    notes: tuple[str, ...] = ()
    excess: float = 0.0
    retuned: Estimate | None = None

    @property
    def moments(self) -> Moments:
        """The moments of the fitted density."""
        return self.expansion.moments

    @property
    def loglik(self) -> float:
        """The log-likelihood with the best known C, and without the base measures."""
        correction = self.normalizer.value - self.moments.log_normalizer
        return self.expansion.value - self.expansion.n * correction

    @cached_property
    def edf(self) -> Floats:
        """Each coefficient's effective degrees of freedom."""
        return edf(self.estimate, self.inverse_hessian.variances)

    @property
    def posterior(self) -> Posterior:
        """The estimate with its uncertainty."""
        return Posterior(self.estimate, self.inverse_hessian, self.edf, self.excess)

    def require_convergence(self) -> None:
        """Raise a `ConvergenceError` unless the solver converged."""
        if not self.converged:
            raise ConvergenceError(
                f"Newton's method did not converge in {self.estimate.iterations} steps. "
                "Use more smoothing, fewer pieces or fewer terms."
            )


@dataclass(frozen=True, eq=False)
class TooCostly:
    """An `estimate` that needs too fine a rule for one `column`, or else too large a tree."""

    estimate: Estimate
    column: int | None = None


type Outcome = Maximum | TooCostly


class Integration(ABC):
    """A method of integration, as a fit uses it.

    Attributes
    ----------
    name
        As `fit` and the diagnostics spell it.
    is_exact
        Whether it sums a junction tree. Cliques then limit the model, and refits are cheap.
    """

    name: ClassVar[str]
    is_exact: ClassVar[bool]

    @abstractmethod
    def improve(self, problem: Problem, estimate: Estimate, tolerance: float) -> Outcome:
        """Fit well enough for a round of a search: until about `tolerance` nats remain."""

    @abstractmethod
    def conclude(self, problem: Problem, estimate: Estimate, precise: bool) -> Outcome:
        """Converge, and confirm the normaliser independently.

        A `precise` fit is the maximum in a stated space, to many digits. Any other stops when what
        remains is far below the sampling error.
        """

    @abstractmethod
    def inverse_hessian(self, problem: Problem, maximum: Maximum) -> InverseHessian:
        """Return the posterior covariance at a maximum, under the penalty that it now has."""


@dataclass(frozen=True, eq=False)
class Problem:
    """The maximisation of a `likelihood`, less ½ θᵀSθ, with some `smoothing` and `integration`.

    Attributes
    ----------
    probes
        Every column at a few of the rows, at which the quadrature rules are checked.
    tick
        Called at each step, with a few words on the state of the fit.
    has_residuals
        Whether some columns are the residuals of trends, which a search gives room of their own.
    patience
        The count of Newton steps beyond which a fit with free smoothing settles for ever less.
    cells
        The most that a junction tree may have.
    """

    likelihood: Likelihood
    smoothing: Smoothing
    integration: Integration
    probes: Mapping[int, Features] = field(default_factory=dict)
    tick: Callable[[str], None] = lambda _: None
    has_residuals: bool = False
    patience: float = math.inf
    cells: float = MAX_CELLS

    @property
    def n(self) -> float:
        """The effective number of rows."""
        return self.likelihood.n


def check_dimension(dimension: int) -> None:
    """Refuse a block of the Hessian that is too large to factorise."""
    if dimension > MAX_CLIQUE_DIMENSION:
        raise TooLargeError(
            f"The model has {dimension:,} coefficients that all depend on each other. The limit "
            f"is {MAX_CLIQUE_DIMENSION:,}. Use terms='auto', or fewer terms, pieces or levels."
        )
