"""A model's Kullback–Leibler projection on a smaller hierarchy."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from anovaspline.anova.analysis import analyse
from anovaspline.anova.importance import Projector
from anovaspline.anova.record import Record
from anovaspline.anova.regression import Projection, Projections
from anovaspline.data.sample import Sample
from anovaspline.deferred import Deferred
from anovaspline.errors import TooLargeError
from anovaspline.penalties.comparison import selection_table
from anovaspline.solve.dense.integration import MonteCarloIntegration
from anovaspline.solve.estimate import Estimate
from anovaspline.solve.problem import Maximum, Problem, TooCostly
from anovaspline.space.design import Subset
from anovaspline.terms import Terms
from anovaspline.threads import serial_blas

_ROUGH = 0.01  # Nats per row that a proposal may leave ungained.


@serial_blas()
def project(record: Record, terms: Collection[Subset]) -> tuple[Record, float]:
    """Return the record of the closest density with these terms, and the divergence to it.

    In an exponential family, the density q that minimises KL(p ‖ q) has the same E[B] as p on its
    own terms. So it is found as a fit whose sufficient statistics are the model's means.
    """
    fitted, n = record.estimate, record.n
    kept = tuple(s for s in record.terms if s in terms)
    projector = Projector(fitted, record.mean, n)
    problem, start = projector.start([s for s in kept if s in fitted.space.ranks], fitted.sizes)
    maximum = problem.integration.conclude(problem, start, precise=False)
    if isinstance(maximum, TooCostly):
        if start.space.grouped:
            raise TooLargeError(
                "The projection is too sharp to integrate. Fit the fewer terms afresh."
            )
        problem, start = _by_monte_carlo(record, projector, problem, start)
        maximum = problem.integration.conclude(problem, start, precise=False)
        assert isinstance(maximum, Maximum)
    integration = problem.integration
    own_loglik = fitted.θ @ record.mean - record.log_normalizer
    divergence = max(float(own_loglik - maximum.loglik / n), 0.0)

    # Its uncertainty is that of a fit to the same rows, with the same smoothing.
    smoothing = {s: fitted.smoothing[s] for s in start.space.ranks}
    estimate = replace(maximum.estimate, smoothing=smoothing)
    maximum = replace(maximum, estimate=estimate)
    maximum = replace(maximum, inverse_hessian=integration.inverse_hessian(problem, maximum))
    projections = Projections(maximum)
    dimensions = {s: record.dimensions[s] for s in kept}
    loglik = record.loglik - n * divergence
    candidates: dict[str, object] = {"terms": [str(Terms(map(record.names, kept)))]}
    dimension = np.array([sum(dimensions.values())])
    projected = replace(
        record,
        terms=kept,
        estimate=estimate,
        log_normalizer=maximum.normalizer.value,
        mean=maximum.moments.mean,
        loglik=loglik,
        dimensions=dimensions,
        chosen=kept,
        selection=selection_table(candidates, np.array([loglik]), dimension, np.zeros(1), 0),
        diagnostics=replace(
            record.diagnostics,
            iterations=estimate.iterations,
            identifiable=record.diagnostics.identifiable or None,
            normalizer_error=maximum.normalizer.error,
            method=integration.name,
            notes=(f"A projection of a larger model, {divergence:.4g} nats from it.",),
        ),
    )

    def empirical() -> dict[Subset, Projection]:
        """A grouped term keeps no projection under the sample, so the fit's stands in for it."""
        return projections.fitted(n) | record.analysis().decompositions["empirical"].projections

    analysis = Deferred(lambda: analyse(projected, projections, empirical, _drawn(record)))
    return replace(projected, analysis=analysis), divergence


def _drawn(record: Record) -> Sample:
    """Return draws of a model, to stand for the rows that it has not kept."""
    ones = np.ones(record.draws.shape[1])
    return Sample(record.draws, ones, ones, ones)


def _by_monte_carlo(
    record: Record, projector: Projector, problem: Problem, start: Estimate
) -> tuple[Problem, Estimate]:
    """Return a projection that no tree holds as a dense fit, with draws of the model for rows.

    Its proposal is the projection on those of its terms that the model's own proposal has.
    """
    fitted = record.estimate
    terms = [
        s for s in start.space.ranks if len(s) == 1 or fitted.space.block(fitted.proposal, s).any()
    ]
    sparse = problem.integration.improve(*projector.start(terms, fitted.sizes), _ROUGH * record.n)
    θ = start.space.carry(sparse.estimate.θ, sparse.estimate.space) * isinstance(sparse, Maximum)
    integration = MonteCarloIntegration(0, _drawn(record))
    return replace(problem, integration=integration), replace(start, θ=θ, proposal=θ)
