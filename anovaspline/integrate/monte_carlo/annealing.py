"""The Monte Carlo integrator, for fields with no small junction tree.

Every estimate starts afresh from exact draws of a *proposal*, a nearby model that has such a tree,
and anneals them to the model itself. That finds the mass near the data, even on a thin ridge.

The danger lies far from the data, where a fit can grow a mode that no particle visits. So a second
run starts from the product of the base measures and passes through flattened versions of the
model, at which such a mode is easy to find while it is still small. Their likelihoods take a small
share of the objective, which holds those modes down.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anovaspline.arrays import Floats, Ints, blocks
from anovaspline.axes.axis import Features
from anovaspline.integrate.field import Field
from anovaspline.integrate.integrator import Clique, Moments, Normalizer
from anovaspline.integrate.monte_carlo.confirm import confirm
from anovaspline.integrate.monte_carlo.gibbs import Gibbs, Path, pool
from anovaspline.space.design import Subset
from anovaspline.space.space import Space

# The islands of a run, and the particles in each: from the proposal, and from the base measures.
_ISLANDS, _PARTICLES = np.zeros(16, dtype=int), 160
_FAR_ISLANDS, _FAR_PARTICLES = np.zeros(4, dtype=int), 192
_FAR_SPREAD = 0.7  # The second run only looks for modes, so it takes long strides in β.
_FAR_LUCK = 1.0  # The nats by which its C may exceed the first run's by chance alone.
_FLATTENED, _GUARD = (0.15, 0.3, 0.55), 0.02  # The flattened models' β's, and their share.
_DAMPING = 2e-3  # The base measure's share of the Hessian, which limits steps far from the data.
_HESSIAN_DRAWS = 6000  # About how many states are kept to estimate Cov[B].
# The line search forgives a loss in proportion to the error that is reported for C. That is the
# run's standard error, capped so that a noisy run cannot excuse a bad step, plus a floor.
_LARGEST_ERROR, _LEAST_ERROR = 0.04, 0.004


def row_moments(
    space: Space, features: Mapping[int, Features], weights: Floats
) -> tuple[Floats, Floats]:
    """Return the mean and covariance of B over some weighted rows."""
    mean, second = np.zeros(space.dimension), np.zeros((space.dimension, space.dimension))
    root = np.sqrt(weights / weights.sum())
    for rows in blocks(len(weights), 2048):
        part = {j: (F[rows], G[rows]) for j, (F, G) in features.items()}
        B = np.hstack([space.at_rows(s, part) for s in space.ranks]) * root[rows, None]
        mean += root[rows] @ B
        second += B.T @ B
    return mean, second - np.outer(mean, mean)


@dataclass(eq=False)
class Annealing:
    """Integrates a field by annealing, and averages E[B] over `sweeps` further Gibbs sweeps.

    The `proposal` is a vector like θ whose non-zero terms have a small junction tree.

    Particles rarely visit an outlying row, so their covariance alone would allow huge steps towards
    it. Where the data's covariance is supplied as `anchor`, the Hessian is the average.
    """

    field: Field
    proposal: Floats
    rng: np.random.Generator
    sweeps: int = 0
    anchor: Floats | None = None

    def __post_init__(self) -> None:
        self.gibbs = Gibbs(self.field)
        self.widest, self.affordable = self.field.space.dimension, True

    def confirm(
        self, θ: Floats, used: Moments, tolerance: float, slack: float
    ) -> Normalizer | None:
        """Estimate C from many more runs, whose standard error is within the tolerance."""
        found = confirm(self.field, θ, self.proposal, tolerance, self.rng)
        return found if found and abs(found.value - used.log_normalizer) <= slack else None

    def moments(self, θ: Floats) -> Guarded:
        """Return the guarded moments at θ, from fresh runs."""
        gibbs, rng = self.gibbs, self.rng
        runs, state = next(gibbs.anneal(Path(self.proposal, θ), _ISLANDS, _PARTICLES, rng))
        C, error = pool(runs)
        outward = Path(0 * θ, θ, (0, *_FLATTENED, 1), _FAR_SPREAD)
        stops = list(gibbs.anneal(outward, _FAR_ISLANDS, _FAR_PARTICLES, rng))
        *flattened, far = (pool(runs)[0] for runs, _ in stops[1:])
        base, *states, _ = (state for _, state in stops)
        # An unbiased estimate of exp C is rarely far too high, so a high one has found more mass.
        hidden = max(far - C - _FAR_LUCK, gibbs.hidden_mass(θ, state[:, ::4], rng))
        guard = float(np.mean(np.divide(flattened, _FLATTENED)))
        value = (1 - _GUARD) * (C + hidden) + _GUARD * guard
        return Guarded(Particles(self, θ, state, C, error), np.hstack(states), base, value)

    def particle_moments(self, state: Floats) -> tuple[Floats, Floats]:
        """Return the mean and covariance of B over some particles."""
        features = self.field.at_nodes(self.gibbs.nodes(state))
        return row_moments(self.field.space, features, np.ones(state.shape[1]))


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
        potentials = gibbs.potentials.at(self.θ)
        counts, kept = np.zeros((2, len(potentials))), []
        every = max(sweeps * state.shape[1] // _HESSIAN_DRAWS, 1)
        for k in range(sweeps):
            gibbs.sweep(potentials, state, self.annealing.rng)
            for half, part in zip(counts, np.hsplit(state, 2), strict=True):
                np.add.at(half, gibbs.cells(part).ravel(), 1.0)
            if (k + 1) % every == 0:
                kept.append(state.copy())
        counts *= 2 / (sweeps * state.shape[1])
        return np.array([gibbs.potentials.expectations(half) for half in counts]), np.hstack(kept)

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
        return self.annealing.particle_moments(self._averages[1])

    @cached_property
    def covariance(self) -> Floats:
        """Cov[B]."""
        covariance, anchor = self._moments[1], self.annealing.anchor
        return covariance if anchor is None else (covariance + anchor) / 2

    def cliques(self) -> list[Clique]:
        """Return Cov[B] as a single clique."""
        return [Clique(np.arange(len(self.θ)), 0, self.covariance)]

    def product(self, v: Floats) -> Floats:
        """Return Cov[B] v."""
        return self.covariance @ v

    def second_moment(self, s: Subset, t: Subset) -> Floats:
        """Return E[B_s B_tᵀ]."""
        (mean, covariance), slices = self._moments, self.annealing.field.space.slices
        return covariance[slices[s], slices[t]] + np.outer(mean[slices[s]], mean[slices[t]])

    def draw(self, n: int, rng: np.random.Generator) -> dict[int, Ints]:
        """Return the nodes of n particles, drawn with replacement."""
        return self.annealing.gibbs.nodes(self.state[:, rng.integers(self.state.shape[1], size=n)])


class Guarded:
    """The moments that the solver sees, with a guard against modes far from the data.

    With ε = `_GUARD`, C(θ) gives way to (1 − ε) C(θ) + ε · mean_β C(βθ) / β. Its gradient mixes the
    mean of B over the model's `particles` with that over the `flattened` ones. The Hessian is
    damped by the covariance over the `base` particles, which are drawn from the base measures.
    """

    def __init__(self, particles: Particles, flattened: Floats, base: Floats, value: float) -> None:
        self.particles, self._flattened, self._base = particles, flattened, base
        self.log_normalizer, self.error = value, min(particles.error, _LARGEST_ERROR) + _LEAST_ERROR
        self.second_moment, self.draw = particles.second_moment, particles.draw

    @cached_property
    def _derivatives(self) -> tuple[Floats, Floats]:
        particles, moments = self.particles, self.particles.annealing.particle_moments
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
        """Return the damped Hessian as a single clique."""
        return [Clique(np.arange(len(self.mean)), 0, self._derivatives[1])]

    def product(self, v: Floats) -> Floats:
        """Return the damped Hessian times v."""
        return self._derivatives[1] @ v
