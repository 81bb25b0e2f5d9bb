"""What a column is worth to Stone's form, by the pairs that it has in Chow and Liu's (1968) tree.

A link takes those pairs away. That is a loss if the column is a hub, as the date of a time series
is, or if it depends on one other column in a way that no formula follows.
"""

import math
from collections.abc import Collection, Sequence

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from anovaspline.arrays import Floats, Ints, normal_scores
from anovaspline.axes.making.column import Column
from anovaspline.data.sample import Sample

_ROWS = 2048
_FINEST = 0.025  # A pair term follows a ridge down to about this share of a column's spread.
_FEWEST_NEIGHBOURS = 30


def _normal_scores(y: Floats) -> Floats:
    return np.array([normal_scores(column) for column in y[:, :_ROWS]])


def pair_informations(sample: Sample, columns: Sequence[Column]) -> Floats:
    """Return about the mutual information of each pair of columns that holds a number.

    Among rows that are neighbours in one column, the other's normal scores differ by a share s of
    what they do at random. The information is then about −log s, whichever way round is larger.
    """
    z = _normal_scores(sample.y[: len(columns)])
    numbers = [j for j in range(len(z)) if not columns[j].codec.labels]
    informations = np.zeros((len(z), len(z)))

    def mean_step(order: Ints) -> Floats:
        steps = np.abs(np.diff(z[numbers][:, order]))
        counts = np.count_nonzero(~np.isnan(steps), axis=1)
        means = np.nansum(steps, axis=1) / counts.clip(1)
        return np.where(counts < _FEWEST_NEIGHBOURS, np.nan, means)

    at_random = mean_step(np.arange(z.shape[1])) + 1e-300  # A sample is in the order of its hashes.
    for j, scores in enumerate(z):
        order = np.argsort(scores, kind="stable")[: np.count_nonzero(~np.isnan(scores))]
        shares = np.nan_to_num(mean_step(order) / at_random, nan=1)
        informations[j, numbers] = -np.log(shares.clip(_FINEST, 1))
    return np.maximum(informations, informations.T)


def _best_tree(informations: Floats) -> float:
    return -float(minimum_spanning_tree(-np.triu(informations, 1)).sum())


def beyond_a_tree(y: Floats) -> float:
    """Return the nats per row of some columns' dependence that no tree of pairs holds.

    That is −½ log det R less the best tree's Σ −½ log(1 − r²), where R is the correlation matrix of
    their normal scores, and less what chance adds. It is 0 in a Markov chain.
    """
    z = _normal_scores(y[:, ~np.isnan(y).any(axis=0)])
    R, others = np.corrcoef(z), math.comb(len(z) - 1, 2)
    tree = _best_tree(-np.log1p(-np.minimum(R**2, 1 - 1e-12)) / 2)
    return float(-np.linalg.slogdet(R)[1] / 2 - tree - others / z.shape[1])


def worth_in_tree(informations: Floats, j: int, gone: Collection[int]) -> float:
    """Return the nats per row that the best tree loses with column j, once others are `gone`."""

    def total(without: Collection[int]) -> float:
        kept = [k for k in range(len(informations)) if k not in without]
        return _best_tree(informations[np.ix_(kept, kept)])

    return total(gone) - total({j, *gone})
