"""CSV and Parquet files as streams of typed chunks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa

from anovaspline.cli.cells import TEXT, Parser, Spelling, are_codes, as_codes, labels
from anovaspline.cli.decoding import blocks_of_lines
from anovaspline.cli.layout import find_separator
from anovaspline.cli.parquet import parquet_frames
from anovaspline.cli.records import csv_frames
from anovaspline.cli.spool import spooled
from anovaspline.cli.totals import Totals
from anovaspline.data.sources import CHUNK_ROWS, Chunk, Stream, as_chunk
from anovaspline.errors import DataError
from anovaspline.threads import in_threads


class TableFile:
    """A file of rows. A CSV file may be a pipe, so its rows can be asked for only once.

    Attributes
    ----------
    head
        The first rows, unparsed.
    spelling
        How the file writes numbers and dates: as was stated, and as its first rows show.
    coded
        The columns of digits that `stream` found to be codes, such as 02134.
    """

    def __init__(
        self, path: Path, spelling: Spelling, separator: str | None = None, encoding: str = "utf-8"
    ) -> None:
        self.path, self.spelling = path, spelling
        self.coded: set[str] = set()
        self._is_parquet = path.suffix.lower() in (".parquet", ".pq")
        with self._reporting_damage():
            if self._is_parquet:
                self.head = next(parquet_frames(path, CHUNK_ROWS))
                return
            blocks = blocks_of_lines(path, encoding)
            opening = next(blocks, "")
            separator = separator or find_separator(path, opening, spelling.decimal)
            line, frames = csv_frames(path, chain([opening], blocks), separator, CHUNK_ROWS)
            first = next(frames)
        self._frames = chain([first], frames)
        self.head = first.drop(columns="", errors="ignore")
        self.spelling = spelling.as_shown_by(self.head, separator, line)

    def rows(self, parsers: Mapping[str, Parser]) -> Iterator[tuple[pd.DataFrame, Chunk]]:
        """Yield all the rows, some at a time: as they are written, and as `parsers` read them."""

        def with_parsed(frame: pd.DataFrame) -> tuple[pd.DataFrame, Chunk]:
            if self._is_parquet:  # Its columns already have their types.
                return frame, as_chunk(frame[list(parsers)])
            return frame, as_chunk({name: parser(frame[name]) for name, parser in parsers.items()})

        with self._reporting_damage():
            if self._is_parquet:
                yield from in_threads(with_parsed, parquet_frames(self.path, CHUNK_ROWS))
                return
            totals = Totals(self.path)
            pairs = in_threads(with_parsed, self._frames)
            # Each pair waits for the next, so that a last row of totals is never handed on.
            held = next(pairs)
            totals.add(*held)
            for pair in pairs:
                totals.add(*pair)
                yield held
                held = pair
            totals.check()
            yield held

    @contextmanager
    def stream(self, parsers: Mapping[str, Parser | None]) -> Iterator[Stream]:
        """Give the named columns for many passes. A parser of None is chosen by the first rows."""
        chosen = {name: parser or self.parser(name) for name, parser in parsers.items()}
        if self._is_parquet:
            yield Stream(lambda: (chunk for _, chunk in self.rows(chosen)))
            return

        def noting_codes() -> Iterator[Chunk]:
            for _, chunk in self.rows(chosen):
                self.coded |= {name for name, values in chunk.items() if are_codes(values)}
                yield chunk

        with spooled(noting_codes()) as parsed:
            yield Stream(lambda: map(self._with_codes, parsed.chunks()))

    def parser(self, name: str, codes: bool = True) -> Parser:
        """Choose a column's parser by its first rows. Without `codes`, 007 is a number."""
        return labels if self._is_parquet else self.spelling.parser(name, self.head[name], codes)

    def _with_codes(self, chunk: Chunk) -> Chunk:
        """Turn numbers back into text, in the columns that any chunk showed to be codes."""
        return chunk | {name: as_codes(name, chunk[name]).astype(TEXT) for name in self.coded}

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise DataError(
                f"{self.path} could not be read: {str(error).strip().rstrip('.')}. Check that it "
                "is whole, and that the end of its name matches its format."
            ) from error
