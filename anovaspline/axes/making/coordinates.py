"""The scale on which a column's splines are laid out, and the range over which they vary."""

from collections.abc import Sequence

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.axes.scales import Coordinate, Scale
from anovaspline.data.ties import Tally
from anovaspline.errors import DataError

_QUANTILES = 200  # So many stand in for the column while scales are compared.
# The rival scales, in IQRs: the units of those centred on the median, which draw in both tails,
# and the distances beyond an end of those that are nearly a logarithm, which draw in one.
_UNITS, _OFFSETS = (0.25, 0.5, 1, 2), np.geomspace(0.003, 3, 13)
_LOG_UNIT = 1e-3  # With a unit of this share of the least value, asinh is a logarithm to 10⁻⁶.
_BULK = 0.02  # A value is wild if it is further from the central 96% than their own width.

# The figures below are for 119 fits to pairs of benchmark columns, in held-out nats a row. Without
# any one of these constants the mean stays within two standard errors, but single fits move.

# The nats a row that a bent scale must gain over the column's own. It moves 11 fits, by up to 0.02.
_PRICE_OF_BENDING = 0.03
# The share of the divergence from a Gaussian that bending must remove. It moves 16, by up to 0.17.
_SHARE_EXPLAINED = 0.3
# Gaps that omit 1% of each tail understate a Gaussian's entropy by 0.07, and this restores most of
# that. It moves 17 fits, by up to 0.12.
_TRIMMED_ENTROPY = 0.06
# The share of each tail that the coordinate leaves out. It moves 29 fits, by up to 0.04.
_TRIM = 1e-3
# The share of its width by which each end is then extended. It moves every fit, by up to 0.37.
_PAD = 0.06


def _normalities(scales: Sequence[Scale], y: Floats) -> Floats:
    """Return the mean log-likelihood of y, up to a constant, if it is Gaussian on each scale."""
    log_slopes = np.array([scale.log_slope(y) for scale in scales]).mean(axis=1)
    spreads = np.array([scale.forward(y) for scale in scales]).std(axis=1)
    return log_slopes - np.log(spreads * [scale.unit for scale in scales])


def choose_scale(name: str, tally: Tally, transform: str | None) -> Scale:
    """Return the column's own scale, or the asinh that makes it most nearly Gaussian.

    Ranks would do that better, but they close the gaps between clusters and turn smooth
    dependence into jumps.
    """
    count = int(min(max(tally.n, 2), _QUANTILES))
    y = tally.quantile(*((np.arange(count) + 0.5) / count))
    low, median, high = tally.quantile(0.25, 0.5, 0.75).tolist()
    spread = high - low or float(np.ptp(tally.values))
    identity = Scale(median, spread)
    if transform == "log":
        if tally.values[0] <= 0:
            raise DataError(
                f"Column {name!r} holds {tally.values[0]}, which has no logarithm. "
                "Use transform='asinh'."
            )
        return Scale(0.0, _LOG_UNIT * float(tally.values[0]), bent=True)
    if transform in (None, "identity") or y[0] == y[-1]:
        return identity
    bent = [Scale(median, spread * b, bent=True) for b in _UNITS]
    for δ in spread * _OFFSETS:
        bent += [Scale(float(y[0] - δ), δ / 2, True), Scale(float(y[-1] + δ), δ / 2, True)]
    gains = _normalities(bent, y) - _normalities([identity], y)
    best, gain = bent[gains.argmax()], gains.max()
    # A column that is far from Gaussian because it has clusters gains little by bending.
    # The divergence that remains is a Gaussian's entropy less the column's, found from 20 gaps.
    gaps = np.diff(best.forward(tally.quantile(*np.linspace(0.01, 0.99, 21))))
    entropy = np.log(np.maximum(20 * gaps / best.forward(y).std(), 1e-3)).mean()
    remaining = np.log(2 * np.pi * np.e) / 2 - _TRIMMED_ENTROPY - entropy
    worth = gain > max(_PRICE_OF_BENDING + 1 / tally.n, _SHARE_EXPLAINED * (gain + remaining))
    return best if worth or transform == "asinh" else identity


def robust_coordinate(tally: Tally, scale: Scale, lower: float, upper: float) -> Coordinate:
    """Return a coordinate that spans the bulk of the data and a little more, but no wild value."""
    first, low, high, last = scale.forward(tally.quantile(_TRIM, _BULK, 1 - _BULK, 1 - _TRIM))
    if low == high:
        first, last = low, high = scale.forward(tally.values[[0, -1]])
    width = high - low
    ends = np.array([max(first, low - width), min(last, high + width)])
    ends = scale.inverse(ends + _PAD * (ends[1] - ends[0]) * np.array([-1, 1]))
    return Coordinate(scale, max(float(ends[0]), lower), min(float(ends[1]), upper))
