"""The estimate that the solver improves."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.axes.axis import Axis
from anovaspline.space.design import Subset
from anovaspline.space.space import Ranks, Space

Smoothing: TypeAlias = Callable[[Subset], float | None]  # A term's fixed λ, or None to choose it.

# A precision for what the roughness leaves free, so that the maximum exists. It must be too weak
# to matter for the x · y of a thin ridge, whose coefficient can reach 10⁶.
_FLOOR = 1e-14
# The first λ of a main effect, a pair and a larger term. They are high, because the update lowers
# λ fast where there is signal, but raises it only slowly where there is none.
_FIRST_SMOOTHING = (1e-4, 6e-3, 2e-4)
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
    proposal
        The coefficients of a model with a small junction tree, from which Monte Carlo runs start.
        Zeros, which an exact fit keeps, are the product of the base measures.
    """

    space: Space
    θ: Floats
    proposal: Floats
    smoothing: dict[Subset, float]
    sizes: dict[int, int]
    shrinkage: dict[Subset, float] = field(default_factory=dict)
    iterations: int = 0

    @classmethod
    def empty(cls, axes: tuple[Axis, ...], modelled: Iterable[int]) -> "Estimate":
        """Return the product of some columns' base measures, on a space with no terms."""
        sizes = {j: axes[j].starting_size(0) for j in modelled}
        return cls(Space(axes, {}), np.empty(0), np.empty(0), {}, sizes)

    def with_ranks(self, ranks: Mapping[Subset, Ranks], fixed: Smoothing) -> "Estimate":
        """Return the nearest estimate with these terms, on rules that resolve them."""
        space, smoothing = self.space.with_ranks(ranks), {}
        for s in space.ranks:
            first = self.smoothing.get(s, _FIRST_SMOOTHING[min(len(s), 3) - 1])
            smoothing[s] = first if (λ := fixed(s)) is None else λ
        needed = {j: space.axes[j].starting_size(max(space.reach(j))) for j in self.sizes}
        return replace(
            self,
            space=space,
            θ=space.carry(self.θ, self.space),
            proposal=space.carry(self.proposal, self.space),
            smoothing=smoothing,
            sizes={j: max(size, needed[j]) for j, size in self.sizes.items()},
            shrinkage={s: added for s, added in self.shrinkage.items() if s in space.ranks},
        )

    def at(self, θ: Floats) -> "Estimate":
        """Return the estimate with other coefficients, which shares this one's penalty."""
        moved = copy(self)
        vars(moved)["θ"] = θ
        return moved

    def worth(self, nats_per_row: float, n: float) -> float:
        """Return the gain that is worth another step: less for a small model, which is quick."""
        return max(nats_per_row * n * min(self.space.dimension / _COSTLY, 1) ** 2, _LEAST_WORTH)

    @cached_property
    def λ(self) -> Floats:
        """The smoothing parameters in the order of the terms."""
        return np.array([self.smoothing[s] for s in self.space.ranks])

    @cached_property
    def precision(self) -> Floats:
        """The diagonal of S, where the penalty is ½ θᵀSθ."""
        added = _FLOOR * (self.λ > 0) + [self.shrinkage.get(s, 0) for s in self.space.ranks]
        return self.λ[self.space.owner] * self.space.roughness + added[self.space.owner]
