"""Cheaper models, for when an estimate proves too costly to integrate exactly."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from anovaspline.select.budget import Budget
from anovaspline.select.state import State
from anovaspline.solve.estimate import Estimate
from anovaspline.solve.problem import TooCostly
from anovaspline.space.design import Subset

_WIDE = 5  # A clique of so many columns is costly for its width, which no smoothing mends.
_COARSER = 1.3  # This undoes about one refinement of a rule.
_HOPELESS = 1e6  # A term with so much precision per row is zero, and cannot be at fault.


def retreat(state: State, failure: TooCostly) -> State | None:
    """Return a state with one pair fewer or one term smoother, or `None` if there is none.

    Only pairs that the search chose are given up, and only terms with some smoothing get more.
    """
    estimate, column = failure.estimate, failure.column
    if column is None:
        budget = Budget(state.problem, estimate, estimate.space.ranks)
        clique = max(budget.cliques, key=budget.cells)
        if state.before and (savings := _savings(state, estimate, budget, clique)):
            return _without_weakest(state, estimate, state.before, savings)
        column, coarser = max(clique, key=estimate.sizes.__getitem__), _coarsened(estimate, clique)
        if len(clique) >= _WIDE or coarser.sizes == estimate.sizes or not estimate.θ.any():
            return None
        estimate = coarser
    estimate, term = _blunted(estimate, state.problem.n, column)
    if state.problem.smoothing(term) == 0 or estimate.shrinkage[term] > _HOPELESS * state.problem.n:
        return None
    return replace(state, estimate=estimate)


def _savings(
    state: State, estimate: Estimate, budget: Budget, clique: frozenset[int]
) -> dict[Subset, float]:
    """Return the log factor of cells that each chosen pair costs, of those that widen a clique.

    Such a pair need not lie within the clique, since closing a cycle widens all along it.
    """
    pairs = [s for s in estimate.space.ranks if len(s) == 2]

    def log_cells(without: Subset) -> float:
        return math.log(sum(map(budget.cells, budget.cliques_of(s for s in pairs if s != without))))

    whole, near = log_cells(()), [s for s in pairs if not clique.isdisjoint(s)]
    savings = {s: whole - log_cells(s) for s in near if s not in state.plan.include}
    # A pair within the clique may save nothing until another has gone too.
    useful = (s for s in savings if len(clique) > 2 and (savings[s] > 0 or clique.issuperset(s)))
    return {s: max(savings[s], 1e-9) for s in useful}


def _without_weakest(
    state: State, estimate: Estimate, before: Estimate, savings: dict[Subset, float]
) -> State:
    """Give up the pair that is worth least for its cells.

    It is a new one if possible, since the fit `before` it is still good. If even the weakest is
    worth more than the last round gained, this round is given up instead.
    """
    terms, old = estimate.space.ranks, before.space.ranks
    worth = {pair: state.worth(pair, terms) for pair in savings}
    pair = min(savings, key=lambda s: (s in old, worth[s] / savings[s]))
    last_gain = np.ptp([reached.loglik for reached in state.path[-2:]])
    if pair in old and worth[pair] > last_gain and not terms.items() <= old.items():
        return replace(state, estimate=before)
    start = replace(before, sizes=estimate.sizes, iterations=estimate.iterations)
    kept = {s: ranks for s, ranks in terms.items() if not set(pair) <= set(s)}
    return replace(
        state, estimate=start, refused={**state.refused, pair: worth[pair] / state.problem.n}
    ).with_ranks(kept)


def _coarsened(estimate: Estimate, columns: Iterable[int]) -> Estimate:
    """Return the estimate with coarser rules for these columns, as far as their ranks allow."""
    space, sizes = estimate.space, dict(estimate.sizes)
    for j in columns:
        least = space.axes[j].starting_size(max(space.reach(j)))
        sizes[j] = min(max(int(sizes[j] / _COARSER), least), sizes[j])
    return replace(estimate, sizes=sizes)


def _blunted(estimate: Estimate, n: float, column: int) -> tuple[Estimate, Subset]:
    """Return the estimate with the sharpest term on a column held to half its size, and that term.

    A ridge of precision θ gains (n / 2) log θ, so an added precision of n / (2θ²) stops it at θ.
    """
    space = estimate.space
    squares = {s: float(np.sum(space.block(estimate.θ, s) ** 2)) for s in space.touching[column]}
    term = max(squares, key=lambda s: (len(s) > 1, squares[s]))
    added = max(2 * n / squares[term], 4 * estimate.shrinkage.get(term, 0))
    return replace(estimate, θ=estimate.θ / 2, shrinkage=estimate.shrinkage | {term: added}), term
