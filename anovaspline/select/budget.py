"""What an automatic fit may spend: cells of junction tree, and coefficients in one clique."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from anovaspline.integrate import order
from anovaspline.solve.estimate import Estimate, Problem
from anovaspline.space.design import Subset
from anovaspline.space.space import Ranks

CLIQUE_CELLS = 1_500_000
_CELLS_PER_ROW = 600
_PLANNED_RANK = 7  # A rule grows as its column gains terms, so plan for that.
_CLIQUE_DIMENSION = (1000, 350)  # With one clique, and with very many. Few rows lower it.
MONTE_CARLO_DIMENSION = 2000


class Budget:
    """The cliques of some terms, and the room left in them.

    A Newton step costs the cube of each clique's dimension, so many cliques must each be smaller.
    """

    def __init__(self, problem: Problem, estimate: Estimate, ranks: Mapping[Subset, Ranks]) -> None:
        self.axes, self.exact = estimate.space.axes, problem.seed is None
        self.rows = len(problem.given.weights)
        self.sizes = estimate.sizes
        self.nodes = {
            j: self._nodes(j, max(size, self.axes[j].starting_size(_PLANNED_RANK)))
            for j, size in estimate.sizes.items()
        }
        # A small table deserves a quick answer, and gains little from a wide clique.
        self.most_cells = float(np.clip(_CELLS_PER_ROW * problem.n, CLIQUE_CELLS / 5, CLIQUE_CELLS))
        (most, least), share = _CLIQUE_DIMENSION, max(len(self.nodes) - 3, 1) ** -0.5
        self.limit = int(min(max(most * share, least), 100 + problem.n * share))
        if self.rows > 1:  # A conditional fit's Hessian is a sum over its rows.
            self.limit = min(self.limit, most // 2)
        if not self.exact:
            self.limit = MONTE_CARLO_DIMENSION
        self._plan(ranks, self.cliques_of(ranks) if self.exact else [frozenset(self.nodes)])

    def _plan(self, ranks: Mapping[Subset, Ranks], cliques: list[frozenset[int]]) -> None:
        self.cliques, self.loads = cliques, [0] * len(cliques)
        self._holding: dict[int, list[int]] = {j: [] for j in self.nodes}
        for k, clique in enumerate(cliques):
            for j in clique:
                self._holding[j].append(k)
        for s, shape in ranks.items():
            self.spend(s, math.prod(shape))

    def _nodes(self, j: int, size: int) -> int:
        return len(self.axes[j].rule(size))

    def free(self, term: Subset) -> frozenset[int]:
        """The term's modelled columns."""
        return frozenset(self.nodes.keys() & term)

    def cliques_of(self, terms: Iterable[Subset], limit: float = math.inf) -> list[frozenset[int]]:
        """The cliques of these terms' junction tree, up to the first of more than `limit` cells."""
        steps = order.eliminate(self.nodes, map(self.free, terms), limit=limit)
        return [around | {v} for v, around in steps]

    def cells(self, clique: Iterable[int]) -> int:
        """The size of a clique's grid, over all rows of a conditional fit."""
        return max(self.rows // 8, 1) * math.prod(self.nodes[j] for j in clique)

    def admit(self, ranks: Mapping[Subset, Ranks], new: Mapping[Subset, Ranks]) -> bool:
        """Take on new terms, the largest last, if every clique that they widen stays affordable."""
        term = list(new)[-1]
        if self.holders(term):
            if len(term) > 2 and self.room(term) < 0:
                return False
            for s, shape in new.items():
                self.spend(s, math.prod(shape))
            return True
        cliques = self.cliques_of(
            [*ranks, term], max(self.most_cells, *map(self.cells, self.cliques))
        )
        costly = (
            c for c in cliques if self.cells(c) > self.most_cells and len(c) + (self.rows > 1) > 2
        )
        if len(cliques) < len(self.nodes) or not all(self.holders(tuple(c)) for c in costly):
            return False
        self._plan({**ranks, **new}, cliques)
        return True

    def holders(self, term: Subset) -> list[int]:
        """The positions of the cliques that hold a term."""
        free = self.free(term)
        return [k for k in self._holding[min(free)] if free <= self.cliques[k]]

    def room(self, term: Subset) -> int:
        """How many more coefficients a term may have."""
        return self.limit - max(self.loads[k] for k in self.holders(term))

    def spend(self, term: Subset, coefficients: int) -> None:
        """Record a term's new coefficients."""
        for k in self.holders(term):
            self.loads[k] += coefficients

    def resolves(self, j: int, rank: int) -> bool:
        """Whether column j can have a rule fine enough for this rank."""
        if (
            not self.exact
            or j not in self.sizes
            or (size := self.axes[j].starting_size(rank)) <= self.sizes[j]
        ):
            return True
        growth = self._nodes(j, size) / self.nodes[j]
        return growth <= 1 or all(
            self.cells(c) * growth <= CLIQUE_CELLS * (2 if len(c) < 5 else 20)
            for c in self.cliques
            if j in c
        )


def coarsened(estimate: Estimate, columns: Iterable[int]) -> Estimate:
    """The estimate with coarser rules for these columns, as far as their ranks allow."""
    space, sizes = estimate.space, dict(estimate.sizes)
    for j in columns:
        least = space.axes[j].starting_size(max(space.reach(j)))
        sizes[j] = min(max(int(sizes[j] / 1.3), least), sizes[j])
    return replace(estimate, sizes=sizes)


def blunted(estimate: Estimate, n: float, column: int) -> tuple[Estimate, Subset]:
    """The estimate with the sharpest term on a column held to half its size.

    A ridge of precision θ gains (n / 2) log θ, so an added precision of n / (2θ²) stops it at θ.
    """
    space = estimate.space
    sizes = {s: float(np.sum(space.block(estimate.θ, s) ** 2)) for s in space.touching[column]}
    term = max(sizes, key=lambda s: (len(s) > 1, sizes[s]))
    ridge = max(2 * n / sizes[term], 4 * estimate.ridges.get(term, 0))
    return replace(estimate, θ=estimate.θ / 2, ridges=estimate.ridges | {term: ridge}), term
