"""The conversion between a column's own values and the floats that the core computes with."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from anovaspline.arrays import Floats
from anovaspline.data import times
from anovaspline.data.kinds import Categorical, Discrete, Kind, Periodic, plain
from anovaspline.data.precision import Precision
from anovaspline.data.sources import as_array
from anovaspline.errors import DataError

type Storage = Literal[
    "float", "integer", "datetime", "timedelta", "boolean", "text", "category", "ordered"
]
OTHER, MISSING = "(other)", "(missing)"
# The codes of a label that is not a level: one that the column cannot hold, and one that it may.
UNKNOWN, UNSEEN = -1.0, -2.0

_NANOSECOND_REACH = 9.2e9  # The seconds from 1970 that 64 bits of nanoseconds hold.

_INFERRED: dict[str, Storage] = {
    "integer": "integer",
    **dict.fromkeys(["floating", "mixed-integer-float", "decimal", "empty"], "float"),
    "boolean": "boolean",
    **dict.fromkeys(["datetime", "datetime64", "date"], "datetime"),
    **dict.fromkeys(["timedelta", "timedelta64"], "timedelta"),
}


def storage_of(name: str, values: Any) -> tuple[Storage, str | None]:
    """Return how some values, none of them empty, are stored, and the form of any times in them."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "ordered" if values.dtype.ordered else "category", None
    if values.dtype.kind == "c":
        raise DataError(f"Column {name!r} is complex. Split it into real and imaginary parts.")
    storage = _INFERRED.get(pd.api.types.infer_dtype(values), "text")
    if storage in ("text", "datetime") and (form := times.form_of(values)):
        return "datetime" if times.is_date(
            values[0]
        ) or form != times.OBJECTS else "timedelta", form
    return storage, None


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
    levels. An empty cell is NaN.

    Attributes
    ----------
    dtype, form
        The name of the column's type, if it had just one, and how it writes times as text.
    categories
        All those of a categorical type. One that is not a level becomes `UNSEEN`, as any other
        label of an open column does. Other labels become `UNKNOWN`.
    precision
        How draws are rounded.
    """

    name: str
    kind: Kind
    storage: Storage
    timezone: str | None = None
    dtype: str | None = None
    form: str | None = None
    categories: Sequence[Any] = ()
    precision: Precision | None = None

    @property
    def unseen_labels(self) -> int:
        """How many labels the column may hold besides its levels. Unknown ones count as one."""
        if not isinstance(kind := self.kind, Categorical) or kind.other:
            return 0
        return 1 if kind.open else max(len(self.categories) - len(kind.levels or ()), 0)

    @property
    def is_time(self) -> bool:
        """Whether the floats are seconds."""
        return self.storage in ("datetime", "timedelta") and not self.labels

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
                return pd.Categorical(
                    values,
                    list(self.categories) or labels.dropna(),
                    ordered=self.storage == "ordered",
                )
            return as_array(pd.Series(values))
        if self.storage in ("datetime", "timedelta"):
            span = _to_int64(y * 1e6).astype("timedelta64[us]")
            span[~np.isfinite(y)] = np.timedelta64("NaT", "us")
            if self.storage == "timedelta":
                return pd.TimedeltaIndex(span).array
            return pd.DatetimeIndex(times.EPOCH + span, tz="UTC").tz_convert(self.timezone).array
        return y

    def coordinates(self, y: Floats) -> Any:
        """Decode into a plain NumPy array, which xarray and netCDF accept. Times are in UTC."""
        if not self.labels:
            return np.asarray(replace(self, timezone=None).decode(y))
        labels = [MISSING if label is None else label for label in self.labels]
        uniform = len({type(label) for label in labels}) == 1
        known = np.array(labels if uniform else list(map(str, labels)))
        if (y < 0).any():
            raise DataError(f"Column {self.name!r} has only the levels {self.listed}. Use those.")
        return known[y.astype(int)]

    @property
    def listed(self) -> str:
        """The first few levels, for a message."""
        return repr(self.labels) if len(self.labels) <= 30 else f"{repr(self.labels[:30])[:-1]}, …]"

    def on_the_clock(self, y: Floats) -> Floats:
        """Return times as the clock of the column's own zone shows them, and all else as it is."""
        if not self.timezone or self.labels:
            return y
        return (np.asarray(self.decode(y).tz_localize(None)) - times.EPOCH) / times.SECOND

    def rounded(self, y: Floats, rng: np.random.Generator) -> Floats:
        """Return draws at the data's own precision."""
        if not self.precision:
            return y
        y = self.wrap(self.precision.applied(self.on_the_clock(y), rng))
        if self.dtype in ("float32", "Float32"):  # The nearest such float may lie past an end.
            single = y.astype(np.float32)
            passed = (single > np.float64(self.precision.upper)) | (
                single < np.float64(self.precision.lower)
            )
            inwards = np.where(single > y, -np.inf, np.inf).astype(np.float32)
            return np.where(passed, np.nextafter(single, inwards), single).astype(float)
        if not self.timezone:
            return y
        clock = replace(self, timezone=None).decode(y)
        local = clock.tz_localize(self.timezone, np.ones(len(y), dtype=bool), "shift_forward")
        return self.encode(local)

    def as_written(self, y: Floats, rounded: bool = True) -> Any:
        """Decode draws into the column's own type and form, as far as that loses nothing."""
        if not (rounded or self.labels or isinstance(self.kind, Discrete)):
            return self.decode(y)
        if self.is_time:
            if self.storage == "timedelta" and self.form:
                return times.write_clock(y, self.form)
            if self.form:
                return times.write_dates(self.decode(y), self.form)
            unit = re.search(r"64\[(s|ms|ns)\b", self.dtype or "")
            limit = _NANOSECOND_REACH if unit and unit[1] == "ns" else np.inf
            return self.decode(y.clip(-limit, limit)).as_unit(unit[1] if unit else "us")
        values = _to_int64(y) if self.storage == "integer" and not self.labels else self.decode(y)
        if not self.dtype or None in self.labels or OTHER in self.labels:
            return values
        if self.storage == "integer" and not self.labels:
            limits = np.iinfo(self.dtype.lower())
            values = values.clip(limits.min, min(limits.max, 2**62))
        return as_array(pd.Series(values).astype(self.dtype))

    @cached_property
    def _positions(self) -> tuple[dict[Any, float], dict[str, float]]:
        """Each label's code, by value and as text, so that "3" from a file finds the level 3.0."""
        assert isinstance(self.kind, Categorical)
        position = dict.fromkeys(self.categories, UNSEEN)
        position |= {level: k for k, level in enumerate(self.kind.levels or ())}
        return position, {_spelling(level): k for level, k in position.items()}

    def _codes(self, values: Any, kind: Categorical) -> Floats:
        position, spelt = self._positions
        unknown = len(kind.levels or ()) if kind.other else UNSEEN if kind.open else UNKNOWN
        empty = len(self.labels) - 1 if kind.missing_level else np.nan
        codes, labels = factorize(self.name, values)
        found = [position[v] if v in position else spelt.get(_spelling(v), unknown) for v in labels]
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
            parsed = times.seconds_since_epoch(
                times.as_iso(series, self.form), self.timezone or "UTC"
            )
        elif self.storage == "timedelta":
            expected = "a time of day, such as 08:30" if self.form else "a duration"
            parsed = times.seconds_of(series)
        else:
            expected = "a number"
            parsed = pd.to_numeric(series.astype(object), errors="coerce")
        if (bad := series[parsed.isna() & series.notna()]).size:
            raise DataError(
                f"Column {self.name!r} holds {plain(values[bad.index[0]])!r}, which is not "
                f"{expected}. Correct it, or leave the cell empty. A column of labels can be "
                "declared asp.Categorical()."
            )
        return parsed.to_numpy(dtype=float, na_value=np.nan)


def _spelling(label: Any) -> str:
    """Return a label as text, with a whole number such as 3.0 spelt as 3."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", str(label))


def _to_int64(y: Floats) -> Any:
    # A draw from a very heavy tail can pass the largest integer.
    return np.round(np.clip(np.nan_to_num(y), -(2.0**62), 2.0**62)).astype(np.int64)
