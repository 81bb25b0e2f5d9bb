"""What the figures share: colours, grids of panels, and text that stays text."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from anovaspline.plot.fonts import add_fallbacks

INK, FIT, RAISE, DATA = "#27303a", "#2166ac", "#b2182b", "#c9ced6"
FEW_POINTS = 15  # A curve through fewer points than this has a marker on each.
_MAX_TICKS = 12


def literal(text: object, width: int = 30) -> str:
    """Return a user's text for matplotlib: short, and with no dollar sign read as mathematics."""
    shown = " ".join(str(text).split())
    return (shown if len(shown) <= width else shown[: width - 1] + "…").replace("$", r"\$")


def term_title(names: Sequence[object]) -> str:
    """Return a term's columns as a title that fits a panel."""
    return textwrap.fill(" × ".join(literal(name, 24) for name in names), 34)


class Page(Figure):
    """A figure that pyplot does not hold on to, and that shows itself in a notebook."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def draw(self, renderer: RendererBase) -> None:
        """Draw the figure, with other installed fonts for the characters that its own lacks."""
        add_fallbacks(self.findobj(Text))
        super().draw(renderer)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=100)
        return image.getvalue()

    def show(self, warn: bool = True) -> None:
        """Open the figure in a window."""
        from matplotlib import pyplot

        pyplot.figure(self)
        pyplot.show()


def panels(page: Any, count: int, across: int) -> list[Axes]:
    """Return a grid of `count` plain panels."""
    grid = page.add_gridspec(math.ceil(count / across), across)
    return [plain(page.add_subplot(grid[k])) for k in range(count)]


def plain(ax: Axes) -> Axes:
    """Return the panel without its box."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.locator_params(axis="x", nbins=5)
    ax.tick_params(labelsize=8, length=2, colors=INK)
    return ax


def across_for(count: int) -> int:
    """Return how many panels to put in a row."""
    return min(count, 4 if count <= 16 else 5) or 1


def positions(axis: Any, values: Any, labelled: bool) -> Any:
    """Return where to draw a coordinate. Labels go at 0, 1, …, and are written on the axis."""
    values = np.asarray(values)
    if not labelled:
        if values.dtype.kind == "M":
            axis.set_major_locator(locator := dates.AutoDateLocator(maxticks=5, minticks=2))
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))
            return dates.date2num(values)
        if values.dtype.kind == "f" and 1 < len(values) < 30 and (np.diff(values) == 1).all():
            axis.set_major_locator(MaxNLocator(6, integer=True))
        return values / np.timedelta64(1, "s") if values.dtype.kind == "m" else values
    ticks = np.arange(0, len(values), math.ceil(len(values) / _MAX_TICKS))
    labels = [literal(values[k], 12) for k in ticks]
    crowded = axis.axis_name == "x" and max(map(len, labels)) * len(labels) > 30
    slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(ticks, labels, **slant)
    return np.arange(len(values))
