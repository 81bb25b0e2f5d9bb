"""Second moments of grouped terms, group by group.

Write a grouped term's functions as 1_g · b, where 1_g is the indicator of a group and b is a few
functions of the other columns. Two of them have a zero product unless their groups agree. So
E[B_s B_tᵀ] is a small matrix E[1_g b_s b_tᵀ] for each group g of the two terms' grouping columns.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from anovaspline.arrays import Floats, Ints, row_products
from anovaspline.integrate.exact.cliques import CliqueMoments, contract
from anovaspline.integrate.field import ROW, Field
from anovaspline.integrate.integrator import Clique, Tier
from anovaspline.space.design import Subset

# What an axis of an array runs over, as a role and a column. Sorting the labels puts the rows
# first, then the levels of each grouping column, then the functions of s, and last those of t.
type _Label = tuple[int, int]
_ROWS, _LEVELS, _OF_S, _OF_T = range(4)
_CONSTANT: Subset = ()


def _sorted(array: Floats, lengths: dict[_Label, int]) -> tuple[Floats, dict[_Label, int]]:
    """Return an array whose axes have these labels and lengths, with the labels in order."""
    labels = list(lengths)
    order = sorted(range(len(labels)), key=labels.__getitem__)
    return array.reshape([*lengths.values()]).transpose(order), dict(sorted(lengths.items()))


class GroupMoments:
    """The moments of a field's terms under the probabilities of one `clique`."""

    def __init__(
        self, field: Field, clique: CliqueMoments, known: dict[tuple[Subset, Subset], Floats]
    ) -> None:
        self.known = known
        self.field, self.space, self.clique = field, field.space, clique
        self._features = field.features

    def _functions(self, s: Subset, t: Subset) -> dict[_Label, Floats]:
        """Return the matrix of each column of either term. A grouping column has only one."""
        functions = {}
        for role, term in ((_OF_S, s), (_OF_T, t)):
            for j, matrix in zip(
                term, self.space.factors(term, self._features) if term else (), strict=True
            ):
                functions[_LEVELS if self.space.axes[j].is_grouping else role, j] = matrix
        return functions

    def _free_sums(self, s: Subset, t: Subset) -> tuple[Floats, dict[_Label, int]]:
        """Return E[1_g b_s b_tᵀ · 1(row)], as far as it concerns the free columns."""
        functions = self._functions(s, t)
        scope = tuple(v for v in self.clique.scope if v == ROW or v in s or v in t)
        array = self.clique.marginal(scope)
        shape, lengths, products = list(array.shape), dict[_Label, int](), {}
        for k, v in enumerate(scope):
            own = {label: matrix for label, matrix in functions.items() if label[1] == v}
            if v == ROW or (_LEVELS, v) in own:
                lengths[_ROWS if v == ROW else _LEVELS, v] = shape[k]
            else:
                lengths |= {label: matrix.shape[1] for label, matrix in own.items()}
                products[k] = row_products([*own.values()])
        for k in sorted(products, key=lambda k: products[k].shape[1]):  # The cheapest sum first.
            array = contract(array, math.prod(shape[:k]), products[k])
            shape[k] = products[k].shape[1]
        return _sorted(array, lengths)

    def block(self, s: Subset, t: Subset, within_rows: bool = False) -> Floats:
        """Return E[1_g b_s b_tᵀ], of shape (*levels, functions of s, functions of t).

        With `within_rows` it is the mean covariance given each row of evidence, and the two terms
        must have the same free grouping columns.
        """
        array, lengths = self._free_sums(s, t)
        if rows := lengths.pop((_ROWS, ROW), 0):
            if within_rows:
                groups = math.prod(n for (role, _), n in lengths.items() if role == _LEVELS)
                left = self._free_sums(s, _CONSTANT)[0].reshape(rows, groups, -1, 1)
                right = self._free_sums(t, _CONSTANT)[0].reshape(rows, groups, 1, -1)
                right = right / self.field.evidence.weights[:, None, None, None]
                array = array - (left * right).reshape(array.shape)
            functions = self._functions(s, t).items()
            observed = {label: m for label, m in functions if label[1] not in self.field.rules}
            across = row_products([np.ones((rows, 1)), *observed.values()])
            lengths = {label: matrix.shape[1] for label, matrix in observed.items()} | lengths
            array, lengths = _sorted(across.T @ array.reshape(rows, -1), lengths)
        levels = [n for (role, _), n in lengths.items() if role == _LEVELS]
        return array.reshape(
            *levels, math.prod(n for (role, _), n in lengths.items() if role == _OF_S), -1
        )

    def _known_block(self, s: Subset, t: Subset) -> Floats:
        """Return a block of the information, which an earlier clique or chain may have found."""
        if (t, s) in self.known:
            return self.known[t, s].swapaxes(-1, -2)
        if (s, t) not in self.known:
            self.known[s, t] = self.block(s, t, within_rows=ROW in self.clique.scope)
        return self.known[s, t]

    def matrix(self, s: Subset, t: Subset) -> Any:
        """Return E[B_s B_tᵀ] as a sparse matrix."""
        space, values = self.space, self.block(s, t)
        grouping = sorted({*space.grouping(s), *space.grouping(t)})

        def places(term: Subset) -> Ints:
            shape = [space.axes[j].size if j in term else 1 for j in grouping]
            own = space.by_group(space.positions, term) - space.slices[term].start
            return own.reshape(*shape, -1)

        rows, columns = np.broadcast_arrays(places(s)[..., :, None], places(t)[..., None, :])
        shape = math.prod(space.ranks[s]), math.prod(space.ranks[t])
        return coo_array((values.ravel(), (rows.ravel(), columns.ravel())), shape)

    def with_tiers(
        self,
        plain: Clique,
        ungrouped: Sequence[Subset],
        shared: Collection[Subset],
        grouped: Sequence[Subset],
        mean: Floats,
    ) -> Iterator[Clique]:
        """Yield the clique once for each chain of its `grouped` terms whose groups nest.

        `plain` is the covariance of its `ungrouped` terms, and `mean` is E[B]. Two grouping columns
        that cross are in different chains, whose terms then count as `shared` in the later ones.
        """
        space, seen, covered = self.space, set(shared), plain.shared
        # The tiers list the ungrouped functions in the order of θ within each term.
        indices, ranked = space.indices(ungrouped), np.argsort(plain.indices)
        order = ranked[np.searchsorted(plain.indices, indices, sorter=ranked)]
        covariance = plain.covariance[np.ix_(order, order)]
        for chain in self._chains({(), *map(space.grouping, grouped)}):
            above, tiers = list(ungrouped) if not chain[0] else [], []
            columns: list[int] = []
            for grouping in filter(None, chain):
                columns += [j for j in grouping if j not in columns]
                own = [s for s in grouped if space.grouping(s) == grouping]
                above += own
                tiers.append(self._tier(own, above, columns, seen, mean))
            seen.update(above)
            if chain[0]:
                yield Clique(np.empty(0, dtype=int), 0, np.empty((0, 0)), tiers)
            else:
                yield Clique(indices, covered, covariance, tiers)
                covered = len(plain.indices)

    def _chains(self, groupings: Collection[Subset]) -> list[list[Subset]]:
        """Return the longest sequences of sets of grouping columns in which each holds the last.

        Given a row, all the levels of a free grouping column are correlated, in a way that no
        constant makes up for. A conditional fit leaves that out, and then a chain is positive
        definite only if it has the same such columns throughout.
        """
        free = self.field.rules.keys() if ROW in self.clique.scope else set()

        def nests(outer: Subset, inner: Subset) -> bool:
            return set(outer) < set(inner) and free.isdisjoint(set(inner) - set(outer))

        def chains(candidates: list[Subset]) -> list[list[Subset]]:
            firsts = [g for g in candidates if not any(nests(h, g) for h in candidates)]
            found = [
                [g, *rest]
                for g in firsts
                for rest in chains([h for h in candidates if nests(g, h)])
            ]
            return found or [[]]

        return chains(sorted(groupings))

    def _tier(
        self,
        own: Sequence[Subset],
        terms: Sequence[Subset],
        columns: Sequence[int],
        seen: Collection[Subset],
        mean: Floats,
    ) -> Tier:
        """Return the moments of the terms `own` with the constant and `terms`, which end in them.

        The groups run over the levels of the `columns`, with the last changing fastest.
        """
        space, conditional = self.space, ROW in self.clique.scope
        rows, indices = [], []
        for s in own:
            blocks = [self._known_block(s, t) for t in terms]
            means = space.by_group(mean, s)[..., None] * (not conditional)
            for k, t in enumerate(terms):
                if not space.grouping(t):
                    blocks[k] = blocks[k] - means * mean[space.slices[t]]
            rows.append(np.concatenate([means, *blocks], axis=-1))
            indices.append(space.by_group(space.positions, s))
        order = [sorted(columns).index(j) for j in columns]

        def in_groups(array: Floats) -> Floats:
            return np.moveaxis(array, order, range(len(order))).reshape(
                -1, *array.shape[len(order) :]
            )

        shared = np.repeat([s in seen for s in own], [part.shape[-1] for part in indices])
        return Tier(
            in_groups(np.concatenate(indices, -1)), shared, in_groups(np.concatenate(rows, -2))
        )
