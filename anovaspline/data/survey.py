"""The first pass over a table: each column's storage, empty cells and labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timezone
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from anovaspline.arrays import Floats
from anovaspline.data.encoding import Codec, Storage, factorize, storage_of
from anovaspline.data.kinds import Categorical, Continuous, Kind, plain
from anovaspline.data.levels import merge_levels
from anovaspline.data.sources import Chunk, Source, length
from anovaspline.errors import DataError, TooLargeError

MAX_LEVELS = 1000
_MAX_LABELS = 200_000  # Past this many, labels are no longer counted.
_DROPPED_ONE_IN = 5  # Dropping rows can bias a fit, so to drop more than a fifth takes consent.
_RARE = 5  # With other=True, a level with fewer rows than this is pooled.
# Text is taken for numbers with a few faulty cells if it has more than this many distinct labels,
# and more than this share of them read as numbers. A few codes such as "1" and "2" are labels.
_NUMERIC_LABELS, _NUMERIC_SHARE = 20, 0.8
_IDENTIFIER_ROWS = 10  # In fewer rows than this, labels may well all differ by chance.
_LABELLED = {"boolean", "text", "category", "ordered"}
LEAVE_OUT = "Leave it out: drop it from the table (--drop on the command line)"


@dataclass(frozen=True)
class Weighting:
    """The names of the columns that hold counts and weights, if any, and the weights' unit."""

    counts: str | None = None
    weights: str | None = None
    unit: float = 1.0

    def multipliers(self, chunk: Chunk) -> tuple[Floats, Floats]:
        """Return each row's count, which is 0 if it has no weight, and its weight."""
        c, w = _multiplier(chunk, self.counts), _multiplier(chunk, self.weights) / self.unit
        if (fractional := c[c != np.round(c)]).size:
            raise DataError(
                f"The counts {self.counts!r} include {fractional[0]}, which is not a whole "
                "number. Pass them as weights= instead."
            )
        return c * (w > 0), w

    def of(self, chunk: Chunk) -> Floats:
        """Return (c, c·w, c·w²) for each row with count c and weight w, with shape (3, n)."""
        if self.counts is None and self.weights is None:
            return np.broadcast_to(1.0, (3, length(chunk)))
        c, w = self.multipliers(chunk)
        return np.stack([c, c * w, c * w * w])


def _multiplier(chunk: Chunk, name: str | None) -> Floats:
    if name is None:
        return np.ones(length(chunk))
    values = Codec(name, Continuous(), "float").encode(chunk[name])
    if (bad := values[~(np.isfinite(values) & (values >= 0))]).size:
        raise DataError(f"{name!r} includes {bad[0]}. Counts and weights must be finite and ≥ 0.")
    return values


@dataclass(frozen=True)
class Survey:
    """Totals that merge across chunks. Labels are counted in complete rows only.

    `listings` holds each distinct list of levels that a categorical column's chunks declare, and
    `zones` the time zone of each column's first time. Both come from the rows themselves, because
    the empty DataFrame with which dask describes a table can lack them.
    """

    rows: int
    incomplete: int
    empty: Counter[str]
    storages: dict[str, set[Storage]]
    labels: dict[str, Counter[Any]]
    listings: dict[str, list[tuple[Any, ...]]]
    zones: dict[str, str | None]
    largest_weight: float

    def merge(self, other: "Survey") -> "Survey":
        labels = dict(other.labels)
        for name, seen in self.labels.items():
            labels[name] = seen if len(seen) > _MAX_LABELS else seen + labels.get(name, Counter())
        listings = {
            name: list(dict.fromkeys(listed + other.listings[name]))
            for name, listed in self.listings.items()
        }
        storages = {name: found | other.storages[name] for name, found in self.storages.items()}
        rows, incomplete = self.rows + other.rows, self.incomplete + other.incomplete
        empty, zones = self.empty + other.empty, other.zones | self.zones
        largest_weight = max(self.largest_weight, other.largest_weight)
        return Survey(rows, incomplete, empty, storages, labels, listings, zones, largest_weight)

    def why_dropped(self) -> str:
        """Return a sentence on the incomplete rows."""
        cells = ", ".join(f"{name!r} ({k:,})" for name, k in self.empty.most_common(10))
        return f"{self.incomplete:,} of {self.rows:,} rows have empty cells, in {cells}."


def _survey_chunk(kinds: Mapping[str, Kind | None], weighting: Weighting, chunk: Chunk) -> Survey:
    counts, weights = weighting.multipliers(chunk)
    incomplete = np.zeros(length(chunk), dtype=bool)
    empty: Counter[str] = Counter()
    storages: dict[str, set[Storage]] = {}
    listings: dict[str, list[tuple[Any, ...]]] = {name: [] for name in kinds}
    zones: dict[str, str | None] = {}
    for name, kind in kinds.items():
        blank = np.asarray(pd.isna(chunk[name]))
        storages[name] = set() if blank.all() else {storage_of(name, chunk[name])}
        if storages[name] & {"category", "ordered"}:
            listings[name].append(tuple(map(plain, chunk[name].categories)))
        if "datetime" in storages[name]:
            zones[name] = _zone_name(chunk[name][blank.argmin()])
        if blank.any() and not (isinstance(kind, Categorical) and kind.missing_level):
            empty[name] = int(counts[blank].sum())
            incomplete |= blank
    labels: dict[str, Counter[Any]] = {}
    for name, kind in kinds.items():
        if isinstance(kind, Categorical) or (kind is None and storages[name] & _LABELLED):
            codes, found = factorize(name, chunk[name])
            totals = np.bincount(codes + 1, counts * ~incomplete, len(found) + 1)[1:]
            labels[name] = Counter()
            for label, total in zip(found, totals, strict=True):
                labels[name][label] += int(total)
            labels[name] = +labels[name]
    rows, dropped = int(counts.sum()), int(counts[incomplete].sum())
    largest_weight = float(weights[~incomplete].max(initial=0))
    # A unary plus drops a counter's zeros.
    return Survey(rows, dropped, +empty, storages, labels, listings, zones, largest_weight)


def survey(
    source: Source, kinds: Mapping[str, Kind | None], weighting: Weighting, missing: str
) -> tuple[list[Codec], Survey]:
    """Pass over the rows, apply the policy for `missing` cells, and settle each encoding."""
    if missing not in ("auto", "drop", "raise"):
        raise DataError(f"missing={missing!r} must be 'auto', 'drop' or 'raise'.")
    found = source.fold(partial(_survey_chunk, kinds, weighting), Survey.merge)
    allowed = {"auto": found.rows / _DROPPED_ONE_IN, "drop": np.inf, "raise": 0}
    if found.incomplete > allowed[missing]:
        raise DataError(
            f"{found.why_dropped()} Leave those columns out, fill them in, or pass "
            "missing='drop' (--missing drop) to fit the complete rows."
        )
    if (complete := found.rows - found.incomplete) < 2:
        raise DataError(f"The table has {complete} complete rows. A density needs at least 2.")
    return [_codec(name, kind, found) for name, kind in kinds.items()], found


def _codec(name: str, kind: Kind | None, found: Survey) -> Codec:
    storages = found.storages[name] or {"text"}
    if len(storages) > 1 and storages != {"float", "integer"}:
        raise DataError(f"Column {name!r} mixes {sorted(storages)} values. Give it one type.")
    storage = min(storages)  # Floats and integers together are floats.
    if name in found.labels:
        if kind is None and storage == "text":
            _check_text(name, found.labels[name])
        declared = kind if isinstance(kind, Categorical) else Categorical()
        order = merge_levels(name, found.listings[name], ordered=storage == "ordered")
        kind = _with_levels(name, declared, found.labels[name], order)
    return Codec(name, kind or Continuous(), storage, found.zones.get(name))


def _zone_name(time: Any) -> str | None:
    """Name a time's zone so that pandas reads it back: by IANA name, fixed offset, or else UTC."""
    if (zone := getattr(time, "tzinfo", None)) is None:
        return None
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    offset = zone.utcoffset(None)
    return "UTC" if offset is None else str(timezone(offset))


def _check_text(name: str, seen: Counter[Any]) -> None:
    """Refuse text that is plainly not a set of categories."""
    labels = pd.Series(list(seen), dtype=object)
    numeric = pd.to_numeric(labels, errors="coerce").notna()
    if len(seen) > _NUMERIC_LABELS and numeric.mean() > _NUMERIC_SHARE:
        example = labels.iloc[int(numeric.argmin())]
        raise DataError(
            f"Column {name!r} holds numbers as text, such as {example!r}. Convert it to numbers, "
            "or declare it asp.Categorical() if they are labels."
        )
    if len(seen) >= _IDENTIFIER_ROWS and len(seen) == seen.total():
        raise DataError(
            f"Column {name!r} has a different value in each row, such as {labels.iloc[0]!r}, so "
            f"it looks like an identifier. {LEAVE_OUT}."
        )


def _with_levels(
    name: str, kind: Categorical, seen: Counter[Any], order: Sequence[Any]
) -> Categorical:
    """Return the kind with its levels: those declared, or else those `seen`, in their `order`."""
    if kind.levels is None:
        position = {level: k for k, level in enumerate(order)}
        levels = sorted(seen, key=lambda v: (position.get(v, 0), isinstance(v, str), v))
        if kind.other:
            ranked = sorted(levels, key=lambda v: -seen[v])[: MAX_LEVELS - 1]
            common = {v for v in ranked if seen[v] >= _RARE} or set(ranked[:1])
            levels = [v for v in levels if v in common]
        if not levels:
            raise DataError(f"Column {name!r} is empty. {LEAVE_OUT}.")
        kind = replace(kind, levels=levels)
    if len(kind.levels or ()) > MAX_LEVELS:
        raise TooLargeError(
            f"Column {name!r} has {len(kind.levels or ()):,} levels, and the limit is "
            f"{MAX_LEVELS:,}. {LEAVE_OUT}, or pool rare levels with asp.Categorical(other=True)."
        )
    return kind
