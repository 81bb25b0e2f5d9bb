"""The analysis of a fit into components, which can take a third as long as the fit itself.

Densities, draws and predictions need none of it, so it is made when it is first asked for.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from anovaspline.anova.components import at_rows
from anovaspline.anova.decomposition import Decomposition
from anovaspline.anova.importance import Importances, Projector
from anovaspline.anova.record import Analysis, Record
from anovaspline.anova.regression import Projection, Projections
from anovaspline.anova.wald import Wald, wald_tests
from anovaspline.data.sample import Sample
from anovaspline.deferred import done
from anovaspline.integrate.exact.integrator import Exact
from anovaspline.integrate.field import Evidence, Field
from anovaspline.space.design import Subset

SPREAD_ROWS = 4096  # They give a component's standard deviation to about 1%.
IMPORTANCE_ROWS = 600  # Of a conditional fit, each of which has a tree in every projection.


def analyse(
    record: Record,
    projections: Projections,
    empirical: Callable[[], dict[Subset, Projection]],
    rows: Sample,
    given_rows: Sample | None = None,
) -> Analysis:
    """Decompose a fit under both measures, and test its interactions.

    `empirical` returns the projections under the sample. The components' spreads are over some
    complete `rows`, and a conditional fit's importances are averaged over the `given_rows`.
    """
    posterior = projections.posterior
    decompositions = {
        "empirical": Decomposition.of(posterior, empirical()),
        "fitted": Decomposition.of(posterior, projections.fitted(record.n)),
    }
    tests, importances = wald_tests(posterior, record.n), None
    if given_rows:
        importances = _conditional_importances(record, given_rows, tests)
    elif record.diagnostics.method != "exact":
        importances = Importances.quadratic(tests)
    analysis, p = Analysis(decompositions, {}, tests, importances), rows.weights / rows.n
    components = at_rows(replace(record, analysis=done(analysis)), rows.y)
    spreads = {s: float(np.sqrt(p @ (φ - p @ φ) ** 2)) for s, φ in components.items()}
    return replace(analysis, spreads=spreads)


def _conditional_importances(
    record: Record, rows: Sample, tests: dict[Subset, Wald]
) -> Importances:
    """Project a conditional fit, averaging over some of its rows, which a saved model lacks."""
    estimate = record.estimate
    given = Evidence.at(estimate.space, rows.y, record.distribution.given, rows.weights)
    tree = Exact(Field(estimate.space, estimate.sizes, given), np.inf, conditional=True)
    return Projector(estimate, tree.moments(estimate.θ).mean, record.n, given).importances(tests)
