"""The integrator for an estimate, and rules fine enough for it.

An optimiser will hide mass between the nodes of a coarse rule, so rules are checked as it goes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from anovaspline.columns.axis import Axis, Features
from anovaspline.columns.rows import Sample
from anovaspline.errors import TooLargeError
from anovaspline.integrate.annealing import Annealing, moments
from anovaspline.integrate.belief import Belief, Integrator
from anovaspline.integrate.exact import Exact
from anovaspline.integrate.field import Evidence, Field, full_conditional
from anovaspline.integrate.kernels import normalise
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


def axis_errors(
    problem: Problem, field: Field, estimate: Estimate, belief: Belief
) -> dict[int, float]:
    """How far each axis's rule is from a finer one, in nats, at typical values of the others.

    Those come from the model, which may be sharp where there are no data, and from the data,
    which is where an optimiser gains by hiding mass.
    """
    space = field.space
    features = field.at_nodes(belief.draw(PROBES, np.random.default_rng(0)))
    for j, (F, G) in problem.probes.items():
        own = features[j]
        features[j] = (
            np.vstack([own[0], F[:, : own[0].shape[1]]]),
            np.vstack([own[1], G[:, : own[1].shape[1]]]),
        )
    count = PROBES * (1 + bool(problem.probes))
    rows, errors = Evidence(features, np.full(count, 1 / count)), {}
    for j, size in estimate.sizes.items():
        if (finer := space.axes[j].finer(size, 1.5)) != size:
            log_table = full_conditional(space, estimate.θ, j, rows)
            rules = space.axes[j].rule(size), space.axes[j].rule(finer)
            coarse, fine = (normalise(log_table(r.features) + np.log(r.weights))[1] for r in rules)
            errors[j] = float(np.abs(coarse - fine).mean())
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
