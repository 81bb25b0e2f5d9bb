"""The interaction graph, the marginals, the selection path and one row's explanation."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.collections import LineCollection
from scipy.sparse import csgraph

from anovaspline.plot import style
from anovaspline.plot.style import DATA, FEW_POINTS, FIT, INK, RAISE, Page, literal, positions

_BARS = 14  # An explanation has at most this many bars, and the last one sums the smaller terms.
_LEVEL_LABELS = 14  # With more columns than this, a graph's labels are turned along the radii.


def _circle_order(columns: Sequence[str], edges: pd.DataFrame) -> list[str]:
    """Return the columns in depth-first order along the spanning forest of the strongest pairs."""
    position = {name: j for j, name in enumerate(columns)}
    strongest_first = edges.sort_values("importance", ascending=False, kind="stable")
    # The forest depends only on the ranks. They start at 1, since SciPy reads 0 as no edge.
    ranks = np.zeros((len(columns), len(columns)))
    for rank, (source, target, _) in enumerate(strongest_first.itertuples(index=False), 1):
        ranks[position[source], position[target]] = rank
    forest = csgraph.minimum_spanning_tree(ranks)
    order: list[int] = []
    for root in range(len(columns)):
        if root not in order:
            order.extend(csgraph.depth_first_order(forest, root, directed=False)[0])
    return [columns[j] for j in order]


def draw_graph(columns: Sequence[str], pairs: pd.DataFrame) -> Page:
    """Draw the columns on a circle, and each pair as a line that widens with √importance.

    Strongly joined columns are neighbours on the circle, and no label can hide another.
    """
    edges, linked = pairs.iloc[:, :3], pairs.get("link", pd.Series("", pairs.index)) != ""
    order = _circle_order(columns, edges)
    angles = np.pi / 2 - 2 * np.pi * (np.arange(len(order)) + 0.5) / len(order)
    places = dict(zip(order, np.c_[np.cos(angles), np.sin(angles)], strict=True))
    size = float(np.clip(4 + 0.13 * len(order), 5, 14))
    crowded = len(order) > _LEVEL_LABELS
    page = Page(size + 1.5, size if crowded else 0.85 * size)
    ax = page.add_subplot(aspect=1, xlim=(-2, 2), ylim=(-1.7, 1.7) if crowded else (-1.25, 1.25))
    ax.set_axis_off()
    for source, target, _ in edges[linked].itertuples(index=False):
        arrow = {"arrowstyle": "-|>", "color": RAISE, "lw": 1.2, "shrinkA": 6, "shrinkB": 6}
        ax.annotate("", places[target], places[source], arrowprops=arrow)
    edges = edges[~linked]
    top = max(edges["importance"].max(), 1e-9) if len(edges) else 1.0
    weakest_first = edges[::-1].itertuples(index=False)
    lines = [(places[source], places[target]) for source, target, _ in weakest_first]
    strengths = np.sqrt(edges["importance"].to_numpy(float)[::-1] / top)
    if lines:
        widths, opacities = 0.5 + 6 * strengths, 0.25 + 0.65 * strengths
        ax.add_collection(
            LineCollection(lines, colors=FIT, linewidths=widths, alpha=opacities, capstyle="round")
        )
    for name, angle in zip(order, angles, strict=True):
        ax.plot(*places[name], "o", color=INK, mec="white", ms=9)
        x, y = 1.08 * places[name]
        left = math.cos(angle) < -1e-9
        turn = math.degrees(angle) + 180 * left if crowded else 0
        text = ax.text(x, y, literal(name, 22), fontsize=9, rotation=turn, rotation_mode="anchor")
        text.set(ha="right" if left else "left", va="center")
    title = f"Interactions (the widest line is {top:.2g} nats per row)"
    title = title if len(edges) else "No interactions"
    ax.set_title(title + "\nAn arrow points to a linked column" * bool(linked.any()), fontsize=10)
    return page


def draw_marginals(margins: Sequence[xr.Dataset]) -> Page:
    """Draw each fitted marginal over the data's histogram, and each atom's probability."""
    across = style.across_for(len(margins))
    page = Page(max(2.9 * across, 4.5), 2.1 * math.ceil(len(margins) / across) + 0.3)
    for ax, margin in zip(style.panels(page, len(margins), across), margins, strict=True):
        ax.set_title(literal(margin.attrs["name"]), fontsize=9)
        x = positions(ax.xaxis, margin.atom, margin.labelled)
        fitted = margin.get("fitted", margin.observed)
        if not margin.histogram.size:
            ax.bar(x, margin.observed, color=DATA, width=0.6 * np.diff(x).min(initial=1))
            ax.plot(x, fitted, "o", color=FIT, ms=5, visible="fitted" in margin)
            continue
        ax.stairs(margin.histogram, positions(ax.xaxis, margin.edge, False), fill=True, color=DATA)
        if "density" in margin:
            points = positions(ax.xaxis, margin.point, False)
            marker = "o" if len(points) < FEW_POINTS else None
            ax.plot(points, margin.density, color=FIT, lw=1.3, marker=marker, ms=4)
        for k, (place, mass) in enumerate(zip(x, fitted.values, strict=True)):
            ax.axvline(place, color=RAISE, lw=1.3)
            atom = f"{place:.4g}" if margin.atom.dtype.kind == "f" else "atom"
            text, height = f"P({atom}) = {mass:.2g}", 0.9 - 0.1 * k
            ax.text(0.98, height, text, transform=ax.transAxes, ha="right", color=RAISE, fontsize=8)
    page.supylabel("density (grey: data)", fontsize=9)
    return page


def draw_selection(selection: pd.DataFrame) -> Page:
    """Draw the log-likelihood and criterion against dimension, relative to the chosen model."""
    page, chosen = Page(5.5, 3.4), selection[selection["chosen"]].iloc[0]
    ax, path = style.plain(page.add_subplot()), "terms" in selection
    finite = selection[np.isfinite(selection["criterion"])]
    line, size = "o-" if path else "o", 4 if len(finite) < 50 else 2
    curves = ("loglik", "#8a93a0", "log-likelihood"), ("criterion", FIT, "less the penalty")
    for column, colour, name in curves:
        heights = finite[column] - chosen["criterion"]
        ax.plot(finite["dimension"], heights, line, color=colour, ms=size, label=name)
    ax.plot(chosen["dimension"], 0, "o", mfc="none", mec=RAISE, ms=10, mew=1.5, label="chosen")
    if not path:
        ax.set_yscale("symlog", linthresh=10)
    ax.set_xlabel("dimension", fontsize=9)
    ax.set_ylabel("nats, from the chosen model", fontsize=9)
    ax.legend(frameon=False, fontsize=8)
    return page


def draw_explanation(contributions: xr.DataArray) -> Page:
    """Draw what each term adds to one row's log density, beyond that of an average row."""
    values = contributions.to_series()
    total, average, values = values.sum(), values.iloc[0], values.iloc[1:]
    values = values.iloc[np.argsort(-values.abs().to_numpy(), kind="stable")]
    if len(values) > _BARS:
        largest, rest = values[: _BARS - 1], values[_BARS - 1 :]
        values = pd.concat([largest, pd.Series({f"{len(rest)} other terms": rest.sum()})])
    page = Page(6.5, 1.1 + 0.27 * len(values))
    ax = style.plain(page.add_subplot())
    reach = 1.2 * max(values[np.isfinite(values)].abs().to_numpy().max(initial=0), 0.1)
    places = -np.arange(len(values))
    bars = ax.barh(places, values.clip(-reach, reach), color=np.where(values < 0, FIT, RAISE))
    ax.bar_label(bars, [f"{value:+.2f}" for value in values], fontsize=8, padding=2)
    ax.set_yticks(places, [literal(name, 48) for name in values.index])
    ax.axvline(0, color=INK, lw=0.8)
    ax.use_sticky_edges = False
    ax.margins(x=0.15)
    ax.set_xlabel("nats (negative: makes the row unusual)", fontsize=9)
    ax.set_title(f"log density {total:.2f}, against {average:.2f} on average", fontsize=10)
    return page
