"""A test of conditional independence that stays valid after a term search."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc

from anovaspline.columns.copies import discount_copies
from anovaspline.columns.rows import Rows, Sample
from anovaspline.errors import DataError
from anovaspline.fitting import solve
from anovaspline.request import make_request
from anovaspline.select.scores import BERNSTEIN, Factor, chi_squares
from anovaspline.terms import Search, as_names
from anovaspline.threads import serial_blas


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
    request = make_request(data, [a, b, *given], seed=seed)
    rows, _ = Rows.of(request.source, request.kinds, request.weighting, "auto")
    codecs, sample = rows.codecs, discount_copies(rows.summarise()).sample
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
    return IndependenceTest(statistic, df, float(chdtrc(df, statistic)))


def _residuals(
    table: dict[str, Any], name: str, given: tuple[str, ...], sample: Sample, rank: int, seed: int
) -> Factor | None:
    """The residuals of one column given the others, or `None` if it is constant."""
    columns = {key: table[key] for key in (name, *given)}
    # Every pair is included, since a weak one that a search would drop still biases the test.
    terms = Search(include=[(name, other) for other in given])
    counts, weights = sample.counts, sample.weights / sample.counts
    request = make_request(columns, terms, counts=counts, weights=weights, given=given, seed=seed)
    prepared, fitted, _ = solve(request)
    estimate = fitted.solution.estimate
    if not (width := min(estimate.space.axes[0].starting_rank(2, rank), 12)):
        return None
    features = {
        j: axis.features(column.codec.encode(columns[column.codec.name]))[1]
        for j, (axis, column) in enumerate(zip(estimate.space.axes, prepared, strict=True))
    }
    return Factor.residual(estimate, 0, features, width, sample)
