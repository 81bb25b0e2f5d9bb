"""Castellan's (2003) estimator of one column's density, by selection among exponential models.

In her notation, a model m is a partition of the interval with a degree r_I for each piece I, and
D_m is its dimension. In it, log s is a polynomial on each piece, with no continuity. ŝ_m is the
maximum likelihood estimate, and the chosen model minimises

    crit(m) = −(1 / n) Σ_i log ŝ_m(X_i) + pen(m)

over a collection ℳ_n. The code works in nats, so its penalty is n · pen(m).
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anovaspline.anova.assemble import Estimation
from anovaspline.axes.making import stated
from anovaspline.axes.making.atoms import describe, resolved, split_atoms
from anovaspline.axes.making.column import Column
from anovaspline.axes.making.programme import choose_model
from anovaspline.axes.making.rounding import with_precision
from anovaspline.axes.scales import Scale
from anovaspline.bases import Legendre
from anovaspline.data.kinds import Continuous
from anovaspline.data.sample import Sample
from anovaspline.data.table import bounds_of
from anovaspline.data.ties import Tally
from anovaspline.errors import DataError
from anovaspline.estimators import stone
from anovaspline.estimators.request import Request
from anovaspline.partitions import Breaks, Partition
from anovaspline.space.statistics import Statistics


def estimate(
    request: Request, partition: Partition, degrees: Sequence[int], same_degree: bool
) -> Estimation:
    """Choose a partition from a family and a degree for each piece, and fit that model."""
    _, distinct = request.read()
    table, (codec,) = distinct.rows.everything(), distinct.rows.codecs
    assert isinstance(codec.kind, Continuous)

    # 1. The sample X_1, …, X_n. She assumes no ties, and some member of a family would put a spike
    #    on each. So heavy ties become atoms, and rounded values are spread over their cells.
    tally, bounds, is_family = (
        Tally.of(table.sample, 0),
        bounds_of(codec),
        stated.is_family(partition),
    )
    atoms, masses, rest = split_atoms(codec.kind, tally, automatic=is_family)
    if rest is None:
        raise DataError(
            f"Column {codec.name!r} takes only the values {atoms}, so it has no pieces. "
            "Use asp.fit."
        )
    lower, upper = stated.span(rest, table.ranges[0], atoms, bounds)
    X = rest
    if is_family:
        half = rest.rounding / 2
        lower, upper = np.clip([lower - half, upper + half], *bounds).tolist()
        X = rest.unrounded(lower, upper)

    # 2. The collection ℳ_n.
    scale = Scale(lower, upper - lower)
    family = stated.candidate_breaks(codec.name, partition, rest, scale, (lower, upper), bounds)

    # 3. The minimiser m̂ of crit(m), which a dynamic programme finds exactly.
    chosen = choose_model(
        X, family, degrees, request.plan.penalty, on_grid=partition.is_grid, same_degree=same_degree
    )

    # 4. The estimate ŝ_m̂, which is Stone's for one column with her basis. It is known to exist.
    basis = Legendre(chosen.degrees)
    axis = stated.flat_axis(X, scale, basis, bounds, chosen.breaks, atoms=atoms, atom_masses=masses)
    codec = resolved(codec, atoms, basis=basis, partition=Breaks(chosen.breaks.tolist()))
    codec = with_precision(codec, tally, axis, table.ranges[0])
    column = Column.of(codec, axis, note=describe(codec, atoms, None, rest.rounding))
    values, weights = np.r_[X.values, atoms], np.r_[X.weights, masses * tally.n]
    spread = replace(table, sample=Sample(values[None], weights, weights, weights))
    state, statistics = stone.start((axis,), spread, request.plan, lambda _: None, exists=True)
    fitted = stone.finish([column], spread, state, statistics, chosen.selection, precise=True)

    # The log-likelihood and the components refer to the rows as they were rounded.
    statistics = Statistics((axis,), distinct)
    expansion = replace(fitted.maximum.expansion, T=statistics(fitted.maximum.estimate.space))
    return replace(
        fitted, statistics=statistics, maximum=replace(fitted.maximum, expansion=expansion)
    )
