"""Where a model and some rows disagree: on each column, and on each pair.

The rows are compared with the model's own draws, rounded as `sample` rounds them. Each column or
pair is looked at in several ways. Its p-value is the least of theirs, times their number.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc, ndtri

from anovaspline.anova.comparison import Comparison, Finding
from anovaspline.arrays import Floats, Ints
from anovaspline.data.encoding import Codec
from anovaspline.data.observations import Observations
from anovaspline.data.times import DAY
from anovaspline.distribution.distribution import Distribution
from anovaspline.errors import DataError

# The draws: so many for each row, which adds a quarter to a variance, within these bounds.
_DRAWS_PER_ROW, _FEWEST_DRAWS, _MOST_DRAWS = 4, 8192, 1 << 17
_MOST_PAIRS = 2000  # Of more than these, those whose correlations are most off are tested.
_COLUMN_BINS, _PAIR_BINS = (4, 16, 64), (3, 8)
_TAILS = 2.0 ** -np.arange(4, 18, 2)  # The shares beyond the cuts in each tail.
_MOST_CELLS = 1 << 22  # Of a pair's table, before its empty cells are dropped.
_SCORE_LIMIT = 2.5  # Normal scores are held within this, so that their means are near Gaussian.
_STRATA = 3  # So many of a pair's likeliest strata, of those that a label makes, are tested.
_CHANCE = 0.05  # A test with a higher p-value than this shows no loss of nats.
_WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")

_Found = tuple[Finding | None, Callable[[Finding], str]]


@dataclass(frozen=True, eq=False)
class _Cut:
    """A column's values sorted into cells: the `codes`, −1 where empty, and a member's `name`."""

    codes: Ints
    name: Callable[[int], str]


class _Column:
    """One column of the rows and the draws together, with NaN where a cell cannot be compared."""

    def __init__(self, codec: Codec, y: Floats) -> None:
        self.codec, self.y = codec, y
        self.values, ranks, counts = np.unique(y, return_inverse=True, return_counts=True)
        self.empty = np.isnan(y)
        self.values, counts = self.values[~np.isnan(self.values)], counts[~np.isnan(self.values)]
        self.ranks = np.where(self.empty, -1, ranks)
        self.shares = (np.cumsum(counts) - counts / 2) / max(counts.sum(), 1)
        self.is_nominal = bool(codec.labels) and not getattr(codec.kind, "ordered", False)

    def _shown(self, y: float) -> str:
        value = self.codec.decode(np.array([y]))[0]
        return f"{value:.6g}" if isinstance(value, float) else str(value)

    @cached_property
    def by_value(self) -> _Cut:
        return _Cut(self.ranks, lambda i: f"{self.codec.name} = {self._shown(self.y[i])}")

    def past(self, side: str, ranks: Ints) -> _Cut:
        return _Cut(ranks, lambda i: f"{self.codec.name} {side} {self._shown(self.y[i])}")

    def by_quantile(self, levels: Floats) -> _Cut:
        """Cut the column at some quantiles. Labels without an order keep a cell each."""
        if self.is_nominal or len(self.values) <= len(levels) + 1:
            return self.by_value
        bins = np.searchsorted(levels, self.shares)

        def name(i: int) -> str:
            low, high = map(self._shown, self.values[bins == bins[self.ranks[i]]][[0, -1]])
            return f"{self.codec.name} " + (f"= {low}" if low == high else f"from {low} to {high}")

        return _Cut(np.r_[bins, -1][self.ranks], name)

    def by_pattern(self) -> Iterator[_Cut]:
        """Yield cuts by how round a number is, and by the calendar."""
        codec, values = self.codec, self.codec.on_the_clock(self.values)

        def cut(codes: Ints, name: Callable[[int], str]) -> _Cut:
            return _Cut(
                np.r_[codes, -1].astype(int)[self.ranks],
                lambda i: f"{codec.name} {name(int(codes[self.ranks[i]]))}",
            )

        units = [m * 10.0**k for k in range(-9, 10) for m in (1, 2.5, 5)]
        units = [1, 60, 300, 900, 3600, DAY] if codec.is_time else units
        coarsest = np.zeros(len(values), dtype=int)
        for k, unit in enumerate(units, 1):
            error = np.abs(values - unit * np.round(values / unit))
            coarsest[(error <= 1e-4 * unit) & (error <= 2e-7 * np.abs(values))] = k
        suffix = " s" * codec.is_time
        yield cut(
            coarsest, lambda k: f"a multiple of {units[k - 1]:g}{suffix}" if k else "unrounded"
        )
        if codec.storage == "datetime":
            yield cut(values // DAY % 7, lambda k: f"on a {_WEEKDAYS[k]}")
            yield cut(values % DAY // 3600, lambda k: f"in hour {k}")
            yield cut(
                pd.DatetimeIndex(codec.decode(self.values)).day.to_numpy(),
                lambda k: f"on day {k} of a month",
            )

    @cached_property
    def bins(self) -> list[_Cut]:
        """The cuts for a pair, coarse and fine."""
        return [self.by_quantile(np.arange(1, count) / count) for count in _PAIR_BINS]

    @cached_property
    def scores(self) -> Floats:
        """The normal score of each value."""
        return np.r_[ndtri(self.shares).clip(-_SCORE_LIMIT, _SCORE_LIMIT), np.nan][self.ranks]


def _counts(*cuts: _Cut) -> Callable[[Finding], str]:
    def describe(found: Finding) -> str:
        cell = " and ".join(cut.name(found.member) for cut in cuts)
        return f"{cell}: {found.observed:,.0f} rows, where the model expects {found.expected:,.1f}"

    return describe


def _column_tests(both: Comparison, column: _Column) -> Iterator[_Found]:
    cuts = [column.by_value]
    if not column.is_nominal:
        cuts += [column.by_quantile(np.arange(1, count) / count) for count in _COLUMN_BINS]
        cuts.append(column.by_quantile(np.r_[_TAILS[::-1], 1 - _TAILS]))
    if not column.codec.labels:
        cuts += column.by_pattern()
    for cut in dict.fromkeys(cuts):
        yield both.cells(cut.codes), _counts(cut)
    if not column.is_nominal:
        downwards = np.where(column.empty, -1, len(column.values) - column.ranks)
        for side, ranks in (("above", column.ranks), ("below", downwards)):
            yield both.beyond(ranks), _counts(column.past(side, ranks))


def _pair_tests(
    both: Comparison, a: _Column, b: _Column, strata: Sequence[_Column]
) -> Iterator[_Found]:
    for first, second in dict.fromkeys(zip(a.bins, b.bins, strict=True)):
        codes = first.codes * (second.codes.max() + 1) + second.codes
        if codes.max() > _MOST_CELLS:
            codes = np.unique(codes, return_inverse=True)[1]
        codes = np.where(a.empty | b.empty, -1, codes)
        yield both.cells(codes, (first.codes, second.codes)), _counts(first, second)
    for label, number in ((a, b), (b, a)):
        if label.is_nominal and not number.is_nominal:
            yield both.means(label.ranks, _standardised(both, number)), _shift(label, number)
    if not (a.is_nominal or b.is_nominal):
        products = _standardised(both, a) * _standardised(both, b)
        yield both.means(np.zeros(len(products), dtype=int), products), _correlation(None)
        for label in strata:
            yield both.means(label.ranks, products), _correlation(label)


def _standardised(both: Comparison, column: _Column) -> Floats:
    """Return the normal scores with mean 0 and variance 1 among the rows, and among the draws.

    A fault in a column alone then does not show again in each of its pairs.
    """
    z = column.scores.copy()
    for weights in (both.rows, both.draws):
        if (own := (weights > 0) & ~column.empty).any():
            z[own] -= np.average(z[own], weights=weights[own])
            z[own] /= np.sqrt(np.average(z[own] ** 2, weights=weights[own])) or 1
    return z


def _shift(label: _Column, number: _Column) -> Callable[[Finding], str]:
    return lambda found: (
        f"{label.by_value.name(found.member)}: {number.codec.name} is "
        f"{found.observed - found.expected:+.2f} standard deviations from where the model has it"
    )


def _correlation(label: _Column | None) -> Callable[[Finding], str]:
    return lambda found: (
        (f"{label.by_value.name(found.member)}: " if label else "")
        + f"a correlation of about {found.observed:.2f}, where the model has {found.expected:.2f}"
    )


def _correlation_gaps(both: Comparison, columns: Sequence[_Column], groups: Ints) -> Floats:
    """Return each pair's greatest squared difference in correlation within any group, about in χ²."""
    Z = np.nan_to_num(np.column_stack([column.scores for column in columns])).astype(np.float32)
    gaps, order = np.zeros((len(columns),) * 2), np.argsort(groups, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        n, m = both.rows[members].sum(), both.draws[members].sum()
        if min(n, m) >= 10:
            signed = (both.rows[members] / n - both.draws[members] / m).astype(np.float32)
            gaps = np.maximum(gaps, ((Z[members].T * signed) @ Z[members]) ** 2 / (1 / n + 1 / m))
    return gaps


def _row(names: Sequence[str | None], tests: Iterator[_Found], untested: int = 0) -> dict[str, Any]:
    """Sum up the tests of a column or pair, which were chosen from those and some `untested` ones."""
    made = [(found, describe) for found, describe in tests if found]
    row = {"column": names[0], "other": names[1], "nats": 0.0, "pvalue": 1.0, "where": ""}
    if made:
        found, describe = min(made, key=lambda test: (test[0].pvalue, -test[0].nats))
        pvalue = min(found.pvalue * (len(made) + untested), 1.0)
        clear = (test.nats for test, _ in made if test.pvalue * (len(made) + untested) < _CHANCE)
        row |= {"nats": max(clear, default=0.0), "pvalue": pvalue, "where": describe(found)}
    return row


def _strangers(
    distribution: Distribution, codec: Codec, j: int, y: Floats, weights: Floats
) -> Iterator[_Found]:
    """Test the values that no draw has: impossible ones, and more unseen labels than are due."""
    axis, n = distribution.axes[j], weights[~np.isnan(y)].sum()
    if (
        impossible := weights[~np.isnan(y) & ~distribution.possible(j, np.nan_to_num(y))].sum()
    ) > 0:
        yield (
            Finding(0.0, np.inf, 0, impossible, 0),
            lambda _: f"{impossible:,.0f} rows have a {codec.name} that the model rules out",
        )
    if (unseen := axis.is_unseen(y)).any():
        count, share = (
            weights[unseen].sum(),
            float(np.exp(axis.log_base(y[unseen][:1]))[0]) * getattr(axis, "unseen_labels", 1),
        )
        # Good and Turing's share has about the same relative error as this count.
        pvalue = float(bdtrc(round((count + n * share) / 2) - 1, max(round(n), 1), share))
        nats = max(count * np.log(count / (n * share)) - count + n * share, 0) / n
        yield (
            Finding(pvalue, nats, 0, count, n * share),
            lambda f: (
                f"{count:,.0f} rows have an unseen {codec.name}, where the model expects {f.expected:,.1f}"
            ),
        )


def check(
    distribution: Distribution,
    codecs: Sequence[Codec],
    y: Floats,
    weights: Floats,
    fitted_rows: float,
) -> pd.DataFrame:
    """Return a row for each modelled column and each of its pairs, the worst first.

    y holds the encoded rows, of shape (columns, n), and the model was fitted to `fitted_rows`.
    """
    given, modelled, rng = distribution.given, distribution.modelled, np.random.default_rng(0)
    usable = np.array(
        [distribution.possible(j, np.nan_to_num(y[j])) & ~np.isnan(y[j]) for j in range(len(y))]
    )
    if not (kept := usable[given].all(axis=0)).any():
        raise DataError(
            "There is no row to check. Give some rows, with a value in each given column."
        )
    y, weights, usable = y[:, kept], weights[kept], usable[:, kept]
    count = int(np.clip(_DRAWS_PER_ROW * weights.sum(), _FEWEST_DRAWS, _MOST_DRAWS))
    if given:  # The draws have the rows' given cells, in proportion to their weights.
        picks = np.searchsorted(
            np.cumsum(weights), (np.arange(count) + 0.5) / count * weights.sum()
        )
        drawn = distribution.draw(Observations(y[:, picks]).without(modelled), 1, rng)
    else:
        drawn = distribution.draw(Observations.empty(len(y)), count, rng)
    both = Comparison(
        np.r_[weights, np.zeros(count)], np.r_[0 * weights, np.ones(count)], fitted_rows
    )
    columns = []
    for j, codec in enumerate(codecs):
        values = np.r_[
            np.where(usable[j], y[j], np.nan),
            codec.rounded(drawn[j], rng) if j in modelled else drawn[j],
        ]
        columns.append(
            _Column(codec, np.where(distribution.axes[j].is_unseen(values), np.nan, values))
        )

    table = [
        _row(
            (codecs[j].name, None),
            chain(
                _strangers(distribution, codecs[j], j, y[j], weights),
                _column_tests(both, columns[j]),
            ),
        )
        for j in modelled
    ]
    pairs = [(a, b) for a, b in combinations(range(len(y)), 2) if a in modelled or b in modelled]
    if len(pairs) > _MOST_PAIRS:
        overall = _correlation_gaps(both, columns, np.zeros(len(both.rows), dtype=int))
        pairs = sorted(pairs, key=lambda pair: -overall[pair])[:_MOST_PAIRS]
    labels = [
        j for j, column in enumerate(columns) if column.codec.labels or len(column.values) == 2
    ]
    gaps = {j: _correlation_gaps(both, columns, columns[j].ranks) for j in labels}
    for a, b in pairs:
        strata = sorted((j for j in labels if j not in (a, b)), key=lambda j: -gaps[j][a, b])
        tests = _pair_tests(both, columns[a], columns[b], [columns[j] for j in strata[:_STRATA]])
        table.append(_row((codecs[a].name, codecs[b].name), tests, len(strata[_STRATA:])))
    ranked = pd.DataFrame(table).sort_values(
        ["nats", "pvalue"], ascending=[False, True], kind="stable"
    )
    return ranked.reset_index(drop=True)
