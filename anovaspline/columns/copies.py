"""Repeated rows that chance cannot explain, which add weight but no information.

Independent rows of a few labels or ratings repeat all the time, and each repeat is evidence.
Independent rows of fine measurements hardly ever do. If most of them occur several times, the table
was stacked on itself or given whole-number weights, and a fit that believed every repeat would put
a spike on each row.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anovaspline.columns.encoding import Codec
from anovaspline.columns.rows import Dataset, Sample, row_keys
from anovaspline.columns.ties import MAX_ATOMS, Tally

# A column whose distinct values number under this share of the distinct rows has ties of its own.
_TIED = 0.8
# A row that is this many times as frequent as the typical one is taken to recur by chance too.
_RECURRING = 10


def discount_copies(data: Dataset) -> Dataset:
    """The same table, with an effective size that counts the copies of a row as its weight."""
    sample = data.sample
    if np.median(sample.counts) < 2 or _repeats_by_chance(sample, data.rows.codecs):
        return data
    counts = sample.counts / np.gcd.reduce(sample.counts.astype(np.int64))
    if (typical := np.median(counts)) >= 2:
        counts = np.ceil(counts / (_RECURRING * typical))
    # Merging m rows of weight w into one of weight m · w multiplies their squared weights by m.
    squares = sample.squares * sample.counts / counts
    copies = float(squares.sum() / sample.squares.sum())
    fewer = Sample(sample.y, counts, sample.weights / copies, squares / copies**2)
    return replace(data, sample=fewer, n=data.n / copies, scale=data.scale / copies, copies=copies)


def _repeats_by_chance(sample: Sample, codecs: Sequence[Codec]) -> bool:
    """Whether independent rows could be repeated as often as these are.

    They could if no column is a measurement. Otherwise the rows must fill a grid: if a row recurs
    by chance, then the rows that differ from it by one step in some column occur too.
    """
    tallies = [Tally.of(sample, j) for j in range(len(codecs))]
    pairs = list(zip(codecs, tallies, strict=True))
    if all(codec.labels or len(tally.values) <= MAX_ATOMS for codec, tally in pairs):
        return True
    for j, (codec, tally) in enumerate(pairs):
        has_steps = tally.step or len(tally.values) < _TIED * len(sample.counts)
        if has_steps and _share_with_neighbour(sample, j, tally, bool(codec.labels)) >= 0.5:
            return True
    return False


def _share_with_neighbour(sample: Sample, j: int, tally: Tally, labelled: bool) -> float:
    """The share of distinct rows that another matches, but for an adjacent value in column j.

    Any two labels are adjacent.
    """
    others = row_keys(np.delete(sample.y, j, axis=0))
    place = np.searchsorted(tally.values, sample.y[j], side="right")
    order = np.lexsort((place, others))
    adjacent = (np.diff(others[order]) == 0) & (labelled | (np.diff(place[order]) <= 1))
    return float(np.mean(np.r_[False, adjacent] | np.r_[adjacent, False]))
