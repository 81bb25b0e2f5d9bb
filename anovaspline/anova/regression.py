"""The regression of each term's functions on those of the terms below it.

Write B_s for term s's functions, and L_s for its *lower design*: the constant and the functions of
its proper subsets. Under a measure, the term's *projection* is A_s = E[L_s L_sᵀ]⁻¹ E[L_s B_sᵀ].
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, splu

from anovaspline.arrays import Floats, blocks, end_to_end
from anovaspline.axes.axis import Features
from anovaspline.data.table import Table
from anovaspline.solve.estimate import Estimate
from anovaspline.solve.problem import Maximum, Posterior
from anovaspline.space.design import Subset
from anovaspline.space.products import Products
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


def _sum_products(products: Products, y: Floats, weights: Floats) -> Floats:
    """Return Σ_i w_i L_i [L_i, B_i]ᵀ for each term, flattened and end to end."""
    space, columns = products.monomials.space, products.monomials.rows
    parts = (
        products.sums(space.features(y[:, rows], columns), weights[rows])
        for rows in blocks(len(weights), 4096)
    )
    return sum(parts, np.zeros(1))


def _sum_sparse_products(space: Space, term: Subset, y: Floats, weights: Floats) -> Any:
    """Return Σ_i w_i L_i [L_i, B_i]ᵀ for one grouped term."""
    features = space.features(y, term)
    terms = [*lower_terms(space, term), term]
    parts = [np.ones((len(weights), 1)), *(space.at_rows(r, features) for r in terms)]
    weighted = [part.T @ sparse.diags_array(weights) for part in parts[:-1]]
    return sparse.block_array(
        [[sparse.coo_array(left @ right) for right in parts] for left in weighted]
    )


def _regress(products: Floats, penalties: Floats) -> Floats:
    """Return (E[L Lᵀ] + diag penalty)⁻¹ E[L Bᵀ], for each of a stack of `products` E[L [L, B]ᵀ]."""
    gram, cross = np.dsplit(products, [penalties.shape[1]])
    identity = np.eye(penalties.shape[1])
    gram = gram + penalties[:, None] * identity
    unit = 1 / np.sqrt(np.maximum(np.linalg.diagonal(gram), 1e-300))[:, :, None]
    return unit * np.linalg.solve(gram * unit * unit.mT + 1e-13 * identity, cross * unit)


def _regress_in_groups(estimate: Estimate, term: Subset, products: Any, n: float) -> Projection:
    """Return a grouped term's projection, from the sparse `products` E[L [L, B]ᵀ].

    A group may have fewer rows than the lower interactions have functions in it, so those keep the
    penalty that they had in the fit.
    """
    space, products = estimate.space, sparse.csc_array(products)
    penalty = stiffness(space, term)
    for r, span in lower_slices(space, term).items():
        if space.grouping(r):
            penalty[span] = estimate.precision[space.slices[r]] if r[1:] else _LEVEL_RIDGE
    gram, cross = products[:, : len(penalty)], products[:, len(penalty) :]
    gram = gram + sparse.diags_array(penalty / n + 1e-13 * gram.diagonal() + 1e-300)
    # The Gram matrix is positive definite, so its own diagonal serves as the pivots.
    solve = splu(gram.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve

    def transposed(v: Floats) -> Floats:
        return cross.T @ solve(v)

    return LinearOperator(
        cross.shape, lambda η: solve(cross @ η), transposed, dtype=float, rmatmat=transposed
    )


class Projections:
    """Each term's projection A_s at a maximum, under either measure."""

    def __init__(self, maximum: Maximum) -> None:
        self.posterior: Posterior = maximum.posterior
        self.space = maximum.estimate.space
        self._sets = {s: [*lower_terms(self.space, s), s] for s in self.space.ranks}
        fitted = maximum.moments.products([*self._sets.values()])
        self._fitted = dict(zip(self._sets, fitted, strict=True))
        self._stiffness = {s: stiffness(self.space, s) for s in self._sets}

    def _from(self, products: Mapping[Subset, Any], n: float) -> dict[Subset, Projection]:
        """Terms whose products have one shape are solved together."""
        projections, alike = {}, defaultdict(list)
        for s, own in products.items():
            if self.space.grouping(s):
                projections[s] = _regress_in_groups(self.posterior.estimate, s, own, n)
            else:
                alike[own.shape].append(s)
        for terms in alike.values():
            stacked = np.array([products[s] for s in terms])
            penalties = np.array([self._stiffness[s] for s in terms]) / n
            projections.update(zip(terms, _regress(stacked, penalties), strict=True))
        return projections

    def fitted(self, n: float) -> dict[Subset, Projection]:
        """Return those under the fitted density."""
        return self._from(self._fitted, n)

    def empirical(self, table: Table) -> dict[Subset, Projection]:
        """Return those under the sample, which is Stone's measure."""
        space, products = self.space, {}
        ungrouped = [s for s in space.ranks if not space.grouping(s)]
        summed = Products(space, [self._sets[s] for s in ungrouped])
        means = summed.split(table.total(partial(_sum_products, summed)) / table.n)
        for s, own in zip(ungrouped, means, strict=True):
            products[s] = own + _TIE_BREAK * self._fitted[s]
        for s in space.grouped:
            products[s] = table.total(partial(_sum_sparse_products, space, s)) / table.n
        return self._from(products, table.n)
