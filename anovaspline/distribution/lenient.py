"""A distribution that also takes unseen labels, and empty cells in its given columns.

An unseen label says nothing of the row's other cells. If its column is modelled, it has the
probability that the axis gives it, and is then integrated out as an empty cell is. If its column is
given, it is an empty cell. A row with such cells has the density

    f(y | x_observed) = ∫ f(y | x) p(x_empty | x_observed) dx_empty,

where p is a joint model of the given columns. Over one cell the integral is a sum on a fine grid,
and over several it is a mean over draws from p.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, softmax

from anovaspline.arrays import Bools, Floats, Ints, blocks
from anovaspline.data.observations import Observations
from anovaspline.data.sample import row_keys
from anovaspline.distribution.distribution import Distribution, Marginal, Spread

_DRAWS = 1024  # For a row with several empty given cells.
_BLOCK_COPIES = 1 << 16


@dataclass(frozen=True, eq=False)
class _Mixture:
    """Some `rows`, each as consecutive `copies` whose given cells are complete.

    `logs` is the log of each copy's share times the density of its modelled cells, of shape
    (rows, copies of each).
    """

    rows: Ints
    copies: Observations
    logs: Floats


def _stand_ins(covariates: Distribution, given: Floats) -> tuple[Floats, Floats]:
    """Return completions (columns, k) of one row's given cells, and the share of each."""
    row, empty = Observations(given[:, None]), np.flatnonzero(np.isnan(given))
    if len(empty) > 1:
        return covariates.draw(row, _DRAWS, np.random.default_rng(0)), np.full(_DRAWS, 1 / _DRAWS)
    marginal = covariates.marginal(int(empty[0]), row)
    shares, points = marginal.probabilities[0], marginal.cells.points
    kept = (shares > 0) & np.isfinite(points)
    completions = np.repeat(row.values, kept.sum(), axis=1)
    completions[empty[0]] = points[kept]
    return completions, shares[kept] / shares[kept].sum()


class Lenient(Distribution):
    """A `strict` distribution, extended. `covariates` returns the model of its given columns."""

    def __init__(self, strict: Distribution, covariates: Callable[[], Distribution] | None) -> None:
        self.strict, self.axes, self.modelled = strict, strict.axes, strict.modelled
        self.covariates, self.needs_given = covariates, covariates is None
        self._open = [j for j, axis in enumerate(self.axes) if axis.unseen_mass]

    def strays(self, rows: Observations) -> Bools:
        return self.strict.strays(rows)

    def _emptied(self, rows: Observations) -> Observations:
        """Return the rows with each unseen label made empty."""
        unseen = {j: self.axes[j].is_unseen(rows.values[j]) for j in self._open}
        if not any(mask.any() for mask in unseen.values()):
            return rows
        y = rows.values.copy()
        for j, mask in unseen.items():
            y[j, mask] = np.nan
        return Observations(y, rows.intervals)

    def _lacking(self, rows: Observations) -> Bools:
        """Tell which rows have an empty given cell that can be averaged over."""
        return np.asarray(np.isnan(rows.values[self.given]).any(axis=0) & (not self.needs_given))

    def _mixtures(self, rows: Observations) -> Iterator[_Mixture]:
        """Yield the lacking rows in blocks. Rows with the same given cells share stand-ins."""
        if not len(lacking := np.flatnonzero(self._lacking(rows))):
            return
        assert self.covariates is not None
        keys = row_keys(np.nan_to_num(rows.values[self.given][:, lacking], nan=np.inf))
        _, first, same = np.unique(keys, return_index=True, return_inverse=True)
        for k, members in enumerate(
            np.split(lacking[np.argsort(same)], np.cumsum(np.bincount(same))[:-1])
        ):
            stand_ins, shares = _stand_ins(
                self.covariates(), rows.values[self.given, lacking[first[k]]]
            )
            for some in (
                members[part] for part in blocks(len(members), _BLOCK_COPIES // len(shares) + 1)
            ):
                copies = rows[np.repeat(some, len(shares))]
                copies.values[self.given] = np.tile(stand_ins, len(some))
                logs = np.zeros(len(copies))
                if not np.isnan(copies.values[self.modelled]).all():
                    logs = self.strict.log_integral(copies)
                    logs -= np.where(
                        logs > -np.inf, self.strict.log_integral(copies.without(self.modelled)), 0
                    )
                yield _Mixture(some, copies, logs.reshape(len(some), -1) + np.log(shares))

    def log_integral(self, rows: Observations) -> Floats:
        known = self._emptied(rows)
        if (lacking := self._lacking(known)).any():
            values = np.empty(len(rows))
            values[~lacking] = self.strict.log_integral(known[~lacking])
        else:  # Without a copy of the rows.
            values = self.strict.log_integral(known)
        for mixture in self._mixtures(known):
            values[mixture.rows] = logsumexp(mixture.logs, axis=1)
        for j in set(self._open).intersection(self.modelled):
            unseen = self.axes[j].is_unseen(rows.values[j])
            values[unseen] += self.axes[j].log_base(rows.values[j, unseen])
        return values

    def draw(self, rows: Observations, repeats: int, rng: np.random.Generator) -> Floats:
        rows = self._emptied(rows)
        if not self._lacking(rows).any():
            return self.strict.draw(rows, repeats, rng)
        each = rows[np.repeat(np.arange(len(rows)), repeats)]
        for mixture in self._mixtures(rows):
            for k, (i, logs) in enumerate(zip(mixture.rows, mixture.logs, strict=True)):
                picks = k * len(logs) + rng.choice(len(logs), repeats, p=softmax(logs))
                each.values[:, i * repeats : (i + 1) * repeats] = mixture.copies.values[:, picks]
        return self.strict.draw(each, 1, rng)

    def spreads(self, rows: Observations, rng: np.random.Generator) -> Iterator[Spread]:
        lacking = self._lacking(rows := self._emptied(rows))
        for some, spreads in ((~lacking, self.strict.spreads), (lacking, super().spreads)):
            for spread in spreads(rows[some], rng):
                yield replace(spread, rows=np.flatnonzero(some)[spread.rows])

    def marginal(self, j: int, rows: Observations, alone: bool = False) -> Marginal:
        lacking = self._lacking(rows := self._emptied(rows).without([j]))
        if not lacking.any():
            return self.strict.marginal(j, rows, alone)
        averages = {}
        for mixture in self._mixtures(rows):
            for k, (i, logs) in enumerate(zip(mixture.rows, mixture.logs, strict=True)):
                parts = self.strict.marginal(
                    j, mixture.copies[k * len(logs) : (k + 1) * len(logs)], alone
                )
                averages[i] = softmax(logs) @ parts.probabilities
        probabilities = np.empty((len(rows), len(parts.cells.points)))
        probabilities[list(averages)] = list(averages.values())
        if not lacking.all():
            probabilities[~lacking] = self.strict.marginal(j, rows[~lacking], alone).probabilities
        return Marginal(parts.cells, probabilities)

    def probability(self, rows: Observations) -> Floats:
        lacking, values = self._lacking(rows := self._emptied(rows)), np.empty(len(rows))
        if not lacking.all():
            values[~lacking] = self.strict.probability(rows[~lacking])
        for mixture in self._mixtures(rows):
            each = self.strict.probability(mixture.copies).reshape(mixture.logs.shape)
            values[mixture.rows] = (softmax(mixture.logs, axis=1) * each).sum(axis=1)
        return values

    # These functionals are exact, unless they mix over a given cell and must come from draws.

    def moments(self, row: Observations, columns: Sequence[int]) -> tuple[Floats, Floats]:
        mixes = self._lacking(row := self._emptied(row)).any()
        return super().moments(row, columns) if mixes else self.strict.moments(row, columns)

    def divergence(self, row: Observations, columns: Sequence[int]) -> float:
        mixes = self._lacking(row := self._emptied(row)).any()
        return super().divergence(row, columns) if mixes else self.strict.divergence(row, columns)

    def entropy(self, row: Observations, columns: Sequence[int]) -> float:
        mixes = self._lacking(row := self._emptied(row)).any()
        return super().entropy(row, columns) if mixes else self.strict.entropy(row, columns)
