"""A fitted density on encoded values, and its integrals over any of the columns.

Rows come as an array y of shape (columns, n), in which NaN marks a column to integrate out.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anovaspline.arrays import Bools, Floats, Ints
from anovaspline.integrate import wide
from anovaspline.integrate.exact import MAX_CELLS, Exact
from anovaspline.integrate.field import Evidence, Field
from anovaspline.integrate.gibbs import Path
from anovaspline.integrate.integrals import Integrals
from anovaspline.integrate.tree import Scope
from anovaspline.space.design import Design, Subset, blocks
from anovaspline.space.space import Space
from anovaspline.threads import in_threads

_TOLERANCE = 5e-4  # Between a row's last two rules, the finer of which is used.
_ROW_CELLS = 1 << 24  # A tree larger than this is refined only once.
_ANNEALING_CELLS = 2e5  # A tree of this size takes about as long as annealing one row.


def patterns(y: Floats) -> Iterator[tuple[list[int], Ints]]:
    """Each set of missing columns, with the rows that have it."""
    missing = np.isnan(y)
    packed = np.ascontiguousarray(np.packbits(missing, axis=0).T)
    _, first, group = np.unique(
        packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True
    )
    order = np.argsort(group, kind="stable")
    for example, rows in zip(
        first, np.split(order, np.cumsum(np.bincount(group))[:-1]), strict=False
    ):
        yield np.flatnonzero(missing[:, example]).tolist(), rows


@dataclass(frozen=True, eq=False)
class Law:
    """f(y) = Π_j m_j(y_j) · exp(g_θ(y) − C), over the modelled columns j.

    Attributes
    ----------
    sizes
        The rule that the fit used for each modelled column. The other columns are given.
    log_normalizer
        C, or its average over the rows if some columns are given.
    path, wide
        The way to the model from its guide, and whether its fit needed Monte Carlo.
    """

    space: Space
    θ: Floats
    sizes: dict[int, int]
    log_normalizer: float
    path: Path
    wide: bool

    @cached_property
    def given(self) -> list[int]:
        """The columns that are not modelled."""
        return [j for j in range(len(self.space.axes)) if j not in self.sizes]

    @cached_property
    def tensors(self) -> dict[Subset, Floats]:
        """Each term's coefficients on the product of its bases."""
        return {s: np.ascontiguousarray(self.space.tensor(self.θ, s)) for s in self.space.ranks}

    def possible(self, j: int, y: Floats) -> Bools:
        """Whether column j can take each value. A given count may be any number."""
        axis = self.space.axes[j]
        if j not in self.sizes and axis.splines and axis.splines.measure.on_integers:
            return np.isfinite(y)
        return axis.log_base(y) > -np.inf

    def log_kernel(self, y: Floats, missing: Sequence[int] = ()) -> Floats:
        """The base measures and the terms that touch no `missing` column."""
        absent = set(missing)
        terms = [s for s in self.tensors if absent.isdisjoint(s)] if absent else self.tensors

        def block(rows: slice) -> Floats:
            design, total = Design(self.space.axes, y[:, rows]), np.zeros(rows.stop - rows.start)
            for j, axis in enumerate(self.space.axes):
                if j not in self.sizes:
                    total[~self.possible(j, y[j, rows])] = -np.inf
                elif j not in absent:
                    total += axis.log_base(y[j, rows])
            for s in terms:
                design.gather(s, self.tensors[s], total)
            return total

        return np.concatenate([np.empty(0), *in_threads(block, blocks(y.shape[1]))])

    def log_integral(self, y: Floats) -> Floats:
        """log ∫ Π m · exp g over each row's missing columns, or NaN if one is given."""
        if not np.isnan(y).any():
            return self.log_kernel(y)
        values = np.full(y.shape[1], np.nan)
        for missing, rows in patterns(y):
            if len(missing) == len(y) and not self.given:
                values[rows] = self.log_normalizer
            elif self.sizes.keys() >= set(missing):
                values[rows] = self.log_kernel(y[:, rows], missing)
                rows = rows[values[rows] > -np.inf]
                if missing and len(rows):
                    values[rows] += self._log_sums(y[:, rows], missing)
        return values

    @staticmethod
    def hide(y: Floats, columns: Sequence[int]) -> Floats:
        """A copy of the rows with these columns missing."""
        y = y.copy()
        y[list(columns)] = np.nan
        return y

    def field(self, y: Floats, sizes: Mapping[int, int]) -> Field:
        """The field over the columns of `sizes`, with each row's other columns as evidence."""
        return Field(self.space, sizes, Evidence.at(self.space, y, self.space.neighbours(sizes)))

    def finer(self, sizes: Mapping[int, int]) -> dict[int, int]:
        """The next finer rules, as far as they go."""
        axes = self.space.axes
        return {
            j: axes[j].finer(size) if size < 2 * axes[j].largest_size else size
            for j, size in sizes.items()
        }

    def cost(self, sizes: Mapping[int, int], keep: Scope = ()) -> float:
        """The cells of the junction tree for one row, or infinity if it is unaffordable."""
        field = Field(self.space, sizes)
        exact = Exact(field, 4 * MAX_CELLS, keep)
        cells = exact.tree.cost + np.prod([field.sizes[j] for j in keep], dtype=float)
        return float(cells) if exact.affordable else np.inf

    def rule_for(
        self, free: Sequence[int], cells: float, keep: Scope = ()
    ) -> dict[int, int] | None:
        """The finest rules within about this many cells, or `None` if it takes Monte Carlo."""
        sizes = {j: self.sizes[j] for j in free}
        if self.cost(sizes, keep) > (MAX_CELLS / 8 if self.wide else 2 * MAX_CELLS):
            return None
        for _ in range(8):
            if (finer := self.finer(sizes)) == sizes or self.cost(finer, keep) > cells:
                break
            sizes = finer
        return sizes

    @cached_property
    def _integrals(self) -> Integrals:
        return Integrals(self.space, self.θ, _TOLERANCE)

    def _log_sums(self, y: Floats, missing: Sequence[int]) -> Floats:
        """log ∫ of the terms that touch the missing columns. Each row refines its own rule."""
        sizes = self.rule_for(missing, 0)
        if sizes is None or (self.wide and self.cost(sizes) > _ANNEALING_CELLS):
            if len(y) - len(missing) <= 2 and not self.given:
                observed = [j for j in range(len(y)) if j not in missing]
                ratios = wide.log_marginal(
                    Field(self.space, self.rule_for(observed, 1e3) or {}, self._particles),
                    self.θ,
                    y,
                )
                return ratios + self.log_normalizer
            sizes = {j: self.sizes[j] for j in missing}
            return np.concatenate(
                [
                    wide.log_sums(self.field(y[:, rows], sizes), self.path)
                    for rows in blocks(y.shape[1], 32)
                ]
            )

        values, unsettled = self._integrals.at(sizes, y), np.arange(y.shape[1])
        limit = max(_ROW_CELLS, 4 * self.cost(sizes))
        while len(unsettled) and (finer := self.finer(sizes)) != sizes and self.cost(finer) < limit:
            sizes, previous = finer, values[unsettled]
            values[unsettled] = self._integrals.at(sizes, y[:, unsettled])
            unsettled = unsettled[np.abs(values[unsettled] - previous) > _TOLERANCE]
        return values

    @cached_property
    def _particles(self) -> Evidence:
        field = Field(self.space, self.sizes)
        nodes = wide.draw(field, self.path, wide.PARTICLES, np.random.default_rng(0))
        return Evidence(field.at_nodes(nodes), np.full(wide.PARTICLES, 1 / wide.PARTICLES))


def subtract(values: Floats, log_normalizers: Floats) -> Floats:
    """A log conditional density. An impossible row stays impossible, whatever it is given."""
    return values - np.where(values > -np.inf, log_normalizers, 0)
