"""The two entry points: each checks its arguments, calls an estimator and assembles the model."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from anovaspline import registry
from anovaspline.anova.assemble import Estimation, assemble
from anovaspline.bases.polynomials import check_degree
from anovaspline.data.kinds import Continuous
from anovaspline.data.observations import Observations
from anovaspline.errors import DataError
from anovaspline.estimators import automatic, castellan
from anovaspline.estimators.covariates import model_of_given
from anovaspline.estimators.linking import outer_rows, with_links
from anovaspline.estimators.request import make_request
from anovaspline.model import Model
from anovaspline.partitions import Partition
from anovaspline.progress import progress_bar
from anovaspline.threads import serial_blas

_KEPT_CELLS = 1 << 18  # Of the fitted rows, which a model holds in memory for its report.


def _model(fitted: Estimation) -> Model:
    kept = max(_KEPT_CELLS // len(fitted.columns), 1000)
    table = fitted.statistics.table.thinned(kept)
    record, given = assemble(fitted), list(fitted.state.plan.given)
    if given:
        record = replace(
            record, covariates=model_of_given(record.distribution.axes, table, sorted(given))
        )
    if not fitted.linked:
        return Model(record, table.observations, table.sample)
    links, whole = fitted.linked
    table = whole.thinned(kept)
    rows = Observations(outer_rows(links, table.sample.y), table.observations.intervals)
    return Model(with_links(record, links, whole), rows, table.sample)


@serial_blas()
def fit(
    data: Any,
    terms: Any = "auto",
    *,
    columns: Any = None,
    basis: Any = None,
    partition: Any = None,
    penalty: Any = None,
    smoothing: Any = "auto",
    counts: Any = None,
    weights: Any = None,
    given: Any = (),
    missing: str = "auto",
    censored: Any = None,
    links: Any = "auto",
    seed: int = 0,
    progress: bool | None = None,
    integration: str = "auto",
) -> Model:
    """Fit log f(y) = Σ_s φ_s(y_s) − C over a hierarchical set of column subsets s.

    Parameters
    ----------
    data
        A pandas, polars, pyarrow or dask table, a Series, a dict of columns, an xarray Dataset
        over one dimension, or an array (with columns ``x0``, ``x1``, …). It is never modified.
    terms
        ``"auto"`` or a `Search`; an integer d for every subset of at most d columns; a formula
        such as ``"a*b + a*c"``; a list of tuples of names; or a `Terms`.
    columns
        One kind for all columns, or a dict of kinds by name. The rest are inferred.
    basis, partition
        Objects or registered names. With neither, margins, scales and resolution are automatic.
        A partition with a size is exactly the space; from a family, the penalty chooses.
    penalty
        An object, a registered name, or a number k to minimise −2 · loglik + k · dimension.
    smoothing
        ``"auto"``, a number λ, or a dict of those by term. 0 is plain maximum likelihood.
    counts, weights
        An array, or the name of a column. Counts are repeated rows. Weights are scale-free.
    given
        Columns to condition on rather than model.
    missing
        ``"auto"`` uses every observed cell, and takes the others as missing at random. ``"drop"``
        leaves incomplete rows out, and ``"raise"`` refuses any.
    censored
        A `Censored` for each column, by name, whose values are sometimes only bounds.
    links
        With ``"auto"`` and a term search, a column that others nearly determine is modelled given
        them. `False` keeps Stone's form throughout, and a dict states the parents of some columns.
    seed
        For Monte Carlo integration.
    progress
        By default a bar shows on a terminal or in a notebook after two seconds.
    integration
        ``"exact"``, ``"monte-carlo"``, or ``"auto"`` for exact unless the terms are too dense.

    Examples
    --------
    >>> import anovaspline as asp, numpy as np
    >>> a, b, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> asp.fit({"a": a, "b": b, "c": a**2 + noise}).terms
    Terms('b + a*c')
    """
    request = make_request(
        data,
        terms,
        columns,
        penalty,
        smoothing,
        counts,
        weights,
        given,
        seed,
        integration,
        censored,
        links,
    )
    request = replace(request, basis=basis, partition=partition, missing=missing)
    with progress_bar(progress) as tick:
        return _model(automatic.estimate(request, tick))


@serial_blas()
def fit_piecewise(
    x: Any,
    *,
    bounds: tuple[Any, Any] | None = None,
    degrees: Iterable[int] = range(4),
    same_degree: bool = False,
    partition: Any = "irregular",
    penalty: Any = "castellan",
    counts: Any = None,
) -> Model:
    """Castellan's estimator for one column: log f is a polynomial on each piece of a partition.

    The partition and the degrees are the exact maximisers of the penalised log-likelihood.

    Parameters
    ----------
    x
        One column of numbers or times.
    bounds
        The support. On an undeclared side, a tail of small mass continues the sample's range.
    degrees
        The degrees allowed. ``[0]`` gives a histogram.
    same_degree
        Whether all pieces share one degree.
    partition, penalty, counts
        As in `fit`.

    Examples
    --------
    >>> import anovaspline as asp, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> x = np.r_[rng.uniform(0, 0.3, 3000), rng.uniform(0, 1, 1000)]
    >>> model = asp.fit_piecewise(x, bounds=(0, 1), partition=asp.Irregular(grid=50))
    >>> model.breaks("x0").round(2).tolist(), model.degrees("x0").tolist()
    ([0.0, 0.3, 1.0], [0, 0])
    """
    if bounds is not None and np.shape(bounds) != (2,):
        raise DataError(f"bounds={bounds!r} must be a pair (lower, upper).")
    kind = Continuous(*(() if bounds is None else bounds))
    request = make_request(x, 1, kind, penalty, smoothing=0, counts=counts, integration="exact")
    if len(request.kinds) > 1:
        raise DataError(f"fit_piecewise takes one column, not {list(request.kinds)}. Use asp.fit.")
    allowed: list[Any] = sorted(set(degrees if isinstance(degrees, Iterable) else [degrees]))
    for degree in allowed or [degrees]:
        check_degree(degree)
    family = registry.resolve(Partition, partition)
    return _model(castellan.estimate(request, family, allowed, same_degree))
