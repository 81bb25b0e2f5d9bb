"""A model's Kullback–Leibler projection on a smaller hierarchy."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from anovaspline.model.anova import Decomposition, fitted_projections
from anovaspline.model.components import at_rows
from anovaspline.model.inference import Projector, wald_tests
from anovaspline.model.record import Record
from anovaspline.select.castellan import selection_table
from anovaspline.solve.newton import Curvature
from anovaspline.solve.rules import Unaffordable
from anovaspline.solve.verify import conclude
from anovaspline.space.design import Subset
from anovaspline.terms import Terms
from anovaspline.threads import serial_blas


@serial_blas()
def project(record: Record, terms: Collection[Subset]) -> tuple[Record, float]:
    """The record of the closest density with these terms, and the divergence to it."""
    fitted, n = record.estimate, record.n
    kept = tuple(s for s in record.terms if s in terms)
    projector = Projector(fitted, record.mean, n)
    problem, start = projector.start([s for s in kept if s in fitted.space.ranks], fitted.sizes)
    try:
        solution = conclude(problem, start, precise=False)
    except Unaffordable:
        problem = replace(problem, seed=0)
        solution = conclude(problem, start, precise=False)
    divergence = max(
        float(fitted.θ @ record.mean - record.log_normalizer - solution.loglik / n), 0.0
    )

    # Its uncertainty is that of a fit to the same rows, with the same smoothing.
    estimate = replace(
        solution.estimate, smoothing={s: fitted.smoothing[s] for s in start.space.ranks}
    )
    solution = replace(
        solution,
        estimate=estimate,
        curvature=Curvature(solution.belief.cliques(), n, estimate.precision),
    )
    empirical = {s: record.decompositions["empirical"].projections[s] for s in estimate.space.ranks}
    dimensions = {s: record.dimensions[s] for s in kept}
    loglik, method = (
        record.loglik - n * divergence,
        "exact" if problem.seed is None else "monte-carlo",
    )
    tests = wald_tests(solution, n)
    formula = str(Terms(map(record.names, kept)))
    projected = replace(
        record,
        terms=kept,
        estimate=estimate,
        log_normalizer=solution.log_normalizer,
        mean=solution.belief.mean,
        loglik=loglik,
        decompositions={
            "empirical": Decomposition.of(solution, empirical),
            "fitted": Decomposition.of(solution, fitted_projections(solution, n)),
        },
        dimensions=dimensions,
        tests=tests,
        chosen=kept,
        importances=None
        if method == "exact"
        else {s: test.divergence for s, test in tests.items()},
        selection=selection_table(
            {"terms": [formula]},
            np.array([loglik]),
            np.array([sum(dimensions.values())]),
            np.zeros(1),
            0,
        ),
        diagnostics=replace(
            record.diagnostics,
            iterations=estimate.iterations,
            identifiable=record.diagnostics.identifiable or None,
            normalizer_error=solution.normalizer_error,
            method=method,
            notes=(f"A projection of a larger model, {divergence:.4g} nats from it.",),
        ),
    )
    spreads = {s: float(φ.std()) for s, φ in at_rows(projected, record.draws).items()}
    return replace(projected, spreads=spreads), divergence
