"""A fitted model."""

import html
import os
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from anovaspline.anova.check import check
from anovaspline.anova.components import shown_terms
from anovaspline.anova.projection import project
from anovaspline.anova.record import Diagnostics, Record
from anovaspline.arrays import Floats, Ints
from anovaspline.data.observations import Observations
from anovaspline.data.sample import SAMPLE_ROWS, Sample
from anovaspline.data.survey import multiplier_of
from anovaspline.distribution.density import Density, Origin
from anovaspline.distribution.distribution import Distribution
from anovaspline.distribution.lenient import Lenient
from anovaspline.distribution.linked import Linked
from anovaspline.distribution.section import Section
from anovaspline.errors import DataError
from anovaspline.report import linked, summary, tensors
from anovaspline.space.design import Subset
from anovaspline.terms import Terms, as_names, label
from anovaspline.threads import serial_blas

if TYPE_CHECKING:
    import sparse
    import xarray as xr

    from anovaspline.plot import Plots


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

    def __init__(
        self, record: Record, rows: Observations | None = None, sample: Sample | None = None
    ) -> None:
        distribution: Distribution = record.distribution
        if record.covariates or any(axis.unseen_mass for axis in distribution.axes):
            distribution = Lenient(distribution, record.covariates)
        codecs = record.links.codecs if record.links else record.codecs
        if record.links:
            distribution = Linked(distribution, record.links, record.codecs, record.covariates)
        shown = tuple(range(len(codecs) - (record.links.hidden if record.links else 0)))
        origin = Origin(record.censored, record.gap_trees, record.layout)
        super().__init__(Section(distribution, shown, record.nothing), codecs, origin)
        self.record = record  # For the library's own use.
        # Some fitted rows and their weights, for the report. They are never saved or pickled.
        self._fitted = (rows, sample) if rows and sample else None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_fitted": None}

    def __repr__(self) -> str:
        body = (
            textwrap.fill(v, 100, initial_indent=f"  {k:<16}", subsequent_indent=" " * 18)
            for k, v in self._facts().items()
        )
        return "\n".join([f"<anovaspline.Model of {self._title}>", *body])

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr><th>{k}</th><td style="text-align:left">{html.escape(v)}</td></tr>'
            for k, v in self._facts().items()
        )
        return f"<table><caption>Model of {html.escape(self._title)}</caption>{rows}</table>"

    def _facts(self) -> dict[str, str]:
        return {"terms": textwrap.shorten(str(self.terms), 400)} | summary.facts(self.record)

    @property
    def _title(self) -> str:
        modelled = ", ".join(name for name in self.columns if name not in self.given)
        given = f" given {', '.join(self.given)}" if self.given else ""
        return textwrap.shorten(modelled + given, 200)

    @cached_property
    def terms(self) -> Terms:
        """The hierarchical set of terms: Stone's 𝒮. A linked column stands for its residual."""
        return Terms(linked.terms_by_column(self.record), self.columns)

    @property
    def links(self) -> pd.DataFrame:
        """The columns that others nearly determine, one in each row.

        It has the `column`, its `parents` and a readable `formula`. `exact` says whether that holds
        to the last digit, and `left` is the share of the column's spread that it leaves.

        Examples
        --------
        >>> import anovaspline as asp, numpy as np
        >>> a, b = np.random.default_rng(0).normal(size=(2, 500))
        >>> asp.fit({"a": a, "b": b, "total": a + 2 * b}).links.formula.tolist()
        ['total = a + 2 · b']
        """
        return linked.table(self.record.links)

    @property
    def loglik(self) -> float:
        """The log-likelihood, summed over the rows."""
        return self.record.loglik * self.record.copies

    @property
    def dimension(self) -> float:
        """The number of free parameters, or the effective number under smoothing."""
        total = self.record.dimension
        return total if any(self.record.estimate.precision) else round(total)

    @property
    def n_rows(self) -> int:
        """The number of rows fitted, with their repeats."""
        return self.record.n_rows

    @property
    def diagnostics(self) -> Diagnostics:
        """The method of integration, its error, and what the solver reported."""
        return self.record.diagnostics

    @property
    def selection(self) -> pd.DataFrame:
        """The candidates tried, with their log-likelihood, dimension and penalty.

        Among partitions, the chosen one has the best `criterion`. A term search lists its path,
        whose rounds also differ in resolution and smoothing: the last row is the model, and the
        penalty is what its interactions paid to enter.
        """
        return self.record.selection.copy()

    def summary(self, importance: bool = True) -> pd.DataFrame:
        """Return one row for each term.

        The columns are what was inferred (`kind`), the `dimension`, the component's standard
        deviation (`std`), and for interactions the `importance` and a Wald test of dropping the
        term with its supersets. The importance is the Kullback–Leibler divergence, in nats per
        row, to the projection without them. After a search, the p-values are left out.

        Importances take a refit for each interaction, which ``importance=False`` spares.
        """
        return summary.summary(self.record, importance)

    def check(self, rows: Any, *, counts: Any = None, weights: Any = None) -> pd.DataFrame:
        """Compare the model with some rows on every column and pair, and list the worst first.

        Each line has the `column` and, for a pair, the `other` one. `nats` is a cautious estimate
        of what the model loses there in each row, and `where` says what is most off. The `pvalue`
        is for that line alone, and allows for the model's own sampling error. A pair is judged on
        its dependence, overall and within the levels of each label.

        `counts` and `weights` are as in `fit`. By default they are the fit's own columns, if the
        rows have those.

        Examples
        --------
        >>> import anovaspline as asp
        >>> penguins = asp.penguins()[["species", "island", "sex"]].dropna()
        >>> asp.fit(penguins, terms=1).check(penguins).loc[0, ["column", "other"]].tolist()
        ['species', 'island']
        """
        known, (own_counts, own_weights) = self.encode(rows), self.record.weighting
        c = multiplier_of(rows, len(known), counts, own_counts)
        w = multiplier_of(rows, len(known), weights, own_weights)
        some = np.random.default_rng(0).permutation(len(c))[:SAMPLE_ROWS]
        return self._checked(known[some], c[some], w[some])

    @serial_blas()
    def _checked(self, rows: Observations, counts: Floats, weights: Floats) -> pd.DataFrame:
        return check(
            self.section.distribution,
            self.codecs,
            rows,
            counts,
            weights,
            self.record.n,
            len(self.columns),
        )

    def graph(self) -> pd.DataFrame:
        """Return the pairs, as `source`, `target` and `importance`."""
        return summary.graph(self.record)

    def components(self, grid: Any = None, measure: str = "empirical") -> xr.Dataset:
        """Return all components on a grid, as variables that sum to the log density there.

        Parameters
        ----------
        grid
            A number of points for each column, or a dict of such numbers or of coordinates.
        measure
            Under which the components are orthogonal: ``"empirical"`` (Stone's) or ``"fitted"``.
        """
        from anovaspline.report import labelled

        return labelled.dataset(self.record, grid, measure)

    def component(self, *names: Any, grid: Any = None, measure: str = "empirical") -> xr.DataArray:
        """Return one component, with the coordinates `phi_stderr` and `phi_support`.

        They hold its standard error at each point of the grid, and whether data lie near that
        point.
        """
        from anovaspline.report import labelled

        flat = [name for group in names for name in as_names(group)]
        order = self.record.names(tuple(self._positions(flat)))
        return labelled.component(self.record, self._term(flat), grid, measure).transpose(*order)

    def contributions(self, rows: Any) -> xr.DataArray:
        """Return each component at each row, over (`row`, `term`). A row sums to its `logpdf`.

        Terms that touch a missing cell or an unseen label are 0, and the label ``missing`` holds
        the remainder.
        """
        from anovaspline.report import labelled

        known = self.encode(rows)
        parts = labelled.contributions(self.record, known.values, self.section.log_density(known))
        indexed = isinstance(rows, pd.DataFrame) and rows.index.nlevels == 1
        return parts.assign_coords(row=rows.index.to_numpy()) if indexed else parts

    def project(self, terms: Any) -> tuple[Model, float]:
        """Return the closest model with fewer terms, and the Kullback–Leibler divergence to it.

        Every column keeps its main effect.
        """
        if self.given:
            raise DataError(
                "A conditional model keeps no rows to project with. "
                "Fit it again with the fewer terms."
            )
        wanted = Terms(terms, self.columns).add(*self.columns)
        mains = {s for s in self.record.terms if len(s) == 1}
        kept = mains | {self._term(term) for term in wanted if len(term) > 1}
        record, divergence = project(self.record, kept)
        return Model(record), divergence

    def breaks(self, name: Any) -> Any:
        """Return a column's partition, ends included."""
        (j,) = self.positions_of([str(name)])
        if not len(breaks := self.section.distribution.axes[j].partition):
            raise DataError(f"Column {name!r} has levels, not pieces. Name a numeric column.")
        return np.asarray(self.codecs[j].decode(breaks))

    def degrees(self, name: Any) -> Ints:
        """Return the polynomial degree on each piece of a column."""
        (j,) = self.positions_of([str(name)])
        if (degrees := self.section.distribution.axes[j].degrees) is None:
            raise DataError(f"Column {name!r} has no degree. Name one with a polynomial basis.")
        return degrees

    def coefficients(self, term: Any) -> Floats:
        """Return a term's coefficient tensor, of shape (J, …, J), before it is made orthogonal."""
        return tensors.coefficients(self.record, self._ordered(term))

    def design(self, rows: Any, term: Any) -> sparse.COO:
        """Return a term's tensor-product basis at the rows, of shape (rows, J, …, J)."""
        columns = self._ordered(term)
        density = Density(replace(self.section, shown=tuple(sorted(columns))), self.codecs)
        # An array is matched to all the columns by position. A table needs only the term's.
        known = (
            self if isinstance(rows, np.ndarray | list) or self.record.links else density
        ).encode(rows)
        return tensors.design(self.record, self._inner_values(known), columns)

    def hessian(self, term: Any, other: Any = None) -> sparse.COO:
        """Return the block E[B_term B_otherᵀ] under the model, with the axes of both terms."""
        self.require_joint("hessian")
        other = term if other is None else other
        return tensors.second_moment(self.record, self._ordered(term), self._ordered(other))

    @property
    def plot(self) -> Plots:
        """Figures: ``components``, ``pair``, ``graph``, ``marginals``, ``explain`` and more."""
        from anovaspline.plot import Plots

        return Plots(self, self._positions, self._ordered, self._fitted)

    def report(self, path: str | os.PathLike[str], rows: Any = None) -> None:
        """Write one self-contained HTML page of what was found, in sentences and figures.

        It has the `check` against some `rows`, which are by default the fitted ones. A model that
        was loaded or unpickled no longer has those.
        """
        from anovaspline.plot.report import write_report

        facts = summary.facts(self.record) | summary.solver_facts(self.record)
        facts.pop("links", None)  # They have a section of their own.
        table, checked = self.summary(), None
        if rows is not None:
            checked = self.check(rows)
        elif self._fitted:
            known, sample = self._fitted
            checked = self._checked(known, sample.counts, sample.weights / sample.counts)
        faults = None if checked is None else summary.disagreements(checked)
        write_report(path, self._title, self.record, self.plot, facts, table, faults)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file. An earlier file stays whole until the new one is complete."""
        from anovaspline.storage import saving

        saving.save(self.record, path)

    def _positions(self, names: Sequence[str]) -> list[int]:
        """Return the positions of columns or residuals. A dummy stands for its hidden label."""
        inner = {codec.name: j for j, codec in enumerate(self.record.codecs)}
        if links := self.record.links:
            for k in links.hidden_labels:
                inner |= {links.codecs[j].name: k for j in links.shown_as(k)}
        return [inner[name] if name in inner else self.positions_of([name])[0] for name in names]

    def _inner_values(self, rows: Observations) -> Floats:
        links = self.record.links
        return links.inner(links.deduced(rows.values)) if links else rows.values

    def _term(self, names: Any) -> Subset:
        term = tuple(sorted(self._positions(as_names(names))))
        if term not in shown_terms(self.record):
            exact = self.links[self.links.exact & self.links.column.isin(as_names(names))]
            if len(exact):
                raise DataError(
                    f"Column {exact.column.iloc[0]!r} has no component, because "
                    f"{exact.formula.iloc[0]}. Ask for those of {list(exact.parents.iloc[0])}."
                )
            raise DataError(
                f"The model has no component {label(as_names(names))}. Its terms are {self.terms}."
            )
        return term

    def _ordered(self, term: Any) -> Subset:
        """Return the columns of one of the model's terms, in the order in which it names them."""
        is_formula = isinstance(term, str) and term not in self.columns
        names = Terms(term).columns if is_formula else as_names(term)
        self._term(names)  # Refuse a term that the model lacks.
        return tuple(self._positions(names))


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote. No code in the file is run."""
    from anovaspline.storage import netcdf

    return Model(netcdf.load(path))
