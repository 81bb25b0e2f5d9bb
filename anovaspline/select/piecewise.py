"""The axis of Castellan's estimator."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from anovaspline.bases import Legendre
from anovaspline.bases.polynomials import check_degree
from anovaspline.columns.axis import Axis
from anovaspline.columns.kinds import Continuous
from anovaspline.columns.rows import Dataset, Sample, bounds_of
from anovaspline.columns.scales import Scale
from anovaspline.columns.ties import Tally
from anovaspline.errors import DataError
from anovaspline.partitions import Breaks, Partition
from anovaspline.penalties import Penalty
from anovaspline.select import axes
from anovaspline.select.castellan import choose_model


def piecewise_column(
    data: Dataset, partition: Partition, degrees: Any, same_degree: bool, penalty: Penalty
) -> tuple[axes.Column, Dataset, pd.DataFrame]:
    """The column with the chosen partition and degrees, the rows to fit it to, and its rivals.

    In a family of partitions some member would put a spike on each tie, so there heavy ties become
    atoms and rounded values are spread over their cells.
    """
    allowed = sorted(set(degrees if isinstance(degrees, Iterable) else [degrees]))
    for degree in allowed or [degrees]:
        check_degree(degree)
    (codec,), tally = data.rows.codecs, Tally.of(data.sample, 0)
    assert isinstance(codec.kind, Continuous)
    bounds, family = bounds_of(codec), not axes.is_sized(partition)
    atoms, masses, rest = axes.split_atoms(codec.kind, tally, automatic=family)
    if rest is None:
        raise DataError(
            f"Column {codec.name!r} takes only the values {atoms}, so it has no pieces. "
            "Use asp.fit."
        )
    ends = axes.span(rest, data.ranges[0], atoms, bounds)
    if family and rest.step:
        cells = np.clip([ends[0] - rest.step / 2, ends[1] + rest.step / 2], *bounds)
        ends = float(cells[0]), float(cells[1])
    scale = Scale(ends[0], ends[1] - ends[0])
    candidates = axes.candidate_breaks(codec.name, partition, rest, scale, ends, bounds)
    spread = axes.unrounded(rest, ends) if family else rest
    choice = choose_model(
        spread, candidates, allowed, penalty, on_grid=partition.is_grid, same_degree=same_degree
    )

    basis = Legendre(choice.degrees)
    splines = axes.flat_splines(spread, scale, choice.breaks, basis, bounds)
    codec = axes.resolved(codec, atoms, basis=basis, partition=Breaks(choice.breaks.tolist()))
    column = axes.Column(
        codec,
        [partial(Axis.of, splines, atoms, masses)],
        note=axes.describe(codec, atoms, None, rest.step),
    )
    y, weights = np.r_[spread.values, atoms], np.r_[spread.weights, masses * tally.n]
    return (
        column,
        replace(data, sample=Sample(y[None], weights, weights, weights)),
        choice.selection,
    )
