"""Weighted completions of rows in which a linked cell is observed and one of its parents is not.

The row's unknown inner cells are drawn as if the stranded cells were empty. Each stranded link is
then solved for its pivot. By the change of variables from the pivots to the stranded cells, a
copy's weight is

    f_inner(pivots | the other cells) / |det ∂(stranded cells) / ∂(pivots)|,

and the mean weight is the density of the stranded cells given the rest of the row. The pivots are
the cells that move the equations most, so the weights stay even however thin a ridge is.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from anovaspline import kernels
from anovaspline.arrays import Bools, Floats, Ints, blocks
from anovaspline.data.observations import Observations
from anovaspline.distribution.distribution import Distribution
from anovaspline.distribution.lone import lone_cell, traced_copies
from anovaspline.links.link import Relation
from anovaspline.links.pivoting import solved_copies
from anovaspline.links.system import Links

_ERROR = 0.01  # The standard error at which a row's log density stops being refined.
# A row starts with so many copies, and each refinement multiplies them by the next number.
_FIRST_COPIES, _GROWTH = 128, 4
# A call refines rows until it has made so many copies in all, or so many of one row. A copy costs
# more with each link, so the budget is divided among up to so many of them.
_BUDGET, MOST_COPIES, _COSTLY_LINKS = 1 << 22, 1 << 18, 4
_PATTERN_COPIES = 1 << 13  # Each pattern of gaps costs about as much as so many copies.
_ROUGH_COPIES = 16
_BLOCK_COPIES = 1 << 16


@dataclass(frozen=True, eq=False)
class Completed:
    """Some `rows`, as outer `copies` (columns, rows, k) with `log_weights` (rows, k)."""

    rows: Ints
    copies: Floats
    log_weights: Floats

    @property
    def log_density(self) -> Floats:
        """The log mean weight of each row."""
        return logsumexp(self.log_weights, axis=1) - np.log(self.log_weights.shape[1])

    @property
    def shares(self) -> Floats:
        """The weights scaled to sum to 1, or equal ones in a row that has none."""
        return kernels.normalise(np.maximum(self.log_weights, -1e300))[0]

    @property
    def effective(self) -> Floats:
        """Kish's effective number of copies of each row."""
        return np.where(self.log_density > -np.inf, 1 / np.square(self.shares).sum(axis=1), 1)

    def resampled(self, repeats: int, rng: np.random.Generator) -> Floats:
        """Return so many copies of each row, of equal weight: (columns, rows · repeats).

        Systematic resampling repeats a copy as seldom as its weight allows.
        """
        n, cumulative = len(self.rows), self.shares.cumsum(axis=1)
        strata = rng.permuted(np.tile(np.arange(repeats), (n, 1)), axis=1)
        marks = (strata + rng.random((n, 1))) / repeats
        picks = [np.searchsorted(p, m * p[-1]) for p, m in zip(cumulative, marks, strict=True)]
        return self.copies[:, np.arange(n).repeat(repeats), np.ravel(picks)]


@dataclass(frozen=True, eq=False)
class Completer:
    """Completes rows under the `inner` distribution and its `links`, with few copies if `rough`.

    `covariates` returns the model of any given columns.
    """

    inner: Distribution
    links: Links
    covariates: Callable[[], Distribution] | None
    rough: bool = False

    def refined(
        self, rows: Observations, rng: np.random.Generator, effective: float | None = None
    ) -> Iterator[Completed]:
        """Yield each row once, with enough copies or as many as the budget allows.

        Enough is so many `effective` ones, or else those that give its density to `_ERROR`.
        """
        count = max(int(2 * effective), _FIRST_COPIES // _GROWTH) if effective else _FIRST_COPIES
        count, pending = _ROUGH_COPIES if self.rough else count, np.arange(len(rows))
        spent, budget = 0, _BUDGET // min(len(self.links.links), _COSTLY_LINKS)
        while len(pending):
            patterns = len(list(rows[pending].patterns())) if len(pending) > 1 else 0
            spent += count * len(pending)
            next_cost = _GROWTH * count * len(pending) + _PATTERN_COPIES * patterns
            last = self.rough or spent + next_cost > budget or _GROWTH * count > MOST_COPIES
            again = []
            for some in self._completed(rows[pending], count, rng):
                variances = 1 / some.effective - 1 / count  # Of the log mean weights.
                done = last | (some.effective >= effective if effective else variances < _ERROR**2)
                own = pending[some.rows]
                again.append(own[~done])
                if done.any():
                    yield Completed(own[done], some.copies[:, done], some.log_weights[done])
            pending, count = np.concatenate(again), count * _GROWTH

    def _completed(
        self, rows: Observations, count: int, rng: np.random.Generator
    ) -> Iterator[Completed]:
        """Yield blocks of the rows, each with `count` copies."""
        stranded = self.links.stranded(rows.values).any(axis=0)
        groups = [np.flatnonzero(~stranded)]
        if stranded.any():
            groups += [np.flatnonzero(stranded)[group] for _, group in rows[stranded].patterns()]
        for group in groups:
            for block in blocks(len(group), max(_BLOCK_COPIES // count, 1)):
                y, logs = self._copies(rows[group[block]], count, rng)
                yield Completed(group[block], y.reshape(len(y), -1, count), logs.reshape(-1, count))

    def _copies(
        self, rows: Observations, count: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Return `count` outer copies of each of some like rows, and their log weights."""
        links, n = self.links, len(rows)
        z = Observations(links.inner(rows.values), rows.intervals)
        known = np.repeat(rows.values, count, axis=1)
        if not (stranded := np.flatnonzero(links.stranded(rows.values[:, :1])).tolist()):
            return links.outer(self.inner.draw(z, count, rng), known, rng), np.zeros(n * count)
        if not self.rough and (lone := lone_cell(self.inner, links, rows)) is not None:
            return traced_copies(self.inner, links, lone, rows.values, count, rng)
        # Rows that differ only in their stranded cells, as a marginal's do, share their draws.
        alike = not z.intervals and np.array_equal(z.values, z.values[:, [0] * n], equal_nan=True)
        drawn, logs = self._proposed(z[:1] if alike else z, count, rng)
        drawn, logs = (np.tile(drawn, n), np.tile(logs, n)) if alike else (drawn, logs)

        keyed, keys, log_chances = self._with_keys(drawn, rows, stranded, rng)
        solution = solved_copies(links, self.inner.axes, keyed, known, keys, rng)
        failed, moved = np.isnan(solution.z).any(axis=0), solution.moved
        z_copies, moved[keys] = np.where(failed, drawn, solution.z), True
        y = links.outer(z_copies, known, rng)
        logs += solution.log_factors - log_chances
        # Any other trend takes the residual that its cell needs, and any other rule must hold.
        for j in stranded:
            link = links.of[j]
            if j not in solution.columns:
                logs += link.log_factor(y)
                z_copies[j], moved[j] = link.residual(y), not link.is_exact
            elif isinstance(link, Relation):
                logs += np.where(link.is_broken(y), -np.inf, np.log1p(-link.chance))
        # Unless they differ in what moved, like rows share the integral over those cells too.
        shared = alike and bool((moved == moved[:, :1]).all())
        with np.errstate(invalid="ignore"):
            logs += self._log_moved(z_copies, drawn, moved, count if shared else n * count)
        return y, np.where(failed | np.isnan(logs), -np.inf, logs)

    def _proposed(
        self, z: Observations, count: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Return copies of some inner rows with every cell drawn, and their log weights.

        An empty given cell x is drawn without regard to the observed modelled cells o, since it may
        be moved. The copy then has the weight f(o | x) / f(o).
        """
        inner, given = self.inner, self.inner.given
        if not (self.covariates and np.isnan(z.values[given]).any()):
            return inner.draw(z, count, rng), np.zeros(len(z) * count)
        copies = z[np.arange(len(z)).repeat(count)]
        copies.values[given] = self.covariates().draw(Observations(z.values[given]), count, rng)
        logs = self._log_conditional(copies.values) - inner.log_integral(z).repeat(count)
        return inner.draw(copies, 1, rng), logs

    def _log_conditional(self, z: Floats) -> Floats:
        """Return the log density of the known modelled cells, in rows with every given cell."""
        rows = Observations(z)
        return self.inner.log_integral(rows) - self.inner.log_integral(
            rows.without(self.inner.modelled)
        )

    def _with_keys(
        self, drawn: Floats, rows: Observations, stranded: list[int], rng: np.random.Generator
    ) -> tuple[Floats, list[int], Floats]:
        """Redraw each key that has a stranded lookup, from those that its lookups allow.

        Return the copies, those keys, and the log chance of each copy's draws.
        """
        z, keys, log_chances = drawn.copy(), [], np.zeros(drawn.shape[1])
        owners = np.arange(len(rows)).repeat(drawn.shape[1] // len(rows))
        for key, lookups in self.links.lookups.items():
            if any(link.column in stranded for link in lookups):
                p = self.links.key_probabilities(key, rows.values)
                picks = kernels.choose(p, np.ones(len(p)), owners, rng.random(len(owners)))
                z[key], log_chances = lookups[0].keys[picks], log_chances + np.log(p[owners, picks])
                keys.append(key)
        return z, keys, log_chances

    def _log_moved(self, z: Floats, drawn: Floats, moved: Bools, distinct: int) -> Floats:
        """Return the log density of each copy's `moved` cells, given the rest of the copy.

        The rest repeats after so many `distinct` copies. A given cell x that moved from x′ has the
        density p(x), and changes that of the rest from f(rest | x′) to f(rest | x).
        """
        given, repeats = self.inner.given, z.shape[1] // distinct
        rest = np.where(moved, np.nan, drawn)[:, :distinct]
        if not moved[given].any():
            after, before = (self.inner.log_integral(Observations(rows)) for rows in (z, rest))
            return after - np.tile(before, repeats)
        assert self.covariates is not None
        log_p, other_given = self.covariates().log_integral, Observations(rest[given])
        rest[given] = drawn[given, :distinct]
        before = self._log_conditional(rest) + log_p(other_given)
        return self._log_conditional(z) + log_p(Observations(z[given])) - np.tile(before, repeats)
