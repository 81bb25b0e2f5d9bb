"""The `Partition` interface."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from anovaspline.arrays import Floats


@dataclass(frozen=True)
class Observed:
    """What a partition may know about a column.

    Attributes
    ----------
    values, weights
        The distinct values in increasing order, and how many rows each stands for.
    lower, upper
        The interval to cut: the declared bounds, or else the sample's range.
    max_pieces
        The most pieces that a family should offer: n / log n, and none finer than the rounding.
    """

    values: Floats
    weights: Floats
    lower: float
    upper: float
    max_pieces: int


class Partition(ABC):
    """One partition of an interval, or a family from which the penalty chooses.

    A subclass is a frozen dataclass whose fields have defaults and JSON values.

    Attributes
    ----------
    is_grid
        If true, the one candidate is a grid, and the family is every partition on that grid.
    own_units
        If true, it sees and cuts the column in its own units. Otherwise a column with a
        `transform` is seen and cut on the transformed scale.
    """

    is_grid: ClassVar[bool] = False
    own_units: ClassVar[bool] = False

    @abstractmethod
    def candidates(self, column: Observed) -> Sequence[Floats]:
        """Return the family's members, coarsest first.

        Each is an array of increasing breaks from `column.lower` to `column.upper`.
        """
