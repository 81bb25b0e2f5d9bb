"""Regular, quantile, given and irregular partitions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar

import numpy as np

from anovaspline.arrays import Floats, weighted_quantile
from anovaspline.errors import DataError, TooLargeError
from anovaspline.partitions.partition import Observed, Partition

MAX_PIECES = 1000
MAX_GRID = 400  # The programme fits every interval of a grid, and this one has 80,000.
_DEFAULT_GRID = 128
# Past 100 pieces, neighbouring numbers give all but the same risk, so they grow by a tenth.
_DEFAULT_COUNTS = (*range(1, 101), *(round(100 * 1.1**k) for k in range(1, 17)))


def _check_size(size: object, what: str, limit: int) -> int:
    if not isinstance(size, Integral) or int(size) < 1:
        raise DataError(f"{what}={size!r} must be a positive whole number.")
    if int(size) > limit:
        raise TooLargeError(f"{what}={size} is past the limit. Use at most {limit}.")
    return int(size)


@dataclass(frozen=True)
class _Sized(Partition):
    pieces: int | Sequence[int] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.pieces, Iterable):
            counts = sorted({_check_size(size, "pieces", MAX_PIECES) for size in self.pieces})
            if not counts:
                raise DataError(f"pieces={self.pieces!r} is empty. Give at least one size.")
            object.__setattr__(self, "pieces", tuple(counts))
        elif self.pieces is not None:
            object.__setattr__(self, "pieces", _check_size(self.pieces, "pieces", MAX_PIECES))

    def _counts(self, column: Observed) -> Sequence[int]:
        if self.pieces is None:
            return [size for size in _DEFAULT_COUNTS if size <= column.max_pieces]
        return [self.pieces] if isinstance(self.pieces, int) else self.pieces


@dataclass(frozen=True)
class Regular(_Sized):
    """Pieces of equal width.

    Parameters
    ----------
    pieces
        Their number, a range of numbers to choose from, or `None` to choose freely.
    """

    def candidates(self, column: Observed) -> list[Floats]:
        return [np.linspace(column.lower, column.upper, k + 1) for k in self._counts(column)]


@dataclass(frozen=True)
class Quantile(_Sized):
    """Pieces with equal shares of the rows.

    Parameters
    ----------
    pieces
        Their number, a range of numbers to choose from, or `None` to choose freely.
    """

    def candidates(self, column: Observed) -> list[Floats]:
        shares = (np.arange(1, k) / k for k in self._counts(column))
        inner = (weighted_quantile(column.values, column.weights, q) for q in shares)
        return [np.unique(np.r_[column.lower, points, column.upper]) for points in inner]


@dataclass(frozen=True)
class Breaks(Partition):
    """Pieces between given points, in the column's own units. The ends may be left out."""

    points: Sequence[float] = ()
    own_units: ClassVar[bool] = True

    def __post_init__(self) -> None:
        points = np.asarray(self.points, dtype=float)
        if points.ndim != 1 or not np.isfinite(points).all() or (np.diff(points) <= 0).any():
            raise DataError(f"Breaks({self.points!r}) must be finite and strictly increasing.")
        _check_size(max(len(points) - 1, 1), "pieces", MAX_PIECES)
        object.__setattr__(self, "points", tuple(points.tolist()))

    def candidates(self, column: Observed) -> list[Floats]:
        return [np.unique(np.r_[column.lower, self.points, column.upper])]


@dataclass(frozen=True)
class Irregular(Partition):
    """Every partition whose breaks lie on a regular grid.

    Parameters
    ----------
    grid
        The number of cells, Castellan's N_n. By default it is n / log n, up to 128.
    """

    grid: int | None = None
    is_grid: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.grid is not None:
            object.__setattr__(self, "grid", _check_size(self.grid, "grid", MAX_GRID))

    def candidates(self, column: Observed) -> list[Floats]:
        cells = self.grid or min(column.max_pieces, _DEFAULT_GRID)
        return [np.linspace(column.lower, column.upper, cells + 1)]
