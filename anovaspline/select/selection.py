"""From prepared columns to a verified solution: partitions first, then terms and resolution."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TypeVar

import numpy as np
import pandas as pd

from anovaspline.columns.axis import Axis
from anovaspline.columns.rows import Dataset
from anovaspline.errors import ConvergenceError, NotIdentifiableError, TooLargeError
from anovaspline.integrate.exact import MAX_CELLS, Exact
from anovaspline.integrate.field import NO_EVIDENCE, Evidence
from anovaspline.penalties import Penalty
from anovaspline.penalties.builtin import Castellan
from anovaspline.select import resolution
from anovaspline.select.axes import Column
from anovaspline.select.budget import Budget
from anovaspline.select.castellan import selection_table
from anovaspline.select.pieces import Picks, choose_pieces
from anovaspline.select.search import TermSearch
from anovaspline.solve.estimate import Estimate, Problem
from anovaspline.solve.maximise import Solution, maximise
from anovaspline.solve.rules import Unaffordable, check_dimension, probes
from anovaspline.solve.verify import conclude
from anovaspline.space.design import Subset
from anovaspline.space.identifiability import is_identifiable, require_identifiable
from anovaspline.space.space import Ranks, Space
from anovaspline.space.statistics import Statistics
from anovaspline.terms import Terms, label

_Result = TypeVar("_Result")
_CONDITIONAL_ROWS = 1 << 14


@dataclass(frozen=True)
class Plan:
    """What to fit, with columns by position.

    The terms in `include` are always present. If `max_order` is above 1, a search adds others.
    If the maximum is known to `exist`, the sample need not identify the space.
    """

    include: Sequence[Subset]
    exclude: Collection[Subset]
    max_order: int
    given: Collection[int]
    penalty: Penalty
    smoothing: Callable[[Subset], float | None]
    seed: int = 0
    integration: str = "auto"
    exists: bool = False

    def links(self, columns: Sequence[int]) -> bool:
        """Whether the model may hold every pair of these columns, at least one of them modelled."""
        pairs = [s for s in combinations(columns, 2) if not set(s) <= set(self.given)]
        allowed = (
            s in self.include or (self.max_order > 1 and s not in self.exclude) for s in pairs
        )
        return bool(pairs) and all(allowed)


@dataclass(frozen=True, eq=False)
class Fit:
    """A verified solution, and how it was reached."""

    problem: Problem
    statistics: Statistics
    solution: Solution
    identifiable: bool | None
    selection: pd.DataFrame
    notes: tuple[str, ...]

    def judged_on(self, data: Dataset) -> "Fit":
        """The same density, with the sums and the log-likelihood of other rows."""
        estimate, C = self.solution.estimate, self.solution.log_normalizer
        statistics = Statistics(estimate.space.axes, data)
        statistics.require([(j,) for j in range(len(estimate.space.axes))])
        loglik = float(estimate.θ @ statistics(estimate.space) - data.n * C)
        return replace(self, statistics=statistics, solution=replace(self.solution, loglik=loglik))


class Selector:
    """Carries out a plan on a table."""

    def __init__(
        self, columns: Sequence[Column], data: Dataset, plan: Plan, tick: Callable[[str], None]
    ) -> None:
        self.columns, self.plan, self.tick = columns, plan, tick
        self.codecs = [column.codec for column in columns]
        self.modelled = [j for j in range(len(columns)) if j not in plan.given]
        # Each row of a conditional fit has a grid of its own, so the sample must be smaller.
        rows = _CONDITIONAL_ROWS >> min(2 * (len(self.modelled) - 1), 5)
        self.data = data.thinned(rows) if plan.given else data

    def run(self) -> Fit:
        """Choose on the sample, then fit the choice to the whole table."""
        picks, table = (0,) * len(self.columns), None
        if any(len(column.candidates) > 1 for column in self.columns):
            pieces = [column.pieces for column in self.columns]
            picks, table = choose_pieces(pieces, self._try, self.plan.penalty, self.data.sample.n)
        axes = self._axes(picks)
        problem, statistics = self._problem(axes, self.data.sampled())
        problem, estimate = self._start(axes, problem)
        plan = self.plan
        search = TermSearch(
            problem, self.data.sample, plan.penalty, plan.max_order, set(plan.include), plan.exclude
        )
        precise = (
            not any(axis.splines and axis.splines.adaptive for axis in axes) and plan.max_order == 1
        )
        if not precise:
            estimate = self._persist(search, estimate, search.run)
        if not self.data.whole:
            whole, statistics = self._problem(axes, self.data)
            search.problem = replace(whole, seed=search.problem.seed)
        solution = self._persist(
            search, estimate, lambda start: conclude(search.problem, start, precise)
        )
        self._check_existence(search.problem, solution)
        statistics.require([(j,) for j in range(len(axes))])
        if table is None or plan.max_order > 1:
            table = self._path(search, solution, statistics)
        identifiable = self._identifiable(solution.estimate.space, statistics)
        return Fit(
            search.problem, statistics, solution, identifiable, table, self._notes(search, solution)
        )

    def _axes(self, picks: Picks) -> tuple[Axis, ...]:
        return tuple(column.candidates[k]() for column, k in zip(self.columns, picks, strict=True))

    def _problem(self, axes: tuple[Axis, ...], data: Dataset) -> tuple[Problem, Statistics]:
        statistics, sample, given = Statistics(axes, data), data.sample, NO_EVIDENCE
        if self.plan.given:
            features = {j: axes[j].features(sample.y[j]) for j in self.plan.given}
            given = Evidence(features, sample.weights / sample.n)
        return Problem(
            statistics,
            data.n,
            self.plan.smoothing,
            data,
            given,
            probes(axes, sample),
            tick=self.tick,
        ), statistics

    def _start(self, axes: tuple[Axis, ...], problem: Problem) -> tuple[Problem, Estimate]:
        """The included terms at their first ranks, and Monte Carlo if they have no small tree."""
        space = Space(axes, {})
        terms = [s for s in self.plan.include if any(j in self.modelled for j in s)]
        estimate = Estimate.empty(space, problem).with_ranks(
            resolution.starting_ranks(space, terms), problem
        )
        unpenalised = {
            s: ranks for s, ranks in estimate.space.ranks.items() if problem.smoothing(s) == 0
        }
        if unpenalised and not self.plan.exists:
            require_identifiable(space.with_ranks(unpenalised), self.data.sample, self.codecs)
        budget = Budget(problem, estimate, {})
        wide = max(map(budget.cells, budget.cliques_of(terms, MAX_CELLS))) > MAX_CELLS / 5
        method = self.plan.integration
        if method == "monte-carlo" or (method == "auto" and wide and not self.plan.given):
            problem = replace(problem, seed=self.plan.seed)
            estimate = self._guided(problem, estimate.space)
        return problem, estimate

    def _guided(self, problem: Problem, space: Space) -> Estimate:
        """A start for Monte Carlo: the best model among the space's pairs that has a small tree."""
        exact, terms = replace(problem, seed=None), list(space.ranks)
        ranks = resolution.dense_ranks(space, terms)
        check_dimension(space.with_ranks(ranks).dimension)
        mains: dict[Subset, Ranks] = {s: ranks[s] for s in terms if len(s) == 1}
        absent = set(combinations(range(len(space.axes)), 2)) - set(terms)
        search = TermSearch(exact, self.data.sample, Castellan(), 2, mains, absent)
        start = Estimate.empty(space.with_ranks({}), exact).with_ranks(mains, exact)
        guide = search.fit(search.run(start)).estimate
        return replace(guide, guide=guide.θ).with_ranks(ranks | guide.space.ranks, problem)

    def _try(self, picks: Picks) -> tuple[float, float]:
        """The log-likelihood and dimension of the included terms with these partitions."""
        axes = self._axes(picks)
        problem, statistics = self._problem(axes, self.data.sampled())
        problem, estimate = self._start(axes, problem)
        solution = maximise(problem, estimate, 1e-3, steps=60)
        if not solution.converged:
            raise ConvergenceError("No partition gave a fit that converged. Use smoothing='auto'.")
        return solution.loglik + self.log_base(statistics), float(solution.freedom.sum().round(6))

    def log_base(self, statistics: Statistics) -> float:
        """The base measures' part of the log-likelihood."""
        statistics.require([(j,) for j in self.modelled])
        return sum(statistics.log_base[j] for j in self.modelled)

    def _persist(
        self, search: TermSearch, estimate: Estimate, stage: Callable[[Estimate], _Result]
    ) -> _Result:
        """Run a stage, retreating to a cheaper model or to Monte Carlo where it must."""
        while True:
            try:
                return stage(estimate)
            except Unaffordable as error:
                try:
                    estimate = search.retreat(error)
                except Unaffordable:
                    wide = error.column is None and search.problem.seed is None
                    if not wide or self.plan.given or self.plan.integration == "exact":
                        raise self._explained(error) from None
                    search.problem = replace(search.problem, seed=self.plan.seed)
                    estimate = self._guided(search.problem, error.estimate.space)

    def _explained(self, error: Unaffordable) -> Exception:
        if error.column is not None:
            return ConvergenceError(
                f"The density is too sharp along {self.codecs[error.column].name!r} to integrate. "
                "Use smoothing='auto', or leave out a column that another nearly determines."
            )
        return TooLargeError(
            f"The model's junction tree has more than {MAX_CELLS:,} cells. Use terms='auto', fewer "
            "interactions among the modelled columns, or fewer pieces."
        )

    def _check_existence(self, problem: Problem, solution: Solution) -> None:
        """Under separation the likelihood levels off, yet Newton's steps never shrink."""
        space = solution.estimate.space
        if self.plan.given and (
            unpenalised := [s for s in space.ranks if problem.smoothing(s) == 0]
        ):
            factors = Exact(solution.integrator.field).tables.factors
            moves = {s: np.abs(factors[s].table(solution.step)).max() for s in unpenalised}
            if moves[term := max(moves, key=lambda s: (moves[s] > 0.1, len(s), moves[s]))] > 0.1:
                raise NotIdentifiableError(
                    f"The conditional likelihood has no maximum: the given columns predict some "
                    f"rows perfectly (separation), so {self._label(term)} grows without bound. "
                    "Use smoothing='auto'."
                )

    def _identifiable(self, space: Space, statistics: Statistics) -> bool | None:
        penalised = any(self.plan.smoothing(s) != 0 for s in space.ranks)
        # A basis function that sums to exactly 0 has no row in its support.
        if penalised and not all(statistics.sums[s].all() for s in space.ranks):
            return False
        return is_identifiable(space, self.data.sample)

    def _names(self, term: Subset) -> tuple[str, ...]:
        return tuple(self.codecs[j].name for j in term)

    def _label(self, term: Subset) -> str:
        return label(self._names(term))

    def _path(self, search: TermSearch, solution: Solution, statistics: Statistics) -> pd.DataFrame:
        """Each round's model, scaled from the sample to the table, and the final one."""
        path = [replace(r, loglik=r.loglik * self.data.n / self.data.sample.n) for r in search.path]
        path.append(search.describe(solution))
        mains = [self._names((j,)) for j in self.modelled]
        formulas = [str(Terms([*mains, *map(self._names, r.terms)])) for r in path]
        loglik, dimension, penalty = np.array([(r.loglik, r.dimension, r.penalty) for r in path]).T
        return selection_table(
            {"round": [*map(str, range(1, len(path))), "final"], "terms": formulas},
            loglik + self.log_base(statistics),
            dimension,
            penalty,
            len(path) - 1,
        )

    def _notes(self, search: TermSearch, solution: Solution) -> tuple[str, ...]:
        notes = [
            f"{self._label(s)} was smoothed further, so that it could be integrated."
            for s in solution.estimate.ridges
        ]
        if solution.share < 1:
            notes.append(
                f"The fit was moved {1 - solution.share:.0%} of the way to a sparser model, so "
                "that its normaliser could be confirmed."
            )
        if refused := sorted(search.refused - solution.estimate.space.ranks.keys()):
            examples = ", ".join(map(self._label, refused[:3]))
            notes.append(
                f"The budget, not the data, stopped the search: {len(refused)} more "
                f"term{'s' * (len(refused) > 1)} would have helped, such as {examples}."
            )
        return tuple(notes)
