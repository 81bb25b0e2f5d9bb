"""The axes of numbers: a basis along a coordinate, over a measure on the line or the integers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from anovaspline.arrays import Bools, Floats, Ints, compiled
from anovaspline.axes.axis import MAX_NODES, Axis, Nodes
from anovaspline.axes.cells import Cells
from anovaspline.axes.eigenbasis import Eigenbasis, spline_eigenbases, starting_order, with_atoms
from anovaspline.axes.measures import Measure
from anovaspline.axes.quadrature import GaussRules, is_exact
from anovaspline.axes.scales import Coordinate, Scale
from anovaspline.bases import Basis, BSpline
from anovaspline.bases.basis import checked_runs, dense, design_matrix

_COORDINATE_CELLS = 768  # The measure is cut this finely along u before Gauss rules are drawn.
_FEWEST_NODES = 10
_MAX_ORDER = 768  # Nodes on one piece of a stated partition.


@compiled
def indicate_atoms(index: Ints, atoms: int, size: int, first: Ints, values: Floats) -> None:
    """Replace the run at each atom by the last one that holds its indicator."""
    for i in range(len(index)):
        if index[i] >= 0:
            function = size - atoms + index[i]
            first[i] = min(function, size - values.shape[1])
            for w in range(values.shape[1]):
                values[i, w] = first[i] + w == function


@dataclass(frozen=True, eq=False, kw_only=True)
class SplineAxis(Axis):
    """A continuous column over its fitted margin, with the Gauss rules of that measure.

    Attributes
    ----------
    measure
        The diffuse part of the base measure, scaled to mass 1.
    coordinate
        The map from a value y to the position u in [0, 1].
    basis, breaks
        The functions of u, and the partition of [0, 1] that they are laid out on.
    adaptive
        Whether the fit chooses how much of the basis each term uses.
    periodic
        Whether the functions join at the two ends.
    """

    measure: Measure
    coordinate: Coordinate
    basis: Basis
    breaks: Floats
    adaptive: bool = True
    periodic: bool = False

    def log_base(self, y: Floats) -> Floats:
        values = self.measure.log_density(y)
        if not len(self.atoms):
            return values
        index = self.atom_index(y)
        diffuse = values + np.log(self.diffuse_mass)
        return np.where(index >= 0, np.log(self.atom_masses)[index], diffuse)

    def _cell_edges(self, count: int) -> Floats:
        u = np.r_[np.linspace(0, 1, count + 1), self.breaks]
        return np.unique(self.snap(np.r_[self.at_position(u), self.atoms]))

    def cells(self, count: int) -> Cells:
        return Cells.between(self.measure, self._cell_edges(count)).with_atoms(
            self.atoms, self.atom_masses, self.atom_index
        )

    def is_point_mass(self, y: Floats) -> Bools:
        return self.atom_index(y) >= 0

    def log_widths(self, y: Floats) -> Floats:
        """Spread an atom's probability over the width of the other values, which have densities."""
        if not len(self.atoms):
            return np.zeros(len(y))
        return np.where(self.atom_index(y) >= 0, self.measure.log_width, 0.0)

    def diffuse_cdf(self, y: Floats) -> Floats:
        return self.measure.cdf(y)

    def diffuse_quantile(self, v: Floats) -> Floats:
        return self.measure.ppf(v)

    @cached_property
    def size(self) -> int:
        return self.basis.size(self.breaks) + len(self.atoms)

    def _diffuse_runs(self, u: Floats) -> tuple[Ints, Floats]:
        return checked_runs(self.basis, self.breaks, u, self.size - len(self.atoms))

    def runs(self, y: Floats) -> tuple[Ints, Floats]:
        first, values = self._diffuse_runs(self.position(y))
        if len(self.atoms):
            first, values = first.copy(), values.copy()  # A plugin may keep its own.
            indicate_atoms(self.atom_index(y), len(self.atoms), self.size, first, values)
        return first, values

    def starting_rank(self, order: int, wanted: int) -> int:
        full = len(self.eigenbasis(order))
        if not self.adaptive or (order == 1 and self.periodic):
            return full
        # Periodic functions come in pairs, like a sine and a cosine.
        return min(full, wanted + len(self.atoms) + wanted % 2 * self.periodic)

    def tested_rank(self, wanted: int) -> int:
        return min(self.starting_rank(2, wanted), wanted + 1)

    @property
    def is_adaptive(self) -> bool:
        return self.adaptive

    def _uncentred(self) -> tuple[Floats, Eigenbasis, Eigenbasis]:
        constant, main, other = spline_eigenbases(self.basis, self.breaks.tobytes(), self.periodic)
        if not len(self.atoms):
            return constant, main, other
        at_atoms = design_matrix(self.basis, self.breaks, self.position(self.atoms))
        constant = np.r_[constant, np.ones(len(self.atoms))]
        return constant, with_atoms(main, at_atoms), with_atoms(other, at_atoms)

    def starting_size(self, rank: int) -> int:
        # Function k changes sign k times, and a few more nodes resolve its exponential.
        return max(_FEWEST_NODES, rank + 3 + rank // 6)

    def finer(self, size: int, factor: float = 1.25) -> int:
        return int(size * factor) + 2

    @cached_property
    def _points(self) -> tuple[Floats, Floats, Floats]:
        """The measure on cells that are fine along the coordinate too, where the basis varies."""
        return self.measure.points(self.at_position(np.linspace(0, 1, _COORDINATE_CELLS + 1)))

    @cached_property
    def _gauss_rules(self) -> GaussRules:
        """The rules of the measure between the coordinate's ends."""
        y, masses, _ = self._points
        inside = (y > self.coordinate.lower) & (y < self.coordinate.upper)
        return GaussRules(self.position(y[inside]), masses[inside])

    def _body(self, size: int) -> tuple[Floats, Floats]:
        """Return the positions and masses of the nodes between the coordinate's ends."""
        return self._gauss_rules(size)

    @cached_property
    def _tails(self) -> list[Floats]:
        """For each end, its node's position, mass, mean and variance as a column, if it has mass.

        The basis is constant beyond an end of the coordinate, so one node serves the whole tail.
        """
        y, masses, variances = self._points
        nodes = [np.empty((4, 0))] * 2
        for end, tail in enumerate((y <= self.coordinate.lower, y >= self.coordinate.upper)):
            if tail.any():
                share = masses[tail] / masses[tail].sum()
                mean, variance = share @ y[tail], np.inf
                if np.isfinite(mean):
                    variance = share @ (variances + (y - mean) ** 2)[tail]
                nodes[end] = np.array([[end], [masses[tail].sum()], [mean], [variance]])
        return nodes

    def _nodes(self, size: int) -> tuple[Nodes, Floats]:
        atoms, indicators = super()._nodes(size)
        u, masses = self._body(size)
        body = np.array([u, masses, self.at_position(u), np.zeros(len(u))])
        u, masses, values, variances = np.hstack([self._tails[0], body, self._tails[1]])
        nodes = Nodes(
            np.concatenate([masses * self.diffuse_mass, atoms.masses]),
            np.concatenate([values, atoms.values]),
            np.concatenate([variances, atoms.variances]),
            u,
        )
        return nodes, np.vstack([dense(*self._diffuse_runs(u), self.size), indicators])

    @property
    def scale(self) -> Scale | None:
        return None if self.periodic else self.coordinate.scale

    def position(self, y: Floats) -> Floats:
        return self.coordinate.forward(y)

    def at_position(self, u: Floats) -> Floats:
        return self.coordinate.inverse(u)

    def snap(self, y: Floats) -> Floats:
        return self.measure.snap(y)

    @property
    def partition(self) -> Floats:
        return self.at_position(self.breaks)

    @property
    def degrees(self) -> Ints | None:
        degree = getattr(self.basis, "degree", None)
        return None if degree is None else np.broadcast_to(degree, len(self.breaks) - 1).copy()

    def grid(self, count: int) -> Floats:
        return np.unique(np.r_[self.at_position(np.linspace(0, 1, count)), self.atoms])

    def grid_length(self, count: int) -> int:
        return count

    def with_kernels(self, pieces: int) -> Self:
        return replace(self, basis=BSpline(2), breaks=np.linspace(0, 1, pieces + 1), saved=None)


@dataclass(frozen=True, eq=False, kw_only=True)
class StatedAxis(SplineAxis):
    """A continuous column as in the papers: a stated basis and partition over a flat measure.

    The basis may jump at its breaks, so the rules are the basis's own, piece by piece.
    """

    adaptive: bool = False

    @property
    def is_smooth(self) -> bool:
        return False

    @property
    def _pieces(self) -> int:
        return len(self.breaks) - 1

    def starting_size(self, rank: int) -> int:
        return self._pieces * starting_order(self.basis, self.breaks)

    def finer(self, size: int, factor: float = 1.25) -> int:
        return self._pieces * (int(size // self._pieces * factor) + 1)

    @property
    def largest_size(self) -> int:
        return max(MAX_NODES, _MAX_ORDER * self._pieces)

    def _body(self, size: int) -> tuple[Floats, Floats]:
        u, masses = self.basis.quadrature(self.breaks, -(-size // self._pieces))
        return u, masses * self._gauss_rules.total


@dataclass(frozen=True, eq=False, kw_only=True)
class LatticeAxis(SplineAxis):
    """A column of whole numbers. Its finest rule is the integers themselves."""

    def _cell_edges(self, count: int) -> Floats:
        edges = super()._cell_edges(count)
        return np.r_[edges[0] - 1, edges]

    def is_point_mass(self, y: Floats) -> Bools:
        return np.ones(len(y), dtype=bool)

    def can_be_given(self, y: Floats) -> Bools:
        return np.isfinite(y)  # A dose between those in the data is a fair question.

    @property
    def is_smooth(self) -> bool:
        return False

    def finer(self, size: int, factor: float = 1.25) -> int:
        return (
            size if is_exact(len(self._gauss_rules.points), size) else super().finer(size, factor)
        )

    def grid(self, count: int) -> Floats:
        lower, upper = self.coordinate.lower, self.coordinate.upper
        every = np.arange(np.ceil(lower), min(upper, lower + count) + 0.5)
        return every if len(every) <= count else np.unique(np.round(super().grid(count)))


@dataclass(frozen=True, eq=False, kw_only=True)
class StatedLatticeAxis(LatticeAxis, StatedAxis):
    """Whole numbers with a stated basis and partition, whose rules go piece by piece.

    A rule across a kink or a jump converges so unevenly that two wrong ones can agree.
    """

    adaptive: bool = False

    def _body(self, size: int) -> tuple[Floats, Floats]:
        whole = self._gauss_rules
        if is_exact(len(whole.points), size):
            return whole.points, whole.masses
        return whole.piecewise(self.breaks, -(-size // self._pieces))
