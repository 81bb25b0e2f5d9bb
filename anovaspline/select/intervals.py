"""Maximum likelihood for a log-polynomial density on each of many intervals, all at once."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from anovaspline.arrays import Floats, Ints, compiled, gauss_legendre, row_products
from anovaspline.columns.ties import Tally
from anovaspline.integrate.kernels import normalise
from anovaspline.space.design import blocks

_PANELS = (1, 4, 16)  # Of 24 nodes each: rules for ever more concentrated fits.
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
    support
        2 · (distinct interior points) + (occupied end points). A maximum exists for lower degrees.
    """

    start: Ints
    end: Ints
    width: Floats
    moments: Floats
    support: Ints


@compiled
def _cell_moments(
    values: Floats, weights: Floats, breaks: Floats, cuts: Ints, degree: int
) -> Floats:
    moments = np.zeros((len(breaks) - 1, degree + 1))
    for c in range(len(moments)):
        centre, scale = (breaks[c] + breaks[c + 1]) / 2, 2 / (breaks[c + 1] - breaks[c])
        x, power = values[cuts[c] : cuts[c + 1]], weights[cuts[c] : cuts[c + 1]].copy()
        for k in range(degree + 1):
            total = 0.0
            for i in range(len(x)):
                total += power[i]
                power[i] *= (x[i] - centre) * scale
            moments[c, k] = total
    return moments


def _rescaled(moments: Floats, a: Floats, b: Floats) -> Floats:
    """The moments of a · s + b. With |a| + |b| ≤ 1 no term is large, so no precision is lost."""
    return np.stack(
        [
            sum(math.comb(k, r) * a**r * b ** (k - r) * moments[:, r] for r in range(k + 1))
            for k in range(moments.shape[1])
        ],
        axis=1,
    )


def intervals_of(tally: Tally, breaks: Floats, degree: int, unions: bool) -> Intervals:
    """The cells of a partition and, if asked for, all `unions` of neighbouring cells."""
    cuts = np.r_[0, np.searchsorted(tally.values, breaks[1:-1], side="right"), len(tally.values)]
    cells = _cell_moments(tally.values, tally.weights, breaks, cuts, degree)
    count = len(cells)
    layers = [cells]
    for span in range(2, count + 1 if unions else 0):
        left, joint, right = breaks[:-span], breaks[span - 1 : -1], breaks[span:]
        share = (joint - left) / (right - left)
        layers.append(
            _rescaled(layers[-1][:-1], share, share - 1)
            + _rescaled(cells[span - 1 :], 1 - share, share)
        )
    start = np.concatenate([np.arange(len(layer)) for layer in layers])
    end = start + np.repeat(np.arange(len(layers)) + 1, [len(layer) for layer in layers])
    on_break = tally.values[np.maximum(cuts - 1, 0)] == breaks
    support = 2 * (cuts[end] - cuts[start]) - on_break[end] - (on_break[0] & (start == 0))
    return Intervals(start, end, breaks[end] - breaks[start], np.vstack(layers), support)


def piece_logliks(moments: Floats, width: Floats, support: Ints, n: float) -> Floats:
    """Each interval's part of the log-likelihood at each degree, or −inf where there is no maximum.

    A piece with weight n_I gets the mass n_I / n, and within it the exponential family in the
    Legendre polynomials matches the sample's moments. Shape (intervals, degrees).
    """
    mass, top = moments[:, 0], moments.shape[1] - 1
    logliks = np.full(moments.shape, -np.inf)
    alive = np.flatnonzero(support > 0)
    logliks[alive, 0] = mass[alive] * np.log(mass[alive] / (n * width[alive]))
    powers = np.linalg.inv(
        [np.pad(legendre.poly2leg(np.eye(k + 1)[k]), (0, top - k)) for k in range(top + 1)]
    )
    for degree in range(1, top + 1):
        alive = np.flatnonzero(support > degree)
        means = (moments[alive] / mass[alive, None]) @ powers[1 : degree + 1].T
        logliks[alive, degree] = logliks[alive, 0] + mass[alive] * _divergences(means)
    return logliks


def _divergences(means: Floats) -> Floats:
    """max_θ θ · mean − log E exp(θ · P) for uniform s, where a finer rule confirms it."""
    values, unsettled = np.full(len(means), -np.inf), np.arange(len(means))
    for panels in _PANELS:
        coarse, fine = (_rule(k, means.shape[1]) for k in (panels, 2 * panels))
        for part in blocks(len(unsettled), 4096 // panels):
            index = unsettled[part]
            θ, value = _newton(means[index], *coarse)
            confirmed = _objective(θ, means[index], *fine)[0]
            values[index] = np.where(np.abs(value - confirmed) < 1e-8, confirmed, -np.inf)
        unsettled = unsettled[np.isinf(values[unsettled])]
    return values


def _rule(panels: int, degree: int) -> tuple[Floats, Floats]:
    nodes, weights = gauss_legendre(np.linspace(-1, 1, panels + 1), 24)
    return legendre.legvander(nodes, degree)[:, 1:].copy(), np.log(weights / 2)


def _objective(θ: Floats, means: Floats, P: Floats, log_weights: Floats) -> tuple[Floats, Floats]:
    p, log_sums = normalise(θ @ P.T + log_weights)
    return np.einsum("ik,ik->i", θ, means) - log_sums, p


def _newton(means: Floats, P: Floats, log_weights: Floats) -> tuple[Floats, Floats]:
    """Damped Newton steps for all intervals together. The value is NaN until they settle."""
    degree, products = means.shape[1], row_products([P, P])
    θ, result = np.zeros_like(means), np.full(len(means), np.nan)
    active, length = np.arange(len(means)), np.ones(len(means))
    value, p = _objective(θ, means, P, log_weights)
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
        trial_value, trial_p = _objective(trial, means[active], P, log_weights)
        better = trial_value >= value - 1e-13
        θ[active[better]], value[better], p[better] = (
            trial[better],
            trial_value[better],
            trial_p[better],
        )
        length = np.where(better, np.minimum(2 * length, 1), length / 4)
    return θ, result
