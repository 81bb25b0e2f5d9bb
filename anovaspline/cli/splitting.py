"""From a CSV file's text to its cells.

Python's `csv` module is the reader, because it alone refuses a quote that is never closed. The
readers of Arrow and pandas take the next quoted cell for its end, and lose the rows between.
"""

import csv
import io
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from anovaspline.errors import DataError

type Record = tuple[int, list[str]]  # The line on which a row begins, and its cells.

MEND_ROW = (
    "The header is line {}. If that is a comment, delete it. Otherwise name every column, row "
    "names too, put any cell that holds the separator in double quotes, or pass --separator."
)
_BATCH_CELLS = 1 << 12  # This many Python strings stay in the cache until Arrow has copied them.
_LONGEST_CELL = 1 << 22  # An unclosed quote is reported once it has taken in this many characters.


def has_text(record: Record) -> bool:
    """Tell whether any cell of a row holds more than spaces."""
    return any(map(str.strip, record[1]))


class Splitter:
    """One pass over `blocks` of whole lines, which counts the lines so as to name a faulty one."""

    def __init__(self, path: Path, blocks: Iterator[str], separator: str) -> None:
        self._path, self._blocks, self._separator = path, blocks, separator
        self._lines_read = 0

    def first_records(self) -> Iterator[Record]:
        """Yield the rows of the first block, whatever their lengths."""
        return self._records(next(self._blocks, ""))

    def cells(self, first: Iterable[Record], width: int, header: Record) -> Iterator[pa.Array]:
        """Yield in row order the cells of the `first` rows, and then of all the other blocks.

        Each row gives `width` cells, perhaps with spaces around them. It must have that many, or
        as many as the `header`, which may differ by a separator at the end of the line.
        """
        yield from self._checked(first, width, header)
        for block in self._blocks:
            if (cells := _cut(block, self._separator, width)) is None:
                yield from self._checked(self._records(block), width, header)
            else:
                self._lines_read += len(cells) // width
                yield cells

    def _records(self, block: str) -> Iterator[Record]:
        """Yield the rows of a block, and of the next if a quoted cell runs on into it."""
        before = self._lines_read

        def lines(text: str) -> Iterator[str]:
            while text:
                yield from io.StringIO(text, newline="")
                within_a_row = before + reader.line_num > self._lines_read
                text = next(self._blocks, "") if within_a_row else ""

        csv.field_size_limit(_LONGEST_CELL)
        padded = self._separator != " "
        reader = csv.reader(
            lines(block), delimiter=self._separator, skipinitialspace=padded, strict=True
        )
        try:
            for cells in reader:
                line = self._lines_read + 1
                self._lines_read = before + reader.line_num
                yield line, cells
        except csv.Error as error:
            raise DataError(
                f"The row on line {self._lines_read + 1} of {self._path} opens a quote that is not "
                "closed at the end of its cell. Close it just before the separator, and write any "
                'quote within it as "".'
            ) from error

    def _checked(self, records: Iterable[Record], width: int, header: Record) -> Iterator[pa.Array]:
        batch: list[str] = []
        for line, cells in records:
            if len(cells) == width:
                batch += cells
            elif len(cells) == len(header[1]) and not "".join(cells[width:]).strip():
                batch += (cells + [""] * width)[:width]
            elif has_text((line, cells)):
                raise self._uneven(line, cells, header)
            if len(batch) >= _BATCH_CELLS:
                yield pa.array(batch, pa.large_string())
                batch = []
        yield pa.array(batch, pa.large_string())

    def _uneven(self, line: int, cells: list[str], header: Record) -> DataError:
        row = f"The row on line {line} of {self._path}, which begins {cells[0][:40]!r},"
        if len(cells) > len(header[1]):
            return DataError(f"{row} has a cell under no column name. {MEND_ROW.format(header[0])}")
        return DataError(
            f"{row} has only {len(cells)} of the {len(header[1])} cells of line {header[0]}. Give "
            "each empty cell its separator, or delete whichever line is not part of the table."
        )


def _cut(block: str, separator: str, width: int) -> pa.Array | None:
    """Cut a block at each separator and line end, if it has no quotes and only whole rows.

    Such a block leaves a reader nothing to decide, and this is several times as fast. Any other
    gives None. Each cell ends in a space, which stands where its separator was.
    """
    bare_return = "\r" in block and block.count("\r") != block.count("\r\n")
    if '"' in block or bare_return or not block.endswith("\n") or not separator.isascii():
        return None
    text = np.frombuffer(bytearray(block, "utf-8"), np.uint8)
    ends = np.flatnonzero((text == ord(separator)) | (text == ord("\n")))
    last_cells = np.flatnonzero(text[ends] == ord("\n"))
    if (np.diff(last_cells, prepend=-1) != width).any():
        return None
    if width == 1 and not all(block.splitlines()):  # An empty line is no row.
        return None
    text[ends] = ord(" ")
    offsets = np.r_[0, ends + 1].astype(np.int64)
    return pa.LargeStringArray.from_buffers(len(ends), pa.py_buffer(offsets), pa.py_buffer(text))
