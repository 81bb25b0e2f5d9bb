"""Main effects as curves with bands, pairs as heat maps, and larger terms as slices."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from anovaspline.plot import style
from anovaspline.plot.style import DATA, FEW_POINTS, FIT, Page, literal, positions

_SLICES = 4  # A term of three or more columns is shown as at most this many heat maps.
_Z = 1.96  # A pointwise 95% band reaches this many standard errors to each side.


def draw_components(components: Sequence[xr.DataArray], margins: Mapping[str, xr.Dataset]) -> Page:
    """Draw all the components, with one range of colours for the interactions."""
    mains = [φ for φ in components if φ.ndim == 1]
    maps = [piece for φ in components if φ.ndim > 1 for piece in _slices(φ, margins)]
    across = style.across_for(max(len(mains), len(maps)))
    heights = [2.1 * math.ceil(len(mains) / across), 2.5 * math.ceil(len(maps) / across)]
    heights = [height for height in heights if height]
    page = Page(max(2.9 * across, 4.5), sum(heights) + 0.3)
    parts = page.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    if mains:
        for ax, φ in zip(style.panels(parts[0], len(mains), across), mains, strict=True):
            _main_effect(ax, φ, margins[str(φ.dims[0])])
        parts[0].supylabel("log density (nats)", fontsize=9)
    if maps:
        # The typical panel sets the range, or one thin ridge would leave all the others blank.
        shown = [np.abs(φ.values[φ.phi_support.values]) for φ, _ in maps]
        reaches = [np.quantile(values, 0.9) for values in shown if values.size] or [1.0]
        limit = max(float(min(1.5 * np.median(reaches), max(reaches))), 0.05)
        palette = colormaps["RdBu_r"].with_extremes(bad="#b4b8be")
        colours = ScalarMappable(Normalize(-limit, limit), palette)
        axes = style.panels(parts[-1], len(maps), across)
        for ax, (φ, title) in zip(axes, maps, strict=True):
            _heat_map(ax, φ, title, colours, margins)
        bar = parts[-1].colorbar(colours, ax=axes[:across], extend="both", aspect=18, pad=0.015)
        bar.set_label("nats (grey: no data)", fontsize=9)
        bar.ax.tick_params(labelsize=8)
    return page


def _main_effect(ax: Axes, φ: xr.DataArray, margin: xr.Dataset) -> None:
    values = φ[φ.dims[0]].values
    x, half = positions(ax.xaxis, values, margin.labelled), _Z * φ.phi_stderr.values
    atom = np.isin(values, margin.atom.values)
    strip = ax.inset_axes((0, 0, 1, 0.2), sharex=ax, zorder=0)
    strip.set_axis_off()
    if atom.any():
        ax.errorbar(x[atom], φ.values[atom], half[atom], fmt="o", color=FIT, ms=4, lw=1.2)
    if margin.labelled:
        strip.bar(np.arange(len(margin.observed)), margin.observed, color=DATA, width=0.6)
    elif not atom.all():
        edges = positions(ax.xaxis, margin.edge, False)
        strip.stairs(margin.histogram, edges, fill=True, color=DATA)
        y, half = φ.values[~atom], half[~atom]
        ax.fill_between(x[~atom], y - half, y + half, color=FIT, alpha=0.2, lw=0)
        ax.plot(x[~atom], y, color=FIT, lw=1.5, marker="o" if len(y) < FEW_POINTS else None, ms=3)
    # Far from the data a component can be huge, and must not flatten the part that matters.
    near = φ.where(φ.phi_support & np.isfinite(φ)) if φ.phi_support.any() else φ
    pad = float(np.nanmedian(_Z * φ.phi_stderr))
    least, most = np.nanquantile(near, [0.02, 0.98] if near.size > 50 else [0, 1])
    low, high = least - pad - 0.05, most + pad + 0.05
    ax.set_ylim(low - 0.3 * (high - low), high + 0.08 * (high - low))
    ax.axhline(0, color=DATA, lw=0.8, zorder=0)
    ax.set_title(style.term_title(φ.dims), fontsize=9)


def _slices(φ: xr.DataArray, margins: Mapping[str, xr.Dataset]) -> list[tuple[xr.DataArray, str]]:
    """Return titled heat maps: a pair itself, or slices of a larger term where it has data.

    The two longest axes are drawn. The shortest is cut at evenly spaced quantiles of the cells that
    have data, and any other is held at the value with the most such cells.
    """
    title = style.term_title(φ.dims)
    if φ.ndim == 2:
        return [(φ, title)]
    along, *others = sorted(φ.dims, key=lambda name: φ.sizes[name])[:-2]
    for name in others:
        best = int(φ.phi_support.sum([d for d in φ.dims if d != name]).values.argmax())
        title += f"\n{literal(name, 16)} = {_value(φ[name].values[best])}"
        φ = φ.isel({name: best})
    covered = np.cumsum(φ.phi_support.sum([d for d in φ.dims if d != along]).values + 1e-9)
    quantiles = np.searchsorted(covered, (np.arange(_SLICES) + 0.5) / _SLICES * covered[-1])
    chosen = np.arange(len(covered)) if len(covered) <= _SLICES else np.unique(quantiles)
    return [
        (φ.isel({along: k}), f"{title}\nat {literal(along, 16)} = {_value(φ[along].values[k])}")
        for k in chosen
    ]


def _value(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, np.floating) else literal(value, 16)


def _heat_map(
    ax: Axes, φ: xr.DataArray, title: str, colours: Any, margins: Mapping[str, xr.Dataset]
) -> None:
    # Labels read better down the side.
    first, second = sorted(map(str, φ.dims), key=lambda name: margins[name].labelled)
    x = positions(ax.xaxis, φ[first].values, margins[first].labelled)
    y = positions(ax.yaxis, φ[second].values, margins[second].labelled)
    values = φ.where(φ.phi_support).transpose(second, first).values
    norm, cmap = colours.norm, colours.cmap
    ax.pcolormesh(x, y, values, shading="nearest", norm=norm, cmap=cmap, rasterized=True)
    ax.set_title(title, fontsize=8.5)
    ax.set_xlabel(literal(first), fontsize=8, labelpad=1)
    ax.set_ylabel(literal(second, 24), fontsize=8, labelpad=1)
