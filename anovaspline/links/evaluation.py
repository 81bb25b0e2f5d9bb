"""The values of many formulas at once, from one compiled loop that computes each factor once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from anovaspline.arrays import Floats, Ints, compiled, logarithm
from anovaspline.links.formula import LOG, Factor, Formula, Product

_ROWS = 128  # All the factors at so many rows stay in the processor's cache.


class _Packed(NamedTuple):
    """Formulas as flat arrays. Each of the `ends` says where one item's parts stop."""

    columns: Ints
    numbers: Floats
    key_ends: Ints
    cuts: Floats
    values: Floats
    factors: Ints
    product_ends: Ints
    coefficients: Floats
    formula_ends: Ints
    constants: Floats


@compiled
def _factor(x: Floats, numbers: Floats, cuts: Floats, values: Floats, out: Floats) -> None:
    power, shift, floor, absolute, low, high = numbers
    for i in range(len(x)):
        held = low if x[i] < low else high if x[i] > high else x[i]
        out[i] = abs(held) if absolute else held
    for i in range(len(x) if len(values) else 0):
        if out[i] == out[i]:
            out[i] = values[np.searchsorted(cuts, out[i])]
    for i in range(len(x)):
        out[i] = floor if out[i] + shift < floor else out[i] + shift
    if power == LOG:
        for i in range(len(x)):
            out[i] = logarithm(out[i])
    elif power == 2:
        for i in range(len(x)):
            out[i] *= out[i]
    elif power != 1:
        for i in range(len(x)):
            out[i] **= power


@compiled
def _evaluate(y: Floats, formulas: _Packed, out: Floats) -> None:
    table, product = np.empty((len(formulas.columns), _ROWS)), np.empty(_ROWS)
    for start in range(0, y.shape[1], _ROWS):
        count = min(_ROWS, y.shape[1] - start)
        for f, j in enumerate(formulas.columns):
            a, b = formulas.key_ends[f], formulas.key_ends[f + 1]
            cuts, values = formulas.cuts[a : max(a, b - 1)], formulas.values[a:b]
            _factor(y[j, start : start + count], formulas.numbers[f], cuts, values, table[f])
        for k in range(len(out)):
            total = out[k, start : start + count]
            for i in range(count):
                total[i] = formulas.constants[k]
            for p in range(formulas.formula_ends[k], formulas.formula_ends[k + 1]):
                a, b = formulas.product_ends[p], formulas.product_ends[p + 1]
                value, coefficient = table[formulas.factors[a]], formulas.coefficients[p]
                for f in formulas.factors[a + 1 : b]:
                    for i in range(count):
                        product[i] = value[i] * table[f, i]
                    value = product
                for i in range(count):
                    total[i] += coefficient * value[i]


class Formulas:
    """Some formulas, ready to be evaluated together."""

    def __init__(self, formulas: Sequence[Formula]) -> None:
        products = [product for formula in formulas for product in formula.products]
        places: dict[Factor, int] = {}
        used = [
            places.setdefault(factor, len(places)) for product in products for factor in product
        ]
        numbers = [(f.power, f.shift, f.floor, f.absolute, *f.held) for f in places]
        keyed = [np.array(factor.keys) for factor in places if factor.keys]
        self._packed = _Packed(
            np.array([factor.column for factor in places], dtype=int),
            np.array(numbers, dtype=float).reshape(-1, 6),
            _ends([len(factor.keys) for factor in places]),
            np.concatenate([[], *((keys + np.r_[keys[1:], np.inf]) / 2 for keys in keyed)]),
            np.array([value for factor in places for value in factor.values], dtype=float),
            np.array(used, dtype=int),
            _ends([*map(len, products)]),
            np.array([c for formula in formulas for c in formula.coefficients], dtype=float),
            _ends([len(formula.products) for formula in formulas]),
            np.array([formula.constant for formula in formulas], dtype=float),
        )

    def __call__(self, y: Floats) -> Floats:
        """Return the values (formulas, n) at the rows y, with NaN where a needed column has it."""
        out = np.empty((len(self._packed.constants), y.shape[1]))
        _evaluate(np.ascontiguousarray(y), self._packed, out)
        return out


def _ends(counts: Sequence[int]) -> Ints:
    return np.array([0, *counts]).cumsum()


def value_of(formula: Formula, y: Floats) -> Floats:
    """Return one formula at the rows y."""
    return Formulas([formula])(y)[0]


def values_of(products: Sequence[Product], y: Floats) -> Floats:
    """Return some products of factors at the rows y, of shape (products, n)."""
    return Formulas([Formula(0.0, (1.0,), (product,)) for product in products])(y)
