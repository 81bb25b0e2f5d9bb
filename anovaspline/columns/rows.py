"""A table's encoded rows, and the bounded sample of them from which every choice is made."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from anovaspline.arrays import Bools, Floats, Ints, compiled
from anovaspline.columns.encoding import UNSEEN, Codec
from anovaspline.columns.kinds import Continuous, Discrete, Kind, plain
from anovaspline.columns.survey import Survey, Weighting, survey
from anovaspline.columns.tables import Chunk, Source
from anovaspline.errors import DataError

SAMPLE_ROWS = 1 << 16
_HEAVY_SHARE = 1e-3


@dataclass(frozen=True)
class Sample:
    """Distinct rows, in an order that depends on their values alone.

    Attributes
    ----------
    y
        The encoded values, of shape (columns, rows).
    counts, weights, squares
        For each row, the number of repeats, and the sums of their weights and squared weights.
        The weights are scaled to sum to Kish's effective sample size.
    """

    y: Floats
    counts: Floats
    weights: Floats
    squares: Floats

    @cached_property
    def n(self) -> float:
        """The effective number of rows."""
        return float(self.weights.sum())

    def take(self, rows: Any) -> "Sample":
        """Some of the rows."""
        return Sample(self.y[:, rows], self.counts[rows], self.weights[rows], self.squares[rows])

    def joined(self, other: "Sample", share: float = 1.0) -> "Sample":
        """These rows, and a share of each of some others."""
        return Sample(
            np.c_[self.y, other.y],
            np.r_[self.counts, np.ceil(share * other.counts)],
            np.r_[self.weights, share * other.weights],
            np.r_[self.squares, share * other.squares],
        )

    def with_heavy(self, heavy: "Sample", n: float) -> "Sample":
        """This sample of a table's light rows, with its `heavy` rows in their true proportion.

        A sample of distinct rows would hold such a row whole or not at all.
        """
        return self.joined(heavy, self.n / (n - heavy.n))


@dataclass(frozen=True)
class _Sketch:
    """The rows with the smallest hashes, and exact totals: a summary that merges."""

    keys: Ints
    y: Floats
    sums: Floats
    total: Floats
    lowest: Floats
    highest: Floats
    heavy: Ints  # Hashes of rows that may hold a large share of the weight.
    whole: bool

    def sample(self, scale: float) -> Sample:
        return Sample(self.y, self.sums[0], self.sums[1] * scale, self.sums[2] * scale**2)

    def merge(self, other: "_Sketch") -> "_Sketch":
        keys, y = np.r_[self.keys, other.keys], np.c_[self.y, other.y]
        keys, y, sums = _distinct(keys, y, np.c_[self.sums, other.sums], SAMPLE_ROWS + 1)
        return _Sketch(
            keys,
            y,
            sums,
            self.total + other.total,
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
            np.union1d(self.heavy, other.heavy),
            self.whole and other.whole and len(keys) <= SAMPLE_ROWS,
        )


@compiled
def _hash_rows(bits: Ints) -> Ints:
    """SplitMix64's mixing step, folded over the columns of each row."""
    keys = np.full(bits.shape[1], np.uint64(0x9E3779B97F4A7C15))
    for j in range(len(bits)):
        for i in range(len(keys)):
            z = keys[i] + bits[j, i]
            z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            keys[i] = z ^ (z >> np.uint64(31))
    return keys


def row_keys(y: Floats) -> Ints:
    """A hash of each row of y, which has the shape (columns, n)."""
    return _hash_rows(np.ascontiguousarray(y + 0.0).view(np.uint64))  # −0.0 + 0.0 is 0.0.


def _distinct(keys: Ints, y: Floats, sums: Floats, limit: int) -> tuple[Ints, Floats, Floats]:
    """Pool the rows that share a key, and keep the `limit` smallest keys."""
    order = np.argsort(keys)
    keys = keys[order]
    starts = np.flatnonzero(np.r_[len(keys) > 0, keys[1:] != keys[:-1]])
    end = starts[limit] if len(starts) > limit else len(keys)
    starts = starts[:limit]
    pooled = sums.take(order[:end], axis=1)
    if end > len(starts):
        pooled = np.add.reduceat(pooled, starts, axis=1)
    return keys[starts], y.take(order[starts], axis=1), pooled


@dataclass(frozen=True)
class Rows:
    """The complete rows of a source, encoded."""

    source: Source
    codecs: Sequence[Codec]
    weighting: Weighting

    @classmethod
    def of(
        cls, source: Source, kinds: Mapping[str, Kind | None], weighting: Weighting, missing: str
    ) -> tuple["Rows", Survey]:
        """Survey a source. Weights are divided by the largest, to keep their squares in range."""
        codecs, found = survey(source, kinds, weighting, missing)
        return cls(source, codecs, replace(weighting, unit=found.largest_weight)), found

    def encode(self, chunk: Chunk) -> tuple[Floats, Floats]:
        """Values (columns, n), and the sums (3, n) of `Weighting.of`."""
        y = np.stack([codec.encode(chunk[codec.name]) for codec in self.codecs])
        sums = self.weighting.of(chunk)
        keep = (sums[0] > 0) & ~np.isnan(y).any(axis=0)
        return (y, sums) if keep.all() else (y.compress(keep, axis=1), sums[:, keep])

    def total(self, function: Callable[[Floats, Floats], Any]) -> Any:
        """The sum over chunks of ``function(y, sums)``."""
        reader = self._detached()
        return self.source.fold(lambda chunk: function(*reader.encode(chunk)), operator.add)

    def _detached(self) -> "Rows":
        """A copy to send to workers, without the collection that they are part of."""
        return replace(self, source=None)  # type: ignore[arg-type]

    def _checked(self, chunk: Chunk) -> tuple[Floats, Floats]:
        y, sums = self.encode(chunk)
        for codec, values in zip(self.codecs, y, strict=True):
            _check_support(codec, values, chunk[codec.name])
        return y, sums

    def everything(self) -> "Dataset":
        """The table with every row in its sample, repeats and all."""
        reader = self._detached()
        chunks = self.source.fold(lambda chunk: [reader._checked(chunk)], operator.add)
        y, (counts, weights, squares) = (np.hstack(part) for part in zip(*chunks, strict=True))
        sample = Sample(y, counts, weights, squares)
        return Dataset(
            self, sample, True, int(counts.sum()), sample.n, 1.0, np.c_[y.min(1), y.max(1)]
        )

    def sketch(self, wanted: Callable[[Floats], Bools] | None = None) -> _Sketch:
        """One pass, over all the rows or over those that are `wanted`."""
        return self.source.fold(partial(self._detached()._sketch, wanted), _Sketch.merge)

    def _sketch(self, wanted: Callable[[Floats], Bools] | None, chunk: Chunk) -> _Sketch:
        y, sums = self._checked(chunk)
        if wanted is not None:
            y, sums = y[:, (keep := wanted(y))], sums[:, keep]
        keys = row_keys(y)
        total, ends = sums.sum(axis=1), (y.min(1, initial=np.inf), y.max(1, initial=-np.inf))
        keys, y, sums = _distinct(keys, y, sums, len(keys))
        heavy = keys[sums[1] >= _HEAVY_SHARE * total[1]]
        kept = slice(SAMPLE_ROWS + 1)
        whole = len(keys) <= SAMPLE_ROWS
        return _Sketch(keys[kept], y[:, kept], sums[:, kept], total, *ends, heavy, whole)

    def summarise(self) -> "Dataset":
        """Draw the sample, in one pass, or two if a large table repeats some row very often."""
        sketch = self.sketch()
        count, weight, square = sketch.total
        scale = weight / square
        if weight * scale < 1.5:
            raise DataError(
                f"One row holds nearly all the weight: the effective sample size is "
                f"{weight * scale:.2f}. A density needs at least 2 rows, so trim the weights."
            )
        sample = sketch.sample(scale)
        if not sketch.whole and len(often := sketch.heavy):
            exact = self.sketch(lambda y: np.isin(row_keys(y), often))
            heavy = exact.sums[1] >= _HEAVY_SHARE * weight
            light = sample.take(~np.isin(sketch.keys, exact.keys[heavy]))
            sample = light.with_heavy(exact.sample(scale).take(heavy), weight * scale)
        ranges = np.c_[sketch.lowest, sketch.highest]
        return Dataset(self, sample, sketch.whole, int(count), weight * scale, scale, ranges)


@dataclass(frozen=True)
class Dataset:
    """A table ready to fit.

    Attributes
    ----------
    whole
        Whether the sample holds every row.
    n_rows, n
        The number of complete rows, and Kish's effective number.
    scale
        What makes the weights sum to `n`.
    ranges
        The least and greatest value of each column in the whole table, of shape (columns, 2).
    copies
        The factor by which `n` was reduced, because rows were repeated more than by chance.
    """

    rows: Rows
    sample: Sample
    whole: bool
    n_rows: int
    n: float
    scale: float
    ranges: Floats
    copies: float = 1.0

    def total(self, function: Callable[[Floats, Floats], Any]) -> Any:
        """The sum of ``function(y, weights)`` over the whole table, in chunks."""
        if self.whole:
            return function(self.sample.y, self.sample.weights)
        scale = self.scale
        return self.rows.total(lambda y, sums: function(y, sums[1] * scale))

    def thinned(self, rows: int) -> "Dataset":
        """The same table, with a sample of at most this many rows besides any very heavy ones."""
        sample = self.sample
        heavy = sample.weights >= max(_HEAVY_SHARE, 2 / rows) * sample.n
        if len(light := np.flatnonzero(~heavy)) <= rows:
            return self
        fewer = sample.take(light[:rows]).with_heavy(sample.take(heavy), sample.n)
        return replace(self, sample=fewer, whole=False)

    def with_rows(self, wanted: Callable[[Floats], Bools]) -> "Dataset":
        """The same table, with the `wanted` rows added to its sample, if there are any."""
        found = self.rows.sketch(wanted).sample(self.scale)
        return replace(self, sample=self.sample.joined(found)) if len(found.counts) else self

    def sampled(self) -> "Dataset":
        """The sample as a table of its own."""
        return self if self.whole else replace(self, whole=True, n=self.sample.n)


def bounds_of(codec: Codec) -> tuple[float, float]:
    """The declared bounds of a column, encoded."""
    if not isinstance(codec.kind, Continuous):
        return -np.inf, np.inf
    lower, upper = codec.kind.lower, codec.kind.upper
    return (
        -np.inf if lower is None else codec.encode_one(lower),
        np.inf if upper is None else codec.encode_one(upper),
    )


def _check_support(codec: Codec, y: Floats, original: Any) -> None:
    name, (lower, upper) = codec.name, bounds_of(codec)
    least, greatest = y.min(initial=np.inf), y.max(initial=-np.inf)
    if codec.labels and least == UNSEEN:
        label = plain(original[int(np.argmax(codec.encode(original) == UNSEEN))])
        raise DataError(
            f"Column {name!r} holds {label!r}, which is not among its levels. "
            "Add it to them, or pass other=True."
        )
    if least < -1e150 or greatest > 1e150:
        value = least if least < -1e150 else greatest
        raise DataError(
            f"Column {name!r} holds {value}, and values must be finite and within ±1e150. "
            "Replace it with an empty cell, or rescale the column."
        )
    if least < lower or greatest > upper:
        raise DataError(
            f"Column {name!r} holds {least if least < lower else greatest}, outside its bounds "
            f"[{lower}, {upper}]. Widen the bounds, or remove the row."
        )
    if isinstance(codec.kind, Discrete) and (fractional := y[y != np.round(y)]).size:
        raise DataError(
            f"Column {name!r} is Discrete but holds {fractional[0]}. "
            "Round it, or declare it Continuous."
        )
