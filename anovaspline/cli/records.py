"""A CSV file as frames of text, with the names of its header."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from anovaspline.cli.cells import TEXT, is_value
from anovaspline.cli.layout import OPENING_ROWS, find_header
from anovaspline.cli.splitting import MEND_ROW, Record, Splitter, has_text
from anovaspline.errors import DataError

_CHUNK_CELLS = 1 << 21  # A wide file is read in fewer rows at a time, to bound the memory.


def csv_frames(
    path: Path, blocks: Iterator[str], separator: str, most_rows: int
) -> tuple[int, Iterator[pd.DataFrame]]:
    """Return the header's line, and at least one frame, indexed by data row from 0."""
    splitter = Splitter(path, blocks, separator)
    records = splitter.first_records()
    opening = _opening(records)
    header_line, header = find_header(path, opening)
    for line, cells in filter(has_text, opening):
        if line < header_line:
            title = separator.join(filter(None, cells))
            click.echo(f"Skipped line {line} of {path} as a title: {title[:60]!r}", err=True)
    names = {k: name for k, name in enumerate(header) if name}

    # The header and the rows may differ in a separator at the end of each line.
    body = [record for record in opening if record[0] > header_line]
    lengths = Counter(len(row) for _, row in filter(has_text, body) if len(row) > max(names))
    width = max(lengths, key=lengths.__getitem__, default=len(header))
    arrays = splitter.cells(chain(body, records), width, (header_line, header))
    size = min(most_rows, _CHUNK_CELLS // width + 1) * width

    def frames() -> Iterator[pd.DataFrame]:
        start = 0
        for cells in _regrouped(arrays, size):
            yield (frame := _named(path, _frame(cells, width), names, start, header_line))
            start += len(frame)

    return header_line, frames()


def _opening(records: Iterator[Record]) -> list[Record]:
    """Take rows until enough of them hold text to show the layout."""
    rows, filled = [], 0
    while filled < OPENING_ROWS and (record := next(records, None)):
        rows.append(record)
        filled += has_text(record)
    return rows


def _regrouped(arrays: Iterable[pa.Array], size: int) -> Iterator[pa.Array]:
    """Yield the same values in arrays of one `size`, and a last that holds the rest."""
    held, count = [], 0
    for array in arrays:
        held.append(array)
        count += len(array)
        while count > size:
            joined = pa.concat_arrays(held)
            yield joined[:size]
            held, count = [joined[size:]], count - size
    yield pa.concat_arrays(held)


def _frame(cells: pa.Array, width: int) -> pd.DataFrame:
    """Arrange cells in columns, without the spaces around them and without empty rows."""
    cells = pc.utf8_trim_whitespace(cells)
    empty = pc.binary_length(cells).to_numpy().reshape(-1, width) == 0
    # In a file of one column, "" is how an empty cell differs from an empty row.
    rows = np.flatnonzero(~empty.all(axis=1) | (width == 1))
    columns = {}
    for k in range(width):
        places = pa.array(rows * width + k, mask=empty[rows, k])
        columns[k] = pd.array(cells.take(places), dtype=TEXT)
    return pd.DataFrame(columns, copy=False)


def _named(
    path: Path, frame: pd.DataFrame, names: Mapping[int, str], start: int, line: int
) -> pd.DataFrame:
    """Name the columns. Only the first, as an index, may have cells but no name: it gets ""."""
    if len(names) > 1 and not any(map(is_value, names.values())):
        frame = _without_headers(frame, names)
    frame.index = pd.RangeIndex(start, start + len(frame))
    for k in frame.columns[1:].difference(list(names)):
        if (stray := frame[k].dropna()).size:
            raise DataError(
                f"Data row {stray.index[0] + 1} of {path} has {stray.iloc[0]!r} under no column "
                f"name. {MEND_ROW.format(line)}"
            )
    names = {0: "", **names}
    return frame[list(names)].rename(columns=names)


def _without_headers(frame: pd.DataFrame, names: Mapping[int, str]) -> pd.DataFrame:
    """Drop the rows that repeat the header, as those of joined files do."""
    repeats = frame
    for k, name in names.items():
        repeats = repeats[repeats[k].isin([name])]
        if repeats.empty:
            return frame
    return frame.drop(repeats.index)
