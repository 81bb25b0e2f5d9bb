"""What the first lines of a CSV file show: the separator, and which row is the header."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from statistics import mean

from anovaspline.cli.cells import is_value
from anovaspline.errors import DataError

OPENING_ROWS = 50  # The layout is judged by this many rows that are not empty.

_SEPARATORS = "\t;|,"  # A tie goes to the earlier, which is less likely to be part of a cell.
_QUOTED_CELL = re.compile(r'(?<![^\t;|,\r\n ])"[^"]*(?:""[^"]*)*"')
_NUMBER_WITH_COMMA = re.compile(r"\W*\d[\d. ]*(?:,\d{3})*,[\d.]+(?:[eE][+-]?\d+)?\W*")
_YEAR_OR_WORD = re.compile(r"(19|20)\d\d|\D+")
_FRACTION = re.compile(r"-?\d*[.,]\d+")


def find_separator(path: Path, text: str, decimal: str | None) -> str:
    """Return the separator that cuts the most lines of `text` into equally many cells.

    The header's line counts like any other, and so decides between the semicolons and the
    decimal commas of ``1,5;2,5``. A file of one column is given the tab.
    """
    unquoted = _QUOTED_CELL.sub("cell", text)
    lines = [line for line in re.split("[\r\n]", unquoted) if line.strip()][:OPENING_ROWS]
    with_comma = [line for line in lines[1:] if "," in line]
    if with_comma and all(map(_NUMBER_WITH_COMMA.fullmatch, with_comma)):
        if "," not in lines[0]:
            return "\t"
        if decimal == ",":
            raise DataError(
                f"{with_comma[0]!r} in {path} may be one number or two. "
                "Pass --separator ';' if it is one, or --separator , if it is two."
            )

    def agreeing_lines(separator: str) -> int:
        counts = Counter(line.count(separator) for line in lines)
        uncut = counts.pop(0, 0)
        agreeing = max(counts.values(), default=0)
        return agreeing if agreeing >= uncut or separator == "," else 0

    return max(_SEPARATORS, key=agreeing_lines)


def find_header(path: Path, rows: Sequence[Sequence[str]], lines: Sequence[int]) -> int:
    """Return the header's position among the first `rows` with text, which begin on `lines`."""
    if not rows:
        raise DataError(f"{path} is empty. It needs a header and some rows.")
    position = _first_full_row(rows, lines)
    if position and _is_data(rows[position], rows[position + 1 :]):
        position -= 1  # The header is there, but it leaves some column without a name.
    names = [name for name in rows[position] if name]
    if _is_data(rows[position], rows[position + 1 :]):
        raise DataError(
            f"{path} has no header: its first row, with {next(filter(is_value, names), names[0])!r}"
            ", is like the rows below it. Add a row of column names."
        )
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise DataError(f"More than one column of {path} is named {name!r}. Rename them.")
    return position


def _first_full_row(rows: Sequence[Sequence[str]], lines: Sequence[int]) -> int:
    """Find the first row that fills as many cells as a full row of data. A title fills fewer."""
    filled = [sum(map(bool, row)) for row in rows]
    upper_quartile = sorted(filled)[3 * len(filled) // 4]
    if max(upper_quartile, *filled[:3]) == 1:
        # In a single column, only the first number, or else an empty line, shows a title's end.
        values = [is_value("".join(row)) for row in rows]
        if mean(values) > 0.5:
            return max(values.index(True) - 1, 0)
        gaps = [later - line > 1 for line, later in pairwise(lines[:3])]
        return 1 if gaps == [True, False] and "\n" not in "".join(rows[0]) else 0
    full = max(upper_quartile, 2)
    has_index = mean(bool(row[0]) for row in rows) >= 0.5
    unnamed_index = [has_index and not row[0] for row in rows]
    return next(k for k, count in enumerate(filled) if count + unnamed_index[k] >= full)


def _is_data(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Tell whether a row holds numbers, dates, or labels that recur in the rows `below` it."""
    cells = {k: cell for k, cell in enumerate(row) if cell}
    for first in (0, 1):  # Columns are often named 0, 1, 2 or 1, 2, 3.
        if list(cells.values()) == [str(first + k) for k in range(len(cells))]:
            return False
    # Joined files repeat the whole header. Among rows with numbers, a copy is no sign of data.
    others = [other for other in below if other != row]
    has_values = any(is_value(cell) for other in others for cell in other if cell)
    seen = {place for other in (others if has_values else below) for place in enumerate(other)}
    values = [is_value(cell) and not _YEAR_OR_WORD.fullmatch(cell) for cell in cells.values()]
    alike = [value or place in seen for value, place in zip(values, cells.items(), strict=True)]
    return mean(values) >= 0.5 or mean(alike) > 0.5 or any(map(_FRACTION.fullmatch, row))
