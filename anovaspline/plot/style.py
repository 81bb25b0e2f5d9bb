"""What the figures share: colours, the page, and its grid of panels."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text

from anovaspline.errors import DataError
from anovaspline.plot.fonts import add_fallbacks
from anovaspline.plot.labels import shortened, wrapped

INK, FIT, RAISE, DATA = "#27303a", "#2166ac", "#b2182b", "#c9ced6"
# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
LEVELS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b5a800", "#555555")
FEW_POINTS = 15  # A curve through fewer points than this has a marker on each.
PANEL = 3.7, 2.9  # Inches.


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


def panels(count: int, ax: Any, size: tuple[float, float] = PANEL, across: int = 0) -> list[Axes]:
    """Return so many panels: the user's `ax`, which is one or several, or those of a new page."""
    if ax is not None:
        if len(axes := list(np.ravel(ax))) < count:
            raise DataError(
                f"This figure has {count} panels, and ax= has {len(axes)}. Pass {count}."
            )
        return axes[:count]
    across = across or (count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4)
    down = math.ceil(count / across)
    page = Page(size[0] * across, size[1] * down)
    grid = page.add_gridspec(down, across)
    axes = [page.add_subplot(grid[k]) for k in range(count)]
    for own in axes:
        own.spines[["top", "right"]].set_visible(False)
        own.tick_params(labelsize="small", length=2.5, color=INK)
    return axes


def figure_of(axes: Sequence[Axes]) -> Figure:
    """Return the whole figure of some panels. One that the user made gets its fonts now."""
    figure = axes[0].get_figure(root=True)
    assert figure is not None
    if not isinstance(figure, Page):
        add_fallbacks([text for ax in axes for text in ax.findobj(Text)])
    return figure


def colours_for(count: int, ordered: bool) -> list[str]:
    """Return a colour for each of so many levels: from light to dark if they have an order."""
    if ordered and count > 2:
        return [*map(to_hex, colormaps["viridis"](np.linspace(0.9, 0, count)))]
    return [*LEVELS[:count]]


def title(ax: Axes, text: str) -> None:
    """Put a title on a panel."""
    ax.set_title(wrapped(text), fontsize="medium")


def legend(ax: Axes, handles: Sequence[Artist], names: Sequence[str], heading: str) -> None:
    """Put a key to some levels beside a panel."""
    ax.legend(
        handles,
        names,
        title=shortened([heading], 18)[0],
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
        fontsize="x-small",
        title_fontsize="x-small",
        alignment="left",
        handlelength=1.1,
        borderaxespad=0.2,
    )
