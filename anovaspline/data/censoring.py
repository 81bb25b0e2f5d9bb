"""Cells that are known only to lie in an interval."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from anovaspline.arrays import Bools, Floats
from anovaspline.data.encoding import Codec, factorize
from anovaspline.errors import DataError

_FLAGS = dict.fromkeys(["true", "1", "1.0", "yes"], 1.0) | dict.fromkeys(
    ["false", "0", "0.0", "no"], 0.0
)


@dataclass(frozen=True)
class Censored:
    """How a continuous column is censored. The other column that this names is not modelled.

    Parameters
    ----------
    observed
        A column that is true or 1 where the value is exact. Where it is false or 0, the value is
        only a bound.
    side
        ``"right"`` if the true value lies above that bound, as a survival time does, or ``"left"``
        if it lies below, as under a limit of detection.
    upper
        In place of `observed`: the value lies above this column's, and at or below that of `upper`.
        An empty end is open, and equal ends are an exact value.
    """

    observed: Any = None
    side: str = "right"
    _: KW_ONLY
    upper: Any = None

    def __post_init__(self) -> None:
        if (self.observed is None) == (self.upper is None):
            raise DataError("Censored needs the name of one column: observed= or upper=.")
        if self.side not in ("right", "left"):
            raise DataError(f"side={self.side!r} must be 'right' or 'left'.")
        for key in ("observed", "upper"):
            if getattr(self, key) is not None:
                object.__setattr__(self, key, str(getattr(self, key)))

    @property
    def partner(self) -> str:
        """The name of the other column."""
        return str(self.upper if self.observed is None else self.observed)

    def is_empty(self, values: Any, partner: Any) -> Bools:
        """Tell in which rows nothing is known of the value."""
        own, other = np.asarray(pd.isna(values)), np.asarray(pd.isna(partner))
        return own & other if self.upper else own

    def ends(self, codec: Codec, y: Floats, partner: Any) -> Floats:
        """Return the ends (2, n) of each row's interval, from its encoded value y and its partner.

        They are equal for an exact value, and −∞ and ∞ for an empty cell.
        """
        if self.upper:
            upper = codec.encode(partner)
            ends = np.array(
                [np.where(np.isnan(y), -np.inf, y), np.where(np.isnan(upper), np.inf, upper)]
            )
            if (wrong := np.flatnonzero(ends[0] > ends[1])).size:
                low, high = codec.decode(ends[:, wrong[0]])
                raise DataError(
                    f"Column {codec.name!r} holds {low}, which is above {high} in {self.upper!r}. "
                    "Swap the two, or correct one."
                )
            return ends
        codes, labels = factorize(self.partner, partner)
        if odd := [label for label in labels if str(label).lower() not in _FLAGS]:
            raise DataError(
                f"Column {self.observed!r} holds {odd[0]!r}. It must be true or 1 where "
                f"{codec.name!r} is exact, and false or 0 where that is censored."
            )
        flags = np.array([*(_FLAGS[str(label).lower()] for label in labels), np.nan])[codes]
        if (unflagged := y[np.isnan(flags) & ~np.isnan(y)]).size:
            raise DataError(
                f"Column {self.observed!r} is empty where {codec.name!r} holds "
                f"{codec.decode(unflagged[:1])[0]}. Say there whether that is exact or censored, "
                "or empty both cells."
            )
        ends, side = np.array([y, y]), int(self.side == "right")
        ends[side, flags == 0] = np.inf if side else -np.inf
        return np.where(np.isnan(y), np.array([[-np.inf], [np.inf]]), ends)


def with_intervals(
    y: Floats,
    codecs: Mapping[int, Codec],
    censored: Mapping[str, Censored],
    chunk: Mapping[str, Any],
) -> dict[int, Floats]:
    """Empty the cells of y (columns, n) that are censored, and return each such column's ends.

    A column whose partner is not in the `chunk` is taken as it is.
    """
    intervals = {}
    for j, codec in codecs.items():
        if (how := censored.get(codec.name)) and how.partner in chunk:
            ends = how.ends(codec, y[j], chunk[how.partner])
            exact = ends[0] == ends[1]
            y[j] = np.where(exact, ends[0], np.nan)
            intervals[j] = np.where(exact, np.array([[-np.inf], [np.inf]]), ends)
    return intervals
