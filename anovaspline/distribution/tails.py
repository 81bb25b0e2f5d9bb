"""How unusual one cell is given the rest of its row, as a two-sided tail probability."""

from collections.abc import Callable

import numpy as np
from scipy.special import exprel, softmax

from anovaspline.arrays import Floats
from anovaspline.axes.axis import Axis
from anovaspline.axes.cells import LEAST, MOST
from anovaspline.data.ties import tie_tolerance

# A search for a peak starts from so many points, and twice narrows to so many between the
# neighbours of the best. It then resolves a spread of 10⁻⁵ of the column's range.
_POINTS, _ZOOMS, _ZOOM_POINTS = 64, 2, 48
_OUTWARDS = np.array(
    [0, 0.02, 0.06, 0.15, 0.4, 1]
)  # Beyond a value, in its distances from the peak.
_FAR = np.array([1e-7, 1e-5, 1e-3])  # The shares of each tail beyond the further starting points.
_TAIL_DRAWS = 8
_LOWEST = -1e6  # Stands for log 0.


def two_sided(at_most: Floats, at_least: Floats) -> Floats:
    """Return twice the smaller of P(Y ≤ y) and P(Y ≥ y), up to 1."""
    return np.minimum(2 * np.minimum(at_most, at_least), 1)


def just_below(y: Floats) -> Floats:
    """Return values so little under y that only a point mass at y lies between."""
    return y - 2 * tie_tolerance(y) - LEAST


def no_likelier(p: Floats, own: Floats) -> Floats:
    """Return each row's total of the probabilities p (rows, cells) that are at most its `own`."""
    return np.minimum((p * (p <= own[:, None] * (1 + 1e-9))).sum(axis=1), 1)


def among_draws(y: Floats, draws: Floats) -> Floats:
    """Return the two-sided tail at each y among its row's draws (rows, k).

    Beyond the outermost few, a tail falls exponentially at the rate that those show.
    """

    def upper(y: Floats, draws: Floats) -> Floats:
        top = np.sort(draws)[:, -_TAIL_DRAWS - 1 :]
        excess = np.maximum(y - top[:, 0], 0) / (top[:, 1:].mean(axis=1) - top[:, 0] + LEAST)
        counts = np.maximum((draws >= y[:, None]).sum(axis=1), _TAIL_DRAWS)
        return counts / draws.shape[1] * np.exp(-excess)

    return two_sided(upper(-y, -draws), upper(y, draws))


def by_quadrature(axis: Axis, y: Floats, log_density: Callable[[Floats], Floats]) -> Floats:
    """Return the two-sided tail at each y, under a density that may be a narrow peak anywhere.

    `log_density` takes points (rows, k) and gives each row's log density there, up to a constant.
    Between the points, it is taken to be linear.
    """
    tails = axis.diffuse_quantile(np.clip(np.r_[_FAR, 1 - _FAR], LEAST, MOST))
    start = np.unique(np.r_[axis.at_position(np.linspace(0, 1, _POINTS)), tails])
    points, logs = np.empty((len(y), 0)), np.empty((len(y), 0))

    def add(new: Floats) -> None:
        nonlocal points, logs
        # An atom has a probability, which must not pass for a density.
        new = np.where(axis.atom_index(new.ravel()).reshape(new.shape) < 0, new, just_below(new))
        order = np.argsort(both := np.c_[points, new], axis=1)
        logs = np.take_along_axis(np.c_[logs, np.maximum(log_density(new), _LOWEST)], order, 1)
        points = np.take_along_axis(both, order, 1)

    def around_peak(offset: int) -> Floats:
        places = np.clip(logs.argmax(axis=1) + offset, 0, logs.shape[1] - 1)
        return np.take_along_axis(points, places[:, None], 1)

    add(np.c_[np.tile(start, (len(y), 1)), y])
    for _ in range(_ZOOMS):
        low, high = around_peak(-2), around_peak(2)
        add(low + (high - low) * np.linspace(0, 1, _ZOOM_POINTS + 2)[1:-1])
    add(y[:, None] + (y[:, None] - around_peak(0)) * _OUTWARDS)
    higher, drops = np.maximum(logs[:, 1:], logs[:, :-1]), np.abs(np.diff(logs, axis=1))
    with np.errstate(divide="ignore"):
        pieces = higher + np.log(np.diff(points, axis=1) * exprel(-drops))
    atoms = np.tile(axis.atoms, (len(y), 1))
    p = softmax(np.c_[pieces, log_density(atoms) if atoms.size else atoms], axis=1)
    middles = np.c_[(points[:, 1:] + points[:, :-1]) / 2, atoms]
    at_most, at_least = (p * (middles <= y[:, None]), p * (middles >= y[:, None]))
    return two_sided(at_most.sum(axis=1), at_least.sum(axis=1))
