"""The ANOVA decomposition: each component is orthogonal to all the smaller spaces below it.

Term s has the functions B_s, and their projection on its lower design L_s is L_s A_s. Its component
lies in the span of the residuals B_s − L_s A_s.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from anovaspline.anova.regression import Projection, lower_design, lower_slices, lower_terms
from anovaspline.anova.wald import supersets
from anovaspline.arrays import Floats, inverse_roots
from anovaspline.axes.axis import Features
from anovaspline.solve.problem import Posterior
from anovaspline.space.design import Subset
from anovaspline.space.space import Space


@dataclass(frozen=True, eq=False)
class Decomposition:
    """g_θ = constant + Σ_s (B_s − L_s A_s) η_s, where A_s is term s's projection.

    Attributes
    ----------
    projections
        A_s, for the terms that are not grouped.
    η, handed
        The coefficients after every larger term has handed its projection down, and each A_s η_s.
    covariances
        The posterior covariance of each η_s. For a grouped term it is that of the component's
        coefficients on its `terms_in_group`, of shape (groups, functions, functions).
    """

    projections: dict[Subset, Floats]
    constant: float
    η: Floats
    handed: dict[Subset, Floats]
    covariances: dict[Subset, Floats]

    @classmethod
    def of(cls, posterior: Posterior, projections: Mapping[Subset, Projection]) -> Decomposition:
        """Decompose a fit from the highest order down: each term hands A_s η_s to those below."""
        space, η, handed = posterior.estimate.space, posterior.estimate.θ.copy(), {}
        for s in reversed(space.ranks):
            handed[s] = projections[s] @ η[space.slices[s]]
            for r, span in lower_slices(space, s).items():
                η[space.slices[r]] += handed[s][span]
        constant = float(sum(part[0] for part in handed.values()))
        ungrouped = {s: projections[s] for s in space.ranks if not space.grouping(s)}
        covariances = {s: _covariance(posterior, projections, s) for s in ungrouped}
        covariances |= {s: _group_covariances(posterior, s) for s in space.grouped}
        return cls(ungrouped, constant, η, handed, covariances)

    def coefficients(self, space: Space, term: Subset) -> tuple[float, dict[Subset, Floats]]:
        """Return a component as a constant, and coefficients for the term and each subset."""
        lower, own = -self.handed[term], self.η[space.slices[term]]
        named = {r: lower[span] for r, span in lower_slices(space, term).items()} | {term: own}
        return float(lower[0]), {r: part.reshape(space.ranks[r]) for r, part in named.items()}

    def design(self, space: Space, term: Subset, features: Mapping[int, Features]) -> Floats:
        """Return B_s − L_s A_s at some rows, for a term that is not grouped."""
        projected = lower_design(space, term, features) @ self.projections[term]
        return space.at_rows(term, features) - projected


def _covariance(
    posterior: Posterior, projections: Mapping[Subset, Projection], term: Subset
) -> Floats:
    """Return the covariance of η_s, which is linear in the θ_t of the term and its supersets."""
    space, width = posterior.estimate.space, projections[term].shape[1]
    maps = {term: np.eye(width)}  # Each takes θ_t to its part of η_s.
    for t in supersets(space.touching[term[0]], term)[1:]:
        lower = np.zeros((width, projections[t].shape[0]))
        for r, span in lower_slices(space, t).items():
            lower[:, span] = maps.get(r, 0)
        maps[t] = (projections[t].T @ lower.T).T
    whole = np.hstack(list(maps.values())) if len(maps) > 1 else None
    return posterior.inverse_hessian.covariance(space.indices(maps), whole)


def terms_in_group(space: Space, term: Subset) -> list[Subset]:
    """Return the lower terms that have the same groups as this one, and then the term itself."""
    return [
        r for r in [*lower_terms(space, term), term] if space.grouping(r) == space.grouping(term)
    ]


def _group_covariances(posterior: Posterior, term: Subset) -> Floats:
    """Return the covariance of a grouped component's coefficients, one group at a time.

    What all the groups share is taken as known, since it rests on many more rows. Supersets are
    held fixed, which is the same as letting them hand their projections down. With P the precision
    that is left, the last rows of its inverse Cholesky factor are the component's own part.
    """
    space = posterior.estimate.space
    parts = [space.by_group(space.positions, r) for r in terms_in_group(space, term)]
    entries = np.concatenate(parts, axis=-1)
    held = space.indices(supersets(space.touching[term[0]], term)[1:])
    V = posterior.inverse_hessian.within_groups(entries.reshape(-1, entries.shape[-1]), held)
    root = inverse_roots(V)
    own = inverse_roots(root.transpose(0, 2, 1) @ root)[:, -parts[-1].shape[-1] :]
    return own.transpose(0, 2, 1) @ own
