"""A table ready to fit: its encoded source, which is read in passes, and its sample."""

import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from anovaspline.arrays import Bools, Floats
from anovaspline.data.censoring import with_intervals
from anovaspline.data.encoding import UNKNOWN, Codec
from anovaspline.data.kinds import Continuous, Discrete, Kind, plain
from anovaspline.data.observations import Observations
from anovaspline.data.sample import HEAVY_SHARE, Sample, Sketch, row_keys
from anovaspline.data.sources import Chunk, Source, Stream
from anovaspline.data.survey import Retention, Survey, Weighting, make_codec
from anovaspline.errors import DataError

_FEWEST_ROWS = 1.5  # An effective sample size below this rounds to one row.
_LARGEST = 1e150  # The square of a larger value comes close to overflow.


@dataclass(frozen=True)
class EncodedSource:
    """The rows that a fit keeps of a source, encoded.

    They are an array y with a row for each column, and NaN in each cell that is not exact. After
    those come two rows for each censored column: the ends of its intervals.
    """

    source: Source
    codecs: Sequence[Codec]
    weighting: Weighting
    retention: Retention
    survey: Survey

    @classmethod
    def of(
        cls,
        source: Source,
        kinds: Mapping[str, Kind | None],
        weighting: Weighting,
        retention: Retention,
        found: Survey,
    ) -> EncodedSource:
        """Encode a surveyed source. Weights are divided by the largest, so no square overflows."""
        codecs = [make_codec(name, kind, found.columns[name]) for name, kind in kinds.items()]
        return cls(source, codecs, replace(weighting, unit=found.largest_weight), retention, found)

    @property
    def censored(self) -> list[int]:
        """The positions of the censored columns."""
        return [j for j, codec in enumerate(self.codecs) if codec.name in self.retention.censored]

    def encode(self, chunk: Chunk) -> tuple[Floats, Floats]:
        """Return the kept rows y, and the sums (3, n) of `Weighting.of`."""
        y = np.stack([codec.encode(chunk[codec.name]) for codec in self.codecs])
        intervals = with_intervals(y, dict(enumerate(self.codecs)), self.retention.censored, chunk)
        sums = self.weighting.of(chunk)
        keep = sums[0] > 0
        if (unknown := np.isnan(y)).any():
            y[unknown] = np.nan  # NaN has many spellings in bits, and rows are hashed by those.
            empty = zip(self.codecs, Observations(y, intervals).empty_cells, strict=True)
            keep &= ~self.retention.dropped({codec.name: cells for codec, cells in empty})
        y = np.vstack([y, *intervals.values()]) if intervals else y
        return (y, sums) if keep.all() else (y.compress(keep, axis=1), sums[:, keep])

    def total(self, function: Callable[[Floats, Floats], Any]) -> Any:
        """Return the sum over chunks of ``function(y, sums)``."""
        reader = self._detached()
        return self.source.fold(lambda chunk: function(*reader.encode(chunk)), operator.add)

    def _detached(self) -> EncodedSource:
        """Return a copy to send to workers, without the collection that they are part of."""
        return replace(self, source=None, survey=None)  # type: ignore[arg-type]

    def _checked(self, chunk: Chunk) -> tuple[Floats, Floats]:
        y, sums = self.encode(chunk)
        rows = Observations.unstacked(y, self.censored)
        for j, codec in enumerate(self.codecs):
            _check_support(codec, y[j], chunk[codec.name])
            if j in rows.intervals:
                _check_intervals(codec, rows.intervals[j])
        return y, sums

    def everything(self) -> Table:
        """Return the table with every row in its sample, repeats and all."""
        reader = self._detached()
        chunks = self.source.fold(lambda chunk: [reader._checked(chunk)], operator.add)
        y, (counts, weights, squares) = (np.hstack(part) for part in zip(*chunks, strict=True))
        sample = Sample(y, counts, weights, squares)
        ranges = np.c_[y.min(axis=1), y.max(axis=1)]
        return Table(self, sample, True, int(counts.sum()), sample.n, 1.0, ranges)

    def sketch(self, wanted: Callable[[Floats], Bools] | None = None) -> Sketch:
        """Return the sketch of all the rows, or of those that are `wanted`, from one pass."""
        return self.source.fold(partial(self._detached()._sketch, wanted), Sketch.merge)

    def _sketch(self, wanted: Callable[[Floats], Bools] | None, chunk: Chunk) -> Sketch:
        y, sums = self._checked(chunk)
        if wanted is not None:
            keep = wanted(y)
            y, sums = y[:, keep], sums[:, keep]
        return Sketch.of(y, sums)

    def summarise(self) -> Table:
        """Draw the sample, in one pass, or two if a large table repeats some row very often."""
        sketch = self.sketch()
        count, weight, square = sketch.total
        weight_factor = weight / square
        n = weight * weight_factor  # Kish's effective sample size, (Σw)² / Σw².
        if n < _FEWEST_ROWS:
            raise DataError(
                f"One row holds nearly all the weight: the effective sample size is {n:.2f}. "
                "A density needs at least 2 rows, so trim the weights."
            )
        sample = sketch.sample(weight_factor)
        if not sketch.whole and len(often := sketch.heavy):
            exact = self.sketch(lambda y: np.isin(row_keys(y), often))
            heavy = exact.sums[1] >= HEAVY_SHARE * weight
            light = sample.take(~np.isin(sketch.keys, exact.keys[heavy]))
            sample = light.with_heavy(exact.sample(weight_factor).take(heavy), n)
        ranges = np.c_[sketch.lowest, sketch.highest][: len(self.codecs)]
        return Table(self, sample, sketch.whole, int(count), n, weight_factor, ranges)

    def derived(self, codecs: Sequence[Codec], change: Callable[[Floats], Floats]) -> EncodedSource:
        """Return the same rows after a `change` of variables, to columns that have these codecs."""
        return DerivedSource(
            self.source,
            codecs,
            self.weighting,
            self.retention,
            self.survey,
            self._detached(),
            change,
        )


@dataclass(frozen=True)
class DerivedSource(EncodedSource):
    """The rows of an `original` encoding, after a `change` of variables."""

    original: EncodedSource
    change: Callable[[Floats], Floats]

    def encode(self, chunk: Chunk) -> tuple[Floats, Floats]:
        y, sums = self.original.encode(chunk)
        return self.change(y), sums

    def _checked(self, chunk: Chunk) -> tuple[Floats, Floats]:
        return self.encode(chunk)


@dataclass(frozen=True)
class Table:
    """A table ready to fit.

    Every choice, such as that of knots or terms, is made from the bounded `sample`. Sums over all
    the `rows`, such as the sufficient statistics, come from `total`, which reads them in chunks.

    Attributes
    ----------
    whole
        Whether the sample holds every row.
    n_rows, n
        The number of rows that are kept, and Kish's effective number.
    weight_factor
        The factor by which the source's weights are multiplied, so that they sum to `n`.
    ranges
        The least and greatest value of each column in the whole table, of shape (columns, 2).
    copies
        The factor by which `n` was reduced, because rows were repeated more than by chance.
    held
        All the rows, if they are no longer those of the source but have had cells filled in.
    fill
        What fills those cells in each chunk instead, if the rows are too many to hold.
    """

    rows: EncodedSource
    sample: Sample
    whole: bool
    n_rows: int
    n: float
    weight_factor: float
    ranges: Floats
    copies: float = 1.0
    held: Sample | None = None
    fill: Callable[[Floats, Floats], tuple[Floats, Floats]] = lambda y, weights: (y, weights)
    is_part: bool = False  # Whether it is only the sample of a larger table.

    @property
    def observations(self) -> Observations:
        """What is known of the cells of the sample."""
        return Observations.unstacked(self.sample.y, self.rows.censored)

    @property
    def has_gaps(self) -> bool:
        """Whether any cell was empty or censored."""
        return bool(self.rows.survey.incomplete or self.rows.censored)

    def total(self, function: Callable[[Floats, Floats], Any]) -> Any:
        """Return the sum of ``function(y, weights)`` over the whole table, in chunks."""
        if sample := self.sample if self.whole else self.held:
            return function(sample.y, sample.weights)
        weight_factor, fill = self.weight_factor, self.fill  # The workers are not sent the table.
        return self.rows.total(lambda y, sums: function(*fill(y, sums[1] * weight_factor)))

    def thinned(self, rows: int) -> Table:
        """Return the table with a sample of at most this many rows, besides any heavy ones."""
        sample = self.sample
        heavy = sample.weights >= max(HEAVY_SHARE, 2 / rows) * sample.n
        if len(light := np.flatnonzero(~heavy)) <= rows:
            return self
        fewer = sample.take(light[:rows]).with_heavy(sample.take(heavy), sample.n)
        return replace(self, sample=fewer, whole=False)

    def with_rows(self, wanted: Callable[[Floats], Bools]) -> Table:
        """Return the same table, with the `wanted` rows added to its sample, if there are any."""
        found = self.rows.sketch(wanted).sample(self.weight_factor)
        return replace(self, sample=self.sample.joined(found)) if len(found.counts) else self

    def alone(self, sample: Sample, columns: Sequence[int]) -> Table:
        """Return a sample of some uncensored columns as a whole table, detached from the source."""
        codecs = [self.rows.codecs[j] for j in columns]
        retention = Retention(False, [codec.name for codec in codecs], {})
        incomplete = int(np.isnan(sample.y).any(axis=0).sum())
        found = Survey(len(sample.counts), 0, incomplete, Counter(), {}, 1.0)
        rows = EncodedSource(Stream(list), codecs, Weighting(), retention, found)
        return Table(rows, sample, True, found.rows, sample.n, 1.0, self.ranges[columns])

    def sampled(self) -> Table:
        """Return the sample as a table of its own."""
        return self if self.whole else replace(self, whole=True, is_part=True, n=self.sample.n)


def bounds_of(codec: Codec) -> tuple[float, float]:
    """Return the declared bounds of a column, encoded."""
    if not isinstance(codec.kind, Continuous | Discrete):
        return -np.inf, np.inf
    kind = codec.kind
    lower = -np.inf if kind.lower is None else codec.encode_one(kind.lower)
    upper = np.inf if kind.upper is None else codec.encode_one(kind.upper)
    if not lower < upper:
        raise DataError(f"{codec.name!r}: lower={kind.lower!r} must be below upper={kind.upper!r}.")
    return lower, upper


def _check_support(codec: Codec, y: Floats, original: Any) -> None:
    """Refuse an encoded value y that the column's kind cannot take."""
    name, (lower, upper) = codec.name, bounds_of(codec)
    least, greatest = np.fmin.reduce(y, initial=np.inf), np.fmax.reduce(y, initial=-np.inf)
    if codec.labels and least == UNKNOWN:
        label = plain(original[int(np.argmax(codec.encode(original) == UNKNOWN))])
        raise DataError(
            f"Column {name!r} holds {label!r}, which is not among its levels. "
            "Add it to them, or pass other=True."
        )
    if least < -_LARGEST or greatest > _LARGEST:
        value = least if least < -_LARGEST else greatest
        raise DataError(
            f"Column {name!r} holds {value}, and values must be finite and within ±1e150. "
            "Replace it with an empty cell, or rescale the column."
        )
    if least < lower or greatest > upper:
        raise DataError(
            f"Column {name!r} holds {least if least < lower else greatest}, outside its bounds "
            f"[{lower}, {upper}]. Widen the bounds, or remove the row."
        )
    if isinstance(codec.kind, Discrete) and (fractional := y[y % 1 > 0]).size:
        raise DataError(
            f"Column {name!r} is Discrete but holds {fractional[0]}. "
            "Round it, or declare it Continuous."
        )


def _check_intervals(codec: Codec, ends: Floats) -> None:
    """Refuse an interval that lies wholly outside a column's bounds."""
    lower, upper = bounds_of(codec)
    if (outside := np.flatnonzero((ends[1] <= lower) | (ends[0] >= upper))).size:
        raise DataError(
            f"Column {codec.name!r} is censored to {ends[:, outside[0]].tolist()}, outside its "
            f"bounds [{lower}, {upper}]. Widen the bounds, or remove the row."
        )
