"""The interface of a fitted distribution, in encoded values and with columns by position."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from anovaspline.arrays import Bools, Floats, Ints, blocks
from anovaspline.axes.axis import Axis
from anovaspline.axes.cells import Cells
from anovaspline.data.encoding import Codec
from anovaspline.data.observations import Observations
from anovaspline.data.sample import row_keys

_DRAWS = 50_000  # A probability from so many has a standard error of at most 0.002.
_DRAWS_PER_ROW = 512  # Their mean adds 0.1% to the error of an imputed cell.
# The draws for a divergence: of a margin whose density is cheap, and of any other.
_CHEAP_DRAWS, _COSTLY_DRAWS = 10_000, 2000


@dataclass(frozen=True, eq=False)
class Marginal:
    """One column's distribution given each of some rows, as `probabilities` (rows, cells)."""

    cells: Cells
    probabilities: Floats

    def mass(self, y: Floats, upper: bool = False) -> Floats:
        """Return P(Y ≤ y), or P(Y > y) if `upper`, for one y in each row or many in one row."""
        return self.cells.mass(self.probabilities, y, upper)

    def quantiles(self, q: Floats) -> Floats:
        """Return the least values with P(Y ≤ value) ≥ q, of shape (rows, len(q))."""
        return self.cells.quantiles(self.probabilities, q)


@dataclass(frozen=True, eq=False)
class Spread:
    """Column j's distribution in some `rows` that lack it, as `probabilities` of some `values`.

    Both have the shape (rows, points), or (1, points) if all the rows share them.
    """

    j: int
    rows: Ints
    values: Floats
    probabilities: Floats


class Distribution(ABC):
    """A distribution of the `modelled` columns given the others, each of which has an axis.

    A new kind supplies three operations: to integrate, to draw, and to give one column's marginal.
    The functionals then follow from draws, and it may override them with something exact. Every
    method conditions on the exact cells of its rows.
    """

    axes: Sequence[Axis]
    modelled: Sequence[int]
    needs_given = True  # Whether a row must have a value in every given column.

    @abstractmethod
    def log_integral(self, rows: Observations) -> Floats:
        """Return log ∫ f over all values of each row's other cells, or NaN if one is given.

        It need not be normalised: a density is the difference between two of these.
        """

    @abstractmethod
    def draw(self, rows: Observations, repeats: int, rng: np.random.Generator) -> Floats:
        """Return copies of each row with its empty cells drawn, of shape (columns, n · repeats)."""

    @abstractmethod
    def marginal(self, j: int, rows: Observations, alone: bool = False) -> Marginal:
        """Return the distribution of column j given the other cells of each row.

        One that is asked for `alone`, and not as one of many, may have finer cells.
        """

    @property
    def given(self) -> list[int]:
        """The columns that are not modelled."""
        return sorted(set(range(len(self.axes))).difference(self.modelled))

    def possible(self, j: int, y: Floats) -> Bools:
        """Tell which values column j can take, or be conditioned on."""
        axis = self.axes[j]
        return axis.log_base(y) > -np.inf if j in self.modelled else axis.can_be_given(y)

    def log_widths(self, rows: Observations) -> Floats:
        """Return what makes log densities comparable between rows, when it is subtracted."""
        return sum(
            (self.axes[j].log_widths(rows.values[j]) for j in self.modelled), np.zeros(len(rows))
        )

    def is_on_its_axis(self, j: int) -> bool:
        """Tell whether the cells of column j's `marginal` are cells of its axis, and resolve it."""
        return True

    def strays(self, rows: Observations) -> Bools:
        """Tell which rows have a value beyond its column's fences."""
        return np.zeros(len(rows), dtype=bool)

    def is_in_a_link(self, j: int) -> bool:
        """Tell whether column j is a link's parent, or is fixed by an exact rule."""
        return False

    def simulated_cells(self, rows: Observations) -> Bools:
        """Tell which exact cells (columns, n) have a density that can only be simulated."""
        return np.zeros(rows.values.shape, dtype=bool)

    def fixed_by_rule(self, j: int, rows: Observations) -> Floats:
        """Where an exact rule fixes column j, return 1, or the chance of a breach if it is broken.

        Elsewhere it is NaN.
        """
        return np.full(len(rows), np.nan)

    @property
    def for_ranking(self) -> Distribution:
        """The same distribution, with any simulated densities only as precise as a rank needs."""
        return self

    def draw_recorded(
        self, codecs: Sequence[Codec], rows: Observations, repeats: int, rng: np.random.Generator
    ) -> Floats:
        """Return what `draw` does, with the drawn cells at the data's own precision."""
        y = self.draw(rows, repeats, rng)
        for j, unknown in enumerate(np.isnan(rows.values)):
            if unknown.any():
                drawn = slice(None) if unknown.all() else np.repeat(unknown, repeats)
                y[j, drawn] = codecs[j].rounded(y[j, drawn], rng)
        return y

    def draws(self, row: Observations, count: int = _DRAWS) -> Floats:
        """Return the same draws each time, for an average."""
        return self.draw(row, count, np.random.default_rng(0))

    def spreads(self, rows: Observations, rng: np.random.Generator) -> Iterator[Spread]:
        """Yield the distribution of each unknown cell, given the rest of its row."""
        for block in blocks(len(rows), _DRAWS // _DRAWS_PER_ROW):
            y = self.draw(rows[block], _DRAWS_PER_ROW, rng).reshape(
                len(self.axes), -1, _DRAWS_PER_ROW
            )
            for j, lacking in enumerate(np.isnan(rows.values[:, block])):
                each = np.full((1, _DRAWS_PER_ROW), 1 / _DRAWS_PER_ROW)
                yield Spread(j, block.start + np.flatnonzero(lacking), y[j, lacking], each)

    def reconciled(self, best: Floats, rows: Observations) -> Floats:
        """Return the `best` values of the rows' empty cells, changed where together they clash."""
        return best

    def probability(self, rows: Observations) -> Floats:
        """Return the probability that each row's cells lie in their intervals."""
        values = np.empty(len(rows))
        _, shared = np.unique(row_keys(rows.values), return_inverse=True)
        for group in (np.flatnonzero(shared == k) for k in np.unique(shared)):
            y = self.draws(
                Observations(rows.values[:, group[:1]])
            )  # These rows' exact cells agree.
            for i in group:
                inside = [(y[j] > a[i]) & (y[j] <= b[i]) for j, (a, b) in rows.intervals.items()]
                values[i] = np.all(inside, axis=0).mean()
        return values

    def moments(self, row: Observations, columns: Sequence[int]) -> tuple[Floats, Floats]:
        """Return the mean and covariance of some empty columns of one row."""
        values = self.draws(row)[list(columns)]
        return values.mean(axis=1), np.atleast_2d(np.cov(values))

    def freedom(self, row: Observations, columns: Sequence[int]) -> int:
        """Return the number of some empty columns, less that of the exact equations among them."""
        return len(columns)

    def divergence(self, row: Observations, columns: Sequence[int]) -> float:
        """Return the divergence of some empty columns' marginal from their base measures."""
        hidden = [j for j in row.unknown if j not in columns]
        rows = Observations(self.draws(row, self._divergence_draws(row, columns))).without(hidden)
        bases = sum(self.axes[j].log_base(rows.values[j]) for j in columns)
        return float(np.mean(self.log_integral(rows) - bases) - self.log_integral(row)[0])

    def _divergence_draws(self, row: Observations, columns: Sequence[int]) -> int:
        return _COSTLY_DRAWS if 2 < len(columns) < len(row.unknown) else _CHEAP_DRAWS

    def mean_log_base(self, row: Observations, j: int) -> float:
        """Return E log m_j(Y_j)."""
        marginal = self.marginal(j, row, alone=True)
        return float(marginal.probabilities[0] @ self.axes[j].log_base(marginal.cells.points))

    def entropy(self, row: Observations, columns: Sequence[int]) -> float:
        """Return −E log f of some empty columns."""
        return -self.divergence(row, columns) - sum(self.mean_log_base(row, j) for j in columns)
