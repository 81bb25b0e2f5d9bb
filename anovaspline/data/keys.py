"""Columns that have no distribution worth modelling: keys and free text."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from anovaspline.arrays import Floats
from anovaspline.data.ties import Tally
from anovaspline.errors import DataError

MAX_LABELS = 200_000  # Past this many, labels are no longer counted.
_FEWEST_ROWS = 10  # In fewer rows than this, labels may well all differ by chance.
# Labels are keys if over this share of the rows have one to themselves: most new rows would then
# have a label that the model had never seen. For sentences of so many words, a tenth is enough.
_KEY_SHARE, _TEXT_SHARE, _TEXT_WORDS = 0.5, 0.1, 5
# Text is taken for numbers with a few faulty cells if it has more than this many distinct labels,
# and more than this share of them read as numbers. A few codes such as "1" and "2" are labels.
_NUMERIC_LABELS, _NUMERIC_SHARE = 20, 0.8
_MISSING_TIES = 10  # Measurements that should tie so often fail to, by chance, once in 22,000.
_KEY_NAME = re.compile(r"(?i:(^|[\W_])(id|key|uid)$|^id[\W_])|[a-z](Id|ID)$")
_TIME_NAME = re.compile(r"(?i)(^|[\W_])(t|time|day|week|month|quarter|year|period|wave)s?$")
_AMOUNT = r"-?(?:[$€£¥] ?-?[\d.,]+|[\d.,]+ ?(?:%|[$€£¥]| [a-zA-Z]{1,3})|\d+,[\d.,]+)"
_YEARS = (1500, 2200)  # Whole numbers between these are years, even if each has one row.
_GAPS = 10  # The distance between neighbouring values is a mean over so many.
_LOCAL_DATE = r"\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}\b|\d{4}[-/.]\d{1,2}[-/.]\d{1,2}\b"


def why_not_labels(seen: Counter[Any]) -> str | None:
    """Return the reason to leave out a column of text with these counts, if there is one."""
    rows, once = seen.total(), [str(label) for label, count in seen.items() if count == 1]
    if len(seen) > MAX_LABELS:
        return f"a key, with over {MAX_LABELS:,} different labels"
    if len(once) < _FEWEST_ROWS:
        return None
    if np.mean([len(text.split()) for text in once[:1000]]) >= _TEXT_WORDS:
        return "free text" if len(once) > _TEXT_SHARE * rows else None
    if len(once) <= _KEY_SHARE * rows:
        return None
    if np.mean([bool(re.fullmatch(_AMOUNT, text)) for text in once[:1000]]) > _NUMERIC_SHARE:
        return f"made of amounts such as {once[0]!r}, which must first be converted to numbers"
    if re.match(_LOCAL_DATE, once[0]):
        return f"made of dates such as {once[0]!r}, which need pd.to_datetime first"
    return f"a key, with a value of its own in {'every row' if len(once) == rows else 'most rows'}"


def refuse_numbers_as_text(name: str, seen: Counter[Any]) -> None:
    """Refuse text that holds measurements. Codes such as 02134, or 136A among 135 and 137, pass."""
    if len(seen) <= _NUMERIC_LABELS:
        return
    labels = pd.Series(list(seen), dtype=object)
    numeric = pd.to_numeric(labels, errors="coerce").notna()
    if numeric.mean() <= _NUMERIC_SHARE:
        return
    text = labels.astype(str)
    digits, others = text[numeric], text[~numeric]
    if digits.str.fullmatch(r"\d+").all():
        padded = digits.str.match(r"0\d").any()
        serial = len(seen) == seen.total() and digits.str.len().nunique() == 1
        lettered = others.str.fullmatch(r"\d+[A-Z]|[A-Za-z]+\d+|\d+[a-e]").all()
        if padded or (serial and others.empty) or (lettered and sum(seen[v] for v in others) > 1):
            return
    if len(others):
        raise DataError(
            f"Column {name!r} holds numbers as text, but also {others.iloc[0]!r}. Correct that or "
            "empty the cell, and convert the column to numbers. If they are labels, declare it "
            "asp.Categorical()."
        )
    raise DataError(
        f"Column {name!r} holds numbers as text, such as {digits.iloc[0]!r}. Convert it to "
        "numbers, or declare it asp.Categorical() if they are labels."
    )


def is_named_as_time(name: object) -> bool:
    """Tell whether a column's name says that it counts days, weeks or other periods."""
    return bool(_TIME_NAME.search(str(name)))


def are_years(y: Floats) -> bool:
    """Tell whether some increasing whole numbers all lie where years do."""
    return bool(_YEARS[0] <= y[0] and y[-1] <= _YEARS[1])


def why_not_numbers(name: str, tally: Tally) -> str | None:
    """Return the reason to leave out a column of numbers, if they only tell the rows apart.

    They are whole and all different, and either their name says so or they lie too close together
    for that to be chance: a value whose neighbours are g apart would be tied 1 / g times on
    average.
    """
    y = tally.values
    if len(y) < 2 * _GAPS or tally.counts.max() > 1 or (y % 1).any():
        return None
    if are_years(y) and not _KEY_NAME.search(name):
        return None
    ties = len(y) / 2 * np.mean(_GAPS / (y[_GAPS:] - y[:-_GAPS]))  # Each tie has two rows.
    if ties >= _MISSING_TIES or _KEY_NAME.search(name):
        return f"a key, which numbers the rows from {y[0]:.0f} to {y[-1]:.0f}"
    return None
