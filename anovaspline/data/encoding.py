"""The conversion between a column's own values and the floats that the core computes with."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from anovaspline.arrays import Floats
from anovaspline.data.kinds import Categorical, Kind, Periodic, plain
from anovaspline.data.sources import as_array
from anovaspline.errors import DataError

Storage: TypeAlias = Literal[
    "float", "integer", "datetime", "timedelta", "boolean", "text", "category", "ordered"
]
OTHER, MISSING = "(other)", "(missing)"
UNSEEN = -1.0
DAY = 86_400.0
ZONED = r":\d\d(?:\.\d+)? ?(?:Z|UTC|GMT|[+-]\d\d?:?\d*)$"  # The end of a time with a zone.
_EPOCH, _SECOND = np.datetime64(0, "s"), np.timedelta64(1, "s")
_NANOSECOND_YEARS = range(1678, 2262)  # The whole years that 64 bits of nanoseconds reach.

_INFERRED: dict[str, Storage] = {
    "integer": "integer",
    **dict.fromkeys(["floating", "mixed-integer-float", "decimal", "empty"], "float"),
    "boolean": "boolean",
    **dict.fromkeys(["datetime", "datetime64", "date"], "datetime"),
    **dict.fromkeys(["timedelta", "timedelta64"], "timedelta"),
}


def storage_of(name: str, values: Any) -> Storage:
    """Return how a column's values are stored, looking inside arrays of Python objects."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "ordered" if values.dtype.ordered else "category"
    if values.dtype.kind == "c":
        raise DataError(f"Column {name!r} is complex. Split it into real and imaginary parts.")
    return _INFERRED.get(pd.api.types.infer_dtype(values, skipna=True), "text")


def factorize(name: str, values: Any) -> tuple[Any, list[Any]]:
    """Return a code for each cell, −1 if it is empty, and the labels that the codes stand for."""
    try:
        codes, labels = pd.factorize(values)
    except TypeError as error:
        raise DataError(
            f"Column {name!r} holds values that cannot be labels ({error}). "
            "Convert them to text, or leave the column out."
        ) from error
    return codes, [plain(label) for label in labels]


@dataclass(frozen=True)
class Codec:
    """One column's encoding.

    Numbers stay themselves, times become seconds and labels become their positions among the
    levels. An empty cell is NaN, and an unknown label is `UNSEEN`.
    """

    name: str
    kind: Kind
    storage: Storage
    timezone: str | None = None
    whole_days: bool = False

    @cached_property
    def labels(self) -> list[Any]:
        """What each code of a categorical column stands for. Other columns have none."""
        if not isinstance(self.kind, Categorical):
            return []
        extra = [OTHER] * self.kind.other + [None] * self.kind.missing_level
        return [*(self.kind.levels or ()), *extra]

    def encode(self, values: Any, wrap: bool = True) -> Floats:
        """Return the column as floats, of shape (n,). Periodic values `wrap` into one period."""
        if isinstance(self.kind, Categorical):
            return self._codes(values, self.kind)
        y = self._numbers(values)
        return self.wrap(y) if wrap else y

    def wrap(self, y: Floats) -> Floats:
        """Return periodic values moved into one period, and any others as they are."""
        if not isinstance(self.kind, Periodic):
            return y
        with np.errstate(invalid="ignore"):
            wrapped = self.kind.start + (y - self.kind.start) % self.kind.period
        return np.where(np.isinf(y), y, wrapped)

    def encode_one(self, value: Any) -> float:
        """Return a single value as a float."""
        return float(self.encode(as_array([value]))[0])

    def decode(self, y: Floats) -> Any:
        """Return encoded values as an array of the column's own type."""
        if self.labels:
            labels = pd.Series(self.labels)
            if self.labels[-1] is None and pd.api.types.infer_dtype(self.labels) == "integer":
                # Beside the empty level pandas made the integers floats, which merges large ones.
                labels = pd.Series(self.labels[:-1]).convert_dtypes().reindex(labels.index)
            values = labels.array.take(np.nan_to_num(y, nan=-1).astype(int), allow_fill=True)
            if self.storage in ("category", "ordered"):
                return pd.Categorical(values, labels.dropna(), ordered=self.storage == "ordered")
            return as_array(pd.Series(values))
        if self.storage in ("datetime", "timedelta"):
            # NumPy keeps the unit, where pandas 2 would go through nanoseconds and overflow.
            span = _to_int64(y * 1e6).astype("timedelta64[us]")
            span[~np.isfinite(y)] = np.timedelta64("NaT", "us")
            if self.storage == "timedelta":
                return pd.TimedeltaIndex(span).array
            return pd.DatetimeIndex(_EPOCH + span, tz="UTC").tz_convert(self.timezone).array
        return y

    def coordinates(self, y: Floats) -> Any:
        """Decode into a plain NumPy array, which xarray and netCDF accept. Times are in UTC."""
        if not self.labels:
            return np.asarray(replace(self, timezone=None).decode(y))
        labels = [MISSING if label is None else label for label in self.labels]
        uniform = len({type(label) for label in labels}) == 1
        known = np.array(labels if uniform else list(map(str, labels)))
        if (y == UNSEEN).any():
            raise DataError(f"Column {self.name!r} has only the levels {labels}. Use those.")
        return known[y.astype(int)]

    def decode_draws(self, y: Floats) -> Any:
        """Decode, after rounding to whole numbers or days if the column held only those."""
        if self.whole_days:
            return self.decode(np.round(y / DAY) * DAY)
        if self.storage != "integer" or self.labels:
            return self.decode(y)
        return _to_int64(self.wrap(np.round(y)))

    def _codes(self, values: Any, kind: Categorical) -> Floats:
        levels = kind.levels or ()
        position = {level: k for k, level in enumerate(levels)}
        # Text matches too, so that "3" from a file finds the level 3.0.
        spelt = {_spelling(level): k for level, k in position.items()}
        unknown = len(levels) if kind.other else UNSEEN
        empty = len(self.labels) - 1 if kind.missing_level else np.nan
        codes, labels = factorize(self.name, values)
        found = [position.get(label, spelt.get(_spelling(label), unknown)) for label in labels]
        return np.array([*found, empty], dtype=float)[codes]

    def _numbers(self, values: Any) -> Floats:
        if self.storage in ("float", "integer") and values.dtype.kind in "fiub":
            if isinstance(values, np.ndarray):
                return np.asarray(values, dtype=float)
            return values.to_numpy(dtype=float, na_value=np.nan)
        series = pd.Series(values)
        foreign = {"datetime": "fiubm", "timedelta": "fiubM"}.get(self.storage, "Mm")
        if series.dtype.kind in foreign:  # As text, it fails below with its value named.
            series = ("<" + series.astype(str) + ">").where(series.notna()).astype(object)
        if self.storage == "datetime":
            expected = "a date, such as 2024-12-31"
            parsed = _seconds_since_epoch(series, self.timezone or "UTC")
        elif self.storage == "timedelta":
            expected = "a duration"
            parsed = pd.Series(pd.to_timedelta(series, errors="coerce").to_numpy() / _SECOND)
        else:
            expected = "a number"
            parsed = pd.to_numeric(series.astype(object), errors="coerce")
        if (bad := series[parsed.isna() & series.notna()]).size:
            raise DataError(
                f"Column {self.name!r} holds {plain(values[bad.index[0]])!r}, which is not "
                f"{expected}. Correct it, or leave the cell empty."
            )
        return parsed.to_numpy(dtype=float, na_value=np.nan)


def _seconds_since_epoch(times: pd.Series, zone: str) -> pd.Series:
    """Return times, or their ISO 8601 text, as seconds since 1970 in UTC, and NaN for all else.

    A time without a zone of its own is read on the clock of `zone`.
    """
    zoned = times.dtype.kind != "M" and times.astype(str).str.contains(ZONED).any()
    parsed = pd.to_datetime(times, errors="coerce", format="ISO8601", utc=bool(zoned))
    if parsed.dt.tz is None:
        parsed = parsed.dt.tz_localize(zone, ambiguous=True, nonexistent="NaT")
    seconds = pd.Series((parsed.dt.tz_convert(None).to_numpy() - _EPOCH) / _SECOND)
    # pandas 2 parses text and Python's dates into nanoseconds, and so leaves distant ones unread.
    for row, cell in times[parsed.isna() & times.notna()].items():
        try:
            time = pd.Timestamp(datetime.fromisoformat(str(cell)))
        except ValueError:
            break  # The caller refuses the column at this cell.
        if time.year not in _NANOSECOND_YEARS:
            seconds[row] = (time if time.tz else time.tz_localize(zone, ambiguous=True)).timestamp()
    return seconds


def _spelling(label: Any) -> str:
    """Return a label as text, with a whole number such as 3.0 spelt as 3."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", str(label))


def _to_int64(y: Floats) -> Any:
    # A draw from a very heavy tail can pass the largest integer.
    return np.round(np.clip(np.nan_to_num(y), -(2.0**62), 2.0**62)).astype(np.int64)
