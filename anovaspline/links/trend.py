"""Close links, in which a column is a formula of its parents plus a residual times a spread."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.data.encoding import Codec
from anovaspline.links.evaluation import Formulas
from anovaspline.links.formula import LOG, Factor, Formula, Product, written_product
from anovaspline.links.link import Link, Relation, in_units

# A spread grows by √2 where a parent is this share of its range beyond the data.
_WIDENING = 0.25


@dataclass(frozen=True, eq=False, kw_only=True)
class Trend(Link):
    """A close link: r = (t(y) − μ) / σ, where μ is the `formula` and log σ is `log_spread`.

    μ follows its formula beyond the data. σ is held at the ends of the parents' ranges, and is then
    widened by √(1 + Σ d²), where d is a parent's distance beyond its range in quarters of that.

    Attributes
    ----------
    widest
        The greatest log σ, so that a rare mix of parents does not multiply their effects on it.
    ranges
        The least and the greatest of each parent, of shape (parents, 2).
    logged
        Two values between which t is the logarithm, or none if it is the identity. Outside them it
        continues along its tangents, so that it maps the whole line onto the whole line.
    whole
        Whether y and r are whole numbers. Then r = y − round(μ).
    decimals
        Those of r, so that floating-point noise does not tell equal residuals apart.
    """

    formula: Formula
    log_spread: Formula
    widest: float
    ranges: Floats
    logged: Sequence[float] = ()
    whole: bool
    decimals: int

    @property
    def parents(self) -> list[int]:
        return self.formula.columns

    @property
    def is_exact(self) -> bool:
        return False

    @property
    def dimension(self) -> int:
        return len(self.formula.products) + len(self.log_spread.products)

    @property
    def is_difference(self) -> bool:
        """Whether r is a plain sum or difference of columns, and so lies on their grid."""
        return self.formula.is_plain_sum and not (self.logged or self.log_spread.products)

    @cached_property
    def _alone(self) -> Trends:
        return Trends([self])

    def residual(self, y: Floats) -> Floats:
        return self._alone.inward(y)[0][0]

    def value(self, y: Floats, r: Floats) -> Floats:
        (μ,), (σ,) = self._alone.locations_and_scales(y)
        t = μ + σ * r
        if not self.logged:
            return t
        held = t.clip(*np.log(self.logged))
        return np.exp(held) * (1 + t - held)

    def log_factor(self, y: Floats) -> Floats:
        return self._alone.inward(y)[1][0]

    def written(self, codecs: Sequence[Codec]) -> str:
        name, names = codecs[self.column].name, [codec.name for codec in codecs]
        if not self.logged:
            return f"{name} ≈ {in_units(self.formula, codecs, self.column)}"
        if any(factor.power != LOG or factor.shift for factor in self.formula.factors):
            return f"log({name}) ≈ {self.formula.written(names)}"
        pairs = zip(self.formula.factors, self.formula.coefficients, strict=True)
        powers = [replace(factor, power=power) for factor, power in pairs]
        scale = float(f"{np.exp(self.formula.constant):.4g}")
        return f"{name} ≈ {written_product(scale, powers, names)}"


class Trends:
    """Some trends, whose arrays have the shape (trends, n)."""

    def __init__(self, trends: Sequence[Trend]) -> None:
        self.columns = np.array([trend.column for trend in trends], dtype=int)
        parts = (trend.formula for trend in trends), *zip(*map(_spreads, trends), strict=True)
        self._formulas = Formulas([formula for part in parts for formula in part])
        self._widest = np.array([trend.widest for trend in trends])[:, None]
        self._whole = np.flatnonzero([trend.whole for trend in trends])
        self._logged = np.flatnonzero([bool(trend.logged) for trend in trends])
        self._ends = np.array([t.logged for t in trends if t.logged]).reshape(-1, 2).T[:, :, None]
        self._decimals = {k: t.decimals for k, t in enumerate(trends) if t.is_difference}

    def locations_and_scales(self, y: Floats) -> tuple[Floats, Floats]:
        """Return μ and σ."""
        μ, log_σ, squares = self._formulas(y).reshape(3, len(self.columns), y.shape[1])
        σ = np.exp(np.minimum(log_σ, self._widest)) * np.sqrt(squares)
        if len(self._whole):
            μ[self._whole], σ[self._whole] = μ[self._whole].round(), 1
        return μ, σ

    def inward(self, y: Floats) -> tuple[Floats, Floats]:
        """Return the residuals, and the log factors."""
        (μ, σ), t = self.locations_and_scales(y), y[self.columns]
        with np.errstate(all="ignore"):
            log_factors = -np.log(σ)
            if len(self._logged):
                own = t[self._logged]
                held = np.minimum(np.maximum(own, self._ends[0]), self._ends[1])
                logs = np.log(held)
                t[self._logged] = logs + (own - held) / held
                log_factors[self._logged] -= logs
            r = (t - μ) / σ
            for k, decimals in self._decimals.items():
                r[k] = r[k].round(decimals) + 0.0
        return r, log_factors


def _spreads(trend: Trend) -> tuple[Formula, Formula]:
    """Return a trend's log σ with the parents held within their ranges, and its 1 + Σ d²."""
    ranges = dict(zip(trend.parents, map(tuple, trend.ranges.tolist()), strict=True))
    products = [[replace(f, held=ranges[f.column]) for f in p] for p in trend.log_spread.products]
    squares, weights = list[Product](), list[float]()
    for j, (low, high) in ranges.items():
        squares.append([Factor(j, 2.0, -low, held=(-np.inf, low))])
        squares.append([Factor(j, 2.0, -high, held=(high, np.inf))])
        weights += [(_WIDENING * (high - low) or 1) ** -2] * 2
    return replace(trend.log_spread, products=products), Formula(1.0, weights, squares)


Numeric = Relation | Trend  # The links that have a formula.
