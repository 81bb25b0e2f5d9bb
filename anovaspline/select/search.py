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
from anovaspline.select import moves, resolution
from anovaspline.select.budget import searching_cells
from anovaspline.select.retreat import retreat
from anovaspline.select.state import State
from anovaspline.solve.estimate import Estimate
from anovaspline.solve.exact import JunctionTreeIntegration
from anovaspline.solve.maximise import maximise
from anovaspline.solve.monte_carlo import MonteCarloIntegration
from anovaspline.solve.problem import Maximum, Outcome, Problem, TooCostly, check_dimension
from anovaspline.space.design import Subset
from anovaspline.space.space import Ranks, Space

_SETTLED = 0.01  # Nats per row and column: a round's fit, and the search, stop below this gain.
_PAIR_ROUNDS = 2  # Triples wait so long, because a missing pair looks like one.


def search(state: State, sample: Sample) -> State:
    """Go through the rounds, from an estimate that has the included terms."""
    order = min(state.plan.max_order, len(state.plan.names))
    growing, k = True, 0
    while True:
        integration = state.problem.integration
        state, maximum = persist(state, sample, _rough_fit)
        if state.problem.integration != integration:  # The fit began again, and so do its rounds.
            growing, k = True, 0
        state, residuals = moves.pruned(
            state.after(maximum), maximum, state.problem.likelihood.completed(sample)
        )
        ranks, problem, estimate = state.estimate.space.ranks, state.problem, state.estimate
        if growing:
            if order > 1:
                state, ranks = moves.extended(state, residuals, order > 2 and k >= _PAIR_ROUNDS)
            ranks = resolution.grown(maximum, ranks, state.budget(ranks), problem.n)
            enough = len(estimate.sizes) * estimate.worth(_SETTLED, problem.n)
            growing = k <= _PAIR_ROUNDS or _last_gain(state) >= enough
        state = state.with_ranks(ranks)
        unchanged = ranks == maximum.estimate.space.ranks and (order < 3 or k >= _PAIR_ROUNDS)
        k += 1
        if unchanged or k >= problem.integration.rounds:
            return moves.reassessed(state, residuals)
        del residuals, maximum  # They hold the largest arrays of a fit.


def _last_gain(state: State) -> float:
    """Return the nats by which the last round improved Akaike's criterion."""
    before, after = (reached.loglik - reached.dimension for reached in state.path[-2:])
    return after - before


def thrifty(state: State) -> Problem:
    """Return the state's problem, with a small limit on its tree if the search chose every pair.

    Such a pair can be given up for speed. A conditional fit keeps the usual limit.
    """
    problem, plan = state.problem, state.plan
    if plan.max_order == 1 or plan.given or any(len(s) > 1 for s in plan.include):
        return problem
    cells = searching_cells(len(state.estimate.sizes))
    return replace(problem, integration=problem.integration.within(cells))


def _rough_fit(state: State) -> Outcome:
    """Fit well enough to judge the next move by."""
    problem, estimate = thrifty(state), state.estimate
    tolerance = len(estimate.sizes) * max(estimate.worth(_SETTLED, problem.n), 1)
    return maximise(problem, estimate, tolerance, problem.integration.steps)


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

    The proposal is the best model among their pairs that has a small junction tree.
    """
    terms, plan = list(state.estimate.space.ranks), state.plan
    # Monte Carlo keeps a dense Hessian, which has no room for every level's own coefficients.
    space = Space(tuple(axis.ungrouped() for axis in state.estimate.space.axes), {})
    state = replace(
        state,
        problem=replace(
            state.problem, probes=probes_of(space.axes, state.problem.likelihood.completed(sample))
        ),
    )
    ranks = resolution.dense_ranks(space, terms)
    check_dimension(space.with_ranks(ranks).dimension)
    mains: dict[Subset, Ranks] = {s: ranks[s] for s in terms if len(s) == 1}
    absent = set(combinations(range(len(space.axes)), 2)) - set(terms)
    sparse = State(
        replace(
            plan,
            include=list(mains),
            exclude=absent,
            max_order=2,
            penalty=Castellan(),
            integration="exact",
        ),
        replace(state.problem, integration=JunctionTreeIntegration()),
        Estimate.empty(space.axes, plan.modelled),
    )
    proposal = persist(search(sparse.with_ranks(mains), sample), sample, _rough_fit)[1].estimate
    problem = replace(state.problem, integration=MonteCarloIntegration(plan.seed))
    start = replace(state, problem=problem, estimate=replace(proposal, proposal=proposal.θ))
    return start.with_ranks(ranks | proposal.space.ranks)
