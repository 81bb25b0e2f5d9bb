"""The figures of a model, as `model.plot` offers them."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from anovaspline.anova.components import shown_terms
from anovaspline.anova.coverage import Histogram
from anovaspline.anova.record import Record
from anovaspline.arrays import Floats, nearest
from anovaspline.data.observations import Observations
from anovaspline.data.sample import Sample
from anovaspline.distribution.distribution import Marginal
from anovaspline.distribution.marginal import all_marginals
from anovaspline.errors import DataError
from anovaspline.plot import figures, style
from anovaspline.plot.components import Panel, draw_components
from anovaspline.plot.marginals import draw_marginal
from anovaspline.plot.pairs import draw_given, draw_rows
from anovaspline.report.findings import leading
from anovaspline.report.variables import Variable
from anovaspline.space.design import Subset
from anovaspline.terms import as_names

MAX_PANELS = {1: 60, 2: 20, 3: 3}  # The most terms shown by default, for each order.
# A distribution given another column comes from so many draws, which are slower if any is given.
_DRAWS, _CONDITIONAL_DRAWS = 60_000, 10_000
_LINKED_CELLS = 50  # A linked column's density is that of the draws, in so many cells.
_NO_TERM = "The model has no term for this pair.\nOther columns or a link may still join them."


class Plots:
    """A model's figures. Each method returns a matplotlib `Figure`.

    Each draws into `ax` if that is given: one `Axes`, or one for each panel. Scales, limits and
    labels can be changed afterwards, on ``figure.axes``.
    """

    def __init__(
        self,
        model: Any,
        positions: Callable[[Sequence[str]], list[int]],
        term: Callable[[Sequence[str]], Subset],
        fitted: tuple[Observations, Sample] | None,
    ) -> None:
        self._model, self._positions, self._term, self._fitted_rows = model, positions, term, fitted
        self._record: Record = model.record

    @cached_property
    def _rows(self) -> Observations | None:
        """The fitted rows, each as often as its count and its weight ask."""
        if not self._fitted_rows:
            return None
        rows, sample = self._fitted_rows
        count = int(np.clip(sample.counts.sum(), len(rows), max(len(rows), _DRAWS)))
        places = (np.arange(count) + 0.5) / count * sample.weights.sum()
        return rows[np.searchsorted(np.cumsum(sample.weights), places)]

    def leading_terms(self) -> list[tuple[str, ...]]:
        """Return up to 60 main effects, and the 20 pairs and 3 larger terms that matter most."""
        record = self._record
        mains = [s for s in shown_terms(record) if len(s) == 1][: MAX_PANELS[1]]
        interactions = (s for order in (2, 3) for s in leading(record, order, MAX_PANELS[order]))
        return [*map(record.names, [*mains, *interactions])]

    def components(
        self, terms: Iterable[Any] | None = None, measure: str = "empirical", *, ax: Any = None
    ) -> Figure:
        """Draw some terms, which are by default the `leading_terms`.

        A main effect is a curve with a 95% band, and so is each level of a label × number term. Two
        numbers are a heat map, and two labels a table of counts. The first column of a term goes
        across. A larger term takes up to four panels, as slices.
        """
        chosen = self.leading_terms() if terms is None else [as_names(term) for term in terms]
        if not chosen:
            raise DataError("terms is empty. Name at least one term, such as [('a', 'b')].")
        panels = [p for names in chosen for p in Panel.of(self._record, self._term(names), measure)]
        draw_components(axes := style.panels(len(panels), ax), panels)
        return style.figure_of(axes)

    def pair(self, a: Any, b: Any, rows: Any = None, *, ax: Any = None) -> Figure:
        """Draw two columns in four panels: the data, their component, and each given the other.

        The data are some `rows`, or else the fitted ones. A loaded model shows its draws instead.
        """
        j, k = term = tuple(self._positions(names := [str(a), str(b)]))
        if j == k:
            raise DataError(f"pair needs two different columns, not {a!r} and {b!r}.")
        if self.draws is None:
            raise DataError(
                "This model was saved without its given columns' density. Fit it again."
            )
        inner = not set(names) <= set(self._model.columns)
        j, k = (j, k) if inner else self._model.positions_of(names)
        first, second = (self.variable(i, inner) for i in (j, k))
        known = self._rows if rows is None else self._model.encode(rows)
        y = None if known is None else self._inner(known.values) if inner else known.values
        draws = self.inner_draws if inner else self.draws
        assert draws is not None
        axes, shown = style.panels(4, ax, (4.3, 3.2)), draws if y is None else y
        draw_rows(axes[0], first, shown[j], second, shown[k])
        style.title(axes[0], "Draws from the model" if y is None else "The data")
        if tuple(sorted(term)) in shown_terms(self._record):
            draw_components(axes[1:2], Panel.of(self._record, term, "empirical"))
        else:
            axes[1].set_axis_off()
            axes[1].text(0.5, 0.5, _NO_TERM, ha="center", va="center", transform=axes[1].transAxes)
        draw_given(axes[2], first, draws[j], second, draws[k])
        draw_given(axes[3], second, draws[k], first, draws[j])
        return style.figure_of(axes)

    def graph(self, threshold: float | None = None, *, ax: Any = None) -> Figure:
        """Draw the pairs whose importance is at least a `threshold`, as lines that widen with it.

        By default it shows the 40 most important, or as many as there are columns.
        """
        edges = self._model.graph()
        nodes = dict.fromkeys([*self._model.columns, *edges.source, *edges.target])
        return figures.draw_graph(list(nodes), edges, threshold, ax)

    def marginals(self, columns: Any = None, *, ax: Any = None) -> Figure:
        """Draw some columns' histograms, under their fitted marginals if the fit is joint."""
        names = self._model.columns[: MAX_PANELS[1]] if columns is None else as_names(columns)
        axes = style.panels(len(names), ax, (3.4, 2.4))
        for own, j in zip(axes, self._model.positions_of(names), strict=True):
            variable = self.variable(j)
            draw_marginal(own, variable, *self._margin(j, variable))
        return style.figure_of(axes)

    def selection(self, *, ax: Any = None) -> Figure:
        """Draw the candidates tried, and the one chosen."""
        return figures.draw_selection(self._model.selection, ax)

    def explain(self, row: Any, *, ax: Any = None) -> Figure:
        """Draw the terms that make one row likely or unlikely, and how unusual each cell is.

        A single `ax` gets only the cells.
        """
        contributions = self._model.contributions(row)
        if (rows := len(contributions)) != 1:
            raise DataError(f"explain takes one row, not {rows}. Pass table.iloc[[i]].")
        return figures.draw_explanation(contributions[0], self._model.explain(row).iloc[0], ax)

    # For the report.

    def variable(self, j: int, inner: bool = False) -> Variable:
        # One of the table's columns or, if `inner`, of those that the terms are made of.
        if inner:
            return Variable(self._record.codecs[j], self._record.estimate.space.axes[j])
        return Variable(self._model.codecs[j], self._model.section.distribution.axes[j])

    @cached_property
    def draws(self) -> Floats | None:
        # Of the table's columns, unless a given one has no density to be drawn from.
        distribution = self._model.section.distribution
        if distribution.given and distribution.needs_given:
            return None
        count = _CONDITIONAL_DRAWS if distribution.given else _DRAWS
        return distribution.draws(self._record.nothing, count)

    @cached_property
    def inner_draws(self) -> Floats | None:
        return None if self.draws is None else self._inner(self.draws)

    def _inner(self, y: Floats) -> Floats:
        links = self._record.links
        return links.inner(links.deduced(y)) if links else y

    @cached_property
    def _fitted(self) -> dict[int, Marginal]:
        return all_marginals(self._record.distribution.integrand, self._record.nothing)

    def _margin(self, j: int, variable: Variable) -> tuple[Histogram, Marginal | None]:
        """A model keeps no histogram of a linked column, so that of its rows or draws stands in."""
        record, joint = self._record, not self._model.given
        if not (record.links and j in record.links.of):
            return record.coverage.histograms[j], self._fitted[j] if joint else None
        y = self._rows.values if self._rows else self.draws
        values = np.empty(0) if y is None else y[j]
        precision = record.links.codecs[j].precision
        rounding = float(precision.units[0]) if precision and len(precision.units) else 0.0
        data = Histogram.of(variable.axis, values, np.ones(len(values)), rounding)
        if not joint or self.draws is None:
            return data, None
        cells = variable.axis.cells(_LINKED_CELLS)
        counts = np.bincount(nearest(cells.points, self.draws[j]), minlength=len(cells.points))
        return data, Marginal(cells, counts[None] / counts.sum())
