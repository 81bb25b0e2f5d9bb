"""The probability of a lower density."""

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.columns.axis import Axis
from anovaspline.model.law import Law
from anovaspline.model.profile import Profile


def _log_widths(axis: Axis, y: Floats) -> Floats:
    """The log width over which an atom's probability is spread, and 0 at any other value."""
    if axis.splines is None or not len(axis.atoms):
        return np.zeros(len(y))
    return np.where(axis.atom_index(y) >= 0, axis.splines.measure.log_width, 0.0)


def comparable(law: Law, y: Floats, log_densities: Floats) -> Floats:
    """Log densities of the rows y whose order does not depend on the columns' units.

    At an atom a column contributes a probability, and elsewhere a density per unit. So an atom
    counts as its probability spread over the width of the column's other values. One that holds
    half the rows then ranks beside a typical other value, and a rare one ranks as a rare label.
    """
    return log_densities - sum(_log_widths(law.space.axes[j], y[j]) for j in law.sizes)


def rank_among(scores: Floats, reference: Floats) -> Floats:
    """The share of `reference` draws whose log density is at most each score.

    `reference` is sorted along its last axis, and has one row or a row for each score. Below the
    lowest few draws, the share falls exponentially, so that the most extreme rows keep their order.
    """
    count = reference.shape[1]
    tied = scores + 1e-9 * (1 + np.abs(np.nan_to_num(scores, neginf=0)))
    if len(reference) == 1:
        below = np.searchsorted(reference[0], tied, side="right")
    else:
        below = (reference <= tied[:, None]).sum(axis=1)
    k = max(count // 1000, 8)
    threshold = reference[:, k]
    scale = np.maximum(threshold - reference[:, :k].mean(axis=1), 1)
    beyond = (scores - threshold) / scale
    # The logarithm keeps a row that is thousands of nats out from rounding to 0.
    falloff = np.exp(np.maximum(np.minimum(beyond, 0), -500 - np.log1p(np.abs(beyond))))
    shares = np.where(below > k, below / count, k / count * falloff)
    return np.where(np.isnan(scores), np.nan, shares)


def rank_on_cells(profile: Profile, scores: Floats) -> Floats:
    """The same for one column, from its cells' probabilities given each row, with no draws."""
    cells, p = profile.cells, profile.probabilities
    heights = np.log(p) - np.log(cells.masses) + cells.axis.log_base(cells.points)
    heights -= _log_widths(cells.axis, cells.points)
    scores = scores[:, None]
    # A cell is partly below a score that lies within the range of its own log density.
    spans = np.abs(np.gradient(heights, axis=1)) if p.shape[1] > 1 else 0 * heights
    smooth = cells.axis.splines is not None and not cells.axis.splines.measure.on_integers
    spans = np.minimum(spans, 1) * (cells.widths > 0) * smooth + 1e-9
    shares = np.clip((scores - heights + 2e-3 * (spans < 1e-8)) / spans + 0.5, 0, 1)
    lowest = heights.argmin(axis=1)[:, None]
    beyond = np.minimum(scores - np.take_along_axis(heights, lowest, axis=1), 0)
    floor = np.take_along_axis(p, lowest, axis=1) / 2 * np.exp(beyond)
    return np.maximum((p * shares).sum(axis=1), floor[:, 0])
