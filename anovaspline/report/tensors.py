"""A fit's coefficients, designs and moments on the tensor products of its bases."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from anovaspline.anova.record import Record
from anovaspline.arrays import Floats, blocks
from anovaspline.errors import DataError
from anovaspline.space.design import Design, Subset

if TYPE_CHECKING:
    import sparse

_DRAWS = 100_000  # A mean of so many draws errs by about 0.3% of their standard deviation.
_BLOCK = 1 << 16  # The design is built for this many nodes at a time, to bound its memory.


def _shape(record: Record, columns: Sequence[int]) -> list[int]:
    return [record.estimate.space.axes[j].size for j in columns]


def coefficients(record: Record, columns: Subset) -> Floats:
    """Return the coefficient tensor of a term, with its axes in the order of `columns`."""
    term = tuple(sorted(columns))
    tensor = record.distribution.integrand.tensors.get(term, np.zeros(_shape(record, term)))
    return tensor.transpose([term.index(j) for j in columns]).copy()


def _as_coo(matrix: Any, shape: Sequence[int]) -> sparse.COO:
    import sparse

    matrix.eliminate_zeros()
    return sparse.COO.from_scipy_sparse(matrix.tocoo()).reshape(tuple(shape))


def design(record: Record, y: Floats, columns: Subset) -> sparse.COO:
    """Return the product of the columns' bases at the rows y."""
    for j in columns:
        name, labelled = record.codecs[j].name, bool(record.codecs[j].labels)
        unusable = np.isnan(y[j]) | ((y[j] < 0) & labelled)
        if (bad := np.flatnonzero(unusable)).size:
            raise DataError(f"Row {bad[0]} has no usable value of {name!r}. Leave the row out.")
    matrix = Design(record.estimate.space.axes, y).matrix(columns)
    return _as_coo(matrix, [y.shape[1], *_shape(record, columns)])


def second_moment(record: Record, s: Subset, t: Subset) -> sparse.COO:
    """Return E[B_s B_tᵀ] by quadrature, or from draws if the columns have too many nodes."""
    distribution, columns = record.distribution, sorted({*s, *t})
    if on_nodes := distribution.on_nodes(record.nothing, columns):
        rules, masses = on_nodes
        cells = np.nonzero(masses > 1e-16)
        p = masses[cells]
        y = np.zeros((len(record.codecs), len(p)))
        y[columns] = [rule.values[k] for rule, k in zip(rules, cells, strict=True)]
    else:
        y, p = distribution.draws(record.nothing, _DRAWS), np.full(_DRAWS, 1 / _DRAWS)
    total: Any = 0
    for rows in blocks(len(p), _BLOCK):
        at = Design(distribution.axes, y[:, rows])
        total = at.matrix(s).multiply(p[rows, None]).T @ at.matrix(t) + total
    return _as_coo(total.tocsr(), _shape(record, s + t))
