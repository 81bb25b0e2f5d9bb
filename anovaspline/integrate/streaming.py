"""The conditional likelihood of more rows than one junction tree can hold."""

from functools import partial

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.columns.rows import Dataset
from anovaspline.integrate.exact import Exact, ExactBelief
from anovaspline.integrate.field import Evidence, Field
from anovaspline.space.design import blocks
from anovaspline.space.space import Space

_BLOCK_CELLS = 1 << 22


def _sum_rows(
    space: Space, sizes: dict[int, int], block: int, θ: Floats, y: Floats, weights: Floats
) -> Floats:
    """Σ_i w_i E[B | row i], followed by Σ_i w_i C_i."""
    given = [j for j in range(len(space.axes)) if j not in sizes]
    total = np.zeros(len(θ) + 1)
    for rows in blocks(len(weights), block):
        evidence = Evidence.at(space, y[:, rows], given, weights[rows])
        belief = Exact(Field(space, sizes, evidence), np.inf).calibrate(θ)
        total += weights[rows].sum() * np.r_[belief.mean, belief.log_normalizer]
    return total


class Streaming:
    """Takes the value and gradient from a pass over all rows, and the Hessian from the `sample`."""

    def __init__(self, sample: Exact, sizes: dict[int, int], data: Dataset) -> None:
        self.sample, self.sizes, self.data = sample, sizes, data
        self.field, self.widest = sample.field, sample.widest

    def calibrate(self, θ: Floats) -> ExactBelief:
        """The density at θ."""
        field = self.sample.field
        block = max(_BLOCK_CELLS * len(field.evidence.weights) // self.sample.tree.cost, 1)
        total = self.data.total(partial(_sum_rows, field.space, self.sizes, block, θ)) / self.data.n
        belief = self.sample.calibrate(θ)
        belief.mean, belief.log_normalizer = total[:-1], float(total[-1])
        return belief
