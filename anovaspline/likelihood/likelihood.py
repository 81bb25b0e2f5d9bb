"""What a fit maximises, and its plainest case: the joint likelihood of complete rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from anovaspline.arrays import Floats
from anovaspline.data.sample import Sample
from anovaspline.data.table import Table
from anovaspline.integrate.field import NO_EVIDENCE, Evidence
from anovaspline.integrate.integrator import Clique, Integrator, Moments
from anovaspline.space.space import Space


@dataclass(frozen=True, eq=False)
class Gaps:
    """What it means for an expansion that its sums T are expected values, over unknown cells.

    Attributes
    ----------
    offset
        What turns the complete rows' expected log-likelihood into about that of the observed cells.
    noise
        A vector distributed like the error of T, unless T is exact.
    shares
        For each coefficient, about the share of the complete rows' information that was observed.
    """

    offset: float
    noise: Floats | None
    shares: Floats

    def observed(self, edfs: Floats) -> Floats:
        """Return what is left of the complete rows' edf, each of which is h / (h + s)."""
        return self.shares * edfs / (1 - (1 - self.shares) * edfs)


@dataclass(frozen=True, eq=False)
class Expansion:
    """The log-likelihood θ · T − n C(θ) at one θ, with its derivatives.

    It leaves out the base measures, which do not depend on θ. The solver reads the value and the
    derivatives only through the members below, so a likelihood of another form overrides those.
    """

    θ: Floats
    T: Floats
    n: float
    moments: Moments
    gaps: Gaps | None = None

    @cached_property
    def value(self) -> float:
        """The log-likelihood."""
        offset = self.gaps.offset if self.gaps else 0.0
        return float(self.θ @ self.T - self.n * self.moments.log_normalizer) + offset

    @cached_property
    def gradient(self) -> Floats:
        """The score, T − n E[B]."""
        return self.T - self.n * self.moments.mean

    def information(self) -> list[Clique]:
        """Return the blocks of the information per row that lie within a clique."""
        return self.moments.cliques()

    def observed_information(self, complete: list[Clique]) -> list[Clique]:
        """Return the blocks of the observed cells' information, from the `complete` ones."""
        return [clique.thinned(self.gaps.shares) for clique in complete] if self.gaps else complete

    def information_times(self, v: Floats) -> Floats:
        """Return the information per row times v."""
        return self.moments.product(v)


class Likelihood(ABC):
    """A log-likelihood that can be expanded on any space over the same axes.

    Attributes
    ----------
    n
        The effective number of rows.
    table
        The rows, unless it is an expectation under some density.
    evidence
        The columns that are given, at the sample's rows. The others are modelled.
    """

    n: float
    table: Table | None = None
    evidence: Evidence = NO_EVIDENCE

    @abstractmethod
    def expand(self, integrator: Integrator, θ: Floats) -> Expansion:
        """Return the expansion at θ, on the integrator's space and rules."""

    def renewed(self, integrator: Integrator, expansion: Expansion, pace: float) -> Expansion:
        """Return the expansion at the same θ, with any expected sums taken under that θ.

        `pace` is the share of its distance that the slowest coefficient closes in a step of EM.
        """
        return expansion

    def undo(self) -> None:
        """Go back to the expected sums from before the last `renewed`."""
        return

    def completed(self, sample: Sample) -> Sample:
        """Return the rows of the table's sample, with a value in every cell."""
        return sample


class JointLikelihood(Likelihood):
    """Σ_i w_i log f(y_i), which meets the rows only through their sums T = Σ_i w_i B(y_i).

    `sums` gives T for a space. With n E[B] under another density in its place, the maximum is
    that density's Kullback–Leibler projection.
    """

    def __init__(
        self, sums: Callable[[Space], Floats], n: float, table: Table | None = None
    ) -> None:
        self.sums, self.n, self.table = lru_cache(maxsize=1)(sums), n, table

    def expand(self, integrator: Integrator, θ: Floats) -> Expansion:
        return Expansion(θ, self.sums(integrator.field.space), self.n, integrator.moments(θ))
