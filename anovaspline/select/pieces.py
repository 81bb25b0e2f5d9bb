"""The choice among each column's candidate partitions, in a model of several terms."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from anovaspline.errors import ConvergenceError, NotIdentifiableError, TooLargeError
from anovaspline.penalties import Candidates, Penalty
from anovaspline.penalties.comparison import price, selection_table

type Picks = tuple[int, ...]  # For each column, the position of a candidate in its family.
_PATIENCE = 4  # Finer partitions in a row that may fail to improve before the search stops.


def choose_pieces(
    pieces: Sequence[Sequence[int]],
    fit: Callable[[Picks], tuple[float, float]],
    penalty: Penalty,
    n: float,
) -> tuple[Picks, pd.DataFrame]:
    """Refine all columns together while that pays, and then each by itself.

    `pieces` has each candidate's number of pieces, and `fit` gives a log-likelihood and dimension.
    """
    tried: dict[Picks, tuple[float, float]] = {}
    failures: dict[Picks, Exception] = {}
    open_columns = [j for j, family in enumerate(pieces) if len(family) > 1]

    def table() -> pd.DataFrame:
        loglik, dimension = np.array(list(tried.values())).T
        counts = [tuple(pieces[j][picks[j]] for j in open_columns) for picks in tried]
        most, finest = np.max(counts, axis=1) * 1.0, max(map(max, pieces))
        prices = price(penalty, Candidates("regular", n, loglik, dimension, most, 0 * most, finest))
        labels = [count[0] if len(count) == 1 else ", ".join(map(str, count)) for count in counts]
        chosen = int(np.argmax(loglik - prices))
        return selection_table({"pieces": labels}, loglik, dimension, prices, chosen)

    def best() -> Picks:
        return list(tried)[int(table()["chosen"].argmax())]

    def improves(picks: Picks) -> bool:
        exists = all(0 <= k < len(family) for k, family in zip(picks, pieces, strict=True))
        if picks in tried or picks in failures or not exists:
            return False
        try:
            tried[picks] = fit(picks)
        except (NotIdentifiableError, ConvergenceError, TooLargeError) as error:
            failures[picks] = error
            return False
        return best() == picks

    last = 0
    for k in range(max(map(len, pieces))):
        if improves(tuple(min(k, len(family) - 1) for family in pieces)):
            last = k
        # One column is cheap to fit, and its criterion is ragged, so the search goes on longer.
        elif k - last >= (_PATIENCE if len(pieces) > 1 else 3 * _PATIENCE + last):
            break
    if not tried:
        raise next(iter(failures.values()))
    for j in open_columns:
        for direction in (-1, 1):
            picks, misses = best(), 0
            while misses < 2:
                picks = (*picks[:j], picks[j] + direction, *picks[j + 1 :])
                misses = 0 if improves(picks) else misses + 1
    return best(), table()
