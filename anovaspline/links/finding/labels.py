"""Labels and flags that another column determines, and sets of dummies that stand for one label."""

import math
import os
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.axes.making.column import Column, label_column
from anovaspline.data.encoding import Codec
from anovaspline.data.kinds import Categorical
from anovaspline.data.sample import Sample
from anovaspline.data.ties import Tally
from anovaspline.links.finding.numbers import EXCEPTIONS
from anovaspline.links.link import Lookup

_EVIDENCE = 20.0  # Nats. Independent columns agree so well once in 10⁹ pairs.
# Where more of the rows than this have a key of their own, new rows will often have unseen keys.
_MOST_SINGLETONS = 0.1
MOST_STRANDED = 0.05  # The share of the rows in which a link may leave its cell unused in the fit.
_GLANCE = 128  # Most pairs are ruled out on so many rows.
_NONE = "(none)"


def is_flag(column: Column) -> bool:
    """Tell whether a column is true or false, or 0 or 1."""
    axis = column.candidates[0]()
    plain = column.codec.labels in ([], [False, True], [0, 1])
    return plain and not axis.diffuse_mass and axis.atoms.tolist() == [0, 1]


def lookup(
    j: int, parent: int, columns: Sequence[Column], sample: Sample
) -> tuple[Lookup, float, float]:
    """Return the commonest value of column j at each key, the nats of evidence, and the exceptions.

    The first row of a key is no evidence. The exceptions are a share of the other rows, of those
    that do not have the column's commonest value.
    """
    tally, margin = Tally.of(sample, parent), columns[j].candidates[0]()
    known = ~np.isnan(sample.y[[j, parent]]).any(axis=0)
    pairs, which = np.unique(sample.y[parent, known] + 1j * sample.y[j, known], return_inverse=True)
    counts = np.bincount(which, sample.counts[known], len(pairs))
    order = np.lexsort((-counts, pairs.real))
    commonest = order[np.diff(pairs.real[order], prepend=-np.inf) > 0]
    values = np.full(len(tally.values), np.nan)
    places = np.searchsorted(tally.values, pairs.real[commonest], side="right") - 1
    values[places] = pairs.imag[commonest]
    own = Tally.of(sample, j)
    surprises = -np.log(own.weights / own.n)[
        np.searchsorted(own.values, pairs.imag[commonest], side="right") - 1
    ]
    broken, repeats = counts.sum() - counts[commonest].sum(), counts[commonest] - 1
    unusual = repeats[surprises > surprises.min(initial=np.inf)].sum()
    link = Lookup(
        column=j,
        margin=margin,
        chance=(broken + 0.5) / (repeats.sum() + broken + 1),
        parent=parent,
        keys=tally.values,
        values=values,
        shares=tally.weights / tally.n,
        gain=float(counts[commonest] @ surprises / max(counts.sum(), 1)),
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
    tallies = {j: Tally.of(sample, j) for j in {*children, *keys}}
    found: dict[int, Lookup] = {}
    for parent in sorted(keys, key=lambda j: (-len(tallies[j].values), j)):
        counts = tallies[parent].counts
        if parent in found or np.mean(counts == 1) * len(counts) > _MOST_SINGLETONS * counts.sum():
            continue
        used = {link.parent for link in found.values()} | {parent, *found}
        open_columns = [
            j for j in children if j not in used and 1 < len(tallies[j].values) <= len(counts)
        ]
        # Among rows that are sorted by the key, a determined column changes only when the key does.
        rows = np.argsort(sample.y[parent, : _GLANCE + 4 * len(counts)], kind="stable")
        same = np.diff(sample.y[parent, rows]) == 0
        changes = (
            np.abs(np.diff(sample.y[np.ix_(np.array(open_columns, dtype=int), rows)]))[:, same] > 0
        )
        for j in np.compress(
            changes.sum(axis=1) <= 2 * EXCEPTIONS * same.sum(), open_columns
        ).tolist():
            unknown = np.isnan(sample.y[[j, parent]])
            if sample.weights @ (unknown[1] & ~unknown[0]) > MOST_STRANDED * sample.n:
                continue
            link, evidence, exceptions = lookup(j, parent, columns, sample)
            if evidence > _EVIDENCE and exceptions <= EXCEPTIONS / 4 and suits(j, parent):
                found[j] = link
    return list(found.values())


def dummy_sets(sample: Sample, flags: Sequence[int]) -> Iterator[list[int]]:
    """Yield sets of three or more flags that are never set together, far beyond chance.

    Either one of a set is always set, or they stand side by side in the table.
    """
    if len(flags) < 3:
        return
    y = sample.y[list(flags)]
    set_, seen = np.nan_to_num(y).astype(np.float32), (~np.isnan(y)).astype(np.float32)
    together, with_other = (set_ * sample.counts) @ set_.T, (set_ * sample.counts) @ seen.T
    expected = with_other * with_other.T / np.maximum((seen * sample.counts) @ seen.T, 1)
    np.fill_diagonal(expected, 0)
    free = list(range(len(flags)))

    def is_exhaustive(members: list[int]) -> bool:
        sums = y[members].sum(axis=0)
        return bool((sums == 1).any() and not (sums == 0).any())

    def grown(first: int, order: Sequence[int], adjacent: bool) -> list[int]:
        members = [first]
        for k in order:
            if (
                k != first
                and not together[k, members].any()
                and (not adjacent or flags[k] == flags[members[-1]] + 1)
            ):
                members.append(k)
                if is_exhaustive(members):
                    break
        return sorted(members)

    for first in range(len(flags)):
        if first not in free:
            continue
        beside = grown(first, free, True)
        anywhere = grown(first, sorted(free, key=lambda k: -together[k, k]), False)
        members = next(filter(is_exhaustive, (beside, anywhere)), beside)
        if not is_exhaustive(members):  # Each must then show by itself that it belongs.
            evidence = expected[np.ix_(members, members)].sum(axis=1)
            members = np.compress(evidence > math.log(len(flags)) + 2, members).tolist()
        if len(members) > 2 and expected[np.ix_(members, members)].sum() / 2 > _EVIDENCE / 2:
            free = [k for k in free if k not in members]
            yield [flags[k] for k in members]


def hidden_label(
    dummies: Sequence[int], columns: Sequence[Column], sample: Sample
) -> tuple[Column, list[Lookup]]:
    """Return the label that some dummies stand for, as one more column, and their lookups of it."""
    names, y = [columns[j].codec.name for j in dummies], sample.y[list(dummies)]
    counts: Floats = np.r_[(y == 1) @ sample.counts, (y == 0).all(axis=0) @ sample.counts]
    weights = np.r_[(y == 1) @ sample.weights, (y == 0).all(axis=0) @ sample.weights]
    levels = [*names, _NONE][: len(names) + bool(counts[-1])]
    name = os.path.commonprefix(names).rstrip("_.:= -")
    if len(name) < 2 or name in [column.codec.name for column in columns]:
        name = f"{names[0]}_to_{names[-1]}"
    keys, n = np.arange(len(levels), dtype=float), counts.sum()
    tally = Tally(keys, counts[: len(keys)], weights[: len(keys)])
    label = label_column(Codec(name, Categorical(levels), "text"), tally, tally.counts, True)
    return label, [
        Lookup(
            column=j,
            margin=columns[j].candidates[0](),
            chance=0.5 / (n + 1) / len(dummies),
            parent=len(columns),
            keys=keys,
            values=1.0 * (keys == k),
            shares=tally.weights / tally.n,
            gain=float(-np.nanmean(columns[j].candidates[0]().log_base(y[k][~np.isnan(y[k])]))),
        )
        for k, j in enumerate(dummies)
    ]
