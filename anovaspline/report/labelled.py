"""Components as xarray objects."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from anovaspline.anova import components
from anovaspline.anova.bands import standard_errors
from anovaspline.anova.record import Record
from anovaspline.arrays import Floats
from anovaspline.data.observations import Observations
from anovaspline.report.grid import make_grid
from anovaspline.report.linked import link_label
from anovaspline.space.design import Subset
from anovaspline.terms import label

_NORMALIZER_CELLS = 20_000  # Each is an integral, so a larger grid goes without its normaliser.


def _coordinates(record: Record, grid: Mapping[int, Floats]) -> dict[str, Any]:
    return {record.codecs[j].name: record.codecs[j].coordinates(y) for j, y in grid.items()}


def _wrapped(record: Record, grid: Mapping[int, Floats]) -> dict[int, Floats]:
    return {j: record.codecs[j].wrap(y) for j, y in grid.items()}


def dataset(
    record: Record, grid: Any, measure: str, terms: Sequence[Subset] | None = None
) -> xr.Dataset:
    """Return the components of some terms, or of all, on one grid."""
    terms = terms or components.shown_terms(record)
    shown = make_grid(record, terms, grid)
    points = _wrapped(record, shown)
    variables: dict[str, Any] = {label(()): components.constant(record, measure)}
    for s in terms:
        names = record.names(s)
        variables[label(names)] = names, components.on_grid(record, s, points, measure)
    given = [j for j in record.distribution.given if j in points]
    shape = [len(points[j]) for j in given]
    if given and math.prod(shape) <= _NORMALIZER_CELLS:
        y = np.full((len(record.codecs), math.prod(shape)), np.nan)
        # A given column that is in no term shown does not affect the result, so any value will do.
        y[record.distribution.given] = record.coverage.ranges[record.distribution.given, :1]
        meshes = np.meshgrid(*(points[j] for j in given), indexing="ij")
        y[given] = [mesh.ravel() for mesh in meshes]
        shift = record.log_normalizer - record.distribution.log_integral(Observations(y))
        variables["normalizer"] = record.names(tuple(given)), shift.reshape(shape)
    return xr.Dataset(variables, _coordinates(record, shown), {"measure": measure, "units": "nats"})


def component(record: Record, term: Subset, grid: Any, measure: str) -> xr.DataArray:
    """Return one component, with its standard errors and where it has data."""
    shown, names = make_grid(record, [term], grid), record.names(term)
    points = _wrapped(record, shown)
    covered = record.coverage.supported(record.estimate.space.axes, term, [points[j] for j in term])
    errors = standard_errors(record, term, points, measure)
    values = components.on_grid(record, term, points, measure)
    extra = {"phi_stderr": (names, errors), "phi_support": (names, covered)}
    coordinates = _coordinates(record, shown) | extra
    attributes = {"measure": measure, "units": "nats"}
    return xr.DataArray(values, coordinates, names, label(names), attributes)


def contributions(record: Record, y: Floats, logpdf: Floats) -> xr.DataArray:
    """Return each component at each row, and whatever else makes the row sum to its log density."""
    axes, factors, empty = record.distribution.axes, {}, np.isnan(y).any(axis=0)
    if links := record.links:
        y = links.deduced(y)
        z, each = links.inward(y)
        factors = {link_label(links.codecs[j].name): each[j] for j in links.of}
        empty, y = np.isnan(y).any(axis=0), z
    missing = np.isnan(y) | np.array([axis.is_unseen(v) for axis, v in zip(axes, y, strict=True)])
    filled = np.where(missing, record.coverage.ranges[:, :1], y)
    possible = np.array([record.distribution.possible(j, v) for j, v in enumerate(filled)])
    parts = {label(()): np.full(y.shape[1], components.constant(record))}
    for s, φ in components.at_rows(record, filled).items():
        silent = missing[list(s)].any(axis=0)
        if len(s) > 1:  # An impossible value shows in its main effect alone.
            silent |= ~possible[list(s)].all(axis=0)
        parts[label(record.names(s))] = np.where(silent, 0, φ)
    parts |= factors
    total, incomplete = sum(parts.values()), missing.any(axis=0) | empty
    rest = np.where(total > -np.inf, logpdf, 0) - np.where(total > -np.inf, total, 0)
    if record.distribution.given:
        parts["normalizer"] = np.where(incomplete, 0, rest)
    if incomplete.any():
        parts["missing"] = np.where(incomplete, rest, 0)
    values = np.stack(list(parts.values()), axis=1)
    dims = ("row", "term")
    return xr.DataArray(values, {"term": list(parts)}, dims, "contribution", {"units": "nats"})
