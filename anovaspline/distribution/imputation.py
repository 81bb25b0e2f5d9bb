"""Filling the gaps of many rows at once, by Gibbs chains, however many patterns they have."""

from collections.abc import Iterator

import numpy as np

from anovaspline.arrays import Floats, blocks
from anovaspline.data.observations import Observations
from anovaspline.distribution.distribution import Spread
from anovaspline.distribution.integrand import Integrand
from anovaspline.integrate.chains import Chains, coupled_cells

_ROWS, _CELLS = 1 << 14, 1 << 22  # The chains, and the probabilities, that are held at one time.
_ANNEALING_SWEEPS, _FINE_SWEEPS, _AVERAGED_SWEEPS = 24, 2, 8
# A row's distribution is the mean over some chains: within this range, and about so many in all.
_CHAINS_PER_ROW, _CHAINS = (6, 64), 8192


def _settled(integrand: Integrand, rows: Observations, rng: np.random.Generator) -> Chains:
    chains = Chains(integrand.space, rows, integrand.sizes, lambda some: rng.random(len(some)))
    chains.anneal(integrand.θ, _ANNEALING_SWEEPS)
    return chains


def draws(integrand: Integrand, rows: Observations, rng: np.random.Generator) -> Floats:
    """Return the rows with their unknown cells drawn. The last sweeps are on fine rules."""
    drawn = rows.values.copy()
    for block in blocks(len(rows), _ROWS):
        chains = _settled(integrand, rows[block], rng)
        chains.follow(integrand.space, integrand.sizes, fine=True)
        for _ in range(_FINE_SWEEPS):
            chains.sweep(integrand.θ)
        drawn[:, block] = chains.spread()
    return drawn


def spreads(integrand: Integrand, rows: Observations, rng: np.random.Generator) -> Iterator[Spread]:
    """Yield the distribution of each unknown cell on its nodes, as the mean of its conditionals.

    It is exact where a cell has no unknown neighbour, so only other rows get several chains.
    """
    space, unknown = integrand.space, np.isnan(rows.values)
    coupled = np.asarray(coupled_cells(space, unknown, integrand.sizes).any(axis=0))
    chains_per_row = int(np.clip(_CHAINS / max(int(coupled.sum()), 1), *_CHAINS_PER_ROW))
    nodes = sum(len(space.axes[j].rule(k)) for j, k in integrand.sizes.items() if unknown[j].any())
    for some, copies, sweeps in ((~coupled, 1, 1), (coupled, chains_per_row, _AVERAGED_SWEEPS)):
        for block in blocks(int(some.sum()), min(_ROWS // copies, _CELLS // (nodes + 1) + 1)):
            owners = np.flatnonzero(some)[block]
            chains = _settled(integrand, rows[np.repeat(owners, copies)], rng)
            means = {j: np.zeros((len(owners), len(rule))) for j, rule in chains.rules.items()}
            for _ in range(sweeps):
                for visit in chains.visits(integrand.θ):
                    firsts = np.flatnonzero(np.diff(visit.rows // copies, prepend=-1))
                    means[visit.j][visit.rows[firsts] // copies] += np.add.reduceat(
                        visit.probabilities, firsts
                    )
                    chains.move(visit)
            for j, rule in chains.rules.items():
                lacking = unknown[j, owners]
                # A tail without a mean counts as the end of the splines.
                values = np.where(
                    np.isinf(rule.values),
                    space.axes[j].at_position(1.0 * (rule.values > 0)),
                    rule.values,
                )
                yield Spread(
                    j, owners[lacking], values[None], means[j][lacking] / (sweeps * copies)
                )
