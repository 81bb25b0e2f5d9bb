"""A model on quadrature nodes, where it is a discrete Markov field.

Each *free* column, which is one to be integrated out, becomes a variable that runs over the nodes
of its quadrature rule. The observed columns together become one variable, `ROW`. On the product of
its variables' values, a term is an array of logarithms: a *potential*. The integral of m · exp(θ ·
B) is then the sum of exp(Σ potentials), where each column's log masses count as one more potential.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import issparse

from anovaspline.arrays import Floats, Ints, first_columns, mode_products, row_products
from anovaspline.axes.axis import Features
from anovaspline.integrate.exact.tree import Scope
from anovaspline.space.design import Subset
from anovaspline.space.space import Space

ROW = -1  # The variable that runs over the rows of evidence.
type _Arrangement = Callable[[Scope], Scope]


@dataclass(frozen=True, eq=False)
class Evidence:
    """Observed columns, as their `features` at some rows, and the rows' `weights` (sum 1)."""

    features: Mapping[int, Features]
    weights: Floats

    @classmethod
    def at(
        cls, space: Space, y: Floats, columns: Iterable[int], weights: Floats | None = None
    ) -> Evidence:
        """Return some columns of the rows y, which has shape (columns, n), as evidence."""
        weights = np.ones(y.shape[1]) if weights is None else weights
        return cls(space.features(y, columns), weights / weights.sum())


NO_EVIDENCE = Evidence({}, np.ones(1))


@dataclass(frozen=True, eq=False)
class Factor:
    """How a term's coefficients become a potential: a matrix for each variable of its `scope`.

    A matrix has the shape (values of the variable, functions along it). The observed columns of a
    term act together, as the one variable `ROW`.
    """

    scope: Scope
    matrices: list[Floats]
    entries: Ints  # The term's positions in θ, with one axis for each matrix.

    @cached_property
    def along(self) -> dict[int, Floats]:
        """Each variable's matrix."""
        return dict(zip(self.scope, self.matrices, strict=True))

    def widths(self, scope: Scope) -> tuple[int, ...]:
        """Return the number of functions along each variable, or 0 where the term is constant."""
        along = self.along
        return tuple([along[v].shape[1] if v in along else 0 for v in scope])

    @cached_property
    def pattern(self) -> tuple[Scope, tuple[int, ...]]:
        """A key that two terms share if they have the same functions along their free columns."""
        free = self.scope[1:] if ROW in self.scope else self.scope
        return self.scope, self.widths(free)

    @cached_property
    def in_order(self) -> Ints:
        """The permutation that puts the flattened `entries` in the order of θ."""
        return np.argsort(self.entries, axis=None)

    def table(self, θ: Floats) -> Floats:
        """Return the term's potential: its values on the nodes, with an axis for each variable."""
        return mode_products(θ[self.entries], self.matrices)

    def adjoint(self, marginal: Floats, out: Floats) -> None:
        """Write Σ_cells marginal · B_s, the term's mean, into its entries of `out`."""
        for matrix in self.matrices:
            # Each product moves the axis that it acts on from first to last.
            marginal = marginal.reshape(matrix.shape[0], -1).T @ matrix
        out[self.entries] = marginal.reshape(self.entries.shape)


class Field:
    """The terms that touch some free columns, which are on quadrature rules of the given `sizes`.

    Every other column that these terms touch must be in the `evidence`. The `lengths` count each
    variable's values, and the `scopes` list the variables of each potential.
    """

    def __init__(
        self, space: Space, sizes: Mapping[int, int], evidence: Evidence = NO_EVIDENCE
    ) -> None:
        self.space, self.sizes, self.evidence = space, sizes, evidence
        self.rules = {j: space.axes[j].rule(size) for j, size in sizes.items()}
        terms = {s for j in sizes for s in space.touching[j]}
        self.terms = sorted(terms, key=lambda s: (len(s), s))
        self.lengths = {j: len(rule) for j, rule in self.rules.items()}
        self.lengths[ROW] = len(evidence.weights)
        self.scopes = [(j,) for j in sizes] + [self.scope(s) for s in self.terms]

    @property
    def features(self) -> dict[int, Features]:
        """Each column's features: at its nodes if it is free, and otherwise at the rows."""
        return {**self.evidence.features, **{j: rule.features for j, rule in self.rules.items()}}

    def finer(self, factor: float = 1.25) -> Field:
        """Return the same field on finer quadrature rules."""
        return Field(self.space, self.space.finer(self.sizes, factor), self.evidence)

    def scope(self, term: Subset) -> Scope:
        """Return the variables of a term's potential."""
        free = tuple(j for j in term if j in self.rules)
        return free if free == term else (ROW, *free)

    def at_nodes(self, nodes: Mapping[int, Ints]) -> dict[int, Features]:
        """Return every column's features at some draws of the field's variables."""
        rows = nodes[ROW]
        features = {j: (F[rows], G[rows]) for j, (F, G) in self.evidence.features.items()}
        for j, rule in self.rules.items():
            F, G = map(first_columns, rule.features, self.space.reach(j), strict=False)
            features[j] = F[nodes[j]], G[nodes[j]]
        return features


class Potentials:
    """A field's terms as potentials that lie end to end in an array of some `length`.

    `arrange` puts a scope in the order of its potential's axes, and `slots` says where in the array
    that potential lies. Terms with the same scope share a potential.
    """

    def __init__(
        self, field: Field, arrange: _Arrangement, slots: Mapping[Scope, slice], length: int
    ) -> None:
        self.field, self.slots, self.length = field, slots, length
        space, features = field.space, field.features
        self.factors: dict[Subset, Factor] = {}
        for s in field.terms:
            scope = arrange(field.scope(s))
            along = dict(zip(s, space.factors(s, features), strict=True))
            groups = [[v] if v != ROW else [j for j in s if j not in field.rules] for v in scope]
            products = (row_products([along[j] for j in group]) for group in groups)
            matrices = [m if issparse(m) else np.ascontiguousarray(m) for m in products]
            entries = space.indices([s]).reshape(space.ranks[s])
            entries = entries.transpose([s.index(j) for group in groups for j in group])
            widths = [matrix.shape[1] for matrix in matrices]
            self.factors[s] = Factor(scope, matrices, entries.reshape(widths))

    def splines(self, θ: Floats) -> Floats:
        """Return the potentials of θ · B, without the base measures."""
        potentials = np.zeros(self.length)
        for factor in self.factors.values():
            potentials[self.slots[factor.scope]] += factor.table(θ).ravel()
        return potentials

    def weighted(self, potentials: Floats) -> Floats:
        """Add the log masses of the nodes to the potentials in place, and return them."""
        for j, rule in self.field.rules.items():
            potentials[self.slots[j,]] += np.log(rule.masses)
        return potentials

    def at(self, θ: Floats) -> Floats:
        """Return the potentials of the whole integrand, m · exp(θ · B)."""
        return self.weighted(self.splines(θ))

    def expectations(self, marginals: Floats) -> Floats:
        """Return E[B] from each potential's marginal probabilities: the adjoint of `splines`."""
        mean = np.zeros(self.field.space.dimension)
        for factor in self.factors.values():
            factor.adjoint(marginals[self.slots[factor.scope]], mean)
        return mean
