"""Sets of dummies, and the hidden label that each set stands for."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from anovaspline.axes.making.column import Column, label_column
from anovaspline.data.encoding import Codec
from anovaspline.data.kinds import Categorical
from anovaspline.data.sample import Sample
from anovaspline.data.ties import Tally
from anovaspline.links.link import Lookup

# Nats. If independent flags would be set together in m rows, they never are with the chance e⁻ᵐ. A
# set needs the first number, and a member the second beyond the log of the number of flags.
_SET_EVIDENCE, _MEMBER_EVIDENCE = 10.0, 2.0
_NONE = "(none)"


def is_flag(column: Column) -> bool:
    """Tell whether a column is true or false, or 0 or 1."""
    axis = column.candidates[0]()
    plain = column.codec.labels in ([], [False, True], [0, 1])
    return plain and not axis.diffuse_mass and axis.atoms.tolist() == [0, 1]


def dummy_sets(sample: Sample, flags: Sequence[int]) -> Iterator[list[int]]:
    """Yield sets of three or more flags that are never set together, far beyond chance.

    Either one of a set is always set, or they stand side by side in the table.
    """
    if len(flags) < 3:
        return
    y = sample.y[list(flags)]
    ones, seen = np.nan_to_num(y).astype(np.float32), (~np.isnan(y)).astype(np.float32)
    together, ones_where_seen = (ones * sample.counts) @ ones.T, (ones * sample.counts) @ seen.T
    both_seen = np.maximum((seen * sample.counts) @ seen.T, 1)
    expected = ones_where_seen * ones_where_seen.T / both_seen
    np.fill_diagonal(expected, 0)

    def is_exhaustive(members: list[int]) -> bool:
        sums = y[members].sum(axis=0)
        return bool((sums == 1).any() and not (sums == 0).any())

    def grown(first: int, order: Iterable[int], adjacent: bool) -> list[int]:
        members = [first]
        for k in order:
            placed = not adjacent or flags[k] == flags[members[-1]] + 1
            if k != first and placed and not together[k, members].any():
                members.append(k)
                if is_exhaustive(members):
                    break
        return sorted(members)

    free = list(range(len(flags)))
    for first in range(len(flags)):
        if first not in free:
            continue
        beside = grown(first, free, adjacent=True)
        anywhere = grown(first, sorted(free, key=lambda k: -together[k, k]), adjacent=False)
        members = next(filter(is_exhaustive, (beside, anywhere)), beside)
        if not is_exhaustive(members):  # Each must then show by itself that it belongs.
            evidence = expected[np.ix_(members, members)].sum(axis=1)
            belongs = evidence > math.log(len(flags)) + _MEMBER_EVIDENCE
            members = np.compress(belongs, members).tolist()
        if len(members) > 2 and expected[np.ix_(members, members)].sum() / 2 > _SET_EVIDENCE:
            free = [k for k in free if k not in members]
            yield [flags[k] for k in members]


def hidden_label(
    dummies: Sequence[int], columns: Sequence[Column], sample: Sample
) -> tuple[Column, list[Lookup]]:
    """Return the label that some dummies stand for, as one more column, and their lookups of it."""
    names, y = [columns[j].codec.name for j in dummies], sample.y[list(dummies)]
    name = os.path.commonprefix(names).rstrip("_.:= -")  # noqa: RUF071 (They are not paths.)
    if len(name) < 2 or name in [column.codec.name for column in columns]:
        name = f"{names[0]}_to_{names[-1]}"
    levels, has_level = names, y == 1
    if (none := (y == 0).all(axis=0)).any():
        levels, has_level = [*names, _NONE], np.vstack([has_level, none])
    keys = np.arange(len(levels), dtype=float)
    tally = Tally(keys, has_level @ sample.counts, has_level @ sample.weights)
    label = label_column(Codec(name, Categorical(levels), "text"), tally, tally.counts, True)
    links = []
    for k, j in enumerate(dummies):
        margin = columns[j].candidates[0]()
        link = Lookup(
            column=j,
            margin=margin,
            chance=0.5 / (tally.counts.sum() + 1) / len(dummies),
            parent=len(columns),
            keys=keys,
            values=1.0 * (keys == k),
            shares=tally.weights / tally.n,
            gain=-float(margin.log_base(y[k, ~np.isnan(y[k])]).mean()),
        )
        links.append(link)
    return label, links
