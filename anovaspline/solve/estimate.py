"""A problem to solve, and the estimate that the solver improves."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.columns.axis import Features
from anovaspline.columns.rows import Dataset
from anovaspline.integrate.exact import MAX_CELLS
from anovaspline.integrate.field import NO_EVIDENCE, Evidence
from anovaspline.space.design import Subset
from anovaspline.space.space import Ranks, Space

# A precision for what the roughness leaves free, so that the estimate exists. It must be too
# weak to matter for the x·y of a thin ridge, whose coefficient can reach 10⁶.
RIDGE = 1e-14
_COSTLY = 500  # Coefficients.
# λ starts high: it falls fast where there is signal, but rises slowly where there is none.
_FIRST_SMOOTHING = {1: 1e-4, 2: 6e-3}


@dataclass(frozen=True, eq=False)
class Problem:
    """Maximise θ · T − n C(θ) − ½ θᵀSθ.

    Attributes
    ----------
    statistics
        T for any space on the problem's axes.
    smoothing
        A term's fixed λ, or `None` to choose it from the data.
    data
        The rows, which a conditional fit needs at every step. A projection has none.
    given
        The columns that are conditioned on, at the sample's rows. C is averaged over the rows.
    probes
        Every column at a few of the rows, at which the rules are checked.
    max_cells
        The largest junction tree to use.
    seed, sweeps
        If the seed is not `None`, integrals are by Monte Carlo, averaged over this many sweeps.
    tick
        Called once in each iteration, with a few words on the state of the fit.
    """

    statistics: Callable[[Space], Floats]
    n: float
    smoothing: Callable[[Subset], float | None]
    data: Dataset | None = None
    given: Evidence = NO_EVIDENCE
    probes: Mapping[int, Features] = field(default_factory=dict)
    max_cells: float = MAX_CELLS
    seed: int | None = None
    sweeps: int = 8
    tick: Callable[[str], None] = lambda _: None


@dataclass(frozen=True, eq=False)
class Estimate:
    """Coefficients, with the smoothing and the rules under which they were found.

    Attributes
    ----------
    smoothing
        Each term's λ.
    sizes
        The size of each modelled column's rule.
    ridges
        Added precision for terms that would otherwise be too sharp to integrate.
    guide
        In a Monte Carlo fit, the coefficients of a nearby model with a small junction tree.
    """

    space: Space
    θ: Floats
    smoothing: dict[Subset, float]
    sizes: dict[int, int]
    ridges: dict[Subset, float] = field(default_factory=dict)
    iterations: int = 0
    guide: Floats | None = None

    @classmethod
    def empty(cls, space: Space, problem: Problem) -> "Estimate":
        """The product of the base measures, on a space with no terms."""
        modelled = [j for j in range(len(space.axes)) if j not in problem.given.features]
        return cls(space, np.empty(0), {}, {j: space.axes[j].starting_size(0) for j in modelled})

    def with_ranks(self, ranks: Mapping[Subset, Ranks], problem: Problem) -> "Estimate":
        """The nearest estimate with these terms: a warm start."""
        space = self.space.with_ranks(ranks)
        smoothing = {}
        for s in space.ranks:
            fixed = problem.smoothing(s)
            first = self.smoothing.get(s, _FIRST_SMOOTHING.get(len(s), 2e-4))
            smoothing[s] = first if fixed is None else fixed
        sizes = {
            j: max(size, space.axes[j].starting_size(max(space.reach(j))))
            for j, size in self.sizes.items()
        }
        ridges = {s: ridge for s, ridge in self.ridges.items() if s in space.ranks}
        θ = space.carry(self.θ, self.space)
        guide = None if self.guide is None else space.carry(self.guide, self.space)
        return replace(
            self, space=space, θ=θ, smoothing=smoothing, sizes=sizes, ridges=ridges, guide=guide
        )

    @property
    def guiding(self) -> Floats:
        """The guide's coefficients, or zeros: the product of the base measures."""
        return np.zeros(len(self.θ)) if self.guide is None else self.guide

    def worth(self, nats_per_row: float, n: float) -> float:
        """The gain that is worth another step: less for a small model, whose steps are cheap."""
        return max(nats_per_row * n * min(self.space.dimension / _COSTLY, 1) ** 2, 0.2)

    @cached_property
    def λ(self) -> Floats:
        """The smoothing parameters in the order of the terms."""
        return np.array([self.smoothing[s] for s in self.space.ranks])

    @cached_property
    def precision(self) -> Floats:
        """The diagonal of S."""
        ridges = RIDGE * (self.λ > 0) + [self.ridges.get(s, 0) for s in self.space.ranks]
        return self.λ[self.space.owner] * self.space.roughness + ridges[self.space.owner]
