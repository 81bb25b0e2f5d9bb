"""The integral over some free columns, for each of many rows of the others."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anovaspline.arrays import BLOCK_ROWS, Floats, blocks
from anovaspline.integrate.exact.integrator import MAX_CELLS, Exact
from anovaspline.integrate.exact.tree import Scope
from anovaspline.integrate.field import Evidence, Field
from anovaspline.space.space import Space
from anovaspline.threads import in_threads

_BLOCK_CELLS = 1 << 23  # The cells of the tree for one block of rows, which bound its memory.
_SMALL_SHARE = 1 / 64  # Work below this share of a block is not worth planning.
_MAX_BLOCK_CELLS = 8 * MAX_CELLS  # More than a fit may have, since the odds are not kept.
_UNDERSHOOT = 0.9  # Aiming below the budget makes the search for a block's rows end soon.


@dataclass(frozen=True, eq=False)
class RowSums:
    """log ∫ exp(g_θ) over the columns of `sizes`, for n rows and each node of the columns `keep`.

    Cliques that no row touches are summed once for a whole block of rows.
    """

    space: Space
    sizes: Mapping[int, int]
    n: int
    keep: Scope = ()

    def _cells(self, rows: int) -> int:
        field = Field(self.space, self.sizes, Evidence({}, np.ones(rows)))
        return Exact(field, np.inf, self.keep).tree.cost

    @cached_property
    def _block(self) -> tuple[int, int]:
        """The rows and cells of a block. Its budget is at least twice the cells of one row."""
        rows, one = min(self.n, BLOCK_ROWS), self._cells(1)
        if rows * one <= _SMALL_SHARE * _BLOCK_CELLS:
            return rows, rows * one
        budget = max(_BLOCK_CELLS, 2 * one)
        # Cells are linear in the rows, but only for as long as the order of elimination holds.
        while (cells := self._cells(rows)) > budget:
            rows = max(int(_UNDERSHOOT * rows * (budget - one) / (cells - one)), 1)
        return rows, cells

    @property
    def cost(self) -> float:
        """The cells of all blocks, or infinity if one is unaffordable."""
        rows, cells = self._block
        return cells * self.n / rows if cells <= _MAX_BLOCK_CELLS else np.inf

    def of(self, θ: Floats, evidence: Callable[[slice], Evidence]) -> Floats:
        """Return the log integrals (n, nodes of `keep`), given each block's `evidence`."""

        def block(rows: slice) -> Floats:
            exact = Exact(Field(self.space, self.sizes, evidence(rows)), np.inf, self.keep)
            return exact.log_normalizers(θ).reshape(rows.stop - rows.start, -1)

        return np.vstack(list(in_threads(block, blocks(self.n, self._block[0]))))

    def at(self, θ: Floats, y: Floats) -> Floats:
        """Return the log integral for each row of y, where no column is kept."""
        near = self.space.neighbours(self.sizes)
        return self.of(θ, lambda rows: Evidence.at(self.space, y[:, rows], near))[:, 0]
