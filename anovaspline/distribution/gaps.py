"""Where a table's cells are empty, as a model of its own beside that of their values.

Whether a column is empty is predicted by a classification tree, from the completed row's other
values and from the gaps of the columns before it. A tree holds a rule exactly, such as that the
retired have no pay, and is a single rate where the gaps fall at random.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, xlogy

from anovaspline.arrays import Bools, Floats, Ints
from anovaspline.data.sample import Sample

_ROWS = 1 << 14  # So many rows give a leaf's rate well enough.
_BINS = 255  # A number is split at one of so many of its quantiles.
_DEPTH = 12
_FALSE_SPLIT_RATE = 0.05  # The chance that a node splits where its gaps fall at random.


@dataclass(frozen=True, eq=False)
class GapTree:
    """The chance that a `column` is empty. Node 0 is the root, and node k has the rate `rates[k]`.

    Attributes
    ----------
    splits
        For each node that is not a leaf: (node, predictor, its first child). Predictor j is column
        j's value, and predictor p + j whether that is empty, where there are p columns.
    cuts, sides
        For each split, the values that cut the predictor into cells, and whether each cell goes to
        the second child, as 0 or 1.
    """

    column: int
    rates: Floats
    splits: Sequence[Sequence[int]]
    cuts: Sequence[Floats]
    sides: Sequence[Floats]


def draw_gaps(trees: Sequence[GapTree], y: Floats, rng: np.random.Generator) -> Bools:
    """Return which cells of the complete rows y (columns, n) to empty."""
    empty = np.zeros(y.shape, dtype=bool)
    for tree in trees:
        nodes = np.zeros(y.shape[1], dtype=int)
        for (node, j, child), cuts, sides in zip(tree.splits, tree.cuts, tree.sides, strict=True):
            rows = np.flatnonzero(nodes == node)
            x = y[j, rows] if j < len(y) else empty[j - len(y), rows]
            nodes[rows] = child + sides[np.searchsorted(cuts, x)]
        empty[tree.column] = rng.random(len(nodes)) < tree.rates[nodes]
    return empty


def grow_gap_trees(
    completed: Sample, labelled: Sequence[bool], modelled: Sequence[int]
) -> tuple[GapTree, ...]:
    """Return a tree for each modelled column that had empty cells, those with the fewest first."""
    if completed.imputed is None or not completed.imputed[list(modelled)].any():
        return ()
    sample = completed.take(slice(None, None, -(-len(completed.weights) // _ROWS)))
    assert sample.imputed is not None
    cuts, codes = {}, {}
    for j, y in enumerate(sample.y):
        values = np.unique(y)
        if not labelled[j] and len(values) > _BINS:
            tops = np.unique(
                np.searchsorted(values, np.quantile(y, np.arange(1, _BINS) / _BINS, method="lower"))
            )
            tops = tops[tops < len(values) - 1]
        else:
            tops = np.arange(len(values) - 1)
        cuts[j] = _round_between(values[tops], values[tops + 1])
        codes[j] = np.searchsorted(cuts[j], y)
    trees, counts = [], sample.imputed @ sample.weights
    for j in sorted((j for j in modelled if counts[j]), key=counts.__getitem__):
        others = {k: own for k, own in codes.items() if k != j}
        trees.append(_grown(j, sample.imputed[j], sample.weights, others, cuts, labelled))
        cuts[len(sample.y) + j], codes[len(sample.y) + j] = (
            np.array([0.5]),
            sample.imputed[j].astype(int),
        )
    return tuple(trees)


def _round_between(low: Floats, high: Floats) -> Floats:
    """Return a number in the middle half of each gap, with too few digits to show its ends."""
    step = 2 ** np.floor(np.log2((high - low) / 2))
    return np.round((low + high) / 2 / step) * step


def _grown(
    column: int,
    empty: Bools,
    weights: Floats,
    codes: dict[int, Ints],
    cuts: dict[int, Floats],
    labelled: Sequence[bool],
) -> GapTree:
    """Split each node where that gains most beyond its price, until nothing does."""
    members, depths, rates, splits, sides = [np.arange(len(empty))], [0], [], [], []
    for node, rows in enumerate(members):  # The list grows as nodes are split.
        w = weights[rows]
        gaps = w * empty[rows]
        rates.append(gaps.sum() / w.sum())
        if depths[node] == _DEPTH or rates[-1] in (0, 1) or not codes:
            continue
        offers = {
            j: _best_split(
                np.bincount(own[rows], gaps, len(cuts[j]) + 1),
                np.bincount(own[rows], w, len(cuts[j]) + 1),
                j < len(labelled) and labelled[j],
                len(codes),
            )
            for j, own in codes.items()
        }
        if offers[j := max(offers, key=lambda j: offers[j][0])][0] > 0:
            second = offers[j][1][codes[j][rows]]
            splits.append((node, j, len(members)))
            sides.append(offers[j][1].astype(float))
            members += [rows[~second], rows[second]]
            depths += [depths[node] + 1] * 2
    # Only the cuts at which the side changes are kept, since all of them would give the values
    # away.
    changes = [np.diff(side) != 0 for side in sides]
    kept = [cuts[j][change] for (_, j, _), change in zip(splits, changes, strict=True)]
    return GapTree(
        column,
        np.array(rates),
        splits,
        kept,
        [side[np.r_[True, change]] for side, change in zip(sides, changes, strict=True)],
    )


def _best_split(gaps: Floats, totals: Floats, labelled: bool, rivals: int) -> tuple[float, Bools]:
    """Return the nats that a predictor's best split gains beyond its price, and each cell's side.

    Labels are split along the order of their rates. That choice overfits like a χ² with half a
    degree of freedom or more for each, where a cut of a number costs only Bonferroni's bound.
    """
    order = (
        np.argsort(gaps / (totals + 1e-300), kind="stable") if labelled else np.arange(len(gaps))
    )
    k, n = np.cumsum(gaps[order]), np.cumsum(totals[order])

    def loglik(k: Floats, n: Floats) -> Floats:
        rate = np.clip(k / (n + 1e-300), 0, 1)
        return xlogy(np.maximum(k, 0), rate + 1e-300) + xlogy(
            np.maximum(n - k, 0), 1 - rate + 1e-300
        )

    gains = loglik(k, n) + loglik(k[-1] - k, n[-1] - n) - loglik(k[-1:], n[-1:])
    cells, best = np.count_nonzero(totals), int(gains.argmax())
    df, tries = (max(0.7 * (cells - 1), 1), rivals) if labelled else (1, rivals * np.sqrt(cells))
    sides = np.empty(len(gaps), dtype=bool)
    sides[order] = np.arange(len(gaps)) > best
    return float(gains[best] - chdtri(df, _FALSE_SPLIT_RATE / tries) / 2), sides
