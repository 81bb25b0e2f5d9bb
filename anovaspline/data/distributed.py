"""Dask collections as sources of rows. The workers see the chunks; the client sees summaries."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import dask.dataframe as dd
import numpy as np
from dask.delayed import delayed

from anovaspline.data.sources import Chunk, as_chunk, split

_FAN_IN = 8  # Each task merges this many summaries, so no worker has to hold them all.


def as_frame(data: Any) -> Any:
    """Return a dask DataFrame from a dask DataFrame, Series or Array."""
    if isinstance(data, dd.DataFrame):
        return data
    if isinstance(data, dd.Series):
        return data.to_frame("x0" if data.name is None else data.name)
    matrix = data[:, None] if data.ndim == 1 else data.rechunk({1: -1})
    return dd.from_dask_array(matrix, columns=[f"x{j}" for j in range(matrix.shape[1])])


@dataclass(frozen=True)
class DaskSource:
    """The partitions of a dask DataFrame, merged by a fixed tree."""

    frame: Any

    def head(self) -> Chunk:
        return as_chunk(self.frame._meta)

    def fold[Out](self, function: Callable[[Chunk], Out], merge: Callable[[Out, Out], Out]) -> Out:
        def summarise(partition: Any) -> Out:
            return reduce(merge, map(function, split(as_chunk(partition))))

        level = [delayed(summarise)(partition) for partition in self.frame.to_delayed()]
        while len(level) > 1:
            groups = range(0, len(level), _FAN_IN)
            level = [delayed(reduce)(merge, level[i : i + _FAN_IN]) for i in groups]
        result: Out = level[0].compute()
        return result


def map_rows(function: Callable[[Any], Any], data: Any) -> Any:
    """Return a lazy dask Array of one float for each row."""
    meta = np.empty(0)
    if isinstance(data, dd.DataFrame | dd.Series):
        return data.map_partitions(function, meta=meta)  # type: ignore[no-untyped-call]
    if data.ndim == 1:
        return data.map_blocks(function, meta=meta)
    return data.rechunk({1: -1}).map_blocks(function, drop_axis=1, meta=meta)
