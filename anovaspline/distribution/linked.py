"""A distribution of the table's own columns, from that of its core columns and residuals.

An answer is exact where every observed linked cell has its parents. Otherwise it comes from the
weighted completions of `stranded.py`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import structural_rank

from anovaspline.arrays import Bools, Floats, nearest
from anovaspline.axes.axis import Axis
from anovaspline.axes.cells import Cells
from anovaspline.data.encoding import Codec
from anovaspline.data.observations import Observations
from anovaspline.distribution.distribution import Distribution, Marginal, Spread
from anovaspline.distribution.keys import stranded_by_key, summed_over_keys, values_of_key
from anovaspline.distribution.stranded import MOST_COPIES, Completed, Completer
from anovaspline.links.link import CELLS, Lookup, Relation, Rule
from anovaspline.links.recording import passes_an_end, recorded
from anovaspline.links.solving import is_whole
from anovaspline.links.system import Links
from anovaspline.links.trend import Trend

_COPIES_PER_DRAW = 8  # Effective copies for each draw, so that few of the draws are the same copy.
# Effective copies: for the means of all rows together, and at the least and the most for each.
_EFFECTIVE_FOR_MEANS, _EFFECTIVE_FOR_MEAN = 20_000, (20, 400)
_EFFECTIVE_FOR_ROW, _EFFECTIVE_ALONE = 1000, 100_000  # For a marginal in many rows, and in one.
_REDRAWS = 20  # Then even a row that passes an end half of the time is inside but once in 10⁶.
_BROKEN = 100.0  # Nats, which is more than the rows that keep the rules ever differ by.
_STRANDED_DRAWS = (
    4000  # For a mean over stranded rows, each of which takes a hundred copies or more.
)
_FACTOR_DRAWS = 16_384  # For the mean of the log factors, to about 1% of their spread.
_CENSORED_COPIES = 32  # Each gives an interval's probability exactly, so few are needed.


@dataclass(frozen=True, eq=False)
class _Weighted(Marginal):
    """The distribution of a column, from `values` (rows, k) in order and their cumulated `shares`.

    Its cells hold about the same.
    """

    values: Floats
    shares: Floats

    @classmethod
    def of(cls, parts: Sequence[Completed], j: int, cells: Cells) -> _Weighted:
        """Return column j's distribution in the copies of some rows."""
        shape = sum(len(part.rows) for part in parts), max(part.copies.shape[2] for part in parts)
        values, shares = np.full(shape, np.inf), np.zeros(shape)
        for part in parts:
            order = np.argsort(part.copies[j], axis=1)
            values[part.rows, : order.shape[1]] = np.take_along_axis(part.copies[j], order, axis=1)
            shares[part.rows, : order.shape[1]] = np.take_along_axis(part.shares, order, axis=1)
        pairs = zip(nearest(cells.points, values), shares, strict=True)
        probabilities = np.array([np.bincount(k, p, len(cells.points)) for k, p in pairs])
        return cls(cells, probabilities, values, shares.cumsum(axis=1))

    def mass(self, y: Floats, upper: bool = False) -> Floats:
        if len(self.values) == 1:
            below = np.searchsorted(self.values[0], y, side="right")
        else:
            below = (self.values <= y[:, None]).sum(axis=1)
        shares = np.pad(self.shares, ((0, 0), (1, 0)))[np.arange(len(y)) % len(self.values), below]
        return np.where(np.isnan(y), np.nan, 1 - shares if upper else shares).clip(0, 1)

    def quantiles(self, q: Floats) -> Floats:
        q, pairs = q.clip(1e-12, 1 - 1e-12), zip(self.values, self.shares, strict=True)
        return np.array([v.take(np.searchsorted(p, q), mode="clip") for v, p in pairs])


@dataclass(frozen=True, eq=False)
class _Shifted(Marginal):
    """The distribution of a trend's column in `rows` that have its parents. Its cells are r's."""

    link: Trend
    rows: Floats

    def mass(self, y: Floats, upper: bool = False) -> Floats:
        rows = np.broadcast_to(self.rows, (len(self.rows), len(y))).copy()
        rows[self.link.column] = y
        return super().mass(self.link.residual(rows), upper)

    def quantiles(self, q: Floats) -> Floats:
        return np.array([self.link.value(self.rows, r) for r in super().quantiles(q).T]).T


class Linked(Distribution):
    """f(y) = f_inner(z) · Π_j factor_j(y).

    `codecs` are those of the inner columns, and `covariates` returns the model of any given ones.
    A `rough` one makes only a few copies of a stranded row.
    """

    def __init__(
        self,
        inner: Distribution,
        links: Links,
        codecs: Sequence[Codec],
        covariates: Callable[[], Distribution] | None,
        rough: bool = False,
    ) -> None:
        self.inner, self.links, self.codecs, self.covariates = inner, links, codecs, covariates
        self.axes, self.modelled, self.needs_given = links.axes, inner.modelled, inner.needs_given
        self.completer = Completer(inner, links, covariates, rough)

    @cached_property
    def for_ranking(self) -> Linked:
        return Linked(self.inner, self.links, self.codecs, self.covariates, rough=True)

    def _known(self, rows: Observations) -> Observations:
        """Return the rows with unseen keys emptied, and with the keys that their lookups give."""
        y, _ = self.links.without_unseen_keys(rows.values)
        return Observations(self.links.deduced(y), rows.intervals)

    def _inward(self, rows: Observations) -> Observations:
        return Observations(self.links.inner(rows.values), rows.intervals)

    def _is_plain(self, rows: Observations, columns: Sequence[int]) -> bool:
        """Tell whether the inner distribution alone answers a question about some columns."""
        return (
            self.links.of.keys().isdisjoint(columns) and not self.links.stranded(rows.values).any()
        )

    def is_on_its_axis(self, j: int) -> bool:
        return j not in self.links.of

    def strays(self, rows: Observations) -> Bools:
        return self.inner.strays(self._inward(self._known(rows)))

    def is_in_a_link(self, j: int) -> bool:
        return isinstance(self.links.of.get(j), Rule) or any(
            j in link.parents for link in self.links.links
        )

    def simulated_cells(self, rows: Observations) -> Bools:
        """A cell whose parent is simulated is so too. A lookup is a sum over its keys instead."""
        unknown, cells = np.isnan(rows.values), np.zeros(rows.values.shape, dtype=bool)
        for j, link in self.links.of.items():
            if not isinstance(link, Lookup):
                cells[j] = ~unknown[j] & (unknown | cells)[link.parents].any(axis=0)
        return cells

    def fixed_by_rule(self, j: int, rows: Observations) -> Floats:
        p, y = np.full(len(rows), np.nan), self._known(rows).values
        for link in self.links.links:
            # A lookup does not fix its key, since many keys may share a value.
            fixes = link.column == j or (isinstance(link, Relation) and j in link.parents)
            if isinstance(link, Rule) and fixes:
                whole = np.flatnonzero(~np.isnan(y[[link.column, *link.parents]]).any(axis=0))
                p[whole] = np.fmin(p[whole], np.where(link.is_broken(y[:, whole]), link.chance, 1))
        return p

    def possible(self, j: int, y: Floats) -> Bools:
        link = self.links.of.get(j)
        if isinstance(link, Trend):
            return np.isfinite(y) & ((y % 1 == 0) | (not link.whole))
        return super().possible(j, y)

    def log_widths(self, rows: Observations) -> Floats:
        """Rank a row that breaks a rule below every row that keeps them all."""
        rows = self._known(rows)
        broken = np.any([link.is_broken(rows.values) for link in self.links.links], axis=0)
        for label in self.links.hidden_labels:
            broken |= np.nansum(rows.values[self.links.shown_as(label)], axis=0) > 1
        return self.inner.log_widths(self._inward(rows)) + _BROKEN * broken

    def log_integral(self, rows: Observations) -> Floats:
        y, emptied = self.links.without_unseen_keys(rows.values)
        # A given key that was deduced would be conditioned on, and so would lose its probability.
        y = self.links.deduced(y, self.modelled)
        z, factors = self.links.inward(y)
        values = self.inner.log_integral(Observations(z))
        values[np.isinf(y).any(axis=0)] = -np.inf
        values += np.where(values > -np.inf, factors.sum(axis=0), 0)
        if not np.isnan(y).any():
            return values
        unseen = np.zeros(len(values))
        for j in emptied.keys() & set(self.modelled):
            unseen[emptied[j]] += self.axes[j].log_base(rows.values[j, emptied[j]])
        values += unseen
        stranded = self.links.stranded(y).any(axis=0) & (values > -np.inf)
        for key in (self.links.keyed.keys() - self.links.of.keys()) & set(self.modelled):
            own = np.flatnonzero(stranded & stranded_by_key(self.links, key, y))
            if len(own) and (keys := values_of_key(self.axes[key])) is not None:
                sums = summed_over_keys(self.inner, self.links, key, keys, y[:, own])
                values[own], stranded[own] = sums + unseen[own], False
        places, rng = np.flatnonzero(stranded), np.random.default_rng(0)
        for some in self.completer.refined(Observations(y[:, places]), rng):
            own, met = places[some.rows], some.log_density > -np.inf
            values[own] += np.where(met, some.log_density, self._log_unmet(y[:, own]))
        return values

    def _log_unmet(self, y: Floats) -> Floats:
        """Return the log density of stranded cells that no copy met, as if they broke a rule."""
        total = np.full(y.shape[1], -np.log(MOST_COPIES))
        for j, cells in enumerate(self.links.stranded(y)):
            if cells.any():
                total[cells] += self.axes[j].log_base(y[j, cells])
        return total

    def draw(self, rows: Observations, repeats: int, rng: np.random.Generator) -> Floats:
        rows = self._known(rows)
        stranded = self.links.stranded(rows.values).any(axis=0)
        y = np.repeat(rows.values, repeats, axis=1)
        if not y.size:
            return y
        if not stranded.all():
            plain = np.repeat(~stranded, repeats)
            z = self.inner.draw(self._inward(rows[~stranded]), repeats, rng)
            y[:, plain] = self.links.outer(z, y[:, plain], rng)
        effective = min(_COPIES_PER_DRAW * repeats, MOST_COPIES // 2)
        for some in self.completer.refined(rows[stranded], rng, effective):
            places = np.flatnonzero(stranded)[some.rows, None] * repeats + np.arange(repeats)
            y[:, places.ravel()] = some.resampled(repeats, rng)
        return y

    def draw_recorded(
        self, codecs: Sequence[Codec], rows: Observations, repeats: int, rng: np.random.Generator
    ) -> Floats:
        """A linked cell follows from its rounded parents. One past an end redraws its row."""
        known, ranked = np.repeat(rows.values, repeats, axis=1), self.completer.rough
        y, outside = recorded(
            self.links, self.codecs, self.draw(rows, repeats, rng), known, rng, ranked
        )
        for _ in range(_REDRAWS):
            if not len(again := np.flatnonzero(outside)):
                break
            if len(rows) == 1:
                drawn = self.draw(rows, len(again), rng)
            else:
                drawn = self.draw(rows[again // repeats], 1, rng)
            redrawn = recorded(self.links, self.codecs, drawn, known[:, again], rng, ranked)
            y[:, again], outside[again] = redrawn
        return y

    def spreads(self, rows: Observations, rng: np.random.Generator) -> Iterator[Spread]:
        unknown, rows = np.isnan(rows.values), self._known(rows)
        lacking = np.isnan(rows.values)
        # A trend's cell follows from its residual if its parents are known, and a rule's is fixed.
        tangled = np.any([lacking[link.parents].any(axis=0) for link in self.links.links], axis=0)
        plain, y = np.flatnonzero(~tangled), rows.values
        for j, cells in enumerate(unknown & ~lacking):
            yield Spread(j, np.flatnonzero(cells), y[j, cells, None], np.ones((1, 1)))
        for spread in self.inner.spreads(self._inward(rows[plain]), rng):
            own, values = plain[spread.rows], spread.values
            if link := self.links.of.get(spread.j):
                values = _within_splines(self.inner.axes[spread.j], values)
                values = np.broadcast_to(values, (len(own), values.shape[1]))
                values = np.array([link.value(y[:, own], r) for r in values.T]).T
            yield replace(spread, rows=own, values=values)
        for j, link in self.links.of.items():
            if isinstance(link, Rule) and len(own := plain[lacking[j, plain]]):
                values, cells = link.implied(y[:, own]), link.margin.cells(CELLS)
                listed, shares = ~np.isnan(values), cells.masses / cells.masses.sum()
                yield Spread(j, own[listed], values[listed, None], np.ones((1, 1)))
                yield Spread(j, own[~listed], cells.points[None], shares[None])
        effective = np.clip(_EFFECTIVE_FOR_MEANS / max(int(tangled.sum()), 1), *_EFFECTIVE_FOR_MEAN)
        for some in self.completer.refined(rows[tangled], rng, effective):
            own, shares = np.flatnonzero(tangled)[some.rows], some.shares
            copies = self._restrained(some.copies, lacking[:, own])
            for j, cells in enumerate(lacking[:, own]):
                yield Spread(j, own[cells], copies[j, cells], shares[cells])

    def _restrained(self, copies: Floats, lacking: Bools) -> Floats:
        """Return some copies (columns, n, k) without the far tails that would carry a mean off.

        One stray value gives a residual such a tail, and a loose trend can blame an outlier on any
        parent's. So they are held within their splines, unless a tight link fixes the parent.
        """
        links, y = self.links, copies.reshape(len(copies), -1).copy()
        lacking = lacking.repeat(copies.shape[2], axis=1)
        z, moved = links.inner(y), np.zeros(y.shape[1], dtype=bool)
        for j in links.of:
            held = np.where(lacking[j], _within_splines(self.inner.axes[j], z[j]), z[j])
            moved |= np.abs(held - z[j]) > 0
            z[j] = held
        y[:, moved] = links.outer(z[:, moved], np.where(lacking, np.nan, y)[:, moved])
        fixed = links.ancestry(link.column for link in links.links if link.is_tight)
        for j in set(range(len(y))) - fixed - links.of.keys():
            y[j] = _within_splines(self.axes[j], y[j])
        return y.reshape(copies.shape)

    def reconciled(self, best: Floats, rows: Observations) -> Floats:
        """A set's dummies follow its likeliest level, since each alone is likeliest to be 0."""
        for label in self.links.hidden_labels:
            for link in self.links.lookups[label]:
                empty = np.isnan(rows.values[link.column])
                best[link.column, empty] = link.implied(best)[empty]
        return best

    def marginal(self, j: int, rows: Observations, alone: bool = False) -> Marginal:
        rows, link = self._known(rows.without([j])).without([j]), self.links.of.get(j)
        if not self.links.stranded(rows.values).any():
            if link is None:
                return self.inner.marginal(j, self._inward(rows), alone)
            if isinstance(link, Trend) and not np.isnan(rows.values[link.parents]).any():
                residual = self.inner.marginal(j, self._inward(rows), alone)
                return _Shifted(residual.cells, residual.probabilities, link, rows.values)
        effective = _EFFECTIVE_ALONE if alone else _EFFECTIVE_FOR_ROW
        parts = self.completer.refined(rows, np.random.default_rng(0), effective)
        return _Weighted.of([self._inside(some) for some in parts], j, self.axes[j].cells(CELLS))

    def _inside(self, some: Completed) -> Completed:
        """Return the copies without those that pass a linked column's end, as draws never do."""
        outside = passes_an_end(self.links, some.copies.reshape(len(self.axes), -1))
        outside = outside.reshape(some.log_weights.shape)
        outside &= ~outside.all(axis=1, keepdims=True)
        return replace(some, log_weights=np.where(outside, -np.inf, some.log_weights))

    def probability(self, rows: Observations) -> Floats:
        """An interval of a column that is in no link is averaged over copies of the other cells."""
        rows, columns = self._known(rows), list(rows.intervals)
        if self._is_plain(rows, columns):
            return self.inner.probability(self._inward(rows))
        if not self.links.ancestry(self.links.of).isdisjoint(columns):
            return super().probability(rows)
        copies = rows[np.arange(len(rows)).repeat(_CENSORED_COPIES)]
        drawn = self.draw(Observations(rows.values), _CENSORED_COPIES, np.random.default_rng(0))
        drawn[columns] = copies.values[columns]
        each = self.inner.probability(self._inward(Observations(drawn, copies.intervals)))
        return each.reshape(len(rows), -1).mean(axis=1)

    def moments(self, row: Observations, columns: Sequence[int]) -> tuple[Floats, Floats]:
        if self._is_plain(row := self._known(row), columns):
            return self.inner.moments(self._inward(row), columns)
        return super().moments(row, columns)

    def freedom(self, row: Observations, columns: Sequence[int]) -> int:
        """It is the rank of the columns' slopes in the inner cells, judged by which are not 0."""
        known = np.flatnonzero(~np.isnan(row.values[:, 0])).tolist()
        fixed = {
            j for j, link in self.links.of.items() if isinstance(link, Relation) and not link.unit
        }
        smooth = {j for j in row.unknown if not is_whole(self.axes[j])} - fixed
        moved_by = np.zeros((len(self.axes), len(self.axes)))
        for j in columns:
            cells = self.links.ancestry([j], known) & smooth
            # A function of point masses has point masses too, and shares only finite information.
            moved_by[j, list(cells if j in fixed and cells else {j, *cells})] = 1
        return int(structural_rank(csr_array(moved_by)))

    def divergence(self, row: Observations, columns: Sequence[int]) -> float:
        if self._is_plain(row := self._known(row), columns):
            return self.inner.divergence(self._inward(row), columns)
        return super().divergence(row, columns)

    def _divergence_draws(self, row: Observations, columns: Sequence[int]) -> int:
        known = np.flatnonzero(~np.isnan(row.values[:, 0])).tolist()
        closed = self.links.ancestry(columns, known) <= {*columns, *self.links.hidden_labels}
        return super()._divergence_draws(row, columns) if closed else _STRANDED_DRAWS

    def mean_log_base(self, row: Observations, j: int) -> float:
        if self._is_plain(row := self._known(row), [j]):
            return self.inner.mean_log_base(self._inward(row), j)
        return float(self.axes[j].log_base(self.draws(row)[j]).mean())

    def entropy(self, row: Observations, columns: Sequence[int]) -> float:
        """Where the columns hold their ancestors, it is the inner one less the mean log factor."""
        links, row = self.links, self._known(row)
        closed = links.ancestry(columns, known=np.flatnonzero(~np.isnan(row.values[:, 0])))
        if links.stranded(row.values).any() or not closed <= {*columns, *links.hidden_labels}:
            return super().entropy(row, columns)
        inner = sorted(closed.difference(link.column for link in links.links if link.is_exact))
        mean_log_factor = (
            links.inward(self.draws(row, _FACTOR_DRAWS))[1][sorted(closed)].mean(axis=1).sum()
        )
        return self.inner.entropy(self._inward(row), inner) - float(mean_log_factor)


def _within_splines(axis: Axis, y: Floats) -> Floats:
    """Return y within the ends of an axis's splines and atoms, which leave out its far tails."""
    if not len(axis.partition):
        return y
    ends = np.r_[axis.partition, axis.atoms]
    return y.clip(ends.min(), ends.max())
