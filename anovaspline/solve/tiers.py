"""The inverse of the penalised information within a clique that has grouped terms.

With a free constant as one more function, the information is n E[B Bᵀ], which is 0 between
different groups. Its inverse is that of n Cov[B] once the constant is left out again. A group's
block can therefore be eliminated by itself, from the innermost tier outwards, as in a mixed model
with nested random effects. The cost is linear in the number of groups.
"""

import numpy as np

from anovaspline.arrays import Floats, inverse_root, inverse_roots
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
    return Clique(clique.indices[:k], k, clique.covariance[:k, :k], tiers, clique.total)


def _by_ancestor(array: Floats, ancestors: int) -> Floats:
    """Stack the rows of all groups that lie in one group of an earlier tier: (ancestors, ·, ·)."""
    return array.reshape(ancestors, len(array) // ancestors * array.shape[1], array.shape[2])


def _times(matrices: Floats, vectors: Floats) -> Floats:
    """Multiply two stacks of matrices. NumPy would spend most of its time between 1 × 1 ones."""
    return matrices * vectors if matrices.shape[2] == 1 else matrices @ vectors


class NestedRoot:
    """A matrix Λ for which ΛΛᵀ = (H + S)⁻¹, on the entries `indices` of θ that a clique holds.

    Think of the coefficients as Λz, where z is white noise with an entry for each of them. A
    group's coefficients load on its own noise and on that of the groups that hold it, so
    `loadings[k][j]` has the shape (groups of tier k, its functions, the functions of tier j ≤ k).
    Tier 0 is a single group: the constant and the ungrouped functions.
    """

    def __init__(self, clique: Clique, n: float, precision: Floats) -> None:
        self.members = [clique.indices[None], *(tier.indices for tier in clique.tiers)]
        self.indices = np.concatenate([part.ravel() for part in self.members])
        ungrouped = np.zeros((1, 1 + len(clique.indices), 1 + len(clique.indices)))
        ungrouped[0, 0, 0], ungrouped[0, 1:, 1:] = clique.total, clique.covariance
        # blocks[k][j] is the part of H + S between tiers k and j, for each group of tier k.
        ends = np.cumsum([len(ungrouped[0]), *(tier.indices.shape[1] for tier in clique.tiers)])
        rows = [ungrouped, *(tier.moments for tier in clique.tiers)]
        blocks = [
            [n * part for part in np.split(row, ends[:k], axis=2)] for k, row in enumerate(rows)
        ]
        for row, members in zip(blocks, self.members, strict=True):
            own = np.arange(-members.shape[1], 0)
            row[-1][:, own, own] = np.maximum(row[-1][:, own, own], 0) + precision[members]

        # Inside out: with D a group's own block and C those against the earlier tiers, the earlier
        # tiers lose CᵀD⁻¹C. Given their coefficients x, the group's are D^(−½) z − D⁻¹C x.
        roots, slopes = list[Floats](), list[list[Floats]]()
        for *crosses, D in reversed(blocks[1:]):
            root = np.ascontiguousarray(inverse_roots(D).transpose(0, 2, 1))
            inverse = _times(root, root.transpose(0, 2, 1))
            slope = [_times(inverse, C) for C in crosses]
            for C, earlier in zip(crosses, blocks, strict=False):
                transposed = _by_ancestor(C, len(earlier[0])).transpose(0, 2, 1)
                for block, part in zip(earlier, slope, strict=False):
                    block -= transposed @ _by_ancestor(part, len(block))
            roots.insert(0, root)
            slopes.insert(0, slope)

        # Outside in: a group inherits the loadings of those above it, through its slopes on them.
        self.loadings = [[inverse_root(blocks[0][0][0]).T[None]]]
        for root, slope in zip(roots, slopes, strict=True):
            inherited = [np.zeros(part.shape) for part in slope]
            for part, earlier in zip(slope, self.loadings, strict=True):
                for total, loading in zip(inherited, earlier, strict=False):
                    total -= _times(_by_ancestor(part, len(loading)), loading).reshape(total.shape)
            self.loadings.append([*inherited, root])
        self.loadings[0][0] = self.loadings[0][0][:, 1:]  # The constant is not a coefficient.

    @property
    def variances(self) -> Floats:
        """The diagonal of ΛΛᵀ."""
        squares = (
            sum(np.einsum("gab,gab->ga", part, part) for part in row) for row in self.loadings
        )
        return np.concatenate([np.ravel(part) for part in squares])

    def noise(self, vectors: Floats, tiers: int | None = None) -> list[Floats]:
        """Return Λᵀ times some vectors (entries of θ, k), for each tier as (groups, functions, k).

        If the vectors are 0 beyond the first so many `tiers`, then so is the result.
        """
        noises: list[Floats] = []
        for members, row in zip(self.members[:tiers], self.loadings, strict=False):
            own = vectors[members]
            for total, loading in zip(noises, row, strict=False):
                total += _by_ancestor(loading, len(total)).transpose(0, 2, 1) @ _by_ancestor(
                    own, len(total)
                )
            noises.append(_times(row[-1].transpose(0, 2, 1), own))
        return noises

    def solve(self, vector: Floats) -> Floats:
        """Return ΛΛᵀ times a vector like θ, at the `indices`."""
        noises, parts = self.noise(vector[:, None]), []
        for row in self.loadings:
            terms = (
                _times(_by_ancestor(loading, len(z)), z).ravel()
                for loading, z in zip(row, noises, strict=False)
            )
            parts.append(sum(terms))
        return np.concatenate(parts)
