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

    A label with over ten levels is tested level by level, against the other column's residuals.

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
    _, rows = make_request(data, [a, b, *given], seed=seed).read()
    codecs, sample = rows.rows.codecs, discount_copies(rows, PRICE_LIST).sample
    table = {codec.name: codec.decode(y) for codec, y in zip(codecs, sample.y, strict=True)}
    # Larger samples can afford to look for finer dependence.
    rank = 2 if sample.n < 200 else 3 if sample.n < 5000 else 4
    many = [k for k, c in enumerate(codecs) if c.name in (a, b) and has_many_levels(c)]
    if many:
        response = b if codecs[many[0]].name == a else a
        return _by_level(
            table, response, codecs[many[0]].name, given, sample, rank, seed, len(many) > 1
        )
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
    return IndependenceTest(statistic, df, float(chdtrc(df, statistic)))


def _by_level(
    table: dict[str, Any],
    name: str,
    label: str,
    given: tuple[str, ...],
    sample: Sample,
    rank: int,
    seed: int,
    both: bool,
) -> IndependenceTest:
    """Test one column's residuals within each level of a `label`, by the search's two tests.

    If `both` have many levels, the column's rows are compared with draws from its fit instead.
    """
    if both:
        columns = {key: table[key] for key in (name, label, *given)}
        fitted = _conditional_fit(columns, given, sample, seed, exclude=[(name, label)])
        y = np.array([column.codec.encode(columns[column.codec.name]) for column in fitted.columns])
        overall, worst = GroupTests(
            Residuals(fitted.maximum.estimate, replace(sample, y=y))
        ).scores((0, 1))
        tests = [
            (score.statistics[-1], score.dimensions[-1], score.rivals) for score in (overall, worst)
        ]
    elif (residuals := _residuals(table, name, given, sample, rank, seed)) is None:
        return IndependenceTest(0.0, 0, 1.0)
    else:
        width, levels = residuals.values.shape[1], pd.factorize(table[label])[0]
        excess, df, each = group_statistics(levels, [residuals], sample, np.arange(width))
        total = max(df.sum(), 1)
        tests = [(total + excess.sum(), total, 1), (each.sum(axis=1).max(), width, len(each))]
    pvalue, statistic, df = min((rivals * chdtrc(df, max(x, 0)), x, df) for x, df, rivals in tests)
    return IndependenceTest(
        max(float(statistic), 0.0), round(df), min(float(len(tests) * pvalue), 1.0)
    )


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
        if not (width := min(estimate.space.axes[0].starting_rank(2, rank), MOST_FUNCTIONS)):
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
