"""From an estimator's maximum to the record of a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from anovaspline.anova.analysis import IMPORTANCE_ROWS, SPREAD_ROWS, analyse
from anovaspline.anova.coverage import Coverage
from anovaspline.anova.notes import notes_on
from anovaspline.anova.record import Analysis, Diagnostics, Margin, Record
from anovaspline.anova.regression import Projections
from anovaspline.arrays import inverse_root
from anovaspline.axes.making.column import Column
from anovaspline.axes.making.margins import Uncertainty
from anovaspline.data.sample import Sample
from anovaspline.data.table import Table
from anovaspline.deferred import Deferred, done
from anovaspline.distribution.gaps import grow_gap_trees
from anovaspline.likelihood.incomplete import IncompleteLikelihood
from anovaspline.links.system import Links
from anovaspline.penalties.comparison import selection_table
from anovaspline.select.state import State
from anovaspline.solve.estimate import Estimate
from anovaspline.solve.problem import Maximum
from anovaspline.space.design import Subset
from anovaspline.space.identifiability import is_identifiable
from anovaspline.space.statistics import Statistics
from anovaspline.terms import Terms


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
    """Keep what the model will need, with what it takes to decompose the fit when asked."""
    columns, maximum, statistics = fitted.columns, fitted.maximum, fitted.statistics
    plan, table, estimate = fitted.state.plan, statistics.table, maximum.estimate
    space, integration = estimate.space, fitted.state.problem.integration
    terms = tuple(sorted({*plan.include, *space.ranks}, key=lambda s: (len(s), s)))
    log_base = statistics.log_base(plan.modelled)
    completed = _completed(fitted)
    observed = ~table.observations.empty_cells @ table.sample.weights / table.sample.n
    mean_log_bases = {j: statistics.log_base([j]) / table.n for j in estimate.sizes}
    if table.has_gaps:
        for j in estimate.sizes:
            mean_log_bases[j] = float(
                completed.weights @ space.axes[j].log_base(completed.y[j]) / completed.n
            )
    projections, sampled = Projections(maximum), table.alone(completed, range(len(columns)))
    # Adaptive axes were chosen on the sample, and it serves as their empirical measure too.
    streamed = not (table.whole or table.has_gaps or any(axis.is_adaptive for axis in space.axes))
    empirical = partial(projections.empirical, table if streamed else sampled)
    rows = sampled.thinned(SPREAD_ROWS).sample
    given_rows = sampled.thinned(IMPORTANCE_ROWS).sample if plan.given else None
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
        analysis=done(Analysis({}, {}, {}, None)),
        coverage=Coverage.of(space.axes, terms, table, [column.rounding for column in columns]),
        dimensions=_dimensions(maximum, terms, columns),
        chosen=tuple(s for s in terms if len(s) > 1 and plan.max_order > 1),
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
    # The work holds a record that does not hold it, so a dropped model frees its sample at once.
    analysis = Deferred(partial(analyse, record, projections, empirical, rows, given_rows))
    if streamed:  # The source may be gone or changed by the time that anything asks.
        analysis()
    return replace(record, analysis=analysis)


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
