"""From a CSV file's text to numbers, dates and labels. Nothing ambiguous is guessed."""

import re
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from anovaspline.columns.encoding import ZONED
from anovaspline.errors import DataError

Parser = Callable[[pd.Series], Any]

_EMPTY = (
    "",
    "NA",
    "N/A",
    "n/a",
    "na",
    "#N/A",
    "NaN",
    "nan",
    "NAN",
    "NULL",
    "null",
    "Null",
    "<NA>",
    "NaT",
)
_NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:inf|infinity))"
_NEARLY_NUMBER = (
    "[(<>+−-]?[$€£¥]? ?[+−-]?[.,]?\\d[\\d.,'’ \u00a0\u202f]*(?:[eE][+-]?\\d+)? ?[%$€£¥)-]?"
)
_LEVELS_WITH_A_UNIT = 20  # A few doses such as "5 mg" are labels. Many are measurements.
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*\.?"
_DAY_AND_MONTH = r"^(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(?:\d{4}|\d{2})\b"
_UNCLEAR_CENTURY = r"^\d{1,2}[-/. ]\w+[-/. ][3-7]\d\b"
_DATE = (
    r"(?:\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/.] ?\d{1,2}[-/.] ?(?:\d{4}|\d{2})"
    rf"|(?:[a-zA-Z]+,? )?(?:\d{{1,2}}[a-z]{{0,2}}[ -]?{_MONTH}"
    rf"|{_MONTH} \d{{1,2}}[a-z]{{0,2}}),?[ -]?\d{{2,4}})"
    r"(?:,?[T ].*)?"
)


def is_value(text: str) -> bool:
    """Whether a cell holds a number, a date or NA, and so is hardly a column's name."""
    return text in _EMPTY or bool(re.fullmatch(f"{_NEARLY_NUMBER}|{_DATE}", text))


def as_text(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula, with the apostrophe that stops it."""
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky and not re.fullmatch(_NUMBER, value) else value


def _composed(text: str) -> str:
    """Some systems save é as e and an accent."""
    return unicodedata.normalize("NFC", text)


def _present(cells: pd.Series) -> pd.Series:
    return cells.mask(cells.isin(_EMPTY))


@dataclass(frozen=True)
class Spelling:
    """How a file writes numbers and dates."""

    decimal: str = "."
    thousands: str | None = None
    dates: str | None = None

    def parser(self, name: str, cells: pd.Series) -> Parser:
        """The parser for a column, judged by its first rows."""
        seen = _present(cells).dropna()
        if len(seen) and seen[:2000].str.fullmatch(_DATE).mean() >= 0.5:
            return partial(self.times, name, self.dates or _date_order(name, seen))
        numeric = f"(?:{_NEARLY_NUMBER}|{_NUMBER})"  # pandas 2.2 needs the group to anchor both.
        if not len(seen) or seen[:2000].str.fullmatch(numeric).mean() >= 0.5:
            return partial(self.numbers, name)
        spellings = seen.drop_duplicates()
        units = spellings[:2000].str.extract(rf"^{_NEARLY_NUMBER}(\D+)$")[0].value_counts()
        if (units > _LEVELS_WITH_A_UNIT).any():
            return partial(self.numbers, name)  # Which refuses them, and says what to do.
        if (twins := spellings[spellings.str.casefold().duplicated(keep=False)]).size:
            first, second = twins[twins.str.casefold() == twins.iloc[0].casefold()][:2]
            raise DataError(
                f"Column {name!r} has both {first!r} and {second!r}. Spell them alike, or keep "
                f"them apart with --kind '{name}=categorical'."
            )
        return labels

    def numbers(self, name: str, cells: pd.Series) -> Any:
        """A column of numbers: integers if all are written as such."""
        text = _present(cells).str.replace("−", "-")
        if self.thousands:
            spaces = "[ \u00a0\u202f]" if self.thousands == " " else re.escape(self.thousands)
            grouped = text.str.fullmatch(
                rf"[+-]?\d{{1,3}}(?:{spaces}\d{{3}})+(?:{re.escape(self.decimal)}\d*)?"
            )
            text = text.mask(grouped.fillna(False), text.str.replace(spaces, "", regex=True))
        if self.decimal != ".":
            text = text.str.replace(".", "?").str.replace(self.decimal, ".")
        try:
            values = text.astype("float64[pyarrow]").to_numpy(dtype=float, na_value=np.nan)
        except ValueError:
            bad = cells[~text.str.fullmatch(_NUMBER).fillna(True).astype(bool)]
            raise DataError(
                f"Column {name!r} holds numbers, but data row {bad.index[0] + 1} has "
                f"{bad.iloc[0]!r}. "
                f"{_remedy(name, bad.iloc[0])}"
            ) from None
        finite = np.nan_to_num(values)
        whole = (finite == finite.round()).all() and np.abs(finite).max(initial=0) < 2**53
        whole = whole and not text.str.contains("[.eE]").any()
        return pd.array(values, dtype="Int64") if whole else values

    def times(self, name: str, order: str | None, cells: pd.Series) -> Any:
        """A column of dates, in UTC if they name a time zone."""
        text = _present(cells).str.replace(r"(?:GMT|UTC)([+-])", r"\1", regex=True)
        order = self.dates or order or _date_order(name, text.dropna())
        if (unclear := text[text.str.match(_UNCLEAR_CENTURY).fillna(False)]).size:
            raise DataError(
                f"The century of {unclear.iloc[0]!r} in column {name!r} is ambiguous. "
                "Write years with four digits."
            )
        day, month = _day_and_month(text.dropna())
        parse = partial(pd.to_datetime, errors="coerce", utc=bool(text.str.contains(ZONED).any()))
        parsed = parse(text, format="ISO8601").dt.as_unit("us")
        day_first = text.index.isin(day.index) & (order == "day-first")
        for rest, first in ((day_first, True), (parsed.isna() & text.notna() & ~day_first, False)):
            if rest.any():
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    parsed = parsed.mask(rest, parse(text[rest], format="mixed", dayfirst=first))
        impossible = ((month if order == "day-first" else day) > 12).reindex(
            text.index, fill_value=False
        )
        if (bad := text[(parsed.isna() & text.notna()) | impossible]).size:
            raise DataError(
                f"Column {name!r} holds dates, but data row {bad.index[0] + 1} has "
                f"{bad.iloc[0]!r}. "
                "Write every date in one way, such as 2024-12-31."
            )
        return parsed.array


def labels(cells: pd.Series, levels: Sequence[Any] = ()) -> Any:
    """A column of labels, which match known `levels` in any letter case."""
    known = [str(level) for level in levels if level is not None]
    spelt = {_composed(form(level)): level for form in (as_text, str.casefold) for level in known}
    text = cells.mask(cells.isin([word for word in _EMPTY if word not in known]))
    found = {}
    for word in set(text.dropna().unique()) - set(known):
        composed, folded = _composed(word), _composed(word.casefold())
        if (match := spelt.get(composed, spelt.get(folded, composed))) != word:
            found[word] = match
    return (text.mask(text.isin(list(found)), text.map(found)) if found else text).array


def _remedy(name: str, value: str) -> str:
    if re.fullmatch(r"[+-]?\d{1,3},\d{3}", value):
        return "Pass --decimal , if that is a decimal comma, or --thousands , if it is not."
    if grouped := re.fullmatch("[+-]?\\d{1,3}(?:([,.'’ \u00a0\u202f])\\d{3})+([.,]\\d+)?", value):
        comma = " and --decimal ," * (grouped[2] or "").startswith(",")
        return (
            f'It has thousands separators: pass --thousands "{grouped[1].strip() or " "}"{comma}.'
        )
    if re.fullmatch(r"[+-]?\d*,\d+(?:[eE][+-]?\d+)?", value):
        return "It has a decimal comma: pass --decimal ,"
    return f"Write a plain number or leave the cell empty, or fit with --kind '{name}=categorical'."


def _day_and_month(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The first two fields of dates such as 01/02/2024."""
    fields = text[text.str.match(_DAY_AND_MONTH)].str.extract(_DAY_AND_MONTH).astype(int)
    return fields[0], fields[1]


def _date_order(name: str, text: pd.Series) -> str | None:
    first, second = _day_and_month(text)
    if len(text) and text.str.match(r"\d\d-\d\d-\d\d\b").all():
        raise DataError(
            f"The dates in column {name!r}, such as {text.iloc[0]!r}, may begin with the year. "
            "Write years with four digits, or pass --dates day-first or --dates month-first."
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
