"""Gibbs sweeps over a field, for many particles at once."""

from collections.abc import Iterator

import numpy as np

from anovaspline.arrays import Floats, Ints, blocks, compiled_finite
from anovaspline.integrate.field import ROW, Field
from anovaspline.integrate.stars import Conditional, Heights, Stars, Wiring, fill_conditional
from anovaspline.space.monomials import LANES

_BLOCKS_AT_ONCE = 8  # Their features are still in the processor's cache when they are used.


@compiled_finite
def _place(X: Floats, v: int, wiring: Wiring, nodes: Ints) -> None:
    """Write the v-th column's features at some nodes into X."""
    height = wiring.heights[v]
    for k in range(height):
        row, table = X[wiring.firsts[v] + k], wiring.tables[wiring.starts[v] + k :]
        for i in range(LANES):
            row[i] = table[np.uint64(nodes[i] * height)]


@compiled_finite
def _place_all(X: Floats, wiring: Wiring, state: Ints) -> None:
    """Write every column's features at a block of a state into X."""
    for v in range(len(wiring.counts)):
        _place(X, v, wiring, state[min(v, len(state) - 1)])


@compiled_finite
def _draw(conditional: Conditional, count: int, uniforms: Floats, nodes: Ints) -> None:
    """Draw each particle's node from a conditional on so many, and overwrite its peaks."""
    rest = conditional.peaks
    for i in range(LANES):
        rest[i], nodes[i] = uniforms[i] * conditional.totals[i], 0
    for q in range(count - 1):
        for i in range(LANES):
            rest[i] -= conditional.odds[q, i]
            nodes[i] += np.int32(rest[i] > 0)


@compiled_finite
def _sweep(
    state: Ints,
    uniforms: Floats,
    wiring: Wiring,
    θ: Heights,
    room: Conditional,
    X: Floats,
    chances: Floats,
) -> None:
    """Sweep each block of a `state`, and leave its features in X.

    If there are `chances`, each is multiplied by the probability of its particle's moves.
    """
    for b in range(len(state)):
        _place_all(X[b], wiring, state[b])
        for sweep in range(uniforms.shape[1]):
            for v in range(len(θ.levels)):
                fill_conditional(X[b], v, wiring, θ, room)
                _draw(room, wiring.counts[v], uniforms[b, sweep, v], state[b, v])
                _place(X[b], v, wiring, state[b, v])
                for i in range(chances.shape[1]):
                    chances[b, i] *= room.odds[state[b, v, i], i] / room.totals[i]


class Gibbs:
    """Gibbs sweeps over a field.

    A *state* has the shape (variables, particles), and holds each free column's node and then
    `ROW`. The particles must be a multiple of `LANES`.
    """

    def __init__(self, field: Field) -> None:
        self.field, self.variables, self.stars = field, [*field.rules, ROW], Stars(field)
        self.monomials, self._room = self.stars.monomials, self.stars.room()

    def _swept(
        self, θ: Floats, state: Ints, rng: np.random.Generator | None, times: int, chances: Floats
    ) -> Iterator[Floats]:
        """Sweep a state in place, a few blocks at a time, and yield their new features."""
        stars, heights = self.stars, self.stars.heights(θ)
        in_blocks = state.reshape(len(state), -1, LANES).swapaxes(0, 1)
        X = np.ones((_BLOCKS_AT_ONCE, self.monomials.height, LANES), dtype=np.float32)
        for some in blocks(len(in_blocks), _BLOCKS_AT_ONCE):
            part = in_blocks[some].copy()
            shape = len(part), times, len(stars.free), LANES
            uniforms = rng.random(shape, np.float32) if rng else np.empty(shape, np.float32)
            _sweep(part, uniforms, stars.wiring, heights, self._room, X, chances[some])
            state[:, some.start * LANES : some.stop * LANES] = part.swapaxes(0, 1).reshape(
                len(state), -1
            )
            yield X[: len(part)]

    def sweep(
        self,
        θ: Floats,
        state: Ints,
        rng: np.random.Generator | None,
        times: int = 1,
        change: Floats | None = None,
    ) -> Floats:
        """Redraw each column in turn, in place. Return `change` · B at each particle, if given."""
        parts = self._swept(θ, state, rng, times, np.empty((state.shape[1], 0)))
        values = [() if change is None else self.monomials.values(X, change) for X in parts]
        return np.concatenate(values, axis=None, dtype=float)

    def values(self, θ: Floats, state: Ints) -> Floats:
        """Return θ · B at each particle."""
        return self.sweep(θ, state, None, 0, θ)

    def features(self, state: Ints) -> Floats:
        """Return the particles' features X, in blocks."""
        θ, none = np.zeros(self.field.space.dimension), np.empty((state.shape[1], 0))
        return np.concatenate([X.copy() for X in self._swept(θ, state, None, 0, none)])

    def swept_mean(self, θ: Floats, state: Ints, rng: np.random.Generator, times: int) -> Floats:
        """Sweep a copy of a state so many times, and return the mean of B after each."""
        state, total, none = state.copy(), np.zeros(len(θ)), np.empty((state.shape[1], 0))
        for _ in range(times):
            for X in self._swept(θ, state, rng, 1, none):
                total += self.monomials.sums(X, np.ones_like(X[:, 0]))
        return total / (times * state.shape[1])

    def log_masses(self, θ: Floats, state: Ints, rng: np.random.Generator) -> Floats:
        """Sweep once, and return about the log mass of the mode around each particle.

        That is its log probability, less the log chance that the sweep had of reaching it.
        """
        chances = np.ones((state.shape[1] // LANES, LANES))
        values = [self.monomials.values(X, θ) for X in self._swept(θ, state, rng, 1, chances)]
        rules = zip(self.field.rules.values(), state, strict=False)
        bases = sum(np.log(rule.masses)[nodes] for rule, nodes in rules)
        return np.concatenate(values, axis=None) + bases - np.log(chances.ravel() + 1e-300)

    def nodes(self, state: Ints) -> dict[int, Ints]:
        """Return a state as each variable's nodes."""
        return dict(zip(self.variables, state.astype(np.intp), strict=True))
