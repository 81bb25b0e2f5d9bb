"""A model on quadrature nodes: a discrete Markov field."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anovaspline.arrays import Floats, Ints, mode_products, row_products
from anovaspline.columns.axis import Features
from anovaspline.integrate.tree import Scope
from anovaspline.space.design import Subset
from anovaspline.space.space import Space

ROW = -1  # The variable that runs over the rows of evidence.


@dataclass(frozen=True, eq=False)
class Evidence:
    """Observed columns, as their `features` at some rows, and the rows' `weights` (sum 1)."""

    features: Mapping[int, Features]
    weights: Floats

    @classmethod
    def at(
        cls, space: Space, y: Floats, columns: Iterable[int], weights: Floats | None = None
    ) -> "Evidence":
        """Some columns of the rows y, which has shape (columns, n)."""
        weights = np.ones(y.shape[1]) if weights is None else weights
        return cls(space.features(y, columns), weights / weights.sum())


NO_EVIDENCE = Evidence({}, np.ones(1))


@dataclass(frozen=True, eq=False)
class Factor:
    """How one term's coefficients become a table: a matrix for each variable of its `scope`.

    The observed columns of a term act together, as the one variable `ROW`.
    """

    scope: Scope
    matrices: list[Floats]
    entries: Ints  # The term's positions in θ, with one axis for each matrix.

    @cached_property
    def along(self) -> dict[int, Floats]:
        """Each variable's matrix."""
        return dict(zip(self.scope, self.matrices, strict=True))

    def widths(self, scope: Scope) -> tuple[int, ...]:
        """The number of functions along each of some variables, or 0 where the term is constant."""
        along = self.along
        return tuple([along[v].shape[1] if v in along else 0 for v in scope])

    @cached_property
    def pattern(self) -> tuple[Scope, tuple[int, ...]]:
        """Equal for two terms that have the same functions along all their free columns."""
        return self.scope, self.widths(self.scope[ROW in self.scope :])

    @cached_property
    def in_order(self) -> Ints:
        """The permutation that puts the flattened `entries` in the order of θ."""
        return np.argsort(self.entries, axis=None)

    def table(self, θ: Floats) -> Floats:
        """The term on the nodes."""
        return mode_products(θ[self.entries], self.matrices)

    def adjoint(self, table: Floats, out: Floats) -> None:
        """Write Σ_cells table · (the term's functions) into its place in `out`."""
        for matrix in self.matrices:
            # Each product moves the axis that it acts on from first to last.
            table = table.reshape(len(matrix), -1).T.dot(matrix)
        out[self.entries] = table.reshape(self.entries.shape)


class Field:
    """The terms that touch some free columns, with those columns on rules of the given `sizes`.

    Every other column that these terms touch must be in the `evidence`.
    """

    def __init__(
        self, space: Space, sizes: Mapping[int, int], evidence: Evidence = NO_EVIDENCE
    ) -> None:
        self.space, self.requested, self.evidence = space, sizes, evidence
        self.rules = {j: space.axes[j].rule(size) for j, size in sizes.items()}
        self.terms = sorted(
            {s for j in sizes for s in space.touching[j]}, key=lambda s: (len(s), s)
        )
        self.sizes = {j: len(rule) for j, rule in self.rules.items()} | {ROW: len(evidence.weights)}
        self.scopes = [(j,) for j in sizes] + [self.scope(s) for s in self.terms]

    def scope(self, term: Subset) -> Scope:
        """The variables of a term's table."""
        free = tuple(j for j in term if j in self.rules)
        return free if free == term else (ROW, *free)

    def at_nodes(self, nodes: Mapping[int, Ints]) -> dict[int, Features]:
        """Every column's features at some draws of the field's variables."""
        features = {
            j: (F[nodes[ROW]], G[nodes[ROW]]) for j, (F, G) in self.evidence.features.items()
        }
        for j, rule in self.rules.items():
            (F, G), (main, interaction) = rule.features, self.space.reach(j)
            features[j] = F[:, :main][nodes[j]], G[:, :interaction][nodes[j]]
        return features


class Tables:
    """A field's terms as tables that lie end to end in an array of some `length`.

    `arrange` puts a scope in the order of its table's axes, and `slots` says where that table is.
    """

    def __init__(
        self,
        field: Field,
        arrange: Callable[[Scope], Scope],
        slots: Mapping[Scope, slice],
        length: int,
    ) -> None:
        self.field, self.slots, self.length = field, slots, length
        space = field.space
        features = {**field.evidence.features, **{j: r.features for j, r in field.rules.items()}}
        self.factors: dict[Subset, Factor] = {}
        for s in field.terms:
            scope = arrange(field.scope(s))
            along = dict(zip(s, space.factors(s, features), strict=True))
            groups = [[v] if v != ROW else [j for j in s if j not in field.rules] for v in scope]
            matrices = [np.ascontiguousarray(row_products([along[j] for j in g])) for g in groups]
            entries = space.indices([s]).reshape(space.ranks[s])
            entries = entries.transpose([s.index(j) for group in groups for j in group])
            self.factors[s] = Factor(
                scope, matrices, entries.reshape([m.shape[1] for m in matrices])
            )

    def splines(self, θ: Floats) -> Floats:
        """The terms on the nodes."""
        tables = np.zeros(self.length)
        for factor in self.factors.values():
            tables[self.slots[factor.scope]] += factor.table(θ).ravel()
        return tables

    def weighted(self, tables: Floats) -> Floats:
        """Add the rules' log weights to the tables, in place."""
        for j, rule in self.field.rules.items():
            tables[self.slots[j,]] += np.log(rule.weights)
        return tables

    def expectations(self, marginals: Floats) -> Floats:
        """The adjoint of `splines`: E[B] from each table's marginal probabilities."""
        mean = np.zeros(self.field.space.dimension)
        for factor in self.factors.values():
            factor.adjoint(marginals[self.slots[factor.scope]], mean)
        return mean
