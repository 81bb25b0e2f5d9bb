"""The axes of a column of labels: contrasts for a few levels, and indicators for many."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from anovaspline.arrays import Bools, Floats, Ints, indicators, nearest
from anovaspline.axes.axis import Axis, Features, Nodes
from anovaspline.axes.cells import Cells
from anovaspline.axes.eigenbasis import Eigenbasis, level_contrasts, level_indicators
from anovaspline.axes.measures import Lattice, Measure
from anovaspline.data.encoding import UNSEEN

# Levels have no order to be smooth along, so an interaction takes more of their functions.
_CONTRASTS_PER_FUNCTION = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class NominalAxis(Axis):
    """Levels as atoms, with contrasts between them as both eigenbases.

    Attributes
    ----------
    pool
        The distribution over the codes of the rarest labels, if there are too many for each to be
        an atom. They are the axis's diffuse part, and share its first function and its first node.
    unseen, unseen_labels
        The probability of a label that the data did not hold, which `unseen_labels` of them share.
        If they are not known, they count as one. The masses of the other labels,
        and so all draws, are conditional on the label's having been seen.
    """

    pool: Lattice | None = None
    unseen: float = 0.0
    unseen_labels: int = 1

    def log_base(self, y: Floats) -> Floats:
        index = self.atom_index(y)
        values = np.where(index >= 0, np.log(self.atom_masses)[index], -np.inf)
        if self.pool:
            with np.errstate(divide="ignore"):  # The pool has no mass at the atoms.
                values = np.maximum(values, self.pool.log_density(y) + np.log(self.diffuse_mass))
        if self.unseen:
            values = np.where(
                y == UNSEEN,
                np.log(self.unseen / self.unseen_labels),
                values + np.log1p(-self.unseen),
            )
        return values

    def is_unseen(self, y: Floats) -> Bools:
        return (y == UNSEEN) & bool(self.unseen)

    def log_widths(self, y: Floats) -> Floats:
        """Rank an unseen label beside the rarest seen one, since it is one of many such."""
        if not (unseen := self.is_unseen(y)).any():
            return np.zeros(len(y))
        rarest = self.log_base(self.cells(0).points).min()
        return np.where(unseen, np.maximum(self.log_base(y) - rarest, 0), 0.0)

    @property
    def unseen_mass(self) -> float:
        return self.unseen

    def cells(self, count: int) -> Cells:
        if self.pool:
            pooled = Cells.between(self.pool, self.pool.edges)
            return pooled.with_atoms(self.atoms, self.atom_masses, self.atom_index)
        return Cells.of_atoms(self.atoms, self.atom_masses)

    def diffuse_cdf(self, y: Floats) -> Floats:
        return self.pool.cdf(y) if self.pool else super().diffuse_cdf(y)

    def diffuse_quantile(self, v: Floats) -> Floats:
        return self.pool.ppf(v) if self.pool else super().diffuse_quantile(v)

    @property
    def diffuse_mass(self) -> float:
        return super().diffuse_mass if self.pool else 0.0

    @property
    def size(self) -> int:
        return len(self.atoms) + bool(self.pool)

    def runs(self, y: Floats) -> tuple[Ints, Floats]:
        return np.maximum(self.atom_index(y) + bool(self.pool), 0), np.ones((len(y), 1))

    def features(self, y: Floats, ranks: tuple[int, int] | None = None) -> Features:
        levels, (j, k), (main, interaction) = (
            self.runs(y)[0],
            ranks or (None, None),
            self.eigenbases,
        )
        return main.coefficients[:, :j].take(levels, 0), interaction.coefficients[:, :k].take(
            levels, 0
        )

    def starting_rank(self, order: int, wanted: int) -> int:
        return self.size - 1 if order == 1 else min(self.size - 1, _CONTRASTS_PER_FUNCTION * wanted)

    @cached_property
    def _levels(self) -> Nodes:
        """One node for each function. The pool's stands at its first code."""
        masses, values = self.atom_masses, self.atoms
        if self.pool:
            masses, values = (
                np.r_[self.diffuse_mass, masses],
                np.r_[self.pool.ppf(np.zeros(1)), values],
            )
        return Nodes(masses, values, np.zeros(self.size), np.zeros(self.size - len(self.atoms)))

    def _nodes(self, size: int) -> tuple[Nodes, Floats]:
        return self._levels, indicators(np.arange(self.size), self.size)

    def _uncentred(self) -> tuple[Floats, Eigenbasis, Eigenbasis]:
        contrasts = level_contrasts(self._levels.masses)
        return np.ones(self.size), contrasts, contrasts


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupingAxis(NominalAxis):
    """Many levels as random effects: each has its own coefficients in every term, shrunk to 0.

    The indicators sum to the constant, so only the penalty tells a term from those below it. In
    return, no two levels share a coefficient, and the Hessian has a small block for each.
    """

    @property
    def is_grouping(self) -> bool:
        return True

    @property
    def is_adaptive(self) -> bool:
        return True

    def ungrouped(self) -> Axis:
        return NominalAxis(**{field.name: getattr(self, field.name) for field in fields(self)})

    def starting_rank(self, order: int, wanted: int) -> int:
        return self.size

    def tested_rank(self, wanted: int) -> int:
        return 0  # Its terms are tested group by group.

    @cached_property
    def eigenbases(self) -> tuple[Eigenbasis, ...]:
        return (level_indicators(self.size),) * 2

    def features(self, y: Floats, ranks: tuple[int, int] | None = None) -> Features:
        levels = indicators(self.runs(y)[0], self.size)
        return levels, levels


@dataclass(frozen=True, eq=False, kw_only=True)
class CodeAxis(NominalAxis):
    """Whole numbers that serve as labels. Any other is unseen, and comes from `elsewhere`."""

    elsewhere: Measure

    @property
    def has_codes(self) -> bool:
        return True

    @cached_property
    def _log_unseen(self) -> float:
        """The log factor that gives `elsewhere` the mass `unseen` off the atoms."""
        taken = np.exp(self.elsewhere.log_density(self.atoms)).sum()
        return float(np.log(self.unseen) - np.log1p(-taken))

    def log_base(self, y: Floats) -> Floats:
        index = self.atom_index(y)
        values = np.log(self.atom_masses)[index] + np.log1p(-self.unseen)
        if (others := index < 0).any():
            values[others] = self._log_unseen + self.elsewhere.log_density(y[others])
        return values

    def is_unseen(self, y: Floats) -> Bools:
        return (self.atom_index(y) < 0) & np.isfinite(y)

    def runs(self, y: Floats) -> tuple[Ints, Floats]:
        return nearest(self.atoms, y), np.ones((len(y), 1))


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupingCodeAxis(GroupingAxis, CodeAxis):
    """Codes as random effects."""

    def ungrouped(self) -> Axis:
        return CodeAxis(**{field.name: getattr(self, field.name) for field in fields(self)})
