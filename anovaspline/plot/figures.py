"""The interaction graph, the selection path and one row's explanation."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from scipy.sparse import csgraph

from anovaspline.arrays import Floats
from anovaspline.distribution.explanation import UNUSUAL
from anovaspline.errors import DataError
from anovaspline.plot import style
from anovaspline.plot.labels import shortened
from anovaspline.plot.style import DATA, FIT, INK, RAISE

_BARS = 12  # An explanation has at most this many bars, and the last one sums the smaller terms.
_LEVEL_LABELS = 12  # With more columns than this, a graph's labels are turned along the radii.
_EDGES = 40  # So many lines can be told apart.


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


def draw_graph(
    columns: Sequence[str], pairs: pd.DataFrame, threshold: float | None = None, ax: Any = None
) -> Figure:
    """Draw the columns on a circle, and each pair as a line that widens with √importance.

    Strongly joined columns are neighbours on the circle, and no label can hide another. A line
    bends towards the centre the more, the further apart its ends are.
    """
    linked = pairs.get("link", pd.Series("", pairs.index)) != ""
    edges = pairs[~linked].iloc[:, :3].sort_values("importance", ascending=False, kind="stable")
    if threshold is None:
        shown = edges[: max(_EDGES, len(columns))]
    elif not threshold >= 0:
        raise DataError(f"{threshold=} must be a number of nats per row, zero or more.")
    else:
        shown = edges[edges.importance >= threshold]
    order = _circle_order(columns, pd.concat([pairs[linked].iloc[:, :3], shown]))
    angles = np.pi / 2 - 2 * np.pi * (np.arange(len(order)) + 0.5) / len(order)
    places = dict(zip(order, np.c_[np.cos(angles), np.sin(angles)], strict=True))
    names, crowded = shortened(order, 22), len(order) > _LEVEL_LABELS
    radius, margin = float(np.clip(0.027 * len(order), 1.5, 8)), 0.075 * max(map(len, names)) + 0.2
    reach = 1 + margin / radius, 1 + margin / radius if crowded else 1.15
    (ax,) = style.panels(1, ax, (max(2 * radius * reach[0], 4.6), 2 * radius * reach[1] + 0.6))
    ax.set(aspect=1, xlim=(-reach[0], reach[0]), ylim=(-reach[1], reach[1]))
    ax.set_axis_off()
    for source, target in zip(pairs.source[linked], pairs.target[linked], strict=True):
        arrow = FancyArrowPatch(places[source], places[target], shrinkA=4, shrinkB=5)
        arrow.set(arrowstyle="-|>", mutation_scale=10, color=RAISE, linewidth=0.9)
        ax.add_patch(arrow)
    top = max(edges.importance.max(), 1e-9) if len(edges) else 1.0
    if len(shown):
        lines = [_chord(places[a], places[b]) for a, b, _ in shown[::-1].itertuples(index=False)]
        strengths = np.sqrt(shown.importance.to_numpy(float)[::-1] / top)
        looks = {"linewidths": 0.5 + 5.5 * strengths, "alpha": 0.3 + 0.6 * strengths}
        ax.add_collection(
            LineCollection(lines, colors=FIT, capstyle="round", **looks), autolim=False
        )
    ax.plot(*np.transpose([*places.values()]), "o", color=INK, mec="white", ms=6 if crowded else 9)
    for name, angle in zip(names, angles, strict=True):
        left, far = math.cos(angle) < -1e-9, 1 + 0.1 / radius
        ax.text(
            far * math.cos(angle),
            far * math.sin(angle),
            name,
            fontsize="small",
            rotation=math.degrees(angle) + 180 * left if crowded else 0,
            rotation_mode="anchor",
            ha="right" if left else "left",
            va="center",
        )
    counted = (
        "Pairs"
        if len(shown) == len(edges)
        else f"The {len(shown)} strongest of {len(edges):,} pairs"
    )
    title = f"{counted} (the widest is {top:.2g} nats a row)" if len(edges) else "No interactions"
    ax.set_title(
        title + "\nAn arrow points to a linked column" * bool(linked.any()), fontsize="medium"
    )
    return style.figure_of([ax])


def _chord(start: Floats, end: Floats) -> Floats:
    """Return points along a quadratic Bézier curve between two points of the unit circle."""
    t, middle = np.linspace(0, 1, 24)[:, None], (start + end) / 2
    control = middle * max(1 - 0.6 * float(np.linalg.norm(start - end)) ** 0.5, 0)
    return (1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * end


def draw_selection(selection: pd.DataFrame, ax: Any = None) -> Figure:
    """Draw the log-likelihood and criterion against dimension, relative to the chosen model."""
    (ax,), chosen = style.panels(1, ax, (4.6, 3)), selection[selection["chosen"]].iloc[0]
    finite, path = selection[np.isfinite(selection["criterion"])], "terms" in selection
    line, size = "o-" if path else "o", 4 if len(finite) < 50 else 2
    curves = ("loglik", "#8a93a0", "log-likelihood"), ("criterion", FIT, "less the penalty")
    for column, colour, name in curves:
        heights = finite[column] - chosen["criterion"]
        ax.plot(finite["dimension"], heights, line, color=colour, ms=size, label=name)
    ax.plot(chosen["dimension"], 0, "o", mfc="none", mec=RAISE, ms=10, mew=1.5, label="chosen")
    if not path:
        ax.set_yscale("symlog", linthresh=10)
    ax.set_xlabel("dimension", fontsize="small")
    ax.set_ylabel("nats, from the chosen model", fontsize="small")
    ax.legend(frameon=False, fontsize="small")
    return style.figure_of([ax])


def draw_explanation(contributions: xr.DataArray, tails: pd.Series, ax: Any = None) -> Figure:
    """Draw one row's terms beside its cells, or only the cells if there is a single `ax`."""
    height = 1.3 + 0.25 * min(max(len(contributions), len(tails)), _BARS)
    axes = style.panels(1 if isinstance(ax, Axes) else 2, ax, (4.8, height))
    _draw_cells(axes[-1], tails.dropna().sort_values(kind="stable")[:_BARS])
    if len(axes) == 2:
        _draw_terms(axes[0], contributions.to_series())
    return style.figure_of(axes)


def _draw_cells(ax: Axes, tails: pd.Series) -> None:
    places, p = -np.arange(len(tails)), tails.clip(lower=1e-12)
    bars = ax.barh(places, -np.log10(p), color=np.where(p < UNUSUAL, FIT, DATA))
    ax.bar_label(bars, [f"{value:.1g}" for value in tails], fontsize="small", padding=2)
    ax.set_yticks(places, shortened(tails.index, 28))
    ax.set_xlim(0, -1.25 * np.log10(p.to_numpy().min(initial=1e-3)))
    ax.set_xlabel("−log₁₀ tail probability", fontsize="small")
    style.title(ax, "Each cell, given the rest")


def _draw_terms(ax: Axes, values: pd.Series) -> None:
    """Draw what each term adds to the log density, beyond that of an average row.

    A row with empty cells has a density of fewer columns, which no average can be set beside.
    """
    incomplete = bool(values.get("missing", 0))
    total, average, values = (
        values.sum(),
        values.iloc[0],
        values.iloc[1:].drop("missing", errors="ignore"),
    )
    values = values.iloc[np.argsort(-values.abs().to_numpy(), kind="stable")]
    if len(values) > _BARS:
        largest, rest = values[: _BARS - 1], values[_BARS - 1 :]
        values = pd.concat([largest, pd.Series({f"{len(rest)} other terms": rest.sum()})])
    reach = 1.2 * max(values[np.isfinite(values)].abs().to_numpy().max(initial=0), 0.1)
    places = -np.arange(len(values))
    bars = ax.barh(places, values.clip(-reach, reach), color=np.where(values < 0, FIT, RAISE))
    ax.bar_label(bars, [f"{value:+.2f}" for value in values], fontsize="small", padding=2)
    ax.set_yticks(places, shortened(values.index, 40))
    ax.axvline(0, color=INK, lw=0.8)
    ax.use_sticky_edges = False
    ax.margins(x=0.3)
    ax.set_xlabel("nats (negative: more unusual)", fontsize="small")
    aside = "some cells empty" if incomplete else f"average {average:.1f}"
    style.title(ax, f"log density {total:.1f} ({aside})")
