"""The grid on which components are shown."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from anovaspline.anova.record import Record
from anovaspline.arrays import Floats
from anovaspline.data.sources import as_array
from anovaspline.errors import DataError, TooLargeError
from anovaspline.space.design import Subset
from anovaspline.terms import check_names

MAX_GRID_CELLS = 1 << 26  # Half a gigabyte of floats.
_GRID = {1: 201, 2: 81, 3: 41}  # Points along each axis, by the largest order shown.
_HIGHER_ORDER_GRID = 11


def make_grid(record: Record, terms: Sequence[Subset], grid: Any) -> dict[int, Floats]:
    """Return the encoded points at which to show each column of some terms.

    `grid` is `None`, a number of points, or a dict from names to such numbers or to coordinates.
    """
    default = _GRID.get(max(map(len, terms)), _HIGHER_ORDER_GRID)
    chosen = {}
    if isinstance(grid, Mapping):
        chosen = {str(name): points for name, points in grid.items()}
    elif grid is not None:
        default = grid
    check_names(chosen, [codec.name for codec in record.codecs], "grid=")
    wishes = {j: chosen.get(record.codecs[j].name, default) for s in terms for j in s}
    for wish in wishes.values():
        if np.ndim(wish) != 1 and not (isinstance(wish, Integral) and int(wish) > 1):
            raise DataError(
                f"grid has {wish!r}. Give a size of at least 2, or a dict of sizes or coordinates."
            )
    axes = record.estimate.space.axes
    counts = {j: len(w) if np.ndim(w) else axes[j].grid_length(w) for j, w in wishes.items()}
    if (cells := sum(math.prod(int(counts[j]) for j in s) for s in terms)) > MAX_GRID_CELLS:
        raise TooLargeError(
            f"The grid has {cells:,} cells, and the limit is {MAX_GRID_CELLS:,}. "
            "Use a smaller grid=."
        )
    return {
        j: np.ascontiguousarray(record.codecs[j].encode(as_array(wish), wrap=False))
        if np.ndim(wish)
        else axes[j].grid(wish)
        for j, wish in sorted(wishes.items())
    }
