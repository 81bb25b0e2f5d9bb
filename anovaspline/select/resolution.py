"""How much of each axis's resolution a term gets."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from anovaspline.select.budget import MONTE_CARLO_DIMENSION, Budget
from anovaspline.solve.maximise import Solution
from anovaspline.space.design import Subset
from anovaspline.space.space import Ranks, Space

FIRST_RANK = {1: 6, 2: 4, 3: 3}
_GROWTH = 0.5
_WORTH = 0.4  # Nats that the roughest slice of a term must gain for the term to grow,
_WORTH_PER_ROW = 1e-3  # and nats per row that the growth must promise.


def starting_ranks(space: Space, terms: Iterable[Subset], least: int = 0) -> dict[Subset, Ranks]:
    """The ranks with which terms enter a model."""
    return {s: space.starting_ranks(s, max(least, FIRST_RANK.get(len(s), 2))) for s in terms}


def dense_ranks(space: Space, terms: Sequence[Subset]) -> dict[Subset, Ranks]:
    """Starting ranks low enough to leave a Monte Carlo fit of all the terms room to grow."""
    for cut in range(FIRST_RANK[2]):
        wanted = {order: max(rank - cut * (order > 1), 1) for order, rank in FIRST_RANK.items()}
        ranks = {s: space.starting_ranks(s, wanted.get(len(s), 1)) for s in terms}
        if sum(map(math.prod, ranks.values())) <= MONTE_CARLO_DIMENSION * (1, 1, 2, 4)[cut] * 0.6:
            break
    return ranks


def grown(
    solution: Solution, ranks: dict[Subset, Ranks], budget: Budget, n: float
) -> dict[Subset, Ranks]:
    """Higher ranks where a term's roughest functions are still put to use, best value first.

    A coefficient with e degrees of freedom is expected to gain −½ log(1 − e) nats.
    """
    space, ranks = solution.estimate.space, dict(ranks)
    wishes = []
    for s in ranks.keys() & space.ranks.keys():
        gains = -np.log1p(-np.minimum(space.block(solution.freedom, s), 0.99)) / 2
        for k, rank in enumerate(ranks[s]):
            last = np.moveaxis(gains, k, 0)[-2:]
            gain = last.sum() / len(last)
            if gain > _WORTH and (
                len(s) == 1
                or gain * math.ceil(_GROWTH * rank) > solution.estimate.worth(_WORTH_PER_ROW, n)
            ):
                wishes.append((round(float(last.mean()), 6), s, k))
    for _, s, k in sorted(wishes, reverse=True):
        rank, others = ranks[s][k], math.prod(ranks[s]) // ranks[s][k]
        room = budget.room(s) // others if len(s) > 1 else rank
        wider = min(
            rank + min(math.ceil(_GROWTH * rank), room), len(space.axes[s[k]].frame(len(s)))
        )
        if wider > rank and budget.resolves(s[k], wider):
            ranks[s] = (*ranks[s][:k], wider, *ranks[s][k + 1 :])
            budget.spend(s, (wider - rank) * others)
    # An interaction disturbs the margins at its own resolution, and the main effects repair them.
    for s in [s for s in ranks if len(s) > 1]:
        for j, rank in zip(s, ranks[s], strict=True):
            if (j,) in ranks:
                ranks[j,] = (min(max(ranks[j,][0], rank + 2), len(space.axes[j].main)),)
    return ranks
