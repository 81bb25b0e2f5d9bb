"""A test of conditional independence that stays valid after a term search."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from anovaspline.anova.assemble import Estimation
from anovaspline.arrays import Floats, inverse_root
from anovaspline.axes.making.levels import has_many_levels
from anovaspline.data.copies import PRICE_LIST, discount_copies
from anovaspline.data.sample import Sample
from anovaspline.errors import DataError
from anovaspline.estimators import automatic
from anovaspline.estimators.request import make_request
from anovaspline.select.groups import GroupTests, group_statistics
from anovaspline.select.scores import BERNSTEIN, MOST_FUNCTIONS, ScoreFactor, chi_squares
from anovaspline.select.screening import Residuals
from anovaspline.terms import Search, as_names
from anovaspline.threads import serial_blas

_MOST_JUMPS = 4  # Each costs a refit.
_JUMP_STATISTIC = 10  # A false jump costs only time, since any function of a given column is given.
_SMOOTH_FUNCTIONS = 4  # Those that a new pair starts with.

type _Test = tuple[
    float, float, int
]  # A χ², its df, and the number of rivals that it is the best of.


@dataclass(frozen=True)
class IndependenceTest:
    """A χ² `statistic`, its degrees of freedom `df`, and the `pvalue`."""

    statistic: float
    df: int
    pvalue: float


@serial_blas()
def independence_test(
    data: Any, a: Any, b: Any, given: Any = (), seed: int = 0
) -> IndependenceTest:
    """Test whether columns a and b are independent given some others.

    Each column's conditional density is fitted without the other. Under the hypothesis, the
    residuals of their smoothest functions are uncorrelated, and the errors of the two fits enter
    only as a product (Shah and Peters, 2020). So no choice that the fits make is biased by the
    dependence under test.

    It uses the rows that are complete in all these columns.
    A label of over 13 levels is also tested level by level, and the p-value is then conservative.

    The residuals' products are averaged over all rows, so a dependence that reverses between
    strata of the given columns can cancel. A triple in `fit` finds that.

    Examples
    --------
    >>> z, e, f = np.random.default_rng(0).normal(size=(3, 1000))
    >>> table = {"a": z + e, "b": z**2 + f, "z": z}
    >>> independence_test(table, "a", "b").pvalue < 1e-6
    True
    >>> independence_test(table, "a", "b", given=["z"]).pvalue > 0.05
    True
    """
    a, b, given = str(a), str(b), as_names(given)
    if len({a, b, *given}) < 2 + len(given):
        raise DataError(f"{a!r}, {b!r} and given={given!r} must name different columns.")
    _, rows = replace(make_request(data, [a, b, *given], seed=seed), missing="drop").read()
    codecs, sample = rows.rows.codecs, discount_copies(rows, PRICE_LIST).sample
    table = {codec.name: codec.decode(y) for codec, y in zip(codecs, sample.y, strict=True)}
    # Larger samples can afford to look for finer dependence.
    rank = 2 if sample.n < 200 else 3 if sample.n < 5000 else 4
    first, second = (_residuals(table, name, given, sample, rank, seed) for name in (a, b))
    if first is None or second is None:
        return IndependenceTest(0.0, 0, 1.0)
    df = first.values.shape[1] * second.values.shape[1]
    # Bernstein's variance is the safer for a chance meeting of rare levels, and Rao's for a cell
    # that is empty by chance.
    statistic = min(
        float(chi_squares([first, second], sample, np.arange(df), observed).sum())
        for observed in (BERNSTEIN, 0.0)
    )
    tests: list[_Test] = [(statistic, df, 1)]
    # The residuals tell apart only the commonest levels. The rest are tested level by level.
    many = [c.name for c in codecs if has_many_levels(c) and len(c.labels) > MOST_FUNCTIONS + 1]
    if a in many and b in many:
        tests += _by_cell({key: table[key] for key in (a, b, *given)}, sample, seed)
    elif a in many or b in many:
        tests += (
            _by_level(table[a], second, sample) if a in many else _by_level(table[b], first, sample)
        )
    pvalue, statistic, df = min((rivals * chdtrc(df, max(x, 0)), x, df) for x, df, rivals in tests)
    return IndependenceTest(float(statistic), round(df), min(float(len(tests) * pvalue), 1.0))


def _by_level(labels: Any, residuals: ScoreFactor, sample: Sample) -> list[_Test]:
    """Return the search's two tests of one column's residuals within each level of another."""
    width = residuals.values.shape[1]
    excess, df, each = group_statistics(
        pd.factorize(labels)[0], [residuals], sample, np.arange(width)
    )
    total = max(df.sum(), 1)
    return [(total + excess.sum(), total, 1), (each.sum(axis=1).max(), width, len(each))]


def _by_cell(columns: dict[str, Any], sample: Sample, seed: int) -> list[_Test]:
    """Return the same for the first two columns, against draws of the first given the rest."""
    a, b, *given = columns
    fitted = _conditional_fit(columns, given, sample, seed, exclude=[(a, b)])
    y = np.array([column.codec.encode(columns[column.codec.name]) for column in fitted.columns])
    scores = GroupTests(Residuals(fitted.maximum.estimate, replace(sample, y=y))).scores((0, 1))
    return [(score.statistics[-1], score.dimensions[-1], score.rivals) for score in scores]


def _conditional_fit(
    columns: dict[str, Any], always: Sequence[str], sample: Sample, seed: int, exclude: Any = ()
) -> Estimation:
    """Fit the first column given the others. Its pairs with some are `always` included.

    A weak pair that a search would drop still biases the test.
    """
    name, *others = columns
    terms = Search(include=[(name, other) for other in always], exclude=exclude)
    weighting: dict[str, Any] = {"counts": sample.counts, "weights": sample.weights / sample.counts}
    return automatic.estimate(
        make_request(columns, terms, dict.fromkeys(columns), given=others, seed=seed, **weighting)
    )


def _residuals(
    table: dict[str, Any], name: str, given: tuple[str, ...], sample: Sample, rank: int, seed: int
) -> ScoreFactor | None:
    """The residuals of one column given the others, or `None` if it is constant.

    No spline follows a jump, and two columns that jump at one value of a given column would share
    that error. So where the residuals show a jump, its indicator is given too.
    """
    columns = {key: table[key] for key in (name, *given)}
    while True:
        others = list(columns)[1:]
        fitted = _conditional_fit(columns, others, sample, seed)
        estimate, codecs = fitted.maximum.estimate, [column.codec for column in fitted.columns]
        if not (
            width := min(estimate.space.axes[0].ungrouped().starting_rank(2, rank), MOST_FUNCTIONS)
        ):
            return None
        y = [codec.encode(columns[codec.name]) for codec in codecs]
        G = {j: axis.features(y[j])[1] for j, axis in enumerate(estimate.space.axes)}
        residuals = ScoreFactor.residual(estimate, 0, G, width, sample)
        numeric = [j for j in range(1, len(y)) if not codecs[j].labels]
        jumps = [(*_likeliest_jump(residuals, y[j], G[j], sample), j) for j in numeric]
        statistic, threshold, j = max(jumps, default=(0.0, 0.0, 0))
        label = f"{codecs[j].name} > {threshold!r}"
        if (
            statistic < _JUMP_STATISTIC
            or label in columns
            or len(others) == len(given) + _MOST_JUMPS
        ):
            return residuals
        columns[label] = y[j] > threshold


def _likeliest_jump(
    residuals: ScoreFactor, z: Floats, G: Floats, sample: Sample
) -> tuple[float, float]:
    """The largest score statistic for a step in some residual along z, and the value before it.

    Each step is adjusted for a constant and the smoothest of z's functions G.
    """
    order = np.argsort(z)
    z, weights = z[order], sample.weights[order]
    X = np.c_[np.ones(len(z)), G[order, :_SMOOTH_FUNCTIONS]]
    best = 0.0, 0.0
    for k, r in enumerate(residuals.values[order].T):
        variances = sample.squares[order] * residuals.squares(BERNSTEIN)[order, k * (k + 3) // 2]
        Q = X @ inverse_root((X.T * variances) @ X).T
        shared = np.cumsum(Q * variances[:, None], axis=0)  # Each step's covariance with Q.
        U = np.cumsum(weights * r) - shared @ ((weights * r) @ Q)
        V = np.cumsum(variances) - (shared**2).sum(axis=1)
        # The 1, one row's variance, passes over steps that the smooth functions already hold.
        statistics = U**2 / (np.maximum(V, 0) + 1) * (np.diff(z, append=z[-1]) > 0)
        best = max(best, (float(statistics.max()), float(z[statistics.argmax()])))
    return best
