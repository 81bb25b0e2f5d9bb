"""The two moves of the term search: dropping terms that no longer pay, and adding those that do."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from anovaspline.arrays import Floats
from anovaspline.data.sample import Sample
from anovaspline.penalties import Candidates
from anovaspline.penalties.comparison import price
from anovaspline.select.budget import Budget
from anovaspline.select.groups import GroupTests
from anovaspline.select.resolution import starting_ranks
from anovaspline.select.scores import Score
from anovaspline.select.screening import RANKS, Residuals, triangles
from anovaspline.select.state import State
from anovaspline.solve.estimate import Estimate
from anovaspline.solve.problem import Maximum
from anovaspline.space.design import Subset
from anovaspline.space.identifiability import is_identifiable
from anovaspline.space.space import Ranks
from anovaspline.terms import subsets

_PAIRS_TESTED = 4  # For each column in a round: twice as many as can enter.
# Without either of the next two, the benchmark tables fit 30% slower and lose about 0.04 nats.
_TERMS_PER_COLUMN = 2  # In one round. Rivals for a column often explain the same dependence.
_WEAKEST_SHARE = 0.1  # Of the round's best gain. A weak term must not use up a strong one's room.
# Nats per row that a triple must gain. Lesser ones add 0.002 there, for 10% more time.
_TRIPLE_WORTH = 0.003
# A term stays while it pays this share of its price. With few rows Wald's statistic is well below
# the score's, and at the full price a chain of 200 columns and 50 rows loses most of its pairs.
_KEEP = 0.7
# A grouped term's gain rests on approximate variances, and may be off by so many nats for each edf.
_GROUPED_DOUBT = 0.1
# A refused pair of so many nats per row may replace one that is worth this many times less: many,
# since Wald's statistic understates a strong pair. Each trial plans a junction tree, so a round
# tries only its best few refusals, against a few rivals.
_EXCHANGE_WORTH, _EXCHANGE_RATIO, _EXCHANGES, _RIVALS = 0.05, 5, 4, 8


@dataclass(frozen=True)
class _Offer:
    """A term's best `rank`, its `gain` there beyond the `price`, and whether that is enough."""

    rank: int
    gain: float
    price: float
    pays: bool


def _prices(
    state: State,
    term: Subset,
    gains: Floats,
    dimensions: Floats,
    present: Collection[Subset],
    tests: int = 1,
) -> Floats:
    """Return the penalty for a term at some ranks, whose statistic is the best of so many `tests`.

    With k others of its order `present`, it has k + 1 times fewer rivals, as in Benjamini and
    Hochberg's (1995) control of the false discovery rate.
    """
    rivals: float = math.comb(len(state.plan.names), len(term)) * len(RANKS[len(term)])
    rivals /= 1 + [*map(len, present)].count(len(term)) - (term in present)
    log_count = np.full(len(dimensions), math.log(tests * max(rivals, 1)))
    candidates = Candidates("terms", state.problem.n, gains, dimensions, dimensions + 1, log_count)
    return price(state.plan.penalty, candidates)


def _offer(state: State, score: Score, present: Collection[Subset]) -> _Offer:
    prices = _prices(
        state, score.term, score.statistics / 2, score.dimensions, present, score.rivals
    )
    gains = score.statistics / 2 - prices
    best = int(np.argmax(gains))
    least = _TRIPLE_WORTH * state.problem.n if len(score.term) > 2 else 0
    rank, gain = RANKS[len(score.term)][best], max(gains[best] + score.surplus, 0)
    return _Offer(rank, gain, float(prices[best]), gains[best] > least)


def pruned(state: State, maximum: Maximum, sample: Sample) -> tuple[State, Residuals]:
    """Drop the terms that no longer pay their penalty, and return the residuals without them.

    Wald's statistic nominates them, but it also falls towards 0 as a term comes to rule some
    combination out (Hauck and Donner, 1977). So a term stays if, without it, the score test would
    call it back.
    """
    space, θ = maximum.estimate.space, maximum.estimate.θ
    covered = {r for s in space.ranks for r in combinations(s, len(s) - 1)}
    gains, weak = {}, []
    for s in space.ranks.keys() - set(state.plan.include):
        entries = space.indices([s])
        gains[s] = float(θ[entries] @ maximum.inverse_hessian.pull(entries, θ)) / 2
        edf = max(maximum.edf[entries].sum(), 1)
        if space.grouping(s):  # Random effects are judged by their Bayes factor, as one parameter.
            occam = np.log1p(-np.minimum(maximum.edf[entries], 0.999)).sum() / 2
            gains[s], edf = gains[s] + float(occam) - _GROUPED_DOUBT * edf, 1
        if s not in covered:
            (cost,) = _prices(state, s, np.array([gains[s]]), np.array([edf]), space.ranks)
            if gains[s] < _KEEP * cost:
                weak.append(s)
    weak.sort(key=lambda s: (gains[s], s))
    state = replace(state, gains={**state.gains, **gains})
    while weak:
        # Two terms on one column may each be dispensable only while the other stays.
        dropped: list[Subset] = []
        for s in weak:
            if all(set(s).isdisjoint(t) for t in dropped):
                dropped.append(s)
        smaller = _without(state, maximum, dropped)
        residuals = Residuals(smaller, sample)
        scores = _tests(residuals, dropped)
        needed = {score.term for score in scores if _offer(state, score, smaller.space.ranks).pays}
        if not needed:
            return replace(state, estimate=smaller, before=smaller), residuals
        weak = [s for s in weak if s not in needed]
    return replace(state, before=state.estimate), Residuals(state.estimate, sample)


def _without(state: State, maximum: Maximum, dropped: Sequence[Subset]) -> Estimate:
    """Drop some terms, and move the others as far as a quadratic approximation says to make up."""
    estimate, V = maximum.estimate, maximum.inverse_hessian
    entries, pull = estimate.space.indices(dropped), np.zeros(len(estimate.θ))
    pull[entries] = V.pull(entries, estimate.θ)
    kept = {s: ranks for s, ranks in estimate.space.ranks.items() if s not in dropped}
    return estimate.at(estimate.θ - V.solve(pull)).with_ranks(kept, state.problem.smoothing)


def _tests(
    residuals: Residuals, terms: Iterable[Subset], groups: GroupTests | None = None
) -> Iterator[Score]:
    """Yield every test of some absent terms."""
    groups = groups or GroupTests(residuals)
    for s in terms:
        yield from groups.scores(s) if residuals.space.grouping(s) else residuals.scores(s)


def _scores(state: State, residuals: Residuals, triples: bool) -> list[Score]:
    """Return the tests of the promising absent terms, best first."""
    present, modelled = state.estimate.space.ranks, state.estimate.sizes.keys()
    columns, barred = len(state.plan.names), {*state.plan.exclude, *state.refused}

    def allowed(terms: Iterable[Subset]) -> list[Subset]:
        absent = (s for s in terms if s not in present and not modelled.isdisjoint(s))
        return [s for s in absent if barred.isdisjoint(subsets(s))]

    pairs = allowed(combinations(range(columns), 2))
    scores = residuals.promising_pairs(pairs, _PAIRS_TESTED * columns)
    groups = GroupTests(residuals)
    terms = [s for s in pairs if residuals.space.grouping(s)]
    if triples:
        shortlists = *residuals.promising_triples(columns), *groups.promising_triples(columns)
        terms += allowed(sorted({*triangles(present, modelled), *shortlists}))
    scores += _tests(residuals, terms, groups)
    return sorted(scores, key=lambda score: -_offer(state, score, present).gain)


def extended(
    state: State, residuals: Residuals, triples: bool
) -> tuple[State, dict[Subset, Ranks]]:
    """Return the ranks with the best terms that fit the budget, and a state that notes them.

    The first round takes a forest, as Chow and Liu (1968) do, since until the strongest pairs are
    fitted nearly every pair looks dependent.
    """
    space, modelled = state.estimate.space, state.estimate.sizes.keys()
    ranks, gains, prices = dict(space.ranks), dict(state.gains), dict(state.prices)
    budget, refused = state.budget(ranks), dict(state.refused)
    forest = DisjointSet(range(len(space.axes))) if len(state.path) == 1 else None
    # With few modelled columns, every term shares one of them.
    quota = max(_TERMS_PER_COLUMN, len(space.axes) // len(modelled) // 2)
    taken, best, exchanges = Counter[int](), 0.0, _EXCHANGES
    for score in _scores(state, residuals, triples):
        # Each term that enters lowers the price of the next, as in a step-down test.
        s, offer = score.term, _offer(state, score, ranks)
        if s in ranks or not offer.pays:
            continue
        if forest is not None:
            if not forest.merge(*s):
                continue
        elif offer.gain < _WEAKEST_SHARE * best or any(taken[j] >= quota for j in s):
            continue
        wanted = [r for r in subsets(s) if r not in ranks and not modelled.isdisjoint(r)]
        new = starting_ranks(space, wanted, offer.rank)
        unpenalised = state.problem.smoothing(s) == 0
        if (
            unpenalised
            and is_identifiable(space.with_ranks(ranks | new), residuals.sample) is False
        ):
            continue
        if not budget.admit(ranks, new):
            exchanges -= 1
            if exchanges < 0 or not (exchanged := _in_exchange(state, ranks, new, offer.gain)):
                refused[s] = offer.gain / state.problem.n
                continue
            given_up, ranks, budget = exchanged
            refused[given_up] = state.worth(given_up, space.ranks) / state.problem.n
        ranks |= new
        best = max(best, offer.gain)
        taken.update(s)
        gains |= dict.fromkeys(new, offer.gain)
        prices |= dict.fromkeys(new, 0.0) | {s: offer.price}
    return replace(state, gains=gains, prices=prices, refused=refused), ranks


def _in_exchange(
    state: State, ranks: dict[Subset, Ranks], new: dict[Subset, Ranks], gain: float
) -> tuple[Subset, dict[Subset, Ranks], Budget] | None:
    """Find a far weaker pair that would make room for a `new` one, which promises this `gain`.

    Return it, the ranks without it, and the budget with the new pair in its place.
    """
    term, fitted = list(new)[-1], state.estimate.space.ranks
    if len(term) > 2 or gain < _EXCHANGE_WORTH * state.problem.n:
        return None
    near = {*term, *state.estimate.space.neighbours(term)}
    rivals = [
        s
        for s in fitted
        if len(s) == 2 and s in ranks and s not in state.plan.include and near >= set(s)
    ]
    worth = {
        s: state.worth(s, fitted)
        for s in rivals
        if not any(set(s) < set(t) for t in ranks.keys() - fitted.keys())
    }
    for pair in sorted(worth, key=lambda s: (worth[s], s))[:_RIVALS]:
        if _EXCHANGE_RATIO * worth[pair] > gain:
            break
        fewer = {s: shape for s, shape in ranks.items() if not set(pair) <= set(s)}
        if (budget := state.budget(fewer)).admit(fewer, new):
            return pair, fewer, budget
    return None


def reassessed(state: State, residuals: Residuals) -> State:
    """Return the state with its refused terms tested again, since others may now do their work.

    Rivals for a column often explain the same dependence, so a term that shares columns with k
    worthier ones counts for 1 / (k + 1) of its gain. On a wide table most of the loss is in pairs
    that were too weak ever to be offered, so those are assessed together.
    """
    present, n = residuals.space.ranks, state.problem.n
    absent = [s for s in state.shortfalls if s not in present]
    terms = absent[: _PAIRS_TESTED * len(state.plan.names)]
    gains = dict.fromkeys(terms, 0.0)
    for score in _tests(residuals, terms):
        offer = _offer(state, score, present)
        # χ² / 2n overstates a strong term. For a normal pair the information is ½ log(1 + χ² / n).
        nats = math.log1p(2 * max(offer.gain - score.surplus, 0) / n) / 2
        gains[score.term] = max(gains[score.term], nats * offer.pays)
    taken = Counter[int]()
    for s in sorted(gains, key=lambda s: (-gains[s], s)):
        gains[s] /= 1 + max(taken[j] for j in s)
        taken.update(s)
    all_pairs = residuals.worth_of_all_pairs() if any(gains.values()) else 0.0
    return replace(state, refused=gains, all_pairs=all_pairs)
