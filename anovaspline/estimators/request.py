"""The arguments of `fit`, checked and put in terms of the table's columns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from anovaspline import registry
from anovaspline.data import keys, sources
from anovaspline.data.censoring import Censored
from anovaspline.data.kinds import Continuous, Kind
from anovaspline.data.sources import Source, Stream
from anovaspline.data.survey import LEAVE_OUT, Retention, Weighting, check_empty_cells, survey
from anovaspline.data.table import EncodedSource, Table
from anovaspline.data.ties import Tally
from anovaspline.errors import DataError, TooLargeError
from anovaspline.select.state import Plan
from anovaspline.space.design import Subset
from anovaspline.terms import Search, Terms, as_names, check_names

MAX_COLUMNS = 1000


@dataclass(frozen=True, eq=False)
class Request:
    """A source of rows, the declared kind (or `None`) of each column to use, and what to fit.

    The `optional` columns are those that the user did not name. They may be left out. The
    `linkable` ones may get a link from the data, and `stated_links` has the parents of any others.
    """

    source: Source
    weighting: Weighting
    kinds: dict[str, Kind | None]
    plan: Plan
    optional: frozenset[str] = frozenset()
    basis: Any = None
    partition: Any = None
    missing: str = "auto"
    censored: Mapping[str, Censored] = field(default_factory=dict)
    linkable: frozenset[str] = frozenset()
    stated_links: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def read(self) -> tuple[Request, Table]:
        """Return the request without the columns to leave out, and its table, from two passes.

        Leaving a column out changes which rows are complete and which are alike, so the passes
        are then made again.
        """
        if self.missing not in ("auto", "drop", "raise"):
            raise DataError(f"missing={self.missing!r} must be 'auto', 'drop' or 'raise'.")
        modelled = [self.plan.names[j] for j in self.plan.modelled]
        retention = Retention(self.missing != "auto", modelled, self.censored)
        found, reasons = (
            survey(self.source, self.kinds, self.weighting, retention),
            dict[str, str | None](),
        )
        for name, profile in found.columns.items():
            if found.empty[name] == found.rows > 0:
                if name not in self.optional:
                    raise DataError(f"Column {name!r} is empty. {LEAVE_OUT}.")
                reasons[name] = "empty, so the data cannot show its distribution"
            if self.kinds[name] is None and profile.all_labels:
                if profile.storages == {"text"}:
                    keys.refuse_numbers_as_text(name, profile.all_labels)
                if name in self.optional:
                    reasons[name] = keys.why_not_labels(profile.all_labels)
        if not any(reasons.values()):
            check_empty_cells(found, self.missing)
            table = EncodedSource.of(
                self.source, self.kinds, self.weighting, retention, found
            ).summarise()
            for j, codec in enumerate(table.rows.codecs):
                whole = not (
                    codec.labels or codec.is_time or (table.sample.y[j, :20] % 1 > 0).any()
                )
                if whole and codec.name in self.optional:
                    reasons[codec.name] = keys.why_not_numbers(
                        codec.name, Tally.of(table.sample, j)
                    )
            if not any(reasons.values()):
                return self, table
        return self._without({name: why for name, why in reasons.items() if why}).read()

    def _without(self, reasons: dict[str, str]) -> Request:
        if not (plan := self.plan.without(reasons)).modelled:
            name, why = next(iter(reasons.items()))
            raise DataError(
                f"There is no column left to model: {name!r} is {why}. To model it all the same, "
                "name it in columns= (--use on the command line)."
            )
        return replace(self, kinds={name: self.kinds[name] for name in plan.names}, plan=plan)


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
    censored: Any = None,
    links: Any = False,
) -> Request:
    """Check every argument that can be checked without reading the rows."""
    source, weighting, available = open_source(data, counts, weights)
    given = as_names(() if given is None else given)
    check_names(given, available, "given=")
    censored = _censoring(censored, available, given)
    available = [
        name for name in available if name not in {how.partner for how in censored.values()}
    ]
    search = Search() if isinstance(terms, str) and terms == "auto" else terms
    if isinstance(search, Search):
        stated, listed = search.include, Terms(search.include, available).add(*available)
    else:
        stated, listed, search = terms, Terms(terms, available).add(*given), Search(max_order=1)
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
    stated_links = _stated_links(links, names, {*given, *censored}, set(censored))
    in_terms = set() if isinstance(stated, Integral) else set(Terms(stated, available).columns)
    if isinstance(smoothing, Mapping):
        in_terms |= {names[j] for term in smoothing for j in _subset_of(term, subset)}
    named = {*given, *censored, *in_terms, *(names[j] for s in exclude for j in s)}
    named |= {name for child, parents in stated_links.items() for name in (child, *parents)}
    named |= (
        set(map(str, columns))
        if isinstance(columns, Mapping)
        else set(names * (columns is not None))
    )
    searched = isinstance(links, str) and search.max_order > 1 and not isinstance(stated, Integral)
    linkable = frozenset(names if searched else ()) - {*given, *in_terms}
    kinds = _kinds(columns, names, available)
    check_names(censored, names, "censored=")
    for name in censored:
        if not isinstance(kind := kinds[name] or Continuous(), Continuous):
            raise DataError(f"Column {name!r} is censored, so it must be Continuous, not {kind}.")
        kinds[name] = kind
    optional = frozenset(names) - named
    return Request(
        source,
        weighting,
        kinds,
        plan,
        optional,
        censored=censored,
        linkable=linkable,
        stated_links=stated_links,
    )


def _stated_links(
    links: Any, names: list[str], unlinked: set[str], censored: set[str]
) -> dict[str, tuple[str, ...]]:
    """Return the parents of each column that ``links=`` names, parents first."""
    if not isinstance(links, Mapping):
        if links is not False and not (isinstance(links, str) and links == "auto"):
            raise DataError(
                f"{links=} must be 'auto', False or a dict such as {{'total': ['a', 'b']}}."
            )
        return {}
    stated = {str(name): as_names(parents) for name, parents in links.items()}
    for name, parents in stated.items():
        check_names([name, *parents], names, "links=")
        if name in unlinked or censored.intersection(parents) or not parents:
            raise DataError(
                f"Column {name!r} cannot be linked to {list(parents)}. Name a modelled column and "
                "at least one parent, none of them censored."
            )
    try:
        order = list(TopologicalSorter(stated).static_order())
    except CycleError as error:
        raise DataError(
            f"The links of {error.args[1]} go round in a circle. Leave one out."
        ) from None
    return {name: stated[name] for name in order if name in stated}


def _censoring(censored: Any, available: list[str], given: tuple[str, ...]) -> dict[str, Censored]:
    """Return ``censored=`` with its names as text, if they are those of suitable columns."""
    stated = {} if censored is None else censored
    if not isinstance(stated, Mapping) or not all(
        isinstance(how, Censored) for how in stated.values()
    ):
        raise DataError(
            f"{censored=} must be a dict such as {{'days': asp.Censored(observed='died')}}."
        )
    named = {str(name): how for name, how in stated.items()}
    for name, how in named.items():
        check_names([name, how.partner], available, "censored=")
        if name in given or how.partner in (*given, *named):
            raise DataError(
                f"Column {name!r} is censored by {how.partner!r}. Neither can be given, and "
                f"{how.partner!r} cannot be censored itself."
            )
    return named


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

    return {_subset_of(term, subset): value(λ) for term, λ in smoothing.items()}.get


def _subset_of(term: Any, subset: Callable[[Any], Subset]) -> Subset:
    """Return the columns of a term that is written as names or as a formula."""
    try:
        return subset(term)
    except DataError:
        if not isinstance(term, str) or len(generators := Terms(term).generators) != 1:
            raise
        return subset(generators[0])
