"""A CSV file as frames of text.

Python's `csv` module does the reading, because it alone refuses a quote that is never closed. The
readers of Arrow and pandas take the next quoted cell for its end, and lose the rows between.
"""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from anovaspline.cli.cells import TEXT, is_value
from anovaspline.cli.layout import OPENING_ROWS, find_header
from anovaspline.errors import DataError

Record: TypeAlias = tuple[int, list[str]]  # The line on which a row begins, and its cells.

_CHUNK_CELLS = 1 << 21  # A wide file is read in fewer rows at a time, to bound the memory.
_BATCH_CELLS = 1 << 12  # This many Python strings stay in the cache until Arrow has copied them.
_LONGEST_CELL = 1 << 22  # An unclosed quote is reported once it has taken in this many characters.
_MEND_ROW = "Quote any cell that holds the separator, or pass --separator."


def csv_frames(
    path: Path, lines: Iterable[str], separator: str, most_rows: int
) -> Iterator[pd.DataFrame]:
    """Yield at least one frame of the named columns, indexed by data row from 0."""
    records = _records(path, lines, separator)
    opening = _opening(records)
    filled = list(filter(_has_text, opening))
    stripped = [[cell.strip() for cell in cells] for _, cells in filled]
    position = find_header(path, stripped, [line for line, _ in filled])
    header_line, header = filled[position]
    names = {k: name.strip() for k, name in enumerate(header) if name.strip()}

    # The header and the rows may differ in a separator at the end of each line.
    lengths = Counter(len(cells) for _, cells in filled[position + 1 :] if len(cells) > max(names))
    width = max(lengths, key=lengths.__getitem__, default=len(header))
    body = chain((record for record in opening if record[0] > header_line), records)
    rows_per_frame = min(most_rows, _CHUNK_CELLS // width + 1)
    start = 0
    first_row: Record = next(body, (0, []))  # Even a file without rows has a frame, for its names.
    for first in chain([first_row], body):
        rows = chain([first], islice(body, rows_per_frame - 1))
        cells = _cells(path, rows, width, header)
        frame = _named(path, _frame(cells, width), names, start)
        yield frame
        start += len(frame)


def _records(path: Path, lines: Iterable[str], separator: str) -> Iterator[Record]:
    csv.field_size_limit(_LONGEST_CELL)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"The row on line {line} of {path} opens a quote that is not closed at the end of its "
            'cell. Close it just before the separator, and write any quote within it as "".'
        ) from error


def _has_text(record: Record) -> bool:
    return any(map(str.strip, record[1]))


def _opening(records: Iterator[Record]) -> list[Record]:
    """Take rows until enough of them hold text to show the layout."""
    rows, filled = [], 0
    while filled < OPENING_ROWS and (record := next(records, None)):
        rows.append(record)
        filled += _has_text(record)
    return rows


def _cells(path: Path, records: Iterable[Record], width: int, header: list[str]) -> pa.Array:
    """Gather the cells in row order, `width` for each row. Refuse a row that has more or fewer."""
    arrays = []
    batch: list[str] = []
    for line, cells in records:
        if len(cells) == width:
            batch += cells
        elif len(cells) == len(header) and not "".join(cells[width:]).strip():
            batch += (cells + [""] * width)[:width]
        elif _has_text((line, cells)):
            raise DataError(_uneven(path, line, cells, len(header)))
        if len(batch) >= _BATCH_CELLS:
            arrays.append(pa.array(batch, pa.large_string()))
            batch = []
    return pa.concat_arrays([*arrays, pa.array(batch, pa.large_string())])


def _uneven(path: Path, line: int, cells: list[str], expected: int) -> str:
    row = f"The row on line {line} of {path}, which begins {cells[0][:40]!r},"
    if len(cells) > expected:
        return f"{row} has a cell under no column name. {_MEND_ROW}"
    return (
        f"{row} has only {len(cells)} of the {expected} cells. Give each empty cell its "
        "separator, or delete the line if it is not data."
    )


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


def _named(path: Path, frame: pd.DataFrame, names: Mapping[int, str], start: int) -> pd.DataFrame:
    """Keep the columns that have names. Only the first, as an index, may have cells but no name."""
    if len(names) > 1 and not any(map(is_value, names.values())):
        frame = _without_headers(frame, names)
    frame.index = pd.RangeIndex(start, start + len(frame))
    for k in frame.columns[1:].difference(list(names)):
        if (stray := frame[k].dropna()).size:
            raise DataError(
                f"Data row {stray.index[0] + 1} of {path} has {stray.iloc[0]!r} under no column "
                f"name. Name the column. {_MEND_ROW}"
            )
    return frame[list(names)].rename(columns=names)


def _without_headers(frame: pd.DataFrame, names: Mapping[int, str]) -> pd.DataFrame:
    """Drop the rows that repeat the header, as those of joined files do."""
    repeats = frame
    for k, name in names.items():
        repeats = repeats[repeats[k].isin([name])]
        if repeats.empty:
            return frame
    return frame.drop(repeats.index)
