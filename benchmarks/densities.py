"""Test densities on [0, 1], as mixtures: smooth ones, ones with jumps and ones with spikes."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from anovaspline.arrays import gauss_legendre


def normal(mean, sd):
    return stats.truncnorm(-mean / sd, (1 - mean) / sd, mean, sd)


def uniform(lower, upper):
    return stats.uniform(lower, upper - lower)


@dataclass(frozen=True)
class Mixture:
    kind: str
    parts: dict

    def pdf(self, x):
        return sum(weight * part.pdf(x) for part, weight in self.parts.items())

    def sample(self, n, rng):
        counts = rng.multinomial(n, list(self.parts.values()))
        return np.concatenate(
            [p.rvs(k, random_state=rng) for p, k in zip(self.parts, counts, strict=True)]
        )


FLAT = uniform(0, 1)
DENSITIES = {
    "bell": Mixture("smooth", {normal(0.5, 0.2): 1}),
    "skewed": Mixture("smooth", {stats.beta(2, 6): 0.9, FLAT: 0.1}),
    "two modes": Mixture("smooth", {normal(0.3, 0.1): 0.55, normal(0.72, 0.08): 0.4, FLAT: 0.05}),
    "decay": Mixture("smooth", {stats.truncexpon(6, scale=1 / 6): 0.8, normal(0.6, 0.2): 0.2}),
    "steps": Mixture("jumps", {FLAT: 0.5, uniform(0.2, 0.45): 0.3, uniform(0.7, 0.8): 0.2}),
    "cliff": Mixture("jumps", {stats.truncexpon(4, 0.37, 0.63 / 4): 0.6, normal(0.2, 0.3): 0.4}),
    "spike": Mixture("spikes", {normal(0.5, 0.25): 0.8, normal(0.62, 0.01): 0.2}),
    "claw": Mixture(
        "spikes", {normal(0.5, 0.2): 0.55} | {normal(m, 0.02): 0.15 for m in (0.35, 0.5, 0.65)}
    ),
}
NODES, WEIGHTS = gauss_legendre(np.linspace(0, 1, 4001), 2)


def squared_hellinger(p, q):
    """h² between two densities given at `NODES`."""
    return WEIGHTS @ (np.sqrt(p) - np.sqrt(q)) ** 2 / 2
