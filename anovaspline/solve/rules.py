"""The integrator for an estimate, and rules fine enough for it.

An optimiser will hide mass between the nodes of a coarse rule, so rules are checked as it goes.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.columns.axis import Axis, Features
from anovaspline.columns.rows import Sample
from anovaspline.errors import TooLargeError
from anovaspline.integrate.annealing import Annealing, moments
from anovaspline.integrate.belief import Belief, Integrator
from anovaspline.integrate.conditional import Conditional
from anovaspline.integrate.exact import Exact
from anovaspline.integrate.field import Field
from anovaspline.integrate.streaming import Streaming
from anovaspline.solve.estimate import Estimate, Problem

MAX_CLIQUE_DIMENSION = 8000
PROBES = 200
_ANCHOR_ROWS = 1 << 14


class Unaffordable(TooLargeError):
    """An estimate needs too large a junction tree, or a `column` too fine a rule."""

    def __init__(self, estimate: Estimate, column: int | None = None) -> None:
        super().__init__("The density is too sharp, or its cliques too wide, to integrate.")
        self.estimate, self.column = estimate, column


def check_dimension(dimension: int) -> None:
    """Refuse a block of the Hessian that is too large to factorise."""
    if dimension > MAX_CLIQUE_DIMENSION:
        raise TooLargeError(
            f"The model has {dimension:,} coefficients that all depend on each other. The limit "
            f"is {MAX_CLIQUE_DIMENSION:,}. Use terms='auto', or fewer terms, pieces or levels."
        )


def integrator(problem: Problem, estimate: Estimate) -> Integrator:
    """The integrator that the problem calls for, if it can afford it."""
    space, data = estimate.space, problem.data
    field = Field(space, estimate.sizes, problem.given)
    if problem.seed is not None:
        check_dimension(space.dimension)
        anchor = None
        if data is not None:
            sample = data.thinned(_ANCHOR_ROWS).sample
            _, anchor = moments(space, space.features(sample.y), sample.weights)
        rng = np.random.default_rng([problem.seed, estimate.iterations])
        return Annealing(field, estimate.guiding, rng, problem.sweeps, anchor)
    exact = Exact(field, problem.max_cells, conditional=bool(problem.given.features))
    if not exact.affordable:
        raise Unaffordable(estimate)
    check_dimension(exact.widest)
    if problem.given.features and data is not None and not data.whole:
        return Streaming(exact, estimate.sizes, data)
    return exact


class RuleCheck:
    """Compares each axis's rule with a finer one, at typical values of the other columns.

    Those come from the model, which may be sharp where there are no data, and from the data,
    which is where an optimiser gains by hiding mass.
    """

    def __init__(self, problem: Problem, field: Field, θ: Floats, belief: Belief) -> None:
        self.axes = field.space.axes
        drawn = field.at_nodes(belief.draw(PROBES, np.random.default_rng(0)))
        G = {j: features[1] for j, features in drawn.items()}
        for j, (_, observed) in problem.probes.items():
            G[j] = np.concatenate([G[j], observed[:, : G[j].shape[1]]])
        rows = PROBES * (1 + bool(problem.probes))
        self._conditionals = {j: Conditional.of(field.space, θ, j, G, rows) for j in field.rules}

    def errors(self, sizes: Mapping[int, int]) -> dict[int, float]:
        """The mean gap in nats, for those of these rules that are not exact."""
        errors = {}
        for j, size in sizes.items():
            if (finer := self.axes[j].finer(size, 1.5)) != size:
                coarse, fine = (
                    self._conditionals[j].on(self.axes[j].rule(k))[1] for k in (size, finer)
                )
                errors[j] = float(np.abs(coarse - fine).sum()) / len(fine)
        return errors


def probes(axes: Sequence[Axis], sample: Sample) -> dict[int, Features]:
    """The features of a few rows, spread evenly through the sample whatever its units and order."""
    order = np.lexsort(sample.y[:3])
    rows = order[
        np.searchsorted(
            np.cumsum(sample.weights[order]), (np.arange(PROBES) + 0.37) / PROBES * sample.n
        )
    ]
    return {j: axis.features(sample.y[j, rows]) for j, axis in enumerate(axes)}


def refine(estimate: Estimate, columns: Iterable[int]) -> Estimate:
    """The estimate with finer rules for these columns."""
    sizes = dict(estimate.sizes)
    for j in columns:
        sizes[j] = estimate.space.axes[j].finer(sizes[j])
        if sizes[j] > estimate.space.axes[j].largest_size:
            raise Unaffordable(estimate, j)
    return replace(estimate, sizes=sizes)
