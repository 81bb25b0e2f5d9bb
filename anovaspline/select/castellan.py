"""Castellan's choice of a partition and degrees for one column, by exact dynamic programming."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from anovaspline.arrays import Floats, Ints, compiled
from anovaspline.columns.ties import Tally
from anovaspline.errors import NotIdentifiableError, PluginError
from anovaspline.penalties import Candidates, Family, Penalty
from anovaspline.penalties.builtin import log_binomial
from anovaspline.select.intervals import Intervals, intervals_of, piece_logliks

_LISTED = 1000  # Past this many candidates, only the best of each dimension is listed.


@dataclass(frozen=True, eq=False)
class Choice:
    """The chosen model, and a table of its rivals."""

    breaks: Floats
    degrees: tuple[int, ...]
    selection: pd.DataFrame


@compiled
def _best_paths(
    start: Ints, end: Ints, degree: Ints, loglik: Floats, pieces: int, total: int, last: Ints
) -> Floats:
    """The greatest log-likelihood of a model with each number of pieces and sum of degrees.

    An edge is an interval with a degree, and a model is a path of edges across the breaks. Unless
    `last` is empty, it receives the final edge of the best path to each (pieces, break, sum).
    """
    points, top = end.max() + 1, degree.max()
    best = np.full((pieces + 1, total + 1), -np.inf)
    here, there = np.empty((points, total + 1)), np.empty((points, total + 1))
    here[0, 0], reached = 0.0, np.arange(points) == 0
    for k in range(1, pieces + 1):
        reaching = np.zeros(points, dtype=np.bool_)
        for e in range(len(start)):
            if reached[start[e]] and degree[e] <= total:
                if not reaching[end[e]]:
                    there[end[e], : k * top + 1], reaching[end[e]] = -np.inf, True
                count = min((k - 1) * top, total - degree[e]) + 1
                source, target, gain = here[start[e], :count], there[end[e], degree[e] :], loglik[e]
                if len(last):
                    for d in range(count):
                        if source[d] + gain > target[d]:
                            last[k, end[e], degree[e] + d] = e
                for d in range(count):
                    target[d] = source[d] + gain if source[d] + gain > target[d] else target[d]
        if reaching[-1]:
            best[k, : k * top + 1] = there[-1, : k * top + 1]
        here, there, reached = there, here, reaching
    return best


@dataclass(frozen=True, eq=False)
class _Graph:
    """The models on one set of breaks, as paths. A final edge to nowhere marks the last break."""

    breaks: Floats
    edges: tuple[Ints, Ints, Ints, Floats]

    @classmethod
    def of(
        cls, breaks: Floats, intervals: Intervals, logliks: Floats, degrees: Sequence[int]
    ) -> "_Graph":
        which, k = np.nonzero(np.isfinite(logliks[:, degrees]))
        degree, last = np.array(degrees)[k], len(breaks) - 1
        parts = intervals.start[which], intervals.end[which], degree, logliks[which, degree]
        start, end, degree, loglik = (
            np.r_[a, b] for a, b in zip(parts, (last, last, 0, -np.inf), strict=True)
        )
        return cls(breaks, (start, end, degree, loglik))

    def frontier(self) -> tuple[Ints, Ints, Floats]:
        """The pieces, sum of degrees and log-likelihood of the best model of each size."""
        cells = len(self.breaks) - 1
        best = _best_paths(
            *self.edges, cells, cells * self.edges[2].max(), np.empty((0, 0, 0), np.int32)
        )
        pieces, total = np.nonzero(np.isfinite(best))
        return pieces, total, best[pieces, total]

    def model(self, pieces: int, total: int) -> tuple[Floats, tuple[int, ...]]:
        """The breaks and degrees of the best model of one size."""
        last: Any = np.empty((pieces + 1, len(self.breaks), total + 1), dtype=np.int32)
        _best_paths(*self.edges, pieces, total, last)
        points, degrees = [len(self.breaks) - 1], list[int]()
        for k in range(pieces, 0, -1):
            edge = last[k, points[-1], total - sum(degrees)]
            points.append(self.edges[0][edge])
            degrees.append(int(self.edges[2][edge]))
        return self.breaks[points[::-1]], tuple(degrees[::-1])


def price(penalty: Penalty, candidates: Candidates) -> Floats:
    """A penalty's values, checked."""
    prices = np.asarray(penalty(candidates), dtype=float)
    if prices.shape != candidates.dimension.shape or np.isnan(prices).any():
        raise PluginError(
            f"{penalty} must return one number for each candidate, and no NaN: "
            "see anovaspline.testing.check_penalty."
        )
    return prices


def choose_model(
    tally: Tally,
    partitions: Sequence[Floats],
    degrees: Sequence[int],
    penalty: Penalty,
    *,
    on_grid: bool,
    same_degree: bool = True,
) -> Choice:
    """The model that maximises the penalised log-likelihood.

    If `on_grid`, the breaks may be any subset of a partition's.
    """
    parts = [intervals_of(tally, breaks, max(degrees), unions=on_grid) for breaks in partitions]
    moments, width, support = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("moments", "width", "support")
    )
    logliks = np.split(
        piece_logliks(moments, width, support, tally.n),
        np.cumsum([len(part.start) for part in parts])[:-1],
    )
    options = [[degree] for degree in degrees] if same_degree else [list(degrees)]
    graphs = [
        _Graph.of(*model, option)
        for model in zip(partitions, parts, logliks, strict=True)
        for option in options
    ]
    frontiers = [graph.frontier() for graph in graphs]
    pieces, total, loglik = map(np.concatenate, zip(*frontiers, strict=True))
    if not len(pieces):
        poorest = int(np.argmin(parts[0].support))
        left, right = partitions[0][[parts[0].start[poorest], parts[0].end[poorest]]]
        raise NotIdentifiableError(
            f"No candidate has a maximum likelihood estimate: the piece from {left:.6g} to "
            f"{right:.6g} has too few distinct values, and degree r needs more than r / 2. "
            "Allow fewer pieces or lower degrees, or narrow the bounds."
        )
    owner = np.repeat(np.arange(len(graphs)), [len(frontier[0]) for frontier in frontiers])
    dimension, grid = pieces + total - 1, max(map(len, partitions)) - 1
    log_count = pieces * np.log(len(options[0])) + (
        log_binomial(grid - 1, pieces - 1) if on_grid else 0
    )
    family: Family = "irregular" if on_grid else "degrees" if len(options[0]) > 1 else "regular"
    prices = price(
        penalty, Candidates(family, tally.n, loglik, dimension * 1.0, pieces * 1.0, log_count, grid)
    )
    # Ties go to the smaller model.
    best = np.lexsort((dimension, np.round(prices - loglik, 9)))[0]
    table = selection_table({"pieces": pieces}, loglik, dimension, prices, best)
    if len(table) > _LISTED:
        table = table.loc[table.groupby("dimension")["criterion"].idxmax()].reset_index(drop=True)
    breaks, chosen = graphs[owner[best]].model(pieces[best], total[best])
    return Choice(breaks, chosen, table)


def selection_table(
    labels: dict[str, object], loglik: Floats, dimension: Floats, penalty: Floats, chosen: int
) -> pd.DataFrame:
    """Candidates in the form that `Model.selection` shows."""
    numbers = {
        "loglik": loglik,
        "dimension": dimension,
        "penalty": penalty,
        "criterion": loglik - penalty,
    }
    return pd.DataFrame(labels | numbers | {"chosen": np.arange(len(loglik)) == chosen})
