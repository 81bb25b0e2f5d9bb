"""Whole numbers that are codes, as those of firms, patients or districts are.

Rows with the same code are alike in some other column, and rows with neighbouring codes are not.
No smooth function of the number could follow that, so each code gets effects of its own.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from anovaspline.arrays import Floats, normal_scores
from anovaspline.axes.making.levels import broad_measure
from anovaspline.axes.nominal import GroupingCodeAxis
from anovaspline.data.encoding import Codec
from anovaspline.data.keys import are_years
from anovaspline.data.survey import MAX_LEVELS
from anovaspline.data.table import Table
from anovaspline.data.ties import Tally

_FEWEST_CODES = 20  # A spline can pass through fewer values.
_LONE_SHARE = 0.1  # Where more of the rows have a value to themselves, new rows will have new ones.
_ROWS = 8192  # So many show whether rows are alike.
# The variance between neighbouring codes, beyond any trend, must be this share of another column's
# whole variance, and this share of its variance within a code. It must be so many standard errors.
_OF_THE_WHOLE, _OF_THE_REST, _ERRORS = 0.1, 0.2, 6
_COMMONEST = 0.2  # A value with more of the rows is the mode of a count.
_SLIPS = 0.05  # The share of the codes that may have a second value of a fact about them.
_ROWS_PER_COLUMN = 20  # With fewer, a regression on the other columns is too noisy to help.
_RIDGE = 0.01  # It keeps the rounding error of an exact relation from passing for a residual.
_LEVELS = 3  # A column of labels is judged on so many of its commonest.


def find_codes(table: Table, tallies: Mapping[int, Tally]) -> list[int]:
    """Return which of some columns of numbers are codes.

    Those with most values go first. One that they determine, as a firm does its year of founding,
    is a fact about them and stays a number.
    """
    y, found = table.sample.y[:, :_ROWS], list[int]()
    for j in sorted(tallies, key=lambda j: -len(tallies[j].values)):
        free = _may_be_codes(tallies[j]) and not any(_determines(y[k], y[j]) for k in found)
        if free and _others_jump(table, j):
            found.append(j)
    return found


def _determines(key: Floats, y: Floats) -> bool:
    pairs = np.unique((key + 1j * y)[~np.isnan(key + y)])
    return 0 < len(pairs) <= (1 + _SLIPS) * len(np.unique(pairs.real))


def _may_be_codes(tally: Tally) -> bool:
    """Tell whether a column holds many whole numbers, nearly all of which recur."""
    counts, rows = tally.counts, tally.counts.sum()
    if not _FEWEST_CODES <= len(counts) <= MAX_LEVELS or (tally.values % 1).any():
        return False
    if are_years(tally.values):  # A later year should follow the last one.
        return False
    return bool(np.sum(counts == 1) <= _LONE_SHARE * rows and counts.max() <= _COMMONEST * rows)


def _others_jump(table: Table, j: int) -> bool:
    """Tell whether some other column jumps from each of column j's values to the next.

    With m_k its mean at the k-th value, m_(k−1) − 2 m_k + m_(k+1) has the variance 6 τ² beyond
    what the variance σ² within a value explains, and a smooth trend adds next to nothing.
    """
    y = table.sample.y[:, :_ROWS]
    y = y[:, ~np.isnan(y[j])]
    for x in _other_columns(table, y, j):
        seen = ~np.isnan(x)
        _, codes, counts = np.unique(y[j, seen], return_inverse=True, return_counts=True)
        if len(counts) < _FEWEST_CODES or seen.sum() < 2 * len(counts):
            continue
        means = np.bincount(codes, x[seen]) / counts
        within = np.sum((x[seen] - means[codes]) ** 2) / (seen.sum() - len(counts))
        chance = np.convolve(1 / counts, [1, 4, 1], "valid") / 6
        # The median of a χ² with one degree of freedom is 0.455, and a few jumps do not move it.
        weights, squares = 1 / chance / np.sum(1 / chance), np.diff(means, 2) ** 2 / 6
        typical = np.quantile(squares, 0.5, weights=weights, method="inverted_cdf") / 0.455
        rough = min(typical, weights @ squares) - within * weights @ chance
        error = 2 * within * np.linalg.norm(weights * chance)
        if rough > max(_OF_THE_WHOLE * x[seen].var(), _OF_THE_REST * within, _ERRORS * error):
            return True
    return False


def _other_columns(table: Table, y: Floats, j: int) -> Iterator[Floats]:
    """Yield the other numbers' normal scores, their residuals, and indicators of the labels.

    A subject's own level may show only once growth with time has been taken out.
    """
    codecs = table.rows.codecs
    others = [k for k in range(len(codecs)) if k != j and not np.isnan(y[k]).all()]
    scores = np.array([normal_scores(y[k]) for k in others if not codecs[k].labels])
    yield from scores
    if 1 < len(scores) < y.shape[1] / _ROWS_PER_COLUMN:
        z = np.nan_to_num(scores)
        precision = np.linalg.inv(z @ z.T / z.shape[1] + _RIDGE * np.eye(len(z)))
        yield from np.where(np.isnan(scores), np.nan, precision @ z)
    for k in (k for k in others if codecs[k].labels):
        levels, counts = np.unique(y[k, ~np.isnan(y[k])], return_counts=True)
        for level in levels[np.argsort(-counts, kind="stable")[: min(_LEVELS, len(levels) - 1)]]:
            yield np.where(np.isnan(y[k]), np.nan, y[k] == level)


def code_axis(codec: Codec, tally: Tally) -> GroupingCodeAxis:
    """Return the axis of some codes. New ones have the share of those that were seen once."""
    unseen = max(np.sum(tally.counts == 1), 0.5) / tally.counts.sum()
    return GroupingCodeAxis(
        atoms=tally.values,
        atom_masses=tally.weights / tally.n,
        unseen=float(unseen),
        elsewhere=broad_measure(codec, tally.values),
    )
