"""Where a model and some rows disagree: on each column, and on each pair.

The rows are compared with the model's own draws, rounded as `sample` rounds them. Each column or
pair is looked at in several ways. Its p-value is the least of theirs, times their number.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from anovaspline.anova.comparison import Comparison, Finding
from anovaspline.anova.cuts import Cut, Pooled
from anovaspline.arrays import Floats, Ints
from anovaspline.data.encoding import Codec
from anovaspline.data.observations import Observations
from anovaspline.distribution.distribution import Distribution
from anovaspline.errors import DataError

# Four draws for each row add only a quarter to the variance of a count. The least and the most
# draws in all keep rare cells from being empty, and a large check within a second or two.
_DRAWS_PER_ROW, _FEWEST_DRAWS, _MOST_DRAWS = 4, 8192, 1 << 17
_MOST_PAIRS = 2000  # Of more than these, those whose correlations are most off are tested.
_MOST_CELLS = 1 << 22  # Of a pair's table, before its empty cells are dropped.
_MOST_COPIES = 1000
_STRATA = 3  # So many of a pair's likeliest strata, of those that a label makes, are tested.
_CHANCE = 0.05  # A test with a higher p-value than this shows no loss of nats.

type _Found = tuple[Finding | None, Callable[[Finding], str]]


def _counts(*cuts: Cut) -> Callable[[Finding], str]:
    def describe(found: Finding) -> str:
        cell = " and ".join(cut.name(found.member) for cut in cuts)
        return f"{cell}: {found.observed:,.0f} rows, where the model expects {found.expected:,.1f}"

    return describe


def _column_tests(both: Comparison, column: Pooled) -> Iterator[_Found]:
    for cut in column.cuts():
        yield both.cells(cut.codes), _counts(cut)
    if not column.is_nominal:
        downwards = np.where(column.empty, -1, len(column.values) - column.ranks)
        for side, ranks in (("above", column.ranks), ("below", downwards)):
            yield both.beyond(ranks), _counts(column.past(side, ranks))


def _pair_tests(
    both: Comparison, a: Pooled, b: Pooled, strata: Sequence[Pooled]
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


def _standardised(both: Comparison, column: Pooled) -> Floats:
    """Return the normal scores with mean 0 and variance 1 among the rows, and among the draws.

    A fault in a column alone then does not show again in each of its pairs.
    """
    z = column.scores.copy()
    for weights in (both.rows, both.draws):
        if (own := (weights > 0) & ~column.empty).any():
            z[own] -= np.average(z[own], weights=weights[own])
            z[own] /= np.sqrt(np.average(z[own] ** 2, weights=weights[own])) or 1
    return z


def _shift(label: Pooled, number: Pooled) -> Callable[[Finding], str]:
    return lambda found: (
        f"{label.by_value.name(found.member)}: {number.codec.name} is "
        f"{found.observed - found.expected:+.2f} standard deviations from where the model has it"
    )


def _correlation(label: Pooled | None) -> Callable[[Finding], str]:
    return lambda found: (
        (f"{label.by_value.name(found.member)}: " if label else "")
        + f"a correlation of about {found.observed:.2f}, where the model has {found.expected:.2f}"
    )


def _correlation_gaps(both: Comparison, columns: Sequence[Pooled], groups: Ints) -> Floats:
    """Return each pair's greatest difference in correlation within any group, as about a χ²."""
    Z = np.nan_to_num(np.column_stack([column.scores for column in columns])).astype(np.float32)
    gaps, order = np.zeros((len(columns),) * 2), np.argsort(groups, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        n, m = both.rows[members].sum(), both.draws[members].sum()
        if min(n, m) >= 10:
            signed = (both.rows[members] / n - both.draws[members] / m).astype(np.float32)
            gaps = np.maximum(gaps, ((Z[members].T * signed) @ Z[members]) ** 2 / (1 / n + 1 / m))
    return gaps


def _row(names: Sequence[str | None], tests: Iterator[_Found], untested: int = 0) -> dict[str, Any]:
    """Sum up the tests of a column or pair, which were preferred to some `untested` ones."""
    made = [(found, describe) for found, describe in tests if found]
    row = {"column": names[0], "other": names[1], "nats": 0.0, "pvalue": 1.0, "where": ""}
    if made:
        found, describe = min(made, key=lambda test: (test[0].pvalue, -test[0].nats))
        pvalue = min(found.pvalue * (len(made) + untested), 1.0)
        clear = (test.nats for test, _ in made if test.pvalue * (len(made) + untested) < _CHANCE)
        row |= {"nats": max(clear, default=0.0), "pvalue": pvalue, "where": describe(found)}
    return row


def _strangers(
    distribution: Distribution, j: int, name: str, y: Floats, weights: Floats
) -> Iterator[_Found]:
    """Test the values that no draw has: impossible ones, and more unseen labels than are due."""
    axis, y, weights = distribution.axes[j], y[~np.isnan(y)], weights[~np.isnan(y)]
    if impossible := weights[~distribution.possible(j, y)].sum():
        text = f"{impossible:,.0f} rows have a value of {name} that the model rules out"
        yield Finding(0.0, np.inf, 0, impossible, 0), lambda _: text
    if unseen := weights[axis.is_unseen(y)].sum():
        n, due = weights.sum(), weights.sum() * axis.unseen_mass
        # Good and Turing's share is about as uncertain as this count, so half the excess is tested.
        pvalue = float(bdtrc(round((unseen + due) / 2) - 1, max(round(n), 1), axis.unseen_mass))
        nats = (unseen * np.log(unseen / due) - unseen + due) / n
        more = f"{unseen:,.0f} rows have an unseen {name}, where the model expects {due:,.1f}"
        yield Finding(pvalue, nats, 0, unseen, due), lambda _: more


def check(
    distribution: Distribution,
    codecs: Sequence[Codec],
    rows: Observations,
    counts: Floats,
    weights: Floats,
    fitted_rows: float,
    shown: int,
) -> pd.DataFrame:
    """Return a row for each modelled column of the first `shown`, and each pair, worst first.

    The model was fitted to `fitted_rows`. Empty and censored cells are first drawn from it, since
    the observed cells alone need not be typical. Each row stands for some `counts` of rows. The
    tests need equal weights, so each of those is kept with a chance in proportion to its weight.
    """
    given, modelled, rng = distribution.given, distribution.modelled, np.random.default_rng(0)
    y = rows.values
    weights = (
        rng.binomial(np.round(counts).astype(int), weights / weights.max(initial=1e-300)) * 1.0
    )
    possible = np.array(
        [distribution.possible(j, np.nan_to_num(v)) | np.isnan(v) for j, v in enumerate(y)]
    )
    said = ~rows.empty_cells[modelled].all(axis=0)
    known = possible[given].all(axis=0) & ~(
        np.isnan(y[given]).any(axis=0) & distribution.needs_given
    )
    if not (kept := said & known & (weights > 0)).any():
        raise DataError(
            "There is no row to check. Give some rows, with a value in a modelled column."
        )
    y, weights = y[:, kept], weights[kept]
    # A row with a gap is split into its counts, each of which has a draw of its own.
    owners = np.repeat(
        np.arange(len(weights)),
        np.where(np.isnan(y).any(axis=0), np.minimum(weights, _MOST_COPIES), 1).astype(int),
    )
    y, weights = y[:, owners], (weights / np.bincount(owners))[owners]
    usable = Observations(
        np.where(possible[:, kept][:, owners], y, np.nan), rows[kept][owners].intervals
    )
    completed = distribution.draw_recorded(codecs, usable, 1, rng)
    count = int(np.clip(_DRAWS_PER_ROW * weights.sum(), _FEWEST_DRAWS, _MOST_DRAWS))
    if given:  # The draws have the rows' given cells, in proportion to their weights.
        picks = np.searchsorted(
            np.cumsum(weights), (np.arange(count) + 0.5) / count * weights.sum()
        )
        drawn = distribution.draw_recorded(
            codecs, Observations(completed[:, picks]).without(modelled), 1, rng
        )
    else:
        drawn = distribution.draw_recorded(codecs, Observations.empty(len(y)), count, rng)
    both = Comparison(
        np.r_[weights, np.zeros(count)], np.r_[0 * weights, np.ones(count)], fitted_rows
    )
    columns = [
        Pooled(codec, np.r_[completed[j], drawn[j]]) for j, codec in enumerate(codecs[:shown])
    ]
    modelled = [j for j in modelled if j < shown]

    table = [
        _row(
            (codecs[j].name, None),
            chain(
                _strangers(distribution, j, codecs[j].name, y[j], weights),
                _column_tests(both, columns[j]),
            ),
        )
        for j in modelled
    ]
    pairs = [(a, b) for a, b in combinations(range(shown), 2) if a in modelled or b in modelled]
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
    others = ranked.other.astype(object).where(ranked.other.notna(), None)
    return ranked.assign(other=others).reset_index(drop=True)
