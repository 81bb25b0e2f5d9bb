"""Joint fits on the axes of a conditional one, for its given columns' empty cells."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from anovaspline.axes.axis import Axis
from anovaspline.data.sample import Sample
from anovaspline.data.table import Table
from anovaspline.deferred import Deferred
from anovaspline.distribution.logspline import LogSpline
from anovaspline.estimators import stone
from anovaspline.likelihood.completion import copies_for, fresh_draws
from anovaspline.penalties.builtin import Castellan
from anovaspline.select.search import search
from anovaspline.select.state import Plan

_FILLED_ROWS, _MOST_COPIES = 4000, 5  # A small table's incomplete rows are filled several times.


def _joint(axes: Sequence[Axis], table: Table) -> LogSpline:
    """Return the joint model of a table's sample, with the pairs that a search finds."""
    mains = [(j,) for j in range(len(axes))]
    plan = Plan(
        list(map(str, mains)), mains, (), 2, (), Castellan(), lambda _: None, integration="exact"
    )
    state, statistics = stone.start(tuple(axes), table.sampled(), plan, lambda _: None)
    fitted = stone.finish(
        [], table.sampled(), search(state, table.sample), statistics, None, precise=False
    )
    return LogSpline.of(fitted.maximum.estimate, fitted.maximum.normalizer.value)


def with_given_filled(axes: Sequence[Axis], table: Table, given: list[int], seed: int) -> Table:
    """Return the table with its empty given cells imputed.

    They are drawn from a joint model of all the columns, so that they agree with the modelled
    cells too. A row's copies share its weight, and the sample records which cells were imputed.
    """
    sample, rows = table.sample, table.observations
    lacking = np.asarray(np.isnan(rows.values[given]).any(axis=0))
    copies, rng = np.ones(len(lacking), dtype=int), np.random.default_rng(seed)
    wanted = min(_FILLED_ROWS, _MOST_COPIES * int(sample.counts[lacking].sum()))
    copies[lacking] = copies_for(sample.weights[lacking], wanted)
    # A thinned table keeps its first rows, so the copies of one row must not lie together.
    owners = rng.permutation(np.repeat(np.arange(len(copies)), copies))
    filled = replace(sample, imputed=rows.empty_cells).split(owners, 1 / copies[owners])
    some = np.flatnonzero(lacking[owners])
    joint = _joint(axes, table)
    drawn = joint.draw(rows[owners[some]], 1, rng)
    filled.y[np.ix_(np.array(given), some)] = drawn[given]
    if table.whole:
        return replace(table, sample=filled, held=filled)
    space, sizes, θ = joint.integrand.space, joint.integrand.sizes, joint.integrand.θ
    fill = partial(fresh_draws, space, sizes, θ, table.rows.censored, given)
    return replace(table, sample=filled, fill=fill)


def model_of_given(axes: Sequence[Axis], table: Table, given: Sequence[int]) -> Deferred[LogSpline]:
    """Return the joint model of a conditional fit's given columns, to be fitted when it is needed.

    Until then it holds their cells in the table's sample, and nothing of its source.
    """
    sample, y = table.sample, table.sample.y[given]
    if sample.imputed is not None:
        y = np.where(sample.imputed[given], np.nan, y)
    own = Sample(y, sample.counts, sample.weights, sample.squares)
    return Deferred(partial(_joint, [axes[j] for j in given], table.alone(own, given)))
