"""Sequential Monte Carlo on the nodes of a field, in islands that never exchange particles."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from anovaspline import kernels
from anovaspline.arrays import Floats, Ints, end_to_end
from anovaspline.integrate.exact.integrator import Exact
from anovaspline.integrate.exact.tree import Scope
from anovaspline.integrate.field import ROW, Field, Potentials

_LEAST_GROWTH = 1e-3  # The least relative rise of β in one stride, which bounds their number.
_SCOUTS, _SCOUT_SWEEPS = 256, 12  # The chains that look for a hidden mode, and their sweeps.
_SCOUT_LUCK = 2  # The nats by which the best scout may beat the best particle by chance alone.


@dataclass(frozen=True, eq=False)
class Path:
    """The densities of start + β (end − start), for β from 0 to each of the `stops`.

    The terms that are not zero at the `start` have a small junction tree. Each stride in β is so
    long that the particles' log importance ratios have the standard deviation `spread`.
    """

    start: Floats
    end: Floats
    stops: Sequence[float] = (1.0,)
    spread: float = 0.25

    def _sparse(self, field: Field) -> tuple[Exact, Floats]:
        space = field.space
        ranks = {s: r for s, r in space.ranks.items() if space.block(self.start, s).any()}
        sparse = space.with_ranks(ranks)
        exact = Exact(Field(sparse, field.sizes, field.evidence), np.inf)
        return exact, sparse.carry(self.start, space)

    def exact_start(self, field: Field) -> float:
        """Return C at the start, for a field without evidence."""
        exact, θ = self._sparse(field)
        return float(exact.log_normalizers(θ)[0])

    def begin(
        self, field: Field, rows: Ints, rng: np.random.Generator
    ) -> tuple[Floats, dict[int, Ints]]:
        """Return C at the start for each row of evidence, and an exact draw at each of `rows`."""
        exact, θ = self._sparse(field)
        calibration = exact.moments(θ).calibration
        return calibration.log_sums, calibration.draw({ROW: rows}, len(rows), rng)


class Gibbs:
    """Gibbs sweeps and annealing runs over a field.

    A *state* has a column for each particle. Its rows hold each free column's node, then `ROW`, and
    then a constant 1, so that a particle's cell in any potential is linear in its state.
    """

    def __init__(self, field: Field) -> None:
        self.field = field
        self.variables = [*field.rules, ROW]
        scopes = [tuple(sorted(scope)) for scope in field.scopes]
        cells = {scope: math.prod(self._shape(scope)) for scope in scopes}
        slots, length = end_to_end(cells), sum(cells.values())
        self.potentials = Potentials(field, lambda scope: tuple(sorted(scope)), slots, length)
        self._strides = np.array([self._address(s, slot.start) for s, slot in slots.items()])
        # Each column reads copies of its potentials that have it as their last axis.
        self._copies: dict[int, tuple[Ints, Floats]] = {}
        for j in field.rules:
            entries, strides, start = [], [], 0
            for scope in (scope for scope in slots if j in scope):
                index = np.arange(slots[scope].start, slots[scope].stop).reshape(self._shape(scope))
                entries.append(np.moveaxis(index, scope.index(j), -1).ravel())
                strides.append(self._address((*(v for v in scope if v != j), j), start))
                strides[-1][self.variables.index(j)] = 0
                start += index.size
            self._copies[j] = np.concatenate(entries), np.array(strides)

    def _shape(self, scope: Scope) -> list[int]:
        return [self.field.lengths[v] for v in scope]

    def _address(self, scope: Scope, start: int) -> Floats:
        """Return the linear map from a state to its cell in a potential that lies at `start`."""
        strides = np.zeros(len(self.variables) + 1)
        strides[-1] = start
        for k, v in enumerate(scope):
            strides[self.variables.index(v)] = math.prod(self._shape(scope[k + 1 :]))
        return strides

    def cells(self, state: Floats) -> Ints:
        """Return each particle's cell in each potential, of shape (potentials, particles)."""
        return (self._strides @ state).astype(np.intp)

    def sweep(
        self, potentials: Floats, state: Floats, rng: np.random.Generator, times: int = 1
    ) -> Floats:
        """Redraw each column in turn, in place. Return the last sweep's Σ_j log P(node | rest)."""
        copies = [(potentials[entries], strides) for entries, strides in self._copies.values()]
        everyone = np.arange(state.shape[1])
        for _ in range(times):
            likelihood = np.ones(len(everyone))
            for k, (copy, strides) in enumerate(copies):
                odds = np.empty((len(everyone), self.field.lengths[self.variables[k]]))
                starts = (strides @ state).astype(np.uint32)
                totals, _ = kernels.exponentiate(copy, starts, everyone, odds)
                state[k] = nodes = kernels.choose(odds, totals, everyone, rng.random(len(everyone)))
                likelihood *= odds[everyone, nodes] / totals
        return np.log(np.maximum(likelihood, 1e-300))

    def nodes(self, state: Floats) -> dict[int, Ints]:
        """Return a state as each variable's nodes."""
        return dict(zip(self.variables, state[:-1].astype(np.intp), strict=True))

    def anneal(
        self, path: Path, rows: Ints, size: int, rng: np.random.Generator, sweeps: int = 1
    ) -> Iterator[tuple[Floats, Floats]]:
        """Move one island of `size` particles for each of the `rows` along a path.

        Each stride in β resamples the particles by their importance ratios, adds the logarithm of
        the mean ratio to C, and makes some Gibbs `sweeps`. At each of the path's stops, this yields
        the islands' estimates of C and the state.
        """
        by_row, nodes = path.begin(self.field, np.repeat(rows, size), rng)
        C = by_row[rows]
        state = np.vstack([*(nodes[v] for v in self.variables), np.ones(len(rows) * size)])
        first = self.potentials.at(path.start)
        change, β = self.potentials.splines(path.end - path.start), 0.0
        island = np.arange(len(rows))[:, None]
        for stop in path.stops:
            while β < stop:
                energy = change[self.cells(state)].sum(axis=0).reshape(len(rows), size)
                stride = max(path.spread / (energy.std(axis=1).mean() + 1e-12), β * _LEAST_GROWTH)
                stride, β = min(stride, stop - β), min(β + stride, stop)
                peaks = energy.max(axis=1, keepdims=True)
                cumulative = np.cumsum(np.exp(stride * (energy - peaks)), axis=1)
                C = C + stride * peaks[:, 0] + np.log(cumulative[:, -1] / size)
                # Systematic resampling, of all islands in one search.
                marks = island + (np.arange(size) + rng.random((len(rows), 1))) / size
                ladder = island + cumulative / cumulative[:, -1:]
                state = state.take(np.searchsorted(ladder.ravel(), marks.ravel()), axis=1)
                self.sweep(first + β * change, state, rng, sweeps)
            yield C, state.copy()

    def hidden_mass(self, θ: Floats, state: Floats, rng: np.random.Generator) -> float:
        """Return by how many nats a mode that scouts find outweighs that of the particles, or 0.

        Scouts are Gibbs chains that start uniformly on the nodes. The log mass of the mode around a
        point is about its log probability, less the sum of its full conditional log probabilities.
        """
        splines = self.potentials.splines(θ)
        scouts = np.repeat(state[:, :1], _SCOUTS, axis=1)
        self.sweep(0 * splines, scouts, rng)
        potentials, heights = self.potentials.weighted(splines), []
        for group, times in ((scouts, _SCOUT_SWEEPS), (state.copy(), 1)):
            conditionals = self.sweep(potentials, group, rng, times)
            heights.append(potentials[self.cells(group)].sum(axis=0) - conditionals)
        return max(float(heights[0].max() - heights[1].max()) - _SCOUT_LUCK, 0)


def pool(log_normalizers: Floats) -> tuple[float, float]:
    """Return C and its standard error, from the logs of independent unbiased estimates of exp C."""
    pooled = float(logsumexp(log_normalizers) - np.log(len(log_normalizers)))
    # When a few runs dominate, the ratios understate the error and the logarithms do not.
    spread = max(np.exp(log_normalizers - pooled).std(ddof=1), log_normalizers.std(ddof=1))
    return pooled, float(spread / np.sqrt(len(log_normalizers)))
