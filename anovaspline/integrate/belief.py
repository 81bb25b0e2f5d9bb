"""What the solver needs from an integrator, whether exact or Monte Carlo."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from anovaspline.arrays import Floats, Ints
from anovaspline.integrate.field import Field
from anovaspline.space.design import Subset


@dataclass(frozen=True, eq=False)
class Clique:
    """The covariance of the terms in one clique: first the `shared` entries of its separator."""

    indices: Ints
    shared: int
    covariance: Floats


class Belief(Protocol):
    """The density at one θ. B is the vector of all the space's functions."""

    @property
    def log_normalizer(self) -> float:
        """C(θ), averaged over the rows of evidence."""

    @property
    def error(self) -> float:
        """The standard error of `log_normalizer`, which is 0 if it is exact."""

    @property
    def noise(self) -> Floats | None:
        """A vector distributed like the error of `mean`, unless that is exact."""

    @property
    def mean(self) -> Floats:
        """E[B], the gradient of C."""

    def cliques(self) -> list[Clique]:
        """The blocks of Cov[B], the Hessian of C, that lie within a clique."""

    def product(self, v: Floats) -> Floats:
        """Cov[B] v."""

    def second_moment(self, s: Subset, t: Subset) -> Floats:
        """E[B_s B_tᵀ] for two terms that lie in one term of the space."""

    def draw(self, n: int, rng: np.random.Generator) -> dict[int, Ints]:
        """n draws of each free column's node, and of `ROW`."""


class Integrator(Protocol):
    """A way of integrating one field."""

    @property
    def field(self) -> Field:
        """What is integrated."""

    @property
    def widest(self) -> int:
        """The number of coefficients in the largest block of the Hessian."""

    def calibrate(self, θ: Floats) -> Belief:
        """The density at θ."""
