"""Second moments of terms under one clique's joint probabilities."""

import math

import numpy as np

from anovaspline.arrays import Floats, row_products
from anovaspline.integrate.field import ROW, Factor
from anovaspline.integrate.tree import Scope


def _contract(table: Floats, axis: int, matrix: Floats) -> Floats:
    """Replace one axis of length Q by the columns of a matrix (Q, k), without a transposed copy."""
    before, after = table.shape[:axis], table.shape[axis + 1 :]
    if math.prod(after) == 1:
        product = table.reshape(-1, len(matrix)) @ matrix
    else:
        product = matrix.T @ table.reshape(math.prod(before), len(matrix), -1)
    return product.reshape(*before, matrix.shape[1], *after)


def _contract_both(table: Floats, axis: int, left: Floats, right: Floats) -> Floats:
    """Like `_contract` with the row products of two matrices, which are formed only if small."""
    if table.size // len(left) >= right.shape[1]:
        return _contract(table, axis, row_products([left, right]))
    rest = np.moveaxis(table, axis, -1)
    product = (rest[..., None, :] * left.T).reshape(-1, len(right)) @ right
    return np.moveaxis(product.reshape(*rest.shape[:-1], -1), -1, axis)


class CliqueMoments:
    """Moments from the `joint` table over a `scope`, sharing its marginals among all blocks."""

    def __init__(self, scope: Scope, joint: Floats) -> None:
        self.scope = scope
        self._marginals = {scope: joint}

    def _marginal(self, scope: Scope) -> Floats:
        if scope not in self._marginals:
            wider = [
                tuple(u for u in self.scope if u in scope or u == v)
                for v in self.scope
                if v not in scope
            ]
            parent = next((s for s in wider if s in self._marginals), wider[0])
            table = self._marginal(parent)
            axis = next(k for k, v in enumerate(parent) if v not in scope)
            ones = np.ones((table.shape[axis], 1))
            self._marginals[scope] = _contract(table, axis, ones).squeeze(axis)
        return self._marginals[scope]

    def block(self, s: Factor, t: Factor) -> Floats:
        """E[B_s B_tᵀ], with rows and columns in the order of θ."""
        scope = tuple(v for v in self.scope if v in s.scope or v in t.scope)
        table = self._marginal(scope)
        along: dict[int, list[Floats]] = {v: [] for v in scope}
        for factor in (s, t):
            for v, matrix in zip(factor.scope, factor.matrices, strict=True):
                along[v].append(matrix)
        # The axes that shrink most go first. The rows shrink much, but cost most, and go last.
        growth = [
            np.inf if v == ROW else math.prod(m.shape[1] for m in along[v]) / len(along[v][0])
            for v in scope
        ]
        for axis in sorted(range(len(scope)), key=growth.__getitem__):
            matrices = along[scope[axis]]
            table = (
                _contract(table, axis, matrices[0])
                if len(matrices) == 1
                else _contract_both(table, axis, *matrices)
            )
        owners = [k for v in scope for k, factor in enumerate((s, t)) if v in factor.scope]
        table = table.reshape([m.shape[1] for v in scope for m in along[v]])
        table = table.transpose(sorted(range(len(owners)), key=owners.__getitem__))
        return table.reshape(s.entries.size, -1).take(s.in_order, axis=0).take(t.in_order, axis=1)

    def by_row(self, s: Factor) -> Floats:
        """E[B_s · 1(row)] for each row of evidence, of shape (rows, size of the term)."""
        scope = s.scope if ROW in s.scope else (ROW, *s.scope)
        table = self._marginal(scope)
        for v, matrix in zip(s.scope, s.matrices, strict=True):
            if v != ROW:
                table = _contract(table, scope.index(v), matrix)
        table = table.reshape(len(table), -1)
        if ROW in s.scope:
            table = row_products([s.matrices[0], table])
        return table.take(s.in_order, axis=1)
