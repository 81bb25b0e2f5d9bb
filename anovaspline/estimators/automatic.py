"""The default estimator: Stone's form, with everything that he fixes in advance chosen from data.

Each column is first fitted alone, and that margin m_j becomes its base measure. The model is then

    f(y) = Π_j m_j(y_j) · exp(Σ_{s ∈ 𝒮} g_s(y_s) − C),

in which a search chooses 𝒮, the rank of each g_s and its smoothing. Choices are made on the
table's sample, and only the last fit sees every row. A column that others determine is first
replaced by its residual.
"""

from collections.abc import Sequence
from dataclasses import replace

from anovaspline.anova.assemble import Estimation
from anovaspline.axes.making.column import Column, Settings
from anovaspline.axes.making.inference import make_columns, refuse_linear_relations
from anovaspline.data.copies import discount_copies
from anovaspline.data.table import Table
from anovaspline.estimators import stone
from anovaspline.estimators.covariates import with_given_filled
from anovaspline.estimators.linking import links_of, with_residuals
from anovaspline.estimators.request import Request
from anovaspline.select.search import search
from anovaspline.select.state import Plan

# Each row of a conditional fit has a grid of its own, so its sample is smaller. These are the rows
# for one, two, three and more modelled columns.
_CONDITIONAL_ROWS = (16_384, 4096, 1024, 512)


def estimate(request: Request, tick: stone.Tick = lambda _: None) -> Estimation:
    """Read the table, make its axes, and choose whatever the request leaves open."""
    request, table = request.read()
    plan, basis, partition = request.plan, request.basis, request.partition
    if not (basis or partition) and all(plan.smoothing(s) is None for s in plan.include):
        table = discount_copies(table)
    unpenalised = all(plan.smoothing(s) == 0 for s in plan.include)
    unshrunk = {j for s in plan.include if plan.smoothing(s) == 0 for j in s}
    settings = Settings(plan.penalty, basis, partition, unpenalised, plan.given, unshrunk)
    columns, table = make_columns(table, request.kinds, settings, tick)
    links, columns = links_of(request, columns, table)
    if not links:
        return _in_stones_form(columns, table, plan, tick)
    inner = _in_stones_form(*with_residuals(links, columns, table, plan, settings), tick)
    return replace(inner, linked=(links, table))


def _in_stones_form(
    columns: Sequence[Column], table: Table, plan: Plan, tick: stone.Tick
) -> Estimation:
    """Fit some columns, each of which has been fitted alone."""
    refuse_linear_relations([column.codec for column in columns], table, plan.joins)
    if plan.given:
        if any(table.rows.survey.empty[plan.names[j]] for j in plan.given) and table.has_gaps:
            axes = [column.candidates[0]() for column in columns]
            table = with_given_filled(axes, table, sorted(plan.given), plan.seed)
        table = table.thinned(_CONDITIONAL_ROWS[min(len(plan.modelled), 4) - 1])
    adaptive = any(column.candidates[0]().is_adaptive for column in columns)
    if not adaptive and plan.max_order == 1:  # Nothing is left for a search to choose.
        return stone.estimate(columns, table, plan, tick)
    return _searched(columns, table, plan, tick)


def _searched(columns: Sequence[Column], table: Table, plan: Plan, tick: stone.Tick) -> Estimation:
    """Take Stone's steps, with a search between the start and the last fit."""
    axes, rivals = stone.choose_axes(columns, table, plan, tick)
    state, statistics = stone.start(axes, table.sampled(), plan, tick)
    state = search(state, table.sample).with_patience()
    shown = rivals if plan.max_order == 1 else None  # A term search shows its own path.
    return stone.finish(columns, table, state, statistics, shown, precise=False)
