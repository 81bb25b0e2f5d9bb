"""Maximum likelihood for a log-polynomial density on each of many intervals, all at once."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from anovaspline.arrays import Floats, Ints, blocks, compiled, gauss_legendre, row_products
from anovaspline.data.ties import Tally
from anovaspline.kernels import normalise

# Quadrature rules for ever more concentrated fits have so many panels, each of so many nodes.
_PANELS, _PANEL_NODES = (1, 4, 16), 24
_AGREEMENT = 1e-8  # Nats per row within which a rule of twice the panels must confirm a maximum.
_BATCH_PANELS = 4096  # Intervals times panels in one batch, which bounds the memory.
_STEPS = 40


@dataclass(frozen=True)
class Intervals:
    """Intervals between breaks, closed on the right, and the data in them.

    Attributes
    ----------
    start, end
        The positions of each interval's ends among the breaks.
    moments
        Σ_i w_i s_iᵏ for k = 0, 1, …, where s runs from −1 to 1 across the interval.
    multiplicity
        2 · (distinct interior points) + (occupied end points). A maximum exists for lower degrees.
    """

    start: Ints
    end: Ints
    width: Floats
    moments: Floats
    multiplicity: Ints


@compiled
def _cell_moments(
    values: Floats, weights: Floats, breaks: Floats, cuts: Ints, degree: int
) -> Floats:
    """Return the `Intervals.moments` of each cell c, which holds values[cuts[c]:cuts[c + 1]]."""
    moments = np.zeros((len(breaks) - 1, degree + 1))
    for c in range(len(moments)):
        centre, slope = (breaks[c] + breaks[c + 1]) / 2, 2 / (breaks[c + 1] - breaks[c])
        x, power = values[cuts[c] : cuts[c + 1]], weights[cuts[c] : cuts[c + 1]].copy()
        for k in range(degree + 1):
            total = 0.0
            for i in range(len(x)):
                total += power[i]
                power[i] *= (x[i] - centre) * slope
            moments[c, k] = total
    return moments


def _rescaled(moments: Floats, a: Floats, b: Floats) -> Floats:
    """Return the moments of a · s + b from those of s, by the binomial theorem.

    With |a| + |b| ≤ 1 no term is large, so no precision is lost.
    """
    result = np.zeros_like(moments)
    for k in range(moments.shape[1]):
        for r in range(k + 1):
            result[:, k] += math.comb(k, r) * a**r * b ** (k - r) * moments[:, r]
    return result


def intervals_of(tally: Tally, breaks: Floats, degree: int, unions: bool) -> Intervals:
    """Return the cells of a partition and, if asked for, all `unions` of neighbouring cells."""
    cuts = np.r_[0, np.searchsorted(tally.values, breaks[1:-1], side="right"), len(tally.values)]
    cells = _cell_moments(tally.values, tally.weights, breaks, cuts, degree)
    layers = [cells]  # Each layer's unions are those of the last, with one more cell.
    for span in range(2, len(breaks) if unions else 0):
        left, joint, right = breaks[:-span], breaks[span - 1 : -1], breaks[span:]
        share = (joint - left) / (right - left)
        head = _rescaled(layers[-1][:-1], share, share - 1)
        layers.append(head + _rescaled(cells[span - 1 :], 1 - share, share))
    start = np.concatenate([np.arange(len(layer)) for layer in layers])
    end = start + np.repeat(np.arange(len(layers)) + 1, [len(layer) for layer in layers])
    on_break = tally.values[np.maximum(cuts - 1, 0)] == breaks
    multiplicity = 2 * (cuts[end] - cuts[start]) - on_break[end] - (on_break[0] & (start == 0))
    return Intervals(start, end, breaks[end] - breaks[start], np.vstack(layers), multiplicity)


def piece_logliks(moments: Floats, width: Floats, multiplicity: Ints, n: float) -> Floats:
    """Return each interval's part of the maximised log-likelihood at each degree.

    A piece with weight n_I gets the mass n_I / n, and within it the exponential family in the
    Legendre polynomials matches the sample's moments. The shape is (intervals, degrees), with −∞
    where there is no maximum.
    """
    mass, top = moments[:, 0], moments.shape[1] - 1
    logliks = np.full(moments.shape, -np.inf)
    alive = np.flatnonzero(multiplicity > 0)
    logliks[alive, 0] = mass[alive] * np.log(mass[alive] / (n * width[alive]))
    # Row k of `powers` holds the coefficients of the k-th Legendre polynomial in powers of s.
    monomials = [np.pad(legendre.poly2leg(np.eye(k + 1)[k]), (0, top - k)) for k in range(top + 1)]
    powers = np.linalg.inv(monomials)
    for degree in range(1, top + 1):
        alive = np.flatnonzero(multiplicity > degree)
        means = (moments[alive] / mass[alive, None]) @ powers[1 : degree + 1].T
        logliks[alive, degree] = logliks[alive, 0] + mass[alive] * _divergences(means)
    return logliks


def _divergences(means: Floats) -> Floats:
    """Return max_θ [θ · mean − log E exp(θ · P(s))] for each row of `means`, with s uniform.

    This is the fitted density's divergence from the uniform. It is −∞ if no rule is confirmed.
    """
    values, unsettled = np.full(len(means), -np.inf), np.arange(len(means))
    for panels in _PANELS:
        coarse, fine = (_rule(k, means.shape[1]) for k in (panels, 2 * panels))
        for part in blocks(len(unsettled), _BATCH_PANELS // panels):
            index = unsettled[part]
            θ, value = _newton(means[index], *coarse)
            confirmed = _objective(θ, means[index], *fine)[0]
            values[index] = np.where(np.abs(value - confirmed) < _AGREEMENT, confirmed, -np.inf)
        unsettled = unsettled[np.isinf(values[unsettled])]
    return values


def _rule(panels: int, degree: int) -> tuple[Floats, Floats]:
    """Return the Legendre polynomials P (nodes, degree) at a rule's nodes, and its log masses."""
    nodes, masses = gauss_legendre(np.linspace(-1, 1, panels + 1), _PANEL_NODES)
    return legendre.legvander(nodes, degree)[:, 1:].copy(), np.log(masses / 2)


def _objective(θ: Floats, means: Floats, P: Floats, log_masses: Floats) -> tuple[Floats, Floats]:
    """Return each interval's log-likelihood per row, and its probabilities at the nodes."""
    p, log_sums = normalise(θ @ P.T + log_masses)
    return np.einsum("ik,ik->i", θ, means) - log_sums, p


def _newton(means: Floats, P: Floats, log_masses: Floats) -> tuple[Floats, Floats]:
    """Take damped Newton steps for all intervals together. A value is NaN unless they settle.

    This does not use `newton.maximise`. A grid of 400 cells has 80,000 intervals with a few
    coefficients each, and only one batch of array operations for all of them is fast enough.
    """
    degree, products = means.shape[1], row_products([P, P])
    θ, result = np.zeros_like(means), np.full(len(means), np.nan)
    active, length = np.arange(len(means)), np.ones(len(means))
    value, p = _objective(θ, means, P, log_masses)
    for _ in range(_STEPS):
        fitted = p @ P
        hessian = (p @ products - row_products([fitted, fitted])).reshape(-1, degree, degree)
        gradient = means[active] - fitted
        step = np.linalg.solve(hessian + 1e-15 * np.eye(degree), gradient[:, :, None])[:, :, 0]
        slope = np.einsum("ik,ik->i", gradient, step)
        done = np.abs(slope) < 1e-13
        result[active[done]] = value[done]
        # A coefficient this large means a peak narrower than the gaps between the nodes.
        going = ~done & (np.abs(θ[active]).max(axis=1) < len(P) ** 2)
        active, value, p, step, length = (x[going] for x in (active, value, p, step, length))
        if not len(active):
            break
        trial = θ[active] + length[:, None] * step
        trial_value, trial_p = _objective(trial, means[active], P, log_masses)
        better = trial_value >= value - 1e-13
        θ[active[better]] = trial[better]
        value[better], p[better] = trial_value[better], trial_p[better]
        length = np.where(better, np.minimum(2 * length, 1), length / 4)
    return θ, result
