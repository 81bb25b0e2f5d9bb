"""Components: curves with bands, heat maps, tables of levels, and slices of larger terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from anovaspline.anova import components
from anovaspline.anova.bands import standard_errors
from anovaspline.anova.coverage import MAX_COUNT, Histogram
from anovaspline.anova.record import Record
from anovaspline.arrays import Bools, Floats
from anovaspline.plot import style
from anovaspline.plot.labels import lay_out, level_names
from anovaspline.plot.style import DATA, FEW_POINTS, FIT, INK, LEVELS
from anovaspline.report.grid import make_grid
from anovaspline.report.variables import Variable
from anovaspline.space.design import Subset

_SLICES = 4  # A term of three or more columns is shown as at most this many panels.
_TRIPLE_GRID = 33  # Points along each axis of such a term.
_Z = 1.96  # A pointwise 95% band reaches this many standard errors to each side.
_ALIKE = 3  # Heat maps whose sizes are within this factor of the typical one share its colours.
_MOST_WRITTEN = 12  # The most levels along a table that leave room to write its counts.
_NATS = "log density (nats)"


@dataclass(frozen=True, eq=False)
class Panel:
    """A component φ of one or two `variables`, on the product of their `grids`.

    It has `errors`, and is `supported` where there are data. Two variables with levels also have
    the `counts` of their rows, and a single one has its `histogram`.
    """

    title: str
    variables: list[Variable]
    grids: list[Floats]
    φ: Floats
    errors: Floats
    supported: Bools
    counts: Floats | None = None
    histogram: Histogram | None = None

    @classmethod
    def of(cls, record: Record, term: Subset, measure: str) -> list[Self]:
        """Return a term's panel, or its slices. Its columns are in the order of the term."""
        axes, ordered = record.estimate.space.axes, tuple(sorted(term))
        variables = {j: Variable(record.codecs[j], axes[j]) for j in term}
        grid = make_grid(record, [ordered], _TRIPLE_GRID if len(term) > 2 else None)
        grid |= {j: variable.levels for j, variable in variables.items() if variable.has_levels}
        points = {j: record.codecs[j].wrap(y) for j, y in grid.items()}
        arrays = [
            components.on_grid(record, ordered, points, measure),
            standard_errors(record, ordered, points, measure),
            record.coverage.supported(axes, ordered, [points[j] for j in ordered]),
        ]
        if all(variable.has_levels for variable in variables.values()):
            places = np.ix_(*(axes[j].runs(points[j])[0] for j in ordered))
            arrays.append(record.coverage.counts[ordered][places])
        φ, errors, supported, *counts = (a.transpose([*map(ordered.index, term)]) for a in arrays)
        name, histogram = " × ".join(record.names(term)), record.coverage.histograms[term[0]]
        whole = cls(name, [*variables.values()], [grid[j] for j in term], φ, errors, supported)
        return replace(whole, counts=counts[0] if counts else None, histogram=histogram)._slices()

    def _at(self, k: int, place: int) -> Self:
        (value,) = self.variables[k].texts(self.grids[k][[place]])
        φ, errors, supported = (
            np.moveaxis(a, k, 0)[place] for a in (self.φ, self.errors, self.supported)
        )
        return type(self)(
            f"{self.title}, at {self.variables[k].name} = {value}",
            self.variables[:k] + self.variables[k + 1 :],
            self.grids[:k] + self.grids[k + 1 :],
            φ,
            errors,
            supported,
            None if self.counts is None else np.moveaxis(self.counts, k, 0)[place],
        )

    def _slices(self) -> list[Self]:
        """Cut the shortest axis at evenly spaced quantiles of the cells that have data.

        In a term of over three columns, others are held where they have the most such cells.
        """
        if self.φ.ndim <= 2:
            return [self]
        k = int(np.argmin(self.φ.shape))
        covered = np.moveaxis(self.supported, k, 0).reshape(self.φ.shape[k], -1).sum(axis=1)
        if self.φ.ndim > 3:
            return self._at(k, int(covered.argmax()))._slices()
        marks = (np.arange(_SLICES) + 0.5) / _SLICES * covered.sum()
        places = (
            range(len(covered))
            if len(covered) <= _SLICES
            else np.searchsorted(covered.cumsum(), marks)
        )
        return [self._at(k, int(place)) for place in np.unique(places)]

    @property
    def flipped(self) -> Self:
        """The same pair the other way round."""
        counts = None if self.counts is None else self.counts.T
        arrays = self.φ.T, self.errors.T, self.supported.T, counts
        return type(self)(self.title, self.variables[::-1], self.grids[::-1], *arrays)

    @property
    def reach(self) -> float:
        """The size of the component: that of nearly all the cells that are shown."""
        shown = np.abs(self.φ[np.isfinite(self.φ) & (self.supported | (self.counts is not None))])
        return max(float(np.quantile(shown, 0.95)) if shown.size else 0.0, 0.02)

    @property
    def is_map(self) -> bool:
        """Whether it is drawn in colours, and not as curves."""
        return self.φ.ndim == 2 and sum(v.has_levels for v in self.variables) != 1


def draw_components(axes: Sequence[Axes], panels: Sequence[Panel]) -> None:
    """Draw each panel. Heat maps of like size share a range of colours, and others keep theirs."""
    reaches = [panel.reach for panel in panels if panel.is_map]
    typical = float(np.median(reaches)) if reaches else 1.0
    alike = [reach for reach in reaches if 1 / _ALIKE < (reach / typical) ** 2 < _ALIKE]
    for ax, panel in zip(axes, panels, strict=True):
        if panel.φ.ndim == 1:
            (_level_effects if panel.variables[0].has_levels else _main_effect)(ax, panel)
        elif not panel.is_map:
            _curves(ax, panel if panel.variables[0].has_levels else panel.flipped)
        else:
            limit = max(alike) if panel.reach in alike else panel.reach
            (_heat_map if panel.counts is None else _table)(ax, panel, limit)
        style.title(ax, panel.title)


def _limits(panel: Panel) -> tuple[float, float]:
    """Far from the data a component can be huge, and must not flatten the part that matters."""
    near = np.isfinite(panel.φ) & (panel.supported | (not panel.supported.any()))
    pad = float(np.nanmedian(_Z * panel.errors[near])) + 0.05
    least, most = np.quantile(panel.φ[near], [0.01, 0.99] if near.sum() > 50 else [0, 1])
    return least - pad - 0.05 * (most - least), most + pad + 0.05 * (most - least)


def _curve(ax: Axes, variable: Variable, y: Floats, φ: Floats, errors: Floats, colour: str) -> None:
    """Draw a curve with its band, and a point with its interval at each atom."""
    x, half, atom = variable.places(y), _Z * errors, variable.axis.atom_index(y) >= 0
    marker = "o" if len(y) < FEW_POINTS else None
    ax.plot(x[~atom], φ[~atom], color=colour, lw=1.6, marker=marker, ms=3)
    ax.fill_between(x[~atom], (φ - half)[~atom], (φ + half)[~atom], color=colour, alpha=0.18, lw=0)
    if atom.any():
        ax.errorbar(x[atom], φ[atom], half[atom], fmt="o", color=colour, ms=4, lw=1.2)


def _main_effect(ax: Axes, panel: Panel) -> None:
    (variable,), (y,), histogram = panel.variables, panel.grids, panel.histogram
    low, high = _limits(panel)
    _curve(ax, variable, y, panel.φ, panel.errors, FIT)
    if histogram and histogram.shares.any():
        edges, scale = histogram.edges, variable.scale
        heights = histogram.shares / np.diff(scale.forward(edges) if scale else edges)
        heights, places = 0.16 * heights / heights.max(), variable.places(edges)
        along_the_foot = ax.get_xaxis_transform()
        ax.stairs(heights, places, fill=True, color=DATA, transform=along_the_foot, zorder=0)
    ax.axhline(0, color=DATA, lw=0.8, zorder=0)
    lay_out(ax, "x", variable)
    ax.set_ylim(low - 0.22 * (high - low), high)
    ax.set_ylabel(_NATS, fontsize="small")


def _level_effects(ax: Axes, panel: Panel) -> None:
    places = np.arange(len(panel.φ))
    ax.errorbar(panel.φ, places, xerr=_Z * panel.errors, fmt="o", color=FIT, ms=4, lw=1.2)
    ax.axvline(0, color=DATA, lw=0.8, zorder=0)
    lay_out(ax, "y", panel.variables[0])
    ax.set_xlim(_limits(panel))
    ax.set_xlabel(_NATS, fontsize="small")


def _curves(ax: Axes, panel: Panel) -> None:
    """Draw a curve for each level where it has data. Of many, the commonest get colours."""
    (label, variable), y = panel.variables, panel.grids[1]
    many = len(label.levels) > len(LEVELS)
    coloured = np.sort(np.argsort(-label.shares, kind="stable")[: len(LEVELS) - 2 * many])
    φ, handles = np.where(panel.supported, panel.φ, np.nan), []
    colours = style.colours_for(len(coloured), label.is_ordered)
    for k, colour in zip(coloured, colours, strict=True):
        _curve(ax, variable, y, φ[k], panel.errors[k], colour)
        handles.append(Line2D([], [], color=colour, lw=2))
    for k in np.setdiff1d(range(len(φ)), coloured):
        ax.plot(variable.places(y), φ[k], color=DATA, lw=0.8, zorder=0)
    ax.axhline(0, color=DATA, lw=0.8, zorder=0)
    names = [level_names(label)[k] for k in coloured]
    style.legend(
        ax, [*handles, *[Line2D([], [], color=DATA)] * many], names + ["others"] * many, label.name
    )
    lay_out(ax, "x", variable)
    ax.set_ylim(_limits(panel))
    ax.set_ylabel(_NATS, fontsize="small")


def _coloured(ax: Axes, panel: Panel, φ: Floats, limit: float, label: str) -> None:
    x, y = map(Variable.places, panel.variables, panel.grids, strict=True)
    palette = colormaps["RdBu_r"].with_extremes(bad="#d9dce1")
    mesh = ax.pcolormesh(
        x, y, φ.T, shading="nearest", cmap=palette, vmin=-limit, vmax=limit, rasterized=True
    )
    bar = ax.figure.colorbar(
        mesh, ax=ax, extend="both", aspect=22, pad=0.02, ticks=MaxNLocator(5, symmetric=True)
    )
    bar.set_label(label, fontsize="x-small")
    bar.ax.tick_params(labelsize="x-small", length=2)
    lay_out(ax, "x", panel.variables[0])
    lay_out(ax, "y", panel.variables[1])


def _heat_map(ax: Axes, panel: Panel, limit: float) -> None:
    _coloured(ax, panel, np.where(panel.supported, panel.φ, np.nan), limit, "nats (grey: no data)")
    for side, variable, y in zip("xy", panel.variables, panel.grids, strict=True):
        getattr(ax, f"set_{side}lim")(variable.places(y[[0, -1]]))


def _table(ax: Axes, panel: Panel, limit: float) -> None:
    """Colour every combination, since the empty ones hold most of such a component."""
    assert panel.counts is not None
    written = max(panel.counts.shape) <= _MOST_WRITTEN
    _coloured(ax, panel, panel.φ, limit, f"nats ({'figures: rows; ' * written}×: none)")
    for (a, b), count in np.ndenumerate(panel.counts):
        if count and not written:
            continue
        text = "×" if not count else f"{count:.0f}" if count < MAX_COUNT else "1k+"
        colour = "white" if abs(panel.φ[a, b]) > 0.6 * limit else INK
        size = "small" if max(panel.φ.shape) <= 5 else "xx-small"
        ax.text(a, b, text, ha="center", va="center", color=colour, fontsize=size, in_layout=False)
