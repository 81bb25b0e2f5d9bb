"""Draws and marginals of a fitted field that has no small junction tree."""

import numpy as np

from anovaspline.arrays import Floats, Ints, blocks, row_products
from anovaspline.integrate.exact.integrator import Exact
from anovaspline.integrate.field import Field
from anovaspline.integrate.monte_carlo.gibbs import Gibbs, Path
from anovaspline.kernels import normalise

PARTICLES = 1 << 14  # The most particles in a run, over all its rows. More draws take more sweeps.
_LEAST_PARTICLES = 4096  # The fewest, however few draws are wanted.
_DRAW_ISLAND, _SUM_ISLAND = 32, 128  # The fewest for one row: to draw from, and to estimate C.
_THINNING = 8  # The Gibbs sweeps between two draws from the same particle.


def draw(field: Field, path: Path, repeats: int, rng: np.random.Generator) -> dict[int, Ints]:
    """Return the nodes of `repeats` draws for each row of evidence, row by row."""
    gibbs, rows = Gibbs(field), np.arange(len(field.evidence.weights))
    particles = min(max(repeats, _LEAST_PARTICLES), PARTICLES)
    size = max(particles // len(rows), _DRAW_ISLAND)
    _, state = next(gibbs.anneal(path, rows, size, rng, sweeps=2))
    potentials, batches = gibbs.potentials.at(path.end), []
    for _ in range(0, repeats, size):
        gibbs.sweep(potentials, state, rng, _THINNING)
        batches.append(state.reshape(len(state), len(rows), size).copy())
    drawn = np.concatenate(batches, axis=2)
    chosen = rng.permutation(drawn.shape[2])[:repeats]
    return gibbs.nodes(drawn[:, :, chosen].reshape(len(state), -1))


def log_sums(field: Field, path: Path) -> Floats:
    """Return C for each row of evidence, from an annealing run of its own."""
    rows = np.arange(len(field.evidence.weights))
    size, rng = max(_LEAST_PARTICLES // len(rows), _SUM_ISLAND), np.random.default_rng(0)
    return next(Gibbs(field).anneal(path, rows, size, rng))[0]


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
