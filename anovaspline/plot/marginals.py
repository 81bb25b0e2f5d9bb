"""Each column's fitted distribution over its data."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from anovaspline.anova.coverage import Histogram
from anovaspline.arrays import nearest
from anovaspline.distribution.distribution import Marginal
from anovaspline.plot.labels import lay_out
from anovaspline.plot.style import DATA, FEW_POINTS, FIT, RAISE
from anovaspline.report.variables import Variable

_CURVE_POINTS, _NAMED_ATOMS = 240, 3
_DECADES = 4  # Of density, where a skewed column makes that axis logarithmic.


def draw_marginal(ax: Axes, variable: Variable, data: Histogram, fitted: Marginal | None) -> None:
    """Draw the data's histogram in grey, under the fitted density and each atom's probability."""
    axis = variable.axis
    at_atoms = fitted.probabilities[0, fitted.cells.is_atom] if fitted else data.atom_shares
    if variable.has_levels:
        shown, places = nearest(axis.atoms, variable.levels), np.arange(len(variable.levels))
        ax.barh(places, data.atom_shares[shown], 0.7, color=DATA)
        ax.plot(at_atoms[shown], places, "o", color=FIT, ms=5, visible=bool(fitted))
        lay_out(ax, "y", variable)
        ax.set_xlabel("probability", fontsize="small")
        return
    edges, scale = data.edges, variable.scale
    if len(edges):
        heights = data.shares / np.diff(edges)
        ax.stairs(heights, variable.places(edges), fill=True, color=DATA)
        if fitted:
            ends = np.array([edges[0], edges[-1] - 1e-9 * (edges[-1] - edges[0])])
            low, high = scale.forward(ends) if scale else ends
            even = np.linspace(low, high, _CURVE_POINTS)
            cuts = np.unique(axis.snap(scale.inverse(even) if scale else even))
            smooth = replace(fitted, probabilities=fitted.probabilities * ~fitted.cells.is_atom)
            x, marker = variable.places((cuts[1:] + cuts[:-1]) / 2), "o" * (len(cuts) < FEW_POINTS)
            density = np.diff(smooth.mass(cuts)) / np.diff(cuts)
            ax.plot(x, density, color=FIT, lw=1.4, marker=marker, ms=4)
        if scale and heights.any():
            ax.set_yscale("log")
            ax.set_ylim(
                max(heights[heights > 0].min() / 2, heights.max() / 10**_DECADES), 2 * heights.max()
            )
            ax.minorticks_off()
    for place in variable.places(axis.atoms):
        ax.axvline(place, ymax=0.6, color=RAISE, lw=1.3)
    texts, heaviest = variable.texts(axis.atoms), np.argsort(-at_atoms)[:_NAMED_ATOMS]
    lines = "\n".join(f"P({texts[k]}) = {at_atoms[k]:.2g}" for k in heaviest)
    ax.text(1, 1, lines, color=RAISE, transform=ax.transAxes, ha="right", va="top", size=7)
    lay_out(ax, "x", variable)
    ax.set_ylabel("density", fontsize="small")
