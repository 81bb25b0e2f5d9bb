"""Moving drawn copies of some rows onto the equations that their stranded cells make."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from anovaspline.arrays import Bools, Floats
from anovaspline.axes.axis import Axis
from anovaspline.links.link import Relation
from anovaspline.links.solving import Equations, is_whole, snapped
from anovaspline.links.system import Links
from anovaspline.links.trend import Numeric, Trend

_TYPICAL = 64  # The copies on which the pivots are chosen.


@dataclass(frozen=True, eq=False)
class Solution:
    """Inner copies `z`, in which some cells have been solved for to meet some linked `columns`.

    `moved` tells which cells those are in each copy. `log_factors` turn a density of them into one
    of the columns. A copy with no root has NaN.
    """

    z: Floats
    moved: Bools
    log_factors: Floats
    columns: Sequence[int] = ()


def solved_copies(
    links: Links,
    axes: Sequence[Axis],
    z: Floats,
    known: Floats,
    held: Collection[int],
    rng: np.random.Generator,
) -> Solution:
    """Solve the stranded links of numbers in some copies z, without moving the `held` cells.

    `axes` are the inner ones. All the copies have the same outer cells `known`.

    A pivot is never solved onto one of its atoms, except by chance. So where the pivots have atoms,
    each copy takes one of K choices of them at random. If k of the choices could have given the
    same copy, it counts K / k times (Veach and Guibas's balance heuristic, 1995).
    """
    stranded = (links.of[j] for j in np.flatnonzero(links.stranded(known[:, :1])).tolist())
    numeric: list[Numeric] = [
        link
        for link in stranded
        if isinstance(link, Relation) or (isinstance(link, Trend) and not link.whole)
    ]
    columns, observed = [link.column for link in numeric], np.flatnonzero(~np.isnan(known[:, 0]))
    unknown = sorted(links.ancestry(columns, observed).difference(held))
    cells = [j for j in unknown if axes[j].size > 1 and not links.codecs[j].labels]
    z, moved, log_factors = z.copy(), np.zeros(z.shape, dtype=bool), np.zeros(z.shape[1])
    few, targets = slice(None, None, max(z.shape[1] // _TYPICAL, 1)), known[columns]
    typical = Equations(links, axes, numeric, known[:, few], targets[:, few])
    chosen, best = typical.pivots(z[:, few], cells) if cells else ([], [])
    if not best:
        return Solution(z, moved, log_factors)
    if not any(is_whole(axes[j]) for j in best):  # A rounded value is any within half a unit.
        units = np.array([link.unit if isinstance(link, Relation) else 0.0 for link in numeric])
        targets = targets + units[:, None] * (rng.random(targets.shape) - 0.5)

    solved = [numeric[k] for k in chosen]
    choices = [best, *_other_choices(typical, z[:, few], best, cells)]
    picks = rng.integers(len(choices), size=z.shape[1])
    for k, pivots in enumerate(choices):
        some = np.flatnonzero(picks == k) if len(choices) > 1 else slice(None)
        if (copies := z[:, some]).size:
            equations = Equations(links, axes, solved, known[:, some], targets[chosen][:, some])
            z[:, some], log_factors[some] = _on_the_equations(equations, copies, pivots, rng)
            moved[pivots] |= picks == k
    if len(choices) > 1:
        at_atoms = {j: axes[j].is_point_mass(np.nan_to_num(z[j])) for j in cells}
        able = np.sum(
            [~np.any([at_atoms[j] for j in pivots], axis=0) for pivots in choices], axis=0
        )
        log_factors += np.log(len(choices) / np.where(able, able, len(choices)))
    return Solution(z, moved, log_factors, [link.column for link in solved])


def _other_choices(
    equations: Equations, z: Floats, pivots: Sequence[int], cells: Sequence[int]
) -> Iterator[list[int]]:
    """Yield the pivots with another cell in the place of one that has atoms, where that works."""
    smooth = [j for j in cells if not is_whole(equations.axes[j])]
    for old in (j for j in pivots if j in smooth and len(equations.axes[j].atoms)):
        for new in (j for j in smooth if j not in pivots):
            swapped = [new if j == old else j for j in pivots]
            if len(equations.pivots(z, swapped)[1]) == len(pivots):
                yield swapped


def _on_the_equations(
    equations: Equations, z: Floats, pivots: Sequence[int], rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return a solution for each copy, and its log factor. Of two roots, one is drawn."""
    if any(link.formula.may_turn for link in equations.stranded):
        ((first, first_slopes), (second, second_slopes)), two = equations.from_both_ends(z, pivots)
        other = np.where(two, rng.random(len(two)) < 0.5, np.isnan(first[pivots[0]]))
        z = np.where(other, second, first)
        slopes, log_roots = (
            np.where(other[:, None, None], second_slopes, first_slopes),
            np.log(1.0 + two),
        )
    else:
        (z, slopes), log_roots = equations.solved(z, pivots), np.zeros(z.shape[1])
    for j in pivots:
        z[j], at_point_mass = snapped(equations.axes[j], z[j])
        if len(pivots) == 1:  # A point mass has no Jacobian.
            slopes[at_point_mass] = 1
    smooth = [not is_whole(equations.axes[j]) for j in pivots]
    return z, log_roots + _log_jacobians(equations.stranded, slopes[:, :, smooth])


def _log_jacobians(solved: Sequence[Numeric], slopes: Floats) -> Floats:
    """Return −log |det|, from the links' slopes in the k pivots that are not whole: (n, links, k).

    Those pivots can give a density to k of the links, which are the first that they move. Each
    other link is met by a whole pivot, with a probability, and has its own height instead.
    """
    moved = np.flatnonzero(np.nan_to_num(slopes).any(axis=(0, 2)))[: slopes.shape[2]]
    others = (link for k, link in enumerate(solved) if k not in moved)
    heights = sum(link.log_height for link in others if isinstance(link, Relation))
    with np.errstate(invalid="ignore"):
        return heights - np.linalg.slogdet(slopes[:, moved, : len(moved)])[1]
