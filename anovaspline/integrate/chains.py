"""Gibbs chains over the cells of some rows that are not exact.

A step draws one column, in all the rows that lack it, from its full conditional distribution on the
nodes of a rule. So a sweep costs the same for any pattern of gaps. A censored cell is drawn from
the part of each node's mass that lies in its interval.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from anovaspline import kernels
from anovaspline.arrays import Bools, Floats, Ints, blocks, first_columns, row_products, take_rows
from anovaspline.axes.axis import QuadratureRule
from anovaspline.axes.cells import LEAST, MOST
from anovaspline.data.observations import Observations
from anovaspline.integrate.conditional import FullConditional
from anovaspline.space.space import Space

type Uniforms = Callable[[Ints], Floats]  # A fresh uniform number for each of some rows.

_BLOCK_CELLS = 1 << 19  # The probabilities held at one time.
# An interval, or a value that is to leave its node, needs cells far finer than the density does.
_FINE_NODES = 96


@dataclass(frozen=True, eq=False)
class Visit:
    """Column j's full conditional distribution in some `rows`, on the nodes of a `rule`.

    Attributes
    ----------
    near
        The interaction features of its neighbours in those rows.
    probabilities, log_ratios
        For each row and node: the probability, and its logarithm less that of the node's mass.
    """

    j: int
    rows: Ints
    rule: QuadratureRule
    near: Mapping[int, Floats]
    probabilities: Floats
    log_ratios: Floats


def coupled_cells(space: Space, unknown: Bools, columns: Iterable[int]) -> Bools:
    """Tell which `unknown` cells (columns, n) of some columns have an unknown neighbour.

    Any other has the same conditional whatever a chain does.
    """
    coupled = np.zeros_like(unknown)
    for j in columns:
        coupled[j] = unknown[j] & unknown[list(space.neighbours([j]))].any(axis=0)
    return coupled


class Chains:
    """One chain for each row. Its unknown cells stand at `nodes`, whose values are in `y`."""

    def __init__(
        self, space: Space, rows: Observations, sizes: Mapping[int, int], uniforms: Uniforms
    ) -> None:
        self.unknown, self.intervals, self.uniforms = (
            np.isnan(rows.values),
            rows.intervals,
            uniforms,
        )
        self.y, self.nodes = np.nan_to_num(rows.values), np.zeros(rows.values.shape, dtype=np.int32)
        self.columns = [j for j in sorted(sizes) if self.unknown[j].any()]
        self._G: dict[int, Floats] = {}
        self._axes = space.axes
        self.follow(space, sizes)

    def follow(self, space: Space, sizes: Mapping[int, int], fine: bool = False) -> None:
        """Go on in another space and on other rules, over the same bases."""
        self.space, self.rules = space, {}
        for j in self.columns:
            axis, size = space.axes[j], sizes[j]
            while (fine or j in self.intervals) and size < _FINE_NODES and axis.finer(size) != size:
                size = axis.finer(size, 2)
            self.rules[j] = axis.rule(size)
        for j in {*self._G, *self.columns, *space.neighbours(self.columns)}:
            rank = space.reach(j)[1]
            if j not in self._G or self._G[j].shape[1] < rank or space.axes[j] is not self._axes[j]:
                self._G[j] = space.axes[j].features(self.y[j], (0, rank))[1]
        self._axes = space.axes
        self.coupled = coupled_cells(space, self.unknown, self.columns)

    def visits(self, θ: Floats, cells: Bools | None = None) -> Iterator[Visit]:
        """Yield the conditionals of some unknown `cells`, or all, each given the moves so far."""
        for j, rule in self.rules.items():
            lacking = np.flatnonzero((self.unknown if cells is None else cells)[j])
            for block in blocks(len(lacking), _BLOCK_CELLS // len(rule) + 1):
                rows = lacking[block]
                near = {a: take_rows(self._G[a], rows) for a in self.space.neighbours([j])}
                terms = FullConditional.of(self.space, θ, j, near, len(rows)).table(rule.features)
                masses = rule.masses
                if j in self.intervals:
                    below, within = (
                        self.space.axes[j].shares_below(rule, y) for y in self.intervals[j][:, rows]
                    )
                    masses = np.maximum(masses * (within - below), LEAST)
                probabilities, log_sums = kernels.normalise(terms + np.log(masses))
                yield Visit(j, rows, rule, near, probabilities, terms - log_sums[:, None])

    def move(self, visit: Visit, nodes: Ints | None = None) -> None:
        """Put the visited cells at some `nodes`, or else draw those."""
        if nodes is None:
            count = len(visit.rows)
            nodes = kernels.choose(
                visit.probabilities, np.ones(count), np.arange(count), self.uniforms(visit.rows)
            )
        self.place(visit.j, visit.rows, nodes)

    def place(self, j: int, rows: Ints, nodes: Ints) -> None:
        """Put column j of some rows at these nodes."""
        rule, G = self.rules[j], self._G[j]
        self.nodes[j, rows], self.y[j, rows] = nodes, np.nan_to_num(rule.values)[nodes]
        if isinstance(G, csr_array):
            G.indices[rows] = nodes  # Each row has one entry, which is its indicator.
        else:
            G[rows] = rule.features[1][:, : G.shape[1]].take(nodes, axis=0)

    def sweep(self, θ: Floats, cells: Bools | None = None) -> None:
        """Draw each of some unknown `cells` in turn, or all of them."""
        for visit in self.visits(θ, cells):
            self.move(visit)

    def anneal(self, θ: Floats, sweeps: int) -> None:
        """Bring the coupled cells from the base measures to their joint distribution under θ.

        The terms grow geometrically to their full size, so that a chain is still free to cross a
        thin ridge, or to change cluster, while the observed cells are already pulling it.
        """
        for β in [*np.geomspace(0.02, 1, sweeps - sweeps // 3), *[1.0] * (sweeps // 3)]:
            self.sweep(β * θ, self.coupled)

    def advance(self, visit: Visit) -> Visit:
        """Draw the visited cells, and return the visit with those that others depend on fixed.

        Those have an unknown neighbour later in the sweep. The rest are independent given them, so
        a sweep's visits make one joint distribution. If every cell kept its conditional, the sums
        of two terms would disagree about a column that they share, and no density would match them.
        """
        self.move(visit)
        later = [a for a in self.space.neighbours([visit.j]) if a > visit.j]
        fixed = np.flatnonzero(self.unknown[later][:, visit.rows].any(axis=0))
        visit.probabilities[fixed] = 0
        visit.probabilities[fixed, self.nodes[visit.j, visit.rows[fixed]]] = 1
        return visit

    def sums(self, visit: Visit, weights: Floats, out: Floats) -> None:
        """Add Σ_i w_i E[B_s | the rest of row i] to `out`, for the terms that a visit completes.

        Those are its column's terms, in the rows where none of their later columns is unknown.
        Expectations in place of draws remove most of the noise (Rao–Blackwell).
        """
        space, j, (F, G) = self.space, visit.j, visit.rule.features
        weighted = visit.probabilities * weights[visit.rows, None]
        means = weighted @ first_columns(G, space.reach(j)[1])
        for s in space.touching[j]:
            k, ranks = s.index(j), space.ranks[s]
            if len(s) == 1:
                out[space.slices[s]] += weighted.sum(axis=0) @ first_columns(F, ranks[0])
                continue
            later = self.unknown[list(s[k + 1 :])][:, visit.rows]
            own = means[:, : ranks[k]] * ~later.any(axis=0, keepdims=True).T
            others = [
                first_columns(visit.near[a], rank)
                for a, rank in zip(s, ranks, strict=True)
                if a != j
            ]
            block = (own.T @ row_products(others)).reshape(ranks[k], *ranks[:k], *ranks[k + 1 :])
            space.block(out, s)[:] += np.moveaxis(block, 0, k)

    def terms(self, θ: Floats) -> Floats:
        """Return each row's sum of the terms that touch its unknown cells."""
        space, total = self.space, np.zeros(self.y.shape[1])
        for s in {s for j in self.columns for s in space.touching[j]}:
            rows = np.flatnonzero(self.unknown[list(s)].any(axis=0))
            if len(s) == 1:
                F = first_columns(self.rules[s[0]].features[0], space.ranks[s][0])
                total[rows] += (F @ space.block(θ, s))[self.nodes[s[0], rows]]
            else:
                first, *others = (
                    first_columns(take_rows(self._G[a], rows), k)
                    for a, k in zip(s, space.ranks[s], strict=True)
                )
                slopes = row_products(others) @ space.block(θ, s).reshape(first.shape[1], -1).T
                total[rows] += np.asarray((first * slopes).sum(axis=1)).ravel()
        return total

    def log_ratios_here(self, θ: Floats, sweeps: int) -> Floats:
        """Return the log probability of each chain's present nodes, less that of their masses.

        By Chib's (1995) identity, it is the mean probability that a sweep moves to them, from draws
        of the same distribution. One sweep is exact for cells that are not coupled.
        """
        wanderer, estimates = self.copy(), []
        for _ in range(sweeps):
            wanderer.sweep(θ, self.coupled)
            steered, total = wanderer.copy(), np.zeros(self.y.shape[1])
            for visit in steered.visits(θ):
                nodes = self.nodes[visit.j, visit.rows]
                total[visit.rows] += visit.log_ratios[np.arange(len(nodes)), nodes]
                steered.move(visit, nodes)
            estimates.append(total)
        return np.logaddexp.reduce(estimates) - np.log(sweeps)

    def copy(self) -> Chains:
        """Return chains that stand at the same nodes, and move on their own."""
        twin = copy(self)
        twin.y, twin.nodes = self.y.copy(), self.nodes.copy()
        twin._G = self._G | {j: self._G[j].copy() for j in self.columns}
        return twin

    def spread(self) -> Floats:
        """Return the rows with each unknown cell moved to a value within its node's cell."""
        y = self.y.copy()
        for j, rule in self.rules.items():
            axis, cells = self.space.axes[j], len(rule.positions)
            rows = np.flatnonzero(self.unknown[j] & (self.nodes[j] < cells))
            edges = np.r_[0, np.cumsum(rule.masses[:cells])] / (axis.diffuse_mass or 1)
            low, high = edges[self.nodes[j, rows]], edges[self.nodes[j, rows] + 1]
            if j in self.intervals:
                low, high = (
                    np.clip(v, *map(axis.diffuse_cdf, self.intervals[j][:, rows]))
                    for v in (low, high)
                )
            if len(rows):
                y[j, rows] = axis.diffuse_quantile(
                    np.clip(low + self.uniforms(rows) * (high - low), LEAST, MOST)
                )
        return y
