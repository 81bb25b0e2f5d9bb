"""The standard errors of a component."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.linalg import block_diag

from anovaspline.anova.components import decomposition
from anovaspline.anova.decomposition import lower_design, lower_slices, stiffness
from anovaspline.anova.record import Record
from anovaspline.anova.wald import supersets
from anovaspline.arrays import Floats, blocks, inverse_root
from anovaspline.space.design import Subset


def _centring_covariance(record: Record, term: Subset, measure: str) -> Floats:
    """Return the covariance that a component gains as its projections come from n rows.

    Each row moves the coefficients of a projection by E[L Lᵀ]⁻¹ L φ / n, and larger terms hand
    their moves down. The result is on the term's functions followed by its lower design, and is
    averaged over draws from the fit.
    """
    space, parts, y = record.estimate.space, decomposition(record, measure), record.draws
    terms = supersets(space.touching[term[0]], term)
    features = space.features(y, {j for s in terms for j in s})
    handed = {s: np.zeros((y.shape[1], len(parts.covariances[s]))) for s in terms}
    for s in reversed(terms):
        L = lower_design(space, s, features)
        φ = parts.design(space, s, features) @ parts.η[space.slices[s]]
        if len(s) == 1:
            φ += space.axes[s[0]].log_base(y[s[0]]) - record.margins[s[0]].mean_log_base
        penalty = np.diag(stiffness(space, s) / record.n + 1e-12)
        root = inverse_root(L.T @ L / len(L) + penalty)
        moves = (L @ root.T * φ[:, None]) @ root
        passed = moves + handed[s] @ parts.projections[s].T
        for r, span in lower_slices(space, s).items():
            if r in handed:
                handed[r] += passed[:, span]
    influence = np.hstack([handed[term], -moves])
    return influence.T @ influence / (len(influence) * record.n)


def standard_errors(
    record: Record, term: Subset, grid: Mapping[int, Floats], measure: str
) -> Floats:
    """Return a component's standard error on the product of its columns' grids.

    The variance is the sum of three parts: that of the posterior, that of the centring, and for a
    main effect that of the base measure. A conditional fit takes its rows as fixed, so its centring
    adds nothing.
    """
    space, parts = record.estimate.space, decomposition(record, measure)
    shape = [len(grid[j]) for j in term]
    variances = np.zeros(math.prod(shape))
    if term in space.ranks:
        features = {j: space.axes[j].features(grid[j], space.reach(j)) for j in term}
        lower = len(parts.projections[term])
        covariance = block_diag(parts.covariances[term], np.zeros((lower, lower)))
        if not record.distribution.given:
            covariance += _centring_covariance(record, term, measure)
        for cells in blocks(len(variances), 4096):
            index = np.unravel_index(np.arange(cells.start, cells.stop), shape)
            at = {j: (F[k], G[k]) for (j, (F, G)), k in zip(features.items(), index, strict=True)}
            B = np.hstack([parts.design(space, term, at), lower_design(space, term, at)])
            variances[cells] = np.einsum("ik,ik->i", B @ covariance, B)
    if len(term) == 1 and (margin := record.margins[term[0]].uncertainty):
        axis, y = space.axes[term[0]], grid[term[0]]
        smooth = axis.atom_index(y) < 0
        variances += np.interp(y, margin.points, margin.variances) * smooth
    return np.sqrt(np.maximum(variances, 0)).reshape(shape)
