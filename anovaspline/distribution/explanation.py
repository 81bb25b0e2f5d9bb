"""Each cell given the rest of its row: the probabilities of a label, and how unusual a value is."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from anovaspline.arrays import Floats, blocks, nearest
from anovaspline.axes.axis import Axis
from anovaspline.data.encoding import Codec
from anovaspline.data.kinds import Categorical, Discrete, Periodic
from anovaspline.data.observations import Observations
from anovaspline.distribution import tails
from anovaspline.distribution.section import Section

UNUSUAL = 0.01  # A cell with a smaller tail probability is pointed out.
_COPIES = 1 << 17  # Of rows, that are scored at one time.
_DRAWS = 128  # For each row with a simulated cell,
_QUANTILE_DRAWS = 1024  # and for the quantiles of a row with a censored one.
_BLOCK_ROWS = 4096  # Each holds some hundreds of numbers while its tail is found.
_LISTED = 300  # So many whole numbers are each scored. More are integrated over, as a line is.


def has_few_values(axis: Axis) -> bool:
    """Tell whether all of an axis's mass is at so few points that each can be scored."""
    points = axis.cells(_LISTED).points
    return axis.has_codes or (len(points) <= _LISTED and bool(axis.is_point_mass(points).all()))


def _lacks_marginal(section: Section, j: int, rows: Observations) -> bool:
    """Tell whether a column must be scored value by value: a `marginal` takes only exact cells."""
    return section.distribution.is_in_a_link(j) or bool(rows.censored.any())


def quantiles(section: Section, j: int, rows: Observations, levels: Floats) -> Floats:
    """Return column j's quantiles (rows, levels). A row with a censored cell has its draws'."""
    values, rng = np.empty((len(rows), len(levels))), np.random.default_rng(0)
    for block, marginal in section.marginals(j, rows):
        values[block] = marginal.quantiles(levels)
    censored = np.flatnonzero(rows.censored)
    for some in (censored[block] for block in blocks(len(censored), _COPIES // _QUANTILE_DRAWS)):
        drawn = section.distribution.draw(rows[some], _QUANTILE_DRAWS, rng)[j].reshape(
            len(some), -1
        )
        values[some] = np.quantile(drawn, levels, axis=1, method="inverted_cdf").T
    return values


def level_probabilities(section: Section, j: int, rows: Observations) -> tuple[Floats, Floats]:
    """Return the values of a column of point masses, and their probabilities (rows, values)."""
    distribution, rows = section.distribution, rows.without([j])
    values = distribution.axes[j].cells(_LISTED).points
    if _lacks_marginal(section, j, rows) or not distribution.is_on_its_axis(j):
        points = np.broadcast_to(values, (len(rows), len(values)))
        return values, softmax(_log_densities(section, j, rows, points), axis=1)
    p = np.zeros((len(rows), len(values)))
    for block, marginal in section.marginals(j, rows):
        np.add.at(p[block].T, nearest(values, marginal.cells.points), marginal.probabilities.T)
    return values, p


def _log_densities(section: Section, j: int, rows: Observations, points: Floats) -> Floats:
    """Return the log density of each row with column j at each of its `points` (rows, k)."""
    logs, k = np.empty(points.shape), points.shape[1]
    for some in blocks(len(rows), _COPIES // k + 1):
        copies = rows[np.arange(some.start, some.stop).repeat(k)].without([j])
        copies.values[j] = points[some].ravel()
        logs[some] = section.log_joint(copies).reshape(-1, k)
    return np.maximum(np.nan_to_num(logs, nan=-np.inf), -1e300)


def cell_tails(section: Section, codecs: Sequence[Codec], rows: Observations) -> Floats:
    """Return the tail probability of each exact, modelled cell (columns, n), and NaN for the rest.

    A cell whose density could only be simulated is ranked among draws, and says nothing of the
    other cells. A given cell that the model rules out has 0.
    """
    distribution, p = section.distribution, np.full(rows.values.shape, np.nan)
    known = section.without_impossible(rows)
    p[np.isnan(known.values) & ~np.isnan(rows.values)] = 0
    simulated = distribution.simulated_cells(known)
    known = Observations(np.where(simulated, np.nan, known.values), rows.intervals)
    censored = rows.censored
    for j in section.modelled:
        axis, y = distribution.axes[j], rows.values[j]
        p[j, ~np.isnan(y)] = 0
        p[j, unseen := axis.is_unseen(y)] = axis.unseen_mass
        usable = np.flatnonzero(~np.isnan(known.values[j]) & ~unseen)
        p[j, usable] = distribution.fixed_by_rule(j, known[usable])
        free = usable[np.isnan(p[j, usable])]
        for alike in (free[censored[free]], free[~censored[free]]):
            for some in (alike[block] for block in blocks(len(alike), _BLOCK_ROWS)):
                p[j, some] = _tails(section, codecs[j], j, known[some])
    lacking, rng = np.flatnonzero(simulated.any(axis=0)), np.random.default_rng(0)
    for some in (lacking[block] for block in blocks(len(lacking), _COPIES // _DRAWS)):
        drawn = distribution.draw(known[some], _DRAWS, rng).reshape(len(p), len(some), _DRAWS)
        for j in np.flatnonzero(simulated[:, some].any(axis=1)).tolist():
            own = simulated[j, some]
            p[j, some[own]] = tails.among_draws(rows.values[j, some[own]], drawn[j, own])
    return p


def _tails(section: Section, codec: Codec, j: int, rows: Observations) -> Floats:
    distribution, y = section.distribution, rows.values[j]
    axis, kind = distribution.axes[j], codec.kind
    if axis.has_codes or (isinstance(kind, Categorical) and not kind.ordered):
        values, p = level_probabilities(section, j, rows)
        return tails.no_likelier(p, p[np.arange(len(y)), nearest(values, y)])
    if _lacks_marginal(section, j, rows):
        if not (codec.labels or has_few_values(axis)):
            return tails.by_quadrature(
                axis, y, lambda points: _log_densities(section, j, rows, _whole(codec, points))
            )
        values, p = level_probabilities(section, j, rows)
        own = values[nearest(values, y), None]
        return tails.two_sided((p * (values <= own)).sum(axis=1), (p * (values >= own)).sum(axis=1))
    parts = []
    for block, marginal in section.marginals(j, rows):
        own, cells, p = y[block], marginal.cells, marginal.probabilities
        if isinstance(kind, Periodic):  # A circle has no ends, so its tails are its low densities.
            heights = p / cells.masses * np.exp(axis.log_base(cells.points))
            mine = heights[np.arange(len(own)), nearest(cells.points, own), None]
            parts.append((p * (heights <= mine)).sum(axis=1))
        else:
            at_least = marginal.mass(tails.just_below(own), upper=True)
            parts.append(tails.two_sided(marginal.mass(own), at_least))
    return np.concatenate(parts)


def _whole(codec: Codec, points: Floats) -> Floats:
    """Return the points rounded, if the column has mass only at whole numbers."""
    return np.round(points) if isinstance(codec.kind, Discrete) else points
