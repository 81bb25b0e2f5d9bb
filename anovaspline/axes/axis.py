"""The axis: all that the core knows about a column.

An axis has three parts.

- The *base measure* m is the column's distribution before any term reshapes it. It mixes point
  masses at some *atoms* with a *diffuse* part, which lies on the line or on the integers.
- The *basis* has J functions, of which only a short run is non-zero at any value. An indicator of
  each atom comes last. Two eigenbases recombine it, one for main effects and one for interactions.
- A *quadrature rule* of any size stands in for m in integrals.

A new kind of axis is a subclass of `Axis`. Nothing outside this package asks which kind it has.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from anovaspline.arrays import Bools, Floats, Ints, compiled, sparse_rows
from anovaspline.axes.cells import Cells
from anovaspline.axes.eigenbasis import Eigenbasis
from anovaspline.axes.scales import Scale
from anovaspline.data.encoding import Codec
from anovaspline.data.ties import tie_tolerance

MAX_NODES = 1024  # With so many, a conditional spread of 0.3% of the column's own is resolved.
_CENTRING_RANK = 8  # Any constant would do for identifiability, so a coarse rule finds the means.

type Features = tuple[
    Floats, Floats
]  # F and G: the two eigenbases at some points, (points, functions).


@compiled
def atom_indices(y: Floats, atoms: Floats, tolerances: Floats) -> Ints:
    """Return the position of each value among one or more increasing atoms, or −1."""
    index, span = np.zeros(len(y), dtype=np.int64), len(atoms)
    while span > 1:
        half = span // 2
        for i in range(len(y)):
            k = np.uint64(index[i] + half - 1)
            index[i] += half * (atoms[k] + tolerances[k] < y[i])
        span -= half
    for i in range(len(y)):
        k = np.uint64(index[i])
        index[i] = index[i] if abs(y[i] - atoms[k]) <= tolerances[k] else -1
    return index


@dataclass(frozen=True, eq=False)
class Nodes:
    """Q points that stand in for a measure.

    Attributes
    ----------
    masses
        The positive mass of each.
    values, variances
        The column's mean and variance within each. Only a tail's node has a variance.
    positions
        The coordinate u of each node of the diffuse part. These come first, and the atoms last.
    """

    masses: Floats
    values: Floats
    variances: Floats
    positions: Floats

    def __len__(self) -> int:
        return len(self.masses)


@dataclass(frozen=True, eq=False)
class QuadratureRule(Nodes):
    """Nodes for an axis's whole base measure, with the `features` at them."""

    features: Features


@dataclass(frozen=True, eq=False, kw_only=True)
class Axis(ABC):
    """The interface of every axis, whose defaults suit one that has atoms alone.

    Attributes
    ----------
    atoms, atom_masses
        The atoms in increasing order, and the base measure of each.
    saved
        The eigenbases, if they were read from a file. An eigenvector's sign, and its place among
        equals, depend on the machine, so they are not computed again.
    """

    atoms: Floats = field(default_factory=lambda: np.empty(0))
    atom_masses: Floats = field(default_factory=lambda: np.empty(0))
    saved: tuple[Eigenbasis, Eigenbasis] | None = None

    # The base measure.

    @abstractmethod
    def log_base(self, y: Floats) -> Floats:
        """Return log m(y): a log probability at a point mass, and a log density elsewhere."""

    @abstractmethod
    def cells(self, count: int) -> Cells:
        """Cut the axis into about `count` cells, on each of which the basis is nearly constant."""

    def atom_index(self, y: Floats) -> Ints:
        """Return the position of each value among the atoms, or −1."""
        if not len(self.atoms):
            return np.full(len(y), -1)
        return atom_indices(np.ascontiguousarray(y, float), self.atoms, self.atom_tolerances)

    @cached_property
    def atom_tolerances(self) -> Floats:
        """How far a value may be from each atom, and still be that atom."""
        return tie_tolerance(self.atoms)

    def is_point_mass(self, y: Floats) -> Bools:
        """Tell at which values `log_base` is a log probability."""
        return np.ones(len(y), dtype=bool)

    def is_unseen(self, y: Floats) -> Bools:
        """Tell which values are new labels, which have mass but say nothing of other columns."""
        return np.zeros(len(y), dtype=bool)

    @property
    def has_codes(self) -> bool:
        """Whether its values are numbers whose order and size mean nothing."""
        return False

    @property
    def unseen_mass(self) -> float:
        """The probability of all values that the data did not hold and that are never drawn."""
        return 0.0

    def log_widths(self, y: Floats) -> Floats:
        """Return what makes `log_base` comparable between values, when it is subtracted."""
        return np.zeros(len(y))

    def can_be_given(self, y: Floats) -> Bools:
        """Tell on which values a conditional fit can be conditioned."""
        return self.log_base(y) > -np.inf

    def diffuse_cdf(self, y: Floats) -> Floats:
        """Return the distribution function of the diffuse part, scaled to mass 1."""
        return np.zeros(len(y))

    def diffuse_quantile(self, v: Floats) -> Floats:
        """Return the inverse of `diffuse_cdf`."""
        return np.full(len(v), np.nan)

    @property
    def diffuse_mass(self) -> float:
        """The base measure of all values but the atoms."""
        return 1 - float(self.atom_masses.sum())

    # The basis.

    @property
    @abstractmethod
    def size(self) -> int:
        """The number J of basis functions."""

    @abstractmethod
    def runs(self, y: Floats) -> tuple[Ints, Floats]:
        """Return the basis at each value, in the form that `Basis.evaluate` gives."""

    @abstractmethod
    def starting_rank(self, order: int, wanted: int) -> int:
        """Return the rank of a new term of this order, which wants so many smooth functions."""

    def tested_rank(self, wanted: int) -> int:
        """Return the rank at which to test an absent term that wants so many smooth functions."""
        return self.starting_rank(2, wanted)

    @property
    def is_adaptive(self) -> bool:
        """Whether the basis is finer than most terms need, so that the fit chooses their ranks."""
        return False

    @property
    def is_grouping(self) -> bool:
        """Whether both eigenbases are the indicators of its nodes, and its features are sparse.

        A term on such an axis has a separate function of its other columns in each *group*.
        """
        return False

    def ungrouped(self) -> Axis:
        """Return an axis with the same basis and dense features, of which a term may take a few."""
        return self

    @property
    def is_smooth(self) -> bool:
        """Whether an integral over other columns can be interpolated along this one."""
        return True

    @abstractmethod
    def _uncentred(self) -> tuple[Floats, Eigenbasis, Eigenbasis]:
        """Return the constant function's coefficients, and the two eigenbases."""

    @cached_property
    def eigenbases(self) -> tuple[Eigenbasis, ...]:
        """Those of main effects and of interactions, with mean 0 under the base measure."""
        if self.saved:
            return self.saved
        constant, *uncentred = self._uncentred()
        nodes, design = self._nodes(self.starting_size(_CENTRING_RANK))
        return tuple(
            replace(
                basis,
                coefficients=np.ascontiguousarray(
                    basis.coefficients
                    - np.outer(constant, nodes.masses @ (design @ basis.coefficients))
                ),
            )
            for basis in uncentred
        )

    def eigenbasis(self, order: int) -> Eigenbasis:
        """Return the eigenbasis that terms of this order use."""
        return self.eigenbases[order > 1]

    def features(self, y: Floats, ranks: tuple[int, int] | None = None) -> Features:
        """Return the first `ranks` functions of each eigenbasis at the values y."""
        first, values = self.runs(y)
        design = sparse_rows(first[:, None] + np.arange(values.shape[1]), values, self.size)
        main, interaction = self.eigenbases
        j, k = ranks or (None, None)
        return design @ main.coefficients[:, :j], design @ interaction.coefficients[:, :k]

    # Quadrature. A rule's size is about its number of nodes, besides those of tails and atoms.

    def starting_size(self, rank: int) -> int:
        """Return the size of a rule that resolves the first `rank` functions of an eigenbasis."""
        return 0

    def finer(self, size: int, factor: float = 1.25) -> int:
        """Return the size of a finer rule, or the same size if the rule is exact."""
        return size

    @property
    def largest_size(self) -> int:
        """The size of the finest rule that a fit may use."""
        return MAX_NODES

    def _nodes(self, size: int) -> tuple[Nodes, Floats]:
        """Return the nodes of a rule, and the basis (Q, J) at them."""
        count = len(self.atoms)
        nodes = Nodes(self.atom_masses, self.atoms, np.zeros(count), np.empty(0))
        return nodes, np.eye(count, self.size, self.size - count)

    @cached_property
    def _rules(self) -> dict[int, QuadratureRule]:
        return {}

    def rule(self, size: int) -> QuadratureRule:
        """Return the quadrature rule of this size."""
        if size not in self._rules:
            nodes, design = self._nodes(size)
            F, G = (design @ basis.coefficients for basis in self.eigenbases)
            self._rules[size] = QuadratureRule(**vars(nodes), features=(F, G))
        return self._rules[size]

    def shares_below(self, rule: QuadratureRule, y: Floats) -> Floats:
        """Return the share of each node's mass that is at or below each value: (values, nodes)."""
        masses = rule.masses[: len(rule.positions)] / (self.diffuse_mass or 1)
        diffuse = (self.diffuse_cdf(y)[:, None] - np.cumsum(masses)) / masses + 1
        atoms = self.atoms - tie_tolerance(self.atoms) <= y[:, None]
        return np.hstack([diffuse.clip(0, 1), atoms])

    # The coordinate u in [0, 1], along which the diffuse part's basis is laid out.

    @property
    def scale(self) -> Scale | None:
        """The scale on which the coordinate is linear, if the axis has one and is not a circle."""
        return None

    def position(self, y: Floats) -> Floats:
        """Return the coordinate of each value."""
        return np.zeros(len(y))

    def at_position(self, u: Floats) -> Floats:
        """Return the value at each coordinate."""
        return np.full(len(u), np.nan)

    def snap(self, y: Floats) -> Floats:
        """Return the edge that separates the values up to y from those above it."""
        return y

    @property
    def partition(self) -> Floats:
        """The breaks between the basis's pieces, in the column's units and with both ends."""
        return np.empty(0)

    @property
    def degrees(self) -> Ints | None:
        """The polynomial degree on each piece, if the basis has one."""
        return None

    def grid(self, count: int) -> Floats:
        """Return about `count` values at which to show a component, and the atoms."""
        return self.atoms

    def grid_length(self, count: int) -> int:
        """Return about the length of that grid, without making it."""
        return len(self.atoms)

    def with_kernels(self, pieces: int) -> Self:
        """Return the axis with smoothing kernels on this many pieces as its basis."""
        return self


def holds_labels(codec: Codec, axis: Axis) -> bool:
    """Tell whether a column holds labels or codes, which have no mean and no distances."""
    return bool(codec.labels) or axis.has_codes
