"""The search for *hidden modes*: those of a model that no run from its proposal would reach.

Each pair's term is fitted where that pair has data. Where none has, their sum can rise again, most
often in a far corner of many columns at once. Such a mode can hold nearly all the mass while the
proposal and the base measures give it none, so it must be looked for and not waited for.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from anovaspline.arrays import Floats, Ints
from anovaspline.integrate.monte_carlo.gibbs import Gibbs
from anovaspline.space.monomials import LANES

# Scouts climb the model at these multiples of its distance from the proposal. Beyond it, a mode
# that is about to matter is already wide and high.
_CLIMB = (1.3,) * 4 + (1.0,) * 2
_CORNERS = 0.5  # The share of the scouts that start in a corner. The others start anywhere.
_SEEN = 2 * LANES  # The particles with which a mode is compared.
_SETTLING = 2  # The sweeps in which the best scout's copies spread over its mode.
# One sweep covers only part of a long mode, and so understates its mass. A hidden mode is taken to
# be understated as much as the seen mass is, but by no more than so many nats less.
_COMPACT = 3.0
_MOST_MODES, _NEGLIGIBLE = 12, 2.0  # So many count, if within so many nats of the heaviest.
_ALIKE = 0.6  # The cosine from which two scouts share a mode.
_FAR = 1.0  # Nats by which a scout's importance ratio exceeds every particle's, if it is hidden.


@dataclass(frozen=True, eq=False)
class HiddenMode:
    """Modes with exp(`log_odds`) times the seen mass, and a block in the heaviest as a `state`."""

    state: Ints
    log_odds: float

    @property
    def log_factor(self) -> float:
        """What it adds to C."""
        return float(np.logaddexp(0, self.log_odds))


def anywhere(gibbs: Gibbs, count: int, rng: np.random.Generator) -> Ints:
    """Return a state that is uniform on the nodes, so that it is mostly where there are no data."""
    lengths = np.array([gibbs.field.lengths[v] for v in gibbs.variables])
    return rng.integers(lengths[:, None], size=(len(lengths), count), dtype=np.int32)


def _starts(gibbs: Gibbs, count: int, rng: np.random.Generator) -> Ints:
    state, corners = anywhere(gibbs, count, rng), int(_CORNERS * count)
    # Each corner has its own share of high ends, so that some are high or low in every column.
    shares = rng.random(corners)
    for nodes, rule in zip(state, gibbs.field.rules.values(), strict=False):
        ends = np.argmin(rule.values), np.argmax(rule.values)
        nodes[:corners] = np.take(ends, rng.random(corners) < shares)
    return state


def hidden_mode(
    gibbs: Gibbs,
    θ: Floats,
    proposal: Floats,
    particles: Ints,
    C: float,
    known: list[Ints],
    count: int,
    rng: np.random.Generator,
) -> HiddenMode | None:
    """Return the modes that so many scouts find beyond some `particles`, of log mass C.

    More scouts start in the modes that are `known`.
    """
    change, scouts = θ - proposal, np.hstack([_starts(gibbs, count, rng), *known])
    for β in _CLIMB:
        gibbs.sweep(proposal + β * change, scouts, rng)
    masses = gibbs.log_masses(θ, scouts, rng)
    beyond = gibbs.values(change, particles).max() + _FAR
    if not (far := gibbs.values(change, scouts) > beyond).any():
        return None
    seen = particles[:, :: particles.shape[1] // _SEEN].copy()
    reference = min(C, float(np.median(gibbs.log_masses(θ, seen, rng))) + _COMPACT)
    modes, log_odds = [], []
    for leader in _leaders(gibbs, scouts, np.where(far, masses, -np.inf), seen):
        mode = scouts[:, [leader] * LANES]
        gibbs.sweep(θ, mode, rng, _SETTLING)
        own = np.median(gibbs.log_masses(θ, mode, rng))
        if np.median(gibbs.values(change, mode)) > beyond:  # Or else it slid into the seen mass.
            modes.append(mode)
            log_odds.append(own - reference)
    if not modes:
        return None
    return HiddenMode(modes[np.argmax(log_odds)], float(np.logaddexp.reduce(log_odds)))


def _leaders(gibbs: Gibbs, scouts: Ints, masses: Floats, seen: Ints) -> Iterator[int]:
    """Yield the heaviest scout of each mode, until the rest are negligible.

    Two scouts share a mode if their features depart from the `seen` ones in the same direction.
    """
    X, usual = (np.hstack([*gibbs.features(state)]) for state in (scouts, seen))
    departures = (X - usual.mean(axis=1, keepdims=True)) / (usual.std(axis=1, keepdims=True) + 1e-3)
    departures /= np.linalg.norm(departures, axis=0)
    least = masses.max() - _NEGLIGIBLE
    for _ in range(_MOST_MODES):
        if masses[leader := int(masses.argmax())] < least:
            return
        yield leader
        masses = np.where(departures[:, leader] @ departures > _ALIKE, -np.inf, masses)
