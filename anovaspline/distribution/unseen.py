"""A distribution that also takes labels which its data did not hold.

Such a label says nothing of the row's other cells. If its column is modelled, it has the
probability that the axis gives it, and is then integrated out as an empty cell is. If its column is
given, it is taken to be like one of the known levels, each with the same chance.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp, softmax

from anovaspline.arrays import Bools, Floats
from anovaspline.data.observations import Observations
from anovaspline.distribution.distribution import Distribution, Marginal

_STAND_INS = 256  # At most so many levels, or combinations of them, are averaged over.


class WithUnseen(Distribution):
    """The distribution of the `seen` labels, extended to the others. It draws only seen ones."""

    def __init__(self, seen: Distribution) -> None:
        self.seen, self.axes, self.modelled = seen, seen.axes, seen.modelled

    def _unseen(self, rows: Observations, columns: Sequence[int]) -> dict[int, Bools]:
        """Return the rows in which each of these columns has an unseen label, if there are any."""
        masks = {j: self.axes[j].is_unseen(rows.values[j]) for j in columns}
        return {j: mask for j, mask in masks.items() if mask.any()}

    def _emptied(self, rows: Observations) -> Observations:
        """Return the rows with the unseen labels of modelled columns made empty."""
        if not (unseen := self._unseen(rows, self.modelled)):
            return rows
        y = rows.values.copy()
        for j, mask in unseen.items():
            y[j, mask] = np.nan
        return Observations(y, rows.intervals)

    def _stand_ins(self, rows: Observations) -> tuple[Bools, Observations, Floats]:
        """Return which rows are given an unseen label, and copies of them with levels instead.

        With the copies comes the log density of each one's modelled cells, as (rows, copies).
        """
        unseen = self._unseen(rows, self.given)
        novel = np.any([np.zeros(len(rows), dtype=bool), *unseen.values()], axis=0)
        count = min(math.prod(len(self.axes[j].atoms) for j in unseen), _STAND_INS)
        copies = rows[np.repeat(np.flatnonzero(novel), count)]
        for j, mask in unseen.items():
            levels = np.resize(np.random.default_rng(j).permutation(self.axes[j].atoms), count)
            np.copyto(
                copies.values[j], np.tile(levels, novel.sum()), where=np.repeat(mask[novel], count)
            )
        if not unseen:
            return novel, copies, np.empty((0, 1))
        logs = self.seen.log_integral(copies) - self.seen.log_integral(
            copies.without(self.modelled)
        )
        return novel, copies, logs.reshape(-1, count)

    def log_integral(self, rows: Observations) -> Floats:
        known = self._emptied(rows)
        novel, _, logs = self._stand_ins(known)
        values = np.empty(len(rows))
        values[~novel] = self.seen.log_integral(known[~novel] if novel.any() else known)
        if novel.any():
            values[novel] = logsumexp(logs, axis=1) - np.log(logs.shape[1])
        for j, mask in self._unseen(rows, self.modelled).items():
            values[mask] += self.axes[j].log_base(rows.values[j, mask])
        return values

    def draw(self, rows: Observations, repeats: int, rng: np.random.Generator) -> Floats:
        rows = self._emptied(rows)
        novel, copies, logs = self._stand_ins(rows)
        if not novel.any():
            return self.seen.draw(rows, repeats, rng)
        noise = rng.gumbel(size=(len(logs), repeats, logs.shape[1]))
        picks = (logs[:, None] + noise).argmax(axis=2) + logs.shape[1] * np.arange(len(logs))[
            :, None
        ]
        y, drawn = np.repeat(rows.values, repeats, axis=1), np.repeat(novel, repeats)
        given = y[self.given]
        y[:, drawn] = copies.values[:, picks.ravel()]
        y = self.seen.draw(Observations(y), 1, rng)
        y[self.given] = given
        return y

    def marginal(self, j: int, rows: Observations, alone: bool = False) -> Marginal:
        rows = self._emptied(rows).without([j])
        novel, copies, logs = self._stand_ins(rows)
        marginal = self.seen.marginal(j, rows, alone)
        for k, i in enumerate(np.flatnonzero(novel)):
            parts = self.seen.marginal(
                j, copies[k * logs.shape[1] : (k + 1) * logs.shape[1]], alone
            )
            marginal.probabilities[i] = softmax(logs[k]) @ parts.probabilities
        return marginal

    # The functionals are exact, unless they mix over an unseen label and must come from draws.

    def probability(self, rows: Observations) -> Floats:
        if self._unseen(rows, self.given):
            return super().probability(self._emptied(rows))
        return self.seen.probability(self._emptied(rows))

    def moments(self, row: Observations, columns: Sequence[int]) -> tuple[Floats, Floats]:
        if self._unseen(row, self.given):
            return super().moments(self._emptied(row), columns)
        return self.seen.moments(self._emptied(row), columns)

    def divergence(self, row: Observations, columns: Sequence[int]) -> float:
        if self._unseen(row, self.given):
            return super().divergence(self._emptied(row), columns)
        return self.seen.divergence(self._emptied(row), columns)
