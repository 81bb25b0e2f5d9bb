"""The search for links: lookups, then dummies, and then numbers, one column at a time.

Each step takes out the column that the remaining ones predict best, so that no link is its own
ancestor.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from anovaspline.axes.making.column import Column
from anovaspline.data.kinds import Continuous, Discrete, Periodic
from anovaspline.data.sample import Sample
from anovaspline.errors import DataError
from anovaspline.links.finding.labels import (
    MOST_STRANDED,
    dummy_sets,
    hidden_label,
    is_flag,
    lookup,
    lookups,
)
from anovaspline.links.finding.numbers import EXCEPTIONS, NEARLY_EXACT, NumberLinks
from anovaspline.links.finding.pairs import pair_informations, worth_in_tree
from anovaspline.links.link import Link, Numeric, Relation

# The most of its spread that a trend may leave. A pair of splines follows one parent down to the
# first, and shows it better. No junction tree holds a ridge in several. A conditional fit needs
# its trend beyond the data too.
_ONE_PARENT, _SEVERAL_PARENTS, _GIVEN_PARENTS = 0.04, 0.3, 0.35
_WHOLE = 0.1  # The same for whole numbers, whose trend has a constant spread and can pass an end.
_TIGHT = 0.06  # A relation that leaves less is a law, and any of its columns can be the linked one.
_SCREENED = 1.5  # A rough look may overstate the share that is left by this factor.
_HUB_DOUBT = 0.15  # Nats per row by which the worth of a column's pairs may be overstated.
_OTHER_PARENTS = 0.1  # Nats per row. Parents that add less to the closest do not make it several.
_ROWS_PER_KEY = 10  # With fewer, a number tells more about other columns than its key can.
_MOST_KEYS = 100  # A number with more values than this is no key.


@dataclass(frozen=True)
class Scope:
    """The columns that a search may link (`children`), and may use as `parents`.

    `stated` has the parents of the links that the user asked for. Two columns that are `apart` are
    never in one link. The `linked` ones have a link already.
    """

    children: Collection[int]
    parents: Collection[int]
    given: Collection[int] = ()
    stated: Mapping[int, Sequence[int]] = field(default_factory=dict)
    apart: Collection[tuple[int, ...]] = ()
    linked: Collection[int] = ()


def find_links(
    columns: Sequence[Column], sample: Sample, scope: Scope
) -> tuple[list[Link], list[Column]]:
    """Return the links, parents first, and the columns followed by any hidden labels."""
    columns, codecs = list(columns), [column.codec for column in columns]
    reserved = {j for child, parents in scope.stated.items() for j in (child, *parents)}
    children, parents = set(scope.children) - reserved, set(scope.parents) - scope.stated.keys()
    flags = [j for j in sorted(children) if is_flag(columns[j])]
    labels = [j for j in sorted(children) if codecs[j].labels or j in flags]
    keys = [
        j for j in sorted(parents) if codecs[j].labels or _has_few_values(columns[j], sample.y[j])
    ]
    links: list[Link] = [
        _stated_lookup(j, own, columns, sample)
        for j, own in scope.stated.items()
        if codecs[j].labels
    ]
    numbers = [j for j in sorted({*parents, *reserved}) if _is_number(columns[j])]
    finder = cache(partial(NumberLinks, columns, sample, numbers))

    def suits(j: int, key: int) -> bool:
        """A number is looked up only if its key has many rows, and no formula gives it."""
        if j in labels:
            return True
        many = sample.counts.sum() >= _ROWS_PER_KEY * len(np.unique(sample.y[key]))
        return many and not (key in numbers and finder().best(j, [key], None))

    if not scope.apart:
        links += lookups(
            columns,
            sample,
            [j for j in sorted(children) if j in labels or j in numbers],
            keys,
            suits,
        )
    used = {j for link in links for j in (link.column, *link.parents)}
    for dummies in dummy_sets(sample, [j for j in flags if j not in used and not scope.apart]):
        label, own = hidden_label(dummies, columns, sample)
        columns, links = [*columns, label], [*links, *own]
    children -= {j for link in links for j in (link.column, *link.parents)}
    parents -= {link.column for link in links}
    wanted = [j for j in numbers if j in children and j not in labels]
    if len(numbers) > 1 and (wanted or scope.stated):
        among = replace(
            scope,
            children=wanted,
            parents=parents.intersection(numbers),
            linked=[link.column for link in links],
        )
        links += [
            *_among_numbers(finder(), among)[::-1],
            *_stated_among_numbers(finder(), scope.stated),
        ]
    if absent := scope.stated.keys() - {link.column for link in links}:
        raise _no_link(min(absent), scope.stated[min(absent)], columns)
    return links, columns


def _is_number(column: Column) -> bool:
    plain = not column.codec.labels and not isinstance(column.codec.kind, Periodic)
    return (plain and column.candidates[0]().size > 1) or is_flag(column)


def _has_few_values(column: Column, y: np.ndarray) -> bool:
    whole = isinstance(column.codec.kind, Discrete) or not column.candidates[0]().diffuse_mass
    return whole and len(np.unique(y[~np.isnan(y)])) <= _MOST_KEYS


def _takes_a_trend(column: Column) -> bool:
    """Tell whether a column can be a residual added to a trend: it has no atom and no stated end."""
    kind, axis = column.codec.kind, column.candidates[0]()
    unbounded = isinstance(kind, Continuous | Discrete) and kind.lower is kind.upper is None
    return unbounded and axis.is_adaptive and not len(axis.atoms)


def _among_numbers(finder: NumberLinks, scope: Scope) -> list[Numeric]:
    """Return the links among numbers in the order in which they were taken out."""
    loosest = _GIVEN_PARENTS if scope.given else _SEVERAL_PARENTS
    unexplained, remaining = finder.unexplained(), set(scope.parents)

    def limit(j: int) -> float | None:
        column = finder.columns[j]
        whole = isinstance(column.codec.kind, Discrete)
        return (_WHOLE if whole else loosest) if _takes_a_trend(column) else None

    several = bool(scope.given) or len(remaining) > 2
    stale = [
        j
        for j in scope.children
        if unexplained[j] < _SCREENED * max((limit(j) or 0) * several, NEARLY_EXACT)
    ]
    offers: dict[int, Numeric] = {}
    taken: list[Numeric] = []
    pairs = cache(lambda: pair_informations(finder.sample, finder.columns))
    while True:
        for j in stale:
            parents = {k for k in remaining - {j} if (min(j, k), max(j, k)) not in scope.apart}
            link = finder.best(j, parents, limit(j))
            if link and _is_worthy(link, finder, scope):
                offers[j] = link
            else:
                offers.pop(j, None)
        if not offers:
            return taken
        best, stale = max(offers.values(), key=lambda link: (link.is_exact, link.gain)), []
        # An offer that has lost a parent can only get worse, so it is made again only when it leads.
        if not remaining.issuperset(best.parents):
            stale = [best.column]
            continue
        gone = [*scope.linked, *(link.column for link in taken)]
        if not (best.is_exact or set(scope.given).intersection(best.parents)) and (
            _is_a_pair(best, finder)
            or best.gain < worth_in_tree(pairs(), best.column, gone) - _HUB_DOUBT
        ):
            del offers[best.column]
            continue
        if best.is_exact or best.left < _TIGHT:
            members = {best.column, *best.parents}
            others = (
                finder.best(j, members - {j}, limit(j))
                for j in members.intersection(scope.children) - {best.column}
            )
            rivals = [
                link
                for link in others
                if link
                and {link.column, *link.parents} == members
                and link.is_exact >= best.is_exact
                and (link.is_exact or link.left < _TIGHT)
                and _is_worthy(link, finder, scope)
            ]
            best = max([best, *rivals], key=lambda link: _naturalness(link, finder.sample))
        taken.append(best)
        offers.pop(best.column, None)
        remaining.remove(best.column)


def _naturalness(link: Numeric, sample: Sample) -> tuple[float, ...]:
    """Rank the ways round in which one relation can be written.

    A column of one sign should not be a difference, which could pass 0, and a square is plainer
    than a root. If it must be a difference, the largest part loses least to the others' errors.
    Otherwise the derived column is usually the last.
    """
    y, formula = sample.y[link.column], link.formula
    subtracts = min(formula.coefficients) < 0 <= np.nanmin(y)
    roots = sum(factor.power % 1 > 0 for factor in formula.factors)
    size = np.floor(np.log(np.nanmedian(y) + 1e-300)) if subtracts else 0
    return link.is_exact, -int(subtracts) - roots, -len(formula.products), size, link.column


def _is_a_pair(link: Numeric, finder: NumberLinks) -> bool:
    """Tell whether a trend is nearly all that of one parent, and loose enough for a pair term."""
    if link.left < _ONE_PARENT:
        return False
    alone = finder.best(link.column, [finder.closest(link.column, link.parents)], 1.0)
    return alone is not None and link.gain - alone.gain < _OTHER_PARENTS


def _is_worthy(link: Numeric, finder: NumberLinks, scope: Scope) -> bool:
    if isinstance(link, Relation):
        return True
    limit = _SEVERAL_PARENTS if len(link.parents) > 1 else _ONE_PARENT
    if not set(scope.given).isdisjoint(link.parents):
        limit = _GIVEN_PARENTS
    if link.left > (min(limit, _WHOLE) if link.whole else limit):
        return False
    unknown, weights = np.isnan(finder.sample.y), finder.sample.weights
    # A tight link gives one lost parent back.
    lost = unknown[[k for k in link.parents if k not in scope.given]].sum(axis=0) > (
        link.left < _TIGHT
    )
    most = MOST_STRANDED if link.left >= _TIGHT else 0.25
    return bool(weights[lost & ~unknown[link.column]].sum() <= most * weights.sum())


def _stated_among_numbers(
    finder: NumberLinks, stated: Mapping[int, Sequence[int]]
) -> list[Numeric]:
    """Return the stated links of numbers that can be fitted."""
    found = []
    for j, parents in stated.items():
        if not finder.columns[j].codec.labels and {j, *parents} <= set(finder.numbers.tolist()):
            found.append(
                finder.best(j, parents, 1.0 if _takes_a_trend(finder.columns[j]) else None)
            )
    return [link for link in found if link]


def _stated_lookup(
    j: int, parents: Sequence[int], columns: Sequence[Column], sample: Sample
) -> Link:
    for parent in parents:
        link, _, exceptions = lookup(j, parent, columns, sample)
        if (
            exceptions <= EXCEPTIONS
            and not columns[parent].candidates[0]().diffuse_mass
            or columns[parent].codec.labels
            and exceptions <= EXCEPTIONS
        ):
            return link
    raise _no_link(j, parents, columns)


def _no_link(j: int, parents: Sequence[int], columns: Sequence[Column]) -> DataError:
    names = [columns[k].codec.name for k in parents]
    return DataError(
        f"Column {columns[j].codec.name!r} has no link to {names}. A label must be determined by one "
        "other label. A number must depend on numbers, and follow them exactly if it has atoms or "
        "bounds. Leave it out of links=, and a term will model the dependence."
    )
