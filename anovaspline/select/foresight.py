"""Seeing early that a table's dependence is too dense for a junction tree.

A round adds about one pair for each column, and each is slower than the last as the cliques grow.
So a wide, dense table would spend most of its time on rounds that a dense fit makes needless.
"""

import numpy as np

from anovaspline.select import bulk
from anovaspline.select.screening import Residuals
from anovaspline.select.state import State

# Nats per row. It is well above the worth at which a finished search goes dense, since an early
# estimate is about twice too high.
_PLAINLY = 0.3
_ROUNDS_AHEAD = 3  # Pairs that so many rounds could add are left to them.


def will_outgrow(state: State, residuals: Residuals) -> bool:
    """Tell whether the pairs that no tree could hold are plainly worth a dense fit.

    The residuals say what all the absent pairs are worth, and partial correlations how that is
    shared among them. Those are near 0 outside the graph, so a sparse truth never passes. Nor does
    a table with a ridge, which the exact rounds fit far better than a dense fit would from here.
    """
    if state.estimate.has_ridge or (worth := residuals.worth_of_all_pairs()) < _PLAINLY:
        return False
    present, tests = state.estimate.space.ranks, _partial_correlations(residuals).allowed(state)
    offers = bulk.offers(state, tests)
    from_here_on = np.cumsum(offers.gains[::-1])[::-1]
    needed = offers.terms[from_here_on > _PLAINLY / worth * offers.gains.sum()]
    if len(needed) <= _ROUNDS_AHEAD * len(residuals.columns):
        return False
    budget = state.budget(present)
    cliques = budget.cliques_of([*present, *map(tuple, needed.tolist())], budget.most_cells)
    return max(map(budget.cells, cliques)) > budget.most_cells


def _partial_correlations(residuals: Residuals) -> bulk.Tests:
    """Return n ρ² for each pair, with ρ that of their smoothest functions given all the others'."""
    sample, columns = residuals.sample, np.array(residuals.columns)
    g = np.column_stack([residuals.centred(j).values[:, 0] for j in residuals.columns])
    precision = np.linalg.pinv((g.T * sample.weights) @ g, hermitian=True)
    a, b = np.triu_indices(len(columns), 1)
    squares = precision[a, b] ** 2 / np.maximum(precision[a, a] * precision[b, b], 1e-300)
    pairs = np.c_[columns[a], columns[b]]
    return bulk.Tests(pairs, sample.n * squares[:, None], np.ones((len(a), 1)))
