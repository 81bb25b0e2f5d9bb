"""Laws whose constant depends on a key, as a price in constant money does on the year.

They have the forms y = x · lookup(key) and y = x + lookup(key). With no x, y ≈ lookup(key) holds
where a number barely varies within a key, as a serial number does within its batch.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from anovaspline.arrays import Floats
from anovaspline.data.sample import Sample
from anovaspline.links.formula import Factor, Form

_GLANCE, _GLANCE_PER_KEY = 128, 2  # The rows in which a law is looked for.
_FEWEST_STEPS = 30  # Between rows with the same key, in which both columns change.
# Within a key, y − x must move by less than these shares: of what y does, and of what y − x does
# between keys.
_OF_THE_COLUMN, _OF_THE_DIFFERENCE = 0.02, 0.2


def keyed_forms(
    sample: Sample, numbers: Sequence[int], keys: Sequence[int]
) -> Iterator[tuple[int, Form]]:
    """Yield each of some `numbers` that another gives but for a constant in each key, and how."""
    for key in keys:
        distinct = len(np.unique(sample.y[key]))
        rows = sample.y[:, : _GLANCE + _GLANCE_PER_KEY * distinct]
        order = np.argsort(rows[key], kind="stable")
        same_key, y = np.diff(rows[key, order]) == 0, rows[list(numbers)]
        with np.errstate(all="ignore"):
            logs = np.log(np.where(y > 0, y, np.nan))
        steps = np.diff(y[:, order])[:, same_key]
        for a in _barely_moving(steps, np.diff(y)):
            if numbers[a] != key:
                yield numbers[a], ((_medians(sample.y[numbers[a]], sample.y, key),),)
        for t, multiplied in ((y, False), (logs, True)):
            for a, b in _moving_together(np.diff(t[:, order])[:, same_key], np.diff(t)):
                yield numbers[a], _form(sample.y, numbers[a], numbers[b], key, multiplied)


def _barely_moving(within: Floats, between: Floats) -> list[int]:
    """Return the columns whose steps `within` a key are far shorter than `between` any rows."""
    (own, _, moves), (anywhere, _, _) = _mean_squares(within), _mean_squares(between)
    tight = np.diag(own) < _OF_THE_COLUMN**2 * np.diag(anywhere)
    return np.flatnonzero(tight & (np.diag(moves) >= _FEWEST_STEPS)).tolist()


def _moving_together(within: Floats, between: Floats) -> list[list[int]]:
    """Return the pairs of columns whose steps agree `within` a key, and not `between` any rows."""
    own, differences, counts = _mean_squares(within)
    tight = (differences < _OF_THE_COLUMN**2 * own) & (counts >= _FEWEST_STEPS)
    np.fill_diagonal(tight, False)
    if not tight.any():
        return []
    own_between, differences_between, _ = _mean_squares(between)
    keyed = differences + 1e-10 * own_between < _OF_THE_DIFFERENCE**2 * differences_between
    return np.argwhere(tight & keyed).tolist()


def _mean_squares(steps: Floats) -> tuple[Floats, Floats, Floats]:
    """Return E a², E (a − b)², and the count of steps in which both move, for all pairs (a, b)."""
    seen, steps = 1.0 * np.isfinite(steps), np.nan_to_num(steps, posinf=0, neginf=0)
    squares, moves, both = steps**2 @ seen.T, 1.0 * (steps != 0), (seen @ seen.T).clip(1)
    return squares / both, (squares + squares.T - 2 * steps @ steps.T) / both, moves @ moves.T


def _form(y: Floats, j: int, parent: int, key: int, multiplied: bool) -> Form:
    """Return the form whose constants are the medians of y / x, or y − x, within each key."""
    with np.errstate(all="ignore"):
        constants = y[j] / y[parent] if multiplied else y[j] - y[parent]
    x, lookup = Factor(parent), _medians(constants, y, key)
    return ((x, lookup),) if multiplied else ((x,), (lookup,))


def _medians(values: Floats, y: Floats, key: int) -> Factor:
    """Return the factor that looks up the median of some values within each key of the rows y."""
    known = np.isfinite(values)
    medians = pd.Series(values[known]).groupby(y[key, known]).median()
    return Factor(key, keys=tuple(medians.index), values=tuple(medians))
