"""Draws from the continuous density: nodes from the field, then Metropolis moves off the grid."""

import math
from collections.abc import Mapping

import numpy as np

from anovaspline.arrays import (
    BLOCK_ROWS,
    Floats,
    Ints,
    blocks,
    compiled,
    logarithm,
    take_rows,
)
from anovaspline.axes.axis import QuadratureRule
from anovaspline.axes.cells import LEAST, MOST
from anovaspline.data.observations import Observations
from anovaspline.distribution import imputation
from anovaspline.distribution.integrand import Integrand
from anovaspline.integrate.conditional import FullConditional
from anovaspline.integrate.exact.integrator import Exact
from anovaspline.integrate.field import ROW, Field
from anovaspline.integrate.monte_carlo import marginals
from anovaspline.threads import in_threads

# Finer quadrature rules save Metropolis moves. They may cost this many cells of junction tree over
# all rows with the same empty columns, and for one row a fixed number plus some for each draw.
_CELLS, _FREE_CELLS, _CELLS_PER_DRAW = 2e6, 2e3, 20.0
_BLOCK_CELLS, _ANNEALED_ROWS = 4 * _CELLS, 128  # A block of rows: if exact, and if annealed.
_SLICES, _LEAST_SLICES = 64, 2048  # In a cell of the fit's own rule, and in a whole column.
_REACH = 1.5  # The longest jump, in cells of the fit's own rule.
# Spreading a node over a cell of that rule can add this share to a conditional variance. A finer
# rule adds less, each Metropolis move removes over half, and moves go on until it is negligible.
_EXCESS, _DECAY, _NEGLIGIBLE = 0.2, 0.45, 0.003
_EXACT_PATTERNS = 32  # Each takes about ten milliseconds, however few rows have it.
_MOVES_PER_SWEEP = 4  # Moves in a row share the work of finding their column's conditional.


def draw(
    integrand: Integrand, observations: Observations, repeats: int, rng: np.random.Generator
) -> Floats:
    """Return `repeats` copies of each row, with its empty cells drawn given the rest.

    The result has the shape (columns, n · repeats), and the copies of a row are adjacent. Each of
    the commonest patterns of gaps has a junction tree. The other rows, and those with a censored
    cell, are drawn by Gibbs chains.
    """
    y = observations.values
    drawn = np.repeat(y, repeats, axis=1)
    patterns = [
        pattern for pattern in (observations.patterns() if drawn.size else ()) if pattern[0]
    ]
    chained = np.zeros(y.shape[1], dtype=bool)
    for ends in observations.intervals.values():
        chained |= np.isfinite(ends).any(axis=0)
    for _, rows in sorted(patterns, key=lambda pattern: -len(pattern[1]))[_EXACT_PATTERNS:]:
        chained[rows] = True
    if chained.any():
        copies = observations[np.repeat(np.flatnonzero(chained), repeats)]
        drawn[:, np.repeat(chained, repeats)] = imputation.draws(integrand, copies, rng)
    for missing, every in patterns:
        if not len(rows := every[~chained[every]]):
            continue
        cells = min(_CELLS / len(rows), _CELLS_PER_DRAW * repeats + _FREE_CELLS)
        exact = integrand.finest(missing, cells)
        sizes = exact or {j: integrand.sizes[j] for j in missing}
        block = _BLOCK_CELLS / integrand.cost(sizes) if exact else _ANNEALED_ROWS
        for part in blocks(len(rows), int(min(max(block, 1), BLOCK_ROWS))):
            field = integrand.field(y[:, rows[part]], sizes)
            if exact:
                owners = np.repeat(np.arange(part.stop - part.start), repeats)
                calibration = Exact(field, np.inf).moments(integrand.θ).calibration
                nodes = calibration.draw({ROW: owners}, len(owners), rng)
            else:
                nodes = marginals.draw(field, integrand.θ, integrand.proposal, repeats, rng)
            places = (rows[part, None] * repeats + np.arange(repeats)).ravel()
            for j, values in zip(missing, _off_the_grid(integrand, field, nodes, rng), strict=True):
                drawn[j, places] = values
    return drawn


class _Slices:
    """A rule's nodes as consecutive cells of its base measure, each cut into equal slices.

    A cell has its node's mass, and a Gauss node always lies within its own cell. The slices are
    so thin that the splines are constant across each, as they are across the cells of a marginal.
    """

    def __init__(self, integrand: Integrand, j: int, rule: QuadratureRule) -> None:
        self.axis = axis = integrand.space.axes[j]
        cells = len(rule.positions)
        wanted = max(_SLICES * integrand.sizes[j], _LEAST_SLICES)
        self.is_exact = not integrand.sizes[j]  # The basis is then constant within each node.
        self.per_cell = 1 if self.is_exact else math.ceil(wanted / cells)
        self.count = cells * self.per_cell  # The slices of the atoms come after these.
        shares = rule.masses / (axis.diffuse_mass or 1)
        self.widths = np.repeat(shares / self.per_cell, self.per_cell)
        self.below = np.cumsum(self.widths) - self.widths
        middles = self.values(np.arange(len(self.widths)), 0.5)
        F, self.G = axis.features(middles, integrand.space.reach(j))
        main = F @ integrand.space.block(integrand.θ, (j,)) if F.size else 0
        self.levels = main + np.log(self.widths)

    def values(self, slices: Ints, fractions: Floats | float) -> Floats:
        """Return the column's values at some fractions of the way through some slices."""
        v = self.below[slices] + fractions * self.widths[slices]
        y = self.axis.diffuse_quantile(np.clip(v, LEAST, MOST))
        if (pointed := slices >= self.count).any():
            y[pointed] = self.axis.atoms[(slices[pointed] - self.count) // self.per_cell]
        return y


@compiled
def _log_probabilities(at: Ints, levels: Floats, G: Floats, slopes: Floats, out: Floats) -> None:
    """Set out[i] = levels[at[i]] + G[at[i]] · slopes[i], for two functions in each pass."""
    for i in range(len(at)):
        out[i] = levels[np.uint64(at[i])]
    last = slopes.shape[1] - 1
    for k in range(0, last + 1, 2):
        one, other, weight = np.uint64(k), np.uint64(min(k + 1, last)), 1.0 * (k < last)
        for i in range(len(at)):
            b = np.uint64(at[i])
            out[i] += slopes[i, one] * G[b, one] + weight * slopes[i, other] * G[b, other]


@compiled
def _metropolis(
    state: Ints, uniforms: Floats, reach: int, count: int, levels: Floats, G: Floats, slopes: Floats
) -> None:
    """Walk among the first `count` slices, whose log probabilities are levels + G · slopes.

    The `uniforms` have the shape (moves, draws), and `slopes` (draws, k). A uniform's leading
    digits give a jump of at most `reach` slices, and the others decide whether it is taken.
    """
    n, width = len(state), 2 * reach + 1
    heights, tried, bars, trials = np.empty(n), np.empty(n), np.empty(n), np.empty_like(state)
    _log_probabilities(state, levels, G, slopes, heights)
    for own in uniforms:
        for i in range(n):
            bars[i] = logarithm(own[i] * width - np.floor(own[i] * width))
        for i in range(n):
            there = state[i] + np.int32(own[i] * width) - reach
            trials[i] = there if (there >= 0) & (max(state[i], there) < count) else state[i]
        _log_probabilities(trials, levels, G, slopes, tried)
        for i in range(n):
            taken = tried[i] - heights[i] > bars[i]
            state[i] = trials[i] if taken else state[i]
            heights[i] = tried[i] if taken else heights[i]


def _off_the_grid(
    integrand: Integrand, field: Field, nodes: Mapping[int, Ints], rng: np.random.Generator
) -> Floats:
    """Spread each node over its cell, and correct that against the density: (free columns, n).

    The spread points are wrong only over distances of about a cell, which short Metropolis moves
    mend.
    """
    slices = {j: _Slices(integrand, j, rule) for j, rule in field.rules.items()}
    fineness = {
        j: size / integrand.sizes[j] for j, size in field.sizes.items() if not slices[j].is_exact
    }
    needed = {j: math.log(_NEGLIGIBLE * r**2 / _EXCESS, _DECAY) for j, r in fineness.items()}
    moves = {j: max(math.ceil(count), 1) for j, count in needed.items()}
    sweeps = math.ceil(max(moves.values(), default=0) / _MOVES_PER_SWEEP)
    parts = blocks(len(nodes[ROW]), 1 << 12)

    def block(job: tuple[slice, np.random.Generator]) -> Floats:
        rows, rng = job
        n, observed = rows.stop - rows.start, field.evidence.features
        G = {j: take_rows(features[1], nodes[ROW][rows]) for j, features in observed.items()}
        state = {}
        for j, s in slices.items():
            state[j] = nodes[j][rows] * s.per_cell + rng.integers(s.per_cell, size=n)
            G[j] = take_rows(s.G, state[j])
        for j in [*moves] * sweeps:
            s, shape = slices[j], (math.ceil(moves[j] / sweeps), n)
            slopes = FullConditional.of(integrand.space, integrand.θ, j, G, n).slopes
            reach = math.ceil(_REACH * fineness[j] * s.per_cell)
            _metropolis(state[j], rng.random(shape), reach, s.count, s.levels, s.G, slopes)
            G[j] = take_rows(s.G, state[j])
        return np.array([s.values(state[j], rng.random(n)) for j, s in slices.items()])

    jobs = list(zip(parts, rng.spawn(len(parts)), strict=True))
    return np.hstack(list(in_threads(block, jobs)))
