"""The probability of a lower density, estimated from draws."""

import numpy as np

from anovaspline.arrays import Floats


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
