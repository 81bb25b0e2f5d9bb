"""Taking the columns that others determine out of a table, and putting residuals in their place."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from anovaspline.anova.record import Record
from anovaspline.arrays import Floats
from anovaspline.axes.making.column import Column, Settings, number_column
from anovaspline.data.encoding import Codec
from anovaspline.data.kinds import Continuous, Discrete
from anovaspline.data.observations import Observations
from anovaspline.data.table import Table
from anovaspline.data.ties import Tally
from anovaspline.distribution.gaps import grow_gap_trees
from anovaspline.distribution.lenient import Lenient
from anovaspline.estimators.request import Request
from anovaspline.links.finding.scope import Scope
from anovaspline.links.finding.search import find_links
from anovaspline.links.link import Link
from anovaspline.links.solving import with_parents_solved
from anovaspline.links.system import Links
from anovaspline.links.trend import Trend
from anovaspline.select.state import Plan
from anovaspline.space.design import Subset

_GAP_ROWS = 8192  # The trees of the gaps are shallow, and settle on so many rows.


def links_of(
    request: Request, columns: Sequence[Column], table: Table
) -> tuple[Links | None, list[Column]]:
    """Return the links of a table, if it has any, and its columns followed by any hidden labels."""
    plan, censored = request.plan, set(table.rows.censored)
    usable = [
        j for j, column in enumerate(columns) if j not in censored and len(column.candidates) == 1
    ]
    stated = {
        plan.names.index(name): [plan.names.index(p) for p in parents]
        for name, parents in request.stated_links.items()
    }
    children = [j for j in usable if plan.names[j] in request.linkable]
    if not (children or stated):
        return None, list(columns)
    scope = Scope(children, usable, plan.given, stated, [s for s in plan.exclude if len(s) == 2])
    found, columns = find_links(columns, table.sample, scope)
    if not found:
        return None, columns
    codecs = [column.codec for column in columns]
    axes = [column.candidates[0]() for column in columns]
    return Links(found, codecs, axes, len(columns) - len(plan.names)), columns


def outer_rows(links: Links, y: Floats) -> Floats:
    """Return a table's encoded rows with its hidden labels, and without any intervals' ends."""
    shown = links.hidden_labels.start
    return links.deduced(np.vstack([y[:shown], np.full((links.hidden, y.shape[1]), np.nan)]))


def _inner_rows(links: Links, y: Floats) -> Floats:
    ends = y[links.hidden_labels.start :]
    z = np.vstack([with_parents_solved(links, outer_rows(links, y)), ends])
    return np.where(np.isnan(z), np.nan, z)  # NaN has many spellings in bits, and rows are hashed.


def with_residuals(
    links: Links, columns: Sequence[Column], table: Table, plan: Plan, settings: Settings
) -> tuple[list[Column], Table, Plan]:
    """Return the columns, the table and the plan of the inner model."""
    sample = replace(table.sample, y=_inner_rows(links, table.sample.y))
    columns, names = list(columns), [codec.name for codec in links.codecs]
    ranges = np.c_[np.nanmin(sample.y, axis=1), np.nanmax(sample.y, axis=1)][: len(columns)]
    for j in set(range(len(table.ranges))).difference(links.of):
        ranges[j] = table.ranges[j]
    for j, link in links.of.items():
        name = f"{names[j]}_residual"
        while name in names:
            name += "_"
        names[j] = name
        codec = _residual_codec(name, link)
        columns[j] = number_column(codec, Tally.of(sample, j), ranges[j], settings, False)
    rows = table.rows.derived([column.codec for column in columns], partial(_inner_rows, links))

    def smoothing(term: Subset) -> float | None:
        """A hidden label takes the smoothing of its first dummy."""
        return plan.smoothing(tuple(sorted(links.shown_as(j)[0] for j in term)))

    inner = replace(
        plan,
        names=names,
        include=[*plan.include, *((j,) for j in links.hidden_labels)],
        smoothing=smoothing,
        has_residuals=not all(link.is_exact for link in links.links),
    )
    return columns, replace(table, rows=rows, sample=sample, ranges=ranges), inner


def _residual_codec(name: str, link: Link) -> Codec:
    """A residual may have atoms only if it is not rescaled, since a point mass has no Jacobian."""
    if isinstance(link, Trend) and link.whole:
        return Codec(name, Discrete(), "integer")
    rescaled = isinstance(link, Trend) and not link.is_difference
    return Codec(name, Continuous(atoms=None) if rescaled else Continuous(), "float")


def with_links(record: Record, links: Links, table: Table) -> Record:
    """Return the record of the inner model as that of the `table`'s own columns."""
    gain = float(table.total(partial(_sum_log_factors, links)))
    selection = record.selection.copy()
    selection[["loglik", "criterion"]] += gain
    record = replace(record, links=links, loglik=record.loglik + gain, selection=selection)
    if not table.rows.survey.incomplete:
        return record
    # Gaps are those of the table's own cells. Completions that ignore a stranded cell will do.
    sample, rng = table.thinned(_GAP_ROWS).sample, np.random.default_rng(0)
    y = outer_rows(links, sample.y)
    intervals = Observations.unstacked(sample.y, table.rows.censored).intervals
    rows = Observations(with_parents_solved(links, y), intervals)
    empty = Observations(y, intervals).empty_cells
    empty[links.hidden_labels] = False
    inner = Lenient(record.distribution, record.covariates)
    completed = replace(sample, y=links.outer(inner.draw(rows, 1, rng), y, rng), imputed=empty)
    labelled = [bool(codec.labels) for codec in links.codecs]
    return replace(record, gap_trees=grow_gap_trees(completed, labelled, inner.modelled))


def _sum_log_factors(links: Links, y: Floats, weights: Floats) -> float:
    return float(weights @ links.log_factor(outer_rows(links, y)))
