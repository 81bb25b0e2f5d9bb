"""A distribution of the table's own columns, from that of its core columns and residuals.

An answer is exact where every observed linked cell has its parents. Otherwise it comes from the
weighted completions of `stranded.py`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from anovaspline.arrays import Bools, Floats
from anovaspline.data.encoding import Codec
from anovaspline.data.observations import Observations
from anovaspline.distribution.distribution import Distribution, Marginal, Spread
from anovaspline.distribution.stranded import Completed, Completer
from anovaspline.links.link import Trend
from anovaspline.links.recording import recorded
from anovaspline.links.system import Links

_ERROR = 0.01  # The standard error at which a stranded row's log density stops being refined.
# A row starts with so many copies, and each refinement multiplies them by the next number.
_FIRST_COPIES, _GROWTH = 128, 4
# One refinement makes at most so many copies in all, which takes about a second, and of one row.
_BUDGET, _MOST_COPIES = 1 << 20, 1 << 18
_PATTERN_COPIES = 1 << 13  # Each pattern of gaps costs about as much as so many copies.
_RANKING_COPIES = 16
_COPIES_PER_DRAW = 8  # Effective copies for each draw, so that few of the draws are the same copy.
_EFFECTIVE_FOR_MEAN, _EFFECTIVE_FOR_ROW, _EFFECTIVE_ALONE = 100, 1000, 100_000
_REDRAWS = 20


@dataclass(frozen=True, eq=False)
class _Weighted(Marginal):
    """The distribution of a column, from `values` (rows, k) in order and their cumulated `shares`.

    Its cells hold about the same.
    """

    values: Floats
    shares: Floats

    def mass(self, y: Floats, upper: bool = False) -> Floats:
        if len(self.values) == 1:
            below = np.searchsorted(self.values[0], y, side="right")
        else:
            below = (self.values <= y[:, None]).sum(axis=1)
        shares = np.pad(self.shares, ((0, 0), (1, 0)))[np.arange(len(y)) % len(self.values), below]
        return np.where(np.isnan(y), np.nan, 1 - shares if upper else shares).clip(0, 1)

    def quantiles(self, q: Floats) -> Floats:
        pairs = zip(self.values, self.shares, strict=True)
        return np.array(
            [v[np.searchsorted(p, q.clip(1e-12, 1 - 1e-12)).clip(max=len(v) - 1)] for v, p in pairs]
        )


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
    """f(y) = f_inner(z) · Π_j factor_j(y). `codecs` are those of the inner columns."""

    def __init__(
        self, inner: Distribution, links: Links, codecs: Sequence[Codec], copies: int | None = None
    ) -> None:
        self.inner, self.links, self.codecs, self.copies = inner, links, codecs, copies
        self.axes, self.modelled, self.needs_given = links.axes, inner.modelled, inner.needs_given
        self.completer = Completer(inner, links)

    @cached_property
    def for_ranking(self) -> "Linked":
        return Linked(self.inner, self.links, self.codecs, _RANKING_COPIES)

    def _known(self, rows: Observations) -> Observations:
        """Return the rows with unseen keys kept, and with the keys that their lookups give."""
        return Observations(self.links.deduced(rows.values), rows.intervals)

    def _inward(self, rows: Observations) -> Observations:
        return Observations(self.links.inner(rows.values), rows.intervals)

    def _is_plain(self, rows: Observations, columns: Sequence[int]) -> bool:
        """Tell whether the inner distribution alone answers a question about some columns."""
        return (
            self.links.of.keys().isdisjoint(columns) and not self.links.stranded(rows.values).any()
        )

    def is_on_its_axis(self, j: int) -> bool:
        return j not in self.links.of

    def possible(self, j: int, y: Floats) -> Bools:
        link = self.links.of.get(j)
        if isinstance(link, Trend):
            return np.isfinite(y) & ((y % 1 == 0) | (not link.whole))
        return super().possible(j, y)

    def log_widths(self, rows: Observations) -> Floats:
        """Rank a row that breaks a rule below every row that keeps them all."""
        rows = self._known(rows)
        broken = np.any([link.is_broken(rows.values) for link in self.links.links], axis=0)
        for parent, lookups in self.links.lookups.items():
            if parent >= len(self.axes) - self.links.hidden:
                broken |= np.nansum(rows.values[[link.column for link in lookups]], axis=0) > 1
        return self.inner.log_widths(self._inward(rows)) + np.where(broken, 100.0, 0.0)

    def _refined(
        self, rows: Observations, rng: np.random.Generator, effective: float | None
    ) -> Iterator[Completed]:
        """Yield each row once, with enough copies or as many as the budget allows.

        Enough is so many `effective` ones, or else those that give its density to `_ERROR`.
        """
        count = self.copies or int(
            max(_FIRST_COPIES // (1 if effective is None else 4), 2 * (effective or 0))
        )
        todo = np.arange(len(rows))
        while len(todo):
            cost = _GROWTH * count * len(todo)
            cost += _PATTERN_COPIES * len(list(rows[todo].patterns())) * bool(len(todo) > 1)
            last, again = self.copies or cost > _BUDGET or _GROWTH * count > _MOST_COPIES, []
            for some in self.completer.completed(rows[todo], count, rng):
                enough = (
                    1 / some.effective - 1 / count < _ERROR**2
                    if effective is None
                    else some.effective >= effective
                )
                done = enough | bool(last)
                again.append(todo[some.rows[~done]])
                if done.any():
                    yield Completed(
                        todo[some.rows[done]], some.copies[:, done], some.log_weights[done]
                    )
            todo, count = np.concatenate(again), count * _GROWTH

    def log_integral(self, rows: Observations) -> Floats:
        y = self.links.deduced(rows.values)
        values = self.inner.log_integral(Observations(self.links.inner(y)))
        if np.isinf(y).any():
            values[np.isinf(y).any(axis=0)] = -np.inf
        values += np.where(values > -np.inf, self.links.log_factor(y), 0)
        if np.isnan(y).any() and len(
            stranded := np.flatnonzero(self.links.stranded(y).any(axis=0) & (values > -np.inf))
        ):
            for some in self._refined(Observations(y[:, stranded]), np.random.default_rng(0), None):
                own = stranded[some.rows]
                values[own] += np.where(
                    some.log_density > -np.inf, some.log_density, self._log_unmet(y[:, own])
                )
        return values

    def _log_unmet(self, y: Floats) -> Floats:
        """Return the log density of stranded cells that no copy could meet, as if they broke a rule."""
        total = np.full(y.shape[1], -np.log(_MOST_COPIES))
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
        effective = min(_COPIES_PER_DRAW * repeats, _MOST_COPIES // 2)
        for some in self._refined(rows[stranded], rng, effective):
            owners = np.repeat(np.arange(len(some.rows)), repeats)
            # Systematic resampling repeats a copy as seldom as its weight allows.
            marks = (
                rng.permuted(np.tile(np.arange(repeats), (len(some.rows), 1)), axis=1)
                + rng.random((len(some.rows), 1))
            ) / repeats
            cumulative = some.shares.cumsum(axis=1)
            picks = np.ravel(
                [np.searchsorted(p, m * p[-1]) for p, m in zip(cumulative, marks, strict=True)]
            )
            places = np.flatnonzero(stranded)[some.rows, None] * repeats + np.arange(repeats)
            y[:, places.ravel()] = some.copies[:, owners, picks]
        return y

    def draw_recorded(
        self, codecs: Sequence[Codec], rows: Observations, repeats: int, rng: np.random.Generator
    ) -> Floats:
        """A linked cell follows from its rounded parents. A row is redrawn if that passes an end."""
        known = np.repeat(rows.values, repeats, axis=1)
        y, outside = recorded(self.links, self.codecs, self.draw(rows, repeats, rng), known, rng)
        for _ in range(_REDRAWS):
            if not len(again := np.flatnonzero(outside)):
                break
            drawn = (
                self.draw(rows, len(again), rng)
                if len(rows) == 1
                else self.draw(rows[again // repeats], 1, rng)
            )
            y[:, again], outside[again] = recorded(
                self.links, self.codecs, drawn, known[:, again], rng
            )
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
                values = np.broadcast_to(values, (len(own), values.shape[1]))
                values = np.array([link.value(y[:, own], r) for r in values.T]).T
            yield replace(spread, rows=own, values=values)
        for j, link in self.links.of.items():
            if link.is_exact and len(own := plain[lacking[j, plain]]):
                values = link.value(y[:, own], 0 * own)
                values = np.where(np.isnan(values), link.drawn(y[:, own], 0 * own, rng), values)
                yield Spread(j, own, values[:, None], np.ones((1, 1)))
        for some in self._refined(rows[tangled], rng, _EFFECTIVE_FOR_MEAN):
            own, shares = np.flatnonzero(tangled)[some.rows], some.shares
            for j, cells in enumerate(lacking[:, own]):
                yield Spread(j, own[cells], some.copies[j, cells], shares[cells])

    def marginal(self, j: int, rows: Observations, alone: bool = False) -> Marginal:
        rows, link = self._known(rows.without([j])).without([j]), self.links.of.get(j)
        if not self.links.stranded(rows.values).any():
            if link is None:
                return self.inner.marginal(j, self._inward(rows), alone)
            if isinstance(link, Trend) and not np.isnan(rows.values[link.parents]).any():
                residual = self.inner.marginal(j, self._inward(rows), alone)
                return _Shifted(residual.cells, residual.probabilities, link, rows.values)
        effective = _EFFECTIVE_ALONE if alone else _EFFECTIVE_FOR_ROW
        parts = [
            (some.rows, some.copies[j], some.shares)
            for some in self._refined(rows, np.random.default_rng(0), effective)
        ]
        width = max(part[1].shape[1] for part in parts)
        values, shares = np.full((len(rows), width), np.inf), np.zeros((len(rows), width))
        for own, v, p in parts:
            order = np.argsort(v, axis=1)
            values[own, : v.shape[1]] = np.take_along_axis(v, order, axis=1)
            shares[own, : v.shape[1]] = np.take_along_axis(p, order, axis=1)
        cells = self.axes[j].cells(512)
        places = np.searchsorted((cells.points[1:] + cells.points[:-1]) / 2, values)
        probabilities = np.array(
            [np.bincount(k, p, len(cells.points)) for k, p in zip(places, shares, strict=True)]
        )
        return _Weighted(cells, probabilities, values, shares.cumsum(axis=1))

    def probability(self, rows: Observations) -> Floats:
        rows = self._known(rows)
        if self._is_plain(rows, list(rows.intervals)):
            return self.inner.probability(self._inward(rows))
        return super().probability(rows)

    def moments(self, row: Observations, columns: Sequence[int]) -> tuple[Floats, Floats]:
        if self._is_plain(row := self._known(row), columns):
            return self.inner.moments(self._inward(row), columns)
        return super().moments(row, columns)

    def divergence(self, row: Observations, columns: Sequence[int]) -> float:
        if self._is_plain(row := self._known(row), columns):
            return self.inner.divergence(self._inward(row), columns)
        return super().divergence(row, columns)

    def mean_log_base(self, row: Observations, j: int) -> float:
        if self._is_plain(row := self._known(row), [j]):
            return self.inner.mean_log_base(self._inward(row), j)
        return float(self.axes[j].log_base(self.draws(row)[j]).mean())

    def entropy(self, row: Observations, columns: Sequence[int]) -> float:
        """Where the columns hold their own ancestors, it is the inner one less the mean log factor."""
        known = np.flatnonzero(~np.isnan((row := self._known(row)).values[:, 0])).tolist()
        closed = self.links.ancestry(columns, known)
        hidden = range(len(self.axes) - self.links.hidden, len(self.axes))
        if self.links.stranded(row.values).any() or not closed <= {*columns, *hidden}:
            return super().entropy(row, columns)
        inner = [
            j for j in sorted(closed) if not (j in self.links.of and self.links.of[j].is_exact)
        ]
        factors = self.links.log_factors(self.draws(row))
        return self.inner.entropy(self._inward(row), inner) - float(
            sum(factors[j].mean() for j in closed if j in factors)
        )
