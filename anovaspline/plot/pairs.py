"""Two columns as a person first asks of them: their rows, and each one given the other."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from scipy.ndimage import gaussian_filter1d

from anovaspline.arrays import Floats
from anovaspline.plot import style
from anovaspline.plot.labels import lay_out, level_names
from anovaspline.plot.style import DATA, FIT, INK, LEVELS
from anovaspline.report.variables import Variable, crossed

_POINTS = 2000  # The most rows in a scatter plot.
_BINS, _SMOOTHING = 40, 1.0  # Equally full bins along a number, and the blur across them, in bins.
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_SHAPE_BINS, _SHAPE_SMOOTHING = 80, 1.5  # The same for the shape of a number within one level.
_FEWEST = 20  # Draws that can show a shape.


def draw_rows(ax: Axes, a: Variable, x: Floats, b: Variable, y: Floats) -> None:
    """Draw some rows as points, spread at random within each level."""
    rng = np.random.default_rng(0)
    some = rng.permutation(len(x))[:_POINTS]
    across, up = (
        v.places(values[some]) + v.has_levels * rng.uniform(-0.33, 0.33, len(some))
        for v, values in ((a, x), (b, y))
    )
    ax.plot(across, up, ".", color=INK, ms=3.5, mew=0, alpha=0.55 if len(some) < 600 else 0.3)
    lay_out(ax, "x", a)
    lay_out(ax, "y", b)


def draw_given(ax: Axes, a: Variable, x: Floats, b: Variable, y: Floats) -> None:
    """Draw the distribution of b given a, from the values x and y of many draws."""
    if a.has_levels:
        (_level_shares if b.has_levels else _shapes)(ax, a, x, b, y)
    else:
        (_shares_along if b.has_levels else _bands)(ax, a, x, b, y)
    style.title(ax, f"{b.name} given {a.name}")


def _binned(x: Floats) -> tuple[Floats, list[Floats]]:
    """Return the middles of equally full bins, and the draws in each. Ties stay together."""
    bins = np.searchsorted(np.quantile(x, np.arange(1, _BINS) / _BINS), x)
    members = [np.flatnonzero(bins == k) for k in np.unique(bins)]
    return np.array([np.median(x[own]) for own in members]), members


def _smoothed(values: Floats) -> Floats:
    """Blur along the bins. Reflecting each end through itself keeps the slope there."""
    pad = int(4 * _SMOOTHING)
    if len(values) < _BINS / 2:  # Such bins hold tied values, and many draws each.
        return values
    padded = np.pad(values, ((pad, pad), (0, 0)), "reflect", reflect_type="odd")
    return gaussian_filter1d(padded, _SMOOTHING, axis=0)[pad:-pad]


def _bands(ax: Axes, a: Variable, x: Floats, b: Variable, y: Floats) -> None:
    middles, members = _binned(x)
    q = np.array([np.quantile(b.unrolled(y[own]), _QUANTILES) for own in members])
    if b.period:  # The bands run on past the end of the cycle, and do not jump.
        q += (np.unwrap(q[:, 2], period=b.period) - q[:, 2])[:, None]
    q = b.places(_smoothed(q)).T
    places = a.places(middles)
    handles = [
        *ax.plot(places, q[2], color=FIT, lw=1.8),
        ax.fill_between(places, q[1], q[3], color=FIT, alpha=0.3, lw=0),
        ax.fill_between(places, q[0], q[4], color=FIT, alpha=0.14, lw=0),
    ]
    style.legend(ax, handles, ["median", "50%", "90%"], "")
    lay_out(ax, "x", a)
    lay_out(ax, "y", b)


def _shapes(ax: Axes, a: Variable, x: Floats, b: Variable, y: Floats) -> None:
    scale, codes = b.scale, a.codes(x)
    t = scale.forward(y) if scale else y
    low, high = np.quantile(t, [0.002, 0.998])
    edges = np.linspace(low, high, _SHAPE_BINS + 1)
    middles = (edges[1:] + edges[:-1]) / 2
    places = b.places(scale.inverse(middles) if scale else middles)
    # Whole numbers would show as a comb, unless they are blurred over their own spacing.
    blur = max(_SHAPE_SMOOTHING, 0.6 * _SHAPE_BINS / len(np.unique(t)))
    for k in np.flatnonzero(np.bincount(codes + 1)[1:] >= _FEWEST):
        own = t[codes == k]
        heights = gaussian_filter1d(
            np.histogram(own, edges)[0] * 1.0, blur * max(1, (500 / len(own)) ** 0.2)
        )
        heights *= 0.44 / max(heights.max(), 1e-9)
        ax.fill_between(places, k - heights, k + heights, color=FIT, alpha=0.3, lw=0)
        q = b.places(np.quantile(y[codes == k], _QUANTILES))
        ax.plot(q[[1, 3]], [k, k], color=FIT, lw=2)
        ax.plot(q[2], k, "o", color=FIT, mec="white", ms=5.5)
    lay_out(ax, "x", b)
    lay_out(ax, "y", a)


def _stacked(b: Variable, shares: Floats) -> tuple[Floats, list[str], list[str]]:
    """Return the shares (places, levels) of the levels that get a colour, and then of the rest."""
    kept = np.arange(len(b.levels))
    if len(kept) > len(LEVELS) + 4 * b.is_ordered:
        kept = np.sort(np.argsort(-b.shares, kind="stable")[: len(LEVELS) - 1])
    names, colours = [level_names(b)[k] for k in kept], style.colours_for(len(kept), b.is_ordered)
    if len(kept) == len(b.axis.atoms):
        return shares, names, colours
    rest = 1 - shares[:, kept].sum(axis=1)
    return np.c_[shares[:, kept], rest], [*names, "others"], [*colours, DATA]


def _key(ax: Axes, b: Variable, names: list[str], colours: list[str]) -> None:
    style.legend(ax, [Patch(color=colour) for colour in colours], names, b.name)


def _shares_along(ax: Axes, a: Variable, x: Floats, b: Variable, y: Floats) -> None:
    middles, members = _binned(x)
    shares = np.array([(y[own, None] == b.levels).mean(axis=0) for own in members])
    shares, names, colours = _stacked(b, _smoothed(shares).clip(0, 1))
    ax.stackplot(a.places(middles), shares.T, colors=colours, lw=0)
    _key(ax, b, names[::-1], colours[::-1])
    lay_out(ax, "x", a)
    ax.margins(x=0)
    ax.set_ylim(0, 1)
    ax.set_ylabel("probability", fontsize="small")


def _level_shares(ax: Axes, a: Variable, x: Floats, b: Variable, y: Floats) -> None:
    totals = np.maximum((x[:, None] == a.levels).sum(axis=0), 1)
    shares, names, colours = _stacked(b, crossed(a, x, b, y) / totals[:, None])
    for own, left, colour in zip(
        shares.T, (shares.cumsum(axis=1) - shares).T, colours, strict=True
    ):
        ax.barh(range(len(own)), own, 0.75, left, color=colour)
    _key(ax, b, names, colours)
    lay_out(ax, "y", a)
    ax.set_xlim(0, 1)
    ax.set_xlabel("probability", fontsize="small")
