"""The arguments of `fit`, checked and put in terms of the table's columns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from anovaspline import registry
from anovaspline.data import sources
from anovaspline.data.kinds import Kind
from anovaspline.data.sources import Source, Stream
from anovaspline.data.survey import Weighting
from anovaspline.data.table import EncodedSource
from anovaspline.errors import DataError, TooLargeError
from anovaspline.select.state import Plan
from anovaspline.solve.problem import check_dimension
from anovaspline.space.design import Subset
from anovaspline.terms import Search, Terms, as_names, check_names

MAX_COLUMNS = 1000
# With more pairs than this for each column, some clique of any junction tree has over 26 columns,
# and so over 2²⁶ cells. Such a model is taken to need Monte Carlo.
_DENSE_PAIRS = 25


@dataclass(frozen=True, eq=False)
class Request:
    """A source of rows, the declared kind (or `None`) of each column to use, and what to fit."""

    source: Source
    weighting: Weighting
    kinds: dict[str, Kind | None]
    plan: Plan
    basis: Any = None
    partition: Any = None
    missing: str = "auto"

    def encoded(self) -> EncodedSource:
        """Survey the source, in one pass, and return its complete rows encoded."""
        return EncodedSource.of(self.source, self.kinds, self.weighting, self.missing)


def open_source(data: Any, counts: Any, weights: Any) -> tuple[Source, Weighting, list[str]]:
    """Return the rows of any table, the columns that weight them, and the names of the others."""
    roles = {"(counts)": counts, "(weights)": weights}
    # An array joins the table as a column that is named after its role.
    arrays = {role: values for role, values in roles.items() if np.ndim(values)}
    for values in arrays.values():
        labelled = isinstance(data, pd.DataFrame | pd.Series) and isinstance(values, pd.Series)
        if labelled and not values.index.equals(data.index):
            raise DataError(
                "The counts or weights have another index than the table. Align them with "
                ".loc[table.index], or pass .to_numpy() to match them by position."
            )
    source: Source
    if sources.library_of(data) == "dask":
        from anovaspline.data.distributed import DaskSource, as_frame

        if arrays:
            raise DataError("With a dask table, give counts and weights as the name of a column.")
        source = DaskSource(as_frame(data))
    elif isinstance(data, Stream):
        source = data
    else:
        chunk = sources.as_chunk(sources.as_chunk(data) | arrays)
        source = Stream(partial(sources.split, chunk))
    chosen = [
        None if values is None else role if role in arrays else str(values)
        for role, values in roles.items()
    ]
    names = list(source.head())
    check_names(filter(None, chosen), names, "counts= or weights=")
    return source, Weighting(chosen[0], chosen[1]), [name for name in names if name not in chosen]


def make_request(
    data: Any,
    terms: Any = "auto",
    columns: Any = None,
    penalty: Any = None,
    smoothing: Any = "auto",
    counts: Any = None,
    weights: Any = None,
    given: Any = (),
    seed: Any = 0,
    integration: str = "auto",
) -> Request:
    """Check every argument that can be checked without reading the rows."""
    source, weighting, available = open_source(data, counts, weights)
    given = as_names(() if given is None else given)
    check_names(given, available, "given=")
    search = Search() if isinstance(terms, str) and terms == "auto" else terms
    if isinstance(search, Search):
        listed = Terms(search.include, available).add(*available)
    else:
        listed, search = Terms(terms, available).add(*given), Search(max_order=1)
    names = [name for name in available if name in listed]
    if set(names) <= set(given):
        raise DataError("There is no column to model. Give a table with one that is not in given=.")
    if len(names) > MAX_COLUMNS:
        raise TooLargeError(f"The model has {len(names):,} columns. Use at most {MAX_COLUMNS:,}.")
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise DataError(f"seed={seed!r} must be a whole number, zero or more.")
    methods = ("auto", "exact") if given else ("auto", "exact", "monte-carlo")
    if integration not in methods:
        raise DataError(
            f"{integration=} must be 'auto', 'exact' or, without given=, 'monte-carlo'."
        )
    position = {name: j for j, name in enumerate(names)}

    def subset(term: Any) -> Subset:
        check_names(as_names(term), names, "A term")
        return tuple(sorted(position[name] for name in as_names(term)))

    include = [subset(term) for term in listed]
    exclude = {subset(term) for term in _excluded(search.exclude)}
    if clash := exclude.intersection(include):
        term = [names[j] for j in clash.pop()]
        raise DataError(f"{term} is both included and excluded. Choose one.")
    if not given and sum(len(s) == 2 for s in include) > _DENSE_PAIRS * len(names):
        check_dimension(len(include))  # Each term has at least one coefficient.
    plan = Plan(
        names,
        include,
        exclude,
        search.max_order,
        [position[name] for name in given],
        registry.resolve_penalty(penalty),
        _smoothing(smoothing, subset),
        int(seed),
        integration,
    )
    return Request(source, weighting, _kinds(columns, names, available), plan)


def _excluded(terms: Any) -> list[Any]:
    """Return the terms that ``exclude=`` names. A formula stands for its largest terms only."""
    if isinstance(terms, str | Terms):
        return list(Terms(terms).generators)
    return [s for term in terms for s in (_excluded(term) if isinstance(term, str) else [term])]


def _kinds(columns: Any, names: list[str], available: list[str]) -> dict[str, Kind | None]:
    """Return the declared kind of each of the `names`, or `None` where it is to be inferred."""
    declared = dict.fromkeys(names, columns)
    if isinstance(columns, Mapping):
        declared = {str(name): kind for name, kind in columns.items()}
        check_names(declared, available, "columns=")
    for name, kind in declared.items():
        if kind is not None and not isinstance(kind, Kind):
            raise DataError(
                f"The kind of column {name!r} is {kind!r}. Use asp.Continuous(), "
                "asp.Categorical(), asp.Discrete() or asp.Periodic(period)."
            )
    return {name: declared.get(name) for name in names}


def _smoothing(smoothing: Any, subset: Callable[[Any], Subset]) -> Callable[[Subset], float | None]:
    """Return a function from a term to its fixed λ, or to `None` if λ is to be estimated."""

    def value(λ: Any) -> float | None:
        if isinstance(λ, str) and λ == "auto":
            return None
        if not isinstance(λ, Real) or not 0 <= float(λ) < np.inf:
            raise DataError(f"smoothing={λ!r} must be 'auto' or a finite number, zero or more.")
        return float(λ)

    if not isinstance(smoothing, Mapping):
        common = value(smoothing)
        return lambda _: common

    def key(term: Any) -> Subset:
        try:
            return subset(term)
        except DataError:
            if not isinstance(term, str) or len(generators := Terms(term).generators) != 1:
                raise
            return subset(generators[0])

    return {key(term): value(λ) for term, λ in smoothing.items()}.get
