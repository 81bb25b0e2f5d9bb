"""Inferring the kinds of numeric columns, and refusing columns that have no density."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.columns.encoding import DAY, Codec
from anovaspline.columns.kinds import Continuous, Discrete, Kind
from anovaspline.columns.rows import Dataset
from anovaspline.columns.survey import LEAVE_OUT
from anovaspline.columns.ties import Tally
from anovaspline.errors import DataError
from anovaspline.select.axes import Column, Settings, prepare

_COUNT_RANGE = 100
_COUNT_SHARE = 0.02


def prepare_columns(
    data: Dataset,
    declared: Mapping[str, Kind | None],
    settings: Settings,
    tick: Callable[[str], None],
) -> tuple[list[Column], Dataset]:
    """Every column's candidates, and the table with a sample that shows all of their support."""
    columns = []
    for j, codec in enumerate(data.rows.codecs):
        tick(f"column {j + 1} of {len(declared)}")
        tally = Tally.of(data.sample, j)
        if declared[codec.name] is None and not codec.labels:
            codec = infer_kind(codec, tally, data.ranges[j], data.n_rows)
        columns.append(prepare(codec, tally, data.ranges[j], settings, j in settings.given))
    if not data.whole:
        # Whole numbers or a few values in the sample do not prove that the table has no others.
        axes = {
            j: column.candidates[0]() for j, column in enumerate(columns) if not column.codec.labels
        }
        gapped = {
            j: axis
            for j, axis in axes.items()
            if not axis.splines or axis.splines.measure.on_integers
        }

        def impossible(y: Floats) -> Any:
            return np.isinf([axis.log_base(y[j]) for j, axis in gapped.items()]).any(axis=0)

        if gapped and (wider := data.with_rows(impossible)) is not data:
            return prepare_columns(wider, declared, settings, tick)
    return columns, data


def infer_kind(codec: Codec, tally: Tally, extent: Floats, n_rows: int) -> Codec:
    """Whole numbers with a short range or frequent ties are `Discrete`; row numbers are refused."""
    values = tally.values
    if codec.storage in ("datetime", "timedelta"):
        return replace(codec, whole_days=not (values % DAY).any())
    if (
        codec.storage not in ("float", "integer")
        or (values != np.round(values)).any()
        or len(values) == 1
    ):
        return codec
    span = extent[1] - extent[0]
    if n_rows >= 20 and span + 1 == n_rows and tally.counts.max() == 1:
        raise DataError(
            f"Column {codec.name!r} numbers the rows from {extent[0]:.0f} to {extent[1]:.0f}, so "
            f"it looks like an identifier. {LEAVE_OUT}, or declare its kind."
        )
    second = np.sort(tally.counts)[-2]  # The commonest value may be an atom.
    counted = span <= _COUNT_RANGE or (
        second >= max(5, _COUNT_SHARE * tally.counts.sum()) and tally.step == 1
    )
    return replace(codec, kind=Discrete()) if counted and np.abs(extent).max() < 1e12 else codec


def check_copies(
    codecs: Sequence[Codec], data: Dataset, linked: Callable[[Sequence[int]], bool]
) -> None:
    """Refuse continuous columns with an exact linear relation, if the model could express it."""
    y = data.sample.y[:, :4096]
    columns = [
        j
        for j, codec in enumerate(codecs)
        if isinstance(codec.kind, Continuous) and len(np.unique(y[j])) > 4
    ]
    if len(columns) < 2:
        return
    y = y[columns] - np.median(y[columns], axis=1, keepdims=True)
    y /= np.maximum(
        np.quantile(np.abs(y), 0.9, axis=1, keepdims=True),
        1e-6 * np.abs(y).max(axis=1, keepdims=True),
    )
    # Scaling a row keeps every relation, and stops one wild row from faking one.
    y = np.vstack([np.ones(y.shape[1]), y]) / np.maximum(np.abs(y).max(axis=0), 1)
    y /= np.linalg.norm(y, axis=1, keepdims=True)
    gram = y @ y.T
    pairs = [[0, a, b] for a in range(1, len(y)) for b in range(1, a)]
    index = np.array(pairs)
    lowest = np.linalg.eigvalsh(gram[index[:, :, None], index[:, None, :]])[:, 0]
    relations = [[columns[b - 1], columns[a - 1]] for _, a, b in index[lowest < 1e-13]]
    if not relations and y.shape[1] > len(y) + 3:
        values, vectors = np.linalg.eigh(gram)
        if values[0] < 1e-13:
            relations = [
                [j for j, weight in zip(columns, vectors[1:, 0], strict=True) if abs(weight) > 1e-5]
            ]
    for relation in relations:
        if len(relation) > 1 and linked(relation):
            *others, last = (repr(codecs[j].name) for j in relation)
            raise DataError(
                f"Column {last} is an exact linear function of {' and '.join(others)}, so they "
                f"have no joint density. {LEAVE_OUT}."
            )
