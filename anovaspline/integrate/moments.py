"""Second moments of terms under one clique's joint probabilities."""

import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from anovaspline.arrays import Floats, row_products
from anovaspline.integrate.field import ROW, Factor
from anovaspline.integrate.tree import Scope

_Steps = list[tuple[int, int]]  # Variables, each with the number of cells before its axis.
_Widths = tuple[int, ...]  # A term's number of functions along each axis, or 0 if it has none.


def _contract(table: Floats, before: int, matrix: Floats) -> Floats:
    """From (before, Q, after) and a matrix (Q, k) to (before, k, after), without a copy."""
    if table.size == before * len(matrix):
        return table.reshape(before, -1).dot(matrix)
    return matrix.T @ table.reshape(before, len(matrix), -1)


def _contract_both(table: Floats, before: int, left: Floats, right: Floats) -> Floats:
    """Like `_contract` with the row products of two matrices, which are formed only if small."""
    if table.size >= right.size:
        return _contract(table, before, row_products([left, right]))
    rest = table.reshape(before, len(left), 1, -1).transpose(0, 3, 2, 1)
    product = (rest * left.T).reshape(-1, len(right)).dot(right)
    return product.reshape(before, rest.shape[1], -1).transpose(0, 2, 1)


def _contracted(
    table: Floats, steps: _Steps, left: Mapping[int, Floats], right: Mapping[int, Floats]
) -> Floats:
    """Sum the variables of some steps against the matrices of two terms."""
    for v, before in steps:
        if v in left and v in right:
            table = _contract_both(table, before, left[v], right[v])
        else:
            table = _contract(table, before, left[v] if v in left else right[v])
    return table


@lru_cache(maxsize=4096)
def _plan(
    scope: Scope, shape: tuple[int, ...], s: _Widths, t: _Widths
) -> tuple[_Steps, list[int], list[int]]:
    """The steps of a block, the shape of their result, and its axes with those of s first."""
    widths = [max(a, 1) * max(b, 1) for a, b in zip(s, t, strict=True)]
    # The axes that shrink most go first. The rows shrink much, but cost most, and go last.
    order = sorted(range(len(scope)), key=lambda k: (scope[k] == ROW, widths[k] / shape[k]))
    steps, lengths = [], list(shape)
    for k in order:
        steps.append((scope[k], math.prod(lengths[:k])))
        lengths[k] = widths[k]
    axes = [(side, w) for pair in zip(s, t, strict=True) for side, w in enumerate(pair) if w]
    return steps, [w for _, w in axes], sorted(range(len(axes)), key=lambda k: axes[k][0])


class CliqueMoments:
    """Moments within a `scope`, from its joint table and any `known` marginals of that.

    A term's functions are in the order of its factor's `entries`.
    """

    def __init__(self, scope: Scope, joint: Floats, known: Mapping[Scope, Floats]) -> None:
        self.scope, self._known = scope, known
        self._marginals = {scope: joint}
        self._latest: tuple[object, Floats] = None, joint

    def _marginal(self, scope: Scope) -> Floats:
        if scope in self._known:
            return self._known[scope]
        if scope not in self._marginals:
            wider = [
                tuple(u for u in self.scope if u in scope or u == v)
                for v in self.scope
                if v not in scope
            ]
            parent = next((s for s in wider if s in self._marginals or s in self._known), wider[0])
            table = self._marginal(parent)
            k = next(k for k, v in enumerate(parent) if v not in scope)
            sums = _contract(table, math.prod(table.shape[:k]), np.ones((table.shape[k], 1)))
            self._marginals[scope] = sums.reshape(table.shape[:k] + table.shape[k + 1 :])
        return self._marginals[scope]

    def block(self, s: Factor, t: Factor) -> Floats:
        """E[B_s B_tᵀ]."""
        left, right = s.along, t.along
        scope = tuple([v for v in self.scope if v in left or v in right])
        table = self._marginal(scope)
        steps, shape, order = _plan(scope, table.shape, s.widths(scope), t.widths(scope))
        if ROW in scope:
            # Given each row, many blocks have the same moments of the free columns.
            if (s.pattern, t.pattern) != self._latest[0]:
                self._latest = (s.pattern, t.pattern), _contracted(table, steps[:-1], left, right)
            table, steps = self._latest[1], steps[-1:]
        table = _contracted(table, steps, left, right)
        return table.reshape(shape).transpose(order).reshape(s.entries.size, -1)

    def by_row(self, s: Factor) -> Floats:
        """E[B_s · 1(row)] for each row of evidence, of shape (rows, size of the term)."""
        table = self._marginal(s.scope if ROW in s.scope else (ROW, *s.scope))
        rows = before = len(table)
        for v, matrix in s.along.items():
            if v != ROW:
                table, before = _contract(table, before, matrix), before * matrix.shape[1]
        table = table.reshape(rows, -1)
        return row_products([s.along[ROW], table]) if ROW in s.scope else table
