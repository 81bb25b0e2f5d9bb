"""Repeated rows that chance cannot explain, which add weight but no information.

Independent rows of a few labels or ratings repeat all the time, and each repeat is evidence.
Independent rows of fine measurements hardly ever do. If many of them occur several times, the table
was stacked on itself or given whole-number weights, and a fit that believed every repeat would put
a spike on each row.
"""

from dataclasses import replace

import numpy as np

from anovaspline.arrays import Bools, Floats
from anovaspline.data.sample import Sample, row_keys
from anovaspline.data.table import Table
from anovaspline.data.ties import MAX_ATOMS, Tally

PRICE_LIST = 100  # Fewer distinct rows than this may be all that a population has.
_OFTEN = 3  # A row that occurs twice draws no spike.
_ATOM = 10  # A row that is this many times as frequent as all but a few others is an atom.
# A column whose distinct values number under this share of the distinct rows has ties of its own.
_TIED = 0.8
# The median |log ratio| of successive gaps is log 3 among random points, and about 0 on a lattice.
_EVEN_GAPS = 0.3


def discount_copies(table: Table, fewest_rows: int = 0) -> Table:
    """Return the table with an effective size that treats the copies of a row as its weight.

    A factor that is common to all the counts is never due to chance, so it is always divided out.
    The repeats that remain are judged only if the table has at least `fewest_rows` distinct rows.
    They are taken for copies if most rows occur often, or if few occur just twice, unless the rows
    are rounded values that fill a grid. Even then a few far more frequent rows keep their repeats,
    as atoms.
    """
    sample = table.sample
    if np.count_nonzero(sample.counts > 1) <= MAX_ATOMS:
        return table
    columns = [(Tally.of(sample, j), bool(c.labels)) for j, c in enumerate(table.rows.codecs)]
    filled = replace(sample, y=np.nan_to_num(sample.y, nan=-1e300, posinf=1e300, neginf=-1e300))
    measurements = sum(len(tally.values) > MAX_ATOMS for tally, labelled in columns if not labelled)
    if not measurements:
        return table
    counts = sample.counts / np.gcd.reduce(sample.counts.astype(np.int64))
    often = counts >= _OFTEN
    if often.mean() > 0.5:
        suspect = measurements > 1 or len(counts) >= PRICE_LIST
    else:
        # Under Zipf's law, which is a heavy one, half as many rows occur twice as more often.
        suspect = measurements > 1 and np.count_nonzero(counts == 2) < often.sum() / 4
    suspect &= often.sum() > MAX_ATOMS and len(counts) >= fewest_rows
    if suspect and not _fill_a_grid(filled, columns, often):
        atoms = counts > _ATOM * np.sort(counts)[-MAX_ATOMS - 1]
        counts = np.where(atoms, np.ceil(counts / np.median(counts)), 1)
    if np.array_equal(counts, sample.counts):
        return table
    # Merging m rows of weight w into one of weight m · w multiplies their squared weights by m.
    squares = sample.squares * sample.counts / counts
    copies = float(squares.sum() / sample.squares.sum())
    fewer = Sample(sample.y, counts, sample.weights / copies, squares / copies**2)
    n, weight_factor = table.n / copies, table.weight_factor / copies
    return replace(table, sample=fewer, n=n, weight_factor=weight_factor, copies=copies)


def _fill_a_grid(sample: Sample, columns: list[tuple[Tally, bool]], rows: Bools) -> bool:
    """Return whether, along some one column, at least half of these rows have a neighbour.

    If a row of rounded values recurs by chance, then the rows next to it on the grid occur too.
    """
    neighboured = (_has_neighbour(sample, j, *column) for j, column in enumerate(columns))
    return any(found[rows].mean() >= 0.5 for found in neighboured)


def _has_neighbour(sample: Sample, j: int, tally: Tally, labelled: bool) -> Bools:
    """Return whether each row has another that differs only by an adjacent value in column j.

    Any two labels are adjacent. A column that j determines must change with it, and so is not
    compared. Values that are neither tied nor evenly spaced are never adjacent.
    """
    found = np.zeros(len(sample.counts), dtype=bool)
    if len(tally.values) >= _TIED * len(found) and (labelled or not _is_even(tally.values)):
        return found
    place = np.searchsorted(tally.values, sample.y[j], side="right")
    order = np.argsort(place)
    changes = np.diff(sample.y[:, order]) != 0
    # A column is free, and not determined by j, if it changes somewhere while j does not.
    free = changes[:, np.diff(place[order]) == 0].any(axis=1)
    others = row_keys(sample.y[free])
    order = np.lexsort((place, others))
    adjacent = (np.diff(others[order]) == 0) & (labelled | (np.diff(place[order]) <= 1))
    found[order] = np.r_[False, adjacent] | np.r_[adjacent, False]
    return found


def _is_even(values: Floats) -> bool:
    """Return whether sorted values lie on a lattice, or on a smooth transformation of one."""
    ratios = np.diff(np.log(np.diff(values)))
    return len(ratios) > 0 and bool(np.median(np.abs(ratios)) < _EVEN_GAPS)
