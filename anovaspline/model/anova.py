"""The ANOVA decomposition: each component is orthogonal to all the smaller spaces below it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.columns.axis import Features
from anovaspline.columns.rows import Dataset
from anovaspline.solve.maximise import Solution
from anovaspline.space.design import Subset, blocks
from anovaspline.space.space import Space
from anovaspline.terms import subsets

_TIE_BREAK = 1e-10  # The weight of the fitted measure where the sample decides nothing.
_STIFFNESS = (1e-9, 1e-8)  # The λ of a main effect and of an interaction, in a projection.


def lower_terms(space: Space, term: Subset) -> list[Subset]:
    """The space's terms that are proper subsets of this one."""
    return [r for r in subsets(term)[:-1] if r in space.ranks]


def lower_design(space: Space, term: Subset, features: Mapping[int, Features]) -> Floats:
    """The constant and the functions of the term's proper subsets at some rows."""
    ones = np.ones((len(features[term[0]][0]), 1))
    return np.hstack([ones, *(space.at_rows(r, features) for r in lower_terms(space, term))])


def stiffness(space: Space, term: Subset) -> Floats:
    """A faint roughness penalty on the lower design of automatic axes, as a diagonal.

    They have more resolution than sparse regions can support, where an exact projection would
    swing by thousands of nats. Constants, lines, levels and any stated space are not penalised.
    """
    adaptive = {j for j in term if (splines := space.axes[j].splines) and splines.adaptive}
    parts = (
        space.roughness[space.slices[r]] * _STIFFNESS[len(r) > 1] * (not adaptive.isdisjoint(r))
        for r in lower_terms(space, term)
    )
    return np.concatenate([np.zeros(1), *parts])


def _sum_products(space: Space, y: Floats, weights: Floats) -> Floats:
    """For each term, Σ_i w_i L_i [L_i, B_i]ᵀ with L its lower design, end to end."""
    total = np.zeros(1)
    for rows in blocks(len(weights), 4096):
        features, parts = space.features(y[:, rows]), [np.empty(0)]
        for s in space.ranks:
            lower = lower_design(space, s, features)
            weighted = (lower * weights[rows, None]).T
            parts.append(
                np.hstack([weighted @ lower, weighted @ space.at_rows(s, features)]).ravel()
            )
        total = total + np.concatenate(parts)
    return total


def _fitted_products(solution: Solution, term: Subset) -> Floats:
    """E[L [L, B]ᵀ] under the fitted density."""
    space, belief = solution.estimate.space, solution.belief
    lower = lower_terms(space, term)
    rows = [[np.ones((1, 1)), *(belief.mean[None, space.slices[t]] for t in [*lower, term])]]
    for r in lower:
        rows.append(
            [
                belief.mean[space.slices[r], None],
                *(belief.second_moment(r, t) for t in [*lower, term]),
            ]
        )
    return np.block(rows)


def _regress(products: Floats, penalty: Floats) -> Floats:
    gram, cross = np.hsplit(products, [len(products)])
    gram = gram + np.diag(penalty)
    scale = 1 / np.sqrt(np.maximum(np.diag(gram), 1e-300))[:, None]
    gram = gram * scale * scale.T + 1e-13 * np.eye(len(gram))
    return scale * np.linalg.solve(gram, cross * scale)


def fitted_projections(solution: Solution, n: float) -> dict[Subset, Floats]:
    """For each term, the regression of its functions on its lower design under the fit."""
    space = solution.estimate.space
    return {
        s: _regress(_fitted_products(solution, s), stiffness(space, s) / n) for s in space.ranks
    }


def empirical_projections(solution: Solution, data: Dataset) -> dict[Subset, Floats]:
    """The same under the sample, which is Stone's measure."""
    space, projections, start = solution.estimate.space, {}, 0
    sums = data.total(partial(_sum_products, space)) / data.n
    for s in space.ranks:
        fitted = _fitted_products(solution, s)
        empirical = sums[start : start + fitted.size].reshape(fitted.shape)
        projections[s] = _regress(empirical + _TIE_BREAK * fitted, stiffness(space, s) / data.n)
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
    def of(cls, solution: Solution, projections: dict[Subset, Floats]) -> "Decomposition":
        """Project from the highest order down."""
        space, θ = solution.estimate.space, solution.estimate.θ
        # maps[s][t] takes θ_t to its part of η_s.
        maps = {s: {s: np.eye(len(θ[space.slices[s]]))} for s in space.ranks}
        η, constant, covariances = θ.copy(), 0.0, {}
        for s in reversed(space.ranks):
            A, start = projections[s], 1
            constant += float(A[0] @ η[space.slices[s]])
            for r in lower_terms(space, s):
                part = A[start : start + len(maps[r][r])]
                η[space.slices[r]] += part @ η[space.slices[s]]
                for t, linear_map in maps[s].items():
                    maps[r][t] = maps[r].get(t, 0) + (part if t == s else part @ linear_map)
                start += len(part)
            whole = np.hstack(list(maps[s].values())) if len(maps[s]) > 1 else None
            covariances[s] = solution.curvature.covariance(space.indices(maps[s]), whole)
        return cls(projections, constant, η, covariances)

    def coefficients(self, space: Space, term: Subset) -> tuple[float, dict[Subset, Floats]]:
        """A component as a constant, and a block of coefficients for the term and each subset."""
        η = self.η[space.slices[term]]
        lower, terms = -self.projections[term] @ η, lower_terms(space, term)
        parts = np.split(lower[1:], np.cumsum([len(self.covariances[r]) for r in terms]))
        named = dict(zip(terms, parts, strict=False)) | {term: η}
        return float(lower[0]), {r: part.reshape(space.ranks[r]) for r, part in named.items()}

    def design(self, space: Space, term: Subset, features: Mapping[int, Features]) -> Floats:
        """B_s − L_s A_s at some rows."""
        return (
            space.at_rows(term, features)
            - lower_design(space, term, features) @ self.projections[term]
        )
