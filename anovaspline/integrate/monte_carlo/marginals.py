"""Draws and marginals of a fitted field that has no small junction tree."""

import math

import numpy as np

from anovaspline.arrays import Floats, Ints, blocks, row_products
from anovaspline.integrate.exact.integrator import Exact
from anovaspline.integrate.field import Evidence, Field
from anovaspline.integrate.monte_carlo.annealing import Annealer, Effort
from anovaspline.integrate.monte_carlo.gibbs import Gibbs
from anovaspline.kernels import normalise
from anovaspline.space.monomials import LANES

PARTICLES = 1 << 14  # The most particles in a run, over all its rows. More draws take more sweeps.
_LEAST_PARTICLES = 4096  # The fewest, however few draws are wanted.
_DRAW_ISLAND, _SUM_ISLAND = 32, LANES  # The fewest for one row: to draw from, and to estimate C.
_SPREAD = 0.25  # Finer than a fit's, since these runs are single.
_CELLS, _BLOCK_CELLS = 1 << 24, 1 << 21  # Of conditionals to average: in all, and at one time.
_THINNING = 8  # The Gibbs sweeps between two draws from the same particle.


def _annealed(
    gibbs: Gibbs, θ: Floats, proposal: Floats, effort: Effort, rng: np.random.Generator
) -> tuple[Floats, Ints]:
    """Run an island for each row of evidence, and then any that fill the last block."""
    rows, annealer = np.arange(len(gibbs.field.evidence.weights)), Annealer(gibbs, proposal)
    filling = -len(rows) % (LANES // math.gcd(LANES, effort.size))
    start = annealer.start(np.resize(rows, len(rows) + filling).repeat(effort.size), rng)
    return annealer.run(θ, start, effort, rng)


def draw(
    field: Field, θ: Floats, proposal: Floats, repeats: int, rng: np.random.Generator
) -> dict[int, Ints]:
    """Return the nodes of `repeats` draws for each row of evidence, row by row."""
    gibbs, rows = Gibbs(field), len(field.evidence.weights)
    particles = min(max(repeats, _LEAST_PARTICLES), PARTICLES)
    size = _DRAW_ISLAND * math.ceil(particles / rows / _DRAW_ISLAND)
    _, state = _annealed(gibbs, θ, proposal, Effort(size, _SPREAD), rng)
    batches = []
    for _ in range(0, repeats, size):
        gibbs.sweep(θ, state, rng, _THINNING)
        batches.append(state.reshape(len(state), -1, size)[:, :rows].copy())
    drawn = np.concatenate(batches, axis=2)
    chosen = rng.permutation(drawn.shape[2])[:repeats]
    return gibbs.nodes(drawn[:, :, chosen].reshape(len(state), -1))


def log_sums(field: Field, θ: Floats, proposal: Floats) -> Floats:
    """Return C for each row of evidence, from an annealing run of its own."""
    rows = len(field.evidence.weights)
    effort = Effort(_SUM_ISLAND * math.ceil(_LEAST_PARTICLES / rows / _SUM_ISLAND), _SPREAD)
    return _annealed(Gibbs(field), θ, proposal, effort, np.random.default_rng(0))[0]


def mean_conditional(field: Field, θ: Floats) -> Floats:
    """Return the probabilities of the free columns' nodes, averaged over the rows of evidence."""
    scope, evidence = tuple(field.rules), field.evidence
    shape, total = [field.lengths[j] for j in scope], np.zeros(1)
    count = min(len(evidence.weights), max(_CELLS // math.prod(shape), _LEAST_PARTICLES // 2))
    for rows in blocks(count, _BLOCK_CELLS // math.prod(shape) + 1):
        features = {j: (F[rows], G[rows]) for j, (F, G) in evidence.features.items()}
        part = Field(field.space, field.sizes, Evidence(features, evidence.weights[rows]))
        logs = Exact(part, np.inf, scope).log_normalizers(θ)
        total = total + normalise(logs.reshape(-1, math.prod(shape)))[0].sum(axis=0)
    return total.reshape(shape) / count


def log_marginal(field: Field, θ: Floats, y: Floats) -> Floats:
    """Return the log marginal of a few free columns at y, less their own terms and measures.

    The evidence is draws of all columns, and the marginal is the average of the exact conditional
    densities given each draw. Their logarithms are one matrix product, of a factor that depends
    only on the row of y with one that depends only on the draw.
    """
    space, draws = field.space, field.evidence.features
    at_rows = space.features(y, field.rules)
    left, right = [np.ones((y.shape[1], 1))], [-Exact(field, np.inf).log_normalizers(θ)[:, None]]
    for s in field.terms:
        factors = dict(zip(s, space.factors(s, {**draws, **at_rows}), strict=True))
        free, rest = [j for j in s if j in field.rules], [j for j in s if j not in field.rules]
        if rest:
            left.append(row_products([factors[j] for j in free]))
            block = space.block(θ, s).transpose([s.index(j) for j in rest + free])
            block = block.reshape(-1, left[-1].shape[1])
            right.append(row_products([factors[j] for j in rest]) @ block)
    rows, particles = np.hstack(left), np.hstack(right)
    sums = [normalise(rows[part] @ particles.T)[1] for part in blocks(len(rows), 64)]
    return np.concatenate(sums) - np.log(len(particles))
