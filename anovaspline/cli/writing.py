"""Write rows as CSV, escaping any text that a spreadsheet would run as a formula."""

import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from io import TextIOWrapper
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from anovaspline.cli.cells import as_text
from anovaspline.files import descriptor, replacing


def write_csv(frames: Iterable[pd.DataFrame], output: Path | None, separator: str = ",") -> None:
    """Write to standard output, or to a file that appears only once it is complete."""
    with ExitStack() as stack:
        file: Any = sys.stdout
        if isinstance(file, TextIOWrapper):
            file.reconfigure(encoding="utf-8")  # As in a file, whatever the locale.
        if output:
            number = descriptor(output)  # Rows go to an open stream as they come, with no draft.
            target = stack.enter_context(replacing(output)) if number is None else os.dup(number)
            file = stack.enter_context(open(target, "w", encoding="utf-8", newline=""))
        for k, frame in enumerate(frames):
            cells = frame.apply(_cells) if len(frame) else frame
            cells.rename(columns=as_text).to_csv(
                file, sep=separator, header=not k, index=False, lineterminator="\n"
            )


def _cells(column: pd.Series) -> pd.Series:
    if column.dtype.kind == "f":  # Arrow finds the shortest exact digits much faster than pandas.
        digits = pa.array(column, from_pandas=True).cast(pa.string())
        return pd.Series(digits.to_numpy(zero_copy_only=False), column.index, dtype=object)
    return column if column.dtype.kind in "iubMm" else column.astype(object).map(as_text)
