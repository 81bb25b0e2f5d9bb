"""Stone's space 𝒢: a sum of tensor-product spaces, without their redundancy."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from anovaspline.arrays import Floats, Ints, mode_products, row_products
from anovaspline.columns.axis import Axis, Features
from anovaspline.space.design import Subset

Ranks = tuple[int, ...]
# Real interactions are rougher than a whole derivative allows: they have clusters and edges.
_ORDER = 0.75
_TRIPLE_SIZE = np.pi**2  # The weight of ∫ (∂₁∂₂∂₃ φ)² beside that of its gradient.


@dataclass(frozen=True, eq=False)
class Space:
    """Functions Σ_s ⟨θ_s, ⊗_{j∈s} F_j(y_j)⟩, where F_j is the start of one of axis j's frames.

    `ranks` gives each θ_s its shape. A vector θ holds them all, flattened, main effects first.
    """

    axes: tuple[Axis, ...]
    ranks: dict[Subset, Ranks]

    def with_ranks(self, ranks: Mapping[Subset, Ranks]) -> "Space":
        """The space with these terms, less any that a constant column leaves empty."""
        terms = sorted((s for s in ranks if min(ranks[s])), key=lambda s: (len(s), s))
        return Space(self.axes, {s: ranks[s] for s in terms})

    def starting_ranks(self, term: Subset, wanted: int) -> Ranks:
        """The ranks of a new term that wants `wanted` smooth functions along each axis."""
        return tuple(self.axes[j].starting_rank(len(term), wanted) for j in term)

    @cached_property
    def slices(self) -> dict[Subset, slice]:
        """Where each term lies in θ."""
        ends = np.cumsum([0, *map(math.prod, self.ranks.values())]).tolist()
        return {s: slice(ends[k], ends[k + 1]) for k, s in enumerate(self.ranks)}

    @cached_property
    def dimension(self) -> int:
        """The length of θ."""
        return sum(map(math.prod, self.ranks.values()))

    @cached_property
    def owner(self) -> Ints:
        """For each entry of θ, the position of its term."""
        return np.repeat(np.arange(len(self.ranks)), [*map(math.prod, self.ranks.values())] or 0)

    @cached_property
    def touching(self) -> list[list[Subset]]:
        """For each column, the terms that hold it."""
        terms: list[list[Subset]] = [[] for _ in self.axes]
        for s in self.ranks:
            for j in s:
                terms[j].append(s)
        return terms

    def neighbours(self, columns: Collection[int]) -> set[int]:
        """The other columns of the terms that touch these."""
        return {a for j in columns for s in self.touching[j] for a in s}.difference(columns)

    @cached_property
    def _reaches(self) -> list[list[int]]:
        reaches = [[0, 0] for _ in self.axes]
        for s, ranks in self.ranks.items():
            for j, rank in zip(s, ranks, strict=True):
                reaches[j][len(s) > 1] = max(reaches[j][len(s) > 1], rank)
        return reaches

    def reach(self, j: int) -> tuple[int, int]:
        """How many functions of each of axis j's two frames are in use."""
        main, interaction = self._reaches[j]
        return main, interaction

    def features(self, y: Floats, columns: Iterable[int] | None = None) -> dict[int, Features]:
        """The frame functions in use, at the rows y of shape (columns, n)."""
        columns = range(len(self.axes)) if columns is None else columns
        return {j: self.axes[j].features(y[j], self.reach(j)) for j in columns}

    def indices(self, terms: Iterable[Subset]) -> Ints:
        """The entries of θ that belong to these terms."""
        ranges = [np.arange(self.slices[s].start, self.slices[s].stop) for s in terms]
        return np.concatenate(ranges) if ranges else np.empty(0, dtype=int)

    def block(self, θ: Floats, term: Subset) -> Floats:
        """θ_s as a tensor: a view."""
        return θ[self.slices[term]].reshape(self.ranks[term])

    def factors(self, term: Subset, features: Mapping[int, Features]) -> list[Floats]:
        """The columns of each axis's features that the term uses."""
        frame = len(term) > 1
        return [features[j][frame][:, :k] for j, k in zip(term, self.ranks[term], strict=True)]

    def at_rows(self, term: Subset, features: Mapping[int, Features]) -> Floats:
        """The term's functions at some rows, of shape (n, Π ranks)."""
        return row_products(self.factors(term, features))

    def frames(self, term: Subset) -> list[Floats]:
        """For each axis of the term, its functions as coefficients (J, rank) on the basis."""
        frames = (self.axes[j].frame(len(term)).coefficients for j in term)
        return [frame[:, :k] for frame, k in zip(frames, self.ranks[term], strict=True)]

    def tensor(self, θ: Floats, term: Subset) -> Floats:
        """The term's coefficients on the product of the bases, of shape (J, …, J)."""
        return mode_products(self.block(θ, term), self.frames(term))

    def carry(self, θ: Floats, old: "Space") -> Floats:
        """A vector of another space on the same axes, cut or padded with zeros to fit this one."""
        carried = np.zeros(self.dimension)
        for s in self.ranks.keys() & old.ranks.keys():
            common = tuple(
                slice(min(pair)) for pair in zip(self.ranks[s], old.ranks[s], strict=True)
            )
            self.block(carried, s)[common] = old.block(θ, s)[common]
        return carried

    @cached_property
    def roughness(self) -> Floats:
        """The diagonal of the roughness matrix.

        A main effect's is ∫ φ‴². An interaction's is ∫ |∇^¾ ∂₁∂₂ φ|², which main effects do not
        change and which leaves x · y free. A triple adds a multiple of its size.
        """
        parts = [np.empty(0)]
        for s, ranks in self.ranks.items():
            frames = (self.axes[j].frame(len(s)) for j in s)
            along = (frame.roughness[:k] for frame, k in zip(frames, ranks, strict=True))
            gradient = reduce(np.add.outer, along).ravel() + _TRIPLE_SIZE * (len(s) > 2)
            parts.append(gradient if len(s) == 1 else gradient**_ORDER)
        return np.concatenate(parts)
