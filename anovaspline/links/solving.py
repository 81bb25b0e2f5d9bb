"""Solving links for their parents, in rows that have a linked cell but lack one of those.

Such a *stranded* cell is an equation in the row's unknown inner cells. Each equation is solved for
one of those, its *pivot*, by Newton's method in all the rows at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import qr

from anovaspline.arrays import Bools, Floats, nearest
from anovaspline.axes.axis import Axis
from anovaspline.links.link import Relation
from anovaspline.links.system import Links
from anovaspline.links.trend import Numeric

_STEPS = 30
_NUDGE = 1e-6  # Of a cell's usual spread, for a finite difference.
_SOLVED = 1e-9  # The same, for a last step.
_DEPENDENT = 1e-6  # An equation whose slopes are within this of the others' span adds nothing.
# A column with atoms is a pivot only for want of others, and whole numbers only for want of those.
_WITH_ATOMS, _WHOLE = 1e-2, 1e-4
_LEAST_MOVEMENT = 1e-3  # Of a cell's usual spread, if its copies happen to agree.
_UNSOLVED = 1e-3  # So small a share of the rows is not worth more steps.
_TOWARDS_ZERO = 0.9  # The share of the way to 0 that one step may take a cell under a logarithm.
# As shares of a cell's spread: a root this near an atom is that atom, and roots this far apart are
# two. A lone parent's root counts only within so many spreads of its column's middle.
_AT_ATOM, _DISTINCT, _PLAUSIBLE = 1e-6, 1e-5, 12
_ENDS = np.array([0.001, 0.999])


def is_whole(axis: Axis) -> bool:
    """Tell whether all of an axis's usual values are point masses."""
    return not axis.diffuse_mass or bool(axis.is_point_mass(axis.diffuse_quantile(_ENDS)).all())


def ends_of(axis: Axis) -> Floats:
    """Return a low and a high value of an axis."""
    return axis.diffuse_quantile(_ENDS) if axis.diffuse_mass else axis.atoms[[0, -1]]


def spread_of(axis: Axis) -> float:
    """Return about the standard deviation of an axis."""
    return float(np.ptp(ends_of(axis))) / 6 or 1.0


def snapped(axis: Axis, y: Floats) -> tuple[Floats, Bools]:
    """Return the values with any that stand for a point mass moved onto it, and tell which do."""
    if not (is_whole(axis) or len(axis.atoms)):
        return y, np.zeros(len(y), dtype=bool)
    points = axis.atoms[nearest(axis.atoms, y)] if len(axis.atoms) else np.round(y)
    moved = np.abs(points - y) < (np.inf if is_whole(axis) else _AT_ATOM * spread_of(axis))
    return np.where(moved, points, y), moved


def _solutions(slopes: Floats, misfits: Floats) -> Floats:
    """Return Newton's step in each row, or NaN where it has none."""
    if slopes.shape[1] == 1:  # LAPACK would spend all its time between the rows.
        steps = misfits / slopes[:, 0]
        return np.where(np.isfinite(steps), steps, np.nan)
    lost = ~(np.abs(np.linalg.det(slopes)) > 0) | ~np.isfinite(misfits).all(axis=1)
    usable = np.where(lost[:, None, None], np.eye(slopes.shape[1]), slopes)
    return np.where(lost[:, None], np.nan, np.linalg.solve(usable, misfits[:, :, None])[:, :, 0])


@dataclass(frozen=True, eq=False)
class Equations:
    """The equations that some `stranded` links make, in rows with the same cells `known`.

    `axes` are the inner ones, and `targets` (links, n) are the values that the links must give.
    """

    links: Links
    axes: Sequence[Axis]
    stranded: Sequence[Numeric]
    known: Floats
    targets: Floats

    def _misfits(self, z: Floats, repeats: int) -> Floats:
        """Return what each link gives less its target, for `repeats` versions of all the rows."""
        y, known = z.copy(), ~np.isnan(self.known[:, 0])
        needed = self.links.ancestry((link.column for link in self.stranded), np.flatnonzero(known))
        for j, link in self.links.of.items():
            if known[j]:
                y[j] = np.tile(self.known[j], repeats)
            elif j in needed:
                y[j] = link.value(y, z[j])
        given = np.array([link.value(y, z[link.column]) for link in self.stranded])
        return given - np.tile(self.targets, repeats)

    def linearised(self, z: Floats, cells: Sequence[int]) -> tuple[Floats, Floats]:
        """Return the misfits (n, links), and their slopes in some cells (n, links, cells)."""
        n, nudges = z.shape[1], _NUDGE * self.spreads(cells)
        versions = np.tile(z, len(cells) + 1)
        for k, j in enumerate(cells, 1):
            versions[j, k * n : (k + 1) * n] += nudges[k - 1]
        misfits = self._misfits(versions, len(cells) + 1).reshape(-1, len(cells) + 1, n).T
        with np.errstate(invalid="ignore"):
            slopes = (misfits[:, 1:] - misfits[:, :1]) / nudges[:, None]
        return misfits[:, 0], slopes.transpose(0, 2, 1)

    def spreads(self, cells: Sequence[int]) -> Floats:
        """Return about the standard deviation of some inner columns."""
        return np.array([spread_of(self.axes[j]) for j in cells])

    def pivots(self, z: Floats, cells: Sequence[int]) -> tuple[list[int], list[int]]:
        """Return the independent equations, and the cells that move them most over the rows z."""
        each = np.nan_to_num(self.linearised(z, cells)[1], posinf=0, neginf=0)
        slopes = np.copysign(np.median(np.abs(each), axis=0), np.median(each, axis=0))
        weights = np.maximum(z[list(cells)].std(axis=1), _LEAST_MOVEMENT * self.spreads(cells))
        for k, j in enumerate(cells):
            if is_whole(self.axes[j]):
                # A whole number can meet only an exact equation, and must be its one solution.
                units = [
                    link.unit if isinstance(link, Relation) else np.inf for link in self.stranded
                ]
                slopes[np.abs(slopes[:, k]) * (1 + _DEPENDENT**0.5) < np.array(units), k] = 0
                weights[k] *= _WHOLE
            elif len(self.axes[j].atoms):
                weights[k] *= _WITH_ATOMS
        slopes *= weights
        slopes /= np.linalg.norm(slopes, axis=1, keepdims=True) + 1e-300
        R, order = qr(slopes.T, mode="r", pivoting=True)
        independent = sorted(order[: np.count_nonzero(np.abs(np.diag(R)) > _DEPENDENT)])
        if not independent:
            return [], []
        order = qr(slopes[independent], mode="r", pivoting=True)[1]
        return independent, [cells[k] for k in order[: len(independent)]]

    def solved(self, z: Floats, pivots: Sequence[int]) -> tuple[Floats, Floats]:
        """Return z with its `pivots` solved, and the slopes there. Both are NaN if that fails."""
        z, spreads, pivots = z.copy(), self.spreads(pivots), list(pivots)
        found = np.full((z.shape[1], len(self.stranded), len(pivots)), np.nan)
        rows, equations, own = np.arange(z.shape[1]), self, z
        for _ in range(_STEPS):
            misfits, slopes = equations.linearised(own, pivots)
            with np.errstate(all="ignore"):
                steps = _solutions(slopes, misfits)
            own[pivots] -= self._damped(own, pivots, steps.T)
            going = (np.abs(steps) > _SOLVED * spreads + 1e-14 * np.abs(own[pivots].T)).any(axis=1)
            done = ~going & np.isfinite(steps).all(axis=1)
            z[np.ix_(pivots, rows[done])], found[rows[done]] = own[pivots][:, done], slopes[done]
            if going.sum() < _UNSOLVED * z.shape[1]:
                break
            if not going.all():
                rows, own = rows[going], own.compress(going, axis=1)
                known, targets = (
                    a.compress(going, axis=1) for a in (equations.known, equations.targets)
                )
                equations = replace(self, known=known, targets=targets)
        z[:, np.isnan(found[:, 0, 0])] = np.nan
        return z, found

    def from_both_ends(
        self, z: Floats, pivots: Sequence[int]
    ) -> tuple[list[tuple[Floats, Floats]], Bools]:
        """Return what `solved` does from each end of the first pivot, and where the two differ."""
        j, found = pivots[0], []
        for end in ends_of(self.axes[j]):
            start = z.copy()
            start[j] = end
            found.append(self.solved(start, pivots))
        return found, np.abs(found[0][0][j] - found[1][0][j]) > _DISTINCT * spread_of(self.axes[j])

    def _damped(self, z: Floats, pivots: Sequence[int], steps: Floats) -> Floats:
        """Cut the steps so that a cell under a logarithm or a root stays positive."""
        floored = {
            factor.column: factor.shift
            for link in self.links.links
            if isinstance(link, Numeric)
            for factor in link.formula.factors
            if factor.floor >= 0 and factor.column not in self.links.of
        }
        for k, j in enumerate(pivots):
            if j in floored:
                steps[k] = np.minimum(steps[k], _TOWARDS_ZERO * np.abs(z[j] + floored[j]))
        return steps


def with_parents_solved(links: Links, y: Floats) -> Floats:
    """Return the inner rows to fit, in which a stranded cell gives its one unknown parent.

    That takes an exact or a tight link that has one solution. Its residual stays unknown.
    """
    y = links.deduced(y).copy()
    z = links.inner(y)
    for link in reversed(links.links):
        if not isinstance(link, Numeric) or not link.is_tight:
            continue
        for j in {factor.column for factor in link.formula.factors if not factor.keys}:
            others = [link.column, *(k for k in link.parents if k != j)]
            rows = np.flatnonzero(np.isnan(y[j]) & ~np.isnan(y[others]).any(axis=0))
            if len(rows):
                y[j, rows] = _only_root(links, link, j, y[:, rows])
                z[j, rows] = links.inner(y[:, rows])[j]
    return z


def _only_root(links: Links, link: Numeric, j: int, y: Floats) -> Floats:
    """Return the one value of parent j that gives each row's linked cell, or else NaN."""
    axis, alone = links.axes[j], Links([link], links.codecs, links.axes)
    equations = Equations(alone, links.axes, [link], y, y[[link.column]])
    z = y.copy()
    z[link.column] = 0
    found, two = equations.from_both_ends(z, [j])
    roots = np.array([solved[j] for solved, _ in found])
    roots[np.abs(roots - ends_of(axis).mean()) > _PLAUSIBLE * spread_of(axis)] = np.nan
    root, _ = snapped(axis, np.where(two & ~np.isnan(roots).any(axis=0), np.nan, np.fmin(*roots)))
    return np.where(axis.log_base(np.nan_to_num(root)) > -np.inf, root, np.nan)
