"""The best value for an empty cell, and putting values into a user's column."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from anovaspline.arrays import Bools, Floats, nearest
from anovaspline.axes.axis import Axis, holds_labels
from anovaspline.data.encoding import Codec
from anovaspline.data.kinds import Periodic
from anovaspline.data.observations import Observations
from anovaspline.distribution.distribution import Distribution, Spread


def best_values(
    distribution: Distribution,
    codecs: Sequence[Codec],
    rows: Observations,
    rng: np.random.Generator,
) -> Floats:
    """Return the rows with the conditional mean, or the likeliest label or code, in each gap."""
    y = rows.values.copy()
    for spread in distribution.spreads(rows, rng):
        if len(spread.rows):
            y[spread.j, spread.rows] = _best(codecs[spread.j], distribution.axes[spread.j], spread)
    return distribution.reconciled(y, rows)


def _best(codec: Codec, axis: Axis, spread: Spread) -> Floats:
    values, p = np.broadcast_arrays(spread.values, spread.probabilities)
    if holds_labels(codec, axis):
        levels = axis.atoms if axis.has_codes else np.arange(len(codec.labels))
        places = np.repeat(np.arange(len(p)), p.shape[1]), nearest(levels, values.ravel())
        return levels[np.ravel(coo_array((p.ravel(), places)).tocsr().argmax(axis=1))]
    if isinstance(kind := codec.kind, Periodic):  # The direction of the mean on the circle.
        turns = np.angle((p * np.exp(2j * np.pi * values / kind.period)).sum(axis=1)) / (2 * np.pi)
        return codec.wrap(turns * kind.period)
    return (p * values).sum(axis=1)


def filled_in(column: pd.Series, empty: Bools, codec: Codec, y: Floats) -> pd.Series:
    """Return a column with the encoded y in its `empty` cells, in its own type if they fit."""
    if column.dtype.kind in "Mm":  # These rows do not hold their times as text.
        codec = replace(codec, form=None, dtype=str(column.dtype))
    fractions = codec.storage == "integer" and not codec.labels and bool((y % 1).any())
    values = pd.Series(y if fractions else codec.as_written(y))
    if empty.all():
        return values.set_axis(column.index)
    if isinstance(column.dtype, pd.CategoricalDtype):
        values = values.astype(object)
        column = column.cat.add_categories(
            pd.Index(values.dropna().unique()).difference(column.cat.categories)
        )
    elif pd.api.types.is_integer_dtype(column) and values.dtype.kind == "f":
        column = column.astype("Float64")
    # Each value is repeated up to its own row, so that the two columns have the same length.
    aligned = values.take(np.maximum(np.cumsum(empty) - 1, 0)).set_axis(column.index)
    return column.mask(empty, aligned).infer_objects()
