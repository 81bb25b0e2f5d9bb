"""The trends of a column: formulas for its mean and its spread, on its own scale or in logs."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import entr

from anovaspline.arrays import Bools, Floats
from anovaspline.links.evaluation import value_of
from anovaspline.links.finding.forms import Forms
from anovaspline.links.finding.regression import QUICK, Regression, log_student, student_scale
from anovaspline.links.formula import LOG, Factor, Form, Formula
from anovaspline.links.trend import Trend

_WILD = 6  # A normal column's standard deviation is 1.5 median deviations, and a log-normal's 3.6.
_SMALL_SIZES = 0.1  # The logarithm of a column's size levels off among this share of its values.
_MOST_FLATTENING = 1e-3  # Of a slope. A trend that leaves more is no law, and needs no round slope.
# The spread is a regression of log(|error| + c · scale). The constant c tames small errors, and
# flattens the slopes by the second number.
_TAMING, _FLATTENED_BY = 0.25, 1.5
_MOSTLY, _GLANCE = 0.5, 64  # The share of the rows, and the rows on which to rule that out.
# In logarithms, σ stops at this quantile of its values. A wider one would swamp the column's mean.
_WIDEST = 0.98
_FINEST = 1e-4  # Of a column's spread: the unit that an unrounded column's ties are credited with.
_DIGITS = 12  # Those of a difference that floating-point arithmetic leaves intact.


def rescaled_trends(forms: Forms, j: int, allowed: Bools) -> Iterator[Trend]:
    """Yield column j's trends in some `allowed` factors whose errors grow with the column."""
    y = forms.y[j]
    if forms.least[j] > 0:
        form = forms.sum(np.log(y), allowed, QUICK)
        if fit := forms.fitted(np.log(y), form):
            ends = forms.floor(j), float(np.nanmax(forms.sample.y[j]))
            yield trend(forms, j, form, fit, ends)
    if _is_wild(y) and allowed.any():
        yield from _proportional(forms, j, allowed)


def _is_wild(y: Floats) -> bool:
    """Tell whether a column's standard deviation is many times the typical deviation."""
    y = y[~np.isnan(y)]
    return bool(y.std() > _WILD * np.median(np.abs(y - np.median(y))))


def _proportional(forms: Forms, j: int, allowed: Bools) -> Iterator[Trend]:
    """Yield a linear trend whose errors are in proportion to the closest parent's size, if any.

    Over several orders of magnitude, equal weights would fit the few largest rows alone.
    """
    parent = forms.closest(j, set(forms.owners[allowed].tolist()))
    sizes = np.abs(forms.y[parent])
    shift = float(np.quantile(sizes[sizes > 0], _SMALL_SIZES))
    log_size = Factor(parent, LOG, shift, absolute=True)
    w = np.nan_to_num(forms.w / (sizes + shift) ** 2)
    w /= w.mean()
    form = forms.sum(forms.y[j], allowed & (forms.powers == 1), QUICK, w)
    if parent in Formula(products=form).columns and (fit := forms.fitted(forms.y[j], form, w=w)):
        log_spread = _centred(Formula(0.0, (1.0,), ((log_size,),)), forms.y[:, fit.rows])
        yield trend(forms, j, form, fit, log_spread=log_spread)


def may_be_mostly_equal(forms: Forms, j: int) -> bool:
    """Tell at a glance whether column j often equals another, other than at its median."""
    rows = forms.y[:, :_GLANCE]
    others = rows[forms.numbers[forms.numbers != j]]
    equal = (others == rows[j]) & (rows[j] != np.nanmedian(forms.y[j]))
    return bool(equal.mean(axis=1).max(initial=0) >= _MOSTLY * 2 / 3)


def mostly_equal(forms: Forms, j: int, parents: Collection[int]) -> Trend | None:
    """Return y ≈ x if a parent is y itself in most rows, as a total is its one usual part.

    The residual then has an atom at 0, which a trend with fitted slopes would smear.
    """
    y, column = forms.y[j], forms.columns[j]
    numbers = sorted(set(parents).intersection(forms.least))
    equal, both = forms.y[numbers] == y, ~np.isnan(forms.y[numbers] - y)
    shares = (equal @ forms.w) / (both @ forms.w + 1e-300)
    if not numbers or (share := shares.max()) < _MOSTLY:
        return None
    parent, rows = numbers[shares.argmax()], equal[shares.argmax()]
    # An equal row has the density of one unit of rounding, and any other about that of the margin.
    log_height = -math.log(max(column.rounding, _FINEST * np.nanstd(y)))
    log_margin = np.average(column.candidates[0]().log_base(y[rows]), weights=forms.w[rows])
    gain = float(share * (log_height - log_margin) - entr([share, 1 - share]).sum())
    link = _trend(forms, j, Formula(0.0, (1.0,), ((Factor(parent),),)), Formula(), ())
    return replace(link, gain=gain, left=math.exp(-max(gain, 0)))


def _trend(
    forms: Forms, j: int, formula: Formula, log_spread: Formula, logged: Sequence[float]
) -> Trend:
    parents, largest = forms.sample.y[formula.columns], np.nanmax(np.abs(forms.y[j]))
    log_spreads = value_of(log_spread, forms.y)
    return Trend(
        column=j,
        formula=formula,
        log_spread=log_spread,
        widest=float(np.quantile(log_spreads[~np.isnan(log_spreads)], _WIDEST if logged else 1)),
        ranges=np.c_[np.nanmin(parents, axis=1), np.nanmax(parents, axis=1)],
        logged=tuple(logged),
        whole=forms.is_whole(j),
        decimals=_DIGITS - math.ceil(math.log10(largest + 1e-280)),
    )


def trend(
    forms: Forms,
    j: int,
    form: Form,
    fit: Regression,
    logged: Sequence[float] = (),
    log_spread: Formula | None = None,
) -> Trend:
    """Return column j's trend of this form, with its spread and its gain."""
    y = forms.y[:, fit.rows]
    t = np.log(y[j]) if logged else y[j]
    # Errors in the parents flatten the slopes by about the share of the variance that is left.
    flattening = min((fit.scale / (t.std() + 1e-300)) ** 2, _MOST_FLATTENING)
    formula = forms.formula(j, form, fit, errors=1, relative=1e-9 + 2 * flattening)
    if log_spread is None:
        if formula.is_plain_sum and not logged:
            formula = _on_the_grid(formula, y, t)
        constant_spread = forms.is_whole(j) or formula.is_plain_sum
        log_spread = Formula() if constant_spread else _log_spread(forms, fit, formula.columns)
    link = _trend(forms, j, formula, log_spread, logged)
    gain = _gain(forms, link, fit)
    return replace(link, gain=gain, left=math.exp(-max(gain, 0)))


def _on_the_grid(formula: Formula, y: Floats, own: Floats) -> Formula:
    """Return a plain sum whose constant lets the residual keep its grid, and any edge at 0."""
    differences = own - value_of(replace(formula, constant=0.0), y)
    middle = float(f"{np.quantile(differences, 0.5, method='lower'):.12g}")
    one_sided = differences.min() >= 0 and middle < np.ptp(differences)
    return replace(formula, constant=0.0 if one_sided else middle)


def _log_spread(forms: Forms, fit: Regression, parents: Collection[int]) -> Formula:
    """Return log σ, with mean 0, from a regression of the log errors on the parents."""
    sizes = np.where(fit.rows, np.log(np.abs(fit.residuals) + _TAMING * fit.scale), np.nan)
    gentle = np.isin(forms.owners, list(parents)) & forms.total & forms.curved & (forms.powers != 2)
    form = forms.sum(sizes, gentle, rounds=0)
    if not (spread := forms.fitted(sizes, form, rounds=0)):
        return Formula()
    slopes = tuple((_FLATTENED_BY * spread.β[1:]).tolist())
    return _centred(Formula(0.0, slopes, form), forms.y[:, fit.rows])


def _centred(formula: Formula, y: Floats) -> Formula:
    return replace(formula, constant=-float(value_of(formula, y).mean()))


def _gain(forms: Forms, link: Trend, fit: Regression) -> float:
    """Return the nats per row by which a trend with Student's errors beats its column's margin."""
    column, y, w = forms.columns[link.column], forms.y[:, fit.rows], forms.w[fit.rows]
    own, errors, σ = y[link.column], fit.residuals[fit.rows], np.exp(value_of(link.log_spread, y))
    slopes = 1 / own if link.logged else np.ones(len(own))  # Of t(y).
    # A column that is rounded cannot be predicted more closely than its own rounding.
    least = max(column.rounding / math.sqrt(12), 1e-9 * np.median(np.abs(own)))
    σ = np.maximum(σ * student_scale(errors / σ, w), least * slopes)
    log_densities = log_student(errors / σ) + np.log(slopes / σ)
    return float(np.average(log_densities - column.candidates[0]().log_base(own), weights=w))
