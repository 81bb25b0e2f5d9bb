"""The standard errors of a component."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.linalg import block_diag

from anovaspline.anova.components import decomposition
from anovaspline.anova.decomposition import terms_in_group
from anovaspline.anova.record import Record
from anovaspline.anova.regression import lower_design, lower_slices, stiffness
from anovaspline.anova.wald import supersets
from anovaspline.arrays import Floats, blocks, inverse_root, row_products
from anovaspline.space.design import Subset

# The draws over all of a term's supersets, and the fewest for each. Many terms average out.
_TERM_DRAWS, _FEWEST_DRAWS = 1 << 16, 1024


def _centring_covariance(record: Record, term: Subset, measure: str) -> Floats:
    """Return the covariance that a component gains as its projections come from n rows.

    Each row moves the coefficients of a projection by E[L Lᵀ]⁻¹ L φ / n, and larger terms hand
    their moves down. The result is on the term's functions followed by its lower design, and is
    averaged over draws from the fit. The functions of groups are left out of every L, since their
    moves average out over the groups.
    """
    space, parts = record.estimate.space, decomposition(record, measure)
    ungrouped = space.with_ranks({s: r for s, r in space.ranks.items() if not space.grouping(s)})
    terms = supersets(space.touching[term[0]], term)
    y = record.draws[:, : max(_TERM_DRAWS // len(terms), _FEWEST_DRAWS)]
    features = space.features(y, {j for s in terms for j in s})
    handed = {
        s: np.zeros((y.shape[1], len(parts.covariances[s]))) for s in terms if s in ungrouped.ranks
    }
    for s in reversed(terms):
        level, coefficients = parts.coefficients(space, s)
        φ = np.full(y.shape[1], level)
        φ += sum(space.at_rows(r, features) @ c.ravel() for r, c in coefficients.items())
        if len(s) == 1:
            φ += space.axes[s[0]].log_base(y[s[0]]) - record.margins[s[0]].mean_log_base
        L = lower_design(ungrouped, s, features)
        penalty = np.diag(stiffness(ungrouped, s) / record.n + 1e-12)
        root = inverse_root(L.T @ L / len(L) + penalty)
        moves = (L @ root.T * φ[:, None]) @ root
        passed = moves + handed[s] @ parts.projections[s].T if s in handed else moves
        for r, span in lower_slices(ungrouped, s).items():
            if r in handed:
                handed[r] += passed[:, span]
    influence = np.hstack([handed[term], -moves])
    return influence.T @ influence / (len(influence) * record.n)


def _variances(record: Record, term: Subset, grid: Mapping[int, Floats], measure: str) -> Floats:
    """Return the posterior and centring variances of an ungrouped component, flattened."""
    space, parts = record.estimate.space, decomposition(record, measure)
    shape = [len(grid[j]) for j in term]
    variances = np.zeros(math.prod(shape))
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
    return variances.reshape(shape)


def _group_variances(
    record: Record, term: Subset, grid: Mapping[int, Floats], measure: str
) -> Floats:
    """Return the posterior variance of a grouped component."""
    space = record.estimate.space
    grouping = space.grouping(term)
    others = [j for j in term if j not in grouping]
    mesh = np.meshgrid(*(grid[j] for j in others), indexing="ij")
    one = np.ones((math.prod(len(grid[j]) for j in others), 1))
    features = {j: space.axes[j].features(y.ravel()) for j, y in zip(others, mesh, strict=True)}
    features |= dict.fromkeys(grouping, (one, one))  # Within its own group, an indicator is 1.
    B = np.hstack([space.at_rows(r, features) for r in terms_in_group(space, term)])
    V = decomposition(record, measure).covariances[term]
    V = V.reshape(*(space.axes[j].size for j in grouping), -1)
    variances = (
        V[np.ix_(*(space.axes[j].runs(grid[j])[0] for j in grouping))] @ row_products([B, B]).T
    )
    variances = variances.reshape([len(grid[j]) for j in (*grouping, *others)])
    return variances.transpose(np.argsort([*grouping, *others]))


def standard_errors(
    record: Record, term: Subset, grid: Mapping[int, Floats], measure: str
) -> Floats:
    """Return a component's standard error on the product of its columns' grids.

    The variance is the sum of three parts: that of the posterior, that of the centring, and for a
    main effect that of the base measure. A conditional fit takes its rows as fixed, so its centring
    adds nothing.
    """
    space, variances = record.estimate.space, np.zeros([len(grid[j]) for j in term])
    if term in space.ranks:
        variances += (_group_variances if space.grouping(term) else _variances)(
            record, term, grid, measure
        )
    if len(term) == 1 and (margin := record.margins[term[0]].uncertainty):
        axis, y = space.axes[term[0]], grid[term[0]]
        # An atom beside a diffuse part has a function of its own, and is not among the points.
        fitted = (axis.atom_index(y) < 0) | np.isin(y, margin.points)
        variances += np.interp(y, margin.points, margin.variances) * fitted
    return np.sqrt(np.maximum(variances, 0))
