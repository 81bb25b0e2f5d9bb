"""The figures of a model, as `model.plot` offers them."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

from anovaspline.errors import DataError
from anovaspline.plot import figures
from anovaspline.plot.components import draw_components
from anovaspline.terms import as_names, label

MAX_PANELS = {1: 60, 2: 20, 3: 3}  # The most terms shown by default, for each order.
_TRIPLE_GRID = 33  # Points along each axis of a triple, of which only a few slices are drawn.


class Plots:
    """A model's figures. Each method returns a matplotlib `Figure`."""

    def __init__(
        self, model: Any, margins: Callable[[], list[xr.Dataset]], terms: list[tuple[str, ...]]
    ) -> None:
        self._model, self._make_margins, self._terms = model, margins, terms

    @cached_property
    def _margins(self) -> dict[str, xr.Dataset]:
        return {margin.attrs["name"]: margin for margin in self._make_margins()}

    def leading_terms(self) -> list[tuple[str, ...]]:
        """Return up to 60 main effects, and the 20 pairs and 3 larger terms that matter most."""
        model = self._model
        importance = model.summary()["importance"].fillna(0)
        terms = sorted(self._terms, key=lambda term: -importance[label(term)])
        return [
            term
            for order, most in MAX_PANELS.items()
            for term in [s for s in terms if min(len(s), 3) == order][:most]
        ]

    def components(self, terms: Iterable[Any] | None = None, measure: str = "empirical") -> Figure:
        """Draw main effects with 95% bands over the data, and interactions as heat maps.

        By default it shows the `leading_terms`.
        """
        chosen = self.leading_terms() if terms is None else [as_names(term) for term in terms]
        if not chosen:
            raise DataError("terms is empty. Name at least one term, such as [('a', 'b')].")
        grids = {3: _TRIPLE_GRID}
        parts = [self._model.component(*s, grid=grids.get(len(s)), measure=measure) for s in chosen]
        return draw_components(parts, self._margins)

    def graph(self) -> Figure:
        """Draw the pairs, with each line as wide as the pair is important."""
        edges = self._model.graph()
        nodes = dict.fromkeys([*self._model.columns, *edges.source, *edges.target])
        return figures.draw_graph(list(nodes), edges)

    def marginals(self) -> Figure:
        """Draw each column's histogram, under its fitted marginal if the fit is joint."""
        return figures.draw_marginals(list(self._margins.values())[: MAX_PANELS[1]])

    def selection(self) -> Figure:
        """Draw the candidates tried, and the one chosen."""
        return figures.draw_selection(self._model.selection)

    def explain(self, row: Any) -> Figure:
        """Draw the terms that make one row likely or unlikely."""
        contributions = self._model.contributions(row)
        if (rows := len(contributions)) != 1:
            raise DataError(f"explain takes one row, not {rows}. Pass table.iloc[[i]].")
        return figures.draw_explanation(contributions[0])
