"""The `Penalty` interface."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from anovaspline.arrays import Floats

type Family = Literal["regular", "degrees", "irregular", "terms"]


@dataclass(frozen=True)
class Candidates:
    """Models that compete. Each array has one entry for each model.

    Attributes
    ----------
    family
        ``"regular"``: one partition of each size and one degree for all its pieces.
        ``"degrees"``: the same, with a degree for each piece.
        ``"irregular"``: every partition on a grid.
        ``"terms"``: moves of the term search, where `loglik` and `dimension` are what one adds.
    n
        The number of rows, or Kish's effective number under weights.
    loglik
        The maximised log-likelihood, summed over the rows.
    dimension
        The number D_m of free parameters.
    pieces
        The number D of pieces. In the term search it is `dimension` + 1.
    log_count
        The logarithm of the number of models like this one: Castellan's L_m D_m.
    grid
        The number N_n of cells in the finest partition.
    """

    family: Family
    n: float
    loglik: Floats
    dimension: Floats
    pieces: Floats
    log_count: Floats
    grid: int = 1


class Penalty(ABC):
    """A price for complexity. The chosen model maximises ``loglik - penalty``.

    A subclass is a frozen dataclass whose fields have defaults and JSON values.
    """

    @abstractmethod
    def __call__(self, candidates: Candidates) -> Floats:
        """Return the penalty of each model in nats, n · pen(m). Infinity rules a model out."""
