"""From an estimator's maximum to the record of a model: the last use of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from anovaspline.anova.components import at_rows
from anovaspline.anova.coverage import Coverage
from anovaspline.anova.decomposition import Decomposition
from anovaspline.anova.importance import Importances, Projector
from anovaspline.anova.notes import notes_on
from anovaspline.anova.record import Diagnostics, Margin, Record
from anovaspline.anova.regression import Projections
from anovaspline.anova.wald import Wald, wald_tests
from anovaspline.arrays import inverse_root
from anovaspline.axes.making.column import Column
from anovaspline.axes.making.margins import Uncertainty
from anovaspline.data.sample import Sample
from anovaspline.data.table import Table
from anovaspline.distribution.gaps import grow_gap_trees
from anovaspline.integrate.field import Evidence
from anovaspline.likelihood.conditional import ConditionalLikelihood
from anovaspline.likelihood.incomplete import IncompleteLikelihood
from anovaspline.links.system import Links
from anovaspline.penalties.comparison import selection_table
from anovaspline.select.state import State
from anovaspline.solve.estimate import Estimate
from anovaspline.solve.objective import tree_for
from anovaspline.solve.problem import Maximum
from anovaspline.space.design import Subset
from anovaspline.space.identifiability import is_identifiable
from anovaspline.space.statistics import Statistics
from anovaspline.terms import Terms

_SPREAD_ROWS = 4096  # They give a component's standard deviation to about 1%.
_IMPORTANCE_ROWS = 600  # Of a conditional fit, each of which has a tree in every projection.


@dataclass(frozen=True, eq=False)
class Estimation:
    """What an estimator returns: a confirmed `maximum`, and the `state` in which it was reached.

    `statistics` has the table's sums. `rivals` lists the partitions that competed, if they are to
    be shown in place of the search's path. If the columns include residuals, `linked` has their
    links and the table of the original columns.
    """

    columns: Sequence[Column]
    state: State
    maximum: Maximum
    statistics: Statistics
    rivals: pd.DataFrame | None
    linked: tuple[Links, Table] | None = None


def assemble(fitted: Estimation) -> Record:
    """Decompose the fit into orthogonal components, and keep what the model will need."""
    columns, maximum, statistics = fitted.columns, fitted.maximum, fitted.statistics
    plan, table, estimate = fitted.state.plan, statistics.table, maximum.estimate
    space, integration = estimate.space, fitted.state.problem.integration
    terms = tuple(sorted({*plan.include, *space.ranks}, key=lambda s: (len(s), s)))
    log_base = statistics.log_base(plan.modelled)
    # Adaptive axes were chosen on the sample, and it serves as their empirical measure too.
    centring = table.sampled() if any(axis.is_adaptive for axis in space.axes) else table
    completed = _completed(fitted)
    if table.has_gaps:
        centring = replace(table.sampled(), sample=completed)
    tests, importances = wald_tests(maximum, table.n), None
    if plan.given:
        importances = _conditional_importances(fitted, tests)
    elif not integration.is_exact:
        importances = Importances.quadratic(tests)
    observed = ~table.observations.empty_cells @ table.sample.weights / table.sample.n
    mean_log_bases = {j: statistics.log_base([j]) / table.n for j in estimate.sizes}
    if table.has_gaps:
        for j in estimate.sizes:
            mean_log_bases[j] = float(
                completed.weights @ space.axes[j].log_base(completed.y[j]) / completed.n
            )
    projections = Projections(maximum)
    record = Record(
        codecs=tuple(column.codec for column in columns),
        terms=terms,
        estimate=estimate,
        log_normalizer=maximum.normalizer.value,
        mean=maximum.moments.mean,
        n=table.n,
        n_rows=table.n_rows,
        copies=table.copies,
        weighting=(table.rows.weighting.counts, table.rows.weighting.weights),
        censored=dict(table.rows.retention.censored),
        gap_trees=grow_gap_trees(
            completed, [bool(column.codec.labels) for column in columns], plan.modelled
        ),
        covariates=None,
        layout=tuple(plan.layout),
        loglik=maximum.loglik + log_base,
        margins=tuple(
            Margin(
                column.note,
                mean_log_bases.get(j, 0.0),
                _excess(estimate, j, column.uncertainty, table.n * observed[j]),
            )
            for j, column in enumerate(columns)
        ),
        decompositions={
            "empirical": Decomposition.of(maximum, projections.empirical(centring)),
            "fitted": Decomposition.of(maximum, projections.fitted(table.n)),
        },
        coverage=Coverage.of(space.axes, terms, table, [column.rounding for column in columns]),
        dimensions=_dimensions(maximum, terms, columns),
        spreads={},
        tests=tests,
        chosen=tuple(s for s in terms if len(s) > 1 and plan.max_order > 1),
        stored_importances=importances,
        selection=_path(fitted, log_base) if fitted.rivals is None else fitted.rivals,
        diagnostics=Diagnostics(
            converged=True,
            iterations=estimate.iterations,
            identifiable=_identifiable(fitted, completed),
            normalizer_error=maximum.normalizer.error,
            method=integration.name,
            dropped_rows=table.rows.survey.dropped,
            notes=notes_on(fitted.state, maximum, table, columns),
            left_out=dict(plan.left_out),
            shortfall=fitted.state.shortfall,
        ),
    )
    sample = replace(table, sample=completed).thinned(_SPREAD_ROWS).sample
    p, components = sample.weights / sample.n, at_rows(record, sample.y)
    return replace(
        record, spreads={s: float(np.sqrt(p @ (φ - p @ φ) ** 2)) for s, φ in components.items()}
    )


def _completed(fitted: Estimation) -> Sample:
    """Return the table's sample, with each cell that is not exact drawn from the fit."""
    if not isinstance(likelihood := fitted.state.problem.likelihood, IncompleteLikelihood):
        return fitted.statistics.table.sample
    return likelihood.completions.completed(likelihood.completions.chains.spread())


def _dimensions(
    maximum: Maximum, terms: Sequence[Subset], columns: Sequence[Column]
) -> dict[Subset, float]:
    """Return each term's effective dimension."""
    estimate, dimensions = maximum.estimate, dict.fromkeys(terms, 0.0)
    for s, entries in estimate.space.slices.items():
        dimensions[s] = float(maximum.edf[entries].sum())
    for j in estimate.sizes:
        if estimate.smoothing.get((j,)) != 0:
            # The base measure and the main effect describe one margin, so the larger counts.
            dimensions[j,] = max(dimensions[j,], columns[j].base_dimension)
    return dimensions


def _excess(estimate: Estimate, j: int, margin: Uncertainty | None, n: float) -> Uncertainty | None:
    """Return the variance of a fine margin beyond what the coarse main effect has by itself."""
    space = estimate.space
    if margin is None or (j,) not in space.ranks:
        return None
    axis, (rank,) = space.axes[j], space.ranks[j,]
    rule = axis.rule(estimate.sizes[j])
    F, precision = rule.features[0][:, :rank], estimate.precision[space.slices[j,]]
    if axis.is_grouping:
        coarse = (1 / (n * rule.masses + precision))[axis.runs(margin.points)[0]]
        return replace(margin, variances=np.maximum(margin.variances - coarse, 0))
    root = inverse_root(n * (F.T * rule.masses) @ F + np.diag(precision + 1e-12))
    coarse = ((axis.features(margin.points, (rank, 0))[0] @ root.T) ** 2).sum(axis=1)
    return replace(margin, variances=np.maximum(margin.variances - coarse, 0))


def _conditional_importances(fitted: Estimation, tests: dict[Subset, Wald]) -> Importances:
    """Project a conditional fit while there are rows to average over."""
    estimate, table, state = fitted.maximum.estimate, fitted.statistics.table, fitted.state
    sample = table.thinned(_IMPORTANCE_ROWS).sample
    given = Evidence.at(estimate.space, sample.y, state.plan.given, sample.weights)
    likelihood = ConditionalLikelihood(fitted.statistics, table.n, None, given)
    mean = (
        tree_for(replace(state.problem, likelihood=likelihood), estimate).moments(estimate.θ).mean
    )
    return Projector(estimate, mean, table.n, given).importances(tests)


def _identifiable(fitted: Estimation, completed: Sample) -> bool | None:
    """Tell whether the rows alone determine the space."""
    space, sums = fitted.maximum.estimate.space, fitted.statistics.sums
    penalised = any(fitted.state.plan.smoothing(s) != 0 for s in space.ranks)
    # A basis function that sums to exactly 0 has no row in its support.
    if penalised and not all(sums[s].all() for s in space.ranks):
        return False
    return is_identifiable(space, completed)


def _path(fitted: Estimation, log_base: float) -> pd.DataFrame:
    """List each round's model, scaled from the sample to the table, and then the final one."""
    plan, path, table = fitted.state.plan, fitted.state.path, fitted.statistics.table
    mains = [(j,) for j in plan.modelled]
    formulas = [str(Terms(map(plan.named, [*mains, *reached.terms]))) for reached in path]
    loglik, dimension, penalty = np.array([(r.loglik, r.dimension, r.penalty) for r in path]).T
    loglik[:-1] *= table.n / table.sample.n
    labels: dict[str, object] = {
        "round": [*map(str, range(1, len(path))), "final"],
        "terms": formulas,
    }
    return selection_table(labels, loglik + log_base, dimension, penalty, len(path) - 1)
