"""Choose the constants of Castellan's penalty for each family, by simulation.

The constants minimise the mean, over densities and sample sizes, of the log ratio of their risk to
that of the best constants for that case. The densities here are random, and are not those on
which `piecewise.py` then judges the result.
"""

from dataclasses import dataclass
from itertools import product

import common  # noqa: F401
import numpy as np
from densities import FLAT, NODES, Mixture, normal, squared_hellinger, uniform

import anovaspline as asp
from anovaspline.penalties.builtin import BIC, Castellan

FAMILIES = {
    "regular": (
        {"partition": "regular", "same_degree": True},
        product((0.6, 0.8, 1, 1.3), (0, 0.25, 0.5)),
    ),
    "degrees": ({"partition": "regular"}, product((0.8, 1, 1.3, 1.6, 2), (0, 0.25, 0.5))),
    "irregular": (
        {"partition": "irregular"},
        product((0.3, 0.4, 0.5, 0.65, 0.8), (16, 64, 256, 1024)),
    ),
}


@dataclass(frozen=True)
class Remembering(asp.Penalty):
    """Keeps the candidates, so that constants with the same choice share one fit."""

    seen: list

    def __call__(self, candidates):
        self.seen.append(candidates)
        return 3 * BIC()(candidates)


def random_density(rng):
    parts = [FLAT] + [
        normal(rng.uniform(0.1, 0.9), np.exp(rng.uniform(-4.2, -1)))
        for _ in range(rng.integers(1, 4))
    ]
    parts += [uniform(*np.sort(rng.random(2))) for _ in range(rng.choice([0, 0, 1, 2]))]
    return Mixture("random", dict(zip(parts, rng.dirichlet([2] * len(parts)), strict=True)))


def losses(x, truth, options, grid):
    asp.fit_piecewise(x, bounds=(0, 1), penalty=Remembering(seen := []), **options)
    by_choice, values = {}, []
    for constants in grid:
        penalty = Castellan(*constants)
        choice = np.argmax(seen[0].loglik - penalty(seen[0]))
        if seen[0].dimension[choice] > 150:  # Gross overfitting, which is slow and cannot win.
            by_choice[choice] = 1.0
        if choice not in by_choice:
            model = asp.fit_piecewise(x, bounds=(0, 1), penalty=penalty, **options)
            by_choice[choice] = squared_hellinger(truth, model.pdf(NODES))
        values.append(by_choice[choice])
    return values


def main():
    for family, (options, grid) in FAMILIES.items():
        rng, grid, ratios = np.random.default_rng(0), list(grid), []
        for n, _ in product((100, 500, 3000, 20_000), range(8)):
            density = random_density(rng)
            risk = np.mean(
                [
                    losses(density.sample(n, rng), density.pdf(NODES), options, grid)
                    for _ in range(3)
                ],
                axis=0,
            )
            ratios.append(np.log(risk / risk.min()))
        scores = np.exp(np.mean(ratios, axis=0))
        print(
            family,
            ", ".join(f"{grid[k]}: {scores[k]:.3f}" for k in np.argsort(scores)[:8]),
            flush=True,
        )


if __name__ == "__main__":
    main()
