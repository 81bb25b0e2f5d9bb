"""Draws from the continuous density: nodes from the field, then Metropolis steps off the grid."""

from collections.abc import Mapping

import numpy as np

from anovaspline.arrays import Floats, Ints
from anovaspline.columns.axis import Axis
from anovaspline.integrate import wide
from anovaspline.integrate.exact import Exact
from anovaspline.integrate.field import ROW
from anovaspline.model.law import Law, patterns
from anovaspline.space.design import Design, blocks
from anovaspline.threads import in_threads

_CELLS = 2e6
_REACH = 1.5  # The longest proposal, in cells of the fit's own rule.
# Spreading a node over a cell of that rule can add this share to a conditional variance. A finer
# rule adds less, each Metropolis step removes over half, and steps go on until it is negligible.
_EXCESS, _DECAY, _NEGLIGIBLE = 0.2, 0.45, 0.003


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
            drawn[:, places] = _off_the_grid(law, drawn.take(places, axis=1), sizes, nodes, rng)
    return drawn


class _Cells:
    """A rule's nodes as consecutive cells of its base measure, each with its node's weight.

    A position in [q, q + 1) is a point of cell q. A Gauss node always lies within its own cell.
    """

    def __init__(self, axis: Axis, size: int) -> None:
        rule = axis.rule(size)
        self.axis, self.count = axis, len(rule) - len(axis.atoms)
        self.weights = rule.weights / np.r_[[axis.share] * self.count, [1] * len(axis.atoms)]
        self.below = np.cumsum(self.weights) - self.weights
        self.log_weights, self.atoms = np.log(self.weights), rule.values

    def values(self, positions: Floats) -> tuple[Floats, Floats]:
        """The column's values at some positions, and the log weights of their cells."""
        cell = np.minimum(positions.astype(np.intp), len(self.weights) - 1)
        if self.axis.splines is None:
            return self.atoms[cell], self.log_weights[cell]
        v = self.below[cell] + (positions - cell) * self.weights[cell]
        y = self.axis.splines.measure.ppf(np.clip(v, 1e-300, 1 - 2e-16))
        if len(self.axis.atoms):
            y = np.where(cell < self.count, y, self.atoms[cell])
        return y, self.log_weights[cell]


def _off_the_grid(
    law: Law,
    y: Floats,
    sizes: Mapping[int, int],
    nodes: Mapping[int, Ints],
    rng: np.random.Generator,
) -> Floats:
    """Spread each node over its cell, and correct that against the exact density.

    The spread points are wrong only at the scale of a cell, which short Metropolis steps mend.
    """
    cells = {j: _Cells(law.space.axes[j], size) for j, size in sizes.items()}
    fineness = {j: size / law.sizes[j] for j, size in sizes.items() if cells[j].count}
    steps = {
        j: max(np.log(_NEGLIGIBLE * r**2 / _EXCESS) / np.log(_DECAY), 1)
        for j, r in fineness.items()
    }
    parts = blocks(y.shape[1], 1 << 13)

    def block(job: tuple[slice, np.random.Generator]) -> Floats:
        rows, rng = job
        values, n = y[:, rows].copy(), rows.stop - rows.start
        positions, log_weights = {j: nodes[j][rows] + rng.random(n) for j in cells}, {}
        for j in cells:
            values[j], log_weights[j] = cells[j].values(positions[j])
        design = Design(law.space.axes, values)

        def energy(j: int, design: Design, total: Floats) -> Floats:
            for s in law.space.touching[j]:
                design.gather(s, law.tensors[s], total)
            return total

        for j in (j for sweep in range(6) for j in steps if sweep < steps[j]):
            moved = positions[j] + _REACH * fineness[j] * (2 * rng.random(n) - 1)
            allowed = (moved >= 0) & (np.maximum(moved, positions[j]) < cells[j].count)
            proposed, log_weight = cells[j].values(np.where(allowed, moved, positions[j]))
            current = energy(j, design, log_weights[j].copy())
            trial = design.with_column(j, proposed)
            gain = energy(j, trial, log_weight.copy()) - current
            accepted = allowed & (gain > -rng.standard_exponential(n))
            for old, new in (
                (positions[j], moved),
                (values[j], proposed),
                (log_weights[j], log_weight),
            ):
                np.copyto(old, new, where=accepted)
            design.adopt(j, trial, accepted)
        return values

    return np.hstack(list(in_threads(block, list(zip(parts, rng.spawn(len(parts)), strict=True)))))
