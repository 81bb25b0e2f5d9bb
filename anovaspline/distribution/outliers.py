"""How far a row lies from a density's mass, judged in three ways at once.

The density alone is a poor judge of real outliers. It varies by many nats among ordinary rows, with
every heap and ridge, and it does not say how far away the mass is. So a row is also ranked by its
distance to the mass, and by the tails in which its cells lie. The three surprises are added, as in
Fisher's method. On the benchmark tables the sum ranks outliers better than any one or two do.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from anovaspline.arrays import Bools, Floats, blocks
from anovaspline.axes.axis import holds_labels
from anovaspline.data.observations import Observations
from anovaspline.distribution.anomaly import tail_probabilities
from anovaspline.distribution.density import Density

_DRAWS, _REFERENCE_DRAWS = 4096, 4096  # Those that stand for the mass, and those to rank among.
_NEIGHBOURS = 8  # The distance to the mass is the mean over so many of the nearest draws.
_TAIL_DRAWS = 20  # Beyond so many of the greatest, a rank gives way to their mean excess.
_STEEP = 7.0  # Nats of surprise beyond which the density's counts only by its logarithm.
_BLOCK_ROWS = 512
# A gross row is far from the nearest tenth of at most so many rows: by Tukey's outer fence on the
# logarithm of that distance. At most this share of the rows is gross.
_CROWD, _CROWD_ROWS, _OUTER_FENCE, _MOST_GROSS = 0.1, 2048, 3, 0.1
_LEAST_GAP = 3.0  # Standard deviations from that tenth, since ties can bring the fence to nothing.


@dataclass(frozen=True, eq=False)
class Crowd:
    """Some rows y (columns, n), with each number's `centre` and `spread`, and its `labels`."""

    y: Floats
    centre: Floats
    spread: Floats
    labels: Bools

    @classmethod
    def of(cls, labels: Bools, y: Floats) -> Self:
        """Return the crowd of these rows, which may have empty cells."""
        known = np.ma.masked_invalid(y)
        spread = known.std(axis=1, keepdims=True).filled(0)
        return cls(y, known.mean(axis=1, keepdims=True).filled(0), spread + (spread == 0), labels)

    def distances(self, y: Floats, count: int) -> Floats:
        """Return each row's mean distance to so many of its nearest in the crowd.

        Numbers are standardised. Two labels that differ are as far apart as two numbers are on
        average. The squared distance is the mean over the cells that a row has. Where its neighbour
        lacks a number, that adds what it would on average.
        """
        theirs = ((self.y - self.centre) / self.spread)[~self.labels]
        right = np.vstack([np.nan_to_num(theirs**2, nan=1), -2 * np.nan_to_num(theirs)])
        parts = [np.empty(0)]
        for rows in blocks(y.shape[1], _BLOCK_ROWS):
            own = ((y[:, rows] - self.centre) / self.spread)[~self.labels].clip(-1e100, 1e100)
            squares = np.vstack([~np.isnan(own), np.nan_to_num(own)]).T @ right
            squares += np.nansum(own**2, axis=0)[:, None]
            for mine, others in zip(y[self.labels, rows], self.y[self.labels], strict=True):
                squares += 2 * (np.abs(mine[:, None] - others) > 0)
            nearest = np.maximum(np.partition(squares, count - 1)[:, :count], 0)
            cells = np.maximum((~np.isnan(y[:, rows])).sum(axis=0), 1)
            parts.append(np.sqrt(nearest).mean(axis=1) / np.sqrt(cells))
        return np.concatenate(parts)

    def extremity(self, y: Floats) -> Floats:
        """Return each row's mean, over its cells, of −log the crowd's share that is as extreme."""
        surprises = []
        for own, others, labelled in zip(y, np.sort(self.y), self.labels, strict=True):
            below, within = np.searchsorted(others, own), np.searchsorted(others, own, "right")
            counts = within - below if labelled else np.minimum(within, len(others) - below)
            surprises.append(np.where(np.isnan(own), 0, -np.log((counts + 0.5) / len(others))))
        return np.sum(surprises, axis=0) / np.maximum((~np.isnan(y)).sum(axis=0), 1)


def _nominal(density: Density) -> Bools:
    axes = density.section.distribution.axes
    return np.array([*map(holds_labels, density.codecs, axes, strict=True)])


def gross_rows(density: Density, y: Floats) -> Bools:
    """Tell which rows are so far from the rest that a model should not learn from them.

    A tenth of the table is their measure, so they cannot hide each other by lying together. Labels
    and atoms take no part, since a model learns a rare one without harm.
    """
    axes = density.section.distribution.axes
    at_atoms = [axis.atom_index(np.nan_to_num(own)) >= 0 for axis, own in zip(axes, y, strict=True)]
    y = np.where(np.array(at_atoms) | _nominal(density)[:, None], np.nan, y)
    cells = (~np.isnan(y)).sum(axis=0)
    if not len(some := np.random.default_rng(0).permutation(np.flatnonzero(cells))[:_CROWD_ROWS]):
        return cells > 0
    distances = Crowd.of(_nominal(density), y[:, some]).distances(y, int(_CROWD * len(some)) + 1)
    logs = np.log(distances + 1e-300)
    low, high, most = np.quantile(logs[cells > 0], [0.25, 0.75, 1 - _MOST_GROSS])
    fence = max(high + _OUTER_FENCE * (high - low), most + 1e-9)
    return (logs > fence) & (distances * np.sqrt(cells) > _LEAST_GAP)


def _surprise(scores: Floats, reference: Floats) -> Floats:
    """Return −log the share of a sorted `reference` that is as high as each score.

    Beyond the reference it grows only as a logarithm, so that no one view outvotes the others.
    """
    shares = 1 - np.searchsorted(reference, scores) / len(reference)
    top = reference[-_TAIL_DRAWS:]
    excess = np.maximum(scores - top[0], 0) / (top.mean() - top[0] + 1e-9)
    return np.log1p(excess) - np.log(np.maximum(shares, _TAIL_DRAWS / len(reference)))


class Outlyingness:
    """The scores of rows under a joint `density`, from draws with some `seed`."""

    def __init__(self, density: Density, seed: int) -> None:
        self.density, self.seed, section = density, seed, density.section
        rng, self._shown = np.random.default_rng(seed), list(section.shown)
        count = _DRAWS + _REFERENCE_DRAWS
        drawn = Observations(
            section.distribution.draw_recorded(density.codecs, section.fixed, count, rng)
        )
        drawn = drawn[~section.distribution.strays(drawn)]
        self._crowd = Crowd.of(_nominal(density)[self._shown], drawn.values[self._shown, :_DRAWS])
        self._references = np.sort(self._views(reference := drawn[_DRAWS:]))
        self._totals = np.sort(self._total(reference))

    def _views(self, rows: Observations) -> Floats:
        y = rows.values[self._shown]
        return np.array([self._crowd.distances(y, _NEIGHBOURS), self._crowd.extremity(y)])

    def _total(self, rows: Observations) -> Floats:
        p = tail_probabilities(self.density.section, self.density.codecs, rows, self.seed)
        own = -np.log(np.maximum(p, 1e-300))
        own = np.minimum(own, _STEEP) + np.log1p(np.maximum(own - _STEEP, 0))
        return own + sum(map(_surprise, self._views(rows), self._references, strict=True))

    def __call__(self, rows: Observations) -> Floats:
        """Return about −log the chance that a draw is as outlying as each row."""
        return _surprise(self._total(rows), self._totals)
