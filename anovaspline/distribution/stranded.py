"""Weighted completions of rows in which a linked cell is observed and one of its parents is not.

The row's unknown inner cells are drawn as if the stranded cells were empty. Each stranded link is
then solved for its pivot. By the change of variables from the pivots to the stranded cells, a
copy's weight is

    f_inner(pivots | the other cells) / |det ∂(stranded cells) / ∂(pivots)|,

and the mean weight is the density of the stranded cells given the rest of the row. The pivots are
the cells that move the equations most, so the weights stay even however thin a ridge is.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from anovaspline import kernels
from anovaspline.arrays import Floats, Ints, blocks
from anovaspline.data.observations import Observations
from anovaspline.distribution.distribution import Distribution
from anovaspline.links.link import Numeric, Relation, Trend
from anovaspline.links.solving import Equations, ends_of, is_whole, nearest_point_mass
from anovaspline.links.system import Links

_BLOCK_COPIES = 1 << 16
_TYPICAL = 64  # The copies on which the pivots are chosen.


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


@dataclass(frozen=True, eq=False)
class Completer:
    """Completes rows under the `inner` distribution and its `links`."""

    inner: Distribution
    links: Links

    def completed(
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
        links, n = self.links, len(rows)
        z = Observations(links.inner(rows.values), rows.intervals)
        known = np.repeat(rows.values, count, axis=1)
        stranded = np.flatnonzero(links.stranded(rows.values[:, :1])).tolist()
        # Rows that differ only in their stranded cells, as those of a marginal do, share their draws.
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
        z_copies, slopes, solved_for, solved = self._solved(z_copies, known, stranded, pivots, rng)
        failed = np.isnan(z_copies[solved_for]).any(axis=0)
        z_copies[:, failed] = np.tile(drawn, repeats)[:, failed]
        y = links.outer(z_copies, known, rng)
        # Any other trend takes the residual that its cell needs, and any other rule must hold.
        for j in stranded:
            link = links.of[j]
            if j not in solved:
                logs += link.log_factor(y)
                if not link.is_exact:
                    z_copies[j], pivots = link.residual(y), [*pivots, j]
            elif isinstance(link, Relation):
                logs += np.where(link.is_broken(y), -np.inf, np.log1p(-link.chance))
        others = Observations(drawn).without([*pivots, *solved_for])
        with np.errstate(invalid="ignore"):
            logs += self.inner.log_integral(Observations(z_copies)) - slopes
            logs -= np.tile(self.inner.log_integral(others), repeats)
        return y, np.where(failed | np.isnan(logs), -np.inf, logs)

    def _solved(
        self,
        z: Floats,
        known: Floats,
        stranded: Sequence[int],
        held: Sequence[int],
        rng: np.random.Generator,
    ) -> tuple[Floats, Floats, list[int], list[int]]:
        """Solve the stranded links of numbers, without moving the cells that are `held`.

        Return the copies, the log determinants, the pivots and the columns that were solved for.
        """
        links, axes, n = self.links, self.inner.axes, z.shape[1]
        numeric = [
            link
            for link in map(links.of.get, stranded)
            if isinstance(link, Relation) or (isinstance(link, Trend) and not link.whole)
        ]
        observed = np.flatnonzero(~np.isnan(known[:, 0])).tolist()
        cells = [
            j
            for j in sorted(links.ancestry((link.column for link in numeric), observed))
            if j in self.inner.modelled
            and j not in held
            and axes[j].size > 1
            and not links.codecs[j].labels
        ]
        if not cells:
            return z, np.zeros(n), [], []
        # A rounded value stands for any within half a unit.
        windows = [link.unit if isinstance(link, Relation) else 0.0 for link in numeric]
        targets = known[[link.column for link in numeric]]
        few = slice(None, None, max(n // _TYPICAL, 1))
        chosen, pivots = Equations(links, axes, numeric, known[:, few], targets[:, few]).pivots(
            z[:, few], cells
        )
        if not pivots:
            return z, np.zeros(n), [], []
        whole = [is_whole(axes[j]) for j in pivots]
        if not any(whole):
            targets = targets + np.array(windows)[:, None] * (rng.random(targets.shape) - 0.5)
        solved: list[Numeric] = [numeric[k] for k in chosen]
        equations = Equations(links, axes, solved, known, targets[chosen])
        z, slopes, roots = _a_root(equations, z, pivots, rng)
        smooth = ~np.array(whole)
        for j in pivots:
            if is_whole(axes[j]) or len(axes[j].atoms):
                nearest = nearest_point_mass(axes[j], z[j])
                snapped = np.abs(nearest - z[j]) < (
                    np.inf if is_whole(axes[j]) else 1e-7 * equations.spreads([j])
                )
                z[j] = np.where(snapped, nearest, z[j])
                if len(pivots) == 1:  # A point mass has no Jacobian.
                    slopes[snapped] = 1
        # A whole pivot meets its equation with a probability, and the others with a density.
        moved = np.flatnonzero(np.nan_to_num(slopes[:, :, smooth]).any(axis=(0, 2)))[: smooth.sum()]
        heights = sum(
            link.log_height
            for k, link in enumerate(solved)
            if k not in moved and isinstance(link, Relation)
        )
        with np.errstate(invalid="ignore"):
            log_determinants = np.linalg.slogdet(
                slopes[:, moved][:, :, smooth][:, :, : len(moved)]
            )[1]
        return (
            z,
            log_determinants - np.log(roots) - heights,
            pivots,
            [link.column for link in solved],
        )


def _a_root(
    equations: Equations, z: Floats, pivots: Sequence[int], rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """Return a solution for each copy, its slopes, and among how many it was chosen at random.

    A formula that may turn is solved from both ends of the first pivot's range.
    """
    if not any(link.formula.may_turn for link in equations.stranded):
        return *equations.solved(z, pivots), np.ones(z.shape[1])
    found = []
    for end in ends_of(equations.axes[pivots[0]]):
        start = z.copy()
        start[pivots[0]] = end
        found.append(equations.solved(start, pivots))
    (first, first_slopes), (second, second_slopes) = found
    two = np.abs(first - second)[pivots[0]] > 1e-6 * equations.spreads(pivots[:1])
    other = np.where(two, rng.random(len(two)) < 0.5, np.isnan(first[pivots[0]]))
    return (
        np.where(other, second, first),
        np.where(other[:, None, None], second_slopes, first_slopes),
        1.0 + two,
    )
