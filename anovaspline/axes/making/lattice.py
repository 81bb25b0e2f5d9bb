"""The base measure of whole numbers: a smooth estimate, with heaps where the data insist."""

from dataclasses import replace

import numpy as np
from scipy.special import gammaln

from anovaspline.arrays import Floats
from anovaspline.axes.cells import Cells
from anovaspline.axes.making.ends import stops_dead
from anovaspline.axes.making.margins import Uncertainty, fit_margin
from anovaspline.axes.measures import Lattice, Tail
from anovaspline.data.ties import Tally

_OWN_CELLS = 500  # So many of the commonest whole numbers have a lattice cell to themselves.
_HEAP_UNITS = (5, 10, 2, 12)  # People round to these, and count months in years.
_FEWEST_HEAPS = 4  # A heap at fewer multiples of a unit than this is no pattern.
# The nats that a heap, or any other departure from the smooth estimate, must gain. Chance gives so
# much about once in 200.
_PRICE = 4.0
# A spike has twice the rows of either neighbour, and so many of its Poisson standard deviations
# more.
_SPIKE_FACTOR, _SPIKE_ERRORS = 2, 6


def fit_lattice(tally: Tally, lower: float, upper: float) -> tuple[Lattice, Uncertainty]:
    """Fit probabilities to whole numbers: the observed shares, shrunk towards a smooth estimate.

    The smooth estimate includes any heaps on round numbers, and any single spikes. A cell with
    n_k rows and the smooth probability p_k gets (n_k + α p_k) / (n + α). α maximises
    the Dirichlet–multinomial likelihood, so spikes and sharp ends survive where the data insist on
    them. `lower` and `upper` are half-integers, or infinite.
    """
    body = _without_spikes(tally)
    spread = body.spread(lower, upper, rounding=1.0)
    if len(spread.values) < 2:
        around = tally.values[0] + np.array([-0.25, 0.25])
        spread = Tally(around, np.ones(2), np.full(2, tally.n / 2))
    stopped = stops_dead(tally.counts) if len(tally.values) > 1 else False
    natural = np.where(stopped, tally.values[[0, -1]] + [-0.5, 0.5], [-np.inf, np.inf])
    smooth, uncertainty = fit_margin(spread, lower, upper, tuple(natural))
    commonest = tally.values[np.argsort(-tally.counts, kind="stable")[:_OWN_CELLS]]
    cuts = np.r_[smooth.body[0], commonest - 1, commonest, tally.values[[0, -1]] - [1, 0]]
    edges = np.unique(np.clip(np.floor(cuts) + 0.5, lower, upper))
    prior = np.maximum(Cells.between(smooth, edges).masses, 1e-250)
    cell = np.searchsorted(edges, tally.values)
    counts, rest = (np.bincount(cell, part.weights, len(prior)) for part in (tally, body))
    prior, heaps = _with_heaps(prior, rest, edges)
    prior = (body.n * prior + (counts - rest)) / tally.n
    smooth_dimension = uncertainty.dimension + heaps + np.count_nonzero(counts > rest)
    α = np.geomspace(2, 1e4 * tally.n, 60)[:, None]  # From hardly any shrinkage to nearly all.
    seen = counts > 0
    evidence = gammaln(α[:, 0]) - gammaln(α[:, 0] + tally.n)
    evidence += (gammaln(α * prior[seen] + counts[seen]) - gammaln(α * prior[seen])).sum(axis=1)
    # The smooth estimate has already fitted the same rows, which flatters it by its edf.
    shrinkage = α[:, 0] / (α[:, 0] + tally.n)
    criterion = evidence - shrinkage * smooth_dimension / 2
    best = int(np.argmax(criterion)) if criterion.max() > criterion[-1] + _PRICE else -1
    masses = (counts + α[best] * prior) / (tally.n + α[best] * prior.sum())
    left = Tail() if np.isfinite(lower) else replace(smooth.left, mass=float(masses[0]))
    right = Tail() if np.isfinite(upper) else replace(smooth.right, mass=float(masses[-1]))
    lattice = Lattice(left, right, edges, masses[1:-1])
    # The edf and the variances lie between the smooth estimate's and those of the raw shares.
    kept = shrinkage[best]
    dimension = min(kept * smooth_dimension + (1 - kept) * (seen.sum() - 1), len(tally.values))
    variances = kept**2 * np.interp(tally.values, uncertainty.points, uncertainty.variances)
    variances += (1 - kept**2) * (1 / tally.weights - 1 / tally.n)
    return lattice, Uncertainty(float(dimension), tally.values, variances)


def _without_spikes(tally: Tally) -> Tally:
    """Cut each spike down to its larger neighbour, since a smooth estimate would spill it."""
    around = np.pad(tally.counts, 1, mode="reflect")
    neighbour = np.maximum(around[:-2], around[2:])
    spikes = tally.counts > _SPIKE_FACTOR * neighbour + _SPIKE_ERRORS * np.sqrt(neighbour)
    kept = np.where(spikes, neighbour / tally.counts, 1)
    return Tally(tally.values, kept * tally.counts, kept * tally.weights)


def _with_heaps(masses: Floats, counts: Floats, edges: Floats) -> tuple[Floats, int]:
    """Return the cells' masses with a heap on the multiples of each unit that pays, and how many.

    A heap is one factor on all those multiples, so it costs one parameter, not one for each. The
    cell that is most in excess does not count towards it, since one spike is no pattern.
    """
    inner = np.where(np.diff(edges) == 1, edges[1:] - 0.5, np.nan)  # Of the cells of one integer.
    values, heaps = np.r_[np.nan, inner, np.nan], 0
    others = np.arange(len(counts)) != np.argmax(counts - counts.sum() * masses)
    for unit in _HEAP_UNITS:
        on = values % unit == 0
        if np.count_nonzero(counts[on]) < _FEWEST_HEAPS or not counts[~on & others].any():
            continue
        observed, expected = (np.bincount(on[others], part[others]) for part in (counts, masses))
        factors = observed / expected * expected.sum() / observed.sum()  # Off the heap, and on it.
        if factors[1] > 1 and observed @ np.log(factors) > _PRICE:
            masses = masses * factors[on.astype(int)]
            masses, heaps = masses / masses.sum(), heaps + 1
    return masses, heaps
