"""The Monte Carlo integrator, for fields with no small junction tree.

Every estimate starts afresh from exact draws of a *proposal*, a nearby model that has such a tree,
and anneals them to the model itself. That finds the mass near the data, even on a thin ridge.
Scouts look for any other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anovaspline.arrays import Floats, Ints
from anovaspline.integrate.exact.integrator import MAX_CELLS
from anovaspline.integrate.field import Field
from anovaspline.integrate.integrator import Clique
from anovaspline.integrate.monte_carlo.annealing import Annealer, Effort, pool, tree_of
from anovaspline.integrate.monte_carlo.gibbs import Gibbs
from anovaspline.integrate.monte_carlo.scouts import HiddenMode, hidden_mode
from anovaspline.space.design import Subset
from anovaspline.space.monomials import LANES
from anovaspline.space.products import Products

_ISLANDS = 8  # Enough to estimate a run's error.
_SCOUTS = 512  # In each step. The confirmation has more.
_NOTABLE = -12.0  # The log odds from which a hidden mode is remembered,
_REMEMBERED = 6  # and how many are, the latest first.


class MonteCarlo:
    """Integrates a field by annealing so many `particles`.

    Every run starts from the same draws, so that two nearby θ's share most of their error.
    """

    def __init__(self, annealer: Annealer, particles: int, rng: np.random.Generator) -> None:
        self.annealer, self.particles, self.rng = annealer, particles, rng
        self.gibbs, self.field = annealer.gibbs, annealer.gibbs.field
        self.modes: list[Ints] = []  # A block of points in each hidden mode so far.

    @cached_property
    def _start(self) -> Ints:
        return self.annealer.start(np.zeros(self.particles, dtype=int), self.rng)

    def afresh(self, particles: int) -> MonteCarlo:
        """Return an integrator with new draws to start from, which remembers the same modes."""
        integrator = MonteCarlo(self.annealer, particles, self.rng)
        integrator.modes = self.modes
        return integrator

    def can_refine(self, sizes: dict[int, int]) -> bool:
        """Tell whether the proposal's tree would be affordable on rules of these sizes."""
        field = Field(self.field.space, sizes)
        return tree_of(field, self.annealer.proposal, MAX_CELLS).affordable

    def moments(self, θ: Floats) -> Particles:
        """Return the moments at θ, from a fresh run."""
        effort, proposal = Effort(self.particles // _ISLANDS), self.annealer.proposal
        runs, state = self.annealer.run(θ, self._start, effort, self.rng)
        C, error = pool(runs)
        mode = hidden_mode(self.gibbs, θ, proposal, state, C, self.modes, _SCOUTS, self.rng)
        if mode and mode.log_odds > _NOTABLE:
            self.remember(mode.state)
        return Particles(self.gibbs, θ, state, C, error, mode, self.rng)

    def remember(self, mode: Ints) -> None:
        """Keep a block of points in a mode, so that later scouts start there too."""
        self.modes = [mode, *self.modes][:_REMEMBERED]


@dataclass(frozen=True, eq=False)
class Particles:
    """A `state` at the end of a run, whose estimate of C is `seen` with this standard `error`.

    E[B] is averaged over some further `sweeps`.
    """

    gibbs: Gibbs
    θ: Floats
    state: Ints
    seen: float
    error: float
    mode: HiddenMode | None
    rng: np.random.Generator
    sweeps: int = 1

    @property
    def hidden(self) -> float:
        """The nats that a hidden mode adds to C."""
        return self.mode.log_factor if self.mode else 0.0

    @property
    def log_normalizer(self) -> float:
        """C(θ)."""
        return self.seen + self.hidden

    @cached_property
    def points(self) -> Floats:
        """The particles' features X, in blocks."""
        return self.gibbs.features(self.state)

    @cached_property
    def _halves(self) -> list[Floats]:
        """E[B] in each half of the islands."""
        halves = np.hsplit(self.state, 2)
        return [self.gibbs.swept_mean(self.θ, half, self.rng, self.sweeps) for half in halves]

    @cached_property
    def mean(self) -> Floats:
        """E[B]."""
        mean = np.mean(self._halves, axis=0)
        if not self.mode:
            return mean
        far = self.gibbs.swept_mean(self.θ, self.mode.state, self.rng, 1)
        return far + np.exp(-self.hidden) * (mean - far)

    @property
    def noise(self) -> Floats:
        """A vector distributed like the error of the mean."""
        return (self._halves[0] - self._halves[1]) / 2

    def risen(self, step: Floats) -> Ints:
        """Return a block of the particles that a step to θ favoured most."""
        ranked = np.argsort(-self.gibbs.values(step, self.state))
        return self.state[:, ranked[: len(ranked) // 2 : len(ranked) // (2 * LANES)]]

    def cliques(self) -> list[Clique]:
        """Return no block of Cov[B], since there is no junction tree."""
        return []

    def product(self, v: Floats) -> Floats:
        """Return Cov[B] v."""
        shares = np.full(self.points[:, 0].shape, 1 / self.state.shape[1], dtype=np.float32)
        return self.gibbs.monomials.covariance_times(self.points, shares, v)

    def products(self, sets: Sequence[Sequence[Subset]]) -> list[Floats]:
        """Return E[L [L, B]ᵀ] for each set of terms."""
        field, count = self.gibbs.field, self.state.shape[1]
        products, features = (
            Products(field.space, sets),
            field.at_nodes(self.gibbs.nodes(self.state)),
        )
        return products.split(products.sums(features, np.full(count, 1 / count)))

    def draw(self, n: int, rng: np.random.Generator) -> dict[int, Ints]:
        """Return the nodes of n particles, drawn with replacement."""
        return self.gibbs.nodes(self.state[:, rng.integers(self.state.shape[1], size=n)])
