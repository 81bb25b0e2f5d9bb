"""One column's full conditional distribution: given the value of every other column."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from anovaspline.arrays import Floats, first_columns, row_products
from anovaspline.axes.axis import Features, QuadratureRule
from anovaspline.kernels import normalise
from anovaspline.space.space import Space


@dataclass(frozen=True, eq=False)
class FullConditional:
    """The terms that touch a column, at some rows of the others: F · main + G · slopes[row].

    F and G are the column's two eigenbases, `main` is its main effect's coefficients, and `slopes`
    has the shape (rows, functions of G in use). Up to a constant for each row, this is the log
    density of the column given the others, relative to its base measure.
    """

    main: Floats
    slopes: Floats

    @classmethod
    def of(cls, space: Space, θ: Floats, j: int, G: Mapping[int, Floats], rows: int) -> Self:
        """Return column j's conditional, given its neighbours' features G at this many rows."""
        reach = space.reach(j)[1]
        slopes = np.zeros((rows, reach))
        for s in space.touching[j]:
            if len(s) > 1:
                k, ranks = s.index(j), zip(s, space.ranks[s], strict=True)
                others = row_products([first_columns(G[a], rank) for a, rank in ranks if a != j])
                block = space.block(θ, s).transpose(*range(k), *range(k + 1, len(s)), k)
                padded = np.zeros((others.shape[1], reach))  # Whole rows are quicker to add.
                padded[:, : block.shape[-1]] = block.reshape(len(padded), -1)
                slopes += others @ padded
        return cls(space.block(θ, (j,)) if (j,) in space.ranks else np.empty(0), slopes)

    def table(self, at: Features, log_masses: Floats | float = 0.0) -> Floats:
        """Return the terms at Q values of the column, plus their `log_masses`: shape (rows, Q)."""
        terms: Floats = self.slopes @ first_columns(at[1], self.slopes.shape[1]).T
        terms += first_columns(at[0], len(self.main)) @ self.main + log_masses
        return terms

    def on(self, rule: QuadratureRule) -> tuple[Floats, Floats]:
        """Return the probabilities (rows, Q) of the nodes, and each row's log normaliser."""
        return normalise(self.table(rule.features, np.log(rule.masses)))
