"""The term search: add what the residuals call for, refit, and drop what the fit does not need.

With no terms to choose, the same rounds choose the resolution of the terms that were given.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from anovaspline.arrays import Floats
from anovaspline.columns.axis import Axis
from anovaspline.columns.rows import Sample
from anovaspline.penalties import Candidates, Penalty
from anovaspline.select import resolution
from anovaspline.select.budget import CLIQUE_CELLS, Budget, blunted, coarsened
from anovaspline.select.castellan import price
from anovaspline.select.screening import RANKS, Residuals, Score, triangles
from anovaspline.solve.estimate import Estimate, Problem
from anovaspline.solve.maximise import Solution, maximise
from anovaspline.solve.newton import inverse_root
from anovaspline.solve.rules import Unaffordable
from anovaspline.space.design import Subset
from anovaspline.space.identifiability import is_identifiable
from anovaspline.space.space import Ranks
from anovaspline.terms import subsets

_ROUNDS, _MONTE_CARLO_ROUNDS = 10, 2
# Newton's method only doubles a ridge's height at each step. A round must see the full height, or
# the next will plan its cliques for rules that prove too coarse.
_STEPS, _MONTE_CARLO_STEPS = 40, 12
_SETTLED = 0.01  # Nats per row and column: a round's fit, and the search, stop below this gain.
_TERMS_PER_COLUMN = 2  # In one round. Rivals for a column often explain the same dependence.
_WEAKEST_SHARE = 0.1  # Of the round's best gain. A weak term must not use up a strong one's room.
_TRIPLE_WORTH = 0.003  # Nats per row.
_LEAST_SAVING = 0.1  # In log cells. Less may be the chance of the order of elimination.
_KEEP = 0.7  # A term stays while it pays this share of its price of entry.


@dataclass(frozen=True)
class Round:
    """One model on the search's path. `loglik` leaves out the base measures."""

    terms: tuple[Subset, ...]
    loglik: float
    dimension: float
    penalty: float


@dataclass(frozen=True)
class _Move:
    """The nats that a term would gain beyond its `price`, and whether that is enough to enter."""

    gain: float
    pays: bool
    rank: int
    price: float


@dataclass(eq=False)
class TermSearch:
    """Grows a hierarchy under a penalty, within what can be integrated exactly and quickly.

    Attributes
    ----------
    path
        The model of each round.
    refused
        Terms that the data called for and the budget kept out.
    """

    problem: Problem
    sample: Sample
    penalty: Penalty
    max_order: int
    include: Collection[Subset]
    exclude: Collection[Subset] = ()
    path: list[Round] = field(default_factory=list)
    refused: set[Subset] = field(default_factory=set)
    _gains: dict[Subset, float] = field(default_factory=dict)
    _prices: dict[Subset, float] = field(default_factory=dict)
    _before: Estimate | None = None
    _axes: Sequence[Axis] = ()

    def run(self, estimate: Estimate) -> Estimate:
        """Search from an estimate that has the included terms."""
        self._axes = estimate.space.axes
        problem, columns = self.problem, len(estimate.sizes)
        growing, first_triples = True, 2 if min(self.max_order, len(self._axes)) >= 3 else 0
        for k in range(_ROUNDS if problem.seed is None else _MONTE_CARLO_ROUNDS):
            solution = self.fit(estimate)
            self.path.append(self.describe(solution))
            residuals = self._pruned(solution)
            estimate = self._before = residuals.estimate
            ranks = estimate.space.ranks
            if growing:
                ranks = self._extended(residuals, triples=k >= first_triples)
                ranks = resolution.grown(
                    solution, ranks, Budget(problem, estimate, ranks), problem.n
                )
                gains = np.diff([r.loglik - r.dimension for r in self.path])
                growing = k <= 2 or gains[-1] >= columns * estimate.worth(_SETTLED, problem.n)
            estimate = estimate.with_ranks(ranks, problem)
            if ranks == solution.estimate.space.ranks and k >= first_triples:
                break
        return estimate

    def fit(self, estimate: Estimate) -> Solution:
        """A rough fit, good enough to judge the next move by."""
        problem, columns = self.problem, len(estimate.sizes)
        free_to_choose = self.max_order > 1 and all(len(s) == 1 for s in self.include)
        if free_to_choose and not problem.given.features:
            problem = replace(problem, max_cells=CLIQUE_CELLS * (4 + columns / 4))
        tolerance = columns * max(estimate.worth(_SETTLED, problem.n), 1)
        steps = _STEPS if problem.seed is None else _MONTE_CARLO_STEPS
        while True:
            try:
                return maximise(problem, estimate, tolerance, steps)
            except Unaffordable as error:
                estimate = self.retreat(error)

    def retreat(self, error: Unaffordable) -> Estimate:
        """A cheaper estimate: one without a weak pair of its largest clique, or a smoother one.

        The error is raised again if the terms are the user's and need Monte Carlo, or if the
        smoothing is the user's.
        """
        estimate, column = error.estimate, error.column
        if column is None:
            budget = Budget(self.problem, estimate, estimate.space.ranks)
            clique = max(budget.cliques, key=budget.cells)
            if self._before is not None and (savings := self._savings(estimate, budget, clique)):
                return self._without_weakest(estimate, savings, self._before)
            column, smaller = (
                max(clique, key=estimate.sizes.__getitem__),
                coarsened(estimate, clique),
            )
            if len(clique) > 4 or smaller.sizes == estimate.sizes or not estimate.θ.any():
                raise error
            estimate = smaller
        estimate, term = blunted(estimate, self.problem.n, column)
        if self.problem.smoothing(term) == 0 or estimate.ridges[term] > 1e6 * self.problem.n:
            raise error
        return estimate

    def _savings(
        self, estimate: Estimate, budget: Budget, clique: frozenset[int]
    ) -> dict[Subset, float]:
        """For the chosen pairs that widen a clique, the log factor of cells that each one costs.

        Such a pair need not lie within the clique, since closing a cycle widens all along it.
        """
        pairs = [s for s in estimate.space.ranks if len(s) == 2]

        def log_cells(without: Subset) -> float:
            cliques = budget.cliques_of(s for s in pairs if s != without)
            return math.log(sum(map(budget.cells, cliques)))

        whole, near = log_cells(()), [s for s in pairs if not clique.isdisjoint(s)]
        savings = {s: whole - log_cells(s) for s in near if s not in self.include}
        return {
            s: max(saving, _LEAST_SAVING)
            for s, saving in savings.items()
            if len(clique) > 2 and (saving > _LEAST_SAVING or clique.issuperset(s))
        }

    def _without_weakest(
        self, estimate: Estimate, savings: dict[Subset, float], before: Estimate
    ) -> Estimate:
        """Give up the pair that is worth least for its cells.

        It is a new one if possible, since the fit `before` it is still good. If even the weakest
        is worth more than the last round gained, this round is given up instead.
        """
        terms = estimate.space.ranks
        worth = {p: sum(self._gains.get(s, 0) for s in terms if set(p) <= set(s)) for p in savings}
        pair = min(savings, key=lambda s: (s in before.space.ranks, worth[s] / savings[s]))
        extended = not terms.items() <= before.space.ranks.items()
        last_gain = np.ptp([r.loglik for r in self.path[-2:]])
        if extended and pair in before.space.ranks and worth[pair] > last_gain:
            return before
        self.refused.add(pair)
        θ = 0 * before.θ if pair in before.space.ranks else before.θ
        start = replace(before, θ=θ, sizes=estimate.sizes, iterations=estimate.iterations)
        ranks = {s: r for s, r in estimate.space.ranks.items() if not set(pair) <= set(s)}
        return start.with_ranks(ranks, self.problem)

    def describe(self, solution: Solution) -> Round:
        """A solution as a point on the path. Its penalty is what its terms paid to enter."""
        terms = tuple(solution.estimate.space.ranks)
        penalty = sum(self._prices.get(s, 0.0) for s in terms)
        return Round(terms, solution.loglik, float(solution.freedom.sum()), penalty)

    def _price(
        self, term: Subset, loglik: Floats, dimension: Floats, present: Collection[Subset]
    ) -> Floats:
        """The penalty for adding a term. It has fewer rivals when more of its order are present."""
        count: float = math.comb(len(self._axes), len(term)) * len(RANKS[len(term)])
        count /= 1 + sum(len(s) == len(term) and s != term for s in present) / 2
        log_count = np.full(len(dimension), math.log(max(count, 1)))
        return price(
            self.penalty,
            Candidates("terms", self.problem.n, loglik, dimension, dimension + 1, log_count),
        )

    def _move(self, score: Score, present: Collection[Subset]) -> _Move:
        """A term at the rank that gains most beyond its penalty."""
        prices = self._price(score.term, score.statistics / 2, score.dimensions, present)
        gains = score.statistics / 2 - prices
        best = int(np.argmax(gains))
        least = _TRIPLE_WORTH * self.problem.n if len(score.term) > 2 else 0
        rank = RANKS[len(score.term)][best]
        worth = max(gains[best] + score.surplus, 0)
        return _Move(worth, gains[best] > least, rank, float(prices[best]))

    def _pruned(self, solution: Solution) -> Residuals:
        """The fit without the terms that no longer pay their penalty, and its residuals.

        Wald's statistic nominates them, but it also falls towards 0 as a term comes to rule some
        combination out (Hauck and Donner, 1977). So a term stays if, without it, the score test
        would call it back.
        """
        weak = self._weak(solution)
        while weak:
            # Two terms on one column may each be dispensable only while the other stays.
            dropped: list[Subset] = []
            for s in weak:
                if all(set(s).isdisjoint(t) for t in dropped):
                    dropped.append(s)
            if (smaller := self._without(solution, dropped)) is None:
                break
            residuals = Residuals(smaller, self.sample, self._features)
            scores = (score for s in dropped for score in residuals.scores(s))
            needed = {s.term for s in scores if self._move(s, smaller.space.ranks).pays}
            if not needed:
                return residuals
            weak = [s for s in weak if s not in needed]
        return Residuals(solution.estimate, self.sample, self._features)

    def _weak(self, solution: Solution) -> list[Subset]:
        """The terms that lie in no other and whose Wald statistic does not pay, weakest first."""
        space, θ = solution.estimate.space, solution.estimate.θ
        covered = {r for s in space.ranks for r in combinations(s, len(s) - 1)}
        weak = []
        for s in (s for s in space.ranks if s not in self.include):
            entries = space.indices([s])
            z = inverse_root(solution.curvature.covariance(entries)) @ θ[entries]
            gain = np.array([z @ z / 2])
            dimension = np.maximum(solution.freedom[entries].sum(keepdims=True), 1)
            self._gains[s] = float(gain[0])
            if s not in covered and gain < _KEEP * self._price(s, gain, dimension, space.ranks):
                weak.append(s)
        return sorted(weak, key=self._gains.__getitem__)

    def _without(self, solution: Solution, dropped: Sequence[Subset]) -> Estimate | None:
        """The estimate without some terms, unless it is too poor a start for the next fit.

        The other terms move to make up for them, as far as a quadratic approximation can tell.
        """
        estimate, curvature = solution.estimate, solution.curvature
        space, θ = estimate.space, estimate.θ
        entries, pull = space.indices(dropped), np.zeros(len(θ))
        root = inverse_root(curvature.covariance(entries))
        pull[entries] = (root @ θ[entries]) @ root
        θ = θ - curvature.solve(pull)
        θ[entries] = 0
        n, T = self.problem.n, self.problem.statistics(space)
        loss = solution.loglik - θ @ T + n * solution.integrator.calibrate(θ).log_normalizer
        if not loss < 0.2 * n + 5 * sum(self._gains[s] for s in dropped):
            return None
        ranks = {s: r for s, r in space.ranks.items() if s not in dropped}
        return replace(estimate, θ=θ).with_ranks(ranks, self.problem)

    @cached_property
    def _features(self) -> dict[int, Floats]:
        """Each column's interaction features at the sample's rows."""
        axes = enumerate(self._axes)
        return {j: a.features(self.sample.y[j], (0, len(a.interaction)))[1] for j, a in axes}

    def _scores(self, residuals: Residuals, triples: bool) -> list[Score]:
        """The tests of the promising absent terms, best first."""
        estimate = residuals.estimate
        present, p = estimate.space.ranks, len(self._axes)

        def allowed(terms: Iterable[Subset]) -> list[Subset]:
            return [
                s
                for s in terms
                if s not in present
                and any(j in estimate.sizes for j in s)
                and not any(r in self.exclude or r in self.refused for r in subsets(s))
            ]

        scores = residuals.promising_pairs(allowed(combinations(range(p), 2)), 4 * p)
        if triples and self.max_order >= 3:
            terms = {*triangles(present, estimate.sizes), *residuals.promising_triples(p)}
            scores += [score for s in allowed(sorted(terms)) for score in residuals.scores(s)]
        return sorted(scores, key=lambda score: -self._move(score, present).gain)

    def _extended(self, residuals: Residuals, triples: bool) -> dict[Subset, Ranks]:
        """The ranks after the best moves that fit the budget. The first round takes a forest."""
        estimate = residuals.estimate
        space, ranks, modelled = estimate.space, dict(estimate.space.ranks), estimate.sizes.keys()
        if self.max_order < 2 or len(space.axes) < 2:
            return ranks
        budget, taken, best = Budget(self.problem, estimate, ranks), Counter[int](), 0.0
        forest = DisjointSet(range(len(space.axes))) if len(self.path) == 1 else None
        # With few modelled columns, every term shares one of them.
        quota = max(_TERMS_PER_COLUMN, len(space.axes) // len(modelled) // 2)
        for score in self._scores(residuals, triples):
            # Each term that enters lowers the price of the next, as in a step-down test.
            s, move = score.term, self._move(score, ranks)
            if s in ranks or not move.pays:
                continue
            if forest is not None:
                if not forest.merge(*s):
                    continue
            elif move.gain < _WEAKEST_SHARE * best or any(taken[j] >= quota for j in s):
                continue
            wanted = [r for r in subsets(s) if r not in ranks and not modelled.isdisjoint(r)]
            new = resolution.starting_ranks(space, wanted, move.rank)
            if (
                self.problem.smoothing(s) == 0
                and is_identifiable(space.with_ranks(ranks | new), self.sample) is False
            ):
                continue
            if not budget.admit(ranks, new):
                self.refused.add(s)
                continue
            ranks |= new
            best = max(best, move.gain)
            taken.update(s)
            self._gains |= dict.fromkeys(new, move.gain)
            self._prices |= dict.fromkeys(new, 0.0) | {s: move.price}
        return ranks
