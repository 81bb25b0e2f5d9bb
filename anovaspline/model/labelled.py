"""Components as xarray objects."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from anovaspline.arrays import Floats
from anovaspline.model import components
from anovaspline.model.profile import Profile, sketched_marginals
from anovaspline.model.record import Record
from anovaspline.space.design import Subset
from anovaspline.terms import label

_NORMALIZER_CELLS = 20_000


def _coordinates(record: Record, grid: Mapping[int, Floats]) -> dict[str, Any]:
    return {record.codecs[j].name: record.codecs[j].coordinates(y) for j, y in grid.items()}


def _wrapped(record: Record, grid: Mapping[int, Floats]) -> dict[int, Floats]:
    return {j: record.codecs[j].wrap(y) for j, y in grid.items()}


def dataset(record: Record, grid: Any, measure: str) -> xr.Dataset:
    """Every component on one grid."""
    terms = components.shown_terms(record)
    shown = components.make_grid(record, terms, grid)
    points = _wrapped(record, shown)
    variables: dict[str, Any] = {label(()): components.constant(record, measure)}
    for s in terms:
        variables[label(record.names(s))] = (
            record.names(s),
            components.on_grid(record, s, points, measure),
        )
    given = [j for j in record.law.given if j in points]
    shape = [len(points[j]) for j in given]
    if given and math.prod(shape) <= _NORMALIZER_CELLS:
        y = np.full((len(record.codecs), math.prod(shape)), np.nan)
        y[record.law.given] = record.coverage.ranges[record.law.given, :1]
        y[given] = [
            mesh.ravel() for mesh in np.meshgrid(*(points[j] for j in given), indexing="ij")
        ]
        shift = record.log_normalizer - record.law.log_integral(y)
        variables["normalizer"] = record.names(tuple(given)), shift.reshape(shape)
    return xr.Dataset(variables, _coordinates(record, shown), {"measure": measure, "units": "nats"})


def component(record: Record, term: Subset, grid: Any, measure: str) -> xr.DataArray:
    """One component, with its standard errors and where it has data."""
    shown, names = components.make_grid(record, [term], grid), record.names(term)
    points = _wrapped(record, shown)
    support = record.coverage.supported(record.estimate.space.axes, term, [points[j] for j in term])
    extra = {
        "phi_stderr": (names, components.standard_errors(record, term, points, measure)),
        "phi_support": (names, support),
    }
    values, attributes = (
        components.on_grid(record, term, points, measure),
        {"measure": measure, "units": "nats"},
    )
    return xr.DataArray(
        values, _coordinates(record, shown) | extra, names, label(names), attributes
    )


def contributions(record: Record, y: Floats, logpdf: Floats) -> xr.DataArray:
    """Each component at each row, and whatever else makes the row sum to its log density."""
    missing = np.isnan(y)
    filled = np.where(missing, record.coverage.ranges[:, :1], y)
    impossible = ~np.array([record.law.possible(j, column) for j, column in enumerate(filled)])
    parts = {label(()): np.full(y.shape[1], components.constant(record))}
    for s, φ in components.at_rows(record, filled).items():
        silent = missing[list(s)].any(axis=0) | (impossible[list(s)].any(axis=0) & (len(s) > 1))
        parts[label(record.names(s))] = np.where(silent, 0, φ)
    total = sum(parts.values())
    rest = np.where(total > -np.inf, logpdf, 0) - np.where(total > -np.inf, total, 0)
    if record.law.given:
        parts["normalizer"] = np.where(missing.any(axis=0), 0, rest)
    if missing.any():
        parts["missing"] = np.where(missing.any(axis=0), rest, 0)
    values = np.stack(list(parts.values()), axis=1)
    return xr.DataArray(
        values, {"term": list(parts)}, ("row", "term"), "contribution", {"units": "nats"}
    )


def margins(record: Record) -> list[xr.Dataset]:
    """Each column's histogram and atoms, beside its fitted marginal if the fit is joint."""
    profiles = [None] * len(record.codecs) if record.law.given else sketched_marginals(record.law)
    return [_margin(record, j, profile) for j, profile in enumerate(profiles)]


def _margin(record: Record, j: int, profile: Profile | None) -> xr.Dataset:
    law, codec, histogram = record.law, record.codecs[j], record.coverage.histograms[j]
    axis, edges = law.space.axes[j], histogram.edges
    variables: dict[str, Any] = {
        "histogram": ("bin", histogram.shares / np.diff(edges)),
        "observed": ("atom", histogram.atom_shares),
    }
    coordinates = {"edge": codec.coordinates(edges), "atom": codec.coordinates(axis.atoms)}
    if profile:
        variables["fitted"] = "atom", profile.probabilities[0, profile.cells.widths == 0]
        if axis.splines:
            cuts = np.unique(
                axis.splines.measure.snap(
                    np.linspace(edges[0], edges[-1] - 1e-9 * (edges[-1] - edges[0]), 301)
                )
            )
            smooth = replace(
                profile, probabilities=profile.probabilities * (profile.cells.widths > 0)
            )
            variables["density"] = "point", np.diff(smooth.mass(cuts)) / np.diff(cuts)
            coordinates["point"] = codec.coordinates((cuts[1:] + cuts[:-1]) / 2)
    return xr.Dataset(variables, coordinates, {"name": codec.name, "labelled": bool(codec.labels)})
