"""Second moments of terms under one clique's joint probabilities.

A term's functions are products over variables. So E[B_s B_tᵀ] comes from the marginal on the two
terms' variables, by summing out one variable at a time against the functions along it.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from anovaspline.arrays import Floats, row_products
from anovaspline.integrate.exact.tree import Scope
from anovaspline.integrate.field import ROW, Factor

type _Sums = list[tuple[int, int]]  # Variables to sum out, each with the cells before its axis.
type _Widths = tuple[int, ...]  # A term's number of functions along each axis, or 0 if it has none.

# One block's calls take as long as writing so many entries, or as so many multiplications.
_BLOCK_ENTRIES, _BLOCK_PRODUCTS = 5000, 200_000


def contract(array: Floats, before: int, matrix: Floats) -> Floats:
    """Sum an array (before, Q, after) against a matrix (Q, k), to give (before, k, after)."""
    if array.size == before * len(matrix):
        return array.reshape(before, -1).dot(matrix)
    return matrix.T @ array.reshape(before, len(matrix), -1)


def _contract_both(array: Floats, before: int, left: Floats, right: Floats) -> Floats:
    """Sum an array against the row products of two matrices, which are formed only if small."""
    if array.size >= right.size:
        return contract(array, before, row_products([left, right]))
    rest = array.reshape(before, len(left), 1, -1).transpose(0, 3, 2, 1)
    product = (rest * left.T).reshape(-1, len(right)).dot(right)
    return product.reshape(before, rest.shape[1], -1).transpose(0, 2, 1)


def _contracted(array: Floats, sums: _Sums, s: Factor, t: Factor) -> Floats:
    """Sum out some variables in turn, against the matrices of two terms."""
    left, right = s.along, t.along
    for v, before in sums:
        if v in left and v in right:
            array = _contract_both(array, before, left[v], right[v])
        else:
            array = contract(array, before, left[v] if v in left else right[v])
    return array


@lru_cache(maxsize=4096)
def _plan(
    scope: Scope, shape: tuple[int, ...], s: _Widths, t: _Widths
) -> tuple[_Sums, list[int], list[int]]:
    """Return a block's sums, the shape of their result, and its axes with those of s first."""
    widths = [max(a, 1) * max(b, 1) for a, b in zip(s, t, strict=True)]
    # The axes that shrink most go first. The rows shrink much, but cost most, and go last.
    order = sorted(range(len(scope)), key=lambda k: (scope[k] == ROW, widths[k] / shape[k]))
    sums, lengths = [], list(shape)
    for k in order:
        sums.append((scope[k], math.prod(lengths[:k])))
        lengths[k] = widths[k]
    axes = [(side, w) for pair in zip(s, t, strict=True) for side, w in enumerate(pair) if w]
    return sums, [w for _, w in axes], sorted(range(len(axes)), key=lambda k: axes[k][0])


class CliqueMoments:
    """Moments within a `scope`, from its joint probabilities and any `known` marginals of them.

    A term's functions are in the order of its factor's `entries`.
    """

    def __init__(self, scope: Scope, joint: Floats, known: Mapping[Scope, Floats]) -> None:
        self.scope, self._known = scope, known
        self._marginals = {scope: joint}
        self._latest: tuple[object, Floats] = None, joint

    def marginal(self, scope: Scope) -> Floats:
        """Return the marginal on a scope, by summing one variable out of a wider marginal."""
        if scope in self._known:
            return self._known[scope]
        if scope not in self._marginals:
            others = [v for v in self.scope if v not in scope]
            wider = [tuple(u for u in self.scope if u in scope or u == v) for v in others]
            parent = next((s for s in wider if s in self._marginals or s in self._known), wider[0])
            array = self.marginal(parent)
            k = next(k for k, v in enumerate(parent) if v not in scope)
            sums = contract(array, math.prod(array.shape[:k]), np.ones((array.shape[k], 1)))
            self._marginals[scope] = sums.reshape(array.shape[:k] + array.shape[k + 1 :])
        return self._marginals[scope]

    def block(self, s: Factor, t: Factor) -> Floats:
        """Return E[B_s B_tᵀ], of shape (functions of s, functions of t)."""
        scope = tuple([v for v in self.scope if v in s.along or v in t.along])
        array = self.marginal(scope)
        sums, shape, order = _plan(scope, array.shape, s.widths(scope), t.widths(scope))
        if ROW in scope:
            # Given each row, many blocks have the same moments of the free columns.
            if (s.pattern, t.pattern) != self._latest[0]:
                self._latest = (s.pattern, t.pattern), _contracted(array, sums[:-1], s, t)
            array, sums = self._latest[1], sums[-1:]
        array = _contracted(array, sums, s, t)
        return array.reshape(shape).transpose(order).reshape(s.entries.size, -1)

    def is_quicker_whole(self, factors: Sequence[Factor]) -> bool:
        """Tell whether the clique has so few cells, for its terms, that `whole` beats blocks."""
        cells, width = self._marginals[self.scope].size, sum(s.entries.size for s in factors)
        cost = cells * width * (1 / _BLOCK_ENTRIES + width / 2 / _BLOCK_PRODUCTS)
        return ROW not in self.scope and cost < len(factors) ** 2 / 2

    def whole(self, factors: Sequence[Factor]) -> Floats:
        """Return E[B Bᵀ] for some terms, from their functions at every cell."""
        joint, parts = self._marginals[self.scope], []
        nodes = dict(zip(self.scope, np.indices(joint.shape).reshape(joint.ndim, -1), strict=True))
        for s in factors:
            parts.append(row_products([m.take(nodes[v], axis=0) for v, m in s.along.items()]).T)
        B = np.concatenate(parts) * np.sqrt(joint.ravel())
        return B @ B.T

    def by_row(self, s: Factor) -> Floats:
        """Return E[B_s · 1(row)] for each row of evidence, of shape (rows, functions of s)."""
        array = self.marginal(s.scope if ROW in s.scope else (ROW, *s.scope))
        rows = before = len(array)
        for v, matrix in s.along.items():
            if v != ROW:
                array, before = contract(array, before, matrix), before * matrix.shape[1]
        array = array.reshape(rows, -1)
        return row_products([s.along[ROW], array]) if ROW in s.scope else array
