"""The unnormalised density of a log-spline, and its integrals over any of the columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anovaspline.arrays import Floats, Ints, blocks
from anovaspline.axes.stack import AxisStack
from anovaspline.data.observations import Observations
from anovaspline.integrate.exact.integrals import Integrals
from anovaspline.integrate.exact.integrator import MAX_CELLS, Exact
from anovaspline.integrate.exact.tree import Scope
from anovaspline.integrate.field import Evidence, Field
from anovaspline.integrate.monte_carlo import marginals
from anovaspline.space.design import Subset, TermSum, merged
from anovaspline.space.space import Space
from anovaspline.threads import in_threads

_TOLERANCE = 5e-4  # Nats between a row's last two rules, the finer of which is used.
_ROW_CELLS = 1 << 24  # A tree larger than this is refined only once.
_REFINEMENTS = 8  # A rule is then six times finer than the fit's.
_PRODUCT_ROWS = 4096  # Every column's runs at so many rows stay in the processor's cache.
_ANNEALED_ROWS = 32  # Rows that share one run's overhead.


@dataclass(frozen=True)
class TreeLimits:
    """The cells beyond which annealing replaces a tree: for `one` integral, and for `each` row."""

    one: float
    each: float


# A model that was fitted exactly stays exact wherever memory allows. One that was fitted by Monte
# Carlo has that error anyway, and takes the quicker way: annealing a row costs about 200,000 cells.
EXACT_LIMITS, QUICK_LIMITS = TreeLimits(2 * MAX_CELLS, np.inf), TreeLimits(MAX_CELLS / 8, 2e5)


@dataclass(frozen=True, eq=False)
class Integrand:
    """Π_j m_j(y_j) · exp g_θ(y), with the product over the modelled columns j.

    Attributes
    ----------
    sizes
        The size of the rule that the fit used for each modelled column.
    log_normalizer
        C, the log integral over all of them, or its average over the rows if others are given.
    proposal
        The coefficients of the model from which Monte Carlo runs start.
    """

    space: Space
    θ: Floats
    sizes: dict[int, int]
    log_normalizer: float
    proposal: Floats
    limits: TreeLimits

    @cached_property
    def tensors(self) -> dict[Subset, Floats]:
        """Each term's coefficients on the product of its bases."""
        return {s: np.ascontiguousarray(self.space.tensor(self.θ, s)) for s in self.space.ranks}

    def log_integral(self, rows: Observations) -> Floats:
        """Return the log integral over each row's other cells, or NaN if one of those is given."""
        y = rows.values
        if not np.isnan(y).any():
            return self._log_product(y, self._terms_of_complete_rows)
        unknown, given = np.isnan(y), [j for j in range(len(y)) if j not in self.sizes]
        values = self._log_product(y, self._terms)
        values[unknown[given].any(axis=0)] = np.nan
        values[nothing := unknown.all(axis=0) & (not given)] = self.log_normalizer
        # Given the exact cells, each connected set of the others is independent of the rest. Many
        # patterns of gaps hold the same set, which is then integrated for all their rows at once.
        pieces: dict[tuple[int, ...], list[Ints]] = {}
        wanted = np.flatnonzero((values > -np.inf) & ~nothing)
        patterns = list(rows[wanted].patterns()) if len(wanted) else []
        for free, group in patterns:
            for piece in (
                self.space.connected(free) if len(patterns) > 1 or not free else [tuple(free)]
            ):
                pieces.setdefault(piece, []).append(wanted[group])
        for piece, groups in pieces.items():
            group = np.concatenate(groups)
            values[group] += self._log_sums(y[:, group], piece)
        return values

    @cached_property
    def _stack(self) -> AxisStack:
        return AxisStack(self.space.axes, self.sizes)

    @cached_property
    def _terms(self) -> TermSum:
        return TermSum(self.space.axes, self.tensors)

    @cached_property
    def _terms_of_complete_rows(self) -> TermSum:
        return TermSum(self.space.axes, merged(self.tensors, self._stack.summing_to_one))

    def _log_product(self, y: Floats, terms: TermSum) -> Floats:
        """Return the log of the base measures and the terms that touch no unknown cell."""

        def block(rows: slice) -> Floats:
            total, runs = self._stack.at(y[:, rows])
            terms.add(y[:, rows], runs, total)
            return total

        return np.concatenate([np.empty(0), *in_threads(block, blocks(y.shape[1], _PRODUCT_ROWS))])

    def field(self, y: Floats, sizes: Mapping[int, int]) -> Field:
        """Return the field over the columns of `sizes`, with the rows' others as evidence."""
        return Field(self.space, sizes, Evidence.at(self.space, y, self.space.neighbours(sizes)))

    def cost(self, sizes: Mapping[int, int], keep: Scope = ()) -> float:
        """Return the cells of the junction tree for one row, or infinity if it is unaffordable."""
        field = Field(self.space, sizes)
        exact = Exact(field, 4 * MAX_CELLS, keep)
        cells = exact.tree.cost + np.prod([field.lengths[j] for j in keep], dtype=float)
        return float(cells) if exact.affordable else np.inf

    def _finer(
        self, sizes: dict[int, int], cells: float, keep: Scope = ()
    ) -> dict[int, int] | None:
        """Return the next finer rules, if there are any within this many cells."""
        axes = self.space.axes
        finer = sizes | self.space.finer(
            {j: k for j, k in sizes.items() if k < 2 * axes[j].largest_size}
        )
        return finer if finer != sizes and self.cost(finer, keep) <= cells else None

    def finest(self, free: Sequence[int], cells: float, keep: Scope = ()) -> dict[int, int] | None:
        """Return the finest rules within about this many cells, or `None` if it takes annealing."""
        sizes = {j: self.sizes[j] for j in free}
        if self.cost(sizes, keep) > self.limits.one:
            return None
        for _ in range(_REFINEMENTS):
            if (finer := self._finer(sizes, cells, keep)) is None:
                break
            sizes = finer
        return sizes

    @cached_property
    def _integrals(self) -> Integrals:
        return Integrals(self.space, self.θ, _TOLERANCE)

    def _log_sums(self, y: Floats, free: Sequence[int]) -> Floats:
        """Return the log integral of the terms that touch the free columns.

        Each row refines its own rules, until two agree.
        """
        sizes = {j: self.sizes[j] for j in free}
        if (cost := self.cost(sizes)) > min(self.limits.one, self.limits.each):
            return self._annealed_sums(y, sizes)
        values, unsettled = self._integrals.at(sizes, y), np.arange(y.shape[1])
        while len(unsettled) and (finer := self._finer(sizes, max(_ROW_CELLS, 4 * cost))):
            sizes, previous = finer, values[unsettled]
            values[unsettled] = self._integrals.at(sizes, y[:, unsettled])
            unsettled = unsettled[np.abs(values[unsettled] - previous) > _TOLERANCE]
        return values

    def _annealed_sums(self, y: Floats, sizes: Mapping[int, int]) -> Floats:
        """Return the same by Monte Carlo. Rows of one or two cells share one set of draws."""
        observed = [j for j in range(len(y)) if j not in sizes]
        if len(observed) <= 2 and len(self.sizes) == len(y) and not np.isnan(y[observed]).any():
            field = Field(self.space, self.finest(observed, 1e3) or {}, self._particles)
            return marginals.log_marginal(field, self.θ, y) + self.log_normalizer
        fields = (self.field(y[:, rows], sizes) for rows in blocks(y.shape[1], _ANNEALED_ROWS))
        return np.concatenate(
            [marginals.log_sums(field, self.θ, self.proposal) for field in fields]
        )

    def averaged(self, columns: Sequence[int], cells: float) -> tuple[Field, Floats]:
        """Return a field over a few columns of a joint fit, and the probabilities of its nodes.

        They are the mean of the exact conditional ones given draws of the other columns, on rules
        with about so many cells.
        """
        sizes = self.finest(columns, cells) or {j: self.sizes[j] for j in columns}
        field = Field(self.space, sizes, self._particles)
        return field, marginals.mean_conditional(field, self.θ)

    @cached_property
    def _particles(self) -> Evidence:
        field, count = Field(self.space, self.sizes), marginals.PARTICLES
        nodes = marginals.draw(field, self.θ, self.proposal, count, np.random.default_rng(0))
        return Evidence(field.at_nodes(nodes), np.full(count, 1 / count))
