"""Dates and times of day: as seconds, and as the text or the objects in which a table holds them.

A column's *form* says how it writes them. It is `OBJECTS` for Python's own dates or times of day,
and for ISO 8601 one of its cells, such as ``2024-12-31 08:30`` or ``08:30:00``, to be imitated. For
other dates it has the codes of `strftime`.
"""

import re
import warnings
from datetime import date, time, timezone
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from anovaspline.arrays import Floats

DAY, OBJECTS = 86_400.0, "objects"
EPOCH, SECOND = np.datetime64(0, "s"), np.timedelta64(1, "s")
ZONED = r":\d\d(?:\.\d+)? ?(?:Z|UTC|GMT|[+-]\d\d?:?\d*)$"  # The end of a time with a zone.
_CLOCK = r"\d{1,2}:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
_ISO_DATE = re.compile(
    rf"(\d{{4}}([-/])[01]\d\2[0-3]\d(?:([T ]){_CLOCK})?)( ?(?:Z|[+-]\d\d:?\d*))?"
)
_JUDGED_CELLS = 100  # Text holds times if most of its first so many cells are times.
_FEW_LABELS = 20


def form_of(values: Any) -> str | None:
    """Return the form of some Python objects or ISO dates, none of them empty, if they are such."""
    cells = list(values[:_JUDGED_CELLS])
    if type(cells[0]) in (date, time):
        return OBJECTS
    dates = [cell for cell in cells if isinstance(cell, str) and is_date(cell)]
    return fullest(dates) if 2 * len(dates) > len(cells) else None


def form_of_labels(labels: list[Any]) -> str | None:
    """Return the form of a whole column's distinct labels, if they are times of day or other dates.

    A few labels are times only if all of them are. Dates must be many, and their order of day and
    month must be the only one that fits.
    """
    text = pd.Series(labels, dtype=object).astype(str)
    clock = text[text.str.fullmatch(_CLOCK)]
    if len(clock) == len(text) or len(clock) > max(_FEW_LABELS, len(text) / 2):
        return fullest(clock.tolist())
    if len(text) <= _FEW_LABELS or not re.search(r"\b[12]\d{3}\b", text[0]):
        return None
    with warnings.catch_warnings(action="ignore"):
        guesses = {
            guess_datetime_format(cell, first) for cell in text[:3] for first in (False, True)
        }
    dated = [form for form in guesses if form and re.search("%[mbB]", form) and "%z" not in form]
    fitting = [f for f in dated if pd.to_datetime(text, format=f, errors="coerce").notna().all()]
    return fitting[0] if len(fitting) == 1 else None


def as_iso(cells: pd.Series, form: str | None) -> pd.Series:
    """Return cells with any dates of a form with codes, such as ``%d/%m/%Y``, as ISO 8601 text."""
    if not form or "%" not in form or cells.dtype.kind == "M":
        return cells
    parsed = pd.to_datetime(cells.astype(str), format=form, errors="coerce")
    return cells.astype(object).where(parsed.isna(), parsed.astype(str))


def fullest(forms: list[str]) -> str:
    """Return the form that shows most: the finest fraction of a second, and an unpadded hour."""
    return max(forms, key=lambda form: (len(form.partition(":")[2]), -len(form)))


def is_date(cell: Any) -> bool:
    """Tell whether a cell is a date, as an object or as ISO 8601 text."""
    return bool(_ISO_DATE.fullmatch(cell)) if isinstance(cell, str) else isinstance(cell, date)


def zone_name(moment: Any) -> str | None:
    """Name a time's zone so that pandas reads it back: by IANA name, fixed offset, or else UTC."""
    if isinstance(moment, str):
        moment = pd.to_datetime(moment, errors="coerce", format="ISO8601")
    if (zone := getattr(moment, "tzinfo", None)) is None:
        return None
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    offset = zone.utcoffset(None)
    return "UTC" if offset is None else str(timezone(offset))


def seconds_since_epoch(times: pd.Series, zone: str) -> pd.Series:
    """Return times, or their ISO 8601 text, as seconds since 1970 in UTC, and NaN for all else.

    A time without a zone of its own is read on the clock of `zone`.
    """
    zoned = times.dtype.kind != "M" and times.astype(str).str.contains(ZONED).any()
    parsed = pd.to_datetime(times, errors="coerce", format="ISO8601", utc=bool(zoned))
    if parsed.dt.tz is None:
        parsed = parsed.dt.tz_localize(zone, ambiguous=True, nonexistent="NaT")
    return pd.Series((parsed.dt.tz_convert(None).to_numpy() - EPOCH) / SECOND)


def seconds_of(durations: pd.Series) -> pd.Series:
    """Return durations, or times of day such as 08:30, in seconds, and NaN for all else."""
    if durations.dtype.kind != "m":
        text = durations.astype(str).str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
        durations = text.where(durations.notna())
    return pd.Series(pd.to_timedelta(durations, errors="coerce").to_numpy() / SECOND)


def write_dates(moments: Any, form: str) -> Any:
    """Return a pandas array of dates and times as objects or text in some form."""
    if form == OBJECTS:
        return np.asarray(moments.date)
    if "%" in form:
        return np.asarray(moments.strftime(form), dtype=object)
    parts = _ISO_DATE.fullmatch(form)
    assert parts is not None
    length = len(parts[1]) + bool(re.search(r"[T ]\d:", form))
    text = pd.Series(np.datetime_as_string(np.asarray(moments.tz_localize(None)), "us"))
    text = text.str[:length].str.replace("-", parts[2]).str.replace("T", parts[3] or "")
    return (text + (parts[4] or "")).to_numpy(object)


def write_clock(seconds: Floats, form: str) -> Any:
    """Return seconds since midnight as times of day in some form."""
    hours, rest = np.divmod(np.round(seconds * 1e6).astype(np.int64), 3_600_000_000)
    minutes, micro = np.divmod(rest, 60_000_000)
    cells = zip(
        hours.tolist(),
        minutes.tolist(),
        *(p.tolist() for p in np.divmod(micro, 10**6)),
        strict=True,
    )
    if form == OBJECTS:
        return np.array([time(h % 24, m, s, f) for h, m, s, f in cells], dtype=object)
    hour, _, after = form.partition(":")
    written = [f"{h:0{len(hour)}}:" + f"{m:02}:{s:02}.{f:06}"[: len(after)] for h, m, s, f in cells]
    return np.array(written, dtype=object)
