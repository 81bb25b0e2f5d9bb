"""What is to be fitted, and how far a search has come. Neither ever changes in place."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

from anovaspline.likelihood.incomplete import IncompleteLikelihood
from anovaspline.penalties import Penalty
from anovaspline.select.budget import Budget
from anovaspline.select.work import affordable_step, unhurried_steps, work_left
from anovaspline.solve.estimate import Estimate, Smoothing
from anovaspline.solve.problem import Maximum, Problem
from anovaspline.space.design import Subset
from anovaspline.space.space import Ranks
from anovaspline.terms import label


@dataclass(frozen=True)
class Plan:
    """The arguments of `fit` that say what to fit, with the columns of `names` by position.

    The terms of `include` are always present. If `max_order` is above 1, a search adds others up
    to that order, but none of `exclude`. `left_out` gives the reason for each of the table's
    columns that was dropped from the plan, and `layout` lists those with the others, in the table's
    order. A search may do the share `effort` of its usual work.
    """

    names: Sequence[str]
    include: Sequence[Subset]
    exclude: Collection[Subset]
    max_order: int
    given: Collection[int]
    penalty: Penalty
    smoothing: Smoothing
    seed: int = 0
    integration: str = "auto"
    left_out: Mapping[str, str] = field(default_factory=dict)
    layout: Sequence[str] = ()
    has_residuals: bool = False
    effort: float = 1.0

    def without(self, reasons: Mapping[str, str]) -> Plan:
        """Return the plan without the columns for which there are `reasons`."""
        kept = [j for j, name in enumerate(self.names) if name not in reasons]
        position, smoothing = {j: k for k, j in enumerate(kept)}, self.smoothing

        def remaining(terms: Iterable[Subset]) -> list[Subset]:
            return [tuple(position[j] for j in s) for s in terms if position.keys() >= set(s)]

        return replace(
            self,
            names=[self.names[j] for j in kept],
            include=remaining(self.include),
            exclude=set(remaining(self.exclude)),
            given=[position[j] for j in self.given],
            smoothing=lambda s: smoothing(tuple(kept[k] for k in s)),
            left_out={**self.left_out, **reasons},
            layout=self.layout or self.names,
        )

    @property
    def modelled(self) -> list[int]:
        """The columns that are not given."""
        return [j for j in range(len(self.names)) if j not in self.given]

    def named(self, term: Subset) -> tuple[str, ...]:
        """Return a term's columns by name."""
        return tuple(self.names[j] for j in term)

    def label(self, term: Subset) -> str:
        """Return the name of a term's component."""
        return label(self.named(term))

    def joins(self, columns: Sequence[int]) -> bool:
        """Tell whether the model may hold every pair of these columns that is not wholly given."""
        pairs = [s for s in combinations(columns, 2) if not set(s) <= set(self.given)]
        searched = [s for s in pairs if self.max_order > 1 and s not in self.exclude]
        return bool(pairs) and all(s in self.include or s in searched for s in pairs)


@dataclass(frozen=True)
class Round:
    """One model on the search's path, whose `penalty` is what its terms paid to enter.

    `loglik` leaves out the base measures, and `dimension` is the effective one. The fit has
    taken so many Newton `steps` up to here, and done this `work`.
    """

    terms: tuple[Subset, ...]
    loglik: float
    dimension: float
    penalty: float
    steps: int
    work: float

    @property
    def criterion(self) -> float:
        """Akaike's, in nats and the greater the better."""
        return self.loglik - self.dimension


@dataclass(frozen=True, eq=False)
class State:
    """A `plan` on its way to a fit: the `problem` as it now stands, and the next `estimate` to try.

    Attributes
    ----------
    before
        The last round's fit, after pruning. The estimate differs from it by that round's moves.
    path
        The model of each round so far.
    gains, prices
        The nats that each term is thought to gain, and those that it paid to enter.
    refused
        Terms that the data called for and the budget kept out, with the nats per row that each
        is thought to be worth.
    all_pairs
        If any was refused, the nats per row that all the absent pairs are worth together.
    """

    plan: Plan
    problem: Problem
    estimate: Estimate
    before: Estimate | None = None
    path: tuple[Round, ...] = ()
    gains: Mapping[Subset, float] = field(default_factory=dict)
    prices: Mapping[Subset, float] = field(default_factory=dict)
    refused: Mapping[Subset, float] = field(default_factory=dict)
    all_pairs: float = 0.0

    @property
    def shortfalls(self) -> dict[Subset, float]:
        """The refused terms that the estimate lacks and would gain from, the worthiest first."""
        absent = [
            s for s in self.refused if s not in self.estimate.space.ranks and self.refused[s] > 0
        ]
        return {s: self.refused[s] for s in sorted(absent, key=lambda s: (-self.refused[s], s))}

    @property
    def shortfall(self) -> float:
        """The nats per row that the budget cost: the larger of two partial estimates."""
        return float(max(sum(self.shortfalls.values()), self.all_pairs)) if self.shortfalls else 0.0

    def worth(self, term: Subset, terms: Iterable[Subset]) -> float:
        """Return the nats that a term is thought to gain, with the `terms` that hold it."""
        return sum(self.gains.get(s, 0.0) for s in terms if set(term) <= set(s))

    def with_ranks(self, ranks: Mapping[Subset, Ranks]) -> State:
        """Return the state whose estimate has these terms."""
        return replace(self, estimate=self.estimate.with_ranks(ranks, self.problem.smoothing))

    @property
    def work_left(self) -> float:
        """What the rounds so far have left of the work that the plan's effort allows."""
        effort = self.plan.effort
        return effort * work_left(self.path[-1].work / effort, self.problem.n, len(self.plan.names))

    def budget(self, ranks: Mapping[Subset, Ranks]) -> Budget:
        """Return the room that these terms leave. The first round's forest may take any work."""
        if len(self.path) == 1:
            return Budget(self.problem, self.estimate, ranks)
        gaps = isinstance(self.problem.likelihood, IncompleteLikelihood)
        most = affordable_step(self.work_left, self.path[-1].steps - self.path[-2].steps, gaps)
        return Budget(self.problem, self.estimate, ranks, most)

    def with_patience(self) -> State:
        """Return the state whose next fit hurries once it has spent its share of the work."""
        problem, patience = self.problem, math.inf
        if self.path and problem.integration.is_exact:
            each = self.budget(self.estimate.space.ranks).work.total
            patience = self.estimate.iterations + unhurried_steps(self.work_left, each)
        return replace(self, problem=replace(problem, patience=patience))

    def after(self, maximum: Maximum) -> State:
        """Return the state at a maximum, with that model added to the path."""
        estimate = maximum.estimate
        terms = tuple(estimate.space.ranks)
        penalty = sum(self.prices.get(s, 0.0) for s in terms)
        steps, work = (self.path[-1].steps, self.path[-1].work) if self.path else (0, 0.0)
        each = Budget(self.problem, estimate, estimate.space.ranks).work.total
        work += (estimate.iterations - steps) * each
        dimension = float(maximum.edf.sum())
        reached = Round(terms, maximum.loglik, dimension, penalty, estimate.iterations, work)
        return replace(self, estimate=estimate, path=(*self.path, reached))
