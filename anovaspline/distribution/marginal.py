"""One column of a log-spline, given some others and with the rest integrated out."""

from functools import lru_cache

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.axes.axis import Axis
from anovaspline.axes.cells import Cells
from anovaspline.axes.interpolation import Interpolation
from anovaspline.data.observations import Observations
from anovaspline.distribution.distribution import Marginal
from anovaspline.distribution.integrand import Integrand
from anovaspline.integrate.conditional import FullConditional
from anovaspline.integrate.exact.integrator import Exact
from anovaspline.kernels import normalise
from anovaspline.space.space import Space

_CELLS_PER_NODE = 12  # Of the fit's own rule, which already resolves the density.
# The fewest cells for rows that differ, and for a distribution by itself, and the most.
_FEWEST, _FEWEST_ALONE, _MOST = 512, 4096, 8192
_SKETCH_CELLS = 4e6  # Of junction tree, for all the marginals of a figure.
_SKETCH_NODES = 64  # For each of them, where there is no tree.
_UNRESOLVED = 1e-12  # A junction tree's marginals are not accurate below this.


@lru_cache(maxsize=8)
def _cells(axis: Axis, size: int, fewest: int) -> Cells:
    return axis.cells(int(np.clip(_CELLS_PER_NODE * size, fewest, _MOST)))


def marginal(integrand: Integrand, j: int, rows: Observations, alone: bool) -> Marginal:
    """Return column j's distribution given the other exact cells of each row."""
    space, rows = integrand.space, rows.without([j])
    axis, near = space.axes[j], space.neighbours([j])
    cells = _cells(axis, integrand.sizes[j], _FEWEST_ALONE if alone else _FEWEST)
    ratios = np.zeros((len(rows), len(cells.points)))  # log f / m at each cell, up to a constant.
    y = _beside(space, j, rows.values)
    tangled = np.isnan(y[list(near)]).any(axis=0)
    if not tangled.all():
        G = {a: F[1] for a, F in space.features(y[:, ~tangled], near).items()}
        conditional = FullConditional.of(space, integrand.θ, j, G, len(rows) - int(tangled.sum()))
        ratios[~tangled] = conditional.table(axis.features(cells.points))
    if tangled.any():
        ratios[tangled] = _log_ratios(integrand, j, y[:, tangled], cells.points)
    ratios = np.nan_to_num(ratios, nan=0, neginf=-1e300)
    return Marginal(cells, normalise(ratios + np.log(cells.masses))[0])


def _beside(space: Space, j: int, y: Floats) -> Floats:
    """Return the rows with a value in each empty cell that exact ones cut off from column j.

    Any value will do, and it spares integrals that would cancel.
    """
    empty, reached = np.isnan(y), np.zeros(y.shape, dtype=bool)
    reached[j], frontier = True, {j}
    while frontier:
        a = frontier.pop()
        for b in space.neighbours([a]):
            if (new := reached[a] & empty[b] & ~reached[b]).any():
                reached[b] |= new
                frontier.add(b)
    y = y.copy()
    for a in np.flatnonzero((cut_off := empty & ~reached).any(axis=1)).tolist():
        rule = space.axes[a].rule(space.axes[a].starting_size(0))
        y[a, cut_off[a]] = rule.values[rule.masses.argmax()]
    return y


def _log_ratios(integrand: Integrand, j: int, y: Floats, points: Floats) -> Floats:
    """Return log f / m along column j, with each row's empty cells integrated out: (rows, points).

    That is costly, but as smooth as the splines, so it is interpolated where the axis allows.
    """
    axis = integrand.space.axes[j]

    def exact(values: Floats) -> Floats:
        rows = np.repeat(y, len(values), axis=1)
        rows[j] = np.tile(values, y.shape[1])
        return integrand.log_integral(Observations(rows)).reshape(-1, len(values)) - axis.log_base(
            values
        )

    if not axis.is_smooth or len(points) == len(axis.atoms):
        return exact(points)
    # Four points to a piece, and enough for the shape that a single piece can take under exp.
    u = np.linspace(1e-9, 1 - 1e-9, 4 * (len(axis.partition) - 1) + 33)
    values = exact(np.r_[axis.at_position(u), axis.atoms])
    return Interpolation(axis, u).at(np.nan_to_num(values, neginf=0).T, points).T


def all_marginals(integrand: Integrand, row: Observations) -> dict[int, Marginal]:
    """Return each empty cell's marginal from one joint tree, finely enough for a plot or a mean.

    Where there is no tree it comes from one set of draws, and the row must be wholly empty.
    """
    marginals = {}
    if (sizes := integrand.finest(row.unknown, _SKETCH_CELLS)) is None:
        averaged = ((j, *integrand.averaged([j], _SKETCH_NODES)) for j in integrand.sizes)
        on_nodes = [(j, field.rules[j], p) for j, field, p in averaged]
    else:
        exact = Exact(integrand.field(row.values, sizes), np.inf)
        flat = exact.moments(integrand.θ).calibration.marginals
        on_nodes = [(j, rule, flat[exact.tree.slots[j,]]) for j, rule in exact.field.rules.items()]
    for j, rule, probabilities in on_nodes:
        axis, diffuse = integrand.space.axes[j], len(rule.positions)
        cells = _cells(axis, integrand.sizes[j], _FEWEST)
        # Where the base measure is all but empty too, the ratio of two roundings would be wild.
        fitted, base = np.maximum([probabilities, rule.masses], _UNRESOLVED)
        at_nodes, ratios = np.log(fitted / base), np.empty(len(cells.points))
        ratios[cells.is_atom] = at_nodes[diffuse:]
        if diffuse:
            u = axis.position(cells.points[~cells.is_atom])
            ratios[~cells.is_atom] = np.interp(u, rule.positions, at_nodes[:diffuse])
        marginals[j] = Marginal(cells, normalise((ratios + np.log(cells.masses))[None])[0])
    return marginals
