"""The regression of each term's functions on those of the terms below it.

Write B_s for term s's functions, and L_s for its *lower design*: the constant and the functions of
its proper subsets. Under a measure, the term's *projection* is A_s = E[L_s L_sᵀ]⁻¹ E[L_s B_sᵀ].
"""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, splu

from anovaspline.arrays import Floats, blocks, end_to_end
from anovaspline.axes.axis import Features
from anovaspline.data.table import Table
from anovaspline.solve.problem import Maximum
from anovaspline.space.design import Subset
from anovaspline.space.space import Space
from anovaspline.terms import subsets

# A matrix (functions of L_s, functions of B_s). That of a grouped term is too large to form, and
# is an operator that can only be multiplied by.
type Projection = Any

_TIE_BREAK = 1e-10  # The fitted measure's share, which decides where the sample does not.
_STIFFNESS = (1e-9, 1e-8)  # The λ of a main effect and of an interaction, in a projection.
_LEVEL_RIDGE = 1e-6  # In rows. It settles how the constant is split among the levels' indicators.


def lower_terms(space: Space, term: Subset) -> list[Subset]:
    """Return the space's terms that are proper subsets of this one."""
    return [r for r in subsets(term)[:-1] if r in space.ranks]


def lower_slices(space: Space, term: Subset) -> dict[Subset, slice]:
    """Return where each of the lower terms lies in L_s, whose first function is the constant."""
    return end_to_end({r: math.prod(space.ranks[r]) for r in lower_terms(space, term)}, start=1)


def lower_design(space: Space, term: Subset, features: Mapping[int, Features]) -> Floats:
    """Return L_s at some rows, of shape (n, 1 + the functions of the lower terms)."""
    ones = np.ones((features[term[0]][0].shape[0], 1))
    return np.hstack([ones, *(space.at_rows(r, features) for r in lower_terms(space, term))])


def stiffness(space: Space, term: Subset) -> Floats:
    """Return a faint roughness penalty on the lower design of automatic axes, as a diagonal.

    They have more resolution than sparse regions determine, so an exact projection there would
    swing by thousands of nats. Constants, lines, levels and any stated space are not penalised.
    """
    parts = [np.zeros(1)]
    for r in lower_terms(space, term):
        λ = _STIFFNESS[len(r) > 1] if any(space.axes[j].is_adaptive for j in r) else 0
        parts.append(λ * space.roughness[space.slices[r]])
    return np.concatenate(parts)


def _sum_products(space: Space, terms: Iterable[Subset], y: Floats, weights: Floats) -> Floats:
    """Return Σ_i w_i L_i [L_i, B_i]ᵀ for each term, flattened and end to end."""
    total = np.zeros(1)
    for rows in blocks(len(weights), 4096):
        features, parts = space.features(y[:, rows]), [np.empty(0)]
        for s in terms:
            lower = lower_design(space, s, features)
            weighted = (lower * weights[rows, None]).T
            products = [weighted @ lower, weighted @ space.at_rows(s, features)]
            parts.append(np.hstack(products).ravel())
        total = total + np.concatenate(parts)
    return total


def _sum_sparse_products(space: Space, term: Subset, y: Floats, weights: Floats) -> Any:
    """Return Σ_i w_i L_i [L_i, B_i]ᵀ for one grouped term."""
    features = space.features(y, term)
    terms = [*lower_terms(space, term), term]
    parts = [np.ones((len(weights), 1)), *(space.at_rows(r, features) for r in terms)]
    weighted = [part.T @ sparse.diags_array(weights) for part in parts[:-1]]
    return sparse.block_array(
        [[sparse.coo_array(left @ right) for right in parts] for left in weighted]
    )


def _fitted_products(maximum: Maximum, term: Subset) -> Floats:
    """Return E[L [L, B]ᵀ] under the fitted density."""
    space, moments = maximum.estimate.space, maximum.moments
    terms = [*lower_terms(space, term), term]
    means = {t: moments.mean[None, space.slices[t]] for t in terms}
    rows = [[means[r].T, *(moments.second_moment(r, t) for t in terms)] for r in terms[:-1]]
    stack = sparse.block_array if space.grouping(term) else np.block
    return stack([[np.ones((1, 1)), *means.values()], *rows]) if rows else np.c_[1, means[term]]


def _regress(products: Floats, penalty: Floats) -> Floats:
    """Return (E[L Lᵀ] + diag penalty)⁻¹ E[L Bᵀ], from the `products` E[L [L, B]ᵀ]."""
    gram, cross = np.hsplit(products, [len(products)])
    gram = gram + np.diag(penalty)
    unit = 1 / np.sqrt(np.maximum(np.diag(gram), 1e-300))[:, None]
    gram = gram * unit * unit.T + 1e-13 * np.eye(len(gram))
    return unit * np.linalg.solve(gram, cross * unit)


def _regress_in_groups(maximum: Maximum, term: Subset, products: Any, n: float) -> Projection:
    """Return a grouped term's projection, from the sparse `products` E[L [L, B]ᵀ].

    A group may have fewer rows than the lower interactions have functions in it, so those keep the
    penalty that they had in the fit.
    """
    space, products = maximum.estimate.space, sparse.csc_array(products)
    penalty = stiffness(space, term)
    for r, span in lower_slices(space, term).items():
        if space.grouping(r):
            penalty[span] = maximum.estimate.precision[space.slices[r]] if r[1:] else _LEVEL_RIDGE
    gram, cross = products[:, : len(penalty)], products[:, len(penalty) :]
    gram = gram + sparse.diags_array(penalty / n + 1e-13 * gram.diagonal() + 1e-300)
    # The Gram matrix is positive definite, so its own diagonal serves as the pivots.
    solve = splu(gram.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve

    def transposed(v: Floats) -> Floats:
        return cross.T @ solve(v)

    return LinearOperator(
        cross.shape, lambda η: solve(cross @ η), transposed, dtype=float, rmatmat=transposed
    )


def fitted_projections(maximum: Maximum, n: float) -> dict[Subset, Projection]:
    """Return each term's projection A_s under the fitted density."""
    space, projections = maximum.estimate.space, {}
    for s in space.ranks:
        products = _fitted_products(maximum, s)
        if space.grouping(s):
            projections[s] = _regress_in_groups(maximum, s, products, n)
        else:
            projections[s] = _regress(products, stiffness(space, s) / n)
    return projections


def empirical_projections(maximum: Maximum, table: Table) -> dict[Subset, Projection]:
    """Return each term's projection A_s under the sample, which is Stone's measure."""
    space, projections, start = maximum.estimate.space, {}, 0
    ungrouped = [s for s in space.ranks if not space.grouping(s)]
    sums = table.total(partial(_sum_products, space, ungrouped)) / table.n
    for s in ungrouped:
        fitted = _fitted_products(maximum, s)
        empirical = sums[start : start + fitted.size].reshape(fitted.shape)
        projections[s] = _regress(empirical + _TIE_BREAK * fitted, stiffness(space, s) / table.n)
        start += fitted.size
    for s in space.grouped:
        products = table.total(partial(_sum_sparse_products, space, s)) / table.n
        projections[s] = _regress_in_groups(maximum, s, products, table.n)
    return projections
