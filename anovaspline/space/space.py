"""Stone's space 𝒢: a sum of tensor-product spaces, without their redundancy."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from anovaspline.arrays import Floats, Ints, end_to_end, first_columns, mode_products, row_products
from anovaspline.axes.axis import Axis, Features
from anovaspline.space.design import Subset

type Ranks = tuple[int, ...]
# The order of the fractional derivative in an interaction's roughness. Real interactions have
# clusters and edges, which a whole derivative would penalise too much.
_ORDER = 0.75
# That of a grouped term. With few rows in each group, it first tries the smoothest differences.
_GROUPED_ORDER = 2
_TRIPLE_SIZE = np.pi**2  # The multiple of ∫ (∂₁∂₂∂₃ φ)² that is added to that of its gradient.
# A clique's cost is the cube of its width, plus the square of that for each group. So a few groups
# cost no more than one, and many cost as much as the root of their number times the width.
_FREE_GROUPS = 16


@dataclass(frozen=True, eq=False)
class Space:
    """Functions g_θ = Σ_s ⟨θ_s, ⊗_{j∈s} F_j(y_j)⟩, where s runs over the terms.

    F_j is the first few functions of one of axis j's eigenbases: one serves main effects, and the
    other interactions. They run from smooth to rough and exclude the constant, so no two terms
    share a function. `ranks` says how many each term takes along each axis, which is the shape of
    θ_s. A vector θ holds all the θ_s, flattened, main effects first.

    A *grouped* term touches a grouping axis, whose functions are the indicators of its levels. Each
    combination of such levels is a *group*, and has its own function of the term's other columns.
    """

    axes: tuple[Axis, ...]
    ranks: dict[Subset, Ranks]

    def with_ranks(self, ranks: Mapping[Subset, Ranks]) -> Space:
        """Return the space with these terms, less any that a constant column leaves empty."""
        terms = sorted((s for s in ranks if min(ranks[s])), key=lambda s: (len(s), s))
        return Space(self.axes, {s: ranks[s] for s in terms})

    def starting_ranks(self, term: Subset, wanted: int) -> Ranks:
        """Return the ranks of a new term that wants `wanted` smooth functions along each axis."""
        return tuple(self.axes[j].starting_rank(len(term), wanted) for j in term)

    @cached_property
    def slices(self) -> dict[Subset, slice]:
        """Where each term lies in θ."""
        return end_to_end({s: math.prod(ranks) for s, ranks in self.ranks.items()})

    @cached_property
    def dimension(self) -> int:
        """The length of θ."""
        return sum(map(math.prod, self.ranks.values()))

    @cached_property
    def _groupings(self) -> frozenset[int]:
        return frozenset(j for j, axis in enumerate(self.axes) if axis.is_grouping)

    def grouping(self, term: Subset) -> Subset:
        """Return the term's columns that have grouping axes."""
        return tuple([j for j in term if j in self._groupings]) if self._groupings else ()

    @cached_property
    def grouped(self) -> list[Subset]:
        """The terms that touch a grouping axis."""
        return [s for s in self.ranks if self.grouping(s)]

    def width(self, term: Subset, ranks: Ranks) -> int:
        """Return how many functions a term with these ranks has in one group."""
        return math.prod(k for j, k in zip(term, ranks, strict=True) if j not in self._groupings)

    def load(self, term: Subset, ranks: Ranks) -> int:
        """Return the number of ungrouped coefficients that would cost about as much as a term."""
        width = self.width(term, ranks)
        return round(width * max(math.prod(ranks) / width / _FREE_GROUPS, 1) ** 0.5)

    def by_group(self, vector: Floats, term: Subset) -> Floats:
        """Return a term's part of a vector like θ, with the shape (*levels, functions)."""
        grouping = self.grouping(term)
        block = np.moveaxis(
            self.block(vector, term), [*map(term.index, grouping)], range(len(grouping))
        )
        return block.reshape(*block.shape[: len(grouping)], -1)

    @cached_property
    def positions(self) -> Ints:
        """The position of each entry of θ."""
        return np.arange(self.dimension)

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
        """Return the other columns of the terms that touch these."""
        return set[int]().union(*(self._adjacent[j] for j in columns)).difference(columns)

    def connected(self, columns: Collection[int]) -> list[Subset]:
        """Return some columns in sets, such that no term touches two of the sets."""
        left, pieces = set(columns), []
        while left:
            piece = [min(left)]
            left.remove(piece[0])
            for j in piece:  # It grows as its neighbours are found.
                piece += sorted(joined := left & self._adjacent[j])
                left -= joined
            pieces.append(tuple(sorted(piece)))
        return pieces

    @cached_property
    def _adjacent(self) -> list[set[int]]:
        return [{a for s in terms for a in s} for terms in self.touching]

    @cached_property
    def _reaches(self) -> list[list[int]]:
        reaches = [[0, 0] for _ in self.axes]
        for s, ranks in self.ranks.items():
            for j, rank in zip(s, ranks, strict=True):
                reaches[j][len(s) > 1] = max(reaches[j][len(s) > 1], rank)
        return reaches

    def reach(self, j: int) -> tuple[int, int]:
        """Return how many functions of each of axis j's two eigenbases are in use."""
        main, interaction = self._reaches[j]
        return main, interaction

    def finer(self, sizes: Mapping[int, int], factor: float = 1.25) -> dict[int, int]:
        """Return the sizes of finer quadrature rules for some columns."""
        return {j: self.axes[j].finer(size, factor) for j, size in sizes.items()}

    def features(self, y: Floats, columns: Iterable[int] | None = None) -> dict[int, Features]:
        """Return the eigenbasis functions in use, at the rows y of shape (columns, n)."""
        columns = range(len(self.axes)) if columns is None else columns
        return {j: self.axes[j].features(y[j], self.reach(j)) for j in columns}

    def indices(self, terms: Iterable[Subset]) -> Ints:
        """Return the entries of θ that belong to these terms."""
        ranges = [np.arange(self.slices[s].start, self.slices[s].stop) for s in terms]
        return np.concatenate(ranges) if ranges else np.empty(0, dtype=int)

    def block(self, θ: Floats, term: Subset) -> Floats:
        """Return θ_s as a tensor, which is a view of θ."""
        return θ[self.slices[term]].reshape(self.ranks[term])

    def factors(self, term: Subset, features: Mapping[int, Features]) -> list[Floats]:
        """Return, for each axis of the term, the features that it uses: (points, rank)."""
        which = len(term) > 1
        pairs = zip(term, self.ranks[term], strict=True)
        return [first_columns(features[j][which], k) for j, k in pairs]

    def at_rows(self, term: Subset, features: Mapping[int, Features]) -> Floats:
        """Return the term's functions at some rows, of shape (n, Π ranks)."""
        return row_products(self.factors(term, features))

    def eigenbases(self, term: Subset) -> list[Floats]:
        """Return, for each axis of the term, its functions' coefficients (J, rank) on the basis."""
        pairs = zip(term, self.ranks[term], strict=True)
        return [first_columns(self.axes[j].eigenbasis(len(term)).coefficients, k) for j, k in pairs]

    def tensor(self, θ: Floats, term: Subset) -> Floats:
        """Return the term's coefficients on the product of the bases, of shape (J, …, J)."""
        return mode_products(self.block(θ, term), self.eigenbases(term))

    def carry(self, θ: Floats, old: Space) -> Floats:
        """Return a vector of an `old` space on the same axes, cut or padded with zeros to fit."""
        carried = np.zeros(self.dimension)
        for s in self.ranks.keys() & old.ranks.keys():
            common = tuple(map(slice, map(min, self.ranks[s], old.ranks[s], strict=False)))
            self.block(carried, s)[common] = old.block(θ, s)[common]
        return carried

    @cached_property
    def mean_squares(self) -> Floats:
        """About the mean square of each function, if every value of its axes counts alike."""
        parts = [np.empty(0)]
        for s, ranks in self.ranks.items():
            along = (
                self.axes[j].eigenbasis(len(s)).mean_squares[:k]
                for j, k in zip(s, ranks, strict=True)
            )
            parts.append(reduce(np.multiply.outer, along).ravel())
        return np.concatenate(parts)

    @cached_property
    def roughness(self) -> Floats:
        """The diagonal of the roughness matrix.

        A main effect's is ∫ φ‴². An interaction's is ∫ |∇^¾ ∂₁∂₂ φ|², which main effects do not
        change and which leaves x · y free. A triple adds a multiple of its size.
        """
        parts = [np.empty(0)]
        for s, ranks in self.ranks.items():
            pairs = zip(s, ranks, strict=True)
            along = (self.axes[j].eigenbasis(len(s)).roughness[:k] for j, k in pairs)
            gradient = reduce(np.add.outer, along).ravel() + _TRIPLE_SIZE * (len(s) > 2)
            if self.grouping(s):
                gradient *= (gradient / gradient[0]) ** (_GROUPED_ORDER / _ORDER - 1)
            parts.append(gradient if len(s) == 1 else gradient**_ORDER)
        return np.concatenate(parts)
