"""The components φ_s of a fit, at rows and on grids."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from anovaspline.arrays import Floats, mode_products
from anovaspline.columns.axis import Axis
from anovaspline.columns.tables import as_array
from anovaspline.errors import DataError, TooLargeError
from anovaspline.model.anova import Decomposition, lower_design, lower_terms, stiffness
from anovaspline.model.inference import supersets
from anovaspline.model.profile import Profile
from anovaspline.model.record import Record
from anovaspline.solve.newton import inverse_root
from anovaspline.space.design import Design, Subset, blocks
from anovaspline.terms import check_names

MAX_GRID_CELLS = 1 << 26
_GRID = {1: 201, 2: 81, 3: 41}  # Points along each axis, by the largest order shown.


def shown_terms(record: Record) -> list[Subset]:
    """The terms that touch a modelled column. The rest are part of each row's normaliser."""
    return [s for s in record.terms if not record.estimate.sizes.keys().isdisjoint(s)]


def decomposition(record: Record, measure: str) -> Decomposition:
    """The decomposition under a measure, by name."""
    if measure not in record.decompositions:
        raise DataError(f"measure={measure!r} must be 'empirical' or 'fitted'.")
    return record.decompositions[measure]


def base_mean(record: Record, j: int, measure: str) -> float:
    """The mean of log m_j, which moves from the main effect to the constant."""
    law = record.law
    if measure == "empirical" or law.given:
        return record.margins[j].mean_log_base
    return Profile.of(law, j, np.full((len(record.codecs), 1), np.nan)).expected_log_base()


def constant(record: Record, measure: str = "empirical") -> float:
    """φ_∅."""
    bases = sum(base_mean(record, j, measure) for j in record.estimate.sizes)
    return decomposition(record, measure).constant + bases - record.log_normalizer


def _tensors(record: Record, term: Subset, measure: str) -> tuple[float, dict[Subset, Floats]]:
    """A component's splines: a constant, and a tensor on the bases of the term and each subset."""
    space = record.estimate.space
    if term not in space.ranks:
        return 0.0, {}
    level, parts = decomposition(record, measure).coefficients(space, term)
    return level, {
        r: np.ascontiguousarray(mode_products(part, space.frames(r))) for r, part in parts.items()
    }


def at_rows(record: Record, y: Floats) -> dict[Subset, Floats]:
    """Each empirical component at complete rows."""
    axes = record.estimate.space.axes
    design, values = Design(axes, y), {}
    for s in shown_terms(record):
        level, tensors = _tensors(record, s, "empirical")
        values[s] = np.full(y.shape[1], level)
        for r, tensor in tensors.items():
            design.gather(r, tensor, values[s])
        if len(s) == 1:
            values[s] += axes[s[0]].log_base(y[s[0]]) - base_mean(record, s[0], "empirical")
    return values


def on_grid(record: Record, term: Subset, grid: Mapping[int, Floats], measure: str) -> Floats:
    """One component on the product of its columns' grids."""
    space = record.estimate.space
    values = np.zeros([len(grid[j]) for j in term])
    if term in space.ranks:
        level, parts = decomposition(record, measure).coefficients(space, term)
        features = {j: space.axes[j].features(grid[j]) for j in term}
        values += level
        for r, part in parts.items():
            table = mode_products(part, space.factors(r, features))
            values += table.reshape([len(grid[j]) if j in r else 1 for j in term])
    if len(term) == 1:
        values += space.axes[term[0]].log_base(grid[term[0]]) - base_mean(record, term[0], measure)
    return values


def _centring_covariance(record: Record, term: Subset, measure: str) -> Floats:
    """The covariance that a component gains because its projections are estimated from n rows.

    Each row moves a projection by G⁻¹ L φ / n. The result is on the term's functions followed by
    its lower design, and is averaged over draws. A conditional fit takes its rows as fixed.
    """
    space, parts, y = record.estimate.space, decomposition(record, measure), record.draws
    terms = supersets(space.touching[term[0]], term)
    features = space.features(y, {j for s in terms for j in s})
    handed = {s: np.zeros((y.shape[1], len(parts.covariances[s]))) for s in terms}
    for s in reversed(terms):
        L = lower_design(space, s, features)
        φ = parts.design(space, s, features) @ parts.η[space.slices[s]]
        if len(s) == 1:
            φ += space.axes[s[0]].log_base(y[s[0]]) - record.margins[s[0]].mean_log_base
        root = inverse_root(L.T @ L / len(L) + np.diag(stiffness(space, s) / record.n + 1e-12))
        moves = (L @ root.T * φ[:, None]) @ root
        passed, start = moves + handed[s] @ parts.projections[s].T, 1
        for r in lower_terms(space, s):
            size = len(parts.covariances[r])
            if r in handed:
                handed[r] += passed[:, start : start + size]
            start += size
    influence = np.hstack([handed[term], -moves])
    return influence.T @ influence / (len(influence) * record.n)


def standard_errors(
    record: Record, term: Subset, grid: Mapping[int, Floats], measure: str
) -> Floats:
    """A component's standard error on a grid: posterior spread, centring and the fine margin."""
    space, parts = record.estimate.space, decomposition(record, measure)
    shape = [len(grid[j]) for j in term]
    variances = np.zeros(math.prod(shape))
    if term in space.ranks:
        features = {j: space.axes[j].features(grid[j], space.reach(j)) for j in term}
        covariance = block_diag(
            parts.covariances[term], np.zeros((len(parts.projections[term]),) * 2)
        )
        if not record.law.given:
            covariance += _centring_covariance(record, term, measure)
        for cells in blocks(len(variances), 4096):
            index = np.unravel_index(np.arange(cells.start, cells.stop), shape)
            at = {
                j: (features[j][0][k], features[j][1][k]) for j, k in zip(term, index, strict=True)
            }
            B = np.hstack([parts.design(space, term, at), lower_design(space, term, at)])
            variances[cells] = np.einsum("ik,ik->i", B @ covariance, B)
    if len(term) == 1 and (margin := record.margins[term[0]].uncertainty):
        axis, y = space.axes[term[0]], grid[term[0]]
        smooth = axis.atom_index(y) < 0 if len(axis.atoms) else True
        variances += np.interp(y, margin.points, margin.variances) * smooth
    return np.sqrt(np.maximum(variances, 0)).reshape(shape)


def default_points(axis: Axis, size: int) -> Floats:
    """Points evenly spaced along the axis's coordinate, and its atoms."""
    if axis.splines is None:
        return axis.atoms
    points = axis.splines.coordinate.inverse(np.linspace(0, 1, size))
    if axis.splines.measure.on_integers:
        coordinate = axis.splines.coordinate
        every = np.arange(
            np.ceil(coordinate.lower), min(coordinate.upper, coordinate.lower + size) + 0.5
        )
        points = np.round(points) if len(every) > size else every
    return np.unique(np.r_[points, axis.atoms])


def make_grid(record: Record, terms: Sequence[Subset], grid: Any) -> dict[int, Floats]:
    """Coordinates for the columns of some terms, from a size or a dict of sizes or values."""
    size = _GRID.get(max(map(len, terms)), 11)
    chosen = (
        {str(name): points for name, points in grid.items()} if isinstance(grid, Mapping) else {}
    )
    check_names(chosen, [codec.name for codec in record.codecs], "grid=")
    wishes = {
        j: chosen.get(record.codecs[j].name, size if chosen or grid in (None, {}) else grid)
        for s in terms
        for j in s
    }
    if bad := [
        wish
        for wish in wishes.values()
        if np.ndim(wish) != 1 and not (isinstance(wish, Integral) and int(wish) > 1)
    ]:
        raise DataError(
            f"grid has {bad[0]!r}. Give a size of at least 2, or a dict of sizes or coordinates."
        )
    axes = record.estimate.space.axes
    counts = {
        j: len(w) if np.ndim(w) else (w if axes[j].splines else len(axes[j].atoms))
        for j, w in wishes.items()
    }
    if (cells := sum(math.prod(int(counts[j]) for j in s) for s in terms)) > MAX_GRID_CELLS:
        raise TooLargeError(
            f"The grid has {cells:,} cells, and the limit is {MAX_GRID_CELLS:,}. "
            "Use a smaller grid=."
        )
    return {
        j: np.ascontiguousarray(record.codecs[j].encode(as_array(wish), wrap=False))
        if np.ndim(wish)
        else default_points(axes[j], wish)
        for j, wish in sorted(wishes.items())
    }
