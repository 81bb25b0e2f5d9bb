"""What a user may declare about a column."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from numbers import Real
from typing import Any

from anovaspline.errors import DataError


def plain(value: Any) -> Any:
    """Return a level as a JSON value."""
    if hasattr(value, "dtype") and value.dtype.kind in "biuf":
        return value.item()
    return value if isinstance(value, bool | int | float) else str(value)


def _check_bounds(lower: Any, upper: Any) -> None:
    # Times may be written in many ways, and are compared once they are encoded.
    numbers = all(isinstance(bound, int | float) for bound in map(plain, (lower, upper)))
    if numbers and not lower < upper:
        raise DataError(f"{lower=} must be below {upper=}.")


@dataclass(frozen=True)
class Continuous:
    """A column with a density.

    Parameters
    ----------
    lower, upper
        Bounds outside which the density is zero. `None` is unbounded.
    basis, partition
        This column's own, in place of those given to `fit`.
    transform
        The scale on which splines are laid out: ``"auto"``, ``"identity"`` (or `None`),
        ``"asinh"`` or ``"log"``.
    atoms
        Values with a probability of their own: ``"auto"``, a list, or `None`.
    """

    lower: Any = None
    upper: Any = None
    _: KW_ONLY
    basis: Any = None
    partition: Any = None
    transform: str | None = "auto"
    atoms: Any = "auto"

    def __post_init__(self) -> None:
        if (transform := self.transform) not in ("auto", "identity", "asinh", "log", None):
            raise DataError(f"{transform=} must be 'auto', 'identity', 'asinh' or 'log'.")
        if not isinstance(self.atoms, str):
            atoms = () if self.atoms is None or self.atoms is False else self.atoms
            listed = [atoms] if isinstance(atoms, Real) else atoms
            object.__setattr__(self, "atoms", tuple(sorted(map(float, listed))))
        elif self.atoms != "auto":
            raise DataError(f"atoms={self.atoms!r} must be 'auto', None or a list of numbers.")
        _check_bounds(self.lower, self.upper)


@dataclass(frozen=True)
class Categorical:
    """A column of labels.

    Parameters
    ----------
    levels
        The labels. By default they are those in the data, and text may have others besides.
    other
        Pool rare and unseen labels into one level, ``"(other)"``, with positive mass.
    missing_level
        Model an empty cell as a level.
    ordered
        Whether effects are smoothed along the order of the levels. `None` follows the column's
        type.
    open
        Whether there may be other labels than the `levels`. A fit adds those that it sees, and
        leaves some mass for the rest.
    """

    levels: Sequence[Any] | None = None
    _: KW_ONLY
    other: bool = False
    missing_level: bool = False
    ordered: bool | None = None
    open: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        if self.levels is not None:
            levels = tuple(map(plain, self.levels))
            if not levels or len(set(levels)) < len(levels):
                raise DataError(f"levels={levels!r} must list at least one label, each once.")
            object.__setattr__(self, "levels", levels)


@dataclass(frozen=True)
class Discrete:
    """Counts and ratings: whole numbers.

    Parameters
    ----------
    lower, upper
        The least and the greatest value that can occur. Without `lower`, the column is
        non-negative if all the observed values are.
    """

    lower: int | None = None
    upper: int | None = None

    def __post_init__(self) -> None:
        for name in ("lower", "upper"):
            if (bound := getattr(self, name)) is not None:
                if not (isinstance(bound, Real) and float(bound).is_integer()):
                    raise DataError(f"{name}={bound!r} must be a whole number, or None.")
                object.__setattr__(self, name, int(float(bound)))
        _check_bounds(self.lower, self.upper)


@dataclass(frozen=True)
class Periodic:
    """An angle or a time of day: a density on [`start`, `start` + `period`) that wraps round."""

    period: float
    start: float = 0

    def __post_init__(self) -> None:
        if isinstance(self.period, timedelta):
            object.__setattr__(self, "period", self.period.total_seconds())
        numbers = isinstance(self.period, Real) and isinstance(self.start, Real)
        if not (numbers and self.period > 0 and math.isfinite(self.period + self.start)):
            raise DataError(f"{self} needs a finite start and a positive, finite period.")


Kind = Continuous | Categorical | Discrete | Periodic  # A plain union, which `isinstance` takes.
