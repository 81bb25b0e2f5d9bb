"""Inferring the kinds of numeric columns, and refusing columns that have no density."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.axes.making.censored import censored_column
from anovaspline.axes.making.codes import find_codes
from anovaspline.axes.making.column import (
    Column,
    Settings,
    code_column,
    label_column,
    number_column,
)
from anovaspline.axes.making.levels import is_few_valued
from anovaspline.data.encoding import Codec
from anovaspline.data.keys import is_named_as_time
from anovaspline.data.kinds import Continuous, Discrete, Kind
from anovaspline.data.survey import LEAVE_OUT
from anovaspline.data.table import Table
from anovaspline.data.ties import Tally
from anovaspline.errors import DataError

# Whole numbers are counts if their range is this short, or if two of them are each tied in this
# share of the rows and in this many. Otherwise they are taken for a rounded measurement.
_COUNT_RANGE, _COUNT_SHARE, _COUNT_TIES = 100, 0.02, 5
_GREATEST_COUNT = 1e12  # Floats this large still place a lattice's half-integer edges precisely.
_RELATION_ROWS = 4096  # An exact relation holds in any rows, so only these first are examined.
_FEWEST_ROWS = 20  # Fewer complete rows than this, in a table with gaps, show no relation.
_FEW_VALUES = 4  # Columns with no more values than this can be collinear by chance.
_SINGULAR = 1e-13  # An eigenvalue of a Gram matrix of unit vectors below this is rounding error.


def make_columns(
    table: Table,
    declared: Mapping[str, Kind | None],
    settings: Settings,
    tick: Callable[[str], None],
) -> tuple[list[Column], Table]:
    """Return every column's candidates, and the table with a sample that shows their supports.

    If the sample is only part of the table, and other rows have no mass under its axes,
    the sample gains such rows and the axes are made again.
    """
    columns, tallies = [], [Tally.of(table.sample, j) for j in range(len(declared))]
    codes = find_codes(table, {j: tallies[j] for j in _free_numbers(table, declared, settings)})
    for j, (codec, tally) in enumerate(zip(table.rows.codecs, tallies, strict=True)):
        tick(f"column {j + 1} of {len(declared)}")
        if j in table.rows.censored:
            column = censored_column(
                codec, tally, table.observations.intervals[j], table.sample.weights, settings
            )
        elif not len(tally.values):
            return _with_rows_of(j, table, declared, settings, tick)
        elif codec.labels:
            column = label_column(
                codec, tally, _rows_by_level(table, j), j not in settings.unshrunk
            )
        elif j in codes:
            column = code_column(codec, tally)
        else:
            if declared[codec.name] is None:
                few = settings.is_automatic and j not in settings.given
                codec = replace(codec, kind=infer_kind(codec, tally, table.ranges[j], few))
            column = number_column(codec, tally, table.ranges[j], settings, j in settings.given)
        columns.append(column)
    if not table.whole:
        # Whole numbers or a few values in the sample do not prove that the table has no others.
        gapped = {}
        for j, column in enumerate(columns):
            if isinstance(column.codec.kind, Discrete | Continuous):
                axis = column.candidates[0]()
                y = table.sample.y[j]
                if j not in table.rows.censored and axis.is_point_mass(y[~np.isnan(y)]).all():
                    gapped[j] = axis

        def impossible(y: Floats) -> Any:
            masses = [
                np.where(np.isnan(y[j]), 0, axis.log_base(np.nan_to_num(y[j])))
                for j, axis in gapped.items()
            ]
            unseen = [axis.is_unseen(y[j]) for j, axis in gapped.items()]
            return np.any([*np.isinf(masses), *unseen], axis=0)

        if gapped and (wider := table.with_rows(impossible)) is not table:
            return make_columns(wider, declared, settings, tick)
    return columns, table


def _free_numbers(
    table: Table, declared: Mapping[str, Kind | None], settings: Settings
) -> Iterator[int]:
    """Yield the columns that may be codes. Times and given columns must take new values."""
    barred = {*settings.given, *settings.unshrunk, *table.rows.censored}
    for j, codec in enumerate(table.rows.codecs):
        if declared[codec.name] or codec.labels or codec.is_time or is_named_as_time(codec.name):
            continue
        if settings.is_automatic and j not in barred:
            yield j


def _with_rows_of(
    j: int,
    table: Table,
    declared: Mapping[str, Kind | None],
    settings: Settings,
    tick: Callable[[str], None],
) -> tuple[list[Column], Table]:
    """Make the columns again, with the rows that hold a column which the sample lacks entirely."""
    if table.whole or (wider := table.with_rows(lambda y: ~np.isnan(y[j]))) is table:
        name = table.rows.codecs[j].name
        raise DataError(f"Column {name!r} is empty in all the rows that can be used. {LEAVE_OUT}.")
    return make_columns(wider, declared, settings, tick)


def _rows_by_level(table: Table, j: int) -> Floats:
    """Return the table's number of rows with each of column j's labels."""
    codec, sample = table.rows.codecs[j], table.sample
    if table.whole:  # Unlike the survey, the sample knows which rows are mere copies.
        tally = Tally.of(sample, j)
        return np.bincount(tally.values.astype(int), tally.counts, len(codec.labels))
    seen = table.rows.survey.columns[codec.name].labels or Counter()
    codes = codec.encode(np.array(list(seen), dtype=object)).astype(int)
    return np.bincount(codes, list(seen.values()), len(codec.labels))


def infer_kind(codec: Codec, tally: Tally, extent: Floats, few_valued: bool) -> Kind:
    """Return the kind of an undeclared column of numbers or times.

    Whole numbers with a short range or frequent ties are `Discrete`. Any others that are
    `few_valued`, if that is allowed, are all atoms.
    """
    values = tally.values
    if not codec.is_time and len(values) > 1 and (values == np.round(values)).all():
        second = np.sort(tally.counts)[-2]  # The commonest value may be an atom.
        tied = second >= max(_COUNT_TIES, _COUNT_SHARE * tally.counts.sum())
        counted = extent[1] - extent[0] <= _COUNT_RANGE or (tied and tally.rounding == 1)
        if counted and np.abs(extent).max() < _GREATEST_COUNT:
            return Discrete()
    return Continuous(atoms=values.tolist()) if few_valued and is_few_valued(tally) else codec.kind


def refuse_linear_relations(
    codecs: Sequence[Codec], table: Table, linked: Callable[[Sequence[int]], bool]
) -> None:
    """Refuse continuous columns with an exact linear relation, if the model could express it."""
    y = table.sample.y[:, :_RELATION_ROWS]
    continuous = [j for j, codec in enumerate(codecs) if isinstance(codec.kind, Continuous)]
    columns = [j for j in continuous if len(np.unique(y[j])) > _FEW_VALUES]
    complete = ~np.isnan(y[columns]).any(axis=0)
    if len(columns) < 2 or complete.sum() < min(y.shape[1], _FEWEST_ROWS):
        return
    y = y[:, complete]
    y = y[columns] - np.median(y[columns], axis=1, keepdims=True)
    typical, greatest = np.quantile(np.abs(y), 0.9, axis=1), np.abs(y).max(axis=1)
    y /= np.maximum(typical, 1e-6 * greatest)[:, None]
    # Scaling a row keeps every relation, and stops one wild row from faking one.
    y = np.vstack([np.ones(y.shape[1]), y]) / np.maximum(np.abs(y).max(axis=0), 1)
    y /= np.linalg.norm(y, axis=1, keepdims=True)
    gram = y @ y.T
    # Each pair is tried first, with the constant in row 0, since a pair makes the plainest message.
    index = np.array([[0, a, b] for a in range(1, len(y)) for b in range(1, a)])
    lowest = np.linalg.eigvalsh(gram[index[:, :, None], index[:, None, :]])[:, 0]
    relations = [[columns[b - 1], columns[a - 1]] for _, a, b in index[lowest < _SINGULAR]]
    if not relations and y.shape[1] > len(y) + 3:
        values, vectors = np.linalg.eigh(gram)
        if values[0] < _SINGULAR:
            relations = [np.compress(np.abs(vectors[1:, 0]) > 1e-5, columns).tolist()]
    for relation in relations:
        if len(relation) > 1 and linked(relation):
            *others, last = (repr(codecs[j].name) for j in relation)
            raise DataError(
                f"Column {last} is an exact linear function of {' and '.join(others)}, so they "
                f"have no joint density. {LEAVE_OUT}."
            )
