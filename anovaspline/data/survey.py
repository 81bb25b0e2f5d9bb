"""The first pass over a table: each column's storage, empty cells and labels."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from anovaspline.arrays import Bools, Floats, Ints
from anovaspline.data import keys, times
from anovaspline.data.censoring import Censored
from anovaspline.data.encoding import Codec, Storage, factorize, storage_of
from anovaspline.data.kinds import Categorical, Continuous, Kind, plain
from anovaspline.data.levels import merge_levels
from anovaspline.data.sources import Chunk, Source, as_chunk, length
from anovaspline.errors import DataError, TooLargeError
from anovaspline.terms import check_names

MAX_LEVELS = 1000  # Of a column's labels, so many are told apart in its interactions.
RARE = 5  # A level with fewer rows than this is pooled under other=True, and hints at unseen ones.
_PLAIN_TYPE = re.compile(r"(?i:u?int|float)\d+|bool(ean)?|str(ing)?|\w+64\[.*")  # Draws take these.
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


def multiplier_of(rows: Any, n: int, stated: Any, fitted: str | None) -> Floats:
    """Return the counts or the weights of n rows: as `stated`, or else in the `fitted` column."""
    columns = as_chunk(rows) if hasattr(rows, "columns") or isinstance(rows, Mapping) else {}
    if np.ndim(stated):
        return _multiplier(as_chunk({"the rows": np.empty(n), "the array": stated}), "the array")
    if stated is not None:
        check_names([str(stated)], list(columns), "counts= or weights=")
    name = fitted if stated is None else str(stated)
    return _multiplier(columns, name) if name in columns else np.ones(n)


def _multiplier(chunk: Chunk, name: str | None) -> Floats:
    if name is None:
        return np.ones(length(chunk))
    values = Codec(name, Continuous(), "float").encode(chunk[name])
    if (bad := values[~(np.isfinite(values) & (values >= 0))]).size:
        raise DataError(f"{name!r} includes {bad[0]}. Counts and weights must be finite and ≥ 0.")
    return values


@dataclass(frozen=True)
class Profile:
    """What the rows show of one column, which dask's empty description of a table can lack.

    Attributes
    ----------
    storages, dtypes, forms
        How its chunks hold their values.
    listings
        Each distinct list of levels that its chunks declare.
    zone, has_empty
        The time zone of its first time, and whether any cell is empty.
    labels, all_labels
        The counts of its labels, if it has any: in the rows that are kept, and in all the rows.
    """

    storages: frozenset[Storage] = frozenset()
    dtypes: frozenset[str] = frozenset()
    forms: tuple[str, ...] = ()
    listings: tuple[tuple[Any, ...], ...] = ()
    zone: str | None = None
    has_empty: bool = False
    labels: Counter[Any] | None = None
    all_labels: Counter[Any] | None = None

    @classmethod
    def of(cls, name: str, filled: Any, has_empty: bool) -> Profile:
        """Describe the cells of one chunk that are not empty, without counting labels."""
        if not len(filled):
            return cls(has_empty=has_empty)
        storage, form = storage_of(name, filled)
        listings = (
            (tuple(map(plain, filled.categories)),) if storage in ("category", "ordered") else ()
        )
        zone = (
            times.zone_name(filled[0] if form in (None, times.OBJECTS) else form)
            if storage == "datetime"
            else None
        )
        return cls(
            frozenset([storage]),
            frozenset([str(filled.dtype)]),
            (form,) if form else (),
            listings,
            zone,
            has_empty,
        )

    def with_times(self) -> Profile:
        """Return the profile of times, if the whole column's labels turn out to be such."""
        if self.storages != {"text"} or not (
            form := times.form_of_labels(list(self.all_labels or "?"))
        ):
            return self
        return Profile(frozenset(["datetime" if "%" in form else "timedelta"]), forms=(form,))

    def merge(self, other: Profile) -> Profile:
        def total(a: Counter[Any] | None, b: Counter[Any] | None) -> Counter[Any] | None:
            return b if a is None else a if b is None or len(a) > keys.MAX_LABELS else a + b

        return Profile(
            self.storages | other.storages,
            self.dtypes | other.dtypes,
            self.forms + other.forms,
            tuple(dict.fromkeys(self.listings + other.listings)),
            self.zone or other.zone,
            self.has_empty or other.has_empty,
            total(self.labels, other.labels),
            total(self.all_labels, other.all_labels),
        )


@dataclass(frozen=True)
class Retention:
    """Which rows a fit keeps: the `complete` ones alone, or else all that say something.

    A row says something if a cell of one of the `modelled` columns is not empty.
    """

    complete: bool
    modelled: Collection[str]
    censored: Mapping[str, Censored]

    def dropped(self, empty: Mapping[str, Bools]) -> Bools:
        """Tell which rows are not kept, from each column's empty cells."""
        if self.complete:
            return reduce(np.logical_or, empty.values())
        return reduce(
            np.logical_and, (cells for name, cells in empty.items() if name in self.modelled)
        )


@dataclass(frozen=True)
class Survey:
    """Totals that merge across chunks, with a profile of each of the `columns`.

    Of all the `rows`, some are `dropped`. The others may still be `incomplete`.
    """

    rows: int
    dropped: int
    incomplete: int
    empty: Counter[str]
    columns: dict[str, Profile]
    largest_weight: float

    def merge(self, other: Survey) -> Survey:
        return Survey(
            self.rows + other.rows,
            self.dropped + other.dropped,
            self.incomplete + other.incomplete,
            self.empty + other.empty,
            {name: profile.merge(other.columns[name]) for name, profile in self.columns.items()},
            max(self.largest_weight, other.largest_weight),
        )

    def about_empty_cells(self, rows: int) -> str:
        """Return a sentence that says that so many rows have empty cells, and where."""
        cells = ", ".join(f"{name!r} ({k:,})" for name, k in self.empty.most_common(10))
        return f"{rows:,} of {self.rows:,} rows have empty cells, in {cells}."


def _survey_chunk(
    kinds: Mapping[str, Kind | None], weighting: Weighting, retention: Retention, chunk: Chunk
) -> Survey:
    counts, weights = weighting.multipliers(chunk)
    blanks, columns = {}, {}
    for name, kind in kinds.items():
        blank = np.asarray(pd.isna(chunk[name]))
        some = bool(blank.any())
        columns[name] = Profile.of(name, chunk[name][~blank] if some else chunk[name], some)
        if how := retention.censored.get(name):
            blank = how.is_empty(chunk[name], chunk[how.partner])
        blanks[name] = blank & (not (isinstance(kind, Categorical) and kind.missing_level))
    dropped = retention.dropped(blanks)
    for name, kind in kinds.items():
        if isinstance(kind, Categorical) or (kind is None and columns[name].storages & _LABELLED):
            codes, found = factorize(name, chunk[name])
            everywhere = _counted(codes, found, counts)
            kept = _counted(codes, found, counts * ~dropped) if dropped.any() else everywhere
            columns[name] = replace(columns[name], labels=kept, all_labels=everywhere)
    incomplete = reduce(np.logical_or, blanks.values()) & ~dropped
    empty = Counter(
        {name: int(counts[blank].sum()) for name, blank in blanks.items() if blank.any()}
    )
    rows, lost, partial_rows = (
        int(part.sum()) for part in (counts, counts[dropped], counts[incomplete])
    )
    # A unary plus drops a counter's zeros.
    return Survey(
        rows, lost, partial_rows, +empty, columns, float(weights[~dropped].max(initial=0))
    )


def _counted(codes: Ints, labels: list[Any], counts: Floats) -> Counter[Any]:
    totals = np.bincount(codes + 1, counts, len(labels) + 1)[1:].astype(int).tolist()
    counted: Counter[Any] = Counter()
    for label, total in zip(labels, totals, strict=True):
        if total:
            counted[label] += total
    return counted


def survey(
    source: Source, kinds: Mapping[str, Kind | None], weighting: Weighting, retention: Retention
) -> Survey:
    """Pass over the rows of the columns that have these declared kinds."""
    found = source.fold(partial(_survey_chunk, kinds, weighting, retention), Survey.merge)
    columns = {name: p if kinds[name] else p.with_times() for name, p in found.columns.items()}
    return replace(found, columns=columns)


def check_empty_cells(found: Survey, missing: str) -> None:
    """Refuse a table that has too few rows left, or any empty cell under ``missing="raise"``."""
    if missing == "raise" and found.dropped:
        raise DataError(
            f"{found.about_empty_cells(found.dropped)} Fill them in, or pass missing='auto' "
            "(--missing auto) to use the cells that are there."
        )
    if (kept := found.rows - found.dropped) < 2:
        kind = "usable" if missing == "auto" else "complete"
        raise DataError(f"The table has {kept} {kind} rows. A density needs at least 2.")


def make_codec(name: str, kind: Kind | None, profile: Profile) -> Codec:
    """Settle a column's encoding, from its declared kind and what the survey found."""
    storages = profile.storages or frozenset[Storage](["text"])
    if len(storages) > 1 and storages != {"float", "integer"}:
        raise DataError(f"Column {name!r} mixes {sorted(storages)} values. Give it one type.")
    storage = min(storages)  # Floats and integers together are floats.
    dtype = min(profile.dtypes) if len(profile.dtypes) == 1 else ""
    form = times.fullest(list(profile.forms)) if profile.forms else None
    codec = Codec(
        name,
        kind or Continuous(),
        storage,
        profile.zone,
        dtype if _PLAIN_TYPE.fullmatch(dtype) else None,
        form,
    )
    if profile.labels is None:
        return codec
    return _with_levels(codec, kind if isinstance(kind, Categorical) else Categorical(), profile)


def _with_levels(codec: Codec, kind: Categorical, profile: Profile) -> Codec:
    """Return a codec of labels, whose levels are those declared or else those seen."""
    name, seen, categories = codec.name, profile.labels or Counter(), list[Any]()
    kind = replace(kind, missing_level=kind.missing_level and profile.has_empty)
    if codec.storage == "ordered" and kind.ordered is None:
        kind = replace(kind, ordered=True)
    if kind.levels is None:
        if kind.ordered and codec.storage == "text":
            raise DataError(
                f"Column {name!r} is text, so the order of its levels is unknown. List them in "
                "order, as in asp.Categorical(['low', 'high'], ordered=True)."
            )
        order = merge_levels(name, profile.listings, ordered=codec.storage == "ordered")
        position = {level: k for k, level in enumerate(order)}
        levels = sorted(seen, key=lambda v: (position.get(v, 0), isinstance(v, str), v))
        if kind.other:
            ranked = sorted(levels, key=lambda v: -seen[v])[: MAX_LEVELS - 1]
            common = {v for v in ranked if seen[v] >= RARE} or set(ranked[:1])
            levels = [v for v in levels if v in common]
        elif order:
            categories = order
        elif codec.storage != "boolean" and levels:
            # A rare label suggests that there are more, and so does one in a dropped row alone.
            rare = min(seen.values()) < RARE or len(profile.all_labels or ()) > len(seen)
            kind = replace(kind, open=kind.open or rare)
        if not levels:
            raise DataError(f"Column {name!r} is empty. {LEAVE_OUT}.")
        kind = replace(kind, levels=levels)
    elif kind.open:
        new = sorted(seen.keys() - set(kind.levels), key=lambda v: (isinstance(v, str), v))
        kind = replace(kind, levels=[*kind.levels, *new])
    limit = MAX_LEVELS if kind.ordered else keys.MAX_LABELS
    if len(kind.levels or ()) > limit:
        raise TooLargeError(
            f"Column {name!r} has over {limit:,} {'ordered ' * bool(kind.ordered)}levels. "
            f"{LEAVE_OUT}, or pool rare levels with asp.Categorical(other=True)."
        )
    return replace(codec, kind=kind, categories=tuple(categories))
