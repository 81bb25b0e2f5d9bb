"""Matching new rows to a model's columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from anovaspline.data.sources import Chunk, as_chunk
from anovaspline.errors import DataError


def match_columns(
    rows: Any, names: Sequence[str], layout: Sequence[str] = (), optional: str | None = None
) -> Chunk:
    """Return the named columns of a table, or the columns of an array in order.

    A dict of scalars, or a Series labelled by the columns, is one row. The `optional` column may
    be absent from the rows, and is left out of the result unless it is the only one. An array may
    also have the `layout` of the fitted table, with the columns that were left out of the model.
    """
    wanted = [name for name in names if name != optional] or list(names)
    labelled = isinstance(rows, pd.Series) and not isinstance(rows.index, pd.RangeIndex)
    if labelled and set(wanted) <= set(map(str, rows.index)):
        rows = rows.to_dict()
    if isinstance(rows, Mapping):
        cells = {str(name): value for name, value in rows.items() if str(name) in wanted}
        count = max((len(value) for value in cells.values() if np.ndim(value)), default=1)
        chunk = as_chunk({name: v if np.ndim(v) else [v] * count for name, v in cells.items()})
        present = list(map(str, rows))
    elif _is_positional(rows):
        whole = np.ndim(rows) > 0 and np.shape(rows)[-1] == len(layout) > 0
        return _by_position(
            rows, layout if whole and (np.ndim(rows) > 1 or len(names) > 1) else names, wanted
        )
    else:
        chunk = as_chunk(rows)
        present = list(chunk)
    if absent := [name for name in wanted if name not in chunk]:
        listed = " or ".join(map(repr, absent[:30]))
        raise DataError(
            f"The rows have no column {listed}: they have {present[:30]}. "
            "Add it, with empty cells if it is unknown."
        )
    return {name: chunk[name] for name in wanted}


def _is_positional(rows: Any) -> bool:
    if isinstance(rows, list | tuple):
        return not (rows and isinstance(rows[0], Mapping))
    if isinstance(rows, np.ndarray):
        return not rows.dtype.names
    return not hasattr(rows, "columns") and not hasattr(rows, "data_vars")


def _by_position(rows: Any, names: Sequence[str], wanted: Sequence[str]) -> Chunk:
    """Return the `wanted` columns of an array that has either those or all of the `names`."""
    if np.ndim(rows) == 0:
        rows = np.atleast_1d(rows) if isinstance(rows, np.ndarray) else [rows]
    if isinstance(rows, list | tuple) and not len(rows):
        rows = np.empty((0, len(wanted)))
    if np.ndim(rows) == 1 and len(wanted) > 1 and len(rows) in (len(names), len(wanted)):
        rows = rows[None] if isinstance(rows, np.ndarray) else [list(rows)]
    is_matrix = type(rows) is np.ndarray and rows.ndim == 2
    columns = list(rows.T if is_matrix else as_chunk(rows).values())
    if len(columns) not in (len(names), len(wanted)):
        raise DataError(
            f"The rows have {len(columns)} columns, and the density has {list(names)}. "
            "Give one for each, in that order."
        )
    chunk = dict(zip(names if len(columns) == len(names) else wanted, columns, strict=True))
    return {name: chunk[name] for name in wanted}
