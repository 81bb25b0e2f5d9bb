"""CSV and Parquet files as streams of chunks."""

import glob
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from anovaspline.cli.cells import Parser, Spelling, is_value, labels
from anovaspline.cli.spool import spooled
from anovaspline.columns.tables import CHUNK_ROWS, Chunk, Stream, as_chunk
from anovaspline.errors import DataError
from anovaspline.threads import in_threads

_HEADER_ROWS = 50
_QUERY = """
    FROM read_csv({}, header = false, all_varchar = true, null_padding = true, parallel = false,
        quote = '"', escape = '"', comment = '', allow_quoted_nulls = false,
        hive_partitioning = false, buffer_size = 4194304{})
"""


@dataclass(frozen=True)
class TableFile:
    """A file of rows. Titles above the header, empty rows and empty columns are passed over."""

    path: Path
    spelling: Spelling
    separator: str | None = None
    encoding: str = "utf-8"

    @property
    def is_parquet(self) -> bool:
        """Whether the file has types of its own."""
        return self.path.suffix.lower() in (".parquet", ".pq")

    @cached_property
    def head(self) -> pd.DataFrame:
        """The first rows, unparsed."""
        return next(self.frames())

    def stream(self, parsers: Mapping[str, Parser | None]) -> AbstractContextManager[Stream]:
        """The named columns. One without a parser gets the one that its first rows call for."""
        chosen = {name: parser or self._parser(name) for name, parser in parsers.items()}

        def chunks() -> Iterator[Chunk]:
            return in_threads(lambda frame: self.parse(frame, chosen), self.frames())

        return nullcontext(Stream(chunks)) if self.is_parquet else spooled(chunks())

    def _parser(self, name: str) -> Parser:
        return labels if self.is_parquet else self.spelling.parser(name, self.head[name])

    def parse(self, frame: pd.DataFrame, parsers: Mapping[str, Parser]) -> Chunk:
        """Some columns of some rows, with their types."""
        return as_chunk(
            {
                name: frame[name] if self.is_parquet else parser(frame[name])
                for name, parser in parsers.items()
            }
        )

    def frames(self) -> Iterator[pd.DataFrame]:
        """All the rows, unparsed, some at a time."""
        try:
            yield from self._parquet() if self.is_parquet else self._csv()
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            lines = [line.strip() for line in str(error).splitlines() if line.strip()]
            if "unicode" in str(error).lower() or "encoded" in str(error):
                advice = (
                    f"It is not in the encoding {self.encoding}. Pass --encoding latin-1 or "
                    "--encoding utf-16, or save it as UTF-8."
                )
            else:
                reason = (
                    " ".join(lines[:3])
                    .partition("Possible ")[0]
                    .partition("The search space")[0][:300]
                )
                advice = f"{reason} Check that all rows have the same columns and line endings."
            raise DataError(f"{self.path} could not be read. {advice}") from error

    def _parquet(self) -> Iterator[pd.DataFrame]:
        with pyarrow.parquet.ParquetFile(self.path, pre_buffer=False, buffer_size=1 << 20) as file:
            batches = file.iter_batches(CHUNK_ROWS) if file.metadata.num_rows else [file.read()]
            yield from (batch.to_pandas() for batch in batches)

    def _csv(self) -> Iterator[pd.DataFrame]:
        settings: dict[str, str | bool | int | float | list[str]] = {
            "threads": 1,
            "autoinstall_known_extensions": False,
            "memory_limit": "128MB",  # Or DuckDB keeps every block of the file that it has read.
            "temp_directory": "",
        }
        with duckdb.connect(config=settings) as database:
            # Bound parameters would make DuckDB read the whole file at once.
            options = {"encoding": self.encoding, "delim": self.separator}
            named = "".join(f", {key} = {_literal(text)}" for key, text in options.items() if text)
            table = database.sql(
                _QUERY.format(_literal(glob.escape(str(self.path.resolve()))), named)
            )
            frames = map(_tidy, table.to_arrow_reader(CHUNK_ROWS))
            first = next(frames, pd.DataFrame())
            row, names = self._header(first)
            start = 0
            for frame in chain([first[row + 1 :]], frames):
                rows = frame[list(names)].set_axis(list(names.values()), axis=1)
                if len(names) > 1 and not any(map(is_value, names.values())):
                    rows = _without_headers(rows)
                self._check_width(frame, names, start)
                yield rows.set_axis(pd.RangeIndex(start, start := start + len(rows)))

    def _header(self, frame: pd.DataFrame) -> tuple[int, dict[str, str]]:
        """The position of the header among the rows, and the name of each column that has one."""
        filled = frame[:_HEADER_ROWS].notna().sum(axis=1).to_numpy()
        if not len(filled):
            raise DataError(f"{self.path} is empty. It needs a header and some rows.")
        # A title fills fewer cells than the header, which may itself leave an index unnamed.
        width = int(pd.Series(filled).quantile(0.75, interpolation="higher"))
        width = max(width, min(filled[:3].max(), 2))
        wide = (filled >= width) | (
            (filled >= max(width - 1, 2)) & frame.iloc[:_HEADER_ROWS, 0].isna().to_numpy()
        )
        row = int(wide.argmax())
        if width == 1:  # Nothing but the first value tells a title from the header.
            values = [
                is_value(cell) for cell in frame[:_HEADER_ROWS].bfill(axis=1).iloc[:, 0].fillna("")
            ]
            row = max(values.index(True) - 1, 0) if sum(values) > len(values) / 2 else 0
        names = frame.iloc[row].dropna()
        counting = names.tolist() in (
            [str(k + start) for k in range(len(names))] for start in (0, 1)
        )
        values = [is_value(name) and not re.fullmatch(r"(19|20)\d\d|\D+", name) for name in names]
        if (np.mean(values) >= 0.5 or names.str.fullmatch(r"-?\d*\.\d+").any()) and not counting:
            raise DataError(
                f"{self.path} has no header: its first row has {next(filter(is_value, names))!r}. "
                "Add a row of column names."
            )
        if names.duplicated().any():
            raise DataError(
                f"More than one column of {self.path} is named "
                f"{names[names.duplicated()].iloc[0]!r}. Rename them."
            )
        return row, names.to_dict()

    def _check_width(self, frame: pd.DataFrame, names: Mapping[str, str], start: int) -> None:
        """Refuse cells under no name, save an index in the first column."""
        stray = (
            frame.iloc[:, 1:]
            .drop(columns=list(names), errors="ignore")
            .notna()
            .any(axis=1)
            .to_numpy()
        )
        if stray.any():
            raise DataError(
                f"Data row {start + stray.argmax() + 1} of {self.path} has a cell under no column "
                "name. "
                "Name the column, quote any cell that holds the separator, or pass --separator."
            )


def _tidy(batch: pa.RecordBatch) -> pd.DataFrame:
    """Cells without surrounding spaces, and no empty rows."""
    frame = batch.to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))
    frame = pd.DataFrame({name: cells.str.strip() for name, cells in frame.items()})
    # In a file of one column, "" is how an empty cell differs from an empty row.
    rows = frame.dropna() if frame.shape[1] == 1 else frame[frame.ne("").fillna(False).any(axis=1)]
    return rows.mask(rows.eq("").fillna(False))


def _without_headers(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows, less any that repeat the header, as those of joined files do."""
    suspects = rows[rows.iloc[:, 0].eq(rows.columns[0]).fillna(False)]
    repeats = suspects.index[suspects.eq(rows.columns).fillna(False).all(axis=1)]
    return rows.drop(repeats) if len(repeats) else rows


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
