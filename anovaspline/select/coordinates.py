"""The scale on which a column's splines are laid out, and the range over which they vary."""

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.columns.scales import Coordinate, Scale
from anovaspline.columns.ties import Tally
from anovaspline.errors import DataError

_QUANTILES = 200
_PRICE_OF_BENDING = 0.03  # Nats per row that a bent scale must gain over the column's own.
_SHARE_EXPLAINED = 0.3
_TRIM, _PAD = 1e-3, 0.06


def _normality(scale: Scale, y: Floats) -> float:
    """The mean log-likelihood of y, up to a constant, if it is Gaussian on this scale."""
    return float(scale.log_slope(y).mean() - np.log(scale.unit * scale.forward(y).std()))


def choose_scale(name: str, tally: Tally, transform: str | None) -> Scale:
    """The column's own scale, or the asinh that makes it most nearly Gaussian.

    Ranks would do that better, but they close the gaps between clusters and turn smooth
    dependence into steps.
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
        return Scale(0.0, 1e-3 * float(tally.values[0]), bent=True)
    if transform in (None, "identity") or y[0] == y[-1]:
        return identity
    bent = [Scale(median, spread * b, bent=True) for b in (0.25, 0.5, 1, 2)]
    for δ in spread * np.geomspace(0.003, 3, 13):
        bent += [Scale(float(y[0] - δ), δ / 2, True), Scale(float(y[-1] + δ), δ / 2, True)]
    best = max(bent, key=lambda scale: _normality(scale, y))
    # A column that is far from Gaussian because it has clusters gains little by bending.
    gaps = (
        np.diff(best.forward(tally.quantile(*np.linspace(0.01, 0.99, 21)))) / best.forward(y).std()
    )
    remaining = (
        np.log(2 * np.pi * np.exp(1)) / 2 - 0.06 - np.log(np.maximum(20 * gaps, 1e-3)).mean()
    )
    gain = _normality(best, y) - _normality(identity, y)
    worth = gain > max(_PRICE_OF_BENDING + 1 / tally.n, _SHARE_EXPLAINED * (gain + remaining))
    return best if worth or transform == "asinh" else identity


def robust_coordinate(tally: Tally, scale: Scale, lower: float, upper: float) -> Coordinate:
    """A coordinate that spans the bulk of the data and a little more, but no wild value."""
    first, low, high, last = scale.forward(tally.quantile(_TRIM, 0.02, 0.98, 1 - _TRIM))
    if low == high:
        first, last = low, high = scale.forward(tally.values[[0, -1]])
    width = high - low
    ends = np.array([max(first, low - width), min(last, high + width)])
    ends = scale.inverse(ends + _PAD * (ends[1] - ends[0]) * np.array([-1, 1]))
    return Coordinate(scale, max(float(ends[0]), lower), min(float(ends[1]), upper))
