"""Weighted completions of rows in which a linked cell is observed and one of its parents is not.

The row's unknown inner cells are drawn as if the stranded cells were empty. Each stranded link is
then solved for its pivot. By the change of variables from the pivots to the stranded cells, a
copy's weight is

    f_inner(pivots | the other cells) / |det ∂(stranded cells) / ∂(pivots)|,

and the mean weight is the density of the stranded cells given the rest of the row. The pivots are
the cells that move the equations most, so the weights stay even however thin a ridge is.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from anovaspline import kernels
from anovaspline.arrays import Floats, Ints, blocks
from anovaspline.data.observations import Observations
from anovaspline.distribution.distribution import Distribution
from anovaspline.links.link import Relation
from anovaspline.links.pivoting import solved_copies
from anovaspline.links.system import Links

_ERROR = 0.01  # The standard error at which a row's log density stops being refined.
# A row starts with so many copies, and each refinement multiplies them by the next number.
_FIRST_COPIES, _GROWTH = 128, 4
# One refinement makes at most so many copies in all, which takes about a second, and of one row.
_BUDGET, MOST_COPIES = 1 << 20, 1 << 18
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
    """Completes rows under the `inner` distribution and its `links`, with few copies if `rough`."""

    inner: Distribution
    links: Links
    rough: bool = False

    def refined(
        self, rows: Observations, rng: np.random.Generator, effective: float | None = None
    ) -> Iterator[Completed]:
        """Yield each row once, with enough copies or as many as the budget allows.

        Enough is so many `effective` ones, or else those that give its density to `_ERROR`.
        """
        count = max(int(2 * effective), _FIRST_COPIES // _GROWTH) if effective else _FIRST_COPIES
        count, todo = _ROUGH_COPIES if self.rough else count, np.arange(len(rows))
        while len(todo):
            patterns = len(list(rows[todo].patterns())) if len(todo) > 1 else 0
            next_cost = _GROWTH * count * len(todo) + _PATTERN_COPIES * patterns
            last, again = self.rough or next_cost > _BUDGET or _GROWTH * count > MOST_COPIES, []
            for some in self._completed(rows[todo], count, rng):
                variances = 1 / some.effective - 1 / count  # Of the log mean weights.
                done = last | (some.effective >= effective if effective else variances < _ERROR**2)
                own = todo[some.rows]
                again.append(own[~done])
                if done.any():
                    yield Completed(own[done], some.copies[:, done], some.log_weights[done])
            todo, count = np.concatenate(again), count * _GROWTH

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
        stranded = np.flatnonzero(links.stranded(rows.values[:, :1])).tolist()
        # Rows that differ only in their stranded cells, as a marginal's do, share their draws.
        alike = not z.intervals and np.array_equal(z.values, z.values[:, [0] * n], equal_nan=True)
        drawn = self.inner.draw(z[:1] if alike and stranded else z, count, rng)
        if not stranded:
            return links.outer(drawn, known, rng), np.zeros(n * count)
        repeats = n if alike else 1
        z_copies = np.tile(drawn, repeats)
        logs, pivots = np.zeros(n * count), list[int]()
        for parent, lookups in links.lookups.items():
            if parent in self.inner.modelled and any(link.column in stranded for link in lookups):
                p = links.key_probabilities(parent, rows.values)
                owners = np.repeat(np.arange(n), count)
                picks = kernels.choose(p, np.ones(n), owners, rng.random(len(owners)))
                z_copies[parent], pivots = lookups[0].keys[picks], [*pivots, parent]
                logs -= np.log(p[owners, picks])
        free = [j for j in self.inner.modelled if j not in pivots]
        solution = solved_copies(links, self.inner.axes, z_copies, known, free, rng)
        z_copies, solved_for = solution.z, solution.pivots
        failed = np.isnan(z_copies[solved_for]).any(axis=0)
        z_copies[:, failed] = np.tile(drawn, repeats)[:, failed]
        y = links.outer(z_copies, known, rng)
        # Any other trend takes the residual that its cell needs, and any other rule must hold.
        for j in stranded:
            link = links.of[j]
            if j not in solution.columns:
                logs += link.log_factor(y)
                if not link.is_exact:
                    z_copies[j], pivots = link.residual(y), [*pivots, j]
            elif isinstance(link, Relation):
                logs += np.where(link.is_broken(y), -np.inf, np.log1p(-link.chance))
        others = Observations(drawn).without([*pivots, *solved_for])
        with np.errstate(invalid="ignore"):
            logs += self.inner.log_integral(Observations(z_copies)) + solution.log_factors
            logs -= np.tile(self.inner.log_integral(others), repeats)
        return y, np.where(failed | np.isnan(logs), -np.inf, logs)
