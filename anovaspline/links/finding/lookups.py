"""Columns that a key determines, as a town does its county."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from anovaspline.axes.making.column import Column
from anovaspline.data.sample import Sample
from anovaspline.data.ties import Tally
from anovaspline.links.finding.forms import EXCEPTIONS
from anovaspline.links.finding.scope import MOST_STRANDED, MOST_STRANDED_IF_TIGHT
from anovaspline.links.link import Lookup

_EVIDENCE = 20.0  # Nats. Independent columns agree so well once in 10⁹ pairs.
# A lookup that nobody asked for may have so many exceptions. With more, a term fits them better.
_UNASKED_EXCEPTIONS = EXCEPTIONS / 4
# Where more of the rows than this have a key of their own, new rows will often have unseen keys.
_MOST_SINGLETONS = 0.1
_GLANCE, _GLANCE_PER_KEY = 128, 4  # Most pairs are ruled out on so many rows.
_UNEVEN = 0.01  # The share of the rows by which the lack of a key may favour some values.


def lookup(
    j: int, parent: int, columns: Sequence[Column], sample: Sample
) -> tuple[Lookup, float, float]:
    """Return the commonest value of column j at each key, the nats of evidence, and the exceptions.

    The first row of a key is no evidence. The exceptions are a share of the other rows, of those
    that do not have the column's commonest value.
    """
    keys, own = Tally.of(sample, parent), Tally.of(sample, j)
    known = ~np.isnan(sample.y[[j, parent]]).any(axis=0)
    # As a complex number, a pair sorts by its key and then by its value.
    pairs, which = np.unique(sample.y[parent, known] + 1j * sample.y[j, known], return_inverse=True)
    counts = np.bincount(which, sample.counts[known], len(pairs))
    order = np.lexsort((-counts, pairs.real))
    commonest = order[np.diff(pairs.real[order], prepend=-np.inf) > 0]
    listed, agreeing = pairs[commonest], counts[commonest]

    values = np.full(len(keys.values), np.nan)
    values[np.searchsorted(keys.values, listed.real, side="right") - 1] = listed.imag
    places = np.searchsorted(own.values, listed.imag, side="right") - 1
    surprises = -np.log(own.weights[places] / own.n)
    broken, repeats = counts.sum() - agreeing.sum(), agreeing - 1
    unusual = repeats[surprises > surprises.min(initial=np.inf)].sum()
    link = Lookup(
        column=j,
        margin=columns[j].candidates[0](),
        chance=(broken + 0.5) / (repeats.sum() + broken + 1),
        parent=parent,
        keys=keys.values,
        values=values,
        shares=keys.weights / keys.n,
        gain=float(agreeing @ surprises / max(counts.sum(), 1)),
    )
    return link, float(repeats @ surprises), broken / max(unusual, 1)


def lookups(
    columns: Sequence[Column],
    sample: Sample,
    children: Collection[int],
    keys: Collection[int],
    suits: Callable[[int, int], bool],
) -> list[Lookup]:
    """Return a lookup for each of the `children` that one of the `keys` determines.

    Columns with many values are tried as keys first, so that towns give both counties and states.
    `suits` has the last word on a column and its key.
    """
    tallies = {j: Tally.of(sample, j) for j in keys}
    found: dict[int, Lookup] = {}
    for parent in sorted(keys, key=lambda j: (-len(tallies[j].values), j)):
        counts = tallies[parent].counts
        if parent in found or np.count_nonzero(counts == 1) > _MOST_SINGLETONS * counts.sum():
            continue
        used = {parent, *found, *(link.parent for link in found.values())}
        for j in _at_a_glance(sample, parent, len(counts), [j for j in children if j not in used]):
            fewer_values = 1 < len(Tally.of(sample, j).values) <= len(counts)
            if not fewer_values or _strands_too_much(sample, j, parent):
                continue
            link, evidence, exceptions = lookup(j, parent, columns, sample)
            if evidence > _EVIDENCE and exceptions <= _UNASKED_EXCEPTIONS and suits(j, parent):
                found[j] = link
    return list(found.values())


def _strands_too_much(sample: Sample, j: int, parent: int) -> bool:
    """Tell whether a fit would lose by ignoring column j in the rows that lack the key.

    It loses little if they have each of its values in the same share as the other rows do.
    """
    seen = ~np.isnan(sample.y[j])
    lacking, counts = np.isnan(sample.y[parent, seen]), sample.counts[seen]
    share = sample.weights[seen] @ lacking / sample.n
    if not MOST_STRANDED < share <= MOST_STRANDED_IF_TIGHT:
        return bool(share > MOST_STRANDED)
    which = np.unique(sample.y[j, seen], return_inverse=True)[1]
    expected = np.bincount(which, counts) * np.average(lacking, weights=counts)
    excess = np.bincount(which, counts * lacking) - expected - 2 * np.sqrt(expected)
    return bool(excess.clip(0).sum() > _UNEVEN * counts.sum())


def _at_a_glance(sample: Sample, parent: int, keys: int, children: Sequence[int]) -> list[int]:
    """Return the children that, in a few rows sorted by key, seldom change unless the key does."""
    rows = np.argsort(sample.y[parent, : _GLANCE + _GLANCE_PER_KEY * keys], kind="stable")
    same_key = np.diff(sample.y[parent, rows]) == 0
    steps = np.diff(sample.y[np.ix_(np.array(children, dtype=int), rows)])[:, same_key]
    changes = (np.abs(steps) > 0).sum(axis=1)  # An exception makes two.
    return np.compress(changes <= 2 * EXCEPTIONS * same_key.sum(), children).tolist()
