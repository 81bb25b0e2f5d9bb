"""The ranks of terms: how much of each axis's eigenbasis a term may use."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from anovaspline.select.budget import MONTE_CARLO_DIMENSION, Budget
from anovaspline.solve.problem import Maximum
from anovaspline.space.design import Subset
from anovaspline.space.space import Ranks, Space

# By the order of a term. They are low, because a rank can grow but never shrinks.
_FIRST_RANK = {1: 6, 2: 4, 3: 3}
_LENIENCE = 3  # A dense fit may start with this multiple of its limit before it pools any levels.
# A base measure has every level's share already, so a main effect need only tell apart the levels
# that the interactions do.
_MOST_LEVELS = 16
_GROWTH = 0.5  # Of a rank in one round.
_WORTH = 0.4  # Nats that the roughest slice of a term must gain for the term to grow,
_WORTH_PER_ROW = 1e-3  # and nats per row that the growth of an interaction must promise.
_MAIN_LEAD = 2  # An interaction disturbs the margins at its own resolution, and a little beyond.


def starting_ranks(space: Space, terms: Iterable[Subset], least: int = 0) -> dict[Subset, Ranks]:
    """Return the ranks with which terms enter a model."""
    return {s: space.starting_ranks(s, max(least, _FIRST_RANK.get(len(s), 2))) for s in terms}


def dense_ranks(space: Space, terms: Sequence[Subset]) -> dict[Subset, Ranks]:
    """Return starting ranks that are low enough for a Monte Carlo fit of all the terms.

    The interactions first get fewer smooth functions. If that is not enough, they also give up the
    functions of their rarer levels and atoms.
    """
    # A spline space that the user stated is never cut.
    free = [axis.is_adaptive or not len(axis.partition) for axis in space.axes]

    def at_most(most: int, s: Subset, ranks: Ranks) -> Ranks:
        return tuple(min(k, most) if free[j] else k for j, k in zip(s, ranks, strict=True))

    for cut in range(_FIRST_RANK[2]):
        wanted = {order: max(rank - cut * (order > 1), 1) for order, rank in _FIRST_RANK.items()}
        ranks = {s: space.starting_ranks(s, wanted.get(len(s), 1)) for s in terms}
        ranks = {s: at_most(_MOST_LEVELS, s, ranks[s]) for s in terms}
        if sum(map(math.prod, ranks.values())) <= MONTE_CARLO_DIMENSION:
            return ranks
    for most in range(max(map(max, ranks.values())) - 1, 0, -1):
        if sum(map(math.prod, ranks.values())) <= _LENIENCE * MONTE_CARLO_DIMENSION:
            break
        ranks |= {s: at_most(most, s, ranks[s]) for s in terms if len(s) > 1}
    return ranks


def grown(
    maximum: Maximum, ranks: dict[Subset, Ranks], budget: Budget, n: float
) -> dict[Subset, Ranks]:
    """Raise the ranks where a term's roughest functions are still put to use, best value first.

    A coefficient with e effective degrees of freedom is expected to gain −½ log(1 − e) nats. Along
    each axis, the last two slices of the term show what the next would gain.
    """
    space, ranks, wishes = maximum.estimate.space, dict(ranks), []
    enough = maximum.estimate.worth(_WORTH_PER_ROW, n)
    for s in ranks.keys() & space.ranks.keys():
        gains = -np.log1p(-np.minimum(space.block(maximum.edf, s), 0.99)) / 2
        if space.grouping(s):
            # Thousands of coefficients with a little edf each add up, so they must show a gain.
            θ, V = (
                space.block(v, s) for v in (maximum.estimate.θ, maximum.inverse_hessian.variances)
            )
            gains = θ**2 / V / 2 - gains
        for k, rank in enumerate(ranks[s]):
            last = np.moveaxis(gains, k, 0)[-2:]
            per_slice = last.sum() / len(last)
            # A triple's axes grow together, which about doubles the slices that each one adds.
            promise = per_slice * math.ceil(_GROWTH * rank) * (len(s) - 1)
            if per_slice > _WORTH and (len(s) == 1 or promise > enough):
                wishes.append((round(float(last.mean()), 6), s, k))
    for _, s, k in sorted(wishes, reverse=True):
        rank, others = ranks[s][k], max(space.load(s, ranks[s]) // ranks[s][k], 1)
        room = budget.room(s) // others if len(s) > 1 else rank
        full = len(space.axes[s[k]].eigenbasis(len(s)))
        wider = min(rank + min(math.ceil(_GROWTH * rank), room), full)
        if wider > rank:
            ranks[s] = budget.widen(s, ranks[s], k, wider)
    for s in [s for s in ranks if len(s) > 1]:
        for j, rank in zip(s, ranks[s], strict=True):
            if (j,) in ranks:
                full = len(space.axes[j].eigenbasis(1))
                ranks[j,] = (min(max(ranks[j,][0], rank + _MAIN_LEAD), full),)
    return ranks
