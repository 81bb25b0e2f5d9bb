"""The kinds of link. Each replaces one column y by a residual r, given the column's parents.

A link multiplies the density of the residual by a *factor*. For a close link that is the Jacobian
|∂r/∂y|. An exact link has the residual 0, and its factor is the whole of f(y | parents).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from anovaspline.arrays import Bools, Floats, Ints
from anovaspline.axes.axis import Axis
from anovaspline.data.encoding import Codec
from anovaspline.data.times import DAY
from anovaspline.links.evaluation import Formulas
from anovaspline.links.formula import Formula, number

# A link that leaves less of its column's spread is *tight*: it all but gives a lost parent back.
_TIGHT = 0.03
_FEW_DIGITS = 7  # Those that single precision holds. A computed value has more.
CELLS = 512  # A linked column's distribution is resolved on so many cells of its margin.


@dataclass(frozen=True, eq=False, kw_only=True)
class Link(ABC):
    """How a `column` follows from its parents. Its methods take rows y of shape (columns, n).

    Attributes
    ----------
    gain
        The nats per row by which it beats the column's margin. A relation that holds to the last
        digit has no finite gain, and counts the margin's entropy instead.
    left
        The share of the column's spread that is left.
    """

    column: int
    gain: float = 0.0
    left: float = 0.0

    @property
    @abstractmethod
    def parents(self) -> list[int]:
        """The columns that it needs."""

    @property
    def is_exact(self) -> bool:
        """Whether its residual is always 0."""
        return True

    @property
    def is_tight(self) -> bool:
        """Whether it leaves next to nothing of its column's spread."""
        return self.is_exact or self.left < _TIGHT

    @property
    def dimension(self) -> int:
        """The number of its fitted parameters."""
        return 0

    def residual(self, y: Floats) -> Floats:
        """Return r, which is NaN where it is unknown."""
        return np.zeros(y.shape[1])

    @abstractmethod
    def value(self, y: Floats, r: Floats) -> Floats:
        """Return the column's value, given its parents and its residual."""

    def drawn(self, y: Floats, r: Floats, rng: np.random.Generator) -> Floats:
        """Return a draw of the column, given the same."""
        return self.value(y, r)

    @abstractmethod
    def log_factor(self, y: Floats) -> Floats:
        """Return the log of the factor, at rows that have the column and its parents."""

    def is_broken(self, y: Floats) -> Bools:
        """Tell which rows have the column and its parents, and break a relation that is exact."""
        return np.zeros(y.shape[1], dtype=bool)

    @abstractmethod
    def written(self, codecs: Sequence[Codec]) -> str:
        """Return the link as a formula."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Rule(Link):
    """An exact link, which a row breaks with a small `chance`. Its value then comes from `margin`.

    Draws always keep the rule.
    """

    margin: Axis
    chance: float = 0.0

    @abstractmethod
    def implied(self, y: Floats) -> Floats:
        """Return the value that keeps the rule, or NaN where it gives none."""

    def value(self, y: Floats, r: Floats) -> Floats:
        return self.implied(y)


@dataclass(frozen=True, eq=False, kw_only=True)
class Relation(Rule):
    """y = formula(parents), up to the column's own rounding.

    Attributes
    ----------
    unit
        The unit to which the formula's value was rounded, or 0. Like any rounded value, y then has
        a density, which is uniform over one unit, unless the column is of `whole` numbers.
    error, slack
        A value may miss by error · |y| + slack besides, and still keep the rule.
    exported
        A value with few digits may miss by so much, since it has passed through a rounded file.
    bounds
        Those that were stated. Where the formula passes them, y comes from its margin.
    """

    formula: Formula
    unit: float
    whole: bool
    error: float
    slack: float
    exported: float = 0.0
    bounds: Sequence[float] = ()

    @property
    def parents(self) -> list[int]:
        return self.formula.columns

    @property
    def log_height(self) -> float:
        """The log density of a value that keeps the rule, which is 0 for a point mass."""
        return -float(np.log(self.unit)) if self.unit else 0.0

    @cached_property
    def _formula(self) -> Formulas:
        return Formulas([self.formula])

    def implied(self, y: Floats) -> Floats:
        return self._formula(y)[0]

    def _tolerance(self, own: Floats) -> Floats:
        return self.unit / 2 + self.error * np.abs(own) + self.slack

    def log_factor(self, y: Floats) -> Floats:
        own, values = y[self.column], np.full(y.shape[1], np.log1p(-self.chance) + self.log_height)
        if (broken := self.is_broken(y)).any():
            values[broken] = np.log(self.chance) + self.margin.log_base(own[broken])
        if self.bounds:
            implied = self.implied(y)
            beyond = np.abs(
                implied - implied.clip(self.bounds[0], self.bounds[1])
            ) > self._tolerance(implied)
            values[beyond] = self.margin.log_base(own[beyond])
        return values

    def drawn(self, y: Floats, r: Floats, rng: np.random.Generator) -> Floats:
        if self.whole:
            return np.round(self.implied(y))
        return self.implied(y) + self.unit * (rng.random(y.shape[1]) - 0.5)

    def is_broken(self, y: Floats) -> Bools:
        own, known = y[self.column], ~np.isnan(y[[self.column, *self.parents]]).any(axis=0)
        with np.errstate(invalid="ignore"):
            misses = np.abs(own - self.implied(y))
            kept = misses <= self._tolerance(own)
            if (near := ~kept & (misses <= self.exported)).any():
                kept[near] = own[near] == [float(f"{value:.{_FEW_DIGITS}g}") for value in own[near]]
        return known & ~(kept & np.isfinite(own))

    def written(self, codecs: Sequence[Codec]) -> str:
        name, formula = codecs[self.column].name, in_units(self.formula, codecs, self.column)
        return f"{name} = round({formula})" if self.whole and self.left else f"{name} = {formula}"


@dataclass(frozen=True, eq=False, kw_only=True)
class Lookup(Rule):
    """y = values[k] where the `parent` is keys[k]. At any other key, y comes from its margin.

    The `keys` increase, and `shares` are their probabilities.
    """

    parent: int
    keys: Floats
    values: Floats
    shares: Floats

    @property
    def parents(self) -> list[int]:
        return [self.parent]

    def _places(self, y: Floats) -> tuple[Ints, Bools]:
        """Return each row's place among the keys, and whether it has a value there."""
        places = np.searchsorted(self.keys, y[self.parent]).clip(max=len(self.keys) - 1)
        return places, (self.keys[places] == y[self.parent]) & ~np.isnan(self.values[places])

    def implied(self, y: Floats) -> Floats:
        places, listed = self._places(y)
        return np.where(listed, self.values[places], np.nan)

    def drawn(self, y: Floats, r: Floats, rng: np.random.Generator) -> Floats:
        values, cells = self.implied(y), self.margin.cells(CELLS)
        open_rows = np.isnan(values) & ~np.isnan(y[self.parent])
        shares = cells.masses / cells.masses.sum()
        values[open_rows] = rng.choice(cells.points, open_rows.sum(), p=shares)
        return values

    def is_broken(self, y: Floats) -> Bools:
        return np.abs(y[self.column] - self.implied(y)) > 0

    def log_factor(self, y: Floats) -> Floats:
        bases = self.margin.log_base(y[self.column])
        by_chance = np.where(self.margin.is_point_mass(y[self.column]), np.exp(bases), 0)
        kept = np.log1p(self.chance * (by_chance - 1))
        values = np.where(self.is_broken(y), np.log(self.chance) + bases, kept)
        return np.where(self._places(y)[1], values, bases)

    def written(self, codecs: Sequence[Codec]) -> str:
        own, parent = codecs[self.column], codecs[self.parent]
        is_flag = own.labels in ([], [False, True]) and set(self.margin.atoms) == {0, 1}
        if is_flag and len(keys := self.keys[self.values == 1]) == 1:
            key = repr(parent.decode(keys).tolist()[0]) if parent.labels else number(keys[0])
            return f"{own.name} = ({parent.name} is {key})"
        return f"{own.name} = lookup({parent.name})"


def in_units(formula: Formula, codecs: Sequence[Codec], column: int) -> str:
    """Return a formula as text. Where times meet numbers, its seconds are written as days."""
    is_time, names = codecs[column].is_time, [codec.name for codec in codecs]
    coefficients, mixed = list(formula.coefficients), False
    for k, (factor, *others) in enumerate(formula.products):
        if not others and (parent := codecs[factor.column]).is_time != is_time:
            coefficients[k] *= 1 / DAY if is_time else DAY
            names[factor.column] = f"{parent.name} days" if is_time else f"days({parent.name})"
            mixed = True
    constant, seconds = None, abs(formula.constant)
    if is_time:
        in_days = mixed or seconds >= DAY
        constant = f"{number(seconds / DAY)} days" if in_days else f"{number(seconds)} s"
    coefficients = [float(number(c)) for c in coefficients]  # So that a 1 is left out.
    return replace(formula, coefficients=coefficients).written(names, constant)
