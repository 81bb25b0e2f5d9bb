"""The inverse of the penalised information within a clique that has grouped terms.

With a free constant as one more function, the information is n E[B Bᵀ], which is 0 between
different groups. Its inverse is that of n Cov[B] once the constant is left out again. A group's
block can therefore be eliminated by itself, from the innermost tier outwards, as in a mixed model
with nested random effects. The cost is linear in the number of groups.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from anovaspline.arrays import Floats, Ints, inverse_root, inverse_roots, sparse_rows
from anovaspline.integrate.integrator import Clique, Tier


def shared_part(clique: Clique) -> Clique:
    """Return a clique with only the functions that lie in an earlier clique too."""
    k, tiers = clique.shared, []
    kept = np.arange(1 + len(clique.indices)) <= k  # The constant comes first.
    for tier in clique.tiers:
        kept = np.r_[kept, tier.shared]
        if tier.shared.any():
            moments = tier.moments[:, tier.shared][:, :, kept]
            tiers.append(Tier(tier.indices[:, tier.shared], tier.shared[tier.shared], moments))
    return Clique(clique.indices[:k], k, clique.covariance[:k, :k], tiers)


def _by_ancestor(array: Floats, ancestors: int) -> Floats:
    """Stack the rows of all groups that lie in one group of an earlier tier: (ancestors, ·, ·)."""
    return array.reshape(ancestors, -1, array.shape[2])


def nested_root(clique: Clique, n: float, precision: Floats) -> tuple[Ints, Any]:
    """Return the clique's positions in θ, and a sparse W for which WᵀW = (H + S)⁻¹ on them."""
    ungrouped = np.zeros((1, 1 + len(clique.indices), 1 + len(clique.indices)))
    ungrouped[0, 0, 0], ungrouped[0, 1:, 1:] = 1, clique.covariance
    # Each tier's rows of the lower triangle of H + S, as (groups, own functions, all so far).
    rows = [n * ungrouped, *(n * tier.moments for tier in clique.tiers)]
    priors = [
        np.r_[0, precision[clique.indices]][None],
        *(precision[t.indices] for t in clique.tiers),
    ]
    for block, prior in zip(rows, priors, strict=True):
        own = np.arange(block.shape[1])
        block[:, own, own - len(own)] = np.maximum(block[:, own, own - len(own)], 0) + prior

    # Inside out: with D a group's own block and C its rows against the earlier tiers, those lose
    # CᵀD⁻¹C. Given their coefficients x, the group's are D^(−½) z − D⁻¹C x, for white noise z.
    roots, slopes = [], []
    for k in range(len(rows) - 1, 0, -1):
        C, D = np.split(rows[k], [rows[k].shape[2] - rows[k].shape[1]], axis=2)
        root = inverse_roots(np.ascontiguousarray(D))
        slope = root.transpose(0, 2, 1) @ (root @ C)
        for earlier in rows[:k]:
            count, width, end = earlier.shape
            cross = _by_ancestor(C[:, :, end - width : end], count).transpose(0, 2, 1)
            earlier -= cross @ _by_ancestor(slope[:, :, :end], count)
        roots.insert(0, root)
        slopes.insert(0, slope)

    # Outside in: each coefficient's loadings on the noise of its own group and of those above it.
    loadings = [inverse_root(rows[0][0]).T[None]]
    for root, slope in zip(roots, slopes, strict=True):
        loading = np.concatenate([np.zeros(slope.shape), root.transpose(0, 2, 1)], axis=2)
        for earlier in loadings:
            count, width, end = earlier.shape
            inherited = _by_ancestor(slope[:, :, end - width : end], count) @ earlier
            loading[:, :, :end] -= inherited.reshape(*slope.shape[:2], end)
        loadings.append(loading)
    indices = np.concatenate([clique.indices, *(tier.indices.ravel() for tier in clique.tiers)])
    return indices, _as_sparse(loadings).T


def _as_sparse(loadings: Sequence[Floats]) -> Any:
    """Return every coefficient's loadings, but not the constant's, as (coefficients, noises)."""
    values, columns, noises, total = [], [], np.empty((1, 0), dtype=np.int32), 0
    for loading in loadings:
        count, width, _ = loading.shape
        own = total + np.arange(count * width, dtype=np.int32).reshape(count, width)
        noises, total = (
            np.hstack([np.repeat(noises, count // len(noises), axis=0), own]),
            total + own.size,
        )
        values.append(loading.reshape(count * width, -1))
        columns.append(np.repeat(noises, width, axis=0))
    values[0], columns[0] = values[0][1:], columns[0][1:]
    return sparse.vstack(
        [sparse_rows(c, v, total) for c, v in zip(columns, values, strict=True)], "csr"
    )
