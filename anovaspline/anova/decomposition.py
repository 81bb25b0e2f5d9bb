"""The ANOVA decomposition: each component is orthogonal to all the smaller spaces below it.

Write B_s for term s's functions, and L_s for its *lower design*: the constant and the functions of
its proper subsets. Under a measure, the term's *projection* A_s = E[L_s L_sᵀ]⁻¹ E[L_s B_sᵀ] is the
regression of B_s on L_s. The component lies in the span of the residuals B_s − L_s A_s.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from anovaspline.arrays import Floats, blocks, end_to_end
from anovaspline.axes.axis import Features
from anovaspline.data.table import Table
from anovaspline.solve.problem import Maximum
from anovaspline.space.design import Subset
from anovaspline.space.space import Space
from anovaspline.terms import subsets

_TIE_BREAK = 1e-10  # The fitted measure's share, which decides where the sample does not.
_STIFFNESS = (1e-9, 1e-8)  # The λ of a main effect and of an interaction, in a projection.


def lower_terms(space: Space, term: Subset) -> list[Subset]:
    """Return the space's terms that are proper subsets of this one."""
    return [r for r in subsets(term)[:-1] if r in space.ranks]


def lower_slices(space: Space, term: Subset) -> dict[Subset, slice]:
    """Return where each of the lower terms lies in L_s, whose first function is the constant."""
    return end_to_end({r: math.prod(space.ranks[r]) for r in lower_terms(space, term)}, start=1)


def lower_design(space: Space, term: Subset, features: Mapping[int, Features]) -> Floats:
    """Return L_s at some rows, of shape (n, 1 + the functions of the lower terms)."""
    ones = np.ones((len(features[term[0]][0]), 1))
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


def _sum_products(space: Space, y: Floats, weights: Floats) -> Floats:
    """Return Σ_i w_i L_i [L_i, B_i]ᵀ for each term, flattened and end to end."""
    total = np.zeros(1)
    for rows in blocks(len(weights), 4096):
        features, parts = space.features(y[:, rows]), [np.empty(0)]
        for s in space.ranks:
            lower = lower_design(space, s, features)
            weighted = (lower * weights[rows, None]).T
            products = [weighted @ lower, weighted @ space.at_rows(s, features)]
            parts.append(np.hstack(products).ravel())
        total = total + np.concatenate(parts)
    return total


def _fitted_products(maximum: Maximum, term: Subset) -> Floats:
    """Return E[L [L, B]ᵀ] under the fitted density."""
    space, moments = maximum.estimate.space, maximum.moments
    terms = [*lower_terms(space, term), term]
    means = {t: moments.mean[None, space.slices[t]] for t in terms}
    rows = [[means[r].T, *(moments.second_moment(r, t) for t in terms)] for r in terms[:-1]]
    return np.block([[np.ones((1, 1)), *means.values()], *rows])


def _regress(products: Floats, penalty: Floats) -> Floats:
    """Return (E[L Lᵀ] + diag penalty)⁻¹ E[L Bᵀ], from the `products` E[L [L, B]ᵀ]."""
    gram, cross = np.hsplit(products, [len(products)])
    gram = gram + np.diag(penalty)
    unit = 1 / np.sqrt(np.maximum(np.diag(gram), 1e-300))[:, None]
    gram = gram * unit * unit.T + 1e-13 * np.eye(len(gram))
    return unit * np.linalg.solve(gram, cross * unit)


def fitted_projections(maximum: Maximum, n: float) -> dict[Subset, Floats]:
    """Return each term's projection A_s under the fitted density."""
    space = maximum.estimate.space
    return {s: _regress(_fitted_products(maximum, s), stiffness(space, s) / n) for s in space.ranks}


def empirical_projections(maximum: Maximum, table: Table) -> dict[Subset, Floats]:
    """Return each term's projection A_s under the sample, which is Stone's measure."""
    space, projections, start = maximum.estimate.space, {}, 0
    sums = table.total(partial(_sum_products, space)) / table.n
    for s in space.ranks:
        fitted = _fitted_products(maximum, s)
        empirical = sums[start : start + fitted.size].reshape(fitted.shape)
        projections[s] = _regress(empirical + _TIE_BREAK * fitted, stiffness(space, s) / table.n)
        start += fitted.size
    return projections


@dataclass(frozen=True, eq=False)
class Decomposition:
    """g_θ = constant + Σ_s (B_s − L_s A_s) η_s, where A_s is term s's projection.

    Attributes
    ----------
    η
        The coefficients after every larger term has handed its projection down.
    covariances
        The posterior covariance of each η_s.
    """

    projections: dict[Subset, Floats]
    constant: float
    η: Floats
    covariances: dict[Subset, Floats]

    @classmethod
    def of(cls, maximum: Maximum, projections: dict[Subset, Floats]) -> "Decomposition":
        """Decompose a fit from the highest order down: each term hands A_s η_s to those below."""
        space, θ = maximum.estimate.space, maximum.estimate.θ
        # maps[s][t] takes θ_t to its part of η_s.
        maps = {s: {s: np.eye(len(θ[space.slices[s]]))} for s in space.ranks}
        η, constant, covariances = θ.copy(), 0.0, {}
        for s in reversed(space.ranks):
            constant += float(projections[s][0] @ η[space.slices[s]])
            for r, span in lower_slices(space, s).items():
                part = projections[s][span]
                η[space.slices[r]] += part @ η[space.slices[s]]
                for t, linear_map in maps[s].items():
                    maps[r][t] = maps[r].get(t, 0) + (part if t == s else part @ linear_map)
            whole = np.hstack(list(maps[s].values())) if len(maps[s]) > 1 else None
            covariances[s] = maximum.inverse_hessian.covariance(space.indices(maps[s]), whole)
        return cls(projections, constant, η, covariances)

    def coefficients(self, space: Space, term: Subset) -> tuple[float, dict[Subset, Floats]]:
        """Return a component as a constant, and coefficients for the term and each subset."""
        η = self.η[space.slices[term]]
        lower = -self.projections[term] @ η
        named = {r: lower[span] for r, span in lower_slices(space, term).items()} | {term: η}
        return float(lower[0]), {r: part.reshape(space.ranks[r]) for r, part in named.items()}

    def design(self, space: Space, term: Subset, features: Mapping[int, Features]) -> Floats:
        """Return B_s − L_s A_s at some rows."""
        projected = lower_design(space, term, features) @ self.projections[term]
        return space.at_rows(term, features) - projected
