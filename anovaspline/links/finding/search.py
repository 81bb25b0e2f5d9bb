"""The search for a table's links: lookups, then sets of dummies, and then formulas."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from anovaspline.axes.making.column import Column
from anovaspline.data.kinds import Discrete, Periodic
from anovaspline.data.sample import Sample
from anovaspline.errors import DataError
from anovaspline.links.finding.dummies import dummy_sets, hidden_label, is_flag
from anovaspline.links.finding.forms import EXCEPTIONS, Forms
from anovaspline.links.finding.lookups import lookup, lookups
from anovaspline.links.finding.numbers import Elimination, best_link
from anovaspline.links.finding.scope import Scope
from anovaspline.links.link import Link

# The rows of each key that show a number to be fixed by it, and that estimate a constant for it.
_ROWS_FOR_LOOKUP, _ROWS_FOR_CONSTANT = 3, 10
_MOST_KEYS = 100  # A number with more values than this is no key, unless it is a code.


def find_links(
    columns: Sequence[Column], sample: Sample, scope: Scope
) -> tuple[list[Link], list[Column]]:
    """Return the links, parents first, and the columns followed by any hidden labels."""
    search, columns = _Search(columns, sample, scope), list(columns)
    links: list[Link] = []
    if not scope.apart:  # A lookup or a hidden label could join two columns that must stay apart.
        links += lookups(columns, sample, search.looked_up, search.keys, search.suits)
        used = {j for link in links for j in (link.column, *link.parents)}
        for dummies in dummy_sets(sample, [j for j in search.flags if j not in used]):
            label, own = hidden_label(dummies, columns, sample)
            columns, links = [*columns, label], [*links, *own]
    links += search.formulas(links)
    links += map(search.stated, scope.stated)
    return links, columns


class _Search:
    """The part that each of a sample's `columns` may play in a link.

    A column of a stated link takes no other, and a stated child is no parent.
    """

    def __init__(self, columns: Sequence[Column], sample: Sample, scope: Scope) -> None:
        self.columns, self.sample, self.scope = columns, sample, scope
        reserved = {j for child, parents in scope.stated.items() for j in (child, *parents)}
        self.children = sorted(set(scope.children) - reserved)
        self.parents = sorted(set(scope.parents) - scope.stated.keys())
        self.numbers = [j for j in sorted({*self.parents, *reserved}) if _is_number(columns[j])]
        self.flags = [j for j in self.children if is_flag(columns[j])]
        self.labels = [j for j in self.children if columns[j].codec.labels or j in self.flags]
        self.looked_up = [j for j in self.children if j in self.labels or j in self.numbers]
        self.keys = [j for j in self.parents if self._is_key(j)]

    @cached_property
    def forms(self) -> Forms:
        keys = [key for key in self.keys if self._rows_per_value(key) >= _ROWS_FOR_CONSTANT]
        return Forms(self.columns, self.sample, self.numbers, keys)

    def _is_key(self, j: int) -> bool:
        column, y = self.columns[j], self.sample.y[j]
        if column.codec.labels or column.candidates[0]().is_grouping:
            return True
        whole = isinstance(column.codec.kind, Discrete) or not column.candidates[0]().diffuse_mass
        return whole and len(np.unique(y[~np.isnan(y)])) <= _MOST_KEYS

    def _rows_per_value(self, key: int) -> float:
        return float(self.sample.counts.sum() / len(np.unique(self.sample.y[key])))

    def suits(self, j: int, key: int) -> bool:
        """A number is looked up only if its key has several rows, and no formula joins them."""
        if j in self.labels:
            return True
        if self._rows_per_value(key) < _ROWS_FOR_LOOKUP:
            return False
        ways = [(j, key), (key, j)] if key in self.numbers else []
        return not any(best_link(self.forms, a, [b], loosest=0.0) for a, b in ways)

    def formulas(self, earlier: Sequence[Link]) -> Sequence[Link]:
        """Return the links among the numbers that some `earlier` links leave free."""
        linked = [link.column for link in earlier]
        used = {*linked, *self.labels, *(j for link in earlier for j in link.parents)}
        children = [j for j in self.numbers if j in self.children and j not in used]
        parents = [j for j in self.parents if j not in linked]
        if not children or len(set(parents) & set(self.numbers)) < 2:
            return []
        scope = replace(self.scope, children=children, parents=parents, linked=linked)
        return Elimination(self.forms, scope).links()

    def stated(self, j: int) -> Link:
        """Return the link that the user asked for, or raise a `DataError`."""
        columns, parents = self.columns, self.scope.stated[j]
        formula = (
            best_link(self.forms, j, parents, loosest=1.0)
            if j in self.numbers and not columns[j].codec.labels
            else None
        )
        if formula and formula.is_exact:
            return formula
        for key in filter(self._is_key, parents):
            link, _, exceptions = lookup(j, key, columns, self.sample)
            if exceptions <= EXCEPTIONS:
                return link
        if formula:
            return formula
        names = [columns[k].codec.name for k in parents]
        raise DataError(
            f"Column {columns[j].codec.name!r} has no link to {names}. No one of them determines "
            "it, and no formula was found. A column with atoms or bounds needs an exact sum, "
            "product of powers or logarithm. State the link the other way round, or leave it out "
            "of links=, and a term will model the dependence."
        )


def _is_number(column: Column) -> bool:
    plain = not column.codec.labels and not isinstance(column.codec.kind, Periodic)
    return (plain and column.candidates[0]().size > 1) or is_flag(column)
