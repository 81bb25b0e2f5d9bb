"""The formulas of links: sums of products of the parents' powers and logarithms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

LOG = 0.0  # The power that stands for the logarithm, as in Box and Cox's family.
_RAISED = {1.0: "", 2.0: "²", 3.0: "³"}


@dataclass(frozen=True)
class Factor:
    """(x + `shift`) to a `power`, where x is a `column`, or in a spread its `absolute` value.

    The base is held at or above a `floor` far below the data, so that every row has a value. With
    `keys`, which increase, x is instead the one of the `values` that belongs to the nearest key.
    Before all that, x is `held` between two ends.
    """

    column: int
    power: float = 1.0
    shift: float = 0.0
    floor: float = -math.inf
    absolute: bool = False
    keys: Sequence[float] = ()
    values: Sequence[float] = ()
    held: tuple[float, float] = (-math.inf, math.inf)

    def written(self, names: Sequence[str]) -> str:
        """Return the factor as text, without the sign of its power."""
        name, power = names[self.column], abs(self.power)
        if self.keys:
            return f"lookup({name})"
        if power == LOG:
            return f"log({name} + {number(self.shift)})" if self.shift else f"log({name})"
        return f"√{name}" if power == 0.5 else name + _RAISED.get(power, f"^{number(power)}")


type Product = Sequence[Factor]
type Form = tuple[Product, ...]  # A formula without its coefficients.


@dataclass(frozen=True)
class Formula:
    """`constant` + Σ_k coefficients[k] · products[k]."""

    constant: float = 0.0
    coefficients: Sequence[float] = ()
    products: Sequence[Product] = ()

    @property
    def factors(self) -> list[Factor]:
        """Those of all the products."""
        return [factor for product in self.products for factor in product]

    @property
    def columns(self) -> list[int]:
        """The columns that it needs, in order."""
        return sorted({factor.column for factor in self.factors})

    @property
    def is_plain_sum(self) -> bool:
        """Whether it only adds and subtracts columns."""
        plain = all(factor.power == 1 and not factor.keys for factor in self.factors)
        unscaled = {abs(c) for c in self.coefficients} == {1}
        return plain and unscaled and len(self.factors) == len(self.products)

    @property
    def is_simple(self) -> bool:
        """Whether it reads as a law: one product, or distinct columns with round coefficients."""
        are_round = all(float(f"{c:.3g}") == c for c in self.coefficients)
        return len(self.products) == 1 or (are_round and len(self.factors) == len(self.columns))

    @property
    def may_turn(self) -> bool:
        """Whether it may take one value at two values of a column."""
        turning = (f.power == 2 and f.floor < 0 for f in self.factors)
        return len(self.factors) > len(self.columns) or any(turning)

    def written(self, names: Sequence[str], constant: str | None = None) -> str:
        """Return the formula as text. `constant` is the size of its constant, if that has units."""
        parts = [
            (c < 0, written_product(abs(c), product, names))
            for c, product in zip(self.coefficients, self.products, strict=True)
        ]
        if self.constant or not parts:
            parts.append((self.constant < 0, constant or number(abs(self.constant))))
        parts.sort(key=lambda part: part[0])  # Whatever is subtracted comes last.
        text = " ".join(f"{'−' if negative else '+'} {part}" for negative, part in parts)
        return f"−{text[2:]}" if parts[0][0] else text[2:]


def written_product(coefficient: float, product: Product, names: Sequence[str]) -> str:
    """Return a product as text, with the factors of negative power as divisors."""
    above = [factor.written(names) for factor in product if factor.power >= 0]
    below = [factor.written(names) for factor in product if factor.power < 0]
    if coefficient != 1 or not above:
        above.insert(0, number(coefficient))
    return " / ".join([" · ".join(above), *below])


def number(value: float) -> str:
    """Return a coefficient as text, with enough digits to read but not to compute with."""
    return f"{value:.6g}"
