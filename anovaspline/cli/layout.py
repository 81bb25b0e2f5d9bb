"""What the first lines of a CSV file show: the separator, and which row is the header."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from statistics import mean

from anovaspline.cli.cells import is_value
from anovaspline.cli.dates import DATE, DURATION
from anovaspline.cli.splitting import Record
from anovaspline.errors import DataError

OPENING_ROWS = 50  # The layout is judged by this many rows that are not empty.

_SEPARATORS = "\t;|,"  # A tie goes to the earlier, which is less likely to be part of a cell.
_QUOTED_CELL = re.compile(r'(?<![^\t;|,\r\n ])"[^"]*(?:""[^"]*)*"')
_NUMBER_WITH_COMMA = re.compile(r"\W*\d[\d. ]*(?:,\d{3})*,[\d.]+(?:[eE][+-]?\d+)?\W*")
_YEAR_OR_WORD = re.compile(r"(19|20)\d\d|\D+")
_STAND_IN = re.compile(r"[+-]?inf(inity)?|missing|none|unknown|\W+", re.IGNORECASE)
_FRACTION = re.compile(r"-?\d*[.,]\d+")


def find_separator(path: Path, text: str, decimal: str | None) -> str:
    """Return the separator that cuts the most lines of `text` into equally many cells.

    The header's line counts like any other, and so decides between the semicolons and the
    decimal commas of ``1,5;2,5``. A file of one column is given the tab.
    """
    unquoted = _QUOTED_CELL.sub('""', text)
    lines = [line for line in re.split("[\r\n]", unquoted) if line.strip()][:OPENING_ROWS]
    with_comma = [line for line in lines[1:] if "," in line]
    if with_comma and all(map(_NUMBER_WITH_COMMA.fullmatch, with_comma)):
        if "," not in lines[0]:
            return "\t"
        # A name such as "Weight, kg" has a space after its comma, which the numbers lack.
        one_name = ", " in lines[0] and not any("." in line for line in with_comma)
        if decimal == "," or (one_name and not decimal):
            raise DataError(
                f"{with_comma[0]!r} in {path} may be one number or two. "
                "Pass --separator ';' if it is one, or --separator , if it is two."
            )

    def agreeing_lines(separator: str) -> int:
        counts = Counter(line.count(separator) for line in lines)
        uncut = counts.pop(0, 0)
        agreeing = max(counts.values(), default=0)
        return agreeing if agreeing >= uncut or separator == "," else 0

    separator = max(_SEPARATORS, key=agreeing_lines)
    if lines[1:] and separator not in lines[0] and _cut_by_spaces(lines):
        raise DataError(
            f"The cells of {path} seem to be separated by spaces. Pass --separator ' ' if they "
            "are, or --separator ';' if it has one column."
        )
    return separator


def _cut_by_spaces(lines: Sequence[str]) -> bool:
    """Tell whether spaces cut each line alike, into quoted cells or numbers beside other data."""
    names, *rows = (line.split(" ") for line in lines)
    if {len(row) - len(names) for row in rows} not in ({0}, {1}):  # R leaves row names unnamed.
        return False
    varying = [cells for cells in zip(*rows, strict=True) if len(set(cells)) > 1]
    numbers = len(varying) > 1 and any(map(_are_values, varying))
    times = re.fullmatch(f"{DATE}|{DURATION}", lines[1])
    return len(names) > 1 and (names[0] == '""' or (numbers and not times))


def find_header(path: Path, opening: Sequence[Record]) -> Record:
    """Return the header among the `opening` rows. Any text above it is plainly a title."""
    stripped = [(line, [cell.strip() for cell in cells]) for line, cells in opening]
    places = [k for k, (_, cells) in enumerate(stripped) if any(cells)]
    if not places:
        raise DataError(f"{path} is empty. It needs a header and some rows.")
    rows = [stripped[k][1] for k in places]
    # In a file of one column, "" is an empty cell and not an empty line.
    gaps = [not any(cells) and cells != [""] for _, cells in stripped[1:]] + [False]
    position = _title_rows(rows, [gaps[k] for k in places])
    line, header = stripped[places[position]]
    names, below = [name for name in header if name], rows[position + 1 :]
    if _is_data(header, below):
        raise DataError(
            f"{path} has no header: its first row, with {next(filter(is_value, names), names[0])!r}"
            ", is like the rows below it. Add a row of column names."
        )
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise DataError(f"More than one column of {path} is named {name!r}. Rename them.")
    if all(re.fullmatch("'.*'", name) for name in names):
        raise DataError(f"Line {line} of {path} has names in single quotes. Use double quotes.")
    unindexed = [k for k, row in enumerate([header, *below]) if not row[0]]
    if unindexed == [0, 1] and below[1:] and not any(map(is_value, below[0][1:])):
        raise DataError(f"The header on line {line} of {path} has a second row. Join the two.")
    return line, header


def _title_rows(rows: Sequence[Sequence[str]], gaps: Sequence[bool]) -> int:
    """Count the first rows that are plainly titles. `gaps` marks those above an empty line."""
    filled = [sum(map(bool, row)) for row in rows]
    full = max(sorted(filled)[3 * len(filled) // 4], *filled[1:3], 1)
    count = 0
    for k, (row, under) in enumerate(pairwise(rows)):
        below, apart = rows[k + 2 :], gaps[k] and not gaps[k + 1]
        fills_table = filled[k] + (not row[0]) == max(full, 2)  # An index may have no name.
        plain = not fills_table and (apart or filled[k] == 1 < full)
        misfit = not fills_table and (filled[k] < filled[k + 1] or len(row) != len(under))
        # Above one column, a title is a phrase, and the name under it is no stand-in for a number.
        phrase = " " in row[0] and under not in below and not _STAND_IN.fullmatch(under[0])
        if (apart or plain or misfit if full > 1 else phrase) and _names_numbers(under, below):
            count = k + 1
        elif not plain or _is_data(under, below):
            break
        # Below a title, one label that recurs is enough to show that a row is no header.
        elif all(map({cell for cell in under if not is_value(cell)}.isdisjoint, below)):
            count = k + 1
        if count > k and full == 1:
            break
    return count


def _are_values(cells: Sequence[str]) -> bool:
    return all(map(is_value, cells)) and any(map(str.isdigit, "".join(cells)))


def _names_numbers(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Tell whether a row holds only words, and one of them stands above numbers or dates."""
    below = [other for other in below if other != row]  # Joined files repeat the header.
    columns = ([other[k] for other in below if other[k:]] for k, name in enumerate(row) if name)
    return not any(map(is_value, filter(None, row))) and any(map(_are_values, columns))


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
