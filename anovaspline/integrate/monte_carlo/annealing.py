"""Sequential Monte Carlo on the nodes of a field, in islands that never exchange particles."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from anovaspline.arrays import Floats, Ints
from anovaspline.integrate.exact.integrator import Exact
from anovaspline.integrate.exact.tree import Calibration
from anovaspline.integrate.field import ROW, Field
from anovaspline.integrate.monte_carlo.gibbs import Gibbs

_LEAST_GROWTH = 0.01  # The least relative rise of β in one stride, which bounds their number.


@dataclass(frozen=True)
class Effort:
    """The `size` of each island, and the Gibbs `sweeps` after each stride in β.

    A stride is so long that the particles' log importance ratios have the standard deviation
    `spread`.
    """

    size: int
    spread: float = 0.4
    sweeps: int = 1


def tree_of(field: Field, proposal: Floats, limit: float = np.inf) -> Exact:
    """Return the junction tree of the terms that are not zero in a vector like θ."""
    space, terms = field.space, list(field.space.ranks)
    used = (terms[k] for k in np.unique(space.owner[proposal != 0]))
    sparse = space.with_ranks({s: space.ranks[s] for s in used})
    return Exact(Field(sparse, field.sizes, field.evidence), limit)


@dataclass(frozen=True, eq=False)
class Annealer:
    """Runs from exact draws of a `proposal`, whose non-zero terms have a small junction tree."""

    gibbs: Gibbs
    proposal: Floats

    @cached_property
    def _calibration(self) -> Calibration:
        exact = tree_of(self.gibbs.field, self.proposal)
        θ = exact.field.space.carry(self.proposal, self.gibbs.field.space)
        return exact.moments(θ).calibration

    @property
    def log_normalizer(self) -> float:
        """The proposal's C, for a field without evidence."""
        return float(self._calibration.log_sums[0])

    def start(self, rows: Ints, rng: np.random.Generator) -> Ints:
        """Return a state with a draw of the proposal at each of some `rows` of evidence."""
        nodes = self._calibration.draw({ROW: rows}, len(rows), rng)
        return np.array([nodes[v] for v in self.gibbs.variables], dtype=np.int32)

    def run(
        self, θ: Floats, state: Ints, effort: Effort, rng: np.random.Generator
    ) -> tuple[Floats, Ints]:
        """Move a starting state along proposal + β (θ − proposal), from β = 0 to 1.

        Each stride in β resamples the particles of every island by their importance ratios, adds
        the logarithm of the mean ratio to C, and sweeps. Return each island's C, and the state.
        """
        size, change, β = effort.size, θ - self.proposal, 0.0
        C = self._calibration.log_sums[state[-1, ::size]]
        island = np.arange(len(C))[:, None]
        energy = self.gibbs.values(change, state).reshape(-1, size)
        while β < 1:
            stride = effort.spread / (float(energy.std(axis=1).mean()) + 1e-12)
            stride = min(max(stride, β * _LEAST_GROWTH), 1 - β)
            peaks, β = energy.max(axis=1, keepdims=True), β + stride
            cumulative = np.cumsum(np.exp(stride * (energy - peaks)), axis=1)
            C = C + stride * peaks[:, 0] + np.log(cumulative[:, -1] / size)
            # Systematic resampling, of all islands in one search.
            marks = island + (np.arange(size) + rng.random(island.shape)) / size
            ladder = island + cumulative / cumulative[:, -1:]
            state = state.take(np.searchsorted(ladder.ravel(), marks.ravel()), axis=1)
            here = self.proposal + β * change
            energy = self.gibbs.sweep(here, state, rng, effort.sweeps, change).reshape(-1, size)
        return C, state


def pool(log_normalizers: Floats) -> tuple[float, float]:
    """Return C and its standard error, from the logs of independent unbiased estimates of exp C."""
    pooled = float(logsumexp(log_normalizers) - np.log(len(log_normalizers)))
    # When a few runs dominate, the ratios understate the error and the logarithms do not.
    spread = max(np.exp(log_normalizers - pooled).std(ddof=1), log_normalizers.std(ddof=1))
    return pooled, float(spread / np.sqrt(len(log_normalizers)))
