"""The term search: refit, drop what the fit does not need, and add what the residuals call for.

With no terms to choose, the same rounds choose the ranks of the terms that were stated. Each
function here takes a `State` and returns the next.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

from anovaspline.data.sample import Sample
from anovaspline.errors import ConvergenceError, TooLargeError
from anovaspline.integrate.exact.integrator import MAX_CELLS
from anovaspline.integrate.rules import probes_of
from anovaspline.penalties.builtin import Castellan
from anovaspline.select import dense, moves, resolution
from anovaspline.select.budget import searching_cells
from anovaspline.select.foresight import will_outgrow
from anovaspline.select.retreat import retreat
from anovaspline.select.state import State
from anovaspline.solve.dense.integration import MonteCarloIntegration
from anovaspline.solve.estimate import Estimate
from anovaspline.solve.exact import JunctionTreeIntegration
from anovaspline.solve.problem import Maximum, Outcome, Problem, TooCostly
from anovaspline.space.design import Subset
from anovaspline.space.space import Ranks, Space

# Nats per row and column: a round's fit, and the search, stop below this gain. The search counts no
# more than so many columns, or a wide table would stop with whole nats to gain.
_SETTLED, _COUNTED_COLUMNS = 0.01, 10
_ROUNDS = 10
_LARGE = 500  # Coefficients. With more, a round that could only prune is not worth its time.
_PAIR_ROUNDS = 2  # Triples wait so long, because a missing pair looks like one.
# A search yields to a dense one only after so many. Annealing from a mere forest is slower, and can
# misjudge a small cluster's mass by a factor of two.
_SURE_ROUNDS = 3
# A proposal need only hold the ridges and the clusters. It has so many rounds, and this share of a
# search's work.
_PROPOSAL_ROUNDS, _PROPOSAL_EFFORT = 5, 0.3
# Refused terms that are worth so many nats per row justify a dense fit, which takes a few times as
# long and has an error of about 0.02 in C.
_CLEARLY = 0.15
_FEW_ROWS = 1000  # With fewer, a dense fit of continuous columns takes several times as long.
_WORTH_IT = 0.05  # A first dense round that gains less is given up, for the exact model.


def search(state: State, sample: Sample) -> State:
    """Go through the rounds, from an estimate that has the included terms.

    They are exact for as long as that suits the table, and then dense.
    """
    plan, sparse = state.plan, None
    if state.problem.integration.is_exact:
        free = plan.max_order > 1 and plan.integration == "auto" and not plan.given
        free = free and not _is_small_and_continuous(state)
        state, outgrown = _exact_rounds(state, sample, _ROUNDS, yields=free)
        if not outgrown:
            return state
    if state.problem.integration.is_exact:
        sparse, state = _made_dense(state, sample)
    state = dense.one_round(state, sample, triples=False)
    if (
        sparse
        and state.path[-1].criterion - sparse.path[-1].criterion < _WORTH_IT * state.problem.n
    ):
        return sparse
    return dense.one_round(state, sample, triples=True) if plan.max_order > 1 else state


def _exact_rounds(state: State, sample: Sample, rounds: int, yields: bool) -> tuple[State, bool]:
    """Search among the models that have a small junction tree.

    If the search `yields` to a dense one, also tell whether it should, as soon as that is plain.
    """
    order = min(state.plan.max_order, len(state.plan.names))
    growing, k = True, 0
    while True:
        state, maximum = persist(state, sample, _rough_fit)
        if not state.problem.integration.is_exact:
            return state.after(maximum), True
        state, residuals = moves.pruned(
            state.after(maximum), maximum, state.problem.likelihood.completed(sample)
        )
        ranks, problem, estimate = state.estimate.space.ranks, state.problem, state.estimate
        if state.plan.effort < 1 and state.work_left <= 0:
            return state, False
        ready = yields and k >= _SURE_ROUNDS and not _pooled_worth(state)
        if ready and will_outgrow(state, residuals):
            return state, True
        if growing:
            if order > 1:
                state, ranks = moves.extended(state, residuals, order > 2 and k >= _PAIR_ROUNDS)
            ranks = resolution.grown(maximum, ranks, state.budget(ranks), problem.n)
            columns = min(estimate.varying, _COUNTED_COLUMNS)
            enough = columns * estimate.worth(_SETTLED, problem.n)
            growing = k <= _PAIR_ROUNDS or _last_gain(state) >= enough
        if maximum.retuned:
            state = replace(state, estimate=estimate.with_smoothing_of(maximum.retuned))
        state = state.with_ranks(ranks)
        unchanged = ranks == maximum.estimate.space.ranks and (order < 3 or k >= _PAIR_ROUNDS)
        k += 1
        if unchanged or k >= rounds or (not growing and estimate.space.dimension > _LARGE):
            state = moves.reassessed(state, residuals)
            return state, yields and state.shortfall > _CLEARLY + _pooled_worth(state)
        del residuals, maximum  # They hold the largest arrays of a fit.


def _is_small_and_continuous(state: State) -> bool:
    """Tell whether a dense fit would take several times as long as the exact one, or do worse.

    With few rows, most corners of several continuous columns are empty, and modes grow there.
    """
    sizes = state.estimate.sizes
    smooth = sum(finer != sizes[j] for j, finer in state.estimate.space.finer(sizes).items())
    return state.problem.n < _FEW_ROWS and 2 * smooth > len(sizes)


def _pooled_worth(state: State) -> float:
    """Return the nats per row of the grouped interactions, which a dense fit may lose."""
    grouped = (s for s in state.estimate.space.grouped if len(s) > 1)
    return sum(max(state.gains.get(s, 0.0), 0) for s in grouped) / state.problem.n


def _made_dense(sparse: State, sample: Sample) -> tuple[State, State]:
    """Return the end of an exact search, fitted, and the start of a dense search from there."""
    sparse = _fitted(sparse, sample)
    if not (space := sparse.estimate.space).grouped:
        return sparse, _as_proposal(sparse, sample)
    stated = {s: ranks for s, ranks in space.ranks.items() if s in sparse.plan.include}
    return sparse, by_monte_carlo(sparse.with_ranks(stated), sample)


def _fitted(state: State, sample: Sample) -> State:
    """Return the state with its last round's moves fitted, if it made any."""
    if state.estimate is state.before:
        return state
    state, maximum = persist(state, sample, _rough_fit)
    return state.after(maximum)


def _last_gain(state: State) -> float:
    """Return the nats by which the last round improved Akaike's criterion."""
    return state.path[-1].criterion - state.path[-2].criterion


def thrifty(state: State) -> Problem:
    """Return the state's problem, with a small limit on its tree if the search chose every pair.

    Such a pair can be given up for speed. A conditional fit keeps the usual limit.
    """
    problem, plan = state.problem, state.plan
    if plan.max_order == 1 or plan.given or any(len(s) > 1 for s in plan.include):
        return problem
    return replace(problem, cells=searching_cells(len(state.estimate.sizes)))


def _rough_fit(state: State) -> Outcome:
    """Fit well enough to judge the next move by."""
    problem, estimate = thrifty(state.with_patience()), state.estimate
    tolerance = estimate.varying * max(estimate.worth(_SETTLED, problem.n), 1)
    return problem.integration.improve(problem, estimate, tolerance)


def persist(
    state: State, sample: Sample, attempt: Callable[[State], Outcome]
) -> tuple[State, Maximum]:
    """Repeat an attempt until it is affordable: with a cheaper model, or else by Monte Carlo."""
    while isinstance(outcome := attempt(state), TooCostly):
        plan = state.plan
        if cheaper := retreat(state, outcome):
            state = cheaper
        elif outcome.column is not None:
            raise ConvergenceError(
                f"The density is too sharp along {plan.names[outcome.column]!r} to integrate. "
                "Use smoothing='auto', or leave out a column that another nearly determines."
            )
        elif plan.given or plan.integration == "exact":
            raise TooLargeError(
                f"The model's junction tree has more than {MAX_CELLS:,} cells. Use terms='auto', "
                "fewer interactions among the modelled columns, or fewer pieces."
            )
        else:
            state = by_monte_carlo(replace(state, estimate=outcome.estimate), sample)
    return state, outcome


def by_monte_carlo(state: State, sample: Sample) -> State:
    """Start the same terms afresh by Monte Carlo.

    The proposal is a good model with a small junction tree, among the pairs that the plan allows.
    """
    terms, plan, problem = list(state.estimate.space.ranks), state.plan, state.problem
    # A dense fit has no room for every level's own coefficients.
    space = Space(tuple(axis.ungrouped() for axis in state.estimate.space.axes), {})
    unpenalised = {s: k for s, k in state.estimate.space.ranks.items() if plan.smoothing(s) == 0}
    dense.check_size(ranks := resolution.dense_ranks(space, terms) | unpenalised)
    mains: dict[Subset, Ranks] = {s: ranks[s] for s in terms if len(s) == 1}
    absent = set(combinations(range(len(space.axes)), 2)) - set(terms)
    probes = probes_of(space.axes, problem.likelihood.completed(sample))
    sparse = State(
        replace(
            plan,
            include=list(mains),
            exclude=plan.exclude if plan.max_order > 1 else absent,
            max_order=2,
            penalty=plan.penalty if plan.max_order > 1 else Castellan(),
            integration="exact",
            effort=_PROPOSAL_EFFORT,
        ),
        replace(problem, integration=JunctionTreeIntegration(), probes=probes),
        Estimate.empty(space.axes, plan.modelled),
    )
    sparse, _ = _exact_rounds(sparse.with_ranks(mains), sample, _PROPOSAL_ROUNDS, yields=True)
    proposed = _as_proposal(_fitted(sparse, sample), sample)
    state = replace(state, problem=proposed.problem, estimate=proposed.estimate)
    for s, shape in proposed.estimate.space.ranks.items():
        ranks[s] = tuple(map(max, shape, ranks.get(s, shape), strict=True))
    return state.with_ranks(ranks)


def _as_proposal(state: State, sample: Sample) -> State:
    """Return the state whose exact estimate is the proposal of a dense fit."""
    problem = replace(state.problem, integration=MonteCarloIntegration(state.plan.seed, sample))
    return replace(
        state, problem=problem, estimate=replace(state.estimate, proposal=state.estimate.θ)
    )
