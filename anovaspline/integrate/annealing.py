"""The Monte Carlo integrator, for fields with no small junction tree.

Every estimate starts afresh from exact draws of a *guide*, a nearby model that has such a tree,
and anneals them to the model itself. That finds the mass near the data however thin its ridges.

The danger lies far from the data, where a fit can grow a mode that no particle visits. So a second
run starts from the product of the base measures and passes through flattened versions of the
model, at which such a mode is easy to find while it is still small. Their likelihoods take a small
share of the objective, which holds those modes down.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anovaspline.arrays import Floats, Ints
from anovaspline.columns.axis import Features
from anovaspline.integrate.belief import Clique
from anovaspline.integrate.field import Field
from anovaspline.integrate.gibbs import Gibbs, Path, pool
from anovaspline.space.design import Subset, blocks
from anovaspline.space.space import Space

_ISLANDS = np.zeros(16, dtype=int)
_FLATTENED, _GUARD = (0.15, 0.3, 0.55), 0.02  # Their β's, and their share of the objective.
_DAMPING = 2e-3  # The base measure's share of the Hessian, which limits steps far from the data.
_CURVATURE_DRAWS = 6000
_LARGEST_ERROR = 0.04  # A run that is less sure than this excuses no more of a loss.


def moments(
    space: Space, features: Mapping[int, Features], weights: Floats
) -> tuple[Floats, Floats]:
    """The mean and covariance of B over some weighted rows."""
    mean, second = np.zeros(space.dimension), np.zeros((space.dimension, space.dimension))
    root = np.sqrt(weights / weights.sum())
    for rows in blocks(len(weights), 2048):
        part = {j: (F[rows], G[rows]) for j, (F, G) in features.items()}
        B = np.hstack([space.at_rows(s, part) for s in space.ranks]) * root[rows, None]
        mean += root[rows] @ B
        second += B.T @ B
    return mean, second - np.outer(mean, mean)


class Annealing:
    """Integrates a field, averaging over `sweeps` further sweeps after each run.

    Particles rarely visit an outlying row, so their covariance alone would allow huge steps
    towards it. Where the data's covariance is supplied as `anchor`, the Hessian is the average.
    """

    def __init__(
        self,
        field: Field,
        guide: Floats,
        rng: np.random.Generator,
        sweeps: int,
        anchor: Floats | None,
    ) -> None:
        self.field, self.guide, self.rng, self.sweeps, self.anchor = (
            field,
            guide,
            rng,
            sweeps,
            anchor,
        )
        self.gibbs = Gibbs(field)
        self.widest = field.space.dimension

    def calibrate(self, θ: Floats) -> "Guarded":
        """The objective at θ, from fresh runs."""
        runs, state = next(self.gibbs.anneal(Path(self.guide, θ), _ISLANDS, 160, self.rng))
        C, error = pool(runs)
        outward = Path(0 * θ, θ, (0, *_FLATTENED, 1), spread=0.7)
        (_, base), *flattened, (far, _) = self.gibbs.anneal(outward, _ISLANDS[:4], 192, self.rng)
        # An unbiased estimate of exp C is rarely far too high, so a high one has found more mass.
        hidden = max(pool(far)[0] - C - 1, self.gibbs.hidden_mass(θ, state[:, ::4], self.rng))
        guard = np.mean(
            [pool(runs)[0] / β for (runs, _), β in zip(flattened, _FLATTENED, strict=True)]
        )
        value = (1 - _GUARD) * (C + hidden) + _GUARD * float(guard)
        cold = Particles(self, θ, state, C, error)
        return Guarded(cold, np.hstack([states for _, states in flattened]), base, value)

    def moments(self, state: Floats) -> tuple[Floats, Floats]:
        """The mean and covariance of B over some particles."""
        features = self.field.at_nodes(self.gibbs.nodes(state))
        return moments(self.field.space, features, np.ones(state.shape[1]))


@dataclass(frozen=True, eq=False)
class Particles:
    """The model's own density: the particles at the end of a run, and their further sweeps."""

    annealing: Annealing
    θ: Floats
    state: Floats
    log_normalizer: float
    error: float

    @cached_property
    def _averages(self) -> tuple[Floats, Floats]:
        """E[B] in each half of the islands, and states kept for the Hessian."""
        gibbs, state, sweeps = self.annealing.gibbs, self.state.copy(), self.annealing.sweeps
        tables = gibbs.tables.weighted(gibbs.tables.splines(self.θ))
        counts, kept = np.zeros((2, len(tables))), []
        every = max(sweeps * state.shape[1] // _CURVATURE_DRAWS, 1)
        for k in range(sweeps):
            gibbs.sweep(tables, state, self.annealing.rng)
            for half, part in zip(counts, np.hsplit(state, 2), strict=True):
                np.add.at(half, gibbs.cells(part).ravel(), 1.0)
            if (k + 1) % every == 0:
                kept.append(state.copy())
        counts *= 2 / (sweeps * state.shape[1])
        return np.array([gibbs.tables.expectations(half) for half in counts]), np.hstack(kept)

    @property
    def mean(self) -> Floats:
        """E[B]."""
        return self._averages[0].mean(axis=0)

    @property
    def noise(self) -> Floats:
        """Half the difference between two independent estimates of E[B]."""
        return np.diff(self._averages[0], axis=0)[0] / 2

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        return self.annealing.moments(self._averages[1])

    @cached_property
    def covariance(self) -> Floats:
        """Cov[B]."""
        covariance, anchor = self._moments[1], self.annealing.anchor
        return covariance if anchor is None else (covariance + anchor) / 2

    def cliques(self) -> list[Clique]:
        """Cov[B], whole."""
        return [Clique(np.arange(len(self.θ)), 0, self.covariance)]

    def product(self, v: Floats) -> Floats:
        """Cov[B] v."""
        return self.covariance @ v

    def second_moment(self, s: Subset, t: Subset) -> Floats:
        """E[B_s B_tᵀ]."""
        (mean, covariance), slices = self._moments, self.annealing.field.space.slices
        return covariance[slices[s], slices[t]] + np.outer(mean[slices[s]], mean[slices[t]])

    def draw(self, n: int, rng: np.random.Generator) -> dict[int, Ints]:
        """n of the particles."""
        return self.annealing.gibbs.nodes(self.state[:, rng.integers(self.state.shape[1], size=n)])


class Guarded:
    """What the solver sees: `particles`, with a share of `flattened` and `base` ones."""

    def __init__(self, particles: Particles, flattened: Floats, base: Floats, value: float) -> None:
        self.particles, self._flattened, self._base = particles, flattened, base
        self.log_normalizer, self.error = value, min(particles.error, _LARGEST_ERROR) + 0.004
        self.second_moment, self.draw = particles.second_moment, particles.draw

    @cached_property
    def _derivatives(self) -> tuple[Floats, Floats]:
        particles, moments = self.particles, self.particles.annealing.moments
        mean, covariance = moments(self._flattened)
        hessian = particles.covariance + _GUARD * covariance + _DAMPING * moments(self._base)[1]
        return (1 - _GUARD) * particles.mean + _GUARD * mean, hessian

    @property
    def mean(self) -> Floats:
        """The gradient."""
        return self._derivatives[0]

    @property
    def noise(self) -> Floats:
        """A vector distributed like the gradient's error."""
        return self.particles.noise

    def cliques(self) -> list[Clique]:
        """The damped Hessian, whole."""
        return [Clique(np.arange(len(self.mean)), 0, self._derivatives[1])]

    def product(self, v: Floats) -> Floats:
        """The damped Hessian times v."""
        return self._derivatives[1] @ v
