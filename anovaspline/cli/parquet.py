"""A Parquet file as frames, with the columns and the values that the file holds."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from anovaspline.data.sources import as_chunk


def parquet_frames(path: Path, most_rows: int) -> Iterator[pd.DataFrame]:
    """Yield at least one frame. An index that pandas stored is a column if it has a name."""
    import pyarrow.parquet  # Reading a CSV file need not wait for it.

    with pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
        ranges = _named_ranges(file.schema_arrow, file.metadata.num_rows)
        start = 0
        for batch in file.iter_batches(most_rows) if file.metadata.num_rows else [file.read()]:
            frame = pd.DataFrame(as_chunk(batch), copy=False)
            for name, values in ranges.items():
                part = values[start : start + len(frame)]
                frame[name] = np.arange(part.start, part.stop, part.step)
            yield frame
            start += len(frame)


def _named_ranges(schema: pa.Schema, rows: int) -> dict[str, range]:
    """Find an index of evenly spaced integers, which pandas describes but does not store."""
    ranges = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", [])
        if isinstance(index, dict) and index["name"] is not None
    }
    # The description outlives a filter that another library applied to the rows.
    return {k: v for k, v in ranges.items() if len(v) == rows and k not in schema.names}
