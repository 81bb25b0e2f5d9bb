"""Sequential Monte Carlo on the nodes of a field, in islands that never exchange particles."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from anovaspline.arrays import Floats, Ints
from anovaspline.integrate import kernels
from anovaspline.integrate.exact import Exact
from anovaspline.integrate.field import ROW, Field, Tables
from anovaspline.integrate.tree import Scope

_LEAST_GROWTH = 1e-3  # Of β in one step, which bounds the number of steps.
_SCOUTS, _SCOUT_SWEEPS = 256, 12


@dataclass(frozen=True, eq=False)
class Path:
    """The densities of start + β (end − start), for β from 0 to each of the `stops`.

    The terms that are not zero at the `start` have a small junction tree. Each step in β adds
    `spread` to the standard deviation of the log weights.
    """

    start: Floats
    end: Floats
    stops: Sequence[float] = (1.0,)
    spread: float = 0.25

    def _sparse(self, field: Field) -> tuple[Exact, Floats]:
        space = field.space
        sparse = space.with_ranks(
            {s: r for s, r in space.ranks.items() if space.block(self.start, s).any()}
        )
        exact = Exact(Field(sparse, field.requested, field.evidence), np.inf)
        return exact, sparse.carry(self.start, space)

    def exact_start(self, field: Field) -> float:
        """C at the start, for a field without evidence."""
        exact, θ = self._sparse(field)
        return float(exact.log_normalizers(θ)[0])

    def begin(
        self, field: Field, rows: Ints, rng: np.random.Generator
    ) -> tuple[Floats, dict[int, Ints]]:
        """C at the start for each row of evidence, and an exact draw at each of the `rows`."""
        exact, θ = self._sparse(field)
        calibration = exact.calibrate(θ).calibration
        return calibration.log_sums, calibration.draw({ROW: rows}, len(rows), rng)


class Gibbs:
    """Gibbs sweeps over a field. A state has one row for each free column, then `ROW`, then 1."""

    def __init__(self, field: Field) -> None:
        self.field = field
        self.variables = [*field.rules, ROW]
        scopes = list(dict.fromkeys(tuple(sorted(scope)) for scope in field.scopes))
        ends = np.cumsum([0, *(math.prod(self._shape(scope)) for scope in scopes)]).tolist()
        slots = {scope: slice(*ends[k : k + 2]) for k, scope in enumerate(scopes)}
        self.tables = Tables(field, lambda scope: tuple(sorted(scope)), slots, ends[-1])
        self._strides = np.array([self._address(scope, slots[scope].start) for scope in scopes])
        # Each column reads copies of its tables that have it as their last axis.
        self._copies: dict[int, tuple[Ints, Floats]] = {}
        for j in field.rules:
            entries, strides, start = [], [], 0
            for scope in (scope for scope in scopes if j in scope):
                index = np.arange(slots[scope].start, slots[scope].stop).reshape(self._shape(scope))
                entries.append(np.moveaxis(index, scope.index(j), -1).ravel())
                strides.append(self._address((*(v for v in scope if v != j), j), start))
                strides[-1][self.variables.index(j)] = 0
                start += index.size
            self._copies[j] = np.concatenate(entries), np.array(strides)

    def _shape(self, scope: Scope) -> list[int]:
        return [self.field.sizes[v] for v in scope]

    def _address(self, scope: Scope, start: int) -> Floats:
        """The linear map from a state to its cell in a table."""
        strides = np.zeros(len(self.variables) + 1)
        strides[-1] = start
        for k, v in enumerate(scope):
            strides[self.variables.index(v)] = math.prod(self._shape(scope[k + 1 :]))
        return strides

    def cells(self, state: Floats) -> Ints:
        """Each particle's cell in each table, of shape (tables, particles)."""
        return (self._strides @ state).astype(np.intp)

    def sweep(
        self, tables: Floats, state: Floats, rng: np.random.Generator, times: int = 1
    ) -> Floats:
        """Redraw each column in turn, in place. Returns the last sweep's Σ_j log P(node | rest)."""
        copies = [(tables[entries], strides) for entries, strides in self._copies.values()]
        everyone = np.arange(state.shape[1])
        for _ in range(times):
            likelihood = np.ones(len(everyone))
            for k, (copy, strides) in enumerate(copies):
                odds = np.empty((len(everyone), self.field.sizes[self.variables[k]]))
                starts = (strides @ state).astype(np.uint32)
                totals, _ = kernels.exponentiate(copy, starts, everyone, odds)
                state[k] = nodes = kernels.choose(odds, totals, everyone, rng.random(len(everyone)))
                likelihood *= odds[everyone, nodes] / totals
        return np.log(np.maximum(likelihood, 1e-300))

    def nodes(self, state: Floats) -> dict[int, Ints]:
        """A state as each variable's nodes."""
        return dict(zip(self.variables, state[:-1].astype(np.intp), strict=True))

    def anneal(
        self, path: Path, rows: Ints, size: int, rng: np.random.Generator, sweeps: int = 1
    ) -> Iterator[tuple[Floats, Floats]]:
        """Move one island of `size` particles for each of the `rows` along a path.

        At each of its stops, this yields the islands' estimates of C and the state.
        """
        log_normalizers, nodes = path.begin(self.field, np.repeat(rows, size), rng)
        log_normalizers = log_normalizers[rows]
        state = np.vstack([*(nodes[v] for v in self.variables), np.ones(len(rows) * size)])
        first = self.tables.weighted(self.tables.splines(path.start))
        change, β = self.tables.splines(path.end - path.start), 0.0
        island = np.arange(len(rows))[:, None]
        for stop in path.stops:
            while β < stop:
                energy = change[self.cells(state)].sum(axis=0).reshape(len(rows), size)
                step = max(path.spread / (energy.std(axis=1).mean() + 1e-12), β * _LEAST_GROWTH)
                step, β = min(step, stop - β), min(β + step, stop)
                peaks = energy.max(axis=1, keepdims=True)
                cumulative = np.cumsum(np.exp(step * (energy - peaks)), axis=1)
                log_normalizers = (
                    log_normalizers + step * peaks[:, 0] + np.log(cumulative[:, -1] / size)
                )
                # Systematic resampling, of all islands in one search.
                marks = island + (np.arange(size) + rng.random((len(rows), 1))) / size
                ladder = island + cumulative / cumulative[:, -1:]
                state = state.take(np.searchsorted(ladder.ravel(), marks.ravel()), axis=1)
                self.sweep(first + β * change, state, rng, sweeps)
            yield log_normalizers, state.copy()

    def hidden_mass(self, θ: Floats, state: Floats, rng: np.random.Generator) -> float:
        """By how many nats a mode that scouts find outweighs the one where the particles are.

        Scouts start anywhere on the nodes. A point's log probability less its conditional log
        probabilities measures the mass around it.
        """
        splines = self.tables.splines(θ)
        scouts = np.repeat(state[:, :1], _SCOUTS, axis=1)
        self.sweep(0 * splines, scouts, rng)
        tables, heights = self.tables.weighted(splines), []
        for group, times in ((scouts, _SCOUT_SWEEPS), (state.copy(), 1)):
            conditionals = self.sweep(tables, group, rng, times)
            heights.append(tables[self.cells(group)].sum(axis=0) - conditionals)
        return max(float(heights[0].max() - heights[1].max()) - 2, 0)


def pool(log_normalizers: Floats) -> tuple[float, float]:
    """C from independent unbiased estimates of exp C, and its standard error."""
    pooled = float(logsumexp(log_normalizers) - np.log(len(log_normalizers)))
    # When a few runs dominate, the ratios understate the error and the logarithms do not.
    spread = max(np.exp(log_normalizers - pooled).std(ddof=1), log_normalizers.std(ddof=1))
    return pooled, float(spread / np.sqrt(len(log_normalizers)))
