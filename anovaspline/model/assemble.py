"""From a verified fit to a model: the last use of the rows."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anovaspline.columns.rows import Sample
from anovaspline.columns.survey import Survey
from anovaspline.integrate.field import Evidence
from anovaspline.model.anova import Decomposition, empirical_projections, fitted_projections
from anovaspline.model.components import at_rows
from anovaspline.model.coverage import Coverage
from anovaspline.model.inference import Projector, Wald, wald_tests
from anovaspline.model.model import Model
from anovaspline.model.record import Diagnostics, Margin, Record
from anovaspline.select.axes import Column
from anovaspline.select.margins import Uncertainty
from anovaspline.select.selection import Fit, Plan
from anovaspline.solve.maximise import Solution
from anovaspline.solve.newton import inverse_root
from anovaspline.solve.rules import integrator
from anovaspline.space.design import Subset

_log = logging.getLogger("anovaspline")
_SPREAD_ROWS, _IMPORTANCE_ROWS = 4096, 600


def assemble(columns: Sequence[Column], plan: Plan, fit: Fit, surveyed: Survey) -> Model:
    """Decompose the fit, and keep what the model will need."""
    solution, data = fit.solution, fit.statistics.data
    estimate, space = solution.estimate, solution.estimate.space
    terms = tuple(sorted({*plan.include, *space.ranks}, key=lambda s: (len(s), s)))
    notes = fit.notes
    if data.copies > 1:
        repeated = (
            "Rows are repeated more often than chance allows, so the repeats were taken as "
            f"weights: the table counts as {data.n:,.0f} rows."
        )
        notes = (repeated, *notes)
    if surveyed.incomplete:
        notes = (f"{surveyed.why_dropped()} They were left out.", *notes)
        _log.warning(notes[0])
    margins = tuple(
        Margin(
            column.note,
            fit.statistics.log_base[j] / data.n * (j in estimate.sizes),
            _excess(solution, j, column.uncertainty, data.n),
        )
        for j, column in enumerate(columns)
    )
    # Adaptive axes were chosen on the sample, and it serves as their empirical measure too.
    adaptive = any(axis.splines and axis.splines.adaptive for axis in space.axes)
    decompositions = {
        "empirical": Decomposition.of(
            solution, empirical_projections(solution, data.sampled() if adaptive else data)
        ),
        "fitted": Decomposition.of(solution, fitted_projections(solution, data.n)),
    }
    dimensions = {
        s: float(solution.freedom[space.slices[s]].sum()) if s in space.ranks else 0.0
        for s in terms
    }
    for j in estimate.sizes:
        if (uncertainty := columns[j].uncertainty) and estimate.smoothing.get((j,)) != 0:
            # The base measure and the main effect describe one margin, so the larger counts.
            dimensions[j,] = max(dimensions[j,], uncertainty.dimension + len(space.axes[j].atoms))
        elif space.axes[j].splines is None and (j,) in space.ranks:
            dimensions[j,] = float(space.ranks[j,][0])
    tests, importances = wald_tests(solution, data.n), None
    method = "exact" if fit.problem.seed is None else "monte-carlo"
    if plan.given:
        importances = _conditional_importances(fit, tests)
    elif method != "exact":
        importances = {s: test.divergence for s, test in tests.items()}
    record = Record(
        codecs=tuple(column.codec for column in columns),
        terms=terms,
        estimate=estimate,
        log_normalizer=solution.log_normalizer,
        mean=solution.belief.mean,
        n=data.n,
        n_rows=data.n_rows,
        loglik=solution.loglik + data.n * sum(margin.mean_log_base for margin in margins),
        margins=margins,
        decompositions=decompositions,
        coverage=Coverage.of(space.axes, terms, data, [column.step for column in columns]),
        dimensions=dimensions,
        spreads={},
        tests=tests,
        chosen=tuple(s for s in terms if len(s) > 1 and plan.max_order > 1),
        importances=importances,
        selection=fit.selection,
        diagnostics=Diagnostics(
            True,
            estimate.iterations,
            fit.identifiable,
            solution.normalizer_error,
            method,
            surveyed.incomplete,
            notes,
        ),
        copies=data.copies,
    )
    return Model.of(replace(record, spreads=_spreads(record, data.thinned(_SPREAD_ROWS).sample)))


def _excess(solution: Solution, j: int, margin: Uncertainty | None, n: float) -> Uncertainty | None:
    """The variance of a fine margin beyond what the coarse main effect would have by itself."""
    estimate, space = solution.estimate, solution.estimate.space
    if margin is None or (j,) not in space.ranks or j not in estimate.sizes:
        return None
    axis, (rank,) = space.axes[j], space.ranks[j,]
    rule = axis.rule(estimate.sizes[j])
    F = rule.features[0][:, :rank]
    root = inverse_root(
        n * (F.T * rule.weights) @ F + np.diag(estimate.precision[space.slices[j,]] + 1e-12)
    )
    coarse = ((axis.features(margin.points, (rank, 0))[0] @ root.T) ** 2).sum(axis=1)
    return replace(margin, variances=np.maximum(margin.variances - coarse, 0))


def _spreads(record: Record, sample: Sample) -> dict[Subset, float]:
    p = sample.weights / sample.n
    return {s: float(np.sqrt(p @ (φ - p @ φ) ** 2)) for s, φ in at_rows(record, sample.y).items()}


def _conditional_importances(fit: Fit, tests: dict[Subset, Wald]) -> dict[Subset, float]:
    """Projections of a conditional fit, averaged over a few hundred of its rows."""
    estimate, sample = fit.solution.estimate, fit.statistics.data.thinned(_IMPORTANCE_ROWS).sample
    given = Evidence.at(estimate.space, sample.y, fit.problem.given.features, sample.weights)
    problem = replace(fit.problem, given=given, data=None)
    mean = integrator(problem, estimate).calibrate(estimate.θ).mean
    return Projector(estimate, mean, problem.n, problem.given).importances(tests)
