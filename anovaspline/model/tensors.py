"""A fit's coefficients, designs and moments on the tensor products of its bases."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.columns.axis import Splines
from anovaspline.errors import DataError
from anovaspline.model.functionals import on_nodes
from anovaspline.model.record import Record
from anovaspline.model.sampling import draw
from anovaspline.space.design import Design, Subset, blocks

if TYPE_CHECKING:
    import sparse


def splines_of(record: Record, j: int) -> Splines:
    """A column's splines."""
    if (splines := record.estimate.space.axes[j].splines) is None:
        raise DataError(
            f"Column {record.codecs[j].name!r} has levels, not pieces. Name a numeric column."
        )
    return splines


def _shape(record: Record, columns: Sequence[int]) -> list[int]:
    return [record.estimate.space.axes[j].size for j in columns]


def coefficients(record: Record, term: Subset, order: Sequence[int]) -> Floats:
    """A term's tensor, with its axes in the given order."""
    return record.law.tensors.get(term, np.zeros(_shape(record, term))).transpose(order).copy()


def _as_coo(matrix: Any, shape: Sequence[int]) -> "sparse.COO":
    import sparse

    matrix.eliminate_zeros()
    return sparse.COO.from_scipy_sparse(matrix.tocoo()).reshape(tuple(shape))


def design(record: Record, y: Floats, columns: Subset) -> "sparse.COO":
    """The product of the columns' bases at the rows y."""
    for j in columns:
        if (
            bad := np.flatnonzero(np.isnan(y[j]) | ((y[j] < 0) & bool(record.codecs[j].labels)))
        ).size:
            raise DataError(
                f"Row {bad[0]} has no usable value of {record.codecs[j].name!r}. Leave the row out."
            )
    matrix = Design(record.estimate.space.axes, y).matrix(columns)
    return _as_coo(matrix, [y.shape[1], *_shape(record, columns)])


def second_moment(record: Record, s: Subset, t: Subset) -> "sparse.COO":
    """E[B_s B_tᵀ], summed over the nodes of their columns, or over draws if those are too many."""
    law, columns = record.law, sorted({*s, *t})
    nothing = np.full((len(record.codecs), 1), np.nan)
    if table := on_nodes(law, nothing, columns):
        rules, p = table[0], table[1].ravel()
        cells = np.flatnonzero(p > 1e-16)
        y, p = np.zeros((len(nothing), len(cells))), p[cells]
        y[columns] = [
            rule.values[k]
            for rule, k in zip(rules, np.unravel_index(cells, table[1].shape), strict=True)
        ]
    else:
        y, p = draw(law, nothing, 100_000, np.random.default_rng(0)), np.full(100_000, 1e-5)
    total: Any = 0
    for rows in blocks(len(p), 1 << 16):
        at = Design(law.space.axes, y[:, rows])
        total = at.matrix(s).multiply(p[rows, None]).T @ at.matrix(t) + total
    return _as_coo(total.tocsr(), _shape(record, s + t))
