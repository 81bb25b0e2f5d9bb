"""The natural ends of a column: values that it plainly does not pass, though undeclared."""

import numpy as np

from anovaspline.arrays import Bools, Floats
from anovaspline.data.encoding import Codec
from anovaspline.data.kinds import Discrete, Periodic
from anovaspline.data.table import bounds_of
from anovaspline.data.ties import Tally
from anovaspline.data.times import DAY

_FEWEST_ROWS = 10  # In fewer, the values may well all have one sign by chance.
# A column holds shares of one of these wholes if it lies between 0 and that, and if its least value
# and its 98th percentile are at least 70% of the whole apart. The percentile ignores a long tail.
_WHOLES, _FILLED, _STRAGGLERS = (1.0, 100.0), 0.7, 0.02
_SCALE = 10  # Whole numbers that span no more than this are the points of a scale.
# The data stop short if their outermost k rows span less than 1.5 times what the next k do. The
# ratio is about 1 at an edge, and about 3 in a Gaussian tail.
_EDGE_ROWS, _EDGE_RATIO = 50, 1.5
_NEXT_ROWS = 7  # A value that should have so many rows has none once in 1,100 tables.


def natural_ends(codec: Codec, tally: Tally, atoms: Floats, extent: Floats) -> tuple[float, float]:
    """Return the ends beyond which a density has next to no mass, or ±∞.

    They are 0 for a column of one sign, 1 or 100 for shares, midnight for times of day, and an atom
    that is the least or the greatest value, as at a top code.
    """
    (least, greatest), lower, upper = extent.tolist(), -np.inf, np.inf
    if tally.counts.sum() < _FEWEST_ROWS and not codec.form:
        return lower, upper
    if codec.storage != "datetime":
        lower, upper = 0.0 if least >= 0 else lower, 0.0 if greatest <= 0 else upper
    if codec.form and codec.storage == "timedelta" and greatest < DAY:
        upper = max(DAY - 1, greatest)
    if not codec.is_time and least >= 0:
        high = tally.quantile(1 - _STRAGGLERS)[0]
        upper = next((w for w in _WHOLES if least + _FILLED * w <= high and greatest <= w), upper)
    return least if least in atoms else lower, greatest if greatest in atoms else upper


def stops_dead(counts: Floats) -> Bools:
    """Tell at which ends of two or more tied values the next one is conspicuously absent."""
    return counts[[0, -1]] ** 2 / np.maximum(counts[[1, -2]], 1) >= _NEXT_ROWS  # A geometric trend.


def drawn_ends(codec: Codec, tally: Tally, atoms: Floats, extent: Floats) -> tuple[float, float]:
    """Return the ends that draws keep to: those declared, the natural ones, and edges of the data.

    A density should leave about 1 / n of its mass beyond an edge, since the true end lies a little
    further out. A draw there is as likely to be impossible.
    """
    if isinstance(codec.kind, Periodic):
        return -np.inf, np.inf
    (lower, upper), declared = natural_ends(codec, tally, atoms, extent), bounds_of(codec)
    n, (least, greatest) = tally.counts.sum(), extent.tolist()
    if isinstance(codec.kind, Discrete) and greatest - least <= _SCALE:
        lower, upper = least, greatest
    elif n >= 2 * _FEWEST_ROWS and len(tally.values) > 1:
        spread, share = tally.spread(-np.inf, np.inf), min(_EDGE_ROWS / n, 0.25)
        low, high = (
            np.abs(np.diff(spread.quantile(*q)))
            for q in ([0, share, 2 * share], [1, 1 - share, 1 - 2 * share])
        )
        edges = np.array([outer < _EDGE_RATIO * inner for outer, inner in (low, high)])
        lower, upper = np.where(edges | stops_dead(tally.counts), extent, [lower, upper]).tolist()
    lower, upper = np.where(np.isfinite(declared), declared, [lower, upper]).tolist()
    return lower, upper
