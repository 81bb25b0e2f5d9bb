"""Names, levels and ticks: how a column is laid along one side of a panel."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, Locator, MaxNLocator, MultipleLocator

from anovaspline.arrays import Floats
from anovaspline.axes.scales import Scale
from anovaspline.report.variables import MOST_LEVELS, Variable, number

type Side = Literal["x", "y"]

_TICKS = 5  # Along a bent scale, or a clock.
_CLOCK_STEPS = (5, 15, 60, 300, 900, 3600, 10_800, 21_600, 86_400)  # Seconds between round times.
_CROWDED = 34  # Levels with more letters than this, in all, are slanted under a panel.
_SLANT: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}


def literal(text: object) -> str:
    """Return a user's text for matplotlib: on one line, and with no dollar sign read as maths."""
    return " ".join(str(text).split()).replace("$", r"\$")


def _common_start(texts: Sequence[str]) -> int:
    differing = (k for k, letters in enumerate(zip(*texts, strict=False)) if len({*letters}) > 1)
    return next(differing, min(map(len, texts)))


def shortened(texts: Sequence[object], width: int) -> list[str]:
    """Return texts of about so many characters, cut in the middle, that all still differ.

    What they all begin or end with goes first. They stay longer if that is what tells them apart.
    """
    whole = cut = [" ".join(str(text).split()) for text in texts]
    if len(whole) > 1 and max(map(len, whole)) > width:
        head = _common_start(whole)
        tail = _common_start([text[head:][::-1] for text in whole])
        cut = ["…" + text[head - 3 :] for text in whole] if head > 6 else whole
        cut = [text[: 3 - tail] + "…" for text in cut] if tail > 6 else cut
    for limit in range(width, max(map(len, cut), default=0), 2):
        short = [t if len(t) <= limit else f"{t[: limit // 2]}…{t[1 - limit // 2 :]}" for t in cut]
        if len(set(short)) == len(set(cut)):
            return [*map(literal, short)]
    return [*map(literal, cut)]


def wrapped(text: str, width: int = 34) -> str:
    """Return a title or a name on at most three lines."""
    (short,) = shortened([text], 3 * width - 10)
    return textwrap.fill(short.replace(r"\$", "$"), width).replace("$", r"\$")


def level_names(variable: Variable, width: int = 18) -> list[str]:
    """Return the names of the levels that are shown."""
    return shortened(variable.texts(variable.levels), width)


class _RoundTicks(Locator):
    """The roundest numbers near evenly spaced points of a bent scale."""

    def __init__(self, scale: Scale, whole: bool) -> None:
        self.scale, self.whole = scale, whole

    def __call__(self) -> list[float]:
        assert self.axis is not None
        ends = self.scale.forward(np.sort(self.axis.get_view_interval()).astype(float))
        step = (ends[1] - ends[0]) / _TICKS
        starts = ends[0] + step * np.arange(_TICKS)
        lows, highs = (self.scale.inverse(starts + share * step) for share in (0.25, 0.75))
        lows[0], highs[-1] = self.scale.inverse(ends)
        ticks = map(_roundest, lows, highs, strict=True)
        return [tick for tick in ticks if not (self.whole and tick % 1)]


def _roundest(low: float, high: float) -> float:
    power = math.ceil(math.log10(max(abs(low), abs(high), 1e-300)))
    steps = (digit * 10.0**k for k in range(power, power - 15, -1) for digit in (1, 0.5, 0.2))
    return next((tick for step in steps if (tick := math.ceil(low / step) * step) <= high), low)


def lay_out(ax: Axes, side: Side, variable: Variable) -> None:
    """Put a column's name, and its scale or levels, along one side of a panel."""
    axis, name = (ax.xaxis if side == "x" else ax.yaxis), variable.name
    if variable.has_levels:
        names, count = level_names(variable), len(variable.levels)
        if count < len(variable.axis.atoms):
            name += f" ({count} commonest of {len(variable.axis.atoms):,})"
        every = math.ceil(count / MOST_LEVELS)
        crowded = side == "x" and max(map(len, names)) * len(names[::every]) > _CROWDED
        axis.set_ticks(range(0, count, every), names[::every], **(_SLANT if crowded else {}))
        limits = (-0.5, count - 0.5)
        getattr(ax, f"set_{side}lim")(
            limits[::-1] if side == "y" and not variable.is_ordered else limits
        )
    elif variable.codec.storage == "datetime":
        axis.set_major_locator(locator := dates.AutoDateLocator(maxticks=6, minticks=2))
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))
    else:
        axis.set_major_locator(MaxNLocator(5, integer=variable.codec.storage == "integer"))
        if scale := variable.scale:

            def forward(y: Floats) -> Floats:
                return np.arcsinh((y - scale.centre) / scale.unit)

            getattr(ax, f"set_{side}scale")("function", functions=(forward, scale.inverse))
            axis.set_major_locator(_RoundTicks(scale, variable.codec.storage == "integer"))
            getattr(ax, f"set_{side}margin")(0.01)
            axis.set_major_formatter(FuncFormatter(lambda y, _: number(y, 9)))
        if variable.codec.is_time:
            if not scale and (least := np.ptp(variable.axis.partition) / _TICKS) > 1:
                days = _CLOCK_STEPS[-1] * math.ceil(least / _CLOCK_STEPS[-1])
                step = next((step for step in _CLOCK_STEPS if step >= least), days)
                axis.set_major_locator(MultipleLocator(step))
            axis.set_major_formatter(FuncFormatter(lambda y, _: variable.texts([y])[0]))
    axis.set_label_text(wrapped(name, 36 if side == "x" else 28), fontsize="small")
