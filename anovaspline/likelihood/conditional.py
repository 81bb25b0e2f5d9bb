"""The likelihood of some columns given the others, in which each row has its own normaliser."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from anovaspline.arrays import Floats, blocks
from anovaspline.data.table import Table
from anovaspline.integrate.exact.integrator import Exact, ExactMoments
from anovaspline.integrate.field import Evidence, Field
from anovaspline.integrate.integrator import Integrator
from anovaspline.likelihood.likelihood import Expansion, JointLikelihood
from anovaspline.space.space import Space

_BLOCK_CELLS = 1 << 22  # Of junction tree in memory at one time, for each thread.


class ConditionalLikelihood(JointLikelihood):
    """θ · T − Σ_i w_i C(θ | the given cells of row i).

    The given columns enter the junction tree as `evidence`, so C is averaged over the sample's
    rows. If the table has more rows than that, the value and the gradient take a pass over all of
    them, and only the information comes from the sample.
    """

    def __init__(
        self, sums: Callable[[Space], Floats], n: float, table: Table | None, evidence: Evidence
    ) -> None:
        super().__init__(sums, n, table)
        self.evidence = evidence

    def expand(self, integrator: Integrator, θ: Floats) -> Expansion:
        expansion = super().expand(integrator, θ)
        if self.table is None or self.table.whole:
            return expansion
        sampled = expansion.moments
        assert isinstance(sampled, ExactMoments)
        field, cells = integrator.field, sampled.exact.tree.cost
        block = max(_BLOCK_CELLS * len(self.evidence.weights) // cells, 1)
        total = self.table.total(partial(_sum_rows, field.space, field.sizes, block, θ)) / self.n
        return replace(expansion, moments=sampled.with_averages(float(total[-1]), total[:-1]))


def _sum_rows(
    space: Space, sizes: Mapping[int, int], block: int, θ: Floats, y: Floats, weights: Floats
) -> Floats:
    """Return Σ_i w_i E[B | row i], followed by Σ_i w_i C(θ | row i)."""
    given = [j for j in range(len(space.axes)) if j not in sizes]
    total = np.zeros(len(θ) + 1)
    for rows in blocks(len(weights), block):
        evidence = Evidence.at(space, y[:, rows], given, weights[rows])
        moments = Exact(Field(space, sizes, evidence), np.inf).moments(θ)
        total += weights[rows].sum() * np.r_[moments.mean, moments.log_normalizer]
    return total
