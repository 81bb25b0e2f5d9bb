"""Draws and marginals of a fitted field that has no small junction tree."""

import numpy as np

from anovaspline.arrays import Floats, Ints, row_products
from anovaspline.integrate.exact import Exact
from anovaspline.integrate.field import Field
from anovaspline.integrate.gibbs import Gibbs, Path
from anovaspline.integrate.kernels import normalise
from anovaspline.space.design import blocks

PARTICLES = 1 << 14
_ISLAND, _THINNING = 4096, 8


def draw(field: Field, path: Path, repeats: int, rng: np.random.Generator) -> dict[int, Ints]:
    """The nodes of `repeats` draws for each row of evidence, row by row."""
    gibbs, rows = Gibbs(field), np.arange(len(field.evidence.weights))
    size = max(min(max(repeats, _ISLAND), PARTICLES) // len(rows), 32)
    _, state = next(gibbs.anneal(path, rows, size, rng, sweeps=2))
    tables, batches = gibbs.tables.weighted(gibbs.tables.splines(path.end)), []
    for _ in range(-(-repeats // size)):
        gibbs.sweep(tables, state, rng, _THINNING)
        batches.append(state.reshape(len(state), len(rows), size).copy())
    drawn = np.concatenate(batches, axis=2)
    return gibbs.nodes(
        drawn[:, :, rng.permutation(drawn.shape[2])[:repeats]].reshape(len(state), -1)
    )


def log_sums(field: Field, path: Path) -> Floats:
    """C for each row of evidence, from an annealing run of its own."""
    rows = np.arange(len(field.evidence.weights))
    size, rng = max(_ISLAND // len(rows), 128), np.random.default_rng(0)
    return next(Gibbs(field).anneal(path, rows, size, rng))[0]


def log_marginal(field: Field, θ: Floats, y: Floats) -> Floats:
    """The marginal of a field's few free columns at the rows y, less their own terms and measures.

    The evidence is draws of all columns, and the marginal is the average of the exact conditional
    densities given each draw.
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
            right.append(
                row_products([factors[j] for j in rest]) @ block.reshape(-1, left[-1].shape[1])
            )
    rows, particles = np.hstack(left), np.hstack(right)
    sums = [normalise(rows[part] @ particles.T)[1] for part in blocks(len(rows), 64)]
    return np.concatenate(sums) - np.log(len(particles))
