"""Moving drawn copies of some rows onto the equations that their stranded cells make."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.axes.axis import Axis
from anovaspline.links.link import Numeric, Relation, Trend
from anovaspline.links.solving import Equations, ends_of, is_whole, nearest_point_mass
from anovaspline.links.system import Links

_TYPICAL = 64  # The copies on which the pivots are chosen.
# As shares of a pivot's spread: a root this near an atom is that atom, and roots this far apart are
# two.
_AT_ATOM, _DISTINCT = 1e-7, 1e-6


@dataclass(frozen=True, eq=False)
class Solution:
    """Inner copies `z`, in which the `pivots` have been solved for to meet some linked `columns`.

    `log_factors` turn a density of the pivots into one of the columns. A copy with no root has NaN.
    """

    z: Floats
    log_factors: Floats
    pivots: Sequence[int] = ()
    columns: Sequence[int] = ()


def solved_copies(
    links: Links,
    axes: Sequence[Axis],
    z: Floats,
    known: Floats,
    free: Collection[int],
    rng: np.random.Generator,
) -> Solution:
    """Solve the stranded links of numbers in some copies z, by moving only `free` inner cells.

    `axes` are the inner ones. All the copies have the same outer cells `known`.
    """
    stranded = (links.of[j] for j in np.flatnonzero(links.stranded(known[:, :1])).tolist())
    numeric: list[Numeric] = [
        link
        for link in stranded
        if isinstance(link, Relation) or (isinstance(link, Trend) and not link.whole)
    ]
    columns, observed = [link.column for link in numeric], np.flatnonzero(~np.isnan(known[:, 0]))
    unknown = sorted(links.ancestry(columns, observed).intersection(free))
    cells = [j for j in unknown if axes[j].size > 1 and not links.codecs[j].labels]
    unsolved, targets = Solution(z, np.zeros(z.shape[1])), known[columns]
    if not cells:
        return unsolved
    few = slice(None, None, max(z.shape[1] // _TYPICAL, 1))
    typical = Equations(links, axes, numeric, known[:, few], targets[:, few])
    chosen, pivots = typical.pivots(z[:, few], cells)
    if not pivots:
        return unsolved
    smooth = np.array([not is_whole(axes[j]) for j in pivots])
    if smooth.all():  # A rounded value stands for any within half a unit.
        units = np.array([link.unit if isinstance(link, Relation) else 0.0 for link in numeric])
        targets = targets + units[:, None] * (rng.random(targets.shape) - 0.5)
    solved = [numeric[k] for k in chosen]
    equations = Equations(links, axes, solved, known, targets[chosen])
    z, slopes, roots = _a_root(equations, z, pivots, rng)
    for j in pivots:
        if is_whole(axes[j]) or len(axes[j].atoms):
            point = nearest_point_mass(axes[j], z[j])
            reach = np.inf if is_whole(axes[j]) else _AT_ATOM * equations.spreads([j])
            snapped = np.abs(point - z[j]) < reach
            z[j] = np.where(snapped, point, z[j])
            if len(pivots) == 1:  # A point mass has no Jacobian.
                slopes[snapped] = 1
    log_factors = np.log(roots) + _log_jacobians(solved, slopes[:, :, smooth])
    return Solution(z, log_factors, pivots, [link.column for link in solved])


def _log_jacobians(solved: Sequence[Numeric], slopes: Floats) -> Floats:
    """Return −log |det|, from the links' slopes in the pivots that are not whole: (n, links, k).

    A link that only a whole pivot moves is met with a probability, and has its own height instead.
    """
    moved = np.flatnonzero(np.nan_to_num(slopes).any(axis=(0, 2)))[: slopes.shape[2]]
    others = (link for k, link in enumerate(solved) if k not in moved)
    heights = sum(link.log_height for link in others if isinstance(link, Relation))
    with np.errstate(invalid="ignore"):
        return heights - np.linalg.slogdet(slopes[:, moved, : len(moved)])[1]


def _a_root(
    equations: Equations, z: Floats, pivots: Sequence[int], rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """Return a solution for each copy, its slopes, and among how many it was chosen at random.

    A formula that may turn is solved from both ends of the first pivot's range.
    """
    if not any(link.formula.may_turn for link in equations.stranded):
        return *equations.solved(z, pivots), np.ones(z.shape[1])
    found = []
    for end in ends_of(equations.axes[pivots[0]]):
        start = z.copy()
        start[pivots[0]] = end
        found.append(equations.solved(start, pivots))
    (first, first_slopes), (second, second_slopes) = found
    two = np.abs(first - second)[pivots[0]] > _DISTINCT * equations.spreads(pivots[:1])
    other = np.where(two, rng.random(len(two)) < 0.5, np.isnan(first[pivots[0]]))
    slopes = np.where(other[:, None, None], second_slopes, first_slopes)
    return np.where(other, second, first), slopes, 1.0 + two
