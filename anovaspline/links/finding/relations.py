"""Whether a close regression is in fact an exact relation."""

import math
from dataclasses import replace

import numpy as np

from anovaspline.data.sample import Sample, row_keys
from anovaspline.data.table import bounds_of
from anovaspline.links.evaluation import values_of
from anovaspline.links.finding.forms import EXCEPTIONS, NEARLY_EXACT, Forms
from anovaspline.links.finding.regression import QUICK, Regression
from anovaspline.links.formula import Form, Formula
from anovaspline.links.link import Relation

_DOUBLE, _SINGLE = 1e-11, 2e-6  # The relative error of a formula in double and in single precision.
# As shares of a column's standard deviation: the largest errors of a regression that may be exact
# without rounding, the largest floating-point error that a relation may excuse, and the coarsest
# rounding. With any coarser, columns agree by chance.
_UNROUNDED, _LARGEST_ERROR, _COARSEST = 1e-4, 1e-3, 0.5
# Any few points lie on some curve. A relation needs two distinct rows for each coefficient, the
# first number more if it is curved, and the second more that differ from the column's median.
_ROWS_FOR_CURVES, _VARIED_ROWS = 10, 5
# A file that keeps four digits moves an unrounded column by less than this share of its median
# deviation, and its rows should not all be anomalies for that.
_EXPORTED = 1e-3


def relation(forms: Forms, j: int, form: Form, fit: Regression) -> Relation | None:
    """Return column j's exact relation of this form, if nearly every row of the sample keeps it."""
    column, whole, spread = forms.columns[j], forms.is_whole(j), forms.y[j, fit.rows].std()
    precision = column.codec.precision
    unit = 1.0 if whole else float(precision.units[0]) if precision else 0.0
    if not fit.scale < NEARLY_EXACT * spread or fit.scale > max(unit, _UNROUNDED * spread):
        return None
    parents = Formula(products=form).columns
    distinct = len(np.unique(row_keys(forms.y[parents][:, fit.rows])))
    if distinct <= 2 * len(form) + _ROWS_FOR_CURVES * (len(form) > len(parents)):
        return None

    # The strictest reading that holds is taken: double precision, single, and then rounded.
    errors = [_DOUBLE] if whole or forms.is_time(j) else [_DOUBLE, _SINGLE]
    readings = [(0.0, error) for error in errors]
    if 0 < unit < _COARSEST * spread:
        readings.append((unit, errors[-1]))
    for window, error in readings:
        if window and not whole:  # Rounding errors have light tails, and least squares suit them.
            fit = forms.fitted(forms.y[j], form, QUICK) or fit
        formula = forms.formula(j, form, fit, errors=4, relative=error / 4)
        sizes = np.abs(values_of(form, forms.y)[:, fit.rows]).mean(axis=1)
        magnitude = float(np.abs(formula.coefficients) @ sizes + spread)
        if error * magnitude > _LARGEST_ERROR * spread or (window and not formula.is_simple):
            continue
        if abs(formula.constant) < error * magnitude:
            formula = replace(formula, constant=0.0)
        link = Relation(
            column=j,
            left=float(window / math.sqrt(12) / spread),
            margin=column.candidates[0](),
            formula=formula,
            unit=window,
            whole=whole,
            error=error,
            slack=error * magnitude,
        )
        if kept := _if_kept(link, forms.sample):
            own = forms.y[j, fit.rows]
            exported = 0.0 if unit else _EXPORTED * float(np.median(np.abs(own - np.median(own))))
            bounds = bounds_of(column.codec) if np.isfinite(bounds_of(column.codec)).any() else ()
            return replace(kept, exported=exported, bounds=bounds)
    return None


def _if_kept(link: Relation, sample: Sample) -> Relation | None:
    """Return the relation with its chance of being broken and its gain, if nearly all keep it."""
    known = ~np.isnan(sample.y[[link.column, *link.parents]]).any(axis=0)
    y, counts = sample.y[link.column, known], sample.counts[known]
    broken = counts[link.is_broken(sample.y)[known]].sum()
    varied = y != np.median(y)  # A column that is nearly always 0 would agree with any other such.
    too_few = varied.sum() < len(link.formula.products) + _VARIED_ROWS
    if too_few or broken > EXCEPTIONS * counts[varied].sum():
        return None
    chance = (broken + 0.5) / (counts.sum() + 1)  # The posterior mean under Jeffreys' prior.
    link = replace(link, unit=1.0 if link.whole else link.unit, chance=chance)
    gain = link.log_height - np.average(link.margin.log_base(y), weights=counts)
    return replace(link, gain=max(float(gain), 0.0))
