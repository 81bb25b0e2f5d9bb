"""What a fit did that its user should know, in sentences."""

import logging
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from anovaspline.axes.making.column import Column
from anovaspline.data.table import Table
from anovaspline.select.state import State
from anovaspline.solve.problem import Maximum

_log = logging.getLogger("anovaspline")
_POOLED_SHARE = 0.05  # Pooled labels with fewer of the rows than this get no note.


def notes_on(
    state: State, maximum: Maximum, table: Table, columns: Sequence[Column]
) -> tuple[str, ...]:
    """Return the notes. Those on what was left out of the table are logged too."""
    plan, estimate = state.plan, maximum.estimate
    notes = [f"Column {name!r} was left out: it is {why}." for name, why in plan.left_out.items()]
    if notes:
        notes[-1] += (
            " To model a column all the same, name it in columns= (--use on the command line)."
        )
    if (found := table.rows.survey).dropped:
        complete = table.rows.retention.complete
        lost = (
            found.about_empty_cells(found.dropped)
            if complete
            else f"{found.dropped:,} rows have no value in any modelled column."
        )
        notes.append(f"{lost} They were left out.")
    if table.is_part:
        notes.append(
            f"Because of its gaps, only a sample of the table was fitted: n = {table.n:,.0f}."
        )
    for note in notes:
        _log.warning(note)
    if found.incomplete:
        notes.append(
            f"{found.about_empty_cells(found.incomplete)} Their other cells were used, which is "
            "right if a cell's being empty depends only on what was observed."
        )
        notes += _never_together(table, plan.names)
    if table.copies > 1:
        notes.append(
            "Rows are repeated more often than chance allows, so the repeats were taken as "
            f"weights: the table counts as {table.n:,.0f} rows."
        )
    for s in estimate.shrinkage:
        notes.append(f"{plan.label(s)} was smoothed further, so that it could be integrated.")
    notes += maximum.notes
    for j, column in enumerate(columns):
        axis, rank = estimate.space.axes[j], estimate.space.reach(j)[1]
        if axis.is_grouping and axis.diffuse_mass > _POOLED_SHARE:
            notes.append(
                f"{plan.names[j]!r} has too many labels for each to have its own effect. The "
                f"rarest, with {axis.diffuse_mass:.0%} of the rows, share one."
            )
        if column.candidates[0]().is_grouping and 0 < rank < axis.size - 1:
            notes.append(
                f"In a Monte Carlo fit, the interactions of {plan.names[j]!r} tell apart only its "
                f"{rank} commonest levels, so draws may pair the others as the data never do. "
                "In an exact search, every level can differ."
            )
    if rivals := _unfitted_crossings(state, table.n):
        notes.append(
            "Where several columns of many labels shift one number, their effects may be "
            f"underestimated here. given={[plan.names[j] for j in rivals]} fits them in full."
        )
    if state.shortfalls:
        notes.append(_shortfall(state))
    return tuple(notes)


def _shortfall(state: State) -> str:
    """Return the note on the refused terms. It is logged if stated terms took some of the room."""
    plan, shortfalls, count = state.plan, state.shortfalls, len(state.shortfalls)
    worthiest = (f"{plan.label(s)} ({shortfalls[s]:.2g})" for s in list(shortfalls)[:3])
    weak = ", with many weak pairs," if state.all_pairs > sum(shortfalls.values()) else ""
    note = (
        f"The budget, not the data, stopped the search: at least {count} more "
        f"term{'s' * (count > 1)}{weak} would have gained about {state.shortfall:.2g} nats a row, "
        f"led by {', '.join(worthiest)}."
    )
    if any(len(s) > 1 for s in plan.include):
        _log.warning(note := f"{note} The stated terms took some of that room.")
    return note


def _unfitted_crossings(state: State, n: float) -> list[int]:
    """Return the grouping columns that share a neighbour, but whose pair is absent for its size."""
    space, columns = state.estimate.space, set[int]()
    for a, b in combinations(space.grouping(tuple(state.plan.modelled)), 2):
        untested = space.axes[a].size * space.axes[b].size > n
        absent = (a, b) not in space.ranks and ((a, b) in state.refused or untested)
        shared = tuple(space.neighbours([a]) & space.neighbours([b]))
        if absent and len(shared) > len(space.grouping(shared)):
            columns |= {a, b}
    return sorted(columns)


def _never_together(table: Table, names: Sequence[str]) -> list[str]:
    """Return a note on the pairs of columns that no row of the sample has both of, if any."""
    imputed = table.sample.imputed
    filled = ~(table.observations.empty_cells if imputed is None else imputed)
    pairs = np.argwhere(np.triu(filled.astype(np.float32) @ filled.T.astype(np.float32) == 0, 1))
    if not len(pairs):
        return []
    more = f", and nor are {len(pairs) - 1:,} more pairs" if len(pairs) > 1 else ""
    return [
        f"{names[pairs[0, 0]]!r} and {names[pairs[0, 1]]!r} are never filled together{more}. The "
        "data cannot show how they depend on each other, beyond what other columns explain."
    ]
