"""From text to dates. The order of day and month is never guessed."""

import warnings
from functools import partial
from typing import Any

import pandas as pd

from anovaspline.data.times import ZONED
from anovaspline.errors import DataError

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*\.?"
_DAY_AND_MONTH = r"^(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(?:\d{4}|\d{2})\b"
_UNCLEAR_CENTURY = r"^\d{1,2}[-/. ]\w+[-/. ][3-7]\d\b"
_MAYBE_YEAR_FIRST = r"\d\d[-/](?:0?\d|1[0-2])[-/](?:[0-2]\d|3[01])\b"
_MAYBE_VERSION = r"\d\d?\. ?\d\d?\. ?\d\d\b"
DATE = (
    r"(?:\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/.] ?\d{1,2}[-/.] ?(?:\d{4}|\d{2})"
    rf"|(?:[a-zA-Z]+,? )?(?:\d{{1,2}}[a-z]{{0,2}}[ -]?{_MONTH}"
    rf"|{_MONTH} \d{{1,2}}[a-z]{{0,2}}),?[ -]?\d{{2,4}})"
    r"(?:,?[T ].*)?"
)
DURATION = r"-?\d+ days \+?\d\d:\d\d:\d\d(?:\.\d+)?"


def parse_dates(name: str, order: str | None, text: pd.Series) -> Any:
    """Read a column of dates, in UTC if they name a time zone."""
    text = text.str.replace(r"(?:GMT|UTC)([+-])", r"\1", regex=True)
    order = order or date_order(name, text.dropna())
    if (unclear := text[text.str.match(_UNCLEAR_CENTURY).fillna(False)]).size:
        raise DataError(
            f"The century of {unclear.iloc[0]!r} in column {name!r} is ambiguous. "
            "Write years with four digits."
        )
    first, second = _day_and_month(text.dropna())
    parse = partial(pd.to_datetime, errors="coerce", utc=bool(text.str.contains(ZONED).any()))
    parsed = parse(text, format="ISO8601").dt.as_unit("us")
    day_first = text.index.isin(first.index) & (order == "day-first")
    others = parsed.isna() & text.notna() & ~day_first
    for rows, dayfirst in ((day_first, True), (others, False)):
        if rows.any():
            with warnings.catch_warnings(action="ignore"):
                parsed = parsed.mask(rows, parse(text[rows], format="mixed", dayfirst=dayfirst))
    # pandas swaps the day and the month when the stated order gives no date.
    month = second if order == "day-first" else first
    swapped = (month > 12).reindex(text.index, fill_value=False)
    if (bad := text[(parsed.isna() & text.notna()) | swapped]).size:
        raise DataError(
            f"Column {name!r} holds dates, but data row {bad.index[0] + 1} has {bad.iloc[0]!r}. "
            "Write every date in one way, such as 2024-12-31."
        )
    return parsed.array


def parse_durations(name: str, text: pd.Series) -> Any:
    """Read a column of durations as pandas writes them, such as 1 days 02:30:00."""
    parsed = pd.to_timedelta(text.where(text.str.fullmatch(DURATION, na=False)), errors="coerce")
    if (bad := text[parsed.isna() & text.notna()]).size:
        raise DataError(
            f"Column {name!r} holds durations, but data row {bad.index[0] + 1} has "
            f"{bad.iloc[0]!r}. Write each like 1 days 02:30:00."
        )
    return parsed.array


def _day_and_month(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return the first two fields of dates such as 01/02/2024."""
    fields = text[text.str.match(_DAY_AND_MONTH)].str.extract(_DAY_AND_MONTH).astype(int)
    return fields[0], fields[1]


def date_order(name: str, text: pd.Series) -> str | None:
    """Find whether the day or the month comes first, or None if it makes no difference."""
    first, second = _day_and_month(text)
    if len(text) and (
        text.str.match(_MAYBE_YEAR_FIRST).all() or text.str.match(_MAYBE_VERSION).any()
    ):
        raise DataError(
            f"The dates in column {name!r}, such as {text.iloc[0]!r}, may begin with the year. "
            "Write years with four digits, or pass --dates day-first or --dates month-first. If "
            f"they are labels, such as versions, fit with --kind '{name}=categorical'."
        )
    if (first > 12).any():
        return "day-first"
    if (second > 12).any():
        return "month-first"
    if (unclear := first != second).any():
        raise DataError(
            f"The dates in column {name!r}, such as {text[unclear.idxmax()]!r}, are ambiguous. "
            "Pass --dates day-first or --dates month-first."
        )
    return None
