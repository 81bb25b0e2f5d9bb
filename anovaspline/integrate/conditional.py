"""One column's full conditional distribution: given the value of every other column."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from anovaspline.arrays import Floats, row_products
from anovaspline.columns.axis import Features, Rule
from anovaspline.integrate.kernels import normalise
from anovaspline.space.space import Space


@dataclass(frozen=True, eq=False)
class Conditional:
    """The terms that touch a column, at some rows of the others: F · main + G · slopes[row].

    F and G are the column's own features, and `slopes` has the shape (rows, functions in use).
    """

    main: Floats
    slopes: Floats

    @classmethod
    def of(
        cls, space: Space, θ: Floats, j: int, G: Mapping[int, Floats], rows: int
    ) -> "Conditional":
        """Column j, given its neighbours' interaction features G at this many rows."""
        slopes = np.zeros((space.reach(j)[1], rows))
        for s in space.touching[j]:
            if len(s) > 1:
                k, ranks = s.index(j), zip(s, space.ranks[s], strict=True)
                others = [G[a][:, :rank] for a, rank in ranks if a != j]
                block = space.block(θ, s).transpose(k, *range(k), *range(k + 1, len(s)))
                slopes[: len(block)] += block.reshape(len(block), -1) @ row_products(others).T
        return cls(space.block(θ, (j,)) if (j,) in space.ranks else np.empty(0), slopes.T)

    def table(self, at: Features, log_weights: Floats | float = 0.0) -> Floats:
        """The terms at Q values of the column, plus their `log_weights`: (rows, Q)."""
        table: Floats = self.slopes @ at[1][:, : self.slopes.shape[1]].T
        table += at[0][:, : len(self.main)] @ self.main + log_weights
        return table

    def on(self, rule: Rule) -> tuple[Floats, Floats]:
        """The probabilities (rows, Q) of a rule's nodes, and each row's log normaliser."""
        return normalise(self.table(rule.features, np.log(rule.weights)))
