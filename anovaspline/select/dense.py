"""A round of a dense search: add all the terms that pay at once, fit, and drop the needless."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from anovaspline.data.sample import Sample
from anovaspline.errors import TooLargeError
from anovaspline.select import bulk, resolution
from anovaspline.select.screening import Residuals
from anovaspline.select.state import State
from anovaspline.solve.problem import Maximum
from anovaspline.space.design import Subset
from anovaspline.space.space import Ranks
from anovaspline.terms import subsets

_TRIPLES_PER_COLUMN = 10  # Twice as many gain 0.2 nats on the plants table, for a fifth more time.
_MOST_ADDED = 6000  # Coefficients in one round.
_AKAIKE = 2  # A term stays if its Wald statistic is over this multiple of its edf.
# The entries of all the regressions' Hessians, which then take 400 MB. All the pairs of 290 binary
# columns have so many.
_MOST_ENTRIES = 25_000_000


def one_round(state: State, sample: Sample, triples: bool) -> State:
    """Add any pairs that the plan leaves open, and perhaps `triples`. Then fit, drop and refine."""
    if state.plan.max_order > 1:
        residuals = Residuals(state.estimate, state.problem.likelihood.completed(sample))
        state = _extended(state, residuals, triples and state.plan.max_order > 2)
    maximum = state.problem.integration.improve(state.problem, state.estimate, math.inf)
    assert isinstance(maximum, Maximum)
    state = state.after(maximum)
    ranks = _needed(state, maximum)
    return state.with_ranks(resolution.grown(maximum, ranks, state.budget(ranks), state.problem.n))


def _extended(state: State, residuals: Residuals, triples: bool) -> State:
    """Return the state with the absent terms that pay. Any beyond the room are refused."""
    space, n, room = state.estimate.space, state.problem.n, _MOST_ADDED
    ranks, gains, prices = dict(space.ranks), dict(state.gains), dict(state.prices)
    refused: dict[Subset, float] = {}
    widths, widest = _widths(ranks), math.isqrt(_MOST_ENTRIES // len(space.axes))
    kinds = [(bulk.pair_tests, None), (bulk.triple_tests, _TRIPLES_PER_COLUMN * len(space.axes))]
    for tests, most in kinds[: min(1 + triples, max(len(residuals.columns) - 1, 0))]:
        offers = bulk.offers(state, tests(residuals).allowed(state))
        for k, s in enumerate(map(tuple, offers.terms[:most].tolist())):
            rank = int(offers.ranks[k])
            new = {r: space.starting_ranks(r, rank) for r in subsets(s) if r not in ranks}
            more, added = _widths(new), sum(map(math.prod, new.values()))
            if added > room or any(widths[j] + more[j] > widest for j in s):
                refused[s] = offers.gains[k] / n
                continue
            room -= added
            widths.update(more)
            ranks |= new
            gains |= dict.fromkeys(new, offers.gains[k])
            prices |= dict.fromkeys(new, 0.0) | {s: offers.prices[k]}
    state = replace(state, gains=gains, prices=prices, refused=refused, all_pairs=0.0)
    return state.with_ranks(ranks)


def _needed(state: State, maximum: Maximum) -> dict[Subset, Ranks]:
    """Return the ranks without the chosen terms that the others have made needless.

    A term has already paid for being chosen, so it stays by Akaike's criterion. So do the terms of
    the proposal, and every subset of one that stays.
    """
    estimate, space = maximum.estimate, maximum.estimate.space
    statistics, edfs, proposed = (
        np.bincount(space.owner, part, len(space.ranks))
        for part in (
            estimate.θ**2 / maximum.inverse_hessian.variances,
            maximum.edf,
            estimate.proposal != 0,
        )
    )
    staying = zip(space.ranks, (statistics > _AKAIKE * edfs) | (proposed > 0), strict=True)
    kept = {r for s, stays in staying if stays for r in subsets(s)}.union(state.plan.include)
    return {s: ranks for s, ranks in space.ranks.items() if s in kept}


def _widths(ranks: dict[Subset, Ranks]) -> Counter[int]:
    """Return the number of coefficients in each column's regression."""
    widths = Counter[int]()
    for s, shape in ranks.items():
        widths.update(dict.fromkeys(s, math.prod(shape)))
    return widths


def check_size(ranks: dict[Subset, Ranks]) -> None:
    """Refuse terms whose regressions would not fit in memory."""
    widths = _widths(ranks)
    if sum(width**2 for width in widths.values()) > _MOST_ENTRIES:
        most = math.isqrt(_MOST_ENTRIES // len(widths))
        raise TooLargeError(
            f"The terms of one column have {max(widths.values()):,} coefficients. With "
            f"{len(widths):,} columns that all depend on each other, the limit is about {most:,}. "
            "Use terms='auto', or fewer terms, pieces or levels."
        )
