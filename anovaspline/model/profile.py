"""One column's marginal or conditional distribution, as masses on fine cells."""

from dataclasses import dataclass

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.columns.axis import Axis
from anovaspline.columns.interpolation import Interpolation, is_smooth
from anovaspline.columns.ties import tie_tolerance
from anovaspline.integrate.conditional import Conditional
from anovaspline.integrate.exact import Exact
from anovaspline.integrate.kernels import normalise
from anovaspline.model.law import Law, patterns

_UNRESOLVED = 1e-12  # A junction tree's marginals are not accurate below this.


@dataclass(frozen=True, eq=False)
class Cells:
    """Cells in increasing order, over each of which the splines are all but constant.

    Attributes
    ----------
    points
        A value that stands for each cell. An atom is a cell by itself.
    below, above, widths
        The continuous part of the base measure below, above and within each cell.
    masses
        The whole base measure of each cell.
    """

    axis: Axis
    points: Floats
    below: Floats
    above: Floats
    widths: Floats
    masses: Floats

    @classmethod
    def of(cls, axis: Axis, count: int) -> "Cells":
        """About `count` cells, evenly spaced along the coordinate and split at every break."""
        none = np.zeros(len(axis.atoms))
        columns = [axis.atoms, none, none, none, axis.atom_masses]
        if splines := axis.splines:
            measure, u = splines.measure, np.r_[np.linspace(0, 1, count + 1), splines.breaks]
            edges = np.unique(measure.snap(np.r_[splines.coordinate.inverse(u), axis.atoms]))
            if measure.on_integers:
                edges = np.r_[edges[0] - 1, edges]
            below, above = np.r_[0, measure.cdf(edges), 1], np.r_[1, measure.sf(edges), 0]
            widths = np.where(below[1:] < 0.5, np.diff(below), -np.diff(above))
            tails = measure.ppf(np.clip([widths[0] / 2, 1 - widths[-1] / 2], 1e-300, 1 - 2e-16))
            middles = (edges[1:] + edges[:-1]) / 2
            outside = np.nextafter(edges[[0, -1]], [-np.inf, np.inf])
            points = np.r_[min(tails[0], outside[0]), middles, max(tails[1], outside[1])]
            points = np.rint(points) if measure.on_integers else points
            keep = (widths > 0) & (axis.atom_index(points) < 0 if len(axis.atoms) else True)
            smooth = points, below[:-1], above[1:], widths, widths * axis.share
            columns = [np.r_[a[keep], b] for a, b in zip(smooth, columns, strict=True)]
        order = np.argsort(columns[0], kind="stable")
        return cls(axis, *(column[order] for column in columns))


@dataclass(frozen=True, eq=False)
class Profile:
    """The `probabilities` (rows, cells) of a column's cells, given each of some rows."""

    cells: Cells
    probabilities: Floats

    @classmethod
    def of(cls, law: Law, j: int, y: Floats, cells: Cells | None = None) -> "Profile":
        """Column j given the other observed columns of each row."""
        cells = cells or cells_for(law, j, y.shape[1])
        y, axis = law.hide(y, [j]), law.space.axes[j]
        table = np.zeros((y.shape[1], len(cells.points)))
        for missing, rows in patterns(y):
            near = law.space.neighbours([j])
            if near.isdisjoint(missing):
                G = {a: F[1] for a, F in law.space.features(y[:, rows], near).items()}
                conditional = Conditional.of(law.space, law.θ, j, G, len(rows))
                table[rows] = conditional.table(axis.features(cells.points))
            else:
                for row in rows:
                    table[row] = _log_ratios(law, j, y[:, row], cells.points)
        return cls(
            cells, normalise(np.nan_to_num(table, nan=0, neginf=-1e300) + np.log(cells.masses))[0]
        )

    def mass(self, y: Floats, upper: bool = False) -> Floats:
        """P(Y ≤ y), or P(Y > y) if `upper`: for one y in each row, or many in the only row."""
        cells, p = self.cells, self.probabilities
        row = np.arange(len(y)) if len(p) > 1 else np.zeros(len(y), dtype=int)
        is_atom, total = cells.widths == 0, np.zeros(len(y))
        if is_atom.any():
            atoms = cells.points[is_atom]
            passed = np.searchsorted(atoms - tie_tolerance(atoms), y, side="right")
            masses = p[:, is_atom][:, ::-1] if upper else p[:, is_atom]
            total += _partial_sums(masses)[row, len(atoms) - passed if upper else passed]
        if splines := cells.axis.splines:
            flip = slice(None, None, -1 if upper else 1)
            starts = (cells.above if upper else cells.below)[~is_atom][flip]
            widths, masses = cells.widths[~is_atom][flip], p[:, ~is_atom][:, flip]
            v = splines.measure.sf(y) if upper else splines.measure.cdf(y)
            k = np.clip(np.searchsorted(starts, v, side="right") - 1, 0, len(starts) - 1)
            fraction = np.clip((v - starts[k]) / widths[k], 0, 1)
            total += _partial_sums(masses)[row, k] + fraction * masses[row, k]
        return np.where(np.isnan(y), np.nan, np.clip(total, 0, 1))

    def quantiles(self, q: Floats) -> Floats:
        """The least values with P(Y ≤ value) ≥ q, of shape (rows, len(q))."""
        cells, p = self.cells, self.probabilities
        sums, row = _partial_sums(p), np.arange(len(p))[:, None]
        # Offsetting each row by its number searches them all at once.
        found = np.searchsorted((sums[:, 1:] + 2 * row).ravel(), q * sums[:, -1:] + 2 * row)
        k = np.clip(found - row * p.shape[1], 0, p.shape[1] - 1)
        if cells.axis.splines is None:
            return cells.points[k]
        fraction = np.where(q < 1, np.clip((q - sums[row, k]) / p[row, k], 0, 1), 1)
        k = np.where(q < 1, k, p.shape[1] - 1)
        v = np.where(q < 1, np.minimum(cells.below[k] + fraction * cells.widths[k], 1 - 2e-16), 1)
        smooth = cells.axis.splines.measure.ppf(v.ravel()).reshape(v.shape)
        return np.where(cells.widths[k] > 0, smooth, cells.points[k])

    def expected_log_base(self) -> float:
        """E log m(Y) under the first row."""
        return float(self.probabilities[0] @ self.cells.axis.log_base(self.cells.points))


def sketched_marginals(law: Law) -> list[Profile]:
    """Every column's marginal, well enough to draw, from one pass over a joint law's tree."""
    nothing = np.full((len(law.sizes), 1), np.nan)
    if (sizes := law.rule_for(list(law.sizes), 4e6)) is None:
        return [Profile.of(law, j, nothing) for j in law.sizes]
    exact = Exact(law.field(nothing, sizes), np.inf)
    marginals, profiles = exact.calibrate(law.θ).calibration.marginals, []
    for j, rule in exact.field.rules.items():
        axis, cells = law.space.axes[j], cells_for(law, j, 2)
        # Where the base measure is all but empty too, the ratio of two roundings would be wild.
        masses = np.maximum([marginals[exact.tree.slots[j,]], rule.weights], _UNRESOLVED)
        ratios = np.log(masses[0] / masses[1])
        table, smooth = np.empty(len(cells.points)), len(rule) - len(axis.atoms)
        table[cells.widths == 0] = ratios[smooth:]
        if axis.splines:
            u = axis.splines.coordinate.forward
            table[cells.widths > 0] = np.interp(
                u(cells.points[cells.widths > 0]), u(rule.values[:smooth]), ratios[:smooth]
            )
        profiles.append(Profile(cells, normalise((table + np.log(cells.masses))[None])[0]))
    return profiles


def cells_for(law: Law, j: int, rows: int) -> Cells:
    """Cells much finer than the fit's own rule, and finer still for a single row."""
    return Cells.of(
        law.space.axes[j], int(np.clip(12 * law.sizes[j], 4096 if rows == 1 else 512, 8192))
    )


def _partial_sums(masses: Floats) -> Floats:
    return np.cumsum(np.pad(masses, ((0, 0), (1, 0))), axis=1)


def _log_ratios(law: Law, j: int, y: Floats, points: Floats) -> Floats:
    """log f / m along column j, with the row's missing columns integrated out.

    That is costly, but as smooth as the splines, so on an adaptive axis it is interpolated.
    """
    axis = law.space.axes[j]

    def exact(values: Floats) -> Floats:
        rows = np.repeat(y[:, None], len(values), axis=1)
        rows[j] = values
        return law.log_integral(rows) - axis.log_base(values)

    splines = axis.splines
    if splines is None or not is_smooth(axis):
        return exact(points)
    u = np.linspace(1e-9, 1 - 1e-9, 4 * (len(splines.breaks) - 1) + 33)
    table = exact(np.r_[splines.coordinate.inverse(u), axis.atoms])
    return Interpolation(axis, u).at(np.nan_to_num(table, neginf=0), points)
