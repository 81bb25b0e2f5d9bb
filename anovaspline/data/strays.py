"""Stray values: the few that lie beyond a gap which no tail of their column would leave.

A fitted tail stretches to reach them, as the likelihood demands. A score of how unusual a row is
must not then take them for ordinary.
"""

import numpy as np

from anovaspline.arrays import Floats

MOST_STRAYS = 0.01  # The share of a column that may be stray at each end. More are a cluster.
_TAIL = 0.03  # The share of a column, inside a gap, that shows how its tail falls off,
_FEWEST = 20  # and the fewest values that can.
_FALSE_ALARMS = 0.01  # The chance that an exponential tail gets a fence.


def fence(t: Floats) -> float:
    """Return the point above which some increasing, distinct values are stray, or infinity.

    In an exponential tail, k times the gap below the k-th greatest value is exponential with the
    same mean for every k (Rényi's representation). So each is compared with those further in.
    """
    most, inner = int(MOST_STRAYS * len(t)) + 1, max(int(_TAIL * len(t)), _FEWEST)
    # The ratio to an estimated mean has the tail (1 + x / inner)^−inner.
    critical, point = inner * ((most / _FALSE_ALARMS) ** (1 / inner) - 1), np.inf
    while most and len(t) >= 4 * (most + inner):
        top = t[: -most - inner - 2 : -1]
        spacings = -np.diff(top) * np.arange(1, len(top))
        ratios = spacings[:most] / (
            np.convolve(spacings[1:], np.ones(inner), "valid") / inner + 1e-300
        )
        if ratios[k := int(ratios.argmax())] <= critical:
            break
        # The values beyond the widest gap go, and the rest are counted from the top again.
        point, t, most = float(top[k : k + 2].mean()), t[: -k - 1], most - k - 1
    return point
