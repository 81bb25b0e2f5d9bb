"""A fitted model."""

import html
import os
import textwrap
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from anovaspline.arrays import Floats, Ints
from anovaspline.errors import DataError
from anovaspline.model import tables, tensors
from anovaspline.model.components import shown_terms
from anovaspline.model.density import Density
from anovaspline.model.projection import project
from anovaspline.model.record import Diagnostics, Record
from anovaspline.space.design import Subset
from anovaspline.terms import Terms, as_names, label

if TYPE_CHECKING:
    import sparse
    import xarray as xr

    from anovaspline.plot import Plots


@dataclass(frozen=True, eq=False, repr=False)
class Model(Density):
    """A fitted density with its components, as `fit`, `fit_piecewise` and `load` return it.

    Examples
    --------
    >>> import anovaspline as asp, numpy as np
    >>> penguins = asp.penguins().dropna()
    >>> model = asp.fit(penguins, "species*body_mass_g")
    >>> model.component("species", "body_mass_g").dims
    ('species', 'body_mass_g')
    >>> np.allclose(model.contributions(penguins).sum("term"), model.logpdf(penguins))
    True
    """

    _record: Record

    @classmethod
    def of(cls, record: Record) -> "Model":
        """The model that a record describes."""
        columns = len(record.codecs)
        return cls(
            record.law, record.codecs, tuple(range(columns)), np.full((columns, 1), np.nan), record
        )

    def __repr__(self) -> str:
        lines = {"terms": textwrap.shorten(str(self.terms), 400)} | tables.facts(self._record)
        body = (
            textwrap.fill(v, 100, initial_indent=f"  {k:<16}", subsequent_indent=" " * 18)
            for k, v in lines.items()
        )
        return "\n".join([f"<anovaspline.Model of {self._title}>", *body])

    def _repr_html_(self) -> str:
        lines = {"terms": textwrap.shorten(str(self.terms), 400)} | tables.facts(self._record)
        rows = "".join(
            f'<tr><th>{k}</th><td style="text-align:left">{html.escape(v)}</td></tr>'
            for k, v in lines.items()
        )
        return f"<table><caption>Model of {html.escape(self._title)}</caption>{rows}</table>"

    @property
    def _title(self) -> str:
        modelled = ", ".join(name for name in self.columns if name not in self.given)
        return textwrap.shorten(
            modelled + (f" given {', '.join(self.given)}" if self.given else ""), 200
        )

    @cached_property
    def terms(self) -> Terms:
        """The hierarchy."""
        return Terms(map(self._record.names, self._record.terms), self.columns)

    @property
    def loglik(self) -> float:
        """The log-likelihood, summed over the rows."""
        return self._record.loglik * self._record.copies

    @property
    def dimension(self) -> float:
        """The number of free parameters, or the effective number under smoothing."""
        total = sum(self._record.dimensions.values())
        return total if any(self._record.estimate.precision) else round(total)

    @property
    def n_rows(self) -> int:
        """The number of rows fitted, with their repeats."""
        return self._record.n_rows

    @property
    def diagnostics(self) -> Diagnostics:
        """How the fit went."""
        return self._record.diagnostics

    @property
    def selection(self) -> pd.DataFrame:
        """The candidates tried, with their log-likelihood, dimension and penalty.

        Among partitions, the chosen one has the best `criterion`. A term search lists its path,
        whose rounds also differ in resolution and smoothing: the last row is the model, and the
        penalty is what its interactions paid to enter.
        """
        return self._record.selection.copy()

    def summary(self, importance: bool = True) -> pd.DataFrame:
        """One row for each term.

        The columns are what was inferred (`kind`), the `dimension`, the component's standard
        deviation (`std`), and for interactions the `importance` and a Wald test of dropping the
        term with its supersets. The importance is the Kullback–Leibler divergence, in nats per
        row, to the projection without them. After a search, the p-values are left out.

        Importances take a refit for each interaction, which ``importance=False`` spares.
        """
        return tables.summary(self._record, importance)

    def graph(self) -> pd.DataFrame:
        """The pairs, as `source`, `target` and `importance`."""
        return tables.graph(self._record)

    def components(self, grid: Any = None, measure: str = "empirical") -> "xr.Dataset":
        """All components on a grid, as variables that sum to the log density there.

        Parameters
        ----------
        grid
            A number of points for each column, or a dict of such numbers or of coordinates.
        measure
            Under which the components are orthogonal: ``"empirical"`` (Stone's) or ``"fitted"``.
        """
        from anovaspline.model import labelled

        return labelled.dataset(self._record, grid, measure)

    def component(
        self, *names: Any, grid: Any = None, measure: str = "empirical"
    ) -> "xr.DataArray":
        """One component, with the coordinates `phi_stderr` and `phi_support` (data are nearby)."""
        from anovaspline.model import labelled

        flat = [name for group in names for name in as_names(group)]
        return labelled.component(self._record, self._term(flat), grid, measure).transpose(*flat)

    def contributions(self, rows: Any) -> "xr.DataArray":
        """Each component at each row, over (`row`, `term`). A row sums to its `logpdf`.

        Terms that touch a missing cell are 0, and the label ``missing`` holds the remainder.
        """
        from anovaspline.model import labelled

        y = self._rows(rows)
        parts = labelled.contributions(self._record, y, self._logpdf(y))
        indexed = isinstance(rows, pd.DataFrame) and rows.index.nlevels == 1
        return parts.assign_coords(row=rows.index.to_numpy()) if indexed else parts

    def project(self, terms: Any) -> tuple["Model", float]:
        """The closest model with fewer terms, and the Kullback–Leibler divergence to it.

        Every column keeps its main effect.
        """
        if self.given:
            raise DataError(
                "A conditional model keeps no rows to project with. "
                "Fit it again with the fewer terms."
            )
        wanted = Terms(terms, self.columns).add(*self.columns)
        record, divergence = project(self._record, {self._term(term) for term in wanted})
        return Model.of(record), divergence

    def breaks(self, name: Any) -> Any:
        """A column's partition, ends included."""
        (j,) = self._find([str(name)])
        splines = tensors.splines_of(self._record, j)
        return np.asarray(self._codecs[j].decode(splines.coordinate.inverse(splines.breaks)))

    def degrees(self, name: Any) -> Ints:
        """The polynomial degree on each piece of a column."""
        splines = tensors.splines_of(self._record, self._find([str(name)])[0])
        if not hasattr(splines.basis, "degree"):
            raise DataError(f"The basis of {name!r}, {splines.basis}, has no degree.")
        return np.broadcast_to(splines.basis.degree, len(splines.breaks) - 1).copy()

    def coefficients(self, term: Any) -> Floats:
        """A term's coefficient tensor, of shape (J, …, J), before it is made orthogonal."""
        return tensors.coefficients(self._record, *self._ordered(term))

    def design(self, rows: Any, term: Any) -> "sparse.COO":
        """A term's tensor-product basis at the rows, of shape (rows, J, …, J)."""
        subset, order = self._ordered(term)
        density = Density(self._law, self._codecs, subset, self._evidence)
        named = not isinstance(rows, np.ndarray | list)
        return tensors.design(
            self._record, (density if named else self)._rows(rows), tuple(subset[k] for k in order)
        )

    def hessian(self, term: Any, other: Any = None) -> "sparse.COO":
        """The block E[B_term B_otherᵀ] under the model, with the axes of both terms."""
        self._require_joint("hessian")
        pairs = self._ordered(term), self._ordered(term if other is None else other)
        return tensors.second_moment(
            self._record, *(tuple(s[k] for k in order) for s, order in pairs)
        )

    @property
    def plot(self) -> "Plots":
        """Figures: ``components``, ``graph``, ``marginals``, ``selection`` and ``explain``."""
        from anovaspline.plot import Plots

        return Plots(self, self._margins)

    def _margins(self) -> list["xr.Dataset"]:
        from anovaspline.model import labelled

        return labelled.margins(self._record)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page with the summary, the diagnostics and the plots."""
        from anovaspline.plot.report import write_report

        facts = tables.facts(self._record) | tables.solver_facts(self._record)
        summary = tables.formatted(self.summary())
        write_report(path, self._title, self.plot, facts, summary, self.diagnostics.notes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file. An earlier file stays whole until the new one is complete."""
        from anovaspline.model import storage

        storage.save(self._record, path)

    def _term(self, names: Any) -> Subset:
        term = tuple(sorted(self._find(as_names(names))))
        if term not in shown_terms(self._record):
            raise DataError(
                f"The model has no component {label(as_names(names))}. Its terms are {self.terms}."
            )
        return term

    def _ordered(self, term: Any) -> tuple[Subset, list[int]]:
        """A term given as names or as a formula, and the order in which its columns were named."""
        names = (
            Terms(term).columns
            if isinstance(term, str) and term not in self.columns
            else as_names(term)
        )
        subset = self._term(names)
        return subset, [subset.index(j) for j in self._find(names)]


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote. No code in the file is run."""
    from anovaspline.model import storage

    return Model.of(storage.load(path))
