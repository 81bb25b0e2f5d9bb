"""The share of each coefficient's information that the observed cells hold.

It starts as the share of the rows in which all its term's columns are known. If gaps depend on a
column, those rows are not typical, and two things follow as in a regression. An interaction is
learnt only as far as its columns vary among them. A main effect must be extrapolated from them to
the rest.

Let a column's functions have mean 0 and covariance I over all the rows, and mean d and covariance
LLᵀ over those in which a term is seen. Function k then keeps the share L_kk² of its variance, and
the extrapolation multiplies a variance by 1 + ‖L⁻¹d‖², as it does that of a regression's intercept.
"""

from functools import reduce

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.likelihood.completion import Completions
from anovaspline.space.space import Space

_LEAST_SHARE = (
    1e-6  # Of a term whose columns are never filled together. It keeps a Hessian definite.
)
_ROWS = 8192  # So many give the shares well enough.
_TREND = 2  # A main effect is extrapolated along so many of a neighbour's smoothest functions.
_MOST_INFLATION = 10  # Further out, an interaction's penalty bounds the extrapolation's variance.


def observed_shares(space: Space, completions: Completions) -> Floats:
    """Return a share for each coefficient of a space."""
    sample, owners = completions.completed(), completions.sources
    some = slice(None, None, -(-len(owners) // _ROWS))
    known, weights = _known(space, completions), completions.sample.weights
    shares = np.array([known[list(s)].prod(axis=0) @ weights / weights.sum() for s in space.ranks])[
        space.owner
    ]
    known, weights = known[:, owners[some]], sample.weights[some] / sample.weights[some].sum()
    X = {
        j: _standardised(
            axis.features(sample.y[j, some], (0, space.reach(j)[1]))[1][:, : space.reach(j)[1]],
            weights,
        )
        for j, axis in enumerate(space.axes)
        if space.reach(j)[1] and not axis.is_grouping
    }
    inflation = dict.fromkeys(X, 1.0)
    for s, ranks in space.ranks.items():
        seen = known[list(s)].prod(axis=0) * weights
        if len(s) == 1 or not X.keys() >= set(s) or not seen.any():
            continue
        spreads = [_spread(X[j][:, :rank], seen) for j, rank in zip(s, ranks, strict=True)]
        space.block(shares, s)[:] *= reduce(
            np.multiply.outer, [np.minimum(np.diag(L) ** 2, 1) for _, L in spreads]
        )
        if len(s) == 2:
            for j, (shift, L) in zip(s[::-1], spreads, strict=True):
                inflation[j] += np.square(np.linalg.solve(L, shift)[:_TREND]).sum()
    for j, factor in inflation.items():
        if (j,) in space.ranks and known[j].min() < 1:
            shares[space.slices[j,]] /= min(factor, _MOST_INFLATION)
    return np.maximum(shares, _LEAST_SHARE)


def _known(space: Space, completions: Completions) -> Floats:
    """Return how far each cell of the sample is known, of shape (columns, rows).

    A censored cell counts as far as it narrows the base measure: for an interval of mass p, as
    (1 − p)², which is 0 for an empty cell and 1 for an exact one.
    """
    rows, imputed = completions.rows, completions.sample.imputed
    known = 1.0 * ~np.isnan(rows.values)
    for j, ends in rows.intervals.items():
        censored = np.isnan(rows.values[j])
        below, within = map(space.axes[j].diffuse_cdf, ends[:, censored])
        known[j, censored] = (1 - (within - below)) ** 2
    return known if imputed is None else known * ~imputed


def _standardised(X: Floats, weights: Floats) -> Floats:
    """Return columns of mean 0 and covariance I, the first k of which span the first k of X."""
    mean, L = _spread(X, weights)
    return np.linalg.solve(L, (X - mean).T).T


def _spread(X: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the weighted mean of some rows, and a lower triangular root of their covariance."""
    mean = weights @ X / weights.sum()
    covariance = ((X - mean).T * weights) @ (X - mean) / weights.sum()
    return mean, np.linalg.cholesky(
        covariance + 1e-6 * max(covariance.trace(), 1) * np.eye(len(mean))
    )
