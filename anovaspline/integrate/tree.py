"""Exact sums over a discrete Markov field, by eliminating one variable at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anovaspline.arrays import Floats, Ints
from anovaspline.integrate import kernels, order

Scope = tuple[int, ...]
_KEPT_CELLS = 1 << 16  # At one time, when only the sum is wanted.
# Cells of less probability than this add nothing to a mean, or to a covariance.
_NEGLIGIBLE, _SLIGHT = 1e-16, 1e-11


@dataclass(frozen=True, eq=False)
class Bucket:
    """One elimination: log Σ_variable exp(Σ inputs), a `message` over the `separator`."""

    variable: int | None  # None at the root, which only adds up what is left.
    size: int
    separator: Scope
    inputs: list[Scope]
    message: slice


class JunctionTree:
    """A plan for summing exp(Σ tables) over all variables but those in `keep`.

    The tables of all `scopes`, and the messages, share one flat array. Each table's axes run from
    the last variable to be eliminated to the first.
    """

    def __init__(
        self, sizes: Mapping[int, int], scopes: Sequence[Scope], keep: Scope, limit: float
    ) -> None:
        self.sizes, self.keep = sizes, keep
        self.steps = order.eliminate(sizes, scopes, keep, limit)
        self.cost = sum(order.cells(sizes, step) for step in self.steps)
        if self.cost > limit:
            return
        sequence = [*(v for v, _ in self.steps), *reversed(keep)]
        self.time = {v: k for k, v in enumerate(sequence)}
        self.length = 0
        self.slots = {s: self._allocate(s) for s in dict.fromkeys(map(self.arrange, scopes))}
        waiting: dict[int | None, list[tuple[Scope, slice]]] = {v: [] for v in [*sequence, None]}

        def post(scope: Scope, slot: slice) -> None:
            waiting[scope[-1] if scope and scope[-1] not in keep else None].append((scope, slot))

        for scope, slot in self.slots.items():
            post(scope, slot)
        self.buckets: list[Bucket] = []
        self._slots_in: list[list[slice]] = []
        for v, neighbours in [*self.steps, (None, frozenset(keep))]:
            separator, inputs = (
                self.arrange(tuple(neighbours)),
                waiting[v] or [((), self._allocate(()))],
            )
            message = self._allocate(separator)
            size = 1 if v is None else sizes[v]
            self.buckets.append(Bucket(v, size, separator, [s for s, _ in inputs], message))
            self._slots_in.append([slot for _, slot in inputs])
            post(separator, message)

    def arrange(self, scope: Scope) -> Scope:
        """A scope in the order of its table's axes."""
        return tuple(sorted(scope, key=self.time.__getitem__, reverse=True))

    def shape(self, scope: Scope) -> tuple[int, ...]:
        """The shape of a table over an arranged scope."""
        return tuple(self.sizes[v] for v in scope)

    def _allocate(self, scope: Scope) -> slice:
        start, self.length = self.length, self.length + math.prod(self.shape(scope))
        return slice(start, self.length)

    @cached_property
    def starts(self) -> list[Ints]:
        """For each bucket, where each input's row begins for each cell of the separator."""
        plans = []
        for bucket, slots in zip(self.buckets, self._slots_in, strict=True):
            starts = np.empty((len(slots), *self.shape(bucket.separator)), dtype=np.uint32)
            for t, (scope, slot) in enumerate(zip(bucket.inputs, slots, strict=True)):
                shape = [self.sizes[v] if v in scope else 1 for v in bucket.separator]
                starts[t] = np.arange(slot.start, slot.stop, bucket.size).reshape(shape)
            plans.append(starts.reshape(len(slots), -1))
        return plans

    def collect(self, tables: Floats, store: list[tuple[Floats, Floats]] | None = None) -> Floats:
        """The log sum, as a flat table over `keep`. Messages are written into `tables`.

        If `store` is given, each bucket's odds (cells, Q) and their totals are appended to it.
        """
        for bucket, starts in zip(self.buckets, self.starts, strict=True):
            count = starts.shape[1]
            step = count if store is not None else min(_KEPT_CELLS // bucket.size + 1, count)
            odds, message = np.empty((step, bucket.size)), tables[bucket.message]
            for first in range(0, count, step):
                cells = np.arange(first, min(first + step, count))
                totals, message[first : first + step] = kernels.exponentiate(
                    tables, starts, cells, odds[: len(cells)]
                )
            if store is not None:
                store.append((odds, totals))
        return tables[self.buckets[-1].message]


class Calibration:
    """The distribution that some tables define, given `weights` for the cells of `keep`."""

    def __init__(self, tree: JunctionTree, tables: Floats, weights: Floats) -> None:
        self.tree, self.weights = tree, weights
        self._conditionals: list[tuple[Floats, Floats]] = []
        self.log_sums = tree.collect(tables, self._conditionals)

    def _buckets(self) -> Iterator[tuple[Bucket, Ints, Floats, Floats]]:
        for bucket, starts, (odds, totals) in zip(
            self.tree.buckets, self.tree.starts, self._conditionals, strict=True
        ):
            yield bucket, starts, odds, totals

    @cached_property
    def marginals(self) -> Floats:
        """The probability of each cell of each table, laid out as the tables are."""
        marginals = np.zeros(self.tree.length)
        marginals[self.tree.buckets[-1].message] = self.weights
        for bucket, starts, odds, totals in reversed(list(self._buckets())):
            mass = marginals[bucket.message]
            factors, cells = mass / totals, (mass > _NEGLIGIBLE).nonzero()[0]
            kernels.spread(odds, factors, odds[:0], factors, cells, starts, marginals)
        return marginals

    @cached_property
    def _workspace(self) -> list[tuple[Ints, Floats, Floats]]:
        """For each bucket: the cells that matter, their mass over their total, and scratch rows."""
        parts = []
        for bucket, _, _, totals in self._buckets():
            mass = self.marginals[bucket.message]
            cells = np.flatnonzero(mass > _SLIGHT)
            parts.append((cells, mass / totals, np.empty((len(cells), bucket.size))))
        return parts

    def covariances(self, change: Floats) -> Floats:
        """The covariance, given `keep`, of each cell's indicator with the sum of `change` tables.

        It is the derivative of `marginals` along that change, taken through both passes.
        """
        work = list(zip(self._buckets(), self._workspace, strict=True))[:-1]
        for (bucket, starts, odds, totals), (cells, _, rows) in work:
            kernels.weigh_rows(change, starts, odds, cells, rows, change[bucket.message])
            change[bucket.message] /= totals
        moved = np.zeros(self.tree.length)
        for (bucket, starts, odds, totals), (cells, factors, rows) in reversed(work):
            shift = moved[bucket.message] / totals - factors * change[bucket.message]
            kernels.spread(odds, shift, rows, factors, cells, starts, moved)
        return moved

    def joint(self, k: int) -> tuple[Scope, Floats]:
        """The variables of bucket k's clique, and their joint probabilities."""
        bucket, (odds, totals) = self.tree.buckets[k], self._conditionals[k]
        assert bucket.variable is not None
        scope = (*bucket.separator, bucket.variable)
        factors = self.marginals[bucket.message] / totals
        return scope, np.einsum("cq,c->cq", odds, factors).reshape(self.tree.shape(scope))

    def draw(self, kept: Mapping[int, Ints], n: int, rng: np.random.Generator) -> dict[int, Ints]:
        """n draws of every variable's node, given those of `keep`."""
        nodes = dict(kept)
        for bucket, _, odds, totals in reversed(list(self._buckets())[:-1]):
            cells = np.zeros(n, dtype=np.int64)
            for v in bucket.separator:
                cells = cells * self.tree.sizes[v] + nodes[v]
            assert bucket.variable is not None
            nodes[bucket.variable] = kernels.choose(odds, totals, cells, rng.random(n))
        return nodes
