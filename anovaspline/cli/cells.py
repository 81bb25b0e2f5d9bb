"""From a CSV file's text to numbers, dates and labels. Nothing ambiguous is guessed."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from anovaspline.arrays import Floats
from anovaspline.cli.dates import DATE, DURATION, date_order, parse_dates, parse_durations
from anovaspline.errors import DataError

type Parser = Callable[[pd.Series], Any]
TEXT = pd.StringDtype("pyarrow")

_EMPTY = (
    *("", "NA", "N/A", "n/a", "na", "#N/A", "<NA>"),
    *("NaN", "nan", "NAN", "NaT", "NULL", "null", "Null"),
)
_SPACE = "[ \u00a0\u202f]"
_SYMBOL = "(?:[A-Z]{0,2}[$]|[%‰€£¥₹₩₽₺₪])"
_DIGITS = "[.,]?\\d[\\d.,'’ \u00a0\u202f]*(?:[eE][+-]?\\d+)?"
_NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:inf|infinity))"
_NEARLY_NUMBER = f"[(<>+−-]?{_SYMBOL}?{_SPACE}?[+−-]?{_DIGITS} ?(?:{_SYMBOL}|[)-])?"
_POINT_OR_THOUSANDS = r"[+-]?[1-9]\d{0,2}\.\d{3}"
_JUDGED_CELLS = 2000  # A column's type is judged by this many cells.
_LEVELS_WITH_A_UNIT = 20  # A few doses such as "5 mg" are labels. Many are measurements.


def is_value(text: str) -> bool:
    """Tell whether a cell holds a number, a date or NA, and so is hardly a column's name."""
    return text in _EMPTY or bool(re.fullmatch(f"{_NEARLY_NUMBER}|{DATE}", text))


def as_text(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky and not re.fullmatch(_NUMBER, value) else value


@dataclass(frozen=True)
class Spelling:
    """How a file writes numbers and dates.

    Attributes
    ----------
    decimal
        The decimal mark. None stands for a point that is not yet known to be one.
    thousands, dates, units
        The thousands separator, the order of day and month, and text to remove from numbers.
    labels
        Words such as NA that are labels, and not empty cells, in columns of labels.
    separator, header_line
        What is between the cells, and the line on which the file names its columns.
    """

    decimal: str | None = None
    thousands: str | None = None
    dates: str | None = None
    units: Sequence[str] = ()
    labels: Sequence[str] = ()
    separator: str = ","
    header_line: int = 0
    _units_seen: dict[str, dict[str, str]] = field(default_factory=dict)  # With an example of each.

    def as_shown_by(self, head: pd.DataFrame, separator: str, header_line: int) -> Spelling:
        """Settle the decimal mark, if the thousands separator or a number such as 0.5 shows it."""
        decimal = self.decimal
        if not decimal and self.thousands:
            decimal = "," if self.thousands == "." else "."
        if not decimal and (separator == "," or any(_shows_point(head[name]) for name in head)):
            decimal = "."
        return replace(self, decimal=decimal, separator=separator, header_line=header_line)

    def parser(self, name: str, cells: pd.Series, codes: bool) -> Parser:
        """Choose the parser for a column by its first rows, and by whether it may hold `codes`."""
        seen = _present(cells).dropna()
        judged = self._without_units(seen[:_JUDGED_CELLS])
        if len(seen) and _matches(judged, DATE).mean() >= 0.5:
            return partial(self.times, name, self.dates or date_order(name, seen))
        if len(seen) and _matches(judged, DURATION).mean() >= 0.5:
            return lambda cells: parse_durations(name, _present(cells))
        if not len(seen) or _matches(judged, f"{_NEARLY_NUMBER}|{_NUMBER}").mean() >= 0.5:
            return partial(self._numbers_or_codes if codes else self.numbers, name)
        spellings = seen.drop_duplicates()[:_JUDGED_CELLS]
        units = spellings.str.extract(rf"^{_NEARLY_NUMBER}(\D+)$")[0].value_counts()
        if (units > _LEVELS_WITH_A_UNIT).any():
            return partial(self.numbers, name)  # Which refuses them, and says what to do.
        return partial(_labels_in_one_case, name, spellings.tolist(), self.labels)

    def numbers(self, name: str, cells: pd.Series) -> Any:
        """Read a column of numbers, as integers if all are written as such."""
        text = cells
        # Most columns need no respelling, which costs more than the conversion itself.
        values = _floats(text) if self.decimal != "," else None
        if values is None:
            text = self._plain(_present(cells))
            values = _floats(text)
        if values is None:
            bad = cells[text.notna() & ~_matches(text, _NUMBER)]
            raise DataError(
                f"Column {name!r} holds numbers, but data row {bad.index[0] + 1} has "
                f"{bad.iloc[0]!r}. {self._remedy(name, bad)}"
            )
        empty = np.isnan(values)
        filled = np.where(empty, 0, values)
        if self.units:
            self._check_units(name, cells[np.isfinite(filled) & (filled != 0)])
        whole = (filled == filled.round()).all() and np.abs(filled).max(initial=0) < 2**53
        if whole and not text.str.contains("[.eE]").any():
            return pd.arrays.IntegerArray(filled.astype(np.int64), empty)
        if not self.decimal:
            self._check_points(name, text[~empty])
        return values

    def written(self, values: pd.Series) -> pd.Series:
        """Return values as text, with the file's decimal mark and no needless one."""
        if values.dtype.kind != "f":
            return values.astype(object)
        return values.astype(str).str.removesuffix(".0").str.replace(".", self.decimal or ".")

    def times(self, name: str, order: str | None, cells: pd.Series) -> Any:
        """Read a column of dates, whose first rows showed the `order` of day and month."""
        return parse_dates(name, self.dates or order, _present(cells))

    def _numbers_or_codes(self, name: str, cells: pd.Series) -> Any:
        """Read digits as codes if any has a leading zero, which a number would lose."""
        values = self.numbers(name, cells)
        whole = cells[values == values.round()] if values.dtype.kind == "f" else cells
        with_zero = whole[whole.str.startswith("0").fillna(False)]
        return as_codes(name, _present(cells)) if _matches(with_zero, r"0\d+").any() else values

    def _without_units(self, text: pd.Series) -> pd.Series:
        if not self.units:
            return text
        unit = "|".join(re.escape(unit.strip()) for unit in self.units)
        text = text.str.replace(f"^([+−-]?)(?:{unit}){_SPACE}?(.)", r"\1\2", regex=True)
        return text.str.replace(rf"(\d){_SPACE}?(?:{unit})$", r"\1", regex=True)

    def _check_units(self, name: str, cells: pd.Series) -> None:
        """Refuse a column with two units. Only a currency may be left off some of the numbers."""
        units = np.full(len(cells), "", object)
        for unit in map(str.strip, self.units):
            pattern = rf"^[+−-]?{re.escape(unit)}|\d{_SPACE}?{re.escape(unit)}$"
            units[cells.str.contains(pattern).to_numpy(bool)] += unit
        seen = self._units_seen.setdefault(name, {})
        seen.update(cells.groupby(units).first())
        found = seen.copy()  # Other threads add to it.
        if any(re.fullmatch(_SYMBOL, unit) and unit not in "%‰" for unit in found):
            found.pop("", None)
        if len(found) > 1:
            one, other, *_ = found.values()
            raise DataError(f"Column {name!r} mixes units, as in {one!r} and {other!r}. Use one.")

    def _plain(self, text: pd.Series) -> pd.Series:
        """Respell numbers with a decimal point, and without units or thousands separators."""
        text = self._without_units(text)
        if self.thousands:
            mark = _SPACE if self.thousands == " " else re.escape(self.thousands)
            fraction = rf"(?:{re.escape(self.decimal or '.')}\d*)?"
            grouped = _matches(text, rf"[+−-]?[1-9]\d{{0,2}}(?:{mark}\d{{3}})+{fraction}")
            text = text.mask(grouped, text.str.replace(mark, "", regex=True))
        if self.decimal == ",":
            text = text.str.replace(".", "?").str.replace(",", ".")  # So that a point is refused.
        return text.str.replace("−", "-")

    def _check_points(self, name: str, text: pd.Series) -> None:
        """Refuse numbers such as 1.016 where the point may well separate thousands.

        Semicolons come from the countries that write thousands so. With another separator, the
        sign is that the other numbers have no decimals at all, as in 1.016, 624 and 2.335.
        """
        unclear, small = _matches(text, _POINT_OR_THOUSANDS), _matches(text, r"[+-]?\d{1,3}")
        if unclear.any() and (unclear | small).all() and (self.separator == ";" or small.any()):
            raise DataError(
                f"{text[unclear].iloc[0]!r} in column {name!r} is ambiguous. Pass --thousands . if "
                "the point separates thousands, or --decimal . if it is a decimal point."
            )

    def _remedy(self, name: str, bad: pd.Series) -> str:
        """Say what would make a number of the first of the `bad` cells."""
        value = self._without_units(bad.iloc[:1]).iloc[0]
        if value in (".", "-", "?"):
            return "If that stands for an empty cell, leave the cell empty or write NA."
        if re.fullmatch(r"\(.*\d.*\)", value):
            return "If the brackets mean a negative amount, write a minus sign instead."
        if self.header_line and list(bad.index) == [0] and not re.search(r"^\W*\d", value):
            return (
                f"The header is line {self.header_line}. If that is a title or comment, or the "
                "line under it holds units, delete that line. Otherwise write a number or NA."
            )
        as_labels = f"fit with --kind '{name}=categorical'"
        parts = re.fullmatch(rf"[+−-]?({_SYMBOL})?\s?[+−-]?({_DIGITS})([^\d)+-]*)", value)
        if parts and (unit := parts[1] or parts[3]):
            advice = f"To read the number without its unit, pass --unit '{unit}'"
            if not re.fullmatch(_SYMBOL, unit):
                advice += f" (or, if these are labels, {as_labels})"
            return f"{advice}. {self._remedy_for_marks(parts[2].strip())}".strip()
        marks = parts and self._remedy_for_marks(parts[2])
        return marks or f"Write a plain number or leave the cell empty, or {as_labels}."

    def _remedy_for_marks(self, digits: str) -> str:
        if re.fullmatch(_NUMBER, self._plain(pd.Series([digits], dtype=TEXT)).iloc[0]):
            return ""
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", digits):
            return "Pass --thousands , if the comma separates thousands, or else --decimal ,"
        if grouped := re.fullmatch(r"[1-9]\d{0,2}(?:([,.'’\s])\d{3})+([.,]\d+)?", digits):
            mark = grouped[1].strip() or " "
            comma = " and --decimal ," if (grouped[2] or "").startswith(",") else "."
            return f'It has thousands separators: pass --thousands "{mark}"{comma}'
        if re.fullmatch(r"\d*,\d+(?:[eE][+-]?\d+)?", digits):
            return "It has a decimal comma: pass --decimal ,"
        if re.fullmatch(_NUMBER, digits):
            return "It has a decimal point, but the options say that decimals follow a comma."
        return ""


def as_codes(name: str, values: Any) -> pd.Categorical:
    """Keep digits as labels, in a column in which some begin with a zero."""
    if are_codes(values):
        return values
    text = pd.Series(values).astype(TEXT)
    if (bad := text[text.notna() & ~_matches(text, r"\d+")]).size:
        raise DataError(
            f"Column {name!r} has both codes with a leading zero and {bad.iloc[0]!r}. Pass --kind "
            f"'{name}=categorical' if they are labels, or --kind '{name}=continuous' if numbers."
        )
    return pd.Categorical(text)


def are_codes(values: Any) -> bool:
    """Tell whether a parsed column came from `as_codes`."""
    return isinstance(values, pd.Categorical)


def labels(cells: pd.Series, levels: Sequence[Any] = (), kept: Sequence[str] = ()) -> Any:
    """Read labels, which match known `levels` in any case. NA is an empty cell unless `kept`."""
    known = [str(level) for level in levels if level is not None]
    spelt = {_folded(level): level for level in known}
    spelt |= {_composed(as_text(level)): level for level in known}
    text = cells.mask(cells.isin([word for word in _EMPTY if word not in (*known, *kept)]))
    found = {}
    for word in set(text.dropna().unique()) - set(known):
        composed = _composed(word)
        if (match := spelt.get(composed, spelt.get(_folded(word), composed))) != word:
            found[word] = match
    return (text.mask(text.isin(list(found)), text.map(found)) if found else text).array


def _labels_in_one_case(
    name: str, first: Iterable[str], kept: Sequence[str], cells: pd.Series
) -> Any:
    """Read labels, unless two of them, or of the file's `first`, differ only in case or spaces."""
    values = labels(cells, kept=kept)
    spelt: dict[str, str] = {}
    for word in [*map(_composed, first), *values.dropna().unique()]:
        if (twin := spelt.setdefault(_folded(word), word)) != word:
            raise DataError(
                f"Column {name!r} has both {twin!r} and {word!r}. Spell them alike, or keep "
                f"them apart with --kind '{name}=categorical'."
            )
    return values


def _composed(text: str) -> str:
    """Join letters and their accents, since some systems save é as e and an accent."""
    return unicodedata.normalize("NFC", text)


def _folded(text: str) -> str:
    """Remove letter case, and the kind of each space. Folding can split an accent off again."""
    return _composed(re.sub(_SPACE, " ", _composed(text)).casefold())


def _present(cells: pd.Series) -> pd.Series:
    return cells.mask(cells.isin(_EMPTY))


def _matches(text: pd.Series, pattern: str) -> pd.Series:
    """Mark the cells that match as a whole."""
    return text.str.fullmatch(pattern).fillna(False).astype(bool)


def _floats(text: pd.Series) -> Floats | None:
    """Convert plain numbers, with NaN for an empty cell. Return None if any cell is not one."""
    try:
        return np.asarray(pa.array(text).cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _shows_point(cells: pd.Series) -> bool:
    """Tell whether a column has a number whose point cannot separate thousands."""
    fractions = cells[_matches(cells, r"[+-]?\d*\.\d+(?:[eE][+-]?\d+)?")]
    return not _matches(fractions, _POINT_OR_THOUSANDS).all()
