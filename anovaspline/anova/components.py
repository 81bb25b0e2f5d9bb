"""The components φ_s of a fit, at rows and on grids."""

from collections.abc import Mapping, Sequence

import numpy as np

from anovaspline.anova.decomposition import Decomposition
from anovaspline.anova.record import Record
from anovaspline.arrays import Floats, mode_products
from anovaspline.errors import DataError
from anovaspline.space.design import Design, Subset


def shown_terms(record: Record) -> list[Subset]:
    """Return the terms that touch a modelled column. The rest are in each row's normaliser.

    The residual of an exact link is always 0, and has no term to show.
    """
    exact = [j for j, link in record.links.of.items() if link.is_exact] if record.links else []
    varying = record.estimate.sizes.keys() - exact
    return [s for s in record.terms if not varying.isdisjoint(s)]


def decomposition(record: Record, measure: str) -> Decomposition:
    """Return the decomposition under the measure of this name."""
    if measure not in (decompositions := record.analysis().decompositions):
        raise DataError(f"measure={measure!r} must be 'empirical' or 'fitted'.")
    return decompositions[measure]


def base_mean(record: Record, j: int, measure: str) -> float:
    """Return the mean of log m_j, which moves from the main effect to the constant."""
    if measure == "empirical" or record.distribution.given:
        return record.margins[j].mean_log_base
    return record.distribution.mean_log_base(record.nothing, j)


def constant(record: Record, measure: str = "empirical") -> float:
    """Return φ_∅, the constant of the log density's decomposition."""
    bases = sum(base_mean(record, j, measure) for j in record.estimate.sizes)
    return decomposition(record, measure).constant + bases - record.log_normalizer


def at_rows(record: Record, y: Floats, terms: Sequence[Subset] = ()) -> dict[Subset, Floats]:
    """Return the empirical components of some terms, or all, at complete rows y (columns, n)."""
    space, empirical = record.estimate.space, decomposition(record, "empirical")
    design, values = Design(space.axes, y), {}
    for s in terms or shown_terms(record):
        level, parts = empirical.coefficients(space, s) if s in space.ranks else (0.0, {})
        values[s] = np.full(y.shape[1], level)
        for r, part in parts.items():
            tensor = np.ascontiguousarray(mode_products(part, space.eigenbases(r)))
            design.gather(r, tensor, values[s])
        if len(s) == 1:
            values[s] += space.axes[s[0]].log_base(y[s[0]]) - base_mean(record, s[0], "empirical")
    return values


def on_grid(record: Record, term: Subset, grid: Mapping[int, Floats], measure: str) -> Floats:
    """Return one component on the product of its columns' grids."""
    space = record.estimate.space
    values = np.zeros([len(grid[j]) for j in term])
    if term in space.ranks:
        level, parts = decomposition(record, measure).coefficients(space, term)
        features = {j: space.axes[j].features(grid[j]) for j in term}
        values += level
        for r, part in parts.items():
            spline = mode_products(part, space.factors(r, features))
            values += spline.reshape([len(grid[j]) if j in r else 1 for j in term])
    if len(term) == 1:
        values += space.axes[term[0]].log_base(grid[term[0]]) - base_mean(record, term[0], measure)
    return values
