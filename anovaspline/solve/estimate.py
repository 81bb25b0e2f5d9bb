"""The estimate that the solver improves."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import starmap

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.axes.axis import Axis
from anovaspline.space.design import Subset
from anovaspline.space.space import Ranks, Space

type Smoothing = Callable[[Subset], float | None]  # A term's fixed λ, or None to choose it.
type Scales = tuple[Floats, ...]  # A vector for each axis of a term, as long as its rank.

# A precision for what the roughness leaves free, so that the maximum exists. It must be too weak
# to matter for the x · y of a thin ridge, whose coefficient can reach 10⁶.
_FLOOR = 1e-14
# The first λ of a main effect, a pair and a larger term. They are high, because the update lowers
# λ fast where there is signal, but raises it only slowly where there is none.
_FIRST_SMOOTHING = (1e-4, 6e-3, 2e-4)
# Two grouping columns have few rows in each cell, so their effects start with a spread near 1.
_FIRST_CROSSED_SMOOTHING = 0.1
# In a dense model, the noise of many rough terms would add up to modes where there are no data.
_FIRST_DENSE_SMOOTHING = 0.1
# The floor of a grouped term, whose functions repeat those below it: a spread of 1,000 nats.
_GROUPED_FLOOR = 1e-6
_COSTLY = 500  # From about this many coefficients, the factorisations dominate a Newton step.
_LEAST_WORTH = 0.2  # Nats, which is less than the sampling error of a single coefficient.


@dataclass(frozen=True, eq=False)
class Estimate:
    """Coefficients θ on a `space`, with the penalty and the rules under which they were found.

    Attributes
    ----------
    smoothing
        Each term's λ.
    sizes
        The size of each modelled column's quadrature rule. The other columns are given.
    shrinkage
        Added precision for terms that would otherwise be too sharp to integrate.
    scales
        For each grouped interaction whose λ was chosen, a factor on λ for each level or function
        along each of its axes. A coefficient takes the product of its factors.
    centres
        For a pair of grouping columns, the coefficients towards which the penalty pulls, if not 0.
    proposal
        The coefficients of a model with a small junction tree, from which Monte Carlo runs start.
        Zeros, which an exact fit keeps, are the product of the base measures.
    caution
        The damping of the next Newton step.
    """

    space: Space
    θ: Floats
    proposal: Floats
    smoothing: dict[Subset, float]
    sizes: dict[int, int]
    shrinkage: dict[Subset, float] = field(default_factory=dict)
    scales: dict[Subset, Scales] = field(default_factory=dict)
    centres: dict[Subset, Floats] = field(default_factory=dict)
    iterations: int = 0
    caution: float = 0.0

    @classmethod
    def empty(cls, axes: tuple[Axis, ...], modelled: Iterable[int]) -> Estimate:
        """Return the product of some columns' base measures, on a space with no terms."""
        sizes = {j: axes[j].starting_size(0) for j in modelled}
        return cls(Space(axes, {}), np.empty(0), np.empty(0), {}, sizes)

    def with_ranks(self, ranks: Mapping[Subset, Ranks], fixed: Smoothing) -> Estimate:
        """Return the nearest estimate with these terms, on rules that resolve them."""
        space, smoothing, dense = self.space.with_ranks(ranks), {}, self.proposal.any()
        for s in space.ranks:
            first = _FIRST_SMOOTHING[min(len(s), 3) - 1]
            if len(s) > 1 and dense:
                first = _FIRST_DENSE_SMOOTHING
            if len(space.grouping(s)) > 1:
                first = _FIRST_CROSSED_SMOOTHING
            smoothing[s] = self.smoothing.get(s, first) if (λ := fixed(s)) is None else λ
        needed = {j: space.axes[j].starting_size(max(space.reach(j))) for j in self.sizes}
        return replace(
            self,
            space=space,
            θ=space.carry(self.θ, self.space),
            proposal=space.carry(self.proposal, self.space),
            smoothing=smoothing,
            sizes={j: max(size, needed[j]) for j, size in self.sizes.items()},
            shrinkage={s: added for s, added in self.shrinkage.items() if s in space.ranks},
            centres={s: centre for s, centre in self.centres.items() if s in space.ranks},
            scales={  # A new function starts with the factor of the one before it.
                s: tuple(ω.take(range(k), mode="clip") for ω, k in zip(old, ranks[s], strict=True))
                for s, old in self.scales.items()
                if s in space.ranks
            },
        )

    def at(self, θ: Floats) -> Estimate:
        """Return the estimate with other coefficients, which shares this one's penalty."""
        moved = copy(self)
        vars(moved)["θ"] = θ
        return moved

    def with_smoothing_of(self, other: Estimate) -> Estimate:
        """Return the estimate with the λ's and scales of another, which has these terms or more."""
        smoothing = {s: other.smoothing[s] for s in self.space.ranks}
        scales = {s: own for s, own in other.scales.items() if s in smoothing}
        return replace(self, smoothing=smoothing, scales=scales)

    def departure(self, θ: Floats) -> Floats:
        """Return some coefficients less the penalty's centre."""
        if not self.centres:
            return θ
        departure = θ.copy()
        for s, centre in self.centres.items():
            departure[self.space.slices[s]] -= centre
        return departure

    def recentred(self, mean: Floats) -> Estimate:
        """Return the estimate with each pair of grouping columns shrunk to marginal independence.

        Two independent labels that both shift a number are strongly dependent given that number,
        in more cells than the rows could fit. Shrinking those cells to 0 would hold back the
        shifts. So the centre moves until a cell's departure from it is log P(a, b) / P(a) P(b),
        where `mean` is E[B]. Where the two have no other neighbour, that is the term itself.
        """
        space, centres = self.space, {}
        for s in space.grouped:
            crossed = len(s) == 2 and s == space.grouping(s) and self.sizes.keys() >= set(s)
            if crossed and space.neighbours(s[:1]) & space.neighbours(s[1:]):
                P = space.block(mean, s) + 1e-300
                association = np.log(np.maximum(P / np.outer(P.sum(axis=1), P.sum(axis=0)), 1e-12))
                centres[s] = self.θ[space.slices[s]] - association.ravel()
        return replace(self, centres=centres) if centres or self.centres else self

    @property
    def has_ridge(self) -> bool:
        """Whether a column is so narrow given the others that it needs a much finer rule.

        That is twice its coarsest, and finer than its functions alone would call for.
        """
        space = self.space
        needed = (
            (space.axes[j].starting_size, max(space.reach(j)), k) for j, k in self.sizes.items()
        )
        return any(k > max(2 * size_for(0), size_for(rank)) for size_for, rank, k in needed)

    @property
    def varying(self) -> int:
        """The number of modelled columns that are not constant, or 1 if there is none."""
        return max(sum(self.space.axes[j].size > 1 for j in self.sizes), 1)

    def worth(self, nats_per_row: float, n: float) -> float:
        """Return the gain that is worth another step: less for a small model, which is quick."""
        size = sum(starmap(self.space.load, self.space.ranks.items()))
        return max(nats_per_row * n * min(size / _COSTLY, 1) ** 2, _LEAST_WORTH)

    @cached_property
    def λ(self) -> Floats:
        """The smoothing parameters in the order of the terms."""
        return np.array([self.smoothing[s] for s in self.space.ranks])

    @cached_property
    def roughness(self) -> Floats:
        """The diagonal of the penalty's precision, before any floor or shrinkage is added."""
        roughness = self.λ[self.space.owner] * self.space.roughness
        for s, scales in self.scales.items():
            self.space.block(roughness, s)[:] *= reduce(np.multiply.outer, scales)
        return roughness

    @cached_property
    def precision(self) -> Floats:
        """The diagonal of S, where the penalty is ½ θᵀSθ."""
        space = self.space
        added = [
            self.shrinkage.get(s, 0) + _GROUPED_FLOOR * bool(space.grouping(s)) for s in space.ranks
        ]
        return self.roughness + (_FLOOR * (self.λ > 0) + added)[space.owner]
