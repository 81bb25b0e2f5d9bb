"""Draws from the continuous density: nodes from the field, then Metropolis steps off the grid."""

import math
from collections.abc import Mapping

import numpy as np

from anovaspline.arrays import Floats, Ints, compiled
from anovaspline.columns.axis import Rule
from anovaspline.integrate import wide
from anovaspline.integrate.conditional import Conditional
from anovaspline.integrate.exact import Exact
from anovaspline.integrate.field import ROW, Field
from anovaspline.model.law import Law, patterns
from anovaspline.space.design import blocks
from anovaspline.threads import in_threads

_CELLS = 2e6
_SLICES, _LEAST_SLICES = 64, 2048  # In a cell of the fit's own rule, and in a whole column.
_REACH = 1.5  # The longest proposal, in cells of the fit's own rule.
# Spreading a node over a cell of that rule can add this share to a conditional variance. A finer
# rule adds less, each Metropolis step removes over half, and steps go on until it is negligible.
_EXCESS, _DECAY, _NEGLIGIBLE = 0.2, 0.45, 0.003
_STEPS_PER_SWEEP = 4  # Steps in a row share the work of finding their column's conditional.


def draw(law: Law, y: Floats, repeats: int, rng: np.random.Generator) -> Floats:
    """Copies of each row with missing cells drawn given the rest: (columns, n · repeats)."""
    drawn = np.repeat(y, repeats, axis=1)
    for missing, rows in patterns(y) if drawn.size else ():
        if not missing:
            continue
        exact = law.rule_for(missing, min(_CELLS / len(rows), 20.0 * repeats + 2e3))
        sizes = exact or {j: law.sizes[j] for j in missing}
        for part in blocks(
            len(rows), int(np.clip(4 * _CELLS / law.cost(sizes), 1, 1 << 14)) if exact else 128
        ):
            field = law.field(y[:, rows[part]], sizes)
            if exact:
                owners = np.repeat(np.arange(part.stop - part.start), repeats)
                calibration = Exact(field, np.inf).calibrate(law.θ).calibration
                nodes = calibration.draw({ROW: owners}, len(owners), rng)
            else:
                nodes = wide.draw(field, law.path, repeats, rng)
            places = (rows[part, None] * repeats + np.arange(repeats)).ravel()
            drawn[np.ix_(missing, places)] = _off_the_grid(law, field, nodes, rng)
    return drawn


class _Slices:
    """A rule's nodes as consecutive cells of its base measure, each cut into equal slices.

    A cell has its node's weight, and a Gauss node always lies within its own cell. The slices are
    so thin that the splines are constant across each, as they are across the cells of a profile.
    """

    def __init__(self, law: Law, j: int, rule: Rule) -> None:
        self.axis = axis = law.space.axes[j]
        cells = len(rule) - len(axis.atoms)
        self.per_cell = -(-max(_SLICES * law.sizes[j], _LEAST_SLICES) // cells) if cells else 1
        self.count = cells * self.per_cell  # The slices of the atoms come after these.
        self.widths = np.repeat(rule.weights / (axis.share or 1) / self.per_cell, self.per_cell)
        self.below = np.cumsum(self.widths) - self.widths
        middles = self.values(np.arange(len(self.widths)), 0.5)
        F, G = axis.features(middles, law.space.reach(j))
        self.G = np.ascontiguousarray(G)
        main = F @ law.space.block(law.θ, (j,)) if F.size else 0
        self.levels = main + np.log(self.widths)

    def values(self, slices: Ints, fractions: Floats | float) -> Floats:
        """The column's values at some fractions of the way through some slices."""
        if self.axis.splines is None:
            return self.axis.atoms[slices]
        v = self.below[slices] + fractions * self.widths[slices]
        y = self.axis.splines.measure.ppf(np.clip(v, 1e-300, 1 - 2e-16))
        if (pointed := slices >= self.count).any():
            y[pointed] = self.axis.atoms[(slices[pointed] - self.count) // self.per_cell]
        return y


@compiled
def _metropolis(
    state: Ints, jumps: Ints, slack: Floats, count: int, levels: Floats, G: Floats, slopes: Floats
) -> None:
    """Random walks among the first `count` slices, whose log probabilities are levels + G · slopes.

    `jumps` and the exponential `slack` have the shape (steps, draws), and `slopes` (k, draws).
    """
    for step in range(len(jumps)):
        for i in range(len(state)):
            here, there = state[i], state[i] + jumps[step, i]
            a = np.uint64(here)
            b = np.uint64(there) if there >= 0 and max(here, there) < count else a
            gain = levels[b] - levels[a]
            for k in range(len(slopes)):
                gain += slopes[k, i] * (G[b, k] - G[a, k])
            state[i] = b if gain > -slack[step, i] else a


def _off_the_grid(
    law: Law, field: Field, nodes: Mapping[int, Ints], rng: np.random.Generator
) -> Floats:
    """Spread each node over its cell, and correct that against the density: (free columns, n).

    The spread points are wrong only at the scale of a cell, which short Metropolis steps mend.
    """
    slices = {j: _Slices(law, j, rule) for j, rule in field.rules.items()}
    fineness = {j: size / law.sizes[j] for j, size in field.requested.items() if slices[j].count}
    steps = {
        j: math.ceil(max(math.log(_NEGLIGIBLE * r**2 / _EXCESS, _DECAY), 1))
        for j, r in fineness.items()
    }
    sweeps = -(-max(steps.values(), default=0) // _STEPS_PER_SWEEP)
    parts = blocks(len(nodes[ROW]), 1 << 12)

    def block(job: tuple[slice, np.random.Generator]) -> Floats:
        rows, rng = job
        n, observed = rows.stop - rows.start, field.evidence.features
        G = {j: features[1].take(nodes[ROW][rows], axis=0) for j, features in observed.items()}
        state = {}
        for j, s in slices.items():
            state[j] = nodes[j][rows] * s.per_cell + rng.integers(s.per_cell, size=n)
            G[j] = s.G.take(state[j], axis=0)
        for j in [*steps] * sweeps:
            s, slopes = slices[j], Conditional.of(law.space, law.θ, j, G, n).slopes.T
            reach, shape = math.ceil(_REACH * fineness[j] * s.per_cell), (-(-steps[j] // sweeps), n)
            jumps, slack = rng.integers(-reach, reach + 1, shape), rng.standard_exponential(shape)
            _metropolis(state[j], jumps, slack, s.count, s.levels, s.G, slopes)
            G[j] = s.G.take(state[j], axis=0)
        return np.array([s.values(state[j], rng.random(n)) for j, s in slices.items()])

    return np.hstack(list(in_threads(block, list(zip(parts, rng.spawn(len(parts)), strict=True)))))
