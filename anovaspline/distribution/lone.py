"""Completions of rows that lack only one continuous cell, which some trends pin down.

No link needs solving there. The row's density along that cell is traced on an ever finer grid,
and copies are drawn from the histogram that results.
"""

import numpy as np

from anovaspline import kernels
from anovaspline.arrays import Floats
from anovaspline.axes.cells import LEAST, MOST
from anovaspline.data.observations import Observations
from anovaspline.distribution.distribution import Distribution
from anovaspline.links.system import Links
from anovaspline.links.trend import Trend

# Each round adds so many nodes where the mass seems to be. Three resolve a peak that is a
# ten-thousandth as wide as the column.
_NODES, _ROUNDS = 24, 3
_DEFENSIVE = 0.02  # The share of the copies that is spread evenly, in case a peak was missed.


def lone_cell(inner: Distribution, links: Links, rows: Observations) -> int | None:
    """Return the one column that some like rows lack, if their density along it has no atom."""
    if len(rows.unknown) != 1 or rows.intervals or (j := rows.unknown[0]) in inner.given:
        return None
    own = [link for link in links.links if j in (link.column, *link.parents)]
    axes = [links.axes[j], *(inner.axes[link.column] for link in own)]
    continuous = not any(len(axis.atoms) or axis.is_point_mass(np.zeros(1))[0] for axis in axes)
    return j if continuous and all(isinstance(link, Trend) for link in own) else None


def traced_copies(
    inner: Distribution, links: Links, j: int, y: Floats, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return `count` copies of each of the rows y with column j drawn, and their log weights.

    The grid is in v, the share of the column's margin m that lies below. A row's density in v is
    f / m, and the mean of its weights is the density of its stranded cells given the others.
    """
    margin, n = links.axes[j], y.shape[1]

    def log_density(rows: Floats) -> Floats:
        z, factors = links.inward(rows)
        return inner.log_integral(Observations(z)) + factors.sum(axis=0)

    def traced(v: Floats) -> tuple[Floats, Floats]:
        copies = y.repeat(v.shape[1], axis=1)
        copies[j] = margin.diffuse_quantile(v.ravel().clip(LEAST, MOST))
        logs = log_density(copies) - margin.log_base(copies[j])
        return copies, np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf).reshape(v.shape)

    nodes = np.tile(np.linspace(0, 1, _NODES), (n, 1))
    heights = traced(nodes)[1]
    for _ in range(_ROUNDS):
        added = _from_histogram(nodes, heights, _NODES, rng)[0]
        nodes, heights = np.hstack([nodes, added]), np.hstack([heights, traced(added)[1]])
        order = np.argsort(nodes, axis=1)
        nodes, heights = (np.take_along_axis(a, order, axis=1) for a in (nodes, heights))
    v, densities = _from_histogram(nodes, heights, count, rng)
    copies, logs = traced(v)
    return copies, (logs - np.log(densities) - log_density(y)[:, None]).ravel()


def _from_histogram(
    nodes: Floats, heights: Floats, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return a stratified sample (n, count) of the histogram through some log `heights`.

    Its density at each draw is returned too.
    """
    widths, n = np.diff(nodes, axis=1) + 1e-300, len(nodes)
    levels = np.maximum(np.logaddexp(heights[:, 1:], heights[:, :-1]), -1e300)
    masses = (1 - _DEFENSIVE) * kernels.normalise(levels + np.log(widths))[0] + _DEFENSIVE * widths
    marks, above = (np.arange(count) + rng.random((n, count))) / count, masses.cumsum(axis=1)
    cells = np.array([np.searchsorted(a[:-1], m) for a, m in zip(above, marks, strict=True)])
    end, mass, width, top = (
        np.take_along_axis(a, cells, axis=1) for a in (nodes[:, 1:], masses, widths, above)
    )
    return end - width * ((top - marks) / mass).clip(0, 1), mass / width
