"""Exact sums over a discrete Markov field, by eliminating one variable at a time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anovaspline import kernels
from anovaspline.arrays import Floats, Ints
from anovaspline.integrate.exact import order

type Scope = tuple[int, ...]
_KEPT_CELLS = 1 << 16  # The odds held at one time when only the sum is wanted: 512 kB.
# Cells of less probability than these are left out of a mean, and of a covariance. The first is
# about the rounding error of 1.
_NEGLIGIBLE, _SLIGHT = 1e-16, 1e-11


@dataclass(frozen=True, eq=False)
class Bucket:
    """One elimination: log Σ_variable exp(Σ inputs), a `message` over the `separator`.

    The variable has `length` values. The `inputs` are the scopes of the potentials and earlier
    messages that hold it. They lie at `slots` in the tree's array, as the result lies at `message`.
    """

    variable: int | None  # None at the root, which only adds up what is left.
    length: int
    separator: Scope
    inputs: Sequence[Scope]
    slots: Sequence[slice]
    message: slice


class JunctionTree:
    """A plan for summing exp(Σ potentials) over all variables but those in `keep`.

    Variables are summed out one at a time, each in its own `Bucket`. The potentials of all
    `scopes`, and the messages, share one flat array of some `length`. The axes of each run from the
    last variable to be eliminated to the first. The `cost` is the number of cells in all cliques.
    If that is over the `limit`, nothing else is planned.
    """

    def __init__(
        self, lengths: Mapping[int, int], scopes: Sequence[Scope], keep: Scope, limit: float
    ) -> None:
        self.lengths = lengths
        eliminations = order.eliminate(lengths, scopes, keep, limit)
        self.cost = sum(order.cells(lengths, e) for e in eliminations)
        if self.cost > limit:
            return
        sequence = [*(v for v, _ in eliminations), *reversed(keep)]
        self.time = {v: k for k, v in enumerate(sequence)}
        self.length = 0
        self.slots = {s: self._allocate(s) for s in dict.fromkeys(map(self.arrange, scopes))}
        waiting: dict[int | None, list[tuple[Scope, slice]]] = {v: [] for v in [*sequence, None]}

        def post(scope: Scope, slot: slice) -> None:
            first_to_go = scope[-1] if scope and scope[-1] not in keep else None
            waiting[first_to_go].append((scope, slot))

        for scope, slot in self.slots.items():
            post(scope, slot)
        self.buckets: list[Bucket] = []
        for v, neighbours in [*eliminations, (None, frozenset(keep))]:
            separator = self.arrange(tuple(neighbours))
            inputs, slots = zip(*(waiting[v] or [((), self._allocate(()))]), strict=True)
            message = self._allocate(separator)
            length = 1 if v is None else lengths[v]
            self.buckets.append(Bucket(v, length, separator, inputs, slots, message))
            post(separator, message)

    def arrange(self, scope: Scope) -> Scope:
        """Return a scope in the order of its potential's axes."""
        return tuple(sorted(scope, key=self.time.__getitem__, reverse=True))

    def shape(self, scope: Scope) -> tuple[int, ...]:
        """Return the shape of a potential over an arranged scope."""
        return tuple(self.lengths[v] for v in scope)

    def _allocate(self, scope: Scope) -> slice:
        start, self.length = self.length, self.length + math.prod(self.shape(scope))
        return slice(start, self.length)

    @cached_property
    def starts(self) -> list[Ints]:
        """For each bucket, where each input's row begins for each cell of the separator."""
        plans = []
        for bucket in self.buckets:
            starts = np.empty((len(bucket.slots), *self.shape(bucket.separator)), dtype=np.uint32)
            for t, (scope, slot) in enumerate(zip(bucket.inputs, bucket.slots, strict=True)):
                shape = [self.lengths[v] if v in scope else 1 for v in bucket.separator]
                starts[t] = np.arange(slot.start, slot.stop, bucket.length).reshape(shape)
            plans.append(starts.reshape(len(starts), -1))
        return plans

    def collect(
        self, potentials: Floats, store: list[tuple[Floats, Floats]] | None = None
    ) -> Floats:
        """Return log Σ exp(Σ potentials) for each cell of `keep`, flattened.

        Messages are written into `potentials`. If `store` is given, each bucket's odds (cells, Q)
        and their totals are appended to it.
        """
        for bucket, starts in zip(self.buckets, self.starts, strict=True):
            count = starts.shape[1]
            stride = count if store is not None else min(_KEPT_CELLS // bucket.length + 1, count)
            odds, message = np.empty((stride, bucket.length)), potentials[bucket.message]
            for first in range(0, count, stride):
                cells = np.arange(first, min(first + stride, count))
                totals, message[first : first + stride] = kernels.exponentiate(
                    potentials, starts, cells, odds[: len(cells)]
                )
            if store is not None:
                store.append((odds, totals))
        return potentials[self.buckets[-1].message]


class Calibration:
    """The distribution that some potentials define, given `weights` for the cells of `keep`.

    The pass up the tree leaves each variable's conditional distribution given its separator. Their
    product is the joint distribution, so a pass down the tree gives marginals or draws.
    """

    def __init__(self, tree: JunctionTree, potentials: Floats, weights: Floats) -> None:
        self.tree, self.weights = tree, weights
        conditionals: list[tuple[Floats, Floats]] = []
        self.log_sums = tree.collect(potentials, conditionals)
        parts = zip(tree.buckets, tree.starts, conditionals, strict=True)
        self._buckets = [(bucket, starts, odds, totals) for bucket, starts, (odds, totals) in parts]

    @cached_property
    def marginals(self) -> Floats:
        """The probability of each cell of each potential, laid out as the potentials are."""
        marginals = np.zeros(self.tree.length)
        marginals[self.tree.buckets[-1].message] = self.weights
        for bucket, starts, odds, totals in reversed(self._buckets):
            mass = marginals[bucket.message]
            factors, cells = mass / totals, (mass > _NEGLIGIBLE).nonzero()[0]
            kernels.spread(odds, factors, odds[:0], factors, cells, starts, marginals)
        return marginals

    @cached_property
    def _workspace(self) -> list[tuple[Ints, Floats, Floats]]:
        """For each bucket: the cells that matter, their mass over their total, and scratch rows."""
        parts = []
        for bucket, _, _, totals in self._buckets:
            mass = self.marginals[bucket.message]
            cells = np.flatnonzero(mass > _SLIGHT)
            parts.append((cells, mass / totals, np.empty((len(cells), bucket.length))))
        return parts

    def covariances(self, change: Floats) -> Floats:
        """Return the covariance, given `keep`, of each cell's indicator with Σ `change`.

        It is the derivative of `marginals` as the potentials move along `change`. The pass up the
        tree writes conditional means into the messages of `change`, and the pass down applies the
        product rule to P(separator) · P(variable | separator).
        """
        work = list(zip(self._buckets, self._workspace, strict=True))[:-1]
        for (bucket, starts, odds, totals), (cells, _, rows) in work:
            kernels.weigh_rows(change, starts, odds, cells, rows, change[bucket.message])
            change[bucket.message] /= totals
        moved = np.zeros(self.tree.length)
        for (bucket, starts, odds, totals), (cells, factors, rows) in reversed(work):
            shift = moved[bucket.message] / totals - factors * change[bucket.message]
            kernels.spread(odds, shift, rows, factors, cells, starts, moved)
        return moved

    def joint(self, k: int) -> tuple[Scope, Floats]:
        """Return the variables of bucket k's clique, and their joint probabilities."""
        bucket, _, odds, totals = self._buckets[k]
        assert bucket.variable is not None
        scope = (*bucket.separator, bucket.variable)
        factors = self.marginals[bucket.message] / totals
        return scope, np.einsum("cq,c->cq", odds, factors).reshape(self.tree.shape(scope))

    def draw(self, kept: Mapping[int, Ints], n: int, rng: np.random.Generator) -> dict[int, Ints]:
        """Return n draws of every variable's node, given those of `keep`."""
        nodes = dict(kept)
        for bucket, _, odds, totals in reversed(self._buckets[:-1]):
            cells = np.zeros(n, dtype=np.int64)
            for v in bucket.separator:
                cells = cells * self.tree.lengths[v] + nodes[v]
            assert bucket.variable is not None
            nodes[bucket.variable] = kernels.choose(odds, totals, cells, rng.random(n))
        return nodes
