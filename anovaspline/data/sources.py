"""Any supported table as named columns, and a pass over its rows in chunks."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from anovaspline.data.foreign import from_arrow, from_polars
from anovaspline.errors import DataError
from anovaspline.threads import in_threads

type Chunk = dict[str, Any]  # One-dimensional NumPy or pandas arrays of one length.

CHUNK_ROWS = 1 << 17  # A megabyte of floats for each column.
# The column in which Arrow keeps a pandas index that had no name. It numbers rows, and is not data.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


@runtime_checkable
class Source(Protocol):
    """Rows that can be passed over more than once."""

    def head(self) -> Chunk:
        """Return a chunk, possibly empty, that shows the columns and their types."""

    def fold[Out](self, function: Callable[[Chunk], Out], merge: Callable[[Out, Out], Out]) -> Out:
        """Apply `function` to every chunk, and merge the results in a fixed order."""


@dataclass(frozen=True)
class Stream:
    """A source whose `chunks` are produced afresh on each pass, from memory or from a file."""

    chunks: Callable[[], Iterable[Chunk]]

    def head(self) -> Chunk:
        return next(iter(self.chunks()))

    def fold[Out](self, function: Callable[[Chunk], Out], merge: Callable[[Out, Out], Out]) -> Out:
        return reduce(merge, in_threads(function, self.chunks()))


def length(chunk: Chunk) -> int:
    """Return the number of rows."""
    return len(next(iter(chunk.values()))) if chunk else 0


def split(chunk: Chunk, size: int = CHUNK_ROWS) -> list[Chunk]:
    """Return views of at most `size` rows each. Even an empty table gives one."""
    if length(chunk) <= size:
        return [chunk]
    starts = range(0, length(chunk), size)
    return [{name: values[i : i + size] for name, values in chunk.items()} for i in starts]


def library_of(data: object) -> str:
    """Return the package that defines the table's type, found without importing it."""
    return type(data).__module__.partition(".")[0]


def as_chunk(data: Any) -> Chunk:
    """Return the columns of an in-memory table by name, copying only what must be converted."""
    pairs = [(str(name), _column(str(name), values)) for name, values in _named_columns(data)]
    chunk = dict(pairs)
    if len(chunk) < len(pairs):
        name = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise DataError(f"More than one column is named {name!r}. Rename them.")
    for name, values in pairs:
        if values.ndim != 1 or len(values) != length(chunk):
            raise DataError(
                f"Column {name!r} has shape {values.shape}, where the table has "
                f"{length(chunk)} rows. Give one value for each row."
            )
    return chunk


def _named_columns(data: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(data, pd.DataFrame | Mapping):
        return data.items()
    library = library_of(data)
    if library == "xarray" and hasattr(data, "data_vars"):
        return ((name, variable.to_numpy()) for name, variable in data.data_vars.items())
    if library == "pyarrow":
        data = data.read_all() if hasattr(data, "read_all") else data
        if hasattr(data, "column_names"):
            named = zip(data.column_names, data.columns, strict=True)
            return (pair for pair in named if not _UNNAMED_INDEX.fullmatch(pair[0]))
        if hasattr(data, "null_count"):
            return [("x0", data)]
    if library == "polars":
        import narwhals as nw

        table = nw.from_native(data, allow_series=True, pass_through=True)
        table = table.collect() if isinstance(table, nw.LazyFrame) else table
        if isinstance(table, nw.Series | nw.DataFrame):
            columns = [table] if isinstance(table, nw.Series) else table.iter_columns()
            return ((series.name or "x0", series.to_native()) for series in columns)
    if isinstance(data, pd.Series | pd.Index):
        return [("x0" if data.name is None else data.name, data)]
    if isinstance(data, list | tuple) and data and not np.isscalar(data[0]):
        return pd.DataFrame(data).rename(columns=_positional).items()
    array = as_array(data)
    if array.dtype.names:
        return ((name, array[name]) for name in array.dtype.names)
    if array.ndim > 2 or library == "scipy" or isinstance(data, str | os.PathLike | None):
        raise DataError(
            f"A {type(data).__name__} of shape {np.shape(data)} is not a table. Pass a "
            "DataFrame, a dict of columns, or a dense array of one or two dimensions."
        )
    return ((f"x{j}", column) for j, column in enumerate([array] if array.ndim == 1 else array.T))


def _positional(name: Any) -> Any:
    return f"x{name}" if isinstance(name, int) else name


def _column(name: str, values: Any) -> Any:
    """Return a column of any library as an array of NumPy's or of pandas' own types."""
    if isinstance(getattr(values, "dtype", None), pd.ArrowDtype):
        values = as_array(values).__arrow_array__()
    if library_of(values) == "pyarrow" and hasattr(values, "null_count"):
        values = from_arrow(name, values)
    elif library_of(values) == "polars":
        values = from_polars(values)
    return as_array(values)


def as_array(values: Any) -> Any:
    """Return a NumPy array, or a pandas array for the types that NumPy lacks."""
    if isinstance(values, pd.Series | pd.Index):
        return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if isinstance(values, np.ma.MaskedArray | list | tuple):
        return as_array(pd.Series(values))  # Unlike NumPy, this keeps NaN among text as missing.
    if isinstance(values, np.ndarray):
        return np.atleast_1d(np.asarray(values))
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return values
    return np.atleast_1d(values)
