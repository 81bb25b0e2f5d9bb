"""Arrow and polars columns, in the types that pandas itself would hold them in.

The libraries' own conversions each lose something: the order of levels, a time zone, or the last
digits of integers that stand beside a null.
"""

from typing import Any

import numpy as np
import pandas as pd

from anovaspline.data.levels import merge_levels


def from_arrow(name: str, column: Any) -> pd.Series:
    """Convert a pyarrow `Array` or `ChunkedArray`. Errors call the column `name`."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
        return pd.Series(_from_dictionaries(name, chunks, column.type.ordered))
    if pa.types.is_integer(column.type) and column.null_count:
        nullable = pd.UInt64Dtype() if column.type == pa.uint64() else pd.Int64Dtype()
        return pd.Series(nullable.__from_arrow__(column))
    return column.to_pandas(date_as_object=False)


def _from_dictionaries(name: str, chunks: list[Any], ordered: bool) -> pd.Categorical:
    """Join dictionary arrays, each of which codes its cells by a dictionary of its own."""
    dictionaries = [pd.Index(from_arrow(name, chunk.dictionary)) for chunk in chunks]
    levels = pd.Index(merge_levels(name, [tuple(d.dropna()) for d in dictionaries], ordered))
    codes = [np.empty(0, dtype=int)]
    for chunk, dictionary in zip(chunks, dictionaries, strict=True):
        # A null index becomes −1, and so picks the code for an empty cell at the end.
        recoded = np.append(levels.get_indexer(dictionary), -1)
        codes.append(recoded[chunk.indices.cast("int64").fill_null(-1).to_numpy()])
    return pd.Categorical.from_codes(np.concatenate(codes), levels, ordered)


def from_polars(column: Any) -> Any:
    """Convert a polars `Series` to a NumPy or pandas array. Only an `Enum` has ordered levels."""
    import narwhals as nw

    series: Any = nw.from_native(column, series_only=True)
    if series.dtype == nw.Enum:
        return pd.Categorical(series.to_list(), series.dtype.categories, ordered=True)
    if series.dtype == nw.Categorical:
        return pd.Categorical(series.to_list())
    if series.dtype.is_integer() and series.null_count():
        return pd.array(series.to_list(), dtype="UInt64" if series.dtype == nw.UInt64 else "Int64")
    if series.dtype == nw.Datetime and series.dtype.time_zone:
        utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pd.DatetimeIndex(utc, tz="UTC").tz_convert(series.dtype.time_zone).array
    return series.to_numpy()
