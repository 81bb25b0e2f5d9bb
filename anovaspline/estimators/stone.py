"""Stone's (1991) estimator: maximum likelihood in a sum of tensor-product spline spaces.

He takes a hierarchical collection 𝒮 of non-empty subsets s of the columns, and splines of dimension
J on each axis. 𝒢_s is the tensor product of those over the columns of s. The model is

    log f = Σ_{s ∈ 𝒮} g_s − c(g),    g_s ∈ 𝒢_s,    c(g) = log ∫ exp g.

`estimate` takes his steps in order. The code calls 𝒮 `terms`, 𝒢 = Σ 𝒢_s a `Space`, and c `C`. His
last step, from g to the orthogonal components φ_s, is `anova.assemble`, which every estimator
shares. He has no smoothing, weights or given columns: they change only the `Problem`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from anovaspline.anova.assemble import Estimation
from anovaspline.axes.axis import Axis
from anovaspline.axes.making.column import Column
from anovaspline.data.table import Table
from anovaspline.errors import ConvergenceError, NotIdentifiableError, TooLargeError
from anovaspline.integrate.exact.integrator import Exact
from anovaspline.integrate.field import Evidence
from anovaspline.integrate.rules import probes_of
from anovaspline.likelihood.completion import Completions
from anovaspline.likelihood.conditional import ConditionalLikelihood
from anovaspline.likelihood.incomplete import IncompleteLikelihood, StreamedLikelihood
from anovaspline.likelihood.likelihood import JointLikelihood, Likelihood
from anovaspline.select.budget import needs_monte_carlo
from anovaspline.select.pieces import Picks, choose_pieces
from anovaspline.select.resolution import starting_ranks
from anovaspline.select.search import by_monte_carlo, persist, thrifty
from anovaspline.select.state import Plan, State
from anovaspline.solve.estimate import Estimate
from anovaspline.solve.exact import JunctionTreeIntegration
from anovaspline.solve.maximise import maximise
from anovaspline.solve.problem import Maximum, Outcome, Problem, TooCostly, check_dimension
from anovaspline.space.identifiability import require_identifiable
from anovaspline.space.statistics import Statistics

type Tick = Callable[[str], None]

_TRIAL_TOLERANCE, _TRIAL_STEPS = 1e-3, 60  # For a candidate partition: nats, and Newton steps.
# An E-step of the last fit visits about so many unknown cells, in this range of sweeps.
_FINAL_CELLS, _FINAL_SWEEPS = 30_000, (2, 6)
_RUNAWAY = 0.1  # Nats by which a last Newton step moves a term only if it has no maximum.


def estimate(columns: Sequence[Column], table: Table, plan: Plan, tick: Tick) -> Estimation:
    """Fit the stated terms in the stated spline spaces."""
    # 1. The space of splines on each axis.
    axes, rivals = choose_axes(columns, table, plan, tick)
    # 2. The space 𝒢, if the sample identifies it, and the likelihood on it.
    state, statistics = start(axes, table.sampled(), plan, tick)
    # 3. The maximum likelihood estimate ĝ, with its normaliser c(ĝ).
    return finish(columns, table, state, statistics, rivals, precise=True)


def choose_axes(
    columns: Sequence[Column], table: Table, plan: Plan, tick: Tick
) -> tuple[tuple[Axis, ...], pd.DataFrame | None]:
    """Return each column's axis, and the rivals if there were any.

    Stone lets J grow with n at a rate that depends on the unknown smoothness. Where a family of
    partitions leaves J open, the penalty chooses it instead.
    """

    def axes_at(picks: Picks) -> tuple[Axis, ...]:
        return tuple(column.candidates[k]() for column, k in zip(columns, picks, strict=True))

    def loglik_and_dimension(picks: Picks) -> tuple[float, float]:
        state, statistics = start(axes_at(picks), table.sampled(), plan, tick)
        trial = maximise(state.problem, state.estimate, _TRIAL_TOLERANCE, _TRIAL_STEPS)
        if isinstance(trial, TooCostly):
            raise TooLargeError("No partition could be integrated. Use fewer terms or pieces.")
        if not trial.converged:
            raise ConvergenceError("No partition gave a fit that converged. Use smoothing='auto'.")
        return trial.loglik + statistics.log_base(plan.modelled), float(trial.edf.sum().round(6))

    if all(len(column.candidates) == 1 for column in columns):
        return axes_at((0,) * len(columns)), None
    pieces = [column.pieces for column in columns]
    picks, rivals = choose_pieces(pieces, loglik_and_dimension, plan.penalty, table.sample.n)
    return axes_at(picks), rivals


def start(
    axes: tuple[Axis, ...], table: Table, plan: Plan, tick: Tick, exists: bool = False
) -> tuple[State, Statistics]:
    """Return g = 0 in the space of the included terms, with the table's sufficient statistics.

    Without smoothing, 𝒢 must be identifiable: only g = 0 may vanish on the whole sample. That is
    not checked if the maximum is known to `exist`.
    """
    empty, completions = Estimate.empty(axes, plan.modelled), None
    if table.has_gaps:
        completions = Completions(
            empty.space, empty.sizes, table.sample, table.observations, plan.seed
        )
    problem, statistics = _problem(axes, table, plan, tick, completions)
    state = State(plan, problem, empty)
    terms = [s for s in plan.include if not set(s) <= set(plan.given)]
    space = state.estimate.space
    ranks = starting_ranks(space, terms)
    for s in terms:
        if plan.smoothing(s) == 0 and not any(axes[j].is_adaptive for j in s):
            ranks[s] = tuple(len(axes[j].eigenbasis(len(s))) for j in s)  # All of 𝒢_s.
    state = state.with_ranks(ranks)
    unpenalised = {s: r for s, r in state.estimate.space.ranks.items() if plan.smoothing(s) == 0}
    if unpenalised and not exists:
        check_dimension(max(map(math.prod, unpenalised.values())))  # Before any Gram matrix.
        sample = problem.likelihood.completed(table.sample)
        require_identifiable(space.with_ranks(unpenalised), sample, table.rows.codecs)
    automatic = plan.integration == "auto" and not plan.given
    forced = plan.integration == "monte-carlo" and state.estimate.space.dimension > 0
    if forced or (automatic and needs_monte_carlo(problem, state.estimate)):
        state = by_monte_carlo(state, table.sample)
    return state, statistics


def _problem(
    axes: tuple[Axis, ...],
    table: Table,
    plan: Plan,
    tick: Tick,
    completions: Completions | None,
    sweeps: int = 2,
) -> tuple[Problem, Statistics]:
    """Return the log-likelihood ℓ(g) = Σ_i g(Y_i) − n c(g) of a table, as a problem to solve."""
    statistics, sample = Statistics(axes, table), table.sample
    likelihood: Likelihood = JointLikelihood(statistics, table.n, table)
    if plan.given:
        features = {j: axes[j].features(sample.y[j]) for j in plan.given}
        evidence = Evidence(features, sample.weights / sample.n)
        likelihood = ConditionalLikelihood(statistics, table.n, table, evidence)
    if completions:
        incomplete = IncompleteLikelihood if table.whole else StreamedLikelihood
        likelihood = incomplete(likelihood, completions, sweeps)
    probes = probes_of(axes, likelihood.completed(sample))
    exact = JunctionTreeIntegration()
    problem = Problem(likelihood, plan.smoothing, exact, probes, tick, plan.has_residuals)
    return problem, statistics


def finish(
    columns: Sequence[Column],
    table: Table,
    state: State,
    statistics: Statistics,
    rivals: pd.DataFrame | None,
    precise: bool,
) -> Estimation:
    """Maximise the likelihood of the whole table, from a state that has seen only its sample."""
    completions = getattr(state.problem.likelihood, "completions", None)
    sampled = None
    if completions and not table.whole:
        # Two passes over the table can only refine a fit, and only if their chains settle.
        sampled = finish(columns, table.sampled(), state, statistics, rivals, precise)
        state = sampled.state
        if not completions.mix_quickly(state.estimate.sizes, state.estimate.θ):
            return sampled
    if completions or not table.whole:
        cells = completions.chains.unknown.sum() if completions else 1
        sweeps = 2 * int(np.clip(_FINAL_CELLS / max(cells, 1), *_FINAL_SWEEPS) / 2)
        axes, tick = state.estimate.space.axes, state.problem.tick
        whole, statistics = _problem(axes, table, state.plan, tick, completions, sweeps)
        state = replace(state, problem=replace(state.problem, likelihood=whole.likelihood))

    def last_fit(at: State) -> Outcome:
        # On a larger tree than a round may have, each step would take seconds.
        problem = at.problem if sampled else thrifty(at)
        return problem.integration.conclude(problem, at.estimate, precise)

    if not sampled:
        state, maximum = persist(state, table.sample, last_fit)
    elif isinstance(refined := last_fit(state), Maximum):
        maximum = refined
    else:  # A retreat would need more passes than two.
        return sampled
    if isinstance(likelihood := state.problem.likelihood, IncompleteLikelihood):
        maximum = replace(maximum, expansion=likelihood.exact_value(maximum.expansion))
    if state.plan.given:
        _refuse_separation(state.plan, maximum)
    return Estimation(columns, state.after(maximum), maximum, statistics, rivals)


def _refuse_separation(plan: Plan, maximum: Maximum) -> None:
    """Refuse a conditional likelihood that levels off while Newton's steps never shrink."""
    unpenalised = [s for s in maximum.estimate.space.ranks if plan.smoothing(s) == 0]
    factors = Exact(maximum.integrator.field).potentials.factors if unpenalised else {}
    moves = {s: np.abs(factors[s].table(maximum.direction)).max() for s in unpenalised}
    if runaways := [s for s in moves if moves[s] > _RUNAWAY]:
        term = max(runaways, key=lambda s: (len(s), moves[s]))
        raise NotIdentifiableError(
            "The conditional likelihood has no maximum: the given columns predict some rows "
            f"perfectly (separation), so {plan.label(term)} grows without bound. "
            "Use smoothing='auto'."
        )
