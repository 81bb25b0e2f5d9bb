"""The axis of a column of labels, or of a few isolated numbers."""

from dataclasses import dataclass

import numpy as np

from anovaspline.arrays import Floats, Ints
from anovaspline.axes.axis import Axis
from anovaspline.axes.cells import Cells
from anovaspline.axes.eigenbasis import Eigenbasis, level_contrasts

# Levels have no order to be smooth along, so an interaction takes more of their functions.
_CONTRASTS_PER_FUNCTION = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class NominalAxis(Axis):
    """Atoms alone, with contrasts between them as both eigenbases."""

    def log_base(self, y: Floats) -> Floats:
        index = self.atom_index(y)
        return np.where(index >= 0, np.log(self.atom_masses)[index], -np.inf)

    def cells(self, count: int) -> Cells:
        none = np.zeros(len(self.atoms))
        return Cells(None, self.atoms, none, none, none, self.atom_masses)

    @property
    def diffuse_mass(self) -> float:
        return 0.0

    @property
    def size(self) -> int:
        return len(self.atoms)

    def runs(self, y: Floats) -> tuple[Ints, Floats]:
        return np.maximum(self.atom_index(y), 0), np.ones((len(y), 1))

    def starting_rank(self, order: int, wanted: int) -> int:
        return self.size - 1 if order == 1 else min(self.size - 1, _CONTRASTS_PER_FUNCTION * wanted)

    def _uncentred(self) -> tuple[Floats, Eigenbasis, Eigenbasis]:
        contrasts = level_contrasts(self.atom_masses)
        return np.ones(self.size), contrasts, contrasts
