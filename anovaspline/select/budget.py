"""What an automatic fit may spend: cells and coefficients in one clique, and work in one step."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from anovaspline.integrate.exact import order
from anovaspline.integrate.exact.integrator import MAX_CELLS
from anovaspline.select.work import Work
from anovaspline.solve.estimate import Estimate
from anovaspline.solve.problem import Problem
from anovaspline.space.design import Subset
from anovaspline.space.space import Ranks

_CLIQUE_CELLS = 1_500_000  # A pass over a clique of this size takes a few milliseconds.
_CELLS_PER_ROW = 600  # A small table deserves a quick answer, and gains little from a wide clique.
# The coefficients in a clique: with one clique, with very many, and at the least with few rows.
_ONE_CLIQUE, _MANY_CLIQUES, _FEW_ROWS = 1000, 350, 100
# A residual depends a little on many columns. Without room of its own, its terms crowd out those of
# the core, which then scores 0.06 nats a row less than it does alone on two benchmark tables.
_WITH_RESIDUALS = 1.6
_WITH_TRIPLES = 1.25  # Triples come last, when the pairs may have taken all the room.
_ROWS_PER_CELL = 8  # A conditional fit may be slower, so only one row in so many is charged.
MONTE_CARLO_DIMENSION = 2000  # Ranks grow up to this. A step of a dense fit costs in proportion.


class Budget:
    """The cliques of some terms, and the room left in them. It serves one round's choices.

    A Newton step costs the cells of every clique and the cube of each one's dimension. So many
    cliques must each be smaller. A Monte Carlo fit has one clique, and its cells do not matter.
    No move may take the `work` of a step beyond `most_work`.
    """

    def __init__(
        self,
        problem: Problem,
        estimate: Estimate,
        ranks: Mapping[Subset, Ranks],
        most_work: float = math.inf,
    ) -> None:
        self.space, self.axes, self.sizes = estimate.space, estimate.space.axes, estimate.sizes
        self.rows, self.exact = (
            len(problem.likelihood.evidence.weights),
            problem.integration.is_exact,
        )
        self.nodes = {j: self._nodes(j, size) for j, size in self.sizes.items()}
        self._finer_nodes = dict(self.nodes)  # After this round's growth.
        cells = np.clip(_CELLS_PER_ROW * problem.n, _CLIQUE_CELLS / 5, _CLIQUE_CELLS)
        self.most_cells, self.most_work = float(cells), most_work if self.exact else math.inf
        share = max(len(self.nodes) - 3, 1) ** -0.5  # A chain of cliques of four has p − 3 of them.
        most = max(_ONE_CLIQUE * share, _MANY_CLIQUES)
        if problem.has_residuals:
            most *= _WITH_RESIDUALS
        limit = int(min(most, _FEW_ROWS + problem.n * share))
        if self.rows > 1:  # A conditional fit's Hessian is a sum over its rows.
            limit = min(limit, _ONE_CLIQUE // 2)
        self.limit = limit if self.exact else MONTE_CARLO_DIMENSION
        self._plan(ranks, self.cliques_of(ranks) if self.exact else [frozenset(self.nodes)])

    def _plan(self, ranks: Mapping[Subset, Ranks], cliques: list[frozenset[int]]) -> None:
        self.cliques, self.loads = cliques, [0] * len(cliques)
        self._holding: dict[int, list[int]] = {j: [] for j in self.nodes}
        for k, clique in enumerate(cliques):
            for j in clique:
                self._holding[j].append(k)
        # A clique that lies within another is what is left of that without its eliminated column.
        inner = {clique - {j} for clique in cliques for j in clique}
        maximal = np.array([clique not in inner for clique in cliques], dtype=float)
        cells = np.array([*map(self.cells, cliques)], dtype=float)
        self._spend(ranks)
        empty = Work.of(self.space, maximal, cells)
        self.work = empty.plus(self._placed(ranks))

    def _placed(self, ranks: Mapping[Subset, Ranks]) -> list[tuple[list[int], Subset, Ranks]]:
        return [(self.holders(s), s, shape) for s, shape in ranks.items()]

    def _nodes(self, j: int, size: int) -> int:
        return len(self.axes[j].rule(size))

    def free(self, term: Subset) -> frozenset[int]:
        """The term's modelled columns."""
        return frozenset(self.nodes.keys() & term)

    def cliques_of(self, terms: Iterable[Subset], limit: float = math.inf) -> list[frozenset[int]]:
        """The cliques of these terms' junction tree, up to the first of more than `limit` cells."""
        eliminations = order.eliminate(self.nodes, map(self.free, terms), limit=limit)
        return [around | {v} for v, around in eliminations]

    def cells(self, clique: Iterable[int]) -> int:
        """The size of a clique's grid, over all rows of a conditional fit."""
        return max(self.rows // _ROWS_PER_CELL, 1) * math.prod(self.nodes[j] for j in clique)

    def admit(self, ranks: Mapping[Subset, Ranks], new: Mapping[Subset, Ranks]) -> bool:
        """Take on new terms, the largest last, if every clique that they widen stays affordable."""
        term = list(new)[-1]
        if self.holders(term):
            work = self.work.plus(self._placed(new))
            if (len(term) > 2 and self.room(term) < 0) or work.total > self.most_work:
                return False
            self._spend(new)
            self.work = work
            return True
        limit = max(self.most_cells, *map(self.cells, self.cliques))
        cliques = self.cliques_of([*ranks, term], limit)
        # A single pair is always allowed, and so is any clique that the model already has.
        wide = (c for c in cliques if len(c) + (self.rows > 1) > 2)
        costly = (c for c in wide if self.cells(c) > self.most_cells)
        if len(cliques) < len(self.nodes) or not all(self.holders(tuple(c)) for c in costly):
            return False
        before = self.cliques
        self._plan({**ranks, **new}, cliques)
        if self.work.total <= self.most_work:
            return True
        self._plan(ranks, before)
        return False

    def widen(self, term: Subset, ranks: Ranks, k: int, rank: int) -> Ranks:
        """Return a term's ranks with the k-th raised to `rank` if that is affordable."""
        j, wider = term[k], (*ranks[:k], rank, *ranks[k + 1 :])
        work = self.work.plus(self._placed({term: ranks}), -1).plus(self._placed({term: wider}))
        nodes = self._nodes_for(j, rank)
        if finer := nodes > self._finer_nodes.get(j, 0):
            work = work.finer(self._holding[j], nodes / self._finer_nodes[j])
        if work.total > self.most_work or not self._resolves(j, nodes):
            return ranks
        self.work = work
        self._spend({term: ranks}, -1)
        self._spend({term: wider})
        if finer:
            self._finer_nodes[j] = nodes
        return wider

    def holders(self, term: Subset) -> list[int]:
        """The positions of the cliques that hold a term."""
        free = self.free(term)
        return [k for k in self._holding[min(free)] if free <= self.cliques[k]]

    def room(self, term: Subset) -> int:
        """How many more coefficients a term may have."""
        limit = int(self.limit * _WITH_TRIPLES) if len(term) > 2 else self.limit
        return limit - max(self.loads[k] for k in self.holders(term))

    def _spend(self, ranks: Mapping[Subset, Ranks], times: int = 1) -> None:
        for holders, s, shape in self._placed(ranks):
            load = times * self.space.load(s, shape)
            for k in holders:
                self.loads[k] += load

    def _nodes_for(self, j: int, rank: int) -> int:
        """Return the nodes that this rank needs along column j, or 0 if its rule has enough."""
        size = self.axes[j].starting_size(rank)
        return self._nodes(j, size) if self.exact and size > self.sizes.get(j, size) else 0

    def _resolves(self, j: int, nodes: int) -> bool:
        """Tell whether each clique of column j can afford a rule with so many nodes.

        A clique may grow to twice the usual limit. One of five or more columns starts near the
        limit, and so may reach twenty times it.
        """
        if nodes <= self.nodes.get(j, nodes):
            return True
        cliques = (self.cliques[k] for k in self._holding[j])
        limits = ((self.cells(c), _CLIQUE_CELLS * (2 if len(c) < 5 else 20)) for c in cliques)
        return all(cells * nodes / self.nodes[j] <= limit for cells, limit in limits)


def searching_cells(columns: int) -> float:
    """Return the cells that a round's whole tree may reach as its rules are refined."""
    return _CLIQUE_CELLS * (4 + columns / 4)


def needs_monte_carlo(problem: Problem, estimate: Estimate) -> bool:
    """Tell whether some clique leaves its rules no room to be refined within the limit on cells."""
    budget = Budget(problem, estimate, {})
    cliques = budget.cliques_of(estimate.space.ranks, MAX_CELLS)
    return max(map(budget.cells, cliques)) > MAX_CELLS / 5
