"""The order of a categorical column's levels, where each chunk of rows lists its own."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise
from typing import Any

from anovaspline.errors import DataError


def merge_levels(name: str, listings: Iterable[tuple[Any, ...]], ordered: bool) -> list[Any]:
    """Return every level that some chunk lists, in one order for the whole column.

    If the chunks all list the same levels in the same order, that order is kept. Otherwise
    unordered levels are sorted, so that the result does not depend on where the chunks were cut.
    Ordered levels follow every listing at once: (low, high) and (low, mid, high) give the latter.
    Levels that no chain of listings compares come in the order in which they first appear.
    """
    distinct = list(dict.fromkeys(listings))
    levels = list(dict.fromkeys(chain.from_iterable(distinct)))
    if len(distinct) <= 1:
        return levels
    if not ordered:
        return sorted(levels, key=lambda level: (isinstance(level, str), level))
    precedence: TopologicalSorter[Any] = TopologicalSorter(dict.fromkeys(levels, ()))
    for lower, higher in chain.from_iterable(map(pairwise, distinct)):
        precedence.add(higher, lower)
    try:
        precedence.prepare()
    except CycleError as error:
        circle = " < ".join(map(repr, error.args[1]))
        raise DataError(
            f"The chunks of column {name!r} disagree on the order of its levels: together they "
            f"say {circle}. Give every chunk the same ordered type."
        ) from None
    appearance = {level: k for k, level in enumerate(levels)}
    merged, ready = [], list(precedence.get_ready())
    while ready:
        merged.append(lowest := min(ready, key=appearance.__getitem__))
        ready.remove(lowest)
        precedence.done(lowest)
        ready.extend(precedence.get_ready())
    return merged
