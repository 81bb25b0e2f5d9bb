"""Castellan's choice of a partition and degrees for one column, by exact dynamic programming.

The maximised log-likelihood is a sum over the pieces, and the penalty depends only on their number
and the sum of their degrees. So the programme finds the best model for each such pair of numbers,
and the penalty chooses among those.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from anovaspline.arrays import Floats, Ints, compiled
from anovaspline.axes.making.intervals import Intervals, intervals_of, piece_logliks
from anovaspline.data.ties import Tally
from anovaspline.errors import NotIdentifiableError
from anovaspline.penalties import Candidates, Family, Penalty
from anovaspline.penalties.builtin import log_binomial
from anovaspline.penalties.comparison import price, selection_table

_LISTED = 1000  # Past this many candidates, only the best of each dimension is listed.


@dataclass(frozen=True, eq=False)
class Choice:
    """The chosen model, and its rivals as `Model.selection` shows them."""

    breaks: Floats
    degrees: tuple[int, ...]
    selection: pd.DataFrame


@compiled
def _best_paths(
    start: Ints, end: Ints, degree: Ints, loglik: Floats, pieces: int, total: int, last: Ints
) -> Floats:
    """Return the greatest log-likelihood for each number of pieces and sum of degrees.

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
    """The models on one set of breaks, as paths along `edges`: (start, end, degree, loglik).

    A final edge of log-likelihood −∞ marks the last break, even if no interval reaches it.
    """

    breaks: Floats
    edges: tuple[Ints, Ints, Ints, Floats]

    @classmethod
    def of(
        cls, breaks: Floats, intervals: Intervals, logliks: Floats, degrees: Sequence[int]
    ) -> _Graph:
        which, k = np.nonzero(np.isfinite(logliks[:, degrees]))
        degree, last = np.array(degrees)[k], len(breaks) - 1
        start, end = np.r_[intervals.start[which], last], np.r_[intervals.end[which], last]
        return cls(breaks, (start, end, np.r_[degree, 0], np.r_[logliks[which, degree], -np.inf]))

    def frontier(self) -> tuple[Ints, Ints, Floats]:
        """Return the pieces, sum of degrees and log-likelihood of each size's best model."""
        cells, no_paths = len(self.breaks) - 1, np.empty((0, 0, 0), np.int32)
        best = _best_paths(*self.edges, cells, cells * self.edges[2].max(), no_paths)
        pieces, total = np.nonzero(np.isfinite(best))
        return pieces, total, best[pieces, total]

    def model(self, pieces: int, total: int) -> tuple[Floats, tuple[int, ...]]:
        """Return the breaks and degrees of the best model of one size."""
        last: np.ndarray = np.empty((pieces + 1, len(self.breaks), total + 1), dtype=np.int32)
        _best_paths(*self.edges, pieces, total, last)
        points, degrees = [len(self.breaks) - 1], list[int]()
        for k in range(pieces, 0, -1):
            edge = last[k, points[-1], total - sum(degrees)]
            points.append(self.edges[0][edge])
            degrees.append(int(self.edges[2][edge]))
        return self.breaks[points[::-1]], tuple(degrees[::-1])


def choose_model(
    tally: Tally,
    partitions: Sequence[Floats],
    degrees: Sequence[int],
    penalty: Penalty,
    *,
    on_grid: bool,
    same_degree: bool = True,
) -> Choice:
    """Return the model that maximises the penalised log-likelihood.

    If `on_grid`, the breaks may be any subset of a partition's. If `same_degree`, all pieces take
    the same one of the `degrees`.
    """
    parts = [intervals_of(tally, breaks, max(degrees), unions=on_grid) for breaks in partitions]
    moments, width, multiplicity = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("moments", "width", "multiplicity")
    )
    starts = np.cumsum([len(part.start) for part in parts])[:-1]
    logliks = np.split(piece_logliks(moments, width, multiplicity, tally.n), starts)
    options = [[degree] for degree in degrees] if same_degree else [list(degrees)]
    models = zip(partitions, parts, logliks, strict=True)
    graphs = [_Graph.of(*model, option) for model in models for option in options]
    frontiers = [graph.frontier() for graph in graphs]
    pieces, total, loglik = map(np.concatenate, zip(*frontiers, strict=True))
    if not len(pieces):
        poorest = int(np.argmin(parts[0].multiplicity))
        left, right = partitions[0][[parts[0].start[poorest], parts[0].end[poorest]]]
        raise NotIdentifiableError(
            f"No candidate has a maximum likelihood estimate: the piece from {left:.6g} to "
            f"{right:.6g} has too few distinct values, and degree r needs more than r / 2. "
            "Allow fewer pieces or lower degrees, or narrow the bounds."
        )
    owner = np.repeat(np.arange(len(graphs)), [len(frontier[0]) for frontier in frontiers])
    dimension, grid = pieces + total - 1, max(map(len, partitions)) - 1
    log_partitions = log_binomial(grid - 1, pieces - 1) if on_grid else 0
    log_count = pieces * np.log(len(options[0])) + log_partitions
    family: Family = "irregular" if on_grid else "degrees" if len(options[0]) > 1 else "regular"
    rivals = Candidates(family, tally.n, loglik, dimension * 1.0, pieces * 1.0, log_count, grid)
    prices = price(penalty, rivals)
    # Ties go to the smaller model.
    best = np.lexsort((dimension, np.round(prices - loglik, 9)))[0]
    listed = selection_table({"pieces": pieces}, loglik, dimension, prices, best)
    if len(listed) > _LISTED:
        leaders = listed.groupby("dimension")["criterion"].idxmax()
        listed = listed.loc[leaders].reset_index(drop=True)
    breaks, chosen = graphs[owner[best]].model(pieces[best], total[best])
    return Choice(breaks, chosen, listed)
