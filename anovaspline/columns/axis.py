"""The axis: all that the core knows about a column."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from anovaspline.arrays import Floats, Ints
from anovaspline.bases import Basis
from anovaspline.bases.basis import checked_runs, dense, design_matrix
from anovaspline.columns import frames
from anovaspline.columns.frames import Frame
from anovaspline.columns.measures import Measure
from anovaspline.columns.quadrature import GaussRules, is_exact
from anovaspline.columns.scales import Coordinate
from anovaspline.columns.ties import tie_tolerance

_COORDINATE_CELLS = 768
_MAX_NODES, _MAX_ORDER = 1024, 768

Features = tuple[Floats, Floats]  # The frames for main effects and interactions at some points.


@dataclass(frozen=True, eq=False)
class Rule:
    """A quadrature rule for an axis's base measure: Q nodes, those of the atoms last.

    Attributes
    ----------
    weights
        Positive, with sum 1.
    values, variances
        The mean and variance of the column within each node. Only a tail's node has a variance.
    features
        The frames at the nodes.
    """

    weights: Floats
    values: Floats
    variances: Floats
    features: Features

    def __len__(self) -> int:
        return len(self.weights)


@dataclass(frozen=True, eq=False)
class Splines:
    """The part of an axis that is not atoms: a base `measure`, and a basis along a coordinate.

    An `adaptive` space is larger than most terms need, and the fit chooses how much of it to use.
    """

    measure: Measure
    coordinate: Coordinate
    basis: Basis
    breaks: Floats
    adaptive: bool = False
    periodic: bool = False

    @cached_property
    def size(self) -> int:
        """The number of basis functions."""
        return self.basis.size(self.breaks)

    @cached_property
    def _points(self) -> tuple[Floats, Floats, Floats]:
        """The measure on cells that are fine along the coordinate too, where the splines vary."""
        return self.measure.points(
            self.coordinate.inverse(np.linspace(0, 1, _COORDINATE_CELLS + 1))
        )

    @cached_property
    def support(self) -> int:
        """The number of distinct points of the measure between the coordinate's ends."""
        return len(self._body.points)

    def runs(self, u: Floats) -> tuple[Ints, Floats]:
        """The basis at the coordinates u."""
        return checked_runs(self.basis, self.breaks, u, self.size)

    @cached_property
    def _body(self) -> GaussRules:
        y, masses, _ = self._points
        inside = (y > self.coordinate.lower) & (y < self.coordinate.upper)
        return GaussRules(self.coordinate.forward(y[inside]), masses[inside])

    @cached_property
    def _tails(self) -> list[Floats]:
        """The splines are constant beyond each end of the coordinate, so one node serves each."""
        y, masses, variances = self._points
        nodes = [np.empty((4, 0))] * 2
        for end, tail in enumerate((y <= self.coordinate.lower, y >= self.coordinate.upper)):
            if tail.any():
                share = masses[tail] / masses[tail].sum()
                mean = share @ y[tail]
                spread = (
                    share @ (variances + (y - mean) ** 2)[tail] if np.isfinite(mean) else np.inf
                )
                nodes[end] = np.array([[end], [masses[tail].sum()], [mean], [spread]])
        return nodes

    def nodes(self, size: int) -> Floats:
        """About `size` nodes, as four rows: coordinates, weights, values and hidden variances."""
        if self.adaptive or self.measure.on_integers:
            u, weights = self._body(size)
        else:
            u, weights = self.basis.quadrature(self.breaks, -(-size // (len(self.breaks) - 1)))
            weights = weights * self._body.total
        body = np.array([u, weights, self.coordinate.inverse(u), np.zeros(len(u))])
        return np.concatenate([self._tails[0], body, self._tails[1]], axis=1)


@dataclass(frozen=True, eq=False)
class Axis:
    """A base measure, a local basis, and two frames on that basis.

    The base measure mixes `splines.measure` with point masses at `atoms`, and each atom has an
    indicator after the splines in the basis. A categorical column has atoms alone.
    """

    splines: Splines | None
    atoms: Floats
    atom_masses: Floats
    main: Frame
    interaction: Frame

    @classmethod
    def of(cls, splines: Splines | None, atoms: Floats, masses: Floats) -> "Axis":
        """The axis with these parts, whose frames have mean 0 under its base measure."""
        if splines is None:
            constant, pair = np.ones(len(atoms)), [frames.level_frame(masses)] * 2
        else:
            constant, *pair = frames.spline_frames(
                splines.basis, splines.breaks.tobytes(), splines.periodic
            )
            if len(atoms):
                u = splines.coordinate.forward(atoms)
                at_atoms = design_matrix(splines.basis, splines.breaks, u)
                pair = [frames.with_atoms(frame, at_atoms) for frame in pair]
                constant = np.r_[constant, np.ones(len(atoms))]
        uncentred = cls(splines, atoms, masses, *pair)
        rule = uncentred.rule(uncentred.starting_size(8))
        main, interaction = (
            Frame(
                np.ascontiguousarray(
                    frame.coefficients - np.outer(constant, rule.weights @ values)
                ),
                frame.roughness,
            )
            for frame, values in zip(pair, rule.features, strict=True)
        )
        return cls(splines, atoms, masses, main, interaction)

    @cached_property
    def size(self) -> int:
        """The number J of basis functions, with the atoms' indicators."""
        return (self.splines.size if self.splines else 0) + len(self.atoms)

    @cached_property
    def share(self) -> float:
        """The base measure's mass outside the atoms."""
        return 1 - float(self.atom_masses.sum()) if self.splines else 0.0

    def frame(self, order: int) -> Frame:
        """The frame that terms of this order use."""
        return self.main if order == 1 else self.interaction

    def starting_rank(self, order: int, wanted: int) -> int:
        """The number of frame functions for a new term that wants `wanted` smooth ones."""
        full = len(self.frame(order))
        if self.splines is None:
            return full if order == 1 else min(full, 3 * wanted)
        if not self.splines.adaptive or (order == 1 and self.splines.periodic):
            return full
        return min(full, wanted + len(self.atoms) + wanted % 2 * self.splines.periodic)

    def atom_index(self, y: Floats) -> Ints:
        """The atom at each value, or −1."""
        tolerance = tie_tolerance(self.atoms)
        index = np.minimum(np.searchsorted(self.atoms + tolerance, y), len(self.atoms) - 1)
        return np.where(np.abs(y - self.atoms[index]) <= tolerance[index], index, -1)

    def log_base(self, y: Floats) -> Floats:
        """The base measure's log density, which is a log probability at an atom."""
        values = self.splines.measure.log_density(y) if self.splines else np.full(len(y), -np.inf)
        if len(self.atoms):
            index = self.atom_index(y)
            rest = values + np.log(self.share or 1.0)
            values = np.where(index >= 0, np.log(self.atom_masses)[index], rest)
        return values

    def runs(self, y: Floats) -> tuple[Ints, Floats]:
        """The basis at each value, as `Basis.evaluate` gives it."""
        if self.splines is None:
            return np.maximum(self.atom_index(y), 0), np.ones((len(y), 1))
        splines = self.splines
        first, values = splines.runs(splines.coordinate.forward(y))
        if len(self.atoms):
            index = self.atom_index(y)
            function = splines.size + index
            start = np.minimum(function, self.size - values.shape[1])
            indicator = (function - start)[:, None] == np.arange(values.shape[1])
            first = np.where(index >= 0, start, first)
            values = np.where(index[:, None] >= 0, indicator, values)
        return first, values

    def features(self, y: Floats, ranks: tuple[int, int] | None = None) -> Features:
        """The first `ranks` functions of each frame at each value: (n, rank) twice."""
        first, values = self.runs(y)
        count, width = values.shape
        indices = (first[:, None] + np.arange(width)).ravel()
        design = csr_array(
            (values.ravel(), indices, width * np.arange(count + 1)), (count, self.size)
        )
        main, interaction = ranks or (None, None)
        return (
            design @ self.main.coefficients[:, :main],
            design @ self.interaction.coefficients[:, :interaction],
        )

    def starting_size(self, rank: int) -> int:
        """The size of a rule that resolves the first `rank` functions of the frames."""
        if self.splines is None:
            return 0
        if self.splines.adaptive or self.splines.measure.on_integers:
            return max(10, rank + 3 + rank // 6)
        breaks = self.splines.breaks
        return (len(breaks) - 1) * frames.starting_order(self.splines.basis, breaks)

    @property
    def largest_size(self) -> int:
        """The size of the finest rule that a fit may use."""
        if self.splines is None or self.splines.adaptive:
            return _MAX_NODES
        return max(_MAX_NODES, _MAX_ORDER * (len(self.splines.breaks) - 1))

    def finer(self, size: int, factor: float = 1.25) -> int:
        """The size of a finer rule, or the same size if the rule is exact."""
        if self.splines is None:
            return size
        if self.splines.adaptive or self.splines.measure.on_integers:
            exact = self.splines.measure.on_integers and is_exact(self.splines.support, size)
            return size if exact else int(size * factor) + 2
        pieces = len(self.splines.breaks) - 1
        return pieces * (int(size // pieces * factor) + 1)

    @cached_property
    def _rules(self) -> dict[int, Rule]:
        return {}

    def rule(self, size: int) -> Rule:
        """The rule with about `size` nodes, besides those of the tails and atoms."""
        if size not in self._rules:
            count = len(self.atoms)
            design = np.eye(count, self.size, self.size - count)
            columns = [self.atom_masses, self.atoms, np.zeros(count)]
            if self.splines:
                u, weights, values, variances = self.splines.nodes(size)
                design = np.vstack([dense(*self.splines.runs(u), self.size), design])
                smooth = (weights * self.share, values, variances)
                columns = [*map(np.concatenate, zip(smooth, columns, strict=True))]
            features = design @ self.main.coefficients, design @ self.interaction.coefficients
            self._rules[size] = Rule(columns[0], columns[1], columns[2], features)
        return self._rules[size]
