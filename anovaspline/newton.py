"""Newton's method with a line search: the one solver, for margins and for whole models."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from anovaspline.arrays import Floats

_ARMIJO = 0.1  # The share of its promised gain that a step must deliver.
_PLUNGE = 20  # A trial that loses this many times its promise is cut to a quarter, not a half.
_ROUNDING = 1e-12  # The relative error of a value. The last steps gain no more than that.
_MAX_CUTS = 60  # After so many halvings, a step is below the precision of θ.


class Objective(ABC):
    """A concave function, expanded to second order at one point θ.

    Most trial points are rejected on their value alone, so the derivatives should be lazy.
    """

    θ: Floats

    @property
    @abstractmethod
    def value(self) -> float:
        """The function's value."""

    @property
    @abstractmethod
    def gradient(self) -> Floats:
        """Its gradient g."""

    @abstractmethod
    def direction(self) -> Floats:
        """Return H⁻¹ g, or nearly that, where −H is the Hessian."""

    @abstractmethod
    def at(self, θ: Floats) -> Self:
        """Return the same function at another point."""

    @property
    def slack(self) -> float:
        """How far `value` may be too high, if it is only an estimate."""
        return 0.0


@dataclass(frozen=True, eq=False)
class Step[Concave: Objective]:
    """A move from `start` to `end`, by some `length` of the Newton `direction`.

    The `slope` is gᵀ H⁻¹ g, which is twice what a full step would gain on a quadratic. A length of
    0 means that no step helped.
    """

    start: Concave
    direction: Floats
    slope: float
    length: float
    end: Concave


def maximise[Concave: Objective](
    objective: Concave,
    review: Callable[[Step[Concave]], Concave | None],
    steps: int,
    regrowth: float = float("inf"),
) -> Step[Concave]:
    """Take at most this many damped Newton steps, and return the last.

    After each one, `review` returns `None` to stop, or else the objective to go on from. That is
    the step's end, unless it changes the function, as an update of smoothing parameters does.
    Where values are costly, `regrowth` limits a step's first trial to that many times the length
    of the step before.
    """
    length = 1.0
    while True:
        step, steps = damped_step(objective, min(regrowth * length, 1)), steps - 1
        if (following := review(step)) is None or not step.length or not steps:
            return step
        objective, length = following, step.length
        del step  # It holds a factorised Hessian, which must go before the next is made.


def damped_step[Concave: Objective](
    start: Concave, length: float = 1.0, cuts: int = _MAX_CUTS
) -> Step[Concave]:
    """Shorten the Newton step until it satisfies Armijo's rule."""
    direction = start.direction()
    slope = float(start.gradient @ direction)
    value = start.value - start.slack
    for _ in range(cuts):
        trial = start.at(start.θ + length * direction)
        if trial.value >= value + _ARMIJO * length * slope - _ROUNDING * (1 + abs(value)):
            return Step(start, direction, slope, length, trial)
        length *= 0.5 if trial.value > value - _PLUNGE * length * slope else 0.25
    return Step(start, direction, slope, 0.0, start)
